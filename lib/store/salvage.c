// SPDX-License-Identifier: BSD-3-Clause
/*
 * The second half of a salvage: gathering the entries, and giving them out as pieces.
 * An erased or replaced entry keeps its checksum, so only a hop word can vouch for one.
 */
#include "store/salvage.h"

#include <stdlib.h>

#include "base/vm.h"
#include "store/entry.h"

/* Stale or forged hop words can claim a bucket more than once. */
#define SEGMENT_FINDS_MAX (2 * SEGMENT_BUCKETS)

struct found {
	const uint8_t *key;
	const struct bucket *entry; /* NULL if only its key can be read */
	uint64_t version;
	uint32_t key_len;
	bool doubtful;
};

struct finds {
	struct found *all;
	size_t count;
	int (*compare)(const struct found *a, const struct found *b);
};

struct salvage {
	const struct remains *remains;
	struct survey survey;
	uint64_t nameless;
	struct finds keys;
	struct finds allocations;
	pmkv_piece_fn *visit;
	void *arg;
};

static int compare_keys(const struct found *a, const struct found *b)
{
	return key_compare(a->key, a->key_len, b->key, b->key_len);
}

static const struct allocation_key *name_of(const struct found *allocation)
{
	return (const void *)allocation->entry->payload;
}

static int compare_allocations(const struct found *left, const struct found *right)
{
	const struct allocation_key *a = name_of(left), *b = name_of(right);

	if (a->owner != b->owner)
		return a->owner < b->owner ? -1 : 1;
	return (a->id > b->id) - (a->id < b->id);
}

static int best_first(const void *left, const void *right, void *arg)
{
	const struct found *a = left, *b = right;
	const struct finds *finds = arg;

	return finds->compare(a, b)
		       ?: a->doubtful - b->doubtful
		       ?: (a->version < b->version) - (a->version > b->version);
}

/* Sorts them, and keeps one of each name. */
static void finds_settle(struct finds *finds)
{
	size_t kept = 0;

	qsort_r(finds->all, finds->count, sizeof(*finds->all), best_first, finds);
	for (size_t i = 0; i < finds->count; i++) {
		if (!kept || finds->compare(&finds->all[kept - 1], &finds->all[i]))
			finds->all[kept++] = finds->all[i];
	}
	finds->count = kept;
}

/* The key of even a damaged entry, if it has the entry's hash; else NULL. */
static const uint8_t *key_by_hash(const struct salvage *salvage, const struct bucket *entry)
{
	const uint8_t *key = entry->payload;
	uint32_t len = entry_key_len(entry);

	if (entry->shape & SHAPE_KEY_OUT) {
		if (!within_heap(salvage->remains->size, entry->key_offset, len))
			return NULL;
		key = salvage->remains->base + entry->key_offset;
	} else if (len > PAYLOAD_BYTES) {
		return NULL;
	}
	if (!len || len > PMKV_KEY_MAX || key_hash(key, len, salvage->survey.seed) != entry->hash)
		return NULL;
	return key;
}

static void entry_gather(struct salvage *salvage, const struct bucket *entry, bool sound,
			 bool doubtful)
{
	bool allocation = entry->shape & SHAPE_ALLOCATION;
	bool in_bucket = sound && !(entry->shape & SHAPE_KEY_OUT);
	const uint8_t *key = in_bucket ? entry->payload : key_by_hash(salvage, entry);
	struct finds *finds = allocation ? &salvage->allocations : &salvage->keys;

	/* The bit that tells an allocation from a key may be what is damaged. */
	if (!sound && !doubtful && !allocation && key == entry->payload &&
	    entry_key_len(entry) == sizeof(struct allocation_key)) {
		salvage->survey.flags |= PMKV_SALVAGE_INDEX;
		doubtful = true;
	}
	if (key && (in_bucket || !allocation))
		finds->all[finds->count++] =
			(struct found){ key, sound ? entry : NULL, entry->version,
					entry_key_len(entry), doubtful };
	else if (!doubtful)
		salvage->nameless++;
}

static void segment_gather(struct salvage *salvage, const struct found_segment *segment)
{
	const struct remains *remains = salvage->remains;
	const struct bucket *buckets = remains_buckets(remains, segment->chunk);
	uint32_t room = SEGMENT_FINDS_MAX;

	for (uint32_t home = 0; home < SEGMENT_BUCKETS; home++) {
		uint64_t hops = SEALED_MASK;
		bool claimed = remains_word(remains, &buckets[home].hop, &hops);
		bool vouched = claimed && !segment->doubtful &&
			       remains_current(remains, &buckets[home].hop);

		if (!claimed)
			salvage->survey.flags |= PMKV_SALVAGE_INDEX;
		for_each_bit(bit, hops) {
			const struct bucket *entry = &buckets[hop_target(home, bit)];
			bool sound =
				entry_fits(entry, PMKV_POOL_MAX) && hash_home(entry->hash) == home;

			if (!(claimed || sound) || !room)
				continue;
			room--;
			entry_gather(salvage, entry, sound,
				     !vouched || !remains_current(remains, &entry->version));
		}
	}
}

