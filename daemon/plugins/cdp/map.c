// SPDX-License-Identifier: BSD-3-Clause
/*
 * Changes are sorted by their first block and swept from left to right, with a
 * heap that has the latest of those under way on top. The old map fills the gaps.
 */
#include "map.h"

#include <errno.h>
#include <stdlib.h>

#define DIGIT_BITS 11U
#define DIGITS	   (1U << DIGIT_BITS)

static struct run clip(const struct run *run, uint64_t start, uint64_t end)
{
	uint64_t block = MAX(run->block, start);
	uint64_t skipped = run->address == PMKV_CDP_HOLE ? 0 : block - run->block;

	return (struct run){
		.block = block,
		.count = MIN(run_end(run), end) - block,
		.address = run->address + skipped,
	};
}

int runs_add(struct runs *runs, const struct run *run, struct window window)
{
	if (MAX(run->block, window.start) >= MIN(run_end(run), window.end))
		return 0;
	if (runs->count == runs->room) {
		size_t room = MAX(2 * runs->room, 64);
		struct run *at = reallocarray(runs->at, room, sizeof(*at));

		if (!at)
			return -ENOMEM;
		runs->at = at;
		runs->room = room;
	}
	runs->at[runs->count++] = clip(run, window.start, window.end);
	return 0;
}

/* A radix sort, of the digits that differ. The result is in @from or in @to. */
static struct run *sort(struct run *from, struct run *to, size_t count)
{
	uint64_t differing = 0;

	for (size_t i = 0; i < count; i++) {
		from[i].order = i;
		differing |= from[i].block ^ from[0].block;
	}
	for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
		struct run *sorted = to;

		if (!((differing >> shift) % DIGITS))
			continue;

		size_t places[DIGITS + 1] = { 0 };

		for (size_t i = 0; i < count; i++)
			places[(from[i].block >> shift) % DIGITS + 1]++;
		for (unsigned digit = 1; digit < DIGITS; digit++)
			places[digit] += places[digit - 1];
		for (size_t i = 0; i < count; i++)
			sorted[places[(from[i].block >> shift) % DIGITS]++] = from[i];
		to = from;
		from = sorted;
	}
	return from;
}

struct heap {
	struct run *at;
	size_t count;
};

static void heap_push(struct heap *heap, const struct run *run)
{
	size_t i = heap->count;

	/* The latest would hide all of it. */
	if (i && heap->at[0].order > run->order && run_end(heap->at) >= run_end(run))
		return;
	for (; i && heap->at[(i - 1) / 2].order < run->order; i = (i - 1) / 2)
		heap->at[i] = heap->at[(i - 1) / 2];
	heap->at[i] = *run;
	heap->count++;
}

static void heap_pop(struct heap *heap)
{
	const struct run *last = &heap->at[--heap->count];
	size_t i = 0;

	for (size_t child; (child = 2 * i + 1) < heap->count; i = child) {
		child += heap->at[child + 1].order > heap->at[child].order;
		if (heap->at[child].order <= last->order)
			break;
		heap->at[i] = heap->at[child];
	}
	heap->at[i] = *last;
}

static void emit(struct runs *out, const struct run *run, uint64_t start, uint64_t end)
{
	struct run part = clip(run, start, end);

	if (part.address == PMKV_CDP_HOLE)
		return;
	if (out->count && run_joins(&out->at[out->count - 1], &part))
		out->at[out->count - 1].count += part.count;
	else
		out->at[out->count++] = part;
}

/* Emits a gap's part of @map, looking from the run @i on. Returns where to look next time. */
static size_t emit_old(struct runs *out, const struct runs *map, size_t i, struct window gap)
{
	for (; i < map->count && map->at[i].block < gap.end; i++) {
		if (run_end(&map->at[i]) > gap.start)
			emit(out, &map->at[i], gap.start, gap.end);
		if (run_end(&map->at[i]) > gap.end)
			break;
	}
	return i;
}

static void sweep(struct runs *out, const struct runs *map, const struct run *change, size_t count,
		  struct heap heap)
{
	const struct run *last = change + count;
	size_t old = 0;

	for (uint64_t block = 0, stop; block < PMKV_CDP_END; block = stop) {
		while (heap.count && run_end(heap.at) <= block)
			heap_pop(&heap);
		while (change < last && change->block == block)
			heap_push(&heap, change++);
		stop = change < last ? change->block : PMKV_CDP_END;
		if (heap.count) {
			stop = MIN(stop, run_end(heap.at));
			emit(out, heap.at, block, stop);
		} else {
			old = emit_old(out, map, old, (struct window){ block, stop });
		}
	}
}

int map_apply(struct runs *map, struct runs *changes)
{
	/* A change adds itself, and can cut one other run in two. */
	struct runs out = { .room = map->count + 2 * changes->count };
	struct run *spare, *sorted;

	if (!changes->count)
		return 0;
	spare = reallocarray(NULL, changes->count, sizeof(*spare));
	out.at = reallocarray(NULL, out.room, sizeof(*out.at));
	if (!spare || !out.at) {
		free(spare);
		free(out.at);
		return -ENOMEM;
	}
	sorted = sort(changes->at, spare, changes->count);
	sweep(&out, map, sorted, changes->count,
	      (struct heap){ .at = sorted == spare ? changes->at : spare });
	free(spare);
	free(map->at);
	*map = out;
	changes->count = 0;
	return 0;
}
