/* SPDX-License-Identifier: BSD-3-Clause */
/* The workload of IBM's paper on the CDP index, and the two ways to keep that index. */
#ifndef BENCH_CDP_H
#define BENCH_CDP_H

#include <pmkv/cdp.h>

#include "pattern.h"
#include "probe.h"

#define CDP_KEPT	 10U /* quanta */
#define CDP_SPAN_MAX	 100U
#define CDP_RECORD_BYTES 64U
#define CDP_DEPTH_MAX	 256U
#define CDP_OPS_MAX	 2U /* for one record */

/* One record's operations, while they are in flight. */
struct flight {
	struct pmkv_op ops[CDP_OPS_MAX];
	unsigned pending;
	uint64_t bytes[16];
};

/* A volume's index. Record number N has the time N + 2 if it is timed; it was made at 1. */
struct ledger {
	const struct keeper *keeper;
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	const char *name;
	uint64_t blocks;
	uint64_t quantum;
	bool timed;
	uint64_t count;
	void *state; /* the keeper's */
};

/* They return 0 or -errno. */
struct keeper {
	size_t pool_bytes_a_record;
	int (*open)(struct ledger *ledger);
	void (*close)(struct ledger *ledger); /* optional; due whatever open() returned */
	/* Makes the operations for the next record, and sets pending to their number. */
	int (*prepare)(struct ledger *ledger, struct flight *flight);
	int (*finish)(struct pmkv_op *op);
	/* Optional. Adds @count records, at most CDP_DEPTH_MAX, the quickest way. */
	int (*load)(struct ledger *ledger, size_t count);
	/* The map after @count records. */
	int (*query)(struct ledger *ledger, uint64_t count, uint64_t block, uint64_t blocks,
		     pmkv_cdp_visit_fn *visit, void *arg);
};

extern const struct keeper plugin_keeper, plain_keeper;

/* Record @number: a random span at a random place, with addresses of its own. */
static inline struct pmkv_cdp_write cdp_write(const struct ledger *ledger, uint64_t number)
{
	uint64_t bits = pattern_scramble(number + 1, WORD_BYTES);
	uint64_t count = 1 + ((bits & UINT32_MAX) * CDP_SPAN_MAX >> 32);

	return (struct pmkv_cdp_write){
		.size = sizeof(struct pmkv_cdp_write),
		.block = (bits >> 32) * (ledger->blocks - count + 1) >> 32,
		.count = count,
		.address = 1 + number * (CDP_SPAN_MAX + 1),
	};
}

#endif
