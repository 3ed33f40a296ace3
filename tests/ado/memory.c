// SPDX-License-Identifier: BSD-3-Clause
/* Raw values and allocations: what clients see of them, and what lasts. */
#include "suite.h"

static int count_entry(const struct pmkv_entry *entry, void *arg)
{
	++*(uint64_t *)arg;
	return 0;
}

static void assert_keys(uint64_t want)
{
	uint64_t counted, found = 0, iterated = 0;

	assert_ok(pmkv_count(rig.pool, &counted));
	assert_ok(pmkv_find(rig.pool, NULL, count_entry, &found));
	assert_ok(pmkv_iterate(rig.pool, NULL, count_entry, &iterated));
	assert_int_equal(counted, want);
	assert_int_equal(found, want);
	assert_int_equal(iterated, want);
}

static void allocations_have_names_and_are_no_keys(void **state)
{
	START();
	assert_keys(0);
	assert_flagged("twelve bytes", PMKV_CREATE,
		       "list;alloc 7 10 seven;alloc 2 0;alloc 900 500000;?alloc 7 1;list;blob 7",
		       "EEXIST 2:0 7:10 900:500000 seven");
	assert_flagged("b", PMKV_CREATE, "list;?free 7;alloc 7 3 b;pool;alloc 7 5 p;list",
		       "ENOENT 7:5");
	assert_op(value_op("b", PMKV_DETACHED, "?adopt 7;adopt 8;?adopt 9;list;blob 8", "kept", 4),
		  "EEXIST EINVAL 7:3 8:4 kept");
	assert_script("twelve bytes", "free 900;?free 900;resize 9000;list", "ENOENT 2:0 7:10");
	assert_op(plain_op(PMKV_OP_SWAP, "b", "twelve bytes"), "");
	assert_flagged("b", PMKV_SHARED, "list;blob 7", "2:0 7:10 seven");
	assert_script("b", "?alloc 1 40000000;pool;free 7;allocs 3000", "ENOSPC");
	assert_keys(2);
}

static void space_comes_back_with_its_owner(void **state)
{
	uint64_t empty;

	START();
	empty = heap_bytes();
	assert_op(value_op(NULL, PMKV_DETACHED, "", noise(), LARGE_BYTES), "");
	assert_op(value_op(NULL, PMKV_DETACHED, "abort", noise(), LARGE_BYTES), "EOWNERDEAD");
	assert_op(value_op("none", PMKV_DETACHED, "", noise(), LARGE_BYTES), "ENOENT");
	assert_int_equal(heap_bytes(), empty);

	assert_flagged("erased", PMKV_CREATE, "allocs 1000", "");
	assert_flagged("replaced", PMKV_CREATE, "alloc 1 20000000", "");
	assert_op(value_op("itself", PMKV_CREATE | PMKV_DETACHED, "adopt 1;erase itself", noise(),
			   LARGE_BYTES),
		  "");
	assert_op(plain_op(PMKV_OP_ERASE, "erased", NULL), "");
	assert_op(value_op("replaced", 0, "list;alloc 1 20000000", "v", 1), "");
	assert_put("replaced", "v");
	assert_int_equal(heap_bytes(), empty);
}

static void assert_bytes(const char *key, size_t offset, const void *want, size_t len)
{
	struct pmkv_op read = plain_op(PMKV_OP_READ, key, NULL);

	read.offset = offset;
	read.buf_len = len;
	assert_ok(pmkv_run(rig.conn, &read, 1, 0));
	assert_memory_equal(read.buf, want, len);
	pmkv_free(read.buf);
}

/* Each way of writing a range: through the log, by a put, and in slices. */
static void raw_values_serve_gets_and_ranges(void **state)
{
	static const size_t lens[][2] = {
		{ 40, 5 }, { 5000, 5 }, { 30000, 20000 }, { MIB, 5 }, { MIB, LARGE_BYTES }
	};
	static uint8_t model[MIB];

	START();
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		struct pmkv_op write = plain_op(PMKV_OP_WRITE, "k", NULL);
		size_t len = lens[i][0];

		assert_ok(pmkv_put(rig.pool, "k", 1, noise(), len, 0));
		assert_script("k", "set raw 1;alloc 5 5", "");
		write.value = noise() + 9;
		write.value_len = lens[i][1];
		write.offset = 11;
		assert_op(write, "");
		assert_script("k", "list;aligned;set ! 4", "5:5");

		memcpy(model, noise(), len);
		memcpy(model + 1, (const char[]){ 'r', 'a', 'w', '!' }, 4);
		memcpy(model + 11, write.value, write.value_len);
		assert_bytes("k", 0, model, len);
		assert_bytes("k", 3, model + 3, len - 7);
	}
}

