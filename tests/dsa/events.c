// SPDX-License-Identifier: BSD-3-Clause
/* Events, and progress while the program makes no call. The guest runs "events_*" too. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

#include "dsa.h"

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

static void take_event(struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *arg;

	assert_int_equal(ibv_get_cq_event(dev.channel, &cq, &arg), 0);
	ibv_ack_cq_events(cq, 1);
	assert_ptr_equal(cq, expected);
	assert_ptr_equal(arg, expected->cq_context);
}

static void events_wake_a_sleeper_once(void **state)
{
	for (unsigned round = 0; round < scaled(20, 2); round++) {
		/* Each starts only when the one before has ended. */
		struct work works[] = {
			modelled_write(0, REGION_BYTES, round), add(0, 0, local.words),
			transfer(IBV_WR_RDMA_READ, 0, local.bytes + MIB, REGION_BYTES)
		};

		works[0].wr.send_flags = works[1].wr.send_flags = 0;
		assert_int_equal(ibv_req_notify_cq(dev.cq, 0), 0);
		assert_int_equal(post(dev.qp, works, 3), 0);
		take_event(dev.cq);
		assert_int_equal(memcmp(local.bytes + MIB, model, REGION_BYTES), 0);
		expect(IBV_WC_SUCCESS, IBV_WR_RDMA_READ);
	}
	run(modelled_write(0, 8, 1));
	assert_false(is_readable(dev.channel->fd));
}

/* The descriptor is watched before it has a queue. */
static void events_reach_an_event_loop(void **state)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(dev.context);
	struct epoll_event event = { .events = EPOLLIN };
	struct work work = modelled_write(0, 8, 1);
	int loop = epoll_create1(EPOLL_CLOEXEC);
	struct ibv_cq *cq, *woken;
	struct ibv_qp *qp;
	void *arg;

	assert_return_code(fcntl(channel->fd, F_SETFL, O_NONBLOCK), errno);
	assert_return_code(epoll_ctl(loop, EPOLL_CTL_ADD, channel->fd, &event), errno);
	assert_non_null(cq = ibv_create_cq(dev.context, 1, NULL, channel, 0));
	qp = qp_new(cq);
	assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
	assert_int_equal(ibv_get_cq_event(channel, &woken, &arg), -1);
	assert_int_equal(errno, EAGAIN);
	assert_int_equal(post(qp, &work, 1), 0);
	assert_int_equal(epoll_wait(loop, &event, 1, PATIENCE_MS), 1);
	assert_int_equal(ibv_get_cq_event(channel, &woken, &arg), 0);
	ibv_ack_cq_events(woken, 1);
	assert_int_equal(next_wc(cq).status, IBV_WC_SUCCESS);

	close(loop);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
}

static void events_can_be_for_solicited_replies_and_errors_alone(void **state)
{
	struct pmkv_dsa_request list = { .opcode = PMKV_DSA_LIST };
	struct work send = request_send(list, "", 0);

	assert_int_equal(ibv_req_notify_cq(dev.cq, 1), 0);
	run(modelled_write(0, 8, 1));
	assert_ok(ask(list, ""));
	assert_false(is_readable(dev.channel->fd));

	send.wr.send_flags = IBV_SEND_SOLICITED;
	assert_int_equal(post_receive(dev.qp, sge_of(&local.reply, sizeof(local.reply))), 0);
	assert_int_equal(post(dev.qp, &send, 1), 0);
	take_event(dev.cq);
	expect(IBV_WC_SUCCESS, IBV_WC_RECV);

	assert_int_equal(ibv_req_notify_cq(dev.cq, 1), 0);
	assert_fault(add(1, 1, local.words), IBV_WC_REM_INV_REQ_ERR, EINVAL);
	take_event(dev.cq);
}

/* A queue with one entry, which has had @count completions and raised its event. */
static struct ibv_cq *used_queue(size_t count)
{
	struct ibv_cq *cq = ibv_create_cq(dev.context, 1, NULL, dev.channel, 0);
	struct work empty = transfer(IBV_WR_RDMA_READ, 0, NULL, 0);
	struct ibv_qp *qp = qp_new(cq);

	assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(post(qp, &empty, 1), 0);
	assert_int_equal(qp_state(qp), count > 1 ? IBV_QPS_ERR : IBV_QPS_RTS);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	return cq;
}

static void events_report_an_overrun(void **state)
{
	struct ibv_cq *cq = used_queue(3);
	struct ibv_async_event event;

	assert_true(ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }) < 0);
	assert_int_equal(ibv_get_async_event(dev.context, &event), 0);
	ibv_ack_async_event(&event);
	assert_int_equal(event.event_type, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(event.element.cq, cq);
	assert_false(is_readable(dev.context->async_fd));
	assert_int_equal(ibv_destroy_cq(cq), 0);
}

static _Atomic bool acknowledged;

static void *acknowledge_soon(void *cq)
{
	usleep(20000);
	acknowledged = true;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void events_do_not_outlive_their_queue(void **state)
{
	struct ibv_cq *overrun = used_queue(2), *kept = used_queue(1), *cq;
	pthread_t thread;
	void *arg;

	assert_int_equal(ibv_destroy_cq(overrun), 0);
	assert_false(is_readable(dev.context->async_fd));
	assert_int_equal(ibv_get_cq_event(dev.channel, &cq, &arg), 0);
	assert_ptr_equal(cq, kept);
	assert_false(is_readable(dev.channel->fd));

	assert_int_equal(pthread_create(&thread, NULL, acknowledge_soon, kept), 0);
	assert_int_equal(ibv_destroy_cq(kept), 0);
	assert_true(acknowledged);
	pthread_join(thread, NULL);
}

static void work_goes_on_with_no_poll_and_no_event(void **state)
{
	volatile uint64_t *word = local.words;

	/* The second time, the driver's thread has had time to fall asleep. */
	for (unsigned round = 1; round <= 2; round++) {
		struct work works[] = { modelled_write(0, REGION_BYTES, round),
					add(0, 0, local.words) };

		works[0].wr.send_flags = works[1].wr.send_flags = 0;
		*word = 0;
		assert_int_equal(post(dev.qp, works, 2), 0);
		assert_soon(*word);
		usleep(20000);
		expect_none(dev.cq);
		assert_memory_equal(local.words, model, 8);
	}
}

int test_events(void)
{
	const struct CMUnitTest tests[] = {
		DSA_TEST(events_wake_a_sleeper_once),
		DSA_TEST(events_reach_an_event_loop),
		DSA_TEST(events_can_be_for_solicited_replies_and_errors_alone),
		DSA_TEST(events_report_an_overrun),
		DSA_TEST(events_do_not_outlive_their_queue),
		DSA_TEST(work_goes_on_with_no_poll_and_no_event),
	};

	return cmocka_run_group_tests_name("events", tests, NULL, NULL);
}
