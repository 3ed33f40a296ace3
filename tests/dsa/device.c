// SPDX-License-Identifier: BSD-3-Clause
/* The device, as each test finds it, and short ways to use it. */
#include "dsa.h"

struct device dev;
struct local local;
uint8_t model[REGION_BYTES];

struct ibv_qp_init_attr qp_defaults(struct ibv_cq *cq)
{
	return (struct ibv_qp_init_attr){ .send_cq = cq,
					  .recv_cq = cq,
					  .cap = { DEPTH, DEPTH, SGES, SGES, INLINE_BYTES },
					  .qp_type = IBV_QPT_RC };
}

int qp_move(struct ibv_qp *qp, enum ibv_qp_state state, int without)
{
	static const int masks[IBV_QPS_UNKNOWN] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
	};
	struct ibv_qp_attr attr = { .qp_state = state,
				    .port_num = PMKV_DSA_PORT,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = PMKV_DSA_PEER_QPN,
				    .timeout = 14 };

	return ibv_modify_qp(qp, &attr, IBV_QP_STATE | (masks[state] & ~without));
}

void qp_restart(struct ibv_qp *qp)
{
	for (int state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
		assert_int_equal(qp_move(qp, state, 0), 0);
}

struct ibv_qp *qp_new(struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = qp_defaults(cq);
	struct ibv_qp *qp = ibv_create_qp(dev.pd, &init);

	assert_non_null(qp);
	qp_restart(qp);
	return qp;
}

enum ibv_qp_state qp_state(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

void device_open(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	assert_non_null(list);
	for (int i = 0; list[i]; i++) {
		if (strcmp(list[i]->name, PMKV_DSA_DEVICE))
			continue;
		assert_null(dev.context);
		dev.context = ibv_open_device(list[i]);
	}
	ibv_free_device_list(list);
	assert_non_null(dev.context);
	/* The guest is there to run the module's way. */
	assert_int_equal(dev.context->cmd_fd >= 0, target.emulated);
	assert_non_null(dev.channel = ibv_create_comp_channel(dev.context));
	assert_non_null(dev.pd = ibv_alloc_pd(dev.context));
	assert_non_null(dev.mr = ibv_reg_mr(dev.pd, &local, sizeof(local), IBV_ACCESS_LOCAL_WRITE));
	assert_non_null(dev.cq = ibv_create_cq(dev.context, 2 * DEPTH, &dev, dev.channel, 0));
	dev.qp = qp_new(dev.cq);
}

void device_close(void)
{
	struct device old = dev;

	dev = (struct device){ 0 };
	assert_int_equal(ibv_destroy_qp(old.qp), 0);
	assert_int_equal(ibv_destroy_cq(old.cq), 0);
	assert_int_equal(ibv_dereg_mr(old.mr), 0);
	assert_int_equal(ibv_dealloc_pd(old.pd), 0);
	assert_int_equal(ibv_destroy_comp_channel(old.channel), 0);
	assert_int_equal(ibv_close_device(old.context), 0);
}

void device_reopen(uint32_t timeout_ms)
{
	struct pmkv_dsa_request connect = { .opcode = PMKV_DSA_CONNECT, .timeout_ms = timeout_ms };

	if (dev.context)
		device_close();
	device_open();
	assert_ok(ask(connect, rig.uri));
	dev.tag = region_open(KEY, 0, 0);
}

int device_setup(void **state)
{
	rig_setup(state);
	memcpy(model, noise(0), REGION_BYTES);
	assert_ok(put(rig.pool, KEY, REGION_BYTES, 0));
	if (target.embedded)
		rig_stop();
	device_reopen(0);
	return 0;
}

int device_teardown(void **state)
{
	size_t len = 0;
	int rc;

	device_close();
	if (target.embedded)
		rig_start();
	rig_reconnect(0, 0);
	rc = pmkv_get_into(rig.pool, KEY, strlen(KEY), local.bytes, REGION_BYTES, &len);
	rig_teardown(state);
	assert_ok(rc);
	assert_int_equal(len, REGION_BYTES);
	assert_memory_equal(local.bytes, model, REGION_BYTES);
	return 0;
}

struct ibv_sge sge_of(const void *addr, size_t len)
{
	return (struct ibv_sge){ (uintptr_t)addr, (uint32_t)len, dev.mr->lkey };
}

struct work transfer(enum ibv_wr_opcode opcode, uint64_t offset, const void *bytes, size_t len)
{
	return (struct work){
		.wr = { .wr_id = opcode,
			.opcode = opcode,
			.send_flags = IBV_SEND_SIGNALED,
			.num_sge = 1,
			.wr.rdma = { offset, dev.tag } },
		.sges = { sge_of(bytes, len) },
	};
}

struct work swap(uint64_t offset, uint64_t compare, uint64_t new_word, uint64_t *found)
{
	struct work work = transfer(IBV_WR_ATOMIC_CMP_AND_SWP, offset, found, sizeof(*found));

	work.wr.wr.atomic.compare_add = compare;
	work.wr.wr.atomic.swap = new_word;
	work.wr.wr.atomic.rkey = dev.tag;
	return work;
}

struct work add(uint64_t offset, uint64_t amount, uint64_t *found)
{
	struct work work = swap(offset, amount, 0, found);

	work.wr.wr_id = work.wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	return work;
}

struct work modelled_write(uint64_t offset, size_t len, unsigned seed)
{
	memcpy(model + offset, noise(seed), len);
	memcpy(local.bytes + offset, noise(seed), len);
	return transfer(IBV_WR_RDMA_WRITE, offset, local.bytes + offset, len);
}

int post(struct ibv_qp *qp, struct work *works, size_t count)
{
	struct ibv_send_wr *bad;

	for (size_t i = 0; i < count; i++) {
		works[i].wr.sg_list = works[i].sges;
		works[i].wr.next = i + 1 < count ? &works[i + 1].wr : NULL;
	}
	return ibv_post_send(qp, &works->wr, &bad);
}

int post_receive(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = IBV_WC_RECV, .sg_list = &sge, .num_sge = 1 }, *bad;

	return ibv_post_recv(qp, &wr, &bad);
}

/* The rig's alarm ends a wait that would not. */
struct ibv_wc next_wc(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		continue;
	assert_int_equal(count, 1);
	return wc;
}

void expect(enum ibv_wc_status status, uint64_t wr_id)
{
	struct ibv_wc wc = next_wc(dev.cq);

	assert_string_equal(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.qp_num, dev.qp->qp_num);
}

void expect_none(struct ibv_cq *cq)
{
	assert_int_equal(ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }), 0);
}

