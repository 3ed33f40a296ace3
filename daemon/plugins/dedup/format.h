/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A store as it lies in a pool; pmkv-dedup(5) describes it. The key's value is the
 * root. It owns three kinds of allocation, which are only ever named by their ids:
 *
 *   leaves    map addresses to references, and exist only where something is stored;
 *   chunks    are nameless stores of records, each a block with its digest and count;
 *   segments  are a filter and a table each, and map digests to references.
 */
#ifndef DEDUP_FORMAT_H
#define DEDUP_FORMAT_H

#include "protocol.h"

#define MAGIC	UINT64_C(0x7075646476ab) /* the low 48 bits of the first word */
#define VERSION (UINT64_C(1) << 48)

#define LEAF_SLOTS   256U
#define CHUNK_SLOTS  256U /* the first few chunks have fewer */
#define CHUNKS_MAX   (UINT32_MAX / CHUNK_SLOTS)
#define SEGMENTS     32U
#define CHANGES_MAX  64U
#define DIGEST_BYTES 32U

/* A leaf's id is its number. */
#define CHUNK_ID(number)	(UINT64_C(1) << 60 | (number))
#define SEGMENT_ID(index, side) (UINT64_C(2) << 60 | (uint64_t)(index) << 1 | (side) % 2)

/* A reference names a record. 0 is a hole. */
#define REF(chunk, key) (1 + (chunk)*CHUNK_SLOTS + (key))
#define REF_CHUNK(ref)	(((ref)-1) / CHUNK_SLOTS)
#define REF_KEY(ref)	(((ref)-1) % CHUNK_SLOTS)

struct leaf {
	uint64_t sum; /* of the rest, seeded with the leaf's number */
	uint32_t refs[LEAF_SLOTS];
};

struct record {
	uint64_t count; /* of the addresses that refer to it, below 16 bits that check it */
	uint8_t digest[DIGEST_BYTES];
	uint8_t block[PMKV_DEDUP_BLOCK];
};

struct segment {
	uint32_t capacity; /* 0 if it has no allocation */
	uint32_t count;
	uint32_t added; /* to the filter, which forgets none */
	uint32_t side;	/* which of its two ids it has */
};

struct totals {
	uint64_t sum; /* of the rest */
	uint64_t seed;
	uint64_t writer;
	uint64_t mapped;
	uint64_t stored;
	uint64_t leaves;
	struct segment segments[SEGMENTS];
};

/* A record's count, before a transaction and after. 0 means that there is no record. */
struct change {
	uint32_t ref;
	int32_t delta;
	uint64_t before;
};

enum plan_kind {
	PLAN_TOTALS = 0,
	PLAN_NEW_LEAF = 1,
	PLAN_LEAF = 2,
	PLAN_SEGMENT = 3,
};

/* All that it takes to finish a transaction, or to take it back, however often. */
struct plan {
	uint64_t sum; /* of the rest, up to the last change */
	uint32_t kind;
	uint32_t count;	 /* of changes, which are in order of reference */
	uint64_t target; /* the leaf's number, or the segment's index */
	struct leaf leaf;
	struct change changes[CHANGES_MAX];
};

enum phase {
	PHASE_IDLE = 1,
	PHASE_PREPARING = 2, /* the plan is to be taken back */
	PHASE_COMMITTED = 3, /* the plan is to be finished */
};

/* Followed by a mark for each chunk, as far as the value goes. */
struct root {
	uint64_t magic;	   /* and the version above it, which is 0 while the root is made */
	uint64_t features; /* an unknown bit refuses the key */
	uint64_t state;	   /* in each byte: twice the phase, plus which totals count */
	uint64_t reserved;
	struct totals totals[2];
	struct plan plan;
};
_Static_assert(sizeof(struct root) == 3232, "dedup format changed");
_Static_assert(sizeof(struct record) == 4136, "dedup format changed");
_Static_assert(2 * WRITE_MAX <= CHANGES_MAX, "a block changes two counts");

/* Only a hint: the chunk itself is asked before it is used. */
enum mark {
	MARK_ABSENT = 0,
	MARK_ROOM = 1,
	MARK_FULL = 2,
};

#endif
