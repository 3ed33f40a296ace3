// SPDX-License-Identifier: BSD-3-Clause
/* What the verbs pages say of making, changing and destroying things, and of posting. */
#include <sys/mman.h>

#include "dsa.h"

#define assert_refused(call, error)             \
	do {                                    \
		assert_null(call);              \
		assert_int_equal(errno, error); \
	} while (0)

static void the_limits_are_those_reported(void **state)
{
	struct ibv_qp_init_attr init = qp_defaults(dev.cq);
	struct ibv_device_attr_ex attr;
	struct ibv_port_attr port;
	struct ibv_qp *qp;

	assert_int_equal(ibv_query_device_ex(dev.context, NULL, &attr), 0);
	assert_string_equal(attr.orig_attr.fw_ver, pmkv_version());
	assert_int_equal(ibv_query_port(dev.context, PMKV_DSA_PORT, &port), 0);
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	assert_int_equal(ibv_query_port(dev.context, PMKV_DSA_PORT + 1, &port), EINVAL);

	init.cap.max_send_wr = attr.orig_attr.max_qp_wr;
	init.cap.max_recv_sge = attr.orig_attr.max_sge;
	assert_non_null(qp = ibv_create_qp(dev.pd, &init));
	assert_int_not_equal(qp->qp_num, dev.qp->qp_num);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	init.cap.max_send_wr++;
	assert_refused(ibv_create_qp(dev.pd, &init), EINVAL);
	init.cap.max_send_wr--;
	init.cap.max_recv_sge++;
	assert_refused(ibv_create_qp(dev.pd, &init), EINVAL);
	assert_refused(ibv_create_cq(dev.context, attr.orig_attr.max_cqe + 1, NULL, NULL, 0),
		       EINVAL);
	assert_refused(ibv_create_cq(dev.context, 0, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(dev.context, 1, NULL, NULL, dev.context->num_comp_vectors),
		       EINVAL);
}

static void keys_run_out_and_are_used_again(void **state)
{
	struct pmkv_dsa_request open = { .opcode = PMKV_DSA_OPEN, .pool = POOL_NAME };
	static struct ibv_mr *mrs[UINT16_MAX];
	struct ibv_device_attr attr;
	int count = 0;

	assert_int_equal(ibv_query_device(dev.context, &attr), 0);
	while ((mrs[count] = ibv_reg_mr(dev.pd, &local, 8, 0)))
		count++;
	assert_int_equal(errno, ENOMEM);
	assert_int_equal(count, attr.max_mr - 2); /* dev.mr and dev.tag */
	assert_rc(ask(open, KEY), -EMFILE);
	while (count)
		assert_int_equal(ibv_dereg_mr(mrs[--count]), 0);
	dev.tag = region_open(KEY, 0, 0);
	run(modelled_write(0, 8, 1));
}

static void what_is_not_supported_says_so(void **state)
{
	struct work work = transfer(IBV_WR_RDMA_WRITE_WITH_IMM, 0, local.bytes, 8);
	struct ibv_qp_init_attr init = qp_defaults(dev.cq);

	init.qp_type = IBV_QPT_UD;
	assert_refused(ibv_create_qp(dev.pd, &init), EOPNOTSUPP);
	assert_refused(ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){ 0 }), EOPNOTSUPP);
	assert_refused(ibv_create_ah(dev.pd, &(struct ibv_ah_attr){ 0 }), EOPNOTSUPP);
	assert_refused(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	assert_refused(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){ .cqe = 1 }),
		       EOPNOTSUPP);
	assert_refused(ibv_reg_mr(dev.pd, &local, 8, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	assert_int_equal(ibv_resize_cq(dev.cq, 1), EOPNOTSUPP);
	assert_int_equal(qp_move(dev.qp, IBV_QPS_SQD, 0), EOPNOTSUPP);
	assert_int_equal(post(dev.qp, &work, 1), EOPNOTSUPP);
	assert_null(ibv_qp_to_qp_ex(dev.qp));
	assert_int_not_equal(ibv_query_gid(dev.context, PMKV_DSA_PORT, 0, &(union ibv_gid){ 0 }),
			     0);
}

static void what_is_in_use_is_not_destroyed(void **state)
{
	assert_int_equal(ibv_dealloc_pd(dev.pd), EBUSY);
	assert_int_equal(ibv_destroy_cq(dev.cq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(dev.channel), EBUSY);
	run(modelled_write(0, 8, 1));
}

static void registration_checks_the_memory(void **state)
{
	size_t page = (size_t)getpagesize();
	char *pages = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_return_code(munmap(pages + page, page), errno);
	assert_refused(ibv_reg_mr(dev.pd, pages + 1, page, 0), EFAULT);
	assert_refused(ibv_reg_mr(dev.pd, pages, page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_refused(ibv_reg_mr(dev.pd, &local, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_int_equal(ibv_dereg_mr(ibv_reg_mr(dev.pd, pages + 1, page - 1, 0)), 0);
	munmap(pages, page);
}

static void states_come_in_order(void **state)
{
	static const int needed[] = { [IBV_QPS_INIT] = IBV_QP_PORT,
				      [IBV_QPS_RTR] = IBV_QP_DEST_QPN,
				      [IBV_QPS_RTS] = IBV_QP_TIMEOUT };
	struct work work = transfer(IBV_WR_RDMA_WRITE, 0, local.bytes, 8);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(qp_move(dev.qp, IBV_QPS_RESET, 0), 0);
	assert_int_equal(post_receive(dev.qp, sge_of(local.bytes, 8)), EINVAL);
	for (int next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		assert_int_equal(post(dev.qp, &work, 1), EINVAL);
		assert_int_equal(qp_move(dev.qp, next, needed[next]), EINVAL);
		if (next < IBV_QPS_RTS)
			assert_int_equal(qp_move(dev.qp, next + 1, 0), EINVAL);
		assert_int_equal(qp_state(dev.qp), next - 1);
		assert_int_equal(qp_move(dev.qp, next, 0), 0);
		assert_int_equal(post_receive(dev.qp, sge_of(local.bytes, 8)), 0);
	}
	assert_int_equal(ibv_query_qp(dev.qp, &attr, IBV_QP_TIMEOUT | IBV_QP_CAP, &init), 0);
	assert_int_equal(attr.timeout, 14);
	assert_int_equal(attr.path_mtu, IBV_MTU_1024);
	assert_int_equal(init.cap.max_inline_data, INLINE_BYTES);

	assert_int_equal(qp_move(dev.qp, IBV_QPS_ERR, 0), 0);
	assert_int_equal(qp_move(dev.qp, IBV_QPS_RTS, 0), EINVAL);
	expect(IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV);
	/* A reset takes the other two completions with it. */
	qp_restart(dev.qp);
	expect_none(dev.cq);
	run(modelled_write(0, 8, 1));
}

static void a_refused_post_stops_at_its_request(void **state)
{
	struct work refused[] = {
		transfer(IBV_WR_RDMA_WRITE, 8, local.words, 8),
		transfer(IBV_WR_RDMA_WRITE, 8, local.words, INLINE_BYTES + 1),
		transfer(IBV_WR_RDMA_READ, 8, local.words, 8),
	};

	refused[0].wr.num_sge = SGES + 1;
	refused[1].wr.send_flags |= IBV_SEND_INLINE;
	refused[2].wr.send_flags |= IBV_SEND_INLINE;
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		struct work works[] = { modelled_write(0, 8, i + 1), refused[i],
					add(16, 1, local.words) };
		struct ibv_send_wr *bad = NULL;

		assert_int_equal(post(dev.qp, works, 3), EINVAL);
		expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
		assert_int_equal(ibv_post_send(dev.qp, &works[0].wr, &bad), EINVAL);
		assert_ptr_equal(bad, &works[1].wr);
		expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
		expect_none(dev.cq);
	}
}

static void only_a_polled_completion_makes_room(void **state)
{
	struct work work = transfer(IBV_WR_RDMA_READ, 0, local.bytes, 8);

	for (int round = 0; round < 2; round++) {
		for (int i = 1; i <= DEPTH; i++) {
			work.wr.wr_id = i;
			work.wr.send_flags = i == DEPTH ? IBV_SEND_SIGNALED : 0;
			assert_int_equal(post(dev.qp, &work, 1), 0);
		}
		assert_int_equal(post(dev.qp, &work, 1), ENOMEM);
		expect(IBV_WC_SUCCESS, DEPTH);
		expect_none(dev.cq);
	}
	for (int i = 0; i <= DEPTH; i++)
		assert_int_equal(post_receive(dev.qp, work.sges[0]), i < DEPTH ? 0 : ENOMEM);
}

int test_objects(void)
{
	const struct CMUnitTest tests[] = {
		DSA_TEST(the_limits_are_those_reported),
		DSA_TEST(keys_run_out_and_are_used_again),
		DSA_TEST(what_is_not_supported_says_so),
		DSA_TEST(what_is_in_use_is_not_destroyed),
		DSA_TEST(registration_checks_the_memory),
		DSA_TEST(states_come_in_order),
		DSA_TEST(a_refused_post_stops_at_its_request),
		DSA_TEST(only_a_polled_completion_makes_room),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}
