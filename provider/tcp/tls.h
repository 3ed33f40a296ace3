/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TLS 1.3 on a socket that does not block. OpenSSL sees only memory, so the
 * caller decides when to make a system call, and none raises SIGPIPE.
 */
#ifndef PROVIDER_TCP_TLS_H
#define PROVIDER_TCP_TLS_H

#include <openssl/ssl.h>

#include "sock.h"

/* What a connection that is not encrypted begins with, in each direction. */
extern const struct greeting tcp_greeting;

struct tls;

/* @opts must outlast the handshakes. The caller frees *@out with SSL_CTX_free(). */
int tls_context(const struct pv_tls *opts, bool server, SSL_CTX **out, struct error *err);

/* A client gives the @host that the server's certificate must name, and a server NULL. */
struct tls *tls_new(SSL_CTX *context, int fd, const char *host);
void tls_free(struct tls *tls);

/*
 * Returns 0 when the handshake is done; POLLIN or POLLOUT, to be called again
 * after that event; or -errno. -ENOTSUP: the peer speaks plain text.
 */
int tls_handshake(struct tls *tls);

/* A client's whole handshake, with the greetings that follow it. */
int tls_join(struct tls *tls, uint64_t deadline_ns);

/* Why a call gave -EKEYREJECTED. */
const char *tls_reason(const struct tls *tls);

/* After the handshake. */
void tls_identify(const struct tls *tls, struct pv_peer *peer);

/* Returns a count; -EAGAIN, after which the next call starts with the same bytes; or -errno. */
ssize_t tls_write(struct tls *tls, const struct iovec *iov, size_t count);

/* Decrypts what has been received. Returns a count, which may be 0, or -errno. */
ssize_t tls_read(struct tls *tls, void *buf, size_t len);

/* Whether tls_read() has bytes to work on. */
bool tls_holds_input(const struct tls *tls);

/* Where to receive more, once it has none; and how many bytes came. */
size_t tls_input_room(struct tls *tls, char **at);
void tls_input_add(struct tls *tls, size_t len);

#endif
