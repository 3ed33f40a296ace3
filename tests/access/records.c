/* SPDX-License-Identifier: BSD-3-Clause */
/* Bytes through TLS: at the edges of its records, and when the sockets are full. */
#include "access.h"

#define RECORD_BYTES (16 * KIB)
#define FLOOD_OPS    400U
#define FLOOD_BYTES  60000U

static void values_of_any_length_arrive_whole(void **state)
{
	for (size_t edge = RECORD_BYTES; edge <= 8 * RECORD_BYTES; edge *= 2) {
		for (size_t len = edge - 96; len <= edge + 8; len += 4) {
			assert_ok(put(rig.pool, "k", len, len % 100));
			assert_ok(verify(rig.pool, "k", len, len % 100));
		}
	}
	assert_ok(put(rig.pool, "k", 12 * MIB + 1, 1));
	assert_ok(verify(rig.pool, "k", 12 * MIB + 1, 1));
}

/* Both directions carry more than a socket holds. */
static void a_flood_both_ways_loses_nothing(void **state)
{
	static struct pmkv_op ops[FLOOD_OPS];

	for (unsigned i = 0; i < FLOOD_OPS; i += 2) {
		ops[i] = put_op("k", FLOOD_BYTES + (i % 10 ? i : LARGE_BYTES), i);
		ops[i + 1] = key_op(PMKV_OP_GET, "k");
	}
	assert_ok(pmkv_run(rig.conn, ops, FLOOD_OPS, 0));
	for (unsigned i = 0; i < FLOOD_OPS; i += 2)
		assert_fetched(&ops[i + 1], FLOOD_BYTES + (i % 10 ? i : LARGE_BYTES), i);
}

static void a_reader_that_pauses_holds_up_nobody(void **state)
{
	struct raw *raw = raw_as("admin");
	size_t len = 0;

	assert_ok(put(rig.pool, "k", FLOOD_BYTES, 1));
	raw_open_pool(raw);
	for (unsigned i = 0; i < FLOOD_OPS; i++)
		len += raw_encode((uint8_t *)raw->outbox + len,
				  REQUEST(.opcode = PMKV_OP_GET, .arg = MIB), "k", NULL);
	assert_true(raw_send(raw, raw->outbox, len));
	for (unsigned i = 0; i < 100; i++)
		assert_ok(verify(rig.pool, "k", FLOOD_BYTES, 1));
	for (unsigned i = 0; i < FLOOD_OPS; i++) {
		assert_non_null(raw_reply(raw));
		assert_int_equal(raw->reply->data_len, FLOOD_BYTES);
		assert_true(!memcmp(raw->reply + 1, noise(1), FLOOD_BYTES));
	}
	raw_close(raw);
}

int test_records(void)
{
	const struct CMUnitTest tests[] = {
		TEST(values_of_any_length_arrive_whole),
		TEST(a_flood_both_ways_loses_nothing),
		TEST(a_reader_that_pauses_holds_up_nobody),
	};

	return cmocka_run_group_tests_name("records", tests, NULL, NULL);
}
