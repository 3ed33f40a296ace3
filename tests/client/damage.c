/* SPDX-License-Identifier: BSD-3-Clause */
/* Damaged files give right answers or -EUCLEAN: never wrong bytes, nor a false -ENOENT. */
#include "suite.h"

#define PAGE_BYTES 4096U
#define KEYS	   1500U
#define ROUNDS	   scaled(16, 4)

static int ignore_pool(const char *name, uint64_t size, void *arg)
{
	return 0;
}

/* The pool must be refused, unchanged, and its name not taken for a new one. */
static void assert_refused(void)
{
	struct snapshot damaged = snapshot_take();

	rig_start();
	assert_rc(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool), -EUCLEAN);
	assert_non_null(strstr(pmkv_errmsg(rig.conn), POOL_NAME));
	assert_rc(pmkv_pool_create(rig.conn, POOL_NAME, POOL_BYTES, 0, NULL, &rig.pool), -EUCLEAN);
	assert_ok(pmkv_pool_list(rig.conn, ignore_pool, NULL));
	assert_true(snapshot_matches(&damaged));
	snapshot_free(&damaged);
	rig_stop();
}

static struct snapshot rest_with_one_key(void)
{
	rig_new_pool(4 * MIB);
	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	rig_stop();
	return snapshot_take();
}

static void a_truncated_pool_is_refused_unchanged(void **state)
{
	static const off_t lens[] = { 4 * MIB - 1, 2 * MIB, PAGE_BYTES, 10, 0 };
	struct snapshot sound = rest_with_one_key();

	for (size_t i = 0; i < ARRAY_SIZE(lens); i += scaled(1, 3)) {
		assert_return_code(truncate(sound.files[0].path, lens[i]), errno);
		assert_refused();
	}
	snapshot_restore(&sound);
	snapshot_free(&sound);
	rig_restart();
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
}

static void a_foreign_file_is_refused_but_can_be_deleted(void **state)
{
	struct snapshot sound = rest_with_one_key();

	file_patch(sound.files[0].path, 0, noise(0), sound.files[0].len);
	snapshot_free(&sound);
	assert_refused();
	rig_start();
	rig_new_pool(4 * MIB);
	assert_ok(put(rig.pool, "k", 10, 1));
}

static void flip(const struct store_file *file, size_t offset)
{
	uint8_t byte = file->bytes[offset] ^ 1U << pick(8);

	file_patch(file->path, offset, &byte, 1);
}

/* Damages the last byte of each stored copy of @bytes. */
static void flip_copies_of(const void *bytes, size_t len)
{
	struct snapshot sound = snapshot_take();
	const struct store_file *file = &sound.files[0];
	const uint8_t *at = file->bytes, *end = at + file->len;
	unsigned copies = 0;

	for (; (at = memmem(at, end - at, bytes, len)); at += len, copies++)
		flip(file, at - file->bytes + len - 1);
	assert_true(copies > 0);
	snapshot_free(&sound);
}

static void a_damaged_value_is_reported_and_can_be_replaced(void **state)
{
	static const size_t lens[] = { 100, 5000, 64 * KIB, LARGE_BYTES };
	static uint8_t buf[LARGE_BYTES];
	size_t len;

	assert_ok(put(rig.pool, "sound", 16, 0));
	for (unsigned i = 0; i < ARRAY_SIZE(lens); i++)
		assert_ok(put(rig.pool, nth_key(i), lens[i], (i + 1) * 100000));
	rig_stop();
	for (unsigned i = 0; i < ARRAY_SIZE(lens); i++)
		flip_copies_of(noise((i + 1) * 100000) + lens[i] - 16, 16);
	rig_restart();
	for (unsigned i = 0; i < ARRAY_SIZE(lens); i++) {
		assert_rc(verify(rig.pool, nth_key(i), 0, 0), -EUCLEAN);
		assert_rc(pmkv_get_into(rig.pool, nth_key(i), 7, buf, sizeof(buf), &len), -EUCLEAN);
		assert_ok(put(rig.pool, nth_key(i), lens[i], 1));
		assert_ok(verify(rig.pool, nth_key(i), lens[i], 1));
	}
	assert_ok(verify(rig.pool, "sound", 16, 0));
}

static void a_damaged_key_is_not_a_missing_key(void **state)
{
	static const char *const keys[] = { "in its bucket",
					    "a key that is too long to lie in its bucket!" };
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		rig_new_pool(4 * MIB);
		assert_ok(put(rig.pool, keys[i], 8, 1));
		rig_stop();
		flip_copies_of(keys[i], strlen(keys[i]));
		rig_restart();
		assert_rc(verify(rig.pool, keys[i], 8, 1), -EUCLEAN);
		assert_rc(pmkv_iterate(rig.pool, NULL, count_entry, &count), -EUCLEAN);
		assert_rc(pmkv_find(rig.pool, NULL, count_entry, &count), -EUCLEAN);
	}
}

