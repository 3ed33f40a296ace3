// SPDX-License-Identifier: BSD-3-Clause
/* A host's name, and its several addresses. */
#include <stdio.h>
#include <string.h>

#include "sock.h"

int sock_resolve(const struct address *address, struct addrinfo **list, struct error *err)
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

bool sock_is_loopback(const struct addrinfo *info)
{
	const struct sockaddr_in6 *ipv6 = (const void *)info->ai_addr;
	const struct sockaddr_in *ipv4 = (const void *)info->ai_addr;

	if (info->ai_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&ipv6->sin6_addr);
	return ntohl(ipv4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

void sock_locate(const struct sockaddr *address, struct pv_peer *peer)
{
	getnameinfo(address, sizeof(struct sockaddr_in6), peer->place, sizeof(peer->place), NULL, 0,
		    NI_NUMERICHOST);
}

int sock_listen_all(struct pv_cq *cq, const struct addrinfo *list,
		    int (*listen_one)(struct pv_cq *cq, const struct addrinfo *info),
		    void (*stop_newest)(struct pv_cq *cq))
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
				stop_newest(cq);
			return rc;
		}
	}
	return started ? 0 : rc;
}

uint64_t sock_share_time(const struct addrinfo *info, uint64_t deadline_ns)
{
	uint64_t now_ns = monotonic_ns();

	if (info->ai_next && deadline_ns > now_ns)
		return deadline_ns - (deadline_ns - now_ns) / 2;
	return deadline_ns;
}
