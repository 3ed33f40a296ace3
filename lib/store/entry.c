// SPDX-License-Identifier: BSD-3-Clause
/* Reading and checking one bucket's entry. */
#include "store/entry.h"

#include "store/internal.h"

struct store_key store_key(const struct store *store, const void *data, uint32_t len)
{
	return (struct store_key){ data, len, false, key_hash(data, len, store->seed) };
}

void entry_finish(struct bucket *entry)
{
	entry->sum = entry_sum(entry);
}

bool entry_sound(const struct store *store, const struct bucket *entry)
{
	return entry_fits(entry, offset_of(store, store->table));
}

/* Whether the entry is sound. It works on a copy: a plugin may be scribbling on the pool. */
bool entry_load(const struct store *store, const struct bucket *bucket, struct store_item *item)
{
	struct bucket entry;

	if (unlikely(!entry_copy(&entry, bucket, offset_of(store, store->table))))
		return false;
	entry_unpack(store->base, &entry, bucket, item);
	return true;
}

/* A key out of line has its hash for a checksum. */
int entry_verify_key(struct store *store, const struct store_item *item)
{
	const struct bucket *entry = item->bucket;

	if (item->shape & SHAPE_KEY_OUT &&
	    store_key(store, item->key, item->key_len).hash != entry->hash)
		return store_damage(store, "a key fails its checksum", item->key);
	return 0;
}
