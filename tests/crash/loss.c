// SPDX-License-Identifier: BSD-3-Clause
#include "loss.h"

struct loss_pattern {
	const char *name;
	uint32_t percent; /* of the units that arrive */
	uint32_t except;  /* this many aligned units do the opposite */
};

/* An even chance comes twice: it is the likeliest to reverse any two writes. */
static const struct loss_pattern patterns[] = {
	{ "nothing", 0, 0 },
	{ "everything", 100, 0 },
	{ "a tenth", 10, 0 },
	{ "half", 50, 0 },
	{ "half", 50, 0 },
	{ "nine tenths", 90, 0 },
	{ "one word or sector", 0, 1 },
	{ "all but one word or sector", 100, 1 },
	{ "one line or page", 0, GROUP_UNITS },
	{ "all but one line or page", 100, GROUP_UNITS },
};

struct loss loss_choose(struct rng *rng, uint64_t unit)
{
	struct loss loss = { .unit = unit };

	loss.pattern = &patterns[rng_below(rng, ARRAY_SIZE(patterns))];
	loss.rng = rng_fork(rng);
	return loss;
}

bool loss_arrives(struct loss *loss, uint64_t unit)
{
	const struct loss_pattern *pattern = loss->pattern;
	bool singled_out;

	if (pattern->percent % 100)
		return rng_below(&loss->rng, 100) < pattern->percent;
	singled_out = pattern->except && unit / pattern->except == loss->unit / pattern->except;
	return singled_out != (pattern->percent == 100);
}

const char *loss_name(const struct loss *loss)
{
	return loss->pattern->name;
}
