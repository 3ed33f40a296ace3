// SPDX-License-Identifier: BSD-3-Clause
/* A queue pair's life and states. */
#include <string.h>

#include "driver.h"

#define QPN_LIMIT (1U << 24)

#define INIT_NEEDS (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_NEEDS                                                        \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_NEEDS                                                                        \
	(IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | \
	 IBV_QP_TIMEOUT)
#define RTS_TAKES   (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)
#define UNSUPPORTED (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP | IBV_QP_RATE_LIMIT)

/* Besides these, any state leads to RESET and to ERR, with no attribute. */
static const struct {
	enum ibv_qp_state from, to;
	int needs, takes;
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, INIT_NEEDS, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, INIT_NEEDS },
	{ IBV_QPS_INIT, IBV_QPS_RTR, RTR_NEEDS, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPS_RTR, IBV_QPS_RTS, RTS_NEEDS, RTS_TAKES },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, RTS_TAKES },
};

#define FIELD(bit, name)                                                                         \
	{                                                                                        \
		bit, offsetof(struct ibv_qp_attr, name), sizeof(((struct ibv_qp_attr *)0)->name) \
	}

/* There is no network for them to govern, but ibv_query_qp() gives them back. */
static const struct {
	int bit;
	size_t offset, size;
} fields[] = {
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
	FIELD(IBV_QP_PORT, port_num),
	FIELD(IBV_QP_AV, ah_attr),
	FIELD(IBV_QP_PATH_MTU, path_mtu),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num),
	FIELD(IBV_QP_RQ_PSN, rq_psn),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	FIELD(IBV_QP_SQ_PSN, sq_psn),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry),
	FIELD(IBV_QP_TIMEOUT, timeout),
};

static bool queue_init(struct queue *queue, uint32_t works, uint32_t sges, uint32_t inline_bytes)
{
	size_t list_bytes =
		MAX(sges * sizeof(struct ibv_sge), sizeof(struct ibv_sge) + inline_bytes);

	while (queue->mask + 1 < works)
		queue->mask = queue->mask * 2 + 1;
	queue->stride = align_up(sizeof(struct work) + list_bytes, _Alignof(struct work));
	queue->works = calloc(queue->mask + 1, queue->stride);
	return queue->works;
}

static void qp_free(struct qp *qp)
{
	free(qp->sends.works);
	free(qp->receives.works);
	free(qp);
}

static int init_check(const struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (init->qp_type != IBV_QPT_RC || init->srq)
		return EOPNOTSUPP;
	if (!init->send_cq || init->send_cq->context != pd->context || !init->recv_cq ||
	    init->recv_cq->context != pd->context)
		return EINVAL;
	if (MAX(cap->max_send_wr, cap->max_recv_wr) > QUEUE_WORKS_MAX ||
	    MAX(cap->max_send_sge, cap->max_recv_sge) > WORK_SGES_MAX ||
	    cap->max_inline_data > INLINE_BYTES_MAX)
		return EINVAL;
	return 0;
}

struct ibv_qp *qp_create(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;
	int rc = init_check(pd, init);
	struct context *context;
	struct qp *qp;

	if (rc)
		return refuse(rc);
	qp = abi_object(sizeof(*qp));
	if (!qp)
		return NULL;
	if (!queue_init(&qp->sends, cap->max_send_wr, cap->max_send_sge, cap->max_inline_data) ||
	    !queue_init(&qp->receives, cap->max_recv_wr, cap->max_recv_sge, 0)) {
		qp_free(qp);
		return refuse(ENOMEM);
	}
	qp->pd = pd_of(pd);
	qp->attr.cap = *cap;
	qp->signal_all = init->sq_sig_all;
	qp->ibv = (struct ibv_qp){
		.context = pd->context,
		.qp_context = init->qp_context,
		.pd = pd,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.qp_type = IBV_QPT_RC,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};

	context = context_lock(pd->context);
	qp->ibv.qp_num =
		PMKV_DSA_PEER_QPN + 1 + context->qps_made++ % (QPN_LIMIT - PMKV_DSA_PEER_QPN - 1);
	qp->pd->users++;
	cq_of(init->send_cq)->users++;
	cq_of(init->recv_cq)->users++;
	context_unlock(context);
	return &qp->ibv;
}

static void queue_empty(struct queue *queue, struct ibv_cq *cq)
{
	cq_forget(cq_of(cq), queue);
	queue->freed = queue->retired = queue->started = queue->posted;
}

/* Drops all work, with no completion. What is in flight must first give its buffers back. */
static void qp_reset(struct qp *qp)
{
	qp->attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET, .cap = qp->attr.cap };
	if (qp->sends.retired != qp->sends.started)
		context_settle(qp->pd->context);
	queue_empty(&qp->sends, qp->ibv.send_cq);
	queue_empty(&qp->receives, qp->ibv.recv_cq);
	qp_set_busy(qp, false);
	qp->halted = false;
	free(qp->reply);
	qp->reply = NULL;
}

static bool may_move(enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to)
			return (mask & ~transitions[i].takes) == transitions[i].needs;
	}
	return (to == IBV_QPS_RESET || to == IBV_QPS_ERR) && !mask;
}

static bool values_hold(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	return !(mask & IBV_QP_CUR_STATE && attr->cur_qp_state != qp->attr.qp_state) &&
	       !(mask & IBV_QP_PORT && attr->port_num != PMKV_DSA_PORT) &&
	       !(mask & IBV_QP_PKEY_INDEX && attr->pkey_index) &&
	       !(mask & IBV_QP_DEST_QPN && attr->dest_qp_num != PMKV_DSA_PEER_QPN) &&
	       !(mask & IBV_QP_PATH_MTU &&
		 (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096));
}

static int qp_move(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : qp->attr.qp_state;

	if (mask & UNSUPPORTED || to == IBV_QPS_SQD)
		return EOPNOTSUPP;
	if (!may_move(qp->attr.qp_state, to, mask & ~IBV_QP_STATE) || !values_hold(qp, attr, mask))
		return EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (mask & fields[i].bit)
			memcpy((char *)&qp->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset, fields[i].size);
	}
	qp->attr.qp_state = to;
	if (to == IBV_QPS_RESET)
		qp_reset(qp);
	else if (to == IBV_QPS_ERR)
		qp_set_busy(qp, true); /* to be flushed */
	return 0;
}

int qp_modify(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct context *context = context_lock(ibv->context);
	int rc = qp_move(qp_of(ibv), attr, mask);

	context_progress(context);
	context_unlock(context);
	return rc;
}

int qp_query(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	struct context *context = context_lock(ibv->context);
	const struct qp *qp = qp_of(ibv);

	*attr = qp->attr;
	attr->cur_qp_state = attr->qp_state;
	*init = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.cap = attr->cap,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = qp->signal_all,
	};
	context_unlock(context);
	return 0;
}

int qp_destroy(struct ibv_qp *ibv)
{
	struct context *context = context_lock(ibv->context);
	struct qp *qp = qp_of(ibv);

	qp_reset(qp);
	qp->pd->users--;
	cq_of(ibv->send_cq)->users--;
	cq_of(ibv->recv_cq)->users--;
	qp_free(qp);
	context_progress(context);
	context_unlock(context);
	return 0;
}
