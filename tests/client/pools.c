/* SPDX-License-Identifier: BSD-3-Clause */
/* Pools: their names, their life, their attributes and the shard's counters. */
#include <fcntl.h>

#include <sys/resource.h>

#include "suite.h"

#define TINY_BYTES (2 * MIB)

static struct pmkv_pool *create(const char *name, uint64_t size)
{
	struct pmkv_pool *pool;

	assert_ok(pmkv_pool_create(rig.conn, name, size, PMKV_EXCL, NULL, &pool));
	return pool;
}

static void create_opens_an_existing_pool_as_it_is(void **state)
{
	struct pmkv_pool *pool = NULL;

	assert_ok(put(rig.pool, "k", 10, 1));
	for (int round = 0; round < 2; round++) {
		assert_rc(pmkv_pool_create(rig.conn, POOL_NAME, POOL_BYTES, PMKV_EXCL, NULL, &pool),
			  -EEXIST);
		assert_null(pool);
		assert_ok(pmkv_pool_close(rig.pool));
		assert_ok(
			pmkv_pool_create(rig.conn, POOL_NAME, 2 * POOL_BYTES, 0, NULL, &rig.pool));
		assert_int_equal(pool_info().total_bytes, POOL_BYTES);
		assert_ok(verify(rig.pool, "k", 10, 1));
		/* The second round meets a pool that is not loaded. */
		rig_stop();
		rig_start();
	}
}

static void bad_arguments_create_nothing(void **state)
{
	struct pmkv_pool_opts opts = { .size = sizeof(opts), .reserved = 1 };
	struct pmkv_pool *pool = NULL;

	assert_rc(pmkv_pool_create(rig.conn, "new", 0, 0, NULL, &pool), -EINVAL);
	assert_rc(pmkv_pool_create(rig.conn, "new", PMKV_POOL_MAX + 1, 0, NULL, &pool), -E2BIG);
	assert_rc(pmkv_pool_create(rig.conn, "new", UINT64_MAX, 0, NULL, &pool), -E2BIG);
	assert_rc(pmkv_pool_create(rig.conn, "new", TINY_BYTES, PMKV_ATOMIC, NULL, &pool), -EINVAL);
	assert_rc(pmkv_pool_create(rig.conn, "new", TINY_BYTES, 1U << 16, NULL, &pool), -EINVAL);
	assert_rc(pmkv_pool_create(rig.conn, "new", TINY_BYTES, 0, &opts, &pool), -EINVAL);
	assert_rc(pmkv_pool_open(rig.conn, POOL_NAME, PMKV_EXCL, &pool), -EINVAL);
	assert_rc(pmkv_pool_open(rig.conn, "new", 0, &pool), -ENOENT);
	assert_rc(pmkv_pool_delete(rig.conn, "new"), -ENOENT);
	assert_null(pool);
}

static void bad_names_are_refused(void **state)
{
	static const char *const names[] = {
		"",	   "/",	       "a/b",	       "../escape", "line\nbreak",
		"tab\t",   "\x1b[2J",  "del\x7f",      "\xc2\x9b",  "\xff",
		"cut\xc3", "\xc0\xaf", "\xed\xa0\x80",
	};
	char too_long[PMKV_NAME_MAX + 2] = { 0 };
	struct pmkv_pool *pool;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_rc(pmkv_pool_create(rig.conn, names[i], TINY_BYTES, 0, NULL, &pool),
			  -EINVAL);
		assert_null(strpbrk(pmkv_errmsg(rig.conn), "\n\t\x1b"));
		assert_rc(pmkv_pool_open(rig.conn, names[i], 0, &pool), -EINVAL);
		assert_rc(pmkv_pool_delete(rig.conn, names[i]), -EINVAL);
	}
	memset(too_long, 'n', PMKV_NAME_MAX + 1);
	assert_rc(pmkv_pool_create(rig.conn, too_long, TINY_BYTES, 0, NULL, &pool), -E2BIG);
}

