// SPDX-License-Identifier: BSD-3-Clause
/* Where to crash, and what is asked of each image. */
#include "machine.h"

#define DEPTH_MAX    2U	 /* crashes in a row */
#define FRESH_IMAGES 3U	 /* of a situation met for the first time */
#define DEATH_ODDS   6U	 /* one crash in this many is of the process alone */
#define WATCH_ODDS   4U	 /* one image in this many may crash again */
#define FAULT_ODDS   16U /* one in this many is recovered on a disk that fails */
#define WRITE_ODDS   8U	 /* one in this many is written to */

#define CLOCK_SETBACK_NS (3600 * NS_PER_S)

/* Space that was wrongly thought free shows when it is reused, before the rebuild or after. */
static void write_more(struct machine *image)
{
	image->round->tally->counts[EVENT_WRITTEN_IMAGE]++;
	if (!image->store)
		machine_create(image, MIB);
	workload_sample(image);
	machine_verify(image);
	machine_audit(image);
	workload_sample(image);
	machine_verify(image);
}

/* NOLINTBEGIN(misc-no-recursion): an image crashes in its turn, up to DEPTH_MAX */
static void check_image(struct machine *machine)
{
	struct machine *image =
		machine_new(machine->ops, machine->round, rng_next(&machine->crash_rng));
	uint64_t *counts = machine->round->tally->counts;
	uint64_t now_ns = simulated_ns;
	/* A pool is created only once, so each such image gets a life of its own. */
	bool follow = !machine->parent && machine->activity == CREATING;

	counts[EVENT_IMAGE]++;
	counts[EVENT_RECOVERY_IMAGE] += machine->parent && machine->activity == RECOVERING;
	image->parent = machine;
	image->depth = machine->depth + 1;
	if (image->depth < DEPTH_MAX) {
		/* A death is of interest for the power cut that follows it. */
		image->died = rng_one_in(&image->rng, DEATH_ODDS);
		image->watched = follow || image->died || rng_one_in(&image->rng, WATCH_ODDS);
		counts[EVENT_DEATH] += image->died;
	}
	model_copy(&image->model, &machine->model);
	machine->ops->crash(machine, image);
	if (!rng_one_in(&image->rng, 4))
		simulated_ns -= CLOCK_SETBACK_NS;

	if (rng_one_in(&image->rng, FAULT_ODDS))
		machine_break_disk(image, 16);

	machine_start(image);
	/* What recovery showed must survive the next cut. */
	if (image->died)
		check_image(image);
	else
		crash_point(image, 0);

	if (follow || rng_one_in(&image->rng, image->died ? 2 : WRITE_ODDS))
		write_more(image);
	if (image->store)
		machine_audit(image);
	machine_free(image);
	simulated_ns = now_ns;
}

/*
 * Most crash points are plain inserts. A situation's share of the images falls
 * as it recurs, so that a split gets more of them than any one insert.
 */
void crash_point(void *arg, uint64_t shape)
{
	struct machine *machine = arg;
	uint64_t situation[] = { shape, machine->last_shape, machine->activity, machine->depth };
	uint32_t odds;
	uint32_t *seen;

	if (!machine->watched)
		return;
	machine->last_shape = shape;
	seen = &machine->round->seen[hash64(situation, sizeof(situation), 0) % SITUATIONS];
	++*seen;
	odds = machine->parent ? *seen : MIN(*seen, FRESH_IMAGES * machine->ops->dull_odds);
	for (unsigned i = 0; i < FRESH_IMAGES; i++) {
		if (rng_one_in(&machine->crash_rng, odds))
			check_image(machine);
	}
}

/* NOLINTEND(misc-no-recursion) */

void crash_now(struct machine *machine)
{
	for (unsigned i = 0; machine->watched && i < FRESH_IMAGES; i++)
		check_image(machine);
}
