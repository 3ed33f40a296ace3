// SPDX-License-Identifier: BSD-3-Clause
/* What only verbs has: attachments, the device's limits, its handshake, and silent deaths. */
#include "verbs/verbs.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "rig.h"

#define LEN  (300 * KIB + 5)
#define BOTH (PV_REMOTE_READ | PV_REMOTE_WRITE)

static struct pv_mr expose(struct rig *rig, void *addr, size_t len)
{
	struct pv_mr mr;

	assert_int_equal(pv_register(rig->server.ep, addr, len, BOTH, &mr, &rig->err), 0);
	return mr;
}

/* Returns how many entries of the send queue it took. */
static uint32_t transfer(struct rig *rig, enum pv_opcode opcode, void *local, struct pv_mr mr)
{
	uint32_t before = to_verbs(rig->client.ep)->out.filled;
	unsigned int done = rig->client.completed[opcode];

	post_remote(&rig->client, opcode, local, LEN, &mr, 0);
	/* The server's thread has no part in it. */
	UNTIL(rig_poll_side(rig, &rig->client), rig->client.completed[opcode] > done);
	return to_verbs(rig->client.ep)->out.filled - before;
}

static void attached_memory_moves_in_the_largest_parts_allowed(void **state)
{
	struct rig *rig = *state;
	struct pv_memory memory = { .addr = random_bytes(2 * LEN + 1), .len = 2 * LEN + 1 };
	char *out = (char *)memory.addr + 1, *in = out + LEN, *remote = random_bytes(LEN);
	struct pv_mr mr = expose(rig, remote, LEN);

	assert_false(mr.copied);
	assert_true(pv_offloads(rig->client.ep, mr.remote_key));
	assert_int_equal(pv_attach(rig->client.ep, &memory, &rig->err), 0);
	assert_int_equal(transfer(rig, PV_WRITE, out, mr), 1);
	to_verbs(rig->client.ep)->out.message_max = 64 * KIB;
	assert_int_equal(transfer(rig, PV_READ, in, mr), 5);
	assert_int_equal(memcmp(in, out, LEN), 0);

	pv_detach(rig->client.ep, &memory);
	memset(in, 0, LEN);
	assert_int_equal(transfer(rig, PV_READ, in, mr), LEN / VERBS_SLOT_BYTES + 1);
	assert_int_equal(memcmp(in, out, LEN), 0);
	free(memory.addr);
	free(remote);
}

static void a_read_only_file_can_be_written_from(void **state)
{
	struct rig *rig = *state;
	int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct pv_memory memory = { .addr = mmap(NULL, 64 * KIB, PROT_READ, MAP_SHARED, fd, 0),
				    .len = 64 * KIB };
	char *remote = random_bytes(memory.len);
	struct pv_mr mr = expose(rig, remote, memory.len);

	assert_ptr_not_equal(memory.addr, MAP_FAILED);
	assert_int_equal(pv_attach(rig->client.ep, &memory, &rig->err), 0);
	post_remote(&rig->client, PV_WRITE, memory.addr, memory.len, &mr, 0);
	assert_echoes(rig);
	assert_int_equal(memcmp(remote, memory.addr, memory.len), 0);
	pv_detach(rig->client.ep, &memory);
	munmap(memory.addr, memory.len);
	close(fd);
	free(remote);
}

static void count_staging(void *count, int level, const char *text)
{
	assert_non_null(strstr(text, "staged"));
	++*(unsigned int *)count;
}

static void staged_and_offloaded_transfers_keep_their_order(void **state)
{
	struct rig *rig = *state;
	char *local = random_bytes(LEN + 8), *remote = random_bytes(LEN);
	struct pv_mr mrs[2] = { expose(rig, remote, LEN) };
	unsigned int logged = 0;

	pv_cq_log_to(rig->server.cq, count_staging, &logged);
	to_verbs(rig->server.ep)->device->attr.orig_attr.max_mr_size = LEN - 1;
	expose(rig, remote, LEN);
	mrs[1] = expose(rig, remote, LEN);
	assert_true(mrs[1].copied);
	assert_false(pv_offloads(rig->client.ep, mrs[1].remote_key));
	assert_int_equal(logged, 1);

	for (enum pv_opcode opcode = PV_READ; opcode <= PV_WRITE; opcode++) {
		struct pv_wr *first = &rig->client.wrs[rig->client.posted];
		struct pv_wc wc;

		for (size_t i = 0; i < 6; i++)
			post_remote(&rig->client, opcode, local + i, i % 3 ? LEN : 1, &mrs[i % 2],
				    0);
		for (size_t i = 0; i < 6; i++) {
			UNTIL(rig_poll_side(rig, &rig->server), pv_cq_poll(rig->client.cq, &wc, 1));
			assert_ptr_equal(wc.wr, first + i);
		}
	}
	free(local);
	free(remote);
}

