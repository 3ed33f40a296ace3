/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading one bucket's entry, for the store and for the readers of its view. */
#ifndef STORE_ENTRY_H
#define STORE_ENTRY_H

#define XXH_INLINE_ALL /* for short, fixed lengths, a call costs more than the hash */
#include <xxhash.h>

#include "store/format.h"
#include "store/store.h"

static inline uint64_t key_hash(const void *data, uint32_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, len, seed);
}

static inline uint32_t entry_sum(const struct bucket *entry)
{
	return (uint32_t)XXH3_64bits(&entry->version, ENTRY_BYTES - sizeof(entry->sum));
}

static inline uint32_t inline_value_len(const struct bucket *entry)
{
	return entry->shape >> SHAPE_VALUE_SHIFT & SHAPE_VALUE_MASK;
}

static inline uint32_t key_part_len(const struct bucket *entry)
{
	return entry->shape & SHAPE_KEY_OUT ? sizeof(entry->key_offset) : entry_key_len(entry);
}

static inline bool within_heap(uint64_t end, uint64_t offset, uint64_t bytes)
{
	return offset >= CHUNK_BYTES && offset < end && bytes <= end - offset;
}

static inline bool kind_fits(const struct bucket *entry)
{
	uint32_t kind = entry->shape >> SHAPE_KIND_SHIFT << SHAPE_KIND_SHIFT;

	if (!(entry->shape & SHAPE_VALUE_OUT))
		return false;
	if (kind == (SHAPE_RAW | SHAPE_ALLOCATION))
		return key_part_len(entry) == sizeof(struct allocation_key);
	if (kind == (SHAPE_RAW | SHAPE_OWNER))
		return key_part_len(entry) <= KEY_BESIDE_OWNER_MAX && entry->owner;
	return kind == SHAPE_RAW;
}

/* Whether its checksum holds, and all that it points to lies before the offset @end. */
static inline bool entry_fits(const struct bucket *entry, uint64_t end)
{
	uint32_t key_len = entry_key_len(entry);

	if (entry->sum != entry_sum(entry) || !key_len || key_len > PMKV_KEY_MAX)
		return false;
	if (unlikely(entry->shape >> SHAPE_KIND_SHIFT) && !kind_fits(entry))
		return false;
	if (entry->shape & SHAPE_KEY_OUT && !within_heap(end, entry->key_offset, key_len))
		return false;
	if (!(entry->shape & SHAPE_VALUE_OUT))
		return key_part_len(entry) + inline_value_len(entry) <= PAYLOAD_BYTES;
	return key_part_len(entry) <= KEY_BESIDE_REF_MAX && entry->value.len <= PMKV_VALUE_MAX &&
	       !(entry->value.offset % sizeof(uint64_t)) &&
	       within_heap(end, entry->value.offset, value_extent_bytes(entry->value.len));
}

/* As entry_fits(), on a copy, since another process may be changing the pool. */
static inline bool entry_copy(struct bucket *copy, const struct bucket *bucket, uint64_t end)
{
	*copy = *bucket;
	/* Keeps the compiler from reading the pool again in place of the copy. */
	__asm__ volatile("" : "+m"(*copy));
	return entry_fits(copy, end);
}

/* @entry fits the pool at @base. It is @bucket, or a copy of that. */
static inline void entry_unpack(const uint8_t *base, const struct bucket *entry,
				const struct bucket *bucket, struct store_item *item)
{
	item->key = entry->shape & SHAPE_KEY_OUT ? base + entry->key_offset : bucket->payload;
	item->key_len = entry_key_len(entry);
	if (entry->shape & SHAPE_VALUE_OUT) {
		item->value = base + entry->value.offset;
		item->value_len = entry->value.len;
	} else {
		item->value = bucket->payload + key_part_len(entry);
		item->value_len = inline_value_len(entry);
	}
	item->version = entry->version;
	item->raw = entry->shape & SHAPE_RAW;
	item->allocation = entry->shape & SHAPE_ALLOCATION;
	item->shape = entry->shape;
	item->sum = entry->value.sum;
	item->owner = entry->shape & SHAPE_OWNER ? entry->owner : 0;
	item->bucket = bucket;
}

/* A checksum for each block of the value; NULL if the entry's own covers it, or it is raw. */
static inline const uint32_t *item_sums(const struct store_item *item)
{
	if ((item->shape & (SHAPE_VALUE_OUT | SHAPE_RAW)) != SHAPE_VALUE_OUT)
		return NULL;
	if (item->value_len <= BLOCK_BYTES)
		return &item->sum;
	return (const void *)(item->value + sums_offset(item->value_len));
}

static inline struct blocks item_blocks(const struct store_item *item)
{
	return (struct blocks){ item->value, item->value_len, item_sums(item) };
}

#endif
