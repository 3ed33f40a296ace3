/* SPDX-License-Identifier: BSD-3-Clause */
/* The store's volatile state, and what its files share. */
#ifndef STORE_INTERNAL_H
#define STORE_INTERNAL_H

#include <bsd/sys/tree.h>
#include <inttypes.h>

#include "base/shared.h"
#include "store/heap.h"
#include "store/store.h"
#include "store/view.h"

/* A segment splits at 92% full, and two merge when they would fill a quarter of one. */
#define SPLIT_ENTRIES 944U
#define MERGE_ENTRIES 256U

/* A put found no bucket: make room in the index, and try again. Never leaves the store. */
#define ENOBUCKET EXFULL

enum segment_state {
	SEGMENT_UNSCANNED, /* the heap does not know of its entries, so it must not change */
	SEGMENT_READY,
	SEGMENT_DAMAGED,
};

struct segment {
	uint32_t prefix;
	uint16_t count; /* of ones in used */
	uint8_t depth;
	uint8_t state;			     /* enum segment_state */
	uint64_t used[SEGMENT_BUCKETS / 64]; /* claimed by a stored or a staged hop word */
};

/* Where a hash leads. */
struct home {
	struct segment *segment;
	struct bucket *buckets;
	uint32_t index;
	uint64_t hops; /* as staged */
};

/* A hop word that is to change. */
struct change {
	struct home home;
	uint64_t stored;
	uint16_t slot;	  /* in the batch's finder */
	bool keys_differ; /* the home gains or loses a key */
};

struct extent {
	uint64_t offset;
	uint64_t bytes;
};

/* An operation changes at most two homes, and takes or gives up at most four extents. */
#define OP_CHANGES    2U
#define OP_EXTENTS    4U
#define BATCH_CHANGES (PMKV_ATOMIC_OPS_MAX * OP_CHANGES)
#define BATCH_EXTENTS (PMKV_ATOMIC_OPS_MAX * OP_EXTENTS)
#define FINDER_SLOTS  2048U
static_assert(BATCH_CHANGES <= REDO_RECORDS, "an atomic batch must fit the log");

/* What is staged. */
struct batch {
	uint32_t change_count;
	uint32_t given_count;
	uint32_t taken_count;
	uint32_t orphaned_count;
	uint32_t patch_count; /* records at the start of the redo log, which change with it */
	bool atomic;
	bool clock_read;
	uint16_t finder[FINDER_SLOTS]; /* a hash table of changes, each plus one */
	struct change changes[BATCH_CHANGES];
	struct extent given[BATCH_EXTENTS]; /* to free once the batch is published */
	struct extent taken[BATCH_EXTENTS]; /* to free if an atomic batch fails */
	uint64_t orphaned[BATCH_EXTENTS];   /* owners that end with it */
};

enum rebuild_phase {
	REBUILD_SCAN,	/* segments tell the heap what they hold */
	REBUILD_SETTLE, /* held chunks give up the rest */
	REBUILD_MERGE,	/* merges that a crash or a lack of space put off */
	REBUILD_DONE,
};

struct store {
	struct media *media;
	uint8_t *base;
	struct header *header;
	uint64_t *table;
	uint64_t chunks;
	uint64_t seed;

	uint32_t *directory; /* a segment's chunk, by hash prefix; 0 where damage lost it */
	uint32_t depth;	     /* of the directory */
	uint32_t min_depth;
	struct segment *segments; /* by chunk */
	uint64_t segment_count;
	uint64_t count;	    /* of entries in scanned segments, as published */
	uint64_t index_end; /* no segment has lain from this chunk on */

	uint64_t last_version;
	uint64_t dictated; /* the version of every entry that is written, or 0 */
	uint64_t newest;   /* while that is so: no key has a higher one */
	uint64_t ceiling_ns;
	bool ceiling_raised;

