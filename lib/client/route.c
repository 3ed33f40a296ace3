// SPDX-License-Identifier: BSD-3-Clause
/* Turning operations into calls, and choosing how each value travels. */
#include "client/internal.h"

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
size_t list_queue(struct pmkv_conn *conn, const struct op_list *list, size_t next,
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
