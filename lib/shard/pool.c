// SPDX-License-Identifier: BSD-3-Clause
/* The loaded pools: their background work, their commits, and their failure. */
#include <stdlib.h>

#include "shard/internal.h"

struct pool *pool_find(struct shard *shard, const void *name, size_t len)
{
	struct pool *pool;

	LIST_FOREACH(pool, &shard->pools, link) {
		if (!key_compare(pool->name, strlen(pool->name), name, len))
			return pool;
	}
	return NULL;
}

/* @name has been checked. The caller starts a job on the pool, or removes it. */
struct pool *pool_add(struct shard *shard, const void *name, size_t len)
{
	struct pool *pool = calloc(1, sizeof(*pool));

	if (pool) {
		memcpy(pool->name, name, len);
		LIST_INSERT_HEAD(&shard->pools, pool, link);
	}
	return pool;
}

void pool_remove(struct pool *pool)
{
	LIST_REMOVE(pool, link);
	free(pool);
}

/* Either may be NULL. Slow. */
void pool_unload(struct media *media, struct store *store)
{
	if (store)
		store_close(store);
	if (media) {
		media->ops->commit(media);
		media->ops->close(media);
	}
}

void pool_set_working(struct shard *shard, struct pool *pool, bool working)
{
	shard->working_pools += (uint32_t)(working - pool->working);
	pool->working = working;
	shard->progress = true;
}

void pools_work(struct shard *shard)
{
	struct pool *pool;

	LIST_FOREACH(pool, &shard->pools, link) {
		if (pool->working) {
			pool_touch(shard, pool);
			pool_set_working(shard, pool, !pool->failed && store_work(pool->store));
		}
	}
}

void pools_commit(struct shard *shard)
{
	while (!SLIST_EMPTY(&shard->touched)) {
		struct pool *pool = SLIST_FIRST(&shard->touched);

		SLIST_REMOVE_HEAD(&shard->touched, touched_link);
		if (unlikely(pool->replica.unsaved))
			replica_save(pool);
		store_publish(pool->store);
		if (unlikely(store_has_orphans(pool->store)) && !pool->failed)
			pool_set_working(shard, pool, true);
		pool->stamp = store_stamp(pool->store);
		/* An embedded commit waits for the disk, which a plugin's callback need not. */
		if (!(unlikely(pool->host) && shard->opts.embedded && !pool->gates))
			pool->ticket = pool->media->ops->commit(pool->media);
		shard->stats.commits += pool->wrote;
		pool->touched = false;
		pool->wrote = false;
	}
}

int pool_reached(struct shard *shard, struct pool *pool, uint64_t ticket, uint64_t stamp)
{
	int rc = pool->media->ops->reached(pool->media, ticket, &shard->err);

	if (!rc)
		store_settle(pool->store, stamp);
	if (unlikely(rc && rc != -EAGAIN) && !pool->failed) {
		pool->failed = true;
		store_view_close(pool->store);
		error_set(&pool->failure, "%s (every handle on it must be closed first)",
			  shard->err.text);
		shard_log(shard, LOG_ERR, "%s", pool->failure.text);
	}
	return rc;
}
