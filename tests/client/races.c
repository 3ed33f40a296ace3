/* SPDX-License-Identifier: BSD-3-Clause */
/* Several clients create, grow and delete one pool at the same moment. */
#include "raw.h"

#define RIVALS 8U

static void start(struct raw *raw, struct wire_request request, const char *name)
{
	request.handle = raw->handle;
	assert_true(raw_send(raw, raw->outbox, raw_encode(raw->outbox, request, name, NULL)));
}

static int finish(struct raw *raw)
{
	int rc;

	assert_non_null(raw_reply(raw));
	rc = raw->reply->status;
	raw_close(raw);
	return rc;
}

/* Each rival sends @request; exactly one must succeed, and the others fail with @loser_rc. */
static void assert_one_winner(struct wire_request request, int loser_rc)
{
	struct raw *rivals[RIVALS];
	unsigned winners = 0;

	for (unsigned i = 0; i < RIVALS; i++)
		rivals[i] = raw_open();
	for (unsigned i = 0; i < RIVALS; i++)
		start(rivals[i], request, "prize");
	for (unsigned i = 0; i < RIVALS; i++) {
		int rc = finish(rivals[i]);

		if (rc)
			assert_rc(rc, loser_rc);
		winners += !rc;
	}
	assert_int_equal(winners, 1);
	assert_soon(shard_stats().clients == 1);
}

static void one_rival_creates_and_one_deletes(void **state)
{
	assert_one_winner(REQUEST(.opcode = WIRE_POOL_CREATE, .flags = PMKV_EXCL, .arg = 4 * MIB),
			  -EEXIST);
	assert_one_winner(REQUEST(.opcode = WIRE_POOL_DELETE), -ENOENT);
}

static void rivals_grow_a_pool_that_is_being_written(void **state)
{
	struct raw *rivals[RIVALS];

	for (unsigned i = 0; i < RIVALS; i++)
		rivals[i] = raw_open();
	for (unsigned i = 0; i < RIVALS; i++)
		start(rivals[i],
		      REQUEST(.opcode = WIRE_POOL_GROW, .arg = POOL_BYTES + (i + 1) * MIB), NULL);
	assert_ok(run_range(PMKV_OP_PUT, 0, 5000, 100));
	for (unsigned i = 0; i < RIVALS; i++) {
		int rc = finish(rivals[i]);

		/* One that was overtaken asks for less than there is. */
		assert_true(rc == 0 || (rc == -EINVAL && i + 1 < RIVALS));
	}
	rig_restart();
	assert_int_equal(pool_info().total_bytes, POOL_BYTES + RIVALS * MIB);
	assert_ok(run_range(PMKV_OP_GET, 0, 5000, 100));
}

static void clients_die_while_their_work_goes_on(void **state)
{
	static const uint16_t opcodes[] = {
		WIRE_POOL_CREATE, WIRE_POOL_OPEN, WIRE_POOL_DELETE, WIRE_POOL_GROW, WIRE_POOL_LIST,
	};
	struct pmkv_pool *pool;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	for (unsigned i = 0; i < scaled(40, 10); i++) {
		struct raw *raw = raw_open();
		uint16_t opcode = opcodes[pick(ARRAY_SIZE(opcodes))];

		start(raw,
		      REQUEST(.opcode = opcode,
			      .arg = opcode == WIRE_POOL_GROW ? POOL_BYTES + i * MIB / 4 : 2 * MIB),
		      "prize");
		usleep(pick(500));
		raw_close(raw);
	}
	assert_soon(shard_stats().clients == 1);
	assert_ok(pmkv_pool_create(rig.conn, "prize", 2 * MIB, 0, NULL, &pool));
	assert_ok(put(pool, "k", 10, 2));
	assert_ok(pmkv_pool_close(pool));
	assert_ok(pmkv_pool_delete(rig.conn, "prize"));
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	rig_new_pool(2 * MIB);
}

/* The daemon's clean exit is checked as it stops. */
static void the_daemon_stops_amid_work_on_pools(void **state)
{
	struct raw *creator = raw_open(), *grower = raw_open();

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	start(creator, REQUEST(.opcode = WIRE_POOL_CREATE, .arg = POOL_BYTES), "prize");
	start(grower, REQUEST(.opcode = WIRE_POOL_GROW, .arg = 2 * POOL_BYTES), NULL);
	rig_restart();
	raw_close(creator);
	raw_close(grower);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
	assert_int_equal(pool_info().total_bytes, 2 * POOL_BYTES);
}

int test_races(void)
{
	const struct CMUnitTest races[] = {
		TEST(one_rival_creates_and_one_deletes),
		TEST(rivals_grow_a_pool_that_is_being_written),
		TEST(clients_die_while_their_work_goes_on),
		TEST(the_daemon_stops_amid_work_on_pools),
	};

	return cmocka_run_group_tests(races, NULL, NULL);
}
