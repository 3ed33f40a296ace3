// SPDX-License-Identifier: BSD-3-Clause
#include "shm/shm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/shared.h"
#include "stream.h"

#define FD_READS_MAX 16U

/* The version covers the frames and struct shm_layout. */
static const struct greeting greeting = { .magic = "pmkv-shm", .version = 1 };

struct shm_ep {
	struct ring_writer writer;
	struct ring_reader reader;
	_Atomic uint32_t *our_wake;
	_Atomic uint32_t *peer_wake;
	uint32_t news; /* enum shm_wake: what the peer may be sleeping through */
	bool dozed;
	uint32_t greeting_seen;
	uint32_t fd_count;
	int fds[PV_FDS_MAX];  /* received and not yet taken, the oldest first; or -errno */
	struct shared shared; /* a struct shm_layout */
	struct stream stream;
};

static struct shm_ep *to_shm(struct stream *stream)
{
	return container_of(stream, struct shm_ep, stream);
}

static ssize_t shm_write(struct stream *stream, const struct iovec *iov, size_t count, size_t len)
{
	struct shm_ep *shm = to_shm(stream);

	shm->news |= SHM_WAKE_DATA;
	return shm_ring_write(&shm->writer, iov, len);
}

static ssize_t shm_read(struct stream *stream, void *buf, size_t len)
{
	return shm_ring_read(&to_shm(stream)->reader, buf, len);
}

static bool shm_writable(struct stream *stream)
{
	return ring_writable(&to_shm(stream)->writer);
}

static bool shm_readable(struct stream *stream)
{
	return ring_readable(&to_shm(stream)->reader);
}

static const struct stream_io shm_io = {
	.write = shm_write,
	.read = shm_read,
	.writable = shm_writable,
	.readable = shm_readable,
};

static void tell_news(struct shm_ep *shm)
{
	uint32_t wanted;

	/*
	 * Orders our stores to the rings before the load of the peer's wish. With the
	 * fence in shm_doze(), either the peer sees the news or we see it sleeping.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	wanted = atomic_load_explicit(shm->peer_wake, memory_order_relaxed) & shm->news;
	shm->news = 0;

	/* A full socket holds doorbells enough, and a closed one is seen by epoll. */
	if (wanted && atomic_exchange_explicit(shm->peer_wake, 0, memory_order_relaxed))
		send(shm->stream.socket.fd, "", 1, MSG_NOSIGNAL);
}

static void shm_doze(struct pv_ep *ep)
{
	struct stream *stream = to_stream(ep);
	struct shm_ep *shm = to_shm(stream);
	uint32_t wake = stream->stalled ? 0 : SHM_WAKE_DATA;

	if (!STAILQ_EMPTY(&stream->outgoing))
		wake |= SHM_WAKE_ROOM;
	shm->dozed = true;
	atomic_store_explicit(shm->our_wake, wake, memory_order_relaxed);
	/* Orders the wish before the caller's last look at the rings; see tell_news(). */
	atomic_thread_fence(memory_order_seq_cst);
}

static void shm_progress(struct pv_ep *ep)
{
	struct shm_ep *shm = to_shm(to_stream(ep));
	uint64_t told = shm->reader.told;

	if (unlikely(shm->dozed)) {
		shm->dozed = false;
		atomic_store_explicit(shm->our_wake, 0, memory_order_relaxed);
	}
	stream_progress(ep);
	if (shm->reader.told != told)
		shm->news |= SHM_WAKE_ROOM;
	if (shm->news)
		tell_news(shm);
}

static bool shm_pending(struct pv_ep *ep)
{
	return to_shm(to_stream(ep))->news || stream_pending(ep);
}

/* A peer that polls sees the request at once. The costly fence waits, to serve a whole batch. */
static void shm_post(struct pv_ep *ep, struct pv_wr *wr)
{
	struct stream *stream = to_stream(ep);

	stream_post(ep, wr);
	if (STAILQ_FIRST(&stream->outgoing) == wr && ep->accepted)
		stream_flush(stream);
}

static void fd_keep(struct shm_ep *shm, int fd)
{
	if (shm->fd_count < PV_FDS_MAX) {
		shm->fds[shm->fd_count++] = fd;
		return;
	}
	if (fd >= 0)
		close(fd);
	ep_fail(&shm->stream.ep, -EPROTO);
}

/*
 * After the greeting, the socket carries only zero bytes: each is a doorbell, and
 * may bring a descriptor. Returns whether there may be more.
 */
static bool socket_read(struct shm_ep *shm)
{
	static const char bells[64];
	struct stream *stream = &shm->stream;
	char bytes[sizeof(bells)];
	int fd = -1;
	ssize_t got = sock_receive(stream->socket.fd, bytes, sizeof(bytes), &fd);
	ssize_t used;

	if (fd >= 0 || got == -EMFILE)
		fd_keep(shm, fd >= 0 ? fd : -EMFILE);
	if (got <= 0) {
		if (got != -EAGAIN && got != -EMFILE)
			stream->hung_up = true;
		return false;
	}
	used = sock_check_greeting(&greeting, &shm->greeting_seen, bytes, (size_t)got);
	if (used < 0 || memcmp(bytes + used, bells, (size_t)(got - used)) != 0)
		ep_fail(&stream->ep, -EPROTO);
	return !stream->ep.status;
}

