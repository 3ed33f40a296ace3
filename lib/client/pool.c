// SPDX-License-Identifier: BSD-3-Clause
/* Calls about whole pools, and about the shard. */
#include <stdlib.h>

#include "client/internal.h"
#include "shard/shard.h"

static int name_request(struct pmkv_conn *conn, const char *name, struct wire_request *request)
{
	request->key_len = name ? (uint32_t)strnlen(name, PMKV_NAME_MAX + 1) : 0;
	return wire_check_name(name, request->key_len, &conn->err) ?: conn_ready(conn);
}

static int pool_open(struct pmkv_conn *conn, const char *name, struct wire_request *request,
		     unsigned flags, struct pmkv_pool **out)
{
	unsigned allowed = PMKV_RDONLY | (request->opcode == WIRE_POOL_CREATE ? PMKV_EXCL : 0);
	struct waiter waiter = { 0 };
	struct pmkv_pool *pool;
	int rc;

	if (flags & ~allowed)
		return failure(&conn->err, -EINVAL, "flags %#x are not valid for this call",
			       flags & ~allowed);
	if (!out)
		return failure(&conn->err, -EINVAL, "the place for the result is NULL");
	rc = name_request(conn, name, request);
	if (rc)
		return rc;
	pool = calloc(1, sizeof(*pool) + request->key_len + 1);
	if (!pool)
		return failure(&conn->err, -ENOMEM, "out of memory");

	request->flags = (uint16_t)flags;
	pool->epoch = conn->epoch;
	rc = conn_ask(conn, NULL, request, name, NULL, &waiter);
	if (rc) {
		free(pool);
		return rc;
	}
	pool->conn = conn;
	pool->handle = (uint16_t)waiter.reply.result;
	memcpy(pool->name, name, request->key_len);
	LIST_INSERT_HEAD(&conn->pools, pool, link);
	rc = map_open(pool);
	if (rc) {
		LIST_REMOVE(pool, link);
		free(pool);
		return rc;
	}
	*out = pool;
	return 0;
}

int pmkv_pool_create(struct pmkv_conn *conn, const char *name, uint64_t size, unsigned flags,
		     const struct pmkv_pool_opts *opts, struct pmkv_pool **out)
{
	struct wire_request request = { .opcode = WIRE_POOL_CREATE, .arg = size };
	int rc = conn_check(conn);

	if (!rc && opts)
		rc = sized_check(opts, sizeof(*opts), "pmkv_pool_opts", &conn->err);
	if (rc)
		return rc;
	if (opts && opts->reserved)
		return failure(&conn->err, -EINVAL,
			       "the struct pmkv_pool_opts sets its reserved field; zero it");
	request.expected = opts ? opts->expected_count : 0;
	return pool_open(conn, name, &request, flags, out);
}

int pmkv_pool_open(struct pmkv_conn *conn, const char *name, unsigned flags, struct pmkv_pool **out)
{
	struct wire_request request = { .opcode = WIRE_POOL_OPEN };

	return conn_check(conn) ?: pool_open(conn, name, &request, flags, out);
}

static int pool_ask(struct pmkv_pool *pool, const struct wire_request *request)
{
	struct waiter waiter = { 0 };

	return pool_check(pool) ?: conn_ask(pool->conn, pool, request, NULL, NULL, &waiter);
}

int pmkv_pool_close(struct pmkv_pool *pool)
{
	int rc;

	if (!pool)
		return 0;
	while (!pool_check(pool) && pool->calls)
		conn_wait(pool->conn, 0);
	rc = pool_ask(pool, &(struct wire_request){ .opcode = WIRE_POOL_CLOSE });
	/* Its plugins need the shard in order to stop, and that runs only inside a call. */
	if (!rc && pool->conn->hosts)
		shard_settle(pool->conn->shard);
	if (pool->conn)
		LIST_REMOVE(pool, link);
	map_close(&pool->map);
	free(pool);
	return rc;
}

int pmkv_pool_delete(struct pmkv_conn *conn, const char *name)
{
	struct wire_request request = { .opcode = WIRE_POOL_DELETE };
	struct waiter waiter = { 0 };
	int rc = conn_check(conn) ?: name_request(conn, name, &request);

	return rc ?: conn_ask(conn, NULL, &request, name, NULL, &waiter);
}

int pmkv_pool_grow(struct pmkv_pool *pool, uint64_t size)
{
	return pool_ask(pool, &(struct wire_request){ .opcode = WIRE_POOL_GROW, .arg = size });
}

int pmkv_pool_configure(struct pmkv_pool *pool, unsigned setting, uint64_t value)
{
	struct wire_request request = { .opcode = WIRE_POOL_CONFIGURE,
					.expected = setting,
					.arg = value };

	return pool_ask(pool, &request);
}

int pmkv_pool_info(struct pmkv_pool *pool, struct pmkv_pool_info *info)
{
	return pool_check(pool)
		       ?: sized_ask(pool->conn, pool, WIRE_POOL_INFO, info, sizeof(*info),
				    "pmkv_pool_info");
}

int pmkv_count(struct pmkv_pool *pool, uint64_t *count)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(pool, &info);

	if (rc)
		return rc;
	if (!count)
		return failure(&pool->conn->err, -EINVAL, "the place for the result is NULL");
	if (info.flags & PMKV_POOL_DAMAGED)
		return failure(
			&pool->conn->err, -EUCLEAN,
			"pool \"%s\" is damaged, so not all its keys can be counted; check the pool",
			pool->name);
	*count = info.count;
	return 0;
}

int pmkv_stats(struct pmkv_conn *conn, struct pmkv_stats *stats)
{
	return conn_ready(conn)
		       ?: sized_ask(conn, NULL, WIRE_STATS, stats, sizeof(*stats), "pmkv_stats");
}
