// SPDX-License-Identifier: BSD-3-Clause
/*
 * Whole segments: splitting and merging them, and the directory that finds
 * them. The chunk table is the durable record; the directory is made from it.
 */
#include "base/vm.h"
#include "store/entry.h"
#include "store/internal.h"

#define SCAN_AHEAD_BUCKETS 128U

/* Eight times the prefixes that a pool full of segments needs: random hashes never reach it. */
uint32_t depth_limit(uint64_t chunks)
{
	return 64 - (uint32_t)__builtin_clzll(chunks) + 3;
}

int directory_grow(struct store *store, uint64_t chunks)
{
	return vm_grow(&store->directory, BIT(depth_limit(chunks)) * sizeof(*store->directory))
		       ?: vm_grow(&store->segments, chunks * sizeof(*store->segments));
}

/* Points a prefix at @chunk. Returns whether it pointed nowhere before. */
static bool directory_set(struct store *store, uint32_t chunk, uint32_t depth, uint32_t prefix)
{
	bool vacant = true;
	uint64_t span;

	for (; store->depth < depth; store->depth++) {
		for (uint64_t i = BIT(store->depth + 1); i--;)
			store->directory[i] = store->directory[i / 2];
	}
	span = BIT(store->depth - depth);
	for (uint64_t i = prefix * span; i < (prefix + UINT64_C(1)) * span; i++) {
		vacant &= !store->directory[i];
		store->directory[i] = chunk;
	}
	store->segments[chunk].depth = (uint8_t)depth;
	store->segments[chunk].prefix = prefix;
	store->segment_count++;
	store->index_end = MAX(store->index_end, chunk + UINT64_C(1));
	stamps_show(store, chunk, true);
	stamps_directory(store, prefix * span, span);
	return vacant;
}

bool directory_add(struct store *store, uint32_t chunk, uint32_t depth, uint32_t prefix)
{
	return depth <= depth_limit(store->chunks) && prefix < BIT(depth) &&
	       directory_set(store, chunk, depth, prefix);
}

/* Moves @hash to the start of the next segment, or hole. False after the last. */
bool directory_next(const struct store *store, uint64_t *hash)
{
	uint32_t chunk = chunk_of_hash(store, *hash);
	uint32_t depth = chunk ? store->segments[chunk].depth : store->depth;

	*hash = (*hash | UINT64_MAX >> depth) + 1;
	return *hash;
}

/* Lists the stored entries that are sound, and returns their count. On damage, it sets *@rc. */
int segment_sound_entries(struct store *store, uint32_t chunk, const struct bucket **entries,
			  int *rc)
{
	const struct segment *segment = &store->segments[chunk];
	const struct bucket *buckets = buckets_of(store, chunk);
	uint64_t end = offset_of(store, store->table);
	int count = 0;

	if (!chunk) {
		*rc = store_damage(store, "part of its index is lost", store->table);
		return 0;
	}
	for (uint32_t home = 0; home < SEGMENT_BUCKETS; home++) {
		uint64_t hops;

		__builtin_prefetch(&buckets[(home + SCAN_AHEAD_BUCKETS) % SEGMENT_BUCKETS]);
		if (!word_load(store, &buckets[home].hop, &hops)) {
			*rc = store_damage(store, "a hop word fails its check", &buckets[home]);
			continue;
		}
		/* An entry names its one home, so no bucket can be listed twice. */
		for_each_bit(bit, hops) {
			const struct bucket *entry = &buckets[hop_target(home, bit)];

			if (entry_fits(entry, end) && hash_home(entry->hash) == home &&
			    hash_prefix(entry->hash, segment->depth) == segment->prefix &&
			    count < (int)SEGMENT_BUCKETS)
				entries[count++] = entry;
			else
				*rc = store_damage(store, "an entry fails its checksum", entry);
		}
	}
	return count;
}

/* As above, but any damage gives -EUCLEAN. */
int segment_entries(struct store *store, uint32_t chunk, const struct bucket **entries)
{
	int rc = 0;
	int count = segment_sound_entries(store, chunk, entries, &rc);

	return rc ?: count;
}

static void draft_place(struct store *store, struct segment *segment, const struct bucket *entry,
			int hop)
{
	uint32_t home = hash_home(entry->hash);
	uint32_t target = hop_target(home, (uint64_t)hop);

	memcpy(&store->draft[target].version, &entry->version, ENTRY_BYTES);
	store->draft[home].hop |= BIT(hop);
	bit_set(segment->used, target);
	segment->count++;
}

/* Writes a fresh segment, with those of the first @count listed entries that have @prefix. */
static bool segment_build(struct store *store, uint32_t chunk, uint32_t depth, uint32_t prefix,
			  int count)
{
	struct segment *segment = &store->segments[chunk];
	struct bucket *buckets = buckets_of(store, chunk);
	uint64_t homes[SEGMENT_BUCKETS / 64] = { 0 };
	uint16_t first[SEGMENT_BUCKETS] = { 0 };
	uint16_t away[SEGMENT_BUCKETS] = { 0 };
	uint32_t first_count = 0;
	uint32_t away_count = 0;

	*segment = (struct segment){ .state = SEGMENT_READY };
	memset(store->draft, 0, sizeof(store->draft));

	/*
	 * Homes first: an entry at home is found with one cache miss. Both choices are
	 * coin tosses, so they are made without a branch.
	 */
	for (int i = 0; i < count; i++) {
		uint64_t hash = store->entries[i]->hash;
		uint64_t *word = &homes[hash_home(hash) / 64];
		uint64_t ours = hash_prefix(hash, depth) == prefix;
		uint64_t taken = *word >> hash % 64 & 1;

		*word |= ours << hash % 64;
		first[first_count] = away[away_count] = (uint16_t)i;
		first_count += ours & ~taken;
		away_count += ours & taken;
	}
	for (uint32_t i = 0; i < first_count; i++)
		draft_place(store, segment, store->entries[first[i]], 0);
	for (uint32_t i = 0; i < away_count; i++) {
		const struct bucket *entry = store->entries[away[i]];
		int hop = index_free_hop(segment->used, hash_home(entry->hash));

		if (hop < 0)
			return false;
		draft_place(store, segment, entry, hop);
	}

	for (uint32_t i = 0; i < SEGMENT_BUCKETS; i++)
		store->draft[i].hop = word_seal(offset_of(store, &buckets[i]), store->draft[i].hop);
	media_copy(store->media, buckets, store->draft, CHUNK_BYTES);
	return true;
}

