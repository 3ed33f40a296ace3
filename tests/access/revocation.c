/* SPDX-License-Identifier: BSD-3-Clause */
/* Rules that change under open connections, remote keys and mappings. */
#include "access.h"

static void assert_cut_off(struct client *client)
{
	assert_rc(verify(client->pool, "k", 10, 1), -ECONNRESET);
	pmkv_pool_close(client->pool);
	client->pool = NULL;
}

static void a_revoked_right_ends_the_connections_that_had_it(void **state)
{
	struct client writer, bystander;

	allow("writer", POOL_NAME, READ | WRITE);
	allow("bystander", POOL_NAME, READ);
	allow("bystander", "unopened", READ);
	rules_apply();
	writer = client_as("writer");
	bystander = client_as("bystander");
	assert_ok(put(writer.pool, "k", 10, 1));

	allow("writer", POOL_NAME, READ);
	allow("bystander", "unopened", 0);
	rules_apply();
	assert_rc(put(writer.pool, "k", 10, 2), -ECONNRESET);
	pmkv_pool_close(writer.pool);
	assert_ok(pmkv_pool_open(writer.conn, POOL_NAME, 0, &writer.pool));
	assert_rc(put(writer.pool, "k", 10, 2), -EACCES);
	assert_ok(verify(writer.pool, "k", 10, 1));
	assert_ok(verify(bystander.pool, "k", 10, 1));

	/* A new right reaches the handle that is open. */
	allow("writer", POOL_NAME, READ | WRITE);
	rules_apply();
	assert_ok(put(writer.pool, "k", 10, 3));
	client_close(writer);
	client_close(bystander);
}

static void a_removed_principal_and_a_replaced_secret_are_put_out(void **state)
{
	int want = over("tcp") ? -EKEYREJECTED : -EACCES;
	struct client removed, replaced;

	assert_ok(put(rig.pool, "k", 10, 1));
	allow("removed", POOL_NAME, READ);
	allow("replaced", POOL_NAME, READ);
	rules_apply();
	removed = client_as("removed");
	replaced = client_as("replaced");

	forget("removed");
	cJSON_GetObjectItem(principal("replaced"), "secret")->valuestring[0] = '0';
	rules_apply();
	assert_cut_off(&removed);
	assert_cut_off(&replaced);
	assert_rc(pmkv_pool_open(removed.conn, POOL_NAME, 0, &removed.pool), want);
	assert_rc(pmkv_pool_open(replaced.conn, POOL_NAME, 0, &replaced.pool), want);
	client_close(removed);
	client_close(replaced);
}

static void remote_keys_end_with_the_right(void **state)
{
	static uint8_t buf[LARGE_BYTES];
	struct wire_grant pin, reservation;
	struct raw *reader, *writer;
	uint64_t used_bytes;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	used_bytes = heap_bytes();
	allow("pinner", POOL_NAME, READ);
	allow("reserver", POOL_NAME, WRITE);
	rules_apply();
	raw_open_pool(reader = raw_as("pinner"));
	raw_open_pool(writer = raw_as("reserver"));
	pin = granted(reader, REQUEST(.opcode = PMKV_OP_GET, .arg = PMKV_VALUE_MAX), "k");
	reservation = granted(writer, REQUEST(.opcode = WIRE_RESERVE, .arg = LARGE_BYTES), NULL);
	assert_true(raw_transfer(reader, PV_READ, buf, LARGE_BYTES, pin));
	assert_memory_equal(buf, noise(1), LARGE_BYTES);

	allow("pinner", POOL_NAME, INVOKE);
	allow("reserver", POOL_NAME, READ);
	rules_apply();
	memset(buf, 0, sizeof(buf));
	assert_false(raw_transfer(reader, PV_READ, buf, LARGE_BYTES, pin));
	assert_memory_not_equal(buf, noise(1), 16);

	/* The reservation's space is another value's now. A write can complete without arriving. */
	assert_int_equal(heap_bytes(), used_bytes);
	assert_ok(put(rig.pool, "next", LARGE_BYTES, 2));
	raw_transfer(writer, PV_WRITE, (void *)noise(3), LARGE_BYTES, reservation);
	assert_rc(raw_call(writer,
			   REQUEST(.opcode = PMKV_OP_PUT, .flags = WIRE_DIRECT,
				   .arg = reservation.id),
			   "k", NULL),
		  -ECONNRESET);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	assert_ok(verify(rig.pool, "next", LARGE_BYTES, 2));
	raw_close(reader);
	raw_close(writer);
}

static bool gets_with_no_message(struct pmkv_pool *pool)
{
	uint64_t gets = shard_stats().gets;

	assert_ok(verify(pool, "k", 10, 1));
	return shard_stats().gets == gets;
}

static void a_mapping_stops_serving_its_revoked_reader(void **state)
{
	struct client revoked, denied, bystander;

	assert_ok(put(rig.pool, "k", 10, 1));
	allow("revoked", POOL_NAME, READ);
	allow("denied", POOL_NAME, READ);
	allow("unharmed", POOL_NAME, READ);
	rules_apply();
	revoked = client_as("revoked");
	denied = client_as("denied");
	bystander = client_as("unharmed");
	assert_soon(gets_with_no_message(revoked.pool));
	assert_soon(gets_with_no_message(denied.pool));

	allow("revoked", POOL_NAME, WRITE);
	cJSON_AddFalseToObject(principal("denied"), "map");
	rules_apply();
	assert_cut_off(&revoked);
	assert_cut_off(&denied);
	assert_ok(pmkv_pool_open(revoked.conn, POOL_NAME, 0, &revoked.pool));
	assert_ok(pmkv_pool_open(denied.conn, POOL_NAME, 0, &denied.pool));
	assert_rc(verify(revoked.pool, "k", 10, 1), -EACCES);
	assert_false(gets_with_no_message(denied.pool));
	assert_soon(gets_with_no_message(bystander.pool));
	client_close(revoked);
	client_close(denied);
	client_close(bystander);
}

int test_revocation(void)
{
	const struct CMUnitTest everywhere[] = {
		TEST(a_revoked_right_ends_the_connections_that_had_it),
		TEST(a_removed_principal_and_a_replaced_secret_are_put_out),
		TEST(remote_keys_end_with_the_right),
	};
	const struct CMUnitTest local[] = { TEST(a_mapping_stops_serving_its_revoked_reader) };
	int failures = cmocka_run_group_tests_name("revocation", everywhere, NULL, NULL);

	if (over("shm"))
		failures += cmocka_run_group_tests_name("mappings", local, NULL, NULL);
	return failures;
}
