// SPDX-License-Identifier: BSD-3-Clause
/* Put, erase, stat and swap, alone or as an atomic batch. */
#include "store/internal.h"

/* More changes than this gain nothing from sharing a fence. */
#define SHARED_FENCE_CHANGES 128U

/* A key's place in the index, and its entry if it has one. */
struct target {
	struct home home;
	int hop; /* -ENOENT if it has none */
	struct store_item item;
};

/* A value to store: bytes, or an extent that holds them already. */
struct source {
	const void *bytes;
	struct value_ref ref; /* its offset is 0 for bytes */
	bool kept;	      /* the old value lives on, under this key or another */
	bool raw;
	uint64_t owner;
};

static int target_find(struct store *store, const struct store_key *key, bool write,
		       struct target *target)
{
	int rc = index_home(store, key->hash, write, &target->home);

	if (rc)
		return rc;
	target->hop = index_find(store, &target->home, key, &target->item);
	if (unlikely(!LIST_EMPTY(&store->snapshots)) && write && target->hop >= 0)
		return snapshots_save(store, &target->item);
	return target->hop >= 0 || target->hop == -ENOENT ? 0 : target->hop;
}

static int conditions_hold(struct store_op *op, const struct target *target)
{
	if (target->hop < 0) {
		op->version = 0;
		return op->opcode == PMKV_OP_PUT && !(op->flags & PMKV_IF_VERSION) ? 0 : -ENOENT;
	}
	op->version = target->item.version;
	if (op->flags & PMKV_EXCL)
		return -EEXIST;
	return op->flags & PMKV_IF_VERSION && op->expected != op->version ? -ECANCELED : 0;
}

/*
 * Returns the home's hops without the target's entry, whose extents the batch will
 * free. @heir is what takes its place, or NULL.
 */
static uint64_t target_remove(struct store *store, const struct target *target,
			      const struct source *heir)
{
	const struct store_item *item = &target->item;

	assert(target->hop >= 0);
	if (item->shape & SHAPE_KEY_OUT)
		batch_give_up(store, offset_of(store, item->key), item->key_len);
	if (item->shape & SHAPE_VALUE_OUT && !(heir && heir->kept)) {
		batch_give_up(store, offset_of(store, item->value),
			      extent_bytes(item->value_len, item->raw));
		if (unlikely(item->owner) && !(heir && heir->owner == item->owner))
			store->batch.orphaned[store->batch.orphaned_count++] = item->owner;
	}
	return target->home.hops & ~BIT(target->hop);
}

static uint32_t raw_shape(const struct store_key *key, const struct source *source)
{
	uint32_t inline_max = source->owner ? KEY_BESIDE_OWNER_MAX : KEY_BESIDE_REF_MAX;

	return key->len | (key->len > inline_max ? SHAPE_KEY_OUT : 0) | SHAPE_VALUE_OUT |
	       SHAPE_RAW | (source->owner ? SHAPE_OWNER : 0) |
	       (key->allocation ? SHAPE_ALLOCATION : 0);
}

static uint32_t shape_for(uint32_t key_len, const struct source *source)
{
	uint32_t value_len = source->ref.len;
	uint32_t key_out = key_len > KEY_BESIDE_REF_MAX ? SHAPE_KEY_OUT : 0;

	if (source->ref.offset || value_len >= PAYLOAD_BYTES)
		return key_len | key_out | SHAPE_VALUE_OUT;
	if (key_len + value_len <= PAYLOAD_BYTES)
		return key_len | value_len << SHAPE_VALUE_SHIFT;
	if (key_out && sizeof(uint64_t) + value_len <= PAYLOAD_BYTES)
		return key_len | key_out | value_len << SHAPE_VALUE_SHIFT;
	return key_len | key_out | SHAPE_VALUE_OUT;
}

/* Fills a zeroed entry's shape and payload, and writes whatever does not fit there. */
static int entry_fill(struct store *store, const struct store_key *key, const struct source *source,
		      struct bucket *entry)
{
	uint32_t key_part = key->len;
	int rc = 0;

	entry->shape = unlikely(source->raw) ? raw_shape(key, source) : shape_for(key->len, source);
	entry->owner = source->owner;
	if (entry->shape & SHAPE_KEY_OUT) {
		rc = batch_alloc(store, key->len, &entry->key_offset);
		if (rc)
			return rc;
		media_copy(store->media, store->base + entry->key_offset, key->data, key->len);
		key_part = sizeof(entry->key_offset);
	} else {
		memcpy(entry->payload, key->data, key->len);
	}

	if (source->ref.offset)
		entry->value = source->ref;
	else if (entry->shape & SHAPE_VALUE_OUT)
		rc = value_write(store, source->bytes, source->ref.len, &entry->value);
	else if (source->bytes)
		memcpy(entry->payload + key_part, source->bytes, source->ref.len);

	if (rc && entry->shape & SHAPE_KEY_OUT)
		batch_unalloc(store, entry->key_offset, key->len);
	return rc;
}

static int put(struct store *store, const struct store_key *key, const struct source *source,
	       const struct target *target, uint64_t *version)
{
	const struct home *home = &target->home;
	struct bucket entry = { .hash = key->hash };
	int hop = index_free_hop(home->segment->used, home->index);
	bool fresh = target->hop < 0;
	uint64_t hops;
	int rc;

	/* Only new keys meet the load limit, so that a full pool can still be overwritten. */
	if (hop < 0 || (fresh && home->segment->count >= SPLIT_ENTRIES))
		return -ENOBUCKET;
	rc = entry_fill(store, key, source, &entry);
	if (rc)
		return rc;
	entry.version =
		unlikely(store->dictated) ? version_dictated(store, key) : version_next(store);
	entry_finish(&entry);
	index_write(store, home, hop, &entry);

	hops = fresh ? home->hops : target_remove(store, target, source);
	batch_stage(store, home, hops | BIT(hop), fresh);
	*version = entry.version;
	return 0;
}

