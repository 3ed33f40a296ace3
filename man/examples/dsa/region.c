// SPDX-License-Identifier: BSD-3-Clause
/*
 * Writes, reads and runs atomics on a value of the store at $PMKV_URI, with libibverbs alone.
 *
 *   region [ADDITIONS]
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <pmkv/dsa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The value. */
struct record {
	uint64_t counter;
	uint64_t claimed;
	char text[48];
};

/* All the local memory that the device touches. */
static struct {
	struct pmkv_dsa_reply reply;
	struct record record;
	uint64_t word;
} local;

static struct ibv_mr *mr;
static struct ibv_qp *qp;

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "%s: %s", what, strerror(error));
}

static struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	for (int i = 0; list && list[i]; i++) {
		if (!strcmp(ibv_get_device_name(list[i]), PMKV_DSA_DEVICE)) {
			struct ibv_context *context = need(ibv_open_device(list[i]), "open");

			ibv_free_device_list(list);
			return context;
		}
	}
	errx(1, "there is no device " PMKV_DSA_DEVICE "; see pmkv-dsa(7)");
}

static void connect_to_peer(void)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PMKV_DSA_PORT,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = PMKV_DSA_PEER_QPN,
	};

	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	      "RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
				    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT),
	      "RTS");
}

static void await_completion(void)
{
	struct ibv_wc wc;
	int count;

	do
		count = ibv_poll_cq(qp->send_cq, 1, &wc);
	while (!count);
	if (count < 0)
		errx(1, "the completion queue has overrun");
	if (wc.status)
		errx(1, "%s: %s", ibv_wc_status_str(wc.status), strerror((int)wc.vendor_err));
}

static void run(struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	check(ibv_post_send(qp, wr, &bad), "post");
	await_completion();
}

/* The reply arrives in local.reply. */
static void ask(struct pmkv_dsa_request request, const char *key)
{
	struct ibv_sge in = { (uintptr_t)&local.reply, sizeof(local.reply), mr->lkey };
	struct ibv_sge out[] = { { (uintptr_t)&request, sizeof(request), 0 },
				 { (uintptr_t)key, (uint32_t)strlen(key), 0 } };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad;

	request.size = sizeof(request);
	check(ibv_post_recv(qp, &receive, &bad), "post");
	run(&(struct ibv_send_wr){ .opcode = IBV_WR_SEND,
				   .send_flags = IBV_SEND_INLINE,
				   .sg_list = out,
				   .num_sge = 2 });
	await_completion();
	if (local.reply.result)
		errx(1, "%s", local.reply.message);
}

static void transfer(enum ibv_wr_opcode opcode, uint32_t tag, uint64_t offset, void *bytes,
		     uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)bytes, len, mr->lkey };

	run(&(struct ibv_send_wr){
		.opcode = opcode, .sg_list = &sge, .num_sge = 1, .wr.rdma = { offset, tag } });
}

/* Returns what the word was before. */
static uint64_t atomic(enum ibv_wr_opcode opcode, uint32_t tag, uint64_t offset,
		       uint64_t compare_add, uint64_t swap)
{
	struct ibv_sge sge = { (uintptr_t)&local.word, sizeof(local.word), mr->lkey };

	run(&(struct ibv_send_wr){ .opcode = opcode,
				   .sg_list = &sge,
				   .num_sge = 1,
				   .wr.atomic = { offset, compare_add, swap, tag } });
	return local.word;
}

static void use_region(unsigned long additions)
{
	struct record *record = &local.record;
	uint64_t claimed;
	uint32_t tag;

	ask((struct pmkv_dsa_request){ .opcode = PMKV_DSA_OPEN,
				       .flags = PMKV_CREATE,
				       .pool = "dsa",
				       .pool_size = 4 << 20,
				       .length = sizeof(*record) },
	    "record");
	tag = local.reply.tag;

	/* Each of these is durable when it has completed. */
	snprintf(record->text, sizeof(record->text), "written through verbs");
	transfer(IBV_WR_RDMA_WRITE, tag, offsetof(struct record, text), record->text,
		 sizeof(record->text));
	claimed = atomic(IBV_WR_ATOMIC_CMP_AND_SWP, tag, offsetof(struct record, claimed), 0, 1);
	while (additions--)
		atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, tag, offsetof(struct record, counter), 1, 0);

	memset(record, 0, sizeof(*record));
	transfer(IBV_WR_RDMA_READ, tag, 0, record, sizeof(*record));
	printf("%.47s; %s run; counter %" PRIu64 "\n", record->text,
	       claimed ? "a later" : "the first", record->counter);
	ask((struct pmkv_dsa_request){ .opcode = PMKV_DSA_RELEASE, .tag = tag }, "");
}

int main(int argc, char **argv)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = need(ibv_alloc_pd(context), "protection domain");
	struct ibv_cq *cq = need(ibv_create_cq(context, 2, NULL, NULL, 0), "completion queue");
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1,
			 .max_recv_wr = 1,
			 .max_send_sge = 2,
			 .max_recv_sge = 1,
			 .max_inline_data = 512 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	mr = need(ibv_reg_mr(pd, &local, sizeof(local), IBV_ACCESS_LOCAL_WRITE), "memory region");
	qp = need(ibv_create_qp(pd, &init), "queue pair");
	connect_to_peer();
	use_region(argc > 1 ? strtoul(argv[1], NULL, 10) : 1);

	ibv_destroy_qp(qp);
	ibv_dereg_mr(mr);
	ibv_destroy_cq(cq);
	ibv_dealloc_pd(pd);
	ibv_close_device(context);
	return 0;
}
