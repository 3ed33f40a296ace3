/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* Runs of devdax page frames, laid end to end. Their devices cannot go while they are held. */
#ifndef KMOD_EXTENTS_H
#define KMOD_EXTENTS_H

#include <linux/types.h>

/* Empty when zeroed. */
struct extents {
	struct extent *at;
	size_t count;
	unsigned long pages;
};

/* Appends the frames behind the caller's own pages, to which it must have that access. */
int extents_gather(struct extents *extents, unsigned long addr, unsigned long pages, bool write);

/* Moves all of @more to the end of @extents, or changes nothing. */
int extents_join(struct extents *extents, struct extents *more);

/* False if @index is past the end. */
bool extents_find(const struct extents *extents, unsigned long index, unsigned long *pfn);

void extents_clear(struct extents *extents);

#endif
