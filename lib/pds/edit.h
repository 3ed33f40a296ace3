/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An edit gathers changes to the allocator's words, and makes them all behind one
 * fence, or none. Its reads see its writes. A bad offset spoils it and reads as 0.
 */
#ifndef PDS_EDIT_H
#define PDS_EDIT_H

#include "pds/heap.h"

#define EDIT_WORDS 12U
#define EDIT_BYTES (EDIT_WORDS * (uint32_t)(sizeof(struct log_entry) + sizeof(uint64_t)))

struct edit {
	const struct pmkv_heap *heap;
	bool spoilt;
	uint32_t count;
	uint64_t offsets[EDIT_WORDS];
	uint64_t values[EDIT_WORDS];
};

static inline bool edit_require(struct edit *edit, bool truth)
{
	edit->spoilt |= !truth;
	return truth;
}

static inline bool edit_reaches(struct edit *edit, uint64_t offset)
{
	return edit_require(edit, offset >= HEAD_AT(span) && offset < edit->heap->log_start &&
					  offset % sizeof(uint64_t) == 0);
}

static inline uint32_t edit_find(const struct edit *edit, uint64_t offset)
{
	uint32_t i = 0;

	while (i < edit->count && edit->offsets[i] != offset)
		i++;
	return i;
}

static inline uint64_t edit_get(struct edit *edit, uint64_t offset)
{
	uint32_t i = edit_find(edit, offset);

	if (i < edit->count)
		return edit->values[i];
	return edit_reaches(edit, offset) ? *(const uint64_t *)(edit->heap->base + offset) : 0;
}

static inline void edit_set(struct edit *edit, uint64_t offset, uint64_t value)
{
	uint32_t i = edit_find(edit, offset);

	if (!edit_reaches(edit, offset) || !edit_require(edit, i < EDIT_WORDS))
		return;
	edit->count += i == edit->count;
	edit->offsets[i] = offset;
	edit->values[i] = value;
}

/* It fails unless it leaves @spare bytes of the log. */
static inline int edit_apply(const struct edit *edit, struct pmkv_heap *heap, uint64_t spare)
{
	if (edit->spoilt)
		return -EUCLEAN;
	if (edit->count * entry_bytes(sizeof(uint64_t)) + spare > log_room(heap))
		return -ENOSPC;
	pmkv__log_store(heap, edit->offsets, edit->values, edit->count);
	return 0;
}

#endif
