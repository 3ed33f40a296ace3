// SPDX-License-Identifier: BSD-3-Clause
/*
 * Packing calls into messages. They go strictly in order, so those behind a
 * direct put wait until its value has been written.
 */
#include "client/internal.h"
#include "shard/shard.h"

static bool linked(const struct call *call)
{
	return call->request.flags & WIRE_LINKED;
}

/* Such a get may pin the very space that a later long write should find free. */
static bool may_pin(const struct wire_request *request)
{
	return wire_op_reads(request->opcode) && request->arg32 > WIRE_INLINE_MAX;
}

static bool waits_for_pins(const struct wire_request *request)
{
	return request->flags & WIRE_SHARED || request->opcode == PMKV_OP_WRITE;
}

static void pack(struct pmkv_conn *conn, struct pv_wr *message, const struct call *call,
		 const struct wire_request *request)
{
	uint8_t *at = (uint8_t *)message->addr + message->len;
	uint32_t size = (uint32_t)wire_request_size(request);
	struct wire_request *head = (void *)at;

	memset(at + size - 8, 0, 8);
	*head = *request;
	head->tag = (uint16_t)(call - conn->calls + 1);
	if (request->key_len)
		memcpy(head + 1, call->key, request->key_len);
	if (unlikely(wire_op_invokes(request->opcode)))
		invoke_pack(call, at + sizeof(*head) + request->key_len);
	else if (request->data_len)
		memcpy(at + sizeof(*head) + request->key_len, call->data, request->data_len);
	message->len += size;
}

static void pack_reserve(struct pmkv_conn *conn, struct pv_wr *message, struct call *call)
{
	struct wire_request reserve = {
		.opcode = WIRE_RESERVE,
		.handle = call->request.handle,
		.arg = call->op->value_len,
	};

	if (!conn->pins && message->len + sizeof(reserve) <= WIRE_MESSAGE_MAX) {
		pack(conn, message, call, &reserve);
		call->state = CALL_RESERVING;
	}
}

/* Sends the first call, or atomic batch, if it can. Returns whether it left the queue. */
static bool pack_group(struct pmkv_conn *conn, struct call_queue *queue, struct pv_wr *message)
{
	struct call *call = STAILQ_FIRST(queue);
	bool refused = false;
	bool ready = true;
	size_t count = 0;
	size_t bytes = 0;

	if (!call)
		return false;
	for (bool more = true; more; call = STAILQ_NEXT(call, link)) {
		if (unlikely(call->state == CALL_UNRESERVED))
			pack_reserve(conn, message, call);
		ready &= call->state == CALL_READY &&
			 !(conn->pins && waits_for_pins(&call->request));
		refused |= call->rc && call->request.opcode != WIRE_RELEASE;
		bytes += wire_request_size(&call->request);
		count++;
		more = linked(call);
	}
	if (!ready || message->len + bytes > WIRE_MESSAGE_MAX)
		return false;

	while (count--) {
		call = STAILQ_FIRST(queue);
		STAILQ_REMOVE_HEAD(queue, link);
		if (unlikely(refused)) {
			call_release(conn, call, call->rc ?: -ECANCELED);
			continue;
		}
		pack(conn, message, call, &call->request);
		call->state = CALL_SENT;
		if (may_pin(&call->request)) {
			call->may_pin = true;
			conn->pins++;
		}
	}
	return true;
}

void conn_send(struct pmkv_conn *conn)
{
	while (!(STAILQ_EMPTY(&conn->unsent) && STAILQ_EMPTY(&conn->releases)) &&
	       conn->sends_posted - conn->sends_completed < SEND_BUFFERS) {
		uint32_t index = conn->sends_posted % SEND_BUFFERS;
		struct pv_wr *message = &conn->sends[index];

		*message = (struct pv_wr){ .opcode = PV_SEND, .addr = conn->send_bytes[index] };
		while (pack_group(conn, &conn->releases, message) ||
		       pack_group(conn, &conn->unsent, message))
			;
		if (!message->len)
			return;
		conn->sends_posted++;
		pv_post(conn->ep, message);
	}
}

/* Has an embedded shard end the only call, if it is a short change, without a message. */
void conn_send_lone(struct pmkv_conn *conn)
{
	struct call *call = STAILQ_FIRST(&conn->unsent);
	struct pv_wr message = { .addr = conn->send_bytes[0] };
	const struct wire_reply *reply;

	if (call->request.opcode < PMKV_OP_PUT || call->request.opcode > PMKV_OP_STAT ||
	    call->request.flags & ~(PMKV_EXCL | PMKV_IF_VERSION))
		return;
	pack(conn, &message, call, &call->request);
	reply = shard_serve_lone(conn->shard, message.addr);
	if (!reply)
		return;
	STAILQ_REMOVE_HEAD(&conn->unsent, link);
	call_replied(conn, call, reply);
}
