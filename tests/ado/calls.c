// SPDX-License-Identifier: BSD-3-Clause
/* Invocations as a client sees them, and the callbacks on keys. */
#include <inttypes.h>

#include "suite.h"

static void assert_only_response(struct pmkv_op op, const void *want, size_t len)
{
	struct pmkv_response response = { .size = sizeof(response) };

	assert_ok(pmkv_run(rig.conn, &op, 1, 0));
	assert_ok(pmkv_response_next(op.buf, op.responses_len, &response));
	assert_int_equal(response.len, len);
	assert_memory_equal(response.data, want, len);
	assert_rc(pmkv_response_next(op.buf, op.responses_len, &response), -ENOENT);
	pmkv_free(op.buf);
}

static void passthru_echoes(void **state)
{
	static const size_t lens[] = { 0, 1, 8, 4000, PMKV_REQUEST_MAX };
	struct pmkv_op op;

	START(.names = { "passthru" });
	op = script_op(NULL, PMKV_CREATE, "");
	op.key = op.request = noise();
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		op.request_len = lens[i];
		op.key_len = lens[i] ?: 1;
		assert_only_response(op, noise(), lens[i]);
	}
	op.request_len++;
	assert_op(op, "E2BIG");
}

static void without_plugins_it_says_so(void **state)
{
	START(.no_plugins = true);
	assert_script(NULL, "", "EOPNOTSUPP");
	assert_says("--plugin");
	assert_op(value_op("k", 0, "", noise(), LARGE_BYTES), "EOPNOTSUPP");
	assert_get("k", "ENOENT");
}

static void layers_run_in_order(void **state)
{
	struct pmkv_response response = { .size = sizeof(response) };
	size_t len;
	void *list;

	START(.names = { target.probe, "passthru" }, .params = { "a=b c", "d==" });
	assert_script(NULL, "name;params", "main a=b c d== name;params");
	assert_script(NULL, "echo a;return 1", "a");
	assert_script(NULL, "echo a;fail 11 I", "EAGAIN");
	assert_says("probe.so: as I asked");
	assert_script(NULL, "return -28", "ENOSPC");
	assert_says("No space left");
	assert_script(NULL, "return 7", "EPROTO");

	assert_ok(pmkv_invoke(rig.pool, NULL, 0, "echo", 4, 0, &list, &len));
	for (uint32_t layer = 0; layer < 2; layer++) {
		assert_ok(pmkv_response_next(list, len, &response));
		assert_int_equal(response.layer, layer);
		assert_int_equal(response.len, 4 * layer);
	}
	response = (struct pmkv_response){ .size = sizeof(response) };
	assert_rc(pmkv_response_next(list, 7, &response), -EINVAL);
	pmkv_free(list);
}

static void flags_choose_what_happens_to_the_key(void **state)
{
	START();
	assert_script(NULL, "about", "0,none");
	assert_script("k", "about", "ENOENT");
	assert_flagged("k", PMKV_CREATE, "key;about;aligned;add", "k 8,new 1");
	assert_flagged("k", PMKV_CREATE, "about;add", "8 2");
	assert_flagged("k", PMKV_CREATE | PMKV_EXCL, "add", "EEXIST");
	assert_op(value_op("k", 0, "about;value;aligned", "first", 5), "5 first");
	assert_op(value_op("k", PMKV_CREATE, "value", "second", 6), "first");
	assert_op(value_op("new", PMKV_CREATE, "about;value", "second", 6), "6,new second");
	assert_op(value_op("k", PMKV_DETACHED, "value;detached", "beside", 6), "first beside");
	assert_op(value_op("none", PMKV_DETACHED, "", "beside", 6), "ENOENT");
	assert_op(value_op(NULL, PMKV_DETACHED, "detached", "beside", 6), "beside");

	assert_flagged(NULL, PMKV_CREATE, "", "EINVAL");
	assert_flagged("k", PMKV_CREATE | PMKV_SHARED, "", "EINVAL");
	assert_flagged("k", PMKV_DETACHED, "", "EINVAL");
	assert_op(value_op(NULL, 0, "", "v", 1), "EINVAL");
}

static void shared_calls_only_read(void **state)
{
	struct pmkv_op stat[2], op;

	START();
	assert_put("small", "inline");
	assert_ok(pmkv_put(rig.pool, "large", 5, noise(), LARGE_BYTES, 0));
	stat[0] = stat[1] = plain_op(PMKV_OP_STAT, "small", NULL);
	assert_ok(pmkv_run(rig.conn, &stat[0], 1, 0));
	assert_flagged("small", PMKV_SHARED,
		       "about;value;?resize 1;?erase small;?alloc 1 1;?open x c",
		       "6,shared inline EROFS EROFS EROFS EROFS");
	assert_only_response(script_op("large", PMKV_SHARED, "value"), noise(), LARGE_BYTES);
	assert_ok(pmkv_run(rig.conn, &stat[1], 1, 0));
	assert_int_equal(stat[0].version, stat[1].version);

	op = script_op("small", 0, "value");
	assert_ok(pmkv_pool_open(rig.conn, "main", PMKV_RDONLY, &op.pool));
	assert_op(op, "EROFS");
	op.flags = PMKV_SHARED;
	assert_op(op, "inline");
	pmkv_pool_close(op.pool);
}