/* @copy keeps an inline value, whose bucket the swap may reuse. */
static struct source source_of(const struct store *store, const struct store_item *item,
			       uint8_t *copy)
{
	if (item->shape & SHAPE_VALUE_OUT)
		return (struct source){ .ref = item_ref(store, item),
					.kept = true,
					.raw = item->raw,
					.owner = item->owner };
	memcpy(copy, item->value, item->value_len);
	return (struct source){ .bytes = copy, .ref.len = item->value_len, .kept = true };
}

/* Only within an atomic batch. On -ENOBUCKET, *@crowded is the hash that found none. */
static int swap(struct store *store, struct store_op *op, const struct target *target,
		uint64_t *crowded)
{
	struct store_key other_key = store_key(store, op->value, op->value_len);
	uint8_t copies[2][PAYLOAD_BYTES];
	struct source sources[2];
	struct target other;
	uint64_t other_version;
	int rc = target_find(store, &other_key, true, &other);

	if (rc || other.hop < 0)
		return rc ?: -ENOENT;
	if (other.item.bucket == target->item.bucket)
		return 0;
	sources[0] = source_of(store, &other.item, copies[0]);
	sources[1] = source_of(store, &target->item, copies[1]);

	rc = put(store, &op->key, &sources[0], target, &op->version);
	if (rc)
		return rc;
	*crowded = other_key.hash;
	/* The two may share a home, whose hops have just changed. */
	return target_find(store, &other_key, true, &other)
		       ?: put(store, &other_key, &sources[1], &other, &other_version);
}

static int stage(struct store *store, struct store_op *op, uint64_t *crowded)
{
	struct source source = { .bytes = op->value, .ref.len = op->value_len };
	struct target target;
	int rc = target_find(store, &op->key, op->opcode != PMKV_OP_STAT, &target)
			 ?: conditions_hold(op, &target);

	*crowded = op->key.hash;
	if (rc)
		return rc;

	switch (op->opcode) {
	case PMKV_OP_PUT:
		if (op->extent) {
			source.ref = value_of_extent(store, op->extent);
			source.kept = target.hop >= 0 && target.item.value == op->extent->data;
			source.raw = op->extent->raw;
			source.owner = op->owner;
		}
		return put(store, &op->key, &source, &target, &op->version);
	case PMKV_OP_ERASE:
		batch_stage(store, &target.home, target_remove(store, &target, NULL), true);
		op->version = 0;
		return 0;
	case PMKV_OP_SWAP:
		return swap(store, op, &target, crowded);
	default:
		op->value_len = target.item.value_len;
		return 0;
	}
}

int store_apply(struct store *store, struct store_op *op)
{
	const struct batch *batch = &store->batch;
	uint64_t crowded;
	size_t failed;

	if (op->opcode == PMKV_OP_SWAP)
		return store_apply_atomic(store, op, 1, &failed);
	if (batch->change_count >= SHARED_FENCE_CHANGES ||
	    batch->given_count + OP_EXTENTS > BATCH_EXTENTS)
		store_publish(store);

	for (;;) {
		int rc = stage(store, op, &crowded);

		if (rc != -ENOBUCKET && rc != -ENOSPC)
			return rc;
		if (batch->change_count) {
			/* That frees the buckets and extents that were given up. */
			store_publish(store);
			continue;
		}
		if (rc == -ENOBUCKET)
			rc = index_make_room(store, crowded);
		if (rc)
			return rc;
	}
}

int store_apply_atomic(struct store *store, struct store_op *ops, size_t count, size_t *failed)
{
	int rc = 0;

	assert(count <= PMKV_ATOMIC_OPS_MAX);
	store_publish(store);

	for (size_t tries = 0; !rc; tries++) {
		uint64_t crowded = 0;

		store->batch.atomic = true;
		for (size_t i = 0; i < count && !rc; i++) {
			*failed = i;
			rc = stage(store, &ops[i], &crowded);
		}
		if (!rc) {
			store_publish(store);
			return 0;
		}
		/* The index cannot change under a batch: make room, then start again. */
		batch_abort(store);
		if (rc != -ENOBUCKET)
			break;
		/* Two puts can go on moving entries into each other's way; a split ends that. */
		rc = tries > count ? segment_split(store, crowded)
				   : index_make_room(store, crowded);
	}
	return rc;
}

/* Stages, as an atomic batch of its own, a new version of a key whose value stays in place. */
int apply_renew(struct store *store, struct store_op *op, const struct store_item *item,
		uint32_t sum)
{
	struct source source = {
		.ref = item_ref(store, item), .kept = true, .raw = item->raw, .owner = item->owner
	};
	struct target target;
	int rc;

	source.ref.sum = sum;
	store_publish(store);
	do {
		rc = target_find(store, &op->key, true, &target)
			     ?: put(store, &op->key, &source, &target, &op->version);
		if (rc != -ENOBUCKET) {
			store->batch.atomic = !rc;
			return rc;
		}
		rc = index_make_room(store, op->key.hash);
	} while (!rc);
	return rc;
}
