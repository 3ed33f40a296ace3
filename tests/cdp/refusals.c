// SPDX-License-Identifier: BSD-3-Clause
/* Bad input, strangers' values, and damage. */
#include "requests.h"
#include "root.h"
#include "suite.h"

static int visit_no_period(const struct pmkv_cdp_period *period, void *arg)
{
	return 1;
}

static int visit_no_address(uint64_t address, uint64_t count, void *arg)
{
	return 1;
}

static void a_bad_update_changes_nothing(void **state)
{
	struct pmkv_cdp_write writes[PMKV_CDP_WRITES_MAX + 1] = {
		{ sizeof(*writes), 0, 1, 1, 1 },
		{ sizeof(*writes), 0, 2, 0, 2 },
	};
	struct pmkv_cdp index;

	START_CDP();
	index = index_made("volume", POLICY());
	assert_refused(pmkv_cdp_update(&index, writes, 2, NULL), -EINVAL, "write 1 is empty");
	assert_rc(pmkv_cdp_update(&index, writes, 3, NULL), -EINVAL);
	assert_rc(pmkv_cdp_update(&index, writes, 0, NULL), -EINVAL);
	assert_rc(pmkv_cdp_update(&index, writes, ARRAY_SIZE(writes), NULL), -E2BIG);
	assert_rc(write_one(&index, PMKV_CDP_END - 1, 2, 0), -EINVAL);
	assert_rc(write_one(&index, 0, 2, PMKV_CDP_END - 1), -EINVAL);
	assert_int_equal(info_of(&index).records, 0);

	assert_ok(write_one(&index, PMKV_CDP_END - 1, 1, PMKV_CDP_END - 1));
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST),
			    "18446744073709551614+1@18446744073709551614 ");
}

static void bad_arguments_are_refused(void **state)
{
	struct pmkv_cdp index;
	uint64_t ticket;

	START_CDP();
	index = index_named("volume");
	assert_rc(pmkv_cdp_configure(&index, POLICY(), 0), -ENOENT);
	assert_rc(pmkv_cdp_configure(&index, POLICY(), PMKV_EXCL), -EINVAL);
	assert_refused(pmkv_cdp_configure(&index, POLICY(.flags = 4), PMKV_CREATE), -EINVAL,
		       "flag");
	assert_refused(pmkv_cdp_configure(&index, POLICY(.flags = PMKV_CDP_ARCHIVE), PMKV_CREATE),
		       -EINVAL, "set cdp.tier");
	assert_rc(pmkv_cdp_configure(&index, POLICY(.quantum_records = PMKV_CDP_QUANTUM_MAX + 1),
				     PMKV_CREATE),
		  -E2BIG);
	assert_rc(write_one(&index, 0, 1, 0), -ENOENT);

	index = index_made("volume", POLICY());
	assert_rc(pmkv_cdp_configure(&index, POLICY(), PMKV_CREATE | PMKV_EXCL), -EEXIST);
	assert_rc(pmkv_cdp_configure(&index, POLICY(.quantum_records = 5), 0), -EINVAL);
	assert_rc(pmkv_cdp_configure(&index, POLICY(.flags = PMKV_CDP_RECLAIM), 0), -EINVAL);
	assert_refused(pmkv_cdp_reclaim(&index, visit_no_address, NULL, &ticket), -EINVAL,
		       "without PMKV_CDP_RECLAIM");
	assert_rc(pmkv_cdp_hold(&index, 0, PMKV_CDP_LATEST, 1), -EINVAL);
	assert_rc(pmkv_cdp_activity(&index, 0, 0, 1, visit_no_period, NULL), -EINVAL);
	assert_rc(pmkv_cdp_activity(&index, 2, INT64_MAX, 2, visit_no_period, NULL), -EINVAL);
	assert_rc(pmkv_cdp_activity(&index, 0, 1, SIZE_MAX, visit_no_period, NULL), -E2BIG);
	assert_int_equal(pmkv_cdp_activity(&index, 0, 1, 1, visit_no_period, NULL), 1);
	index.now_ns = UINT64_MAX;
	assert_refused(pmkv_cdp_age(&index), -EINVAL, "before the year 2262");

	index = index_made("other", POLICY(.flags = PMKV_CDP_RECLAIM));
	assert_refused(pmkv_cdp_release(&index, 1), -EINVAL, "not from this index");
	index.key_len = 0;
	assert_refused(pmkv_cdp_age(&index), -EINVAL, "needs a key");
}

