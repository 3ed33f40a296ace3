// SPDX-License-Identifier: BSD-3-Clause
#include <sys/param.h>

#include "histogram.h"

#define MILLION 1000000

uint64_t histogram_top_ns(unsigned bucket)
{
	unsigned shift = MAX(bucket / HISTOGRAM_STEPS, 1) - 1;

	return ((uint64_t)(bucket - shift * HISTOGRAM_STEPS + 1) << shift) - 1;
}

uint64_t histogram_percentile(const struct histogram *histogram, uint32_t per_million)
{
	uint64_t total = 0, seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		total += histogram->counts[i];
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += histogram->counts[i];
		if (seen * MILLION >= total * per_million)
			return MIN(histogram_top_ns(i), histogram->max_ns);
	}
	return histogram->max_ns;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	into->max_ns = MAX(into->max_ns, from->max_ns);
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		into->counts[i] += from->counts[i];
}
