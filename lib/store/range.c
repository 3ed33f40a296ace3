// SPDX-License-Identifier: BSD-3-Clause
/* Writes that are not one short copy: into a range of a value, or of a long value in slices. */
#include "store/entry.h"
#include "store/internal.h"
#include "store/raw.h"

/* A shorter value is cheaper to copy than to patch through the redo log. */
#define PATCH_VALUE_MIN 4096U
#define PATCH_BYTES_MAX (12 * KIB)

/* The patch's words, two more at its ragged ends, two block sums and a hop word. */
static_assert(PATCH_BYTES_MAX / sizeof(uint64_t) + 5 <= REDO_RECORDS, "a patch must fit the log");

/* Fills @buf with the @len bytes from @at that the value would have after @op. */
static int patched_read(struct store *store, const struct blocks *old, const struct store_op *op,
			uint32_t at, uint32_t len, uint8_t *buf)
{
	uint32_t from = MAX(at, op->offset);
	uint32_t to = MIN(at + len, op->offset + op->value_len);
	/* Or a new checksum would vouch for damaged bytes. */
	int rc = value_read(store, old, at, len, buf);

	if (!rc && from < to)
		memcpy(buf + (from - at), (const uint8_t *)op->value + (from - op->offset),
		       to - from);
	return rc;
}

static int write_by_put(struct store *store, struct store_op *op, const struct store_item *item)
{
	struct blocks old = item_blocks(item);
	struct store_op put = {
		.opcode = PMKV_OP_PUT,
		.key = op->key,
		.value = store->block,
		.value_len = item->value_len,
		.owner = item->owner,
	};
	int rc = patched_read(store, &old, op, 0, item->value_len, store->block)
			 ?: item->raw ? store_raw_put(store, &put)
				      : store_apply(store, &put);

	if (!rc)
		op->version = put.version;
	return rc;
}

/* Has the batch change @len bytes at @addr, in whole words. A word may be changed twice. */
static void patch_add(struct store *store, const void *addr, const void *bytes, uint32_t len)
{
	struct redo_record *records = store->header->redo;
	uint32_t *count = &store->batch.patch_count;
	uint64_t start = offset_of(store, addr);

	for (uint64_t at = start; at < start + len;) {
		uint64_t word = at - at % sizeof(uint64_t);
		uint64_t part = MIN(word + sizeof(uint64_t), start + len) - at;

		if (!*count || records[*count - 1].offset != word)
			records[(*count)++] =
				(struct redo_record){ word, *(uint64_t *)(store->base + word) };
		memcpy((uint8_t *)&records[*count - 1].word + (at - word),
		       (const uint8_t *)bytes + (at - start), part);
		at += part;
	}
}

/* The bytes, their blocks' sums and the entry's new version change as one. */
static int write_in_place(struct store *store, struct store_op *op, const struct store_item *item)
{

	struct blocks old = item_blocks(item);
	uint32_t first = op->offset / BLOCK_BYTES;
	uint32_t count = (op->offset + op->value_len - 1) / BLOCK_BYTES - first + 1;
	uint32_t sums[2] = { 0 };
	int rc;

	for (uint32_t i = 0; i < count && old.sums; i++) {
		uint32_t at = (first + i) * BLOCK_BYTES;
		uint32_t len = MIN(old.len - at, BLOCK_BYTES);

		rc = patched_read(store, &old, op, at, len, store->block);
		if (rc)
			return rc;
		sums[i] = block_sum(store->block, len);
	}
	rc = apply_renew(store, op, item, old.len <= BLOCK_BYTES ? sums[0] : 0);
	if (rc)
		return rc;
	patch_add(store, old.data + op->offset, op->value, op->value_len);
	if (old.sums && old.len > BLOCK_BYTES)
		patch_add(store, old.sums + first, sums, count * sizeof(*sums));
	store_publish(store);
	return 0;
}

void store_draft_cancel(struct store *store, struct store_draft *draft)
{
	if (draft->extent.data)
		store_cancel(store, &draft->extent);
	if (draft->base.data)
		store_unpin(store, &draft->base);
	*draft = (struct store_draft){ 0 };
}

