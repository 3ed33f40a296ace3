// SPDX-License-Identifier: BSD-3-Clause
/* Salvage from a pool that is full of erased entries and retired segments. */
#include "store/salvage.h"

#include "churn.h"

#define POOL_BYTES (12 * MIB)

static struct rig rig;
static struct digests truth;
static uint32_t segments[64];
static size_t segment_count;

struct outcome {
	struct pmkv_salvage_report report;
	struct digests intact;
	uint8_t flags[CHURN_KEYS + 1]; /* of each key's pieces */
	uint32_t missing;	       /* of the keys that the pool had */
	uint32_t unnamed;
};

static uint64_t *table(void)
{
	return (void *)(rig.media.base + POOL_BYTES - CHUNK_BYTES);
}

static int set_up(void **unused)
{
	uint64_t state = 0;

	rig_create(&rig, POOL_BYTES, 0);
	/* Keys that come and go leave retired segments, some of which are never overwritten. */
	for (uint32_t id = CHURN_KEYS; id < 4 * CHURN_KEYS; id++)
		rig_put(&rig, id, 0, 0);
	for (uint32_t id = CHURN_KEYS; id < 4 * CHURN_KEYS; id++)
		rig_erase(&rig, id);
	for (unsigned i = 0; i < 2 * CHURN_KEYS; i++)
		churn(&rig, &state);
	digests_read(&rig, &truth);
	assert_true(rig_audit(&rig).merges > 4);
	for (uint32_t chunk = 1; chunk < POOL_BYTES / CHUNK_BYTES - 1; chunk++) {
		if ((table()[chunk] & 0xff) == CHUNK_SEGMENT)
			segments[segment_count++] = chunk;
	}
	return 0;
}

static int tear_down(void **unused)
{
	rig_destroy(&rig);
	return 0;
}

static int note(const struct pmkv_piece *piece, void *arg)
{
	struct outcome *outcome = arg;
	uint32_t id;

	memcpy(&id, piece->key_len ? piece->key : "\0\0\0", sizeof(id));
	if (__builtin_bswap32(id) >= CHURN_KEYS) {
		assert_true(piece->flags & PMKV_PIECE_DOUBTFUL);
		return 0;
	}
	outcome->flags[piece_key(piece)] |= (uint8_t)piece->flags;
	if (!(piece->flags & (PMKV_PIECE_LOST | PMKV_PIECE_DOUBTFUL)))
		digests_add(&outcome->intact, piece);
	return 0;
}

/* Whatever it calls intact is right, and whatever is missing is named or warned of. */
static const struct outcome *salvage(void)
{
	static struct outcome outcome;
	struct remains remains = { .base = rig.media.base, .size = POOL_BYTES };
	struct error err;

	outcome = (struct outcome){ 0 };
	assert_int_equal(store_salvage(&remains, &outcome.report, note, &outcome, &err), 0);
	for (uint32_t id = 0; id <= OWN; id++) {
		if (outcome.intact.of[id])
			assert_int_equal(outcome.intact.of[id], truth.of[id]);
		outcome.missing += truth.of[id] && !outcome.intact.of[id];
		outcome.unnamed += truth.of[id] && !outcome.flags[id];
	}
	assert_true(!outcome.unnamed || outcome.report.flags & PMKV_SALVAGE_INDEX);
	return &outcome;
}

static const struct outcome *salvage_with(uint64_t offset, const void *bytes, size_t len)
{
	static uint8_t kept[CHUNK_BYTES];
	const struct outcome *outcome;

	memcpy(kept, rig.media.base + offset, len);
	memcpy(rig.media.base + offset, bytes, len);
	outcome = salvage();
	memcpy(rig.media.base + offset, kept, len);
	return outcome;
}

static const struct outcome *salvage_flipped(const void *addr, unsigned bit)
{
	uint8_t byte = *(const uint8_t *)addr ^ (uint8_t)BIT(bit);

	return salvage_with((uint64_t)((const uint8_t *)addr - rig.media.base), &byte, 1);
}

static void the_header_and_the_table_cost_nothing(void **unused)
{
	static const uint8_t zeros[CHUNK_BYTES];
	const struct outcome *outcome = salvage();

	assert_int_equal(outcome->missing + outcome->report.flags, 0);
	outcome = salvage_with(0, zeros, CHUNK_BYTES);
	assert_int_equal(outcome->missing, 0);
	assert_int_equal(outcome->report.flags, PMKV_SALVAGE_HEADER);
	outcome = salvage_with(POOL_BYTES - CHUNK_BYTES, zeros, CHUNK_BYTES);
	assert_int_equal(outcome->missing, 0);
	assert_int_equal(outcome->report.flags, PMKV_SALVAGE_TABLE);
	assert_int_equal(salvage_flipped(&table()[segments[1]], 1)->missing, 0);
}

static int count_intact(const struct pmkv_piece *piece, void *arg)
{
	*(uint32_t *)arg += piece->key_len && piece->flags == PMKV_PIECE_LAST;
	return 0;
}

