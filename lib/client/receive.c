// SPDX-License-Identifier: BSD-3-Clause
/* Replies. Nothing in them is believed unchecked: -EPROTO ends the connection. */
#include "client/internal.h"

static int take_grant(struct call *call, const struct wire_reply *reply, size_t sums_bytes)
{
	if (reply->data_len != sizeof(call->grant) + sums_bytes)
		return -EPROTO;
	memcpy(&call->grant, reply + 1, sizeof(call->grant));
	call->granted = true;
	return 0;
}

/* Whether the grant needs the CPU to touch memory that it cannot; if so, that is the call's
 * failure. */
static bool out_of_reach(struct pmkv_conn *conn, struct call *call)
{
	static const char why[] =
		"the daemon stages this pool's transfers, which imported memory cannot take; "
		"use devdax, or copy through the host's memory";
	const struct memory *memory = op_memory(conn, call->op);

	if (!memory || !memory->range.foreign || pv_offloads(conn->ep, call->grant.remote_key))
		return false;
	call->rc = -EOPNOTSUPP;
	call_explain(conn, call, call->rc, why, strlen(why));
	return true;
}

static int on_reserved(struct pmkv_conn *conn, struct call *call, const struct wire_reply *reply)
{
	if (reply->status) {
		/* It stays queued, so that the rest of its batch fails with it. */
		call->rc = reply->status;
		call->state = CALL_READY;
		call_explain(conn, call, call->rc, (const char *)(reply + 1), reply->data_len);
		return 0;
	}
	if (take_grant(call, reply, 0))
		return -EPROTO;
	call->request.arg32 = (uint32_t)call->grant.id;
	if (out_of_reach(conn, call))
		call->state = CALL_READY;
	else
		direct_write(conn, call);
	return 0;
}

static int on_value(struct pmkv_conn *conn, struct call *call, const struct wire_reply *reply)
{
	const struct wire_grant *grant = (const void *)(reply + 1);
	bool direct = reply->flags & WIRE_DIRECT;
	bool invoked = wire_op_invokes(call->request.opcode);
	bool whole = call->request.opcode != PMKV_OP_READ;
	bool unseen = !invoked && call->request.flags & WIRE_DIRECT;
	uint32_t len = whole ? reply->result : call->request.arg32;
	size_t sums_bytes = unseen || reply->flags & WIRE_UNSUMMED
				    ? 0
				    : wire_sums_bytes(whole ? 0 : call->request.offset, len);

	if ((whole && len > (invoked ? call->request.offset : call->request.arg)) ||
	    (!direct && (len != reply->data_len || (unseen && len))) ||
	    (direct && (!len || take_grant(call, reply, sums_bytes))))
		return -EPROTO;

	call->granted = direct; /* an invocation has used up the grant of its value */
	if (!call->op->buf) {
		call->buf = value_alloc(len);
		if (!call->buf) {
			call_explain(conn, call, -ENOMEM, NULL, 0);
			call_release(conn, call, -ENOMEM);
			return 0;
		}
	}
	if (direct && out_of_reach(conn, call)) {
		call_release(conn, call, call->rc);
	} else if (direct) {
		call->len = len;
		direct_read(conn, call, grant + 1, sums_bytes);
	} else {
		memcpy(call->buf ?: call->op->buf, reply + 1, len);
		call_end(conn, call, 0);
	}
	return 0;
}

int call_replied(struct pmkv_conn *conn, struct call *call, const struct wire_reply *reply)
{
	uint16_t opcode = call->request.opcode;
	struct waiter *waiter = call->waiter;

	if (opcode == WIRE_RELEASE) {
		if (reply->status && !call->rc)
			call_explain(conn, call, reply->status, (const char *)(reply + 1),
				     reply->data_len);
		call_end(conn, call, call->rc ?: reply->status);
		return 0;
	}
	if (call->op) {
		call->op->version = reply->version;
		if (wire_op_reads(opcode) || opcode == PMKV_OP_STAT)
			call->op->value_len = reply->result;
		else if (wire_op_invokes(opcode))
			call->op->responses_len = reply->result;
	} else if (!reply->status) {
		waiter->reply = *reply;
		if (waiter->data)
			memcpy(waiter->data, reply + 1, MIN(reply->data_len, waiter->data_max));
	}

	if (!reply->status && call->op && (wire_op_reads(opcode) || wire_op_invokes(opcode)))
		return on_value(conn, call, reply);
	if (reply->status && !(call->op && reply->flags & WIRE_ABORTED))
		call_explain(conn, call, reply->status, (const char *)(reply + 1), reply->data_len);
	call_end(conn, call, reply->status);
	return 0;
}

int conn_receive(struct pmkv_conn *conn, const struct pv_wr *message)
{
	const uint8_t *at = message->addr;
	size_t left = message->received;
	int rc = 0;

	while (left && !rc) {
		const struct wire_reply *reply = (const void *)at;
		struct call *call;

		if (left < sizeof(*reply) || wire_reply_size(reply) > left ||
		    reply->tag > conn->calls_touched || reply->status > 0 || reply->status < -4095)
			return -EPROTO;
		at += wire_reply_size(reply);
		left -= wire_reply_size(reply);
		if (!reply->tag)
			continue;

		call = &conn->calls[reply->tag - 1];
		if (call->state == CALL_SENT)
			rc = call_replied(conn, call, reply);
		else if (call->state == CALL_RESERVING)
			rc = on_reserved(conn, call, reply);
		else
			rc = -EPROTO;
	}
	return rc;
}
