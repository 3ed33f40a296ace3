// SPDX-License-Identifier: BSD-3-Clause
/* Operations in their general form: run, submit and poll. */
#include "client/internal.h"

static bool has_value(const struct pmkv_op *op)
{
	return wire_op_stores(op->opcode) || op->opcode == PMKV_OP_SWAP;
}

static size_t key_bytes(const struct pmkv_op *op)
{
	return op->key_len + (op->opcode == PMKV_OP_SWAP ? op->value_len : 0);
}

static int range_check(struct pmkv_conn *conn, const struct pmkv_op *op)
{
	size_t len = op->opcode == PMKV_OP_READ ? op->buf_len : op->value_len;

	if (op->opcode != PMKV_OP_READ && op->opcode != PMKV_OP_WRITE)
		return failure(&conn->err, -EINVAL,
			       "only PMKV_OP_READ and PMKV_OP_WRITE take an offset");
	if (op->offset > PMKV_VALUE_MAX || len > PMKV_VALUE_MAX - op->offset)
		return failure(&conn->err, -E2BIG,
			       "the range passes %u bytes, the limit of a value", PMKV_VALUE_MAX);
	return 0;
}

/* The CPU must never be left to touch a part of it. */
static int foreign_check(struct pmkv_conn *conn, const struct pmkv_op *op)
{
	const struct memory *memory = op_memory(conn, op);
	bool stores = wire_op_stores(op->opcode);

	if (memory && memory->range.foreign &&
	    !memory_holds(memory, stores ? op->value : op->buf,
			  stores ? op->value_len : op->buf_len))
		return failure(&conn->err, -EINVAL,
			       "the bytes lie partly outside their imported memory");
	return 0;
}

static int plain_check(struct pmkv_conn *conn, const struct pmkv_op *op, bool atomic)
{
	int rc = wire_check_op(op->opcode, op->flags, atomic, op->key_len, op->value_len,
			       &conn->err);

	if (!rc && unlikely(op->offset || op->opcode == PMKV_OP_READ))
		rc = range_check(conn, op);
	if (!rc && unlikely(conn->memory_end))
		rc = foreign_check(conn, op);
	if (!rc && unlikely(!op->key || (has_value(op) && op->value_len && !op->value)))
		return failure(&conn->err, -EINVAL, "the key or the value is NULL");
	return rc;
}

static int op_check(struct pmkv_conn *conn, const struct pmkv_op *op, bool atomic)
{
	int rc = 0;

	if (unlikely(!op || op->size != sizeof(*op)))
		rc = sized_check(op, sizeof(*op), "pmkv_op", &conn->err);
	if (rc || !op)
		return rc;
	rc = wire_op_invokes(op->opcode) ? invoke_check(conn, op, atomic)
					 : plain_check(conn, op, atomic);
	if (rc)
		return rc;
	if (unlikely(op->pool && !op->pool->conn))
		return failure(&conn->err, -ESTALE,
			       "the pool's connection has ended; open it again");
	if (unlikely(!op->pool || op->pool->conn != conn))
		return failure(&conn->err, -EINVAL,
			       "the operation's pool is not open on this connection");
	return pool_check(op->pool);
}

/* On failure, *@failed is the operation at fault. */
static int list_check(struct pmkv_conn *conn, const struct op_list *list, size_t *failed)
{
	size_t keys = 0;

	for (*failed = 0; *failed < list->count; ++*failed) {
		const struct pmkv_op *op = op_at(list, *failed);
		int rc = op_check(conn, op, list->atomic);

		if (rc)
			return rc;
		if (list->stride && op->size != list->stride)
			return failure(&conn->err, -EINVAL,
				       "the operations of an array must have one size");
		if (!list->atomic)
			continue;
		keys += key_bytes(op);
		if (op->pool != op_at(list, 0)->pool)
			return failure(&conn->err, -EINVAL,
				       "an atomic batch must use one pool handle");
		if (*failed == PMKV_ATOMIC_OPS_MAX || keys > PMKV_ATOMIC_KEYS_MAX)
			return failure(
				&conn->err, -E2BIG,
				"an atomic batch holds at most %u operations and %u bytes of keys",
				PMKV_ATOMIC_OPS_MAX, PMKV_ATOMIC_KEYS_MAX);
	}
	return 0;
}

