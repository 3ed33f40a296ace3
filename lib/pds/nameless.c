// SPDX-License-Identifier: BSD-3-Clause
/*
 * The nameless store. Keys from `used` on have never been given out: they are the
 * arena. Freed keys lie on a stack, and each key has a note of where it last lay
 * there. A key is free when its note is below the top and the stack agrees.
 *
 * So an insert writes only to free slots, and a free only above the top, and one
 * word then commits either, for any number of keys.
 */
#include <stdlib.h>

#include "pds/fixed.h"

#define TOP_AT	       WORD_AT(0) /* twice the height of the stack, plus which `used` counts */
#define USED_AT(which) WORD_AT(1 + (which))
#define AHEAD	       32U /* values that are fetched before their turn */

struct nameless_params {
	uint64_t value_bytes;
	uint64_t padding[3];
};
static_assert(sizeof(struct nameless_params) == PARAMS_BYTES, "nameless format changed");

/* A read-only region need not be aligned. */
typedef uint32_t cell_t __attribute__((aligned(1)));

struct pmkv_nameless {
	struct fixed fixed; /* the body has the values, then the stack, then the notes */
	cell_t *stack;
	cell_t *notes;
	uint32_t slot_bytes;
	uint32_t capacity;
	uint32_t used;
	uint32_t top;
	bool which;
};

static int shape(struct pmkv_nameless *store, uint64_t value_bytes)
{
	if (!value_bytes || value_bytes > PMKV_ITEM_MAX)
		return -EINVAL;
	pmkv__fixed_place_body(&store->fixed, (uint32_t)value_bytes, LOG_VALUES_MAX);
	store->slot_bytes = align_up(value_bytes, WORD_BYTES);
	return 0;
}

static uint64_t key_bytes(const struct pmkv_nameless *store)
{
	return store->slot_bytes + 2 * sizeof(cell_t);
}

static uint64_t slot_at(const struct pmkv_nameless *store, uint32_t key)
{
	return store->fixed.body + (uint64_t)key * store->slot_bytes;
}

size_t pmkv_nameless_bytes(const struct pmkv_nameless_opts *opts, uint32_t capacity)
{
	struct pmkv_nameless store = { 0 };
	uint64_t bytes;

	if (pmkv__sized_check(opts, sizeof(*opts)) || shape(&store, opts->value_bytes))
		return 0;
	bytes = store.fixed.body + capacity * key_bytes(&store);
	return capacity && bytes <= PMKV_POOL_MAX ? bytes : 0;
}

static int lay_out(struct fixed *fixed, const void *params)
{
	struct pmkv_nameless *store = container_of(fixed, struct pmkv_nameless, fixed);
	int rc = shape(store, ((const struct nameless_params *)params)->value_bytes);

	if (rc)
		return rc;
	if (fixed->bytes < fixed->body + key_bytes(store))
		return -ERANGE;
	store->capacity = MIN((fixed->bytes - fixed->body) / key_bytes(store), UINT32_MAX);
	store->stack = (void *)(fixed->base + slot_at(store, store->capacity));
	store->notes = store->stack + store->capacity;
	return 0;
}

static int load(struct fixed *fixed)
{
	struct pmkv_nameless *store = container_of(fixed, struct pmkv_nameless, fixed);
	uint64_t top = unseal(fixed_word(fixed, TOP_AT));
	uint64_t used = unseal(fixed_word(fixed, USED_AT(top % 2)));

	if (used > store->capacity || top / 2 > used)
		return -EUCLEAN;
	store->used = (uint32_t)used;
	store->top = (uint32_t)(top / 2);
	store->which = top % 2;
	return 0;
}

static const struct fixed_kind kind = {
	.magic = UINT64_C(0x656d616e76ab),
	.handle_bytes = sizeof(struct pmkv_nameless),
	.lay_out = lay_out,
	.load = load,
};

int pmkv_nameless_open(const struct pmkv_region *region, const struct pmkv_nameless_opts *opts,
		       struct pmkv_nameless **out)
{
	struct nameless_params params = { 0 };
	int rc = opts ? pmkv__sized_check(opts, sizeof(*opts)) : 0;

	if (rc)
		return rc;
	if (opts)
		params.value_bytes = opts->value_bytes;
	return pmkv__fixed_open(&kind, region, opts ? &params : NULL, (void **)out);
}

void pmkv_nameless_close(struct pmkv_nameless *store)
{
	free(store);
}

/* Whether @key has a value, were the stack @top high. */
static bool lives(const struct pmkv_nameless *store, uint32_t key, uint32_t top)
{
	return key < store->used &&
	       (!top || store->notes[key] >= top || store->stack[store->notes[key]] != key);
}

static bool stacked_soundly(const struct pmkv_nameless *store, uint32_t index)
{
	uint32_t key = store->stack[index];

	return key < store->used && store->notes[key] == index;
}

/* Makes what was flushed durable, and then the new top. */
static void commit(struct pmkv_nameless *store, uint32_t top)
{
	region_fence(&store->fixed.region);
	pmkv__fixed_commit(&store->fixed, TOP_AT, seal((uint64_t)top * 2 + store->which));
	store->top = top;
}