	enum rebuild_phase phase;
	uint64_t cursor; /* of the phase: a hash, or a chunk */
	bool damaged;	 /* some allocations are unknown, so held chunks stay held */

	struct ordered *ordered;
	uint64_t ordered_cursor; /* the hash that its build has reached */
	bool ordered_whole;
	int ordered_damage;  /* -EUCLEAN if its build had to pass over some keys */
	bool ordered_failed; /* its build ran out of memory, and that is not yet reported */

	struct view_head *view; /* NULL if it has none */
	struct shared view_file;
	uint32_t view_depth;
	bool stamped;	  /* since the last commit */
	uint64_t commits; /* that stamped something */
	uint64_t settled;

	uint64_t splits;
	uint64_t merges;
	uint64_t displacements;

	RB_HEAD(owner_tree, owner) owners;
	LIST_HEAD(, owner) orphans; /* those that no entry is known to be */
	uint64_t allocations;

	LIST_HEAD(, store_pin) pins;
	LIST_HEAD(, snapshot) snapshots;
	struct heap heap;
	struct batch batch;
	struct error err;
	/* For work on whole segments. */
	const struct bucket *entries[SEGMENT_BUCKETS];
	struct bucket draft[SEGMENT_BUCKETS];
	uint8_t block[BLOCK_BYTES]; /* for work on a value */
};

static inline uint64_t offset_of(const struct store *store, const void *addr)
{
	return (uint64_t)((const uint8_t *)addr - store->base);
}

/* Changes a sealed word with one store, which the caller flushes. */
static inline void word_store(const struct store *store, uint64_t *word, uint64_t bits)
{
	/* Release: a reader of the mapping that sees the word sees what it points to. */
	__atomic_store_n(word, word_seal(offset_of(store, word), bits), __ATOMIC_RELEASE);
}

static inline bool word_load(const struct store *store, const uint64_t *word, uint64_t *bits)
{
	uint64_t sealed = __atomic_load_n(word, __ATOMIC_RELAXED);

	*bits = sealed & SEALED_MASK;
	return word_sound(offset_of(store, word), sealed);
}

static inline uint32_t chunk_of_hash(const struct store *store, uint64_t hash)
{
	return store->directory[hash_prefix(hash, store->depth)];
}

static inline struct bucket *buckets_of(const struct store *store, uint64_t chunk)
{
	return (void *)(store->base + chunk * CHUNK_BYTES);
}

static inline int store_damage(struct store *store, const char *what, const void *addr)
{
	error_set(&store->err,
		  "the pool is damaged: %s, at offset %" PRIu64
		  "; check the pool, and salvage it or restore it from a dump",
		  what, offset_of(store, addr));
	return -EUCLEAN;
}

/* store.c */
__attribute__((cold)) int store_no_space(struct store *store, uint64_t bytes);

/* table.c: the header and the chunk table. */
int table_open(struct store *store);
void table_mark(struct store *store, uint64_t offset, uint64_t bytes);

/* redo.c: changes of more than one word. */
void redo_add(struct store *store, uint32_t index, const uint64_t *word, uint64_t bits);
void redo_commit(struct store *store, uint32_t count);
int redo_recover(struct store *store);

/* version.c: write times. */
uint64_t version_next(struct store *store);
uint64_t version_dictated(struct store *store, const struct store_key *key);
void version_close(struct store *store);

/* stamps.c: the store's side of its view. */
void stamps_show(struct store *store, uint32_t chunk, bool shown);
void stamps_directory(struct store *store, uint64_t first, uint64_t count);

/* Before a segment changes, or a value that it holds. */
static inline void stamps_touch(struct store *store, uint64_t chunk)
{
	if (!store->view)
		return;
	store->stamped = true;
	atomic_store_explicit(&view_slots(store->view)[chunk].stamp, store->commits + 1,
			      memory_order_relaxed);
	/* Orders the stamp before the change. */
	atomic_thread_fence(memory_order_release);
}

