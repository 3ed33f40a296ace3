// SPDX-License-Identifier: BSD-3-Clause
#include "map.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define NODE_BITS  6U
#define NODE_SLOTS (1U << NODE_BITS)

struct map_node {
	uint64_t used; /* a bit for each slot */
	union {
		struct map_node *child;
		uint64_t address; /* in a leaf */
	} slots[NODE_SLOTS];
};

/* Blocks from first to before end. */
struct range {
	uint64_t first;
	uint64_t end;
};

struct walk {
	struct range range;
	map_visit_fn *visit;
	void *arg;
	uint64_t block, count, address; /* the run so far */
};

/* Of a node that starts at block @base, the slots that @range touches. There is at least one. */
static uint64_t slots_within(const struct range *range, uint64_t base, unsigned shift)
{
	uint64_t first = (MAX(range->first, base) - base) >> shift;
	uint64_t last = MIN((range->end - 1 - base) >> shift, NODE_SLOTS - 1);

	return (UINT64_MAX << first) & (UINT64_MAX >> (NODE_SLOTS - 1 - last));
}

/* NOLINTBEGIN(misc-no-recursion): the tree has at most seven levels */

/* @address is that of the range's first block. A node that empties is freed. */
static int node_set(struct map_node **link, uint64_t base, unsigned shift,
		    const struct range *range, uint64_t address)
{
	struct map_node *node = *link;
	uint64_t todo = slots_within(range, base, shift);
	int rc = 0;

	if (!node && address == HOLE)
		return 0;
	if (!node && !(node = *link = calloc(1, sizeof(*node))))
		return -ENOMEM;
	for (todo &= address == HOLE ? node->used : UINT64_MAX; todo && !rc; todo &= todo - 1) {
		uint64_t i = (uint64_t)__builtin_ctzll(todo);
		uint64_t used = address != HOLE;

		if (shift) {
			rc = node_set(&node->slots[i].child, base + (i << shift), shift - NODE_BITS,
				      range, address);
			used = node->slots[i].child != NULL;
		} else {
			node->slots[i].address = address + (base + i - range->first);
		}
		node->used = (node->used & ~(UINT64_C(1) << i)) | used << i;
	}
	if (!node->used) {
		free(node);
		*link = NULL;
	}
	return rc;
}

static int run_end(const struct walk *walk)
{
	return walk->count ? walk->visit(walk->block, walk->count, walk->address, walk->arg) : 0;
}

static int run_add(struct walk *walk, uint64_t block, uint64_t address)
{
	int rc = 0;

	if (block != walk->block + walk->count || address != walk->address + walk->count) {
		rc = run_end(walk);
		walk->block = block;
		walk->address = address;
		walk->count = 0;
	}
	walk->count++;
	return rc;
}

static int node_walk(const struct map_node *node, uint64_t base, unsigned shift, struct walk *walk)
{
	uint64_t todo = slots_within(&walk->range, base, shift) & node->used;
	int rc = 0;

	for (; todo && !rc; todo &= todo - 1) {
		uint64_t i = (uint64_t)__builtin_ctzll(todo);

		rc = shift ? node_walk(node->slots[i].child, base + (i << shift), shift - NODE_BITS,
				       walk)
			   : run_add(walk, base + i, node->slots[i].address);
	}
	return rc;
}

/* NOLINTEND(misc-no-recursion) */

void map_init(struct map *map, uint64_t blocks)
{
	*map = (struct map){ 0 };
	while (blocks > (uint64_t)NODE_SLOTS << map->shift)
		map->shift += NODE_BITS;
}

void map_clear(struct map *map)
{
	map_set(map, 0, UINT64_MAX, HOLE);
}

int map_set(struct map *map, uint64_t block, uint64_t count, uint64_t address)
{
	struct range range = { block, block + count };

	return count ? node_set(&map->root, 0, map->shift, &range, address) : 0;
}

int map_walk(const struct map *map, uint64_t block, uint64_t count, map_visit_fn *visit, void *arg)
{
	struct walk walk = { { block, block + count }, visit, arg, 0, 0, 0 };

	if (!map->root || !count)
		return 0;
	return node_walk(map->root, 0, map->shift, &walk) ?: run_end(&walk);
}
