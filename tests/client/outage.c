/* SPDX-License-Identifier: BSD-3-Clause */
/* A daemon that is killed, stopped or absent: an error in bounded time, and nothing lost. */
#include <poll.h>
#include <signal.h>

#include "suite.h"

#define LOAD_OPS   600U
#define WINDOW_OPS 64U

static struct pmkv_op ops[LOAD_OPS];

static size_t len_of(unsigned n)
{
	return n % 50 == 7 ? 100000 : n;
}

static void reopen(void)
{
	pmkv_pool_close(rig.pool);
	rig.pool = NULL;
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
}

/* Keeps a window of overwrites in flight, and returns how many it has submitted. */
static unsigned load(unsigned round)
{
	unsigned count = WINDOW_OPS + pick(LOAD_OPS - WINDOW_OPS);

	for (unsigned n = 0; n < count; n++) {
		ops[n] = put_op(nth_key(n), len_of(n), round);
		assert_ok(submit_all(rig.conn, &ops[n], 1));
		if (n >= WINDOW_OPS)
			collect(rig.conn, 1);
	}
	return count;
}

/* An acknowledged write is there. Any other is there whole, or the old value is. */
static void check_load(unsigned count, unsigned round, unsigned *seeds, int lost_rc)
{
	for (unsigned n = 0; n < count; n++) {
		if (ops[n].result)
			assert_rc(ops[n].result, lost_rc);
		if (!ops[n].result || !verify(rig.pool, nth_key(n), len_of(n), round))
			seeds[n] = round;
	}
	for (unsigned n = 0; n < LOAD_OPS; n++)
		assert_ok(verify(rig.pool, nth_key(n), len_of(n), seeds[n]));
}

static void put_first_values(void)
{
	for (unsigned n = 0; n < LOAD_OPS; n++)
		ops[n] = put_op(nth_key(n), len_of(n), 0);
	assert_ok(pmkv_run(rig.conn, ops, LOAD_OPS, 0));
}

static void a_killed_daemon_loses_no_acknowledged_write(void **state)
{
	unsigned seeds[LOAD_OPS] = { 0 };
	uint64_t used_bytes;

	put_first_values();
	used_bytes = heap_bytes();
	for (unsigned round = 1; round <= scaled(6, 2); round++) {
		unsigned count = load(round);

		daemon_kill();
		collect(rig.conn, WINDOW_OPS);
		/* If all had been answered, this is the call that finds the daemon gone. */
		assert_true(put(rig.pool, "k", 10, 1) < 0);
		assert_rc(put(rig.pool, "k", 10, 1), -ESTALE);
		daemon_start();
		reopen();
		check_load(count, round, seeds, -ECONNRESET);
		assert_int_equal(heap_bytes(), used_bytes);
	}
}

/* A mapping would serve gets while the daemon is frozen. */
static void be_impatient(void)
{
	rig_reconnect(IMPATIENT_MS, PMKV_NO_MAP);
}

static void a_stopped_daemon_times_out_and_loses_nothing(void **state)
{
	unsigned seeds[LOAD_OPS] = { 0 };
	struct pmkv_op last;
	unsigned count;

	put_first_values();
	be_impatient();
	count = load(1);
	daemon_freeze();
	last = put_op("last", 10, 1);
	assert_ok(submit_all(rig.conn, &last, 1));
	collect(rig.conn, WINDOW_OPS + 1);
	assert_rc(last.result, -ETIMEDOUT);
	assert_rc(put(rig.pool, "k", 10, 1), -ESTALE);
	assert_rc(pmkv_pool_delete(rig.conn, "absent"), -ETIMEDOUT);
	assert_return_code(kill(rig.daemon, SIGCONT), errno);
	assert_soon(shard_stats().clients == 1);
	reopen();
	check_load(count, 1, seeds, -ETIMEDOUT);
}

