/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservations and pins, and clients that misuse them, die with them, or stop reading. */
#include <signal.h>
#include <sys/wait.h>

#include "raw.h"

static uint8_t buf[LARGE_BYTES + 1];

static struct wire_grant reserve(struct raw *raw, uint64_t len)
{
	return granted(raw, REQUEST(.opcode = WIRE_RESERVE, .arg = len), NULL);
}

static struct wire_grant pin(struct raw *raw, const char *key)
{
	return granted(raw, REQUEST(.opcode = PMKV_OP_GET, .arg = PMKV_VALUE_MAX), key);
}

static bool write_grant(struct raw *raw, struct wire_grant grant, size_t len, unsigned seed)
{
	return raw_transfer(raw, PV_WRITE, (void *)noise(seed), len, grant);
}

static int put_grant(struct raw *raw, const char *key, uint64_t id)
{
	return raw_call(raw, REQUEST(.opcode = PMKV_OP_PUT, .flags = WIRE_DIRECT, .arg = id), key,
			NULL);
}

static int release(struct raw *raw, uint64_t id)
{
	return raw_call(raw, REQUEST(.opcode = WIRE_RELEASE, .arg = id), NULL, NULL);
}

static void assert_dropped(struct raw *raw)
{
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_STATS), NULL, NULL), -ECONNRESET);
	raw_close(raw);
}

static void a_dead_writer_gives_its_reservation_back(void **state)
{
	uint64_t empty_bytes = heap_bytes();
	struct raw *raw = raw_open();

	assert_true(write_grant(raw, reserve(raw, 12 * MIB), MIB, 1));
	assert_rc(put(rig.pool, "k", 8 * MIB, 2), -ENOSPC);
	raw_close(raw);
	assert_soon(heap_bytes() == empty_bytes);
	assert_ok(put(rig.pool, "k", 8 * MIB, 2));
}

static void a_writer_killed_before_its_commit_changes_nothing(void **state)
{
	uint64_t used_bytes;
	pid_t writer;
	int status;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	used_bytes = heap_bytes();
	writer = fork_tethered();
	if (writer == 0) {
		struct raw *raw;

		setenv("CMOCKA_TEST_ABORT", "1", 1);
		raw = raw_open();
		assert_true(write_grant(raw, reserve(raw, 2 * LARGE_BYTES), LARGE_BYTES, 2));
		raise(SIGSTOP);
		_exit(1);
	}
	assert_int_equal(waitpid(writer, &status, WUNTRACED), writer);
	assert_true(WIFSTOPPED(status));
	assert_true(heap_bytes() >= used_bytes + 2 * LARGE_BYTES);
	assert_return_code(kill(writer, SIGKILL), errno);
	assert_int_equal(waitpid(writer, NULL, 0), writer);

	assert_soon(heap_bytes() == used_bytes);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	assert_ok(put(rig.pool, "k", LARGE_BYTES, 3));
}

static void a_pinned_value_outlasts_overwrites(void **state)
{
	uint64_t empty_bytes = heap_bytes();
	struct raw *raw = raw_open();
	struct wire_grant first, second;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 0));
	first = pin(raw, "k");
	second = pin(raw, "k");
	assert_ok(put(rig.pool, "k", 10, 1));
	assert_ok(release(raw, first.id));
	/* Enough to pass over all the free space. */
	assert_rc(run_range(PMKV_OP_PUT, 0, 64, LARGE_BYTES), -ENOSPC);
	assert_true(raw_transfer(raw, PV_READ, buf, LARGE_BYTES, second));
	assert_memory_equal(buf, noise(0), LARGE_BYTES);

	assert_rc(run_range(PMKV_OP_ERASE, 0, 64, 0), -ENOENT);
	assert_ok(erase(rig.pool, "k"));
	assert_true(heap_bytes() >= empty_bytes + LARGE_BYTES);
	raw_close(raw);
	assert_soon(heap_bytes() == empty_bytes);
}

