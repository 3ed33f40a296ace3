// SPDX-License-Identifier: BSD-3-Clause
/* The heap in plain memory, as a program that is no plugin uses it. */
#include <pmkv/pds.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "rng.h"

/* After the standard headers, which it needs. */
#include <cmocka.h>

#define BYTES (64 * KIB)
#define ITEMS 200U

struct rig {
	struct pmkv_region region;
	struct pmkv_heap *heap;
	unsigned flushes;
};

static void count_flush(void *arg, const void *addr, size_t len)
{
	struct rig *rig = arg;
	size_t offset = (uintptr_t)addr - (uintptr_t)rig->region.data;

	assert_true(offset <= rig->region.len && len <= rig->region.len - offset);
	rig->flushes++;
}

static int setup(void **state)
{
	struct rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	rig->region = (struct pmkv_region){
		.size = sizeof(rig->region),
		.data = calloc(1, BYTES),
		.len = BYTES,
		.flush = count_flush,
		.arg = rig,
	};
	*state = rig;
	return pmkv_heap_open(&rig->region, &rig->heap);
}

static int teardown(void **state)
{
	struct rig *rig = *state;

	pmkv_heap_close(rig->heap);
	free(rig->region.data);
	free(rig);
	return 0;
}

static struct pmkv_heap_info checked(const struct pmkv_heap *heap)
{
	struct pmkv_heap_info info = { .size = sizeof(info) };

	assert_int_equal(pmkv_heap_check(heap, &info), 0);
	return info;
}

/* Gives 0 if the heap is full. */
static uint64_t alloc(struct pmkv_heap *heap, size_t len)
{
	uint64_t offset = 0;
	int rc;

	assert_int_equal(pmkv_tx_begin(heap), 0);
	rc = pmkv_tx_alloc(heap, len, &offset);
	assert_true(rc == 0 || rc == -ENOSPC);
	assert_int_equal(pmkv_tx_commit(heap), 0);
	return offset;
}

static void release(struct pmkv_heap *heap, uint64_t offset)
{
	assert_int_equal(pmkv_tx_begin(heap), 0);
	assert_int_equal(pmkv_tx_free(heap, offset), 0);
	assert_int_equal(pmkv_tx_commit(heap), 0);
}

static void assert_all(const uint8_t *bytes, size_t len, uint8_t value)
{
	assert_non_null(bytes);
	assert_true(!len || (bytes[0] == value && !memcmp(bytes, bytes + 1, len - 1)));
}

/* Leaves a heap that is full at times, and has holes of all sizes. */
static void churn(struct pmkv_heap *heap, uint64_t *offsets, unsigned steps)
{
	struct rng rng = { .seed = 1 };
	size_t lens[ITEMS];

	while (steps--) {
		uint32_t i = rng_below(&rng, ITEMS);
		uint8_t *bytes;

		if (offsets[i]) {
			assert_all(pmkv_heap_at(heap, offsets[i], lens[i]), lens[i], i + 1);
			release(heap, offsets[i]);
		}
		lens[i] = rng_below(&rng, 4U << rng_below(&rng, 12));
		offsets[i] = rng_one_in(&rng, 4) ? 0 : alloc(heap, lens[i]);
		if (!offsets[i])
			continue;
		bytes = pmkv_heap_at(heap, offsets[i], lens[i]);
		assert_int_equal((uintptr_t)bytes % 16, 0);
		assert_all(bytes, lens[i], 0);
		memset(bytes, (int)i + 1, lens[i]);
		checked(heap);
	}
}

static void all_space_comes_back_in_one_piece(void **state)
{
	struct pmkv_heap *heap = ((struct rig *)*state)->heap;
	uint64_t whole = checked(heap).free_bytes;
	uint64_t offsets[ITEMS] = { 0 };

	churn(heap, offsets, 20000);
	for (size_t i = 0; i < ITEMS; i++) {
		if (offsets[i])
			release(heap, offsets[i]);
	}
	assert_int_equal(checked(heap).count, 0);
	assert_int_equal(alloc(heap, whole - 7), 0);
	assert_int_equal(alloc(heap, SIZE_MAX), 0);
	assert_int_not_equal(alloc(heap, whole - 8), 0);
	assert_int_equal(checked(heap).free_bytes, 0);
}

