// SPDX-License-Identifier: BSD-3-Clause
/*
 * The versioning plugin and the transactions in the real host, of an embedded store.
 *
 *   test-hosted FOLDER FRAGILE-PLUGIN
 */
#include <errno.h>
#include <ftw.h>
#include <pmkv/pds.h>
#include <pmkv/versioning.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base.h"

/* After the standard headers, which it needs. */
#include <cmocka.h>

#define POOL_BYTES (48 * MIB)
#define LIST(...)  ((const char *const[]){ __VA_ARGS__, NULL })

static const char *folder, *fragile;
static char uri[PATH_MAX];
static struct pmkv_conn *conn;
static struct pmkv_pool *pool;

static void disconnect(void)
{
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	pool = NULL;
	conn = NULL;
}

static void reconnect(const char *const *names, const char *param, uint32_t timeout_ms)
{
	const struct pmkv_plugin_opts plugins = {
		.size = sizeof(plugins),
		.names = names,
		.params = LIST(param),
		.timeout_ms = timeout_ms,
	};
	const struct pmkv_connect_opts opts = { .size = sizeof(opts), .plugins = &plugins };

	disconnect();
	if (pmkv_connect(uri, &opts, &conn))
		fail_msg("%s", pmkv_errmsg(NULL));
	assert_int_equal(pmkv_pool_create(conn, "pool", POOL_BYTES, 0, NULL, &pool), 0);
}

