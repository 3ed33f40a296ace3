// SPDX-License-Identifier: BSD-3-Clause
#include "sock.h"

#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define ACCEPTS_MAX	16U /* in one go */
#define ACCEPT_RETRY_NS (100 * NS_PER_MS)

union fd_message {
	char space[CMSG_SPACE(sizeof(int))];
	struct cmsghdr header;
};

/*
 * Listeners are edge-triggered, so that one which cannot accept (for want of
 * descriptors, say) does not keep the queue awake. It is tried again by the clock.
 */
static void accept_some(struct watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	struct pv_cq *cq = listener->cq;
	uint64_t delay_ns = 0, retry_ns;

	for (unsigned int i = 0; i < ACCEPTS_MAX && !delay_ns; i++) {
		int fd = accept4(watch->fd, NULL, NULL, SOCK_FLAGS);

		if (fd >= 0)
			listener->admit(cq, fd);
		else if (errno == EAGAIN)
			return;
		else if (errno != ECONNABORTED)
			delay_ns = ACCEPT_RETRY_NS;
	}
	retry_ns = monotonic_ns() + delay_ns;
	if (!cq->accept_retry_ns || retry_ns < cq->accept_retry_ns)
		cq->accept_retry_ns = retry_ns;
}

void listener_retry_all(struct pv_cq *cq)
{
	struct listener *listener;

	cq->accept_retry_ns = 0;
	LIST_FOREACH(listener, &cq->listeners, link)
		accept_some(&listener->watch, EPOLLIN);
}

int listener_start(struct pv_cq *cq, struct listener *listener, int fd)
{
	int rc;

	listener->cq = cq;
	listener->watch = (struct watch){ .fd = fd, .handle = accept_some };
	LIST_INSERT_HEAD(&cq->listeners, listener, link);
	rc = listen(fd, SOMAXCONN) ? -errno : cq_watch(cq, &listener->watch, EPOLLIN | EPOLLET);
	if (rc)
		listener_stop_newest(cq);
	return rc;
}

void listener_free_newest(struct pv_cq *cq)
{
	struct listener *listener = LIST_FIRST(&cq->listeners);

	LIST_REMOVE(listener, link);
	close(listener->watch.fd);
	free(listener);
}

void listener_stop_newest(struct pv_cq *cq)
{
	struct listener *listener = LIST_FIRST(&cq->listeners);

	if (listener->withdraw)
		listener->withdraw(listener);
	/* close() would do neither while a forked child holds a copy. */
	cq_unwatch(cq, &listener->watch);
	shutdown(listener->watch.fd, SHUT_RDWR);
	listener_free_newest(cq);
}

int sock_timeout_ms(uint64_t deadline_ns)
{
	uint64_t now_ns;

	if (!deadline_ns)
		return -1;
	now_ns = monotonic_ns();
	if (now_ns >= deadline_ns)
		return 0;
	return (int)MIN((deadline_ns - now_ns - 1) / NS_PER_MS + 1, INT_MAX);
}

int sock_wait(int fd, short events, uint64_t deadline_ns)
{
	struct pollfd wanted = { .fd = fd, .events = events };
	int count;

	do
		count = poll(&wanted, 1, sock_timeout_ms(deadline_ns));
	while (count < 0 && errno == EINTR);
	if (count < 0)
		return -errno;
	return count ? 0 : -ETIMEDOUT;
}

int sock_send(int fd, const void *bytes, size_t len, int passed)
{
	struct iovec iov = { (void *)bytes, len };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_message control = { 0 };

	if (passed >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(passed));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &passed, sizeof(passed));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)len ? 0 : -ECONNRESET;
}

int sock_greet(int fd, const struct greeting *greeting, int passed)
{
	return sock_send(fd, greeting, sizeof(*greeting), passed);
}

