// SPDX-License-Identifier: BSD-3-Clause
/* The store's side of its view: keeping it true. */
#include "base/shared.h"
#include "store/internal.h"

void stamps_show(struct store *store, uint32_t chunk, bool shown)
{
	const struct segment *segment = &store->segments[chunk];

	if (!store->view)
		return;
	/* An inherited segment may hold words that a power cut would take back. */
	shown &= segment->state == SEGMENT_READY || !store->media->inherited;
	stamps_touch(store, chunk);
	/* Release: a reader that sees the new use does not then see the old stamp. */
	atomic_store_explicit(&view_slots(store->view)[chunk].use,
			      shown ? segment_use(segment->depth, segment->prefix) : 0,
			      memory_order_release);
	/* Orders the stamp before the chunk's reuse, even by non-temporal stores. */
	if (!shown)
		atomic_thread_fence(memory_order_seq_cst);
}

void stamps_directory(struct store *store, uint64_t first, uint64_t count)
{
	struct view_head *head = store->view;
	_Atomic uint32_t *directory;

	if (!head)
		return;
	if (store->view_depth != store->depth) {
		store->view_depth = store->depth;
		first = 0;
		count = BIT(store->depth);
	}
	directory = view_directory(head, store->chunks);
	for (uint64_t i = first; i < first + count; i++)
		atomic_store_explicit(&directory[i], store->directory[i], memory_order_relaxed);
	if (!first)
		atomic_store_explicit(&head->depth, store->depth, memory_order_relaxed);
}

void store_view_close(struct store *store)
{
	if (!store->view)
		return;
	/* Ordered before the changes that will go unstamped. */
	atomic_store(&store->view->closed, 1);
	shared_free(&store->view_file);
	store->view = NULL;
}

int store_view_open(struct store *store)
{
	uint32_t depth_max = depth_limit(store->chunks);
	uint64_t hash = 0;
	int rc;

	if (store->view)
		return store->view_file.fd;
	rc = shared_create(&store->view_file, "pmkv-view", view_bytes(store->chunks, depth_max),
			   false);
	if (rc)
		return failure(&store->err, rc, "cannot make its view: %s", strerror(-rc));
	store->view = store->view_file.addr;
	store->view->version = VIEW_VERSION;
	store->view->depth_max = depth_max;
	store->view->chunks = store->chunks;
	store->view->seed = store->seed;
	store->settled = 0;

	stamps_directory(store, 0, BIT(store->depth));
	do {
		uint32_t chunk = chunk_of_hash(store, hash);

		if (chunk &&
		    (store->segments[chunk].state == SEGMENT_READY || !store->media->inherited))
			stamps_show(store, chunk, true);
	} while (directory_next(store, &hash));
	return store->view_file.fd;
}

uint64_t store_stamp(struct store *store)
{
	store->commits += store->stamped;
	store->stamped = false;
	return store->commits;
}

void store_settle(struct store *store, uint64_t stamp)
{
	if (!store->view || stamp <= store->settled)
		return;
	store->settled = stamp;
	/* Orders the commit's changes before a reader's use of them. */
	atomic_store_explicit(&store->view->settled, stamp, memory_order_release);
}
