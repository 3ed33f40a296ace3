// SPDX-License-Identifier: BSD-3-Clause
/* One failure at a time, each with the outcome that the manual promises. */
#include <sys/wait.h>

#include "rig.h"

#define KEYS 600U

static void work_goes_on_down_to_the_minimum(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 2, 0), *hurried;
	struct pmkv_cluster *impatient = hurried_open(500, PMKV_RDONLY, &hurried);

	put_range(pool, 0, KEYS, 50, 0);
	assert_ok(put(pool, "long", VALUE_MAX, 1));
	host_kill(A);
	put_range(pool, 100, KEYS, 60, 1);
	for (unsigned i = 0; i < 50; i++)
		assert_ok(pmkv_cluster_erase(pool, nth_key(i), strlen(nth_key(i))));
	assert_ok(put(pool, "long", VALUE_MAX, 2));
	assert_int_equal(census_take().members[A], 0);

	host_kill(B);
	assert_rc(verify(hurried, "long", VALUE_MAX, 2), -ETIMEDOUT);
	pmkv_cluster_pool_close(hurried);
	pmkv_cluster_disconnect(impatient);

	/* A is out of date, and must not be what is read. */
	host_start(A);
	assert_ok(verify(pool, "long", VALUE_MAX, 2));
	verify_range(pool, 100, KEYS, 60, 1);
	host_kill(C);
	node_wipe(B);
	host_start(B);
	verify_range(pool, 100, KEYS, 60, 1);
	verify_range(pool, 50, 100, 50, 0);
	assert_rc(verify(pool, nth_key(0), 50, 0), -ENOENT);
	host_start(C);
	assert_int_equal(assert_identical(), KEYS - 50 + 1);
	pmkv_cluster_pool_close(pool);
}

static void etcd_is_not_on_the_data_path(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 2, 0), *reader;

	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_RDONLY, &reader));
	host_kill(ETCD);
	put_range(pool, 0, KEYS, 50, 0);
	verify_range(reader, 0, KEYS, 50, 0);
	pmkv_cluster_pool_close(reader);
	assert_rc(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_RDONLY, &reader), -EHOSTUNREACH);

	/* Everything restarts. */
	for (enum host node = A; node <= C; node++) {
		host_kill(node);
		host_start(node);
	}
	host_start(ETCD);
	verify_range(pool, 0, KEYS, 50, 0);
	assert_ok(put(pool, "k", 1, 0));
	assert_int_equal(assert_identical(), KEYS + 1);
	pmkv_cluster_pool_close(pool);
}

static void a_node_may_return_at_another_address(void **state)
{
	struct pmkv_cluster *cluster = cluster_connect(0);
	struct pmkv_cluster_pool *pool;
	uint64_t epochs;

	pmkv_cluster_pool_close(pool_create(3, 2, 0));
	assert_ok(pmkv_cluster_pool_open(cluster, POOL, 0, &pool));
	node_stop(C);
	put_range(pool, 0, KEYS, 50, 0);
	epochs = census_take().epochs;
	rig.port++;
	host_start(C);
	assert_soon(census_take().epochs > epochs && census_take().settled == 2);

	/* No daemon can take it in again if the writer drops it. */
	for (enum host node = A; node <= C; node++)
		cut(node, ETCD);
	put_range(pool, 0, KEYS, 50, 1);
	assert_int_equal(census_take().members[C], 2);
	pmkv_cluster_pool_close(pool);
	pmkv_cluster_disconnect(cluster);
}

static bool node_has(enum host node, const char *key)
{
	struct pmkv_conn *conn = node_connect(node);
	struct pmkv_op stat = key_op(PMKV_OP_STAT, key);
	bool has = !pmkv_pool_open(conn, census_take().local_pools[0], PMKV_RDONLY, &stat.pool) &&
		   !pmkv_run(conn, &stat, 1, 0);

	pmkv_pool_close(stat.pool);
	pmkv_disconnect(conn);
	return has;
}

/* It stops itself once it is the writer, and then sends a batch that C will never get. */
static void write_in_part(void)
{
	struct pmkv_op ops[] = { key_op(PMKV_OP_ERASE, nth_key(1)), put_op(nth_key(2), 9, 9),
				 put_op("new", 9, 9) };
	struct pmkv_cluster_pool *pool;

	rig.silence_ms = PATIENCE_MS;
	if (!pmkv_cluster_pool_open(cluster_connect(0), POOL, 0, &pool) && !raise(SIGSTOP))
		pmkv_cluster_run(pool, ops, ARRAY_SIZE(ops), 0);
	_exit(1);
}

