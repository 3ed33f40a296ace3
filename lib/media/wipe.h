/* SPDX-License-Identifier: BSD-3-Clause */
/* Overwriting files with zeros. */
#ifndef MEDIA_WIPE_H
#define MEDIA_WIPE_H

#include "media/names.h"

int wipe_range(int fd, uint64_t start, uint64_t end);

/* Wipes and removes a partial image and its journal. It is safe to repeat. */
int wipe_partial(int dir, const struct names *names);

#endif