static int flags_check(struct pmkv_conn *conn, const void *ops, size_t count, unsigned flags)
{
	if (flags & ~PMKV_ATOMIC)
		return failure(&conn->err, -EINVAL,
			       "flags %#x are not valid for a batch; only PMKV_ATOMIC is",
			       flags & ~PMKV_ATOMIC);
	if (count && !ops)
		return failure(&conn->err, -EINVAL, "the operations are NULL");
	return 0;
}

/* Chooses how a value travels that is too long for a message, or that lies in special memory. */
static void op_route(struct pmkv_conn *conn, struct call *call, size_t inline_max)
{
	const struct pmkv_op *op = call->op;
	const struct memory *memory = op_memory(conn, op);
	struct wire_request *request = &call->request;
	bool foreign = memory && memory->range.foreign;

	if (!wire_op_stores(op->opcode)) {
		request->flags |= foreign ? WIRE_DIRECT : 0;
	} else if (memory && memory_is_shared(conn, memory) && op->value_len > WIRE_INLINE_MAX &&
		   !(request->flags & WIRE_ATOMIC) &&
		   memory_holds(memory, op->value, op->value_len)) {
		call->shared = (struct wire_shared){
			.offset = (uint64_t)((const uint8_t *)op->value -
					     (uint8_t *)memory->file.addr),
			.len = (uint32_t)op->value_len,
			.memory = (uint32_t)(memory - conn->memories),
		};
		call->data = &call->shared;
		request->data_len = sizeof(call->shared);
		request->flags |= WIRE_SHARED;
	} else if (op->value_len > (foreign ? 0 : inline_max)) {
		call->state = CALL_UNRESERVED;
		request->data_len = 0;
		request->flags |= WIRE_DIRECT;
	}
}

/* A put's value goes in the message if it is at most @inline_max bytes. Returns how many do. */
static size_t op_queue(struct pmkv_conn *conn, struct pmkv_op *op, struct waiter *waiter,
		       uint16_t flags, size_t inline_max)
{
	struct call *call = call_new(conn, op->pool, waiter);

	op->version = 0;
	call->op = op;
	call->key = op->key;
	call->data = op->value;
	call->request = (struct wire_request){
		.opcode = (uint16_t)op->opcode,
		.flags = (uint16_t)(op->flags | flags),
		.handle = op->pool->handle,
		.key_len = (uint32_t)op->key_len,
		.data_len = has_value(op) ? (uint32_t)op->value_len : 0,
		.expected = op->expected,
		.offset = (uint32_t)op->offset,
	};
	if (wire_op_reads(op->opcode))
		call->request.arg32 = op->buf || op->opcode == PMKV_OP_READ
					      ? (uint32_t)MIN(op->buf_len, PMKV_VALUE_MAX)
					      : PMKV_VALUE_MAX;
	inline_max = MIN(inline_max, WIRE_INLINE_MAX);
	if (unlikely(wire_op_invokes(op->opcode)))
		invoke_route(call);
	else if (unlikely(call->request.data_len > inline_max || conn->memory_end))
		op_route(conn, call, inline_max);
	return op->opcode == PMKV_OP_PUT ? call->request.data_len : 0;
}

/* An atomic batch is one message: the values that do not fit are written beforehand. */
static void atomic_queue(struct pmkv_conn *conn, const struct op_list *list, struct waiter *waiter)
{
	size_t room = WIRE_MESSAGE_MAX;

	for (size_t i = 0; i < list->count; i++)
		room -= sizeof(struct wire_request) + key_bytes(op_at(list, i)) + 7;
	for (size_t i = 0; i < list->count; i++) {
		uint16_t flags = WIRE_ATOMIC | (i + 1 < list->count ? WIRE_LINKED : 0);

		room -= op_queue(conn, op_at(list, i), waiter, flags, room);
	}
}

static_assert(PMKV_ATOMIC_OPS_MAX * (sizeof(struct wire_request) + 7) + PMKV_ATOMIC_KEYS_MAX <=
		      WIRE_MESSAGE_MAX,
	      "an atomic batch's keys must fit a message");

/* Queues as many as there are calls for, from @next on. Returns the new @next. */
static size_t list_queue(struct pmkv_conn *conn, const struct op_list *list, size_t next,
			 struct waiter *waiter)
{
	if (!list->atomic) {
		for (; next < list->count && conn->call_count < CALLS_MAX; next++)
			op_queue(conn, op_at(list, next), waiter, 0, WIRE_INLINE_MAX);
	} else if (!next && conn->call_count + list->count <= CALLS_MAX) {
		atomic_queue(conn, list, waiter);
		next = list->count;
	}
	return next;
}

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
