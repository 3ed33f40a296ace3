/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keys and values are computed from one word, so that making and checking them
 * costs a few instructions and no cache miss. Buffers to fill are whole words.
 */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define WORD_BYTES   sizeof(uint64_t)
#define PATTERN_STEP UINT64_C(0x9e3779b97f4a7c15)

/*
 * Writing or reading all of a long value would cost as much as the store's own
 * copy. Past DENSE_BYTES, it is a fixed background with STAMPS words of its own.
 */
#define PATTERN_DENSE_BYTES 4096
#define PATTERN_STAMPS	    16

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
	size_t half = 4 * (len < WORD_BYTES ? len : WORD_BYTES);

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

/* In words. */
static inline size_t pattern_stride(size_t len)
{
	return len / WORD_BYTES / PATTERN_STAMPS;
}

/* Makes a value in a buffer that pattern_fill() once gave the background of 0. */
static inline void pattern_stamp(uint64_t *words, size_t len, uint64_t first)
{
	if (len <= PATTERN_DENSE_BYTES)
		pattern_fill(words, len, first);
	else
		for (size_t i = 0; i < PATTERN_STAMPS; i++)
			words[i * pattern_stride(len)] = first + i * PATTERN_STEP;
}

/* Checks what pattern_stamp() wrote. A peer's bytes may have any alignment. */
static inline bool pattern_matches(const uint8_t *bytes, size_t len, uint64_t first)
{
	bool dense = len <= PATTERN_DENSE_BYTES;
	size_t count = dense ? len / WORD_BYTES : PATTERN_STAMPS;
	size_t step = dense ? WORD_BYTES : pattern_stride(len) * WORD_BYTES;
	uint64_t difference = 0, word;

	for (size_t i = 0; i < count; i++, first += PATTERN_STEP) {
		memcpy(&word, bytes + i * step, WORD_BYTES);
		difference |= word ^ first;
	}
	if (dense && len % WORD_BYTES)
		difference |= memcmp(bytes + count * step, &first, len % WORD_BYTES) != 0;
	return !difference;
}

#endif
