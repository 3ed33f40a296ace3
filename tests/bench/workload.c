// SPDX-License-Identifier: BSD-3-Clause
/*
 * The benchmark's arithmetic, and its verification: the workload runs on a real
 * embedded store, through wrappers that watch the calls and can spoil one answer.
 */
#include <errno.h>
#include <ftw.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"
#include "workload.h"

#include <cmocka.h>

#define KEYS	   500
#define FAULT_AT   21 /* the get that is spoilt */
#define DEPTH_MAX  64
#define SHORT_SIZE 21
#define LONG_SIZE  (PATTERN_DENSE_BYTES + 21)

enum fault {
	FAULT_NONE,
	FAULT_FIRST_BYTE,
	FAULT_LAST_BYTE,
	FAULT_LENGTH,
	FAULT_MISSING,
	FAULT_OLD_VALUE,
	FAULTS,
};

static struct {
	enum fault fault;
	size_t gets;
	size_t in_flight;
	size_t most_in_flight;
	size_t largest_group;
	size_t submitted;
	uint64_t keys[KEYS];
} seen;

static char store[] = "/dev/shm/pmkv-test.XXXXXX";
static char uri[sizeof("file:") + sizeof(store)];
static struct client client;

__typeof__(pmkv_submit) __real_pmkv_submit, __wrap_pmkv_submit;
__typeof__(pmkv_poll) __real_pmkv_poll, __wrap_pmkv_poll;
__typeof__(pmkv_run) __real_pmkv_run, __wrap_pmkv_run;
__typeof__(pmkv_get_into) __real_pmkv_get_into, __wrap_pmkv_get_into;

static int spoil(int result, void *buf, size_t *len)
{
	uint8_t *bytes = buf;
	uint64_t *words = buf;

	switch (++seen.gets == FAULT_AT ? seen.fault : FAULT_NONE) {
	case FAULT_FIRST_BYTE:
		bytes[0] ^= 1;
		return result;
	case FAULT_LAST_BYTE:
		bytes[*len - 1] ^= 0x80;
		return result;
	case FAULT_LENGTH:
		*len -= 1;
		return result;
	case FAULT_MISSING:
		return -ENOENT;
	case FAULT_OLD_VALUE:
		pattern_stamp(words, *len, words[0] - 1);
		return result;
	default:
		return result;
	}
}

int __wrap_pmkv_submit(struct pmkv_conn *conn, struct pmkv_op *const *ops, size_t count,
		       unsigned flags)
{
	for (size_t i = 0; i < count; i++)
		memcpy(&seen.keys[seen.submitted++ % KEYS], ops[i]->key, WORD_BYTES);
	seen.in_flight += count;
	seen.most_in_flight = MAX(seen.most_in_flight, seen.in_flight);
	seen.largest_group = MAX(seen.largest_group, count);
	return __real_pmkv_submit(conn, ops, count, flags);
}

int __wrap_pmkv_poll(struct pmkv_conn *conn, struct pmkv_op **done, size_t max, int timeout_ms,
		     size_t *count)
{
	assert_int_equal(__real_pmkv_poll(conn, done, max, timeout_ms, count), 0);
	seen.in_flight -= *count;
	for (size_t i = 0; i < *count; i++)
		if (done[i]->opcode == PMKV_OP_GET)
			done[i]->result = spoil(done[i]->result, done[i]->buf, &done[i]->value_len);
	return 0;
}

int __wrap_pmkv_get_into(struct pmkv_pool *pool, const void *key, size_t key_len, void *buf,
			 size_t buf_len, size_t *value_len)
{
	return spoil(__real_pmkv_get_into(pool, key, key_len, buf, buf_len, value_len), buf,
		     value_len);
}

int __wrap_pmkv_run(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count, unsigned flags)
{
	assert_int_equal(__real_pmkv_run(conn, ops, count, flags), 0);
	for (size_t i = 0; i < count; i++)
		ops[i].result = spoil(ops[i].result, ops[i].buf, &ops[i].value_len);
	return 0;
}

/* Returns how many operations were verified, or minus that after a failure. */
static long run(struct job job, enum fault fault)
{
	struct tally tally = { 0 };
	int rc;

	memset(&seen, 0, sizeof(seen));
	seen.fault = fault;
	job.ops = job.ops ? job.ops : KEYS;
	rc = workload_run(&client.work, &job, &tally);
	assert_int_equal(seen.in_flight, 0);
	return rc ? -(long)tally.ops : (long)tally.ops;
}

static void load(size_t value_size)
{
	const struct shape shape = {
		.keys = KEYS,
		.key_size = WORD_BYTES,
		.value_size = value_size,
		.depth = DEPTH_MAX,
		.zipfian = true,
	};

	assert_int_equal(client_close(&client, true), 0);
	client = (struct client){ 0 };
	assert_int_equal(client_open(&client, uri, &shape, 1), 0);
	assert_int_equal(run((struct job){ .order = ORDER_NEW, .depth = 32 }, FAULT_NONE), KEYS);
}

