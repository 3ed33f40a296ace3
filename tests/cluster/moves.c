// SPDX-License-Identifier: BSD-3-Clause
/* Adding and draining a node, while one client writes and another reads. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "rig.h"

#define PARTITIONS 16U
#define KEYS	   8000U
#define HOT_KEYS   64U /* the first ones, which the writer replaces */
#define LEN	   100U

static struct traffic {
	atomic_bool stop;
	atomic_uint reads, writes;
	atomic_uint seeds[HOT_KEYS]; /* of the last write of each that returned */
} * traffic;

static int step(struct pmkv_cluster_pool *pool, bool writes, unsigned n)
{
	unsigned hot = n % HOT_KEYS, cold = HOT_KEYS + n * 7919 % (KEYS - HOT_KEYS);
	int rc;

	if (!writes) {
		traffic->reads++;
		return verify(pool, nth_key(cold), LEN, cold);
	}
	rc = verify(pool, nth_key(hot), LEN, traffic->seeds[hot])
		     ?: put(pool, nth_key(hot), LEN, n);
	traffic->seeds[hot] = n;
	traffic->writes++;
	return rc;
}

/* Any failure ends it. */
static pid_t client_start(enum host side, bool writes)
{
	struct pmkv_cluster_pool *pool;
	pid_t pid = fork_on(side);
	int rc;

	if (pid)
		return pid;
	rig.cluster = cluster_connect(0);
	rc = pmkv_cluster_pool_open(rig.cluster, POOL, writes ? 0 : PMKV_RDONLY, &pool);
	for (unsigned n = 0; !rc && !traffic->stop; n++) {
		rc = step(pool, writes, n);
		usleep(500);
	}
	_exit(!rc_is(rc, 0));
}

static void traffic_await(void)
{
	unsigned reads = traffic->reads + 100, writes = traffic->writes + 100;

	assert_soon(traffic->reads > reads && traffic->writes > writes);
}

/* The values that the shards have stored for the cluster itself, and not for the writer. */
static uint64_t copies_made(void)
{
	uint64_t puts = 0;

	for (enum host node = A; node <= D; node++) {
		struct pmkv_stats stats = { .size = sizeof(stats) };
		struct pmkv_conn *conn = node_connect(node);

		assert_ok(pmkv_stats(conn, &stats));
		pmkv_disconnect(conn);
		puts += stats.puts;
	}
	return puts - 3 * (KEYS + (uint64_t)traffic->writes);
}

static int count_pool(const char *name, uint64_t size, void *count)
{
	++*(unsigned *)count;
	return 0;
}

static unsigned pools_on(enum host node)
{
	struct pmkv_conn *conn = node_connect(node);
	unsigned count = 0;

	assert_ok(pmkv_pool_list(conn, count_pool, &count));
	pmkv_disconnect(conn);
	return count;
}

/* Returns the share of the data that was copied, in percent. */
static double move_under_traffic(int (*change)(struct pmkv_cluster *, const char *), enum host node)
{
	uint64_t before = copies_made();
	pid_t clients[2];
	int status;

	traffic->stop = false;
	clients[0] = client_start(LEFT, true);
	clients[1] = client_start(RIGHT, false);
	traffic_await();
	assert_ok(change(rig.cluster, host_name(node)));
	assert_soon(census_take().settled == PARTITIONS);
	traffic_await();
	traffic->stop = true;
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		assert_int_equal(waitpid(clients[i], &status, 0), clients[i]);
		assert_int_equal(status, 0);
	}
	return 100.0 * (double)(copies_made() - before) / (3 * KEYS);
}

static void only_a_nodes_share_moves(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, PARTITIONS, 0);
	double added, drained;

	traffic = mmap(NULL, sizeof(*traffic), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	for (unsigned i = 0; i < HOT_KEYS; i++)
		traffic->seeds[i] = i;
	put_range(pool, 0, KEYS, LEN, 0);
	pmkv_cluster_pool_close(pool);
	assert_rc(pmkv_cluster_drain(rig.cluster, "a"), -ENODEV);
	assert_rc(pmkv_cluster_add(rig.cluster, "d"), -ENOENT);
	host_start(D);
	host_await(D);

	added = move_under_traffic(pmkv_cluster_add, D);
	for (enum host node = A; node <= D; node++)
		assert_soon(pools_on(node) == 3 * PARTITIONS / 4);
	drained = move_under_traffic(pmkv_cluster_drain, A);
	print_message(
		"adding copied %.1f%%, and draining %.1f%%; %u reads and %u writes, none failed\n",
		added, drained, traffic->reads, traffic->writes);
	assert_true(added > 20 && added <= 30 && drained > 20 && drained <= 30);
	assert_soon(!pools_on(A));
	node_stop(A);

	assert_int_equal(assert_identical(), KEYS);
	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_RDONLY, &pool));
	verify_range(pool, HOT_KEYS, KEYS, LEN, 0);
	pmkv_cluster_pool_close(pool);
	assert_ok(pmkv_cluster_pool_delete(rig.cluster, POOL));
	assert_soon(!pools_on(B));
}

int test_moves(void)
{
	const struct CMUnitTest tests[] = { TEST(only_a_nodes_share_moves) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
