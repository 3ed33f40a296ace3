/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The body of a table is two arrays of buckets: the main level, and the overflow.
 * A bucket is a word of tags, one byte for each slot, and then the slots. An entry
 * exists exactly when its tag is not 0, so that word is the commit point.
 *
 * A key has two buckets in each level, and either follows from the other and the
 * tag. So a search for room reads no keys.
 */
#ifndef PDS_TABLE_H
#define PDS_TABLE_H

#include "base/bits.h"
#include "pds/fixed.h"

#define LEVELS	  2U
#define SLOTS_MAX 8U
#define MOVES_MAX 8U
#define EACH_BYTE UINT64_C(0x0101010101010101)

/* A place is the offset of a bucket plus the index of a slot; 0 is none. */
#define MOVING_AT WORD_AT(0) /* the place that an entry is leaving, and so may be a copy */

struct level {
	uint64_t start;
	uint64_t buckets;
	uint64_t slot_bits; /* the top bit of each tag that has a slot */
	uint32_t bucket_bytes;
	uint32_t slots;
	uint32_t moves;
};

struct pmkv_table {
	struct fixed fixed;
	struct level levels[LEVELS];
	uint64_t seed;
	uint64_t copy; /* a place whose entry a crash has left in its other bucket too */
	uint32_t key_bytes;
	uint32_t value_at; /* in an entry */
	uint32_t entry_bytes;
};

/* Where a key may be. */
struct homes {
	uint8_t tag;
	uint64_t buckets[LEVELS][2]; /* their indexes */
};

/* Fills in @homes, and returns the key's place. */
uint64_t pmkv__table_find(const struct pmkv_table *table, const void *key, struct homes *homes);

static inline uint64_t bucket_at(const struct level *level, uint64_t bucket)
{
	return level->start + bucket * level->bucket_bytes;
}

static inline uint64_t bucket_other(const struct level *level, uint64_t bucket, uint8_t tag)
{
	uint64_t sum = scale(tag * MIX, level->buckets);

	return sum - bucket + (sum < bucket ? level->buckets : 0);
}

/* The top bit of each slot's tag that equals @tag, in the bucket at @at. */
static inline uint64_t tags_equal(const struct pmkv_table *table, const struct level *level,
				  uint64_t at, uint8_t tag)
{
	uint64_t differ = fixed_word(&table->fixed, at) ^ tag * EACH_BYTE;
	uint64_t low = 0x7f * EACH_BYTE;

	return ~(((differ & low) + low) | differ) & level->slot_bits;
}

static inline uint64_t place_entry(const struct pmkv_table *table, uint64_t place)
{
	return place - place % SLOTS_MAX + WORD_BYTES + place % SLOTS_MAX * table->entry_bytes;
}

/* Numbers are little-endian, so a place is also the offset of its tag. */
static inline uint8_t place_tag(const struct pmkv_table *table, uint64_t place)
{
	return table->fixed.base[place];
}

static inline void place_commit(const struct pmkv_table *table, uint64_t place, uint8_t tag)
{
	uint64_t at = place - place % SLOTS_MAX;
	uint64_t change = (uint64_t)(place_tag(table, place) ^ tag) << place % SLOTS_MAX * 8;

	pmkv__fixed_commit(&table->fixed, at, fixed_word(&table->fixed, at) ^ change);
}

#endif
