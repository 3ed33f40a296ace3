// SPDX-License-Identifier: BSD-3-Clause
/* Inserting into the cuckoo table. Nothing moves until a whole path to a free slot is known. */
#include "pds/table.h"

#define SEARCH_MAX 1024U /* buckets that one search looks at */

/* A bucket that the search has reached, by moving an entry out of an earlier one. */
struct step {
	uint64_t bucket;
	uint16_t from; /* that step, */
	uint8_t slot;  /* and the entry's slot there */
	uint8_t moves;
};

static uint64_t free_slots(const struct pmkv_table *table, const struct level *level,
			   uint64_t bucket)
{
	return tags_equal(table, level, bucket_at(level, bucket), 0);
}

/* The number of bytes whose top bit is set, as no other bit is. */
static unsigned slots_counted(uint64_t slots)
{
	return (unsigned)((slots >> 7) * EACH_BYTE >> 56);
}

static void place_fill(const struct pmkv_table *table, uint64_t place, uint8_t tag, const void *key,
		       const void *value)
{
	const struct fixed *fixed = &table->fixed;
	uint8_t *entry = fixed->base + place_entry(table, place);

	memcpy(entry, key, table->key_bytes);
	if (fixed->value_bytes)
		memcpy(entry + table->value_at, value, fixed->value_bytes);
	region_flush(&fixed->region, entry, table->entry_bytes);
	region_fence(&fixed->region);
	place_commit(table, place, tag);
}

/*
 * The entry is in both places for a moment, and the head says where to look for such
 * a copy. That word is only a hint, so it does no harm when it is out of date.
 */
static void move(const struct pmkv_table *table, uint64_t from, uint64_t to)
{
	const struct fixed *fixed = &table->fixed;
	const uint8_t *entry = fixed->base + place_entry(table, from);
	uint64_t *moving = (uint64_t *)(fixed->base + MOVING_AT);

	store_word(moving, seal(from));
	region_flush(&fixed->region, moving, sizeof(*moving));
	place_fill(table, to, place_tag(table, from), entry, entry + table->value_at);
	place_commit(table, from, 0);
}

/* Moves the entries on the path to @step, the last first. Returns the place that this frees. */
static uint64_t path_follow(const struct pmkv_table *table, const struct level *level,
			    const struct step *steps, const struct step *step)
{
	uint64_t slot = lowest_bit(free_slots(table, level, step->bucket)) / 8;
	uint64_t place = bucket_at(level, step->bucket) + slot;

	for (; step->moves; step = &steps[step->from]) {
		uint64_t from = bucket_at(level, steps[step->from].bucket) + step->slot;

		move(table, from, place);
		place = from;
	}
	return place;
}

/* Breadth first, so the path is a shortest one, and no bucket is on it twice. */
static uint64_t make_room(const struct pmkv_table *table, const struct level *level,
			  const uint64_t *homes)
{
	/* Choosing the emptier home makes most moves needless. */
	bool second = slots_counted(free_slots(table, level, homes[1])) >
		      slots_counted(free_slots(table, level, homes[0]));
	struct step steps[SEARCH_MAX];
	uint16_t count = 2;

	steps[0] = (struct step){ .bucket = homes[second] };
	steps[1] = (struct step){ .bucket = homes[!second] };
	for (uint16_t i = 0; i < count; i++) {
		const struct step *step = &steps[i];
		uint64_t at = bucket_at(level, step->bucket);

		if (free_slots(table, level, step->bucket))
			return path_follow(table, level, steps, step);
		if (step->moves == level->moves || count + level->slots > SEARCH_MAX)
			continue;
		for (uint32_t slot = 0; slot < level->slots; slot++) {
			uint64_t other =
				bucket_other(level, step->bucket, place_tag(table, at + slot));

			__builtin_prefetch(table->fixed.base + bucket_at(level, other));
			steps[count++] = (struct step){ other, i, slot, step->moves + 1 };
		}
	}
	return 0;
}

int pmkv_table_insert(struct pmkv_table *table, const void *key, const void *value)
{
	struct homes homes;
	uint64_t place;

	if (fixed_read_only(&table->fixed))
		return -EROFS;
	if (pmkv__table_find(table, key, &homes))
		return -EEXIST;
	place = make_room(table, &table->levels[0], homes.buckets[0])
			?: make_room(table, &table->levels[1], homes.buckets[1]);
	if (!place)
		return -ENOSPC;
	place_fill(table, place, homes.tag, key, value);
	return 0;
}
