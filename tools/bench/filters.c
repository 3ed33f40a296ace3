// SPDX-License-Identifier: BSD-3-Clause
/* The rows of the blocked Bloom filter, and the classic filter that it is held against. */
#include <pmkv/pds.h>

#include "pattern.h"
#include "rows.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Both filters have the same size, hash function and number of bits for each key. */
#define ENTRY_BITS 11U
#define KEY_BITS   5U
#define BATCH_KEYS 256U
#define AHEAD	   16U

/* Each has the keys below count. */
struct filters {
	struct pmkv_region region;
	struct pmkv_filter *blocked;
	uint64_t *classic;
	uint64_t classic_bits;
	uint64_t count;
	uint64_t seed;
	uint64_t random;
	size_t (*test)(const struct filters *filters, const uint64_t *keys);
};

static uint64_t classic_hash(const struct filters *filters, const uint64_t *key)
{
	return XXH3_64bits_withSeed(key, sizeof(*key), filters->seed);
}

static uint64_t classic_next_bit(const struct filters *filters, uint64_t *hash)
{
	*hash *= PATTERN_STEP;
	return (uint64_t)((unsigned __int128)*hash * filters->classic_bits >> 64);
}

static void classic_fetch(const struct filters *filters, const uint64_t *key, uint64_t *bits)
{
	uint64_t hash = classic_hash(filters, key);

	for (unsigned i = 0; i < KEY_BITS; i++) {
		bits[i] = classic_next_bit(filters, &hash);
		__builtin_prefetch(&filters->classic[bits[i] / 64]);
	}
}

/* With the blocked filter's prefetching. It sets the bits too, if it @adds. */
static inline size_t classic_batch(const struct filters *filters, const uint64_t *keys, bool adds)
{
	uint64_t bits[AHEAD][KEY_BITS];
	size_t found = 0;

	for (unsigned i = 0; i < AHEAD; i++)
		classic_fetch(filters, &keys[i], bits[i]);
	for (unsigned i = 0; i < BATCH_KEYS; i++) {
		uint64_t *mine = bits[i % AHEAD], all = 1;

		for (unsigned j = 0; j < KEY_BITS; j++) {
			if (adds)
				filters->classic[mine[j] / 64] |= UINT64_C(1) << mine[j] % 64;
			all &= filters->classic[mine[j] / 64] >> mine[j] % 64;
		}
		found += all;
		if (i + AHEAD < BATCH_KEYS)
			classic_fetch(filters, &keys[i + AHEAD], mine);
	}
	return found;
}

static size_t test_prefetching(const struct filters *filters, const uint64_t *keys)
{
	return classic_batch(filters, keys, false);
}

/* As in the textbook, it stops at a key's first clear bit. */
static size_t test_classic(const struct filters *filters, const uint64_t *keys)
{
	size_t found = 0;

	for (unsigned i = 0; i < BATCH_KEYS; i++) {
		uint64_t hash = classic_hash(filters, &keys[i]), all = 1;

		for (unsigned j = 0; all && j < KEY_BITS; j++) {
			uint64_t bit = classic_next_bit(filters, &hash);

			all &= filters->classic[bit / 64] >> bit % 64;
		}
		found += all;
	}
	return found;
}

static size_t test_blocked(const struct filters *filters, const uint64_t *keys)
{
	return pmkv_filter_test(filters->blocked, BATCH_KEYS, keys, NULL);
}

static void keys_from(uint64_t *keys, uint64_t first)
{
	for (unsigned i = 0; i < BATCH_KEYS; i++)
		keys[i] = first + i;
}