static void malformed_requests_are_refused(void **state)
{
	struct request request = { REQUEST_MAGIC, .verb = VERB_UPDATE };
	struct pmkv_op op;

	START_CDP();
	index_made("volume", POLICY());
	op = script_op("volume", 0, "");
	op.request = &request;
	op.request_len = sizeof(request) - 1;
	assert_op(op, "EPROTONOSUPPORT");
	op.request_len++;
	assert_op(op, "EINVAL");
	op.flags = PMKV_SHARED;
	assert_op(op, "EROFS");
	request.verb = VERBS;
	assert_op(op, "EPROTONOSUPPORT");
}

static void only_the_latest_writer_writes(void **state)
{
	struct pmkv_cdp old, new;

	START_CDP();
	new = old = index_made("volume", POLICY(.flags = PMKV_CDP_RECLAIM));
	new.writer = 7;
	assert_rc(write_one(&new, 0, 1, 1), -ECANCELED);
	assert_ok(pmkv_cdp_configure(&new, POLICY(.flags = PMKV_CDP_RECLAIM), 0));
	assert_ok(write_one(&new, 0, 1, 1));
	assert_refused(write_one(&old, 0, 1, 2), -ECANCELED, "the writer 7");
	assert_rc(pmkv_cdp_restore(&old, PMKV_CDP_LATEST, NULL), -ECANCELED);
	assert_rc(pmkv_cdp_release(&old, 0), -ECANCELED);
	assert_rc(pmkv_cdp_configure(&old, POLICY(.flags = PMKV_CDP_RECLAIM), 0), -ECANCELED);
	assert_int_equal(info_of(&old).writer, 7);

	assert_ok(pmkv_pool_open(rig.conn, "main", PMKV_RDONLY, &old.pool));
	assert_string_equal(runs_at(&old, PMKV_CDP_LATEST), "0+1@1 ");
	assert_rc(pmkv_cdp_age(&old), -EROFS);
	assert_ok(pmkv_pool_close(old.pool));
}

static void other_values_and_plugins_are_told_apart(void **state)
{
	struct pmkv_cdp index;

	START_CDP();
	index = index_named("plain");
	assert_ok(pmkv_put(rig.pool, "plain", 5, "text", 4, 0));
	assert_refused(pmkv_cdp_configure(&index, POLICY(), PMKV_CREATE), -EMEDIUMTYPE, "erase it");
	assert_op(plain_op(PMKV_OP_GET, "plain", NULL), "text");

	START(.names = { "passthru" });
	index = index_named("plain");
	assert_rc(pmkv_cdp_age(&index), -ENOMSG);
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST), "ENOMSG");
}

/* A put of the root's own bytes frees its quanta, which nothing may then touch. */
static void a_root_without_its_quanta_is_damaged(void **state)
{
	struct pmkv_cdp index;
	size_t len;
	void *root;

	START_CDP();
	index = index_made("volume", POLICY(.quantum_records = 1000));
	for (uint64_t i = 0; i < 3; i++)
		assert_ok(write_many(&index, i, 1, 2));
	assert_ok(pmkv_get(rig.pool, "volume", 6, &root, &len));
	assert_ok(pmkv_put(rig.pool, "volume", 6, root, len, 0));
	pmkv_free(root);
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST), "EUCLEAN");
	assert_ok(write_many(&index, 0, 1, 2));
	assert_refused(write_many(&index, 0, 1, 2), -EUCLEAN, "the index is damaged");
}