static void a_grant_serves_once_and_for_one_purpose(void **state)
{
	struct raw *raw = raw_open(), *stranger = raw_open();
	struct wire_grant grant = reserve(raw, LARGE_BYTES);

	assert_true(write_grant(raw, grant, LARGE_BYTES, 1));
	assert_rc(put_grant(stranger, "stolen", grant.id), -EINVAL);
	assert_rc(put_grant(raw, "invented", grant.id + 1), -EINVAL);
	assert_rc(put_grant(raw, "invented", UINT64_MAX), -EINVAL);
	assert_ok(put_grant(raw, "k", grant.id));
	assert_rc(put_grant(raw, "twice", grant.id), -EINVAL);
	assert_rc(release(raw, grant.id), -EINVAL);
	assert_rc(put_grant(raw, "pinned", pin(raw, "k").id), -EINVAL);
	assert_int_equal(pool_info().count, 1);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	raw_close(raw);
	raw_close(stranger);
}

static void a_grant_belongs_to_its_pool(void **state)
{
	uint64_t empty_bytes = heap_bytes();
	struct raw *raw = raw_open();
	struct wire_grant grant = reserve(raw, LARGE_BYTES);
	struct pmkv_pool *other;
	uint16_t handle = raw->handle;

	assert_ok(pmkv_pool_create(rig.conn, "other", 2 * MIB, 0, NULL, &other));
	assert_ok(pmkv_pool_close(other));
	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), "other", NULL));
	raw->handle = raw->reply->result;
	assert_rc(put_grant(raw, "k", grant.id), -EINVAL);

	/* Closing the handle ends its grants. */
	raw->handle = handle;
	grant = reserve(raw, LARGE_BYTES);
	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_CLOSE), NULL, NULL));
	assert_int_equal(heap_bytes(), empty_bytes);
	write_grant(raw, grant, LARGE_BYTES, 1);
	assert_dropped(raw);
}

static struct raw *open_other_pool(void)
{
	struct raw *raw = raw_open();

	assert_ok(
		raw_call(raw, REQUEST(.opcode = WIRE_POOL_CREATE, .arg = 2 * MIB), "other", NULL));
	raw->handle = raw->reply->result;
	return raw;
}

static void a_key_for_one_pool_reaches_no_other(void **state)
{
	struct raw *owner = raw_open(), *raw;
	struct wire_grant theirs = reserve(owner, LARGE_BYTES), mixed;

	assert_true(write_grant(owner, theirs, LARGE_BYTES, 1));

	/* Their key on our connection; then our key with their address. */
	raw = open_other_pool();
	write_grant(raw, theirs, LARGE_BYTES, 2);
	assert_dropped(raw);
	raw = open_other_pool();
	mixed = reserve(raw, LARGE_BYTES);
	mixed.remote_addr = theirs.remote_addr;
	write_grant(raw, mixed, LARGE_BYTES, 2);
	raw_close(raw);

	assert_ok(put_grant(owner, "k", theirs.id));
	raw = open_other_pool();
	assert_false(raw_transfer(raw, PV_READ, buf, LARGE_BYTES, pin(owner, "k")));
	assert_dropped(raw);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	raw_close(owner);
}

static void grants_die_with_the_daemon_under_a_paused_client(void **state)
{
	struct raw *writer = raw_open(), *reader = raw_open();
	struct wire_grant reserved, pinned;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	reserved = reserve(writer, LARGE_BYTES);
	pinned = pin(reader, "k");
	daemon_kill();
	rig_restart();

	/* Both extents go to new values. */
	assert_ok(erase(rig.pool, "k"));
	assert_ok(run_range(PMKV_OP_PUT, 0, 4, LARGE_BYTES));
	write_grant(writer, reserved, LARGE_BYTES, 9);
	assert_dropped(writer);
	assert_false(raw_transfer(reader, PV_READ, buf, LARGE_BYTES, pinned));
	assert_dropped(reader);
	assert_ok(run_range(PMKV_OP_GET, 0, 4, LARGE_BYTES));
}

static void transfers_stay_inside_their_grant(void **state)
{
	struct raw *raw = raw_open();
	struct wire_grant grant = reserve(raw, LARGE_BYTES);

	assert_true(write_grant(raw, grant, LARGE_BYTES, 1));
	assert_ok(put_grant(raw, "k", grant.id));
	write_grant(raw, grant, LARGE_BYTES, 2);
	assert_dropped(raw);

	raw = raw_open();
	write_grant(raw, reserve(raw, LARGE_BYTES), LARGE_BYTES + 1, 2);
	assert_dropped(raw);

	raw = raw_open();
	write_grant(raw, pin(raw, "k"), LARGE_BYTES, 2);
	assert_dropped(raw);

	raw = raw_open();
	assert_false(raw_transfer(raw, PV_READ, buf, LARGE_BYTES + 1, pin(raw, "k")));
	assert_dropped(raw);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
}