/* apply.c */
int apply_renew(struct store *store, struct store_op *op, const struct store_item *item,
		uint32_t sum);

/* batch.c: staging and publishing. */
const struct change *batch_find(const struct store *store, const struct bucket *home);
void batch_stage(struct store *store, const struct home *home, uint64_t hops, bool keys_differ);
int batch_alloc(struct store *store, uint64_t bytes, uint64_t *offset);
void batch_unalloc(struct store *store, uint64_t offset, uint64_t bytes);
void batch_give_up(struct store *store, uint64_t offset, uint64_t bytes);
void batch_abort(struct store *store);

/* entry.c: a bucket's contents. */
bool entry_sound(const struct store *store, const struct bucket *entry);
void entry_finish(struct bucket *entry);
bool entry_load(const struct store *store, const struct bucket *bucket, struct store_item *item);
int entry_verify_key(struct store *store, const struct store_item *item);

/* value.c: values out of line. */
int value_write(struct store *store, const void *bytes, uint32_t len, struct value_ref *ref);
int value_read(struct store *store, const struct blocks *value, uint32_t offset, uint32_t len,
	       void *buf);
void extent_append(struct store *store, struct store_extent *extent, const void *bytes,
		   uint32_t sum);
struct value_ref value_of_extent(const struct store *store, const struct store_extent *extent);
void value_release(struct store *store, struct extent extent);
int extent_alloc(struct store *store, uint32_t len, bool raw, struct store_extent *extent);
bool value_pinned(const struct store *store, const struct store_item *item);

static inline struct value_ref item_ref(const struct store *store, const struct store_item *item)
{
	return (struct value_ref){ offset_of(store, item->value), item->value_len, item->sum };
}

/* owners.c: plugins' allocations, by owner. */
int owners_learn(struct store *store, const struct store_item *item);
int owners_add(struct store *store, uint64_t *id);
int owners_adopt(struct store *store, const struct allocation_key *name,
		 const struct store_extent *extent);
void owners_orphan(struct store *store, uint64_t id);
void owners_sweep(struct store *store);
void owners_free(struct store *store);

/* snapshot.c: before a key changes, or its value or allocations do. */
bool snapshots_need(const struct store *store, const struct store_item *item);
int snapshots_save(struct store *store, const struct store_item *item);

/* raw.c */
int raw_reserve(struct store *store, uint32_t len, struct store_extent *extent);
int raw_renew(struct store *store, struct store_op *op, const struct store_item *item);
int raw_put(struct store *store, struct store_op *op, const struct store_extent *extent);

/* index.c: finding and placing entries within a segment. */
int index_home(struct store *store, uint64_t hash, bool write, struct home *home);
int index_find(struct store *store, const struct home *home, const struct store_key *key,
	       struct store_item *item);
int index_free_hop(const uint64_t *used, uint32_t home);
void index_write(struct store *store, const struct home *home, int hop, const struct bucket *entry);
int index_make_room(struct store *store, uint64_t hash);

/* segment.c: whole segments and the directory. */
uint32_t depth_limit(uint64_t chunks);
int directory_grow(struct store *store, uint64_t chunks);
bool directory_add(struct store *store, uint32_t chunk, uint32_t depth, uint32_t prefix);
bool directory_next(const struct store *store, uint64_t *hash);
int segment_sound_entries(struct store *store, uint32_t chunk, const struct bucket **entries,
			  int *rc);
int segment_entries(struct store *store, uint32_t chunk, const struct bucket **entries);
int segment_split(struct store *store, uint64_t hash);
bool segment_merge(struct store *store, uint64_t hash);

/* rebuild.c */
int rebuild_segment(struct store *store, uint32_t chunk);

/* scan.c: scans, and the ordered index's upkeep. */
void ordered_note(struct store *store, const struct change *change);
void ordered_build_step(struct store *store);
void ordered_drop(struct store *store);

#endif
