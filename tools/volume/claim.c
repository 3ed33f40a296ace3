// SPDX-License-Identifier: BSD-3-Clause
/* Finding a volume, making one, and becoming its writer. */
#include <ctype.h>

#include "internal.h"

#define CREATE_TRIES 3U

static int name_check(struct volume *volume)
{
	size_t len = strlen(volume->name);
	bool good = len && len <= VOLUME_NAME_MAX;

	for (size_t i = 0; i < len && good; i++)
		good = !isascii(volume->name[i]) || !iscntrl(volume->name[i]);
	return good ? 0
		    : fail(volume, -EINVAL,
			   "a volume's name has 1 to %u bytes, and no control character",
			   VOLUME_NAME_MAX);
}

static int wish_check(struct volume *volume, const struct volume_wish *wish)
{
	const struct volume_settings *is = &volume->settings;
	const struct volume_settings *wanted = &wish->settings;

	if (wanted->size && wanted->size != is->size)
		return fail(volume, -EINVAL,
			    "volume '%s' has size=%" PRIu64 ", not %" PRIu64
			    ", and that cannot change; leave size= out",
			    volume->name, is->size, wanted->size);
	if (wish->dedup_given && wanted->dedup != is->dedup)
		return fail(volume, -EINVAL,
			    "volume '%s' has dedup=%s, and that cannot change; leave dedup= out",
			    volume->name, is->dedup ? "true" : "false");
	if (wish->history_given && wanted->history_ns != is->history_ns)
		return fail(volume, -EINVAL, "volume '%s' has history=%s, %s", volume->name,
			    duration_text(is->history_ns).text,
			    is->history_ns && wanted->history_ns
				    ? "which only 'pmkvadm volume keep' changes; leave history= out"
				    : "and that cannot be turned on or off; leave history= out");
	return 0;
}

int volume_find(struct volume *volume, const struct volume_wish *wish)
{
	int rc = name_check(volume);

	if (rc)
		return rc;
	rc = pool_reopen(volume);
	if (rc == -ENOENT)
		return fail(
			volume, rc,
			"no pool is named '%s'; 'pmkvadm pool list' shows the pools, and 'pmkvadm pool create' makes one",
			volume->pool_name);
	rc = rc ?: label_read(volume) ?: lease_read(volume) ?: wish ? wish_check(volume, wish) : 0;
	volume->linked = !rc;
	return rc;
}

/* A plugin would make a missing key anew, and the volume would seem to be all zeros. */
static int part_check(struct volume *volume, const struct part_key *key)
{
	struct pmkv_op stat = key_op(volume, PMKV_OP_STAT, key, sizeof(*key));
	int rc = volume->lease.flags & LEASE_READY ? pmkv_run(volume->conn, &stat, 1, 0) : 0;

	if (rc == -ENOENT)
		return fail(volume, -EUCLEAN,
			    "a key of volume '%s' has been erased; it can only be deleted",
			    volume->name);
	return store_result(volume, rc);
}

static int parts_claim(struct volume *volume)
{
	struct pmkv_dedup dedup = dedup_of(volume);
	int rc = 0;

	if (volume->settings.dedup)
		rc = part_check(volume, &volume->dedup_key)
			     ?: plugin_result(volume, pmkv_dedup_claim(&dedup));
	if (!rc && volume->settings.history_ns)
		rc = part_check(volume, &volume->history_key) ?: history_claim(volume);
	if (rc || volume->lease.flags & LEASE_READY)
		return rc;
	volume->lease.flags |= LEASE_READY;
	return lease_write(volume);
}

int writer_begin(struct volume *volume)
{
	uint32_t id = volume->label.id;
	/* The last writer may have changed the label. */
	int rc = lease_take(volume) ?: label_read(volume);

	if (!rc && volume->label.id != id)
		return lease_lost(volume);
	if (!rc && volume->lease.flags & LEASE_DELETING)
		return fail(volume, -ENOENT,
			    "volume '%s' is partly deleted; 'pmkvadm volume delete' finishes that",
			    volume->name);
	return rc ?: parts_claim(volume);
}

/* One that cannot be finished, for want of a plugin or of room, is not left behind. */
static int create(struct volume *volume, const struct volume_wish *wish)
{
	char error[sizeof(volume->error)];
	int rc = label_create(volume, &wish->settings) ?: writer_begin(volume);

	if (rc && volume->holder && !(volume->lease.flags & LEASE_READY)) {
		memcpy(error, volume->error, sizeof(error));
		volume_delete(volume);
		memcpy(volume->error, error, sizeof(error));
	}
	return rc;
}

int volume_claim(struct volume *volume, const struct volume_wish *wish)
{
	int rc = -EEXIST;

	if (wish->settings.size > VOLUME_SIZE_MAX)
		return fail(volume, -EINVAL, "a volume's size is at most 1 PiB");
	/* Another may be making it too. */
	for (unsigned tries = 0; rc == -EEXIST && tries < CREATE_TRIES; tries++) {
		rc = volume_find(volume, wish);
		if (!rc)
			return writer_begin(volume);
		if (rc == -ENOENT && volume->pool && wish->settings.size)
			rc = create(volume, wish);
	}
	return rc;
}

int volume_suspend(struct volume *volume)
{
	int rc = 0;

	/* This process may end, which must not tell a rival that the writer has. */
	if (volume->holder) {
		volume->lease.pid = 0;
		rc = lease_write(volume);
	}
	pmkv_pool_close(volume->pool);
	volume->pool = NULL;
	volume->conn = NULL;
	volume->linked = false;
	return rc;
}
