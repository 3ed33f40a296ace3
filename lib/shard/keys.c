// SPDX-License-Identifier: BSD-3-Clause
/* Operations on keys. */
#include "shard/internal.h"

#define OP_FLAGS (PMKV_EXCL | PMKV_IF_VERSION)

/* GET and READ. */
int serve_get(struct call *call)
{
	const struct wire_request *request = call->request;
	struct store *store = call->pool->store;
	struct pmkv_stats *stats = &call->shard->stats;
	bool whole = request->opcode == PMKV_OP_GET;
	uint32_t offset = whole ? 0 : request->offset;
	struct store_item item;
	uint32_t len;
	int rc = wire_check_op(request->opcode, request->flags & OP_FLAGS, false, request->key_len,
			       0, &call->shard->err);

	if (rc)
		return rc;
	stats->gets++;
	rc = store_lookup(store, &call->key, &item);
	if (rc)
		return call_store_result(call, rc);

	call->reply->version = item.version;
	call->reply->result = item.value_len;
	if (request->flags & PMKV_IF_VERSION && request->expected != item.version)
		return -ECANCELED;
	len = whole ? item.value_len : request->arg32;
	if (whole ? len > request->arg : (uint64_t)offset + len > item.value_len)
		return -ERANGE;
	stats->bytes_out += len;
	if (len > (request->flags & WIRE_DIRECT ? 0 : WIRE_INLINE_MAX))
		return grant_read(call, &item, offset, len);

	call->reply->data_len = len;
	rc = store_read_range(store, &item, offset, len, reply_data(call));
	return rc ? call_store_result(call, rc) : 0;
}

/* Checks a request and makes it an operation; a direct value is sealed first. */
static int op_prepare(struct call *call, const struct wire_request *request, struct store_op *op)
{
	bool atomic = request->flags & WIRE_ATOMIC;
	bool direct = request->flags & WIRE_DIRECT;
	struct grant *grant;
	int rc = wire_check_op(request->opcode,
			       request->flags & ~(WIRE_ATOMIC | WIRE_LINKED | WIRE_DIRECT), atomic,
			       request->key_len, request->data_len, &call->shard->err);

	if (rc)
		return rc;
	if (unlikely(request->handle != call->request->handle ||
		     (request->flags & WIRE_LINKED && !atomic) ||
		     (direct && request->opcode != PMKV_OP_PUT) ||
		     request->data_len > (direct ? 0 : WIRE_INLINE_MAX)))
		return failure(&call->shard->err, -EINVAL, "the request is malformed");

	*op = (struct store_op){
		.opcode = request->opcode,
		.flags = request->flags & OP_FLAGS,
		.expected = request->expected,
		.key = atomic ? store_key(call->pool->store, wire_key(request), request->key_len)
			      : call->key,
		.value = wire_data(request),
		.value_len = request->data_len,
	};
	rc = wire_op_writes(request->opcode) ? call_may_write(call) : 0;
	if (rc || !direct)
		return rc;

	rc = grant_seal(call, request, &grant);
	if (!rc) {
		grant->state = GRANT_IN_USE;
		op->extent = &grant->extent;
		op->value_len = grant->extent.len;
	}
	return rc;
}

static struct grant *grant_of(const struct store_op *op)
{
	return container_of(op->extent, struct grant, extent);
}

/* A put uses up its grant whether it succeeds or fails, but keeps it while it waits. */
static void op_settle(struct call *call, const struct store_op *op, int rc)
{
	struct pmkv_stats *stats = &call->shard->stats;

	if (!rc) {
		stats->puts += op->opcode == PMKV_OP_PUT;
		stats->erases += op->opcode == PMKV_OP_ERASE;
		stats->direct_puts += op->extent != NULL;
		stats->bytes_in += op->opcode == PMKV_OP_PUT ? op->value_len : 0;
		if (op->extent && !grant_of(op)->mr.copied)
			stats->zero_copy_bytes += op->value_len;
	}
	if (op->extent && rc == -EAGAIN)
		grant_of(op)->state = GRANT_SEALING;
	else if (op->extent)
		grant_free(call->session, grant_of(op), !rc);
}

static void op_reply(const struct call *call, const struct store_op *op)
{
	call->reply->version = op->version;
	if (op->opcode == PMKV_OP_STAT)
		call->reply->result = op->value_len;
}

int serve_change(struct call *call)
{
	struct store_op op;
	int rc;

	if (unlikely(call->request->flags & WIRE_SHARED))
		return serve_long(call);
	rc = op_prepare(call, call->request, &op);
	if (rc)
		return rc;
	rc = store_apply(call->pool->store, &op);
	op_settle(call, &op, rc);
	op_reply(call, &op);
	return rc ? call_store_result(call, rc) : 0;
}