static void grants_are_capped(void **state)
{
	struct raw *raw = raw_open();
	struct wire_grant grant;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_RESERVE, .arg = (1UL << 32) + MIB), NULL,
			   NULL),
		  -E2BIG);
	for (unsigned i = 0; i < WIRE_GRANTS_MAX; i++)
		grant = pin(raw, "k");
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_RESERVE, .arg = MIB), NULL, NULL), -EMFILE);
	assert_rc(raw_call(raw, REQUEST(.opcode = PMKV_OP_GET, .arg = PMKV_VALUE_MAX), "k", NULL),
		  -EMFILE);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	assert_ok(release(raw, grant.id));
	reserve(raw, MIB);
	raw_close(raw);
}

static void a_client_that_stops_reading_holds_up_nobody(void **state)
{
	const unsigned gets = scaled(1000, 50); /* of 60 kB each: more than any buffer on the way */
	struct raw *raw = raw_open();
	size_t len = 0;

	assert_ok(put(rig.pool, "k", 60000, 1));
	for (unsigned tag = 1; tag <= gets; tag++)
		len += raw_encode(&raw->outbox[len / 8],
				  REQUEST(.opcode = PMKV_OP_GET, .tag = tag, .handle = raw->handle,
					  .arg = 60000),
				  "k", NULL);
	assert_true(raw_send(raw, raw->outbox, len));
	assert_soon(shard_stats().gets > 0);
	assert_ok(run_range(PMKV_OP_PUT, 0, 1000, 1000));
	assert_ok(run_range(PMKV_OP_GET, 0, 1000, 1000));
	/* Its requests wait; their replies do not pile up in the daemon. */
	assert_true(shard_stats().gets < 1000 + gets);

	for (unsigned tag = 1; tag <= gets; tag++) {
		assert_non_null(raw_reply(raw));
		assert_int_equal(raw->reply->tag, tag);
		assert_true(memcmp(raw->reply + 1, noise(1), 60000) == 0);
	}
	assert_true(raw_send(raw, raw->outbox, len));
	raw_close(raw);
	assert_soon(shard_stats().clients == 1);
}

static void many_clients_drop_at_once(void **state)
{
	uint64_t empty_bytes = heap_bytes();
	struct raw *raws[50];

	for (size_t i = 0; i < ARRAY_SIZE(raws); i++) {
		struct raw *raw = raw_open();
		struct wire_request request = { .opcode = PMKV_OP_PUT,
						.flags = WIRE_DIRECT,
						.handle = raw->handle };

		request.arg = reserve(raw, LARGE_BYTES).id;
		raw_encode(raw->outbox, request, "8 bytes.", NULL);
		raws[i] = raw;
	}
	assert_rc(pmkv_pool_delete(rig.conn, POOL_NAME), -EBUSY);
	for (size_t i = 0; i < ARRAY_SIZE(raws); i++) {
		if (i % 2)
			raw_send(raws[i], raws[i]->outbox, sizeof(struct wire_request) + 8);
		raw_close(raws[i]);
	}
	assert_soon(shard_stats().clients == 1);
	erase(rig.pool, "8 bytes.");
	assert_int_equal(heap_bytes(), empty_bytes);
	rig_new_pool(2 * MIB);
}

int test_grants(void)
{
	const struct CMUnitTest grants[] = {
		TEST(a_dead_writer_gives_its_reservation_back),
		TEST(a_writer_killed_before_its_commit_changes_nothing),
		TEST(a_pinned_value_outlasts_overwrites),
		TEST(a_grant_serves_once_and_for_one_purpose),
		TEST(a_grant_belongs_to_its_pool),
		TEST(a_key_for_one_pool_reaches_no_other),
		TEST(grants_die_with_the_daemon_under_a_paused_client),
		TEST(transfers_stay_inside_their_grant),
		TEST(grants_are_capped),
		FRESH_TEST(a_client_that_stops_reading_holds_up_nobody),
		TEST(many_clients_drop_at_once),
	};

	return cmocka_run_group_tests(grants, NULL, NULL);
}
