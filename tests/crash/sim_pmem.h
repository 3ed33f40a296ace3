/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Simulated persistent memory: a medium that knows which words are certain.
 *
 * A word is certain once it has been flushed and then fenced, with the value
 * that it had at the flush. A flush covers the words of its range, and not the
 * rest of their lines. Any other word may hold, after a power cut, its certain
 * value, one that was flushed since, or the one in memory.
 */
#ifndef CRASH_SIM_PMEM_H
#define CRASH_SIM_PMEM_H

#include "loss.h"
#include "media/media.h"

/*
 * Called just before each fence takes effect. Fences that follow flushes of
 * like sizes and places have the same @shape, so a new shape marks a rare one.
 */
typedef void sim_pmem_hook(void *arg, uint64_t shape);

/* Zeroed, and able to extend to @max_bytes. Its close operation frees it. */
struct media *sim_pmem_create(uint64_t size, uint64_t max_bytes);

/* Takes all that it holds as certain, and keeps track from now on. */
void sim_pmem_watch(struct media *media, sim_pmem_hook *hook, void *arg);

/* A new medium, not watched, with what a power cut might leave of a watched one. */
struct media *sim_pmem_cut(struct media *media, struct rng *rng, const char **arrived);

/*
 * A new medium, watched, as the death of the process would leave a watched one:
 * memory is kept, no more of it is certain, and unfenced flushes count for nothing.
 */
struct media *sim_pmem_inherit(struct media *media, sim_pmem_hook *hook, void *arg);

#endif
