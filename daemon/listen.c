// SPDX-License-Identifier: BSD-3-Clause
#include "listen.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "provider.h"

static bool has_scheme(const char *uri, const char *scheme)
{
	return !strncasecmp(uri, scheme, strlen(scheme));
}

static bool host_is(const struct listen_addr *address, const char *host, int len)
{
	return address->host_len == len && !strncasecmp(address->host, host, len);
}

static bool host_is_any(const struct listen_addr *address)
{
	return host_is(address, HOST_ANY, strlen(HOST_ANY));
}

int listen_parse(const char *uri, const char *net, struct listen_addr *out, struct error *err)
{
	struct listen_addr address = { .uri = uri, .verbs = has_scheme(uri, VERBS_SCHEME) };
	int rc = pv_uri_check(uri, &address.local, err);

	if (rc)
		return rc;
	if (address.verbs || has_scheme(uri, TCP_SCHEME)) {
		const char *host = strchr(uri, ':') + strlen("://");
		const char *end = *host == '[' ? strchr(host, ']') + 1 : host + strcspn(host, ":/");

		address.host = host;
		address.host_len = end - host;
		address.port = *end == ':' ? strtol(end + 1, NULL, 10) : PV_DEFAULT_PORT;
		address.net = host_is_any(&address) ? net : NULL;
	}
	*out = address;
	return 0;
}

/* Whether @a takes its port on every address that @b could have. */
static bool covers(const struct listen_addr *a, const struct listen_addr *b)
{
	return host_is_any(a) && !a->net && *b->host != '[';
}

bool listen_clash(const struct listen_addr *a, const struct listen_addr *b)
{
	if (!a->host || !b->host)
		return !a->host && !b->host &&
		       same_path(strchr(a->uri, ':') + 1, strchr(b->uri, ':') + 1);
	if (a->verbs != b->verbs || a->port != b->port)
		return false;
	if (a->net && b->net)
		return !strcmp(a->net, b->net);
	return covers(a, b) || covers(b, a) || host_is(a, b->host, b->host_len);
}

/* For verbs, "net" may name the RDMA device as well as its network interface. */
static bool belongs(const struct ifaddrs *one, const struct listen_addr *address)
{
	return !strcmp(one->ifa_name, address->net) ||
	       (address->verbs && pv_device_has(address->net, one->ifa_addr));
}

int listen_resolve(const struct listen_addr *address, char uri[URI_SIZE], struct error *err)
{
	char host[INET_ADDRSTRLEN] = "";
	struct ifaddrs *all;

	if (!address->net) {
		snprintf(uri, URI_SIZE, "%s", address->uri);
		return 0;
	}
	if (getifaddrs(&all))
		return failure(err, -errno, "cannot list the network devices: %m");
	for (const struct ifaddrs *one = all; one && !*host; one = one->ifa_next) {
		const struct sockaddr_in *ip = (const void *)one->ifa_addr;

		if (ip && ip->sin_family == AF_INET && belongs(one, address))
			inet_ntop(AF_INET, &ip->sin_addr, host, sizeof(host));
	}
	freeifaddrs(all);
	if (!*host)
		return failure(
			err, -ENODEV,
			"no %s device named '%s' has an IPv4 address; correct \"net\", or give \"addr\"",
			address->verbs ? "RDMA or network" : "network", address->net);
	snprintf(uri, URI_SIZE, "%s%s:%d", address->verbs ? VERBS_SCHEME : TCP_SCHEME, host,
		 address->port);
	return 0;
}

static const char *next_component(const char *path)
{
	while (*path == '/' || (*path == '.' && (path[1] == '/' || !path[1])))
		path++;
	return path;
}

bool same_path(const char *a, const char *b)
{
	size_t len;

	if ((*a == '/') != (*b == '/'))
		return false;
	do {
		a = next_component(a);
		b = next_component(b);
		len = strcspn(a, "/");
		if (len != strcspn(b, "/") || strncmp(a, b, len))
			return false;
		a += len;
		b += len;
	} while (len);
	return true;
}
