// SPDX-License-Identifier: BSD-3-Clause
/* Posting: what is refused at once, and the copying of the rest into its queue. */
#include <string.h>

#include "driver.h"

#define KNOWN_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)

/* Fills the queue's next work, which is not yet posted. Empty elements are left out. */
static struct work *work_fill(struct qp *qp, struct queue *queue, uint64_t id,
			      const struct ibv_sge *sges, int count)
{
	struct work *work = work_at(queue, queue->posted);

	work->qp = qp;
	work->id = id;
	work->flags = 0;
	work->len = 0;
	work->done = false;
	work->sge_count = 0;
	for (int i = 0; i < count; i++) {
		work->len += sges[i].length;
		if (sges[i].length)
			work->sges[work->sge_count++] = sges[i];
	}
	return work;
}

/* The data takes the place of the list, and needs no local key. */
static void take_inline(struct work *work, const struct ibv_send_wr *wr)
{
	void *to = work->sges + 1;

	work->sges[0] = (struct ibv_sge){ .addr = (uintptr_t)to, .length = (uint32_t)work->len };
	work->sge_count = 1;
	for (int i = 0; i < wr->num_sge; i++) {
		if (wr->sg_list[i].length)
			to = mempcpy(to, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
	}
}

static int send_check(const struct qp *qp, const struct ibv_send_wr *wr)
{
	if ((qp->attr.qp_state != IBV_QPS_RTS && qp->attr.qp_state != IBV_QPS_ERR) ||
	    (uint32_t)wr->num_sge > qp->attr.cap.max_send_sge || wr->send_flags & ~KNOWN_FLAGS)
		return EINVAL;
	switch (wr->opcode) {
	case IBV_WR_RDMA_READ:
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		if (wr->send_flags & IBV_SEND_INLINE)
			return EINVAL;
		break;
	case IBV_WR_SEND:
	case IBV_WR_RDMA_WRITE:
		break;
	default:
		return EOPNOTSUPP;
	}
	return qp->sends.posted - qp->sends.freed == qp->attr.cap.max_send_wr ? ENOMEM : 0;
}

static int send_add(struct qp *qp, const struct ibv_send_wr *wr)
{
	int rc = send_check(qp, wr);
	struct work *work;

	if (rc)
		return rc;
	work = work_fill(qp, &qp->sends, wr->wr_id, wr->sg_list, wr->num_sge);
	work->opcode = wr->opcode;
	work->flags = wr->send_flags | (qp->signal_all ? IBV_SEND_SIGNALED : 0);
	if (wr->opcode == IBV_WR_RDMA_READ || wr->opcode == IBV_WR_RDMA_WRITE) {
		work->tag = wr->wr.rdma.rkey;
		work->offset = wr->wr.rdma.remote_addr;
	} else if (wr->opcode != IBV_WR_SEND) {
		work->tag = wr->wr.atomic.rkey;
		work->offset = wr->wr.atomic.remote_addr;
		work->compare_add = wr->wr.atomic.compare_add;
		work->swap = wr->wr.atomic.swap;
	}
	/* The misses of a chain overlap. */
	__builtin_prefetch(range_place(qp->pd->context, work->tag));
	if (wr->send_flags & IBV_SEND_INLINE) {
		if (work->len > qp->attr.cap.max_inline_data)
			return EINVAL;
		take_inline(work, wr);
	}
	qp->sends.posted++;
	return 0;
}

static int receive_add(struct qp *qp, const struct ibv_recv_wr *wr)
{
	if (qp->attr.qp_state == IBV_QPS_RESET || (uint32_t)wr->num_sge > qp->attr.cap.max_recv_sge)
		return EINVAL;
	if (qp->receives.posted - qp->receives.freed == qp->attr.cap.max_recv_wr)
		return ENOMEM;
	work_fill(qp, &qp->receives, wr->wr_id, wr->sg_list, wr->num_sge);
	qp->receives.posted++;
	return 0;
}

static void post_end(struct context *context, struct qp *qp)
{
	qp_set_busy(qp, true);
	context_progress(context);
	context_unlock(context);
}

int qp_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct context *context = context_lock(ibv->context);
	int rc = 0;

	for (; wr && !rc; wr = wr->next) {
		rc = send_add(qp_of(ibv), wr);
		if (rc)
			*bad = wr;
	}
	post_end(context, qp_of(ibv));
	return rc;
}

int qp_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct context *context = context_lock(ibv->context);
	int rc = 0;

	for (; wr && !rc; wr = wr->next) {
		rc = receive_add(qp_of(ibv), wr);
		if (rc)
			*bad = wr;
	}
	post_end(context, qp_of(ibv));
	return rc;
}
