// SPDX-License-Identifier: BSD-3-Clause
/* Any verb, from any thread, at once. CMocka cannot be used in the threads. */
#include <pthread.h>

#include "dsa.h"

#define THREADS	  4
#define ADDITIONS (DEPTH * 2)

struct adder {
	pthread_t thread;
	struct ibv_qp *qp;
	uint64_t found[ADDITIONS];
	struct ibv_mr *mr;
	bool failed;
};

/* It never polls: room in its queue comes from the main thread's doing so. */
static void *keep_adding(void *arg)
{
	struct adder *adder = arg;

	adder->mr = ibv_reg_mr(dev.pd, adder->found, sizeof(adder->found), IBV_ACCESS_LOCAL_WRITE);
	for (size_t i = 0; i < ADDITIONS; i++) {
		struct work work = add(0, 1, &adder->found[i]);
		int rc;

		work.sges[0].lkey = adder->mr->lkey;
		while ((rc = post(adder->qp, &work, 1)) == ENOMEM)
			usleep(200);
		adder->failed |= rc;
		if (i % 64 == 0)
			adder->failed |= ibv_dereg_mr(ibv_reg_mr(dev.pd, &local, 8, 0));
	}
	return NULL;
}

static void await_completions(struct ibv_cq *cq, int count)
{
	while (count) {
		struct ibv_wc wc;
		void *arg;

		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		for (; ibv_poll_cq(cq, 1, &wc) == 1; count--)
			assert_int_equal(wc.status, IBV_WC_SUCCESS);
		if (!count)
			break;
		assert_int_equal(ibv_get_cq_event(dev.channel, &cq, &arg), 0);
		ibv_ack_cq_events(cq, 1);
	}
}

static void threads_share_queues_and_lose_no_addition(void **state)
{
	struct ibv_cq *cq = ibv_create_cq(dev.context, 2 * DEPTH, NULL, dev.channel, 0);
	struct ibv_qp *qps[] = { qp_new(cq), qp_new(cq) };
	bool seen[THREADS * ADDITIONS] = { 0 };
	static struct adder adders[THREADS];
	uint64_t word;

	for (int i = 0; i < THREADS; i++) {
		adders[i].qp = qps[i % 2];
		assert_int_equal(pthread_create(&adders[i].thread, NULL, keep_adding, &adders[i]),
				 0);
	}
	await_completions(cq, THREADS * ADDITIONS);

	memcpy(&word, model, sizeof(word));
	for (struct adder *adder = adders; adder < adders + THREADS; adder++) {
		pthread_join(adder->thread, NULL);
		assert_false(adder->failed);
		assert_int_equal(ibv_dereg_mr(adder->mr), 0);
		for (size_t i = 0; i < ADDITIONS; i++) {
			assert_in_range(adder->found[i] - word, 0, ARRAY_SIZE(seen) - 1);
			assert_false(seen[adder->found[i] - word]);
			seen[adder->found[i] - word] = true;
			assert_true(!i || adder->found[i] > adder->found[i - 1]);
		}
	}
	word += ARRAY_SIZE(seen);
	memcpy(model, &word, sizeof(word));
	assert_int_equal(ibv_destroy_qp(qps[0]) || ibv_destroy_qp(qps[1]) || ibv_destroy_cq(cq), 0);
}

int test_threads(void)
{
	const struct CMUnitTest tests[] = { DSA_TEST(threads_share_queues_and_lose_no_addition) };

	return cmocka_run_group_tests_name("threads", tests, NULL, NULL);
}