/* Takes the next name from a list, and uses the connection from inside the visit. */
static int check_and_delete(const char *name, uint64_t size, void *arg)
{
	const char ***next = arg;
	struct pmkv_pool *pool;

	if (strcmp(name, POOL_NAME) == 0)
		return 0;
	assert_non_null(**next);
	assert_string_equal(name, *(*next)++);
	assert_int_equal(size, TINY_BYTES);
	assert_ok(pmkv_pool_open(rig.conn, name, 0, &pool));
	assert_ok(verify(pool, name, 10, 1));
	assert_ok(pmkv_pool_close(pool));
	return pmkv_pool_delete(rig.conn, name);
}

static void awkward_names_are_kept_apart(void **state)
{
	char longest[2][PMKV_NAME_MAX + 1] = { 0 };
	const char *names[] = {
		" ",	     "%2e",	 "%s%n",     "-rf",   ".",    "..",
		".hidden",   "MAIN",	 "a\\b",     "größe", "lock", "main.journal",
		"main.pool", longest[0], longest[1], "池",    "🙂", NULL,
	};
	const char **next = names;

	memset(longest[0], 'n', PMKV_NAME_MAX);
	memset(longest[1], 'n', PMKV_NAME_MAX);
	longest[1][PMKV_NAME_MAX - 1] = 'o';
	for (size_t i = ARRAY_SIZE(names) - 1; i-- > 0;) {
		struct pmkv_pool *pool = create(names[i], TINY_BYTES);

		assert_ok(put(pool, names[i], 10, 1));
		assert_ok(pmkv_pool_close(pool));
	}
	rig_restart();
	assert_ok(pmkv_pool_list(rig.conn, check_and_delete, &next));
	assert_null(*next);
	assert_int_equal(pool_info().count, 0);
}

static const char *long_name(unsigned n)
{
	static char name[PMKV_NAME_MAX + 1];

	snprintf(name, sizeof(name), "%0255u", n);
	return name;
}

static int follow_long_names(const char *name, uint64_t size, void *arg)
{
	unsigned *seen = arg;

	if (strcmp(name, POOL_NAME) == 0)
		return 7;
	assert_string_equal(name, long_name((*seen)++));
	return 0;
}

static void a_long_list_is_whole_and_in_order(void **state)
{
	/* More than a page of results holds; just a few where pools are slow to make. */
	unsigned count = target.on_disk ? 10 : scaled(150, 3), seen = 0;

	for (unsigned i = count; i-- > 0;)
		assert_ok(pmkv_pool_close(create(long_name(i), 1)));
	assert_int_equal(pmkv_pool_list(rig.conn, follow_long_names, &seen), 7);
	assert_int_equal(seen, count);
}

static void a_read_only_handle_refuses_writes(void **state)
{
	struct pmkv_pool *writer = rig.pool;
	struct pmkv_op op;

	assert_ok(put(writer, "a", 10, 1));
	assert_ok(put(writer, "b", LARGE_BYTES, 2));
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, PMKV_RDONLY, &rig.pool));
	assert_rc(put(rig.pool, "a", 10, 3), -EROFS);
	assert_rc(put(rig.pool, "a", LARGE_BYTES, 3), -EROFS);
	assert_rc(erase(rig.pool, "a"), -EROFS);
	assert_rc(run_one(swap_op("a", "b")), -EROFS);
	op = put_op("a", 10, 3);
	assert_rc(pmkv_run(rig.conn, &op, 1, PMKV_ATOMIC), -EROFS);
	assert_rc(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES), -EROFS);
	assert_ok(verify(rig.pool, "a", 10, 1));
	assert_ok(verify(rig.pool, "b", LARGE_BYTES, 2));
	assert_ok(put(writer, "a", 10, 4));
	assert_ok(pmkv_pool_close(writer));
	assert_ok(verify(rig.pool, "a", 10, 4));
}

static void an_open_pool_cannot_be_deleted(void **state)
{
	struct pmkv_pool *second;

	assert_ok(put(rig.pool, "k", 10, 1));
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, PMKV_RDONLY, &second));
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = second;
	assert_rc(pmkv_pool_delete(rig.conn, POOL_NAME), -EBUSY);
	assert_ok(verify(rig.pool, "k", 10, 1));
	rig_new_pool(POOL_BYTES);
	assert_rc(verify(rig.pool, "k", 10, 1), -ENOENT);
}

