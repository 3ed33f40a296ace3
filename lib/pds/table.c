// SPDX-License-Identifier: BSD-3-Clause
/* The cuckoo table: its layout, recovery and lookups. */
#include "pds/table.h"

#include <stdlib.h>

#define PERMILLE 1000U
#define PREFETCH_BYTES \
	(5 * LINE_BYTES) /* of a bucket; past that, waiting for its tags is quicker */

struct table_params {
	uint32_t key_bytes;
	uint32_t value_bytes;
	uint64_t seed;
	uint16_t slots[LEVELS];
	uint16_t moves[LEVELS];
	uint32_t overflow_permille;
	uint32_t padding;
};
static_assert(sizeof(struct table_params) == PARAMS_BYTES, "table format changed");

/* Layout */

static int params_from(const struct pmkv_table_opts *opts, struct table_params *params)
{
	int rc = pmkv__sized_check(opts, sizeof(*opts));

	if (rc)
		return rc;
	if (MAX(opts->bucket_slots, opts->overflow_slots) > SLOTS_MAX ||
	    MAX(opts->moves, opts->overflow_moves) > MOVES_MAX)
		return -EINVAL;
	*params = (struct table_params){
		.key_bytes = opts->key_bytes,
		.value_bytes = opts->value_bytes,
		.seed = opts->seed,
		.slots = { opts->bucket_slots ?: 7, opts->overflow_slots ?: 7 },
		.moves = { opts->moves ?: 2, opts->overflow_moves ?: MOVES_MAX },
		.overflow_permille = opts->overflow_permille ?: 30,
	};
	return 0;
}

/* All of the layout that does not depend on the region. */
static int shape(struct pmkv_table *table, const struct table_params *params)
{
	if (!params->key_bytes || MAX(params->key_bytes, params->value_bytes) > PMKV_ITEM_MAX ||
	    params->overflow_permille > PERMILLE / 2)
		return -EINVAL;
	table->seed = params->seed;
	table->key_bytes = params->key_bytes;
	table->value_at = align_up(params->key_bytes, WORD_BYTES);
	table->entry_bytes = table->value_at + align_up(params->value_bytes, WORD_BYTES);
	pmkv__fixed_place_body(&table->fixed, params->value_bytes,
			       params->value_bytes > WORD_BYTES);
	for (unsigned i = 0; i < LEVELS; i++) {
		uint32_t slots = params->slots[i];

		if (!slots || slots > SLOTS_MAX || params->moves[i] > MOVES_MAX)
			return -EINVAL;
		table->levels[i] = (struct level){
			.slot_bits = 0x80 * EACH_BYTE >> (SLOTS_MAX - slots) * 8,
			.bucket_bytes =
				align_up(WORD_BYTES + slots * table->entry_bytes, LINE_BYTES),
			.slots = slots,
			.moves = params->moves[i],
		};
	}
	return 0;
}

static int lay_out(struct fixed *fixed, const void *stored)
{
	struct pmkv_table *table = container_of(fixed, struct pmkv_table, fixed);
	struct level *first = &table->levels[0], *overflow = &table->levels[1];
	const struct table_params *params = stored;
	int rc = shape(table, params);
	uint64_t room;

	if (rc)
		return rc;
	if (fixed->bytes < fixed->body + first->bucket_bytes + overflow->bucket_bytes)
		return -ERANGE;
	/* Each level has one bucket, and they share the rest. */
	room = fixed->bytes - fixed->body - first->bucket_bytes - overflow->bucket_bytes;
	overflow->buckets = room * params->overflow_permille / PERMILLE / overflow->bucket_bytes;
	room -= overflow->buckets++ * overflow->bucket_bytes;
	first->buckets = room / first->bucket_bytes + 1;
	first->start = fixed->body;
	overflow->start = bucket_at(first, first->buckets);
	return 0;
}

