// SPDX-License-Identifier: BSD-3-Clause
/*
 * The heap's allocator: boundary tags, and a list of free blocks for each power of two.
 *
 * A block starts with a word of its size, its flags, and a check on its place. A free
 * one goes on with two links, and ends with its size. Blocks are freed only by the
 * commit, so a transaction never reuses bytes that its abort would have to bring back.
 */
#include <string.h>

#include "pds/edit.h"

#define WORD	  sizeof(uint64_t)
#define BLOCK_MIN 32U
#define NEXT	  WORD
#define PREVIOUS  (2 * WORD)

#define USED	    1U
#define DOOMED	    2U
#define AFTER_FREE  4U
#define CHECK_SHIFT 42U
#define SIZE_MASK   ((UINT64_C(1) << CHECK_SHIFT) - REGION_ALIGN)

/* Blocks of the right class that are tried before a larger one is split. */
#define QUICK_TRIES 4U

static uint64_t tag_of(uint64_t block, uint64_t size, unsigned flags)
{
	uint64_t check = (block * 31 + size) * UINT64_C(0x9e3779b97f4a7c15);

	return check >> CHECK_SHIFT << CHECK_SHIFT | size | flags;
}

static uint64_t blocks_end(struct edit *edit)
{
	uint64_t span = edit_get(edit, HEAD_AT(span));
	bool sound = span <= edit->heap->log_start - FIRST_BLOCK && span % REGION_ALIGN == 0;

	return FIRST_BLOCK + (edit_require(edit, sound) ? span : 0);
}

/* The size of a block that must be there, with @state as its USED and DOOMED flags; else 0. */
static uint64_t block_size(struct edit *edit, uint64_t block, unsigned state)
{
	uint64_t end = blocks_end(edit);
	uint64_t tag = edit_get(edit, block) & ~(uint64_t)AFTER_FREE;
	uint64_t size = tag & SIZE_MASK;
	bool sound = block >= FIRST_BLOCK && block < end && (block + WORD) % REGION_ALIGN == 0 &&
		     size >= BLOCK_MIN && size <= end - block && tag == tag_of(block, size, state);

	return edit_require(edit, sound) ? size : 0;
}

static uint64_t bin_of(uint64_t size)
{
	unsigned bin = __builtin_clzll(BLOCK_MIN) - __builtin_clzll(MAX(size, BLOCK_MIN));

	return HEAD_AT(bins) + bin * WORD;
}

/* Takes a free block out of its list, and returns its size. */
static uint64_t unlist(struct edit *edit, uint64_t block)
{
	uint64_t size = block_size(edit, block, 0);
	uint64_t next = edit_get(edit, block + NEXT);
	uint64_t previous = edit_get(edit, block + PREVIOUS);
	uint64_t link = previous ? previous + NEXT : bin_of(size);

	edit_require(edit, edit_get(edit, link) == block);
	edit_set(edit, link, next);
	if (next && edit_require(edit, edit_get(edit, next + PREVIOUS) == block))
		edit_set(edit, next + PREVIOUS, previous);
	return size;
}

static void enlist(struct edit *edit, uint64_t block, uint64_t size)
{
	uint64_t next = edit_get(edit, bin_of(size));

	if (next && block_size(edit, next, 0))
		edit_set(edit, next + PREVIOUS, block);
	edit_set(edit, bin_of(size), block);
	edit_set(edit, block, tag_of(block, size, 0));
	edit_set(edit, block + NEXT, next);
	edit_set(edit, block + PREVIOUS, 0);
	edit_set(edit, block + size - WORD, size);
}

/* The first free block of @size or more among the first @tries of a bin, or 0. */
static uint64_t search(struct edit *edit, uint64_t bin, uint64_t size, uint64_t tries)
{
	uint64_t previous = 0;

	for (uint64_t block = edit_get(edit, bin); block && tries-- && !edit->spoilt;) {
		/* No cycle can pass this. */
		edit_require(edit, edit_get(edit, block + PREVIOUS) == previous);
		if (block_size(edit, block, 0) >= size)
			return block;
		previous = block;
		block = edit_get(edit, block + NEXT);
	}
	return 0;
}

/* Returns the size that was taken, which is all of it if the rest could not be a block. */
static uint64_t carve(struct edit *edit, uint64_t block, uint64_t size)
{
	uint64_t whole = unlist(edit, block);

	/* The new owner's bytes are not logged, and these three must survive an abort. */
	edit_set(edit, block + NEXT, 0);
	edit_set(edit, block + PREVIOUS, 0);
	edit_set(edit, block + whole - WORD, 0);
	if (whole >= size + BLOCK_MIN) {
		enlist(edit, block + size, whole - size);
		return size;
	}
	edit_set(edit, block + whole, edit_get(edit, block + whole) & ~(uint64_t)AFTER_FREE);
	return whole;
}

/* Finds a place for a block, whose *@size may rise. Returns 0 if there is none. */
static uint64_t take(struct edit *edit, uint64_t *size)
{
	uint64_t end = blocks_end(edit);
	uint64_t block = 0;

	for (uint64_t bin = bin_of(*size); !block && bin < HEAD_AT(padding); bin += WORD)
		block = search(edit, bin, *size, QUICK_TRIES);
	if (!block && *size <= edit->heap->log_start - end) {
		edit_set(edit, HEAD_AT(span), end + *size - FIRST_BLOCK);
		return end;
	}
	block = block ?: search(edit, bin_of(*size), *size, UINT64_MAX);
	if (block)
		*size = carve(edit, block, *size);
	return block;
}

