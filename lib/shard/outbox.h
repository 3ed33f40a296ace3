/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A session's replies on their way out. They are gathered into messages, and a
 * message is held until its pool has committed all that the replies have seen.
 */
#ifndef SHARD_OUTBOX_H
#define SHARD_OUTBOX_H

#include "provider.h"
#include "wire/wire.h"

#define OUTBOX_MESSAGES 128U
#define OUTBOX_BYTES	(4 * WIRE_MESSAGE_MAX)

struct pool;
struct shard;

struct outbox_message {
	struct pv_wr wr;
	struct pool *pool; /* NULL if it waits for none */
	uint64_t ticket;
	uint64_t stamp;
};

struct outbox {
	/* Counts of messages; each is at most the next. */
	uint32_t completed;
	uint32_t posted;
	uint32_t closed;
	uint32_t begun;
	uint32_t used_bytes;
	struct outbox_message messages[OUTBOX_MESSAGES];
	_Alignas(LINE_BYTES) uint8_t bytes[OUTBOX_BYTES];
};

/* Whether the largest reply, or an atomic batch's replies, would fit. */
static inline bool outbox_has_room(const struct outbox *outbox)
{
	return outbox->used_bytes <= OUTBOX_BYTES - WIRE_MESSAGE_MAX &&
	       outbox->begun - outbox->completed <= OUTBOX_MESSAGES - 2;
}

/* Where to write the next reply, before outbox_add(). */
static inline struct wire_reply *outbox_next(struct outbox *outbox)
{
	return (void *)(outbox->bytes + outbox->used_bytes);
}

static inline bool outbox_holds(const struct outbox *outbox)
{
	return outbox->posted != outbox->begun;
}

void outbox_add(struct outbox *outbox, struct pool *pool);

/* After the round's commits: posts what may go. Returns whether there was any. */
bool outbox_send(struct outbox *outbox, struct shard *shard, struct pv_ep *ep);

void outbox_completed(struct outbox *outbox);
void outbox_discard(struct outbox *outbox);

#endif
