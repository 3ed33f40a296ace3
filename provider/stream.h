/* SPDX-License-Identifier: BSD-3-Clause */
/* Work requests as frames in a stream of bytes, whatever carries it. */
#ifndef PROVIDER_STREAM_H
#define PROVIDER_STREAM_H

#include <sys/uio.h>

#include "core.h"
#include "region.h"

#define STREAM_READS_MAX 16U /* unanswered, in each direction */

enum frame_type {
	FRAME_SEND = 1,	   /* the message follows */
	FRAME_WRITE = 2,   /* the bytes follow */
	FRAME_READ = 3,	   /* nothing follows */
	FRAME_DATA = 4,	   /* the bytes of the oldest unanswered READ follow */
	FRAME_REFUSED = 5, /* a key or a range was bad; the last frame */
};

struct frame {
	uint32_t type;
	uint32_t len;
	/* Only WRITE and READ have these. */
	uint64_t key;
	uint64_t addr;
};
#define FRAME_SHORT_BYTES 8U
static_assert(sizeof(struct frame) == 24, "the frame format changed");
static_assert(offsetof(struct frame, key) == FRAME_SHORT_BYTES, "the frame format changed");

struct stream;

/* What carries the bytes. Transfers return a count, 0 if they would block, or -errno. */
struct stream_io {
	/* @len is the sum of the lengths in @iov. */
	ssize_t (*write)(struct stream *stream, const struct iovec *iov, size_t count, size_t len);
	ssize_t (*read)(struct stream *stream, void *buf, size_t len);
	bool (*writable)(struct stream *stream);
	bool (*readable)(struct stream *stream);
};

struct stream {
	struct pv_ep ep;
	const struct stream_io *io;
	struct watch socket;
	bool hung_up; /* what can be read now is all that will ever come */

	/* The frame that is coming in. */
	struct frame frame;
	uint32_t header_seen;
	uint32_t body_left;
	char *body;
	bool stalled; /* it is a message, and waits for a receive */
	struct wr_queue receives;

	struct wr_queue outgoing;
	size_t first_sent;     /* bytes of the first one's frame */
	struct wr_queue reads; /* sent, and not yet answered */
	struct wr_queue held;  /* a READ past the limit, and all that was posted after it */
	uint32_t reads_open;   /* in outgoing and in reads */

	/* The peer's READs, which join outgoing. One is free while its len is 0. */
	struct pv_wr answers[STREAM_READS_MAX];
	uint32_t next_answer;

	struct mr_table regions;
};

static inline struct stream *to_stream(struct pv_ep *ep)
{
	return container_of(ep, struct stream, ep);
}

/* Whether all that was posted has been written, and every READ answered. */
static inline bool stream_is_idle(const struct stream *stream)
{
	return STAILQ_EMPTY(&stream->outgoing) && !stream->reads_open;
}

/* Sets up a zeroed stream, apart from its endpoint and its socket. */
void stream_start(struct stream *stream, const struct stream_io *io);

/* Writes a bounded amount of what was posted. */
void stream_flush(struct stream *stream);

/* For struct ep_ops. */
void stream_post(struct pv_ep *ep, struct pv_wr *wr);
int stream_reg(struct pv_ep *ep, void *addr, uint64_t len, enum pv_access access, struct pv_mr *mr,
	       struct error *err);
void stream_dereg(struct pv_ep *ep, const struct pv_mr *mr);
void stream_progress(struct pv_ep *ep);
bool stream_pending(struct pv_ep *ep);
void stream_disconnect(struct pv_ep *ep);

#endif