static int compare_words(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static void every_wrong_answer_fails_the_run(void **state)
{
	const struct job jobs[] = {
		{ .get_percent = 100, .depth = 1 },
		{ .get_percent = 100, .depth = 32 },
		{ .get_percent = 100, .depth = 32, .batched = true },
	};

	/* The default size has code of its own. */
	for (size_t i = 0; i < 2 * ARRAY_SIZE(jobs); i++) {
		load(i % 2 ? SHORT_SIZE : DEFAULT_VALUE_BYTES);
		assert_int_equal(run(jobs[i / 2], FAULT_NONE), KEYS);
		for (enum fault fault = FAULT_FIRST_BYTE; fault < FAULTS; fault++)
			assert_int_equal(run(jobs[i / 2], fault), -(FAULT_AT - 1));
	}
}

static void the_audit_sees_every_byte_of_a_long_value(void **state)
{
	load(LONG_SIZE);
	assert_int_equal(run((struct job){ .get_percent = 100, .depth = 1 }, FAULT_OLD_VALUE),
			 -(FAULT_AT - 1));
	for (enum fault fault = FAULT_NONE; fault < FAULTS; fault++) {
		seen.gets = 0;
		seen.fault = fault;
		assert_int_equal(client_verify(&client), fault == FAULT_NONE ? 0 : -1);
	}
}

static void the_depth_is_reached_in_groups(void **state)
{
	load(SHORT_SIZE);
	assert_int_equal(run((struct job){ .depth = 1 }, FAULT_NONE), KEYS);
	assert_int_equal(seen.submitted, 0);
	for (size_t depth = 2; depth <= DEPTH_MAX; depth += 31) {
		assert_int_equal(run((struct job){ .depth = depth }, FAULT_NONE), KEYS);
		assert_int_equal(seen.most_in_flight, depth);
		assert_true(seen.largest_group < depth);
	}
}

static void a_uniform_pass_has_every_key_in_a_new_order(void **state)
{
	uint64_t loaded[KEYS];

	load(SHORT_SIZE);
	memcpy(loaded, seen.keys, sizeof(loaded));
	assert_int_equal(run((struct job){ .depth = 32 }, FAULT_NONE), KEYS);
	assert_memory_not_equal(loaded, seen.keys, sizeof(loaded));
	qsort(loaded, KEYS, WORD_BYTES, compare_words);
	qsort(seen.keys, KEYS, WORD_BYTES, compare_words);
	assert_memory_equal(loaded, seen.keys, sizeof(loaded));
	for (size_t i = 1; i < KEYS; i++)
		assert_true(loaded[i - 1] < loaded[i]);
}

/* The hottest key is put thousands of times, with gets of it in flight between. */
static void a_mix_has_its_share_of_gets(void **state)
{
	struct job job = { .order = ORDER_ZIPFIAN, .depth = 32, .ops = 20000 };

	load(SHORT_SIZE);
	for (job.get_percent = 50; job.get_percent <= 95; job.get_percent += 45) {
		assert_int_equal(run(job, FAULT_NONE), job.ops);
		assert_in_range(seen.gets, job.ops * (job.get_percent - 2) / 100,
				job.ops * (job.get_percent + 2) / 100);
	}
}

static void zipfian_draws_follow_the_law(void **state)
{
	const size_t keys = 100000;
	double zeta = 0, expected = 0;
	struct draws draws;

	assert_int_equal(draws_zipfian(&draws, keys, 1), 0);
	for (size_t rank = 1; rank <= keys; rank++)
		zeta += pow((double)rank, -0.99);
	for (size_t rank = 1, check = 1; rank <= keys; rank++) {
		size_t below = 0;

		expected += pow((double)rank, -0.99) / zeta;
		if (rank < check)
			continue;
		check *= 10;
		for (size_t i = 0; i < draws.count; i++)
			below += draws.numbers[i] < rank;
		assert_true(fabs((double)below / (double)draws.count - expected) < 0.02);
	}
	draws_free(&draws);
}

static void short_keys_are_distinct_to_the_last(void **state)
{
	static bool used[1 << 16];

	for (size_t len = 1; len <= 2; len++) {
		memset(used, 0, sizeof(used));
		for (uint64_t i = 0; i <= pattern_mask(len); i++) {
			uint64_t key = pattern_scramble(UINT64_MAX - 99 + i, len);

			assert_true(key <= pattern_mask(len));
			assert_false(used[key]);
			used[key] = true;
		}
	}
}

static void percentiles_are_near_those_of_the_sorted_samples(void **state)
{
	static struct histogram histogram;
	static uint64_t samples[1000];

	assert_int_equal(histogram_percentile(&histogram, 500000), 0);
	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		samples[i] = i ? pattern_scramble(i, WORD_BYTES) >> i % 64 : UINT64_MAX;
		histogram_add(&histogram, samples[i]);
	}
	qsort(samples, ARRAY_SIZE(samples), sizeof(*samples), compare_words);
	for (uint32_t i = 0; i < ARRAY_SIZE(samples); i++) {
		uint64_t found = histogram_percentile(&histogram, (i + 1) * 1000);

		assert_true(found >= samples[i]);
		assert_true(found - samples[i] <= samples[i] / HISTOGRAM_STEPS);
	}
}

static int open_store(void **state)
{
	assert_non_null(mkdtemp(store));
	snprintf(uri, sizeof(uri), "file:%s", store);
	return 0;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static int remove_store(void **state)
{
	client_close(&client, false);
	return nftw(store, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_wrong_answer_fails_the_run),
		cmocka_unit_test(the_depth_is_reached_in_groups),
		cmocka_unit_test(the_audit_sees_every_byte_of_a_long_value),
		cmocka_unit_test(a_uniform_pass_has_every_key_in_a_new_order),
		cmocka_unit_test(a_mix_has_its_share_of_gets),
		cmocka_unit_test(zipfian_draws_follow_the_law),
		cmocka_unit_test(short_keys_are_distinct_to_the_last),
		cmocka_unit_test(percentiles_are_near_those_of_the_sorted_samples),
	};

	return cmocka_run_group_tests(tests, open_store, remove_store);
}
