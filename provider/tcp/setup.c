// SPDX-License-Identifier: BSD-3-Clause
/* From a host's name to listening or connected TCP sockets. */
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tcp/tcp.h"

static int resolve(const struct address *address, struct addrinfo **list, struct error *err)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	char port[sizeof("65535")];
	int rc;

	snprintf(port, sizeof(port), "%u", address->port);
	rc = getaddrinfo(address->host, port, &hints, list);
	if (!rc)
		return 0;
	return failure(err, -EHOSTUNREACH, "cannot find the host of %s: %s; check the name",
		       address->uri, rc == EAI_SYSTEM ? strerror(errno) : gai_strerror(rc));
}

static bool is_loopback(const struct addrinfo *info)
{
	const struct sockaddr_in6 *ipv6 = (const void *)info->ai_addr;
	const struct sockaddr_in *ipv4 = (const void *)info->ai_addr;

	if (info->ai_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&ipv6->sin6_addr);
	return ntohl(ipv4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool all_loopback(const struct addrinfo *list)
{
	while (list && is_loopback(list))
		list = list->ai_next;
	return !list;
}

/* A hosts file can give a name the same address twice. */
static bool is_repeat(const struct addrinfo *list, const struct addrinfo *info)
{
	for (; list != info; list = list->ai_next) {
		if (list->ai_addrlen == info->ai_addrlen &&
		    !memcmp(list->ai_addr, info->ai_addr, info->ai_addrlen))
			return true;
	}
	return false;
}

static bool bind_to(int fd, const struct addrinfo *info)
{
	const int on = 1;

	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)))
		return false;
	/* So that [::] and 0.0.0.0 can both be listened on, whatever the system's default. */
	if (info->ai_family == AF_INET6 &&
	    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)))
		return false;
	return !bind(fd, info->ai_addr, info->ai_addrlen);
}

static int listen_one(struct pv_cq *cq, const struct addrinfo *info)
{
	int fd = socket(info->ai_family, SOCK_STREAM | SOCK_FLAGS, 0);
	struct listener *listener;
	int rc;

	if (fd < 0)
		return -errno;
	if (!bind_to(fd, info)) {
		rc = -errno;
		close(fd);
		return rc;
	}
	listener = calloc(1, sizeof(*listener));
	if (!listener) {
		close(fd);
		return -ENOMEM;
	}
	listener->admit = tcp_admit;
	return listener_start(cq, listener, fd);
}

/* On all the addresses that this host has, or on none. */
static int listen_all(struct pv_cq *cq, const struct addrinfo *list)
{
	unsigned int started = 0;
	int rc = 0;

	for (const struct addrinfo *info = list; info; info = info->ai_next) {
		if (is_repeat(list, info))
			continue;
		rc = listen_one(cq, info);
		if (!rc) {
			started++;
		} else if (rc != -EADDRNOTAVAIL && rc != -EAFNOSUPPORT) {
			while (started--)
				listener_stop_newest(cq);
			return rc;
		}
	}
	return started ? 0 : rc;
}

static int tcp_listen(struct pv_cq *cq, const struct address *address, bool remote,
		      struct error *err)
{
	struct addrinfo *list;
	int rc = resolve(address, &list, err);

	if (rc)
		return rc;
	if (remote || all_loopback(list)) {
		rc = listen_all(cq, list);
		if (rc)
			sock_listen_failure(address, rc, err);
	} else {
		rc = failure(
			err, -EACCES,
			"will not listen on %s: other hosts could read and change every pool; use a loopback address, or pass --insecure",
			address->uri);
	}
	freeaddrinfo(list);
	return rc;
}

static int await_connection(int fd, const struct addrinfo *info, uint64_t deadline_ns)
{
	socklen_t len = sizeof(int);
	int error, rc;

	if (connect(fd, info->ai_addr, info->ai_addrlen) && errno != EINPROGRESS)
		return -errno;
	rc = sock_wait(fd, POLLOUT, deadline_ns);
	if (rc)
		return rc;
	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) ? -errno : -error;
}

/* Returns a connected socket or -errno. */
static int dial(const struct addrinfo *info, uint64_t deadline_ns)
{
	int fd = socket(info->ai_family, SOCK_STREAM | SOCK_FLAGS, 0);
	uint64_t now_ns = monotonic_ns();
	int rc;

	if (fd < 0)
		return -errno;
	/* An address that never answers leaves half of the time to those after it. */
	if (info->ai_next && deadline_ns > now_ns)
		deadline_ns -= (deadline_ns - now_ns) / 2;
	rc = await_connection(fd, info, deadline_ns);
	if (rc)
		close(fd);
	return rc ?: fd;
}

static int tcp_connect(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
		       struct pv_ep **out, struct error *err)
{
	struct addrinfo *list;
	int rc = resolve(address, &list, err);

	if (rc)
		return rc;
	for (const struct addrinfo *info = list; info; info = info->ai_next) {
		int fd = dial(info, deadline_ns);

		if (fd >= 0) {
			rc = tcp_join(cq, fd, deadline_ns, out);
			break;
		}
		/* A refusal says more than that this host lacks IPv6. */
		if (rc != -ECONNREFUSED)
			rc = fd;
	}
	freeaddrinfo(list);
	return rc ? sock_connect_failure(address, rc, err) : 0;
}

const struct scheme tcp_scheme = {
	.prefix = "tcp://",
	.parse = address_parse_host,
	.listen = tcp_listen,
	.connect = tcp_connect,
};
