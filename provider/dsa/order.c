// SPDX-License-Identifier: BSD-3-Clause
/*
 * When a queue pair's works start, and their completion in order.
 *
 * A shard runs a request even if the one before it failed, and a crash may keep a later write
 * without an earlier one. A reliable connection allows neither, so a change starts only when all
 * before it have succeeded. Reads, and writes to a relaxed region, overlap.
 */
#include "driver.h"

/* Of one queue pair, so that it leaves room for others. */
#define OVERLAP_MAX 64U

static const enum ibv_wc_opcode completion_opcodes[] = {
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
};

void qp_set_busy(struct qp *qp, bool busy)
{
	if (busy && !qp->busy)
		TAILQ_INSERT_TAIL(&qp->pd->context->busy, qp, link);
	else if (!busy && qp->busy)
		TAILQ_REMOVE(&qp->pd->context->busy, qp, link);
	qp->busy = busy;
}

static bool has_failed(const struct qp *qp)
{
	return qp->attr.qp_state == IBV_QPS_ERR;
}

/* Retires the oldest work of @queue, with its completion. */
static void complete(struct qp *qp, struct queue *queue, enum ibv_wc_opcode opcode)
{
	const struct work *work = work_at(queue, queue->retired);
	bool received = opcode == IBV_WC_RECV;
	struct completion completion = {
		.wc = {
			.wr_id = work->id,
			.status = has_failed(qp) ? IBV_WC_WR_FLUSH_ERR : work->status,
			.opcode = opcode,
			.vendor_err = has_failed(qp) ? 0 : (uint32_t)work->error,
			.byte_len = (uint32_t)work->len,
			.qp_num = qp->ibv.qp_num,
			.src_qp = PMKV_DSA_PEER_QPN,
		},
		.queue = queue,
		.position = queue->retired++,
	};

	if (!cq_add(cq_of(received ? qp->ibv.recv_cq : qp->ibv.send_cq), &completion,
		    received && qp->reply_solicited) ||
	    completion.wc.status)
		qp->attr.qp_state = IBV_QPS_ERR;
}

static void retire_sends(struct qp *qp)
{
	struct queue *sends = &qp->sends;

	while (sends->retired != sends->started) {
		const struct work *work = work_at(sends, sends->retired);

		if (!work->done)
			return;
		if (work->flags & IBV_SEND_SIGNALED || work->status || has_failed(qp))
			complete(qp, sends, completion_opcodes[work->opcode]);
		else
			sends->retired++;
	}
}

static void deliver_reply(struct qp *qp, struct work *work)
{
	work->error = sges_resolve(work, true);
	work->status = work->error ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS;
	if (!work->error && work->len < qp->reply_len) {
		work->error = EMSGSIZE;
		work->status = IBV_WC_LOC_LEN_ERR;
	}
	if (!work->error)
		sges_scatter(work, qp->reply, qp->reply_len);
	work->len = qp->reply_len;
	free(qp->reply);
	qp->reply = NULL;
}

static void retire_receives(struct qp *qp)
{
	struct queue *receives = &qp->receives;

	while ((qp->reply || has_failed(qp)) && receives->retired != receives->posted) {
		if (!has_failed(qp))
			deliver_reply(qp, work_at(receives, receives->retired));
		complete(qp, receives, IBV_WC_RECV);
	}
}

static bool overlaps(const struct work *work)
{
	struct range *range;

	if (work->opcode != IBV_WR_RDMA_WRITE)
		return work->opcode == IBV_WR_RDMA_READ;
	range = range_find(work->qp->pd, work->tag, RANGE_REGION);
	return range && range->relaxed;
}

static bool may_start(const struct qp *qp, const struct work *work)
{
	uint32_t in_flight = qp->sends.started - qp->sends.retired;

	if (qp->halted || (work->opcode == IBV_WR_SEND && qp->reply))
		return false;
	if (unlikely(qp->pd->context->outrun) && work_gives_way(work))
		return false;
	return !in_flight || (in_flight < OVERLAP_MAX && qp->overlapping &&
			      !(work->flags & IBV_SEND_FENCE) && overlaps(work));
}

/* Completes and starts what it can. Returns whether it started anything. */
bool qp_advance(struct qp *qp)
{
	struct context *context = qp->pd->context;
	struct queue *sends = &qp->sends;
	struct pmkv_op *ops[OVERLAP_MAX];
	uint32_t first = sends->started;
	size_t count = 0;

	for (;;) {
		struct work *work = work_at(sends, sends->started);

		retire_sends(qp);
		retire_receives(qp);
		if (sends->started == sends->posted)
			break;
		if (has_failed(qp)) {
			work->done = true;
		} else if (context->calls + count < PMKV_INFLIGHT_OPS_MAX && may_start(qp, work)) {
			qp->overlapping = overlaps(work);
			if (work_start(work))
				ops[count++] = &work->op;
		} else {
			break;
		}
		sends->started++;
	}
	if (count)
		works_submit(context, ops, count);
	if (sends->retired == sends->posted)
		qp_set_busy(qp, false);
	return sends->started != first;
}
