/* SPDX-License-Identifier: BSD-3-Clause */
/* What the providers share about sockets and addresses: listening, greeting, and explaining
 * failures. */
#ifndef PROVIDER_SOCK_H
#define PROVIDER_SOCK_H

#include <sys/socket.h>

#include "core.h"

#define SOCK_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

/* The first bytes in each direction. */
struct greeting {
	char magic[8];
	uint32_t version;
	uint32_t demands_tls; /* 0; or 1 from a server, which then hangs up */
};
static_assert(sizeof(struct greeting) == 16, "the handshake changed");

/* Takes @listener, which came from malloc(), and the bound socket @fd, even on failure. */
int listener_start(struct pv_cq *cq, struct listener *listener, int fd);
void listener_stop_newest(struct pv_cq *cq);
void listener_free_newest(struct pv_cq *cq);
void listener_retry_all(struct pv_cq *cq);

int sock_resolve(const struct address *address, struct addrinfo **list, struct error *err);
bool sock_is_loopback(const struct addrinfo *info);

/* Gives @peer its place. */
void sock_locate(const struct sockaddr *address, struct pv_peer *peer);

/* Listens on all the addresses that this host has, or on none. */
int sock_listen_all(struct pv_cq *cq, const struct addrinfo *list,
		    int (*listen_one)(struct pv_cq *cq, const struct addrinfo *info),
		    void (*stop_newest)(struct pv_cq *cq));

/* The deadline for trying @info: if it never answers, half of the time is left to those after it.
 */
uint64_t sock_share_time(const struct addrinfo *info, uint64_t deadline_ns);

/* The time-out for poll() that ends at @deadline_ns (0 for none). */
int sock_timeout_ms(uint64_t deadline_ns);
int sock_wait(int fd, short events, uint64_t deadline_ns);

/* Sends a few bytes, all or none, with the descriptor @passed unless that is -1. */
int sock_send(int fd, const void *bytes, size_t len, int passed);

/*
 * As recv(), with -errno. Takes one descriptor if *@passed is -1, and the kernel drops
 * others. -EMFILE: the bytes came, and there was no room for their descriptor.
 */
ssize_t sock_receive(int fd, void *buf, size_t len, int *passed);

/* Sends @greeting on a fresh socket, as sock_send() does. */
int sock_greet(int fd, const struct greeting *greeting, int passed);

/*
 * The client's half of the handshake. -EPROTO for a foreign answer, -EPROTONOSUPPORT for
 * another version, -ENOKEY if TLS is demanded. On success, *@passed (if wanted) is the
 * descriptor that came with it.
 */
int sock_handshake(int fd, const struct greeting *greeting, uint64_t deadline_ns, int *passed);

/*
 * The server's half, as the bytes come: checks what is left of @greeting after *@seen against
 * the start of @data. Returns how many bytes belonged to it, or -EPROTO.
 */
ssize_t sock_check_greeting(const struct greeting *greeting, uint32_t *seen, const void *data,
			    size_t len);

/* Words to add to the text of @rc, or "". */
const char *sock_cure(int rc);
int sock_listen_failure(const struct address *address, int rc, struct error *err);
int sock_connect_failure(const struct address *address, int rc, struct error *err);

#endif
