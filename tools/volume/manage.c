// SPDX-License-Identifier: BSD-3-Clause
/* What an administrator does to volumes. */
#include <stdio.h>

#include "internal.h"

struct names {
	int (*visit)(const char *name, void *arg);
	void *arg;
};

static int list_label(const struct pmkv_entry *entry, void *arg)
{
	const struct names *names = arg;
	size_t len = entry->key_len - strlen(LABEL_PREFIX);
	const char *start = (const char *)entry->key + strlen(LABEL_PREFIX);
	char name[VOLUME_NAME_MAX + 1];

	if (!len || len > VOLUME_NAME_MAX || memchr(entry->key, 0, entry->key_len))
		return 0;
	snprintf(name, sizeof(name), "%.*s", (int)len, start);
	return names->visit(name, names->arg);
}

int volume_list(struct pmkv_pool *pool, int (*visit)(const char *name, void *arg), void *arg)
{
	struct pmkv_query query = {
		.size = sizeof(query),
		.match = PMKV_MATCH_PREFIX,
		.pattern = LABEL_PREFIX,
		.pattern_len = strlen(LABEL_PREFIX),
	};

	return pmkv_iterate(pool, &query, list_label, &(struct names){ visit, arg });
}

static int add_run(uint64_t block, uint64_t count, uint64_t address, void *bytes)
{
	*(uint64_t *)bytes += count * VOLUME_BLOCK;
	return 0;
}

static int shelf_usage(struct volume *volume, struct volume_usage *usage)
{
	struct pmkv_dedup store = dedup_of(volume);
	struct pmkv_dedup_info info = { .size = sizeof(info) };
	int rc;

	if (!volume->settings.dedup) {
		rc = volume->shelf->list(volume, add_run, &usage->kept_bytes);
		usage->used_bytes = usage->kept_bytes;
		return rc;
	}
	rc = pmkv_dedup_info(&store, &info);
	usage->kept_bytes = info.mapped * VOLUME_BLOCK;
	usage->saved_bytes = (info.mapped - MIN(info.stored, info.mapped)) * VOLUME_BLOCK;
	usage->used_bytes = info.used_bytes;
	return plugin_result(volume, rc);
}

int volume_usage(struct volume *volume, struct volume_usage *usage)
{
	struct pmkv_cdp index = history_of(volume);
	struct pmkv_cdp_info info = { .size = sizeof(info) };
	int rc;

	*usage = (struct volume_usage){ 0 };
	rc = shelf_usage(volume, usage);
	if (rc || !volume->settings.history_ns) {
		usage->data_bytes = usage->kept_bytes;
		return rc;
	}
	rc = plugin_result(volume, pmkv_cdp_info(&index, &info));
	usage->used_bytes += info.used_bytes;
	return rc ?: history_list(volume, PMKV_CDP_LATEST, add_run, &usage->data_bytes);
}

int volume_restore(struct volume *volume, uint64_t time_ns, uint64_t *undo_ns)
{
	struct pmkv_cdp index;
	uint64_t made_ns = 0;
	int rc = history_check(volume, time_ns) ?: writer_begin(volume);

	if (rc)
		return rc;
	index = history_of(volume);
	rc = pmkv_cdp_restore(&index, time_ns, &made_ns);
	*undo_ns = made_ns - 1;
	return plugin_result(volume, rc);
}

/* The label is the authority: each writer gives its length to the index before that ages. */
int volume_keep(struct volume *volume, uint64_t history_ns)
{
	struct volume_span span;
	struct pmkv_op ops[2];
	struct label label;
	int rc = volume_span(volume, &span) ?: writer_begin(volume);

	if (rc)
		return rc;
	label = volume->label;
	label.history_ns = history_ns;
	ops[0] = lease_check_op(volume);
	ops[1] = key_op(volume, PMKV_OP_PUT, volume->label_key, strlen(volume->label_key));
	ops[1].value = &label;
	ops[1].value_len = sizeof(label);
	rc = lease_run(volume, ops, 2) ?: writer_begin(volume) ?: history_reclaim(volume, false);
	return MIN(rc, 0);
}

static int erase_run(uint64_t block, uint64_t count, uint64_t address, void *volume)
{
	return key_shelf.trim(volume, address, count);
}

static int part_erase(struct volume *volume, const struct part_key *key)
{
	int rc = pmkv_erase(volume->pool, key, sizeof(*key));

	return store_result(volume, rc == -ENOENT ? 0 : rc);
}

/* The label goes last, so that what a crash leaves can be seen, and deleted again. */
int volume_delete(struct volume *volume)
{
	struct pmkv_op ops[2];
	int rc = lease_take(volume);

	if (rc)
		return rc;
	volume->lease.flags |= LEASE_DELETING;
	rc = lease_write(volume)
		     ?: part_erase(volume, &volume->history_key)
		     ?: part_erase(volume, &volume->dedup_key);
	if (!rc && !volume->settings.dedup)
		rc = key_shelf.list(volume, erase_run, volume) ?: key_shelf.flush(volume);
	if (rc)
		return rc;
	ops[0] = lease_check_op(volume);
	ops[0].opcode = PMKV_OP_ERASE;
	ops[1] = key_op(volume, PMKV_OP_ERASE, volume->label_key, strlen(volume->label_key));
	rc = lease_run(volume, ops, 2);
	volume->fenced = !rc;
	return rc;
}
