// SPDX-License-Identifier: BSD-3-Clause
/* A call's beginning and end. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/internal.h"

/* Queues a call, whose request the caller fills. Fewer than CALLS_MAX are in use. */
struct call *call_new(struct pmkv_conn *conn, struct pmkv_pool *pool, struct waiter *waiter)
{
	struct call *call = STAILQ_FIRST(&conn->spare);

	if (call)
		STAILQ_REMOVE_HEAD(&conn->spare, link);
	else
		call = &conn->calls[conn->calls_touched++];
	conn->call_count++;

	call->state = CALL_READY;
	call->rc = 0;
	call->pool = pool;
	call->op = NULL;
	call->waiter = waiter;
	call->granted = false;
	if (pool)
		pool->calls++;
	if (waiter)
		waiter->calls++;
	STAILQ_INSERT_TAIL(&conn->unsent, call, link);
	return call;
}

/* A value for the caller, with a zero byte after it. */
uint8_t *value_alloc(size_t len)
{
	uint8_t *value = malloc(len + 1);

	if (value)
		value[len] = '\0';
	return value;
}

/* The failures of an operation that are answers, and so come with no words. */
void op_explain(struct error *err, const struct pmkv_op *op, int rc)
{
	if (rc == -ENOENT)
		error_set(err, "no such key in pool \"%s\"", op->pool->name);
	else if (rc == -EEXIST)
		error_set(err, "the key exists already in pool \"%s\"", op->pool->name);
	else if (rc == -ECANCELED)
		error_set(err, "the key is at version %" PRIu64 ", not %" PRIu64 "; read it again",
			  op->version, op->expected);
	else if (rc == -ERANGE && op->opcode == PMKV_OP_READ)
		error_set(err,
			  "the read would end at byte %" PRIu64
			  ", and the value has %zu; read less",
			  op->offset + op->buf_len, op->value_len);
	else if (rc == -ERANGE && wire_op_invokes(op->opcode))
		error_set(
			err,
			"the plugins have run, but their responses have %zu bytes, and the buffer only %zu",
			op->responses_len, op->buf_len);
	else if (rc == -ERANGE)
		error_set(err, "the value has %zu bytes, and the buffer only %zu", op->value_len,
			  op->buf_len);
	else
		error_set(err, "%s", strerror(-rc));
}

static void explain_bare(struct error *err, const struct call *call, int rc)
{
	const char *pool = call->pool ? call->pool->name : "";

	if (call->op && rc != -EIO)
		op_explain(err, call->op, rc);
	else if (rc == -EIO)
		error_set(
			err,
			"pool \"%s\" could not be written to its disk or device, and the outcome is unknown; "
			"close every handle and open it again",
			pool);
	else
		error_set(err, "%s", strerror(-rc));
}

/* Records why @call fails, unless its waiter has a failure that comes before it. */
void call_explain(struct pmkv_conn *conn, const struct call *call, int rc, const char *text,
		  size_t len)
{
	struct waiter *waiter = call->waiter;

	if (waiter) {
		if (waiter->rc && waiter->failed <= call->op)
			return;
		waiter->rc = rc;
		waiter->failed = call->op;
	}
	if (len)
		error_set(&conn->err, "%.*s", (int)MIN(len, ERROR_TEXT_MAX), text);
	else
		explain_bare(&conn->err, call, rc);
}

/* The call is on no list. */
void call_end(struct pmkv_conn *conn, struct call *call, int rc)
{
	struct pmkv_op *op = call->op;

	if (op)
		op->result = rc;
	conn->pins -= call->may_pin;
	call->may_pin = false;
	if (call->buf && op && !rc)
		op->buf = call->buf;
	else if (call->buf)
		free(call->buf);
	call->buf = NULL;
	if (unlikely(call->sums)) {
		free(call->sums);
		call->sums = NULL;
	}

	if (call->waiter)
		call->waiter->calls--;
	else
		conn_done(conn, op);
	if (call->pool)
		call->pool->calls--;
	call->state = CALL_FREE;
	conn->call_count--;
	STAILQ_INSERT_HEAD(&conn->spare, call, link);
}

/* Ends the call with @rc, once its grant has been given back. The call is on no list. */
void call_release(struct pmkv_conn *conn, struct call *call, int rc)
{
	if (!call->granted) {
		call_end(conn, call, rc);
		return;
	}
	call->request = (struct wire_request){
		.opcode = WIRE_RELEASE,
		.handle = call->request.handle,
		.arg = call->grant.id,
	};
	call->rc = rc;
	call->granted = false;
	call->state = CALL_READY;
	STAILQ_INSERT_TAIL(&conn->releases, call, link);
}
