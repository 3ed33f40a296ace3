// SPDX-License-Identifier: BSD-3-Clause
/*
 * Recreating a key from its pieces. Its allocations are stored first, under an
 * owner that no entry is, so a crash sweeps them away; one put then makes all count.
 */
#include "store/internal.h"
#include "store/raw.h"
#include "store/snapshot.h"

#define KNOWN_FLAGS (PMKV_PIECE_RAW | PMKV_PIECE_ALLOCATION | PMKV_PIECE_LAST)

void restore_cancel(struct store *store, struct restore *restore)
{
	if (restore->value.data)
		store_cancel(store, &restore->value);
	if (restore->allocation.data)
		store_cancel(store, &restore->allocation);
	if (restore->owner)
		owners_orphan(store, restore->owner);
	*restore = (struct restore){ 0 };
}

static bool ends_part(const struct pmkv_piece *piece)
{
	return piece->offset + piece->len == piece->total;
}

static bool well_formed(const struct pmkv_piece *piece)
{
	bool allocation = piece->flags & PMKV_PIECE_ALLOCATION;

	return !(piece->flags & ~KNOWN_FLAGS) && piece->key_len <= PMKV_KEY_MAX &&
	       (piece->key_len || allocation) && (piece->flags & PMKV_PIECE_RAW || !allocation) &&
	       piece->total <= PMKV_VALUE_MAX && piece->offset < MAX(piece->total, 1) &&
	       piece->len == MIN(piece->total - piece->offset, BLOCK_BYTES) &&
	       (ends_part(piece) || !(piece->flags & PMKV_PIECE_LAST));
}

static bool starts_run(const struct restore *restore, const struct pmkv_piece *piece, uint64_t hash)
{
	if (piece->key_len)
		return !(piece->flags & PMKV_PIECE_ALLOCATION) && !piece->offset;
	return !restore->begun || restore->key_hash != hash;
}

static bool in_order(const struct restore *restore, const struct pmkv_piece *piece, uint64_t hash)
{
	const struct store_extent *value = &restore->value;
	const struct store_extent *part = value;

	if (!restore->begun || restore->key_hash != hash)
		return false;
	if (piece->flags & PMKV_PIECE_ALLOCATION) {
		if (piece->key_len && !(value->raw && value->sealed == value->len))
			return false;
		if (!restore->allocation.data)
			return !piece->offset && (!restore->has_id || piece->id > restore->id);
		if (piece->id != restore->id)
			return false;
		part = &restore->allocation;
	}
	return !part->data || (piece->offset == part->sealed && piece->total == part->len &&
			       part->raw == !!(piece->flags & PMKV_PIECE_RAW));
}

/* Copies the piece's bytes to their place. */
static int append(struct store *store, struct restore *restore, const struct pmkv_piece *piece,
		  uint64_t hash)
{
	bool allocation = piece->flags & PMKV_PIECE_ALLOCATION;
	bool raw = piece->flags & PMKV_PIECE_RAW;
	struct store_extent *part = allocation ? &restore->allocation : &restore->value;
	int rc = 0;

	if (starts_run(restore, piece, hash)) {
		restore_cancel(store, restore);
		if (!piece->key_len && store_has_own_allocations(store))
			return -EEXIST;
		*restore = (struct restore){ .begun = true, .key_hash = hash };
	}
	if (!in_order(restore, piece, hash))
		return failure(&store->err, -EINVAL,
			       "a piece is out of order; give them as they were visited");
	if (!part->data)
		rc = raw ? raw_reserve(store, (uint32_t)piece->total, part)
			 : store_reserve(store, (uint32_t)piece->total, part);
	if (rc)
		return rc;
	if (piece->len)
		extent_append(store, part, piece->data,
			      raw ? 0 : block_sum(piece->data, piece->len));
	restore->appended = true;
	restore->has_id = allocation;
	restore->id = piece->id;
	return 0;
}

static int allocation_store(struct store *store, struct restore *restore, bool owned)
{
	int rc = owned && !restore->owner ? owners_add(store, &restore->owner) : 0;

	rc = rc
		     ?: owners_adopt(store, &(struct allocation_key){ restore->owner, restore->id },
				     &restore->allocation);
	if (!rc)
		restore->allocation = (struct store_extent){ 0 };
	return rc;
}

static int key_store(struct store *store, struct restore *restore, struct store_op *put)
{
	int rc = 0;

	/* The allocations, before the entry that owns them. */
	if (restore->owner)
		store_publish(store);
	put->extent = &restore->value;
	put->owner = restore->owner;
	if (put->key.len)
		rc = store_apply(store, put);
	if (!rc)
		*restore = (struct restore){ 0 };
	return rc;
}

static int take(struct store *store, struct restore *restore, const struct pmkv_piece *piece)
{
	struct store_op put = { .opcode = PMKV_OP_PUT };
	int rc = 0;

	if (!well_formed(piece))
		return failure(&store->err, -EINVAL,
			       "a piece is malformed, or is of a key that was lost or doubtful");
	put.key = store_key(store, piece->key, (uint32_t)piece->key_len);
	/* A short, plain value may belong in its bucket. */
	if (piece->flags == PMKV_PIECE_LAST && !piece->offset) {
		restore_cancel(store, restore);
		put.value = piece->data;
		put.value_len = (uint32_t)piece->len;
		return store_apply(store, &put);
	}
	if (store->phase == REBUILD_SCAN)
		return -EAGAIN;
	if (!restore->appended)
		rc = append(store, restore, piece, put.key.hash);
	if (!rc && restore->allocation.data && ends_part(piece))
		rc = allocation_store(store, restore, piece->key_len);
	if (!rc && piece->flags & PMKV_PIECE_LAST)
		rc = key_store(store, restore, &put);
	return rc;
}

int restore_piece(struct store *store, struct restore *restore, const struct pmkv_piece *piece)
{
	int rc = take(store, restore, piece);

	if (!rc)
		restore->appended = false;
	else if (rc != -EAGAIN)
		restore_cancel(store, restore);
	return rc;
}
