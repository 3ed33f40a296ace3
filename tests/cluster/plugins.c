// SPDX-License-Identifier: BSD-3-Clause
/* Plugins in a cluster: its events, and invocations on every replica. */
#include <pmkv/cdp.h>

#include "rig.h"

#define UPDATES 900U
#define BLOCKS	200U

/* What the pool's plugins have seen, since the first message. */
static bool has_seen(struct pmkv_pool *pool, const char *events)
{
	struct pmkv_response response = { .size = sizeof(response) };
	void *responses;
	size_t len;
	bool seen;

	assert_ok(pmkv_invoke(pool, "", 0, "events", strlen("events"), 0, &responses, &len));
	assert_ok(pmkv_response_next(responses, len, &response));
	seen = !strcmp(strchr(response.data, '=') ?: "", events);
	pmkv_free(responses);
	return seen;
}

static void events_reach_plugins(void **state)
{
	struct pmkv_conn *conn = node_connect(A);
	struct pmkv_pool *pool;

	assert_ok(pmkv_pool_create(conn, "own", 4 * MIB, 0, NULL, &pool));
	assert_true(has_seen(pool, ""));
	assert_ok(pmkv_cluster_broadcast(rig.cluster, "me", ":\"one\"", 6));
	assert_ok(pmkv_cluster_broadcast(rig.cluster, "you", "", 0));
	assert_rc(pmkv_cluster_broadcast(rig.cluster, "me", value_of(0), PMKV_REQUEST_MAX + 1),
		  -E2BIG);
	assert_soon(has_seen(pool, "=me:\"one\" =you "));

	node_stop(B);
	assert_soon(has_seen(pool, "=me:\"one\" =you -b "));
	host_start(D);
	assert_soon(has_seen(pool, "=me:\"one\" =you -b +d "));
	host_kill(D);
	host_start(D);
	assert_soon(has_seen(pool, "=me:\"one\" =you -b +d -d +d "));
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
}

static void replicas_that_answer_differently_are_made_the_same(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 1, 0);
	uint64_t count, before;
	void *responses;
	size_t len;

	assert_ok(tally_add(pool, "n", &count));
	assert_rc(pmkv_cluster_invoke(pool, "n", 1, "differ", 6, 0, &responses, &len), -EIO);
	assert_identical();
	before = tally_everywhere("n");
	assert_in_range(before, 1 + 'a', 1 + 'c');
	assert_ok(tally_add(pool, "n", &count));
	assert_int_equal(count, before + 1);
	pmkv_cluster_pool_close(pool);
}

static void replicas_are_made_the_same_once_etcd_is_back(void **state)
{
	struct pmkv_cluster *impatient;
	struct pmkv_cluster_pool *pool;
	uint64_t count;
	void *responses;
	size_t len;

	pmkv_cluster_pool_close(pool_create(3, 1, PMKV_RDONLY));
	impatient = hurried_open(1000, 0, &pool);
	assert_ok(tally_add(pool, "n", &count));
	host_kill(ETCD);
	assert_rc(pmkv_cluster_invoke(pool, "n", 1, "differ", 6, 0, &responses, &len), -EIO);
	host_start(ETCD);
	host_await(ETCD);
	assert_soon(!put(pool, "k", 1, 0));
	assert_in_range(tally_everywhere("n"), 1 + 'a', 1 + 'c');
	pmkv_cluster_pool_close(pool);
	pmkv_cluster_disconnect(impatient);
}

static int replicated(struct pmkv_op *op, void *pool)
{
	return pmkv_cluster_run(pool, op, 1, 0);
}

static int note_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	for (uint64_t *map = arg; count--;)
		map[block + count] = address + count;
	return 0;
}

/* Update number N puts block N % BLOCKS at address N + 1. Its instant is exact to the nanosecond.
 */
static void assert_history(const struct pmkv_cdp *index, const uint64_t *times)
{
	struct pmkv_cdp_info info = { .size = sizeof(info) };

	assert_ok(pmkv_cdp_info(index, &info));
	assert_int_equal(info.records, UPDATES);
	assert_int_equal(info.newest_ns, times[UPDATES - 1]);
	for (unsigned n = 0; n < UPDATES; n += 37) {
		uint64_t at[BLOCKS] = { 0 }, before[BLOCKS] = { 0 };

		assert_ok(pmkv_cdp_query(index, times[n], 0, BLOCKS, note_run, at));
		assert_ok(pmkv_cdp_query(index, times[n] - 1, 0, BLOCKS, note_run, before));
		assert_int_equal(at[n % BLOCKS], n + 1);
		assert_int_equal(before[n % BLOCKS], n < BLOCKS ? 0 : n + 1 - BLOCKS);
	}
}

/* One replica is there throughout, one restarts, and one loses its disk. */
static void cdp_indexes_have_the_same_timestamps(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 1, 0);
	struct pmkv_cdp index = { sizeof(index), .key = "disk", .key_len = 4, .run = replicated,
				  .arg = pool };
	struct pmkv_cdp_policy policy = { .size = sizeof(policy), .quantum_records = 64 };
	static uint64_t times[UPDATES];

	assert_ok(pmkv_cdp_configure(&index, &policy, PMKV_CREATE));
	for (unsigned n = 0; n < UPDATES; n++) {
		struct pmkv_cdp_write write = { sizeof(write), 0, n % BLOCKS, 1, n + 1 };
		enum host victim = n < UPDATES / 2 ? B : C;

		if (n % (UPDATES / 2) == 100)
			host_kill(victim);
		if (n % (UPDATES / 2) == 200) {
			if (victim == C)
				node_wipe(C);
			host_start(victim);
		}
		if (n % (UPDATES / 2) > 200 && !census_take().settled)
			usleep(5000);
		if (n % (UPDATES / 2) == 400)
			assert_soon(census_take().settled);
		assert_ok(pmkv_cdp_update(&index, &write, 1, &times[n]));
	}
	assert_history(&index, times);
	assert_identical();

	index.run = NULL;
	for (enum host node = A; node <= C; node++) {
		index.conn = node_connect(node);
		assert_ok(pmkv_pool_open(index.conn, census_take().local_pools[0], PMKV_RDONLY,
					 &index.pool));
		assert_history(&index, times);
		pmkv_pool_close(index.pool);
		pmkv_disconnect(index.conn);
	}
	pmkv_cluster_pool_close(pool);
}

int test_plugins(void)
{
	const struct CMUnitTest tests[] = {
		TEST(events_reach_plugins),
		TEST(replicas_that_answer_differently_are_made_the_same),
		TEST(replicas_are_made_the_same_once_etcd_is_back),
		TEST(cdp_indexes_have_the_same_timestamps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
