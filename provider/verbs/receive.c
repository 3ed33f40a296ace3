// SPDX-License-Identifier: BSD-3-Clause
/* The receive queue: packets in, bytes of the stream out. */
#include <string.h>

#include "verbs/verbs.h"

void receive_recycle(struct verbs_ep *ep, struct slot *slot)
{
	slot->receive.next = ep->in.spent;
	ep->in.spent = &slot->receive;
}

int receive_repost(struct verbs_ep *ep)
{
	struct ibv_recv_wr *chain = ep->in.spent, *refused;

	ep->in.spent = NULL;
	return chain ? -ibv_post_recv(ep->qp, chain, &refused) : 0;
}

void receive_completed(struct verbs_ep *ep, struct slot *slot, uint32_t len)
{
	uint32_t credits = slot->buffer->credits;

	if (unlikely(len < PACKET_HEADER_BYTES || credits > VERBS_CREDITS - ep->out.credits)) {
		ep_fail(&ep->stream.ep, -EPROTO);
		return;
	}
	ep->out.credits += credits;
	slot->received = len - PACKET_HEADER_BYTES;
	if (slot->received)
		ep->in.full[ep->in.arrived++ % VERBS_SLOTS] = slot;
	else
		receive_recycle(ep, slot);
	ep_activate(&ep->stream.ep);
}

bool receive_readable(struct stream *stream)
{
	const struct receive_queue *in = &to_verbs(&stream->ep)->in;

	return in->consumed != in->arrived;
}

ssize_t receive_read(struct stream *stream, void *buf, size_t len)
{
	struct verbs_ep *ep = to_verbs(&stream->ep);
	struct receive_queue *in = &ep->in;
	struct slot *slot = in->full[in->consumed % VERBS_SLOTS];

	if (!receive_readable(stream))
		return 0;
	len = MIN(len, slot->received - in->first_read);
	memcpy(buf, slot->buffer->bytes + in->first_read, len);
	in->first_read += (uint32_t)len;
	if (in->first_read == slot->received) {
		in->first_read = 0;
		in->consumed++;
		in->credits_owed++;
		receive_recycle(ep, slot);
	}
	return (ssize_t)len;
}
