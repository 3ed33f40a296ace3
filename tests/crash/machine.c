// SPDX-License-Identifier: BSD-3-Clause
#include "machine.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sim_disk.h"

static const char *const activity_names[] = {
	[CREATING] = "creating the pool",
	[RECOVERING] = "recovering",
	[APPLYING] = "applying an operation",
	[APPLYING_ATOMIC] = "applying an atomic change",
	[SEALING] = "sealing a value",
	[PUBLISHING] = "publishing",
	[COMMITTING] = "committing",
	[GROWING] = "growing the pool",
	[MARKING] = "saving a replica's marks",
	[CHECKING] = "checking the pool",
	[CLOSING] = "closing the pool",
	[SLICING] = "writing a range or a slice",
	[DELETING] = "deleting the pool",
};

struct machine *machine_new(const struct machine_ops *ops, struct round *round, uint64_t seed)
{
	struct machine *machine = must(calloc(1, sizeof(*machine)));

	machine->ops = ops;
	machine->round = round;
	machine->rng.seed = seed;
	machine->crash_rng = rng_fork(&machine->rng);
	machine->model.keys = round->keys;
	return machine;
}

static void stop(struct machine *machine)
{
	struct error ignored;

	machine->activity = CLOSING;
	if (machine->store) {
		struct media *media = machine->media;

		store_close(machine->store);
		machine->store = NULL;
		if (media->ops->reached(media, media->ops->commit(media), &ignored) == 0)
			model_acknowledge(&machine->model);
	}
	machine->ops->unload(machine);
}

void machine_free(struct machine *machine)
{
	machine->watched = false;
	stop(machine);
	machine->ops->destroy(machine);
	model_free(&machine->model);
	free(machine);
}

void machine_fail(const struct machine *machine, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vwarnx(format, args);
	va_end(args);

	fprintf(stderr, "  found while %s\n", activity_names[machine->activity]);
	for (; machine->parent; machine = machine->parent) {
		const char *activity = activity_names[machine->parent->activity];

		if (machine->died)
			fprintf(stderr, "  after the process died while %s\n", activity);
		else
			fprintf(stderr, "  after a power cut while %s (arrived: %s)\n", activity,
				machine->arrived);
	}
	abort(); /* a debugger finds each of those crashes on the stack */
}

void machine_count(const struct machine *machine, enum event event, uint64_t times)
{
	if (!machine->parent)
		machine->round->tally->counts[event] += times;
}

/* Faults of the disk */

static uint64_t count_faults(const struct machine *machine)
{
	struct sim_disk_counts counts;

	if (!machine->disk)
		return 0;
	counts = sim_disk_counts(machine->disk);
	return counts.failed_writes + counts.failed_syncs;
}

static bool disk_failed(const struct machine *machine)
{
	return count_faults(machine) != machine->faults;
}

/* The only excuse for an error is that the disk was made to fail. */
static void excuse(const struct machine *machine, int rc)
{
	if (rc != -EIO || !disk_failed(machine))
		machine_fail(machine, "%s (%s)", machine->err.text, strerror(-rc));
}

/* Starting and checking */

static void open_store(struct machine *machine)
{
	machine->counted = (struct store_audit){ 0 };
	if (store_open(machine->media, &machine->store, &machine->err))
		machine_fail(machine, "the store does not open: %s", machine->err.text);
}

static void verify_absence(struct machine *machine)
{
	const char *leftover = sim_disk_any_name(machine->disk);

	if (machine->model.pool == POOL_PRESENT)
		machine_fail(machine, "the pool is gone");
	model_clear(&machine->model);
	/* What a failed disk did not let go stays for the next opener. */
	if (disk_failed(machine))
		return;
	if (sim_disk_holds(machine->disk, VALUE_MARK, VALUE_MARK_BYTES))
		machine_fail(machine, "the pool is gone, and its values are still on the disk");
	if (leftover)
		machine_fail(machine, "the pool is gone, and has left %s", leftover);
}

void machine_start(struct machine *machine)
{
	int rc;

	machine->activity = RECOVERING;
	for (;;) {
		machine->faults = count_faults(machine);
		rc = machine->ops->load(machine);
		if (!rc || rc == -ENOENT)
			break;
		excuse(machine, rc);
		machine->ops->unload(machine);
	}
	if (rc) {
		verify_absence(machine);
		return;
	}
	if (machine->model.pool == POOL_ABSENT)
		machine_fail(machine, "a pool that was gone is back");
	open_store(machine);
	/* The first reads come before the rebuild, or now and then after it. */
	if (rng_one_in(&machine->rng, 4)) {
		while (store_work(machine->store))
			;
	}
	machine_verify(machine);
	machine->model.pool = POOL_PRESENT;
}

static void recover(struct machine *machine)
{
	stop(machine);
	machine_start(machine);
	crash_now(machine);
}

