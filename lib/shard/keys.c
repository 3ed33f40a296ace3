// SPDX-License-Identifier: BSD-3-Clause
/* Operations on keys. */
#include "shard/internal.h"

#define OP_FLAGS (PMKV_EXCL | PMKV_IF_VERSION)

int serve_get(struct call *call)
{
	const struct wire_request *request = call->request;
	struct store *store = call->pool->store;
	struct pmkv_stats *stats = &call->shard->stats;
	struct store_item item;
	int rc = wire_check_op(PMKV_OP_GET, request->flags, false, request->key_len, 0,
			       &call->shard->err);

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
	if (item.value_len > request->arg)
		return -ERANGE;
	stats->bytes_out += item.value_len;
	if (item.value_len > WIRE_INLINE_MAX)
		return grant_pin(call, &item);

	call->reply->data_len = item.value_len;
	rc = store_read(store, &item, reply_data(call));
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
	int rc = op_prepare(call, call->request, &op);

	if (rc)
		return rc;
	rc = store_apply(call->pool->store, &op);
	op_settle(call, &op, rc);
	op_reply(call, &op);
	return rc ? call_store_result(call, rc) : 0;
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

	if (!rc)
		rc = call_store_result(call,
				       store_apply_atomic(call->pool->store, ops, count, &failed));
	for (size_t i = 0; i < count; i++)
		op_settle(call, &ops[i], rc);
	if (rc != -EAGAIN)
		batch_reply(call, count, failed, rc);
	return rc;
}
