/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the parts of the dedup plugin share. Nothing is kept from one call to the
 * next, since the key may be erased or restored between them.
 */
#ifndef DEDUP_DEDUP_H
#define DEDUP_DEDUP_H

#include <errno.h>
#include <pmkv/pds.h>
#include <string.h>
#include <sys/param.h>

#include "format.h"

#define OPEN_CHUNKS 64U

struct chunk {
	struct pmkv_nameless *records; /* NULL if it is not open */
	uint32_t number;
};

struct index {
	struct pmkv_filter *filter;
	struct pmkv_table *table; /* NULL if the segment is not open */
};

/* A store, for the length of one call. */
struct dedup {
	struct pmkv_call *call;
	enum phase phase;
	unsigned side; /* of the totals */
	struct totals totals;
	struct plan plan; /* unless it is idle */
	struct chunk chunks[OPEN_CHUNKS];
	struct index indexes[SEGMENTS];
};

/* A transaction in the making. */
struct draft {
	struct totals totals;
	struct plan plan;
};

/* root.c */

/* A reader leaves what a crash has cut short; a writer must call tx_recover() next. */
int root_open(struct dedup *store, struct pmkv_call *call);

/* Makes @draft durable beside what counts now, and then the phase PHASE_PREPARING. */
void root_prepare(struct dedup *store, struct draft *draft);

/* Makes what was flushed durable, and then the phase. PHASE_COMMITTED changes the totals too. */
void root_advance(struct dedup *store, enum phase phase);

/* Of the bytes after the first word, which is where it goes. */
uint64_t checksum(const void *data, size_t len, uint64_t seed);

/* -ENOENT if there is no allocation with just this id. */
int allocation_find(struct dedup *store, uint64_t id, struct pmkv_allocation *found);

/* There need be none. */
int allocation_drop(struct dedup *store, uint64_t id);

int damaged(struct dedup *store, const char *part);

/* leaves.c */

/* Copies the first leaf from *@number to @last, and sets *@number; or gives -ENOENT. */
int leaf_next(struct dedup *store, uint64_t *number, uint64_t last, struct leaf *leaf);

/* Puts the plan's leaf in its place, or frees that if it is all holes. */
int leaf_finish(struct dedup *store);

bool leaf_empty(const struct leaf *leaf);

/* chunks.c */

/* -ENOENT if it is free. The address is good until the record is freed. */
int record_find(struct dedup *store, uint32_t ref, struct record **out);

/* -EUCLEAN if the record's count is damaged. */
int count_load(struct dedup *store, const struct record *record, uint64_t *count);
void count_store(struct record *record, uint64_t count);

/* Chooses @refs, in one chunk, for up to *@count new records, and lowers that to what fits. */
int chunk_choose(struct dedup *store, uint32_t *count, uint32_t *refs);

/* Adds records where chunk_choose() said. */
int chunk_fill(struct dedup *store, uint32_t chunk, uint32_t count, const struct record *records);

/* Frees @keys, and then the chunk if it is empty; brings its mark up to date. */
int chunk_settle(struct dedup *store, uint32_t chunk, uint32_t count, const uint32_t *keys);

/* Once a store is empty, its root needs no more marks than a new one's. */
void chunks_tidy(struct dedup *store);
uint64_t chunks_bytes(const struct dedup *store);
void chunks_close(struct dedup *store);

/* index.c */

static inline unsigned segment_of(const uint8_t *digest)
{
	return digest[0] % SEGMENTS;
}

/* *@ref is 0 if there is none. */
int index_get(struct dedup *store, const uint8_t *digest, uint32_t *ref);

/* Both may be repeated. */
int index_add(struct dedup *store, const uint8_t *digest, uint32_t ref);
int index_remove(struct dedup *store, const uint8_t *digest, uint32_t ref);

/* Rebuilds a segment if that suits it with @more entries, and the pool has room. */
int index_fit(struct dedup *store, unsigned index, uint32_t more);

uint64_t index_bytes(const struct dedup *store);
void index_close(struct dedup *store);

/* tx.c */

/* Starts a draft that changes nothing. */
void draft_init(struct draft *draft, const struct dedup *store, enum plan_kind kind,
		uint64_t target);

/* After root_prepare() and the making of what is new: commits and finishes, or if @rc undoes. */
int tx_end(struct dedup *store, int rc);

/* Finishes or undoes the plan, as its phase says. */
int tx_recover(struct dedup *store);

/* read.c and write.c. Ranges are valid. */

int digest_make(struct dedup *store, const uint8_t *block, uint8_t *digest);

/* Responds with each block. */
int range_read(struct dedup *store, uint64_t address, uint64_t count);
int range_write(struct dedup *store, uint64_t address, uint32_t count, const uint8_t *blocks);

/* Both stop after a while, and say how far they came. The second responds with runs. */
int range_trim(struct dedup *store, uint64_t address, uint64_t count, uint64_t *done);
int range_extents(struct dedup *store, uint64_t address, uint64_t count, uint64_t *done);

/* requests.c */

void dedup_close(struct dedup *store);
int dedup_invoke(struct pmkv_call *call, void *state);

static inline void flush(const struct dedup *store, const void *addr, size_t len)
{
	store->call->ops->flush(store->call, addr, len);
}

static inline void fence(const struct dedup *store)
{
	store->call->ops->fence(store->call);
}

static inline bool all_zero(const void *data, size_t len)
{
	const uint8_t *bytes = data;

	return !len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1));
}

#endif
