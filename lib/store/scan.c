// SPDX-License-Identifier: BSD-3-Clause
/* Visiting entries by hash or by key, and keeping the ordered index true. */
#include <stdlib.h>

#include "store/internal.h"
#include "store/ordered.h"

void ordered_drop(struct store *store)
{
	if (store->ordered)
		store->ordered->ops->destroy(store->ordered);
	store->ordered = NULL;
	store->ordered_whole = false;
}

static int ordered_add(struct store *store, const struct bucket *entry)
{
	struct store_item item;

	if (entry_load(store, entry, &item) && !entry_verify_key(store, &item))
		return item.allocation
			       ? 0
			       : store->ordered->ops->add(store->ordered, item.key, item.key_len);
	store->ordered_damage = store_damage(store, "a key fails its checksum", entry);
	return 0;
}

/* @change is being published: the entries that it gives up are still there to read. */
void ordered_note(struct store *store, const struct change *change)
{
	const struct home *home = &change->home;

	for_each_bit(bit, change->stored & ~home->hops) {
		struct store_item item;

		if (entry_load(store, &home->buckets[hop_target(home->index, bit)], &item) &&
		    !item.allocation)
			store->ordered->ops->remove(store->ordered, item.key, item.key_len);
	}
	for_each_bit(bit, home->hops & ~change->stored) {
		/* The pool has outgrown the index: the next search builds a larger one. */
		if (ordered_add(store, &home->buckets[hop_target(home->index, bit)])) {
			ordered_drop(store);
			return;
		}
	}
}

void ordered_build_step(struct store *store)
{
	uint32_t chunk = chunk_of_hash(store, store->ordered_cursor);
	int count = segment_sound_entries(store, chunk, store->entries, &store->ordered_damage);
	int rc = 0;

	for (int i = 0; i < count && !rc; i++)
		rc = ordered_add(store, store->entries[i]);
	if (rc) {
		ordered_drop(store);
		store->ordered_failed = true;
	} else {
		store->ordered_whole = !directory_next(store, &store->ordered_cursor);
	}
}

int store_set_ordered(struct store *store, bool ordered)
{
	bool failed = store->ordered_failed;

	store->ordered_failed = false;
	if (!ordered) {
		ordered_drop(store);
		return 0;
	}
	if (!store->ordered && !failed) {
		store->ordered = rbtree_create(store->chunks * CHUNK_BYTES);
		store->ordered_cursor = 0;
		store->ordered_damage = 0;
	}
	if (!store->ordered)
		return failure(&store->err, -ENOMEM,
			       "out of memory for the ordered index; iterate, which needs none");
	return store->ordered_whole ? 0 : -EAGAIN;
}

static bool skips(const struct store_scan *scan, const void *key, uint32_t len)
{
	return scan->from && key_compare(key, len, scan->from, scan->from_len) < !scan->inclusive;
}

struct walk {
	struct store *store;
	const struct store_scan *scan;
	int rc;
};

static bool walk_key(const void *data, uint32_t len, void *arg)
{
	struct walk *walk = arg;
	struct store_key key = store_key(walk->store, data, len);
	struct store_item item;

	if (skips(walk->scan, data, len))
		return true;
	if (!store_lookup(walk->store, &key, &item))
		return walk->scan->visit(&item, walk->scan->arg);
	walk->rc = store_damage(walk->store, "a key that it lists cannot be read",
				buckets_of(walk->store, chunk_of_hash(walk->store, key.hash)));
	return true;
}

static int scan_by_key(struct store *store, const struct store_scan *scan)
{
	struct walk walk = { store, scan, store_set_ordered(store, true) };

	if (!walk.rc)
		store->ordered->ops->walk(store->ordered, scan->from ?: "",
					  scan->from ? scan->from_len : 0, walk_key, &walk);
	return walk.rc ?: store->ordered_damage;
}

static int entry_compare(const void *left, const void *right, void *store)
{
	const struct bucket *a = *(const struct bucket *const *)left;
	const struct bucket *b = *(const struct bucket *const *)right;
	struct store_item items[2];

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	if (!entry_load(store, a, &items[0]) || !entry_load(store, b, &items[1]))
		return 0;
	/* A scan that resumes after an allocation has seen the key with the same bytes. */
	return key_compare(items[0].key, items[0].key_len, items[1].key, items[1].key_len)
		       ?: items[0].allocation - items[1].allocation;
}

/* Splits and merges keep the order of hashes, so a scan can resume after any key. */
static int scan_by_hash(struct store *store, const struct store_scan *scan)
{
	uint64_t from = scan->from ? store_key(store, scan->from, scan->from_len).hash : 0;
	uint64_t hash = from;
	int rc = 0;

	if (store->phase == REBUILD_SCAN)
		return -EAGAIN;
	do {
		int count = segment_sound_entries(store, chunk_of_hash(store, hash), store->entries,
						  &rc);

		qsort_r(store->entries, (size_t)count, sizeof(void *), entry_compare, store);

		for (int i = 0; i < count; i++) {
			const struct bucket *entry = store->entries[i];
			struct store_item item;

			if (entry->hash < from)
				continue;
			if (!entry_load(store, entry, &item) || entry_verify_key(store, &item))
				rc = -EUCLEAN;
			else if (!(entry->hash == from && skips(scan, item.key, item.key_len)) &&
				 !scan->visit(&item, scan->arg))
				return rc;
		}
	} while (directory_next(store, &hash));
	return rc;
}

int store_scan(struct store *store, const struct store_scan *scan)
{
	store_publish(store);
	return scan->ordered ? scan_by_key(store, scan) : scan_by_hash(store, scan);
}
