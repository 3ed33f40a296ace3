/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool's name may be any text, so the names of its files are derived from it. */
#ifndef MEDIA_NAMES_H
#define MEDIA_NAMES_H

#include "base/base.h"

#define FILE_NAME_BYTES 80U

#define SUFFIX_IMAGE   ".pool"
#define SUFFIX_PARTIAL ".partial"
#define SUFFIX_JOURNAL ".journal"

struct names {
	char image[FILE_NAME_BYTES];
	char partial[FILE_NAME_BYTES]; /* the image, while the pool is created or deleted */
	char journal[FILE_NAME_BYTES];
	char stem[FILE_NAME_BYTES]; /* their readable part: the pool's name, if that is plain */
};

void names_of_pool(struct names *names, const char *pool);

/* False unless @file is a derived name that ends in @suffix. */
bool names_of_file(struct names *names, const char *file, const char *suffix);

#endif
