// SPDX-License-Identifier: BSD-3-Clause
/* What each structure makes of a region that is too small, foreign, read-only or damaged. */
#include "rig.h"

#define BYTES	     2048U
#define HEAD_BYTES   72U /* the settings, and the length of the log */
#define ITEM_BYTES   12U
#define ITEMS	     40U
#define VERSION_BYTE 6U

/*
 * Each opens its structure, making it for items of @item_bytes if that is not 0,
 * and then calls every function. It returns what the open did, or the first change.
 */
typedef int use_fn(const struct pmkv_region *region, uint32_t item_bytes);

static uint8_t items[ITEMS + 1][ITEM_BYTES];

static int touch(const void *key, const void *value, void *scratch)
{
	memcpy(scratch, key, ITEM_BYTES);
	memcpy(scratch, value, ITEM_BYTES);
	return 0;
}

static int use_table(const struct pmkv_region *region, uint32_t item_bytes)
{
	const struct pmkv_table_opts opts = { sizeof(opts), item_bytes, item_bytes, 3, .seed = 1 };
	struct pmkv_table_info info = { .size = sizeof(info) };
	struct pmkv_table *table = NULL;
	uint8_t scratch[ITEM_BYTES];
	int rc = pmkv_table_open(region, item_bytes ? &opts : NULL, &table);

	if (rc)
		return rc;
	rc = pmkv_table_erase(table, items[ITEMS]) == -EROFS ? -EROFS : 0;
	for (unsigned i = 0; i < ITEMS; i++) {
		pmkv_table_erase(table, items[i / 2]);
		pmkv_table_insert(table, items[i / 2], items[i]);
		pmkv_table_insert(table, items[i], items[i]);
		pmkv_table_update(table, items[i], items[i + 1]);
		pmkv_table_get(table, items[i], scratch);
	}
	pmkv_table_iterate(table, touch, scratch);
	pmkv_table_check(table, &info);
	pmkv_table_close(table);
	return rc;
}

static int use_nameless(const struct pmkv_region *region, uint32_t item_bytes)
{
	const struct pmkv_nameless_opts opts = { sizeof(opts), item_bytes };
	uint8_t scratch[ITEM_BYTES];
	struct pmkv_nameless *store = NULL;
	uint32_t keys[3];
	int rc = pmkv_nameless_open(region, item_bytes ? &opts : NULL, &store);

	if (rc)
		return rc;
	rc = pmkv_nameless_erase(store, 0, NULL);
	for (uint32_t key = 0; key < ITEMS; key++) {
		pmkv_nameless_insert(store, 3, items, keys);
		pmkv_nameless_update(store, 2, (uint32_t[]){ key, key / 2 }, items);
		pmkv_nameless_get(store, 1, &key, scratch);
	}
	for (uint32_t key = 0; key < ITEMS; key += 2)
		pmkv_nameless_erase(store, 1, &key);
	pmkv_nameless_check(store);
	pmkv_nameless_close(store);
	return rc;
}

static int use_filter(const struct pmkv_region *region, uint32_t item_bytes)
{
	const struct pmkv_filter_opts opts = { sizeof(opts), item_bytes, .seed = 1 };
	struct pmkv_filter *filter = NULL;
	int rc = pmkv_filter_open(region, item_bytes ? &opts : NULL, &filter);

	if (rc)
		return rc;
	rc = pmkv_filter_clear(filter);
	pmkv_filter_add(filter, ITEMS, items);
	pmkv_filter_test(filter, ITEMS, items, NULL);
	pmkv_filter_close(filter);
	return rc;
}

static use_fn *const uses[] = { use_table, use_nameless, use_filter };
static struct pmkv_region region;

static void assert_refused(use_fn *use, uint32_t item_bytes, int expected)
{
	uint8_t before[BYTES];

	memcpy(before, region.data, region.len);
	assert_int_equal(use(&region, item_bytes), expected);
	assert_memory_equal(before, region.data, region.len);
}

