// SPDX-License-Identifier: BSD-3-Clause
/* Invocations, and their lists of responses. */
#include "client/internal.h"

static size_t value_len_of(const struct pmkv_op *op)
{
	return op->opcode == PMKV_OP_INVOKE_PUT ? op->value_len : 0;
}

static bool is_foreign(struct pmkv_conn *conn, const void *addr, size_t len)
{
	const struct memory *memory = addr && len ? memory_find(conn, addr, len) : NULL;

	return memory && memory->range.foreign;
}

int invoke_check(struct pmkv_conn *conn, const struct pmkv_op *op, bool atomic)
{
	size_t value_len = value_len_of(op);

	if (unlikely(atomic || op->offset))
		return failure(&conn->err, -EINVAL,
			       "an invocation takes no offset, and cannot be in an atomic batch");
	if (unlikely((op->key_len && !op->key) || (op->request_len && !op->request) ||
		     (value_len && !op->value)))
		return failure(&conn->err, -EINVAL, "the key, the request or the value is NULL");
	if (unlikely(conn->memory_end) &&
	    (is_foreign(conn, op->buf, op->buf_len) || is_foreign(conn, op->value, value_len)))
		return failure(&conn->err, -EINVAL, "an invocation cannot use imported memory");
	return wire_check_invoke(op->opcode, op->flags, op->key_len, op->request_len, value_len,
				 op->create_len, &conn->err);
}

/* Completes a call's request. A value that does not fit the message is written beforehand. */
void invoke_route(struct call *call)
{
	struct wire_request *request = &call->request;
	struct pmkv_op *op = call->op;
	size_t value_len = value_len_of(op);

	op->responses_len = 0;
	request->offset =
		op->buf ? (uint32_t)MIN(op->buf_len, PMKV_RESPONSES_MAX) : PMKV_RESPONSES_MAX;
	request->data_len = (uint32_t)(sizeof(struct wire_invoke) + op->request_len);
	if (value_len <= MIN(WIRE_INLINE_MAX, WIRE_MESSAGE_MAX - wire_request_size(request))) {
		request->data_len += (uint32_t)value_len;
	} else {
		call->state = CALL_UNRESERVED;
		request->flags |= WIRE_DIRECT;
	}
}

void invoke_pack(const struct call *call, uint8_t *data)
{
	const struct pmkv_op *op = call->op;
	struct wire_invoke head = { (uint32_t)op->request_len, (uint32_t)op->create_len };
	size_t value_len = call->request.data_len - sizeof(head) - op->request_len;

	data = mempcpy(data, &head, sizeof(head));
	if (op->request_len)
		data = mempcpy(data, op->request, op->request_len);
	if (value_len)
		memcpy(data, op->value, value_len);
}

int pmkv_invoke(struct pmkv_pool *pool, const void *key, size_t key_len, const void *request,
		size_t request_len, unsigned flags, void **responses, size_t *responses_len)
{
	struct pmkv_op op = {
		.opcode = PMKV_OP_INVOKE,
		.flags = flags,
		.key = key,
		.key_len = key_len,
		.request = request,
		.request_len = request_len,
	};
	int rc = run_one(pool, &op, responses && responses_len);

	if (!rc && responses && responses_len) {
		*responses = op.buf;
		*responses_len = op.responses_len;
	}
	return rc;
}

int pmkv_response_next(const void *responses, size_t responses_len, struct pmkv_response *response)
{
	const uint8_t *list = responses;
	struct wire_response head;
	size_t at = 0;

	if (!response || response->size < sizeof(*response) || (!list && responses_len))
		return -EINVAL;
	if (response->data)
		at = align_up((uintptr_t)response->data - (uintptr_t)list + response->len, 8);
	if (at == responses_len)
		return -ENOENT;
	if (at > responses_len || responses_len - at < sizeof(head))
		return -EINVAL;
	memcpy(&head, list + at, sizeof(head));
	if (wire_response_size(head.len) > responses_len - at)
		return -EINVAL;
	response->layer = head.layer;
	response->data = list + at + sizeof(head);
	response->len = head.len;
	return 0;
}