static void values_and_responses_of_any_size(void **state)
{
	static const size_t lens[] = { 0, 31, 4352, 4353, 65536, 65537, 3 * MIB + 1 };
	char small[16];
	struct pmkv_op op;
	uint64_t empty;

	START();
	empty = heap_bytes();
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		assert_only_response(value_op("k", 0, "aligned;value", noise(), lens[i]), noise(),
				     lens[i]);
		assert_only_response(value_op("k", PMKV_DETACHED, "detached", noise() + 1, lens[i]),
				     noise() + 1, lens[i]);
		assert_ok(pmkv_put(rig.pool, "k", 1, noise() + 2, lens[i], 0));
		assert_only_response(script_op("k", 0, "aligned;value"), noise() + 2, lens[i]);
	}
	assert_script("k", "value;value;value;value;value;value", "E2BIG");

	/* With the longest key and request, even a short value must go ahead. */
	op = value_op(NULL, 0, "", noise(), 4100);
	op.key = noise();
	op.key_len = PMKV_KEY_MAX;
	op.request = memcpy(calloc(1, PMKV_REQUEST_MAX), "value", sizeof("value"));
	op.request_len = PMKV_REQUEST_MAX;
	assert_only_response(op, noise(), 4100);
	free((void *)op.request);
	assert_ok(pmkv_erase(rig.pool, noise(), PMKV_KEY_MAX));

	op = script_op("k", 0, "echo 123456789");
	op.buf = small;
	op.buf_len = sizeof(small);
	assert_rc(pmkv_run(rig.conn, &op, 1, 0), -ERANGE);
	assert_int_equal(op.responses_len, 24);
	assert_script("k", "erase k;about", "0,none");
	assert_int_equal(heap_bytes(), empty);
}

static void a_change_in_place_gives_a_new_version(void **state)
{
	struct pmkv_op ops[4], put;

	START();
	ops[0] = script_op("k", PMKV_CREATE, "");
	ops[1] = script_op("k", 0, "set a");
	ops[2] = script_op("k", 0, "about");
	ops[3] = plain_op(PMKV_OP_STAT, "k", NULL);
	assert_ok(pmkv_run(rig.conn, ops, 4, 0));
	assert_true(ops[0].version && ops[1].version > ops[0].version);
	assert_int_equal(ops[2].version, ops[1].version);
	assert_int_equal(ops[3].version, ops[1].version);
	for (int i = 0; i < 3; i++)
		outcome(&ops[i]);

	put = plain_op(PMKV_OP_PUT, "k", "lost");
	put.flags = ops[2].flags = PMKV_IF_VERSION;
	put.expected = ops[2].expected = ops[3].version;
	assert_op(ops[2], "8");
	assert_script("k", "set b", "");
	assert_op(put, "ECANCELED");
	assert_op(ops[2], "ECANCELED");
}

static void callbacks_manage_keys(void **state)
{
	START();
	assert_put("other", "text");
	assert_flagged("k", PMKV_CREATE, "?open k;?open none;?open other cx;open other;value;set T",
		       "EALREADY ENOENT EEXIST text");
	assert_get("other", "Text");
	assert_script(
		NULL,
		"open made c 3;about;set abc;resize 70000;about;resize 2;value;unlock;?unlock",
		"3,new 70000,new ab EBADF");
	assert_script(NULL, "open made s;value;?resize 1;?alloc 1 1;unlock;open made k;?resize 1",
		      "ab EROFS EROFS EBUSY");
	assert_script("k", "erase made;?erase made;unlock;open k;about", "ENOENT 8");
	assert_script(NULL, "?open big c 40000000;?open bad sc;?many 257", "ENOSPC EINVAL EMFILE");
	assert_get("made", "ENOENT");
	assert_script(NULL, "open a c;erase a;?stale b c;unlock", "EBADF");
}

static void callbacks_search(void **state)
{
	static struct pmkv_op puts[3000];
	static char keys[ARRAY_SIZE(puts)][8];
	struct pmkv_op last;
	uint64_t sum = 0;

	START();
	for (unsigned i = 0; i < ARRAY_SIZE(puts); i++) {
		const char *key = memcpy(keys[i], text("key%04u", i), sizeof(*keys));
		size_t len = i % 50;

		puts[i] = plain_op(PMKV_OP_PUT, key, NULL);
		puts[i].value = noise();
		puts[i].value_len = len;
		for (size_t j = 0; j < 7 + len; j++)
			sum += j < 7 ? (uint8_t)key[j] : noise()[j - 7];
	}
	assert_ok(pmkv_run(rig.conn, puts, ARRAY_SIZE(puts), 0));
	assert_script(
		NULL, "pool;allocs 1500;info;iterate;find ^key0.99$;refs",
		text("3000 32 3000 key0099 key0199 key0299 key0399 key0499 key0599 key0699 key0799 "
		     "key0899 key0999 3000 %" PRIu64,
		     sum));
	last = plain_op(PMKV_OP_PUT, "\1", "\2");
	assert_ok(pmkv_run(rig.conn, &last, 1, 0));
	assert_script(NULL, text("refs %" PRIu64, last.version), "1 3");
	assert_script(NULL, "find (", "EINVAL");
}

