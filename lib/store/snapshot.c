// SPDX-License-Identifier: BSD-3-Clause
/*
 * Snapshots. Versions only rise, so a snapshot is the entries no newer than its
 * start. It lists them a segment at a time and reads them where they lie; one that
 * is about to change, or to be handed to a plugin, is first saved in memory.
 */
#include "store/snapshot.h"

#include <stdlib.h>

#include "store/internal.h"
#include "store/raw.h"

/* What one change saves before it lets others have a turn. */
#define SLICE_BYTES (4 * BLOCK_BYTES)

static_assert(PMKV_PIECE_MAX == BLOCK_BYTES, "a piece has one checksum");

struct saved {
	STAILQ_ENTRY(saved) link;
	struct pmkv_piece piece;
	uint8_t bytes[];
};

/* One key's pieces: those that are saved, and then those still in the pool. */
struct run {
	RB_ENTRY(run) tree_link;
	STAILQ_ENTRY(run) link;
	STAILQ_HEAD(, saved) saved;
	uint64_t version;
	struct store_key key; /* empty for the pool's own allocations */
	bool in_value;	      /* these three say where the next piece lies */
	uint64_t id;
	uint32_t offset;
	bool done;
	uint8_t bytes[];
};

struct snapshot {
	LIST_ENTRY(snapshot) link;
	struct store *store;
	struct snapshot_opts opts;
	uint64_t version;
	uint64_t cursor; /* the hash that the listing has reached */
	bool listed;
	bool damaged;
	bool starved; /* it needed more memory than it may have */
	uint64_t memory_bytes;
	struct run *own;
	/* A run that ends ahead of the cursor stays in the tree, so that it is not listed again. */
	RB_HEAD(run_tree, run) runs;
	STAILQ_HEAD(, run) queue;
	uint8_t pattern[];
};

static int run_compare(const struct run *a, const struct run *b)
{
	/* In a replica, the keys of one write share a version. */
	if (a->version == b->version)
		return (a->key.hash > b->key.hash) - (a->key.hash < b->key.hash);
	return a->version > b->version ? 1 : -1;
}

/* NOLINTNEXTLINE: libbsd's code */
RB_GENERATE_INTERNAL(run_tree, run, tree_link, run_compare, __attribute__((unused)) static)

static void *take_memory(struct snapshot *snapshot, size_t bytes)
{
	void *memory = NULL;

	snapshot->memory_bytes += bytes;
	if (snapshot->memory_bytes <= snapshot->opts.memory_bytes)
		memory = malloc(bytes);
	snapshot->starved |= !memory;
	return memory;
}

static void saved_pop(struct snapshot *snapshot, struct run *run)
{
	struct saved *saved = STAILQ_FIRST(&run->saved);

	STAILQ_REMOVE_HEAD(&run->saved, link);
	snapshot->memory_bytes -= sizeof(*saved) + saved->piece.len;
	free(saved);
}

static struct run *run_find(struct snapshot *snapshot, const struct store_item *item)
{
	const struct bucket *entry = item->bucket;
	struct run probe = { .version = item->version, .key.hash = entry->hash };

	return RB_FIND(run_tree, &snapshot->runs, &probe);
}

/* With no @item, it is the pool's own. */
static struct run *run_add(struct snapshot *snapshot, const struct store_item *item)
{
	uint32_t len = item ? item->key_len : 0;
	struct run *run = take_memory(snapshot, sizeof(*run) + len);

	if (!run)
		return NULL;
	*run = (struct run){ .version = item ? item->version : 0, .in_value = item };
	if (item)
		memcpy(run->bytes, item->key, len);
	run->key = store_key(snapshot->store, run->bytes, len);
	STAILQ_INIT(&run->saved);
	/* Only a forged entry is there twice. */
	if (RB_INSERT(run_tree, &snapshot->runs, run)) {
		snapshot->damaged = true;
		free(run);
		return NULL;
	}
	STAILQ_INSERT_TAIL(&snapshot->queue, run, link);
	return run;
}

static void run_free(struct snapshot *snapshot, struct run *run)
{
	while (!STAILQ_EMPTY(&run->saved))
		saved_pop(snapshot, run);
	RB_REMOVE(run_tree, &snapshot->runs, run);
	snapshot->memory_bytes -= sizeof(*run) + run->key.len;
	if (run == snapshot->own)
		snapshot->own = NULL;
	free(run);
}

