/* SPDX-License-Identifier: BSD-3-Clause */
/* Bitmaps of 64-bit words. */
#ifndef BASE_BITS_H
#define BASE_BITS_H

#include <stdbool.h>
#include <stdint.h>

#define BIT(index) (UINT64_C(1) << (index))

/* Runs with @bit set to the index of each one in @word, from the lowest. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares @bit */
#define for_each_bit(bit, word)                                                            \
	for (uint64_t rest_ = (word), bit = 0; rest_ && ((bit) = lowest_bit(rest_), true); \
	     rest_ &= rest_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

/* @word is not 0. */
static inline unsigned lowest_bit(uint64_t word)
{
	return (unsigned)__builtin_ctzll(word);
}

static inline bool bit_test(const uint64_t *map, uint64_t index)
{
	return map[index / 64] & BIT(index % 64);
}

static inline void bit_set(uint64_t *map, uint64_t index)
{
	map[index / 64] |= BIT(index % 64);
}

static inline void bit_clear(uint64_t *map, uint64_t index)
{
	map[index / 64] &= ~BIT(index % 64);
}

/* The part of bits [@first, @end) that lies in word @word, which they must touch. */
static inline uint64_t range_mask(uint64_t word, uint64_t first, uint64_t end)
{
	uint64_t mask = UINT64_MAX;

	if (first / 64 == word)
		mask &= UINT64_MAX << first % 64;
	if (end / 64 == word)
		mask &= BIT(end % 64) - 1;
	return mask;
}

#endif
