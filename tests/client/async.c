/* SPDX-License-Identifier: BSD-3-Clause */
/* Pipelines: their order, and submitting and polling from an event loop. */
#include <poll.h>

#include "suite.h"

static struct pmkv_op ops[3 * PMKV_INFLIGHT_OPS_MAX];

static size_t mixed_len(unsigned i)
{
	return i % 14 == 0 ? 70 * KIB + i : i;
}

/* Pairs of a put and a get of one key, so that each get has just one right answer. */
static void make_pairs(unsigned count)
{
	for (unsigned i = 0; i < count; i += 2) {
		ops[i] = put_op("k", mixed_len(i), i);
		ops[i + 1] = key_op(PMKV_OP_GET, "k");
	}
	for (unsigned i = 0; i < count; i++)
		ops[i].tag = ~(uint64_t)i;
}

static void check_pairs(unsigned count)
{
	for (unsigned i = 0; i < count; i += 2) {
		assert_ok(ops[i].result);
		assert_fetched(&ops[i + 1], mixed_len(i), i);
		assert_int_equal(ops[i + 1].version, ops[i].version);
	}
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(ops[i].tag, ~(uint64_t)i);
}

static void a_long_run_of_large_and_small_keeps_its_order(void **state)
{
	make_pairs(ARRAY_SIZE(ops));
	assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
	check_pairs(ARRAY_SIZE(ops));
}

static void a_run_goes_on_after_a_failure_and_returns_the_first(void **state)
{
	struct pmkv_op run[] = {
		put_op("a", 10, 1),
		put_op("b", POOL_BYTES, 2),
		key_op(PMKV_OP_ERASE, "b"),
		put_op("c", LARGE_BYTES, 3),
	};

	assert_rc(pmkv_run(rig.conn, run, ARRAY_SIZE(run), 0), -ENOSPC);
	assert_ok(run[0].result);
	assert_rc(run[1].result, -ENOSPC);
	assert_rc(run[2].result, -ENOENT);
	assert_ok(run[3].result);
	assert_ok(verify(rig.pool, "c", LARGE_BYTES, 3));
}

static void a_run_may_span_pools(void **state)
{
	struct pmkv_pool *other;

	assert_ok(pmkv_pool_create(rig.conn, "other", POOL_BYTES, 0, NULL, &other));
	make_pairs(200);
	for (unsigned i = 0; i < 200; i++)
		ops[i].pool = i % 4 < 2 ? rig.pool : other;
	assert_ok(pmkv_run(rig.conn, ops, 200, 0));
	check_pairs(200);
	assert_ok(verify(rig.pool, "k", mixed_len(196), 196));
	assert_ok(verify(other, "k", mixed_len(198), 198));
	assert_ok(pmkv_pool_close(other));
}

/* More than a connection may have grants for at once. */
static void a_full_pipeline_of_large_values(void **state)
{
	const size_t len = 64 * KIB + 1;

	assert_ok(pmkv_pool_grow(rig.pool, 3 * POOL_BYTES));
	for (unsigned i = 0; i < PMKV_INFLIGHT_OPS_MAX; i++)
		ops[i] = i < 600 ? put_op("k", len, i) : key_op(PMKV_OP_GET, "k");
	assert_ok(pmkv_run(rig.conn, ops, PMKV_INFLIGHT_OPS_MAX, 0));
	for (unsigned i = 600; i < PMKV_INFLIGHT_OPS_MAX; i++)
		assert_fetched(&ops[i], len, 599);
	for (unsigned i = 0; i < PMKV_INFLIGHT_OPS_MAX; i++)
		ops[i] = i < 1000 ? key_op(PMKV_OP_GET, "k") : put_op("k", len, i);
	assert_ok(submit_all(rig.conn, ops, PMKV_INFLIGHT_OPS_MAX));
	collect(rig.conn, PMKV_INFLIGHT_OPS_MAX);
	for (unsigned i = 0; i < 1000; i++)
		assert_fetched(&ops[i], len, 599);
	assert_ok(verify(rig.pool, "k", len, PMKV_INFLIGHT_OPS_MAX - 1));
}

static void poll_returns_at_once_when_nothing_is_in_flight(void **state)
{
	struct pmkv_op *done;
	size_t count = 1;

	assert_ok(pmkv_poll(rig.conn, &done, 1, -1, &count));
	assert_int_equal(count, 0);
}

