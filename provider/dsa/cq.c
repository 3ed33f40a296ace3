// SPDX-License-Identifier: BSD-3-Clause
/* Completion queues. */
#include <sched.h>

#include "driver.h"

/* The daemon may need the core on which a program spins, and its other threads the lock. */
#define POLLS_PER_YIELD 128U

static struct completion *entry_at(const struct cq *cq, uint32_t index)
{
	uint32_t size = (uint32_t)cq->ibv.cqe;

	index += cq->first;
	return &cq->ring[index < size ? index : index - size];
}

struct ibv_cq *cq_create(struct ibv_context *context, int entries, struct ibv_comp_channel *channel,
			 int vector)
{
	struct cq *cq;
	int rc;

	if (entries < 1 || entries > CQ_ENTRIES_MAX || vector ||
	    (channel && channel->context != context))
		return refuse(EINVAL);
	cq = abi_object(sizeof(*cq));
	if (!cq)
		return NULL;
	cq->ring = calloc(entries, sizeof(*cq->ring));
	rc = cq->ring ? 0 : ENOMEM;
	if (!rc && has_module(context))
		rc = abi_cq_create(context, channel, &cq->ibv);
	if (rc) {
		free(cq->ring);
		free(cq);
		return refuse(rc);
	}
	cq->ibv.cqe = entries;
	return &cq->ibv;
}

int cq_destroy(struct ibv_cq *ibv)
{
	struct context *context = context_lock(ibv->context);
	struct cq *cq = cq_of(ibv);
	int rc = cq->users ? EBUSY : 0;

	context_unlock(context);
	rc = rc ?: events_finish(cq);
	if (rc)
		return rc;
	free(cq->ring);
	free(cq);
	return 0;
}

/* Returns false if the queue has overrun, which is the end of it. */
bool cq_add(struct cq *cq, const struct completion *completion, bool solicited)
{
	if (unlikely(cq->overrun || cq->count == (uint32_t)cq->ibv.cqe)) {
		if (!cq->overrun)
			events_raise(cq, true);
		cq->overrun = true;
		return false;
	}
	*entry_at(cq, cq->count++) = *completion;
	if (cq->arming == ARMED_ALL || (cq->arming && (solicited || completion->wc.status))) {
		cq->arming = ARMED_NOT;
		events_raise(cq, false);
	}
	return true;
}

/* Drops the completions of a queue that is being reset or destroyed. */
void cq_forget(struct cq *cq, const struct queue *queue)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cq->count; i++) {
		if (entry_at(cq, i)->queue != queue)
			*entry_at(cq, kept++) = *entry_at(cq, i);
	}
	cq->count = kept;
}

static int cq_take(struct cq *cq, int max, struct ibv_wc *wcs)
{
	int count = 0;

	for (; count < max && cq->count; count++) {
		const struct completion *completion = entry_at(cq, 0);

		wcs[count] = completion->wc;
		completion->queue->freed = completion->position + 1;
		cq->first = (uint32_t)(entry_at(cq, 1) - cq->ring);
		cq->count--;
	}
	return count;
}

int cq_poll(struct ibv_cq *ibv, int max, struct ibv_wc *wcs)
{
	struct context *context = context_lock(ibv->context);
	struct cq *cq = cq_of(ibv);
	bool yield;
	int count;

	if (context->calls)
		context_progress(context);
	count = cq->overrun ? -EOVERFLOW : cq_take(cq, max, wcs);
	cq->empty_polls = count ? 0 : cq->empty_polls + 1;
	yield = !count && cq->empty_polls % POLLS_PER_YIELD == 0;
	context_unlock(context);
	if (yield)
		sched_yield();
	return count;
}

int cq_arm(struct ibv_cq *ibv, int solicited_only)
{
	struct context *context;
	struct cq *cq = cq_of(ibv);

	if (!ibv->channel)
		return 0;
	context = context_lock(ibv->context);
	cq->arming = MAX(cq->arming, solicited_only ? ARMED_SOLICITED : ARMED_ALL);
	if (!context->evented && context->conn)
		standin_wake(context);
	context->evented = true;
	context_unlock(context);
	return 0;
}
