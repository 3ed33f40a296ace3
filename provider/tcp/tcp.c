// SPDX-License-Identifier: BSD-3-Clause
#include "tcp/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "stream.h"

#define BUFFER_BYTES (32 * KIB) /* gathers small frames; longer bodies bypass it */
#define GATHER_BYTES KIB

/* A host that vanishes from a quiet connection is given up after 25 s. */
#define KEEPALIVE_IDLE_S     10
#define KEEPALIVE_INTERVAL_S 5
#define KEEPALIVE_PROBES     3

#define EVENTS (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET)

/* After this many transfers with no other's between, a socket is polled without epoll. */
#define LONE_TRANSFERS 32U

const struct greeting tcp_greeting = { .magic = "pmkv-tcp", .version = 1 };

/* The socket is edge-triggered, so bytes that nobody wants yet do not keep the queue awake. */
struct tcp_ep {
	bool may_read;
	bool may_write;
	uint32_t streak; /* of transfers, up to LONE_TRANSFERS */
	uint32_t greeting_seen;
	size_t start, end; /* of the unread bytes in the buffer */
	struct tls *tls;   /* or NULL */
	struct stream stream;
	char buffer[BUFFER_BYTES];
};

static struct tcp_ep *to_tcp(struct stream *stream)
{
	return container_of(stream, struct tcp_ep, stream);
}

static bool is_lone(const struct tcp_ep *tcp)
{
	return tcp->streak == LONE_TRANSFERS;
}

/* Leaves the socket to epoll again, which reports at once what is ready already. */
static void tcp_doze(struct pv_ep *ep)
{
	struct tcp_ep *tcp = to_tcp(to_stream(ep));

	if (is_lone(tcp))
		cq_rewatch(ep->cq, &tcp->stream.socket, EVENTS);
	tcp->streak = 0;
}

/* Epoll adds a system call to each receive, and a wake-up to each of the peer's sends. */
static void note_transfer(struct tcp_ep *tcp)
{
	struct pv_cq *cq = tcp->stream.ep.cq;

	if (cq->talker != &tcp->stream.ep)
		tcp_doze(&tcp->stream.ep);
	cq->talker = &tcp->stream.ep;
	if (is_lone(tcp))
		return;
	cq_keep_hot(cq);
	if (++tcp->streak == LONE_TRANSFERS)
		cq_rewatch(cq, &tcp->stream.socket, EPOLLRDHUP | EPOLLET);
}

static void tcp_progress(struct pv_ep *ep)
{
	struct tcp_ep *tcp = to_tcp(to_stream(ep));

	if (is_lone(tcp) && ep->cq->talker != ep)
		tcp_doze(ep);
	if (is_lone(tcp)) {
		ep->cq->polled_socket = true;
		tcp->may_read = tcp->may_write = true;
		/* First, so that a receive that finds nothing does not delay it. */
		stream_flush(&tcp->stream);
	}
	if (!ep->status)
		stream_progress(ep);
}

/* For a few bytes, a copy costs less than the kernel's reading of a vector. */
static ssize_t send_all(int fd, const struct iovec *iov, size_t count, size_t len)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	char bytes[GATHER_BYTES];
	char *at = bytes;
	ssize_t sent;

	if (len > sizeof(bytes)) {
		sent = sendmsg(fd, &message, MSG_NOSIGNAL);
	} else {
		for (size_t i = 0; i < count; i++)
			at = mempcpy(at, iov[i].iov_base, iov[i].iov_len);
		sent = send(fd, bytes, len, MSG_NOSIGNAL);
	}
	return sent < 0 ? -errno : sent;
}

static ssize_t tcp_write(struct stream *stream, const struct iovec *iov, size_t count, size_t len)
{
	struct tcp_ep *tcp = to_tcp(stream);
	ssize_t sent = tcp->tls ? tls_write(tcp->tls, iov, count)
				: send_all(stream->socket.fd, iov, count, len);

	note_transfer(tcp);
	if (sent >= 0)
		return sent;
	tcp->may_write = false;
	/* After an error, what the peer sent before it is still to be read. */
	if (sent != -EAGAIN)
		stream->hung_up = true;
	return 0;
}

static size_t receive(struct tcp_ep *tcp, void *buf, size_t len)
{
	ssize_t got;

	if (!tcp->may_read && !tcp->stream.hung_up)
		return 0;
	got = recv(tcp->stream.socket.fd, buf, len, 0);
	/* A short read emptied the socket, and more bytes will bring another event. */
	tcp->may_read = got == (ssize_t)len;
	if (got > 0) {
		note_transfer(tcp);
		return (size_t)got;
	}
	if (!got || errno != EAGAIN)
		tcp->stream.hung_up = true;
	return 0;
}

static ssize_t receive_text(struct tcp_ep *tcp, void *buf, size_t len)
{
	size_t room;
	ssize_t got;
	char *at;

	if (!tcp->tls)
		return (ssize_t)receive(tcp, buf, len);
	got = tls_read(tcp->tls, buf, len);
	if (got || tls_holds_input(tcp->tls))
		return got;
	room = tls_input_room(tcp->tls, &at);
	room = receive(tcp, at, room);
	if (!room)
		return 0;
	tls_input_add(tcp->tls, room);
	return tls_read(tcp->tls, buf, len);
}