static int draft_block(struct store *store, struct store_draft *draft, const struct store_op *op)
{
	struct store_extent *extent = &draft->extent;
	struct blocks old = { draft->base.data, draft->base.len, draft->base.sums };
	uint32_t at = extent->sealed;
	uint32_t len = MIN(extent->len - at, BLOCK_BYTES);
	uint32_t end = op->offset + op->value_len;
	const uint8_t *bytes = store->block;

	if (at + len <= op->offset || at >= end) {
		/* It keeps its sum, so any damage stays evident. */
		extent_append(store, extent, old.data + at,
			      old.sums ? old.sums[at / BLOCK_BYTES] : 0);
		return 0;
	}
	if (at >= op->offset && at + len <= end)
		bytes = (const uint8_t *)op->value + (at - op->offset);
	else if (patched_read(store, &old, op, at, len, store->block))
		return -EUCLEAN;
	extent_append(store, extent, bytes, block_sum(bytes, len));
	return 0;
}

/* Ends a write, or leaves it to the draft with -EINPROGRESS. */
static int write_begin(struct store *store, struct store_op *op, struct store_draft *draft)
{
	const struct store_pin *pin;
	struct store_item item;
	bool pinned = false;
	int rc = store_lookup(store, &op->key, &item);

	op->version = rc ? 0 : item.version;
	if (rc)
		return rc;
	if (op->flags & PMKV_IF_VERSION && op->expected != item.version)
		return -ECANCELED;
	if ((uint64_t)op->offset + op->value_len > item.value_len)
		return failure(&store->err, -ERANGE,
			       "the write would end at byte %" PRIu64
			       ", and the value has %u; put a longer value first",
			       (uint64_t)op->offset + op->value_len, item.value_len);
	op->owner = item.owner;
	if (draft->base.data && draft->base_version == item.version)
		return -EINPROGRESS;
	/* If a draft was begun, another client has replaced the value since. */
	store_draft_cancel(store, draft);

	LIST_FOREACH(pin, &store->pins, link) {
		/* Two drafts of one value would each undo the other's work. */
		if (pin->data == item.value && pin->drafting)
			return -EINPROGRESS;
		pinned |= pin->data == item.value;
	}
	if (item.value_len > PATCH_VALUE_MIN && op->value_len <= PATCH_BYTES_MAX && !pinned)
		return write_in_place(store, op, &item);
	if (item.value_len <= BLOCK_BYTES)
		return write_by_put(store, op, &item);

	store_pin(store, &item, &draft->base);
	draft->base.drafting = true;
	draft->base_version = item.version;
	rc = store_reserve(store, item.value_len, &draft->extent);
	draft->extent.raw = item.raw;
	return rc ?: -EINPROGRESS;
}

static int draft_step(struct store *store, struct store_op *op, struct store_draft *draft,
		      uint32_t max_blocks)
{
	struct store_extent *extent = &draft->extent;
	struct store_op put = *op;
	int rc = -EINPROGRESS;

	if (op->opcode == PMKV_OP_WRITE)
		rc = write_begin(store, op, draft);
	else if (!extent->data)
		rc = store_reserve(store, op->value_len, extent) ?: rc;
	if (rc != -EINPROGRESS || !extent->data)
		return rc;

	if (extent->sealed < extent->len) {
		for (; max_blocks && extent->sealed < extent->len; max_blocks--) {
			if (draft_block(store, draft, op))
				return -EUCLEAN;
		}
		return -EINPROGRESS;
	}
	put.opcode = PMKV_OP_PUT;
	put.extent = extent;
	put.owner = op->owner;
	rc = store_apply(store, &put);
	op->version = put.version;
	if (!rc)
		extent->data = NULL;
	return rc;
}

int store_apply_slice(struct store *store, struct store_op *op, struct store_draft *draft,
		      uint32_t max_blocks)
{
	int rc = draft_step(store, op, draft, max_blocks);

	/* While it waits for the rebuild, it keeps what it has copied. */
	if (rc != -EINPROGRESS && !(rc == -EAGAIN && draft->extent.data))
		store_draft_cancel(store, draft);
	return rc;
}