ssize_t sock_receive(int fd, void *buf, size_t len, int *passed)
{
	struct iovec iov = { buf, len };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_message control = { 0 };
	bool wanted = passed && *passed < 0;
	ssize_t got;

	if (wanted) {
		message.msg_control = &control;
		message.msg_controllen = CMSG_LEN(sizeof(int));
	}
	got = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
	if (got < 0)
		return -errno;
	if (wanted && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(passed, CMSG_DATA(&control.header), sizeof(*passed));
	else if (wanted && (message.msg_flags & MSG_CTRUNC))
		return -EMFILE;
	return got;
}

static int await_greeting(int fd, const struct greeting *ours, uint64_t deadline_ns, int *passed)
{
	struct greeting theirs = { 0 };
	size_t seen = 0;

	while (seen < sizeof(theirs)) {
		ssize_t got = sock_wait(fd, POLLIN, deadline_ns);

		if (!got)
			got = sock_receive(fd, (char *)&theirs + seen, sizeof(theirs) - seen,
					   passed);
		if (got == -EAGAIN)
			continue;
		if (got <= 0)
			return got ? (int)got : -ECONNRESET;
		seen += (size_t)got;
		if (memcmp(theirs.magic, ours->magic, MIN(seen, sizeof(ours->magic))) != 0)
			return -EPROTO;
	}
	if (theirs.version == ours->version && theirs.demands_tls == 1)
		return -ENOKEY;
	return memcmp(&theirs, ours, sizeof(theirs)) ? -EPROTONOSUPPORT : 0;
}

int sock_handshake(int fd, const struct greeting *greeting, uint64_t deadline_ns, int *passed)
{
	int rc;

	if (passed)
		*passed = -1;
	/* If this fails, the server has hung up; what it said first tells why. */
	sock_greet(fd, greeting, -1);
	rc = await_greeting(fd, greeting, deadline_ns, passed);
	if (!passed)
		return rc;
	if (*passed < 0)
		return rc ?: -EPROTO;
	if (rc)
		close(*passed);
	return rc;
}

ssize_t sock_check_greeting(const struct greeting *greeting, uint32_t *seen, const void *data,
			    size_t len)
{
	len = MIN(len, sizeof(*greeting) - *seen);
	if (memcmp((const char *)greeting + *seen, data, len) != 0)
		return -EPROTO;
	*seen += (uint32_t)len;
	return (ssize_t)len;
}

const char *sock_cure(int rc)
{
	switch (rc) {
	case -EMFILE:
		return "; raise the limit with ulimit -n";
	case -EADDRINUSE:
		return "; stop the program that listens there, or choose another address";
	case -EADDRNOTAVAIL:
		return "; is that an address of this host?";
	case -ENOENT:
		return "; create its directory first";
	default:
		return "";
	}
}

int sock_listen_failure(const struct address *address, int rc, struct error *err)
{
	return failure(err, rc, "cannot listen on %s: %s%s", address->uri, strerror(-rc),
		       sock_cure(rc));
}

int sock_connect_failure(const struct address *address, int rc, struct error *err)
{
	const char *why = strerror(-rc), *cure = "";

	switch (rc) {
	case -ENOENT:
	case -ENOTDIR:
	case -ECONNREFUSED:
		rc = -ECONNREFUSED;
		why = "nothing listens there; is pmkvd running?";
		break;
	case -ECONNRESET:
		rc = -ECONNREFUSED;
		why = "the server hung up at once; is it pmkvd, and has it room for another client?";
		break;
	case -ETIMEDOUT:
		why = "no answer in time; is pmkvd running there, and neither stopped nor full?";
		break;
	case -EPROTO:
		why = "what answers there is not pmkvd; check the address";
		break;
	case -EPROTONOSUPPORT:
		why = "the daemon speaks another version of the transport; upgrade the older side";
		break;
	case -ENOKEY:
		why = "the daemon demands TLS; name your credentials in PMKV_CREDENTIALS";
		break;
	case -ENOTSUP:
		rc = -EKEYREJECTED;
		why = "the daemon speaks plain text, and credentials demand TLS; start pmkvd with --access, or connect without them";
		break;
	case -EACCES:
		cure = "; run as the daemon's user, or have it grant you access";
		break;
	default:
		cure = sock_cure(rc);
	}
	return failure(err, rc, "cannot connect to %s: %s%s", address->uri, why, cure);
}
