// SPDX-License-Identifier: BSD-3-Clause
/* The send queue: packets, READs and WRITEs are gathered into a chain, and posted at once. */
#include <string.h>

#include "verbs/verbs.h"

/* A full queue thus always holds a signalled request, whose completion frees those before it. */
#define SIGNAL_EVERY (VERBS_SLOTS / 4)

/* Short enough that each completion shows a slow link to be alive. */
#define PART_BYTES_MAX (1024U * 1024)

static bool has_room(const struct send_queue *out)
{
	return out->filled - out->retired < VERBS_SLOTS;
}

/* Adds a request for the first @len bytes of the next slot's buffer. */
static struct slot *add(struct verbs_ep *ep, enum ibv_wr_opcode opcode, uint32_t len, bool signal)
{
	struct send_queue *out = &ep->out;
	struct slot *slot = &out->slots[out->filled % VERBS_SLOTS];

	signal |= ++out->unsignalled == SIGNAL_EVERY;
	if (signal)
		out->unsignalled = 0;
	slot->copy_to = NULL;
	slot->completes = NULL;
	slot->sge = (struct ibv_sge){ (uintptr_t)slot->buffer, len, ep->buffers_mr->lkey };
	slot->send = (struct ibv_send_wr){
		.wr_id = (uintptr_t)slot,
		.sg_list = &slot->sge,
		.num_sge = len > 0, /* to some devices, an entry of length 0 means 2 GiB */
		.opcode = opcode,
		.send_flags = signal ? IBV_SEND_SIGNALED : 0,
	};
	if (out->filled != out->posted)
		out->slots[(out->filled - 1) % VERBS_SLOTS].send.next = &slot->send;
	out->filled++;
	return slot;
}

/* Returns where the packet's @len bytes of the stream go. */
static uint8_t *add_packet(struct verbs_ep *ep, uint32_t len)
{
	struct slot *slot = add(ep, IBV_WR_SEND, PACKET_HEADER_BYTES + len, false);

	if (slot->sge.length <= ep->out.inline_max)
		slot->send.send_flags |= IBV_SEND_INLINE;
	slot->buffer->credits = ep->in.credits_owed;
	slot->buffer->reserved = 0;
	ep->in.credits_owed = 0;
	return slot->buffer->bytes;
}

bool send_writable(struct stream *stream)
{
	const struct send_queue *out = &to_verbs(&stream->ep)->out;

	return out->credits && has_room(out);
}

ssize_t send_write(struct stream *stream, const struct iovec *iov, size_t count, size_t len)
{
	struct verbs_ep *ep = to_verbs(&stream->ep);
	size_t written = 0, offset = 0;

	while (written < len && send_writable(stream)) {
		size_t room = MIN(len - written, VERBS_SLOT_BYTES - PACKET_HEADER_BYTES);
		uint8_t *to = add_packet(ep, (uint32_t)room);

		ep->out.credits--;
		written += room;
		while (room) {
			size_t part = MIN(room, iov->iov_len - offset);

			to = mempcpy(to, (const char *)iov->iov_base + offset, part);
			room -= part;
			offset += part;
			if (offset == iov->iov_len) {
				iov++;
				offset = 0;
			}
		}
	}
	return (ssize_t)written;
}

/*
 * Adds the next part of the first waiting transfer. Memory that is not attached
 * passes through the slots' buffers: that costs less than pinning it for one
 * request, and works for every kind.
 */
static void add_part(struct verbs_ep *ep, struct pv_wr *wr)
{
	const struct attachment *attached = find_attachment(ep, wr);
	struct send_queue *out = &ep->out;
	uint32_t left = wr->len - out->first_moved;
	uint32_t len =
		MIN(left, attached ? MIN(out->message_max, PART_BYTES_MAX) : VERBS_SLOT_BYTES);
	char *local = (char *)wr->addr + out->first_moved;
	struct slot *slot = add(ep, wr->opcode == PV_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				len, attached || len == left);

	slot->send.wr.rdma.remote_addr = wr->remote_addr + out->first_moved;
	slot->send.wr.rdma.rkey = (uint32_t)wr->remote_key;
	if (attached) {
		slot->sge.addr = attached->iova + (uint64_t)(local - (char *)attached->memory.addr);
		slot->sge.lkey = attached->mr->lkey;
	} else if (wr->opcode == PV_READ) {
		slot->copy_to = local;
	} else {
		memcpy(slot->buffer, local, len);
	}

	out->first_moved += len;
	if (len == left) {
		STAILQ_REMOVE_HEAD(&out->waiting, link);
		slot->completes = wr;
		out->first_moved = 0;
		out->transfers++;
	}
}

