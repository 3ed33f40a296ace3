// SPDX-License-Identifier: BSD-3-Clause
/*
 * Staging and publishing. New entries go into free buckets at once, where they
 * mean nothing yet; the hop words that will claim them wait here.
 */
#include "store/internal.h"

/* The slot that holds @home's change, or the empty one where it would go. */
static uint16_t finder_slot(const struct batch *batch, const struct bucket *home)
{
	uint16_t slot = (uintptr_t)home / sizeof(*home) % FINDER_SLOTS;

	for (; batch->finder[slot]; slot = (slot + 1) % FINDER_SLOTS) {
		const struct home *other = &batch->changes[batch->finder[slot] - 1].home;

		if (&other->buckets[other->index] == home)
			break;
	}
	return slot;
}

const struct change *batch_find(const struct store *store, const struct bucket *home)
{
	const struct batch *batch = &store->batch;
	uint16_t found = batch->finder[finder_slot(batch, home)];

	return found ? &batch->changes[found - 1] : NULL;
}

static void buckets_release(const struct home *home, uint64_t hops)
{
	for_each_bit(bit, hops) {
		bit_clear(home->segment->used, hop_target(home->index, bit));
		home->segment->count--;
	}
}

void batch_stage(struct store *store, const struct home *home, uint64_t hops, bool keys_differ)
{
	struct batch *batch = &store->batch;
	uint16_t slot = finder_slot(batch, &home->buckets[home->index]);
	struct change *change;

	if (!batch->finder[slot]) {
		assert(batch->change_count < BATCH_CHANGES);
		batch->changes[batch->change_count++] =
			(struct change){ .home = *home, .stored = home->hops, .slot = slot };
		batch->finder[slot] = (uint16_t)batch->change_count;
	}
	change = &batch->changes[batch->finder[slot] - 1];

	/* A bucket that no stored word ever claimed is free at once. */
	buckets_release(home, change->home.hops & ~hops & ~change->stored);
	change->home.hops = hops;
	change->keys_differ |= keys_differ;
}

int batch_alloc(struct store *store, uint64_t bytes, uint64_t *offset)
{
	struct batch *batch = &store->batch;

	*offset = heap_alloc(&store->heap, bytes);
	if (!*offset)
		return store_no_space(store, bytes);
	table_mark(store, *offset, bytes);
	if (batch->atomic)
		batch->taken[batch->taken_count++] = (struct extent){ *offset, bytes };
	return 0;
}

/* Undoes the last batch_alloc(). */
void batch_unalloc(struct store *store, uint64_t offset, uint64_t bytes)
{
	heap_free(&store->heap, offset, bytes);
	if (store->batch.atomic)
		store->batch.taken_count--;
}

void batch_give_up(struct store *store, uint64_t offset, uint64_t bytes)
{
	struct batch *batch = &store->batch;

	assert(batch->given_count < BATCH_EXTENTS);
	batch->given[batch->given_count++] = (struct extent){ offset, bytes };
}

static void batch_reset(struct batch *batch)
{
	for (uint32_t i = 0; i < batch->change_count; i++)
		batch->finder[batch->changes[i].slot] = 0;
	batch->change_count = 0;
	batch->given_count = 0;
	batch->taken_count = 0;
	batch->orphaned_count = 0;
	batch->patch_count = 0;
	batch->atomic = false;
	batch->clock_read = false;
}

void batch_abort(struct store *store)
{
	struct batch *batch = &store->batch;

	for (uint32_t i = 0; i < batch->change_count; i++) {
		const struct change *change = &batch->changes[i];

		buckets_release(&change->home, change->home.hops & ~change->stored);
	}
	for (uint32_t i = 0; i < batch->taken_count; i++)
		heap_free(&store->heap, batch->taken[i].offset, batch->taken[i].bytes);
	batch_reset(batch);
}

static uint64_t *hop_word(const struct change *change)
{
	return &change->home.buckets[change->home.index].hop;
}

static void store_hops(struct store *store)
{
	const struct batch *batch = &store->batch;
	uint32_t count = batch->change_count;

	for (uint32_t i = 0; i < count; i++)
		stamps_touch(store, offset_of(store, batch->changes[i].home.buckets) / CHUNK_BYTES);

	if (batch->atomic && batch->patch_count + count > 1) {
		for (uint32_t i = 0; i < count; i++)
			redo_add(store, batch->patch_count + i, hop_word(&batch->changes[i]),
				 batch->changes[i].home.hops);
		redo_commit(store, batch->patch_count + count);
		return;
	}

	/* Entries, values, marks and the ceiling, before the words that make them count. */
	media_fence(store->media);
	for (uint32_t i = 0; i < count; i++)
		word_store(store, hop_word(&batch->changes[i]), batch->changes[i].home.hops);
	for (uint32_t i = 0; i < count; i++)
		media_flush(store->media, hop_word(&batch->changes[i]), sizeof(uint64_t));
	/* The words, before any reply, and before what they gave up is used again. */
	media_fence(store->media);
}

static uint64_t first_hash(const struct segment *segment)
{
	return (uint64_t)segment->prefix << (32 - segment->depth) << 32;
}

void store_publish(struct store *store)
{
	struct batch *batch = &store->batch;
	uint64_t sparse[BATCH_CHANGES];
	uint32_t sparse_count = 0;

	if (batch->change_count)
		store_hops(store);

	for (uint32_t i = 0; i < batch->change_count; i++) {
		const struct change *change = &batch->changes[i];
		const struct home *home = &change->home;
		int gained = 0;

		buckets_release(home, change->stored & ~home->hops);
		if (!change->keys_differ)
			continue;
		if (store->ordered)
			ordered_note(store, change);
		for_each_bit(bit, home->hops ^ change->stored)
			gained += home->hops & BIT(bit) ? 1 : -1;
		store->count += (uint64_t)gained;
		if (gained < 0 && home->segment->count <= 2 * MERGE_ENTRIES)
			sparse[sparse_count++] = first_hash(home->segment);
	}
	for (uint32_t i = 0; i < batch->given_count; i++)
		value_release(store, batch->given[i]);
	for (uint32_t i = 0; i < batch->orphaned_count; i++)
		owners_orphan(store, batch->orphaned[i]);
	batch_reset(batch);

	for (uint32_t i = 0; i < sparse_count; i++) {
		while (segment_merge(store, sparse[i]))
			;
	}
}
