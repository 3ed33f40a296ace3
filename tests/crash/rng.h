/* SPDX-License-Identifier: BSD-3-Clause */
/* Random choices that a seed repeats. */
#ifndef CRASH_RNG_H
#define CRASH_RNG_H

#include "base/base.h"
#include "base/hash.h"

struct rng {
	uint64_t seed;
	uint64_t drawn;
};

static inline uint64_t rng_next(struct rng *rng)
{
	uint64_t pair[2] = { rng->seed, rng->drawn++ };

	return hash64(pair, sizeof(pair), 0);
}

/* A stream of its own, so that how much it is used changes nothing in @rng. */
static inline struct rng rng_fork(struct rng *rng)
{
	return (struct rng){ .seed = rng_next(rng) };
}

static inline uint32_t rng_below(struct rng *rng, uint64_t limit)
{
	return (uint32_t)(rng_next(rng) % limit);
}

/* Both ends are included. */
static inline uint32_t rng_between(struct rng *rng, uint32_t low, uint32_t high)
{
	return low + rng_below(rng, (uint64_t)high - low + 1);
}

static inline bool rng_one_in(struct rng *rng, uint64_t odds)
{
	return rng_below(rng, odds) == 0;
}

#endif
