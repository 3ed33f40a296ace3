/* SPDX-License-Identifier: BSD-3-Clause */
/* Atomic batches: all of one takes effect, or none, and no space is lost either way. */
#include "suite.h"

static struct pmkv_op batch[PMKV_ATOMIC_OPS_MAX + 1];

static int run_atomic(struct pmkv_op *ops, size_t count)
{
	return pmkv_run(rig.conn, ops, count, PMKV_ATOMIC);
}

static void assert_stopped_by(const struct pmkv_op *ops, size_t count, size_t cause, int rc)
{
	for (size_t i = 0; i < count; i++)
		assert_rc(ops[i].result, i == cause ? rc : -ECANCELED);
}

static void the_longest_batch_with_values_of_any_size(void **state)
{
	static const size_t lens[] = { 0, 16, 700, 8000, 64 * KIB, 64 * KIB + 1 };

	for (size_t l = 0; l < ARRAY_SIZE(lens); l++) {
		rig_new_pool(POOL_BYTES + 2 * lens[l] * PMKV_ATOMIC_OPS_MAX);
		for (unsigned i = 0; i < ARRAY_SIZE(batch); i++)
			batch[i] = put_op(nth_key(i), lens[l], i);
		assert_rc(run_atomic(batch, PMKV_ATOMIC_OPS_MAX + 1), -E2BIG);
		assert_ok(run_atomic(batch, PMKV_ATOMIC_OPS_MAX));
		assert_int_equal(pool_info().count, PMKV_ATOMIC_OPS_MAX);
		assert_ok(run_range(PMKV_OP_GET, 0, PMKV_ATOMIC_OPS_MAX, lens[l]));
	}
}

static void the_keys_of_a_batch_have_a_limit(void **state)
{
	for (unsigned i = 0; i < PMKV_ATOMIC_OPS_MAX; i++) {
		batch[i] = put_op("", 1000, i);
		batch[i].key = noise(i);
		batch[i].key_len = PMKV_ATOMIC_KEYS_MAX / PMKV_ATOMIC_OPS_MAX;
	}
	batch[0].key_len++;
	assert_rc(run_atomic(batch, PMKV_ATOMIC_OPS_MAX), -E2BIG);
	batch[0].key_len--;
	assert_ok(run_atomic(batch, PMKV_ATOMIC_OPS_MAX));
	assert_int_equal(pool_info().count, PMKV_ATOMIC_OPS_MAX);
}

static void later_operations_see_earlier_ones(void **state)
{
	uint64_t empty_bytes = heap_bytes();
	struct pmkv_op ops[] = {
		put_op("a", LARGE_BYTES, 1), put_op("a", 500, 2), key_op(PMKV_OP_STAT, "a"),
		put_op("b", LARGE_BYTES, 3), swap_op("a", "b"),	  put_op("c", 5000, 4),
		key_op(PMKV_OP_ERASE, "c"),  put_op("c", 10, 5),  swap_op("c", "b"),
		key_op(PMKV_OP_ERASE, "b"),
	};

	ops[7].flags = PMKV_EXCL;
	assert_ok(run_atomic(ops, ARRAY_SIZE(ops)));
	assert_int_equal(ops[2].value_len, 500);
	assert_int_equal(ops[2].version, ops[1].version);
	assert_ok(verify(rig.pool, "a", LARGE_BYTES, 3));
	assert_rc(verify(rig.pool, "b", 0, 0), -ENOENT);
	assert_ok(verify(rig.pool, "c", 500, 2));
	assert_ok(erase(rig.pool, "a"));
	assert_ok(erase(rig.pool, "c"));
	assert_int_equal(heap_bytes(), empty_bytes);
}

static void one_key_written_throughout_a_batch(void **state)
{
	for (unsigned i = 0; i < PMKV_ATOMIC_OPS_MAX; i++)
		batch[i] = put_op("k", i, i);
	assert_ok(run_atomic(batch, PMKV_ATOMIC_OPS_MAX));
	rig_restart();
	assert_ok(verify(rig.pool, "k", PMKV_ATOMIC_OPS_MAX - 1, PMKV_ATOMIC_OPS_MAX - 1));
	assert_int_equal(version_of("k"), batch[PMKV_ATOMIC_OPS_MAX - 1].version);
}

static void fail_at_each_place(struct pmkv_op cause, int rc)
{
	const struct pmkv_op good[] = {
		put_op("new", LARGE_BYTES, 9),
		put_op("a", 3000, 9),
		swap_op("a", "b"),
		key_op(PMKV_OP_ERASE, "b"),
	};
	const size_t count = ARRAY_SIZE(good) + 1;
	uint64_t used_bytes = heap_bytes(), version = version_of("a");

	for (size_t place = 0; place < count; place++) {
		for (size_t i = 0; i < count; i++)
			batch[i] = i == place ? cause : good[i - (i > place)];
		assert_rc(run_atomic(batch, count), rc);
		assert_stopped_by(batch, count, place, rc);
		assert_rc(verify(rig.pool, "new", 0, 0), -ENOENT);
		assert_ok(verify(rig.pool, "a", 10, 1));
		assert_ok(verify(rig.pool, "b", LARGE_BYTES, 2));
		assert_int_equal(version_of("a"), version);
		assert_int_equal(heap_bytes(), used_bytes);
	}
}

