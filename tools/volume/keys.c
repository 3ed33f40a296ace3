// SPDX-License-Identifier: BSD-3-Clause
/* Blocks as plain keys, which need no plugin. */
#include "internal.h"

/* An atomic batch is one message, and this many blocks travel within it. */
#define GROUP_PUTS 31U

static struct pmkv_op block_op(struct volume *volume, uint32_t opcode, size_t index)
{
	return key_op(volume, opcode, &volume->pending.keys[index], sizeof(struct block_key));
}

static int flush_reads(struct volume *volume, size_t count)
{
	struct pmkv_op *ops = volume->pending.ops;

	for (size_t i = 0; i < count; i++) {
		ops[i] = block_op(volume, PMKV_OP_GET, i);
		ops[i].buf = (void *)volume->pending.blocks[i];
		ops[i].buf_len = VOLUME_BLOCK;
	}
	pmkv_run(volume->conn, ops, count, 0);
	for (size_t i = 0; i < count; i++) {
		int rc = ops[i].result;

		if (rc == -ENOENT)
			memset(ops[i].buf, 0, VOLUME_BLOCK);
		else if (rc == -ERANGE || (!rc && ops[i].value_len != VOLUME_BLOCK))
			return fail(volume, -EUCLEAN, "a block of volume '%s' has the wrong length",
				    volume->name);
		else if (rc)
			return store_result(volume, rc);
	}
	return 0;
}

static int group_submit(struct volume *volume, struct pmkv_op *group, size_t first, size_t puts)
{
	struct pmkv_op *pointers[1 + GROUP_PUTS] = { group };

	group[0] = lease_check_op(volume);
	for (size_t i = 1; i <= puts; i++) {
		group[i] = block_op(volume, PMKV_OP_PUT, first + i - 1);
		group[i].value = volume->pending.blocks[first + i - 1];
		group[i].value_len = VOLUME_BLOCK;
		pointers[i] = &group[i];
	}
	return store_result(volume, pmkv_submit(volume->conn, pointers, 1 + puts, PMKV_ATOMIC));
}

/* The groups are in flight together, so that they share a sync. */
static int flush_writes(struct volume *volume, size_t count)
{
	struct pmkv_op *ops = volume->pending.ops;
	struct pmkv_op *done[1 + GROUP_PUTS];
	size_t total = 0, ended = 0;
	int rc = 0;

	for (size_t first = 0; first < count && !rc; first += GROUP_PUTS) {
		size_t puts = MIN(count - first, GROUP_PUTS);

		rc = group_submit(volume, ops + total, first, puts);
		total += rc ? 0 : 1 + puts;
	}
	for (size_t left = total; left; left -= ended) {
		int polled = pmkv_poll(volume->conn, done, 1 + GROUP_PUTS, -1, &ended);

		if (polled)
			return store_result(volume, polled);
	}
	for (size_t at = 0; at < total && !rc; at += 1 + GROUP_PUTS)
		rc = lease_batch_result(volume, ops + at, MIN(total - at, 1 + GROUP_PUTS));
	return rc;
}

/* A key that is missing would stop an atomic batch, so it looks first. */
static int flush_erases(struct volume *volume, size_t count)
{
	struct pmkv_op *ops = volume->pending.ops;
	size_t total = 1;
	int rc = 0;

	for (size_t i = 0; i < count; i++)
		ops[1 + i] = block_op(volume, PMKV_OP_STAT, i);
	pmkv_run(volume->conn, ops + 1, count, 0);
	ops[0] = lease_check_op(volume);
	for (size_t i = 0; i < count && !rc; i++) {
		if (!ops[1 + i].result)
			ops[total++] = block_op(volume, PMKV_OP_ERASE, i);
		else if (ops[1 + i].result != -ENOENT)
			rc = store_result(volume, ops[1 + i].result);
	}
	return rc || total == 1 ? rc : lease_run(volume, ops, total);
}

static int keys_flush(struct volume *volume)
{
	size_t count = volume->pending.count;

	volume->pending.count = 0;
	if (!count)
		return 0;
	if (volume->pending.opcode == PMKV_OP_GET)
		return flush_reads(volume, count);
	if (volume->pending.opcode == PMKV_OP_PUT)
		return flush_writes(volume, count);
	return lease_keep(volume) ?: flush_erases(volume, count);
}

static int put_off(struct volume *volume, uint32_t opcode, uint64_t address, uint64_t count,
		   const uint8_t *blocks)
{
	struct pending *pending = &volume->pending;
	size_t room = opcode == PMKV_OP_ERASE ? PMKV_ATOMIC_OPS_MAX - 1 : BATCH_BLOCKS;

	for (uint64_t i = 0; i < count; i++) {
		int rc = pending->opcode != opcode || pending->count == room ? keys_flush(volume)
									     : 0;

		if (rc)
			return rc;
		pending->opcode = opcode;
		pending->keys[pending->count] =
			(struct block_key){ part_key(volume, PART_BLOCK), address + i };
		pending->blocks[pending->count++] = blocks ? blocks + i * VOLUME_BLOCK : NULL;
	}
	return 0;
}

static int keys_read(struct volume *volume, uint64_t address, uint64_t count, uint8_t *blocks)
{
	return put_off(volume, PMKV_OP_GET, address, count, blocks);
}

static int keys_write(struct volume *volume, uint64_t address, uint64_t count,
		      const uint8_t *blocks)
{
	return put_off(volume, PMKV_OP_PUT, address, count, blocks);
}

static int keys_trim(struct volume *volume, uint64_t address, uint64_t count)
{
	return put_off(volume, PMKV_OP_ERASE, address, count, NULL);
}

static int list_key(const struct pmkv_entry *entry, void *arg)
{
	struct listing *listing = arg;
	struct block_key key;

	if (entry->key_len != sizeof(key))
		return 0;
	memcpy(&key, entry->key, sizeof(key));
	listing->rc = listing->visit(key.address, 1, key.address, listing->arg);
	return listing->rc;
}

/* Not pmkv_find(), whose ordered index would slow every later write. */
static int keys_list(struct volume *volume, map_visit_fn *visit, void *arg)
{
	struct part_key prefix = part_key(volume, PART_BLOCK);
	struct pmkv_query query = {
		.size = sizeof(query),
		.match = PMKV_MATCH_PREFIX,
		.pattern = &prefix,
		.pattern_len = sizeof(prefix),
	};
	struct listing listing = { visit, arg, 0 };
	int rc = pmkv_iterate(volume->pool, &query, list_key, &listing);

	return listing.rc ?: store_result(volume, rc);
}

const struct shelf key_shelf = {
	.read = keys_read,
	.write = keys_write,
	.trim = keys_trim,
	.flush = keys_flush,
	.list = keys_list,
};
