// SPDX-License-Identifier: BSD-3-Clause
/*
 * The blocked Bloom filter: all of a key's bits lie in one pair of cache lines.
 * Bits are only ever set, so whatever part of an add a crash leaves is sound.
 */
#include <stdlib.h>

#include "pds/fixed.h"

#define BLOCK_BITS     (PAIR_BYTES * UINT64_C(8))
#define ENTRY_BITS_MAX 32U
#define AHEAD	       16U /* keys whose blocks are on their way */

struct filter_params {
	uint64_t key_bytes;
	uint64_t seed;
	uint64_t entry_bits; /* a key sets half as many */
	uint64_t padding;
};
static_assert(sizeof(struct filter_params) == PARAMS_BYTES, "filter format changed");

struct pmkv_filter {
	struct fixed fixed;
	struct filter_params params;
	uint64_t blocks;
};

static bool params_valid(const struct filter_params *params)
{
	return params->key_bytes && params->key_bytes <= PMKV_ITEM_MAX && params->entry_bits >= 2 &&
	       params->entry_bits <= ENTRY_BITS_MAX;
}

static int params_from(const struct pmkv_filter_opts *opts, struct filter_params *params)
{
	int rc = pmkv__sized_check(opts, sizeof(*opts));

	if (rc)
		return rc;
	*params = (struct filter_params){ opts->key_bytes, opts->seed,
					  .entry_bits = opts->entry_bits ?: 11 };
	return params_valid(params) && !opts->reserved ? 0 : -EINVAL;
}

size_t pmkv_filter_bytes(const struct pmkv_filter_opts *opts, uint64_t entries)
{
	struct filter_params params;
	uint64_t bits;

	if (params_from(opts, &params) ||
	    entries > (PMKV_POOL_MAX - sizeof(struct fixed_head)) * 8 / params.entry_bits)
		return 0;
	bits = align_up(MAX(entries, 1) * params.entry_bits, BLOCK_BITS);
	return sizeof(struct fixed_head) + bits / 8;
}

static int lay_out(struct fixed *fixed, const void *params)
{
	struct pmkv_filter *filter = container_of(fixed, struct pmkv_filter, fixed);

	memcpy(&filter->params, params, PARAMS_BYTES);
	if (!params_valid(&filter->params))
		return -EINVAL;
	pmkv__fixed_place_body(fixed, 0, 0);
	if (fixed->bytes < fixed->body + PAIR_BYTES)
		return -ERANGE;
	filter->blocks = (fixed->bytes - fixed->body) / PAIR_BYTES;
	return 0;
}

static const struct fixed_kind kind = {
	.magic = UINT64_C(0x746c696676ab),
	.handle_bytes = sizeof(struct pmkv_filter),
	.lay_out = lay_out,
};

int pmkv_filter_open(const struct pmkv_region *region, const struct pmkv_filter_opts *opts,
		     struct pmkv_filter **out)
{
	struct filter_params params;
	int rc = opts ? params_from(opts, &params) ?: pmkv__seed_choose(&params.seed) : 0;

	return rc ?: pmkv__fixed_open(&kind, region, opts ? &params : NULL, (void **)out);
}

void pmkv_filter_close(struct pmkv_filter *filter)
{
	free(filter);
}

/* A key on its way through a batch. */
struct probe {
	uint8_t *block;
	uint64_t hash;
};

static inline struct probe probe_start(const struct pmkv_filter *filter, const uint8_t *keys,
				       size_t index)
{
	const struct filter_params *params = &filter->params;
	uint64_t hash =
		pmkv__hash(keys + index * params->key_bytes, params->key_bytes, params->seed);
	uint8_t *block =
		filter->fixed.base + filter->fixed.body + scale(hash, filter->blocks) * PAIR_BYTES;

	__builtin_prefetch(block);
	__builtin_prefetch(block + LINE_BYTES);
	return (struct probe){ block, hash };
}

static inline uint64_t probe_next_bit(struct probe *probe)
{
	probe->hash *= MIX;
	return scale(probe->hash, BLOCK_BITS);
}

int pmkv_filter_add(struct pmkv_filter *filter, size_t count, const void *keys)
{
	const struct pmkv_region *region = &filter->fixed.region;
	struct probe probes[AHEAD];

	if (fixed_read_only(&filter->fixed))
		return -EROFS;
	for (size_t done = 0; done < count; done += AHEAD) {
		size_t group = MIN(count - done, AHEAD);

		for (size_t i = 0; i < group; i++)
			probes[i] = probe_start(filter, keys, done + i);
		for (struct probe *probe = probes; probe < probes + group; probe++) {
			for (uint64_t i = filter->params.entry_bits / 2; i; i--) {
				uint64_t bit = probe_next_bit(probe);

				probe->block[bit / 8] |= 1U << bit % 8;
			}
			/* Even if no bit was new: a process that died may have set it. */
			region_flush(region, probe->block, PAIR_BYTES);
		}
	}
	region_fence(region);
	return 0;
}

/* It reads every bit, since a branch that goes either way costs more than they do. */
static inline unsigned probe_test(struct probe probe, uint64_t bits)
{
	uint64_t all = 1;

	for (; bits; bits--) {
		uint64_t bit = probe_next_bit(&probe);
		uint64_t word;

		memcpy(&word, probe.block + bit / 64 * WORD_BYTES, sizeof(word));
		all &= word >> bit % 64;
	}
	return (unsigned)all;
}

size_t pmkv_filter_test(const struct pmkv_filter *filter, size_t count, const void *keys,
			uint8_t *maybe)
{
	uint64_t bits = filter->params.entry_bits / 2;
	struct probe probes[AHEAD];
	size_t found = 0;

	for (size_t i = 0; i < MIN(count, AHEAD); i++)
		probes[i] = probe_start(filter, keys, i);
	for (size_t i = 0; i < count; i++) {
		struct probe probe = probes[i % AHEAD];
		unsigned answer;

		if (i + AHEAD < count)
			probes[i % AHEAD] = probe_start(filter, keys, i + AHEAD);
		answer = probe_test(probe, bits);
		found += answer;
		if (maybe)
			maybe[i] = (uint8_t)answer;
	}
	return found;
}

int pmkv_filter_clear(struct pmkv_filter *filter)
{
	const struct fixed *fixed = &filter->fixed;

	if (fixed_read_only(fixed))
		return -EROFS;
	memset(fixed->base + fixed->body, 0, filter->blocks * PAIR_BYTES);
	region_flush(&fixed->region, fixed->base + fixed->body, filter->blocks * PAIR_BYTES);
	region_fence(&fixed->region);
	return 0;
}
