/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What is stored both in the pool and in the tier; pmkv-cdp(5) describes it.
 * Position N is the state after N records, and so also names the next record.
 */
#ifndef CDP_FORMAT_H
#define CDP_FORMAT_H

#include <assert.h>

#include "map.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Of a struct, up to its field "sum". */
#define sum_of(thing, seed) XXH3_64bits_withSeed(thing, offsetof(typeof(*(thing)), sum), seed)

struct totals {
	uint64_t written; /* blocks, modulo 2^64 */
	uint64_t trimmed;
	uint64_t address_end;
};

/* A count of 0 makes it a restore: block is the position after the one before, or 0. */
struct record {
	uint64_t time_ns;
	uint64_t block;
	uint64_t count;
	uint64_t address;     /* for a restore, the position that it brings back */
	struct totals before; /* of all earlier records */
	uint64_t sum;	      /* seeded with its position */
};
static_assert(sizeof(struct record) == 64, "cdp format changed");

/* The whole map at a position. Its runs follow it. */
struct summary {
	uint64_t position;
	uint64_t time_ns; /* of the record before that */
	uint64_t count;
	uint64_t sum; /* never 0, except until the runs are durable */
};
static_assert(sizeof(struct summary) == 32 && sizeof(struct run) == 32, "cdp format changed");

#define PIECE_MAGIC UINT64_C(0x000170706463b7ab) /* the top 16 bits are the format's version */

/* In the tier. A summary follows it, and then records, of which only the last can be a restore. */
struct piece {
	uint64_t magic;
	uint64_t summary_bytes;
	uint64_t records;
	uint64_t sum;
};
static_assert(sizeof(struct piece) == 32, "cdp format changed");

static inline bool record_intact(const struct record *record, uint64_t position)
{
	return record->sum == sum_of(record, position) &&
	       (record->count ? run_valid(record->block, record->count, record->address)
			      : MAX(record->block, record->address) <= position);
}

static inline uint64_t summary_sum(const struct summary *summary)
{
	return sum_of(summary, 0) | 1;
}

static inline uint64_t run_sum(const struct run *run, uint64_t position, uint64_t i)
{
	return sum_of(run, position + (i << 32));
}

static inline size_t summary_bytes(const struct summary *summary)
{
	return sizeof(*summary) + summary->count * sizeof(struct run);
}

/* Whether @len bytes are a summary. Its runs are verified as they are read. */
bool summary_intact(const struct summary *summary, size_t len);

/* Fills an empty @map with the runs in @window, which it narrows if there are more than @max. */
int summary_read(const struct summary *summary, struct window *window, size_t max,
		 struct runs *map);

/* Adds to @changes the writes from *@position on, and moves that; it stops at a restore. */
int records_read(const struct record *records, size_t count, uint64_t *position,
		 struct window window, struct runs *changes);

#endif
