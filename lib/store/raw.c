// SPDX-License-Identifier: BSD-3-Clause
/* Raw values: making them, from nothing or from other values. */
#include "store/raw.h"

#include "store/entry.h"
#include "store/internal.h"

#define SLICE_BYTES (4 * BLOCK_BYTES)

struct store_layout store_layout(const struct store *store)
{
	return (struct store_layout){
		.pool_bytes = store->chunks * CHUNK_BYTES,
		.index_end = store->index_end,
		.changes = store->splits + store->merges,
	};
}

int raw_reserve(struct store *store, uint32_t len, struct store_extent *extent)
{
	if (!extent_alloc(store, len, true, extent))
		return 0;
	/* What is staged may be giving up the very space that is needed. */
	store_publish(store);
	return extent_alloc(store, len, true, extent);
}

int store_raw_detach(struct store *store, const void *bytes, uint32_t len,
		     struct store_extent *extent)
{
	int rc = raw_reserve(store, len, extent);

	while (!rc && extent->sealed < len)
		extent_append(store, extent, (const uint8_t *)bytes + extent->sealed, 0);
	return rc;
}

bool store_raw_fits(const struct store_extent *extent)
{
	return extent->len > HEAP_SLOT_MAX;
}

int raw_put(struct store *store, struct store_op *op, const struct store_extent *extent)
{
	struct store_op put = *op;
	int rc;

	put.opcode = PMKV_OP_PUT;
	put.extent = extent;
	rc = store_apply(store, &put);
	op->version = put.version;
	return rc;
}

int store_raw_put(struct store *store, struct store_op *op)
{
	struct store_extent extent;
	int rc = store_raw_detach(store, op->value, op->value_len, &extent);

	if (rc)
		return rc;
	rc = raw_put(store, op, &extent);
	if (rc)
		store_cancel(store, &extent);
	return rc;
}

/* Gives a key a new entry, for a value that stays where it is and is raw. */
int raw_renew(struct store *store, struct store_op *op, const struct store_item *item)
{
	struct store_extent extent = {
		.data = (uint8_t *)item->value,
		.len = item->value_len,
		.sealed = item->value_len,
		.raw = true,
	};

	return raw_put(store, op, &extent);
}

/* Fills a slice of the draft with as much of @old as there is, and then with zeros. */
static int draft_fill(struct store *store, const struct blocks *old, struct store_extent *extent)
{
	uint64_t end = MIN(extent->len, (uint64_t)extent->sealed + SLICE_BYTES);

	while (extent->sealed < end) {
		uint32_t len = MIN(extent->len - extent->sealed, BLOCK_BYTES);
		uint32_t kept = MIN(len, old->len - MIN(old->len, extent->sealed));
		int rc = value_read(store, old, extent->sealed, kept, store->block);

		if (rc)
			return rc;
		memset(store->block + kept, 0, len - kept);
		extent_append(store, extent, store->block, 0);
	}
	return extent->sealed < extent->len ? -EINPROGRESS : 0;
}

/* A draft is of one version; another client may have replaced that since. */
static void draft_follow(struct store *store, struct store_draft *draft, uint64_t version)
{
	if (draft->base_version != version)
		store_draft_cancel(store, draft);
	draft->base_version = version;
}

/* Puts a raw value of @len bytes that starts as @old does, or is all zeros if that is NULL. */
static int raw_draft(struct store *store, struct store_op *op, const struct store_item *old,
		     uint32_t len, struct store_draft *draft)
{
	struct blocks from = old ? item_blocks(old) : (struct blocks){ 0 };
	uint8_t small[PAYLOAD_BYTES];
	int rc = 0;

	/* Reserving can publish, which moves buckets. */
	if (old && store_item_in_index(old))
		from.data = memcpy(small, old->value, old->value_len);
	draft_follow(store, draft, old ? old->version : 0);
	/* Only a forged entry has another length under the same version. */
	if (draft->extent.data && draft->extent.len != len)
		return store_damage(store, "an entry has changed by itself", draft->extent.data);
	if (!draft->extent.data)
		rc = raw_reserve(store, len, &draft->extent);
	rc = rc ?: draft_fill(store, &from, &draft->extent);
	rc = rc ?: raw_put(store, op, &draft->extent);
	if (!rc)
		draft->extent.data = NULL;
	return rc;
}

/* Ends a call that took a draft, and finds what it made. */
static int raw_finish(struct store *store, const struct store_key *key, int rc,
		      struct store_draft *draft, struct store_item *item)
{
	if (rc != -EINPROGRESS)
		store_draft_cancel(store, draft);
	return rc ?: store_lookup(store, key, item);
}

/* Damage must show now: afterwards there is no checksum to show it. */
static int verify_slice(struct store *store, const struct store_item *item,
			struct store_draft *draft)
{
	struct blocks value = item_blocks(item);
	uint32_t len;

	draft_follow(store, draft, item->version);
	len = MIN(value.len - MIN(value.len, draft->verified), SLICE_BYTES);
	if (value_read(store, &value, draft->verified, len, NULL))
		return -EUCLEAN;
	draft->verified += len;
	return draft->verified < value.len ? -EINPROGRESS : 0;
}

bool store_item_in_index(const struct store_item *item)
{
	return !(item->shape & SHAPE_VALUE_OUT);
}

bool store_raw_ready(const struct store *store, const struct store_item *item)
{
	return item->raw && !value_pinned(store, item) && !snapshots_need(store, item);
}

int store_raw_open(struct store *store, const struct store_key *key, struct store_draft *draft,
		   struct store_item *item)
{
	struct store_op op = { .key = *key };
	int rc = store_lookup(store, key, item) ?: snapshots_save(store, item);

	if (rc || store_raw_ready(store, item)) {
		store_draft_cancel(store, draft);
		return rc;
	}
	op.owner = item->owner;
	/* A slot may be misaligned, and a pin's reader must not see the plugin's writes. */
	if (item->value_len <= HEAP_SLOT_MAX || value_pinned(store, item))
		rc = raw_draft(store, &op, item, item->value_len, draft);
	else
		rc = verify_slice(store, item, draft) ?: raw_renew(store, &op, item);
	return raw_finish(store, key, rc, draft, item);
}

int store_raw_create(struct store *store, const struct store_key *key, uint32_t len,
		     struct store_draft *draft, struct store_item *item)
{
	struct store_op op = { .key = *key };
	int rc = store_lookup(store, key, item);

	rc = rc == -ENOENT ? raw_draft(store, &op, NULL, len, draft) : rc ?: -EEXIST;
	return raw_finish(store, key, rc, draft, item);
}

int store_raw_resize(struct store *store, const struct store_key *key, uint32_t len,
		     struct store_draft *draft, struct store_item *item)
{
	struct store_op op = { .key = *key };
	int rc = store_lookup(store, key, item);

	if (!rc) {
		op.owner = item->owner;
		rc = raw_draft(store, &op, item, len, draft);
	}
	return raw_finish(store, key, rc, draft, item);
}

int store_raw_touch(struct store *store, const struct store_key *key, uint64_t *version)
{
	struct store_op op = { .key = *key };
	struct store_item item;
	int rc = store_lookup(store, key, &item);

	if (rc || !item.raw)
		return rc ?: failure(&store->err, -EINVAL, "the value is not raw");
	op.owner = item.owner;
	rc = raw_renew(store, &op, &item);
	*version = op.version;
	return rc;
}
