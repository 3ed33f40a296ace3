// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#define ENTRIES 100000U
#define BATCH	100U

static struct pmkv_region region;

static struct pmkv_filter *filter_make(uint32_t key_bytes, uint32_t entry_bits, uint64_t entries)
{
	const struct pmkv_filter_opts opts = { sizeof(opts), key_bytes, entry_bits, .seed = 1 };
	struct pmkv_filter *filter = NULL;

	region_make(&region, pmkv_filter_bytes(&opts, entries));
	assert_ok(pmkv_filter_open(&region, &opts, &filter));
	return filter;
}

static void filter_drop(struct pmkv_filter *filter)
{
	pmkv_filter_close(filter);
	free(region.data);
}

/* The keys are neighbouring numbers, which a poor hash would show. */
static double false_percent(uint32_t entry_bits)
{
	struct pmkv_filter *filter = filter_make(8, entry_bits, ENTRIES);
	uint64_t keys[BATCH], found = 0;

	assert_true(region.len < ENTRIES * (entry_bits ?: 11) / 8 + 512);
	for (uint64_t first = 0; first < UINT64_C(6) * ENTRIES; first += BATCH) {
		for (uint64_t i = 0; i < BATCH; i++)
			keys[i] = first + i;
		if (first < ENTRIES)
			assert_ok(pmkv_filter_add(filter, BATCH, keys));
		else
			found += pmkv_filter_test(filter, BATCH, keys, NULL);
	}
	filter_drop(filter);
	return 100.0 * (double)found / (5 * ENTRIES);
}

static void it_has_under_1_percent_of_false_positives(void **state)
{
	double percent = false_percent(0);

	print_message("%.2f%% at 11 bits an entry\n", percent);
	assert_true(percent > 0.5 && percent < 1);
	assert_true(false_percent(2) < 41);
	assert_true(false_percent(16) < 0.1);
	assert_true(false_percent(32) < 0.002);
}

static void it_agrees_with_a_model(void **state)
{
	struct pmkv_filter *filter = filter_make(2, 0, 500);
	bool added[4000] = { 0 };
	struct rng rng = { .seed = 1 };

	for (unsigned round = 0; round < 3000; round++) {
		size_t count = rng_below(&rng, BATCH), found = 0, all;
		bool adds = rng_one_in(&rng, 3);
		uint16_t keys[BATCH];
		uint8_t maybe[BATCH];

		for (size_t i = 0; i < count; i++) {
			keys[i] = rng_below(&rng, ARRAY_SIZE(added));
			added[keys[i]] |= adds;
		}
		assert_ok(pmkv_filter_add(filter, adds ? count : 0, keys));
		if (rng_one_in(&rng, 50)) {
			memset(added, 0, sizeof(added));
			assert_ok(pmkv_filter_clear(filter));
			assert_int_equal(pmkv_filter_test(filter, count, keys, NULL), 0);
		}
		pmkv_filter_close(filter);
		assert_ok(pmkv_filter_open(&region, NULL, &filter));
		all = pmkv_filter_test(filter, count, keys, maybe);
		for (size_t i = 0; i < count; found += maybe[i++]) {
			assert_true(maybe[i] >= added[keys[i]]);
			assert_int_equal(maybe[i], pmkv_filter_test(filter, 1, &keys[i], NULL));
		}
		assert_int_equal(all, found);
	}
	filter_drop(filter);
}

static void bad_settings_are_refused(void **state)
{
	static const struct pmkv_filter_opts shapes[] = {
		{ sizeof(*shapes), .key_bytes = 0 },
		{ sizeof(*shapes), 8, .entry_bits = 1 },
		{ sizeof(*shapes), 8, .entry_bits = 33 },
		{ sizeof(*shapes), 8, .reserved = 1 },
	};
	const struct pmkv_filter_opts good = { sizeof(good), .key_bytes = 8 };
	struct pmkv_filter *filter = NULL;

	region_make(&region, 4096);
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		assert_int_equal(pmkv_filter_bytes(&shapes[i], 10), 0);
		assert_int_equal(pmkv_filter_open(&region, &shapes[i], &filter), -EINVAL);
	}
	assert_int_equal(pmkv_filter_bytes(&good, UINT64_MAX), 0);
	filter_drop(filter);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_has_under_1_percent_of_false_positives),
		cmocka_unit_test(it_agrees_with_a_model),
		cmocka_unit_test(bad_settings_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
