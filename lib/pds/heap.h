/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A heap's region holds its head, then blocks, then unused space, then the undo
 * log. Anyone may have written it, so every offset read from it is checked.
 */
#ifndef PDS_HEAP_H
#define PDS_HEAP_H

#include "pds/region.h"

#define HEAP_MAGIC	UINT64_C(0x7061656876ab) /* the low 48 bits of the first word */
#define HEAP_MAGIC_BITS 48U
#define HEAP_VERSION	UINT64_C(1)
#define HEAP_BINS	37U /* one for each power of two from BLOCK_MIN to PMKV_POOL_MAX */

#define LOG_MIN_BYTES (2 * KIB)
#define LOG_MAX_BYTES GIB

/* Zero is a sound value of every field but the first, so one store formats a heap. */
struct heap_head {
	uint64_t magic;	   /* and the version above it */
	uint64_t features; /* an unknown bit refuses the open */
	uint64_t bytes;	   /* of the region, when it was last opened for writing */
	uint64_t epoch;	   /* transactions ended; raising it empties the log */
	uint64_t settled;  /* bytes + epoch, stored only once both are durable */
	uint64_t reserved[3];
	/* From here on, the heap changes only within transactions. */
	uint8_t root[PMKV_HEAP_ROOT_BYTES];
	uint64_t span;		  /* of the blocks; the last of them is never free */
	uint64_t bins[HEAP_BINS]; /* the first free block of each class of sizes, or 0 */
	uint64_t padding;	  /* so that allocations are aligned to 16 */
};
static_assert(sizeof(struct heap_head) == 504, "heap format changed");

#define HEAD_AT(field) offsetof(struct heap_head, field)
#define FIRST_BLOCK    sizeof(struct heap_head)

/* Followed by the saved bytes, padded to 8. The log ends at the first wrong sum. */
struct log_entry {
	uint64_t sum; /* of the rest and the bytes; its seed is the sum before, or the epoch */
	uint64_t offset;
	uint32_t len;	   /* or one of the two below, which save nothing */
	uint32_t previous; /* the entry before, in bytes from the log's start */
};
static_assert(sizeof(struct log_entry) == 24, "heap format changed");

#define ENTRY_FRESH  UINT32_MAX	      /* the block at offset is new: the commit flushes it */
#define ENTRY_DOOMED (UINT32_MAX - 1) /* the commit frees it */

struct pmkv_heap {
	struct pmkv_region region;
	union {
		uint8_t *base;
		struct heap_head *head;
	};
	bool copied; /* base is private memory */
	bool in_tx;
	uint64_t log_start; /* which is where the blocks must end */
	uint32_t log_bytes;
	uint32_t log_used;
	uint32_t log_promised; /* to the commit, for freeing blocks */
	uint32_t log_last;     /* the newest entry */
};

static inline struct log_entry *log_at(const struct pmkv_heap *heap, uint32_t at)
{
	return (void *)(heap->base + heap->log_start + at);
}

static inline uint32_t entry_saved(uint32_t len)
{
	return len >= ENTRY_DOOMED ? 0 : len;
}

static inline uint64_t entry_bytes(uint64_t saved)
{
	return sizeof(struct log_entry) + align_up(saved, sizeof(uint64_t));
}

static inline uint64_t log_room(const struct pmkv_heap *heap)
{
	return heap->log_bytes - heap->log_used - heap->log_promised;
}

/* log.c */

/* Places the log by the head's size, and finds its entries. It writes nothing. */
int pmkv__log_load(struct pmkv_heap *heap);

/* There is room. The range may be changed after the next fence. */
void pmkv__log_append(struct pmkv_heap *heap, uint64_t offset, uint32_t len);

/* Logs some words, for which there is room, and then changes them. */
void pmkv__log_store(struct pmkv_heap *heap, const uint64_t *offsets, const uint64_t *values,
		     uint32_t count);

/* Both make the heap durable as it then is, and empty the log. */
void pmkv__log_retire(struct pmkv_heap *heap);
void pmkv__log_undo(struct pmkv_heap *heap);

/* Makes the head's size and epoch durable, unless they are known to be. */
void pmkv__head_settle(const struct pmkv_heap *heap);

/* blocks.c */

/* The commit's work for an ENTRY_FRESH, and for an ENTRY_DOOMED. */
int pmkv__block_flush(const struct pmkv_heap *heap, uint64_t block);
int pmkv__block_release(struct pmkv_heap *heap, uint64_t block);

#endif
