/* SPDX-License-Identifier: BSD-3-Clause */
/* A full pool loses nothing, can be emptied, and gives all its space back. */
#include "suite.h"

#define SMALL_POOL_BYTES (8 * MIB)
#define MOST_BYTES	 (6 * MIB) /* fits only if the free space is in one piece again */
#define STRIDE		 256U

/* Returns a number beyond every key that was stored; the last few may be missing. */
static unsigned fill(size_t len)
{
	unsigned end = 0;
	int rc;

	do {
		rc = run_range(PMKV_OP_PUT, end, end + STRIDE, len);
		end += STRIDE;
	} while (!rc);
	assert_rc(rc, -ENOSPC);
	return end;
}

static void erase_all(unsigned end)
{
	assert_ok(run_range(PMKV_OP_ERASE, 0, end - STRIDE, 0));
	assert_rc(run_range(PMKV_OP_ERASE, end - STRIDE, end, 0), -ENOENT);
	assert_int_equal(pool_info().count, 0);
}

static void a_full_pool_keeps_old_values_and_can_be_emptied(void **state)
{
	unsigned end;

	rig_new_pool(SMALL_POOL_BYTES);
	end = fill(4000);
	assert_true(pool_info().count * 4000 > SMALL_POOL_BYTES / 4 * 3);
	for (int round = 0; round < 2; round++) {
		assert_rc(put(rig.pool, nth_key(0), 60000, 9), -ENOSPC);
		assert_rc(put(rig.pool, nth_key(1), LARGE_BYTES, 9), -ENOSPC);
		assert_non_null(strstr(pmkv_errmsg(rig.conn), "grow"));
		assert_ok(run_range(PMKV_OP_GET, 0, end - STRIDE, 4000));
		rig_restart();
	}
	assert_ok(erase(rig.pool, nth_key(0)));
	assert_ok(put(rig.pool, nth_key(0), 4000, 0));
	erase_all(end);
}

static void small_values_make_way_for_a_large_one(size_t len)
{
	uint64_t empty_bytes;
	unsigned end;

	rig_new_pool(SMALL_POOL_BYTES);
	empty_bytes = pool_info().used_bytes;
	end = fill(len);
	assert_rc(put(rig.pool, "large", MOST_BYTES, 1), -ENOSPC);
	erase_all(end);
	assert_ok(put(rig.pool, "large", MOST_BYTES, 1));
	assert_ok(verify(rig.pool, "large", MOST_BYTES, 1));
	assert_ok(erase(rig.pool, "large"));
	assert_soon(pool_info().used_bytes == empty_bytes);
}

static void space_freed_by_inline_values_serves_a_large_one(void **state)
{
	small_values_make_way_for_a_large_one(8);
}

static void space_freed_by_small_values_serves_a_large_one(void **state)
{
	small_values_make_way_for_a_large_one(100);
	small_values_make_way_for_a_large_one(5000);
}

static void space_freed_in_a_pipeline_serves_the_next_put(void **state)
{
	struct pmkv_op ops[8];

	rig_new_pool(SMALL_POOL_BYTES);
	for (unsigned i = 0; i < ARRAY_SIZE(ops); i += 2) {
		ops[i] = put_op("k", MOST_BYTES, i);
		ops[i + 1] = key_op(PMKV_OP_ERASE, "k");
	}
	assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
}

/* Each put fits when its turn comes, though together they would not. */
static void pipelined_overwrites_need_no_more_room_than_single_ones(void **state)
{
	struct pmkv_op ops[10];

	rig_new_pool(SMALL_POOL_BYTES);
	for (unsigned i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i] = put_op("k", 2 * MIB, i);
	assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
	assert_ok(verify(rig.pool, "k", 2 * MIB, ARRAY_SIZE(ops) - 1));
}

static void a_full_pool_takes_more_once_grown(void **state)
{
	unsigned end;

	rig_new_pool(SMALL_POOL_BYTES / 2);
	end = fill(100);
	assert_ok(pmkv_pool_grow(rig.pool, 2 * SMALL_POOL_BYTES));
	assert_ok(run_range(PMKV_OP_PUT, end - STRIDE, 2 * end, 100));
	rig_restart();
	assert_ok(run_range(PMKV_OP_GET, 0, 2 * end, 100));
}

/* The reader's hold on the old value ends before the writer needs its space. */
static void a_pipelined_get_does_not_keep_space_from_a_later_put(void **state)
{
	struct pmkv_op ops[3];

	rig_new_pool(SMALL_POOL_BYTES);
	assert_ok(put(rig.pool, "k", MOST_BYTES, 1));
	ops[0] = key_op(PMKV_OP_GET, "k");
	ops[1] = key_op(PMKV_OP_ERASE, "k");
	ops[2] = put_op("k", MOST_BYTES, 2);
	assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
	assert_fetched(&ops[0], MOST_BYTES, 1);
}

int test_space(void)
{
	const struct CMUnitTest space[] = {
		TEST(a_full_pool_keeps_old_values_and_can_be_emptied),
		TEST(space_freed_by_inline_values_serves_a_large_one),
		TEST(space_freed_by_small_values_serves_a_large_one),
		TEST(space_freed_in_a_pipeline_serves_the_next_put),
		TEST(pipelined_overwrites_need_no_more_room_than_single_ones),
		TEST(a_full_pool_takes_more_once_grown),
		TEST(a_pipelined_get_does_not_keep_space_from_a_later_put),
	};

	return cmocka_run_group_tests(space, NULL, NULL);
}
