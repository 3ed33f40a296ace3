/* SPDX-License-Identifier: BSD-3-Clause */
/* A disk that is full, that fails a sync, or that stalls; shim.c plays the part. */
#include <pthread.h>

#include "shim.h"
#include "suite.h"

#define STALL_MS 100

static void a_full_disk_refuses_new_space_and_nothing_else(void **state)
{
	const char *marker = getenv(SHIM_FULL_ENV);
	struct snapshot before, after;
	struct pmkv_pool *pool;

	assert_non_null(marker);
	assert_ok(put(rig.pool, "old", 10, 1));
	before = snapshot_take();
	assert_return_code(mknod(marker, S_IFREG | SHIM_HEALTHY, 0), errno);
	assert_rc(pmkv_pool_create(rig.conn, "new", POOL_BYTES, 0, NULL, &pool), -ENOSPC);
	assert_rc(pmkv_pool_open(rig.conn, "new", 0, &pool), -ENOENT);
	assert_rc(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES), -ENOSPC);
	after = snapshot_take();
	assert_int_equal(after.count, before.count);
	snapshot_free(&before);
	snapshot_free(&after);

	assert_ok(put(rig.pool, "reserved", POOL_BYTES / 2, 2));
	rig_restart();
	assert_int_equal(pool_info().total_bytes, POOL_BYTES);
	assert_ok(verify(rig.pool, "old", 10, 1));
	assert_ok(verify(rig.pool, "reserved", POOL_BYTES / 2, 2));

	assert_return_code(unlink(marker), errno);
	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
	assert_ok(pmkv_pool_create(rig.conn, "new", POOL_BYTES, PMKV_EXCL, NULL, &pool));
	assert_ok(pmkv_pool_close(pool));
}

static void assert_pool_has_failed(struct pmkv_pool *pool)
{
	size_t listed = 0;
	uint64_t count;

	assert_rc(verify(pool, "old", 10, 1), -EIO);
	assert_rc(verify(pool, "absent", 0, 0), -EIO);
	assert_rc(put(pool, "later", LARGE_BYTES, 1), -EIO);
	assert_rc(erase(pool, "old"), -EIO);
	assert_rc(pmkv_count(pool, &count), -EIO);
	assert_rc(pmkv_iterate(pool, NULL, count_entry, &listed), -EIO);
}

static void a_failed_sync_stops_one_pool_until_it_is_reopened(void **state)
{
	struct snapshot files = snapshot_take();
	struct pmkv_pool *second, *other;
	int rc;

	assert_ok(pmkv_pool_create(rig.conn, "other", 2 * MIB, 0, NULL, &other));
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &second));
	assert_ok(put(rig.pool, "old", 10, 1));
	snapshot_chmod(&files, SHIM_FAILING);
	assert_rc(put(rig.pool, "unsure", 1000, 2), -EIO);
	assert_non_null(strstr(pmkv_errmsg(rig.conn), "disk"));

	/* That a later sync would succeed proves nothing about the one that failed. */
	snapshot_chmod(&files, SHIM_HEALTHY);
	snapshot_free(&files);
	assert_pool_has_failed(rig.pool);
	assert_ok(put(other, "k", 10, 3));
	assert_ok(verify(other, "k", 10, 3));
	assert_ok(pmkv_pool_close(other));
	pmkv_pool_close(rig.pool);
	rig.pool = NULL;
	assert_pool_has_failed(second);
	pmkv_pool_close(second);

	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
	assert_ok(verify(rig.pool, "old", 10, 1));
	rc = verify(rig.pool, "unsure", 1000, 2);
	assert_true(rc == 0 || rc == -ENOENT);
	assert_ok(put(rig.pool, "later", 10, 4));
	rig_restart();
	assert_rc(verify(rig.pool, "unsure", 1000, 2), rc);
	assert_ok(verify(rig.pool, "later", 10, 4));
}

static void assert_no_reply(struct pmkv_conn *conn, int timeout_ms)
{
	struct pmkv_op *done;
	size_t count;

	assert_ok(pmkv_poll(conn, &done, 1, timeout_ms, &count));
	assert_int_equal(count, 0);
}

