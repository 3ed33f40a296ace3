/* SPDX-License-Identifier: BSD-3-Clause */
/* Connections: addresses, messages, second openers, forks, and the sizes of structs. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "suite.h"

#define TEXT(number)	#number
#define DOTTED(a, b, c) TEXT(a) "." TEXT(b) "." TEXT(c)

static void bad_addresses_are_refused_in_words(void **state)
{
	static const char *const uris[] = {
		"", "nonsense", "file:", "shm:", "tcp://", "tcp://127.0.0.1:99999", "tcp://[::1",
	};

	for (size_t i = 0; i < ARRAY_SIZE(uris); i++) {
		struct pmkv_conn *conn = rig.conn;

		assert_rc(pmkv_connect(uris[i], NULL, &conn), -EINVAL);
		assert_ptr_equal(conn, rig.conn);
		assert_true(strlen(pmkv_errmsg(NULL)) > 0);
	}
}

static void *read_connect_error(void *arg)
{
	return strstr(pmkv_errmsg(NULL), "nonsense");
}

static void a_connect_error_belongs_to_its_thread(void **state)
{
	struct pmkv_conn *conn;
	pthread_t thread;
	void *found;

	assert_rc(pmkv_connect("nonsense", NULL, &conn), -EINVAL);
	assert_non_null(strstr(pmkv_errmsg(NULL), "file:DIR"));
	assert_non_null(read_connect_error(NULL));
	assert_ok(pthread_create(&thread, NULL, read_connect_error, NULL));
	assert_ok(pthread_join(thread, &found));
	assert_null(found);
}

static void the_message_follows_the_last_failure(void **state)
{
	struct pmkv_pool *pool;

	assert_non_null(pmkv_errmsg(rig.conn));
	assert_rc(pmkv_pool_open(rig.conn, "absent", 0, &pool), -ENOENT);
	assert_non_null(strstr(pmkv_errmsg(rig.conn), "absent"));
	assert_rc(erase(rig.pool, "k"), -ENOENT);
	assert_null(strstr(pmkv_errmsg(rig.conn), "absent"));
	assert_non_null(strstr(pmkv_errmsg(rig.conn), "key"));
}

static void calls_without_a_connection(void **state)
{
	assert_string_equal(pmkv_version(), PMKV_VERSION);
	assert_string_equal(pmkv_version(),
			    DOTTED(PMKV_VERSION_MAJOR, PMKV_VERSION_MINOR, PMKV_VERSION_PATCH));
	assert_ok(pmkv_pool_close(NULL));
	pmkv_disconnect(NULL);
	pmkv_free(NULL);
}

static int open_embedded(struct pmkv_conn **conn)
{
	char uri[2 * PATH_BYTES];

	snprintf(uri, sizeof(uri), "file:%s", rig.data);
	return pmkv_connect(uri, NULL, conn);
}

static bool store_is_busy(void)
{
	struct pmkv_conn *conn;

	return rc_is(open_embedded(&conn), -EBUSY) && strstr(pmkv_errmsg(NULL), rig.data);
}

static void a_second_opener_is_refused(void **state)
{
	assert_ok(put(rig.pool, "k", 10, 1));
	assert_true(store_is_busy());
	/* The refusal must not have dropped the holder's lock. */
	assert_true(in_child(store_is_busy));
	assert_ok(verify(rig.pool, "k", 10, 1));
}

static void the_stored_format_is_the_same_when_embedded(void **state)
{
	assert_ok(put(rig.pool, "first", LARGE_BYTES, 1));
	rig_stop();
	assert_ok(open_embedded(&rig.conn));
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
	assert_ok(verify(rig.pool, "first", LARGE_BYTES, 1));
	assert_ok(put(rig.pool, "second", LARGE_BYTES, 2));
	rig_restart();
	assert_ok(verify(rig.pool, "second", LARGE_BYTES, 2));
}

static bool pool_is_stale(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	size_t len = 0;
	uint64_t count;
	char buf[16];

	return rc_is(put(rig.pool, "k", 10, 2), -ESTALE) &&
	       rc_is(verify(rig.pool, "k", 10, 1), -ESTALE) &&
	       rc_is(pmkv_get_into(rig.pool, "k", 1, buf, sizeof(buf), &len), -ESTALE) &&
	       rc_is(erase(rig.pool, "k"), -ESTALE) &&
	       rc_is(pmkv_count(rig.pool, &count), -ESTALE) &&
	       rc_is(pmkv_pool_info(rig.pool, &info), -ESTALE) &&
	       rc_is(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES), -ESTALE) &&
	       rc_is(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 1), -ESTALE) &&
	       rc_is(pmkv_find(rig.pool, NULL, count_entry, &len), -ESTALE) &&
	       rc_is(pmkv_iterate(rig.pool, NULL, count_entry, &len), -ESTALE);
}

static void handles_are_stale_after_a_disconnect(void **state)
{
	assert_ok(put(rig.pool, "k", 10, 1));
	pmkv_disconnect(rig.conn);
	rig.conn = NULL;
	assert_true(pool_is_stale());
	assert_ok(pmkv_connect(rig.uri, NULL, &rig.conn));
	assert_true(pool_is_stale());
	rig_restart();
	assert_ok(verify(rig.pool, "k", 10, 1));
}

