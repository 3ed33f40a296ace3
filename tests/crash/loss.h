/* SPDX-License-Identifier: BSD-3-Clause */
/* Chooses which of the writes in flight arrived before the power went. */
#ifndef CRASH_LOSS_H
#define CRASH_LOSS_H

#include "rng.h"

/* A unit is a word or a sector; a group is a cache line or a page. */
#define GROUP_UNITS 8U

struct loss {
	const struct loss_pattern *pattern;
	struct rng rng;
	uint64_t unit; /* the one that the pattern singles out */
};

/* @unit is one of those in flight, taken at random. */
struct loss loss_choose(struct rng *rng, uint64_t unit);

bool loss_arrives(struct loss *loss, uint64_t unit);

/* What arrived, in words. */
const char *loss_name(const struct loss *loss);

#endif
