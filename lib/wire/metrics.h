/* SPDX-License-Identifier: BSD-3-Clause */
/* A shard's metrics as numbers, and their translation for Prometheus, which is done elsewhere. */
#ifndef WIRE_METRICS_H
#define WIRE_METRICS_H

#include "wire/wire.h"

/* Operations count under their opcodes, and every other request under 0. */
#define METRICS_KINDS (PMKV_OP_INVOKE_PUT + 1U)

/* Bucket n counts times up to this many nanoseconds, shifted left by n; the last has no bound. */
#define LATENCY_FIRST_NS UINT64_C(250)
#define LATENCY_BUCKETS	 26U

static inline uint32_t metrics_kind(uint32_t opcode)
{
	return opcode < METRICS_KINDS ? opcode : 0;
}

struct latency {
	uint64_t sum_ns;
	uint64_t counts[LATENCY_BUCKETS];
};

/* A reply to METRICS is this, and then a page of the pools whose names come after its key. */
struct shard_metrics {
	uint64_t uptime_ns;
	uint64_t clients;
	uint64_t failures;
	uint64_t bytes_in;
	uint64_t bytes_out;
	uint64_t commits;
	uint64_t requests[METRICS_KINDS];
	struct latency latencies[METRICS_KINDS];
};
static_assert(sizeof(struct shard_metrics) == 2288, "protocol changed");

struct pool_metrics {
	char name[PMKV_NAME_MAX + 1];
	uint64_t requests;
	uint64_t total_bytes;
	uint64_t used_bytes;
	uint64_t index_bytes;
	uint64_t longest_free_bytes;
	uint64_t keys;
	uint64_t allocations;
	uint64_t rebuilding;
	uint64_t damaged;
	uint64_t failed;
	uint64_t plugin_restarts;
	uint64_t journal_bytes;
	uint64_t journal_used_bytes;
	uint64_t journal_written_bytes;
	uint64_t journal_syncs;
	uint64_t journal_checkpoints;
};
static_assert(sizeof(struct pool_metrics) == 384, "protocol changed");

struct metrics {
	struct shard_metrics shard;
	struct pool_metrics *pools; /* by name; for free() */
	size_t pool_count;
};

/* For free(); NULL if memory runs out. With @numbered, each series says which shard it is of. */
char *metrics_text(const struct metrics *shards, size_t count, bool numbered);

#endif