static void a_small_or_foreign_region_is_refused(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		region_make(&region, BYTES);
		assert_refused(uses[i], 0, -ENOENT);
		for (region.len = 0; region.len < 384; region.len += 32)
			assert_refused(uses[i], ITEM_BYTES, -ERANGE);

		region.len = BYTES;
		for (size_t at = 0; at < BYTES; at += 23) {
			((uint8_t *)region.data)[at] = 'x';
			assert_refused(uses[i], ITEM_BYTES, -EMEDIUMTYPE);
			((uint8_t *)region.data)[at] = 0;
		}

		assert_ok(uses[i](&region, ITEM_BYTES));
		assert_refused(uses[(i + 1) % ARRAY_SIZE(uses)], ITEM_BYTES, -EMEDIUMTYPE);
		assert_refused(uses[i], ITEM_BYTES - 1, -EINVAL);
		region.len--;
		assert_refused(uses[i], 0, -EUCLEAN);
		free(region.data);
	}
}

static void a_reader_changes_nothing_and_needs_no_alignment(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		uint8_t *start;

		region_make(&region, BYTES + 1);
		start = region.data;
		region.len = BYTES;
		assert_ok(uses[i](&region, ITEM_BYTES));
		region.data = memmove(start + 1, start, BYTES);
		assert_refused(uses[i], 0, -EINVAL);
		region.flags = PMKV_RDONLY;
		assert_refused(uses[i], 0, -EROFS);
		free(start);
	}
}

static int head_failure(size_t at, uint8_t byte)
{
	if (at < VERSION_BYTE)
		return -EMEDIUMTYPE;
	return at < 16 && (at != VERSION_BYTE || byte) ? -EPROTONOSUPPORT : -EUCLEAN;
}

/* The sanitizers, and the check of each flush, see an access that strays. */
static void no_damaged_byte_does_harm(void **state)
{
	static const uint8_t flips[] = { 0x01, 0x80, 0xff };
	uint8_t sound[BYTES], *bytes;

	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		region_make(&region, BYTES);
		bytes = region.data;
		assert_ok(uses[i](&region, ITEM_BYTES));
		memcpy(sound, bytes, BYTES);
		for (size_t n = 0; n < BYTES * ARRAY_SIZE(flips); n++) {
			size_t at = n % BYTES;
			int rc;

			memcpy(bytes, sound, BYTES);
			bytes[at] ^= flips[n / BYTES];
			if (at < HEAD_BYTES) {
				assert_refused(uses[i], ITEM_BYTES, head_failure(at, bytes[at]));
				continue;
			}
			rc = uses[i](&region, 0);
			assert_true(!rc || rc == -EUCLEAN);
		}
		free(bytes);
	}
}

static void a_check_finds_damage_in_the_body(void **state)
{
	struct pmkv_table_info info = { .size = sizeof(info) };
	struct pmkv_nameless *store = NULL;
	struct pmkv_table *table = NULL;
	uint8_t *found;

	region_make(&region, BYTES);
	assert_ok(use_table(&region, ITEM_BYTES));
	assert_ok(pmkv_table_open(&region, NULL, &table));
	assert_ok(pmkv_table_check(table, &info));
	for (found = region.data;
	     (found = memmem(found + 1, BYTES - 1 - (found - (uint8_t *)region.data), items[3],
			     ITEM_BYTES));)
		found[0] ^= 1;
	assert_int_equal(pmkv_table_check(table, &info), -EUCLEAN);
	pmkv_table_close(table);

	memset(region.data, 0, BYTES);
	assert_ok(use_nameless(&region, ITEM_BYTES));
	assert_ok(pmkv_nameless_open(&region, NULL, &store));
	assert_ok(pmkv_nameless_check(store));
	memset((uint8_t *)region.data + BYTES - 200, 0xff, 200);
	assert_int_equal(pmkv_nameless_check(store), -EUCLEAN);
	assert_int_equal(pmkv_nameless_insert(store, 1, items, (uint32_t[1]){ 0 }), -EUCLEAN);
	pmkv_nameless_close(store);
	free(region.data);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_small_or_foreign_region_is_refused),
		cmocka_unit_test(a_reader_changes_nothing_and_needs_no_alignment),
		cmocka_unit_test(no_damaged_byte_does_harm),
		cmocka_unit_test(a_check_finds_damage_in_the_body),
	};

	fill(items, sizeof(items), 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
