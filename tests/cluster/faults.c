// SPDX-License-Identifier: BSD-3-Clause
/*
 * Every fault in turn, in an order that the seed gives, while clients work. What they saw must be
 * linearizable, nothing that was acknowledged may be lost, and the replicas must end the same.
 */
#include <sys/mman.h>
#include <sys/wait.h>

#include "../crash/rng.h"
#include "history.h"

#define PARTITIONS	4U
#define PROGRESS_WRITES 20U
#define SILENCE_MS	400U
#define SLOWNESS_MAX	4U

static struct rng rng;
static pid_t clients[CLIENTS];
static unsigned laps;
static uint64_t start_ns;

static void client_start(uint32_t number)
{
	uint64_t seed = rng_next(&rng);

	clients[number] = fork_on(SIDE_OF(number));
	if (!clients[number])
		client_main(number, seed);
}

static void client_kill(uint32_t number)
{
	int status;

	kill(clients[number], SIGKILL);
	assert_int_equal(waitpid(clients[number], &status, 0), clients[number]);
	assert_int_equal(status, SIGKILL);
}

/* One that has ended has said why, and there may be no writer left to wait for. */
static unsigned writes_so_far(void)
{
	for (uint32_t i = 0; i < CLIENTS; i++)
		assert_int_equal(waitpid(clients[i], NULL, WNOHANG), 0);
	return history->writes;
}

static void progress_await(void)
{
	unsigned goal = history->writes + PROGRESS_WRITES;

	assert_soon(writes_so_far() >= goal);
}

/* For a fault that may stop the work. Some are over before a time-out, and some after. */
static void linger(void)
{
	usleep(rig.silence_ms * rng_between(&rng, 500, 4500));
}

static void settled_await(void)
{
	assert_soon(census_take().settled == PARTITIONS);
}

static void dropped_await(enum host node)
{
	assert_soon(!census_take().members[node]);
	progress_await();
}

static void kill_node(enum host node)
{
	host_kill(node);
	dropped_await(node);
	host_start(node);
}

static void lose_disk(enum host node)
{
	settled_await();
	host_kill(node);
	node_wipe(node);
	host_start(node);
	progress_await();
	settled_await();
}

static void pause_node(enum host node)
{
	host_signal(node, SIGSTOP);
	dropped_await(node);
	host_signal(node, SIGCONT);
}

static void isolate_node(enum host node)
{
	for (enum host other = 0; other < HOSTS; other++) {
		if (other != node && other != D)
			cut(node, other);
	}
	dropped_await(node);
}

/* One node and the left side, against the rest. */
static void split(enum host node)
{
	for (enum host other = A; other <= C; other++) {
		if (other != node) {
			cut(node, other);
			cut(LEFT, other);
		}
	}
	cut(node, RIGHT);
	if (rng_one_in(&rng, 2)) {
		cut(node, ETCD);
		cut(LEFT, ETCD);
	}
	linger();
}

static void cut_writer_from_node(enum host node)
{
	cut(SIDE_OF(history->writer), node);
	linger();
}

static void cut_node_from_etcd(enum host node)
{
	cut(node, ETCD);
	dropped_await(node);
}

static void kill_etcd_and_node(enum host node)
{
	host_kill(ETCD);
	usleep(100000);
	host_kill(node);
	linger();
	host_start(ETCD);
	host_await(ETCD);
	host_start(node);
}

static void pause_etcd(enum host node)
{
	host_signal(ETCD, SIGSTOP);
	linger();
	host_signal(ETCD, SIGCONT);
}

static void kill_all_nodes(enum host first)
{
	for (unsigned i = 0; i < 3; i++)
		host_kill((first + i) % 3);
	for (unsigned i = 0; i < 3; i++) {
		host_start((first + i) % 3);
		usleep(1000 * rng_below(&rng, 200));
	}
}

/* The other takes over meanwhile. */
static void pause_writer(enum host node)
{
	pid_t writer = clients[history->writer];

	kill(writer, SIGSTOP);
	progress_await();
	kill(writer, SIGCONT);
}

static void kill_writer(enum host node)
{
	uint32_t writer = history->writer;

	client_kill(writer);
	client_start(writer);
}

#define FAULT(name)         \
	{                   \
#name, name \
	}