void machine_verify(struct machine *machine)
{
	machine->activity = CHECKING;
	if (model_verify(&machine->model, machine->store, &machine->err))
		machine_fail(machine, "%s", machine->err.text);
}

static struct store_audit audit(struct machine *machine)
{
	struct store_audit found;

	machine->activity = CHECKING;
	if (store_audit(machine->store, &found))
		machine_fail(machine, "the audit fails: %s", store_error(machine->store)->text);
	if (found.leaked_bytes)
		machine_fail(machine, "%" PRIu64 " bytes are leaked", found.leaked_bytes);
	if (found.keys != machine->model.count)
		machine_fail(machine, "there are %" PRIu64 " keys, not %u", found.keys,
			     machine->model.count);
	return found;
}

void machine_audit(struct machine *machine)
{
	audit(machine);
}

/* A store's counts end with it, so this comes before anything that may close it. */
static void count_index_events(struct machine *machine)
{
	struct store_audit found = audit(machine);

	machine_count(machine, EVENT_DISPLACEMENT,
		      found.displacements - machine->counted.displacements);
	machine_count(machine, EVENT_SPLIT, found.splits - machine->counted.splits);
	machine_count(machine, EVENT_MERGE, found.merges - machine->counted.merges);
	machine->counted = found;
}

void machine_break_disk(struct machine *machine, unsigned within)
{
	if (!machine->disk)
		return;
	if (machine->store)
		count_index_events(machine);
	sim_disk_fail(machine->disk, rng_between(&machine->rng, 1, within));
}

/* The steps of a pool's life */

void machine_create(struct machine *machine, uint64_t size)
{
	while (machine->model.pool != POOL_PRESENT) {
		int rc;

		machine->activity = CREATING;
		machine->model.pool = POOL_IN_DOUBT;
		rc = machine->ops->create(machine, size);
		if (rc) {
			excuse(machine, rc);
			recover(machine);
			continue;
		}
		machine->model.pool = POOL_PRESENT;
		crash_now(machine);
		open_store(machine);
	}
	machine_count(machine, EVENT_CREATION, 1);
}

/* Returns whether what was staged is now certain. */
static bool commit(struct machine *machine)
{
	struct media *media = machine->media;
	int rc;

	machine->activity = PUBLISHING;
	store_publish(machine->store);
	machine->activity = COMMITTING;
	rc = media->ops->reached(media, media->ops->commit(media), &machine->err);
	if (!rc) {
		model_acknowledge(&machine->model);
		return true;
	}
	excuse(machine, rc);
	if (media->ops->reached(media, media->ops->commit(media), &machine->err) != -EIO)
		machine_fail(machine, "a commit failed, and the next one did not");
	recover(machine);
	return false;
}

void machine_commit(struct machine *machine)
{
	commit(machine);
}

void machine_grow(struct machine *machine)
{
	struct media *media = machine->media;
	uint64_t size = store_grown_size(machine->store, store_grown_size(machine->store, 0) + MIB);
	int rc = 0;

	if (size > POOL_MAX_BYTES)
		return;
	machine->activity = GROWING;
	if (size > media->size)
		rc = media->ops->extend(media, size, &machine->err);
	if (rc) {
		/* The pool may go on at its old size, but must not then lose a write. */
		excuse(machine, rc);
		return;
	}
	if (patiently(machine->store, store_grow(machine->store, size)))
		machine_fail(machine, "cannot grow: %s", store_error(machine->store)->text);
	if (commit(machine)) {
		machine->model.size = size;
		machine_count(machine, EVENT_GROWTH, 1);
		crash_now(machine);
	}
}

/* As a replica does when it promises an epoch, with no write beside it. */
void machine_mark(struct machine *machine)
{
	uint64_t marks[STORE_MARKS];

	machine->model.mark_staged++;
	for (uint32_t i = 0; i < STORE_MARKS; i++)
		marks[i] = machine->model.mark_staged;
	machine->activity = MARKING;
	store_marks_save(machine->store, marks);
	if (commit(machine))
		crash_now(machine);
}

void machine_restart(struct machine *machine)
{
	count_index_events(machine);
	recover(machine);
	machine_count(machine, EVENT_RESTART, 1);
}

void machine_delete(struct machine *machine)
{
	while (machine->ops->remove && machine->model.pool != POOL_ABSENT) {
		int rc;

		stop(machine);
		machine->activity = DELETING;
		machine->model.pool = POOL_IN_DOUBT;
		rc = machine->ops->remove(machine);
		if (rc) {
			excuse(machine, rc);
			recover(machine);
			continue;
		}
		verify_absence(machine);
		crash_now(machine);
	}
	machine_count(machine, EVENT_DELETION, machine->model.pool == POOL_ABSENT);
}
