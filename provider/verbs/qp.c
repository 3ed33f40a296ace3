// SPDX-License-Identifier: BSD-3-Clause
/*
 * An endpoint's queue pair. It is on a context that librdmacm does not know,
 * so its changes of state are made here.
 */
#include <sys/mman.h>

#include "verbs/verbs.h"

#define BUFFERS_BYTES (2 * VERBS_SLOTS * sizeof(struct packet))

/* 4.096 us << 17 is 0.54 s a try. It bounds the wait for a host that has vanished. */
#define ACK_TIMEOUT 17U
#define RETRIES_MAX 6U /* to Soft-RoCE, 7 means for ever */

/* A device says "not ready" while it pages memory in, and the peer's must then try again. */
#define NOT_READY_FOR_EVER 7U
#define NOT_READY_PAUSE	   12U /* 0.64 ms, where the connection manager would have 655 */

static int change_state(struct verbs_ep *ep, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(ep->id, &attr, &mask))
		return -errno;
	attr.timeout = ACK_TIMEOUT;
	attr.min_rnr_timer = NOT_READY_PAUSE;
	attr.max_dest_rd_atomic = ep->param.responder_resources;
	attr.max_rd_atomic = ep->param.initiator_depth;
	return -ibv_modify_qp(ep->qp, &attr, mask);
}

static int create_buffers(struct verbs_ep *ep, struct error *err)
{
	void *buffers = mmap(NULL, BUFFERS_BYTES, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffers == MAP_FAILED)
		return failure(err, -ENOMEM, "out of memory");
	ep->buffers = buffers;
	/* A fork would otherwise copy every pinned page at once. */
	madvise(buffers, BUFFERS_BYTES, MADV_WIPEONFORK);

	ep->buffers_mr = ibv_reg_mr_iova2(ep->pd, buffers, BUFFERS_BYTES, (uintptr_t)buffers,
					  local_access(ep));
	if (!ep->buffers_mr)
		return verbs_failure("register a connection's buffers", BUFFERS_BYTES, err);
	return 0;
}

static int create_queue_pair(struct verbs_ep *ep, struct error *err)
{
	/* No device tells its limit on inline data, except by refusing. */
	static const uint32_t inline_sizes[] = { 220, 96, 48, 0 };
	struct ibv_qp_init_attr attr;

	for (size_t i = 0; i < ARRAY_SIZE(inline_sizes) && !ep->qp; i++) {
		attr = (struct ibv_qp_init_attr){
			.qp_context = ep,
			.qp_type = IBV_QPT_RC,
			.send_cq = ep->device->cq,
			.recv_cq = ep->device->cq,
			.cap = { .max_send_wr = VERBS_SLOTS,
				 .max_recv_wr = VERBS_SLOTS,
				 .max_send_sge = 1,
				 .max_recv_sge = 1,
				 .max_inline_data = inline_sizes[i] },
		};
		ep->qp = ibv_create_qp(ep->pd, &attr);
	}
	if (!ep->qp)
		return verbs_failure("create a queue pair", BUFFERS_BYTES, err);
	ep->out.inline_max = attr.cap.max_inline_data;
	return 0;
}

static int check_limits(struct verbs_ep *ep, struct error *err)
{
	const struct ibv_device_attr *limits = &ep->device->attr.orig_attr;
	struct ibv_port_attr port;

	errno = ibv_query_port(ep->device->context, ep->id->port_num, &port);
	if (errno)
		return verbs_failure("query the RDMA port", 0, err);
	if (port.max_msg_sz < VERBS_SLOT_BYTES || limits->max_qp_wr < (int)VERBS_SLOTS ||
	    limits->max_qp_rd_atom < 1 || limits->max_qp_init_rd_atom < 1)
		return failure(err, -EOPNOTSUPP,
			       "%s lacks RDMA READ, or its queues are too small; use tcp://",
			       ibv_get_device_name(ep->device->context->device));
	ep->out.message_max = port.max_msg_sz;
	ep->param = (struct rdma_conn_param){
		.private_data = &verbs_greeting,
		.private_data_len = sizeof(verbs_greeting),
		.responder_resources = MIN(limits->max_qp_rd_atom, (int)VERBS_READS_MAX),
		.initiator_depth = MIN(limits->max_qp_init_rd_atom, (int)VERBS_READS_MAX),
		.retry_count = RETRIES_MAX,
		/* For the peer, which always finds a receive if it keeps to its credits. */
		.rnr_retry_count = pages_on_demand(ep->device) ? NOT_READY_FOR_EVER : 0,
	};
	return 0;
}

static int post_receives(struct verbs_ep *ep)
{
	for (uint32_t i = 0; i < VERBS_SLOTS; i++) {
		struct slot *in = &ep->in.slots[i];

		ep->out.slots[i] = (struct slot){ .ep = ep, .buffer = &ep->buffers[i] };
		*in = (struct slot){ .ep = ep,
				     .buffer = &ep->buffers[VERBS_SLOTS + i],
				     .receives = true };
		in->sge = (struct ibv_sge){ (uintptr_t)in->buffer, VERBS_SLOT_BYTES,
					    ep->buffers_mr->lkey };
		in->receive = (struct ibv_recv_wr){ .wr_id = (uintptr_t)in,
						    .sg_list = &in->sge,
						    .num_sge = 1 };
		receive_recycle(ep, in);
	}
	return receive_repost(ep);
}

int qp_open(struct verbs_ep *ep, struct error *err)
{
	int rc = device_join(ep, err) ?: check_limits(ep, err);

	if (rc)
		return rc;
	ep->pd = ibv_alloc_pd(ep->device->context);
	if (!ep->pd)
		return verbs_failure("create a protection domain", 0, err);
	rc = create_buffers(ep, err) ?: create_queue_pair(ep, err);
	if (rc)
		return rc;
	ep->param.qp_num = ep->qp->qp_num;
	errno = -(change_state(ep, IBV_QPS_INIT) ?: post_receives(ep));
	return errno ? verbs_failure("prepare a queue pair", 0, err) : 0;
}

/* An event gives the peer's limits as they apply to this side. */
void qp_agree(struct verbs_ep *ep, const struct rdma_conn_param *theirs)
{
	ep->param.responder_resources =
		MIN(ep->param.responder_resources, theirs->responder_resources);
	ep->param.initiator_depth = MIN(ep->param.initiator_depth, theirs->initiator_depth);
}

int qp_start(struct verbs_ep *ep)
{
	/* INIT again: only now does the connection manager know the access to allow. */
	return change_state(ep, IBV_QPS_INIT)
		       ?: change_state(ep, IBV_QPS_RTR) ?: change_state(ep, IBV_QPS_RTS);
}

void qp_close(struct verbs_ep *ep)
{
	bool ours = !ep->fabric->cq->abandoned;

	if (ours && ep->qp)
		ibv_destroy_qp(ep->qp);
	if (ours && ep->device)
		device_leave(ep);
	release_memory(ep);
	if (ours && ep->buffers_mr)
		ibv_dereg_mr(ep->buffers_mr);
	if (ours && ep->pd)
		ibv_dealloc_pd(ep->pd);
	if (ep->buffers)
		munmap(ep->buffers, BUFFERS_BYTES);
}
