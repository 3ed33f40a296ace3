// SPDX-License-Identifier: BSD-3-Clause
/* Calls about whole pools. */
#include <bsd/string.h>

#include "cluster/internal.h"

#define OPEN_FLAGS	     (PMKV_RDONLY | PMKV_TAKE_OVER | PMKV_ON_DEMAND)
#define PARTITIONS_PER_SHARD 4U
#define PARTITIONS_MIN	     16U

int pool_check(struct pmkv_cluster_pool *pool)
{
	if (!pool || !pool->layout.cluster)
		return pool ? -ESTALE : -EINVAL;
	return cluster_check(pool->layout.cluster);
}

int pool_check_writer(const struct pmkv_cluster_pool *pool)
{
	if (pool->writer)
		return 0;
	return failure(&pool->layout.cluster->err, -EROFS,
		       "pool \"%s\" is open to read; open it without PMKV_RDONLY to write",
		       pool->layout.name);
}

static int open_check(struct pmkv_cluster *cluster, unsigned flags, const void *out)
{
	int rc = cluster_check(cluster);

	if (!rc && (flags & ~OPEN_FLAGS || (flags & PMKV_RDONLY && flags != PMKV_RDONLY)))
		return failure(&cluster->err, -EINVAL, "flags %#x are not valid for this call",
			       flags);
	if (!rc && !out)
		return failure(&cluster->err, -EINVAL, "the place for the result is NULL");
	return rc;
}

/* A member that is out of reach lets go when its connection ends, which is no failure. */
int pmkv_cluster_pool_close(struct pmkv_cluster_pool *pool)
{
	int rc;

	if (!pool)
		return 0;
	rc = pool_check(pool);
	if (pool->layout.cluster) {
		for (uint32_t i = 0; i < pool->layout.partitions; i++)
			part_unbind(&pool->parts[i]);
		LIST_REMOVE(pool, link);
	}
	free(pool->layout.homes);
	free(pool);
	return rc;
}

static int all_unattended(const struct layout *layout, const struct record *records)
{
	int rc = 0;

	for (uint32_t i = 0; !rc && i < layout->partitions; i++)
		rc = partition_unattended(layout, i, &records[i]);
	return rc;
}

/* A writer that is to be refused must not first depose another from some of its partitions. */
static int pool_take(struct pmkv_cluster_pool *pool, const struct record *records)
{
	const struct layout *layout = &pool->layout;
	int rc = pool->flags & PMKV_TAKE_OVER ? 0 : all_unattended(layout, records);

	for (uint32_t i = 0; !rc && i < layout->partitions; i++)
		rc = part_ready(&pool->parts[i], true,
				&(struct retry){ .cluster = layout->cluster });
	return rc;
}

/* Takes the layout's homes. */
static int pool_open(struct layout *layout, unsigned flags, struct pmkv_cluster_pool **out)
{
	struct pmkv_cluster *cluster = layout->cluster;
	struct pmkv_cluster_pool *pool =
		calloc(1, sizeof(*pool) + layout->partitions * sizeof(struct part));
	struct record *records;
	int rc;

	if (!pool)
		return no_memory(cluster);
	pool->layout = *layout;
	layout->homes = NULL;
	pool->flags = flags;
	while (!(flags & PMKV_RDONLY) && !pool->writer)
		pool->writer = ((uint64_t)arc4random() << 32 | arc4random()) & REPLICA_NUMBER_MAX;
	LIST_INSERT_HEAD(&cluster->pools, pool, link);

	rc = records_load(&pool->layout, &records) ?: nodes_load(cluster);
	for (uint32_t i = 0; !rc && i < layout->partitions; i++)
		pool->parts[i] = (struct part){ .pool = pool, .index = i, .record = records[i] };
	if (!rc && !(flags & (PMKV_RDONLY | PMKV_ON_DEMAND)))
		rc = pool_take(pool, records);
	free(records);
	if (rc)
		pmkv_cluster_pool_close(pool);
	else
		*out = pool;
	return rc;
}

int pmkv_cluster_pool_open(struct pmkv_cluster *cluster, const char *name, unsigned flags,
			   struct pmkv_cluster_pool **out)
{
	struct layout layout = { 0 };
	int rc = open_check(cluster, flags, out) ?: layout_load(cluster, name, &layout);

	rc = rc ?: pool_open(&layout, flags, out);
	free(layout.homes);
	return rc;
}

static int size_share(struct layout *layout, uint64_t size)
{
	if (!size)
		return failure(&layout->cluster->err, -EINVAL,
			       "a pool's size cannot be 0; give 1 MiB or more for each partition");
	if (size / layout->partitions >= PMKV_POOL_MAX)
		return failure(&layout->cluster->err, -E2BIG,
			       "a partition cannot have %" PRIu64 " GiB or more; use more of them",
			       PMKV_POOL_MAX / GIB);
	layout->bytes = align_up((size - 1) / layout->partitions + 1, MIB);
	return 0;
}

