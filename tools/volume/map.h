/* SPDX-License-Identifier: BSD-3-Clause */
/* A radix tree in DRAM that gives each block's address. Only blocks that are no holes take room. */
#ifndef VOLUME_MAP_H
#define VOLUME_MAP_H

#include <stdint.h>

#define HOLE UINT64_MAX /* as an address */

struct map {
	struct map_node *root;
	unsigned shift; /* each child of the root covers 2^shift blocks */
};

typedef int map_visit_fn(uint64_t block, uint64_t count, uint64_t address, void *arg);

void map_init(struct map *map, uint64_t blocks);
void map_clear(struct map *map);

/* Gives @count blocks as many addresses from @address, or makes them holes. 0 or -ENOMEM. */
int map_set(struct map *map, uint64_t block, uint64_t count, uint64_t address);

/* Visits in order each run of the range that is no hole, until @visit gives other than 0. */
int map_walk(const struct map *map, uint64_t block, uint64_t count, map_visit_fn *visit, void *arg);

#endif
