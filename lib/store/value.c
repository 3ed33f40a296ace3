// SPDX-License-Identifier: BSD-3-Clause
/* Values out of line: writing, verifying and pinning them. */
#include "store/entry.h"
#include "store/internal.h"

static uint32_t *sums_of(const uint8_t *value, uint32_t len)
{
	return (void *)(value + sums_offset(len));
}

int extent_alloc(struct store *store, uint32_t len, bool raw, struct store_extent *extent)
{
	uint64_t offset;
	int rc = batch_alloc(store, extent_bytes(len, raw), &offset);

	if (!rc)
		*extent = (struct store_extent){ .data = store->base + offset,
						 .len = len,
						 .raw = raw };
	return rc;
}

int store_reserve(struct store *store, uint32_t len, struct store_extent *extent)
{
	/* What is staged may be giving up the very space that is needed. */
	store_publish(store);
	return extent_alloc(store, len, false, extent);
}

static uint32_t next_block_len(const struct store_extent *extent)
{
	return MIN(extent->len - extent->sealed, BLOCK_BYTES);
}

/* Notes the sum of the extent's next block, which has been flushed. */
static void block_sealed(struct store *store, struct store_extent *extent, uint32_t sum)
{
	extent->sum = sum;
	if (extent->len > BLOCK_BYTES && !extent->raw) {
		uint32_t *stored =
			sums_of(extent->data, extent->len) + extent->sealed / BLOCK_BYTES;

		*stored = sum;
		media_flush(store->media, stored, sizeof(*stored));
	}
	extent->sealed += next_block_len(extent);
}

bool store_seal(struct store *store, struct store_extent *extent, uint32_t max_blocks)
{
	for (; max_blocks && extent->sealed < extent->len; max_blocks--) {
		const uint8_t *block = extent->data + extent->sealed;
		uint32_t sum = block_sum(block, next_block_len(extent));

		media_flush(store->media, block, next_block_len(extent));
		block_sealed(store, extent, sum);
	}
	return extent->sealed == extent->len;
}

/* Fills and seals the next block. */
void extent_append(struct store *store, struct store_extent *extent, const void *bytes,
		   uint32_t sum)
{
	media_copy(store->media, extent->data + extent->sealed, bytes, next_block_len(extent));
	block_sealed(store, extent, sum);
}

void store_cancel(struct store *store, const struct store_extent *extent)
{
	heap_free(&store->heap, offset_of(store, extent->data),
		  extent_bytes(extent->len, extent->raw));
}

struct value_ref value_of_extent(const struct store *store, const struct store_extent *extent)
{
	assert(extent->sealed == extent->len);
	return (struct value_ref){
		.offset = offset_of(store, extent->data),
		.len = extent->len,
		.sum = extent->len <= BLOCK_BYTES && !extent->raw ? extent->sum : 0,
	};
}

int value_write(struct store *store, const void *bytes, uint32_t len, struct value_ref *ref)
{
	struct store_extent extent;
	int rc = extent_alloc(store, len, false, &extent);

	if (rc)
		return rc;
	while (extent.sealed < len) {
		const uint8_t *block = (const uint8_t *)bytes + extent.sealed;

		extent_append(store, &extent, block, block_sum(block, next_block_len(&extent)));
	}
	*ref = value_of_extent(store, &extent);
	return 0;
}

int value_read(struct store *store, const struct blocks *value, uint32_t offset, uint32_t len,
	       void *buf)
{
	const void *bad = blocks_read(value, offset, len, buf);

	return unlikely(bad) ? store_damage(store, "the value fails its checksum", bad) : 0;
}

int store_read_range(struct store *store, const struct store_item *item, uint32_t offset,
		     uint32_t len, void *buf)
{
	struct blocks value = item_blocks(item);

	return value_read(store, &value, offset, len, buf);
}

int store_verify(struct store *store, const struct store_pin *pin, uint32_t offset, uint32_t len)
{
	return value_read(store, &(struct blocks){ pin->data, pin->len, pin->sums }, offset, len,
			  NULL);
}

void store_pin(struct store *store, const struct store_item *item, struct store_pin *pin)
{
	assert(item->value_len > BLOCK_BYTES);
	*pin = (struct store_pin){
		.data = item->value,
		.sums = item_sums(item),
		.len = item->value_len,
	};
	LIST_INSERT_HEAD(&store->pins, pin, link);
}

bool value_pinned(const struct store *store, const struct store_item *item)
{
	const struct store_pin *pin;

	if (item->value_len <= BLOCK_BYTES)
		return false;
	LIST_FOREACH(pin, &store->pins, link) {
		if (pin->data == item->value)
			return true;
	}
	return false;
}

/* Frees an extent that no entry holds, unless a pin does: the last of those frees it. */
void value_release(struct store *store, struct extent extent)
{
	struct store_pin *pin;

	if (extent.bytes > BLOCK_BYTES) {
		LIST_FOREACH(pin, &store->pins, link) {
			if (pin->data == store->base + extent.offset) {
				pin->orphaned = true;
				return;
			}
		}
	}
	heap_free(&store->heap, extent.offset, extent.bytes);
}

void store_unpin(struct store *store, struct store_pin *pin)
{
	LIST_REMOVE(pin, link);
	if (pin->orphaned)
		value_release(store, (struct extent){ offset_of(store, pin->data),
						      value_extent_bytes(pin->len) });
}
