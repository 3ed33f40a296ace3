/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for direct transfers. */
#include <signal.h>
#include <sys/mman.h>

#include "base/shared.h"
#include "raw.h"

static uint8_t *allocate(struct pmkv_conn *conn, size_t len)
{
	void *addr;

	assert_ok(pmkv_memory_alloc(conn, len, &addr));
	return addr;
}

/* Each way in and out, from and to @buf, which has room for twice LARGE_BYTES. */
static void move_through(uint8_t *buf)
{
	static const size_t lens[] = { 1, 64 * KIB, 64 * KIB + 1, LARGE_BYTES };
	uint8_t *back = buf + LARGE_BYTES;

	for (unsigned i = 0; i < ARRAY_SIZE(lens); i++) {
		struct pmkv_op ops[] = { put_op("k", lens[i], 0), put_op("other", lens[i], 0),
					 key_op(PMKV_OP_GET, "k") };

		memcpy(buf, noise(i), lens[i]);
		ops[0].value = ops[1].value = buf;
		ops[2].buf = back;
		ops[2].buf_len = LARGE_BYTES;
		assert_ok(pmkv_run(rig.conn, ops, 2, PMKV_ATOMIC));
		assert_ok(verify(rig.pool, "other", lens[i], i));
		assert_ok(pmkv_run(rig.conn, ops, 3, 0));
		assert_true(memcmp(back, noise(i), lens[i]) == 0);

		memcpy(buf, noise(i + 100), lens[i]);
		ops[0].opcode = PMKV_OP_WRITE;
		assert_ok(run_one(ops[0]));
		assert_ok(verify(rig.pool, "k", lens[i], i + 100));
	}
}

static void allocated_and_registered_memory_carry_values(void **state)
{
	static uint8_t own[2 * LARGE_BYTES];
	uint8_t *buf = allocate(rig.conn, sizeof(own) + 1);

	assert_int_equal((uintptr_t)buf % getpagesize(), 0);
	assert_memory_equal(buf, own, sizeof(own));
	assert_ok(pmkv_memory_register(rig.conn, own, sizeof(own)));
	move_through(buf + 1);
	move_through(own);
	assert_ok(pmkv_memory_release(rig.conn, buf));
	assert_ok(pmkv_memory_release(rig.conn, own));

	/* A value that only begins in such memory is an ordinary one. */
	assert_ok(pmkv_memory_register(rig.conn, own, 100));
	move_through(own);
}

static void bad_memory_is_refused(void **state)
{
	static uint8_t own[PMKV_MEMORIES_MAX + 1];
	void *addr;

	assert_rc(pmkv_memory_alloc(rig.conn, 0, &addr), -EINVAL);
	assert_rc(pmkv_memory_alloc(rig.conn, 1, NULL), -EINVAL);
	assert_rc(pmkv_memory_alloc(rig.conn, SIZE_MAX, &addr), -EINVAL);
	assert_rc(pmkv_memory_alloc(rig.conn, 32 * GIB * KIB, &addr), -ENOMEM);
	assert_rc(pmkv_memory_register(rig.conn, NULL, 1), -EINVAL);
	assert_rc(pmkv_memory_import(rig.conn, own, 1, -1, (uintptr_t)own), -EBADF);
	assert_rc(pmkv_memory_import(rig.conn, own, 1, 0, (uintptr_t)own + 1), -EINVAL);
	assert_rc(pmkv_memory_import(rig.conn, own, 1, STDERR_FILENO, (uintptr_t)own), -EOPNOTSUPP);
	assert_rc(pmkv_memory_release(rig.conn, own), -ENOENT);

	for (size_t i = 0; i < PMKV_MEMORIES_MAX; i++)
		assert_ok(pmkv_memory_register(rig.conn, own + i, 1));
	assert_rc(pmkv_memory_register(rig.conn, own + 1, 1), -EEXIST);
	assert_rc(pmkv_memory_register(rig.conn, own + PMKV_MEMORIES_MAX, 1), -EMFILE);
	assert_ok(pmkv_memory_release(rig.conn, own + 5));
	allocate(rig.conn, 1);
}

static void memory_outlasts_the_daemon(void **state)
{
	uint8_t *buf = allocate(rig.conn, 2 * LARGE_BYTES);

	daemon_kill();
	assert_rc(erase(rig.pool, "k"), -ECONNRESET);
	daemon_start();
	pmkv_pool_close(rig.pool);
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
	move_through(buf);
}

static void a_buffer_reused_after_a_timeout_is_not_stored(void **state)
{
	struct client client = client_open(IMPATIENT_MS);
	uint8_t *buf = allocate(client.conn, LARGE_BYTES);
	struct pmkv_op op = put_op("k", LARGE_BYTES, 0);

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	memcpy(buf, noise(2), LARGE_BYTES);
	op.pool = client.pool;
	op.value = buf;
	daemon_freeze();
	assert_ok(submit_all(client.conn, &op, 1));
	assert_rc(pmkv_memory_release(client.conn, buf), -EBUSY);
	collect(client.conn, 1);
	assert_rc(op.result, -ETIMEDOUT);
	memset(buf, 0, LARGE_BYTES / 2);

	assert_return_code(kill(rig.daemon, SIGCONT), errno);
	assert_soon(shard_stats().clients == 1);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	client_close(client);
}

static void the_shard_reads_only_what_was_shared(void **state)
{
	struct wire_request share = { .opcode = WIRE_SHARE, .arg = 1 };
	struct wire_request store = { .opcode = PMKV_OP_PUT,
				      .flags = WIRE_SHARED,
				      .data_len = sizeof(struct wire_shared) };
	struct wire_shared bad[] = {
		{ 0, MIB, 1 }, { 1, MIB, 0 }, { UINT64_MAX, MIB, 0 }, { 0, MIB, PMKV_MEMORIES_MAX }
	};
	struct wire_shared good = { 0, MIB, 0 };
	struct raw *raw = raw_open();
	int fd = memfd_create("unsealed", MFD_CLOEXEC);
	struct shared file;

	assert_rc(raw_call(raw, share, NULL, NULL), -EBADF);
	assert_ok(pv_send_fd(raw->ep, fd));
	assert_rc(raw_call(raw, share, NULL, NULL), -EPERM);
	close(fd);

	assert_ok(shared_create(&file, "sealed", MIB, true));
	assert_ok(pv_send_fd(raw->ep, file.fd));
	assert_ok(raw_call(raw, share, NULL, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_rc(raw_call(raw, store, "k", &bad[i]), -EINVAL);
	assert_ok(raw_call(raw, store, "k", &good));
	/* This is how a client says that it has given up. */
	++*(uint64_t *)file.addr;
	assert_rc(raw_call(raw, store, "k", &good), -ECONNRESET);
	shared_free(&file);
	raw_close(raw);
}

int test_memory(void)
{
	const struct CMUnitTest memory[] = {
		TEST(allocated_and_registered_memory_carry_values),
		TEST(bad_memory_is_refused),
	};
	const struct CMUnitTest served[] = {
		TEST(memory_outlasts_the_daemon),
		TEST(a_buffer_reused_after_a_timeout_is_not_stored),
	};
	const struct CMUnitTest local[] = { TEST(the_shard_reads_only_what_was_shared) };
	int failures = cmocka_run_group_tests(memory, NULL, NULL);

	if (!target.embedded)
		failures += cmocka_run_group_tests(served, NULL, NULL);
	if (strcmp(target.scheme, "shm") == 0)
		failures += cmocka_run_group_tests(local, NULL, NULL);
	return failures;
}
