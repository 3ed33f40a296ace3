// SPDX-License-Identifier: BSD-3-Clause
#include "store/audit.h"

#include "store/entry.h"
#include "store/internal.h"

/* Adds an extent to *@held, once each of its chunks is seen to be marked. */
static int audit_extent(struct store *store, uint64_t offset, uint64_t bytes, uint64_t *held)
{
	for (uint64_t chunk = offset / CHUNK_BYTES; chunk * CHUNK_BYTES < offset + bytes; chunk++) {
		uint64_t use;

		if (!word_load(store, &store->table[chunk], &use) || use != CHUNK_HEAP)
			return store_damage(store, "a chunk in use is not marked",
					    &store->table[chunk]);
	}
	*held += heap_footprint(bytes);
	return 0;
}

static int audit_entry(struct store *store, const struct bucket *entry, uint64_t *held)
{
	struct store_item found;
	struct store_item item;
	struct store_key key;

	if (!entry_load(store, entry, &item))
		return store_damage(store, "an entry fails its checksum", entry);
	key = store_key(store, item.key, item.key_len);
	key.allocation = item.allocation;
	if (store_lookup(store, &key, &found) || found.bucket != entry)
		return store_damage(store, "a key is stored twice, or cannot be found", entry);
	if (entry->shape & SHAPE_KEY_OUT && audit_extent(store, entry->key_offset, key.len, held))
		return -EUCLEAN;
	if (!(entry->shape & SHAPE_VALUE_OUT))
		return 0;

	if (!item.raw && store_read(store, &item, NULL))
		return store_damage(store, "a value fails its checksum", item.value);
	return audit_extent(store, entry->value.offset, extent_bytes(item.value_len, item.raw),
			    held);
}

static int audit_segment(struct store *store, uint32_t chunk, struct store_audit *audit,
			 uint64_t *held)
{
	const struct segment *segment = &store->segments[chunk];
	const struct bucket *buckets = buckets_of(store, chunk);
	uint64_t used[ARRAY_SIZE(segment->used)] = { 0 };
	int count = segment_entries(store, chunk, store->entries);

	if (count < 0 || rebuild_segment(store, chunk))
		return -EUCLEAN;
	for (int i = 0; i < count; i++) {
		if (audit_entry(store, store->entries[i], held))
			return -EUCLEAN;
		bit_set(used, (uint64_t)(store->entries[i] - buckets));
		if (store->entries[i]->shape & SHAPE_ALLOCATION)
			audit->allocations++;
		else
			audit->keys++;
	}
	if (count != segment->count || memcmp(used, segment->used, sizeof(used)) != 0)
		return store_damage(store, "a segment's free buckets are miscounted", buckets);
	audit->segments++;
	*held += CHUNK_BYTES;
	return 0;
}

int store_audit(struct store *store, struct store_audit *audit)
{
	uint64_t held = (1 + table_chunks(store->chunks)) * CHUNK_BYTES;
	struct store_usage usage;
	uint64_t hash = 0;
	uint64_t census;

	while (store_usage(store, &usage))
		store_work(store);
	*audit = (struct store_audit){
		.splits = store->splits,
		.merges = store->merges,
		.displacements = store->displacements,
	};
	if (!word_load(store, &store->header->census, &census))
		return store_damage(store, "its census fails its check", &store->header->census);
	do {
		uint32_t chunk = chunk_of_hash(store, hash);

		if (audit_segment(store, chunk, audit, &held))
			return -EUCLEAN;
		census ^= census_tag(chunk);
	} while (directory_next(store, &hash));

	if (census)
		return store_damage(store, "its census is wrong", &store->header->census);
	if (audit->keys != usage.count || audit->allocations != store->allocations ||
	    audit->segments != store->segment_count || held > usage.used_bytes)
		return store_damage(store, "its keys or its space are miscounted", store->base);
	audit->leaked_bytes = usage.used_bytes - held;
	return 0;
}
