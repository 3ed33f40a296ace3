// SPDX-License-Identifier: BSD-3-Clause
#include "churn.h"

static uint32_t random_len(uint64_t *state)
{
	static const uint32_t edges[] = { 0, BLOCK_BYTES, BLOCK_BYTES + 1, RIG_VALUE_MAX };

	if (!random_below(state, 300))
		return edges[random_below(state, ARRAY_SIZE(edges))];
	return (uint32_t)random_below(state, 80);
}

static void scribble(const struct store_item *item, uint64_t *state)
{
	memcpy((void *)item->value, rig_value((uint32_t)random_below(state, 4096)),
	       item->value_len);
}

/* It writes in place, and leaves the version as it is. @key is NULL for the pool. */
static void plugin_call(struct rig *rig, const struct store_key *key, uint64_t *state)
{
	struct store_name name = { key, random_below(state, 4) - 1 };
	struct store_draft draft = { 0 };
	uint32_t len = random_len(state);
	struct store_item item;
	int rc;

	if (!key)
		persist(rig, snapshots_save_own(rig->store));
	else if (persist(rig, store_raw_open(rig->store, key, &draft, &item)))
		return;
	else
		scribble(&item, state);
	rc = persist(rig, store_allocate(rig->store, &name, len, &draft, &item));
	if (rc == -EEXIST && len % 2) {
		assert_int_equal(persist(rig, store_deallocate(rig->store, &name)), 0);
		return;
	}
	assert_int_equal(store_allocation(rig->store, &name, &item), 0);
	scribble(&item, state);
}

void churn(struct rig *rig, uint64_t *state)
{
	uint32_t id = (uint32_t)random_below(state, CHURN_KEYS);
	struct store_key other = rig_key(rig, (uint32_t)random_below(state, CHURN_KEYS));
	struct store_op op = { .key = rig_key(rig, id),
			       .value = other.data,
			       .value_len = other.len };
	struct store_draft draft = { 0 };
	uint64_t choice = random_below(state, 100);

	if (choice < 45) {
		assert_int_equal(rig_put(rig, id, (uint32_t)*state, random_len(state)), 0);
	} else if (choice < 55) {
		rig_erase(rig, id);
	} else if (choice < 62) {
		op.opcode = PMKV_OP_SWAP;
		rig_apply(rig, &op);
	} else if (choice < 70) {
		op.opcode = PMKV_OP_WRITE;
		persist(rig, store_apply_slice(rig->store, &op, &draft, 1));
	} else {
		plugin_call(rig, choice < 99 ? &op.key : NULL, state);
	}
}

uint32_t piece_key(const struct pmkv_piece *piece)
{
	uint32_t id;

	if (!piece->key_len)
		return OWN;
	memcpy(&id, piece->key, sizeof(id));
	assert_in_range(__builtin_bswap32(id), 0, CHURN_KEYS - 1);
	return __builtin_bswap32(id);
}

void digests_add(struct digests *digests, const struct pmkv_piece *piece)
{
	uint64_t head[] = { piece->flags & (PMKV_PIECE_RAW | PMKV_PIECE_ALLOCATION), piece->id,
			    piece->total, piece->offset, hash64(piece->key, piece->key_len, 0) };
	uint64_t *digest = &digests->of[piece_key(piece)];

	*digest = hash64(piece->data, piece->len, hash64(head, sizeof(head), *digest));
}

static void item_digest(struct digests *digests, const struct store_key *key,
			const struct store_item *item, uint64_t id)
{
	struct pmkv_piece piece = {
		.flags = (item->raw ? PMKV_PIECE_RAW : 0) |
			 (item->allocation ? PMKV_PIECE_ALLOCATION : 0),
		.key = key ? key->data : "",
		.key_len = key ? key->len : 0,
		.id = id,
		.total = item->value_len,
	};

	do {
		piece.data = item->value + piece.offset;
		piece.len = MIN(piece.total - piece.offset, PMKV_PIECE_MAX);
		digests_add(digests, &piece);
		piece.offset += piece.len;
	} while (piece.offset < piece.total);
}

void digests_read(struct rig *rig, struct digests *digests)
{
	*digests = (struct digests){ 0 };
	rig_usage(rig);
	for (uint32_t id = 0; id <= OWN; id++) {
		struct store_key key = rig_key(rig, id);
		struct store_name name = { id == OWN ? NULL : &key, 0 };
		struct store_item item;

		if (name.owner && store_lookup(rig->store, &key, &item))
			continue;
		if (name.owner)
			item_digest(digests, &key, &item, 0);
		while (!store_allocation(rig->store, &name, &item)) {
			item_digest(digests, name.owner, &item, name.id);
			if (!++name.id)
				break;
		}
	}
}
