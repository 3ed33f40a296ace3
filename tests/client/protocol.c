/* SPDX-License-Identifier: BSD-3-Clause */
/* A client that breaks the protocol gets an error or loses its connection, and harms nobody. */
#include "raw.h"

#define RANDOM_MESSAGES scaled(1000, 150)

static void assert_dropped(struct raw *raw, const void *message, size_t len)
{
	raw_send(raw, message, len);
	assert_null(raw_reply(raw));
	raw_close(raw);
}

static void assert_nothing_left(void)
{
	assert_soon(shard_stats().clients == 1);
	assert_int_equal(pool_info().count, 0);
	rig_new_pool(2 * MIB);
}

static void a_right_hello_must_come_first(void **state)
{
	const struct wire_request firsts[] = {
		{ .opcode = WIRE_STATS },
		{ .opcode = WIRE_HELLO, .expected = ~WIRE_MAGIC, .arg = WIRE_VERSION },
		{ .opcode = WIRE_HELLO, .expected = WIRE_MAGIC, .arg = 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(firsts); i++) {
		struct raw *raw = raw_connect();

		assert_true(raw_call(raw, firsts[i], NULL, NULL) < 0);
		assert_true(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), POOL_NAME, NULL) < 0);
		raw_close(raw);
	}
	assert_nothing_left();
}

static size_t encode_put(const struct raw *raw, void *to, uint16_t flags)
{
	return raw_encode(to,
			  REQUEST(.opcode = PMKV_OP_PUT, .flags = flags, .handle = raw->handle,
				  .data_len = 20),
			  "key", noise(1));
}

static void a_truncated_message_is_not_run(void **state)
{
	static const size_t cuts[] = { 1, 8, 24, 25, 32, 55 };

	for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
		struct raw *raw = raw_open();
		size_t len = encode_put(raw, raw->outbox, 0);

		/* Nor is the whole request before the cut one. */
		len += encode_put(raw, &raw->outbox[len / 8], 0);
		assert_dropped(raw, raw->outbox, len - cuts[i]);
	}
	assert_nothing_left();
}

static void lengths_that_overflow_are_not_believed(void **state)
{
	static const uint32_t lens[][2] = {
		{ UINT32_MAX, 24 },
		{ 3, UINT32_MAX },
		{ 1U << 31, (1U << 31) + 23 },
		{ 3, 29 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		struct raw *raw = raw_open();
		struct wire_request *request = (void *)raw->outbox;
		size_t len = encode_put(raw, request, 0);

		request->key_len = lens[i][0];
		request->data_len = lens[i][1];
		assert_dropped(raw, request, len);
	}
	assert_nothing_left();
}

static void an_oversized_message_ends_the_connection(void **state)
{
	assert_dropped(raw_open(), noise(0), WIRE_MESSAGE_MAX + 8);
	assert_dropped(raw_open(), noise(0), 8 * MIB);
	assert_nothing_left();
}

static void an_unfinished_or_endless_batch_is_not_run(void **state)
{
	struct raw *raw = raw_open();
	const struct wire_reply *reply;
	size_t len = 0;

	assert_dropped(raw, raw->outbox, encode_put(raw, raw->outbox, WIRE_ATOMIC | WIRE_LINKED));
	raw = raw_open();
	for (unsigned i = 0; i < 2 * PMKV_ATOMIC_OPS_MAX; i++)
		len += encode_put(raw, &raw->outbox[len / 8], WIRE_ATOMIC | WIRE_LINKED);
	len += encode_put(raw, &raw->outbox[len / 8], WIRE_ATOMIC);
	raw_send(raw, raw->outbox, len);
	reply = raw_reply(raw);
	assert_true(!reply || reply->status < 0);
	raw_close(raw);
	assert_nothing_left();
}

static void the_shard_checks_arguments_itself(void **state)
{
	struct wire_request create = { .opcode = WIRE_POOL_CREATE, .arg = 2 * MIB };
	static char long_key[PMKV_KEY_MAX + 2];
	struct raw *raw = raw_open();

	memset(long_key, 'k', PMKV_KEY_MAX + 1);
	assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT), NULL, NULL), -EINVAL);
	assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT), long_key, NULL), -E2BIG);
	assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT, .flags = 1U << 7), "k", NULL),
		  -EINVAL);
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_FIND, .data_len = 3), NULL, NULL), -EINVAL);
	assert_rc(raw_call(raw, create, "../escape", NULL), -EINVAL);
	assert_rc(raw_call(raw, create, long_key, NULL), -E2BIG);
	assert_rc(raw_call(raw, REQUEST(.opcode = 999), "k", NULL), -EOPNOTSUPP);

	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN, .flags = PMKV_RDONLY), POOL_NAME,
			   NULL));
	raw->handle = raw->reply->result;
	assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT), "k", NULL), -EROFS);
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_RESERVE, .arg = MIB), NULL, NULL), -EROFS);
	raw_close(raw);
	assert_nothing_left();
}

