// SPDX-License-Identifier: BSD-3-Clause
/* Answers, beside the real background thread. */
#include "suite.h"

#define MANY PMKV_CDP_WRITES_MAX

static uint64_t allocations(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	assert_ok(pmkv_pool_info(rig.pool, &info));
	return info.allocations;
}

static void answers_agree_with_the_model(void **state)
{
	static struct model model;

	START_CDP();
	for (struct rng rng = { .seed = 1 }; rng.seed <= 12; rng.seed++) {
		memset(&model, 0, sizeof(model));
		model_create(&model, index_named("volume"), 0, &rng);
		for (unsigned i = 0; i < 120; i++) {
			model_step(&model, index_named("volume"), &rng);
			/* The thread is likely to be in a step. */
			if (rng_one_in(&rng, 200)) {
				rig_stop(SIGKILL);
				START_CDP();
			}
			if (rng_one_in(&rng, 4))
				model_check(&model, index_named("volume"), &rng);
		}
		assert_ok(pmkv_erase(rig.pool, "volume", 6));
		assert_int_equal(allocations(), 0);
	}
}

static void the_thread_summarises_and_frees_unasked(void **state)
{
	struct pmkv_cdp index;

	START_CDP();
	index = index_made("volume", POLICY(.quantum_records = MANY, .keep_quanta = 2));
	for (uint64_t full = 1; full <= 6; full++) {
		assert_ok(write_many(&index, full * MANY, 1, 10));
		/* Each quantum that is kept, the summary after it, and the one before the first. */
		assert_soon(allocations() == MIN(2 * full, 5));
	}
}

/* The pool could not hold them all. */
static void memory_stays_flat(void **state)
{
	uint64_t quantum_bytes = 8192 * 64;
	struct pmkv_cdp index;

	START_CDP();
	index = index_made("volume", POLICY(.quantum_records = 8192, .keep_quanta = 4));
	for (uint64_t count = 0; count < POOL_BYTES / 64 + 8192; count += MANY) {
		assert_ok(write_many(&index, count, 7, 100));
		if (count % 8192 == 0)
			assert_in_range(info_of(&index).used_bytes, 0, 10 * quantum_bytes);
	}
}

struct tally {
	uint64_t runs;
	uint64_t blocks;
	uint64_t end;
	const struct pmkv_cdp *index;
};

/* The nth block of two has the address n. What is written meanwhile is not to show. */
static int count_even(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct tally *tally = arg;

	if (!tally->runs)
		assert_ok(write_one(tally->index, 0, PMKV_CDP_END, PMKV_CDP_HOLE));
	return block != 2 * tally->runs++ || count != 1 || address != block / 2;
}

static int count_ageing(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct tally *tally = arg;

	return tally->runs++ ? 0 : pmkv_cdp_age(tally->index);
}

static int count_dead(uint64_t address, uint64_t count, void *arg)
{
	struct tally *tally = arg;

	assert_true(address >= tally->end);
	tally->end = address + count;
	tally->runs++;
	tally->blocks += count;
	return 0;
}

static uint64_t reclaim_all(const struct pmkv_cdp *index, uint64_t *most_runs)
{
	uint64_t ticket, blocks = 0;

	do {
		struct tally tally = { 0 };

		assert_ok(pmkv_cdp_reclaim(index, count_dead, &tally, &ticket));
		assert_ok(pmkv_cdp_release(index, ticket));
		blocks += tally.blocks;
		*most_runs = MAX(*most_runs, tally.runs);
	} while (ticket);
	return blocks;
}