static void runs_free(struct snapshot *snapshot)
{
	while (!RB_EMPTY(&snapshot->runs))
		run_free(snapshot, RB_ROOT(&snapshot->runs));
	STAILQ_INIT(&snapshot->queue);
}

/* Finds the run's first allocation from its id on, and puts that id there. */
static int allocation_find(struct store *store, struct run *run, struct store_item *item)
{
	struct store_name name = { run->key.len ? &run->key : NULL, run->id };
	int rc = store_allocation(store, &name, item);

	run->id = name.id;
	return rc;
}

/* Moves past @len bytes of @item. Gives -ENOENT if they were the run's last. */
static int run_advance(struct store *store, struct run *run, struct store_item *item, uint32_t len)
{
	run->offset += len;
	if (run->offset < item->value_len)
		return 0;
	run->offset = 0;
	if (run->in_value ? !item->owner : !++run->id)
		return -ENOENT;
	run->in_value = false;
	return allocation_find(store, run, item);
}

/* Copies the run's next piece out of the pool. Returns the memory that this took. */
static size_t run_save_piece(struct snapshot *snapshot, struct run *run)
{
	struct store *store = snapshot->store;
	struct store_item item;
	int rc = run->in_value ? store_lookup(store, &run->key, &item)
			       : allocation_find(store, run, &item);
	uint32_t len = rc ? 0 : MIN(item.value_len - MIN(run->offset, item.value_len), BLOCK_BYTES);
	struct saved *saved = take_memory(snapshot, sizeof(*saved) + len);
	struct pmkv_piece *piece;

	if (!saved)
		return 0;
	piece = &saved->piece;
	*piece = (struct pmkv_piece){
		.size = sizeof(*piece),
		.flags = run->in_value ? 0 : PMKV_PIECE_ALLOCATION,
		.key = run->bytes,
		.key_len = run->key.len,
		.version = run->version,
		.id = run->id,
		.offset = run->offset,
		.data = saved->bytes,
		.len = len,
	};
	STAILQ_INSERT_TAIL(&run->saved, saved, link);

	if (!rc && !store_read_range(store, &item, run->offset, len, saved->bytes)) {
		piece->total = item.value_len;
		piece->flags |= item.raw ? PMKV_PIECE_RAW : 0;
		/* Any other failure comes again with the next piece. */
		run->done = run_advance(store, run, &item, len) == -ENOENT;
		piece->flags |= run->done ? PMKV_PIECE_LAST : 0;
	} else {
		snapshot->memory_bytes -= len;
		piece->len = 0;
		piece->flags = PMKV_PIECE_LOST;
		snapshot->damaged = run->done = true;
	}
	return sizeof(*saved) + len;
}

/* 0 once the pool holds nothing that the run needs. @run may be NULL. */
static int run_save(struct snapshot *snapshot, struct run *run)
{
	for (size_t bytes = 0; run && !run->done && !snapshot->starved;) {
		if (bytes >= SLICE_BYTES)
			return -EAGAIN;
		bytes += run_save_piece(snapshot, run);
	}
	if (snapshot->starved)
		runs_free(snapshot);
	return 0;
}

static bool passed(const struct snapshot *snapshot, uint64_t hash)
{
	return snapshot->listed || hash < snapshot->cursor;
}

/* Whether the listing has yet to reach a key that belongs in the snapshot. */
static bool awaits(const struct snapshot *snapshot, const struct store_item *item)
{
	const struct bucket *entry = item->bucket;
	uint32_t len = snapshot->opts.pattern_len;

	return !item->allocation && item->version <= snapshot->version &&
	       item->version >= snapshot->opts.since && !passed(snapshot, entry->hash) &&
	       item->key_len >= len && !memcmp(item->key, snapshot->pattern, len);
}

bool snapshots_need(const struct store *store, const struct store_item *item)
{
	struct snapshot *snapshot;

	LIST_FOREACH(snapshot, &store->snapshots, link) {
		const struct run *run = run_find(snapshot, item);

		if (!snapshot->starved && (run ? !run->done : awaits(snapshot, item)))
			return true;
	}
	return false;
}

int snapshots_save(struct store *store, const struct store_item *item)
{
	struct snapshot *snapshot;

	LIST_FOREACH(snapshot, &store->snapshots, link) {
		struct run *run = run_find(snapshot, item);

		if (!run && !snapshot->starved && awaits(snapshot, item))
			run = run_add(snapshot, item);
		if (run_save(snapshot, run))
			return -EAGAIN;
	}
	return 0;
}

