/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The heap hands out offsets: slots of a size class in one-chunk slabs, and
 * extents of whole units above them. It is volatile and never touches the
 * memory that it manages. Offset 0 is never handed out, and means failure.
 *
 * To rebuild it, hold each chunk that may be in use, claim what is found there,
 * then settle the chunk. Meanwhile the other chunks can be allocated, and
 * whatever was claimed can be freed.
 */
#ifndef STORE_HEAP_H
#define STORE_HEAP_H

#include "store/space.h"

#define HEAP_CLASSES  26U
#define HEAP_SLOT_MIN 64U
#define HEAP_SLOT_MAX 4352U

struct slab {
	uint64_t used[CHUNK_BYTES / HEAP_SLOT_MIN / 64];
	uint32_t next; /* chunks, among its class's slabs that have room */
	uint32_t prev;
	uint16_t count;
	uint8_t class;
};

struct heap {
	struct space space;
	struct slab *slabs;  /* by chunk */
	uint8_t *holds;	     /* by chunk: enum hold */
	uint64_t *unclaimed; /* by held chunk: its word of space, once settled */
	uint64_t *extents;   /* by chunk: the units that extents hold */
	uint32_t open_slabs[HEAP_CLASSES];
	uint64_t slab_free_bytes;
};

/* Covers @chunks. What is new stays in use until it is added or held. */
int heap_grow(struct heap *heap, uint64_t chunks);
void heap_destroy(struct heap *heap);

/* Makes a run of chunks free. */
void heap_add(struct heap *heap, uint64_t chunk, uint64_t count);

/* Never takes the last free chunk: the index needs one in order to shrink. */
uint64_t heap_alloc(struct heap *heap, uint64_t bytes);

/* Ignores what it could not have handed out, which a forged entry may name. */
void heap_free(struct heap *heap, uint64_t offset, uint64_t bytes);

/* A whole chunk's number: the lowest, while all else comes from the top, where a pool grows. */
uint32_t heap_alloc_chunk(struct heap *heap);

void heap_hold(struct heap *heap, uint64_t chunk);

/* False if heap_alloc() could not have returned this beside the earlier claims. */
bool heap_claim(struct heap *heap, uint64_t offset, uint64_t bytes);
void heap_settle(struct heap *heap, uint64_t chunk, uint64_t count);

/* What an allocation of @bytes really takes. */
uint64_t heap_footprint(uint64_t bytes);

static inline uint64_t heap_free_bytes(const struct heap *heap)
{
	return heap->space.free_units * UNIT_BYTES + heap->slab_free_bytes;
}

#endif
