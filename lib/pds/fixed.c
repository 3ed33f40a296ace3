// SPDX-License-Identifier: BSD-3-Clause
/* Making and opening a structure of a fixed size; its commit points, and its micro-log. */
#include "pds/fixed.h"

#include <stdlib.h>
#include <sys/random.h>

#define MAGIC_BITS 48U
#define VERSION	   (UINT64_C(1) << MAGIC_BITS)
#define LOG_BYTES  4096U /* unless one value needs more */

#define HEAD_AT(field) offsetof(struct fixed_head, field)

int pmkv__seed_choose(uint64_t *seed)
{
	return *seed || getrandom(seed, sizeof(*seed), 0) == sizeof(*seed) ? 0 : -errno;
}

/*
 * A process may die with the word stored and not yet durable. The next would build
 * on what a power cut can still take back, were it not told which word to flush.
 */
void pmkv__fixed_commit(const struct fixed *fixed, uint64_t offset, uint64_t word)
{
	struct fixed_head *head = (void *)fixed->base;

	store_word(&head->unsettled, offset + 1);
	store_word((uint64_t *)(fixed->base + offset), word);
	region_flush(&fixed->region, fixed->base + offset, sizeof(word));
	region_fence(&fixed->region);
	store_word(&head->unsettled, 0);
}

static void settle(const struct fixed *fixed)
{
	uint64_t offset = fixed_word(fixed, HEAD_AT(unsettled)) - 1;

	if (offset > fixed->bytes - WORD_BYTES)
		return;
	region_flush(&fixed->region, fixed->base + offset, WORD_BYTES);
	region_fence(&fixed->region);
	if (!fixed_read_only(fixed))
		store_word((uint64_t *)(fixed->base + HEAD_AT(unsettled)), 0);
}

/* The micro-log. Each entry is a sealed offset, and the value that belongs there. */

static uint64_t log_entry(const struct fixed *fixed, uint32_t index)
{
	return sizeof(struct fixed_head) +
	       index * (WORD_BYTES + align_up(fixed->value_bytes, WORD_BYTES));
}

static uint64_t log_target(const struct fixed *fixed, uint32_t index)
{
	return unseal(fixed_word(fixed, log_entry(fixed, index)));
}

static uint8_t *log_value(const struct fixed *fixed, uint32_t index)
{
	return fixed->base + log_entry(fixed, index) + WORD_BYTES;
}

void pmkv__fixed_place_body(struct fixed *fixed, uint32_t value_bytes, uint32_t values)
{
	fixed->value_bytes = value_bytes;
	fixed->log_values = MIN(values, MAX(LOG_BYTES / (WORD_BYTES + value_bytes), 1));
	fixed->body = align_up(log_entry(fixed, fixed->log_values), PAIR_BYTES);
}

static int log_load(struct fixed *fixed)
{
	uint64_t count = unseal(fixed_word(fixed, HEAD_AT(logged)));

	if (count > fixed->log_values)
		return -EUCLEAN;
	fixed->logged = (uint32_t)count;
	for (uint32_t i = 0; i < count; i++) {
		uint64_t offset = log_target(fixed, i);

		if (offset < fixed->body || offset > fixed->bytes - fixed->value_bytes)
			return -EUCLEAN;
	}
	return 0;
}

static void log_apply(const struct fixed *fixed, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		uint8_t *place = fixed->base + log_target(fixed, i);

		memcpy(place, log_value(fixed, i), fixed->value_bytes);
		region_flush(&fixed->region, place, fixed->value_bytes);
	}
	region_fence(&fixed->region);
	pmkv__fixed_commit(fixed, HEAD_AT(logged), 0);
}

uint8_t *pmkv__fixed_logged(const struct fixed *fixed, uint64_t offset)
{
	for (uint32_t i = fixed->logged; i--;) {
		if (log_target(fixed, i) == offset)
			return log_value(fixed, i);
	}
	return fixed->base + offset;
}

/* A value that differs from the old one in a single word needs no log. */
static bool update_word(const struct fixed *fixed, uint64_t offset, const uint8_t *value)
{
	uint64_t changed_at = 0, changed = 0;

	for (uint32_t at = 0; at < fixed->value_bytes; at += WORD_BYTES) {
		uint64_t word = fixed_word(fixed, offset + at);

		memcpy(&word, value + at, MIN(fixed->value_bytes - at, WORD_BYTES));
		if (word == fixed_word(fixed, offset + at))
			continue;
		if (changed_at)
			return false;
		changed_at = offset + at;
		changed = word;
	}
	if (changed_at)
		pmkv__fixed_commit(fixed, changed_at, changed);
	return true;
}