static void a_large_map_comes_in_pages(void **state)
{
	uint64_t count = 600 * MANY, most_runs = 0;
	struct pmkv_cdp index;
	struct tally tally = { .index = &index };

	START_CDP();
	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
	index = index_made("volume", POLICY(.quantum_records = 70000));
	for (uint64_t first = 0; first < count; first += MANY)
		assert_ok(write_many(&index, first, 2, PMKV_CDP_END));
	assert_ok(pmkv_cdp_settle(&index));

	/* The last change ages out between the pages, and the present remains. */
	assert_ok(pmkv_cdp_configure(&index, POLICY(.keep_ns = 1), 0));
	assert_ok(pmkv_cdp_query(&index, PMKV_CDP_LATEST, 0, PMKV_CDP_END, count_ageing, &tally));
	assert_int_equal(tally.runs, count);

	tally.runs = 0;
	assert_ok(pmkv_cdp_query(&index, PMKV_CDP_LATEST, 0, PMKV_CDP_END, count_even, &tally));
	assert_int_equal(tally.runs, count);
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST), "");
	assert_ok(pmkv_erase(rig.pool, "volume", 6));

	/* One record kills them all, and no two addresses touch. */
	index = index_made("volume", POLICY(.flags = PMKV_CDP_RECLAIM, .keep_ns = 1));
	for (uint64_t first = 0; first < count; first += MANY) {
		struct pmkv_cdp_write writes[MANY];

		for (uint64_t i = 0; i < MANY; i++)
			writes[i] = (struct pmkv_cdp_write){ sizeof(*writes), 0, first + i, 1,
							     2 * (first + i) };
		assert_ok(pmkv_cdp_update(&index, writes, MANY, NULL));
	}
	assert_ok(write_one(&index, 0, PMKV_CDP_END, PMKV_CDP_HOLE));
	assert_ok(pmkv_cdp_age(&index));
	assert_int_equal(reclaim_all(&index, &most_runs), count);
	assert_int_equal(most_runs, count);
}

static void fill_pool(void)
{
	static const char junk[64 * KIB];
	unsigned number = 0;

	for (size_t len = sizeof(junk); len >= 64; len /= 2) {
		const char *key;

		do
			key = text("junk%u", number++);
		while (!pmkv_put(rig.pool, key, strlen(key), junk, len, 0));
	}
}

static void a_full_pool_drops_nothing_and_can_be_relieved(void **state)
{
	struct pmkv_cdp_policy *policy = POLICY(.flags = PMKV_CDP_RECLAIM, .quantum_records = 2048);
	uint64_t count = 0, first_ns, most_runs = 0;
	struct pmkv_cdp index;
	int rc;

	START_CDP();
	index = index_made("volume", policy);
	assert_ok(write_one(&index, 5, 1, count++));
	first_ns = info_of(&index).newest_ns;
	for (; count < 10000; count += MANY)
		assert_ok(write_many(&index, count, 1, 4));
	assert_ok(pmkv_cdp_settle(&index));
	fill_pool();
	while (!(rc = write_many(&index, count, 1, 4)))
		count += MANY;
	assert_refused(rc, -ENOSPC, "grow it, or keep less");
	assert_int_equal(info_of(&index).records, count);

	for (unsigned i = 0; i < 496; i++)
		assert_ok(write_one(&index, 0, 10, PMKV_CDP_HOLE));
	while (!(rc = write_one(&index, 0, 10, PMKV_CDP_HOLE)))
		;
	assert_rc(rc, -ENOSPC);
	for (unsigned i = 0; i < 16; i++)
		assert_ok(pmkv_cdp_restore(&index, first_ns, NULL));
	assert_string_equal(runs_at(&index, first_ns), "5+1@0 ");

	policy->keep_ns = 1;
	assert_ok(pmkv_cdp_configure(&index, policy, 0));
	assert_ok(pmkv_cdp_age(&index));
	assert_int_equal(reclaim_all(&index, &most_runs), count - 1);
	/* The caller's data goes, and leaves room for the restores' maps and the pool's index. */
	for (unsigned i = 10; i < 74; i++)
		assert_ok(pmkv_erase(rig.pool, text("junk%u", i), 6));
	assert_ok(pmkv_cdp_settle(&index));
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST), "5+1@0 ");
	assert_ok(write_many(&index, count, 1, 4));
}

static void a_restore_is_undone_by_another(void **state)
{
	uint64_t good_ns, made_ns;
	struct pmkv_cdp index;

	START_CDP();
	index = index_made("volume", POLICY());
	assert_ok(write_one(&index, 0, 10, 100));
	good_ns = info_of(&index).newest_ns;
	assert_ok(write_one(&index, 2, 2, 200));
	assert_ok(pmkv_cdp_restore(&index, good_ns, &made_ns));
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST), "0+10@100 ");
	assert_ok(pmkv_cdp_restore(&index, made_ns - 1, NULL));
	assert_string_equal(runs_at(&index, PMKV_CDP_LATEST), "0+2@100 2+2@200 4+6@104 ");
	assert_string_equal(runs_at(&index, made_ns), "0+10@100 ");
}