static ssize_t tcp_read(struct stream *stream, void *buf, size_t len)
{
	struct tcp_ep *tcp = to_tcp(stream);

	while (tcp->start == tcp->end) {
		ssize_t got, used;

		/* A header is read first, so this cannot skip the greeting. */
		if (len >= BUFFER_BYTES)
			return receive_text(tcp, buf, len);
		got = receive_text(tcp, tcp->buffer, BUFFER_BYTES);
		if (got <= 0)
			return got;
		tcp->start = 0;
		tcp->end = (size_t)got;
		used = sock_check_greeting(&tcp_greeting, &tcp->greeting_seen, tcp->buffer,
					   tcp->end);
		if (used < 0)
			return used;
		tcp->start = (size_t)used;
	}
	len = MIN(len, tcp->end - tcp->start);
	memcpy(buf, tcp->buffer + tcp->start, len);
	tcp->start += len;
	return (ssize_t)len;
}

static bool tcp_writable(struct stream *stream)
{
	return to_tcp(stream)->may_write;
}

static bool tcp_readable(struct stream *stream)
{
	struct tcp_ep *tcp = to_tcp(stream);

	return tcp->may_read || tcp->start != tcp->end || (tcp->tls && tls_holds_input(tcp->tls));
}

static const struct stream_io tcp_io = {
	.write = tcp_write,
	.read = tcp_read,
	.writable = tcp_writable,
	.readable = tcp_readable,
};

static void socket_event(struct watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, socket);

	if (events & EPOLLIN)
		to_tcp(stream)->may_read = true;
	if (events & EPOLLOUT)
		to_tcp(stream)->may_write = true;
	if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
		stream->hung_up = true;
	ep_activate(&stream->ep);
}

static int start(struct stream *stream)
{
	static const struct {
		int level, name, value;
	} options[] = {
		{ IPPROTO_TCP, TCP_NODELAY, 1 },
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S },
		{ IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S },
		{ IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		if (setsockopt(stream->socket.fd, options[i].level, options[i].name,
			       &options[i].value, sizeof(int)))
			return -errno;
	}
	cq_keep_hot(stream->ep.cq);
	return cq_watch(stream->ep.cq, &stream->socket, EVENTS);
}

static void tcp_accept(struct pv_ep *ep)
{
	struct iovec iov = { (void *)&tcp_greeting, sizeof(tcp_greeting) };
	struct stream *stream = to_stream(ep);

	if (start(stream) || tcp_write(stream, &iov, 1, iov.iov_len) != sizeof(tcp_greeting))
		ep_fail(ep, -ECONNRESET);
}

void tcp_locate(int fd, struct pv_peer *peer)
{
	struct sockaddr_in6 address;
	socklen_t len = sizeof(address);

	if (getpeername(fd, (struct sockaddr *)&address, &len))
		strcpy(peer->place, "an unknown address");
	else
		sock_locate((struct sockaddr *)&address, peer);
}

static void tcp_identify(struct pv_ep *ep, struct pv_peer *peer)
{
	struct tcp_ep *tcp = to_tcp(to_stream(ep));

	tcp_locate(tcp->stream.socket.fd, peer);
	if (tcp->tls)
		tls_identify(tcp->tls, peer);
}

static void tcp_destroy(struct pv_ep *ep)
{
	tls_free(to_tcp(to_stream(ep))->tls);
	close(to_stream(ep)->socket.fd);
	free(to_tcp(to_stream(ep)));
}

/* Requests wait for the next poll, so that many share a system call. */
static const struct ep_ops tcp_ops = {
	.accept = tcp_accept,
	.post = stream_post,
	.reg = stream_reg,
	.dereg = stream_dereg,
	.identify = tcp_identify,
	.progress = tcp_progress,
	.pending = stream_pending,
	.doze = tcp_doze,
	.disconnect = stream_disconnect,
	.destroy = tcp_destroy,
};

static struct tcp_ep *create(struct pv_cq *cq, int fd, struct tls *tls, bool incoming)
{
	struct tcp_ep *tcp = calloc(1, sizeof(*tcp));

	if (!tcp) {
		tls_free(tls);
		close(fd);
		return NULL;
	}
	tcp->tls = tls;
	tcp->may_write = true;
	tcp->greeting_seen = incoming ? 0 : sizeof(tcp_greeting);
	tcp->stream.socket = (struct watch){ .fd = fd, .handle = socket_event };
	stream_start(&tcp->stream, &tcp_io);
	ep_init(&tcp->stream.ep, &tcp_ops, cq, incoming);
	return tcp;
}

void tcp_admit(struct pv_cq *cq, int fd)
{
	if (cq->doorman)
		doorman_take(cq->doorman, fd);
	else
		create(cq, fd, NULL, true);
}

void tcp_adopt(struct pv_cq *cq, int fd, struct tls *tls)
{
	create(cq, fd, tls, true);
}

int tcp_join(struct pv_cq *cq, int fd, struct tls *tls, uint64_t deadline_ns, struct pv_ep **out,
	     const char **reason)
{
	/* A client leaves with a reset: a FIN would wait behind bytes that a server is not reading.
	 */
	static const struct linger reset = { .l_onoff = 1, .l_linger = 0 };
	struct tcp_ep *tcp = create(cq, fd, tls, false);
	int rc;

	if (!tcp)
		return -ENOMEM;
	rc = setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)) ? -errno : 0;
	if (!rc)
		rc = tls ? tls_join(tls, deadline_ns)
			 : sock_handshake(fd, &tcp_greeting, deadline_ns, NULL);
	if (rc == -EKEYREJECTED)
		*reason = tls_reason(tls);
	if (!rc)
		rc = start(&tcp->stream);
	if (rc)
		pv_close(&tcp->stream.ep);
	else
		*out = &tcp->stream.ep;
	return rc;
}
