// SPDX-License-Identifier: BSD-3-Clause
/* The heap and its map of free space, against plain scans. */
#include "store/heap.h"

#include "rig.h"

#define CHUNKS 100U
#define LIVE   3000U

struct piece {
	uint64_t offset;
	uint64_t bytes;
};

static uint64_t scan_for_run(const struct space *space, uint64_t count)
{
	uint64_t run = 0;

	for (uint64_t unit = space->leaves * 64; unit--;) {
		run = bit_test(space->words, unit) ? run + 1 : 0;
		if (run == count)
			return unit;
	}
	return SPACE_NONE;
}

static void search_finds_the_highest_run(void **state)
{
	struct space space = { 0 };
	uint64_t seed = 1;

	assert_int_equal(space_grow(&space, 13), 0);
	for (int round = 0; round < 300; round++) {
		for (uint64_t chunk = 0; chunk < 13; chunk++)
			space_set(&space, chunk, UINT64_MAX);
		space_refresh(&space, 0, 12);
		for (uint64_t cuts = random_below(&seed, 40); cuts; cuts--)
			space_take(&space, random_below(&seed, 760), 1 + random_below(&seed, 70));
		for (uint64_t count = 1; count < 400; count += 1 + count / 8)
			assert_int_equal(space_find(&space, count), scan_for_run(&space, count));
	}
	space_destroy(&space);
}

static void a_slot_is_the_smallest_that_fits(void **state)
{
	for (uint64_t bytes = 1; bytes < 20000; bytes++) {
		uint64_t size = heap_footprint(bytes);

		assert_in_range(size, bytes, MAX(bytes + bytes / 4, HEAP_SLOT_MIN));
		assert_int_equal(heap_footprint(size), size);
		assert_int_equal(size % 16, 0);
	}
}

/* Marks a piece's 16-byte cells in @map, where each must be the other way before. */
static void mark(uint64_t *map, struct piece piece, bool used)
{
	for (uint64_t at = piece.offset; at < piece.offset + piece.bytes; at += 16) {
		assert_in_range(at, CHUNK_BYTES, CHUNKS * CHUNK_BYTES - 1);
		assert_true(bit_test(map, at / 16) != used);
		(used ? bit_set : bit_clear)(map, at / 16);
	}
}

static void churn(struct heap *heap, struct piece *pieces, uint64_t *map, uint64_t *seed)
{
	for (int i = 0; i < 20000; i++) {
		struct piece *piece = &pieces[random_below(seed, LIVE)];

		if (piece->offset) {
			mark(map, *piece, false);
			heap_free(heap, piece->offset, piece->bytes);
			piece->offset = 0;
			continue;
		}
		piece->bytes = 1 + random_below(seed, i % 40 ? 2000 : 200000);
		piece->offset = heap_alloc(heap, piece->bytes);
		if (piece->offset)
			mark(map, *piece, true);
	}
}

static void holes_below_the_spare_chunk_are_used(void **state)
{
	struct heap heap = { 0 };
	uint64_t offsets[3 * 8];

	assert_int_equal(heap_grow(&heap, 5), 0);
	heap_add(&heap, 1, 4);
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
		offsets[i] = heap_alloc(&heap, 8 * KIB);
	/* The top chunk comes free, and the index takes the one that was spare. */
	for (size_t i = 0; i < 8; i++)
		heap_free(&heap, offsets[i], 8 * KIB);
	assert_int_equal(heap_alloc_chunk(&heap), 1);
	assert_int_equal(heap_alloc(&heap, 8 * KIB), 0);

	heap_free(&heap, offsets[20], 8 * KIB);
	assert_int_equal(heap_alloc(&heap, 8 * KIB), offsets[20]);
	assert_int_equal(space_free_chunks(&heap.space), 1);
	heap_destroy(&heap);
}

static void churn_and_rebuild_never_overlap_or_leak(void **state)
{
	static uint64_t map[CHUNKS * CHUNK_BYTES / 16 / 64];
	static struct piece pieces[LIVE];
	struct heap first = { 0 };
	struct heap heap = { 0 };
	uint64_t seed = 2;

	assert_int_equal(heap_grow(&first, CHUNKS / 2), 0);
	heap_add(&first, 1, CHUNKS / 2 - 1);
	churn(&first, pieces, map, &seed);
	assert_true(space_free_chunks(&first.space) >= 1);
	heap_destroy(&first);

	assert_int_equal(heap_grow(&heap, CHUNKS), 0);
	for (uint64_t chunk = 1; chunk < CHUNKS / 2; chunk++)
		heap_hold(&heap, chunk);
	heap_add(&heap, CHUNKS / 2, CHUNKS / 2);
	for (const struct piece *piece = pieces; piece < pieces + LIVE; piece++) {
		if (!piece->offset)
			continue;
		assert_true(heap_claim(&heap, piece->offset, piece->bytes));
		assert_false(heap_claim(&heap, piece->offset, piece->bytes));
	}
	for (uint64_t chunk = 0; chunk < CHUNKS; chunk += 25) {
		churn(&heap, pieces, map, &seed);
		heap_settle(&heap, chunk, 25);
	}

	for (const struct piece *piece = pieces; piece < pieces + LIVE; piece++) {
		if (piece->offset)
			heap_free(&heap, piece->offset, piece->bytes);
	}
	assert_int_equal(heap_free_bytes(&heap), (CHUNKS - 1) * CHUNK_BYTES);
	assert_int_equal(heap_alloc(&heap, (CHUNKS - 1) * CHUNK_BYTES), 0);
	assert_int_equal(heap_alloc(&heap, (CHUNKS - 2) * CHUNK_BYTES), 2 * CHUNK_BYTES);
	heap_destroy(&heap);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(search_finds_the_highest_run),
		cmocka_unit_test(a_slot_is_the_smallest_that_fits),
		cmocka_unit_test(holes_below_the_spare_chunk_are_used),
		cmocka_unit_test(churn_and_rebuild_never_overlap_or_leak),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
