// SPDX-License-Identifier: BSD-3-Clause
#include "shard/internal.h"

static struct outbox_message *message_at(struct outbox *outbox, uint32_t count)
{
	return &outbox->messages[count % OUTBOX_MESSAGES];
}

void outbox_add(struct outbox *outbox, struct pool *pool)
{
	struct outbox_message *message = message_at(outbox, outbox->begun - 1);
	struct wire_reply *reply = outbox_next(outbox);
	uint32_t size = (uint32_t)wire_reply_size(reply);

	/* The padding may hold an earlier reply's bytes. */
	if (reply->data_len % 8)
		memset((uint8_t *)(reply + 1) + reply->data_len, 0, 8 - reply->data_len % 8);

	if (outbox->begun == outbox->closed || message->pool != pool ||
	    message->wr.len + size > WIRE_MESSAGE_MAX) {
		message = message_at(outbox, outbox->begun++);
		message->wr = (struct pv_wr){ .opcode = PV_SEND, .addr = reply };
		message->pool = pool;
		if (pool)
			pool->gates++;
	}
	message->wr.len += size;
	outbox->used_bytes += size;
}

/* The commit failed: each reply becomes a bare -EIO, since what it saw may not last. */
static void message_fail(struct outbox_message *message)
{
	const uint8_t *end = (uint8_t *)message->wr.addr + message->wr.len;
	const uint8_t *from = message->wr.addr;
	struct wire_reply *to = message->wr.addr;

	for (message->wr.len = 0; from < end; message->wr.len += sizeof(*to)) {
		const struct wire_reply *old = (const void *)from;
		uint16_t tag = old->tag;

		from += wire_reply_size(old);
		*to++ = (struct wire_reply){ .tag = tag, .status = -EIO };
	}
}

bool outbox_send(struct outbox *outbox, struct shard *shard, struct pv_ep *ep)
{
	uint32_t posted = outbox->posted;

	for (; outbox->closed != outbox->begun; outbox->closed++) {
		struct outbox_message *message = message_at(outbox, outbox->closed);

		if (message->pool) {
			message->ticket = message->pool->ticket;
			message->stamp = message->pool->stamp;
		}
	}

	for (; outbox->posted != outbox->closed; outbox->posted++) {
		struct outbox_message *message = message_at(outbox, outbox->posted);

		if (message->pool) {
			int rc =
				pool_reached(shard, message->pool, message->ticket, message->stamp);

			if (rc == -EAGAIN)
				break;
			if (rc)
				message_fail(message);
			message->pool->gates--;
		}
		pv_post(ep, &message->wr);
	}
	return outbox->posted != posted;
}

void outbox_completed(struct outbox *outbox)
{
	/* Starting over whenever it is empty keeps a busy session in a few cache lines. */
	if (++outbox->completed == outbox->begun) {
		outbox->completed = outbox->posted = outbox->closed = outbox->begun = 0;
		outbox->used_bytes = 0;
	}
}

void outbox_discard(struct outbox *outbox)
{
	for (; outbox->posted != outbox->begun; outbox->posted++) {
		struct pool *pool = message_at(outbox, outbox->posted)->pool;

		if (pool)
			pool->gates--;
	}
}
