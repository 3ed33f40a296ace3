// SPDX-License-Identifier: BSD-3-Clause
/* The undo log. Entries carry checksums, so that adding some takes one fence. */
#include <string.h>

#include "pds/heap.h"

static uint64_t entry_sum(const struct pmkv_heap *heap, const struct log_entry *entry)
{
	uint64_t seed = heap->log_used ? log_at(heap, heap->log_last)->sum : heap->head->epoch;

	return pmkv__hash(&entry->offset,
			  sizeof(*entry) - sizeof(entry->sum) + entry_saved(entry->len), seed);
}

static void take_entry(struct pmkv_heap *heap, const struct log_entry *entry)
{
	heap->log_last = heap->log_used;
	heap->log_used += (uint32_t)entry_bytes(entry_saved(entry->len));
}

static void log_empty(struct pmkv_heap *heap)
{
	heap->log_used = 0;
	heap->log_promised = 0;
	heap->log_last = 0;
}

int pmkv__log_load(struct pmkv_heap *heap)
{
	uint64_t bytes = heap->head->bytes ?: PMKV_HEAP_MIN;

	/* The log's start never falls as the heap grows. */
	heap->log_start = bytes - MIN(MAX(bytes / 8, LOG_MIN_BYTES), LOG_MAX_BYTES);
	heap->log_start = align_up(heap->log_start, REGION_ALIGN);
	heap->log_bytes = (uint32_t)(bytes - heap->log_start);
	log_empty(heap);

	while (log_room(heap) >= sizeof(struct log_entry)) {
		const struct log_entry *entry = log_at(heap, heap->log_used);
		uint32_t saved = entry_saved(entry->len);

		if (entry_bytes(saved) > log_room(heap) || entry->sum != entry_sum(heap, entry))
			break;
		if (entry->previous != heap->log_last || entry->offset < HEAD_AT(root) ||
		    entry->offset > heap->log_start || saved > heap->log_start - entry->offset)
			return -EUCLEAN;
		take_entry(heap, entry);
	}
	return 0;
}

void pmkv__log_append(struct pmkv_heap *heap, uint64_t offset, uint32_t len)
{
	struct log_entry *entry = log_at(heap, heap->log_used);

	entry->offset = offset;
	entry->len = len;
	entry->previous = heap->log_last;
	memcpy(entry + 1, heap->base + offset, entry_saved(len));
	entry->sum = entry_sum(heap, entry);
	region_flush(&heap->region, entry, entry_bytes(entry_saved(len)));
	take_entry(heap, entry);
}

void pmkv__log_store(struct pmkv_heap *heap, const uint64_t *offsets, const uint64_t *values,
		     uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		pmkv__log_append(heap, offsets[i], sizeof(uint64_t));
	region_fence(&heap->region);
	for (uint32_t i = 0; i < count; i++)
		store_word((uint64_t *)(heap->base + offsets[i]), values[i]);
}

/* A process that died may have left them visible, yet liable to be taken back by a power cut. */
void pmkv__head_settle(const struct pmkv_heap *heap)
{
	struct heap_head *head = heap->head;

	if (head->settled == head->bytes + head->epoch)
		return;
	region_flush(&heap->region, &head->bytes, sizeof(head->bytes) + sizeof(head->epoch));
	region_fence(&heap->region);
	store_word(&head->settled, head->bytes + head->epoch);
	/* Were it lost, every reader would flush until the next writer came. */
	region_flush(&heap->region, &head->settled, sizeof(head->settled));
}

void pmkv__log_retire(struct pmkv_heap *heap)
{
	if (!heap->log_used)
		return;
	/* The changes are durable before the means to undo them go. */
	region_fence(&heap->region);
	store_word(&heap->head->epoch, heap->head->epoch + 1);
	pmkv__head_settle(heap);
	log_empty(heap);
}

/* Newest first, so that the oldest copy of a range wins. A crash in here starts it again. */
void pmkv__log_undo(struct pmkv_heap *heap)
{
	for (uint32_t at = heap->log_last; heap->log_used; at = log_at(heap, at)->previous) {
		const struct log_entry *entry = log_at(heap, at);

		memcpy(heap->base + entry->offset, entry + 1, entry_saved(entry->len));
		region_flush(&heap->region, heap->base + entry->offset, entry_saved(entry->len));
		if (!at)
			break;
	}
	pmkv__log_retire(heap);
}
