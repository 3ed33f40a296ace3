/* SPDX-License-Identifier: BSD-3-Clause */
/* The tcp provider: a stream of frames on a socket, in plain text or within TLS. */
#ifndef PROVIDER_TCP_TCP_H
#define PROVIDER_TCP_TCP_H

#include "tcp/tls.h"

/* These take the socket @fd, and @tls, which may be NULL; and free them on failure. */
void tcp_admit(struct pv_cq *cq, int fd);
void tcp_adopt(struct pv_cq *cq, int fd, struct tls *tls); /* its handshake is done */
int tcp_join(struct pv_cq *cq, int fd, struct tls *tls, uint64_t deadline_ns, struct pv_ep **out,
	     const char **reason);
void doorman_take(struct doorman *doorman, int fd);

void tcp_locate(int fd, struct pv_peer *peer);

#endif
