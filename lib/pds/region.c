// SPDX-License-Identifier: BSD-3-Clause
#include "pds/region.h"

#include <string.h>

/* So that the archive needs no other library. */
#define XXH_INLINE_ALL
#include <xxhash.h>

/* No struct will grow to this; a size past it was never set. */
#define STRUCT_BYTES_MAX 4096U

bool pmkv__all_zero(const uint8_t *bytes, size_t len)
{
	return !len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1));
}

int pmkv__sized_check(const void *theirs, size_t our_size)
{
	const uint32_t *size = theirs;

	if (!size || *size < our_size || *size > STRUCT_BYTES_MAX)
		return -EINVAL;
	return pmkv__all_zero((const uint8_t *)theirs + our_size, *size - our_size) ? 0 : -E2BIG;
}

int pmkv__region_check(const struct pmkv_region *region, size_t min_len)
{
	int rc = pmkv__sized_check(region, sizeof(*region));

	if (rc)
		return rc;
	if (region->flags & ~PMKV_RDONLY)
		return -EINVAL;
	if (region->len < min_len)
		return -ERANGE;
	if (region->len > PMKV_POOL_MAX)
		return -E2BIG;
	if (!region->data || (!region->flags && (uintptr_t)region->data % REGION_ALIGN))
		return -EINVAL;
	return 0;
}

uint64_t pmkv__hash(const void *data, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, len, seed);
}

static void call_flush(void *arg, const void *addr, size_t len)
{
	struct pmkv_call *call = arg;

	call->ops->flush(call, addr, len);
}

static void call_fence(void *arg)
{
	struct pmkv_call *call = arg;

	call->ops->fence(call);
}

void pmkv_region_init(struct pmkv_region *region, struct pmkv_call *call, void *data, size_t len)
{
	*region = (struct pmkv_region){
		.size = sizeof(*region),
		.flags = call->flags & PMKV_SHARED ? PMKV_RDONLY : 0,
		.data = data,
		.len = len,
		.flush = call_flush,
		.fence = call_fence,
		.arg = call,
	};
}
