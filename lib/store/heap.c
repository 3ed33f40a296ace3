// SPDX-License-Identifier: BSD-3-Clause
#include "store/heap.h"

#include "base/vm.h"

enum hold {
	HOLD_NONE,
	HOLD_EXTENTS, /* or nothing claimed yet */
	HOLD_SLAB,
};

/* Part of the stored format: a rebuild finds a slot's class from its length. */
static const uint16_t slot_bytes[HEAP_CLASSES] = {
	HEAP_SLOT_MIN, 80,   96,   112,	 128,  160,  192,  224,		  256,
	320,	       384,  448,  512,	 640,  768,  896,  1024,	  1280,
	1536,	       1792, 2048, 2560, 3072, 3584, 4096, HEAP_SLOT_MAX,
};

static uint8_t class_of(uint64_t bytes)
{
	unsigned log;

	if (bytes <= HEAP_SLOT_MIN)
		return 0;
	/* Four classes to each doubling. */
	log = 63 - (unsigned)__builtin_clzll(bytes - 1);
	return (uint8_t)(4 * (log - 6) + ((bytes - 1) >> (log - 2) & 3) + 1);
}

static uint32_t slab_slots(const struct slab *slab)
{
	return (uint32_t)CHUNK_BYTES / slot_bytes[slab->class];
}

static uint64_t units_of(uint64_t bytes)
{
	return (bytes + UNIT_BYTES - 1) / UNIT_BYTES;
}

uint64_t heap_footprint(uint64_t bytes)
{
	return bytes <= HEAP_SLOT_MAX ? slot_bytes[class_of(bytes)] : units_of(bytes) * UNIT_BYTES;
}

int heap_grow(struct heap *heap, uint64_t chunks)
{
	if (vm_grow(&heap->slabs, chunks * sizeof(*heap->slabs)) ||
	    vm_grow(&heap->holds, chunks * sizeof(*heap->holds)) ||
	    vm_grow(&heap->extents, chunks * sizeof(*heap->extents)) ||
	    vm_grow(&heap->unclaimed, chunks * sizeof(*heap->unclaimed)))
		return -ENOMEM;
	return space_grow(&heap->space, chunks);
}

void heap_destroy(struct heap *heap)
{
	space_destroy(&heap->space);
	vm_free(heap->slabs);
	vm_free(heap->holds);
	vm_free(heap->extents);
	vm_free(heap->unclaimed);
}

static void free_units(struct heap *heap, uint64_t unit, uint64_t count)
{
	struct space *space = &heap->space;
	uint64_t end = unit + count;

	for (uint64_t chunk = unit / 64; chunk * 64 < end; chunk++) {
		uint64_t mask = range_mask(chunk, unit, end);

		if (heap->holds[chunk])
			heap->unclaimed[chunk] |= mask;
		else
			space_set(space, chunk, space->words[chunk] | mask);
	}
	space_refresh(space, unit / 64, (end - 1) / 64);
}

void heap_add(struct heap *heap, uint64_t chunk, uint64_t count)
{
	if (count)
		free_units(heap, chunk * 64, count * 64);
}

/* The lists end at chunk 0, which is never a slab: writes to its links are harmless. */
static void slab_link(struct heap *heap, uint32_t chunk)
{
	struct slab *slab = &heap->slabs[chunk];

	slab->prev = 0;
	slab->next = heap->open_slabs[slab->class];
	heap->slabs[slab->next].prev = chunk;
	heap->open_slabs[slab->class] = chunk;
}

static void slab_unlink(struct heap *heap, const struct slab *slab)
{
	heap->slabs[slab->next].prev = slab->prev;
	if (slab->prev)
		heap->slabs[slab->prev].next = slab->next;
	else
		heap->open_slabs[slab->class] = slab->next;
}

static uint32_t slab_create(struct heap *heap, uint8_t class)
{
	uint64_t chunk;

	if (space_free_chunks(&heap->space) < 2)
		return 0;
	chunk = space_find_chunk(&heap->space, true);
	space_take(&heap->space, chunk * 64, 64);
	heap->slabs[chunk].class = class;
	heap->slab_free_bytes += CHUNK_BYTES;
	slab_link(heap, (uint32_t)chunk);
	return (uint32_t)chunk;
}

static uint64_t slot_alloc(struct heap *heap, uint8_t class)
{
	uint32_t chunk = heap->open_slabs[class] ?: slab_create(heap, class);
	struct slab *slab = &heap->slabs[chunk];
	uint64_t word = 0;
	uint64_t slot;

	if (!chunk)
		return 0;
	while (slab->used[word] == UINT64_MAX)
		word++;
	slot = word * 64 + lowest_bit(~slab->used[word]);

	bit_set(slab->used, slot);
	heap->slab_free_bytes -= slot_bytes[class];
	if (++slab->count == slab_slots(slab))
		slab_unlink(heap, slab);
	return chunk * CHUNK_BYTES + slot * slot_bytes[class];
}

static void slot_free(struct heap *heap, uint64_t offset, uint8_t class)
{
	uint32_t chunk = (uint32_t)(offset / CHUNK_BYTES);
	struct slab *slab = &heap->slabs[chunk];
	uint32_t slot = (uint32_t)(offset % CHUNK_BYTES) / slot_bytes[slab->class];
	bool was_full = slab->count == slab_slots(slab);

	if (unlikely(slab->class != class || !bit_test(slab->used, slot)))
		return;
	bit_clear(slab->used, slot);
	slab->count--;
	if (heap->holds[chunk])
		return;

	heap->slab_free_bytes += slot_bytes[slab->class];
	if (was_full)
		slab_link(heap, chunk);
	if (!slab->count) {
		slab_unlink(heap, slab);
		heap->slab_free_bytes -= CHUNK_BYTES;
		heap_add(heap, chunk, 1);
	}
}