static bool child_lets_go(void)
{
	bool stale = pool_is_stale() && rc_is(run_one(put_op("k", 10, 2)), -ESTALE);

	pmkv_pool_close(rig.pool);
	pmkv_disconnect(rig.conn);
	return stale;
}

static void a_fork_leaves_the_parent_unharmed(void **state)
{
	struct pmkv_op op = put_op("in flight", LARGE_BYTES, 3);

	assert_ok(put(rig.pool, "k", 10, 1));
	assert_ok(submit_all(rig.conn, &op, 1));
	assert_true(in_child(child_lets_go));
	collect(rig.conn, 1);
	assert_ok(op.result);
	assert_true(store_is_busy());
	assert_ok(put(rig.pool, "later", 10, 4));
	rig_restart();
	assert_ok(verify(rig.pool, "k", 10, 1));
	assert_ok(verify(rig.pool, "in flight", LARGE_BYTES, 3));
	assert_ok(verify(rig.pool, "later", 10, 4));
}

/* A child inherits every descriptor, and may never call the library at all. */
static void a_lingering_child_keeps_nothing_busy(void **state)
{
	pid_t child = fork_tethered();

	if (child == 0)
		_exit(pause());
	pmkv_disconnect(rig.conn);
	rig.conn = NULL;
	assert_ok(pmkv_connect(rig.uri, NULL, &rig.conn));
	assert_soon(pmkv_pool_delete(rig.conn, POOL_NAME) == 0);
	assert_return_code(kill(child, SIGKILL), errno);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

/* The struct of a later release: one of today's, then fields that this library does not know. */
union future {
	uint32_t size;
	struct pmkv_connect_opts connect;
	struct pmkv_pool_opts pool;
	struct pmkv_query query;
	struct pmkv_op op;
	struct pmkv_pool_info info;
	struct pmkv_stats stats;
	uint8_t bytes[256];
};

static void a_field_from_the_future_is_refused(void **state)
{
	union future arg = { .bytes[sizeof(arg) - 1] = 1 };
	struct pmkv_op *op = &arg.op;
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	size_t count = 0;

	arg.size = sizeof(arg);
	assert_rc(pmkv_connect(rig.uri, &arg.connect, &conn), -E2BIG);
	assert_rc(pmkv_pool_create(rig.conn, "new", POOL_BYTES, 0, &arg.pool, &pool), -E2BIG);
	assert_rc(pmkv_find(rig.pool, &arg.query, count_entry, &count), -E2BIG);
	arg.op = put_op("k", 10, 1);
	arg.size = sizeof(arg);
	assert_rc(pmkv_run(rig.conn, op, 1, 0), -E2BIG);
	assert_rc(pmkv_submit(rig.conn, &op, 1, 0), -E2BIG);
	assert_int_equal(pool_info().count, 0);
}

static void a_longer_struct_of_zeros_is_accepted(void **state)
{
	union future args[2];
	size_t count = 0;

	memset(args, 0, sizeof(args));
	args[0].op = put_op("a", 10, 1);
	args[1].op = put_op("b", 10, 2);
	args[0].size = args[1].size = sizeof(args[0]);
	assert_ok(pmkv_run(rig.conn, &args[0].op, ARRAY_SIZE(args), 0));
	assert_ok(verify(rig.pool, "b", 10, 2));

	memset(args, 0, sizeof(args));
	args[0].size = args[1].size = sizeof(args[0]);
	assert_ok(pmkv_find(rig.pool, &args[0].query, count_entry, &count));
	assert_int_equal(count, 2);
	assert_ok(pmkv_pool_info(rig.pool, &args[0].info));
	assert_int_equal(args[0].info.count, 2);
	assert_ok(pmkv_stats(rig.conn, &args[1].stats));
	assert_int_equal(args[1].stats.puts, 2);
}

static void a_struct_without_its_size_is_refused(void **state)
{
	union future arg = { .bytes = { 0 } };
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	size_t count = 0;

	assert_rc(pmkv_connect(rig.uri, &arg.connect, &conn), -EINVAL);
	assert_rc(pmkv_pool_create(rig.conn, "new", POOL_BYTES, 0, &arg.pool, &pool), -EINVAL);
	assert_rc(pmkv_iterate(rig.pool, &arg.query, count_entry, &count), -EINVAL);
	assert_rc(pmkv_pool_info(rig.pool, &arg.info), -EINVAL);
	assert_rc(pmkv_stats(rig.conn, &arg.stats), -EINVAL);
	arg.op = put_op("k", 10, 1);
	arg.size = 0;
	assert_rc(pmkv_run(rig.conn, &arg.op, 1, 0), -EINVAL);
}

int test_connect(void)
{
	const struct CMUnitTest connect[] = {
		TEST(bad_addresses_are_refused_in_words),
		TEST(a_connect_error_belongs_to_its_thread),
		TEST(the_message_follows_the_last_failure),
		TEST(calls_without_a_connection),
		TEST(a_second_opener_is_refused),
		TEST(the_stored_format_is_the_same_when_embedded),
		TEST(handles_are_stale_after_a_disconnect),
		TEST(a_fork_leaves_the_parent_unharmed),
		TEST(a_lingering_child_keeps_nothing_busy),
		TEST(a_field_from_the_future_is_refused),
		FRESH_TEST(a_longer_struct_of_zeros_is_accepted),
		TEST(a_struct_without_its_size_is_refused),
	};

	return cmocka_run_group_tests(connect, NULL, NULL);
}