static int filters_open(struct fixture *fixture)
{
	const struct pmkv_filter_opts opts = { sizeof(opts), WORD_BYTES, ENTRY_BITS,
					       .seed = fixture->seed };
	struct filters *filters = fixture->state;
	uint64_t keys[BATCH_KEYS];
	size_t len;

	filters->count = roundup(fixture->shape.keys, BATCH_KEYS);
	filters->classic_bits = filters->count * ENTRY_BITS;
	filters->seed = fixture->seed;
	len = pmkv_filter_bytes(&opts, filters->count);
	filters->region =
		(struct pmkv_region){ sizeof(filters->region), .data = region_alloc(len), len };
	filters->classic = region_alloc(len);
	if (!filters->region.data || !filters->classic)
		return -1;
	if (pmkv_filter_open(&filters->region, &opts, &filters->blocked))
		return complain("cannot make a filter");
	for (uint64_t first = 0; first < filters->count && !interrupted; first += BATCH_KEYS) {
		keys_from(keys, first);
		pmkv_filter_add(filters->blocked, BATCH_KEYS, keys);
		classic_batch(filters, keys, true);
	}
	return interrupted ? -1 : 0;
}

static void filters_close(struct fixture *fixture)
{
	struct filters *filters = fixture->state;

	pmkv_filter_close(filters->blocked);
	region_free(filters->region.data, filters->region.len);
	region_free(filters->classic, filters->region.len);
}

/* Half of the keys are there. */
static int test_batch(void *arg)
{
	struct filters *filters = arg;
	uint64_t keys[BATCH_KEYS];
	size_t present = 0;

	for (unsigned i = 0; i < BATCH_KEYS; i++) {
		filters->random = filters->random * PATTERN_STEP + 1;
		keys[i] = (uint64_t)((unsigned __int128)filters->random * filters->count >> 63);
		present += keys[i] < filters->count;
	}
	return filters->test(filters, keys) < present ? complain("a filter has lost a key") : 0;
}

static int measure_tests(struct fixture *fixture, const struct probe *probe,
			 size_t (*test)(const struct filters *, const uint64_t *),
			 double figures[FIGURES])
{
	((struct filters *)fixture->state)->test = test;
	if (measure_steps(fixture, probe, test_batch, fixture->state, figures))
		return -1;
	figures_from_rate(fixture, figures[OPS_PER_S] * BATCH_KEYS, figures);
	return 0;
}

static int measure_blocked(struct fixture *fixture, const struct probe *probe,
			   double figures[FIGURES])
{
	return measure_tests(fixture, probe, test_blocked, figures);
}

static int measure_classic(struct fixture *fixture, const struct probe *probe,
			   double figures[FIGURES])
{
	return measure_tests(fixture, probe, probe->job.batched ? test_prefetching : test_classic,
			     figures);
}

static int measure_false(struct fixture *fixture, const struct probe *probe,
			 double figures[FIGURES])
{
	const struct filters *filters = fixture->state;
	uint64_t keys[BATCH_KEYS], tried = 0, found = 0;

	for (; tried < MIB; tried += BATCH_KEYS) {
		keys_from(keys, filters->count + tried);
		found += test_blocked(filters, keys);
	}
	figures[0] = 100.0 * (double)found / (double)tried;
	return 0;
}

/* clang-format off */

static const struct subject subject =
	{ sizeof(struct filters), .open = filters_open, .close = filters_close };

/* By default, 157 MiB each. */
static const struct stage filters = { .subject = &subject, .scale = 120 };

static const struct probe blocked = { .stage = &filters, .measure = measure_blocked };

static const struct row rows[] = {
	{ "filter-false", "The blocked filter's false positives, at 11 bits an entry",
	  ONE(UNIT_PERCENT, PROBE(filters, measure_false, .rounds_max = 1), 0), AT_MOST(1) },
	{ "filter-test", "Its batched lookups, half of them hits, against a classic filter's",
	  RATES(&blocked, PROBE(filters, measure_classic, GET(1))), .against = "classic", AT_LEAST(2) },
	{ "filter-prefetch", "The same, when the classic filter prefetches too",
	  RATES(&blocked, PROBE(filters, measure_classic, BATCH(BATCH_KEYS))), .against = "classic" },
};

/* clang-format on */

const struct topic filters_topic = { rows, ARRAY_SIZE(rows) };
