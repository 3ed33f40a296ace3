// SPDX-License-Identifier: BSD-3-Clause
/* The storage peer's requests. */
#include "dsa.h"

#define REQUEST(...) ((struct pmkv_dsa_request){ __VA_ARGS__ })
#define OPEN(...)    REQUEST(.opcode = PMKV_DSA_OPEN, __VA_ARGS__)

static void assert_said(const char *words)
{
	if (!strstr(local.reply.message, words))
		fail_msg("\"%s\" lacks \"%s\"", local.reply.message, words);
}

static void the_store_is_chosen_once(void **state)
{
	struct pmkv_dsa_request connect = { .opcode = PMKV_DSA_CONNECT };

	assert_ok(ask(connect, rig.uri));
	assert_rc(ask(connect, "nowhere:"), -EISCONN);
	device_close();
	device_open();
	assert_rc(ask(OPEN(.pool = POOL_NAME), KEY), -EDESTADDRREQ);
	assert_said("PMKV_URI");
	assert_rc(ask(connect, "nowhere:"), -EINVAL);
	assert_said("nowhere");
	setenv("PMKV_URI", rig.uri, 1);
	dev.tag = region_open(KEY, 0, 0);
	unsetenv("PMKV_URI");
	run(modelled_write(1, 2, 3));
}

static void a_value_is_opened_or_created(void **state)
{
	static const uint8_t zeros[1000];

	assert_rc(ask(OPEN(.pool = POOL_NAME), "new"), -ENOENT);
	assert_rc(ask(OPEN(.pool = "other", .flags = PMKV_CREATE), "new"), -ENOENT);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .flags = PMKV_CREATE | PMKV_EXCL), KEY), -EEXIST);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .flags = PMKV_CREATE, .length = POOL_BYTES), "new"),
		  -ENOSPC);
	region_open(KEY, PMKV_CREATE, 5);
	assert_int_equal(local.reply.length, REGION_BYTES);
	assert_int_equal(local.reply.durability,
			 target.on_disk ? PMKV_DURABILITY_POWER : PMKV_DURABILITY_PROCESS);

	dev.tag = region_open("new", PMKV_CREATE | PMKV_EXCL, sizeof(zeros));
	assert_int_equal(local.reply.length, sizeof(zeros));
	memset(local.bytes, 1, sizeof(zeros));
	run(transfer(IBV_WR_RDMA_READ, 0, local.bytes, sizeof(zeros)));
	assert_memory_equal(local.bytes, zeros, sizeof(zeros));
}

/* Short keys and long ones are kept in different ways. */
static void each_key_has_its_own_region(void **state)
{
	char key[20] = "";
	uint32_t tags[sizeof(key)];

	for (size_t len = 1; len < sizeof(key); len++) {
		key[len - 1] = 'k';
		dev.tag = tags[len] = region_open(key, PMKV_CREATE | PMKV_EXCL, 8);
		run(add(0, len, local.words));
	}
	for (size_t len = 1; len < sizeof(key); len++) {
		dev.tag = tags[len];
		run(transfer(IBV_WR_RDMA_READ, 0, local.words, 8));
		assert_int_equal(local.words[0], len);
	}
}

static void pools_are_listed(void **state)
{
	assert_ok(ask(OPEN(.pool = "another", .flags = PMKV_CREATE, .pool_size = 2 * MIB), "k"));
	memset(local.pools, 0, sizeof(local.pools));
	assert_ok(ask(REQUEST(.opcode = PMKV_DSA_LIST, .count = 1), ""));
	assert_int_equal(local.reply.count, 2);
	assert_int_equal(local.pools[0].size, sizeof(local.pools[0]));
	assert_string_equal(local.pools[0].name, "another");
	assert_int_equal(local.pools[0].total_bytes, 2 * MIB);
	assert_string_equal(local.pools[1].name, "");
	assert_ok(ask(REQUEST(.opcode = PMKV_DSA_LIST, .count = POOLS_LISTED), ""));
	assert_string_equal(local.pools[1].name, POOL_NAME);
}

static void a_release_lets_the_pool_go(void **state)
{
	uint32_t tags[2000]; /* more than a connection has pool handles */

	for (size_t i = 0; i < scaled(ARRAY_SIZE(tags), 10); i++)
		tags[i] = region_open(KEY, i % 2 ? PMKV_RDONLY : 0, 0);
	for (size_t i = 0; i < scaled(ARRAY_SIZE(tags), 10); i++)
		assert_ok(ask(REQUEST(.opcode = PMKV_DSA_RELEASE, .tag = tags[i]), ""));
	assert_rc(ask(REQUEST(.opcode = PMKV_DSA_RELEASE, .tag = tags[0]), ""), -ENOKEY);
	assert_rc(ask(REQUEST(.opcode = PMKV_DSA_RELEASE, .tag = dev.mr->lkey), ""), -ENOKEY);
	run(modelled_write(0, 8, 1));
	if (target.embedded)
		return;
	assert_ok(ask(OPEN(.pool = "brief", .flags = PMKV_CREATE, .pool_size = 2 * MIB), "k"));
	assert_rc(pmkv_pool_delete(rig.conn, "brief"), -EBUSY);
	assert_ok(ask(REQUEST(.opcode = PMKV_DSA_RELEASE, .tag = local.reply.tag), ""));
	assert_ok(pmkv_pool_delete(rig.conn, "brief"));
}

