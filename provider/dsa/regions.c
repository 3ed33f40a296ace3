// SPDX-License-Identifier: BSD-3-Clause
/* The peer's regions. Each is a key, the length that its value had, and a pool held open. */
#include <string.h>

#include "base/error.h"
#include "driver.h"

/* What opening one region works with. */
struct opening {
	struct context *context;
	const struct pmkv_dsa_request *request;
	struct range *region;
	struct pmkv_pool_info info;
	struct error *err;
};

static int explain(struct opening *opening, int rc)
{
	return rc ? failure(opening->err, rc, "%s", pmkv_errmsg(opening->context->conn)) : 0;
}

static void pool_put(struct pool *pool)
{
	if (!pool || --pool->users)
		return;
	LIST_REMOVE(pool, link);
	pmkv_pool_close(pool->handle);
	free(pool);
}

static int pool_add(struct opening *opening)
{
	const struct pmkv_dsa_request *request = opening->request;
	struct pmkv_conn *conn = opening->context->conn;
	size_t name_size = strlen(request->pool) + 1;
	struct pool *pool = calloc(1, sizeof(*pool) + name_size);
	int rc;

	if (!pool)
		return failure(opening->err, -ENOMEM, "out of memory");
	/* Opening comes first, since it needs no right to create. */
	rc = pmkv_pool_open(conn, request->pool, request->flags & PMKV_RDONLY, &pool->handle);
	if (rc == -ENOENT && request->flags & PMKV_CREATE && request->pool_size)
		rc = pmkv_pool_create(conn, request->pool, request->pool_size, 0, NULL,
				      &pool->handle);
	if (rc) {
		free(pool);
		return explain(opening, rc);
	}
	memcpy(pool->name, request->pool, name_size);
	pool->read_only = request->flags & PMKV_RDONLY;
	pool->users = 1;
	LIST_INSERT_HEAD(&opening->context->pools, pool, link);
	opening->region->pool = pool;
	return explain(opening, pmkv_pool_info(pool->handle, &opening->info));
}

/* Shares the newest handle of the pool, unless that is from before the daemon was lost. */
static int pool_get(struct opening *opening)
{
	const struct pmkv_dsa_request *request = opening->request;
	struct pool *pool;
	int rc;

	LIST_FOREACH(pool, &opening->context->pools, link) {
		if (pool->read_only == !!(request->flags & PMKV_RDONLY) &&
		    !strcmp(pool->name, request->pool))
			break;
	}
	rc = pool ? pmkv_pool_info(pool->handle, &opening->info) : -ESTALE;
	if (rc == -ESTALE)
		return pool_add(opening);
	pool->users++;
	opening->region->pool = pool;
	return explain(opening, rc);
}

static int value_create(struct opening *opening)
{
	struct range *region = opening->region;
	void *zeros = calloc(1, opening->request->length + 1);
	int rc;

	if (!zeros)
		return failure(opening->err, -ENOMEM, "out of memory");
	rc = pmkv_put(region->pool->handle, region_name(region), region->name_len, zeros,
		      opening->request->length, PMKV_EXCL);
	free(zeros);
	return explain(opening, rc);
}

/* Finds or makes the value, and gives the region its length. */
static int value_get(struct opening *opening)
{
	unsigned flags = opening->request->flags;
	struct range *region = opening->region;
	struct pmkv_op stat = {
		.size = sizeof(stat),
		.opcode = PMKV_OP_STAT,
		.pool = region->pool->handle,
		.key = region_name(region),
		.key_len = region->name_len,
	};
	int rc;

	/* Another client may create it in between. */
	do {
		rc = explain(opening, pmkv_run(opening->context->conn, &stat, 1, 0));
		region->len = stat.value_len;
		if (!rc && flags & PMKV_EXCL)
			return failure(opening->err, -EEXIST,
				       "the key exists already in pool \"%s\"", region->pool->name);
		if (rc != -ENOENT || !(flags & PMKV_CREATE))
			return rc;
		rc = value_create(opening);
		region->len = opening->request->length;
	} while (rc == -EEXIST);
	return rc;
}

static int name_set(struct opening *opening, const void *key, size_t key_len)
{
	struct range *region = opening->region;

	if (key_len > sizeof(region->short_name) && !(region->long_name = malloc(key_len)))
		return failure(opening->err, -ENOMEM, "out of memory");
	region->name_len = key_len;
	memcpy(region_name(region), key, key_len);
	return 0;
}

int region_open(struct pd *pd, const struct pmkv_dsa_request *request, const void *key,
		size_t key_len, struct pmkv_dsa_reply *reply, struct error *err)
{
	struct range *region = range_add(pd, RANGE_REGION);
	struct opening opening = {
		pd->context, request, region, { .size = sizeof(opening.info) }, err
	};
	int rc;

	if (!region)
		return failure(
			err, -EMFILE,
			"a context has at most %u regions, those of memory included; release some",
			RANGES_MAX);
	region->writable = !(request->flags & PMKV_RDONLY);
	region->relaxed = request->flags & PMKV_DSA_RELAXED;
	rc = name_set(&opening, key, key_len) ?: pool_get(&opening) ?: value_get(&opening);
	if (rc) {
		region_release(region);
		return rc;
	}
	reply->tag = region->key;
	reply->length = region->len;
	reply->durability = opening.info.durability;
	return 0;
}

void region_release(struct range *region)
{
	/* Another queue pair may have an operation in flight on it. */
	context_settle(region->pd->context);
	pool_put(region->pool);
	if (region_name(region) != region->short_name)
		free(region->long_name);
	range_remove(region);
}

/* Those of @pd, or all if it is NULL. */
void regions_release(struct context *context, const struct pd *pd)
{
	for (uint32_t place = 1; place <= context->range_count; place++) {
		struct range *range = &context->ranges[place];

		if (range->kind == RANGE_REGION && (!pd || range->pd == pd))
			region_release(range);
	}
}
