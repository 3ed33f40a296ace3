// SPDX-License-Identifier: BSD-3-Clause
/* The first half of a salvage: finding a pool's index, with or without its header and table. */
#include <stdlib.h>

#include "base/vm.h"
#include "store/entry.h"
#include "store/salvage.h"

static const struct header *header_of(const struct remains *remains)
{
	return (const void *)(remains->base + HEADER_OFFSET);
}

static const uint64_t *table_in(const struct survey *survey, const struct remains *remains)
{
	return (const void *)remains_buckets(remains,
					     survey->chunks - table_chunks(survey->chunks));
}

static int header_survey(struct survey *survey, const struct remains *remains, struct error *err)
{
	const struct header *header = header_of(remains);
	bool sound = header->magic == FORMAT_MAGIC && header->sum == header_sum(header);
	uint64_t low, high;

	if (sound && (header->format_version != FORMAT_VERSION || header->required_features))
		return failure(err, -EPROTONOSUPPORT, "a newer pmkv wrote the pool; use that");
	if (!sound || remains->label_damaged)
		survey->flags |= PMKV_SALVAGE_HEADER;
	if (!remains_word(remains, &header->chunks, &survey->chunks) ||
	    survey->chunks < MIB / CHUNK_BYTES || survey->chunks > PMKV_POOL_MAX / CHUNK_BYTES) {
		survey->flags |= PMKV_SALVAGE_HEADER;
		survey->chunks = MAX(remains->size / MIB, 1) * (MIB / CHUNK_BYTES);
	}
	survey->seed = header->seed;
	if (!sound && remains_word(remains, table_in(survey, remains), &low) &&
	    remains_word(remains, table_in(survey, remains) + survey->chunks - 1, &high))
		survey->seed = high << 32 | low;
	return 0;
}

/* A log that cannot be read was of a change that no one has been told of, or is retired. */
static void redo_finish(struct survey *survey, struct remains *remains)
{
	const struct header *header = header_of(remains);
	uint64_t count;

	if (!remains_word(remains, &header->redo_count, &count) || count > REDO_RECORDS ||
	    (count && header->redo_sum != records_sum(header, count))) {
		survey->flags |= PMKV_SALVAGE_HEADER;
		return;
	}
	if (!remains_current(remains, &header->redo_count))
		return;
	for (const struct redo_record *record = header->redo; count--; record++) {
		if (redo_reaches(record->offset, remains->size))
			((uint64_t *)remains->base)[record->offset / sizeof(uint64_t)] =
				record->word;
	}
}

static struct found_segment segment_at(uint32_t chunk, uint64_t hash, uint32_t depth)
{
	uint64_t rest = depth < 64 ? UINT64_MAX >> depth : 0;

	return (struct found_segment){ .first = hash & ~rest, .last = hash | rest, .chunk = chunk };
}

/*
 * Only a segment has a sound hop word in every line, for retiring one spoils its first.
 * Its range is taken to be the least that holds its entries. An empty one is only counted.
 */
static bool segment_recognise(struct survey *survey, const struct remains *remains, uint32_t chunk,
			      struct found_segment *segment)
{
	const struct bucket *buckets = remains_buckets(remains, chunk);
	uint64_t least = UINT64_MAX;
	uint64_t most = 0;
	bool empty = true;

	for (uint32_t home = 0; home < SEGMENT_BUCKETS; home++) {
		uint64_t hops;

		if (!remains_word(remains, &buckets[home].hop, &hops))
			return false;
		empty &= !hops;
		for_each_bit(bit, hops) {
			const struct bucket *entry = &buckets[hop_target(home, bit)];

			if (entry->sum == entry_sum(entry)) {
				least = MIN(least, entry->hash);
				most = MAX(most, entry->hash);
			}
		}
	}
	if (empty)
		survey->census ^= census_tag(chunk);
	*segment = segment_at(chunk, least, least == most ? 64 : __builtin_clzll(least ^ most));
	return least <= most;
}

static bool segment_find(struct survey *survey, const struct remains *remains, uint32_t chunk,
			 struct found_segment *segment)
{
	uint64_t use = 0;
	bool sound = remains_word(remains, table_in(survey, remains) + chunk, &use);
	uint32_t depth = use >> 8 & 0xff;

	if (!sound)
		survey->flags |= PMKV_SALVAGE_TABLE;
	if ((use & 0xff) != CHUNK_SEGMENT || depth > 32)
		return (!sound || remains->rewritten) &&
		       segment_recognise(survey, remains, chunk, segment);
	*segment = segment_at(chunk, use >> 16 << (32 - depth) << 32, depth);
	segment->listed = true;
	return true;
}

static int widest_first(const void *left, const void *right)
{
	const struct found_segment *a = left, *b = right;

	if (a->first != b->first)
		return a->first < b->first ? -1 : 1;
	return (a->last < b->last) - (a->last > b->last);
}

/*
 * A crash can leave a segment that was built and never listed, over hashes that the live one
 * has too. Where writes are lost the table proves nothing, and each entry is judged alone.
 */
static void overlaps_settle(struct survey *survey, bool writes_lost)
{
	struct found_segment *segments = survey->segments;
	size_t kept = 0;

	qsort(segments, survey->count, sizeof(*segments), widest_first);
	for (size_t start = 0, end = 0; start < survey->count; start = end) {
		bool listed = false;

		for (; end < survey->count && segments[end].first <= segments[start].last; end++)
			listed |= segments[end].listed;
		for (size_t i = start; i < end; i++) {
			segments[i].doubtful = !writes_lost && !listed && end - start > 1;
			if (writes_lost || !listed || segments[i].listed)
				segments[kept++] = segments[i];
		}
	}
	survey->count = kept;
}

/* The segments are in order, and one that starts within another lies within it. */
static bool ranges_cover(const struct survey *survey)
{
	uint64_t next_hash = 0;

	for (size_t i = 0; i < survey->count && survey->segments[i].first <= next_hash; i++) {
		if (survey->segments[i].last == UINT64_MAX)
			return true;
		next_hash = MAX(next_hash, survey->segments[i].last + 1);
	}
	return false;
}

/* Ranges serve only if the census is lost: a few entries leave gaps that look like a loss. */
static void holes_find(struct survey *survey, const struct remains *remains)
{
	uint64_t census;
	bool sound = remains_word(remains, &header_of(remains)->census, &census);

	for (size_t i = 0; i < survey->count; i++)
		survey->census ^= census_tag(survey->segments[i].chunk);
	if (!sound)
		survey->flags |= PMKV_SALVAGE_HEADER;
	if (sound ? census != survey->census : !ranges_cover(survey))
		survey->flags |= PMKV_SALVAGE_INDEX;
}

int survey_take(struct survey *survey, struct remains *remains, struct error *err)
{
	uint64_t end;
	int rc;

	*survey = (struct survey){ .flags = remains->rewritten ? PMKV_SALVAGE_JOURNAL : 0 };
	rc = header_survey(survey, remains, err);
	if (rc)
		return rc;
	redo_finish(survey, remains);

	end = MIN(survey->chunks - table_chunks(survey->chunks),
		  align_up(remains->size, CHUNK_BYTES) / CHUNK_BYTES);
	survey->segments = vm_alloc((end + 1) * sizeof(*survey->segments));
	if (!survey->segments)
		return failure(err, -ENOMEM, "out of memory");
	for (uint32_t chunk = 1; chunk < end; chunk++)
		survey->count +=
			segment_find(survey, remains, chunk, &survey->segments[survey->count]);
	overlaps_settle(survey, remains->rewritten);
	holes_find(survey, remains);
	return 0;
}