void pmkv__fixed_update(const struct fixed *fixed, const uint64_t *offsets, const uint8_t *values,
			uint32_t count)
{
	uint64_t start = log_entry(fixed, 0);

	if (count == 1 && update_word(fixed, *offsets, values))
		return;
	for (uint32_t i = 0; i < count; i++, values += fixed->value_bytes) {
		store_word((uint64_t *)(fixed->base + log_entry(fixed, i)), seal(offsets[i]));
		memcpy(log_value(fixed, i), values, fixed->value_bytes);
	}
	region_flush(&fixed->region, fixed->base + start, log_entry(fixed, count) - start);
	region_fence(&fixed->region);
	pmkv__fixed_commit(fixed, HEAD_AT(logged), seal(count));
	log_apply(fixed, count);
}

/* The head */

static uint64_t head_sum(const struct fixed_head *head)
{
	return pmkv__hash(head, HEAD_AT(sum), 0);
}

/* All zeros, or what a crash has left of format(). */
static bool unmade(const struct fixed *fixed, const struct fixed_kind *kind)
{
	if (fixed_word(fixed, HEAD_AT(magic)) != kind->magic)
		return pmkv__all_zero(fixed->base, fixed->region.len);
	return pmkv__all_zero(fixed->base + HEAD_AT(logged), LINE_BYTES) &&
	       pmkv__all_zero(fixed->base + HEAD_AT(padding), fixed->region.len - HEAD_AT(padding));
}

static int format(struct fixed *fixed, const struct fixed_kind *kind, const void *params)
{
	struct fixed_head head = { .magic = kind->magic | VERSION, .bytes = fixed->region.len };
	int rc;

	if (!params || fixed_read_only(fixed))
		return -ENOENT;
	fixed->bytes = head.bytes;
	rc = kind->lay_out(fixed, params);
	if (rc)
		return rc;
	memcpy(head.params, params, PARAMS_BYTES);
	head.sum = head_sum(&head);

	/* Version 0 claims the region, which is about to be no longer blank. */
	store_word((uint64_t *)fixed->base, kind->magic);
	region_flush(&fixed->region, fixed->base, WORD_BYTES);
	region_fence(&fixed->region);
	memcpy(fixed->base + WORD_BYTES, &head.features, LINE_BYTES - WORD_BYTES);
	region_flush(&fixed->region, fixed->base, LINE_BYTES);
	region_fence(&fixed->region);
	pmkv__fixed_commit(fixed, HEAD_AT(magic), head.magic);
	return 0;
}

static int load(struct fixed *fixed, const struct fixed_kind *kind, const void *params)
{
	struct fixed_head head;

	memcpy(&head, fixed->base, HEAD_AT(logged));
	if (head.magic % VERSION != kind->magic)
		return -EMEDIUMTYPE;
	if (head.magic / VERSION > 1 || head.features)
		return -EPROTONOSUPPORT;
	fixed->bytes = head.bytes;
	if (head.sum != head_sum(&head) || head.bytes > fixed->region.len ||
	    kind->lay_out(fixed, head.params))
		return -EUCLEAN;
	if (params && memcmp(params, head.params, WORD_BYTES))
		return -EINVAL;
	return log_load(fixed) ?: kind->load ? kind->load(fixed) : 0;
}

int pmkv__fixed_open(const struct fixed_kind *kind, const struct pmkv_region *region,
		     const void *params, void **out)
{
	int rc = pmkv__region_check(region, sizeof(struct fixed_head));
	struct fixed *fixed;

	if (rc)
		return rc;
	fixed = calloc(1, kind->handle_bytes);
	if (!fixed)
		return -ENOMEM;
	fixed->region = *region;
	fixed->base = region->data;
	rc = unmade(fixed, kind) ? format(fixed, kind, params) : load(fixed, kind, params);
	if (rc) {
		free(fixed);
		return rc;
	}
	settle(fixed);
	if (fixed->logged && !fixed_read_only(fixed)) {
		log_apply(fixed, fixed->logged);
		fixed->logged = 0;
	}
	*out = fixed;
	return 0;
}
