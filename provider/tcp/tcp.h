/* SPDX-License-Identifier: BSD-3-Clause */
/* The tcp provider: a stream of frames on a socket. */
#ifndef PROVIDER_TCP_TCP_H
#define PROVIDER_TCP_TCP_H

#include "sock.h"

/* These take the socket @fd, and close it on failure. */
void tcp_admit(struct pv_cq *cq, int fd);
int tcp_join(struct pv_cq *cq, int fd, uint64_t deadline_ns, struct pv_ep **out);

#endif