void draft_cancel(struct session *session)
{
	if (session->draft_handle)
		store_draft_cancel(session->draft_handle->pool->store, &session->draft);
	session->draft_handle = NULL;
}

/* Finds the bytes: in the message, in shared memory, or in *@grant. */
static int long_prepare(struct call *call, struct store_op *op, struct grant **grant)
{
	const struct wire_request *request = call->request;
	uint32_t way = request->flags & ~OP_FLAGS;
	int rc = 0;

	*op = (struct store_op){
		.opcode = request->opcode,
		.flags = request->flags & OP_FLAGS,
		.expected = request->expected,
		.key = call->key,
		.value = wire_data(request),
		.value_len = request->data_len,
		.offset = request->opcode == PMKV_OP_WRITE ? request->offset : 0,
	};
	if (way == WIRE_SHARED)
		rc = shared_value(call, op);
	else if (way == WIRE_DIRECT && !request->data_len)
		rc = grant_revoke(call, request, grant);
	else if (way || request->data_len > WIRE_INLINE_MAX)
		rc = failure(&call->shard->err, -EINVAL, "the request is malformed");
	if (*grant) {
		op->value = (*grant)->extent.data;
		op->value_len = (*grant)->extent.len;
	}
	return rc
		       ?: wire_check_op(op->opcode, op->flags, false, request->key_len,
					op->value_len, &call->shard->err);
}

/* A WRITE, or a PUT from shared memory: the store may copy for several rounds. */
int serve_long(struct call *call)
{
	struct session *session = call->session;
	struct pmkv_stats *stats = &call->shard->stats;
	struct grant *grant = NULL;
	struct store_op op;
	int rc;

	/* Others may be waiting for the value that this session has just copied. */
	if (session->gives_way) {
		session->gives_way = false;
		call->shard->progress = true;
		return -EAGAIN;
	}
	rc = long_prepare(call, &op, &grant) ?: call_may_write(call);
	if (!rc) {
		bool copying = session->draft.base.data;

		session->draft_handle = call->handle;
		rc = store_apply_slice(call->pool->store, &op, &session->draft, SLICE_BLOCKS);
		if (rc == -EINPROGRESS) {
			call->shard->progress = session->slow = true;
			return -EAGAIN;
		}
		session->gives_way = copying;
		call->reply->version = op.version;
		rc = call_store_result(call, rc);
	}
	if (grant && rc != -EAGAIN)
		grant_free(session, grant, false);
	if (!rc) {
		stats->puts++;
		stats->direct_puts += !!(call->request->flags & (WIRE_DIRECT | WIRE_SHARED));
		stats->bytes_in += op.value_len;
	}
	return rc;
}

/* Prepares the batch's operations. *@count is how many are ready; on failure, the next failed. */
static int batch_prepare(struct call *call, size_t *count)
{
	const struct wire_request *request = call->request;

	for (*count = 0; *count < PMKV_ATOMIC_OPS_MAX; request = wire_next(request)) {
		int rc = op_prepare(call, request, &call->shard->ops[*count]);

		if (rc)
			return rc;
		++*count;
		if (!(request->flags & WIRE_LINKED))
			return 0;
	}
	return failure(&call->shard->err, -E2BIG, "an atomic batch holds at most %u operations",
		       PMKV_ATOMIC_OPS_MAX);
}

static int batch_allowed(struct call *call, size_t count, size_t *failed)
{
	const struct wire_request *request = call->request;

	for (size_t i = 0; i < count; i++, request = wire_next(request)) {
		if (call_allowed(call, request)) {
			*failed = i;
			return -EACCES;
		}
	}
	return 0;
}

static void batch_reply(struct call *call, size_t count, size_t failed, int rc)
{
	const struct wire_request *request = call->request;
	struct error err = call->shard->err;

	for (size_t i = 0;; i++, request = wire_next(request)) {
		bool aborted = rc && i != failed;

		call_begin(call, request);
		if (aborted)
			call->reply->flags = WIRE_ABORTED;
		else if (i < count)
			op_reply(call, &call->shard->ops[i]);
		if (rc && !aborted)
			call->shard->err = err;
		call_reply(call, aborted ? -ECANCELED : rc);
		if (!(request->flags & WIRE_LINKED))
			return;
	}
}

/* Unlike the other handlers it ends its calls itself, one for each request of the batch. */
int serve_atomic(struct call *call)
{
	struct store_op *ops = call->shard->ops;
	size_t count;
	int rc = batch_prepare(call, &count);
	size_t failed = count;

	rc = rc ?: batch_allowed(call, count, &failed);
	if (!rc)
		rc = call_store_result(call,
				       store_apply_atomic(call->pool->store, ops, count, &failed));
	for (size_t i = 0; i < count; i++)
		op_settle(call, &ops[i], rc);
	if (rc != -EAGAIN)
		batch_reply(call, count, failed, rc);
	return rc;
}
