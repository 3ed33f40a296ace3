/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The store: one pool's keys and values, on a medium, owned by one thread.
 *
 * Changes are staged, and later calls see them at once. store_publish() makes
 * all that is staged part of the pool, with two fences for the lot; the caller
 * then commits the medium before it shows anyone a result.
 *
 * -EAGAIN means that a call needs the rebuild of the heap or of the ordered
 * index, or has saved a slice for a snapshot: call store_work(), and try again.
 * Other failures set store_error(),
 * except -ENOENT, -EEXIST and -ECANCELED, which are answers.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include <bsd/sys/queue.h>
#include <string.h>

#include "base/hash.h"
#include "media/media.h"

struct store;

struct store_key {
	const void *data;
	uint32_t len;
	bool allocation; /* it names no key, but a plugin's allocation */
	uint64_t hash;	 /* set by store_key() */
};

/* An entry as found. Its pointers are valid until the store next changes. */
struct store_item {
	const uint8_t *key;
	const uint8_t *value; /* not verified: see store_read() and store_pin() */
	uint32_t key_len;
	uint32_t value_len;
	uint64_t version;
	bool raw;	 /* its value has no checksum */
	bool allocation; /* it is no key, and a scan shows it only as a place to resume */
	uint32_t sum;	 /* of a value of one block that is out of line */
	/* The store's. */
	uint32_t shape;
	uint64_t owner;
	const void *bucket;
};

/* Space for a value that arrives outside the store's calls. */
struct store_extent {
	uint8_t *data;
	uint32_t len;
	uint32_t sealed; /* bytes checksummed and flushed so far */
	uint32_t sum;	 /* of the last block sealed */
	bool raw;
};

/* Keeps a value's bytes in place and unchanged, whatever becomes of its key. */
struct store_pin {
	const uint8_t *data;
	const uint32_t *sums; /* one for each block; NULL if it is raw */
	uint32_t len;
	bool orphaned; /* no entry holds the value any more */
	bool drafting; /* it is a draft's base */
	LIST_ENTRY(store_pin) link;
};

/* A value that is being put together in slices. It is all zeros between operations. */
struct store_draft {
	struct store_extent extent;
	struct store_pin base; /* the value that a range is written over */
	uint64_t base_version;
	uint32_t verified; /* bytes of a value that is becoming raw where it lies */
};

/* One operation: any but PMKV_OP_GET and _READ. */
struct store_op {
	enum pmkv_opcode opcode;
	unsigned flags; /* PMKV_EXCL, PMKV_IF_VERSION */
	uint64_t expected;
	struct store_key key;
	const void *value;  /* PUT and WRITE: the bytes; SWAP: the other key */
	uint32_t value_len; /* out for STAT */
	uint32_t offset;    /* WRITE; else 0 */
	/* PUT: sealed space, in place of value. It is the store's if the call succeeds. */
	const struct store_extent *extent;
	uint64_t owner;	  /* the store's: 0, or a raw extent keeps these allocations */
	uint64_t version; /* out */
};

struct store_usage {
	uint64_t total_bytes;
	uint64_t used_bytes;
	uint64_t index_bytes;
	uint64_t count;
	uint64_t allocations;
	uint64_t longest_free_bytes;
	bool rebuilding; /* so the others are not yet right */
	bool damaged;
	bool ordered;
};

struct store_format_opts {
	uint64_t seed; /* of the hash; random */
	uint64_t expected_count;
};

/* Byte order, in which a key comes before any that it is the start of. */
static inline int key_compare(const void *a, size_t a_len, const void *b, size_t b_len)
{
	return memcmp(a, b, MIN(a_len, b_len)) ?: (a_len > b_len) - (a_len < b_len);
}

/* A catalog_format_fn, whose @arg is a struct store_format_opts. */
int store_format(struct media *media, void *arg, struct error *err);

/* Recovers the pool, in a time that does not depend on its keys. The caller keeps @media. */
int store_open(struct media *media, struct store **out, struct error *err);

/* Publishes what is staged. The caller then commits and closes the medium. */
void store_close(struct store *store);

const struct error *store_error(const struct store *store);

/* Takes in the space up to @size, to which the medium has been extended. */
int store_grow(struct store *store, uint64_t size);

