// SPDX-License-Identifier: BSD-3-Clause
/* Which key comes next. */
#include <math.h>

#include "pattern.h"
#include "workload.h"

#define ZIPF_THETA     0.99 /* YCSB's */
#define ZIPF_DRAWS_MIN 65536

static size_t draws_bytes(const struct draws *draws)
{
	return (draws->count + DRAWS_AHEAD) * sizeof(*draws->numbers);
}

static int draws_alloc(struct draws *draws, size_t count)
{
	*draws = (struct draws){ .count = count };
	draws->numbers = region_alloc(draws_bytes(draws));
	return draws->numbers ? 0 : -1;
}

void draws_free(struct draws *draws)
{
	region_free(draws->numbers, draws_bytes(draws));
}

int draws_uniform(struct draws *draws, size_t keys, uint64_t seed)
{
	if (draws_alloc(draws, keys))
		return -1;
	for (size_t i = 0; i < keys && !interrupted; i++) {
		size_t pick = pattern_scramble(~seed - i, WORD_BYTES) % (i + 1);

		draws->numbers[i] = draws->numbers[pick];
		draws->numbers[pick] = (uint32_t)i;
	}
	return interrupted ? -1 : 0;
}

/*
 * The approximation that YCSB uses, from Gray et al., "Quickly generating billion-record
 * synthetic databases". A key's number is its rank; the key itself is that scrambled.
 */
int draws_zipfian(struct draws *draws, size_t keys, uint64_t seed)
{
	double zeta = 0, zeta2 = 1 + pow(2, -ZIPF_THETA), eta;

	if (draws_alloc(draws, MAX(keys, ZIPF_DRAWS_MIN)))
		return -1;
	for (size_t rank = 1; rank <= keys && !interrupted; rank++)
		zeta += pow((double)rank, -ZIPF_THETA);
	eta = keys > 2 ? (1 - pow(2 / (double)keys, 1 - ZIPF_THETA)) / (1 - zeta2 / zeta) : 0;

	for (size_t i = 0; i < draws->count && !interrupted; i++) {
		double u = (double)(pattern_scramble(seed + i, WORD_BYTES) >> 11) * 0x1p-53;
		double rank = u * zeta >= 1;

		if (u * zeta >= zeta2)
			rank = (double)keys * pow(eta * u - eta + 1, 1 / (1 - ZIPF_THETA));
		draws->numbers[i] = (uint32_t)MIN((size_t)rank, keys - 1);
	}
	return interrupted ? -1 : 0;
}
