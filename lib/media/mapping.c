// SPDX-License-Identifier: BSD-3-Clause
#include "media/mapping.h"

#include <inttypes.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES	  (2 * MIB)
#define RESERVE_MIN_BYTES (64 * GIB)
#define RESERVE_FACTOR	  16
/* A step holds the process's memory map, for which other threads may be waiting. */
#define PREFAULT_STEP_BYTES HUGE_PAGE_BYTES

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

static uint8_t *reserve_aligned(uint64_t bytes)
{
	uint8_t *start = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	uint64_t lead;

	if (start == MAP_FAILED)
		return NULL;
	lead = align_up((uintptr_t)start, HUGE_PAGE_BYTES) - (uintptr_t)start;
	if (lead)
		munmap(start, lead);
	munmap(start + lead + bytes, HUGE_PAGE_BYTES - lead);
	return start + lead;
}

static int map_rest(struct mapping *map, const struct image *image, struct error *err)
{
	uint8_t *addr = map->base + map->size;
	uint64_t len = image->size - map->size;
	int rc = disk_map(image->fd, addr, len, map->size, map->how);

	if (rc)
		return image_failure(image, rc, "map its image", err);
	if (image->place->in_memory)
		madvise(addr, len, MADV_HUGEPAGE);
	map->size = image->size;
	return 0;
}

bool mapping_reserve(struct mapping *map, uint64_t size, enum disk_mapping how)
{
	uint64_t wanted = MAX(RESERVE_MIN_BYTES, RESERVE_FACTOR * size);

	*map = (struct mapping){ .how = how, .reserved = MIN(wanted, PMKV_POOL_MAX) };
	map->base = reserve_aligned(map->reserved);
	/* Where address space is short, settle for less room to grow. */
	while (!map->base && map->reserved > size) {
		map->reserved = MAX(size, map->reserved / 4 & ~(HUGE_PAGE_BYTES - 1));
		map->base = reserve_aligned(map->reserved);
	}
	return map->base;
}

int mapping_check_room(const struct mapping *map, const char *name, uint64_t size,
		       struct error *err)
{
	if (size <= map->reserved)
		return 0;
	return failure(
		err, -E2BIG,
		"pool \"%s\" cannot pass %" PRIu64
		" MiB while it stays loaded: grow it to that, restart the daemon (or reopen an embedded store), and repeat",
		name, map->reserved / MIB);
}

int mapping_open(struct mapping *map, const struct image *image, enum disk_mapping how,
		 struct error *err)
{
	int rc;

	if (!mapping_reserve(map, image->size, how))
		return image_failure(image, -ENOMEM, "reserve address space", err);
	rc = map_rest(map, image, err);
	if (rc)
		mapping_close(map);
	return rc;
}

void mapping_close(struct mapping *map)
{
	if (map->base)
		munmap(map->base, map->reserved);
	map->base = NULL;
}

int mapping_grow(struct mapping *map, struct image *image, uint64_t size, struct error *err)
{
	uint64_t old_size = map->size;
	int rc = mapping_check_room(map, image->name, size, err) ?: image_grow(image, size, err);

	if (rc)
		return rc;
	rc = map_rest(map, image, err);
	if (rc)
		image_shrink(image, old_size);
	return rc;
}

void mapping_prefault(const struct mapping *map, uint64_t offset)
{
	if (map->how == DISK_MAP_PRIVATE)
		return; /* it would copy the whole image */

	/* Both are hints: the space is reserved already. */
	for (offset &= ~(HUGE_PAGE_BYTES - 1); offset < map->size; offset += PREFAULT_STEP_BYTES) {
		uint64_t len = MIN(PREFAULT_STEP_BYTES, map->size - offset);

		if (map->how == DISK_MAP_SHARED)
			madvise(map->base + offset, len, MADV_COLLAPSE);
		madvise(map->base + offset, len, MADV_POPULATE_WRITE);
	}
}
