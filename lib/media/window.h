/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool on devdax as pmkv.ko knows it, so that a descriptor can map that pool and no other. */
#ifndef MEDIA_WINDOW_H
#define MEDIA_WINDOW_H

#include <pthread.h>

#include "base/base.h"
#include "base/error.h"

struct window {
	pthread_mutex_t lock;
	uint8_t *base;
	int fd;
	uint64_t size;	/* the pool's */
	uint64_t added; /* what the module has of that */
};

void window_init(struct window *window, uint8_t *base);

/* Revokes every descriptor. */
void window_close(struct window *window);

/*
 * Follows the pool's size. With @prepare, or once the pool has been shared, this does the slow
 * part of sharing; if that fails, window_share() tries again, and says why.
 */
void window_resize(struct window *window, uint64_t size, bool prepare);

/* For media_ops.share. */
int window_share(struct window *window, const char *name, bool writable, struct error *err);

#endif