static void submit_takes_all_or_none_up_to_its_limit(void **state)
{
	const unsigned most = PMKV_INFLIGHT_OPS_MAX;

	for (unsigned i = 0; i <= most; i++)
		ops[i] = put_op(nth_key(i), 8, i);
	assert_ok(submit_all(rig.conn, ops, most - 1));
	assert_rc(submit_all(rig.conn, &ops[most - 1], 2), -EAGAIN);
	assert_ok(submit_all(rig.conn, &ops[most - 1], 1));
	assert_rc(submit_all(rig.conn, &ops[most], 1), -EAGAIN);
	/* A call that waits takes its turn behind them, and leaves them for the poll. */
	assert_int_equal(pool_info().count, most);
	assert_ok(verify(rig.pool, nth_key(most - 1), 8, most - 1));
	collect(rig.conn, 1);
	assert_ok(submit_all(rig.conn, &ops[most], 1));
	collect(rig.conn, most);
	assert_ok(run_range(PMKV_OP_GET, 0, most + 1, 8));
}

static bool readable(int fd, int timeout_ms)
{
	struct pollfd wait = { .fd = fd, .events = POLLIN };

	return poll(&wait, 1, timeout_ms) == 1;
}

/* Sleeps on the descriptor alone, and takes few at a time, so that some are left waiting. */
static void event_loop(int fd, size_t count)
{
	bool returned[PMKV_INFLIGHT_OPS_MAX] = { 0 };

	while (count) {
		struct pmkv_op *done[3];
		size_t ended;

		assert_true(readable(fd, PATIENCE_MS));
		assert_ok(pmkv_poll(rig.conn, done, ARRAY_SIZE(done), 0, &ended));
		assert_in_range(ended, 0, MIN(count, ARRAY_SIZE(done)));
		for (size_t i = 0; i < ended; i++) {
			assert_false(returned[done[i] - ops]);
			returned[done[i] - ops] = true;
		}
		count -= ended;
	}
}

static void the_descriptor_drives_an_event_loop(void **state)
{
	int fd, again;

	assert_ok(pmkv_fd(rig.conn, &fd));
	for (unsigned count = 2; count <= 512; count *= 4) {
		make_pairs(count);
		assert_ok(submit_all(rig.conn, ops, count));
		event_loop(fd, count);
		check_pairs(count);
	}
	assert_ok(pmkv_fd(rig.conn, &again));
	assert_int_equal(again, fd);
}

static void the_descriptor_shows_what_another_call_completed(void **state)
{
	int fd;

	make_pairs(20);
	assert_ok(submit_all(rig.conn, ops, 10));
	assert_ok(pmkv_fd(rig.conn, &fd));
	event_loop(fd, 10);
	assert_ok(submit_all(rig.conn, &ops[10], 10));
	assert_int_equal(pool_info().count, 1);
	event_loop(fd, 10);
	check_pairs(20);
}

static bool falls_quiet(int fd)
{
	struct pmkv_op *done;
	size_t count;

	assert_ok(pmkv_poll(rig.conn, &done, 1, 0, &count));
	return !readable(fd, 20);
}

static void the_descriptor_is_quiet_when_idle(void **state)
{
	int fd;

	assert_ok(pmkv_fd(rig.conn, &fd));
	make_pairs(2);
	assert_ok(submit_all(rig.conn, ops, 2));
	event_loop(fd, 2);
	check_pairs(2);
	assert_soon(falls_quiet(fd));
}

static void close_waits_for_what_is_in_flight(void **state)
{
	make_pairs(100);
	assert_ok(submit_all(rig.conn, ops, 100));
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = NULL;
	collect(rig.conn, 100);
	check_pairs(100);
	assert_ok(pmkv_pool_delete(rig.conn, POOL_NAME));
}

static void disconnect_abandons_what_is_in_flight(void **state)
{
	uint64_t empty_bytes = heap_bytes();

	for (unsigned i = 0; i < 20; i++)
		ops[i] = put_op(nth_key(i), LARGE_BYTES, i);
	assert_ok(submit_all(rig.conn, ops, 20));
	collect(rig.conn, 1);
	rig_restart();
	for (unsigned i = 0; i < 20; i++) {
		int rc = verify(rig.pool, nth_key(i), LARGE_BYTES, i);

		assert_true(rc == 0 || (rc == -ENOENT && i > 0));
		assert_rc(erase(rig.pool, nth_key(i)), rc);
	}
	assert_int_equal(heap_bytes(), empty_bytes);
}

int test_async(void)
{
	const struct CMUnitTest async[] = {
		TEST(a_long_run_of_large_and_small_keeps_its_order),
		TEST(a_run_goes_on_after_a_failure_and_returns_the_first),
		TEST(a_run_may_span_pools),
		TEST(a_full_pipeline_of_large_values),
		TEST(poll_returns_at_once_when_nothing_is_in_flight),
		TEST(submit_takes_all_or_none_up_to_its_limit),
		TEST(the_descriptor_drives_an_event_loop),
		TEST(the_descriptor_shows_what_another_call_completed),
		TEST(the_descriptor_is_quiet_when_idle),
		TEST(close_waits_for_what_is_in_flight),
		TEST(disconnect_abandons_what_is_in_flight),
	};

	return cmocka_run_group_tests(async, NULL, NULL);
}
