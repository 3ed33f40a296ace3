// SPDX-License-Identifier: BSD-3-Clause
/*
 * The benchmark's arithmetic, and its verification: the workload runs on a real
 * embedded store, through wrappers that watch the calls and can spoil one answer.
 */
#include <errno.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "pattern.h"
#include "workload.h"

#include <cmocka.h>

#define KEYS	 500
#define FAULT_AT 321 /* the get that is spoilt */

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
	uint64_t keys[PHASES * KEYS];
} seen;

static char store[] = "/dev/shm/pmkv-test.XXXXXX";
static struct pmkv_conn *connection;

__typeof__(pmkv_submit) __real_pmkv_submit, __wrap_pmkv_submit;
__typeof__(pmkv_poll) __real_pmkv_poll, __wrap_pmkv_poll;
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
		pattern_fill(words, *len,
			     words[0] - phases[PHASE_GET].generation +
				     phases[PHASE_PUT].generation);
		return result;
	default:
		return result;
	}
}

int __wrap_pmkv_submit(struct pmkv_conn *conn, struct pmkv_op *const *ops, size_t count,
		       unsigned flags)
{
	for (size_t i = 0; i < count; i++) {
		assert_true(seen.submitted < ARRAY_SIZE(seen.keys));
		memcpy(&seen.keys[seen.submitted++], ops[i]->key, MIN(ops[i]->key_len, WORD_BYTES));
	}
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

static int run(size_t depth, enum fault fault, struct phase_result results[PHASES])
{
	struct options options = { .keys = KEYS, .key_size = 8, .value_size = 21, .depth = depth };
	struct bench_pool pool;
	int rc;

	memset(&seen, 0, sizeof(seen));
	seen.fault = fault;
	assert_int_equal(bench_pool_create(&pool, connection, &options), 0);
	rc = workload_run(&pool, &options, results);
	assert_int_equal(seen.in_flight, 0);
	assert_int_equal(bench_pool_delete(&pool), 0);
	return rc;
}

static int compare_words(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static void every_wrong_answer_fails_the_run(void **state)
{
	struct phase_result results[PHASES];

	for (size_t depth = 1; depth <= 32; depth += 31) {
		assert_int_equal(run(depth, FAULT_NONE, results), 0);
		assert_int_equal(results[PHASE_GET].ops, KEYS);
		for (enum fault fault = FAULT_FIRST_BYTE; fault < FAULTS; fault++) {
			assert_int_equal(run(depth, fault, results), -1);
			assert_int_equal(results[PHASE_GET].ops, FAULT_AT - 1);
		}
	}
}

static void the_depth_is_reached_in_groups(void **state)
{
	struct phase_result results[PHASES];

	assert_int_equal(run(1, FAULT_NONE, results), 0);
	assert_int_equal(seen.submitted, 0);
	for (size_t depth = 2; depth <= 64; depth += 31) {
		assert_int_equal(run(depth, FAULT_NONE, results), 0);
		assert_int_equal(seen.most_in_flight, depth);
		assert_true(seen.largest_group < depth);
	}
}

static void each_phase_has_every_key_in_a_new_order(void **state)
{
	struct phase_result results[PHASES];
	uint64_t(*keys)[KEYS] = (void *)seen.keys;

	assert_int_equal(run(32, FAULT_NONE, results), 0);
	assert_int_equal(seen.submitted, PHASES * KEYS);
	for (int phase = 0; phase < PHASES; phase++)
		assert_memory_not_equal(keys[phase], keys[(phase + 1) % PHASES], sizeof(*keys));
	for (int phase = 0; phase < PHASES; phase++) {
		qsort(keys[phase], KEYS, WORD_BYTES, compare_words);
		assert_memory_equal(keys[phase], keys[0], sizeof(*keys));
	}
	for (size_t i = 1; i < KEYS; i++)
		assert_true(keys[0][i - 1] < keys[0][i]);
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
	char uri[sizeof("file:") + sizeof(store)];

	assert_non_null(mkdtemp(store));
	snprintf(uri, sizeof(uri), "file:%s", store);
	return pmkv_connect(uri, NULL, &connection);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static int remove_store(void **state)
{
	pmkv_disconnect(connection);
	return nftw(store, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_wrong_answer_fails_the_run),
		cmocka_unit_test(the_depth_is_reached_in_groups),
		cmocka_unit_test(each_phase_has_every_key_in_a_new_order),
		cmocka_unit_test(short_keys_are_distinct_to_the_last),
		cmocka_unit_test(percentiles_are_near_those_of_the_sorted_samples),
	};

	return cmocka_run_group_tests(tests, open_store, remove_store);
}