static void a_failure_leaves_nothing_behind(void **state)
{
	struct pmkv_op exclusive = put_op("guard", LARGE_BYTES, 9);

	exclusive.flags = PMKV_EXCL;
	assert_ok(put(rig.pool, "a", 10, 1));
	assert_ok(put(rig.pool, "b", LARGE_BYTES, 2));
	assert_ok(put(rig.pool, "guard", 10, 3));
	fail_at_each_place(exclusive, -EEXIST);
	fail_at_each_place(key_op(PMKV_OP_ERASE, "absent"), -ENOENT);
	fail_at_each_place(swap_op("guard", "absent"), -ENOENT);
	fail_at_each_place(if_version(key_op(PMKV_OP_STAT, "guard"), 1), -ECANCELED);
	fail_at_each_place(put_op("too much", POOL_BYTES, 9), -ENOSPC);
	rig_restart();
	assert_int_equal(pool_info().count, 3);
	assert_ok(verify(rig.pool, "a", 10, 1));
}

static void a_failed_condition_reports_the_present_version(void **state)
{
	struct pmkv_op ops[] = { put_op("new", 10, 1), if_version(put_op("k", 10, 2), 1) };

	assert_ok(put(rig.pool, "k", 10, 3));
	assert_rc(run_atomic(ops, 2), -ECANCELED);
	assert_int_equal(ops[0].version, 0);
	assert_int_equal(ops[1].version, version_of("k"));
	ops[1].expected = ops[1].version;
	assert_ok(run_atomic(ops, 2));
	assert_ok(verify(rig.pool, "k", 10, 2));
}

static void a_batch_has_one_pool_and_no_get(void **state)
{
	struct pmkv_op ops[] = { put_op("a", 10, 1), key_op(PMKV_OP_GET, "a") };

	assert_rc(run_atomic(ops, 2), -EINVAL);
	ops[1] = put_op("b", 10, 1);
	assert_ok(pmkv_pool_create(rig.conn, "other", 2 * MIB, 0, NULL, &ops[1].pool));
	assert_rc(run_atomic(ops, 2), -EINVAL);
	assert_ok(pmkv_pool_close(ops[1].pool));
	assert_int_equal(pool_info().count, 0);
}

static void batches_split_the_index_until_the_pool_is_full(void **state)
{
	unsigned stored = 0;
	int rc;

	rig_new_pool(4 * MIB);
	do {
		for (unsigned i = 0; i < PMKV_ATOMIC_OPS_MAX; i++)
			batch[i] = put_op(nth_key(stored + i), 8, stored + i);
		rc = run_atomic(batch, PMKV_ATOMIC_OPS_MAX);
		stored += rc ? 0 : PMKV_ATOMIC_OPS_MAX;
	} while (!rc);
	assert_rc(rc, -ENOSPC);
	assert_true(stored > 10000);
	rig_restart();
	assert_int_equal(pool_info().count, stored);
	assert_ok(run_range(PMKV_OP_GET, 0, stored, 8));

	/* A full pool can be emptied atomically too. */
	for (unsigned i = 0; i < PMKV_ATOMIC_OPS_MAX; i++)
		batch[i] = key_op(PMKV_OP_ERASE, nth_key(i));
	assert_ok(run_atomic(batch, PMKV_ATOMIC_OPS_MAX));
}

static void submitted_batches_keep_their_place_in_line(void **state)
{
	struct pmkv_op before = put_op("a", LARGE_BYTES, 1), after = key_op(PMKV_OP_GET, "a");
	struct pmkv_op first = put_op("b", LARGE_BYTES, 2), second = swap_op("a", "b");
	struct pmkv_op *both[] = { &first, &second };

	assert_ok(submit_all(rig.conn, &before, 1));
	assert_ok(pmkv_submit(rig.conn, both, 2, PMKV_ATOMIC));
	memset(both, 0, sizeof(both));
	assert_ok(submit_all(rig.conn, &after, 1));
	collect(rig.conn, 4);
	assert_fetched(&after, LARGE_BYTES, 2);
	assert_ok(verify(rig.pool, "b", LARGE_BYTES, 1));
}

int test_atomic(void)
{
	const struct CMUnitTest atomic[] = {
		TEST(the_longest_batch_with_values_of_any_size),
		TEST(the_keys_of_a_batch_have_a_limit),
		TEST(later_operations_see_earlier_ones),
		TEST(one_key_written_throughout_a_batch),
		TEST(a_failure_leaves_nothing_behind),
		TEST(a_failed_condition_reports_the_present_version),
		TEST(a_batch_has_one_pool_and_no_get),
		TEST(batches_split_the_index_until_the_pool_is_full),
		TEST(submitted_batches_keep_their_place_in_line),
	};

	return cmocka_run_group_tests(atomic, NULL, NULL);
}
