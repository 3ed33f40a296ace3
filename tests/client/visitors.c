/* SPDX-License-Identifier: BSD-3-Clause */
/* Visitors that change the pool under their own search. */
#include "suite.h"

#define STEADY 12000U /* keys that exist throughout */
#define CHURN  60000U /* keys that come or go meanwhile */
#define STRIDE 1000U  /* visits between changes */

typedef int search_fn(struct pmkv_pool *pool, const struct pmkv_query *query, pmkv_visit_fn *visit,
		      void *arg);

struct tour {
	uint8_t visits[STEADY + CHURN];
	unsigned count;
	enum pmkv_opcode change;
	unsigned changed;
};

static int change_others(const struct pmkv_entry *entry, void *arg)
{
	struct tour *tour = arg;
	unsigned n = key_number(entry);

	assert_int_equal(tour->visits[n]++, 0);
	if (tour->count++ % STRIDE == 0 && tour->changed < CHURN) {
		unsigned first = STEADY + tour->changed;

		tour->changed += CHURN / 6;
		assert_ok(run_range(tour->change, first, STEADY + tour->changed, 8));
		/* The entry outlives the visitor's own use of the connection. */
		assert_int_equal(key_number(entry), n);
	}
	return 0;
}

static void tour_with(search_fn *search, enum pmkv_opcode change)
{
	static struct tour tour;

	tour = (struct tour){ .change = change };
	assert_ok(search(rig.pool, NULL, change_others, &tour));
	assert_int_equal(tour.changed, CHURN);
	for (unsigned i = 0; i < STEADY; i++)
		assert_int_equal(tour.visits[i], 1);
}

static void split_then_merge(search_fn *search)
{
	uint64_t index_bytes;

	assert_ok(run_range(PMKV_OP_PUT, 0, STEADY, 8));
	index_bytes = pool_info().index_bytes;
	tour_with(search, PMKV_OP_PUT);
	assert_true(pool_info().index_bytes > index_bytes);
	index_bytes = pool_info().index_bytes;
	tour_with(search, PMKV_OP_ERASE);
	assert_true(pool_info().index_bytes < index_bytes);
}

static void find_visits_once_across_splits_and_merges(void **state)
{
	split_then_merge(pmkv_find);
}

static void iterate_visits_once_across_splits_and_merges(void **state)
{
	split_then_merge(pmkv_iterate);
}

static int check_and_erase(const struct pmkv_entry *entry, void *arg)
{
	struct pmkv_op op = if_version(key_op(PMKV_OP_ERASE, ""), entry->version);

	op.key = entry->key;
	op.key_len = entry->key_len;
	return run_one(op);
}

static void a_visitor_erases_what_it_is_shown(void **state)
{
	search_fn *const searches[] = { pmkv_find, pmkv_iterate };

	for (size_t s = 0; s < ARRAY_SIZE(searches); s++) {
		/* Long keys, so that few of them fill several pages. */
		for (unsigned i = 0; i < 150; i++)
			assert_ok(pmkv_put(rig.pool, noise(i), 3000, "", 0, 0));
		assert_ok(searches[s](rig.pool, NULL, check_and_erase, NULL));
		assert_int_equal(pool_info().count, 0);
	}
}

static int search_again(const struct pmkv_entry *entry, void *arg)
{
	/* It also takes the ordered index from under the outer search. */
	assert_ok(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 0));
	return pmkv_iterate(rig.pool, NULL, count_entry, arg);
}

static void a_visitor_starts_a_search_of_its_own(void **state)
{
	size_t count = 0;

	for (unsigned i = 0; i < 20; i++)
		assert_ok(pmkv_put(rig.pool, noise(i), 20000, "", 0, 0));
	assert_ok(pmkv_find(rig.pool, NULL, search_again, &count));
	assert_int_equal(count, 20 * 20);
}

int test_visitors(void)
{
	const struct CMUnitTest visitors[] = {
		TEST(find_visits_once_across_splits_and_merges),
		TEST(iterate_visits_once_across_splits_and_merges),
		TEST(a_visitor_erases_what_it_is_shown),
		TEST(a_visitor_starts_a_search_of_its_own),
	};

	return cmocka_run_group_tests(visitors, NULL, NULL);
}
