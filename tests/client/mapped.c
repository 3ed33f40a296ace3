/* SPDX-License-Identifier: BSD-3-Clause */
/* Gets that need no message are never stale, torn, or not yet durable. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "raw.h"

#define FILLERS	   3000U /* enough to split the index twice, and to merge it again */
#define FILLER_RUN 100U
#define LIVES	   3U

/* In the bucket, in a slab, patched in place, and of several blocks. */
static const size_t lens[] = { 16, 300, 8 * KIB, 130 * KIB };

/* Write number n to a key stores noise(n). */
static struct {
	atomic_uint begun[ARRAY_SIZE(lens)];
	atomic_uint acked[ARRAY_SIZE(lens)];
	atomic_uint cycles;
} * race;

static void gets_need_no_message_even_after_growth(void **state)
{
	struct pmkv_op op = key_op(PMKV_OP_GET, "large");
	uint64_t before;

	assert_ok(run_range(PMKV_OP_PUT, 0, FILLERS, 10));
	assert_ok(put(rig.pool, "large", LARGE_BYTES, 1));
	for (int grown = 0; grown < 2; grown++) {
		before = shard_stats().gets;
		assert_ok(run_range(PMKV_OP_GET, 0, FILLERS, 10));
		assert_rc(verify(rig.pool, "absent", 0, 0), -ENOENT);
		assert_non_null(strstr(pmkv_errmsg(rig.conn), "no such key"));
		assert_ok(submit_all(rig.conn, &op, 1));
		collect(rig.conn, 1);
		assert_fetched(&op, LARGE_BYTES, 1);
		assert_int_equal(shard_stats().gets, before);

		assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
		assert_ok(put(rig.pool, "large", LARGE_BYTES, 1));
		/* The new view is settled by the first reply after it. */
		assert_ok(verify(rig.pool, "large", LARGE_BYTES, 1));
	}
}

static void a_dead_daemons_mapping_is_not_believed(void **state)
{
	struct client client;

	assert_ok(put(rig.pool, "k", 10, 1));
	assert_ok(verify(rig.pool, "k", 10, 1));
	daemon_kill();
	daemon_start();
	client = client_open(0);
	assert_ok(put(client.pool, "k", 10, 2));
	assert_rc(verify(rig.pool, "k", 10, 2), -ECONNRESET);
	client_close(client);
}

static void a_mapping_cannot_be_written(void **state)
{
	struct raw *raw = raw_open();

	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_MAP), NULL, NULL));
	for (int i = 0; i < 3; i++) {
		int fd = pv_take_fd(raw->ep);
		void *addr = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);

		assert_ptr_not_equal(addr, MAP_FAILED);
		assert_int_equal(mprotect(addr, 1, PROT_READ | PROT_WRITE), -1);
		assert_ptr_equal(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
		assert_int_equal(write(fd, "x", 1), -1);
		assert_int_equal(ftruncate(fd, 0), -1);
		munmap(addr, 1);
		close(fd);
	}
	raw_close(raw);
}

static int write_next(unsigned key)
{
	unsigned n = ++race->begun[key];
	int rc = run_one(n % 4 ? write_op(nth_key(FILLERS + key), 0, lens[key], n)
			       : put_op(nth_key(FILLERS + key), lens[key], n));

	if (!rc)
		race->acked[key] = n;
	return rc;
}

/* Until the daemon dies. */
static void churn(void)
{
	int rc = pmkv_connect(rig.uri, NULL, &rig.conn)
			 ?: pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool);

	for (unsigned at = 0; !rc || rc == -ENOENT; at += FILLER_RUN) {
		rc = run_range(at / FILLERS % 2 ? PMKV_OP_ERASE : PMKV_OP_PUT, at % FILLERS,
			       at % FILLERS + FILLER_RUN, 200);
		for (unsigned key = 0; key < ARRAY_SIZE(lens) && !rc; key++)
			rc = write_next(key);
		race->cycles = at / (2 * FILLERS);
	}
	_exit(rc != -ECONNRESET);
}

static int read_checked(unsigned key)
{
	static uint8_t buf[130 * KIB];
	unsigned n = race->acked[key];
	size_t len;
	int rc = pmkv_get_into(rig.pool, nth_key(FILLERS + key), 7, buf, sizeof(buf), &len);

	if (rc)
		return rc;
	assert_int_equal(len, lens[key]);
	while (memcmp(buf, noise(n), len) != 0)
		assert_true(++n <= race->begun[key]);
	/* Once it has been seen, neither a crash nor a later read may go behind it. */
	for (unsigned old = race->acked[key];
	     old < n && !atomic_compare_exchange_weak(&race->acked[key], &old, n);)
		;
	return 0;
}

static void readers_race_writes_splits_and_deaths(void **state)
{
	race = mmap(NULL, sizeof(*race), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(race, MAP_FAILED);
	for (unsigned key = 0; key < ARRAY_SIZE(lens); key++)
		assert_ok(put(rig.pool, nth_key(FILLERS + key), lens[key], 0));

	for (unsigned life = 0; life < LIVES; life++) {
		pid_t writer = fork_tethered();
		unsigned reads = 0;
		int rc = 0, status;

		if (!writer)
			churn();
		while (!rc) {
			rc = read_checked(reads++ % ARRAY_SIZE(lens));
			if (race->cycles >= 2)
				kill(rig.daemon, SIGKILL);
		}
		assert_rc(rc, -ECONNRESET);
		assert_int_equal(waitpid(writer, &status, 0), writer);
		assert_int_equal(status, 0);
		assert_true(race->cycles >= 2);
		race->cycles = 0;
		daemon_kill();
		rig_restart();
	}
	for (unsigned key = 0; key < ARRAY_SIZE(lens); key++)
		assert_ok(read_checked(key));
	munmap(race, sizeof(*race));
}

int test_mapped(void)
{
	const struct CMUnitTest local[] = { TEST(gets_need_no_message_even_after_growth) };
	const struct CMUnitTest served[] = {
		TEST(a_dead_daemons_mapping_is_not_believed),
		TEST(a_mapping_cannot_be_written),
		TEST(readers_race_writes_splits_and_deaths),
	};
	bool shm = strcmp(target.scheme, "shm") == 0;
	int failures = shm || target.embedded ? cmocka_run_group_tests(local, NULL, NULL) : 0;

	return failures + (shm ? cmocka_run_group_tests(served, NULL, NULL) : 0);
}
