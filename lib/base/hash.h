/* SPDX-License-Identifier: BSD-3-Clause */
/* XXH3, as the stored format and the wire use it. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* A value has one checksum for each block of this size. */
#define BLOCK_BYTES 65536U

uint64_t hash64(const void *data, size_t len, uint64_t seed);

static inline uint32_t block_sum(const void *data, size_t len)
{
	return (uint32_t)hash64(data, len, 0);
}

static inline size_t block_count(uint64_t len)
{
	return (len + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

/* A whole value, and its sums if it has any. */
struct blocks {
	const uint8_t *data;
	uint32_t len;
	const uint32_t *sums;
};

/*
 * Copies a range that lies within the value, and verifies each block that it touches.
 * Returns the first that fails, or NULL. With no @buf it only verifies.
 */
const void *blocks_read(const struct blocks *value, uint32_t offset, uint32_t len, void *buf);

#endif