/* Their hashes leave gaps, and some segments are empty. */
static void a_few_keys_need_no_table(void **unused)
{
	for (uint32_t keys = 0; keys < 16; keys++) {
		struct pmkv_salvage_report report;
		struct remains remains;
		struct error err;
		struct rig few;
		uint32_t intact = 0;

		rig_create(&few, 2 * MIB, keys % 2 ? 0 : 3000);
		for (uint32_t id = 0; id < keys; id++)
			assert_int_equal(rig_put(&few, id, 0, 8), 0);
		assert_int_equal(rig_audit(&few).segments, keys % 2 ? 1 : 4);
		remains = (struct remains){ .base = few.media.base, .size = 2 * MIB };
		memset(remains.base + remains.size - CHUNK_BYTES, 0, CHUNK_BYTES);
		assert_int_equal(store_salvage(&remains, &report, count_intact, &intact, &err), 0);
		assert_int_equal(report.flags, PMKV_SALVAGE_TABLE);
		assert_int_equal(intact, keys);
		rig_destroy(&few);
	}
}

static void a_segment_lost_with_the_table_is_missed(void **unused)
{
	static const uint8_t zeros[CHUNK_BYTES];
	static uint8_t kept[CHUNK_BYTES];
	uint64_t *census = &((struct header *)(rig.media.base + HEADER_OFFSET))->census;
	uint64_t sound = *census;

	memcpy(kept, table(), CHUNK_BYTES);
	memset(table(), 0, CHUNK_BYTES);
	for (size_t i = 0; i < 2 * segment_count; i++) {
		const struct outcome *outcome;

		*census = i % 2 ? 0 : sound;
		outcome = salvage_with(segments[i / 2] * CHUNK_BYTES, zeros, CHUNK_BYTES);
		assert_true(outcome->report.flags & PMKV_SALVAGE_INDEX);
	}
	*census = sound;
	memcpy(table(), kept, CHUNK_BYTES);
}

static void a_damaged_key_is_named(void **unused)
{
	const struct bucket *buckets;
	struct store_item item;
	struct store_key key;
	uint64_t chunk;
	uint32_t id = 0;

	do
		key = rig_key(&rig, ++id);
	while (store_lookup(rig.store, &key, &item) || item.raw || item.value_len < 40 ||
	       key.len == sizeof(struct allocation_key));
	assert_int_equal(salvage_flipped(item.value, 0)->flags[id], PMKV_PIECE_LOST);
	assert_int_equal(salvage_flipped(item.value, 0)->missing, 1);
	assert_int_equal(salvage_flipped((const uint64_t *)item.bucket + 1, 0)->flags[id],
			 PMKV_PIECE_LOST);
	chunk = (uint64_t)((const uint8_t *)item.bucket - rig.media.base) / CHUNK_BYTES;
	buckets = (const void *)(rig.media.base + chunk * CHUNK_BYTES);
	assert_int_equal(salvage_flipped(&buckets[hash_home(key.hash)].hop, 0)->flags[id],
			 PMKV_PIECE_DOUBTFUL | PMKV_PIECE_LAST);
}

static void a_damaged_allocation_is_no_key(void **unused)
{
	struct store_key owner;
	struct store_item item;
	const struct outcome *outcome;
	uint32_t id = 0;

	do
		owner = rig_key(&rig, ++id);
	while (store_allocation(rig.store, &(struct store_name){ &owner, 0 }, &item));
	outcome = salvage_flipped((const uint8_t *)item.bucket + offsetof(struct bucket, shape) + 3,
				  __builtin_ctz(SHAPE_ALLOCATION >> 24));
	assert_int_equal(outcome->report.flags, PMKV_SALVAGE_INDEX);
	assert_true(outcome->flags[id] & PMKV_PIECE_DOUBTFUL);
}

/* Not of the heap, where raw bytes have no checksum. */
static void random_damage_gives_nothing_wrong(void **unused)
{
	static const uint8_t zeros[4096];
	uint64_t state = 1;

	for (unsigned i = 0; i < 300; i++) {
		uint64_t at = segments[random_below(&state, segment_count)] * CHUNK_BYTES;
		uint64_t len = BIT(random_below(&state, 13));

		if (i % 8 == 0)
			at = HEADER_OFFSET + random_below(&state, 96);
		else if (i % 8 == 1)
			at = POOL_BYTES - CHUNK_BYTES + random_below(&state, 256);
		else
			at += random_below(&state, CHUNK_BYTES - len);
		if (len == 1)
			salvage_flipped(rig.media.base + at, i % 7);
		else
			salvage_with(at, i % 3 ? rig_value(i) : zeros, len);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_header_and_the_table_cost_nothing),
		cmocka_unit_test(a_few_keys_need_no_table),
		cmocka_unit_test(a_segment_lost_with_the_table_is_missed),
		cmocka_unit_test(a_damaged_key_is_named),
		cmocka_unit_test(a_damaged_allocation_is_no_key),
		cmocka_unit_test(random_damage_gives_nothing_wrong),
	};

	return cmocka_run_group_tests(tests, set_up, tear_down);
}
