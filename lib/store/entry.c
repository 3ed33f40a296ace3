// SPDX-License-Identifier: BSD-3-Clause
/* Reading and checking one bucket's entry. */
#define XXH_INLINE_ALL /* for short, fixed lengths, a call costs more than the hash */
#include <xxhash.h>

#include "store/internal.h"

static uint32_t entry_sum(const struct bucket *entry)
{
	return (uint32_t)XXH3_64bits(&entry->version, ENTRY_BYTES - sizeof(entry->sum));
}

struct store_key store_key(const struct store *store, const void *data, uint32_t len)
{
	return (struct store_key){ data, len, XXH3_64bits_withSeed(data, len, store->seed) };
}

void entry_finish(struct bucket *entry)
{
	entry->sum = entry_sum(entry);
}

static uint32_t inline_value_len(const struct bucket *entry)
{
	return entry->shape >> SHAPE_VALUE_SHIFT & SHAPE_VALUE_MASK;
}

static uint32_t key_part_len(const struct bucket *entry)
{
	return entry->shape & SHAPE_KEY_OUT ? sizeof(entry->key_offset) : entry_key_len(entry);
}

static bool within_pool(const struct store *store, uint64_t offset, uint64_t bytes)
{
	uint64_t end = offset_of(store, store->table);

	return offset >= CHUNK_BYTES && offset < end && bytes <= end - offset;
}

bool entry_sound(const struct store *store, const struct bucket *entry)
{
	uint32_t key_len = entry_key_len(entry);

	if (entry->sum != entry_sum(entry) || entry->shape >> SHAPE_KIND_SHIFT || !key_len ||
	    key_len > PMKV_KEY_MAX)
		return false;
	if (entry->shape & SHAPE_KEY_OUT && !within_pool(store, entry->key_offset, key_len))
		return false;
	if (!(entry->shape & SHAPE_VALUE_OUT))
		return key_part_len(entry) + inline_value_len(entry) <= PAYLOAD_BYTES;
	return key_part_len(entry) <= KEY_BESIDE_REF_MAX && entry->value.len <= PMKV_VALUE_MAX &&
	       within_pool(store, entry->value.offset, value_extent_bytes(entry->value.len));
}

/* @entry is sound. */
void entry_item(const struct store *store, const struct bucket *entry, struct store_item *item)
{
	item->key = entry->shape & SHAPE_KEY_OUT ? store->base + entry->key_offset : entry->payload;
	item->key_len = entry_key_len(entry);
	if (entry->shape & SHAPE_VALUE_OUT) {
		item->value = store->base + entry->value.offset;
		item->value_len = entry->value.len;
	} else {
		item->value = entry->payload + key_part_len(entry);
		item->value_len = inline_value_len(entry);
	}
	item->version = entry->version;
	item->bucket = entry;
}

/* A key out of line has its hash for a checksum. */
int entry_verify_key(struct store *store, const struct store_item *item)
{
	const struct bucket *entry = item->bucket;

	if (entry->shape & SHAPE_KEY_OUT &&
	    store_key(store, item->key, item->key_len).hash != entry->hash)
		return store_damage(store, "a key fails its checksum", item->key);
	return 0;
}
