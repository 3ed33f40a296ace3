/* SPDX-License-Identifier: BSD-3-Clause */
/* The URIs on which shards listen. */
#ifndef DAEMON_LISTEN_H
#define DAEMON_LISTEN_H

#include <netdb.h>

#include "base/base.h"
#include "base/error.h"

#define URI_SIZE     (NI_MAXHOST + 32)
#define HOST_ANY     "0.0.0.0"
#define VERBS_SCHEME "verbs://"
#define TCP_SCHEME   "tcp://"

struct listen_addr {
	const char *uri;
	const char *net;  /* if set, the host is HOST_ANY and stands for this device's address */
	const char *host; /* within uri; NULL for shm */
	int host_len;
	int port;
	bool verbs;
	bool local; /* certainly confined to this host */
};

/* Asks neither the network nor a resolver. @uri and @net, which may be NULL, are kept. */
int listen_parse(const char *uri, const char *net, struct listen_addr *out, struct error *err);

/* Whether the two certainly cannot both be listened on. */
bool listen_clash(const struct listen_addr *a, const struct listen_addr *b);

/* The URI to listen on: the same, but with a device's address in place of HOST_ANY. */
int listen_resolve(const struct listen_addr *address, char uri[URI_SIZE], struct error *err);

/* Whether two paths differ only in repeated or final slashes and in "./". */
bool same_path(const char *a, const char *b);

#endif
