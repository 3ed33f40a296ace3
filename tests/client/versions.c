/* SPDX-License-Identifier: BSD-3-Clause */
/* Versions, conditions on them, swaps, and clients that compete through them. */
#include <pthread.h>

#include "suite.h"

#define WORKERS	   4
#define INCREMENTS 100

static void a_version_is_the_time_of_the_write(void **state)
{
	uint64_t before_ns = clock_ns(CLOCK_REALTIME);
	struct pmkv_op ops[] = {
		put_op("k", LARGE_BYTES, 1),
		key_op(PMKV_OP_STAT, "k"),
		key_op(PMKV_OP_GET, "k"),
		key_op(PMKV_OP_ERASE, "k"),
	};

	assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
	assert_in_range(ops[0].version, before_ns - NS_PER_S, clock_ns(CLOCK_REALTIME) + NS_PER_S);
	assert_int_equal(ops[1].version, ops[0].version);
	assert_int_equal(ops[1].value_len, LARGE_BYTES);
	assert_int_equal(ops[2].version, ops[0].version);
	assert_fetched(&ops[2], LARGE_BYTES, 1);
	assert_int_equal(ops[3].version, 0);
}

static void versions_only_rise_even_across_restarts(void **state)
{
	struct pmkv_op ops[300];
	uint64_t last = 0;

	for (int round = 0; round < 4; round++) {
		for (unsigned i = 0; i < ARRAY_SIZE(ops); i++)
			ops[i] = put_op(nth_key(i % 7), 10, 1);
		assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
		for (unsigned i = 0; i < ARRAY_SIZE(ops); i++) {
			assert_true(ops[i].version > last);
			last = ops[i].version;
		}
		assert_ok(run_range(PMKV_OP_ERASE, 0, 7, 0));
		rig_restart();
	}
}

static void a_version_survives_moves_and_restarts(void **state)
{
	uint64_t version;

	assert_ok(put(rig.pool, "still", 10, 1));
	version = version_of("still");
	assert_ok(run_range(PMKV_OP_PUT, 0, 20000, 8));
	rig_restart();
	assert_int_equal(version_of("still"), version);
}

static void every_opcode_honours_a_condition(void **state)
{
	const struct pmkv_op ops[] = {
		key_op(PMKV_OP_GET, "k"),    key_op(PMKV_OP_STAT, "k"), put_op("k", 10, 2),
		put_op("k", LARGE_BYTES, 3), swap_op("k", "other"),	key_op(PMKV_OP_ERASE, "k"),
	};

	assert_ok(put(rig.pool, "k", 10, 1));
	assert_ok(put(rig.pool, "other", 10, 4));
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		uint64_t version = version_of("k");
		struct pmkv_op op = if_version(ops[i], version - 1);

		assert_rc(pmkv_run(rig.conn, &op, 1, 0), -ECANCELED);
		assert_rc(op.result, -ECANCELED);
		assert_int_equal(op.version, version);
		assert_null(op.buf);
		op = if_version(ops[i], version);
		assert_ok(pmkv_run(rig.conn, &op, 1, 0));
		pmkv_free(op.buf);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		struct pmkv_op op = if_version(ops[i], 1);

		op.version = 1;
		assert_rc(pmkv_run(rig.conn, &op, 1, 0), -ENOENT);
		assert_int_equal(op.version, 0);
	}
}

static void swap_exchanges_values_of_any_size(void **state)
{
	static const size_t lens[] = { 0, 20, 30, 5000, LARGE_BYTES };
	const char *long_key = "a key that is too long to lie in its bucket";
	uint64_t empty_bytes = heap_bytes();

	for (size_t i = 0; i < ARRAY_SIZE(lens) * ARRAY_SIZE(lens); i++) {
		size_t a_len = lens[i / ARRAY_SIZE(lens)], b_len = lens[i % ARRAY_SIZE(lens)];
		const char *b = i % 2 ? long_key : "key of 12 b.";
		struct pmkv_op op = swap_op("a", b);
		uint64_t version;

		assert_ok(put(rig.pool, "a", a_len, 1));
		assert_ok(put(rig.pool, b, b_len, 2));
		version = version_of(b);
		assert_ok(pmkv_run(rig.conn, &op, 1, 0));
		assert_ok(verify(rig.pool, "a", b_len, 2));
		assert_ok(verify(rig.pool, b, a_len, 1));
		assert_int_equal(version_of("a"), op.version);
		assert_true(op.version > version && version_of(b) > version);
		assert_int_not_equal(version_of(b), op.version);
		assert_ok(erase(rig.pool, b));
	}
	assert_ok(erase(rig.pool, "a"));
	assert_int_equal(heap_bytes(), empty_bytes);
}

