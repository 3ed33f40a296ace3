// SPDX-License-Identifier: BSD-3-Clause
/* A store on the real catalog, file medium and journal, over the simulated disk. */
#include "machine.h"
#include "sim_disk.h"

#define POOL_NAME "pool"

static void file_init(struct machine *machine)
{
	machine->disk = sim_disk_create(&machine->rng);
	sim_disk_watch(machine->disk, crash_point, machine);
}

static int open_catalog(struct machine *machine)
{
	const struct catalog_opts opts = {
		.path = "/simulated",
		.embedded = true,
		.journal_bytes = JOURNAL_BYTES,
	};

	sim_disk_mount(machine->disk);
	return machine->catalog ? 0 : catalog_open(&opts, &machine->catalog, &machine->err);
}

static int file_create(struct machine *machine, uint64_t size)
{
	return open_catalog(machine)
		       ?: catalog_create(machine->catalog, POOL_NAME, size, store_format,
					 &machine->round->format, &machine->media, &machine->err);
}

static int file_load(struct machine *machine)
{
	struct catalog_entry *entries;
	size_t count;
	int rc;

	rc = open_catalog(machine)
		     ?: catalog_list(machine->catalog, &entries, &count, &machine->err);
	if (rc)
		return rc;
	free(entries);
	rc = catalog_load(machine->catalog, POOL_NAME, &machine->media, &machine->err);
	if (count != (rc != -ENOENT))
		machine_fail(machine, "%zu pools are listed, and loading gives %d", count, rc);
	return rc;
}

static void file_unload(struct machine *machine)
{
	if (machine->media)
		machine->media->ops->close(machine->media);
	if (machine->catalog)
		catalog_close(machine->catalog);
	machine->media = NULL;
	machine->catalog = NULL;
}

static int file_remove(struct machine *machine)
{
	return open_catalog(machine) ?: catalog_delete(machine->catalog, POOL_NAME, &machine->err);
}

static void file_crash(struct machine *machine, struct machine *image)
{
	struct rng *rng = &image->crash_rng;

	if (image->died)
		image->disk = sim_disk_copy(machine->disk, rng);
	else
		image->disk = sim_disk_cut(machine->disk, rng, &image->arrived);
	sim_disk_watch(image->disk, crash_point, image);
}

static void file_destroy(struct machine *machine)
{
	struct sim_disk_counts counts = sim_disk_counts(machine->disk);

	machine_count(machine, EVENT_CHECKPOINT, counts.write_backs);
	machine_count(machine, EVENT_FAILED_WRITE, counts.failed_writes);
	machine_count(machine, EVENT_FAILED_SYNC, counts.failed_syncs);
	sim_disk_destroy(machine->disk);
	sim_disk_mount(machine->parent ? machine->parent->disk : NULL);
}

const struct machine_ops file_machine_ops = {
	.dull_odds = 16,
	.init = file_init,
	.create = file_create,
	.load = file_load,
	.unload = file_unload,
	.remove = file_remove,
	.crash = file_crash,
	.destroy = file_destroy,
};