static struct fault {
	const char *name;
	void (*cause)(enum host node);
} faults[] = {
	FAULT(kill_node),	   FAULT(lose_disk),	FAULT(pause_node),
	FAULT(isolate_node),	   FAULT(split),	FAULT(cut_writer_from_node),
	FAULT(cut_node_from_etcd), FAULT(pause_etcd),	FAULT(kill_etcd_and_node),
	FAULT(kill_all_nodes),	   FAULT(pause_writer), FAULT(kill_writer),
};

/* The next fault comes as soon as writes go on, so often in the middle of a repair. */
static void lap(void)
{
	for (uint32_t left = ARRAY_SIZE(faults); left--;) {
		uint32_t chosen = rng_below(&rng, left + 1);
		struct fault fault = faults[chosen];
		enum host node = rng_between(&rng, A, C);

		faults[chosen] = faults[left];
		faults[left] = fault;
		print_message("%s %s, at operation %u, after %.1f s\n", fault.name, host_name(node),
			      history->count, (double)(monotonic_ns() - start_ns) / NS_PER_S);
		fault.cause(node);
		heal();
		progress_await();
	}
}

/* A verdict is worth little unless the history has each kind of answer. */
static void assert_varied(void)
{
	unsigned tally[LINEAR_CAS + 1][LINEAR_REFUSED + 1] = { 0 }, unknown = 0;

	for (unsigned i = 0; i < history->count; i++) {
		tally[history->ops[i].kind][history->ops[i].outcome]++;
		unknown += history->ops[i].outcome == LINEAR_UNKNOWN;
	}
	assert_true(tally[LINEAR_GET][LINEAR_DONE] && tally[LINEAR_PUT][LINEAR_DONE] &&
		    tally[LINEAR_ERASE][LINEAR_DONE] && tally[LINEAR_CAS][LINEAR_DONE] &&
		    tally[LINEAR_CAS][LINEAR_REFUSED] && history->deposed);
	print_message("%u operations: %u writes acknowledged and %u of unknown outcome; "
		      "%u invocations, %u writers deposed, %lu epochs\n",
		      history->count, history->writes, unknown, history->adds, history->deposed,
		      census_take().epochs);
}

static void histories_are_linearizable_through_faults(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, PARTITIONS, PMKV_RDONLY);
	uint64_t tally;

	for (uint32_t i = 0; i < CLIENTS; i++)
		client_start(i);
	progress_await();
	for (unsigned i = 0; i < laps; i++)
		lap();
	for (uint32_t i = 0; i < CLIENTS; i++)
		client_kill(i);
	pmkv_cluster_pool_close(pool);

	/* A new writer settles whatever the last one left half done. */
	assert_ok(pmkv_cluster_pool_open(rig.cluster, POOL, PMKV_TAKE_OVER, &pool));
	assert_identical();
	history_finish(pool);
	pmkv_cluster_pool_close(pool);
	assert_int_equal(linear_check(history->ops, history->count, stderr), 0);
	assert_varied();

	tally = tally_everywhere(TALLY_KEY);
	assert_in_range(tally, 1, history->adds);
	while (++tally < TALLY_MAX)
		assert_false(history->counted[tally]);
}

/*
 * By how much to stretch every time-out: once for each four threads that share this one's core.
 * Leases that ran out for want of a core would keep the partitions from ever settling.
 */
static uint32_t slowness_measure(void)
{
	const uint64_t work_ns = 100 * NS_PER_MS;
	uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + work_ns, began_ns = monotonic_ns();

	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
		continue;
	return (uint32_t)MIN(1 + (monotonic_ns() - began_ns) / (4 * work_ns), SLOWNESS_MAX);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { TEST(histories_are_linearizable_through_faults) };
	int failures;

	if (argc != 7) {
		fprintf(stderr, "usage: unshare -r %s PMKVD TALLY CDP FOLDER LAPS SEED\n", argv[0]);
		return 2;
	}
	laps = strtoul(argv[5], NULL, 10);
	rng.seed = strtoull(argv[6], NULL, 10);
	history = mmap(NULL, sizeof(*history), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	rig.lease_seconds = slowness_measure();
	rig.silence_ms = rig.lease_seconds * SILENCE_MS;
	print_message("a lease lasts %u s\n", rig.lease_seconds);
	start_ns = monotonic_ns();
	rig_open(argv + 1, argv[4]);
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	rig_close();
	return failures;
}
