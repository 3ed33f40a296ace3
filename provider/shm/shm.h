/* SPDX-License-Identifier: BSD-3-Clause */
/* The shm provider: two rings in a sealed memfd, and a Unix socket to wake a sleeper. */
#ifndef PROVIDER_SHM_SHM_H
#define PROVIDER_SHM_SHM_H

#include <stdalign.h>

#include "shm/ring.h"
#include "sock.h"

enum shm_side {
	SHM_CLIENT,
	SHM_SERVER,
};

/* What a sleeper wants the doorbell for. */
enum shm_wake {
	SHM_WAKE_DATA = 1,
	SHM_WAKE_ROOM = 2,
};

/* The memfd. Each array is indexed by side. Words lie two lines apart: CPUs fetch pairs. */
struct shm_layout {
	struct {
		alignas(2 * LINE_BYTES) _Atomic uint64_t released; /* of the ring that it reads */
		alignas(2 * LINE_BYTES) _Atomic uint32_t wake;
	} sides[2];
	alignas(4096) char rings[2][RING_BYTES]; /* the one that it writes */
};
static_assert(sizeof(struct shm_layout) == 4096 + 2 * RING_BYTES, "the shared layout changed");
static_assert(offsetof(struct shm_layout, sides[1].wake) == 384, "the shared layout changed");

/* These take the socket @fd, and close it on failure. */
void shm_admit(struct pv_cq *cq, int fd);
int shm_join(struct pv_cq *cq, int fd, uint64_t deadline_ns, struct pv_ep **out);

#endif
