// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#define ITEM_MAX 200U

static struct pmkv_region region;

static struct pmkv_table *table_make(struct pmkv_table_opts opts, uint64_t slots)
{
	struct pmkv_table *table = NULL;

	opts.size = sizeof(opts);
	region_make(&region, pmkv_table_bytes(&opts, slots));
	assert_ok(pmkv_table_open(&region, &opts, &table));
	return table;
}

static void table_drop(struct pmkv_table *table)
{
	pmkv_table_close(table);
	free(region.data);
}

static struct pmkv_table_info checked(const struct pmkv_table *table)
{
	struct pmkv_table_info info = { .size = sizeof(info) };

	assert_ok(pmkv_table_check(table, &info));
	return info;
}

/* Key number n starts with n. Its value follows from a seed, which is 0 if it has none. */
struct model {
	const struct pmkv_table_opts *opts;
	uint64_t seeds[400];
	uint64_t count;
	uint64_t visited;
};

static int compare_entry(const void *key, const void *value, void *arg)
{
	struct model *model = arg;
	uint8_t expected[ITEM_MAX];
	uint16_t number;

	memcpy(&number, key, sizeof(number));
	assert_true(number < ARRAY_SIZE(model->seeds) && model->seeds[number]);
	fill(expected, model->opts->value_bytes, model->seeds[number]);
	assert_memory_equal(value, expected, model->opts->value_bytes);
	model->visited++;
	return 0;
}

static void step(struct pmkv_table *table, struct model *model, struct rng *rng)
{
	uint16_t number = rng_below(rng, ARRAY_SIZE(model->seeds));
	uint64_t *had = &model->seeds[number], seed = rng_next(rng);
	uint8_t key[ITEM_MAX], value[ITEM_MAX];
	uint32_t verb = rng_below(rng, 6);
	int rc;

	fill(key, model->opts->key_bytes, number);
	memcpy(key, &number, sizeof(number));
	fill(value, model->opts->value_bytes, seed);
	if (verb == 0) {
		assert_int_equal(pmkv_table_erase(table, key), *had ? 0 : -ENOENT);
		model->count -= *had != 0;
		*had = 0;
	} else if (verb == 1) {
		assert_int_equal(pmkv_table_update(table, key, value), *had ? 0 : -ENOENT);
		*had = *had ? seed : 0;
	} else if ((rc = pmkv_table_insert(table, key, value))) {
		assert_int_equal(rc, *had ? -EEXIST : -ENOSPC);
	} else {
		assert_int_equal(*had, 0);
		model->count++;
		*had = seed;
	}
	assert_int_equal(pmkv_table_get(table, key, value), *had ? 0 : -ENOENT);
	if (*had)
		compare_entry(key, value, model);
}

