/* SPDX-License-Identifier: BSD-3-Clause */
/* The key's value; pmkv-cdp(5) describes it. */
#ifndef CDP_ROOT_H
#define CDP_ROOT_H

#include "format.h"

#define TAIL_RECORDS  1024U
#define TAIL_SPARE    512U /* of those, for holes and restores when the pool is full */
#define RESTORE_SPARE 16U  /* of those, for restores alone: a mass deletion must not use them up */
static_assert(PMKV_CDP_WRITES_MAX < TAIL_RECORDS - TAIL_SPARE, "an update must fit");

/* What seldom changes. */
struct state {
	uint64_t flags;
	uint64_t keep_ns;
	uint64_t keep_quanta;
	uint64_t writer;
	uint64_t oldest_ns;
	uint64_t aged;	   /* the position at oldest_ns */
	uint64_t released; /* what died before this position is the caller's no longer */
	uint64_t spilled;  /* records before this position are in their quanta */
	uint64_t restored; /* the position after the last restore, or 0 */
	uint64_t holds_sum;
	uint64_t sum;
};

struct hold {
	uint64_t id;
	uint64_t time_ns;
	uint64_t until_ns; /* it has lapsed by then */
};

struct slot {
	struct state state;
	struct hold holds[PMKV_CDP_HOLDS_MAX];
	uint64_t reserved[5];
};

struct root {
	uint64_t magic;	   /* and the format's version above it */
	uint64_t features; /* an unknown bit refuses the key */
	uint64_t quantum;
	uint64_t created_ns;
	uint64_t sum;
	uint64_t unsettled; /* the head may be visible and not durable */
	uint64_t reserved[2];

	uint64_t head; /* sealed: twice the count, and the slot in force. The commit point. */
	uint64_t base; /* sealed; the one word here that background work changes */
	uint64_t reserved_too[6];

	struct slot slots[2];
	/* A ring of the latest records, so that an update needs no word with the shard. */
	struct record tail[TAIL_RECORDS];
};
static_assert(offsetof(struct root, tail) == 1920, "cdp format changed");

#endif