static void a_write_on_some_replicas_is_settled_on_all(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 1, 0);
	pid_t writer;
	int status;

	put_range(pool, 0, KEYS, 50, 0);
	usleep(2000); /* so that these count as old keys */
	assert_ok(put(pool, "last", 1, 0));
	pmkv_cluster_pool_close(pool);
	writer = fork_on(LEFT);
	if (!writer)
		write_in_part();
	assert_int_equal(waitpid(writer, &status, WUNTRACED), writer);
	assert_true(WIFSTOPPED(status));
	cut(LEFT, C);
	kill(writer, SIGCONT);
	assert_soon(node_has(A, "new") && node_has(B, "new"));
	kill(writer, SIGKILL);
	waitpid(writer, NULL, 0);

	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_RDONLY, &pool));
	assert_rc(verify(pool, "new", 9, 9), -ENOENT);
	pmkv_cluster_pool_close(pool);
	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_TAKE_OVER, &pool));
	heal();
	assert_false(node_has(A, "new"));
	verify_range(pool, 0, KEYS, 50, 0);
	assert_int_equal(assert_identical(), KEYS + 1);
	pmkv_cluster_pool_close(pool);
}

static void partitions_that_fail_together_share_a_time_out(void **state)
{
	struct pmkv_cluster *impatient;
	struct pmkv_cluster_pool *pool;
	static struct pmkv_op ops[256];
	uint64_t start_ns;

	pmkv_cluster_pool_close(pool_create(3, 24, PMKV_RDONLY));
	impatient = hurried_open(1000, 0, &pool);
	for (unsigned i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i] = put_op(nth_key(i), 1, 0);
	host_kill(A);
	host_kill(B);
	start_ns = monotonic_ns();
	assert_rc(pmkv_cluster_run(pool, ops, ARRAY_SIZE(ops), 0), -ETIMEDOUT);
	assert_true(monotonic_ns() - start_ns < 24 * NS_PER_S);
	pmkv_cluster_pool_close(pool);
	pmkv_cluster_disconnect(impatient);
}

/* It reaches etcd, and no node. */
static pid_t create_in_vain(const char *name)
{
	struct pmkv_cluster_pool_opts opts = { .size = sizeof(opts), .partitions = 2 };
	struct pmkv_cluster_pool *pool;
	pid_t pid = fork_on(LEFT);

	if (pid)
		return pid;
	rig.silence_ms = 1000;
	rig.cluster = cluster_connect(3000);
	_exit(!rc_is(pmkv_cluster_pool_create(rig.cluster, name, 8 * MIB, 0, &opts, &pool),
		     -ETIMEDOUT));
}

static void a_failed_creation_spares_what_another_wrote(void **state)
{
	struct pmkv_cluster_pool *pool;
	pid_t creators[2];
	int status;

	for (enum host node = A; node <= C; node++)
		cut(LEFT, node);
	creators[0] = create_in_vain(POOL);
	creators[1] = create_in_vain("unused");
	assert_soon(!pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_ON_DEMAND, &pool));
	kill(creators[0], SIGSTOP);
	assert_ok(put(pool, "k", 8, 1));
	kill(creators[0], SIGCONT);
	pmkv_cluster_pool_close(pool);
	for (size_t i = 0; i < ARRAY_SIZE(creators); i++) {
		assert_int_equal(waitpid(creators[i], &status, 0), creators[i]);
		assert_int_equal(status, 0);
	}
	assert_rc(pmkv_cluster_pool_open(rig.cluster, "unused", PMKV_RDONLY, &pool), -ENOENT);
	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_RDONLY, &pool));
	assert_ok(verify(pool, "k", 8, 1));
	pmkv_cluster_pool_close(pool);
}

static void a_damaged_entry_holds_up_no_other_pool(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 1, 0);

	assert_ok(put(pool, "k", 8, 1));
	pmkv_cluster_pool_close(pool);
	etcd_put("pools/damaged", "{}");
	assert_rc(pmkv_cluster_pool_open(rig.cluster, "damaged", 0, &pool), -EPROTONOSUPPORT);
	node_stop(A);
	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_RDONLY, &pool));
	assert_ok(verify(pool, "k", 8, 1));
	pmkv_cluster_pool_close(pool);
	host_start(A);
	assert_int_equal(assert_identical(), 1);
}

int test_failures(void)
{
	const struct CMUnitTest tests[] = {
		TEST(work_goes_on_down_to_the_minimum),
		TEST(a_node_may_return_at_another_address),
		TEST(etcd_is_not_on_the_data_path),
		TEST(a_write_on_some_replicas_is_settled_on_all),
		TEST(partitions_that_fail_together_share_a_time_out),
		TEST(a_failed_creation_spares_what_another_wrote),
		TEST(a_damaged_entry_holds_up_no_other_pool),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