/* All in flight at once; each must see what those before it did. */
static void requests_take_effect_in_order(void **state)
{
	static const char *const want[] = {
		"ENOENT",  "", "1",	"2",	 "",	  "100 3", "100,shared", "",  "ENOENT",
		"8,new 1", "", "plain", "Plain", "Plain", "",	   "ENOENT",	 "8", "EEXIST",
	};
	struct pmkv_op ops[ARRAY_SIZE(want)];
	struct pmkv_op *op = ops;

	START();
	*op++ = script_op("k", 0, "add");
	*op++ = script_op(NULL, 0, "open k c 8");
	*op++ = script_op("k", 0, "add");
	*op++ = script_op("k", 0, "add");
	*op++ = script_op("k", 0, "resize 100");
	*op++ = script_op("k", 0, "about;add");
	*op++ = script_op("k", PMKV_SHARED, "about");
	*op++ = script_op(NULL, 0, "erase k");
	*op++ = script_op("k", 0, "add");
	*op++ = script_op("k", PMKV_CREATE, "about;add");
	*op++ = plain_op(PMKV_OP_PUT, "k", "plain");
	*op++ = script_op("k", PMKV_SHARED, "value");
	*op++ = script_op("k", 0, "set P;value");
	*op++ = plain_op(PMKV_OP_GET, "k", NULL);
	*op++ = script_op("k", 0, "erase k");
	*op++ = script_op("k", PMKV_SHARED, "");
	*op++ = script_op(NULL, 0, "open k c 8;unlock;open k;about");
	*op++ = script_op("k", PMKV_CREATE | PMKV_EXCL, "");
	submit(rig.conn, ops, ARRAY_SIZE(ops));
	collect(rig.conn, ARRAY_SIZE(ops));
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		assert_string_equal(text("%zu: %s", i, outcome(&ops[i])),
				    text("%zu: %s", i, want[i]));
}

/* More than the queue holds, and more responses than the outbox does. */
static void a_long_pipeline_loses_nothing(void **state)
{
	static struct pmkv_op ops[PMKV_INFLIGHT_OPS_MAX];
	static char script[1000] = "add;blob 1";

	START();
	assert_flagged("k", PMKV_CREATE, "alloc 1 30000", "");
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		ops[i] = script_op("k", 0, script);
		ops[i].request_len = i % 2 ? sizeof(script) : strlen(script);
	}
	submit(rig.conn, ops, ARRAY_SIZE(ops));
	collect(rig.conn, ARRAY_SIZE(ops));
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		assert_string_equal(outcome(&ops[i]), text("%zu ", i + 1));
}

static void signals_follow_plain_requests(void **state)
{
	struct pmkv_op ops[3];

	START(.flags = PMKV_PLUGINS_POST_PUT | PMKV_PLUGINS_POST_GET | PMKV_PLUGINS_POST_ERASE,
	      .params = { "notify=open seen c 8" });
	assert_put("a", "1");
	assert_get("a", "1");
	assert_get("a", "1");
	assert_get("none", "ENOENT");
	assert_script(NULL, "events", "put(a=1)get(a=1)get(a=1)");

	ops[0] = plain_op(PMKV_OP_PUT, "b", "2");
	ops[1] = plain_op(PMKV_OP_SWAP, "a", "b");
	ops[2] = plain_op(PMKV_OP_ERASE, "b", NULL);
	assert_ok(pmkv_run(rig.conn, ops, 3, 0));
	assert_script(NULL, "events", "put(b=2)put(a=2)put(b=1)erase(b=)");
	assert_ok(pmkv_run(rig.conn, ops, 2, PMKV_ATOMIC));
	assert_script("seen", "events", "put(b=2)put(a=2)put(b=2)");

	START(.flags = PMKV_PLUGINS_POST_ERASE, .params = { "notify=abort" });
	assert_put("c", "3");
	assert_script(NULL, "events", "");
	assert_op(plain_op(PMKV_OP_ERASE, "c", NULL), "");
	assert_get("c", "ENOENT");
}

int test_calls(void)
{
	const struct CMUnitTest calls[] = {
		TEST(passthru_echoes),
		TEST(without_plugins_it_says_so),
		TEST(layers_run_in_order),
		TEST(flags_choose_what_happens_to_the_key),
		TEST(shared_calls_only_read),
		TEST(values_and_responses_of_any_size),
		TEST(a_change_in_place_gives_a_new_version),
		TEST(callbacks_manage_keys),
		TEST(callbacks_search),
		TEST(requests_take_effect_in_order),
		TEST(a_long_pipeline_loses_nothing),
		TEST(signals_follow_plain_requests),
	};

	return cmocka_run_group_tests(calls, NULL, NULL);
}