static void nothing_touches_a_buffer_after_a_timeout(void **state)
{
	static const uint8_t zeros[LARGE_BYTES];
	static uint8_t buf[LARGE_BYTES];
	size_t len;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	be_impatient();
	daemon_freeze();
	assert_rc(pmkv_get_into(rig.pool, "k", 1, buf, sizeof(buf), &len), -ETIMEDOUT);
	assert_return_code(kill(rig.daemon, SIGCONT), errno);
	reopen();
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	assert_memory_equal(buf, zeros, sizeof(buf));
}

static void wait_in_event_loop(struct pollfd *wait)
{
	struct pmkv_op *done;
	size_t count = 0;

	while (!count) {
		assert_int_equal(poll(wait, 1, PATIENCE_MS), 1);
		assert_ok(pmkv_poll(rig.conn, &done, 1, 0, &count));
	}
}

static void one_descriptor_shows_timeouts_deaths_and_recovery(void **state)
{
	static const int results[] = { -ETIMEDOUT, -ECONNRESET, 0 };
	struct pollfd wait = { .events = POLLIN };

	be_impatient();
	assert_ok(pmkv_fd(rig.conn, &wait.fd));
	for (size_t i = 0; i < ARRAY_SIZE(results); i++) {
		ops[0] = put_op("k", 10, 1);
		if (results[i])
			daemon_freeze();
		assert_ok(submit_all(rig.conn, ops, 1));
		if (results[i] == -ECONNRESET)
			daemon_kill();
		wait_in_event_loop(&wait);
		assert_rc(ops[0].result, results[i]);
		if (rig.daemon)
			daemon_kill();
		daemon_start();
		/* The call that finds the connection lost is not the one that mends it. */
		erase(rig.pool, "absent");
		reopen();
	}
}

static void an_absent_daemon_is_named_and_may_come_back(void **state)
{
	struct pmkv_pool *stale = rig.pool;
	struct pmkv_conn *conn;

	daemon_kill();
	assert_rc(put(stale, "k", 10, 1), -ECONNRESET);
	assert_rc(pmkv_connect(rig.uri, NULL, &conn), -ECONNREFUSED);
	assert_non_null(strstr(pmkv_errmsg(NULL), strrchr(rig.uri, '/') + 1));
	assert_rc(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool), -ECONNREFUSED);
	daemon_start();
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));

	/* The old handle does not come back to life, nor does closing it close the new one. */
	assert_rc(put(stale, "k", 10, 1), -ESTALE);
	pmkv_pool_close(stale);
	assert_rc(verify(rig.pool, "k", 10, 1), -ENOENT);
}

static void a_slow_caller_is_not_a_silent_daemon(void **state)
{
	struct pmkv_op *done;
	size_t count;
	int fd;

	be_impatient();
	assert_ok(pmkv_fd(rig.conn, &fd));
	ops[0] = put_op("k", 12 * MIB, 1);
	ops[1] = key_op(PMKV_OP_GET, "k");
	for (int i = 0; i < 2; i++) {
		assert_ok(submit_all(rig.conn, &ops[i], 1));
		usleep(10000);
		assert_ok(pmkv_poll(rig.conn, &done, 1, 0, &count));
		usleep((IMPATIENT_MS + 50) * 1000);
		collect(rig.conn, 1 - count);
		assert_ok(ops[i].result);
	}
	assert_fetched(&ops[1], 12 * MIB, 1);
}

int test_outage(void)
{
	const struct CMUnitTest outage[] = {
		TEST(a_killed_daemon_loses_no_acknowledged_write),
		TEST(a_stopped_daemon_times_out_and_loses_nothing),
		TEST(nothing_touches_a_buffer_after_a_timeout),
		TEST(one_descriptor_shows_timeouts_deaths_and_recovery),
		TEST(an_absent_daemon_is_named_and_may_come_back),
		TEST(a_slow_caller_is_not_a_silent_daemon),
	};

	return cmocka_run_group_tests(outage, NULL, NULL);
}
