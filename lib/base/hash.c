// SPDX-License-Identifier: BSD-3-Clause
#include "base/hash.h"

#include <string.h>
#include <sys/param.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* chooses the vector instructions at run time */
#endif

uint64_t hash64(const void *data, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, len, seed);
}

const void *blocks_read(const struct blocks *value, uint32_t offset, uint32_t len, void *buf)
{
	uint8_t *to = buf;

	while (len) {
		uint32_t start = offset - offset % BLOCK_BYTES;
		uint32_t block_len = MIN(value->len - start, BLOCK_BYTES);
		uint32_t part = MIN(len, start + block_len - offset);
		const uint8_t *block = value->data + start;

		if (to)
			memcpy(to, value->data + offset, part);
		/* Where it can, it verifies the copy, which is in the cache and cannot change. */
		if (value->sums && block_sum(to && part == block_len ? to : block, block_len) !=
					   value->sums[start / BLOCK_BYTES])
			return block;
		to = to ? to + part : NULL;
		offset += part;
		len -= part;
	}
	return NULL;
}
