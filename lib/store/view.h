/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A view lets another thread or process read a pool's mapping while its store
 * goes on. It is a small volatile file that only the store writes.
 *
 * The store counts its commits. Before it changes a segment, it stamps it with
 * the next commit's number; once a commit is durable, it settles that number.
 * What a reader found is true if the stamp was settled before, and is the same after.
 */
#ifndef STORE_VIEW_H
#define STORE_VIEW_H

#include <stdatomic.h>

#include "store/format.h"
#include "store/store.h"

/* It covers the structs below, and the format of the pool. */
#define VIEW_VERSION 1U

struct view_slot {
	_Atomic uint64_t stamp;
	_Atomic uint64_t use; /* segment_use() while the chunk is a segment that may be read */
};

/* A slot for each chunk follows, and then the directory. That is only a hint to the slot. */
struct view_head {
	uint32_t version;
	uint32_t depth_max;
	uint64_t chunks;
	uint64_t seed;
	_Atomic uint32_t depth;
	_Atomic uint32_t closed; /* the store no longer keeps it true */
	_Alignas(2 * LINE_BYTES) _Atomic uint64_t settled;
};
static_assert(sizeof(struct view_head) == 128 + 128, "the view's layout changed");

static inline struct view_slot *view_slots(const struct view_head *head)
{
	return (void *)(head + 1);
}

static inline _Atomic uint32_t *view_directory(const struct view_head *head, uint64_t chunks)
{
	return (void *)(view_slots(head) + chunks);
}

static inline uint64_t view_bytes(uint64_t chunks, uint32_t depth_max)
{
	return sizeof(struct view_head) + chunks * sizeof(struct view_slot) +
	       BIT(depth_max) * sizeof(uint32_t);
}

/* The reader's side. */
struct view {
	const struct view_head *head;
	const _Atomic uint32_t *directory;
	const uint8_t *base;
	uint64_t chunks;
	uint64_t seed;
	uint32_t depth_max;
};

/* A lookup that is not yet known to be true. */
struct sighting {
	const struct view_slot *slot;
	uint64_t stamp;
	struct store_item item;
	struct bucket entry; /* a copy, so that what was checked stays so */
};

/* @head has @head_bytes, and the pool at @base has @pool_bytes. False for an unknown layout. */
bool view_attach(struct view *view, const void *head, uint64_t head_bytes, const uint8_t *base,
		 uint64_t pool_bytes);

/* Hashes a key and starts to fetch its home. Unless it is @alone, the second call follows. */
struct store_key view_key(const struct view *view, const void *data, uint32_t len, bool alone);
void view_prefetch(const struct view *view, uint64_t hash);

/* 0 or -ENOENT, if view_held() agrees afterwards; or -EAGAIN for any doubt: ask the store. */
int view_lookup(const struct view *view, const struct store_key *key, struct sighting *sighting);

/* Copies part of the value. False if it fails its checksum. */
bool view_read(const struct sighting *sighting, uint32_t offset, uint32_t len, void *buf);

static inline bool view_closed(const struct view *view)
{
	return atomic_load_explicit(&view->head->closed, memory_order_relaxed);
}

/* Whether all that was read since the lookup was current and durable. */
static inline bool view_held(const struct view *view, const struct sighting *sighting)
{
	/* Orders the reads of the pool before the second look at the stamp. */
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(&sighting->slot->stamp, memory_order_relaxed) ==
		       sighting->stamp &&
	       !view_closed(view);
}

#endif
