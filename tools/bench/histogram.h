/* SPDX-License-Identifier: BSD-3-Clause */
/* Latencies, in buckets that split each power of two into 64: to within 1.6%. */
#ifndef BENCH_HISTOGRAM_H
#define BENCH_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 6U
#define HISTOGRAM_STEPS	    (1U << HISTOGRAM_STEP_BITS)
#define HISTOGRAM_BUCKETS   ((65 - HISTOGRAM_STEP_BITS) * HISTOGRAM_STEPS)

struct histogram {
	uint64_t max_ns;
	uint64_t counts[HISTOGRAM_BUCKETS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t ns)
{
	unsigned shift = 63 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(ns | HISTOGRAM_STEPS);

	histogram->counts[(uint64_t)shift * HISTOGRAM_STEPS + (ns >> shift)]++;
	if (ns > histogram->max_ns)
		histogram->max_ns = ns;
}

void histogram_merge(struct histogram *into, const struct histogram *from);

/* The longest time that @bucket counts. */
uint64_t histogram_top_ns(unsigned bucket);

/* A time that @per_million of the samples do not exceed; never below the true one. */
uint64_t histogram_percentile(const struct histogram *histogram, uint32_t per_million);

#endif
