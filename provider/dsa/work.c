// SPDX-License-Identifier: BSD-3-Clause
/* One work of a send queue: its checks, the operations that it becomes, and its status. */
#include <string.h>

#include "driver.h"

static bool is_atomic(const struct work *work)
{
	return work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Returns false, for work_start(). */
static bool work_end(struct work *work, enum ibv_wc_status status, int error)
{
	struct context *context = work->qp->pd->context;

	if (unlikely(context->outrun == work))
		context->outrun = NULL;
	free(work->bounce);
	work->bounce = NULL;
	work->status = status;
	work->error = error;
	work->done = true;
	work->qp->halted |= status != IBV_WC_SUCCESS;
	return false;
}

static void work_fail(struct work *work, int error)
{
	switch (error) {
	case ENOENT: /* erased */
	case ERANGE: /* replaced by a shorter value */
	case EROFS:
	case EACCES:
	case EPERM:
		work_end(work, IBV_WC_REM_ACCESS_ERR, error);
		break;
	case ECONNRESET:
	case ETIMEDOUT:
	case EPROTO:
	case ESTALE:
		work_end(work, IBV_WC_RETRY_EXC_ERR, error);
		break;
	default:
		work_end(work, IBV_WC_REM_OP_ERR, error);
	}
}

/* The local bytes as one piece, so that a gathered write is atomic too. NULL: out of memory. */
static void *local_bytes(struct work *work)
{
	if (work->sge_count == 1)
		return (void *)work->sges[0].addr;
	work->bounce = malloc(work->len + 1);
	if (work->bounce && work->opcode != IBV_WR_RDMA_READ)
		sges_gather(work, work->bounce);
	return work->bounce;
}

static bool request_run(struct work *work)
{
	const void *message;

	if (work->len > SEND_BYTES_MAX)
		return work_end(work, IBV_WC_REM_INV_REQ_ERR, EMSGSIZE);
	message = local_bytes(work);
	if (!message || peer_serve(work->qp, message, work->len))
		return work_end(work, IBV_WC_GENERAL_ERR, ENOMEM);
	work->qp->reply_solicited = work->flags & IBV_SEND_SOLICITED;
	return work_end(work, IBV_WC_SUCCESS, 0);
}

static void op_read(struct pmkv_op *op, void *buf, size_t len)
{
	op->opcode = PMKV_OP_READ;
	op->flags = 0;
	op->buf = buf;
	op->buf_len = len;
}

static void op_write(struct pmkv_op *op, const void *value, size_t len)
{
	op->opcode = PMKV_OP_WRITE;
	op->flags = 0;
	op->value = value;
	op->value_len = len;
}

static bool access_start(struct work *work)
{
	struct range *region = range_find(work->qp->pd, work->tag, RANGE_REGION);
	int rc = range_check(region, work->offset, work->len, work->opcode != IBV_WR_RDMA_READ);
	struct pmkv_op *op = &work->op;
	void *bytes;

	if (rc)
		return work_end(work, IBV_WC_REM_ACCESS_ERR, rc);
	bytes = is_atomic(work) ? &work->found : local_bytes(work);
	if (!bytes)
		return work_end(work, IBV_WC_GENERAL_ERR, ENOMEM);

	op->size = sizeof(*op);
	op->pool = region->pool->handle;
	op->key = region_name(region);
	op->key_len = region->name_len;
	op->offset = work->offset;
	if (work->opcode == IBV_WR_RDMA_WRITE)
		op_write(op, bytes, work->len);
	else
		op_read(op, bytes, work->len);
	return true;
}

/* An atomic would never end while other queue pairs kept changes to its value in flight. */
bool work_gives_way(const struct work *work)
{
	const struct pmkv_op *atomic = &work->qp->pd->context->outrun->op;
	struct range *region;

	if (work->opcode == IBV_WR_SEND || work->opcode == IBV_WR_RDMA_READ)
		return false;
	region = range_find(work->qp->pd, work->tag, RANGE_REGION);
	return region && region->pool->handle == atomic->pool &&
	       region->name_len == atomic->key_len &&
	       !memcmp(region_name(region), atomic->key, atomic->key_len);
}

/* Returns true if its operation is ready to be submitted, and false if it is done. */
bool work_start(struct work *work)
{
	int rc;

	if (work->len > PMKV_VALUE_MAX || (is_atomic(work) && work->len != sizeof(work->found)))
		return work_end(work, IBV_WC_LOC_LEN_ERR, EMSGSIZE);
	rc = sges_resolve(work, work->opcode == IBV_WR_RDMA_READ || is_atomic(work));
	if (rc)
		return work_end(work, IBV_WC_LOC_PROT_ERR, rc);
	if (work->opcode == IBV_WR_SEND)
		return request_run(work);
	/* Verbs does not check the remote key of an empty transfer. */
	if (!work->len)
		return work_end(work, IBV_WC_SUCCESS, 0);
	if (is_atomic(work) && work->offset % sizeof(work->found))
		return work_end(work, IBV_WC_REM_INV_REQ_ERR, EINVAL);
	return access_start(work);
}

static void submit_one(struct context *context, struct pmkv_op *op)
{
	int rc = pmkv_submit(context->conn, &op, 1, 0);

	if (rc)
		work_fail(container_of(op, struct work, op), -rc);
	else
		context->calls++;
}

/* The operations are of one queue pair, in order. */
void works_submit(struct context *context, struct pmkv_op *const *ops, size_t count)
{
	bool stopped = false;

	if (!pmkv_submit(context->conn, ops, count, 0)) {
		context->calls += (uint32_t)count;
		return;
	}
	/* One has a region from before the daemon was lost. Those before it still run. */
	for (size_t i = 0; i < count; i++) {
		struct work *work = container_of(ops[i], struct work, op);

		if (stopped)
			work_end(work, IBV_WC_WR_FLUSH_ERR, 0);
		else
			submit_one(context, ops[i]);
		stopped = work->done;
	}
}

/*
 * An atomic reads its word, and writes on condition that the value still has the version that
 * was read. Returns whether there is another step.
 */
static bool atomic_step(struct work *work)
{
	struct context *context = work->qp->pd->context;
	struct pmkv_op *op = &work->op;
	bool adds = work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	if (op->result == -ECANCELED) {
		context->outrun = context->outrun ?: work;
		op_read(op, &work->found, sizeof(work->found));
		return true;
	}
	if (op->result || op->opcode == PMKV_OP_WRITE ||
	    (!adds && work->found != work->compare_add))
		return false;
	work->stored = adds ? work->found + work->compare_add : work->swap;
	op_write(op, &work->stored, sizeof(work->stored));
	op->flags = PMKV_IF_VERSION;
	op->expected = op->version;
	return true;
}

/* libpmkv has given the work's operation back. */
void work_returned(struct work *work)
{
	if (work->qp->attr.qp_state != IBV_QPS_RTS) {
		work_end(work, IBV_WC_WR_FLUSH_ERR, 0);
	} else if (is_atomic(work) && atomic_step(work)) {
		submit_one(work->qp->pd->context, &work->op);
	} else if (work->op.result) {
		work_fail(work, -work->op.result);
	} else {
		if (is_atomic(work))
			sges_scatter(work, &work->found, sizeof(work->found));
		else if (work->bounce && work->opcode == IBV_WR_RDMA_READ)
			sges_scatter(work, work->bounce, work->len);
		work_end(work, IBV_WC_SUCCESS, 0);
	}
}
