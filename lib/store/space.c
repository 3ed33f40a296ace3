// SPDX-License-Identifier: BSD-3-Clause
#include "store/space.h"

#include "base/vm.h"

static_assert(PMKV_POOL_MAX / UNIT_BYTES <= UINT32_MAX, "a run's length must fit a node");

static struct space_node leaf_of(uint64_t word)
{
	struct space_node leaf = { 0 };

	if (word == UINT64_MAX)
		return (struct space_node){ 64, 64, 64, 1 };
	leaf.head = lowest_bit(~word);
	leaf.tail = (uint32_t)__builtin_clzll(~word);
	for (; word; word &= word >> 1)
		leaf.longest++;
	return leaf;
}

/* @children are two nodes of @units each. */
static struct space_node parent_of(const struct space_node *children, uint32_t units)
{
	struct space_node left = children[0];
	struct space_node right = children[1];
	uint32_t longest = MAX(left.longest, right.longest);

	return (struct space_node){
		.head = left.head == units ? units + right.head : left.head,
		.tail = right.tail == units ? units + left.tail : right.tail,
		.longest = MAX(longest, left.tail + right.head),
		.whole = left.whole + right.whole,
	};
}

void space_refresh(struct space *space, uint64_t first_chunk, uint64_t last_chunk)
{
	uint64_t first = space->leaves + first_chunk;
	uint64_t last = space->leaves + last_chunk;

	for (uint64_t node = first; node <= last; node++)
		space->nodes[node] = leaf_of(space->words[node - space->leaves]);

	for (uint32_t units = 64; first > 1; units *= 2) {
		first /= 2;
		last /= 2;
		for (uint64_t node = first; node <= last; node++)
			space->nodes[node] = parent_of(&space->nodes[2 * node], units);
	}
}

int space_grow(struct space *space, uint64_t chunks)
{
	uint64_t old_leaves = space->leaves;
	struct space_node *nodes;
	uint64_t leaves = 1;

	if (chunks <= old_leaves)
		return 0;
	while (leaves < chunks)
		leaves *= 2;
	if (vm_grow(&space->words, leaves * sizeof(*space->words)))
		return -ENOMEM;
	nodes = vm_alloc(2 * leaves * sizeof(*nodes));
	if (!nodes)
		return -ENOMEM;

	vm_free(space->nodes);
	space->nodes = nodes;
	space->leaves = leaves;
	if (old_leaves)
		space_refresh(space, 0, old_leaves - 1);
	return 0;
}

void space_destroy(struct space *space)
{
	vm_free(space->words);
	vm_free(space->nodes);
}

void space_set(struct space *space, uint64_t chunk, uint64_t word)
{
	space->free_units -= (uint64_t)__builtin_popcountll(space->words[chunk]);
	space->free_units += (uint64_t)__builtin_popcountll(word);
	space->words[chunk] = word;
}

void space_take(struct space *space, uint64_t unit, uint64_t count)
{
	uint64_t end = unit + count;

	for (uint64_t chunk = unit / 64; chunk * 64 < end; chunk++)
		space_set(space, chunk, space->words[chunk] & ~range_mask(chunk, unit, end));
	space_refresh(space, unit / 64, (end - 1) / 64);
}

uint64_t space_find(const struct space *space, uint64_t count)
{
	uint64_t units = space->leaves * 64;
	uint64_t start = 0;
	uint64_t node = 1;
	uint64_t word;

	if (space->nodes[1].longest < count)
		return SPACE_NONE;

	while (node < space->leaves) {
		const struct space_node *left = &space->nodes[2 * node];
		const struct space_node *right = left + 1;

		units /= 2;
		node *= 2;
		if (right->longest >= count) {
			start += units;
			node++;
		} else if (left->tail + right->head >= count) {
			return start + units + right->head - count;
		}
	}

	/* Leave a one only where enough ones follow. */
	word = space->words[node - space->leaves];
	for (uint64_t i = 1; i < count; i++)
		word &= word >> 1;
	return start + 63 - (uint64_t)__builtin_clzll(word);
}

uint64_t space_find_chunk(const struct space *space, bool highest)
{
	uint64_t node = 1;

	if (!space_free_chunks(space))
		return SPACE_NONE;
	while (node < space->leaves) {
		node = 2 * node + highest;
		if (!space->nodes[node].whole)
			node ^= 1;
	}
	return node - space->leaves;
}