/* Marks units as an extent's, or unmarks them. */
static void extent_toggle(struct heap *heap, uint64_t unit, uint64_t count)
{
	for (uint64_t chunk = unit / 64; chunk * 64 < unit + count; chunk++)
		heap->extents[chunk] ^= range_mask(chunk, unit, unit + count);
}

static void extent_free(struct heap *heap, uint64_t unit, uint64_t count)
{
	for (uint64_t chunk = unit / 64; chunk * 64 < unit + count; chunk++) {
		if (range_mask(chunk, unit, unit + count) & ~heap->extents[chunk])
			return;
	}
	extent_toggle(heap, unit, count);
	free_units(heap, unit, count);
}

static uint64_t extent_take(struct heap *heap, uint64_t units)
{
	uint64_t unit = space_find(&heap->space, units);

	if (unit == SPACE_NONE)
		return 0;
	space_take(&heap->space, unit, units);
	return unit * UNIT_BYTES;
}

/* The same, with the lowest or the highest free chunk set aside. */
static uint64_t extent_take_sparing(struct heap *heap, uint64_t units, bool highest)
{
	uint64_t spare = space_find_chunk(&heap->space, highest);
	uint64_t offset;

	space_take(&heap->space, spare * 64, 64);
	offset = extent_take(heap, units);
	heap_add(heap, spare, 1);
	return offset;
}

uint64_t heap_alloc(struct heap *heap, uint64_t bytes)
{
	uint64_t units = units_of(bytes);
	uint32_t had_chunks;
	uint64_t offset;

	if (bytes <= HEAP_SLOT_MAX)
		return slot_alloc(heap, class_of(bytes));

	had_chunks = space_free_chunks(&heap->space);
	offset = extent_take(heap, units);
	if (offset && had_chunks && !space_free_chunks(&heap->space)) {
		free_units(heap, offset / UNIT_BYTES, units);
		offset = extent_take_sparing(heap, units, false)
				 ?: extent_take_sparing(heap, units, true);
	}
	if (offset)
		extent_toggle(heap, offset / UNIT_BYTES, units);
	return offset;
}

void heap_free(struct heap *heap, uint64_t offset, uint64_t bytes)
{
	if (bytes <= HEAP_SLOT_MAX)
		slot_free(heap, offset, class_of(bytes));
	else
		extent_free(heap, offset / UNIT_BYTES, units_of(bytes));
}

uint32_t heap_alloc_chunk(struct heap *heap)
{
	uint64_t chunk = space_find_chunk(&heap->space, false);

	if (chunk == SPACE_NONE)
		return 0;
	space_take(&heap->space, chunk * 64, 64);
	return (uint32_t)chunk;
}

void heap_hold(struct heap *heap, uint64_t chunk)
{
	heap->holds[chunk] = HOLD_EXTENTS;
	heap->unclaimed[chunk] = UINT64_MAX;
}

static bool slot_claim(struct heap *heap, uint64_t offset, uint8_t class)
{
	uint64_t chunk = offset / CHUNK_BYTES;
	uint32_t within = offset % CHUNK_BYTES;
	uint32_t slot = within / slot_bytes[class];
	struct slab *slab = &heap->slabs[chunk];

	if (heap->holds[chunk] == HOLD_EXTENTS && heap->unclaimed[chunk] == UINT64_MAX) {
		heap->holds[chunk] = HOLD_SLAB;
		slab->class = class;
	}
	if (heap->holds[chunk] != HOLD_SLAB || slab->class != class || within % slot_bytes[class] ||
	    slot >= slab_slots(slab) || bit_test(slab->used, slot))
		return false;
	bit_set(slab->used, slot);
	slab->count++;
	return true;
}

bool heap_claim(struct heap *heap, uint64_t offset, uint64_t bytes)
{
	uint64_t unit = offset / UNIT_BYTES;
	uint64_t end = unit + units_of(bytes);

	if (bytes <= HEAP_SLOT_MAX)
		return slot_claim(heap, offset, class_of(bytes));
	if (offset % UNIT_BYTES)
		return false;

	for (uint64_t chunk = unit / 64; chunk * 64 < end; chunk++) {
		uint64_t mask = range_mask(chunk, unit, end);

		if (heap->holds[chunk] != HOLD_EXTENTS || (heap->unclaimed[chunk] & mask) != mask)
			return false;
		heap->unclaimed[chunk] &= ~mask;
	}
	extent_toggle(heap, unit, end - unit);
	return true;
}

void heap_settle(struct heap *heap, uint64_t chunk, uint64_t count)
{
	for (uint64_t at = chunk; at < chunk + count; at++) {
		const struct slab *slab = &heap->slabs[at];

		if (heap->holds[at] == HOLD_SLAB && slab->count) {
			heap->slab_free_bytes +=
				CHUNK_BYTES - (uint64_t)slab->count * slot_bytes[slab->class];
			if (slab->count < slab_slots(slab))
				slab_link(heap, (uint32_t)at);
		} else if (heap->holds[at]) {
			space_set(&heap->space, at, heap->unclaimed[at]);
		}
		if (heap->holds[at])
			heap->holds[at] = HOLD_NONE;
	}
	space_refresh(&heap->space, chunk, chunk + count - 1);
}