static void updates_go_among_other_operations(void **state)
{
	char requests[3][PMKV_CDP_REQUEST_BYTES(1)];
	struct pmkv_op ops[4];
	struct pmkv_cdp index;
	uint64_t times[3];

	/* An earlier plugin's responses are passed over. */
	START(.names = { "passthru", "cdp" });
	index = index_made("volume", POLICY());
	for (uint64_t i = 0; i < 3; i++) {
		struct pmkv_cdp_write write = { sizeof(write), 0, 7, 1, i };

		assert_ok(pmkv_cdp_prepare(&index, &write, 1, requests[i], &ops[i]));
	}
	ops[3] = plain_op(PMKV_OP_PUT, "other", "value");
	assert_ok(pmkv_run(rig.conn, ops, 4, 0));
	for (unsigned i = 0; i < 3; i++) {
		assert_ok(pmkv_cdp_finish(&ops[i], &times[i]));
		assert_string_equal(runs_at(&index, times[i]), text("7+1@%u ", i));
	}
	assert_string_equal(runs_at(&index, times[0] - 1), "");
}

static int run_here(struct pmkv_op *op, void *conn)
{
	return pmkv_run(conn, op, 1, 0);
}

static void time_never_goes_back(void **state)
{
	struct pmkv_cdp index;

	START_CDP();
	index = index_made("volume", POLICY());
	index.now_ns = INT64_MAX - 10;
	assert_ok(write_one(&index, 0, 1, 1));
	assert_refused(write_one(&index, 0, 1, 2), -EALREADY, "give a later one");
	index.now_ns = 0;
	assert_ok(write_one(&index, 0, 1, 3));
	index.run = run_here;
	index.arg = rig.conn;
	assert_ok(write_one(&index, 0, 1, 4));
	assert_string_equal(runs_at(&index, INT64_MAX - 10), "0+1@1 ");
	assert_string_equal(runs_at(&index, INT64_MAX - 9), "0+1@3 ");
	assert_string_equal(runs_at(&index, INT64_MAX - 8), "0+1@4 ");
}

static void a_hold_lasts_while_it_is_renewed(void **state)
{
	struct pmkv_cdp index;

	START_CDP();
	index = index_named("volume");
	index.now_ns = NS_PER_S;
	assert_ok(pmkv_cdp_configure(&index, POLICY(.keep_ns = 10), PMKV_CREATE));
	for (unsigned i = 0; i < 2 * PMKV_CDP_HOLDS_MAX; i++) {
		assert_ok(pmkv_cdp_hold(&index, 1, NS_PER_S, 100));
		index.now_ns += 99;
		assert_ok(pmkv_cdp_age(&index));
	}
	for (unsigned id = 2; id <= PMKV_CDP_HOLDS_MAX; id++)
		assert_ok(pmkv_cdp_hold(&index, id, PMKV_CDP_LATEST, 1));
	assert_refused(pmkv_cdp_hold(&index, 99, NS_PER_S, 1), -EMFILE, "end one first");
	assert_string_equal(runs_at(&index, NS_PER_S), "");

	index.now_ns = 3 * NS_PER_S;
	assert_ok(pmkv_cdp_age(&index));
	assert_refused(pmkv_cdp_hold(&index, 1, NS_PER_S, 100), -ERANGE,
		       "the history is from 1970-01-01T00:00:02.999999990Z to");
	assert_refused(pmkv_cdp_restore(&index, NS_PER_S, NULL), -ERANGE, "is not retained");
	assert_int_equal(info_of(&index).holds, 0);
}

int test_history(void)
{
	const struct CMUnitTest tests[] = {
		TEST(answers_agree_with_the_model),
		TEST(the_thread_summarises_and_frees_unasked),
		TEST(memory_stays_flat),
		TEST(a_large_map_comes_in_pages),
		TEST(a_full_pool_drops_nothing_and_can_be_relieved),
		TEST(a_restore_is_undone_by_another),
		TEST(updates_go_among_other_operations),
		TEST(time_never_goes_back),
		TEST(a_hold_lasts_while_it_is_renewed),
	};

	return cmocka_run_group_tests_name("history", tests, NULL, NULL);
}
