// SPDX-License-Identifier: BSD-3-Clause
/* A store's life, and its failures. */
#include "base/vm.h"
#include "store/internal.h"

int store_no_space(struct store *store, uint64_t bytes)
{
	if (store->phase != REBUILD_DONE || store_has_orphans(store))
		return -EAGAIN;
	if (store->damaged)
		return failure(&store->err, -EUCLEAN,
			       "the pool's index is damaged, so its free space is unknown; "
			       "copy what can be read to a new pool");
	return failure(&store->err, -ENOSPC,
		       "the pool is full: it has no room for %" PRIu64
		       " bytes in one piece (%" PRIu64 " of %" PRIu64
		       " are free); erase keys or grow the pool",
		       bytes, heap_free_bytes(&store->heap), store->chunks * CHUNK_BYTES);
}

static void store_free(struct store *store)
{
	store_view_close(store);
	ordered_drop(store);
	owners_free(store);
	heap_destroy(&store->heap);
	vm_free(store->directory);
	vm_free(store->segments);
	vm_free(store);
}

int store_open(struct media *media, struct store **out, struct error *err)
{
	struct store *store = vm_alloc(sizeof(*store));
	int rc;

	if (!store)
		return failure(err, -ENOMEM, "out of memory for a pool's tables");
	store->media = media;
	store->base = media->base;
	store->header = (void *)(media->base + HEADER_OFFSET);

	rc = table_open(store);
	if (rc) {
		*err = store->err;
		store_free(store);
		return rc;
	}
	media_accept(media);
	*out = store;
	return 0;
}

void store_close(struct store *store)
{
	store_publish(store);
	version_close(store);
	store_free(store);
}

const struct error *store_error(const struct store *store)
{
	return &store->err;
}

struct store_usage store_usage_so_far(const struct store *store)
{
	return (struct store_usage){
		.total_bytes = store->chunks * CHUNK_BYTES,
		.used_bytes = store->chunks * CHUNK_BYTES - heap_free_bytes(&store->heap),
		.index_bytes = store->segment_count * CHUNK_BYTES,
		.count = store->count - MIN(store->allocations, store->count),
		.allocations = store->allocations,
		.longest_free_bytes = store->heap.space.nodes[1].longest * UNIT_BYTES,
		.rebuilding = store->phase != REBUILD_DONE,
		.damaged = store->damaged,
		.ordered = store->ordered_whole,
	};
}

int store_usage(struct store *store, struct store_usage *usage)
{
	store_publish(store);
	if (store->phase != REBUILD_DONE || store_has_orphans(store))
		return -EAGAIN;
	*usage = store_usage_so_far(store);
	return 0;
}
