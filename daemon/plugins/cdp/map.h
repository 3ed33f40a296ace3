/* SPDX-License-Identifier: BSD-3-Clause */
/* Lists of runs of blocks, in memory. */
#ifndef CDP_MAP_H
#define CDP_MAP_H

#include <pmkv/cdp.h>
#include <stdbool.h>
#include <sys/param.h>

struct run {
	uint64_t block;
	uint64_t count;
	uint64_t address; /* or PMKV_CDP_HOLE */
	union {
		uint64_t sum;	/* when it is stored */
		uint64_t order; /* within map_apply() */
	};
};

/* A map is in order of blocks, and has no holes, overlaps or runs that could be joined. */
struct runs {
	struct run *at; /* for free() */
	size_t count;
	size_t room;
};

/* The blocks from start, and before end. */
struct window {
	uint64_t start;
	uint64_t end;
};

#define WHOLE ((struct window){ 0, PMKV_CDP_END })

static inline struct window window_of(uint64_t block, uint64_t count)
{
	return (struct window){ block, block + MIN(count, PMKV_CDP_END - block) };
}

static inline uint64_t run_end(const struct run *run)
{
	return run->block + run->count;
}

static inline bool run_valid(uint64_t block, uint64_t count, uint64_t address)
{
	return count && count <= PMKV_CDP_END - block &&
	       (address == PMKV_CDP_HOLE || count <= PMKV_CDP_END - address);
}

/* Whether @next goes on where @run ends. */
static inline bool run_joins(const struct run *run, const struct run *next)
{
	return run_end(run) == next->block && run->address + run->count == next->address;
}

/* Adds the part of @run that is in @window, if there is one. */
int runs_add(struct runs *runs, const struct run *run, struct window window);

/* Lays @changes over @map, the later over the earlier, and empties them. */
int map_apply(struct runs *map, struct runs *changes);

#endif
