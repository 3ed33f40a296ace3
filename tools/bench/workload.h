/* SPDX-License-Identifier: BSD-3-Clause */
/* The timed phases, and the pool that they run in. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <pmkv/pmkv.h>

#include "bench.h"
#include "histogram.h"

enum phase_id {
	PHASE_PUT,
	PHASE_OVERWRITE,
	PHASE_GET,
	PHASES,
};

/* One operation on every key, in a random order. */
struct phase {
	const char *name;
	enum pmkv_opcode opcode;
	unsigned generation; /* which of a key's values is written, or expected */
};

extern const struct phase phases[PHASES];

struct phase_result {
	uint64_t ops; /* ended and verified */
	uint64_t elapsed_ns;
	struct histogram latency;
};

struct bench_pool {
	struct pmkv_conn *conn;
	struct pmkv_pool *handle;
	char name[PMKV_NAME_MAX + 1];
};

/* Creates a pool under a new name, with room for the workload. */
int bench_pool_create(struct bench_pool *pool, struct pmkv_conn *conn,
		      const struct options *options);
int bench_pool_delete(struct bench_pool *pool);

/* Runs every phase in an empty pool, and stops at the first wrong result. */
int workload_run(const struct bench_pool *pool, const struct options *options,
		 struct phase_result results[PHASES]);

static inline double phase_ops_per_s(const struct phase_result *result)
{
	return (double)result->ops * NS_PER_S / (double)result->elapsed_ns;
}

#endif
