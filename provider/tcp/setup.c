// SPDX-License-Identifier: BSD-3-Clause
/* From a host's name to listening or connected TCP sockets. */
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "tcp/tcp.h"

static bool all_loopback(const struct addrinfo *list)
{
	while (list && sock_is_loopback(list))
		list = list->ai_next;
	return !list;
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

static int tcp_listen(struct pv_cq *cq, const struct address *address, bool remote,
		      struct error *err)
{
	struct addrinfo *list;
	int rc = sock_resolve(address, &list, err);

	if (rc)
		return rc;
	if (remote || all_loopback(list)) {
		rc = sock_listen_all(cq, list, listen_one, listener_stop_newest);
		if (rc)
			sock_listen_failure(address, rc, err);
	} else {
		rc = failure(
			err, -EACCES,
			"will not listen on %s: other hosts could read and change every pool; use a loopback address, give --access, or pass --insecure",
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
	int rc;

	if (fd < 0)
		return -errno;
	rc = await_connection(fd, info, sock_share_time(info, deadline_ns));
	if (rc)
		close(fd);
	return rc ?: fd;
}

/* Takes @fd. */
static int join(struct pv_cq *cq, const struct address *address, int fd, uint64_t deadline_ns,
		struct pv_ep **out, struct error *err)
{
	const struct pv_tls *opts = cq->dial_tls;
	const char *reason = NULL;
	struct tls *tls = NULL;
	SSL_CTX *context;
	int rc = opts ? tls_context(opts, false, &context, err) : 0;

	if (opts && !rc) {
		tls = tls_new(context, fd, opts->server_name ?: address->host);
		SSL_CTX_free(context);
		rc = tls ? 0 : failure(err, -ENOMEM, "out of memory");
	}
	if (rc) {
		close(fd);
		return rc;
	}
	rc = tcp_join(cq, fd, tls, deadline_ns, out, &reason);
	if (!reason)
		return rc ? sock_connect_failure(address, rc, err) : 0;
	return failure(
		err, rc, "cannot connect to %s: TLS: %s; %s", address->uri, reason,
		opts && opts->ca_path
			? "each side's certificate must be from the other's ca_path, and the daemon's must name this host"
			: "the daemon does not know this principal and secret, so get new credentials from pmkvadm access add");
}

static int tcp_connect(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
		       struct pv_ep **out, struct error *err)
{
	struct addrinfo *list;
	int rc = sock_resolve(address, &list, err);

	if (rc)
		return rc;
	for (const struct addrinfo *info = list; info; info = info->ai_next) {
		int fd = dial(info, deadline_ns);

		if (fd >= 0) {
			freeaddrinfo(list);
			return join(cq, address, fd, deadline_ns, out, err);
		}
		/* A refusal says more than that this host lacks IPv6. */
		if (rc != -ECONNREFUSED)
			rc = fd;
	}
	freeaddrinfo(list);
	return sock_connect_failure(address, rc, err);
}

const struct scheme tcp_scheme = {
	.prefix = "tcp://",
	.parse = address_parse_host,
	.listen = tcp_listen,
	.connect = tcp_connect,
};
