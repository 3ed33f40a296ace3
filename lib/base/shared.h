/* SPDX-License-Identifier: BSD-3-Clause */
/* Nameless files in memory, which another process can map without fear of SIGBUS. */
#ifndef BASE_SHARED_H
#define BASE_SHARED_H

#include <sys/resource.h>

#include "base/base.h"

/* The kernel answers a larger file than this allows with SIGXFSZ, which ends the process. */
static inline bool file_size_allowed(uint64_t bytes)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || bytes <= limit.rlim_cur;
}

struct shared {
	void *addr; /* NULL if there is none */
	size_t bytes;
	int fd; /* -1 once it is not needed */
};

/* Unless @open_to_writes, this mapping is the only writable one that it will ever have. */
int shared_create(struct shared *shared, const char *name, size_t bytes, bool open_to_writes);

/* Maps the start of any file, read-only, and closes @fd, which may be -errno already. */
int shared_map(struct shared *shared, int fd, size_t bytes);

/* Likewise all of a file, from a peer that is not trusted: -EPERM unless it is one of these. */
int shared_map_sealed(struct shared *shared, int fd);

/* Maps one of these for writing too, and closes @fd: -EPROTO unless it is one, of just @bytes. */
int shared_join(struct shared *shared, int fd, size_t bytes);

void shared_free(struct shared *shared);

#endif
