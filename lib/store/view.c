// SPDX-License-Identifier: BSD-3-Clause
/* Reading through a view. The pool may change at any moment, so nothing is used unchecked. */
#include "store/view.h"

#include "store/entry.h"

bool view_attach(struct view *view, const void *head, uint64_t head_bytes, const uint8_t *base,
		 uint64_t pool_bytes)
{
	const struct view_head *theirs = head;

	if (head_bytes < sizeof(*theirs) || theirs->version != VIEW_VERSION)
		return false;
	*view = (struct view){
		.head = head,
		.base = base,
		.chunks = theirs->chunks,
		.seed = theirs->seed,
		.depth_max = theirs->depth_max,
	};
	if (!view->chunks || view->chunks > pool_bytes / CHUNK_BYTES || view->depth_max > 32)
		return false;
	view->directory = view_directory(head, view->chunks);
	return view_bytes(view->chunks, view->depth_max) <= head_bytes;
}

/* Chunk 0 is never a segment. */
static uint32_t chunk_of(const struct view *view, uint64_t hash)
{
	uint32_t depth = atomic_load_explicit(&view->head->depth, memory_order_relaxed);
	uint32_t index = hash_prefix(hash, MIN(depth, view->depth_max));
	uint32_t chunk = atomic_load_explicit(&view->directory[index], memory_order_relaxed);

	return chunk < view->chunks ? chunk : 0;
}

static const struct bucket *buckets_at(const struct view *view, uint32_t chunk)
{
	return (const void *)(view->base + chunk * CHUNK_BYTES);
}

static uint64_t hop_load(const struct bucket *home)
{
	return __atomic_load_n(&home->hop, __ATOMIC_ACQUIRE);
}

struct store_key view_key(const struct view *view, const void *data, uint32_t len, bool alone)
{
	uint64_t hash = key_hash(data, len, view->seed);
	uint32_t chunk = chunk_of(view, hash);

	home_prefetch(buckets_at(view, chunk), hash_home(hash), alone);
	__builtin_prefetch(&view_slots(view->head)[chunk]);
	return (struct store_key){ data, len, false, hash };
}

void view_prefetch(const struct view *view, uint64_t hash)
{
	const struct bucket *buckets = buckets_at(view, chunk_of(view, hash));
	uint32_t home = hash_home(hash);

	for_each_bit(bit, hop_load(&buckets[home]) & SEALED_MASK & ~BIT(0))
		__builtin_prefetch(&buckets[hop_target(home, bit)]);
}

/* Whether the slot is @hash's segment, with no change in it that a crash could take back. */
static bool slot_readable(const struct view *view, struct sighting *sighting, uint64_t hash)
{
	uint64_t use;
	uint32_t depth;

	/* Each orders what the store did before it stored the word, before our reads. */
	sighting->stamp = atomic_load_explicit(&sighting->slot->stamp, memory_order_acquire);
	if (sighting->stamp > atomic_load_explicit(&view->head->settled, memory_order_acquire))
		return false;
	use = atomic_load_explicit(&sighting->slot->use, memory_order_relaxed);
	depth = use >> 8 & 0x1f;
	return use == segment_use(depth, hash_prefix(hash, depth));
}

int view_lookup(const struct view *view, const struct store_key *key, struct sighting *sighting)
{
	uint32_t chunk = chunk_of(view, key->hash);
	const struct bucket *buckets = buckets_at(view, chunk);
	uint32_t home = hash_home(key->hash);
	uint64_t end = view->chunks * CHUNK_BYTES;
	struct store_item *item = &sighting->item;
	struct bucket *entry = &sighting->entry;
	uint64_t word;

	sighting->slot = &view_slots(view->head)[chunk];
	if (unlikely(!slot_readable(view, sighting, key->hash)))
		return -EAGAIN;
	word = hop_load(&buckets[home]);
	if (unlikely(!word_sound(chunk * CHUNK_BYTES + home * sizeof(*buckets), word)))
		return -EAGAIN;

	for_each_bit(bit, word & SEALED_MASK) {
		const struct bucket *bucket = &buckets[hop_target(home, bit)];

		if (bucket->hash != key->hash)
			continue;
		/* A plugin may be changing a raw value, and no stamp would show it. */
		if (unlikely(!entry_copy(entry, bucket, end) || entry->shape & SHAPE_RAW))
			return -EAGAIN;
		entry_unpack(view->base, entry, entry, item);
		/* Only the store can tell a collision from a damaged key. */
		return item->key_len == key->len && !memcmp(item->key, key->data, key->len)
			       ? 0
			       : -EAGAIN;
	}

	/* The key is missing only if no damaged entry could have been it. */
	for_each_bit(bit, word & SEALED_MASK) {
		if (!entry_copy(entry, &buckets[hop_target(home, bit)], end) ||
		    hash_home(entry->hash) != home)
			return -EAGAIN;
	}
	return -ENOENT;
}

bool view_read(const struct sighting *sighting, uint32_t offset, uint32_t len, void *buf)
{
	struct blocks value = item_blocks(&sighting->item);

	if (!value.sums) {
		memcpy(buf, value.data + offset, len);
		return true;
	}
	return !blocks_read(&value, offset, len, buf);
}
