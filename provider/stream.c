// SPDX-License-Identifier: BSD-3-Clause
#include "stream.h"

#include <sys/socket.h>

#define SLICE_BYTES (256 * KIB) /* for each direction in one poll */
#define GATHER_MAX  128U	/* frames in one write */

/* The opcode of the requests in stream->answers. */
#define OPCODE_ANSWER (PV_WRITE + 1)

static const uint32_t frame_types[] = {
	[PV_SEND] = FRAME_SEND,
	[PV_READ] = FRAME_READ,
	[PV_WRITE] = FRAME_WRITE,
	[OPCODE_ANSWER] = FRAME_DATA,
};

static uint32_t header_bytes(uint32_t type)
{
	return type == FRAME_WRITE || type == FRAME_READ ? sizeof(struct frame) : FRAME_SHORT_BYTES;
}

static size_t body_bytes(const struct pv_wr *wr)
{
	return wr->opcode == PV_READ ? 0 : wr->len;
}

static struct pv_wr *take_first(struct wr_queue *queue)
{
	struct pv_wr *wr = STAILQ_FIRST(queue);

	STAILQ_REMOVE_HEAD(queue, link);
	return wr;
}

void stream_start(struct stream *stream, const struct stream_io *io)
{
	stream->io = io;
	STAILQ_INIT(&stream->receives);
	STAILQ_INIT(&stream->outgoing);
	STAILQ_INIT(&stream->reads);
	STAILQ_INIT(&stream->held);
}

/* The next bytes to write. */
struct gather {
	size_t skip; /* bytes that were written before */
	size_t room;
	size_t count;
	struct iovec iov[2 * GATHER_MAX];
	struct frame frames[GATHER_MAX];
};

static void gather_bytes(struct gather *gather, void *addr, size_t len)
{
	size_t skip = MIN(gather->skip, len);

	gather->skip -= skip;
	len = MIN(len - skip, gather->room);
	gather->room -= len;
	if (len)
		gather->iov[gather->count++] = (struct iovec){ (char *)addr + skip, len };
}

static ssize_t write_some(struct stream *stream, size_t limit)
{
	struct pv_wr *wr = STAILQ_FIRST(&stream->outgoing);
	struct gather gather;

	gather.skip = stream->first_sent;
	gather.room = limit;
	gather.count = 0;
	for (size_t i = 0; wr && gather.room && i < GATHER_MAX; i++, wr = STAILQ_NEXT(wr, link)) {
		struct frame *frame = &gather.frames[i];

		*frame = (struct frame){ frame_types[wr->opcode], wr->len, wr->remote_key,
					 wr->remote_addr };
		gather_bytes(&gather, frame, header_bytes(frame->type));
		gather_bytes(&gather, wr->addr, body_bytes(wr));
	}
	return stream->io->write(stream, gather.iov, gather.count, limit - gather.room);
}

static void retire_written(struct stream *stream, size_t written)
{
	stream->first_sent += written;
	while (stream->first_sent) {
		struct pv_wr *wr = STAILQ_FIRST(&stream->outgoing);
		size_t size = header_bytes(frame_types[wr->opcode]) + body_bytes(wr);

		if (stream->first_sent < size)
			return;
		stream->first_sent -= size;
		take_first(&stream->outgoing);
		if (wr->opcode == PV_READ)
			STAILQ_INSERT_TAIL(&stream->reads, wr, link);
		else if (wr->opcode == OPCODE_ANSWER)
			wr->len = 0;
		else
			ep_complete(&stream->ep, wr);
	}
}

static bool can_write(struct stream *stream)
{
	return !STAILQ_EMPTY(&stream->outgoing) && !stream->hung_up && stream->io->writable(stream);
}

void stream_flush(struct stream *stream)
{
	size_t budget = SLICE_BYTES;

	while (budget && can_write(stream)) {
		ssize_t written = write_some(stream, budget);

		if (written < 0)
			ep_fail(&stream->ep, (int)written);
		if (written <= 0)
			return;
		budget -= (size_t)written;
		retire_written(stream, (size_t)written);
		ep_moved(&stream->ep);
	}
}

static void release_held(struct stream *stream)
{
	struct pv_wr *wr;

	while ((wr = STAILQ_FIRST(&stream->held))) {
		if (wr->opcode == PV_READ) {
			if (stream->reads_open == STREAM_READS_MAX)
				return;
			stream->reads_open++;
		}
		take_first(&stream->held);
		STAILQ_INSERT_TAIL(&stream->outgoing, wr, link);
	}
}

void stream_post(struct pv_ep *ep, struct pv_wr *wr)
{
	struct stream *stream = to_stream(ep);

	if (wr->opcode == PV_RECV) {
		STAILQ_INSERT_TAIL(&stream->receives, wr, link);
		if (!stream->stalled)
			return;
	} else {
		STAILQ_INSERT_TAIL(&stream->held, wr, link);
		release_held(stream);
	}
	ep_activate(ep);
}

/* Fails with -EACCES, and tells the peer why if that can be done without waiting. */
static void refuse(struct stream *stream)
{
	struct frame frame = { .type = FRAME_REFUSED };
	struct iovec iov = { &frame, FRAME_SHORT_BYTES };

	if (!stream->first_sent && stream->io->writable(stream))
		stream->io->write(stream, &iov, 1, iov.iov_len);
	ep_fail(&stream->ep, -EACCES);
}

static int begin_message(struct stream *stream)
{
	struct pv_wr *wr = STAILQ_FIRST(&stream->receives);

	stream->stalled = !wr;
	if (!wr)
		return 0;
	if (stream->frame.len > wr->len)
		return -EPROTO;
	stream->body = wr->addr;
	stream->body_left = stream->frame.len;
	return 0;
}