/* There are more keys than slots, so each table is mostly full. */
static void it_agrees_with_a_model(void **state)
{
	static const struct pmkv_table_opts shapes[] = {
		{ .key_bytes = 8, .value_bytes = 8, .seed = 1 },
		{ .key_bytes = 2, .value_bytes = 0, .bucket_slots = 8, .seed = 2 },
		{ .key_bytes = 32, .value_bytes = 4, .bucket_slots = 4, .moves = 8, .seed = 3 },
		{ .key_bytes = 13, .value_bytes = 21, 1, 3, 500, 2, 1, .seed = 4 },
		{ .key_bytes = ITEM_MAX,
		  .value_bytes = ITEM_MAX,
		  .overflow_permille = 200,
		  .seed = 5 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		struct pmkv_table *table = table_make(shapes[i], 250);
		struct model model = { .opts = &shapes[i] };
		struct rng rng = { .seed = i };

		for (unsigned round = 0; round < 100; round++) {
			for (unsigned j = 0; j < 200; j++)
				step(table, &model, &rng);
			pmkv_table_close(table);
			assert_ok(pmkv_table_open(&region, NULL, &table));
			model.visited = 0;
			assert_ok(pmkv_table_iterate(table, compare_entry, &model));
			assert_int_equal(model.visited, model.count);
			assert_int_equal(checked(table).count, model.count);
		}
		assert_true(checked(table).overflow_count > 0);
		table_drop(table);
	}
}

static void it_fills_to_95_percent_and_then_stays_intact(void **state)
{
	for (uint64_t slots = 1000, seed = 1; slots <= 1000000; slots *= 10, seed++) {
		struct pmkv_table *table = table_make(
			(struct pmkv_table_opts){ .key_bytes = 8, .value_bytes = 8, .seed = seed },
			slots);
		void *before = malloc(region.len);
		struct pmkv_table_info info;
		uint64_t count = 0, value;

		while (!pmkv_table_insert(table, &count, &count))
			count++;
		memcpy(before, region.data, region.len);
		assert_int_equal(pmkv_table_insert(table, &count, &count), -ENOSPC);
		assert_ok(memcmp(before, region.data, region.len));

		info = checked(table);
		print_message("%.1f%% of %zu slots\n", 100.0 * (double)count / (double)info.slots,
			      (size_t)info.slots);
		assert_in_range(info.slots, slots, slots + 14);
		assert_int_equal(info.count, count);
		assert_true(count * 100 >= info.slots * 95);
		for (uint64_t key = 0; key < count; key++)
			assert_true(!pmkv_table_get(table, &key, &value) && value == key);
		free(before);
		table_drop(table);
	}
}

static void it_stays_at_95_percent_through_churn(void **state)
{
	struct pmkv_table *table =
		table_make((struct pmkv_table_opts){ .key_bytes = 8, .seed = 1 }, 20000);
	uint64_t count = checked(table).slots * 95 / 100;

	for (uint64_t key = 0; key < 10 * count; key++) {
		assert_ok(pmkv_table_insert(table, &key, NULL));
		if (key >= count)
			assert_ok(pmkv_table_erase(table, &(uint64_t){ key - count }));
	}
	table_drop(table);
}

static void a_change_to_one_word_needs_no_log(void **state)
{
	struct pmkv_table *table =
		table_make((struct pmkv_table_opts){ .key_bytes = 1, .value_bytes = 20 }, 10);

	assert_ok(pmkv_table_insert(table, "k", "........--------...."));
	fences = 0;
	assert_ok(pmkv_table_update(table, "k", "........++++++++...."));
	assert_int_equal(fences, 1);
	assert_ok(pmkv_table_update(table, "k", "+.......++++++++...+"));
	assert_int_equal(fences, 1 + 4);
	table_drop(table);
}

static int remove_entry(const void *key, const void *value, void *table)
{
	return pmkv_table_erase(table, key) ?: *(const uint8_t *)key == 'b';
}

static void a_visitor_may_remove_and_stop(void **state)
{
	struct pmkv_table *table = table_make((struct pmkv_table_opts){ .key_bytes = 1 }, 100);

	for (const char *key = "abcdefghijklmnop"; *key; key++)
		assert_ok(pmkv_table_insert(table, key, NULL));
	assert_int_equal(pmkv_table_iterate(table, remove_entry, table), 1);
	assert_ok(pmkv_table_iterate(table, remove_entry, table));
	assert_int_equal(checked(table).count, 0);
	table_drop(table);
}

static void bad_settings_are_refused(void **state)
{
	static const struct pmkv_table_opts shapes[] = {
		{ sizeof(*shapes), .key_bytes = 0 },
		{ sizeof(*shapes), .key_bytes = PMKV_ITEM_MAX + 1 },
		{ sizeof(*shapes), 8, .value_bytes = PMKV_ITEM_MAX + 1 },
		{ sizeof(*shapes), 8, .bucket_slots = 65537 },
		{ sizeof(*shapes), 8, .overflow_moves = 9 },
		{ sizeof(*shapes), 8, .overflow_permille = 501 },
		{ .key_bytes = 8 },
	};
	const struct pmkv_table_opts good = { sizeof(good), .key_bytes = 8 };
	struct pmkv_table *table = NULL;

	region_make(&region, 4096);
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		assert_int_equal(pmkv_table_bytes(&shapes[i], 10), 0);
		assert_int_equal(pmkv_table_open(&region, &shapes[i], &table), -EINVAL);
	}
	assert_int_equal(pmkv_table_bytes(&good, UINT64_MAX), 0);
	table_drop(table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_agrees_with_a_model),
		cmocka_unit_test(it_fills_to_95_percent_and_then_stays_intact),
		cmocka_unit_test(it_stays_at_95_percent_through_churn),
		cmocka_unit_test(a_change_to_one_word_needs_no_log),
		cmocka_unit_test(a_visitor_may_remove_and_stop),
		cmocka_unit_test(bad_settings_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