/* Whether the value is all there, and passes its checksums if it has any. */
static bool found_read(const struct salvage *salvage, const struct found *found,
		       struct store_item *item)
{
	struct blocks value;

	if (!found->entry || !entry_fits(found->entry, salvage->remains->size))
		return false;
	entry_unpack(salvage->remains->base, found->entry, found->entry, item);
	value = item_blocks(item);
	return !blocks_read(&value, 0, value.len, NULL);
}

/* @piece has its key, its version and the flags of its whole run. */
static int part_visit(const struct salvage *salvage, struct pmkv_piece piece,
		      const struct found *found, bool last)
{
	struct store_item item;
	int rc;

	entry_unpack(salvage->remains->base, found->entry, found->entry, &item);
	piece.flags |=
		(item.raw ? PMKV_PIECE_RAW : 0) | (item.allocation ? PMKV_PIECE_ALLOCATION : 0);
	piece.id = item.allocation ? name_of(found)->id : 0;
	piece.total = item.value_len;
	do {
		piece.data = item.value + piece.offset;
		piece.len = MIN(piece.total - piece.offset, PMKV_PIECE_MAX);
		if (last && piece.offset + piece.len == piece.total)
			piece.flags |= PMKV_PIECE_LAST;
		rc = salvage->visit(&piece, salvage->arg);
		piece.offset += piece.len;
	} while (!rc && piece.offset < piece.total);
	return rc;
}

/* The place of the first allocation whose owner is past @owner, or is at least it. */
static size_t allocations_from(const struct finds *finds, uint64_t owner, bool past)
{
	size_t low = 0;

	for (size_t high = finds->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		uint64_t found = name_of(&finds->all[middle])->owner;

		if (found < owner || (past && found == owner))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* With no @key, it visits the pool's own allocations. */
static int run_visit(const struct salvage *salvage, const struct found *key)
{
	const struct finds *allocations = &salvage->allocations;
	struct pmkv_piece piece = { .size = sizeof(piece), .key = "", .data = "" };
	struct store_item item = { .raw = true };
	bool lost = key && !found_read(salvage, key, &item);
	bool doubtful = key && key->doubtful;
	size_t first = 0;
	size_t end = 0;
	int rc = 0;

	/* Nothing vouches for raw bytes, nor says how many allocations there were. */
	doubtful |=
		!lost && item.raw && (salvage->remains->rewritten || salvage->remains->unreadable);
	if (!key || item.owner) {
		first = allocations_from(allocations, item.owner, false);
		end = allocations_from(allocations, item.owner, true);
		doubtful |= salvage->survey.flags & PMKV_SALVAGE_INDEX;
	}
	for (size_t i = first; i < end; i++) {
		lost |= !found_read(salvage, &allocations->all[i], &item);
		doubtful |= allocations->all[i].doubtful;
	}

	piece.flags = (lost ? PMKV_PIECE_LOST : 0) | (doubtful ? PMKV_PIECE_DOUBTFUL : 0);
	if (key) {
		piece.key = key->key;
		piece.key_len = key->key_len;
		piece.version = key->version;
	}
	if (lost)
		return salvage->visit(&piece, salvage->arg);
	if (key)
		rc = part_visit(salvage, piece, key, first == end);
	for (size_t i = first; i < end && !rc; i++)
		rc = part_visit(salvage, piece, &allocations->all[i], i + 1 == end);
	return rc;
}

static int salvage_run(struct salvage *salvage, struct pmkv_salvage_report *report)
{
	struct survey *survey = &salvage->survey;
	int rc;

	for (size_t i = 0; i < survey->count; i++)
		segment_gather(salvage, &survey->segments[i]);
	finds_settle(&salvage->keys);
	finds_settle(&salvage->allocations);
	if (salvage->nameless)
		survey->flags |= PMKV_SALVAGE_INDEX;

	report->flags = survey->flags;
	report->total_bytes = survey->chunks * CHUNK_BYTES;
	report->count = salvage->keys.count;
	report->nameless = salvage->nameless;
	rc = run_visit(salvage, NULL);
	for (size_t i = 0; i < salvage->keys.count && !rc; i++)
		rc = run_visit(salvage, &salvage->keys.all[i]);
	return rc;
}

int store_salvage(struct remains *remains, struct pmkv_salvage_report *report, pmkv_piece_fn *visit,
		  void *arg, struct error *err)
{
	struct salvage salvage = {
		.remains = remains,
		.keys.compare = compare_keys,
		.allocations.compare = compare_allocations,
		.visit = visit,
		.arg = arg,
	};
	int rc = survey_take(&salvage.survey, remains, err);
	size_t bytes = (salvage.survey.count * SEGMENT_FINDS_MAX + 1) * sizeof(struct found);

	if (rc)
		return rc;
	salvage.keys.all = vm_alloc(bytes);
	salvage.allocations.all = vm_alloc(bytes);
	if (salvage.keys.all && salvage.allocations.all)
		rc = salvage_run(&salvage, report);
	else
		rc = failure(err, -ENOMEM, "out of memory to list the pool's keys");
	vm_free(salvage.keys.all);
	vm_free(salvage.allocations.all);
	vm_free(salvage.survey.segments);
	return rc;
}