static void a_malformed_request_gets_words(void **state)
{
	static char key[PMKV_KEY_MAX + 2];
	struct pmkv_dsa_request unended = OPEN();

	memset(unended.pool, 'p', sizeof(unended.pool));
	memset(key, 'k', PMKV_KEY_MAX + 1);
	assert_rc(ask(unended, KEY), -E2BIG);
	assert_rc(ask(OPEN(.pool = POOL_NAME), key), -E2BIG);
	region_open(key + 1, PMKV_CREATE, 8);
	assert_rc(ask(OPEN(.pool = POOL_NAME), ""), -EINVAL);
	assert_rc(ask(OPEN(.pool = "a/b"), KEY), -EINVAL);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .flags = PMKV_ATOMIC), KEY), -EINVAL);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .flags = PMKV_EXCL), KEY), -EINVAL);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .flags = PMKV_CREATE | PMKV_RDONLY), KEY), -EINVAL);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .flags = PMKV_CREATE, .length = UINT64_MAX), "k"),
		  -E2BIG);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .size = 8), KEY), -EINVAL);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .size = UINT32_MAX), KEY), -EINVAL);
	assert_rc(ask(OPEN(.pool = POOL_NAME, .size = sizeof(unended) + 1), KEY), -E2BIG);
	assert_rc(ask(REQUEST(.opcode = 0), ""), -EOPNOTSUPP);
	assert_rc(ask(REQUEST(.opcode = UINT32_MAX), ""), -EOPNOTSUPP);
	assert_fault(transfer(IBV_WR_SEND, 0, local.bytes, SEND_BYTES_MAX + 1),
		     IBV_WC_REM_INV_REQ_ERR, EMSGSIZE);
}

static void a_request_sets_only_what_it_takes(void **state)
{
	const struct pmkv_dsa_request strays[] = {
		{ .timeout_ms = 1 },	  { .count = 1 },  { .tag = 1 },
		{ .length = 1 },	  { .pool = "p" }, { .pool_size = 1 },
		{ .flags = PMKV_RDONLY },
	};
	const uint32_t takers[] = { PMKV_DSA_CONNECT, PMKV_DSA_LIST, PMKV_DSA_RELEASE };

	for (size_t i = 0; i < ARRAY_SIZE(strays); i++) {
		struct pmkv_dsa_request request = strays[i];

		for (request.opcode = 1; request.opcode <= PMKV_DSA_RELEASE; request.opcode++) {
			if (request.opcode == (i < ARRAY_SIZE(takers) ? takers[i] : PMKV_DSA_OPEN))
				continue;
			assert_rc(ask(request, ""), -EINVAL);
			assert_said("takes only");
		}
	}
	assert_rc(ask(REQUEST(.opcode = PMKV_DSA_LIST), "prefix"), -EINVAL);
	assert_rc(ask(REQUEST(.opcode = PMKV_DSA_RELEASE, .tag = dev.tag), KEY), -EINVAL);
	run(modelled_write(0, 8, 1));
}

static void a_reply_waits_for_its_receive(void **state)
{
	struct work send = request_send(REQUEST(.opcode = PMKV_DSA_LIST), "", 0);
	struct ibv_sge halves[] = { sge_of(&local.reply, 5),
				    sge_of((char *)&local.reply + 5, 2 * sizeof(local.reply)) };
	struct ibv_recv_wr receive = { .wr_id = 7, .sg_list = halves, .num_sge = 2 }, *bad;
	struct ibv_wc wc;

	run(send);
	run(modelled_write(0, 8, 1));
	assert_int_equal(post(dev.qp, &send, 1), 0);
	expect_none(dev.cq);

	memset(&local.reply, 0, sizeof(local.reply));
	assert_int_equal(ibv_post_recv(dev.qp, &receive, &bad), 0);
	wc = next_wc(dev.cq);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, sizeof(local.reply));
	assert_int_equal(local.reply.count, 1);
	expect(IBV_WC_SUCCESS, IBV_WR_SEND);

	assert_int_equal(post_receive(dev.qp, sge_of(&local.reply, sizeof(local.reply) - 1)), 0);
	expect(IBV_WC_LOC_LEN_ERR, IBV_WC_RECV);
	assert_int_equal(qp_state(dev.qp), IBV_QPS_ERR);
	qp_restart(dev.qp);
	assert_int_equal(post_receive(dev.qp, sge_of(model, sizeof(local.reply))), 0);
	run(send);
	expect(IBV_WC_LOC_PROT_ERR, IBV_WC_RECV);
}

int test_requests(void)
{
	const struct CMUnitTest tests[] = {
		DSA_TEST(the_store_is_chosen_once),
		DSA_TEST(a_value_is_opened_or_created),
		DSA_TEST(each_key_has_its_own_region),
		DSA_TEST(pools_are_listed),
		DSA_TEST(a_release_lets_the_pool_go),
		DSA_TEST(a_malformed_request_gets_words),
		DSA_TEST(a_request_sets_only_what_it_takes),
		DSA_TEST(a_reply_waits_for_its_receive),
	};

	return cmocka_run_group_tests_name("requests", tests, NULL, NULL);
}
