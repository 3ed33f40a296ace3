// SPDX-License-Identifier: BSD-3-Clause
/* Damaged, foreign and newer files are refused, and are not written to. */
#include <stdio.h>

#include "rig.h"

#define COMMITS 4

static struct path image_of(const struct rig *rig)
{
	return rig_file(rig, POOL, SUFFIX_IMAGE);
}

static struct path journal_of(const struct rig *rig)
{
	return rig_file(rig, POOL, SUFFIX_JOURNAL);
}

static uint64_t batch_offset(unsigned index)
{
	return RING_OFFSET + index * DISK_BLOCK_BYTES;
}

/* A pool whose last commits are in its journal alone, beside a sound one. */
static struct rig *killed(void **state)
{
	assert_int_equal(rig_create(*state, "other", MIB), 0);
	assert_int_equal(rig_create(*state, POOL, 2 * MIB), 0);
	rig_kill_after(*state, COMMITS);
	return *state;
}

static void expect_refusal(struct rig *rig, int rc, const char *words)
{
	uint64_t before = rig_fingerprint(rig);

	assert_refused(rig, rig_load(rig, POOL), rc, words);
	assert_int_equal(rig_fingerprint(rig), before);
	assert_int_equal(rig_count(rig), 2);
}

static void expect_recovery(struct rig *rig, int commits)
{
	rig_reload(rig);
	rig_expect_commits(rig, commits);
}

static void every_byte_of_the_label_is_checked(void **state)
{
	struct rig *rig = killed(state);

	for (size_t at = 0; at < sizeof(struct label); at++) {
		file_flip(image_of(rig), at);
		assert_refused(rig, rig_load(rig, POOL), -EUCLEAN, "backup");
		assert_int_equal(rig_count(rig), 2);
		file_flip(image_of(rig), at);
	}
	expect_recovery(rig, COMMITS);
}

static void relabel(struct rig *rig, uint32_t version, uint64_t required, uint64_t optional)
{
	size_t len;
	struct label *label = (void *)file_load(image_of(rig), &len);

	label->version = version;
	label->required = required;
	label->optional = optional;
	label->checksum = checksum_of(label, 0);
	file_patch(image_of(rig), 0, label, sizeof(*label));
	free(label);
}

static void a_newer_pool_is_refused(void **state)
{
	struct rig *rig = killed(state);

	relabel(rig, LABEL_VERSION + 1, 0, 0);
	expect_refusal(rig, -EPROTONOSUPPORT, "format version 2");
	relabel(rig, LABEL_VERSION, 0x40, 0);
	expect_refusal(rig, -EPROTONOSUPPORT, "0x40");
	relabel(rig, LABEL_VERSION, 0, 0x40);
	expect_recovery(rig, COMMITS);
}

static void a_truncated_image_is_refused_and_can_be_deleted(void **state)
{
	const off_t sizes[] = { 2 * MIB - 1, MIB, 5000, 100, 0 };
	struct rig *rig = killed(state);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		assert_int_equal(truncate(image_of(rig).text, sizes[i]), 0);
		expect_refusal(rig, -EUCLEAN, "truncated");
	}
	assert_int_equal(rig_create(rig, POOL, MIB), -EEXIST);
	assert_int_equal(catalog_delete(rig->catalog, POOL, &rig->err), 0);
	assert_int_equal(rig_files(rig), 2);
	assert_int_equal(rig_load(rig, "other"), 0);
}

static void a_foreign_image_is_refused(void **state)
{
	struct rig *rig = killed(state);

	file_copy(rig_file(rig, "other", SUFFIX_IMAGE), image_of(rig));
	expect_refusal(rig, -EUCLEAN, "another name");
	file_patch(image_of(rig), 0, "some text", 9);
	expect_refusal(rig, -EUCLEAN, "not a pmkv pool");
}

static void either_copy_of_the_state_is_enough(void **state)
{
	struct rig *rig = killed(state);

	for (unsigned copy = 0; copy < 2 * STATE_COPIES; copy++) {
		file_flip(image_of(rig), STATE_OFFSET(copy % STATE_COPIES) + 8 * copy);
		expect_recovery(rig, COMMITS); /* which mends it */
		rig_close(rig);
	}
	file_flip(image_of(rig), STATE_OFFSET(0));
	file_flip(image_of(rig), STATE_OFFSET(1));
	expect_refusal(rig, -EUCLEAN, "both copies");
}