static uint64_t slot_count(const struct pmkv_table *table)
{
	return table->levels[0].buckets * table->levels[0].slots +
	       table->levels[1].buckets * table->levels[1].slots;
}

size_t pmkv_table_bytes(const struct pmkv_table_opts *opts, uint64_t slots)
{
	struct pmkv_table table = { 0 };
	struct table_params params;
	uint64_t enough = 0;

	if (params_from(opts, &params))
		return 0;
	/* The levels round down separately, so bisection is simpler than the inverse of lay_out().
	 */
	for (uint64_t step = PMKV_POOL_MAX, size = step; step >= LINE_BYTES; step /= 2) {
		table.fixed.bytes = size;
		if (!lay_out(&table.fixed, &params) && slot_count(&table) >= slots) {
			enough = size;
			size -= step / 2;
		} else if (enough) {
			size += step / 2;
		} else {
			break;
		}
	}
	return enough;
}

/* Lookups */

static inline uint64_t bucket_find(const struct pmkv_table *table, const struct level *level,
				   uint64_t bucket, uint8_t tag, const void *key)
{
	uint64_t at = bucket_at(level, bucket);

	for_each_bit(bit, tags_equal(table, level, at, tag)) {
		uint64_t place = at + bit / 8;

		if (!memcmp(table->fixed.base + place_entry(table, place), key, table->key_bytes))
			return place;
	}
	return 0;
}

/* Fetches the tags of all four buckets and the main level's entries at once: one wait for all. */
static inline void homes_find(const struct pmkv_table *table, const void *key, struct homes *homes)
{
	uint64_t hash = pmkv__hash(key, table->key_bytes, table->seed);

	homes->tag = (uint8_t)hash ?: 1;
	for (unsigned i = 0; i < LEVELS; i++, hash *= MIX) {
		const struct level *level = &table->levels[i];
		uint32_t len = i || level->bucket_bytes > PREFETCH_BYTES ? 1 : level->bucket_bytes;
		uint64_t *buckets = homes->buckets[i];

		buckets[0] = scale(hash, level->buckets);
		buckets[1] = bucket_other(level, buckets[0], homes->tag);
		for (uint32_t at = 0; at < len; at += LINE_BYTES) {
			__builtin_prefetch(table->fixed.base + bucket_at(level, buckets[0]) + at);
			__builtin_prefetch(table->fixed.base + bucket_at(level, buckets[1]) + at);
		}
	}
}

uint64_t pmkv__table_find(const struct pmkv_table *table, const void *key, struct homes *homes)
{
	uint64_t place = 0;

	homes_find(table, key, homes);
	for (unsigned i = 0; !place && i < LEVELS; i++) {
		const struct level *level = &table->levels[i];

		place = bucket_find(table, level, homes->buckets[i][0], homes->tag, key)
				?: bucket_find(table, level, homes->buckets[i][1], homes->tag, key);
	}
	return place;
}

static uint64_t find(const struct pmkv_table *table, const void *key)
{
	struct homes homes;

	return pmkv__table_find(table, key, &homes);
}

static uint64_t place_value(const struct pmkv_table *table, uint64_t place)
{
	return place_entry(table, place) + table->value_at;
}

int pmkv_table_get(const struct pmkv_table *table, const void *key, void *value)
{
	const struct fixed *fixed = &table->fixed;
	uint64_t place = find(table, key);

	if (!place)
		return -ENOENT;
	if (value)
		memcpy(value, fixed_value(fixed, place_value(table, place)), fixed->value_bytes);
	return 0;
}

int pmkv_table_update(struct pmkv_table *table, const void *key, const void *value)
{
	uint64_t place = find(table, key);
	uint64_t offset = place_value(table, place);

	if (fixed_read_only(&table->fixed))
		return -EROFS;
	if (!place)
		return -ENOENT;
	pmkv__fixed_update(&table->fixed, &offset, value, 1);
	return 0;
}