int snapshots_save_own(struct store *store)
{
	struct snapshot *snapshot;

	LIST_FOREACH(snapshot, &store->snapshots, link) {
		if (run_save(snapshot, snapshot->own))
			return -EAGAIN;
	}
	return 0;
}

static void list_segment(struct snapshot *snapshot)
{
	struct store *store = snapshot->store;
	int rc = 0;
	int count;

	store_publish(store);
	count = segment_sound_entries(store, chunk_of_hash(store, snapshot->cursor), store->entries,
				      &rc);
	for (int i = 0; i < count; i++) {
		struct store_item item;

		if (!entry_load(store, store->entries[i], &item) || entry_verify_key(store, &item))
			rc = -EUCLEAN;
		else if (awaits(snapshot, &item) && !run_find(snapshot, &item))
			run_add(snapshot, &item);
	}
	snapshot->damaged |= rc != 0;
	snapshot->listed = !directory_next(store, &snapshot->cursor);
}

static void list_key(struct snapshot *snapshot)
{
	struct store_key key =
		store_key(snapshot->store, snapshot->pattern, snapshot->opts.pattern_len);
	struct store_item item;
	int rc = store_lookup(snapshot->store, &key, &item);

	if (!rc && item.version >= snapshot->opts.since)
		run_add(snapshot, &item);
	snapshot->damaged |= rc && rc != -ENOENT;
	snapshot->listed = true;
}

int snapshot_begin(struct store *store, const struct snapshot_opts *opts, struct snapshot **out)
{
	struct snapshot *snapshot;
	uint32_t count = 0;

	if (store->phase == REBUILD_SCAN)
		return -EAGAIN;
	LIST_FOREACH(snapshot, &store->snapshots, link)
		count++;
	if (count == PMKV_SNAPSHOTS_MAX)
		return failure(&store->err, -EBUSY,
			       "%u snapshots of it are being read already; wait for one to end",
			       count);
	snapshot = malloc(sizeof(*snapshot) + opts->pattern_len);
	if (!snapshot)
		return failure(&store->err, -ENOMEM, "out of memory");

	store_publish(store);
	*snapshot = (struct snapshot){ .store = store, .opts = *opts };
	snapshot->version = store->dictated ? store->newest : store->last_version;
	memcpy(snapshot->pattern, opts->pattern ?: "", opts->pattern_len);
	STAILQ_INIT(&snapshot->queue);
	LIST_INSERT_HEAD(&store->snapshots, snapshot, link);
	if (opts->match == PMKV_MATCH_EXACT)
		list_key(snapshot);
	else if (snapshot_is_whole(opts) && store_has_own_allocations(store))
		snapshot->own = run_add(snapshot, NULL);
	*out = snapshot;
	return 0;
}

void snapshot_end(struct snapshot *snapshot)
{
	runs_free(snapshot);
	LIST_REMOVE(snapshot, link);
	free(snapshot);
}

int snapshot_peek(struct snapshot *snapshot, const struct pmkv_piece **piece)
{
	struct error *err = &snapshot->store->err;
	struct run *run;

	if (STAILQ_EMPTY(&snapshot->queue) && !snapshot->listed && !snapshot->starved)
		list_segment(snapshot);
	run = STAILQ_FIRST(&snapshot->queue);
	if (run && STAILQ_EMPTY(&run->saved))
		run_save_piece(snapshot, run);

	if (snapshot->starved)
		return failure(
			err, -ENOMEM,
			"writers replaced more than the %" PRIu64
			" MiB that its snapshot may keep in memory; read it faster, or at a quieter time",
			snapshot->opts.memory_bytes / MIB);
	if (run) {
		*piece = &STAILQ_FIRST(&run->saved)->piece;
		return 0;
	}
	if (!snapshot->listed)
		return -EAGAIN;
	if (snapshot->damaged)
		return failure(err, -EUCLEAN,
			       "the pool is damaged, so keys may be missing from its snapshot");
	return -ENOENT;
}

void snapshot_pop(struct snapshot *snapshot)
{
	struct run *run = STAILQ_FIRST(&snapshot->queue);

	saved_pop(snapshot, run);
	if (!run->done || !STAILQ_EMPTY(&run->saved))
		return;
	STAILQ_REMOVE_HEAD(&snapshot->queue, link);
	if (passed(snapshot, run->key.hash))
		run_free(snapshot, run);
}
