// SPDX-License-Identifier: BSD-3-Clause
/* Snapshots and restores while plugins run. */
#include <pmkv/snapshot.h>

#include "suite.h"

static struct pmkv_pool *copy;

static int restore(const struct pmkv_piece *piece, void *pool)
{
	return pmkv_restore(pool, piece, 1);
}

static int restore_after_changes(const struct pmkv_piece *piece, void *changed)
{
	if (!*(bool *)changed) {
		assert_script("a", "set later;free 7;alloc 8 1 x;pool;free 1;alloc 1 3 new", "");
		assert_script("b", "paint z;alloc 1 1 x", "");
		assert_put("plain", "later");
		assert_put("added", "later");
	}
	*(bool *)changed = true;
	return restore(piece, copy);
}

static void copy_create(void)
{
	assert_ok(pmkv_pool_create(rig.conn, "copy", POOL_BYTES, 0, NULL, &copy));
}

static void move_to_copy(void)
{
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = copy;
}

static void a_snapshot_has_what_plugins_had(void **state)
{
	bool changed = false;

	START();
	copy_create();
	assert_flagged("a", PMKV_CREATE,
		       "resize 5;set first;alloc 7 5 seven;alloc 900 3000000;pool;alloc 1 3 old",
		       "");
	assert_put("b", "bbb");
	assert_script("b", "paint y", "");
	assert_put("plain", "first");
	assert_ok(pmkv_snapshot(rig.pool, NULL, restore_after_changes, &changed));
	assert_get("b", "zzz");
	assert_rc(pmkv_snapshot(rig.pool, NULL, restore, copy), -EEXIST);
	assert_says("use a new pool");

	move_to_copy();
	assert_script("a", "blob 7;?blob 8;?alloc 900 1;pool;blob 1", "seven ENOENT EEXIST old");
	assert_script("b", "?blob 1", "ENOENT");
	assert_get("a", "first");
	assert_get("b", "yyy");
	assert_get("plain", "first");
	assert_get("added", "ENOENT");
}

static void plugins_stop_only_when_they_must(void **state)
{
	struct pmkv_query one = { sizeof(one), PMKV_MATCH_EXACT, .pattern = "k", .pattern_len = 1 };
	pid_t host;

	START();
	copy_create();
	assert_flagged("k", PMKV_CREATE, "resize 3;set old;alloc 1 3 one", "");
	host = host_pid();
	assert_ok(pmkv_snapshot(rig.pool, NULL, restore, copy));
	assert_int_equal(host_pid(), host);

	/* This thread keeps its key for as long as the host lives. */
	assert_script(NULL, "thread open_k_k,set_new,alloc_2_3_two,reach,gate", "");
	assert_ok(pmkv_snapshot(rig.pool, &one, restore, copy));
	assert_true(has_ended(host));

	assert_script("k", "set bad;free 2;alloc 3 1", "");
	host = host_pid();
	assert_ok(pmkv_snapshot(copy, &one, restore, rig.pool));
	assert_true(has_ended(host));
	assert_script("k", "blob 1;blob 2;?blob 3", "one two ENOENT");
	assert_get("k", "new");
	assert_ok(pmkv_pool_close(copy));
}

static int stop_visit(const struct pmkv_piece *piece, void *arg)
{
	assert_ok(restore(piece, copy));
	assert_rc(pmkv_snapshot(rig.pool, NULL, restore, copy), -EBUSY);
	return 42;
}

static void an_abandoned_copy_leaves_nothing(void **state)
{
	uint64_t empty;

	START();
	empty = heap_bytes();
	copy_create();
	assert_flagged("k", PMKV_CREATE, "resize 1000000;alloc 1 1000000", "");
	for (unsigned i = 0; i <= PMKV_SNAPSHOTS_MAX; i++)
		assert_int_equal(pmkv_snapshot(rig.pool, NULL, stop_visit, NULL), 42);
	assert_ok(pmkv_pool_close(copy));
	copy_create();
	move_to_copy();
	assert_get("k", "ENOENT");
	assert_int_equal(heap_bytes(), empty);
}

int test_copies(void)
{
	const struct CMUnitTest copies[] = {
		TEST(a_snapshot_has_what_plugins_had),
		TEST(plugins_stop_only_when_they_must),
		TEST(an_abandoned_copy_leaves_nothing),
	};

	return cmocka_run_group_tests(copies, NULL, NULL);
}
