// SPDX-License-Identifier: BSD-3-Clause
/* A volume's handle, its label, and the words for its failures. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

int fail(struct volume *volume, int rc, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(volume->error, sizeof(volume->error), format, args);
	va_end(args);
	return rc;
}

int store_result(struct volume *volume, int rc)
{
	if (rc == -ENOSPC)
		return fail(volume, rc, "pool '%s' is full; enlarge it with 'pmkvadm pool grow'%s",
			    volume->pool_name,
			    volume->settings.history_ns
				    ? ", or keep less history with 'pmkvadm volume keep'"
				    : ", or trim a volume");
	return rc ? fail(volume, rc, "%s", pmkv_errmsg(volume->conn)) : 0;
}

int plugin_result(struct volume *volume, int rc)
{
	if (rc == -EOPNOTSUPP || rc == -ENOMSG)
		return fail(volume, VOLUME_NO_PLUGIN,
			    "volume '%s' needs pmkvd to be started with%s%s (%s)", volume->name,
			    volume->settings.history_ns ? " --plugin cdp" : "",
			    volume->settings.dedup ? " --plugin dedup" : "",
			    pmkv_errmsg(volume->conn));
	if (rc == -ECANCELED || (rc == -ENOENT && volume->holder))
		return lease_lost(volume);
	if (rc == -ENOENT)
		return fail(volume, rc, "volume '%s' has been deleted, or was never finished",
			    volume->name);
	return store_result(volume, rc);
}

const char *volume_errmsg(const struct volume *volume)
{
	return volume->error;
}

const struct volume_settings *volume_settings(const struct volume *volume)
{
	return &volume->settings;
}

struct volume *volume_new(struct pmkv_conn *conn, const char *pool, const char *name)
{
	struct volume *volume = calloc(1, sizeof(*volume));

	if (!volume)
		return NULL;
	volume->conn = conn;
	volume->pool_name = pool;
	volume->name = name;
	volume->live.volume = volume;
	snprintf(volume->label_key, sizeof(volume->label_key), LABEL_PREFIX "%s", name);
	pthread_mutex_init(&volume->lock, NULL);
	TAILQ_INIT(&volume->queue);
	return volume;
}

void volume_free(struct volume *volume)
{
	if (!volume)
		return;
	keeper_stop(volume);
	while (!LIST_EMPTY(&volume->past))
		view_close(LIST_FIRST(&volume->past));
	/* Should this fail, the lease lapses by itself. */
	if (volume->holder && volume->pool && !volume->fenced) {
		volume->lease.holder = 0;
		lease_write(volume);
	}
	pmkv_pool_close(volume->pool);
	map_clear(&volume->live.map);
	pthread_mutex_destroy(&volume->lock);
	free(volume);
}

struct part_key part_key(const struct volume *volume, enum part part)
{
	struct part_key key = { .part = (uint8_t)part, .id = volume->label.id };

	memcpy(key.prefix, PART_PREFIX, sizeof(key.prefix));
	return key;
}

struct pmkv_op key_op(const struct volume *volume, uint32_t opcode, const void *key, size_t len)
{
	return (struct pmkv_op){
		.size = sizeof(struct pmkv_op),
		.opcode = opcode,
		.pool = volume->pool,
		.key = key,
		.key_len = len,
	};
}

int pool_reopen(struct volume *volume)
{
	pmkv_pool_close(volume->pool);
	volume->pool = NULL;
	return store_result(volume,
			    pmkv_pool_open(volume->conn, volume->pool_name, 0, &volume->pool));
}

static void label_adopt(struct volume *volume, const struct label *label)
{
	/* Threads read these without a lock, so they are written only if they change. */
	if (!memcmp(&volume->label, label, sizeof(*label)))
		return;
	volume->label = *label;
	volume->settings = (struct volume_settings){
		.size = label->size,
		.history_ns = label->history_ns,
		.dedup = label->features & FEATURE_DEDUP,
	};
	volume->blocks = howmany(label->size, VOLUME_BLOCK);
	volume->shelf = volume->settings.dedup ? &dedup_shelf : &key_shelf;
	volume->lease_key = part_key(volume, PART_LEASE);
	volume->history_key = part_key(volume, PART_HISTORY);
	volume->dedup_key = part_key(volume, PART_DEDUP);
}

static int label_check(struct volume *volume, const struct label *label, size_t len)
{
	if (label->magic != LABEL_MAGIC)
		return fail(volume, -EMEDIUMTYPE,
			    "the key '%s' holds something other than a volume; choose another name",
			    volume->label_key);
	if (label->version != LABEL_VERSION || label->features & ~FEATURES)
		return fail(volume, -EPROTONOSUPPORT,
			    "volume '%s' was made by a newer pmkv; upgrade this one", volume->name);
	if (len != sizeof(*label) || !label->size || label->size > VOLUME_SIZE_MAX ||
	    !label->history_ns != !(label->features & FEATURE_HISTORY))
		return fail(volume, -EUCLEAN, "the label of volume '%s' is damaged", volume->name);
	return 0;
}

int label_read(struct volume *volume)
{
	struct label label = { 0 };
	void *value;
	size_t len;
	int rc = pmkv_get(volume->pool, volume->label_key, strlen(volume->label_key), &value, &len);

	if (rc == -ENOENT)
		return fail(
			volume, rc,
			"pool '%s' has no volume named '%s'; 'pmkvadm volume list' shows its volumes, and nbdkit makes one when given size=",
			volume->pool_name, volume->name);
	if (rc)
		return store_result(volume, rc);
	memcpy(&label, value, MIN(len, sizeof(label)));
	pmkv_free(value);
	rc = label_check(volume, &label, len);
	if (!rc)
		label_adopt(volume, &label);
	return rc;
}

/* The lease's key reserves the id. -EEXIST if the name or the id is taken. */
int label_create(struct volume *volume, const struct volume_settings *settings)
{
	struct label label = {
		.magic = LABEL_MAGIC,
		.version = LABEL_VERSION,
		.features = (settings->history_ns ? FEATURE_HISTORY : 0) |
			    (settings->dedup ? FEATURE_DEDUP : 0),
		.id = arc4random(),
		.size = settings->size,
		.history_ns = settings->history_ns,
	};
	struct pmkv_op ops[] = {
		key_op(volume, PMKV_OP_PUT, volume->label_key, strlen(volume->label_key)),
		key_op(volume, PMKV_OP_PUT, &volume->lease_key, sizeof(volume->lease_key)),
	};
	const struct lease lease = { 0 };

	label_adopt(volume, &label);
	ops[0].value = &label;
	ops[0].value_len = sizeof(label);
	ops[1].value = &lease;
	ops[1].value_len = sizeof(lease);
	ops[0].flags = ops[1].flags = PMKV_EXCL;
	return store_result(volume, pmkv_run(volume->conn, ops, 2, PMKV_ATOMIC));
}
