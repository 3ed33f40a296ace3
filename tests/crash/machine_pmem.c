// SPDX-License-Identifier: BSD-3-Clause
/* A store directly on simulated persistent memory, with no catalog. */
#include "machine.h"
#include "sim_pmem.h"

/* Hiding a pool until it is formatted is the catalog's job, and is checked on files. */
static void at_fence(void *arg, uint64_t shape)
{
	struct machine *machine = arg;

	if (machine->model.pool == POOL_PRESENT)
		crash_point(machine, shape);
}

static void pmem_init(struct machine *machine)
{
	machine->media = sim_pmem_create(0, POOL_MAX_BYTES);
	sim_pmem_watch(machine->media, at_fence, machine);
}

static int pmem_create(struct machine *machine, uint64_t size)
{
	struct media *media = machine->media;

	return media->ops->extend(media, size, &machine->err)
		       ?: store_format(media, &machine->round->format, &machine->err);
}

/* The memory stays where it is from one start to the next. */
static int pmem_load(struct machine *machine)
{
	return 0;
}

static void pmem_unload(struct machine *machine)
{
}

static void pmem_crash(struct machine *machine, struct machine *image)
{
	if (image->died) {
		image->media = sim_pmem_inherit(machine->media, at_fence, image);
		return;
	}
	image->media = sim_pmem_cut(machine->media, &image->crash_rng, &image->arrived);
	if (image->watched)
		sim_pmem_watch(image->media, at_fence, image);
}

static void pmem_destroy(struct machine *machine)
{
	machine->media->ops->close(machine->media);
}

const struct machine_ops pmem_machine_ops = {
	.dull_odds = 16,
	.init = pmem_init,
	.create = pmem_create,
	.load = pmem_load,
	.unload = pmem_unload,
	.crash = pmem_crash,
	.destroy = pmem_destroy,
};