static void a_needed_journal_must_be_the_right_one(void **state)
{
	struct rig *rig = killed(state);
	struct path saved = rig_path(rig, "saved");

	assert_int_equal(rename(journal_of(rig).text, saved.text), 0);
	expect_refusal(rig, -EUCLEAN, "missing");
	file_copy(rig_file(rig, "other", SUFFIX_JOURNAL), journal_of(rig));
	expect_refusal(rig, -EUCLEAN, "another pool's");
	file_copy(saved, journal_of(rig));
	file_flip(journal_of(rig), offsetof(struct journal_header, salt));
	expect_refusal(rig, -EUCLEAN, "header");
	assert_int_equal(truncate(journal_of(rig).text, batch_offset(2)), 0);
	expect_refusal(rig, -EUCLEAN, "truncated");
	file_copy(saved, journal_of(rig));
	expect_recovery(rig, COMMITS);

	rig_kill_after(rig, COMMITS + 1);
	file_copy(saved, journal_of(rig));
	expect_refusal(rig, -EUCLEAN, "another time");
}

static void a_closed_pool_needs_no_journal(void **state)
{
	struct rig *rig = killed(state);

	expect_recovery(rig, COMMITS);
	rig_put(rig, MIB, 5, 8);
	assert_int_equal(rig_commit(rig), 0);
	rig_close(rig);
	assert_int_equal(unlink(journal_of(rig).text), 0);
	rig_kill_after(rig, COMMITS + 1);
	expect_recovery(rig, COMMITS + 1);
	rig_expect(rig, MIB, 5, 8);
}

static void a_bad_batch_before_a_good_one_is_damage(void **state)
{
	struct rig *rig = killed(state);

	for (unsigned batch = 0; batch < COMMITS - 1; batch++) {
		for (size_t at = 0; at < sizeof(struct batch) + LINE_BYTES; at += 7) {
			file_flip(journal_of(rig), batch_offset(batch) + at);
			expect_refusal(rig, -EUCLEAN, "committed batch");
			file_flip(journal_of(rig), batch_offset(batch) + at);
		}
	}
	expect_recovery(rig, COMMITS);
}

static void a_torn_last_batch_is_dropped(void **state)
{
	struct rig *rig = killed(state);

	file_flip(journal_of(rig), batch_offset(COMMITS - 1) + sizeof(struct batch) + 20);
	expect_recovery(rig, COMMITS - 1);
}

static void set_last_record(struct rig *rig, uint64_t offset, uint64_t bytes)
{
	size_t len;
	uint8_t *data = file_load(journal_of(rig), &len);
	struct batch *batch = (void *)(data + batch_offset(COMMITS - 1));
	uint64_t head = record_head(offset, bytes);

	memcpy(batch + 1, &head, sizeof(head));
	batch->checksum = hash64(&batch->sequence, sizeof(*batch) - WORD_BYTES + batch->len, 0);
	file_patch(journal_of(rig), 0, data, len);
	free(data);
}

static void records_are_checked_despite_their_checksum(void **state)
{
	struct rig *rig = killed(state);

	set_last_record(rig, 0, LINE_BYTES);
	expect_refusal(rig, -EUCLEAN, "malformed");
	set_last_record(rig, DATA_AT, LINE_BYTES + WORD_BYTES);
	expect_refusal(rig, -EUCLEAN, "malformed");
	set_last_record(rig, 2 * MIB - WORD_BYTES, LINE_BYTES);
	expect_refusal(rig, -EUCLEAN, "past its end");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(every_byte_of_the_label_is_checked, EMBEDDED),
		RIG_TEST(a_newer_pool_is_refused, SERVED),
		RIG_TEST(a_truncated_image_is_refused_and_can_be_deleted, SERVED),
		RIG_TEST(a_foreign_image_is_refused, EMBEDDED),
		RIG_TEST(either_copy_of_the_state_is_enough, EMBEDDED),
		RIG_TEST(a_needed_journal_must_be_the_right_one, SERVED),
		RIG_TEST(a_closed_pool_needs_no_journal, SERVED),
		RIG_TEST(a_bad_batch_before_a_good_one_is_damage, EMBEDDED),
		RIG_TEST(a_torn_last_batch_is_dropped, EMBEDDED),
		RIG_TEST(records_are_checked_despite_their_checksum, EMBEDDED),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