/* Passes a message, or a transfer that the peer must stage, to the stream. */
static void pass_on(struct verbs_ep *ep, struct pv_wr *wr)
{
	const struct attachment *attached = wr->opcode == PV_SEND ? NULL : find_attachment(ep, wr);

	STAILQ_REMOVE_HEAD(&ep->out.waiting, link);
	if (unlikely(attached && attached->memory.foreign))
		ep_fail(&ep->stream.ep, -EOPNOTSUPP);
	else
		stream_post(&ep->stream.ep, wr);
}

static bool is_native(const struct pv_wr *wr)
{
	return wr->opcode != PV_SEND && wr->remote_key & VERBS_KEY_NATIVE;
}

/*
 * Requests take effect in order, whichever way they go. A message may follow
 * the device's transfers at once, since the queue pair keeps it behind them.
 */
static bool can_start(const struct verbs_ep *ep, const struct pv_wr *wr)
{
	if (!wr)
		return false;
	if (is_native(wr))
		return has_room(&ep->out) && (ep->out.first_moved || stream_is_idle(&ep->stream));
	return wr->opcode == PV_SEND || !ep->out.transfers;
}

static bool owes_credits(const struct verbs_ep *ep)
{
	return ep->in.credits_owed >= VERBS_CREDITS / 2 && has_room(&ep->out);
}

bool send_pending(struct verbs_ep *ep)
{
	return can_start(ep, STAILQ_FIRST(&ep->out.waiting)) || owes_credits(ep) || ep->owes_probe;
}

void send_ring(struct verbs_ep *ep)
{
	struct send_queue *out = &ep->out;
	struct ibv_send_wr *first = &out->slots[out->posted % VERBS_SLOTS].send, *refused;
	bool any = out->posted != out->filled;

	out->posted = out->filled;
	/* Receives first: the packets promise them, and may provoke a return of credits. */
	if (receive_repost(ep) || (any && ibv_post_send(ep->qp, first, &refused)))
		ep->stream.hung_up = true;
}

void send_progress(struct verbs_ep *ep)
{
	struct pv_ep *base = &ep->stream.ep;
	struct pv_wr *wr;

	if (unlikely(base->status || ep->stream.hung_up))
		return;
	/* Before a long transfer takes every slot. */
	if (owes_credits(ep))
		add_packet(ep, 0);

	while (can_start(ep, wr = STAILQ_FIRST(&ep->out.waiting))) {
		if (is_native(wr)) {
			add_part(ep, wr);
			continue;
		}
		pass_on(ep, wr);
		if (!base->status)
			stream_flush(&ep->stream);
		if (base->status)
			return;
	}

	/* An empty WRITE needs no key and no receive, and fails if the peer's device is silent. */
	if (unlikely(ep->owes_probe) && has_room(&ep->out))
		add(ep, IBV_WR_RDMA_WRITE, 0, true);
	ep->owes_probe = false;
	send_ring(ep);
}

void send_completed(struct verbs_ep *ep, const struct slot *slot)
{
	struct send_queue *out = &ep->out;
	const struct slot *oldest;

	do {
		oldest = &out->slots[out->retired++ % VERBS_SLOTS];
		if (oldest->copy_to)
			memcpy(oldest->copy_to, oldest->buffer, oldest->sge.length);
		if (oldest->completes) {
			ep_complete(&ep->stream.ep, oldest->completes);
			out->transfers--;
		}
	} while (oldest != slot);
	if (slot->send.opcode != IBV_WR_SEND)
		ep_moved(&ep->stream.ep);
	ep_activate(&ep->stream.ep);
}
