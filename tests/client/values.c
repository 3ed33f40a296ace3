/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys and values, at each size where the way they are stored or sent changes. */
#include "suite.h"

#define GUARD 0xa5

static const size_t value_lens[] = {
	0,    1,    15,	  16,		17,	  23,		24,	   25,
	31,   32,   33,	  63,		64,	  65,		4095,	   4096,
	4351, 4352, 4353, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, 128 * KIB, 132 * KIB + 1,
};

static const size_t key_lens[] = {
	1, 7, 8, 9, 16, 17, 24, 25, 31, 32, 33, 255, 256, 4352, PMKV_KEY_MAX - 1, PMKV_KEY_MAX,
};

/* Keys of one value size are prefixes of each other. */
static void each_size(void (*step)(const void *key, size_t key_len, size_t value_len,
				   unsigned seed))
{
	static uint8_t key[PMKV_KEY_MAX];

	memcpy(key, noise(0), sizeof(key));
	for (size_t v = 0; v < ARRAY_SIZE(value_lens); v++) {
		key[0] = v;
		for (size_t k = 0; k < ARRAY_SIZE(key_lens); k++)
			step(key, key_lens[k], value_lens[v], 100 * v + k);
	}
}

static void put_step(const void *key, size_t key_len, size_t value_len, unsigned seed)
{
	assert_ok(pmkv_put(rig.pool, key, key_len, noise(seed), value_len, PMKV_EXCL));
}

static void get_step(const void *key, size_t key_len, size_t value_len, unsigned seed)
{
	size_t len;
	void *value;

	assert_ok(pmkv_get(rig.pool, key, key_len, &value, &len));
	assert_int_equal(len, value_len);
	assert_true(memcmp(value, noise(seed), len) == 0);
	assert_int_equal(((char *)value)[len], 0);
	pmkv_free(value);
}

static void erase_step(const void *key, size_t key_len, size_t value_len, unsigned seed)
{
	assert_ok(pmkv_erase(rig.pool, key, key_len));
	assert_rc(pmkv_erase(rig.pool, key, key_len), -ENOENT);
}

static void every_size_of_key_with_every_size_of_value(void **state)
{
	uint64_t empty_bytes, count;

	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
	empty_bytes = heap_bytes();
	each_size(put_step);
	each_size(get_step);
	rig_restart();
	each_size(get_step);
	assert_ok(pmkv_count(rig.pool, &count));
	assert_int_equal(count, ARRAY_SIZE(key_lens) * ARRAY_SIZE(value_lens));
	each_size(erase_step);
	assert_int_equal(heap_bytes(), empty_bytes);
}

static void any_size_overwrites_any_other(void **state)
{
	uint64_t empty_bytes = heap_bytes();

	for (unsigned seed = 0; seed < 300; seed++) {
		size_t len = value_lens[pick(ARRAY_SIZE(value_lens))];

		assert_ok(put(rig.pool, "8 bytes.", len, seed));
		assert_ok(verify(rig.pool, "8 bytes.", len, seed));
	}
	assert_int_equal(pool_info().count, 1);
	assert_ok(erase(rig.pool, "8 bytes."));
	assert_int_equal(heap_bytes(), empty_bytes);
}

static void a_value_larger_than_the_journal(void **state)
{
	rig_new_pool(NOISE_BYTES + 8 * MIB);
	assert_ok(put(rig.pool, "several", 3 * MIB + 1, 1));
	assert_ok(put(rig.pool, "huge", NOISE_BYTES - 1, 2));
	assert_ok(verify(rig.pool, "huge", NOISE_BYTES - 1, 2));
	rig_restart();
	assert_ok(verify(rig.pool, "several", 3 * MIB + 1, 1));
	assert_ok(verify(rig.pool, "huge", NOISE_BYTES - 1, 2));
}

static void zero_bytes_are_data(void **state)
{
	static const char zeros[40];
	size_t len;
	char buf[sizeof(zeros)];

	for (size_t i = 1; i <= sizeof(zeros); i++)
		assert_ok(pmkv_put(rig.pool, zeros, i, zeros, i, PMKV_EXCL));
	for (size_t i = 1; i <= sizeof(zeros); i++) {
		memset(buf, GUARD, sizeof(buf));
		assert_ok(pmkv_get_into(rig.pool, zeros, i, buf, sizeof(buf), &len));
		assert_int_equal(len, i);
		assert_memory_equal(buf, zeros, len);
	}
	assert_ok(pmkv_put(rig.pool, "empty", 5, NULL, 0, 0));
	assert_ok(verify(rig.pool, "empty", 0, 0));
}

