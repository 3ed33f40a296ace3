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

/* Reserves address space for @size bytes and their growth, and maps nothing. False if there is
 * none. */
bool mapping_reserve(struct mapping *map, uint64_t size, enum disk_mapping how);

/* -E2BIG unless pool @name has the address space to reach @size. */
int mapping_check_room(const struct mapping *map, const char *name, uint64_t size,
		       struct error *err);

int mapping_open(struct mapping *map, const struct image *image, enum disk_mapping how,
		 struct error *err);

/* Does nothing to a zeroed mapping. */
void mapping_close(struct mapping *map);

/* Grows the image and maps the new part, or changes nothing. */
int mapping_grow(struct mapping *map, struct image *image, uint64_t size, struct error *err);

/* Takes the page faults from @offset on now, rather than on the data path. Slow. */
void mapping_prefault(const struct mapping *map, uint64_t offset);

#endif
