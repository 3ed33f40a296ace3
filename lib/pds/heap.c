// SPDX-License-Identifier: BSD-3-Clause
/* Opening a heap, and the life of a transaction. */
#include "pds/heap.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC_WORD (HEAP_MAGIC | HEAP_VERSION << HEAP_MAGIC_BITS)

static int head_check(const struct pmkv_heap *heap)
{
	const struct heap_head *head = heap->head;

	if (!head->magic)
		return pmkv__all_zero(heap->base, heap->region.len) ? 0 : -EMEDIUMTYPE;
	if (head->magic % (UINT64_C(1) << HEAP_MAGIC_BITS) != HEAP_MAGIC)
		return -EMEDIUMTYPE;
	if (head->magic != MAGIC_WORD || head->features)
		return -EPROTONOSUPPORT;
	if (head->bytes > heap->region.len || head->bytes % REGION_ALIGN)
		return -EUCLEAN;
	if (head->bytes < PMKV_HEAP_MIN && (head->bytes || head->epoch || head->span))
		return -EUCLEAN;
	return 0;
}

static int copy_privately(struct pmkv_heap *heap)
{
	void *copy;

	if (heap->copied)
		return 0;
	copy = malloc(heap->region.len);
	if (!copy)
		return -ENOMEM;
	heap->base = memcpy(copy, heap->region.data, heap->region.len);
	heap->copied = true;
	return 0;
}

/* A reader may not roll back in place, so it does that in a copy, until a writer comes. */
static int recover_for_reading(struct pmkv_heap *heap)
{
	const struct heap_head *head = heap->head;
	int rc;

	if (head->settled != head->bytes + head->epoch) {
		region_flush(&heap->region, heap->region.data, HEAD_AT(settled));
		region_fence(&heap->region);
	}
	heap->region.flush = NULL;
	heap->region.fence = NULL;
	rc = heap->log_used ? copy_privately(heap) : 0;
	if (!rc)
		pmkv__log_undo(heap);
	return rc;
}

static int recover_for_writing(struct pmkv_heap *heap)
{
	uint64_t bytes = heap->region.len - heap->region.len % REGION_ALIGN;
	struct heap_head *head = heap->head;

	if (!head->bytes) {
		store_word(&head->magic, MAGIC_WORD);
		region_flush(&heap->region, &head->magic, sizeof(head->magic));
		region_fence(&heap->region);
	}
	pmkv__log_undo(heap);
	/* The log is empty, so it may move to the end of a region that has grown. */
	if (head->bytes != bytes)
		store_word(&head->bytes, bytes);
	pmkv__head_settle(heap);
	return pmkv__log_load(heap);
}

int pmkv_heap_open(const struct pmkv_region *region, struct pmkv_heap **out)
{
	int rc = pmkv__region_check(region, PMKV_HEAP_MIN);
	struct pmkv_heap *heap;

	if (rc)
		return rc;
	heap = calloc(1, sizeof(*heap));
	if (!heap)
		return -ENOMEM;
	heap->region = *region;
	heap->base = region->data;

	if ((uintptr_t)region->data % REGION_ALIGN)
		rc = copy_privately(heap);
	rc = rc ?: head_check(heap) ?: pmkv__log_load(heap);
	if (!rc)
		rc = region->flags & PMKV_RDONLY ? recover_for_reading(heap)
						 : recover_for_writing(heap);
	if (rc) {
		pmkv_heap_close(heap);
		return rc;
	}
	*out = heap;
	return 0;
}

static const char *open_failure(int rc)
{
	switch (rc) {
	case -ERANGE:
		return "the value is too small for a heap, which needs 4096 bytes";
	case -EMEDIUMTYPE:
		return "the value is not a heap; use another key, or erase this one";
	case -EPROTONOSUPPORT:
		return "the value's heap has a newer format; rebuild the plugin with a newer pmkv";
	case -EUCLEAN:
		return "the value's heap is damaged or cut short; restore the key, or erase it";
	default:
		return strerror(-rc);
	}
}

int pmkv_heap_open_value(struct pmkv_call *call, const struct pmkv_value *value,
			 struct pmkv_heap **out)
{
	struct pmkv_region region;
	int rc;

	if (!value->data)
		return call->ops->fail(call, -EINVAL, "a heap needs a key; name one");
	pmkv_region_init(&region, call, value->data, value->len);
	if (value->flags & PMKV_SHARED)
		region.flags |= PMKV_RDONLY;
	rc = pmkv_heap_open(&region, out);
	return rc ? call->ops->fail(call, rc, "%s", open_failure(rc)) : 0;
}

void pmkv_heap_close(struct pmkv_heap *heap)
{
	if (!heap)
		return;
	pmkv_tx_abort(heap);
	if (heap->copied)
		free(heap->base);
	free(heap);
}

void *pmkv_heap_root(const struct pmkv_heap *heap)
{
	return heap->head->root;
}

int pmkv_tx_begin(struct pmkv_heap *heap)
{
	if (heap->region.flags & PMKV_RDONLY)
		return -EROFS;
	if (heap->in_tx)
		return -EALREADY;
	heap->in_tx = true;
	return 0;
}

static bool within(uint64_t offset, size_t len, uint64_t start, uint64_t end)
{
	return offset >= start && offset <= end && len <= end - offset;
}

int pmkv_tx_add(struct pmkv_heap *heap, const void *addr, size_t len)
{
	uint64_t offset = (uintptr_t)addr - (uintptr_t)heap->base;

	if (!heap->in_tx)
		return -EINVAL;
	if (!within(offset, len, HEAD_AT(root), HEAD_AT(span)) &&
	    !within(offset, len, FIRST_BLOCK, MIN(FIRST_BLOCK + heap->head->span, heap->log_start)))
		return -EFAULT;
	if (entry_bytes(len) > log_room(heap))
		return -ENOSPC;
	pmkv__log_append(heap, offset, (uint32_t)len);
	region_fence(&heap->region);
	return 0;
}

int pmkv_tx_commit(struct pmkv_heap *heap)
{
	int rc = 0;

	if (!heap->in_tx)
		return -EINVAL;
	heap->log_promised = 0;
	/* Freeing a block logs the words that it changes, so this loop comes to them too. */
	for (uint32_t at = 0; !rc && at < heap->log_used;) {
		const struct log_entry *entry = log_at(heap, at);

		if (entry->len == ENTRY_DOOMED)
			rc = pmkv__block_release(heap, entry->offset);
		else if (entry->len == ENTRY_FRESH)
			rc = pmkv__block_flush(heap, entry->offset);
		else
			region_flush(&heap->region, heap->base + entry->offset, entry->len);
		at += (uint32_t)entry_bytes(entry_saved(entry->len));
	}
	if (rc)
		pmkv__log_undo(heap);
	else
		pmkv__log_retire(heap);
	heap->in_tx = false;
	return rc;
}

void pmkv_tx_abort(struct pmkv_heap *heap)
{
	if (heap->in_tx)
		pmkv__log_undo(heap);
	heap->in_tx = false;
}