static void assert_files_are_wiped_and_removed(void)
{
	struct snapshot before, after;
	int fds[FILES_MAX];

	before = snapshot_take();
	assert_true(before.count > 0);
	for (size_t i = 0; i < before.count; i++)
		fds[i] = open(before.files[i].path, O_RDONLY | O_CLOEXEC);
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = NULL;
	assert_ok(pmkv_pool_delete(rig.conn, POOL_NAME));

	/* The descriptors still show the blocks that the file system is about to get back. */
	for (size_t i = 0; i < before.count; i++) {
		ssize_t len = read(fds[i], before.files[i].bytes, before.files[i].len);

		assert_return_code(len, errno);
		assert_null(memmem(before.files[i].bytes, len, noise(1), 32));
		close(fds[i]);
	}
	after = snapshot_take();
	assert_int_equal(after.count, 0);
	snapshot_free(&before);
}

static bool device_holds_secret(void)
{
	struct snapshot now = snapshot_take();
	bool found = memmem(now.files[0].bytes, now.files[0].len, noise(1), 32);

	snapshot_free(&now);
	return found;
}

static void delete_wipes_the_pool(void **state)
{
	assert_ok(put(rig.pool, "secret", LARGE_BYTES, 1));
	if (!target.device) {
		assert_files_are_wiped_and_removed();
		return;
	}
	assert_true(device_holds_secret());
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = NULL;
	assert_ok(pmkv_pool_delete(rig.conn, POOL_NAME));
	assert_false(device_holds_secret());
}

static void grow_makes_room_and_keeps_the_data(void **state)
{
	assert_ok(run_range(PMKV_OP_PUT, 0, 1000, 100));
	assert_rc(put(rig.pool, "big", POOL_BYTES, 1), -ENOSPC);
	assert_rc(pmkv_pool_grow(rig.pool, POOL_BYTES - MIB), -EINVAL);
	assert_rc(pmkv_pool_grow(rig.pool, UINT64_MAX), -E2BIG);
	assert_ok(pmkv_pool_grow(rig.pool, POOL_BYTES));
	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES + 1));
	assert_int_equal(pool_info().total_bytes, 2 * POOL_BYTES + MIB);
	assert_ok(put(rig.pool, "big", POOL_BYTES, 1));
	rig_restart();
	assert_int_equal(pool_info().total_bytes, 2 * POOL_BYTES + MIB);
	assert_ok(verify(rig.pool, "big", POOL_BYTES, 1));
	assert_ok(run_range(PMKV_OP_GET, 0, 1000, 100));
}

static void info_tells_the_truth(void **state)
{
	struct pmkv_pool_info empty, info;

	rig_new_pool(4 * MIB + 1);
	empty = pool_info();
	assert_int_equal(empty.flags, 0);
	assert_int_equal(empty.medium, target.medium);
	assert_int_equal(empty.durability, target.medium == PMKV_MEDIUM_MEMORY
						   ? PMKV_DURABILITY_PROCESS
						   : PMKV_DURABILITY_POWER);
	assert_int_equal(shard_stats().durability, empty.durability);
	assert_int_equal(empty.total_bytes, 5 * MIB);
	assert_in_range(empty.index_bytes, 1, empty.used_bytes);

	assert_ok(put(rig.pool, "k", MIB, 1));
	info = pool_info();
	assert_int_equal(info.count, 1);
	assert_in_range(info.used_bytes - empty.used_bytes, MIB, MIB + MIB / 4);
	rig_restart();
	assert_int_equal(pool_info().used_bytes, info.used_bytes);
}

static void the_expected_count_is_only_a_hint(void **state)
{
	static const uint64_t counts[] = { 1, 50000, UINT64_MAX };
	uint64_t plain_bytes = pool_info().index_bytes;

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		struct pmkv_pool_opts opts = { .size = sizeof(opts), .expected_count = counts[i] };

		assert_ok(pmkv_pool_close(rig.pool));
		rig.pool = NULL;
		assert_ok(pmkv_pool_create(rig.conn, nth_key(i), POOL_BYTES, 0, &opts, &rig.pool));
		assert_int_equal(pool_info().index_bytes > plain_bytes, counts[i] > 1);
		assert_ok(run_range(PMKV_OP_PUT, 0, 2000, 100));
	}
}

