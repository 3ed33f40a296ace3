/* SPDX-License-Identifier: BSD-3-Clause */
/* What every persistent structure does with its region. */
#ifndef PDS_REGION_H
#define PDS_REGION_H

#include <pmkv/pds.h>
#include <stdatomic.h>

#include "base/base.h"

#define REGION_ALIGN 16U

/* The archive is linked into other programs, so even its private names have the prefix. */

/* Checks one of the caller's structs, which starts with its size. */
int pmkv__sized_check(const void *theirs, size_t our_size);
int pmkv__region_check(const struct pmkv_region *region, size_t min_len);
bool pmkv__all_zero(const uint8_t *bytes, size_t len);
uint64_t pmkv__hash(const void *data, size_t len, uint64_t seed);

static inline void region_flush(const struct pmkv_region *region, const void *addr, size_t len)
{
	if (region->flush)
		region->flush(region->arg, addr, len);
}

static inline void region_fence(const struct pmkv_region *region)
{
	/* A process may die between any two stores, even where a fence has nothing to do. */
	atomic_signal_fence(memory_order_seq_cst);
	if (region->fence)
		region->fence(region->arg);
}

/* One store, which the compiler may not split. */
static inline void store_word(uint64_t *word, uint64_t value)
{
	*(volatile uint64_t *)word = value;
}

#endif
