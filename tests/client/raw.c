/* SPDX-License-Identifier: BSD-3-Clause */
#include "raw.h"

struct raw *raw_dial(const struct pv_tls *tls)
{
	struct raw *raw = calloc(1, sizeof(*raw));
	struct error err;

	assert_non_null(raw);
	assert_ok(pv_cq_create(&raw->cq, &err));
	pv_cq_dial_tls(raw->cq, tls);
	assert_ok(pv_connect(raw->cq, rig.uri, PATIENCE_MS, raw, &raw->ep, &err));
	return raw;
}

struct raw *raw_connect(void)
{
	return raw_dial(NULL);
}

struct raw *raw_open(void)
{
	struct wire_request hello = { .opcode = WIRE_HELLO,
				      .expected = WIRE_MAGIC,
				      .arg = WIRE_VERSION };
	struct raw *raw = raw_connect();

	assert_ok(raw_call(raw, hello, NULL, NULL));
	assert_int_equal(raw->reply->result, WIRE_VERSION);
	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), POOL_NAME, NULL));
	raw->handle = raw->reply->result;
	return raw;
}

void raw_close(struct raw *raw)
{
	pv_cq_destroy(raw->cq);
	free(raw);
}

/* Only one request is ever posted, so the next event is its completion or the end. */
static bool complete(struct raw *raw, struct pv_wr wr, uint32_t *received)
{
	uint64_t since_ns = monotonic_ns(), deadline_ns = since_ns + PATIENCE_MS * NS_PER_MS;
	struct pv_wc wc;

	if (raw->broken)
		return false;
	raw->posted = wr;
	pv_post(raw->ep, &raw->posted);
	while (!pv_cq_poll(raw->cq, &wc, 1)) {
		assert_true(monotonic_ns() < deadline_ns);
		pv_cq_wait(raw->cq, since_ns, deadline_ns);
	}
	raw->broken = wc.event == PV_BROKEN;
	if (received)
		*received = raw->posted.received;
	return !raw->broken;
}

bool raw_send(struct raw *raw, const void *message, size_t len)
{
	return complete(raw,
			(struct pv_wr){ .opcode = PV_SEND, .addr = (void *)message, .len = len },
			NULL);
}

bool raw_transfer(struct raw *raw, enum pv_opcode opcode, void *buf, size_t len,
		  struct wire_grant grant)
{
	struct pv_wr wr = {
		.opcode = opcode,
		.addr = buf,
		.len = len,
		.remote_key = grant.remote_key,
		.remote_addr = grant.remote_addr,
	};

	return complete(raw, wr, NULL);
}

const struct wire_reply *raw_reply(struct raw *raw)
{
	struct pv_wr receive = { .opcode = PV_RECV, .addr = raw->inbox, .len = sizeof(raw->inbox) };

	do {
		if (raw->next_reply == raw->inbox_len) {
			if (!complete(raw, receive, &raw->inbox_len))
				return NULL;
			raw->next_reply = 0;
		}
		raw->reply = (const void *)&raw->inbox[raw->next_reply / 8];
		raw->next_reply += wire_reply_size(raw->reply);
		assert_true(raw->next_reply <= raw->inbox_len);
	} while (!raw->reply->tag);
	return raw->reply;
}

size_t raw_encode(void *to, struct wire_request request, const char *key, const void *data)
{
	uint8_t *body = (uint8_t *)to + sizeof(request);

	request.tag = request.tag ? request.tag : 1;
	request.key_len = key ? strlen(key) : 0;
	memset(to, 0, wire_request_size(&request));
	memcpy(to, &request, sizeof(request));
	if (key)
		memcpy(body, key, request.key_len);
	if (data)
		memcpy(body + request.key_len, data, request.data_len);
	return wire_request_size(&request);
}

int raw_call(struct raw *raw, struct wire_request request, const char *key, const void *data)
{
	request.handle = request.handle ? request.handle : raw->handle;
	if (!raw_send(raw, raw->outbox, raw_encode(raw->outbox, request, key, data)) ||
	    !raw_reply(raw))
		return -ECONNRESET;
	return raw->reply->status;
}

struct wire_grant granted(struct raw *raw, struct wire_request request, const char *key)
{
	struct wire_grant grant;

	assert_ok(raw_call(raw, request, key, NULL));
	assert_true(raw->reply->data_len >= sizeof(grant));
	memcpy(&grant, raw->reply + 1, sizeof(grant));
	return grant;
}