static void an_address_never_returns_even_if_a_key_does(void **state)
{
	struct rig *rig = *state;
	char remote = 'r', local = 'l';
	struct pv_mr old = expose(rig, &remote, 1);

	pv_deregister(rig->server.ep, &old);
	old.remote_key = expose(rig, &remote, 1).remote_key;
	post_remote(&rig->client, PV_WRITE, &local, 1, &old, 0);
	POLL_UNTIL(rig, rig->client.broken);
	assert_int_equal(rig->client.status, -EACCES);
	assert_int_equal(remote, 'r');
}

/* The devices retry nothing, so a SEND that met an empty queue would end the connection. */
static void floods_in_both_directions_wait_for_credits(void **state)
{
	struct rig *rig = *state;
	struct side *sides[] = { &rig->client, &rig->server };
	const unsigned int count = 5 * VERBS_SLOTS;
	char byte = 'x', got;

	for (unsigned int i = 0; i < 2 * count; i++) {
		post(sides[i % 2], PV_SEND, &byte, 1);
		rig_poll(rig);
	}
	rig_settle(rig);
	assert_in_range(rig->client.completed[PV_SEND], 1, count - 1);
	for (unsigned int i = 0; i < 2 * count; i++)
		post(sides[i % 2], PV_RECV, &got, 1);
	POLL_UNTIL(rig,
		   rig->client.completed[PV_RECV] + rig->server.completed[PV_RECV] == 2 * count);
	assert_int_equal(rig->client.broken + rig->server.broken, 0);
}

static void invented_credits_end_the_connection(void **state)
{
	struct rig *rig = *state;
	char byte = 'x';

	to_verbs(rig->client.ep)->in.credits_owed = 1;
	post(&rig->client, PV_SEND, &byte, 1);
	POLL_UNTIL(rig, rig->server.broken);
	assert_int_equal(rig->server.status, -EPROTO);
}

static void the_completion_queue_holds_every_endpoints_failure(void **state)
{
	struct rig *rig = *state;
	struct device *device = to_verbs(rig->client.ep)->device;
	struct verbs_ep *ep;

	for (int i = 1; i < 10; i++)
		assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
	LIST_FOREACH(ep, &device->fabric->endpoints, link)
		ibv_modify_qp(ep->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			      IBV_QP_STATE);
	POLL_UNTIL(rig, rig->client.broken == 10 && rig->server.broken == 10);
}

static void count_failures(void *count, int level, const char *text)
{
	assert_non_null(strstr(text, "its clients are dropped"));
	++*(unsigned int *)count;
}

/* An overrun is the one failure that Soft-RoCE can be made to have. */
static void a_failed_device_drops_its_clients_unblamed_and_is_reopened(void **state)
{
	struct rig *rig = *state;
	struct verbs_ep *ep = to_verbs(rig->server.ep);
	unsigned int logged = 0;
	char byte = 'x';

	pv_cq_log_to(rig->server.cq, count_failures, &logged);
	expose(rig, &byte, 1);
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
	rig_settle(rig);
	assert_int_equal(ibv_resize_cq(ep->device->cq, 2), 0);
	ibv_modify_qp(ep->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	assert_true(is_readable(ep->device->alarms.fd, PATIENCE_MS));
	POLL_UNTIL(rig, rig->server.broken == 2 && rig->client.broken == 2);
	assert_int_equal(ep->stream.ep.status, -ECONNRESET);
	assert_int_equal(logged, 1);

	rig->server.broken = rig->client.broken = 0;
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
}

static struct ibv_qp_attr query(struct pv_ep *ep)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(to_verbs(ep)->qp, &attr,
				      IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER, &init),
			 0);
	return attr;
}

static void a_device_that_pages_has_its_peer_try_again_soon(void **state)
{
	struct rig *rig = *state;
	struct ibv_odp_caps *caps = &to_verbs(rig->server.ep)->device->attr.odp_caps;

	assert_int_equal(query(rig->client.ep).rnr_retry, 0);
	caps->general_caps = IBV_ODP_SUPPORT;
	caps->per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
	assert_int_equal(query(rig->client.ep).rnr_retry, 7);
	assert_in_range(query(rig->server.ep).min_rnr_timer, 1, 13); /* under 1 ms */
}

static void a_refused_client_learns_why(void **state)
{
	struct rig *rig = *state;
	struct device *device = to_verbs(rig->server.ep)->device;

	device->endpoints += (uint32_t)device->attr.orig_attr.max_cqe;
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), -ECONNREFUSED);
	assert_non_null(strstr(rig->err.text, "add shards"));
	device->endpoints = 1;

	rig->refusing = true;
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), -ECONNREFUSED);
	assert_non_null(strstr(rig->err.text, "hung up at once"));
	assert_echoes(rig);
}