static int add_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	uint64_t *digest = arg, run[] = { block, count, address };

	*digest = hash64(run, sizeof(run), *digest);
	return 0;
}

static int add_dead(uint64_t address, uint64_t count, void *arg)
{
	return add_run(0, count, address, arg);
}

/* Of all that can be asked about instants up to @end_ns, or 0 if any of it is damaged. */
static uint64_t digest_of(const struct pmkv_cdp *index, uint64_t end_ns)
{
	struct pmkv_cdp_info info = { .size = sizeof(info) };
	int rc = pmkv_cdp_info(index, &info);
	uint64_t digest = hash64(&info, sizeof(info), 0), ticket = 0;

	for (uint64_t time_ns = info.oldest_ns; !rc && time_ns <= end_ns; time_ns++)
		rc = pmkv_cdp_query(index, time_ns, 0, PMKV_CDP_END, add_run, &digest);
	rc = rc ?: pmkv_cdp_reclaim(index, add_dead, &digest, &ticket);
	if (rc)
		assert_refused(rc, -EUCLEAN, "the index is damaged");
	return rc ? 0 : digest + ticket;
}

static int flip(unsigned item, size_t bit)
{
	struct pmkv_op op = script_op("volume", 0, text("flip %u %zu", item, bit));
	int rc = pmkv_run(rig.conn, &op, 1, 0);

	pmkv_free(op.buf);
	return rc;
}

/* It has a base, a restore with a map of its own and one without, a hold, and something to reclaim.
 */
static struct pmkv_cdp small_history(void)
{
	struct pmkv_cdp index = index_named("volume");

	index.now_ns = 1;
	assert_ok(pmkv_cdp_configure(
		&index, POLICY(.flags = PMKV_CDP_RECLAIM, .quantum_records = 4, .keep_ns = 3),
		PMKV_CREATE));
	for (index.now_ns = 2; index.now_ns < 12; index.now_ns++) {
		if (index.now_ns == 7 || index.now_ns == 10)
			assert_ok(pmkv_cdp_restore(&index, index.now_ns - 3, NULL));
		else
			assert_ok(write_one(&index, index.now_ns % 3, 2, 10 * index.now_ns));
	}
	assert_ok(pmkv_cdp_hold(&index, 1, 10, 100));
	assert_ok(pmkv_cdp_release(&index, 4));
	assert_ok(pmkv_cdp_settle(&index));
	return index;
}

static void a_flipped_bit_never_gives_a_wrong_answer(void **state)
{
	size_t words_max = offsetof(struct root, tail[10]) / 8;
	unsigned item = 0, noticed = 0;
	struct pmkv_cdp index;
	uint64_t want;

	START(.names = { target.probe, "cdp" });
	index = small_history();
	want = digest_of(&index, 12);
	for (size_t word = 0;; word++) {
		size_t bit = word * 64 + word * 7 % 64;
		int rc = word < words_max ? flip(item, bit) : -ERANGE;
		uint64_t got;

		if (rc == -ENOENT)
			break;
		if (rc == -ERANGE) {
			assert_true(noticed);
			item++;
			noticed = 0;
			word = SIZE_MAX;
			continue;
		}
		got = digest_of(&index, 12);
		assert_true(!got || got == want);
		noticed += !got;
		assert_ok(flip(item, bit));
	}
	/* The root, a quantum, the restore's map and two summaries. */
	assert_int_equal(item, 5);
	assert_int_equal(digest_of(&index, 12), want);
}

int test_refusals(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_bad_update_changes_nothing),
		TEST(bad_arguments_are_refused),
		TEST(malformed_requests_are_refused),
		TEST(only_the_latest_writer_writes),
		TEST(other_values_and_plugins_are_told_apart),
		TEST(a_root_without_its_quanta_is_damaged),
		TEST(a_flipped_bit_never_gives_a_wrong_answer),
	};

	return cmocka_run_group_tests_name("refusals", tests, NULL, NULL);
}
