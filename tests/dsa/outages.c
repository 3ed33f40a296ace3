// SPDX-License-Identifier: BSD-3-Clause
/* What a daemon, its disk and its other clients can do to a region. */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>

#include "../client/shim.h"
#include "dsa.h"

#define QUIET_MS 30 /* for which something must not happen */

/* The works that follow the fault are on another region, where they would succeed. */
static void a_value_is_erased_or_replaced(void **state)
{
	uint32_t tag = region_open("victim", PMKV_CREATE, 100);
	struct work works[] = { transfer(IBV_WR_RDMA_READ, 88, local.words, 8),
				transfer(IBV_WR_RDMA_WRITE, 88, local.words, 8),
				add(88, 1, local.words) };

	works[0].wr.wr.rdma.rkey = works[1].wr.wr.rdma.rkey = works[2].wr.wr.atomic.rkey = tag;
	assert_ok(erase(rig.pool, "victim"));
	for (size_t i = 0; i < ARRAY_SIZE(works); i++)
		assert_fault(works[i], IBV_WC_REM_ACCESS_ERR, ENOENT);
	assert_rc(verify(rig.pool, "victim", 0, 0), -ENOENT);

	assert_ok(put(rig.pool, "victim", 95, 1));
	for (size_t i = 0; i < ARRAY_SIZE(works); i++)
		assert_fault(works[i], IBV_WC_REM_ACCESS_ERR, ERANGE);
	assert_ok(verify(rig.pool, "victim", 95, 1));

	assert_ok(put(rig.pool, "victim", 200, 2));
	run(works[0]);
	assert_memory_equal(local.words, noise(2) + 88, 8);
	works[0].wr.wr.rdma.remote_addr = 96;
	assert_fault(works[0], IBV_WC_REM_ACCESS_ERR, ERANGE);
}

static void the_daemon_dies_and_returns(void **state)
{
	struct work stale = transfer(IBV_WR_RDMA_READ, 0, local.words, 8), works[2];

	run(modelled_write(5, 100000, 1));
	daemon_kill();
	assert_fault(stale, IBV_WC_RETRY_EXC_ERR, ECONNRESET);
	assert_true(ask((struct pmkv_dsa_request){ .opcode = PMKV_DSA_LIST }, "") < 0);
	daemon_start();
	dev.tag = region_open(KEY, 0, 0);
	assert_fault(stale, IBV_WC_RETRY_EXC_ERR, ESTALE);

	works[0] = transfer(IBV_WR_RDMA_READ, 0, local.bytes, REGION_BYTES);
	works[1] = stale;
	assert_int_equal(post(dev.qp, works, 2), 0);
	expect(IBV_WC_SUCCESS, IBV_WR_RDMA_READ);
	expect(IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_READ);
	assert_memory_equal(local.bytes, model, REGION_BYTES);
	qp_restart(dev.qp);

	/* A restart that no work has noticed. */
	daemon_kill();
	daemon_start();
	dev.tag = region_open(KEY, 0, 0);
	run(modelled_write(0, 8, 2));
}

/* The daemon dies before it has read anything. */
static void a_sleeper_hears_of_the_daemon(void **state)
{
	for (int dies = 0; dies < 2; dies++) {
		struct work works[2];
		struct ibv_cq *cq;
		void *arg;

		device_reopen(dies ? 0 : IMPATIENT_MS);
		works[0] = works[1] = transfer(IBV_WR_RDMA_WRITE, 0, local.bytes, 8);
		daemon_freeze();
		assert_int_equal(post(dev.qp, works, 2), 0);
		assert_int_equal(ibv_req_notify_cq(dev.cq, 1), 0);
		if (dies)
			daemon_kill();
		assert_int_equal(ibv_get_cq_event(dev.channel, &cq, &arg), 0);
		ibv_ack_cq_events(cq, 1);
		assert_int_equal(next_wc(cq).vendor_err, dies ? ECONNRESET : ETIMEDOUT);
		expect(IBV_WC_WR_FLUSH_ERR, IBV_WR_RDMA_WRITE);
		if (!dies)
			daemon_kill();
		daemon_start();
	}
}

static void *thaw_soon(void *thawed)
{
	usleep(QUIET_MS * 1000);
	*(_Atomic bool *)thawed = true;
	kill(rig.daemon, SIGCONT);
	return NULL;
}

static void memory_is_given_back_only_when_it_is_left_alone(void **state)
{
	struct ibv_mr *mr = ibv_reg_mr(dev.pd, local.bytes, REGION_BYTES, IBV_ACCESS_LOCAL_WRITE);

	for (int resets = 0; resets < 2; resets++) {
		struct work works[] = { modelled_write(0, 8, resets + 1), modelled_write(8, 8, 3) };
		_Atomic bool thawed = false;
		pthread_t thread;

		if (!resets)
			works[0].sges[0].lkey = works[1].sges[0].lkey = mr->lkey;
		memcpy(model + 8, noise(0) + 8, 8); /* the second never starts */
		daemon_freeze();
		assert_int_equal(post(dev.qp, works, 2), 0);
		assert_int_equal(pthread_create(&thread, NULL, thaw_soon, (void *)&thawed), 0);
		assert_int_equal(resets ? qp_move(dev.qp, IBV_QPS_RESET, 0) : ibv_dereg_mr(mr), 0);
		assert_true(thawed);
		pthread_join(thread, NULL);
		if (!resets) {
			expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
			expect(IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE);
		}
		expect_none(dev.cq);
		qp_restart(dev.qp);
	}
}

