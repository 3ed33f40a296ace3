// SPDX-License-Identifier: BSD-3-Clause
/* Operations in their general form: run, submit and poll. */
#include "client/internal.h"

/* Gives @rc to the operations from @first on, which were never queued. */
static void list_fail(const struct op_list *list, size_t first, int rc)
{
	for (size_t i = first; i < list->count; i++)
		op_at(list, i)->result = rc;
}

/* Requests take effect in order, so a mapping serves only gets that have none before them. */
static bool may_map(const struct pmkv_conn *conn, const struct op_list *list)
{
	const struct pmkv_op *first = op_at(list, 0);

	return wire_op_reads(first->opcode) && first->pool->map.view.head && !conn->call_count;
}

/* Returns how many gets needed no message. */
static size_t run_mapped(struct pmkv_conn *conn, const struct op_list *list, struct waiter *waiter)
{
	struct pmkv_pool *pool = op_at(list, 0)->pool;
	size_t count;

	/* It has grown. */
	if (unlikely(view_closed(&pool->map.view)))
		waiter->rc = map_open(pool);
	count = map_serve(list);
	for (size_t i = 0; i < count && !waiter->rc; i++) {
		waiter->failed = op_at(list, i);
		waiter->rc = waiter->failed->result;
		if (waiter->rc)
			op_explain(&conn->err, waiter->failed, waiter->rc);
	}
	return count;
}

static size_t submit_mapped(struct pmkv_conn *conn, const struct op_list *list)
{
	size_t count = map_serve(list);

	for (size_t i = 0; i < count; i++) {
		struct pmkv_op *op = op_at(list, i);

		if (op->result)
			op_explain(&conn->err, op, op->result);
		conn_done(conn, op);
	}
	return count;
}

static int list_run(struct pmkv_conn *conn, const struct op_list *list)
{
	struct waiter waiter = { 0 };
	size_t next = may_map(conn, list) ? run_mapped(conn, list, &waiter) : 0;

	if (conn->shard && list->count == 1 && !next && !conn->call_count) {
		next = list_queue(conn, list, 0, &waiter);
		conn_send_lone(conn);
	}
	while (conn->ep && (next < list->count || waiter.calls)) {
		next = list_queue(conn, list, next, &waiter);
		conn_wait(conn, 0);
	}
	if (next < list->count) {
		waiter.rc = waiter.rc ?: -ECONNRESET;
		list_fail(list, next, -ECONNRESET);
	}
	conn_arm(conn);
	return waiter.rc;
}

int pmkv_run(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count, unsigned flags)
{
	struct op_list list = { .structs = (char *)ops,
				.count = count,
				.atomic = flags & PMKV_ATOMIC };
	size_t failed;
	int rc = conn_check(conn) ?: flags_check(conn, ops, count, flags);

	if (rc || !count)
		return rc;
	list.stride = ops->size;
	rc = list_check(conn, &list, &failed);
	if (!rc)
		return list_run(conn, &list);

	/* Without a size that can be believed, the others cannot be found. */
	if (failed || ops->size == sizeof(*ops))
		list_fail(&list, 0, -ECANCELED);
	op_at(&list, failed)->result = rc;
	return rc;
}

int pmkv_submit(struct pmkv_conn *conn, struct pmkv_op *const *ops, size_t count, unsigned flags)
{
	struct op_list list = { .pointers = ops, .count = count, .atomic = flags & PMKV_ATOMIC };
	size_t failed;
	int rc = conn_check(conn) ?: flags_check(conn, ops, count, flags);

	if (rc || !count)
		return rc;
	if (count > PMKV_INFLIGHT_OPS_MAX - conn->submitted)
		return failure(
			&conn->err, -EAGAIN,
			"at most %u operations can be in flight; collect some with pmkv_poll()",
			PMKV_INFLIGHT_OPS_MAX);
	rc = list_check(conn, &list, &failed);
	if (rc)
		return rc;

	conn->submitted += (uint32_t)count;
	list_queue(conn, &list, may_map(conn, &list) ? submit_mapped(conn, &list) : 0, NULL);
	/* Where a provider gathers sends, this starts them; an embedded shard finishes here. */
	if (conn->call_count)
		conn_progress(conn);
	while (conn->shard && conn->call_count)
		conn_wait(conn, 0);
	conn_arm(conn);
	return 0;
}

static void poll_wait(struct pmkv_conn *conn, int timeout_ms)
{
	uint64_t deadline_ns = timeout_ms ? 0 : NO_WAIT;

	if (timeout_ms > 0)
		deadline_ns = monotonic_ns() + (uint64_t)timeout_ms * NS_PER_MS;
	do
		conn_wait(conn, deadline_ns);
	while (!conn->done_count && timeout_ms && (!deadline_ns || monotonic_ns() < deadline_ns));
}

int pmkv_poll(struct pmkv_conn *conn, struct pmkv_op **done, size_t max, int timeout_ms,
	      size_t *count)
{
	int rc = conn_check(conn);

	if (rc)
		return rc;
	if (!done || !max || !count || timeout_ms < -1)
		return failure(
			&conn->err, -EINVAL,
			"pmkv_poll() needs room for an operation, a count, and a time-out of -1 or more");
	if (conn->call_count && !conn->done_count)
		poll_wait(conn, timeout_ms);
	else if (conn->evented)
		conn_progress(conn); /* or whatever made the descriptor readable would remain */

	*count = MIN(max, conn->done_count);
	for (size_t i = 0; i < *count; i++)
		done[i] = conn->done[conn->first_done++ % PMKV_INFLIGHT_OPS_MAX];
	conn->done_count -= (uint32_t)*count;
	conn->submitted -= (uint32_t)*count;
	conn_arm(conn);
	return 0;
}

int pmkv_fd(struct pmkv_conn *conn, int *fd)
{
	int rc = conn_check(conn);

	if (rc)
		return rc;
	if (!fd)
		return failure(&conn->err, -EINVAL, "pmkv_fd() needs a place for its result");
	conn->evented = true;
	conn_arm(conn);
	*fd = pv_cq_fd(conn->cq);
	return 0;
}