static void configure_builds_and_frees_the_ordered_index(void **state)
{
	size_t count = 0;

	assert_ok(run_range(PMKV_OP_PUT, 0, 5000, 8));
	assert_ok(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 1));
	assert_int_equal(pool_info().flags, PMKV_POOL_ORDERED);
	assert_ok(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 0));
	assert_ok(pmkv_iterate(rig.pool, NULL, count_entry, &count));
	assert_int_equal(pool_info().flags, 0);
	assert_ok(pmkv_find(rig.pool, NULL, count_entry, &count));
	assert_int_equal(pool_info().flags, PMKV_POOL_ORDERED);
	assert_int_equal(count, 2 * 5000);
	assert_rc(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 2), -EINVAL);
	assert_rc(pmkv_pool_configure(rig.pool, 99, 1), -EINVAL);
}

static void stats_count_what_happened(void **state)
{
	struct pmkv_stats before, after;

	rig_reconnect(0, PMKV_NO_MAP);
	before = shard_stats();
	assert_ok(put(rig.pool, "small", 10, 1));
	assert_ok(put(rig.pool, "large", LARGE_BYTES, 2));
	assert_ok(verify(rig.pool, "small", 10, 1));
	assert_ok(verify(rig.pool, "large", LARGE_BYTES, 2));
	assert_ok(erase(rig.pool, "small"));
	assert_rc(run_one(key_op(PMKV_OP_STAT, "small")), -ENOENT);
	after = shard_stats();
	assert_true(after.uptime_ns > before.uptime_ns);
	assert_true(after.requests >= before.requests + 6);
	assert_true(after.commits >= before.commits + 3);
	assert_int_equal(after.pools, 1);
	assert_int_equal(after.failures, before.failures + 1);
	assert_int_equal(after.puts, 2);
	assert_int_equal(after.gets, 2);
	assert_int_equal(after.erases, 1);
	assert_int_equal(after.direct_puts, 1);
	assert_int_equal(after.direct_gets, 1);
	assert_int_equal(after.bytes_in, 10 + LARGE_BYTES);
	assert_int_equal(after.bytes_out, 10 + LARGE_BYTES);
	assert_soon(shard_stats().clients == 1);
}

/* Few descriptors, for the daemon or for this process. */
static void closed_pools_make_way_for_others(void **state)
{
	struct rlimit old;
	struct rlimit few;
	pid_t shard = target.embedded ? 0 : rig.daemon;
	int pools = (int)scaled(50, 20);
	int rc = 0;

	assert_int_equal(prlimit(shard, RLIMIT_NOFILE, NULL, &old), 0);
	few = (struct rlimit){ .rlim_cur = 48, .rlim_max = old.rlim_max };
	assert_int_equal(prlimit(shard, RLIMIT_NOFILE, &few, NULL), 0);

	/* The second pass finds what the first stored. */
	for (int i = 0; i < 2 * pools && !rc; i++) {
		struct pmkv_pool *pool = NULL;
		char name[] = { (char)('0' + i % pools), '\0' };

		rc = pmkv_pool_create(rig.conn, name, MIB, 0, NULL, &pool);
		if (!rc)
			rc = i < pools ? pmkv_put(pool, name, 1, "v", 1, 0)
				       : pmkv_erase(pool, name, 1);
		pmkv_pool_close(pool);
	}
	assert_int_equal(prlimit(shard, RLIMIT_NOFILE, &old, NULL), 0);
	assert_ok(rc);
}

int test_pools(void)
{
	const struct CMUnitTest pools[] = {
		TEST(create_opens_an_existing_pool_as_it_is),
		TEST(bad_arguments_create_nothing),
		TEST(bad_names_are_refused),
		TEST(awkward_names_are_kept_apart),
		TEST(a_long_list_is_whole_and_in_order),
		TEST(a_read_only_handle_refuses_writes),
		TEST(an_open_pool_cannot_be_deleted),
		TEST(delete_wipes_the_pool),
		TEST(grow_makes_room_and_keeps_the_data),
		TEST(info_tells_the_truth),
		TEST(the_expected_count_is_only_a_hint),
		TEST(configure_builds_and_frees_the_ordered_index),
		FRESH_TEST(stats_count_what_happened),
		FRESH_TEST(closed_pools_make_way_for_others),
	};

	return cmocka_run_group_tests(pools, NULL, NULL);
}