static size_t len_of(unsigned n)
{
	return n % 500 == 0 ? 70000 : n % 60;
}

static bool right_or_unclean(int rc)
{
	return rc == -EUCLEAN || rc_is(rc, 0);
}

static int check_entry(const struct pmkv_entry *entry, void *arg)
{
	assert_int_equal(entry->value_len, len_of(key_number(entry)));
	return count_entry(entry, arg);
}

/* Returns how many keys could not be read. */
static unsigned read_everything(void)
{
	static struct pmkv_op ops[KEYS];
	unsigned lost = 0;

	for (unsigned n = 0; n < KEYS; n++)
		ops[n] = key_op(PMKV_OP_GET, nth_key(n));
	assert_true(right_or_unclean(pmkv_run(rig.conn, ops, KEYS, 0)));
	for (unsigned n = 0; n < KEYS; n++) {
		if (ops[n].result == -EUCLEAN)
			lost++;
		else
			assert_fetched(&ops[n], len_of(n), n);
	}
	return lost;
}

static int put_keys(unsigned first, unsigned end)
{
	static struct pmkv_op ops[KEYS];

	for (unsigned n = first; n < end; n++)
		ops[n - first] = put_op(nth_key(n), len_of(n), n);
	return pmkv_run(rig.conn, ops, end - first, 0);
}

/* Returns whether any damage was reported. */
static bool use_damaged_pool(void)
{
	int rc = pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool);
	struct pmkv_pool_info info;
	size_t listed = 0;
	unsigned lost;

	assert_true(right_or_unclean(rc));
	if (rc)
		return true;
	lost = read_everything();
	rc = (pick(2) ? pmkv_find : pmkv_iterate)(rig.pool, NULL, check_entry, &listed);
	assert_true(rc == -EUCLEAN || (rc_is(rc, 0) && listed == KEYS));
	info = pool_info();
	assert_true(info.count == KEYS || info.flags & PMKV_POOL_DAMAGED);

	/* New values must not be given the space of those that could still be read. */
	assert_true(right_or_unclean(put_keys(KEYS, 2 * KEYS)));
	assert_int_equal(read_everything(), lost);
	return lost > 0;
}

static size_t pick_nonzero(const struct store_file *file, size_t start, size_t len)
{
	size_t offset;

	do
		offset = start + pick(len);
	while (!file->bytes[offset]);
	return offset;
}

/* Most flips land where the data is; the others, in the records at the start of a file. */
static void flip_some_bits(const struct snapshot *sound, unsigned round)
{
	const struct store_file *image = &sound->files[0], *any = &sound->files[pick(sound->count)];

	if (round % 4 == 0)
		flip(any, pick_nonzero(any, 0, MIN(any->len, 32 * KIB)));
	else
		for (unsigned i = 0; i < round; i++)
			flip(image, pick_nonzero(image, 0, image->len) ^ pick(LINE_BYTES));
}

static void zero_a_page(const struct snapshot *sound, unsigned round)
{
	static const uint8_t zeros[PAGE_BYTES];
	const struct store_file *image = &sound->files[0];
	size_t offset = pick_nonzero(image, 0, round % 4 ? image->len : 64 * KIB);

	file_patch(image->path, offset - offset % PAGE_BYTES, zeros, PAGE_BYTES);
}

static void damage_in_rounds(void (*damage)(const struct snapshot *sound, unsigned round))
{
	struct snapshot sound;
	unsigned noticed = 0;

	rig_new_pool(4 * MIB);
	assert_ok(put_keys(0, KEYS));
	rig_stop();
	sound = snapshot_take();
	for (unsigned round = 0; round < ROUNDS; round++) {
		damage(&sound, round);
		rig_start();
		noticed += use_damaged_pool();
		rig_stop();
		snapshot_restore(&sound);
	}
	snapshot_free(&sound);
	assert_true(noticed >= ROUNDS / 4);
}

static void flipped_bits_never_give_wrong_answers(void **state)
{
	damage_in_rounds(flip_some_bits);
}

static void zeroed_pages_never_give_wrong_answers(void **state)
{
	damage_in_rounds(zero_a_page);
}

int test_damage(void)
{
	const struct CMUnitTest files[] = { TEST(a_truncated_pool_is_refused_unchanged) };
	const struct CMUnitTest damage[] = {
		TEST(a_foreign_file_is_refused_but_can_be_deleted),
		TEST(a_damaged_value_is_reported_and_can_be_replaced),
		TEST(a_damaged_key_is_not_a_missing_key),
		TEST(flipped_bits_never_give_wrong_answers),
		TEST(zeroed_pages_never_give_wrong_answers),
	};

	return cmocka_run_group_tests(damage, NULL, NULL) +
	       (target.device ? 0 : cmocka_run_group_tests(files, NULL, NULL));
}