static void a_full_heap_uses_any_hole_that_fits(void **state)
{
	struct pmkv_heap *heap = ((struct rig *)*state)->heap;
	uint64_t holes[10];

	for (size_t i = 0; i < ARRAY_SIZE(holes); i++) {
		holes[i] = alloc(heap, i ? 130 : 200);
		alloc(heap, 1);
	}
	while (alloc(heap, 1))
		;
	for (size_t i = 0; i < ARRAY_SIZE(holes); i++)
		release(heap, holes[i]);
	assert_int_equal(alloc(heap, 200), holes[0]);
}

static void a_full_log_leaves_the_transaction_usable(void **state)
{
	struct pmkv_heap *heap = ((struct rig *)*state)->heap;
	uint64_t log_bytes = checked(heap).log_bytes;
	void *big = pmkv_heap_at(heap, alloc(heap, log_bytes), log_bytes);
	uint64_t offsets[ITEMS];
	size_t freed = 0;
	uint64_t offset;

	assert_int_equal(log_bytes, BYTES / 8);
	for (size_t i = 0; i < ITEMS; i++)
		offsets[i] = alloc(heap, 1);
	assert_int_equal(pmkv_tx_begin(heap), 0);
	assert_int_equal(pmkv_tx_add(heap, big, log_bytes - 23), -ENOSPC);
	assert_int_equal(pmkv_tx_add(heap, big, log_bytes - 24), 0);
	assert_int_equal(pmkv_tx_alloc(heap, 1, &offset), -ENOSPC);
	pmkv_tx_abort(heap);

	/* Whatever frees were accepted, the commit has room for. */
	assert_int_equal(pmkv_tx_begin(heap), 0);
	while (!pmkv_tx_free(heap, offsets[freed * 2]))
		freed++;
	assert_int_equal(pmkv_tx_free(heap, offsets[freed * 2]), -ENOSPC);
	while (!pmkv_tx_add(heap, big, 0))
		;
	assert_int_equal(pmkv_tx_commit(heap), 0);
	assert_int_equal(freed, log_bytes / 440);
	assert_int_equal(checked(heap).count, 1 + ITEMS - freed);
}

static void misuse_is_refused(void **state)
{
	struct rig *rig = *state;
	struct pmkv_heap *heap = rig->heap;
	uint8_t *root = pmkv_heap_root(heap);
	uint64_t offset = alloc(heap, 100);

	assert_int_equal(pmkv_tx_add(heap, root, 1), -EINVAL);
	assert_int_equal(pmkv_tx_alloc(heap, 1, &offset), -EINVAL);
	assert_int_equal(pmkv_tx_free(heap, offset), -EINVAL);
	assert_int_equal(pmkv_tx_commit(heap), -EINVAL);
	assert_int_equal(pmkv_heap_check(heap, &(struct pmkv_heap_info){ 0 }), -EINVAL);
	assert_null(pmkv_heap_at(heap, 0, 0));
	assert_null(pmkv_heap_at(heap, offset + 16, 1));
	assert_null(pmkv_heap_at(heap, offset, 120));
	assert_null(pmkv_heap_at(heap, UINT64_MAX - 15, 1));

	assert_int_equal(pmkv_tx_begin(heap), 0);
	assert_int_equal(pmkv_tx_begin(heap), -EALREADY);
	assert_int_equal(pmkv_tx_add(heap, root - 1, 1), -EFAULT);
	assert_int_equal(pmkv_tx_add(heap, root, PMKV_HEAP_ROOT_BYTES + 1), -EFAULT);
	assert_int_equal(pmkv_tx_add(heap, rig, 1), -EFAULT);
	assert_int_equal(pmkv_tx_add(heap, pmkv_heap_at(heap, offset, 1), SIZE_MAX), -EFAULT);
	assert_int_equal(pmkv_tx_free(heap, 0), -EFAULT);
	assert_int_equal(pmkv_tx_free(heap, offset + 16), -EFAULT);
	assert_int_equal(pmkv_tx_free(heap, offset), 0);
	assert_int_equal(pmkv_tx_free(heap, offset), -EFAULT);
	assert_null(pmkv_heap_at(heap, offset, 1));
	assert_int_equal(pmkv_tx_commit(heap), 0);
	assert_null(pmkv_heap_at(heap, offset, 1));
}

