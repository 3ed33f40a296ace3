// SPDX-License-Identifier: BSD-3-Clause
/* Sleeping when there is nothing to do, waking when there is, and no system call between. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "rig.h"

#define BIG    (rdma_host ? MIB : 16 * MIB)
#define ROUNDS 2000U

static atomic_uint system_calls, clock_reads;

#define COUNT(counter, type, name, parameters, ...) \
	type __real_##name parameters;              \
	type __wrap_##name parameters;              \
	type __wrap_##name parameters               \
	{                                           \
		(counter)++;                        \
		return __real_##name(__VA_ARGS__);  \
	}

/* clang-format off */
COUNT(clock_reads, int, clock_gettime, (clockid_t id, struct timespec *now), id, now)
COUNT(system_calls, int, epoll_wait, (int fd, struct epoll_event *at, int n, int ms), fd, at, n, ms)
COUNT(system_calls, int, eventfd_write, (int fd, eventfd_t value), fd, value)
COUNT(system_calls, ssize_t, recv, (int fd, void *at, size_t n, int how), fd, at, n, how)
COUNT(system_calls, ssize_t, send, (int fd, const void *at, size_t n, int how), fd, at, n, how)
COUNT(system_calls, ssize_t, sendmsg, (int fd, const struct msghdr *at, int how), fd, at, how)
/* clang-format on */

static bool wakes(const struct side *side)
{
	return is_readable(pv_cq_fd(side->cq), PATIENCE_MS);
}

static void an_armed_queue_wakes_for_a_post_a_message_and_a_hang_up(void **state)
{
	struct rig *rig = *state;
	char byte = 'x', got;

	post(&rig->server, PV_RECV, &got, 1);
	rig_settle(rig);
	post(&rig->client, PV_SEND, &byte, 1);
	assert_true(wakes(&rig->client));
	assert_int_equal(rig_poll_side(rig, &rig->client), 1);
	assert_true(wakes(&rig->server));
	assert_int_equal(rig_poll_side(rig, &rig->server), 1);

	rig_settle(rig);
	close_endpoint(&rig->client);
	assert_true(wakes(&rig->server));
	POLL_UNTIL(rig, rig->server.broken);
	rig_settle(rig);
}

static void arming_starts_what_was_posted(void **state)
{
	struct rig *rig = *state;
	char byte = 'x', got;

	post(&rig->server, PV_RECV, &got, 1);
	rig_settle(rig);
	rig_poll_side(rig, &rig->client);
	post(&rig->client, PV_SEND, &byte, 1);
	pv_cq_arm(rig->client.cq, 0);
	assert_true(wakes(&rig->client));
	assert_true(wakes(&rig->server));
}

/* Polls only a side whose descriptor says so. */
static void poll_the_woken(struct rig *rig)
{
	struct side *sides[] = { &rig->client, &rig->server };

	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		if (is_readable(pv_cq_fd(sides[i]->cq), 0)) {
			rig_poll_side(rig, sides[i]);
			pv_cq_arm(sides[i]->cq, 0);
		}
	}
}

static void both_sleep_while_a_message_has_no_receive(void **state)
{
	struct rig *rig = *state;
	char *sent = random_bytes(BIG), *got = random_bytes(BIG);

	post(&rig->client, PV_SEND, sent, BIG);
	rig_settle(rig);
	assert_int_equal(rig->client.completed[PV_SEND], 0);

	post(&rig->server, PV_RECV, got, BIG);
	UNTIL(poll_the_woken(rig),
	      rig->client.completed[PV_SEND] && rig->server.completed[PV_RECV]);
	assert_int_equal(memcmp(sent, got, BIG), 0);
	free(sent);
	free(got);
}

static void a_hang_up_is_noticed_with_no_receive_posted(void **state)
{
	struct rig *rig = *state;
	char *sent = random_bytes(BIG);

	post(&rig->client, PV_SEND, sent, BIG);
	rig_settle(rig);
	close_endpoint(&rig->client);
	UNTIL(poll_the_woken(rig), rig->server.broken);
	assert_int_equal(rig->server.status, -ECONNRESET);
	free(sent);
}

static void deadlines_end_a_sleep(void **state)
{
	struct rig *rig = *state;
	uint64_t deadline_ns;
	unsigned int waits = 0;

	rig_settle(rig);
	deadline_ns = monotonic_ns() + 20 * NS_PER_MS;
	pv_cq_arm(rig->server.cq, deadline_ns);
	assert_true(wakes(&rig->server));
	assert_true(monotonic_ns() >= deadline_ns);
	rig_settle(rig);

	deadline_ns = monotonic_ns() + 20 * NS_PER_MS;
	for (; monotonic_ns() < deadline_ns; waits++) {
		rig_poll_side(rig, &rig->server);
		pv_cq_wait(rig->server.cq, 1, deadline_ns);
	}
	assert_in_range(waits, 0, 2);
}

