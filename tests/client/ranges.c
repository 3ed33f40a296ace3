/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads and writes of a range inside a value. */
#include <signal.h>

#include "suite.h"

#define MODEL_BYTES (2 * MIB + 77)

static uint8_t model[MODEL_BYTES];
static uint8_t fetched[MODEL_BYTES];

/* Half lie close to a block's edge. */
static size_t pick_place(size_t bound)
{
	size_t place = pick((uint32_t)bound);
	size_t edge = align_up(place + 1, 64 * KIB) - 2 + pick(4);

	return pick(2) ? place : MIN(edge, bound - 1);
}

static size_t pick_len(size_t bound)
{
	static const size_t scales[] = { 9, 13 * KIB, 70 * KIB, MODEL_BYTES };
	size_t scale = scales[pick(ARRAY_SIZE(scales))];

	return 1 + pick_place(MIN(scale, bound));
}

static void check_range(size_t total, size_t offset, size_t len)
{
	/* A get behind another request takes a message, even where the pool is mapped. */
	for (size_t first = 0; first < 2; first++) {
		struct pmkv_op ops[] = { key_op(PMKV_OP_STAT, "k"),
					 read_op("k", offset, len, fetched) };

		memset(fetched, 0, len);
		assert_ok(pmkv_run(rig.conn, ops + first, 2 - first, 0));
		assert_int_equal(ops[1].value_len, total);
		assert_true(memcmp(fetched, model + offset, len) == 0);
	}
}

static void ranges_agree_with_a_model(void **state)
{
	static const size_t totals[] = { 1, 24, 500, 9000, 64 * KIB, LARGE_BYTES, MODEL_BYTES };

	for (size_t i = 0; i < ARRAY_SIZE(totals); i++) {
		size_t total = totals[i];
		uint64_t version, used;

		memcpy(model, noise(i), total);
		assert_ok(put(rig.pool, "k", total, i));
		version = version_of("k");
		used = heap_bytes();
		for (int round = 0; round < 12; round++) {
			size_t offset = pick_place(total);
			struct pmkv_op op =
				write_op("k", offset, pick_len(total - offset), pick(MIB));

			assert_ok(pmkv_run(rig.conn, &op, 1, 0));
			assert_true(op.version > version);
			version = op.version;
			memcpy(model + offset, op.value, op.value_len);
			offset = pick_place(total);
			check_range(total, offset, pick_len(total - offset));
		}
		assert_int_equal(heap_bytes(), used);
		if (total >= LARGE_BYTES)
			rig_restart();
		assert_int_equal(version_of("k"), version);
		check_range(total, 0, total);
	}
}

static void a_bad_range_changes_nothing(void **state)
{
	struct pmkv_op atomic[] = { put_op("other", 1, 1), write_op("k", 0, 1, 1) };
	struct pmkv_op op = put_op("k", 1, 1);
	struct pmkv_pool *reader;
	uint64_t version, used;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	version = version_of("k");
	used = heap_bytes();
	assert_rc(run_one(write_op("k", LARGE_BYTES, 1, 2)), -ERANGE);
	assert_rc(run_one(write_op("k", 1, LARGE_BYTES, 2)), -ERANGE);
	assert_rc(run_one(read_op("k", 1, LARGE_BYTES, fetched)), -ERANGE);
	assert_ok(run_one(read_op("k", LARGE_BYTES, 0, fetched)));
	assert_rc(run_one(write_op("k", UINT64_MAX, 2, 2)), -E2BIG);
	assert_rc(run_one(read_op("k", 4 * GIB, 1, fetched)), -E2BIG);
	assert_rc(run_one(read_op("k", 0, SIZE_MAX, fetched)), -E2BIG);
	assert_rc(run_one(write_op("k", 0, 0, 2)), -EINVAL);
	assert_rc(run_one(write_op("absent", 0, LARGE_BYTES, 2)), -ENOENT);
	assert_rc(run_one(read_op("absent", 0, 1, fetched)), -ENOENT);
	assert_rc(run_one(if_version(write_op("k", 0, 1, 2), version - 1)), -ECANCELED);
	assert_rc(run_one(if_version(read_op("k", 0, 1, fetched), version - 1)), -ECANCELED);
	assert_rc(pmkv_run(rig.conn, atomic, 2, PMKV_ATOMIC), -EINVAL);
	op.offset = 1;
	assert_rc(run_one(op), -EINVAL);

	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, PMKV_RDONLY, &reader));
	op = write_op("k", 0, 1, 2);
	op.pool = reader;
	assert_rc(run_one(op), -EROFS);
	assert_ok(pmkv_pool_close(reader));

	assert_int_equal(version_of("k"), version);
	assert_int_equal(heap_bytes(), used);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	op = read_op("k", 5, 10, NULL);
	assert_ok(pmkv_run(rig.conn, &op, 1, 0));
	assert_memory_equal(op.buf, noise(1) + 5, 10);
	pmkv_free(op.buf);
}

