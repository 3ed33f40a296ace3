/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Pages that cannot be read: a poisoned line, a bad block, the end of a file that was cut short.
 *
 * Each is covered with anonymous zeros, which pass no check of the store's, so a read gives
 * -EUCLEAN. A cover is not the medium: whoever writes must ask poison_touches() afterwards.
 */
#ifndef MEDIA_POISON_H
#define MEDIA_POISON_H

#include <bsd/sys/queue.h>
#include <stdatomic.h>

#include "base/base.h"

/* With more than this, the whole mapping is given up. */
#define POISON_COVERS_MAX 256U

struct span {
	uint64_t offset;
	uint64_t len;
};

/* The covers of one mapping. Any thread may add to them. */
struct poison {
	uint8_t *base;
	uint64_t reserved; /* the address space that is the mapping's */
	uint64_t granule;  /* the least that can be mapped over; a power of two */
	_Atomic uint32_t count;
	atomic_bool abandoned;
	struct span covers[POISON_COVERS_MAX];
	LIST_ENTRY(poison) link;
};

/*
 * For a program, never a library: handles SIGBUS from now on, by covering the page if it lies
 * in a watched mapping. Any other SIGBUS still ends the process. Comes before any catalog.
 */
void poison_catch(void);

void poison_watch(struct poison *poison, uint8_t *base, uint64_t reserved, uint64_t granule);

/* Comes before the mapping goes. Does nothing to a zeroed structure. */
void poison_unwatch(struct poison *poison);

/* Covers a range that is known to be bad. */
void poison_cover(struct poison *poison, struct span bad);

/* Covers everything, so that no later store reaches the medium. */
void poison_abandon(struct poison *poison);

bool poison_search(const struct poison *poison, struct span span);

static inline bool poison_found(const struct poison *poison)
{
	/* Acquire: the covers that are counted can be read. */
	return unlikely(atomic_load_explicit(&poison->count, memory_order_acquire));
}

static inline bool poison_touches(const struct poison *poison, const void *addr, uint64_t len)
{
	return poison_found(poison) &&
	       poison_search(poison, (struct span){ (const uint8_t *)addr - poison->base, len });
}

#endif