static void a_stalled_disk_holds_up_its_own_pool_alone(void **state)
{
	struct snapshot files = snapshot_take();
	struct client writer = client_open(0), reader = client_open(0);
	struct pmkv_op writing = put_op("k", 10, 1), reading = key_op(PMKV_OP_GET, "k");
	struct pmkv_pool *other;

	writing.pool = writer.pool;
	reading.pool = reader.pool;
	snapshot_chmod(&files, SHIM_STALLED);
	assert_ok(submit_all(writer.conn, &writing, 1));
	assert_no_reply(writer.conn, STALL_MS);
	assert_soon(shard_stats().puts == 1);

	/* No reader is shown a value that a crash could take back. */
	assert_ok(submit_all(reader.conn, &reading, 1));
	assert_no_reply(reader.conn, STALL_MS);

	assert_ok(pmkv_pool_create(rig.conn, "other", 4 * MIB, 0, NULL, &other));
	assert_ok(put(other, "k", LARGE_BYTES, 2));
	assert_ok(verify(other, "k", LARGE_BYTES, 2));
	assert_ok(pmkv_pool_close(other));
	assert_no_reply(writer.conn, 0);

	snapshot_chmod(&files, SHIM_HEALTHY);
	snapshot_free(&files);
	collect(writer.conn, 1);
	collect(reader.conn, 1);
	assert_ok(writing.result);
	assert_fetched(&reading, 10, 1);
	client_close(writer);
	client_close(reader);
}

static void *heal_later(void *files)
{
	usleep(2 * IMPATIENT_MS * 1000);
	snapshot_chmod(files, SHIM_HEALTHY);
	return NULL;
}

static void slow_work_on_a_pool_is_not_a_timeout(void **state)
{
	struct snapshot files = snapshot_take();
	struct client client = client_open(IMPATIENT_MS);
	pthread_t healer;
	int rc;

	snapshot_chmod(&files, SHIM_STALLED);
	assert_ok(pthread_create(&healer, NULL, heal_later, &files));
	rc = pmkv_pool_grow(client.pool, 2 * POOL_BYTES);
	assert_ok(pthread_join(healer, NULL));
	assert_ok(rc);
	snapshot_free(&files);
	client_close(client);
}

static void a_long_put_behind_a_slow_disk_is_not_a_timeout(void **state)
{
	struct snapshot files = snapshot_take();
	struct client client = client_open(IMPATIENT_MS);
	struct pmkv_op op = put_op("k", POOL_BYTES * 3 / 4, 1);
	pthread_t healer;

	/* The disk stalls once the space is granted. */
	op.pool = client.pool;
	assert_ok(submit_all(client.conn, &op, 1));
	usleep(STALL_MS * 1000);
	assert_ok(put(rig.pool, "after the reservation", 1, 1));
	snapshot_chmod(&files, SHIM_STALLED);
	assert_ok(pthread_create(&healer, NULL, heal_later, &files));
	collect(client.conn, 1);
	assert_ok(pthread_join(healer, NULL));
	assert_ok(op.result);
	snapshot_free(&files);
	client_close(client);
}

int test_disk(void)
{
	const struct CMUnitTest full[] = { TEST(a_full_disk_refuses_new_space_and_nothing_else) };
	const struct CMUnitTest failed[] = { TEST(
		a_failed_sync_stops_one_pool_until_it_is_reopened) };
	const struct CMUnitTest stalled[] = {
		FRESH_TEST(a_stalled_disk_holds_up_its_own_pool_alone),
		TEST(slow_work_on_a_pool_is_not_a_timeout),
		TEST(a_long_put_behind_a_slow_disk_is_not_a_timeout),
	};
	int failures = target.device ? 0 : cmocka_run_group_tests(full, NULL, NULL);

	/* Writes to memory need no sync, and an embedded store waits for its own. */
	if (target.on_disk)
		failures += cmocka_run_group_tests(failed, NULL, NULL);
	if (target.on_disk && !target.embedded)
		failures += cmocka_run_group_tests(stalled, NULL, NULL);
	return failures;
}
