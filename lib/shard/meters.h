/* SPDX-License-Identifier: BSD-3-Clause */
/* What a shard counts and times for its metrics. Only its own thread touches the numbers. */
#ifndef SHARD_METERS_H
#define SHARD_METERS_H

#include <pthread.h>
#include <stdatomic.h>

#include "wire/metrics.h"

/* One message in this many is timed, since two readings of the clock would show in a short one. */
#define TIMED_ONE_IN 32U

/* The request of a session that is being timed. */
struct stopwatch {
	uint64_t started_ns; /* 0 if there is none */
	uint16_t tag;
	uint16_t kind;
};

struct meters {
	uint32_t dice;
	uint64_t requests[METRICS_KINDS];
	struct latency latencies[METRICS_KINDS];

	/* Another thread's order for a copy. */
	atomic_bool ordered;
	pthread_mutex_t lock;
	pthread_cond_t filled;
	struct metrics *order;
	int order_rc;
};

/* Steps of the golden ratio, which fall in with no client's rhythm. */
static inline bool meters_pick(struct meters *meters)
{
	meters->dice += 0x9e3779b9U;
	return meters->dice < UINT32_MAX / TIMED_ONE_IN;
}

#endif