static int setup(void **state)
{
	snprintf(uri, sizeof(uri), "file:%s/pmkv-test.XXXXXX", folder);
	assert_non_null(mkdtemp(uri + strlen("file:")));
	reconnect(LIST("versioning"), "versioning.keep=3", 0);
	return 0;
}

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static int teardown(void **state)
{
	disconnect();
	return nftw(uri + strlen("file:"), remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static void assert_failure(int rc, int expected, const char *words)
{
	if (rc != expected || !strstr(pmkv_errmsg(conn), words))
		fail_msg("%d (%s), not %d (%s)", rc, pmkv_errmsg(conn), expected, words);
}

#define HISTORY(key)                                                                    \
	(&(struct pmkv_versioning){ sizeof(struct pmkv_versioning), 0, conn, pool, key, \
				    strlen(key) })

static int put_bytes(const void *value, size_t len)
{
	return pmkv_versioning_put(HISTORY("key"), value, len, NULL);
}

static void put(const char *text)
{
	if (put_bytes(text, strlen(text)))
		fail_msg("%s", pmkv_errmsg(conn));
}

/* With no @expected, it gives the failure. */
static int get_bytes(int64_t which, const void *expected, size_t len)
{
	struct pmkv_versioning_revision found = { .size = sizeof(found) };
	void *value = NULL;
	int rc = pmkv_versioning_get(HISTORY("key"), which, &value, &found);

	if (expected) {
		assert_int_equal(rc, 0);
		assert_int_equal(found.len, len);
		assert_memory_equal(value, expected, len + 1);
	}
	pmkv_free(value);
	return rc;
}

static int get(int64_t which, const char *expected)
{
	return get_bytes(which, expected, expected ? strlen(expected) : 0);
}

static int add_to_text(const struct pmkv_versioning_revision *revision, void *text)
{
	sprintf(strchr(text, 0), "%d:%d ", (int)revision->number, (int)revision->len);
	return 0;
}

static void assert_list(const char *expected)
{
	char text[256] = "";

	assert_int_equal(pmkv_versioning_list(HISTORY("key"), add_to_text, text), 0);
	assert_string_equal(text, expected);
}

/* With @expected, the first response must be that. */
static int invoke(const char *request, unsigned flags, const char *expected)
{
	struct pmkv_response response = { .size = sizeof(response) };
	void *responses = NULL;
	size_t len = 0;
	int rc = pmkv_invoke(pool, "key", 3, request, strlen(request), flags, &responses, &len);

	if (expected) {
		assert_int_equal(rc, 0);
		assert_int_equal(pmkv_response_next(responses, len, &response), 0);
		assert_int_equal(response.len, strlen(expected));
		assert_memory_equal(response.data, expected, response.len);
	}
	pmkv_free(responses);
	return rc;
}

static void the_newest_revisions_are_kept(void **state)
{
	struct pmkv_versioning_revision first = { .size = sizeof(first) }, second = first;

	assert_int_equal(get(0, NULL), -ENOENT);
	assert_int_equal(pmkv_versioning_put(HISTORY("key"), "a", 1, &first), 0);
	assert_int_equal(pmkv_versioning_put(HISTORY("key"), NULL, 0, &second), 0);
	assert_int_equal(second.number, 2);
	assert_in_range(first.time_ns, clock_ns(CLOCK_REALTIME) - 60 * NS_PER_S,
			second.time_ns - 1);
	put("ccc");
	put("dddd");
	for (int round = 0; round < 2; round++) {
		assert_list("2:0 3:3 4:4 ");
		get(0, "dddd");
		get(-2, "");
		get(3, "ccc");
		assert_failure(get(-3, NULL), -ENOENT, "revision -3 is not kept");
		assert_int_equal(get(1, NULL), -ENOENT);
		assert_int_equal(get(5, NULL), -ENOENT);
		assert_int_equal(get(INT64_MIN, NULL), -ENOENT);
		reconnect(LIST("versioning"), "versioning.keep=1000", 0);
	}
	put("e");
	put("f");
	assert_list("2:0 3:3 4:4 5:1 6:1 ");
	get(3, "ccc");
	reconnect(LIST("versioning"), "versioning.keep=1", 0);
	put("g");
	assert_list("7:1 ");
}

static void large_revisions_fill_the_pool_and_an_erase_empties_it(void **state)
{
	size_t len = 20 * MIB + 1;
	uint8_t *value = calloc(1, len + 1);

	assert_non_null(value);
	for (size_t i = 0; i < len; i++)
		value[i] = (uint8_t)(i % 251);
	for (int round = 0; round < 2; round++) {
		assert_int_equal(put_bytes(value + 1, len - 1), 0);
		assert_int_equal(put_bytes(value, len), 0);
		assert_int_equal(put_bytes(value, len), -ENOSPC);
		assert_list("1:20971520 2:20971521 ");
		get_bytes(-1, value + 1, len - 1);
		assert_int_equal(invoke("versioning get", 0, NULL), -E2BIG);
		assert_int_equal(pmkv_erase(pool, "key", 3), 0);
	}
	free(value);
}

static void other_values_and_requests_are_refused(void **state)
{
	static const char *const bad[] = {
		"versioning ",	     "versioning take",	   "versioning get x",
		"versioning get ",   "versioning get 1 2", "versioning get 99999999999999999999",
		"versioning list 1", "versioning put",
	};
	struct pmkv_versioning_revision unsized = { 0 };
	struct {
		struct pmkv_versioning history;
		uint64_t field;
	} newer = { { sizeof(newer), 0, conn, pool, "key", 3 }, 1 };
	char text[8];
	size_t len;

	assert_int_equal(pmkv_put(pool, "key", 3, "plain", 5, 0), 0);
	assert_failure(put_bytes("x", 1), -EMEDIUMTYPE, "plain value");
	assert_failure(get(0, NULL), -EMEDIUMTYPE, "plain value");
	assert_int_equal(pmkv_get_into(pool, "key", 3, text, sizeof(text), &len), 0);
	assert_memory_equal(text, "plain", 5);

	assert_int_equal(pmkv_put(pool, "key", 3, "", 0, 0), 0);
	assert_list("");
	put("abc");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(invoke(bad[i], 0, NULL), -EINVAL);
	assert_int_equal(invoke("versioning read 0 4", 0, NULL), -ERANGE);
	assert_int_equal(invoke("versioning read 0 -1", 0, NULL), -ERANGE);
	assert_int_equal(pmkv_versioning_put(HISTORY("key"), "", 0, &unsized), -EINVAL);
	assert_int_equal(pmkv_versioning_list(HISTORY(""), add_to_text, NULL), -EINVAL);
	assert_int_equal(pmkv_versioning_put(NULL, "", 0, NULL), -EINVAL);
	assert_int_equal(pmkv_versioning_put(&newer.history, "", 0, NULL), -E2BIG);
	assert_list("1:3 ");
	newer.field = 0;
	assert_int_equal(pmkv_versioning_put(&newer.history, "", 0, NULL), 0);

	reconnect(LIST("versioning"), "versioning.keep=0", 0);
	assert_failure(get(0, NULL), -ENOEXEC, "from 1 to 1000");
}

static void it_shares_a_pool_with_other_plugins(void **state)
{
	reconnect(LIST("passthru", "versioning"), NULL, 0);
	put("one");
	get(0, "one");
	assert_list("1:3 ");
	reconnect(LIST("versioning", "passthru"), NULL, 0);
	get(0, "one");
	invoke("get", 0, "get");

	reconnect(LIST("passthru"), NULL, 0);
	assert_int_equal(put_bytes("two", 3), -ENOMSG);
	assert_int_equal(get(0, NULL), -ENOMSG);
	assert_int_equal(pmkv_versioning_list(HISTORY("key"), add_to_text, NULL), -ENOMSG);
}

static void overwrite(uint64_t offset, uint64_t word)
{
	struct pmkv_op op = { sizeof(op),
			      PMKV_OP_WRITE,
			      .pool = pool,
			      .key = "key",
			      .key_len = 3,
			      .value = &word,
			      .value_len = sizeof(word),
			      .offset = offset };

	assert_int_equal(pmkv_run(conn, &op, 1, 0), 0);
}

/* The root has a magic word, features, latest, dropped and a count of slots. */
static void a_damaged_history_is_refused(void **state)
{
	static const struct {
		uint64_t offset, word;
		int rc;
	} cases[] = {
		{ 0, 1, -EMEDIUMTYPE }, { 8, 1, -EPROTONOSUPPORT }, { 16, 1 << 20, -EUCLEAN },
		{ 24, 2, -EUCLEAN },	{ 32, 0, -EUCLEAN },	    { 32, 3, -EUCLEAN },
		{ 32, 1024, -EUCLEAN },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		put("one");
		overwrite(cases[i].offset, cases[i].word);
		assert_int_equal(get(0, NULL), cases[i].rc);
		assert_int_equal(put_bytes("two", 3), cases[i].rc);
		assert_int_equal(pmkv_erase(pool, "key", 3), 0);
	}
}

static void a_dead_plugins_transaction_rolls_back(void **state)
{
	static const char zeros[PMKV_HEAP_MIN];

	reconnect(LIST(fragile), NULL, 0);
	assert_failure(invoke("", PMKV_CREATE, NULL), -ERANGE, "too small for a heap");
	assert_int_equal(pmkv_put(pool, "key", 3, zeros, sizeof(zeros), 0), 0);
	invoke("", PMKV_SHARED, "");
	invoke("first", 0, "");

	assert_int_equal(invoke("crash", 0, NULL), -EOWNERDEAD);
	invoke("", PMKV_SHARED, "first");
	assert_int_equal(invoke("leak", 0, NULL), -ENOMEM);
	invoke("second", 0, "first");

	reconnect(LIST(fragile), NULL, 1000);
	assert_int_equal(invoke("loop", 0, NULL), -ETIME);
	reconnect(LIST(fragile), NULL, 0);
	invoke("", PMKV_SHARED, "second");
	invoke("third", 0, "second");
	assert_int_equal(invoke("fourth", PMKV_SHARED, NULL), -EROFS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(the_newest_revisions_are_kept),
		TEST(large_revisions_fill_the_pool_and_an_erase_empties_it),
		TEST(other_values_and_requests_are_refused),
		TEST(it_shares_a_pool_with_other_plugins),
		TEST(a_damaged_history_is_refused),
		TEST(a_dead_plugins_transaction_rolls_back),
	};

	if (argc != 3)
		return 2;
	folder = argv[1];
	fragile = argv[2];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