int pmkv_nameless_peek(const struct pmkv_nameless *store, size_t count, uint32_t *keys)
{
	uint32_t top = store->top, used = store->used;

	if (count > store->capacity - used + top)
		return -ENOSPC;
	for (size_t i = 0; i < count; i++) {
		keys[i] = top ? store->stack[top - 1] : used++;
		if (i < AHEAD && keys[i] < store->capacity)
			__builtin_prefetch(store->fixed.base + slot_at(store, keys[i]));
		if (top && !stacked_soundly(store, --top))
			return -EUCLEAN;
	}
	return 0;
}

int pmkv_nameless_insert(struct pmkv_nameless *store, size_t count, const void *values,
			 uint32_t *keys)
{
	const struct fixed *fixed = &store->fixed;
	int rc = fixed_read_only(fixed) ? -EROFS : pmkv_nameless_peek(store, count, keys);
	uint32_t popped = MIN(count, store->top);

	if (rc || !count)
		return rc;
	for (size_t i = 0; i < count; i++)
		memcpy(fixed->base + slot_at(store, keys[i]),
		       (const uint8_t *)values + i * fixed->value_bytes, fixed->value_bytes);
	/* Only now, since a store to a line that is being flushed has to wait. */
	for (size_t i = 0; i < popped; i++)
		region_flush(&fixed->region, fixed->base + slot_at(store, keys[i]),
			     fixed->value_bytes);
	if (count > popped) {
		uint64_t *used = (uint64_t *)(fixed->base + USED_AT(!store->which));

		region_flush(&fixed->region, fixed->base + slot_at(store, store->used),
			     (count - popped) * store->slot_bytes);
		store->used += count - popped;
		store->which = !store->which;
		store_word(used, seal(store->used));
		region_flush(&fixed->region, used, sizeof(*used));
	}
	commit(store, store->top - popped);
	return 0;
}

int pmkv_nameless_erase(struct pmkv_nameless *store, size_t count, const uint32_t *keys)
{
	const struct pmkv_region *region = &store->fixed.region;
	uint32_t top = store->top;

	if (fixed_read_only(&store->fixed))
		return -EROFS;
	for (size_t i = 0; i < count; i++) {
		if (!lives(store, keys[i], top))
			return -ENOENT;
		if (top == store->used)
			return -EUCLEAN;
		store->stack[top] = keys[i];
		store->notes[keys[i]] = top++;
	}
	if (!count)
		return 0;
	for (size_t i = 0; i < count; i++)
		region_flush(region, &store->notes[keys[i]], sizeof(cell_t));
	region_flush(region, &store->stack[store->top], count * sizeof(cell_t));
	commit(store, top);
	return 0;
}

void *pmkv_nameless_at(const struct pmkv_nameless *store, uint32_t key)
{
	if (!lives(store, key, store->top))
		return NULL;
	return fixed_value(&store->fixed, slot_at(store, key));
}

/* It starts to fetch the first values meanwhile. */
static bool all_live(const struct pmkv_nameless *store, size_t count, const uint32_t *keys)
{
	for (size_t i = 0; i < count; i++) {
		if (i < AHEAD && keys[i] < store->used)
			__builtin_prefetch(store->fixed.base + slot_at(store, keys[i]));
		if (!lives(store, keys[i], store->top))
			return false;
	}
	return true;
}

int pmkv_nameless_get(const struct pmkv_nameless *store, size_t count, const uint32_t *keys,
		      void *values)
{
	const struct fixed *fixed = &store->fixed;

	if (!all_live(store, count, keys))
		return -ENOENT;
	for (size_t i = 0; i < count; i++)
		memcpy((uint8_t *)values + i * fixed->value_bytes,
		       fixed_value(fixed, slot_at(store, keys[i])), fixed->value_bytes);
	return 0;
}

int pmkv_nameless_update(struct pmkv_nameless *store, size_t count, const uint32_t *keys,
			 const void *values)
{
	const struct fixed *fixed = &store->fixed;

	if (fixed_read_only(fixed))
		return -EROFS;
	if (!all_live(store, count, keys))
		return -ENOENT;
	for (size_t done = 0; done < count; done += fixed->log_values) {
		uint32_t group = MIN(count - done, fixed->log_values);
		uint64_t offsets[LOG_VALUES_MAX];

		for (uint32_t i = 0; i < group; i++)
			offsets[i] = slot_at(store, keys[done + i]);
		pmkv__fixed_update(fixed, offsets,
				   (const uint8_t *)values + done * fixed->value_bytes, group);
	}
	return 0;
}

int pmkv_nameless_info(const struct pmkv_nameless *store, struct pmkv_nameless_info *info)
{
	int rc = pmkv__sized_check(info, sizeof(*info));

	if (rc)
		return rc;
	info->value_bytes = store->fixed.value_bytes;
	info->capacity = store->capacity;
	info->count = store->used - store->top;
	return 0;
}

int pmkv_nameless_check(const struct pmkv_nameless *store)
{
	for (uint32_t i = 0; i < store->top; i++) {
		if (!stacked_soundly(store, i))
			return -EUCLEAN;
	}
	return 0;
}
