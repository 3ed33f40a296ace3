// SPDX-License-Identifier: BSD-3-Clause
/* Local keys and tags. Each is a place in one table, from 1, and a count of that place's uses. */
#include "driver.h"

static_assert(sizeof(struct range) == 64, "a range is one cache line");

/* Returns it zeroed but for its domain, its kind and its key, which is never 0; or NULL. */
struct range *range_add(struct pd *pd, enum range_kind kind)
{
	struct context *context = pd->context;
	struct range *range = context->free_range;

	if (range) {
		context->free_range = range->next_free;
	} else if (context->range_count < RANGES_MAX) {
		range = &context->ranges[++context->range_count];
		range->key = context->range_count << USE_BITS | context->first_use;
	} else {
		return NULL;
	}
	*range = (struct range){
		.pd = pd,
		.kind = kind,
		.key = (range->key & ~UINT16_MAX) | (uint16_t)(range->key + 1),
	};
	return range;
}

void range_remove(struct range *range)
{
	struct context *context = range->pd->context;

	range->kind = RANGE_FREE;
	range->next_free = context->free_range;
	context->free_range = range;
}

struct range *range_find(const struct pd *pd, uint32_t key, enum range_kind kind)
{
	struct range *range = range_place(pd->context, key);

	return range->key == key && range->pd == pd && range->kind == kind ? range : NULL;
}

/* @range is what range_find() gave. */
int range_check(const struct range *range, uint64_t addr, uint64_t len, bool write)
{
	if (!range)
		return ENOKEY;
	if (write && !range->writable)
		return EROFS;
	return len > range->len || addr - range->start > range->len - len ? ERANGE : 0;
}
