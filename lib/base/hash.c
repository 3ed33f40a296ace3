// SPDX-License-Identifier: BSD-3-Clause
#include "base/hash.h"

#include <sys/param.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* chooses the vector instructions at run time */
#endif

uint64_t hash64(const void *data, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, len, seed);
}

size_t blocks_verify(const void *data, size_t len, const uint32_t *sums)
{
	for (size_t at = 0; at < len; at += BLOCK_BYTES) {
		if (block_sum((const char *)data + at, MIN(len - at, BLOCK_BYTES)) != *sums++)
			return at;
	}
	return len;
}