/* The size that store_grow() needs, to reach at least @size; the present size for 0. */
uint64_t store_grown_size(const struct store *store, uint64_t size);

/* Does one short slice of rebuilding. Returns whether more remains. */
bool store_work(struct store *store);

/* Whether store_work() has allocations to free, whose owner has gone. */
bool store_has_orphans(const struct store *store);

int store_usage(struct store *store, struct store_usage *usage);

/* The same without a wait, and without what is staged. */
struct store_usage store_usage_so_far(const struct store *store);

struct store_key store_key(const struct store *store, const void *data, uint32_t len);

/* Hints: the first for every key; then, unless the key is @alone, the second; then the operations.
 */
void store_prefetch_home(const struct store *store, uint64_t hash, bool alone);
void store_prefetch_entries(const struct store *store, uint64_t hash, bool write);

int store_lookup(struct store *store, const struct store_key *key, struct store_item *item);

/* Copies a range that lies within an item's value to @buf, and verifies it. */
int store_read_range(struct store *store, const struct store_item *item, uint32_t offset,
		     uint32_t len, void *buf);

static inline int store_read(struct store *store, const struct store_item *item, void *buf)
{
	return store_read_range(store, item, 0, item->value_len, buf);
}

/* Any operation but a WRITE. */
int store_apply(struct store *store, struct store_op *op);

/*
 * A WRITE, or a PUT, of one byte or more. It copies at most @max_blocks, and gives
 * -EINPROGRESS until it ends: call it again, or cancel the draft. If op->value has
 * more than one block, the call that succeeds no longer reads it.
 */
int store_apply_slice(struct store *store, struct store_op *op, struct store_draft *draft,
		      uint32_t max_blocks);
void store_draft_cancel(struct store *store, struct store_draft *draft);

/*
 * Applies and publishes up to PMKV_ATOMIC_OPS_MAX operations, all or none.
 * On failure, *@failed is the index of the cause.
 */
int store_apply_atomic(struct store *store, struct store_op *ops, size_t count, size_t *failed);

void store_publish(struct store *store);

/* Reserve space, fill it, seal it until store_seal() is true, then put it or cancel it. */
int store_reserve(struct store *store, uint32_t len, struct store_extent *extent);
bool store_seal(struct store *store, struct store_extent *extent, uint32_t max_blocks);
void store_cancel(struct store *store, const struct store_extent *extent);

/* For values of more than one block. The reader verifies the bytes against the sums. */
void store_pin(struct store *store, const struct store_item *item, struct store_pin *pin);
void store_unpin(struct store *store, struct store_pin *pin);

/* Verifies the blocks of a pinned value that a range touches. */
int store_verify(struct store *store, const struct store_pin *pin, uint32_t offset, uint32_t len);

/* Returns the descriptor of the store's view (view.h), which it keeps, or -errno. Growth closes it.
 */
int store_view_open(struct store *store);
void store_view_close(struct store *store);

/* After store_publish(), numbers the commit that follows; once that is reached, settle it. */
uint64_t store_stamp(struct store *store);
void store_settle(struct store *store, uint64_t stamp);

/* For a replica: each entry that is written from now on gets @version, and not the time. */
void store_dictate(struct store *store, uint64_t version);
uint64_t store_last_version(const struct store *store);

/* Numbers of 48 bits that it keeps for a replica. One that is damaged loads as 0, and false. */
#define STORE_MARKS 4U
bool store_marks_load(const struct store *store, uint64_t marks[STORE_MARKS]);
void store_marks_save(struct store *store, const uint64_t marks[STORE_MARKS]);

/* Returns false to stop the scan. It must not change the store. */
typedef bool store_visit_fn(const struct store_item *item, void *arg);

struct store_scan {
	bool ordered;	  /* by key, through the ordered index; else by hash, then key */
	bool inclusive;	  /* begin at from, not after it */
	const void *from; /* NULL for the start */
	uint32_t from_len;
	store_visit_fn *visit;
	void *arg;
};

/*
 * Visits entries until the visitor stops it, or to the end. It goes on past
 * damage, and then returns -EUCLEAN.
 */
int store_scan(struct store *store, const struct store_scan *scan);

/* Starts building the ordered index (-EAGAIN until it is whole), or frees it. */
int store_set_ordered(struct store *store, bool ordered);

#endif