static struct rdma_cm_event *next_event(struct rig *rig, struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;

	POLL_UNTIL(rig, is_readable(channel->fd, 1));
	assert_return_code(rdma_get_cm_event(channel, &event), errno);
	return event;
}

static void a_newer_client_is_told_our_version(void **state)
{
	struct rig *rig = *state;
	struct sockaddr_in to = { AF_INET, htons(rig->port), { inet_addr(rdma_host) }, { 0 } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct greeting newer = verbs_greeting;
	struct rdma_conn_param param = { .private_data = &newer,
					 .private_data_len = sizeof(newer),
					 .qp_num = 1000 };
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	newer.version++;
	assert_return_code(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), errno);
	assert_return_code(rdma_resolve_addr(id, NULL, (void *)&to, PATIENCE_MS), errno);
	rdma_ack_cm_event(next_event(rig, channel));
	assert_return_code(rdma_resolve_route(id, PATIENCE_MS), errno);
	rdma_ack_cm_event(next_event(rig, channel));
	assert_return_code(rdma_connect(id, &param), errno);

	event = next_event(rig, channel);
	assert_int_equal(event->event, RDMA_CM_EVENT_REJECTED);
	assert_int_equal(verbs_check_greeting(&event->param.conn), 0);
	assert_int_equal(verbs_check_greeting(&param), -EPROTONOSUPPORT);
	assert_int_equal(rig->server.connected, 1);
	rdma_ack_cm_event(event);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

static void a_server_that_does_not_answer_times_out(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *ep;

	assert_int_equal(pv_connect(rig->client.cq, rig->uri, 100, NULL, &ep, &rig->err),
			 -ETIMEDOUT);
	assert_echoes(rig);
}

static void a_forked_child_lets_go_unnoticed(void **state)
{
	struct rig *rig = *state;
	struct pv_memory memory = { .addr = random_bytes(LEN), .len = LEN };
	char *remote = random_bytes(LEN);
	struct pv_mr mr = expose(rig, remote, LEN);
	int status;
	pid_t child;

	assert_int_equal(pv_attach(rig->client.ep, &memory, &rig->err), 0);
	child = fork();
	if (!child) {
		pv_cq_abandon(rig->client.cq);
		pv_cq_abandon(rig->server.cq);
		_exit(0);
	}
	/* If this took the parent to fresh pages, the device would be left with the old ones. */
	memset(memory.addr, 'x', LEN);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	transfer(rig, PV_WRITE, memory.addr, mr);
	assert_echoes(rig);
	assert_int_equal(memcmp(remote, memory.addr, LEN), 0);
	free(memory.addr);
	free(remote);
}

static void sleep_and_poll(struct rig *rig)
{
	pv_cq_wait(rig->server.cq, 1, monotonic_ns() + NS_PER_S);
	rig_poll_side(rig, &rig->server);
}

static void a_vanished_client_is_noticed_and_a_quiet_one_kept(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *quiet_client = rig->client.ep, *quiet = rig->server.ep;

	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
	/* It now drops every packet, and the connection manager knows nothing of it. */
	ibv_modify_qp(to_verbs(rig->client.ep)->qp,
		      &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	UNTIL(sleep_and_poll(rig), rig->server.broken);
	assert_int_equal(rig->server.status, -ECONNRESET);

	close_endpoint(&rig->client);
	rig->client.ep = quiet_client;
	rig->server.ep = quiet;
	assert_echoes(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		ON(verbs, attached_memory_moves_in_the_largest_parts_allowed),
		ON(verbs, a_read_only_file_can_be_written_from),
		ON(verbs, staged_and_offloaded_transfers_keep_their_order),
		ON(verbs, an_address_never_returns_even_if_a_key_does),
		ON(verbs, floods_in_both_directions_wait_for_credits),
		ON(verbs, invented_credits_end_the_connection),
		ON(verbs, the_completion_queue_holds_every_endpoints_failure),
		ON(verbs, a_failed_device_drops_its_clients_unblamed_and_is_reopened),
		ON(verbs, a_device_that_pages_has_its_peer_try_again_soon),
		ON(verbs, a_refused_client_learns_why),
		ON(verbs, a_newer_client_is_told_our_version),
		ON(verbs, a_server_that_does_not_answer_times_out),
		ON(verbs, a_forked_child_lets_go_unnoticed),
		ON(verbs, a_vanished_client_is_noticed_and_a_quiet_one_kept),
	};

	rig_choose_tests(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