int pmkv_tx_alloc(struct pmkv_heap *heap, size_t len, uint64_t *offset)
{
	struct edit edit = { .heap = heap };
	uint64_t block;
	uint64_t size;
	int rc;

	if (!heap->in_tx)
		return -EINVAL;
	if (len > heap->log_start)
		return -ENOSPC;
	size = MAX(align_up(len + WORD, REGION_ALIGN), BLOCK_MIN);
	block = take(&edit, &size);
	if (!block)
		return edit.spoilt ? -EUCLEAN : -ENOSPC;
	edit_set(&edit, block, tag_of(block, size, USED));
	rc = edit_apply(&edit, heap, entry_bytes(0));
	if (rc)
		return rc;
	pmkv__log_append(heap, block, ENTRY_FRESH);
	memset(heap->base + block + WORD, 0, size - WORD);
	*offset = block + WORD;
	return 0;
}

int pmkv__block_flush(const struct pmkv_heap *heap, uint64_t block)
{
	struct edit edit = { .heap = heap };
	uint64_t size = block_size(&edit, block, USED | (edit_get(&edit, block) & DOOMED));

	if (!size)
		return -EUCLEAN;
	region_flush(&heap->region, heap->base + block + WORD, size - WORD);
	return 0;
}

int pmkv_tx_free(struct pmkv_heap *heap, uint64_t offset)
{
	struct edit edit = { .heap = heap };
	uint64_t block = offset - WORD;
	int rc;

	if (!heap->in_tx)
		return -EINVAL;
	if (!block_size(&edit, block, USED))
		return -EFAULT;
	edit_set(&edit, block, edit_get(&edit, block) | DOOMED);
	rc = edit_apply(&edit, heap, entry_bytes(0) + EDIT_BYTES);
	if (rc)
		return rc;
	pmkv__log_append(heap, block, ENTRY_DOOMED);
	heap->log_promised += EDIT_BYTES;
	return 0;
}

int pmkv__block_release(struct pmkv_heap *heap, uint64_t block)
{
	struct edit edit = { .heap = heap };
	uint64_t end = block + block_size(&edit, block, USED | DOOMED);
	bool after_free = edit_get(&edit, block) & AFTER_FREE;

	edit_set(&edit, block, 0);
	if (after_free) {
		uint64_t size = edit_get(&edit, block - WORD);

		block -= size;
		edit_require(&edit, unlist(&edit, block) == size);
	}
	if (end == blocks_end(&edit)) {
		edit_set(&edit, HEAD_AT(span), block - FIRST_BLOCK);
		return edit_apply(&edit, heap, 0);
	}
	if (edit_get(&edit, end) & USED)
		edit_set(&edit, end, edit_get(&edit, end) | AFTER_FREE);
	else
		end += unlist(&edit, end);
	if (!edit.spoilt)
		enlist(&edit, block, end - block);
	return edit_apply(&edit, heap, 0);
}

void *pmkv_heap_at(const struct pmkv_heap *heap, uint64_t offset, size_t len)
{
	struct edit edit = { .heap = heap };
	uint64_t size = block_size(&edit, offset - WORD, USED);

	return size && len <= size - WORD ? heap->base + offset : NULL;
}

/* Walks the blocks in order of address, and returns how many are free. */
static uint64_t check_blocks(struct edit *edit, struct pmkv_heap_info *info)
{
	uint64_t end = blocks_end(edit);
	uint64_t free_blocks = 0;
	bool after_free = false;

	for (uint64_t block = FIRST_BLOCK; block < end && !edit->spoilt;) {
		uint64_t tag = edit_get(edit, block);
		uint64_t size =
			block_size(edit, block, tag & (edit->heap->in_tx ? USED | DOOMED : USED));

		edit_require(edit, !(tag & AFTER_FREE) == !after_free);
		if (tag & USED) {
			info->count++;
			info->used_bytes += size;
		} else {
			free_blocks++;
			edit_require(edit,
				     !after_free && edit_get(edit, block + size - WORD) == size);
		}
		after_free = !(tag & USED);
		block += size;
	}
	edit_require(edit, !after_free);
	return free_blocks;
}

/* Walks the lists, and returns how many blocks they hold. */
static uint64_t check_bins(struct edit *edit)
{
	uint64_t free_blocks = 0;

	for (uint64_t bin = HEAD_AT(bins); bin < HEAD_AT(padding); bin += WORD) {
		uint64_t previous = 0;

		for (uint64_t block = edit_get(edit, bin); block && !edit->spoilt; free_blocks++) {
			edit_require(edit, bin_of(block_size(edit, block, 0)) == bin);
			edit_require(edit, edit_get(edit, block + PREVIOUS) == previous);
			previous = block;
			block = edit_get(edit, block + NEXT);
		}
	}
	return free_blocks;
}

int pmkv_heap_check(const struct pmkv_heap *heap, struct pmkv_heap_info *info)
{
	struct pmkv_heap_info found = { .log_bytes = heap->log_bytes };
	struct edit edit = { .heap = heap };

	if (pmkv__sized_check(info, sizeof(*info)) == -EINVAL)
		return -EINVAL;
	if (check_blocks(&edit, &found) != check_bins(&edit) || edit.spoilt)
		return -EUCLEAN;
	found.size = info->size;
	found.free_bytes = heap->log_start - FIRST_BLOCK - WORD - found.used_bytes;
	memset(info, 0, found.size);
	*info = found;
	return 0;
}