void run(struct work work)
{
	assert_int_equal(post(dev.qp, &work, 1), 0);
	expect(IBV_WC_SUCCESS, work.wr.wr_id);
}

void assert_fault(struct work work, enum ibv_wc_status status, int error)
{
	struct work works[] = { work, transfer(IBV_WR_RDMA_WRITE, 0, local.words, 8),
				add(8, 1, local.words) };
	unsigned receives = 0, sends = 1;
	struct ibv_wc wc;

	/* Errors are reported even so. */
	for (size_t i = 0; i < ARRAY_SIZE(works); i++)
		works[i].wr.send_flags = 0;
	memset(local.words, 0xaa, sizeof(local.words));
	assert_int_equal(post_receive(dev.qp, sge_of(&local.reply, sizeof(local.reply))), 0);
	assert_int_equal(post(dev.qp, works, ARRAY_SIZE(works)), 0);
	wc = next_wc(dev.cq);
	assert_string_equal(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	assert_int_equal(wc.vendor_err, error);
	assert_int_equal(wc.wr_id, work.wr.wr_id);
	assert_int_equal(qp_state(dev.qp), IBV_QPS_ERR);

	while (sends + receives < ARRAY_SIZE(works) + 1) {
		wc = next_wc(dev.cq);
		assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		if (wc.wr_id == IBV_WC_RECV)
			receives++;
		else
			assert_int_equal(wc.wr_id, works[sends++ % ARRAY_SIZE(works)].wr.wr_id);
	}
	assert_int_equal(receives, 1);
	assert_int_equal(post(dev.qp, works + 1, 1), 0);
	expect(IBV_WC_WR_FLUSH_ERR, IBV_WR_RDMA_WRITE);
	expect_none(dev.cq);
	for (size_t i = 0; i < DEPTH; i++)
		assert_int_equal(local.words[i], 0xaaaaaaaaaaaaaaaa);
	qp_restart(dev.qp);
}

struct work request_send(struct pmkv_dsa_request request, const void *data, size_t len)
{
	request.size = request.size ?: sizeof(request);
	local.request = request;
	memcpy(local.data, data, len);
	return transfer(IBV_WR_SEND, 0, &local.request, sizeof(request) + len);
}

int ask(struct pmkv_dsa_request request, const char *data)
{
	assert_int_equal(post_receive(dev.qp, sge_of(&local.reply,
						     sizeof(local.reply) + sizeof(local.pools))),
			 0);
	run(request_send(request, data, strlen(data)));
	expect(IBV_WC_SUCCESS, IBV_WC_RECV);
	assert_int_equal(local.reply.size, sizeof(local.reply));
	assert_int_equal(!local.reply.result, !local.reply.message[0]);
	return local.reply.result;
}

uint32_t region_open(const char *key, unsigned flags, uint64_t length)
{
	ask((struct pmkv_dsa_request){ .opcode = PMKV_DSA_OPEN,
				       .pool = POOL_NAME,
				       .flags = flags,
				       .length = length },
	    key);
	assert_string_equal(local.reply.message, "");
	return local.reply.tag;
}
