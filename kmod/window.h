/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* A window is some devdax memory as a file of its own, which its owner can take back. */
#ifndef KMOD_WINDOW_H
#define KMOD_WINDOW_H

#include <linux/types.h>

struct window;

/* Returns an empty window, or an ERR_PTR(). */
struct window *window_create(bool writable);
void window_put(struct window *window);

/* Appends pages of the caller's own mappings. */
int window_add(struct window *window, unsigned long addr, unsigned long pages);

/* Returns a new descriptor, or -errno. */
int window_share(struct window *window, bool writable);

/* When it returns, no holder can touch the memory, ever again. */
void window_revoke(struct window *window);

#endif