static void a_completion_waits_for_the_disk(void **state)
{
	struct snapshot files = snapshot_take();
	struct work works[] = { add(0, 0, local.words), modelled_write(8, 8, 1) };

	for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
		snapshot_chmod(&files, SHIM_STALLED);
		assert_int_equal(post(dev.qp, &works[i], 1), 0);
		usleep(QUIET_MS * 1000);
		expect_none(dev.cq);
		snapshot_chmod(&files, SHIM_HEALTHY);
		expect(IBV_WC_SUCCESS, works[i].wr.wr_id);
	}
	/* The same bytes again, so that either outcome fits the model. */
	snapshot_chmod(&files, SHIM_FAILING);
	assert_fault(works[1], IBV_WC_REM_OP_ERR, EIO);
	snapshot_chmod(&files, SHIM_HEALTHY);
	snapshot_free(&files);
}

static struct {
	int listener;
	int daemon;
	_Atomic bool garbles;
} relay;

/* Until either side hangs up. */
static void *relay_run(void *unused)
{
	struct pollfd fds[] = { { accept(relay.listener, NULL, NULL), POLLIN, 0 },
				{ relay.daemon, POLLIN, 0 } };
	char bytes[4096];

	while (poll(fds, ARRAY_SIZE(fds), -1) > 0) {
		bool from_daemon = fds[1].revents;
		ssize_t len = read(fds[from_daemon].fd, bytes, sizeof(bytes));

		if (from_daemon && relay.garbles)
			memset(bytes, 0xff, sizeof(bytes));
		if (len <= 0 || send(fds[!from_daemon].fd, bytes, len, MSG_NOSIGNAL) != len)
			break;
	}
	close(fds[0].fd);
	return NULL;
}

/* The write has happened, so it must not be reported as refused. */
static void the_daemon_breaks_the_protocol(void **state)
{
	struct sockaddr_in addr = { .sin_family = AF_INET,
				    .sin_port = htons(strtoul(strrchr(rig.uri, ':') + 1, NULL, 10)),
				    .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t len = sizeof(addr);
	pthread_t thread;
	char uri[64];

	relay.daemon = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	relay.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_return_code(connect(relay.daemon, &addr, len), errno);
	addr.sin_port = 0;
	assert_false(bind(relay.listener, &addr, len) || listen(relay.listener, 1) ||
		     getsockname(relay.listener, &addr, &len));
	assert_int_equal(pthread_create(&thread, NULL, relay_run, NULL), 0);
	snprintf(uri, sizeof(uri), "tcp://127.0.0.1:%u", ntohs(addr.sin_port));

	device_close();
	device_open();
	assert_ok(ask((struct pmkv_dsa_request){ .opcode = PMKV_DSA_CONNECT }, uri));
	dev.tag = region_open(KEY, 0, 0);
	relay.garbles = true;
	assert_fault(modelled_write(0, 8, 1), IBV_WC_RETRY_EXC_ERR, EPROTO);
	pthread_join(thread, NULL);
	close(relay.listener);
	close(relay.daemon);
}

static bool add_afresh(void)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failure would go on to the next test */
	dev = (struct device){ 0 };
	device_reopen(0);
	run(add(0, 1, local.words));
	device_close();
	return true;
}

static void a_child_opens_the_device_afresh(void **state)
{
	struct work write = modelled_write(8, 100000, 1);
	uint64_t word;

	assert_int_equal(post(dev.qp, &write, 1), 0);
	assert_true(in_child(add_afresh));
	expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	memcpy(&word, model, sizeof(word));
	run(add(0, UINT64_MAX, local.words));
	assert_int_equal(local.words[0], word + 1);
}

int test_outages(void)
{
	const struct CMUnitTest tests[] = {
		DSA_TEST(a_value_is_erased_or_replaced),
		DSA_TEST(the_daemon_dies_and_returns),
		DSA_TEST(a_sleeper_hears_of_the_daemon),
		DSA_TEST(memory_is_given_back_only_when_it_is_left_alone),
		DSA_TEST(a_child_opens_the_device_afresh),
	};
	const struct CMUnitTest on_disk[] = { DSA_TEST(a_completion_waits_for_the_disk) };
	const struct CMUnitTest on_tcp[] = { DSA_TEST(the_daemon_breaks_the_protocol) };
	bool is_tcp = !strcmp(target.scheme, "tcp");

	return cmocka_run_group_tests_name("outages", tests, NULL, NULL) +
	       (is_tcp ? cmocka_run_group_tests_name("tcp", on_tcp, NULL, NULL) : 0) +
	       (target.on_disk ? cmocka_run_group_tests_name("disk", on_disk, NULL, NULL) : 0);
}
