/* SPDX-License-Identifier: BSD-3-Clause */
/* The cluster's request, which any program can give to pmkv_run(). */
#include "access.h"

#define OWN_POOL "replica"

/* The pool's state after the last request that succeeded. */
static struct replica_state seen;

static int ask(struct client client, enum replica_action action, uint64_t epoch)
{
	struct replica_request request = { .action = action, .epoch = epoch };
	struct pmkv_op op = {
		.size = sizeof(op),
		.opcode = WIRE_REPLICA,
		.pool = client.pool,
		.key = &request,
		.key_len = sizeof(request),
		.buf = &seen,
		.buf_len = sizeof(seen),
	};

	return pmkv_run(client.conn, &op, 1, 0);
}

static struct client own_pool(void)
{
	struct client admin = { .conn = rig.conn };

	assert_ok(pmkv_pool_create(rig.conn, OWN_POOL, MIB, PMKV_EXCL, NULL, &admin.pool));
	return admin;
}

static void own_pool_delete(struct client admin)
{
	assert_ok(pmkv_pool_close(admin.pool));
	assert_soon(!pmkv_pool_delete(rig.conn, OWN_POOL));
}

static void a_writer_cannot_make_a_pool_a_replica(void **state)
{
	struct client writer;

	allow("claimant", POOL_NAME, EVERY_RIGHT & ~ADMINISTER);
	rules_apply();
	writer = client_as("claimant");
	assert_rc(ask(writer, REPLICA_CLAIM, 1), -EACCES);
	assert_rc(ask(writer, REPLICA_RETIRE, 1), -EACCES);
	assert_ok(ask(writer, REPLICA_STATE, 0));
	assert_int_equal(seen.promised, 0);
	assert_ok(put(rig.pool, "k", 10, 1));
	client_close(writer);
}

static void no_epoch_keeps_a_replica_from_deletion(void **state)
{
	struct client admin = own_pool(), writer;

	allow("mover", OWN_POOL, READ | WRITE);
	rules_apply();
	assert_ok(connect_with("mover", "mover", &writer.conn));
	assert_ok(pmkv_pool_open(writer.conn, OWN_POOL, 0, &writer.pool));
	assert_ok(ask(admin, REPLICA_CLAIM, 1));

	assert_rc(ask(writer, REPLICA_CLAIM, REPLICA_NUMBER_MAX), -EINVAL);
	assert_ok(ask(writer, REPLICA_CLAIM, REPLICA_NUMBER_MAX - 1));
	assert_ok(ask(writer, REPLICA_INSTALL, 0));
	assert_int_equal(seen.installed, REPLICA_NUMBER_MAX - 1);
	client_close(writer);
	assert_ok(ask(admin, REPLICA_RETIRE, REPLICA_NUMBER_MAX));
	own_pool_delete(admin);
}

/* The growth is slow, so its handle's epoch nearly always ends before it does. */
static void a_fenced_growth_excuses_no_later_request(void **state)
{
	struct replica_request claim = { .action = REPLICA_CLAIM, .epoch = 1 };
	struct wire_request grow = { .opcode = WIRE_POOL_GROW, .arg = scaled(192, 16) * MIB };
	struct client admin = own_pool();
	struct raw *raw;
	uint16_t readable;

	allow("grower", POOL_NAME, READ);
	cJSON_AddNumberToObject(allow("grower", OWN_POOL, EVERY_RIGHT), "quota_mib", 256);
	rules_apply();
	raw = raw_as("grower");
	raw_open_pool(raw);
	readable = raw->handle;
	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), OWN_POOL, NULL));
	grow.handle = raw->handle = raw->reply->result;
	assert_ok(raw_replica(raw, &claim));

	assert_true(raw_send(raw, raw->outbox, raw_encode(raw->outbox, grow, NULL, NULL)));
	shard_stats();
	assert_ok(ask(admin, REPLICA_CLAIM, 2));
	assert_non_null(raw_reply(raw));
	assert_true(!raw->reply->status || raw->reply->status == -EFENCED);

	raw->handle = readable;
	assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT), "k", NULL), -EACCES);
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_METRICS), NULL, NULL), -EACCES);
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), "foreign", NULL), -EACCES);
	raw_close(raw);
	own_pool_delete(admin);
}

int test_replicas(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_writer_cannot_make_a_pool_a_replica),
		TEST(no_epoch_keeps_a_replica_from_deletion),
		TEST(a_fenced_growth_excuses_no_later_request),
	};

	return cmocka_run_group_tests_name("replicas", tests, NULL, NULL);
}
