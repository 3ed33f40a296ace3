/* SPDX-License-Identifier: BSD-3-Clause */
/* Many puts or gets at a time, in bounded memory: a batch's worth, and one value more. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "adm.h"

static struct pmkv_op *batch_add(struct batch *batch, enum pmkv_opcode opcode, const void *key,
				 size_t key_len)
{
	struct pmkv_op *op = &batch->ops[batch->count++];

	*op = (struct pmkv_op){
		.size = sizeof(*op),
		.opcode = opcode,
		.result = -ECANCELED, /* in case the batch is refused whole */
		.pool = batch->adm->pool,
		.key = memcpy(must(malloc(key_len)), key, key_len),
		.key_len = key_len,
	};
	batch->bytes += key_len;
	return op;
}

static bool batch_full(const struct batch *batch)
{
	return batch->count == BATCH_OPS || batch->bytes >= BATCH_BYTES;
}

static int batch_run(struct batch *batch)
{
	return batch->count ? pmkv_run(batch->adm->conn, batch->ops, batch->count, 0) : 0;
}

static void batch_empty(struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++) {
		free((void *)batch->ops[i].key);
		free((void *)batch->ops[i].value);
		pmkv_free(batch->ops[i].buf);
	}
	batch->count = 0;
	batch->bytes = 0;
}

static void count(struct tally *tally, const struct pmkv_op *op)
{
	tally->keys++;
	tally->bytes += op->value_len;
	progress_show(tally->keys, tally->bytes);
}

/* Adds an eighth, and more than the batch needs even if it has to be in one piece. */
static int grow_pool(const struct batch *batch)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(batch->adm->pool, &info);

	if (rc)
		return rc;
	return pmkv_pool_grow(batch->adm->pool,
			      info.total_bytes + info.total_bytes / 8 + batch->bytes + MIB);
}

enum status batch_flush(struct batch *batch)
{
	const struct pmkv_op *failed = NULL;
	int rc = batch_run(batch);

	/* Repeating the whole batch keeps its order, and a put does no harm twice. */
	while (rc == -ENOSPC && batch->may_grow && !grow_pool(batch))
		rc = batch_run(batch);

	for (size_t i = 0; i < batch->count; i++) {
		if (!batch->ops[i].result)
			count(&batch->done, &batch->ops[i]);
		else if (!failed && batch->ops[i].result == rc)
			failed = &batch->ops[i];
	}
	if (failed)
		complain_about(failed->key, failed->key_len, "%s", pmkv_errmsg(batch->adm->conn));
	else if (rc)
		adm_failed(batch->adm, rc);
	if (rc == -ENOSPC && !batch->may_grow)
		advise_growth(batch->adm);
	batch_empty(batch);
	return rc ? FAILED : DONE;
}

enum status batch_put(struct batch *batch, const void *key, size_t key_len, void *value,
		      size_t value_len)
{
	struct pmkv_op *op = batch_add(batch, PMKV_OP_PUT, key, key_len);

	op->value = value;
	op->value_len = value_len;
	batch->bytes += value_len;
	return batch_full(batch) ? batch_flush(batch) : DONE;
}

struct sweeper {
	struct batch batch;
	struct sweep *sweep;
};

void sweep_note_damage(struct sweep *sweep, const void *key, size_t key_len)
{
	complain_about(key, key_len, "the value is damaged; put it again, or erase the key");
	sweep->damaged_keys++;
	if (sweep->damaged_list) {
		cJSON *item = must(cJSON_CreateObject());

		report_key(item, key, key_len);
		cJSON_AddItemToArray(sweep->damaged_list, item);
	}
}

static enum status fetch_values(struct sweeper *sweeper)
{
	struct batch *batch = &sweeper->batch;
	struct sweep *sweep = sweeper->sweep;
	enum status status = DONE;

	batch_run(batch);
	for (size_t i = 0; i < batch->count && !status; i++) {
		const struct pmkv_op *get = &batch->ops[i];

		switch (get->result) {
		case 0:
			if (sweep->visit)
				status = sweep->visit(get, sweep->arg);
			count(&sweep->read, get);
			break;
		case -ENOENT: /* erased since it was listed */
			break;
		case -EUCLEAN:
			sweep_note_damage(sweep, get->key, get->key_len);
			break;
		default:
			status = adm_failed(batch->adm, get->result);
		}
	}
	batch_empty(batch);
	return status;
}

static int queue_get(const struct pmkv_entry *entry, void *arg)
{
	struct sweeper *sweeper = arg;

	batch_add(&sweeper->batch, PMKV_OP_GET, entry->key, entry->key_len);
	sweeper->batch.bytes += entry->value_len;
	return (int)(batch_full(&sweeper->batch) ? fetch_values(sweeper) : DONE);
}

enum status sweep_pool(struct adm *adm, struct sweep *sweep)
{
	struct sweeper sweeper = { .batch.adm = adm, .sweep = sweep };
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(adm->pool, &info);

	if (rc)
		return adm_failed(adm, rc);
	progress_begin(adm->command->name, info.count);

	rc = pmkv_iterate(adm->pool, NULL, queue_get, &sweeper);
	if (rc > 0)
		return FAILED;
	if (rc)
		adm_failed(adm, rc);
	if (rc && rc != -EUCLEAN) {
		batch_empty(&sweeper.batch);
		return FAILED;
	}
	sweep->damaged_index = rc || info.flags & PMKV_POOL_DAMAGED;
	if (sweep->damaged_index)
		complain(
			"the index of pool '%s' is damaged, so keys may be missing; salvage the pool, or restore it from a dump",
			adm->args[0]);
	return fetch_values(&sweeper);
}
