/* SPDX-License-Identifier: BSD-3-Clause */
/* An image mapped at the start of reserved address space, so that it grows without moving. */
#ifndef MEDIA_MAPPING_H
#define MEDIA_MAPPING_H

#include "media/image.h"

struct mapping {
	uint8_t *base;
	uint64_t size;
	uint64_t reserved;
	enum disk_mapping how;
};

int mapping_open(struct mapping *map, const struct image *image, enum disk_mapping how,
		 struct error *err);

/* Does nothing to a zeroed mapping. */
void mapping_close(struct mapping *map);

/* Grows the image and maps the new part, or changes nothing. */
int mapping_grow(struct mapping *map, struct image *image, uint64_t size, struct error *err);

/* Takes the page faults from @offset on now, rather than on the data path. Slow. */
void mapping_prefault(const struct mapping *map, uint64_t offset);

#endif