int pmkv_table_erase(struct pmkv_table *table, const void *key)
{
	uint64_t place = find(table, key);

	if (fixed_read_only(&table->fixed))
		return -EROFS;
	if (!place)
		return -ENOENT;
	place_commit(table, place, 0);
	return 0;
}

/* Opening */

/* The place of a copy of the entry at @place in its other bucket, or 0. */
static uint64_t twin(const struct pmkv_table *table, const struct level *level, uint64_t place)
{
	uint64_t bucket = (place - level->start) / level->bucket_bytes;
	uint8_t tag = place_tag(table, place);
	uint64_t other = bucket_other(level, bucket, tag);

	if (!tag || other == bucket)
		return 0;
	return bucket_find(table, level, other, tag, table->fixed.base + place_entry(table, place));
}

static int load(struct fixed *fixed)
{
	struct pmkv_table *table = container_of(fixed, struct pmkv_table, fixed);
	uint64_t place = unseal(fixed_word(fixed, MOVING_AT));
	const struct level *level = &table->levels[place >= table->levels[1].start];

	if (!place)
		return 0;
	if (place < level->start || place >= bucket_at(level, level->buckets) ||
	    (place - level->start) % level->bucket_bytes >= level->slots)
		return -EUCLEAN;
	table->copy = twin(table, level, place) ? place : 0;
	return 0;
}

static const struct fixed_kind kind = {
	.magic = UINT64_C(0x6c62617476ab),
	.handle_bytes = sizeof(struct pmkv_table),
	.lay_out = lay_out,
	.load = load,
};

int pmkv_table_open(const struct pmkv_region *region, const struct pmkv_table_opts *opts,
		    struct pmkv_table **out)
{
	struct table_params params;
	int rc = opts ? params_from(opts, &params) ?: pmkv__seed_choose(&params.seed) : 0;

	rc = rc ?: pmkv__fixed_open(&kind, region, opts ? &params : NULL, (void **)out);
	if (!rc && (*out)->copy && !fixed_read_only(&(*out)->fixed)) {
		place_commit(*out, (*out)->copy, 0);
		(*out)->copy = 0;
	}
	return rc;
}

void pmkv_table_close(struct pmkv_table *table)
{
	free(table);
}

/* Scans */

/* The first entry after @place, which may be 0; or 0. */
static uint64_t place_next(const struct pmkv_table *table, uint64_t place)
{
	const struct level *overflow = &table->levels[1];
	uint64_t at = place ? place - place % SLOTS_MAX : table->fixed.body;

	while (at < bucket_at(overflow, overflow->buckets)) {
		const struct level *level = &table->levels[at >= overflow->start];

		for (uint64_t next = MAX(at, place + 1); next < at + level->slots; next++) {
			if (place_tag(table, next) && next != table->copy)
				return next;
		}
		at += level->bucket_bytes;
	}
	return 0;
}

int pmkv_table_iterate(const struct pmkv_table *table,
		       int (*visit)(const void *key, const void *value, void *arg), void *arg)
{
	int rc = 0;

	for (uint64_t place = 0; !rc && (place = place_next(table, place));)
		rc = visit(table->fixed.base + place_entry(table, place),
			   fixed_value(&table->fixed, place_value(table, place)), arg);
	return rc;
}

int pmkv_table_check(const struct pmkv_table *table, struct pmkv_table_info *info)
{
	int rc = pmkv__sized_check(info, sizeof(*info));

	if (rc)
		return rc;
	*info = (struct pmkv_table_info){
		.size = info->size,
		.key_bytes = table->key_bytes,
		.value_bytes = table->fixed.value_bytes,
		.slots = slot_count(table),
	};
	for (uint64_t place = 0; (place = place_next(table, place)); info->count++) {
		uint64_t found = find(table, table->fixed.base + place_entry(table, place));

		if (found != place && (!found || found != table->copy))
			return -EUCLEAN;
		info->overflow_count += place >= table->levels[1].start;
	}
	return 0;
}
