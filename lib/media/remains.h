/* SPDX-License-Identifier: BSD-3-Clause */
/* What is left of a stopped pool in a directory, read without changing its files. */
#ifndef MEDIA_REMAINS_H
#define MEDIA_REMAINS_H

#include "base/bits.h"
#include "base/error.h"
#include "media/media.h"

struct remains {
	uint8_t *base; /* a private copy, with the journal replayed; zeros follow it to a whole MiB
			*/
	uint64_t size;
	bool label_damaged;
	bool unreadable; /* the disk failed on some pages, which are zeros here */
	/*
	 * NULL unless committed writes are lost, which leaves any word in doubt but those
	 * written afterwards. It has a one for each of those.
	 */
	uint64_t *rewritten;
	int dir;
};

/* Locks the directory as a catalog does. */
int remains_open(struct remains *remains, const char *path, const char *name, struct error *err);
void remains_close(struct remains *remains);

static inline bool remains_current(const struct remains *remains, const uint64_t *word)
{
	return !remains->rewritten ||
	       bit_test(remains->rewritten, (uint64_t)(word - (const uint64_t *)remains->base));
}

#endif