static void only_a_long_write_needs_room_for_a_copy(void **state)
{
	rig_new_pool(4 * MIB);
	memcpy(model, noise(1), MODEL_BYTES);
	assert_ok(put(rig.pool, "k", MODEL_BYTES, 1));
	assert_rc(run_one(write_op("k", 3, 100 * KIB, 2)), -ENOSPC);
	assert_ok(run_one(write_op("k", 3, 8 * KIB, 2)));
	memcpy(model + 3, noise(2), 8 * KIB);
	check_range(MODEL_BYTES, 0, MODEL_BYTES);
}

static void a_write_does_not_disturb_an_earlier_get(void **state)
{
	struct pmkv_op ops[] = { put_op("k", MODEL_BYTES, 1), key_op(PMKV_OP_GET, "k"),
				 write_op("k", MODEL_BYTES - 8, 8, 2) };

	/* With no room for a copy, the write must wait for the get's pin to go. */
	rig_new_pool(4 * MIB);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i].pool = rig.pool;
	assert_ok(pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0));
	assert_fetched(&ops[1], MODEL_BYTES, 1);
	memcpy(model + MODEL_BYTES - 8, noise(2), 8);
	check_range(MODEL_BYTES, MODEL_BYTES - 8, 8);
}

static void a_pipelining_writer_does_not_starve_another(void **state)
{
	struct client busy = client_open(0), other = client_open(0);
	struct pmkv_op many[8], one = write_op("k", 0, 1, 1);

	assert_ok(put(rig.pool, "k", MODEL_BYTES, 0));
	for (size_t i = 0; i < ARRAY_SIZE(many); i++) {
		many[i] = write_op("k", 1, 16 * KIB, i);
		many[i].pool = busy.pool;
	}
	one.pool = other.pool;
	daemon_freeze();
	assert_ok(submit_all(busy.conn, many, ARRAY_SIZE(many)));
	assert_ok(submit_all(other.conn, &one, 1));
	assert_return_code(kill(rig.daemon, SIGCONT), errno);
	collect(other.conn, 1);
	collect(busy.conn, ARRAY_SIZE(many));
	assert_ok(one.result);
	assert_true(one.version < many[ARRAY_SIZE(many) - 1].version);
	client_close(busy);
	client_close(other);
}

static void a_write_does_not_hide_damage(void **state)
{
	const size_t bad = 2 * 64 * KIB + 100;
	struct snapshot files;
	const uint8_t *at;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	rig_stop();
	files = snapshot_take();
	at = memmem(files.files[0].bytes, files.files[0].len, noise(1) + bad, 16);
	assert_non_null(at);
	file_patch(files.files[0].path, at - files.files[0].bytes, noise(2), 16);
	snapshot_free(&files);
	rig_restart();

	assert_rc(run_one(write_op("k", bad + 100, 8, 2)), -EUCLEAN);
	assert_rc(run_one(write_op("k", 0, bad - 10, 2)), -EUCLEAN);
	assert_rc(run_one(read_op("k", 0, bad - 10, fetched)), -EUCLEAN);
	assert_ok(run_one(write_op("k", 0, 100 * KIB, 2)));
	assert_ok(run_one(read_op("k", 0, 100 * KIB, fetched)));
	assert_rc(run_one(read_op("k", bad, 1, fetched)), -EUCLEAN);
	/* Writing the whole block mends it. */
	assert_ok(run_one(write_op("k", 0, 3 * 64 * KIB, 1)));
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
}

static void writers_of_one_value_lose_nothing(void **state)
{
	static const size_t lens[] = { 30 * KIB, 100 * KIB, 100 };
	enum {
		WRITERS = ARRAY_SIZE(lens),
		WRITES = 4
	};
	struct pmkv_op ops[WRITERS][WRITES];
	struct client clients[WRITERS];
	size_t offset = 7;

	memcpy(model, noise(0), MODEL_BYTES);
	assert_ok(put(rig.pool, "k", MODEL_BYTES, 0));
	for (size_t i = 0; i < WRITERS; i++) {
		clients[i] = client_open(0);
		for (size_t j = 0; j < WRITES; j++, offset += lens[i]) {
			ops[i][j] = write_op("k", offset, lens[i], offset + 1);
			ops[i][j].pool = clients[i].pool;
			memcpy(model + offset, ops[i][j].value, lens[i]);
		}
	}
	for (size_t i = 0; i < WRITERS; i++)
		assert_ok(submit_all(clients[i].conn, ops[i], WRITES));
	for (size_t i = 0; i < WRITERS; i++) {
		collect(clients[i].conn, WRITES);
		for (size_t j = 0; j < WRITES; j++)
			assert_ok(ops[i][j].result);
		client_close(clients[i]);
	}
	check_range(MODEL_BYTES, 0, MODEL_BYTES);
}

int test_ranges(void)
{
	const struct CMUnitTest ranges[] = {
		TEST(ranges_agree_with_a_model),
		TEST(a_bad_range_changes_nothing),
		TEST(only_a_long_write_needs_room_for_a_copy),
		TEST(a_write_does_not_disturb_an_earlier_get),
		TEST(a_write_does_not_hide_damage),
	};
	const struct CMUnitTest shared[] = {
		TEST(writers_of_one_value_lose_nothing),
		TEST(a_pipelining_writer_does_not_starve_another),
	};

	return cmocka_run_group_tests(ranges, NULL, NULL) +
	       (target.embedded ? 0 : cmocka_run_group_tests(shared, NULL, NULL));
}
