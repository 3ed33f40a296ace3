/* SPDX-License-Identifier: BSD-3-Clause */
/* The memory and pmem media: stores go straight to the mapping, and a fence makes them certain. */
#ifndef MEDIA_DIRECT_H
#define MEDIA_DIRECT_H

#include <libpmem2.h>

#include "media/kinds.h"
#include "media/poison.h"

#define CURE_POISON "dump what can be read, and load it into a new pool: see pmkv-dax(7)"

/* Its owner sets all but ops and reported, and watches the mapping for poison. */
struct direct {
	struct media media;
	struct media_ops ops;
	/* Of a pool. Both are NULL for a whole device, whose user asks about poison itself. */
	const struct catalog *catalog;
	const char *name;
	uint32_t reported; /* covers that are in the log */
	struct poison poison;
};

/* @own has extend, share and close. */
int direct_init(struct direct *direct, const struct media_ops *own, bool flushes,
		struct error *err);

/* Comes first in media_ops.share. */
int direct_check_share(const struct direct *direct, struct error *err);

/* How this CPU makes cache lines durable. */
struct lines {
	pmem2_flush_fn flush;
	pmem2_drain_fn drain;
	pmem2_memcpy_fn copy;
};

/* NULL if libpmem2 has no memory. */
const struct lines *direct_lines(void);

#endif