static void get_into_stays_inside_its_buffer(void **state)
{
	static uint8_t buf[LARGE_BYTES];

	for (size_t i = 1; i < ARRAY_SIZE(value_lens); i++) {
		size_t value_len = value_lens[i], len = 0;

		assert_ok(put(rig.pool, "k", value_len, i));
		memset(buf, GUARD, sizeof(buf));
		assert_rc(pmkv_get_into(rig.pool, "k", 1, buf, value_len - 1, &len), -ERANGE);
		assert_int_equal(len, value_len);
		assert_int_equal(buf[value_len - 1], GUARD);
		len = 0;
		assert_rc(pmkv_get_into(rig.pool, "k", 1, NULL, 0, &len), -ERANGE);
		assert_int_equal(len, value_len);
		assert_ok(pmkv_get_into(rig.pool, "k", 1, buf, value_len, &len));
		assert_memory_equal(buf, noise(i), value_len);
		assert_int_equal(buf[value_len], GUARD);
	}
}

static void a_missing_key_is_missing_for_every_call(void **state)
{
	size_t len;
	char buf[8];

	assert_rc(verify(rig.pool, "k", 0, 0), -ENOENT);
	assert_rc(pmkv_get_into(rig.pool, "k", 1, buf, sizeof(buf), &len), -ENOENT);
	assert_rc(erase(rig.pool, "k"), -ENOENT);
	assert_rc(run_one(key_op(PMKV_OP_STAT, "k")), -ENOENT);
}

static void an_exclusive_put_keeps_the_old_value(void **state)
{
	uint64_t used_bytes;

	assert_ok(pmkv_put(rig.pool, "k", 1, noise(1), 10, PMKV_EXCL));
	used_bytes = heap_bytes();
	assert_rc(pmkv_put(rig.pool, "k", 1, noise(2), 1000, PMKV_EXCL), -EEXIST);
	assert_rc(pmkv_put(rig.pool, "k", 1, noise(2), LARGE_BYTES, PMKV_EXCL), -EEXIST);
	assert_ok(verify(rig.pool, "k", 10, 1));
	assert_int_equal(heap_bytes(), used_bytes);
}

static void bad_keys_values_and_flags_are_refused(void **state)
{
	const size_t wraps = (size_t)UINT32_MAX + 2; /* 1, to a careless cast */
	size_t len;
	void *value;

	assert_rc(put(rig.pool, "", 1, 1), -EINVAL);
	assert_rc(verify(rig.pool, "", 1, 1), -EINVAL);
	assert_rc(erase(rig.pool, ""), -EINVAL);
	assert_rc(pmkv_put(rig.pool, noise(0), PMKV_KEY_MAX + 1, "v", 1, 0), -E2BIG);
	assert_rc(pmkv_get(rig.pool, noise(0), PMKV_KEY_MAX + 1, &value, &len), -E2BIG);
	assert_rc(pmkv_erase(rig.pool, noise(0), wraps), -E2BIG);
	assert_rc(put(rig.pool, "k", PMKV_VALUE_MAX + 1UL, 1), -E2BIG);
	assert_rc(put(rig.pool, "k", wraps, 1), -E2BIG);
	assert_rc(pmkv_put(rig.pool, NULL, 1, "v", 1, 0), -EINVAL);
	assert_rc(pmkv_put(rig.pool, "k", 1, NULL, 1, 0), -EINVAL);
	for (unsigned flag = PMKV_EXCL << 1; flag; flag <<= 1)
		assert_rc(pmkv_put(rig.pool, "k", 1, "v", 1, flag), -EINVAL);
	assert_int_equal(pool_info().count, 0);
}

static void one_malformed_operation_stops_them_all(void **state)
{
	struct pmkv_op bad[] = {
		key_op(0, "k"),	   key_op(30, "k"),   key_op(PMKV_OP_PUT | 1U << 16, "k"),
		put_op("", 1, 1),  swap_op("k", ""),  key_op(PMKV_OP_GET, "k"),
		put_op("k", 1, 1), put_op("k", 1, 1),
	};
	struct pmkv_op ops[] = { put_op("good", 1, 1), put_op("good", 1, 1) };

	bad[5].flags = PMKV_EXCL;
	bad[6].flags = 1U << 15;
	bad[7].pool = NULL;
	assert_rc(pmkv_run(rig.conn, ops, 2, PMKV_EXCL), -EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		ops[1] = bad[i];
		assert_rc(pmkv_run(rig.conn, ops, 2, 0), -EINVAL);
		assert_rc(submit_all(rig.conn, ops, 2), -EINVAL);
	}
	assert_ok(pmkv_run(rig.conn, ops, 0, 0));
	assert_int_equal(pool_info().count, 0);
}

int test_values(void)
{
	const struct CMUnitTest values[] = {
		TEST(every_size_of_key_with_every_size_of_value),
		TEST(any_size_overwrites_any_other),
		TEST(a_value_larger_than_the_journal),
		TEST(zero_bytes_are_data),
		TEST(get_into_stays_inside_its_buffer),
		TEST(a_missing_key_is_missing_for_every_call),
		TEST(an_exclusive_put_keeps_the_old_value),
		TEST(bad_keys_values_and_flags_are_refused),
		TEST(one_malformed_operation_stops_them_all),
	};

	return cmocka_run_group_tests(values, NULL, NULL);
}
