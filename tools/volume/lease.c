// SPDX-License-Identifier: BSD-3-Clause
/*
 * One writer a volume. The writer puts the lease again every second, and a rival
 * takes it once it has stood still. Time decides only who waits: each change
 * depends on the lease's version or its generation, so a deposed writer makes none.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

#define LAPSE_NS (4 * BEAT_NS)
#define WATCH_US 50000U

/* For reports, which compare two hosts' clocks. */
#define SEEMS_LAPSED_NS (10 * LAPSE_NS)

/* Processes with the same number here mean the same by a process id. 0 if it is unknown. */
static uint32_t this_machine(void)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
	char boot[9] = "";
	struct stat space;
	bool known = file && fgets(boot, sizeof(boot), file) && !stat("/proc/self/ns/pid", &space);

	if (file)
		fclose(file);
	return known ? (uint32_t)(strtoul(boot, NULL, 16) ^ space.st_ino) : 0;
}

static bool holder_is_local(const struct lease *lease)
{
	return lease->machine && lease->pid && lease->machine == this_machine();
}

static bool holder_has_gone(const struct lease *lease)
{
	struct pollfd process = { .events = POLLIN };
	bool ended;

	if (!lease->holder || !holder_is_local(lease))
		return !lease->holder;
	process.fd = pidfd_open((pid_t)lease->pid, 0);
	if (process.fd < 0)
		return errno == ESRCH;
	ended = poll(&process, 1, 0) == 1; /* though no one has reaped it */
	close(process.fd);
	return ended;
}

const char *volume_state(const struct volume *volume)
{
	if (volume->lease.flags & LEASE_DELETING)
		return "deleting";
	if (volume->holder || holder_has_gone(&volume->lease) ||
	    volume->lease_version + SEEMS_LAPSED_NS < clock_ns(CLOCK_REALTIME))
		return "idle";
	return "served";
}

int lease_lost(struct volume *volume)
{
	volume->fenced = true;
	return fail(
		volume, -ECANCELED,
		"volume '%s' was taken over or deleted while this server was silent; stop this server",
		volume->name);
}

int lease_read(struct volume *volume)
{
	struct pmkv_op get =
		key_op(volume, PMKV_OP_GET, &volume->lease_key, sizeof(struct part_key));
	int rc;

	get.buf = &volume->lease;
	get.buf_len = sizeof(volume->lease);
	rc = pmkv_run(volume->conn, &get, 1, 0);
	volume->lease_version = get.version;
	if (rc == -ERANGE || (!rc && get.value_len != get.buf_len))
		return fail(volume, -EUCLEAN, "the lease of volume '%s' is damaged", volume->name);
	return plugin_result(volume, rc);
}

struct pmkv_op lease_check_op(const struct volume *volume)
{
	struct pmkv_op op =
		key_op(volume, PMKV_OP_STAT, &volume->lease_key, sizeof(struct part_key));

	op.flags = PMKV_IF_VERSION;
	op.expected = volume->lease_version;
	return op;
}

int lease_batch_result(struct volume *volume, const struct pmkv_op *ops, size_t count)
{
	for (size_t i = 1; i < count && ops[0].result; i++) {
		if (ops[i].result != -ECANCELED)
			return store_result(volume, ops[i].result);
	}
	return plugin_result(volume, ops[0].result);
}

int lease_run(struct volume *volume, struct pmkv_op *ops, size_t count)
{
	int rc = pmkv_run(volume->conn, ops, count, PMKV_ATOMIC);

	return rc ? lease_batch_result(volume, ops, count) : 0;
}

static int lease_swap(struct volume *volume)
{
	struct pmkv_op put = lease_check_op(volume);
	uint64_t began_ns = now_ns();
	int rc;

	put.opcode = PMKV_OP_PUT;
	put.value = &volume->lease;
	put.value_len = sizeof(volume->lease);
	rc = pmkv_run(volume->conn, &put, 1, 0);
	if (!rc) {
		volume->lease_version = put.version;
		volume->beat_ns = began_ns;
	}
	return rc;
}

int lease_write(struct volume *volume)
{
	return plugin_result(volume, lease_swap(volume));
}

int lease_keep(struct volume *volume)
{
	/* Half, so that the keeper's rounds never come just too early. */
	return volume->holder && now_ns() - volume->beat_ns >= BEAT_NS / 2 ? lease_write(volume)
									   : 0;
}

static int refuse(struct volume *volume)
{
	char who[sizeof("process 4294967295 of another host or container")] = "another process";

	if (volume->lease.pid)
		snprintf(who, sizeof(who), "process %" PRIu32 " of %s", volume->lease.pid,
			 holder_is_local(&volume->lease) ? "this host"
							 : "another host or container");
	return fail(volume, -EBUSY, "volume '%s' is in use by %s; stop that first%s", volume->name,
		    who, volume->settings.history_ns ? ", or read a past instant with at=" : "");
}

/* Returns 0 once the lease, as last read, may be taken. */
static int await_lapse(struct volume *volume)
{
	uint64_t version = volume->lease_version;
	uint64_t began_ns = now_ns();

	while (!holder_has_gone(&volume->lease) && now_ns() - began_ns < LAPSE_NS) {
		int rc;

		usleep(WATCH_US);
		rc = lease_read(volume);
		if (rc)
			return rc;
		if (volume->lease_version != version && volume->lease.holder)
			return refuse(volume);
	}
	return 0;
}

int lease_take(struct volume *volume)
{
	uint32_t holder = volume->holder ?: arc4random_uniform(UINT32_MAX) + 1;
	int rc = lease_read(volume);

	if (!rc && !volume->holder)
		rc = await_lapse(volume);
	else if (!rc && volume->lease.holder != holder)
		rc = lease_lost(volume);
	if (rc)
		return rc;

	/* A new generation also shuts out what a lost connection may still deliver. */
	volume->lease.generation++;
	volume->lease.holder = holder;
	volume->lease.machine = this_machine();
	volume->lease.pid = (uint32_t)getpid();
	rc = lease_swap(volume);
	if (!rc)
		volume->holder = holder;
	if (rc != -ECANCELED)
		return plugin_result(volume, rc);
	/* The writer's own last renewal may have come between, so it looks again. */
	return volume->holder ? store_result(volume, -ESTALE) : lease_read(volume) ?: refuse(volume);
}
