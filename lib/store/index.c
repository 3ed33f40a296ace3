// SPDX-License-Identifier: BSD-3-Clause
/* The hopscotch index within one segment: finding a key, and finding it a bucket. */
#include "store/internal.h"

void store_prefetch_home(const struct store *store, uint64_t hash, bool alone)
{
	uint32_t chunk = chunk_of_hash(store, hash);

	home_prefetch(buckets_of(store, chunk), hash_home(hash), alone);
	__builtin_prefetch(&store->segments[chunk].used[hash_home(hash) / 64]);
	__builtin_prefetch(&store->segments[chunk]);
}

void store_prefetch_entries(const struct store *store, uint64_t hash, bool write)
{
	uint32_t chunk = chunk_of_hash(store, hash);
	const struct bucket *buckets = buckets_of(store, chunk);
	uint32_t home = hash_home(hash);
	int hop;

	for_each_bit(bit, buckets[home].hop & SEALED_MASK & ~BIT(0))
		__builtin_prefetch(&buckets[hop_target(home, bit)]);
	if (!write)
		return;
	hop = index_free_hop(store->segments[chunk].used, home);
	if (hop > 0)
		__builtin_prefetch(&buckets[hop_target(home, (uint64_t)hop)], 1);
}

/* A segment that the rebuild has not reached. */
static int home_prepare(struct store *store, uint32_t chunk, bool write, const struct home *home)
{
	if (write)
		return rebuild_segment(store, chunk);
	if (store->media->inherited) {
		/* The word is about to be believed, so a power cut must not take it back. */
		media_adopt(store->media, &home->buckets[home->index].hop, sizeof(uint64_t));
		media_fence(store->media);
	}
	return 0;
}

int index_home(struct store *store, uint64_t hash, bool write, struct home *home)
{
	uint32_t chunk = chunk_of_hash(store, hash);
	const struct bucket *bucket;
	const struct change *change;

	if (unlikely(!chunk))
		return store_damage(store, "part of its index is lost", store->table);
	home->segment = &store->segments[chunk];
	home->buckets = buckets_of(store, chunk);
	home->index = hash_home(hash);
	bucket = &home->buckets[home->index];

	if (unlikely(store->phase == REBUILD_SCAN || store->damaged) &&
	    home->segment->state != SEGMENT_READY) {
		int rc = home_prepare(store, chunk, write, home);

		if (rc)
			return rc;
	}

	change = store->batch.change_count ? batch_find(store, bucket) : NULL;
	if (change)
		home->hops = change->home.hops;
	else if (unlikely(!word_load(store, &bucket->hop, &home->hops)))
		return store_damage(store, "a hop word fails its check", bucket);
	return 0;
}

/* Returns the hop bit of @key's entry, or -errno. */
int index_find(struct store *store, const struct home *home, const struct store_key *key,
	       struct store_item *item)
{
	for_each_bit(bit, home->hops) {
		const struct bucket *entry = &home->buckets[hop_target(home->index, bit)];

		if (entry->hash != key->hash || unlikely(!entry_load(store, entry, item)))
			continue;
		if (item->key_len == key->len && item->allocation == key->allocation &&
		    !memcmp(item->key, key->data, key->len))
			return (int)bit;
		if (entry_verify_key(store, item))
			return -EUCLEAN;
	}

	/* The key is missing only if no damaged entry could have been it. */
	for_each_bit(bit, home->hops) {
		const struct bucket *entry = &home->buckets[hop_target(home->index, bit)];

		if (unlikely(!entry_sound(store, entry) || hash_home(entry->hash) != home->index))
			return store_damage(store, "an entry fails its checksum", entry);
	}
	return -ENOENT;
}

int store_lookup(struct store *store, const struct store_key *key, struct store_item *item)
{
	struct home home;
	int rc = index_home(store, key->hash, false, &home) ?: index_find(store, &home, key, item);

	return MIN(rc, 0);
}

/* The first hop bit of @home whose bucket is free, or -1. */
int index_free_hop(const uint64_t *used, uint32_t home)
{
	for (uint32_t bit = 0; bit < HOP_BITS; bit++) {
		if (!bit_test(used, hop_target(home, bit)))
			return (int)bit;
	}
	return -1;
}

/* Fills a free bucket. Its own hop word belongs to another home, and is left alone. */
void index_write(struct store *store, const struct home *home, int hop, const struct bucket *entry)
{
	uint32_t target = hop_target(home->index, (uint64_t)hop);
	struct bucket *bucket = &home->buckets[target];

	memcpy(&bucket->version, &entry->version, ENTRY_BYTES);
	media_flush(store->media, &bucket->version, ENTRY_BYTES);
	bit_set(home->segment->used, target);
	home->segment->count++;
}

/* Moves the entry in bucket @from to another bucket of its own home, if there is one. */
static bool displace(struct store *store, const struct home *near, uint32_t from)
{
	const struct bucket *entry = &near->buckets[from];
	struct home home;
	int hop;

	if (!entry_sound(store, entry) || index_home(store, entry->hash, true, &home) ||
	    home.buckets != near->buckets)
		return false;
	hop = index_free_hop(home.segment->used, home.index);
	if (hop < 0)
		return false;

	for_each_bit(bit, home.hops) {
		if (hop_target(home.index, bit) != from)
			continue;
		index_write(store, &home, hop, entry);
		batch_stage(store, &home, (home.hops & ~BIT(bit)) | BIT(hop), false);
		store_publish(store);
		store->displacements++;
		return true;
	}
	return false;
}

/* Nothing is staged, and a put of @hash found no bucket. */
int index_make_room(struct store *store, uint64_t hash)
{
	struct home home;
	int rc = index_home(store, hash, true, &home);

	if (rc)
		return rc;
	if (index_free_hop(home.segment->used, home.index) < 0) {
		for (uint32_t bit = 0; bit < HOP_BITS; bit++) {
			if (displace(store, &home, hop_target(home.index, bit)))
				return 0;
		}
	}
	return segment_split(store, hash);
}
