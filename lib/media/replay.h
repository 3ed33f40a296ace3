/* SPDX-License-Identifier: BSD-3-Clause */
/* Carries records to an image in the order of its pages, so that each is written once. */
#ifndef MEDIA_REPLAY_H
#define MEDIA_REPLAY_H

#include "media/image.h"

struct replay {
	const struct image *image;
	const uint8_t *log; /* holds the records */
	/* If set, a private mapping of the image, whose pages are freed as the image catches up. */
	uint8_t *mapped;
	uint64_t *pieces; /* a page's number, above the place in the log of a record that touches it
			   */
	size_t count;
	size_t room;
	size_t equal; /* once applied, this many pieces are the offsets of pages to release */
};

/* Checks the @len bytes of records at @at in the log, and notes them. It writes nothing. */
int replay_add(struct replay *replay, size_t at, size_t len, struct error *err);

/* Writes all that was added, without a sync. */
int replay_apply(struct replay *replay, struct error *err);

/* Only once the image is synced: after a failed sync, its pages may go back to the disk's. */
void replay_release(const struct replay *replay);

void replay_free(struct replay *replay);

#endif
