// SPDX-License-Identifier: BSD-3-Clause
/* Values out of line: writing, verifying and pinning them. */
#include "store/internal.h"

static uint32_t *sums_of(const uint8_t *value, uint32_t len)
{
	return (void *)(value + sums_offset(len));
}

static int extent_alloc(struct store *store, uint32_t len, struct store_extent *extent)
{
	uint64_t offset;
	int rc = batch_alloc(store, value_extent_bytes(len), &offset);

	if (!rc)
		*extent = (struct store_extent){ .data = store->base + offset, .len = len };
	return rc;
}

int store_reserve(struct store *store, uint32_t len, struct store_extent *extent)
{
	/* What is staged may be giving up the very space that is needed. */
	store_publish(store);
	return extent_alloc(store, len, extent);
}

bool store_seal(struct store *store, struct store_extent *extent, uint32_t max_blocks)
{
	for (; max_blocks && extent->sealed < extent->len; max_blocks--) {
		const uint8_t *block = extent->data + extent->sealed;
		uint32_t len = MIN(extent->len - extent->sealed, BLOCK_BYTES);

		extent->sum = block_sum(block, len);
		media_flush(store->media, block, len);
		if (extent->len > BLOCK_BYTES) {
			uint32_t *sum =
				sums_of(extent->data, extent->len) + extent->sealed / BLOCK_BYTES;

			*sum = extent->sum;
			media_flush(store->media, sum, sizeof(*sum));
		}
		extent->sealed += len;
	}
	return extent->sealed == extent->len;
}

void store_cancel(struct store *store, const struct store_extent *extent)
{
	heap_free(&store->heap, offset_of(store, extent->data), value_extent_bytes(extent->len));
}

struct value_ref value_of_extent(const struct store *store, const struct store_extent *extent)
{
	assert(extent->len && extent->sealed == extent->len);
	return (struct value_ref){
		.offset = offset_of(store, extent->data),
		.len = extent->len,
		.sum = extent->len <= BLOCK_BYTES ? extent->sum : 0,
	};
}

int value_write(struct store *store, const void *bytes, uint32_t len, struct value_ref *ref)
{
	struct store_extent extent;
	int rc = extent_alloc(store, len, &extent);

	if (rc)
		return rc;
	if (len <= BLOCK_BYTES) {
		media_copy(store->media, extent.data, bytes, len);
		extent.sum = block_sum(bytes, len);
		extent.sealed = len;
	} else {
		memcpy(extent.data, bytes, len);
		store_seal(store, &extent, UINT32_MAX);
	}
	*ref = value_of_extent(store, &extent);
	return 0;
}

static const uint32_t *item_sums(const struct store_item *item)
{
	const struct bucket *entry = item->bucket;

	return item->value_len <= BLOCK_BYTES ? &entry->value.sum
					      : sums_of(item->value, item->value_len);
}

int store_read(struct store *store, const struct store_item *item, void *buf)
{
	const struct bucket *entry = item->bucket;
	size_t bad;

	if (item->value_len)
		memcpy(buf, item->value, item->value_len);
	if (!(entry->shape & SHAPE_VALUE_OUT))
		return 0;
	bad = blocks_verify(buf, item->value_len, item_sums(item));
	if (unlikely(bad < item->value_len))
		return store_damage(store, "the value fails its checksum", item->value + bad);
	return 0;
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
