// SPDX-License-Identifier: BSD-3-Clause
/* A damaged, truncated or newer pool gives right answers or errors. */
#include "rig.h"
#include "store/format.h"

#define KEYS 1200U

static uint32_t len_of(uint32_t id)
{
	return id == 5 ? 70000 : id % 90;
}

static void fill(struct rig *rig)
{
	rig_create(rig, MIB, 0);
	for (uint32_t id = 0; id < KEYS; id++)
		assert_int_equal(rig_put(rig, id, id, len_of(id)), 0);
	store_close(rig->store);
	rig->store = NULL;
}

static void a_sealed_word_shows_any_damaged_byte(void **state)
{
	uint64_t seed = 4;

	for (uint64_t offset = 0; offset < 400 * KIB; offset += 8) {
		assert_false(word_sound(offset, 0));
		assert_false(word_sound(offset, UINT64_MAX));
	}
	for (int i = 0; i < 200; i++) {
		uint64_t offset = 8 * random_below(&seed, PMKV_POOL_MAX / 8);
		uint64_t word = word_seal(offset, random_below(&seed, BIT(48)));

		assert_true(word_sound(offset, word));
		for (uint64_t flip = 1; flip < 256; flip++) {
			for (int byte = 0; byte < 8; byte++)
				assert_false(word_sound(offset, word ^ flip << 8 * byte));
		}
	}
}

static void a_sealed_word_shows_three_flips_and_inversion(void **state)
{
	uint64_t seed = 5;
	unsigned passed = 0;

	for (int i = 0; i < 200; i++) {
		uint64_t offset = 8 * random_below(&seed, PMKV_POOL_MAX / 8);
		uint64_t word = word_seal(offset, random_below(&seed, BIT(1 + i % 48)));

		passed += word_sound(offset, ~word);
		for (int a = 0; a < 64; a++) {
			for (int b = 0; b < a; b++) {
				for (int c = 0; c <= b; c++)
					passed += word_sound(offset,
							     word ^ (BIT(a) | BIT(b) | BIT(c)));
			}
		}
	}
	assert_int_equal(passed, 0);
}

static bool count_visit(const struct store_item *item, void *count)
{
	++*(uint32_t *)count;
	return true;
}

/* A scan reaches every key that can be read, and says so if that is not all of them. */
static void scans_reach(struct rig *rig, uint32_t readable)
{
	for (int ordered = 0; ordered < 2; ordered++) {
		uint32_t count = 0;
		struct store_scan scan = { .ordered = ordered,
					   .visit = count_visit,
					   .arg = &count };
		int rc;

		while ((rc = store_scan(rig->store, &scan)) == -EAGAIN)
			store_work(rig->store);
		assert_in_range(count, readable, KEYS);
		assert_true(rc == -EUCLEAN || (!rc && count == KEYS));
	}
}

/* Returns whether the damage showed. New writes must not spread it. */
static bool survey(struct rig *rig)
{
	static int results[KEYS];
	struct error err;
	uint32_t readable = 0;
	bool shown;
	int rc = store_open(&rig->media, &rig->store, &err);

	if (rc) {
		assert_int_equal(rc, -EUCLEAN);
		return true;
	}
	for (uint32_t id = 0; id < KEYS; id++) {
		results[id] = rig_get(rig, id, id, len_of(id));
		assert_true(!results[id] || results[id] == -EUCLEAN);
		readable += !results[id];
	}
	scans_reach(rig, readable);
	shown = readable < KEYS || rig_usage(rig).damaged;
	for (uint32_t id = KEYS; id < KEYS + 100; id++) {
		rc = rig_put(rig, id, id, 200);
		assert_true(!rc || (rc == -EUCLEAN && shown));
	}
	for (uint32_t id = 0; id < KEYS; id++)
		assert_int_equal(rig_get(rig, id, id, len_of(id)), results[id]);
	store_close(rig->store);
	rig->store = NULL;
	return shown;
}

static void damage_never_gives_wrong_bytes_or_a_false_absence(void **state)
{
	static uint8_t sound[MIB];
	unsigned shown = 0;
	uint64_t seed = 5;
	struct rig rig;

	fill(&rig);
	memcpy(sound, rig.media.base, MIB);
	for (unsigned round = 0; round < 1500; round++) {
		uint64_t at;

		/* Mostly where there is data, and often in the small header and table. */
		do
			at = random_below(&seed, MIB);
		while (!sound[at]);
		if (round % 10 == 0)
			at = (round % 20 ? HEADER_OFFSET : MIB - CHUNK_BYTES) + at % 128;

		if (round % 7 == 0)
			memset(rig.media.base + at / 4096 * 4096, 0, 4096);
		else
			rig.media.base[at] ^= BIT(round % 8);
		shown += survey(&rig);
		memcpy(rig.media.base, sound, MIB);
	}
	assert_true(shown > 500);
	assert_false(survey(&rig));
	rig_destroy(&rig);
}

static void expect_refusal(struct rig *rig, int rc, const char *words)
{
	uint64_t before = hash64(rig->media.base, MIB, 0);
	struct error err;

	assert_int_equal(store_open(&rig->media, &rig->store, &err), rc);
	assert_non_null(strstr(err.text, words));
	assert_null(rig->store);
	assert_int_equal(hash64(rig->media.base, MIB, 0), before);
}

static void a_newer_or_truncated_pool_is_refused_unchanged(void **state)
{
	struct header *header;
	struct rig rig;

	fill(&rig);
	header = (void *)(rig.media.base + HEADER_OFFSET);

	rig.media.size = MIB / 2;
	expect_refusal(&rig, -EUCLEAN, "truncated");
	rig.media.size = MIB;

	header->format_version++;
	header->sum = hash64(header, offsetof(struct header, sum), 0);
	expect_refusal(&rig, -EPROTONOSUPPORT, "upgrade");
	header->format_version--;

	header->required_features = BIT(9);
	header->sum = hash64(header, offsetof(struct header, sum), 0);
	expect_refusal(&rig, -EPROTONOSUPPORT, "upgrade");

	/* A later format may lay out all that follows the first line differently. */
	header->chunks++;
	expect_refusal(&rig, -EPROTONOSUPPORT, "upgrade");
	header->chunks--;

	header->required_features = 0;
	header->optional_features = BIT(9);
	header->sum = hash64(header, offsetof(struct header, sum), 0);
	assert_false(survey(&rig));
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sealed_word_shows_any_damaged_byte),
		cmocka_unit_test(a_sealed_word_shows_three_flips_and_inversion),
		cmocka_unit_test(damage_never_gives_wrong_bytes_or_a_false_absence),
		cmocka_unit_test(a_newer_or_truncated_pool_is_refused_unchanged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
