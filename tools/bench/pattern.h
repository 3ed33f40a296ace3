/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keys and values are computed from one word, so that making and checking them
 * costs a few instructions and no cache miss. Buffers are whole words.
 */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WORD_BYTES   sizeof(uint64_t)
#define PATTERN_STEP UINT64_C(0x9e3779b97f4a7c15)

static inline size_t pattern_words(size_t len)
{
	return len / WORD_BYTES + 1;
}

/* The bits of a little-endian word that its first @len bytes hold. */
static inline uint64_t pattern_mask(size_t len)
{
	return len < WORD_BYTES ? (UINT64_C(1) << (8 * len)) - 1 : UINT64_MAX;
}

/*
 * Permutes the numbers that fit in @len bytes. Each step can be undone, so
 * distinct numbers give distinct keys, with no table of those already used.
 */
static inline uint64_t pattern_scramble(uint64_t number, size_t len)
{
	uint64_t mask = pattern_mask(len);
	int half = __builtin_popcountll(mask) / 2;

	for (int round = 0; round < 3; round++) {
		number = number * PATTERN_STEP & mask;
		number ^= number >> half;
	}
	return number;
}

static inline void pattern_fill(uint64_t *words, size_t len, uint64_t first)
{
	for (size_t i = 0; i * WORD_BYTES < len; i++, first += PATTERN_STEP)
		words[i] = first;
}

static inline bool pattern_matches(const uint64_t *words, size_t len, uint64_t first)
{
	uint64_t difference = 0;
	size_t i;

	for (i = 0; i < len / WORD_BYTES; i++, first += PATTERN_STEP)
		difference |= words[i] ^ first;
	difference |= (words[i] ^ first) & pattern_mask(len % WORD_BYTES);
	return !difference;
}

#endif
