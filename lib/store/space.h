/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Free space: a bit for each unit, a word for each chunk, and a tree of run
 * lengths above them. Neighbours coalesce by themselves, nothing is allocated
 * to track a free extent, and a search takes logarithmic time.
 */
#ifndef STORE_SPACE_H
#define STORE_SPACE_H

#include "store/format.h"

#define UNIT_BYTES (CHUNK_BYTES / 64)
#define SPACE_NONE UINT64_MAX

struct space_node {
	uint32_t head; /* free units at its start */
	uint32_t tail;
	uint32_t longest;
	uint32_t whole; /* chunks that are entirely free */
};

struct space {
	uint64_t *words;	  /* a one is a free unit */
	struct space_node *nodes; /* node n has children 2n and 2n + 1 */
	uint64_t leaves;	  /* a power of two */
	uint64_t free_units;
};

/* Covers at least @chunks; what is new is not free. */
int space_grow(struct space *space, uint64_t chunks);
void space_destroy(struct space *space);

/* Sets one chunk's word. space_refresh() must follow before any search. */
void space_set(struct space *space, uint64_t chunk, uint64_t word);
void space_refresh(struct space *space, uint64_t first_chunk, uint64_t last_chunk);

void space_take(struct space *space, uint64_t unit, uint64_t count);

/* The start of the highest run of @count free units, or SPACE_NONE. */
uint64_t space_find(const struct space *space, uint64_t count);

/* The lowest or the highest free chunk, or SPACE_NONE. */
uint64_t space_find_chunk(const struct space *space, bool highest);

static inline uint32_t space_free_chunks(const struct space *space)
{
	return space->nodes[1].whole;
}

#endif