static void a_handle_is_good_only_while_it_is_open(void **state)
{
	struct raw *raw = raw_open();
	const uint16_t handles[] = { raw->handle, raw->handle + 1, WIRE_HANDLES_MAX, UINT16_MAX };

	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_CLOSE), NULL, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(handles); i++) {
		raw->handle = handles[i];
		assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT), "k", NULL), -EBADF);
		assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_POOL_CLOSE), NULL, NULL), -EBADF);
	}
	raw_close(raw);
	assert_nothing_left();
}

static void open_handles_are_capped(void **state)
{
	struct raw *raw = raw_open();

	for (unsigned i = 1; i < WIRE_HANDLES_MAX; i++)
		assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), POOL_NAME, NULL));
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), POOL_NAME, NULL), -EMFILE);
	raw_close(raw);
	assert_nothing_left();
}

/* Mostly plausible, so as to get past the first checks. No size can fill the real disk. */
static size_t encode_random(const struct raw *raw, void *to, uint16_t tag, bool last)
{
	static const uint16_t opcodes[] = {
		PMKV_OP_GET,   PMKV_OP_PUT,  PMKV_OP_PUT,  PMKV_OP_PUT,
		PMKV_OP_ERASE, PMKV_OP_STAT, PMKV_OP_SWAP, WIRE_RESERVE,
		WIRE_RELEASE,  WIRE_FIND,    WIRE_ITERATE, WIRE_POOL_OPEN,
	};
	static const uint16_t flags[] = {
		PMKV_EXCL, PMKV_IF_VERSION, WIRE_DIRECT, WIRE_ATOMIC, WIRE_ATOMIC | WIRE_LINKED,
	};
	static const uint64_t args[] = { 0, 1, 2, 3, 70000, 2 * MIB, UINT64_MAX };
	static const uint32_t data_lens[] = { 0, 0, 1, 8, sizeof(struct wire_query), 30, 5000 };
	static const char *const keys[] = { NULL, "a", "b", "large", POOL_NAME };
	struct wire_request request = { .tag = tag };
	const char *key = keys[pick(ARRAY_SIZE(keys))];

	request.opcode = pick(8) ? opcodes[pick(ARRAY_SIZE(opcodes))] : pick(64);
	request.flags = pick(2) ? 0 : flags[pick(ARRAY_SIZE(flags))];
	request.flags |= pick(30) ? 0 : 1U << pick(16);
	request.flags &= last ? ~WIRE_LINKED : UINT16_MAX;
	request.handle = pick(10) ? raw->handle : pick(4);
	request.data_len = data_lens[pick(ARRAY_SIZE(data_lens))];
	request.expected = pick(3);
	request.arg = args[pick(ARRAY_SIZE(args))];
	if (request.data_len == 1)
		return raw_encode(to, request, key, "b");
	return raw_encode(to, request, key, pick(2) ? noise(pick(MIB)) : NULL);
}

/* Returns whether the connection lives. If it does, each request had one reply. */
static bool exchange_random(struct raw *raw)
{
	unsigned count = 1 + pick(6), answered = 0;
	size_t len = 0;

	for (unsigned tag = 1; tag <= count; tag++)
		len += encode_random(raw, &raw->outbox[len / 8], tag, tag == count);
	raw_send(raw, raw->outbox, len);
	for (unsigned i = 0; i < count && raw_reply(raw); i++) {
		assert_in_range(raw->reply->tag, 1, count);
		assert_true(raw->reply->status <= 0);
		assert_false(answered & 1U << raw->reply->tag);
		answered |= 1U << raw->reply->tag;
	}
	return !raw->broken;
}

static void random_requests_harm_nothing_they_do_not_name(void **state)
{
	static const char *const named[] = { "a", "b", "large", POOL_NAME };
	uint64_t used_bytes;

	assert_ok(run_range(PMKV_OP_PUT, 0, 100, 100));
	used_bytes = heap_bytes();
	for (unsigned sent = 0; sent < RANDOM_MESSAGES;) {
		struct raw *raw;

		assert_soon(shard_stats().clients == 1);
		assert_ok(put(rig.pool, "large", LARGE_BYTES, 1));
		raw = raw_open();
		while (++sent % 50 && exchange_random(raw))
			continue;
		raw_close(raw);
	}
	assert_soon(shard_stats().clients == 1);
	for (size_t i = 0; i < ARRAY_SIZE(named); i++)
		erase(rig.pool, named[i]);
	assert_int_equal(heap_bytes(), used_bytes);
	rig_restart();
	assert_ok(run_range(PMKV_OP_GET, 0, 100, 100));
	assert_int_equal(pool_info().count, 100);
}

int test_protocol(void)
{
	const struct CMUnitTest protocol[] = {
		TEST(a_right_hello_must_come_first),
		TEST(a_truncated_message_is_not_run),
		TEST(lengths_that_overflow_are_not_believed),
		TEST(an_oversized_message_ends_the_connection),
		TEST(an_unfinished_or_endless_batch_is_not_run),
		TEST(the_shard_checks_arguments_itself),
		TEST(a_handle_is_good_only_while_it_is_open),
		TEST(open_handles_are_capped),
		TEST(random_requests_harm_nothing_they_do_not_name),
	};

	return cmocka_run_group_tests(protocol, NULL, NULL);
}
