// SPDX-License-Identifier: BSD-3-Clause
/* Rebuilding the heap from the index, in slices, behind live traffic. */
#include "store/internal.h"

#define SETTLE_SLICE_CHUNKS  2048U
#define MERGE_SLICE_SEGMENTS 256U

static int entry_claim(struct store *store, const struct bucket *entry)
{
	struct heap *heap = &store->heap;
	struct store_item item;

	if (!entry_load(store, entry, &item) ||
	    (item.shape & SHAPE_KEY_OUT &&
	     !heap_claim(heap, offset_of(store, item.key), item.key_len)) ||
	    (item.shape & SHAPE_VALUE_OUT && !heap_claim(heap, offset_of(store, item.value),
							 extent_bytes(item.value_len, item.raw))))
		return store_damage(store, "an entry points to space that is not its own", entry);
	return unlikely(item.raw) ? owners_learn(store, &item) : 0;
}

static int segment_scan(struct store *store, uint32_t chunk)
{
	struct segment *segment = &store->segments[chunk];
	const struct bucket *buckets = buckets_of(store, chunk);
	int count = segment_entries(store, chunk, store->entries);

	if (count < 0)
		return count;
	if (store->media->inherited) {
		/* Space that these words gave up will be used again, so they must hold. */
		media_adopt(store->media, buckets, CHUNK_BYTES);
		media_fence(store->media);
	}
	for (int i = 0; i < count; i++) {
		if (entry_claim(store, store->entries[i]))
			return -EUCLEAN;
		bit_set(segment->used, (uint64_t)(store->entries[i] - buckets));
	}
	segment->count = (uint16_t)count;
	store->count += (uint64_t)count;
	return 0;
}

/* Makes a segment ready to change, or says why it never will be. */
int rebuild_segment(struct store *store, uint32_t chunk)
{
	struct segment *segment = &store->segments[chunk];
	int rc;

	if (segment->state == SEGMENT_READY)
		return 0;
	if (segment->state == SEGMENT_DAMAGED)
		return store_damage(store, "this part of its index cannot be changed",
				    buckets_of(store, chunk));
	rc = segment_scan(store, chunk);
	segment->state = rc ? SEGMENT_DAMAGED : SEGMENT_READY;
	if (rc)
		store->damaged = true;
	else if (store->media->inherited)
		stamps_show(store, chunk, true);
	return rc;
}

static void scan_step(struct store *store)
{
	/* Damage is noted in the store, and the rest is still worth knowing. */
	(void)rebuild_segment(store, chunk_of_hash(store, store->cursor));
	if (!directory_next(store, &store->cursor))
		store->phase = store->damaged ? REBUILD_DONE : REBUILD_SETTLE;
}

static void settle_step(struct store *store)
{
	uint64_t count = MIN(store->chunks - store->cursor, SETTLE_SLICE_CHUNKS);

	heap_settle(&store->heap, store->cursor, count);
	store->cursor += count;
	if (store->cursor == store->chunks) {
		store->cursor = 0;
		store->phase = REBUILD_MERGE;
	}
}

static void merge_step(struct store *store)
{
	store_publish(store);
	for (uint32_t i = 0; i < MERGE_SLICE_SEGMENTS; i++) {
		if (segment_merge(store, store->cursor))
			return;
		if (!directory_next(store, &store->cursor)) {
			store->phase = REBUILD_DONE;
			return;
		}
	}
}

bool store_work(struct store *store)
{
	if (store->phase == REBUILD_SCAN)
		scan_step(store);
	else if (store->phase == REBUILD_SETTLE)
		settle_step(store);
	else if (store->phase == REBUILD_MERGE)
		merge_step(store);
	else if (store_has_orphans(store))
		owners_sweep(store);
	else if (store->ordered && !store->ordered_whole)
		ordered_build_step(store);
	return store->phase != REBUILD_DONE || store_has_orphans(store) ||
	       (store->ordered && !store->ordered_whole);
}
