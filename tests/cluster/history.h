/* SPDX-License-Identifier: BSD-3-Clause */
/* Clients that race for a few keys and record what they see, in memory that all of them share. */
#ifndef TESTS_CLUSTER_HISTORY_H
#define TESTS_CLUSTER_HISTORY_H

#include <stdatomic.h>

#include "linear.h"
#include "rig.h"

#define HISTORY_OPS 2000000U
#define TALLY_MAX   100000U
#define TALLY_KEY   "tally"
#define WRITERS	    2U /* the first clients; they depose each other now and then */
#define CLIENTS	    4U

/* Odd ones are on the right. */
#define SIDE_OF(client) ((client) % 2 ? RIGHT : LEFT)

struct history {
	atomic_uint count;
	atomic_uint writes;  /* that were acknowledged */
	atomic_uint deposed; /* times that a writer was told so */
	atomic_uint writer;  /* the client that wrote last */
	atomic_uint ledger;  /* keys that are written once, so that no later write hides a loss */
	atomic_uint adds;    /* to the tally: those that may have happened, and their answers */
	atomic_bool counted[TALLY_MAX];
	struct linear_op ops[HISTORY_OPS];
};

extern struct history *history;

/* Never returns. It exits with a message if it sees what no failure can excuse. */
void client_main(uint32_t number, uint64_t seed);

/* Reads every key into the history, once all is well. */
void history_finish(struct pmkv_cluster_pool *pool);

#endif