/* Adds two records. Spoiling its first hop word tells a salvage with no table that it is dead. */
static void redo_add_retirement(struct store *store, uint32_t index, uint32_t chunk)
{
	redo_add(store, index, &store->table[chunk], CHUNK_UNUSED);
	store->header->redo[index + 1] = (struct redo_record){ .offset = chunk * CHUNK_BYTES };
}

/* Three chunks come or go. Damage is kept, for the directory may lack a segment that was lost. */
static void redo_add_census(struct store *store, uint32_t index, uint32_t a, uint32_t b, uint32_t c)
{
	const uint64_t *word = &store->header->census;
	uint64_t census;

	if (word_load(store, word, &census))
		redo_add(store, index, word,
			 census ^ census_tag(a) ^ census_tag(b) ^ census_tag(c));
	else
		store->header->redo[index] = (struct redo_record){ offset_of(store, word), 0 };
}

static void segment_retire(struct store *store, uint32_t chunk)
{
	store->segment_count--;
	stamps_show(store, chunk, false);
	heap_add(&store->heap, chunk, 1);
}

/* Nothing is staged, and the segment is ready. */
int segment_split(struct store *store, uint64_t hash)
{
	uint32_t old = chunk_of_hash(store, hash);
	uint32_t depth = store->segments[old].depth + 1U;
	uint32_t prefix = store->segments[old].prefix * 2;
	uint32_t low;
	uint32_t high;
	int count;

	if (space_free_chunks(&store->heap.space) < 2 || depth > depth_limit(store->chunks))
		return store_no_space(store, 2 * CHUNK_BYTES);
	count = segment_entries(store, old, store->entries);
	if (count < 0)
		return count;

	low = heap_alloc_chunk(&store->heap);
	high = heap_alloc_chunk(&store->heap);
	if (!segment_build(store, low, depth, prefix, count) ||
	    !segment_build(store, high, depth, prefix + 1, count)) {
		heap_add(&store->heap, low, 1);
		heap_add(&store->heap, high, 1);
		return store_no_space(store, 2 * CHUNK_BYTES);
	}

	redo_add(store, 0, &store->table[low], segment_use(depth, prefix));
	redo_add(store, 1, &store->table[high], segment_use(depth, prefix + 1));
	redo_add_retirement(store, 2, old);
	redo_add_census(store, 4, low, high, old);
	redo_commit(store, 5);

	directory_set(store, low, depth, prefix);
	directory_set(store, high, depth, prefix + 1);
	segment_retire(store, old);
	store->splits++;
	return 0;
}

/* The segment that @hash's could merge with now, or 0. */
static uint32_t buddy_of(struct store *store, uint64_t hash)
{
	uint32_t chunk = chunk_of_hash(store, hash);
	const struct segment *segment = &store->segments[chunk];
	uint32_t buddy;

	if (segment->state != SEGMENT_READY || segment->depth <= store->min_depth ||
	    segment->count > MERGE_ENTRIES)
		return 0;
	buddy = chunk_of_hash(store, hash ^ BIT(64 - segment->depth));
	if (store->segments[buddy].depth != segment->depth || rebuild_segment(store, buddy))
		return 0;
	return segment->count + store->segments[buddy].count <= MERGE_ENTRIES ? buddy : 0;
}

/* Lists the entries of two small segments together. Returns their count, or -EUCLEAN. */
static int pair_entries(struct store *store, uint32_t first, uint32_t second)
{
	const struct bucket *more[SEGMENT_BUCKETS];
	int count = segment_entries(store, first, store->entries);
	int more_count = segment_entries(store, second, more);

	if (count < 0 || more_count < 0 || count + more_count > (int)MERGE_ENTRIES)
		return -EUCLEAN;
	for (int i = 0; i < more_count; i++)
		store->entries[count++] = more[i];
	return count;
}

/* Gives the index's space back as keys go. Nothing is staged. Returns whether it merged. */
bool segment_merge(struct store *store, uint64_t hash)
{
	uint32_t old = chunk_of_hash(store, hash);
	uint32_t buddy = buddy_of(store, hash);
	uint32_t depth = store->segments[old].depth - 1U;
	uint32_t prefix = store->segments[old].prefix / 2;
	uint32_t fresh;
	int count;

	if (!buddy || !space_free_chunks(&store->heap.space))
		return false;
	count = pair_entries(store, old, buddy);
	if (count < 0)
		return false;
	fresh = heap_alloc_chunk(&store->heap);
	if (!segment_build(store, fresh, depth, prefix, count)) {
		heap_add(&store->heap, fresh, 1);
		return false;
	}

	redo_add(store, 0, &store->table[fresh], segment_use(depth, prefix));
	redo_add_retirement(store, 1, old);
	redo_add_retirement(store, 3, buddy);
	redo_add_census(store, 5, fresh, old, buddy);
	redo_commit(store, 6);

	directory_set(store, fresh, depth, prefix);
	segment_retire(store, old);
	segment_retire(store, buddy);
	store->merges++;
	return true;
}
