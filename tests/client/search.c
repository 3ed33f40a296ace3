/* SPDX-License-Identifier: BSD-3-Clause */
/* What pmkv_find() and pmkv_iterate() match, in what order, and where they resume. */
#include "suite.h"

#define MANY 12000U /* several pages of results, and several segments of the index */

/* The numbers of the keys visited; the visit stops at a limit, if there is one. */
struct trail {
	unsigned numbers[MANY];
	unsigned count;
	unsigned limit;
};

static struct trail trail;

static int follow(const struct pmkv_entry *entry, void *arg)
{
	assert_int_equal(entry->size, sizeof(*entry));
	assert_int_equal(entry->value_len, 8);
	assert_true(trail.count < MANY);
	trail.numbers[trail.count++] = key_number(entry);
	return trail.count == trail.limit;
}

static struct pmkv_query query_for(enum pmkv_match match, const char *pattern)
{
	return (struct pmkv_query){
		.size = sizeof(struct pmkv_query),
		.match = match,
		.pattern = pattern,
		.pattern_len = pattern ? strlen(pattern) : 0,
	};
}

static struct pmkv_query after(struct pmkv_query query, const char *key)
{
	query.after = key;
	query.after_len = strlen(key);
	return query;
}

static int ascending(const void *a, const void *b)
{
	return (int)*(const unsigned *)a - (int)*(const unsigned *)b;
}

static void assert_trail(unsigned first, unsigned count, unsigned step)
{
	assert_int_equal(trail.count, count);
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(trail.numbers[i], first + i * step);
}

static void assert_finds(struct pmkv_query query, unsigned first, unsigned count, unsigned step)
{
	trail.count = trail.limit = 0;
	assert_ok(pmkv_find(rig.pool, &query, follow, NULL));
	assert_trail(first, count, step);
}

static void assert_both_find(struct pmkv_query query, unsigned first, unsigned count, unsigned step)
{
	assert_finds(query, first, count, step);
	trail.count = 0;
	assert_ok(pmkv_iterate(rig.pool, &query, follow, NULL));
	qsort(trail.numbers, trail.count, sizeof(trail.numbers[0]), ascending);
	assert_trail(first, count, step);
}

static void each_kind_of_match(void **state)
{
	assert_both_find(query_for(PMKV_MATCH_ALL, NULL), 0, 0, 1);
	assert_ok(run_range(PMKV_OP_PUT, 0, MANY, 8));
	assert_both_find(query_for(PMKV_MATCH_ALL, NULL), 0, MANY, 1);
	assert_both_find(query_for(PMKV_MATCH_EXACT, "k000123"), 123, 1, 1);
	assert_both_find(query_for(PMKV_MATCH_EXACT, "k00012"), 0, 0, 1);
	assert_both_find(query_for(PMKV_MATCH_PREFIX, ""), 0, MANY, 1);
	assert_both_find(query_for(PMKV_MATCH_PREFIX, "k003"), 3000, 1000, 1);
	assert_both_find(query_for(PMKV_MATCH_PREFIX, "k003000"), 3000, 1, 1);
	assert_both_find(query_for(PMKV_MATCH_PREFIX, "k0030000"), 0, 0, 1);
	assert_both_find(query_for(PMKV_MATCH_REGEX, "77$"), 77, MANY / 100, 100);
	assert_both_find(query_for(PMKV_MATCH_REGEX, "00999[0-9]"), 9990, 10, 1);
	assert_both_find(query_for(PMKV_MATCH_REGEX, "^0"), 0, 0, 1);
}

static void find_resumes_after_any_key(void **state)
{
	struct pmkv_query all = query_for(PMKV_MATCH_ALL, NULL);
	struct pmkv_query tens = query_for(PMKV_MATCH_PREFIX, "k00001");
	struct pmkv_query one = query_for(PMKV_MATCH_EXACT, "k000010");

	assert_ok(run_range(PMKV_OP_PUT, 0, 100, 8));
	assert_finds(after(all, "k000049"), 50, 50, 1);
	assert_finds(after(all, "k000049 and a half"), 50, 50, 1);
	assert_finds(after(all, "a"), 0, 100, 1);
	assert_finds(after(all, "z"), 0, 0, 1);
	assert_finds(after(tens, "a"), 10, 10, 1);
	assert_finds(after(tens, "k00001"), 10, 10, 1);
	assert_finds(after(tens, "k000014"), 15, 5, 1);
	assert_finds(after(tens, "k000020"), 0, 0, 1);
	assert_finds(after(one, "k000009"), 10, 1, 1);
	assert_finds(after(one, "k000010"), 0, 0, 1);
}

static void iterate_resumes_after_an_erased_key_and_a_restart(void **state)
{
	struct pmkv_query query = query_for(PMKV_MATCH_ALL, NULL);
	int rc;

	assert_ok(run_range(PMKV_OP_PUT, 0, MANY, 8));
	trail.count = 0;
	trail.limit = 2500;
	while ((rc = pmkv_iterate(rig.pool, &query, follow, NULL)) == 1) {
		assert_int_equal(trail.count, trail.limit);
		query = after(query, nth_key(trail.numbers[trail.count - 1]));
		assert_ok(erase(rig.pool, query.after));
		rig_restart();
		trail.limit += 2500;
	}
	assert_ok(rc);
	qsort(trail.numbers, trail.count, sizeof(trail.numbers[0]), ascending);
	assert_trail(0, MANY, 1);
}