static void swap_needs_both_keys(void **state)
{
	struct pmkv_op op = swap_op("k", "k");

	assert_ok(put(rig.pool, "k", 1000, 1));
	assert_rc(run_one(swap_op("k", "absent")), -ENOENT);
	assert_rc(run_one(swap_op("absent", "k")), -ENOENT);
	assert_ok(run_one(op));
	op.value = noise(0);
	op.value_len = PMKV_KEY_MAX + 1;
	assert_rc(run_one(op), -E2BIG);
	assert_ok(verify(rig.pool, "k", 1000, 1));
	assert_int_equal(pool_info().count, 1);
}

static void swap_takes_two_of_the_longest_keys(void **state)
{
	static char keys[2][PMKV_KEY_MAX + 1];

	memset(keys[0], 'a', PMKV_KEY_MAX);
	memset(keys[1], 'b', PMKV_KEY_MAX);
	assert_ok(put(rig.pool, keys[0], 10, 1));
	assert_ok(put(rig.pool, keys[1], LARGE_BYTES, 2));
	assert_ok(run_one(swap_op(keys[0], keys[1])));
	rig_restart();
	assert_ok(verify(rig.pool, keys[0], LARGE_BYTES, 2));
	assert_ok(verify(rig.pool, keys[1], 10, 1));
}

struct worker {
	pthread_t thread;
	struct client client;
	int rc;
};

/* An embedded store has one connection, which the threads take in turn. */
static int run_as(struct worker *worker, struct pmkv_op *op)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	int rc;

	op->pool = worker->client.pool;
	if (!target.embedded)
		return pmkv_run(worker->client.conn, op, 1, 0);
	pthread_mutex_lock(&turn);
	rc = pmkv_run(worker->client.conn, op, 1, 0);
	pthread_mutex_unlock(&turn);
	return rc;
}

static int increment(struct worker *worker)
{
	struct pmkv_op op = key_op(PMKV_OP_GET, "counter");
	uint64_t number;
	int rc;

	op.buf = &number;
	op.buf_len = sizeof(number);
	rc = run_as(worker, &op);
	if (rc)
		return rc;
	number++;
	op = if_version(key_op(PMKV_OP_PUT, "counter"), op.version);
	op.value = &number;
	op.value_len = sizeof(number);
	return run_as(worker, &op);
}

static void *work(void *arg)
{
	struct worker *worker = arg;

	for (int i = 0; i < INCREMENTS && !worker->rc; i++)
		do
			worker->rc = increment(worker);
		while (worker->rc == -ECANCELED);
	return NULL;
}

static void competing_increments_are_never_lost(void **state)
{
	struct worker workers[WORKERS] = { 0 };
	uint64_t number = 0;
	size_t len;

	assert_ok(pmkv_put(rig.pool, "counter", 7, &number, sizeof(number), 0));
	for (int i = 0; i < WORKERS; i++)
		workers[i].client =
			target.embedded ? (struct client){ rig.conn, rig.pool } : client_open(0);
	for (int i = 0; i < WORKERS; i++)
		assert_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < WORKERS; i++)
		assert_ok(pthread_join(workers[i].thread, NULL));
	for (int i = 0; i < WORKERS; i++) {
		assert_ok(workers[i].rc);
		if (!target.embedded)
			client_close(workers[i].client);
	}
	assert_ok(pmkv_get_into(rig.pool, "counter", 7, &number, sizeof(number), &len));
	assert_int_equal(number, WORKERS * INCREMENTS);
}

int test_versions(void)
{
	const struct CMUnitTest versions[] = {
		TEST(a_version_is_the_time_of_the_write),
		TEST(versions_only_rise_even_across_restarts),
		TEST(a_version_survives_moves_and_restarts),
		TEST(every_opcode_honours_a_condition),
		TEST(swap_exchanges_values_of_any_size),
		TEST(swap_needs_both_keys),
		TEST(swap_takes_two_of_the_longest_keys),
		TEST(competing_increments_are_never_lost),
	};

	return cmocka_run_group_tests(versions, NULL, NULL);
}
