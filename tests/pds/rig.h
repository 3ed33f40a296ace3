/* SPDX-License-Identifier: BSD-3-Clause */
/* The structures of a fixed size in plain memory, as a program that is no plugin uses them. */
#ifndef PDS_RIG_H
#define PDS_RIG_H

#include <pmkv/pds.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "rng.h"

/* After the standard headers, which it needs. */
#include <cmocka.h>

#define assert_ok(call) assert_int_equal(call, 0)

static unsigned fences;

static void check_flush(void *arg, const void *addr, size_t len)
{
	const struct pmkv_region *region = arg;
	size_t offset = (uintptr_t)addr - (uintptr_t)region->data;

	assert_true(offset <= region->len && len <= region->len - offset);
}

static void count_fence(void *arg)
{
	fences++;
}

/* Of just @len zeros, so that the sanitizers see any access past them. Free its data. */
static inline void region_make(struct pmkv_region *region, size_t len)
{
	*region = (struct pmkv_region){
		.size = sizeof(*region),
		.data = calloc(1, len),
		.len = len,
		.flush = check_flush,
		.fence = count_fence,
		.arg = region,
	};
	assert_non_null(region->data);
}

static inline void fill(void *data, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += sizeof(seed)) {
		uint64_t word = hash64(&at, sizeof(at), seed);

		memcpy((uint8_t *)data + at, &word, MIN(sizeof(word), len - at));
	}
}

#endif