static int begin_data(struct stream *stream)
{
	struct pv_wr *wr = STAILQ_FIRST(&stream->reads);

	if (!wr || stream->frame.len != wr->len)
		return -EPROTO;
	stream->body = wr->addr;
	stream->body_left = wr->len;
	return 0;
}

static void *find_range(struct stream *stream, enum pv_access access)
{
	const struct frame *frame = &stream->frame;
	void *addr = mr_table_find(&stream->regions, frame->key, frame->addr, frame->len, access);

	if (!addr)
		refuse(stream);
	return addr;
}

static int begin_write(struct stream *stream)
{
	stream->body = find_range(stream, PV_REMOTE_WRITE);
	if (!stream->body)
		return -EACCES;
	stream->body_left = stream->frame.len;
	return 0;
}

static int answer_read(struct stream *stream)
{
	struct pv_wr *answer = &stream->answers[stream->next_answer++ % STREAM_READS_MAX];

	if (answer->len)
		return -EPROTO;
	answer->addr = find_range(stream, PV_REMOTE_READ);
	if (!answer->addr)
		return -EACCES;
	answer->opcode = OPCODE_ANSWER;
	answer->len = stream->frame.len;
	answer->remote_key = stream->frame.key;
	STAILQ_INSERT_TAIL(&stream->outgoing, answer, link);
	stream->header_seen = 0;
	return 0;
}

/* Acts on a whole header, which is this process's own copy. */
static int begin_frame(struct stream *stream)
{
	if (stream->frame.type == FRAME_REFUSED)
		return -EACCES;
	if (!stream->frame.len)
		return -EPROTO;
	switch (stream->frame.type) {
	case FRAME_SEND:
		return begin_message(stream);
	case FRAME_WRITE:
		return begin_write(stream);
	case FRAME_READ:
		return answer_read(stream);
	case FRAME_DATA:
		return begin_data(stream);
	default:
		return -EPROTO;
	}
}

static void end_frame(struct stream *stream)
{
	stream->header_seen = 0;
	if (stream->frame.type == FRAME_SEND) {
		struct pv_wr *wr = take_first(&stream->receives);

		wr->received = stream->frame.len;
		ep_complete(&stream->ep, wr);
	} else if (stream->frame.type == FRAME_DATA) {
		ep_complete(&stream->ep, take_first(&stream->reads));
		stream->reads_open--;
		release_held(stream);
	}
}

static ssize_t read_header(struct stream *stream)
{
	uint32_t seen = stream->header_seen;
	size_t wanted = seen < FRAME_SHORT_BYTES ? FRAME_SHORT_BYTES : sizeof(struct frame);
	ssize_t got = stream->io->read(stream, (char *)&stream->frame + seen, wanted - seen);

	if (got <= 0)
		return got;
	stream->header_seen += (uint32_t)got;
	if (stream->header_seen < header_bytes(stream->frame.type))
		return got;
	return begin_frame(stream) ?: got;
}

static ssize_t read_body(struct stream *stream, size_t limit)
{
	ssize_t got = stream->io->read(stream, stream->body, MIN(stream->body_left, limit));

	if (got <= 0)
		return got;
	stream->body += got;
	stream->body_left -= (uint32_t)got;
	if (!stream->body_left)
		end_frame(stream);
	return got;
}

static int read_frames(struct stream *stream)
{
	size_t total = 0;
	int rc = stream->stalled ? begin_message(stream) : 0;

	if (rc)
		return rc;
	while (!stream->stalled) {
		ssize_t got = stream->body_left ? read_body(stream, SLICE_BYTES - total)
						: read_header(stream);

		if (got <= 0)
			return got || !stream->hung_up ? (int)got : -ECONNRESET;
		ep_moved(&stream->ep);
		total += (size_t)got;
		if (total >= SLICE_BYTES)
			return 0;
	}
	/* An owner with completions yet to see may post the receive that is missing. */
	return stream->hung_up && STAILQ_EMPTY(&stream->ep.done) ? -ECONNRESET : 0;
}

void stream_progress(struct pv_ep *ep)
{
	struct stream *stream = to_stream(ep);
	int rc = read_frames(stream);

	if (rc)
		ep_fail(ep, rc);
	else if (!STAILQ_EMPTY(&stream->outgoing))
		stream_flush(stream);
}

bool stream_pending(struct pv_ep *ep)
{
	struct stream *stream = to_stream(ep);

	if (stream->stalled ? !STAILQ_EMPTY(&stream->receives) : stream->io->readable(stream))
		return true;
	return stream->hung_up || can_write(stream);
}

int stream_reg(struct pv_ep *ep, void *addr, uint64_t len, enum pv_access access, struct pv_mr *mr,
	       struct error *err)
{
	return mr_table_add(&to_stream(ep)->regions, addr, len, access, mr, err);
}

static bool in_transfer(const struct stream *stream, uint64_t key)
{
	for (size_t i = 0; i < STREAM_READS_MAX; i++) {
		if (stream->answers[i].len && stream->answers[i].remote_key == key)
			return true;
	}
	return stream->body_left && stream->frame.type == FRAME_WRITE && stream->frame.key == key;
}

void stream_dereg(struct pv_ep *ep, const struct pv_mr *mr)
{
	struct stream *stream = to_stream(ep);

	mr_table_remove(&stream->regions, mr->remote_key);
	if (!ep->status && in_transfer(stream, mr->remote_key))
		refuse(stream);
}

void stream_disconnect(struct pv_ep *ep)
{
	struct stream *stream = to_stream(ep);

	/* close() would do neither while a forked child holds a copy. */
	cq_unwatch(ep->cq, &stream->socket);
	shutdown(stream->socket.fd, SHUT_RDWR);
}