static void time_bounds_are_inclusive(void **state)
{
	struct pmkv_query query = query_for(PMKV_MATCH_ALL, NULL);

	assert_ok(run_range(PMKV_OP_PUT, 0, 100, 8));
	query.until_ns = version_of(nth_key(69));
	assert_both_find(query, 0, 70, 1);
	query.since_ns = version_of(nth_key(30));
	assert_both_find(query, 30, 40, 1);
	query.since_ns = query.until_ns;
	assert_both_find(query, 69, 1, 1);
	query.until_ns = 0;
	assert_both_find(query, 69, 31, 1);
	query.since_ns = UINT64_MAX;
	assert_both_find(query, 0, 0, 1);
}

struct bytes {
	const void *data;
	size_t len;
};

static int follow_bytes(const struct pmkv_entry *entry, void *arg)
{
	const struct bytes **next = arg;

	assert_int_equal(entry->key_len, (*next)->len);
	assert_memory_equal(entry->key, (*next)->data, entry->key_len);
	++*next;
	return 0;
}

static void order_and_patterns_are_of_bytes(void **state)
{
	static const struct bytes keys[] = {
		{ "\0", 1 },   { "\0\0", 2 },	  { "a", 1 },	 { "a\0", 2 },
		{ "a\0b", 3 }, { "a\nb", 3 },	  { "\x7f", 1 }, { "\x80", 1 },
		{ "\xff", 1 }, { "\xff\xff", 2 }, { NULL, 0 },
	};
	struct pmkv_query query = query_for(PMKV_MATCH_PREFIX, "\xff");
	const struct bytes *next = keys;

	for (size_t i = ARRAY_SIZE(keys) - 1; i-- > 0;)
		assert_ok(pmkv_put(rig.pool, keys[i].data, keys[i].len, "", 0, 0));
	assert_ok(pmkv_find(rig.pool, NULL, follow_bytes, &next));
	assert_null(next->data);
	next = &keys[8];
	assert_ok(pmkv_find(rig.pool, &query, follow_bytes, &next));
	assert_null(next->data);
	query = query_for(PMKV_MATCH_REGEX, "a\0b");
	query.pattern_len = 3;
	next = &keys[4];
	assert_ok(pmkv_find(rig.pool, &query, follow_bytes, &next));
	assert_ptr_equal(next, &keys[5]);
}

static void the_longest_keys_with_the_longest_pattern(void **state)
{
	static char key[PMKV_KEY_MAX + 1];
	struct pmkv_query query;
	size_t count = 0;

	memset(key, 'k', PMKV_KEY_MAX);
	for (int last = 'a'; last <= 'j'; last++) {
		key[PMKV_KEY_MAX - 1] = (char)last;
		assert_ok(put(rig.pool, key, 10, 1));
	}
	query = query_for(PMKV_MATCH_PREFIX, key);
	query.pattern_len--;
	assert_ok(pmkv_find(rig.pool, &query, count_entry, &count));
	assert_ok(pmkv_iterate(rig.pool, &query, count_entry, &count));
	assert_int_equal(count, 20);
	query.pattern_len++;
	assert_ok(pmkv_iterate(rig.pool, &query, count_entry, &count));
	assert_int_equal(count, 21);
}

static void assert_both_refuse(struct pmkv_query query, int rc)
{
	size_t count = 0;

	assert_rc(pmkv_find(rig.pool, &query, count_entry, &count), rc);
	assert_rc(pmkv_iterate(rig.pool, &query, count_entry, &count), rc);
	assert_int_equal(count, 0);
}

static void bad_queries_are_refused(void **state)
{
	struct pmkv_query query = query_for(PMKV_MATCH_PREFIX, "");

	assert_both_refuse(query_for(PMKV_MATCH_REGEX + 1, "k"), -EINVAL);
	assert_both_refuse(query_for(PMKV_MATCH_REGEX, "(unclosed"), -EINVAL);
	assert_non_null(strstr(pmkv_errmsg(rig.conn), "parenthesis"));
	query.pattern = noise(0);
	query.pattern_len = PMKV_PATTERN_MAX + 1;
	assert_both_refuse(query, -E2BIG);
	query = query_for(PMKV_MATCH_ALL, NULL);
	query.after = noise(0);
	query.after_len = PMKV_KEY_MAX + 1;
	assert_both_refuse(query, -E2BIG);
}

/* A pattern that was given up on must not pass for one that matched nothing. */
static void a_costly_pattern_fails_and_the_shard_goes_on(void **state)
{
	static char key[PMKV_KEY_MAX + 1];

	memset(key, 'a', PMKV_KEY_MAX - 1);
	key[PMKV_KEY_MAX - 1] = '!';
	assert_ok(put(rig.pool, key, 10, 1));
	assert_both_refuse(query_for(PMKV_MATCH_REGEX, "^(a+)+$"), -E2BIG);
	assert_both_refuse(query_for(PMKV_MATCH_REGEX, "(*LIMIT_MATCH=4000000000)^(a|aa)+$"),
			   -E2BIG);
	assert_ok(verify(rig.pool, key, 10, 1));
}

int test_search(void)
{
	const struct CMUnitTest search[] = {
		TEST(each_kind_of_match),
		TEST(find_resumes_after_any_key),
		TEST(iterate_resumes_after_an_erased_key_and_a_restart),
		TEST(time_bounds_are_inclusive),
		TEST(order_and_patterns_are_of_bytes),
		TEST(the_longest_keys_with_the_longest_pattern),
		TEST(bad_queries_are_refused),
		TEST(a_costly_pattern_fails_and_the_shard_goes_on),
	};

	return cmocka_run_group_tests(search, NULL, NULL);
}