/* A store through a shared lock stands in for the damage. */
static void damage_shows_before_a_plugin_sees_it(void **state)
{
	static const size_t lens[] = { 100, 5000, LARGE_BYTES };

	START();
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		assert_ok(pmkv_put(rig.pool, "k", 1, noise(), lens[i], 0));
		assert_flagged("k", PMKV_SHARED, "poke damage", "");
		assert_flagged("k", PMKV_SHARED, "value", "EUCLEAN");
		assert_script("k", "value", "EUCLEAN");
		assert_script(NULL, "?open k s;?open k;?refs", "EUCLEAN EUCLEAN EUCLEAN");
		assert_get("k", "EUCLEAN");
	}
}

/* The reader has the value pinned, and has yet to read it. */
static void a_reader_is_not_disturbed(void **state)
{
	struct pmkv_op ops[2];

	START();
	assert_op(value_op("k", 0, "alloc 1 1", noise(), 3 * MIB), "");
	ops[0] = plain_op(PMKV_OP_GET, "k", NULL);
	ops[1] = script_op("k", 0, "paint x;list");
	assert_ok(pmkv_run(rig.conn, ops, 2, 0));
	assert_memory_equal(ops[0].buf, noise(), 3 * MIB);
	pmkv_free(ops[0].buf);
	assert_string_equal(outcome(&ops[1]), "1:1");
	assert_bytes("k", 3 * MIB - 2, "xx", 2);
}

static void the_pool_grows_and_splits_under_a_host(void **state)
{
	static struct pmkv_op erases[4000];
	static uint64_t keys[ARRAY_SIZE(erases)];
	pid_t host;

	START();
	host = host_pid();
	assert_script(NULL, "many 4000 1", "");
	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
	for (uint64_t i = 0; i < ARRAY_SIZE(erases); i++) {
		keys[i] = i;
		erases[i] = plain_op(PMKV_OP_ERASE, NULL, NULL);
		erases[i].key = &keys[i];
		erases[i].key_len = sizeof(*keys);
	}
	assert_ok(pmkv_run(rig.conn, erases, ARRAY_SIZE(erases), 0));
	/* All of it, so also where the table and the segments were. */
	assert_script(NULL, text("open all c %u;paint x;info", 63U << 20), "1 64");
	assert_int_equal(host_pid(), host);
}

static void what_is_flushed_lasts(void **state)
{
	START();
	assert_flagged("k", PMKV_CREATE, "set kept;alloc 3 10 three;pool;alloc 4 5 four", "");
	assert_script(NULL, "open large c 5000000;paint x", "");
	assert_script(NULL, "thread open_t_c_8,set_thread,alloc_1_1_t,commit,reach;join", "");
	assert_flagged("both", PMKV_CREATE, "thread open_both_k,late_old,reach,gate;set new;commit",
		       "");
	kill(host_pid(), SIGUSR1);
	assert_script(NULL, "join", "");
	assert_flagged("gone", PMKV_CREATE, "allocs 2000", "");
	assert_script("k", "set KEPT;poke lost;erase gone", "");
	rig_stop(SIGKILL);

	START();
	/* The journal has the bytes as they were at the flush. */
	assert_get("k", target.on_disk ? "KEPT" : "lost");
	assert_script("k", "blob 3;pool;blob 4;open t;value;blob 1", "three four thread t");
	assert_get("both", "new");
	assert_bytes("large", 4999998, "xx", 2);
	assert_true(heap_bytes() < 5000000 + 3 * 64 * KIB);

	START(.no_plugins = true);
	assert_get("t", "thread");
	assert_keys(4);
}

int test_memory(void)
{
	const struct CMUnitTest memory[] = {
		TEST(allocations_have_names_and_are_no_keys),
		TEST(space_comes_back_with_its_owner),
		TEST(raw_values_serve_gets_and_ranges),
		TEST(damage_shows_before_a_plugin_sees_it),
		TEST(a_reader_is_not_disturbed),
		TEST(the_pool_grows_and_splits_under_a_host),
		TEST_UNLESS(target.anonymous, what_is_flushed_lasts),
	};

	return cmocka_run_group_tests(memory, NULL, NULL);
}