static void socket_event(struct watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, socket);

	ep_activate(&stream->ep);
	socket_read(to_shm(stream));
}

static int shm_send_fd(struct pv_ep *ep, int fd)
{
	return sock_send(to_stream(ep)->socket.fd, "", 1, fd);
}

static int shm_take_fd(struct pv_ep *ep)
{
	struct shm_ep *shm = to_shm(to_stream(ep));
	int fd;

	/* It was sent before the message that speaks of it, so only doorbells can lie ahead. */
	for (uint32_t i = 0; i < FD_READS_MAX && !shm->fd_count && socket_read(shm); i++)
		;
	ep_activate(ep);
	if (!shm->fd_count)
		return -EBADF;
	fd = shm->fds[0];
	memmove(shm->fds, shm->fds + 1, --shm->fd_count * sizeof(*shm->fds));
	return fd;
}

/* Finds this side's rings in the mapping, and starts to watch the socket. */
static int attach(struct shm_ep *shm, enum shm_side side)
{
	enum shm_side peer = side == SHM_CLIENT ? SHM_SERVER : SHM_CLIENT;
	struct shm_layout *shared = shm->shared.addr;

	shm->writer.data = shared->rings[side];
	shm->writer.released = &shared->sides[peer].released;
	shm->writer.limit = RING_BYTES;
	shm->reader.data = shared->rings[peer];
	shm->reader.released = &shared->sides[side].released;
	shm->our_wake = &shared->sides[side].wake;
	shm->peer_wake = &shared->sides[peer].wake;
	return cq_watch(shm->stream.ep.cq, &shm->stream.socket, EPOLLIN);
}

static void shm_accept(struct pv_ep *ep)
{
	struct shm_ep *shm = to_shm(to_stream(ep));

	if (shared_create(&shm->shared, "pmkv-rings", sizeof(struct shm_layout), true)) {
		ep_fail(ep, -ECONNRESET);
		return;
	}
	if (attach(shm, SHM_SERVER) || sock_greet(shm->stream.socket.fd, &greeting, shm->shared.fd))
		ep_fail(ep, -ECONNRESET);
	close(shm->shared.fd);
	shm->shared.fd = -1;
}

static void shm_identify(struct pv_ep *ep, struct pv_peer *peer)
{
	struct ucred process;
	socklen_t len = sizeof(process);

	if (getsockopt(to_stream(ep)->socket.fd, SOL_SOCKET, SO_PEERCRED, &process, &len))
		return;
	peer->proof = PV_USER;
	peer->user = process.uid;
	snprintf(peer->place, sizeof(peer->place), "process %d", process.pid);
}

static void shm_destroy(struct pv_ep *ep)
{
	struct shm_ep *shm = to_shm(to_stream(ep));

	shared_free(&shm->shared);
	for (uint32_t i = 0; i < shm->fd_count; i++) {
		if (shm->fds[i] >= 0)
			close(shm->fds[i]);
	}
	close(shm->stream.socket.fd);
	free(shm);
}

static const struct ep_ops shm_ops = {
	.accept = shm_accept,
	.post = shm_post,
	.reg = stream_reg,
	.dereg = stream_dereg,
	.send_fd = shm_send_fd,
	.take_fd = shm_take_fd,
	.identify = shm_identify,
	.progress = shm_progress,
	.pending = shm_pending,
	.doze = shm_doze,
	.disconnect = stream_disconnect,
	.destroy = shm_destroy,
};

static struct shm_ep *create(struct pv_cq *cq, int fd, bool incoming)
{
	struct shm_ep *shm = calloc(1, sizeof(*shm));

	if (!shm) {
		close(fd);
		return NULL;
	}
	shm->greeting_seen = incoming ? 0 : sizeof(greeting);
	shm->stream.socket = (struct watch){ .fd = fd, .handle = socket_event };
	stream_start(&shm->stream, &shm_io);
	ep_init(&shm->stream.ep, &shm_ops, cq, incoming);
	return shm;
}

void shm_admit(struct pv_cq *cq, int fd)
{
	create(cq, fd, true);
}

int shm_join(struct pv_cq *cq, int fd, uint64_t deadline_ns, struct pv_ep **out)
{
	struct shm_ep *shm = create(cq, fd, false);
	int memfd, rc;

	if (!shm)
		return -ENOMEM;
	rc = sock_handshake(fd, &greeting, deadline_ns, &memfd);
	rc = rc ?: shared_join(&shm->shared, memfd, sizeof(struct shm_layout));
	rc = rc ?: attach(shm, SHM_CLIENT);
	if (rc)
		pv_close(&shm->stream.ep);
	else
		*out = &shm->stream.ep;
	return rc;
}

int pv_adopt(struct pv_cq *cq, int fd, void *context, struct pv_ep **out, struct error *err)
{
	struct shm_ep *shm = create(cq, fd, true);

	if (!shm)
		return failure(err, -ENOMEM, "out of memory");
	*out = &shm->stream.ep;
	(*out)->owes_connected = false;
	pv_accept(*out, context);
	return 0;
}

int pv_join(struct pv_cq *cq, int fd, uint32_t timeout_ms, struct pv_ep **out, struct error *err)
{
	int rc = shm_join(cq, fd, monotonic_ns() + timeout_ms * NS_PER_MS, out);

	return rc ? failure(err, rc, "cannot reach the parent process: %s", strerror(-rc)) : 0;
}
