/* SPDX-License-Identifier: BSD-3-Clause */
/* Random changes to keys of every kind, and digests by which to compare pools with pieces. */
#ifndef TESTS_STORE_CHURN_H
#define TESTS_STORE_CHURN_H

#include "rig.h"
#include "store/raw.h"
#include "store/snapshot.h"

#define CHURN_KEYS 4000U
#define OWN	   CHURN_KEYS /* the place of the pool's own allocations */

/* Of each key's value, rawness and allocations; 0 if it is missing. */
struct digests {
	uint64_t of[CHURN_KEYS + 1];
};

/* Calls until it no longer asks to be called again. */
#define persist(rig, call)                                                 \
	({                                                                 \
		int last;                                                  \
		while ((last = (call)) == -EAGAIN || last == -EINPROGRESS) \
			store_work((rig)->store);                          \
		last;                                                      \
	})

/* One change, as a client or a plugin would make it. */
void churn(struct rig *rig, uint64_t *state);

/* Read by key, and not through a snapshot. */
void digests_read(struct rig *rig, struct digests *digests);

uint32_t piece_key(const struct pmkv_piece *piece);
void digests_add(struct digests *digests, const struct pmkv_piece *piece);

#endif