static int layout_draft(struct layout *layout, const char *name, uint64_t size,
			const struct pmkv_cluster_pool_opts *opts)
{
	struct pmkv_cluster *cluster = layout->cluster;
	uint32_t shards, nodes = nodes_added(cluster, &shards);

	strlcpy(layout->name, name, sizeof(layout->name));
	layout->id = arc4random();
	layout->replicas = opts->replicas ?: MAX(MIN(nodes, PMKV_REPLICAS_MAX), 1);
	layout->minimum = opts->minimum ?: layout->replicas == 3 ? 2 : 1;
	layout->partitions = opts->partitions
				     ?: MIN(MAX(PARTITIONS_PER_SHARD * shards, PARTITIONS_MIN),
					    PMKV_PARTITIONS_MAX);
	if (layout->replicas > PMKV_REPLICAS_MAX || layout->partitions > PMKV_PARTITIONS_MAX)
		return failure(&cluster->err, -E2BIG,
			       "a pool has at most %u replicas and %u partitions",
			       PMKV_REPLICAS_MAX, PMKV_PARTITIONS_MAX);
	if (layout->minimum > layout->replicas)
		return failure(&cluster->err, -EINVAL,
			       "the minimum cannot be more than the %u replicas", layout->replicas);
	layout->expected_count = MIN(opts->expected_count / layout->partitions, REPLICA_NUMBER_MAX);
	layout->homes = calloc(layout->partitions, sizeof(*layout->homes));
	return layout->homes ? size_share(layout, size) ?: layout_plan(layout) : no_memory(cluster);
}

static int partition_make(const struct layout *layout, uint32_t index)
{
	struct retry retry = { .cluster = layout->cluster };
	struct record record;
	int rc;

	do {
		rc = record_load(layout, index, &record);
		if (!rc && !record.epoch)
			rc = partition_move(layout, index, &record, &(struct intent){ 0 });
	} while (retry_after(&retry, &rc));
	return rc;
}

/* Not if another client has found the pool meanwhile, and may have written to it. */
static void pool_unmake(const struct layout *layout)
{
	struct record *records;
	bool keep = records_load(layout, &records);

	for (uint32_t i = 0; !keep && i < layout->partitions; i++)
		keep = records[i].writer;
	if (!keep)
		(void)layout_delete(layout, etcd_revision(layout->cluster->etcd));
	free(records);
}

/* A pool that cannot be made whole is deleted again. */
static int pool_make(struct layout *layout)
{
	struct error cause;
	int rc = layout_save(layout);

	if (rc)
		return rc;
	for (uint32_t i = 0; !rc && i < layout->partitions; i++)
		rc = partition_make(layout, i);
	cause = layout->cluster->err;
	if (rc)
		pool_unmake(layout);
	layout->cluster->err = cause;
	return rc;
}

int pmkv_cluster_pool_create(struct pmkv_cluster *cluster, const char *name, uint64_t size,
			     unsigned flags, const struct pmkv_cluster_pool_opts *opts,
			     struct pmkv_cluster_pool **out)
{
	static const struct pmkv_cluster_pool_opts defaults = { .size = sizeof(defaults) };
	struct layout layout = { 0 };
	int rc = open_check(cluster, flags & ~PMKV_EXCL, out);

	opts = opts ?: &defaults;
	rc = rc ?: struct_check(opts, sizeof(*opts), "pmkv_cluster_pool_opts", &cluster->err);
	if (rc)
		return rc;
	do {
		free(layout.homes);
		rc = layout_load(cluster, name, &layout);
		if (!rc && flags & PMKV_EXCL)
			rc = failure(&cluster->err, -EEXIST, "pool \"%s\" exists already", name);
		else if (rc == -ENOENT)
			rc = nodes_load(cluster) ?: layout_draft(&layout, name, size, opts)
				     ?: pool_make(&layout);
	} while (rc == -EAGAIN); /* another client has just made it */
	rc = rc ?: pool_open(&layout, flags & ~PMKV_EXCL, out);
	free(layout.homes);
	return rc;
}

int pmkv_cluster_pool_delete(struct pmkv_cluster *cluster, const char *name)
{
	struct record *records = NULL;
	struct layout layout = { 0 };
	int rc = cluster_check(cluster) ?: layout_load(cluster, name, &layout);

	rc = rc ?: records_load(&layout, &records) ?: all_unattended(&layout, records)
		?: layout_delete(&layout, ETCD_REVISION_MAX);
	free(records);
	free(layout.homes);
	return rc;
}

/* A replica that is no member now is grown when it is next copied to. */
static int members_grow(const struct layout *layout, const struct record *records)
{
	int rc = 0;

	for (uint32_t i = 0; !rc && i < layout->partitions; i++) {
		for (uint32_t j = 0; !rc && j < records[i].members.count; j++) {
			struct seat seat;

			rc = seat_open(&seat, layout, i, records[i].members.links[j], SEAT_CREATE);
			seat_close(&seat);
		}
	}
	return rc;
}

int pmkv_cluster_pool_grow(struct pmkv_cluster_pool *pool, uint64_t size)
{
	struct record *records = NULL;
	struct layout layout;
	int rc = pool_check(pool) ?: pool_check_writer(pool) ?: layout_refresh(&pool->layout);

	if (rc)
		return rc;
	layout = pool->layout;
	rc = size_share(&layout, size);
	if (!rc && layout.bytes < pool->layout.bytes)
		rc = failure(&layout.cluster->err, -EINVAL,
			     "pool \"%s\" has %" PRIu64
			     " bytes and cannot shrink; give the new total",
			     layout.name, pool->layout.bytes * layout.partitions);
	/* The size is recorded last, so that one which does not fit is not asked of newcomers. */
	rc = rc ?: records_load(&layout, &records) ?: members_grow(&layout, records)
		?: layout_save(&layout);
	free(records);
	if (!rc)
		pool->layout = layout;
	return rc;
}