static void *wake_later(void *cq)
{
	usleep(10000);
	pv_cq_wake(cq);
	return NULL;
}

static void a_wake_is_never_lost(void **state)
{
	struct rig *rig = *state;
	struct pv_cq *cq = rig->server.cq;
	uint64_t deadline_ns = monotonic_ns() + PATIENCE_MS * NS_PER_MS;
	pthread_t thread;

	rig_settle(rig);
	pv_cq_wake(cq);
	assert_true(wakes(&rig->server));
	rig_poll(rig);
	pv_cq_arm(cq, 0);
	assert_true(wakes(&rig->server));

	rig_settle(rig);
	pv_cq_wake(cq);
	rig_poll(rig);
	pv_cq_wait(cq, 1, deadline_ns);

	assert_int_equal(pthread_create(&thread, NULL, wake_later, cq), 0);
	pv_cq_wait(cq, 1, deadline_ns);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_true(monotonic_ns() < deadline_ns);
}

/* Takes one event as early and as often asleep as the queue allows; false on a lost wake-up. */
static bool sleep_for_event(struct pv_cq *cq)
{
	struct pv_wc wc;

	while (!pv_cq_poll(cq, &wc, 1)) {
		pv_cq_arm(cq, 0);
		if (!is_readable(pv_cq_fd(cq), PATIENCE_MS))
			return false;
	}
	return wc.event == PV_COMPLETED;
}

static void *exchange(void *arg)
{
	struct side *side = arg;

	for (unsigned int round = 0, got; round < ROUNDS; round++) {
		post(side, PV_RECV, &got, sizeof(got));
		post(side, PV_SEND, &round, sizeof(round));
		for (int events = 0; events < 2; events++) {
			if (!sleep_for_event(side->cq))
				return NULL;
		}
		if (got != round)
			return NULL;
	}
	return side;
}

static void two_threads_that_keep_falling_asleep_miss_nothing(void **state)
{
	struct rig *rig = *state;
	void *client, *server;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, exchange, &rig->server), 0);
	client = exchange(&rig->client);
	assert_int_equal(pthread_join(thread, &server), 0);
	assert_non_null(client);
	assert_non_null(server);
}

static void a_busy_queue_hears_an_endpoint_that_was_idle(void **state)
{
	struct rig *rig = *state;
	uint64_t quiet_ns;

	for (int i = 0; i < 50; i++)
		assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	quiet_ns = monotonic_ns() + 20 * NS_PER_MS;
	POLL_UNTIL(rig, monotonic_ns() > quiet_ns);
	assert_echoes(rig);
}

static void bounce(struct rig *rig)
{
	char byte = 'x', got;

	for (unsigned int round = 0; round < ROUNDS; round++) {
		post(&rig->server, PV_RECV, &got, 1);
		post(&rig->client, PV_SEND, &byte, 1);
		assert_int_equal(rig_poll(rig), 2);
		assert_int_equal(rig_poll(rig), 0);
	}
}

static void a_pair_asks_neither_the_kernel_nor_the_clock(void **state)
{
	system_calls = clock_reads = 0;
	bounce(*state);
	assert_int_equal(system_calls, 0);
	assert_int_equal(clock_reads, 0);
}

static void each_busy_queue_makes_a_system_call_a_millisecond(void **state)
{
	uint64_t start_ns;

	assert_echoes(*state);
	start_ns = monotonic_ns();
	system_calls = 0;
	bounce(*state);
	/* One more each reads a greeting or a doorbell left from the start. */
	assert_in_range(system_calls, 0, 2 * ((monotonic_ns() - start_ns) / NS_PER_MS + 2));
}

static void many_frames_share_a_system_call(void **state)
{
	struct rig *rig = *state;
	char sent[100] = "", got[100];

	rig_settle(rig);
	system_calls = 0;
	for (int i = 0; i < 128; i++) {
		post(&rig->server, PV_RECV, got, sizeof(got));
		post(&rig->client, PV_SEND, sent, sizeof(sent));
	}
	UNTIL(poll_the_woken(rig), rig->server.completed[PV_RECV] == 128);
	assert_in_range(system_calls, 2, 64);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		ON_ALL(an_armed_queue_wakes_for_a_post_a_message_and_a_hang_up),
		ON_ALL(arming_starts_what_was_posted),
		ON_ALL(both_sleep_while_a_message_has_no_receive),
		ON_ALL(a_hang_up_is_noticed_with_no_receive_posted),
		ON_ALL(deadlines_end_a_sleep),
		ON_ALL(a_wake_is_never_lost),
		ON_LISTENERS(two_threads_that_keep_falling_asleep_miss_nothing),
		ON_ALL(a_busy_queue_hears_an_endpoint_that_was_idle),
		ON(pair, a_pair_asks_neither_the_kernel_nor_the_clock),
		ON(shm, each_busy_queue_makes_a_system_call_a_millisecond),
		ON(tcp, many_frames_share_a_system_call),
	};

	rig_choose_tests(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