static void assert_refused(struct rig *rig, const struct pmkv_region *region, int rc)
{
	static uint8_t before[BYTES];
	struct pmkv_heap *heap = NULL;

	memcpy(before, rig->region.data, BYTES);
	assert_int_equal(pmkv_heap_open(region, &heap), rc);
	assert_null(heap);
	assert_memory_equal(before, rig->region.data, BYTES);
}

static void bad_regions_are_refused_untouched(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = rig->region.data;
	struct {
		struct pmkv_region region;
		uint64_t newer;
	} with = { rig->region, 1 };

	assert_refused(rig, NULL, -EINVAL);
	assert_refused(rig, &(struct pmkv_region){ .data = bytes, .len = BYTES }, -EINVAL);
	with.region.size = sizeof(with);
	assert_refused(rig, &with.region, -E2BIG);
	with.newer = 0;
	with.region.flags = PMKV_EXCL;
	assert_refused(rig, &with.region, -EINVAL);
	with.region.flags = 0;
	with.region.len = PMKV_HEAP_MIN - 1;
	assert_refused(rig, &with.region, -ERANGE);
	with.region.len = BYTES - 16;
	assert_refused(rig, &with.region, -EUCLEAN);
	with.region.data = bytes + 8;
	assert_refused(rig, &with.region, -EINVAL);

	bytes[8] = 1; /* a feature */
	assert_refused(rig, &rig->region, -EPROTONOSUPPORT);
	bytes[8] = 0;
	bytes[6]++; /* the version */
	assert_refused(rig, &rig->region, -EPROTONOSUPPORT);
	bytes[0]++;
	assert_refused(rig, &rig->region, -EMEDIUMTYPE);
	memset(bytes, 0, BYTES - 1);
	bytes[BYTES - 1] = 1;
	assert_refused(rig, &rig->region, -EMEDIUMTYPE);
}

/* As when a client gets the value of a plugin that has crashed. */
static void a_copy_rolls_back_wherever_it_lies(void **state)
{
	struct rig *rig = *state;
	struct pmkv_region region = { sizeof(region), PMKV_RDONLY, .len = BYTES };
	static _Alignas(16) uint8_t copy[BYTES + 1];
	char *root = pmkv_heap_root(rig->heap);
	struct pmkv_heap *heap;

	for (int commit = 1; commit >= 0; commit--) {
		assert_int_equal(pmkv_tx_begin(rig->heap), 0);
		assert_int_equal(pmkv_tx_add(rig->heap, root, 4), 0);
		memcpy(root, commit ? "old" : "new", 4);
		assert_true(!commit || !pmkv_tx_commit(rig->heap));
	}
	for (size_t shift = 0; shift < 2; shift++) {
		region.data = memcpy(copy + shift, rig->region.data, BYTES);
		assert_int_equal(pmkv_heap_open(&region, &heap), 0);
		assert_string_equal(pmkv_heap_root(heap), "old");
		assert_int_equal(pmkv_tx_begin(heap), -EROFS);
		pmkv_heap_close(heap);
		assert_memory_equal(region.data, rig->region.data, BYTES);
	}
}

