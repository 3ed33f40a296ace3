/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys with their allocations, as pieces: read from one instant of a store, or written to one. */
#ifndef STORE_SNAPSHOT_H
#define STORE_SNAPSHOT_H

#include <pmkv/snapshot.h>

#include "store/store.h"

struct snapshot;

struct snapshot_opts {
	enum pmkv_match match; /* any but PMKV_MATCH_REGEX */
	const void *pattern;
	uint32_t pattern_len;
	uint64_t since;	       /* the lowest version that it takes */
	uint64_t memory_bytes; /* past this the snapshot fails, so that writers never do */
};

/* Whether it takes in the pool's own allocations. */
static inline bool snapshot_is_whole(const struct snapshot_opts *opts)
{
	return opts->match == PMKV_MATCH_ALL && !opts->since;
}

/*
 * No plugin holds a value that it matches, nor is any running if it takes in the
 * pool's own allocations. Changes to the store may give -EAGAIN from now on, while
 * a long value is saved.
 */
int snapshot_begin(struct store *store, const struct snapshot_opts *opts, struct snapshot **out);
void snapshot_end(struct snapshot *snapshot);

/* The next piece, until snapshot_pop(). After the last: -ENOENT, or -EUCLEAN if any was lost. */
int snapshot_peek(struct snapshot *snapshot, const struct pmkv_piece **piece);
void snapshot_pop(struct snapshot *snapshot);

/* Saves the pool's own allocations for its snapshots. No plugin may start until it gives 0. */
int snapshots_save_own(struct store *store);

bool store_has_own_allocations(struct store *store);

/* A key that is arriving. It is all zeros between keys. */
struct restore {
	bool begun;
	bool appended; /* the piece that is waiting for -EAGAIN to pass */
	bool has_id;
	uint64_t id;	/* of the last allocation begun */
	uint64_t owner; /* of those, which no entry is yet */
	struct store_extent value;
	struct store_extent allocation;
	uint64_t key_hash;
};

/* After -EAGAIN, give the same piece again. Any other failure cancels the key. */
int restore_piece(struct store *store, struct restore *restore, const struct pmkv_piece *piece);
void restore_cancel(struct store *store, struct restore *restore);

#endif
