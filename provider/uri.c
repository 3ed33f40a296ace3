// SPDX-License-Identifier: BSD-3-Clause
/* From a URI to the provider that serves it. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

#define DIGITS	   "0123456789"
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_" DIGITS

#define DAEMON_FORMS "a daemon's address is shm:SOCKET, tcp://HOST:PORT or verbs://HOST:PORT"
#define CLIENT_FORMS DAEMON_FORMS "; file:DIR needs no daemon"

static const struct scheme *const schemes[] = { &shm_scheme, &tcp_scheme, &verbs_scheme };

static int bad_address(const struct address *address, const char *why, struct error *err)
{
	return failure(err, -EINVAL, "bad address \"%.300s\": %s", address->uri, why);
}

/* These two return the length of the host in @text, or 0 if there is none. */
static size_t parse_ipv6(const char *text, struct address *address)
{
	size_t len = strcspn(++text, "]");
	size_t zone = strcspn(text, "%]");
	struct in6_addr ip;

	if (!text[len] || len >= sizeof(address->host))
		return 0;
	memcpy(address->host, text, zone);
	if (inet_pton(AF_INET6, address->host, &ip) != 1)
		return 0;
	memcpy(address->host, text, len);
	address->local = IN6_IS_ADDR_LOOPBACK(&ip);
	return len + 2;
}

static size_t parse_name(const char *text, struct address *address)
{
	size_t len = strspn(text, NAME_CHARS);
	struct in_addr ip;

	if (len >= sizeof(address->host))
		return 0;
	memcpy(address->host, text, len);
	if (inet_pton(AF_INET, address->host, &ip) == 1)
		address->local = ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	else
		address->local = !strcasecmp(address->host, "localhost");
	return len;
}

int address_parse_host(const char *rest, struct address *address, struct error *err)
{
	size_t len = *rest == '[' ? parse_ipv6(rest, address) : parse_name(rest, address);
	unsigned long port = PV_DEFAULT_PORT;

	if (*rest != '[' && strchr(rest, ':') != strrchr(rest, ':'))
		return bad_address(address, "an IPv6 address goes in brackets, as in [::1]:11911",
				   err);
	if (!len)
		return bad_address(address, "expected a host name, an IPv4 address or [IPv6]", err);
	rest += len;
	if (*rest == ':') {
		len = strspn(++rest, DIGITS);
		port = len ? strtoul(rest, NULL, 10) : 0;
		rest += len;
	}
	if (port < 1 || port > UINT16_MAX)
		return bad_address(address, "the port must be a number from 1 to 65535", err);
	if (*rest && strcmp(rest, "/") != 0)
		return bad_address(address, "expected HOST or HOST:PORT, and nothing after it",
				   err);
	address->port = (uint16_t)port;
	return 0;
}

/* @forms is the advice for an unknown scheme. */
static int parse(const char *uri, const char *forms, struct address *address, struct error *err)
{
	*address = (struct address){ .uri = uri };
	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
		size_t len = strlen(schemes[i]->prefix);

		if (!strncasecmp(uri, schemes[i]->prefix, len)) {
			address->scheme = schemes[i];
			return schemes[i]->parse(uri + len, address, err);
		}
	}
	bad_address(address, forms, err);
	return -EINVAL;
}

int pv_uri_check(const char *uri, bool *local, struct error *err)
{
	struct address address;
	int rc = parse(uri, DAEMON_FORMS, &address, err);

	/* An RDMA device serves its fabric, whichever address it was found by. */
	if (!rc)
		*local = address.local && address.scheme != &verbs_scheme;
	return rc;
}

int pv_listen(struct pv_cq *cq, const char *uri, bool remote, struct error *err)
{
	struct address address;
	int rc = parse(uri, DAEMON_FORMS, &address, err);

	return rc ?: address.scheme->listen(cq, &address, remote, err);
}

int pv_connect(struct pv_cq *cq, const char *uri, uint32_t timeout_ms, void *context,
	       struct pv_ep **out, struct error *err)
{
	uint64_t deadline_ns = timeout_ms ? monotonic_ns() + timeout_ms * NS_PER_MS : 0;
	struct address address;
	int rc = parse(uri, CLIENT_FORMS, &address, err);

	if (!rc)
		rc = address.scheme->connect(cq, &address, deadline_ns, out, err);
	if (!rc)
		(*out)->context = context;
	return rc;
}