static void copy_flushed(void *arg, const void *addr, size_t len)
{
	struct rig *rig = arg;
	size_t offset = (uintptr_t)addr - (uintptr_t)rig->region.data;

	memcpy((uint8_t *)rig->region.data + BYTES / 2 + offset, addr, len);
}

/* A flush costs a pool on a disk a sync, and the disk keeps only what was flushed. */
static void opening_a_sound_heap_flushes_nothing(void **state)
{
	struct rig *rig = *state;
	struct pmkv_region region = rig->region;
	struct pmkv_heap *heap;

	memset(region.data, 0, BYTES);
	region.len = BYTES / 2;
	region.flush = copy_flushed;
	assert_int_equal(pmkv_heap_open(&region, &heap), 0);
	alloc(heap, 1);
	pmkv_heap_close(heap);

	region.data = (uint8_t *)region.data + BYTES / 2;
	region.flush = count_flush;
	rig->flushes = 0;
	for (int reading = 1; reading >= 0; reading--) {
		region.flags = reading ? PMKV_RDONLY : 0;
		assert_int_equal(pmkv_heap_open(&region, &heap), 0);
		assert_int_equal(checked(heap).count, 1);
		pmkv_heap_close(heap);
	}
	assert_int_equal(rig->flushes, 0);
}

/* Returns whether any call saw the damage. */
static bool use_damaged(struct pmkv_heap *heap, const uint64_t *offsets, struct rng *rng)
{
	struct pmkv_heap_info info = { .size = sizeof(info) };
	bool seen = pmkv_heap_check(heap, &info);

	for (int i = 0; i < 20; i++) {
		size_t len = rng_below(rng, 300);
		uint64_t offset = 0;
		void *bytes;

		assert_int_equal(pmkv_tx_begin(heap), 0);
		pmkv_tx_alloc(heap, len, &offset);
		bytes = pmkv_heap_at(heap, offset, len);
		if (bytes)
			memset(bytes, 1, len);
		pmkv_tx_free(heap, offsets[rng_below(rng, ITEMS)]);
		seen |= pmkv_tx_commit(heap) != 0;
	}
	return seen;
}

/* The flush hook checks its ranges, and the sanitizers check the rest. */
static void damage_never_leads_out_of_the_region(void **state)
{
	struct rig *rig = *state;
	uint64_t *words = rig->region.data;
	uint64_t offsets[ITEMS] = { 0 };
	struct rng rng = { .seed = 2 };
	static uint8_t sound[BYTES];
	unsigned seen = 0;

	churn(rig->heap, offsets, 1000);
	memcpy(sound, words, BYTES);
	for (int round = 0; round < 5000; round++) {
		struct pmkv_heap *heap = NULL;

		memcpy(words, sound, BYTES);
		for (int i = 0; i < 4; i++) {
			uint64_t near = offsets[rng_below(&rng, ITEMS)] / 8;
			uint64_t at = near ? near - rng_below(&rng, 5) : rng_below(&rng, 64);
			const uint64_t junk[] = { rng_next(&rng), 0,
						  at * 8 - 8,	  words[at] ^ 1U << i,
						  words[at] + 16, words[rng_below(&rng, 64)] };

			words[at] = junk[rng_below(&rng, ARRAY_SIZE(junk))];
		}
		seen += pmkv_heap_open(&rig->region, &heap) || use_damaged(heap, offsets, &rng);
		pmkv_heap_close(heap);
	}
	assert_in_range(seen, 2500, 5000);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(all_space_comes_back_in_one_piece),
		TEST(a_full_heap_uses_any_hole_that_fits),
		TEST(a_full_log_leaves_the_transaction_usable),
		TEST(misuse_is_refused),
		TEST(bad_regions_are_refused_untouched),
		TEST(a_copy_rolls_back_wherever_it_lies),
		TEST(opening_a_sound_heap_flushes_nothing),
		TEST(damage_never_leads_out_of_the_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
