// SPDX-License-Identifier: BSD-3-Clause
/* The calls and their errors, on a cluster that is well. */
#include "rig.h"

static int run_one(struct pmkv_cluster_pool *pool, struct pmkv_op *op)
{
	return pmkv_cluster_run(pool, op, 1, 0);
}

static void check_conditions(struct pmkv_cluster_pool *pool)
{
	struct pmkv_op first = put_op("k", 10, 1), second = put_op("k", 20, 2);
	struct pmkv_op get = key_op(PMKV_OP_GET, "k");
	char small[4], whole[20];
	size_t len = 0;

	assert_rc(verify(pool, "k", 0, 0), -ENOENT);
	assert_rc(pmkv_cluster_erase(pool, "k", 1), -ENOENT);
	assert_ok(run_one(pool, &first));
	assert_rc(pmkv_cluster_put(pool, "k", 1, "", 0, PMKV_EXCL), -EEXIST);
	second.flags = PMKV_IF_VERSION;
	second.expected = first.version;
	assert_ok(run_one(pool, &second));
	assert_true(second.version > first.version);
	assert_rc(run_one(pool, &second), -ECANCELED);
	get.buf = small;
	get.buf_len = sizeof(small);
	assert_rc(run_one(pool, &get), -ERANGE);
	assert_int_equal(get.value_len, 20);
	assert_rc(pmkv_cluster_get_into(pool, "k", 1, NULL, 0, &len), -ERANGE);
	assert_int_equal(len, 20);
	assert_ok(pmkv_cluster_get_into(pool, "k", 1, whole, sizeof(whole), &len));
	assert_memory_equal(whole, value_of(2), 20);
	assert_rc(pmkv_cluster_get_into(pool, "k", 1, NULL, 1, &len), -EINVAL);
	assert_ok(pmkv_cluster_erase(pool, "k", 1));

	assert_rc(put(pool, "", 1, 1), -EINVAL);
	assert_rc(pmkv_cluster_put(pool, "k", 1, "", 0, PMKV_RDONLY), -EINVAL);
	assert_rc(pmkv_cluster_put(pool, value_of(0), PMKV_KEY_MAX + 1, "", 0, 0), -E2BIG);
}

static void check_batches(struct pmkv_cluster_pool *pool)
{
	struct pmkv_op both[] = { put_op("{t}a", 5, 1), put_op("x{t}", VALUE_MAX, 2) };
	struct pmkv_op refused[] = { put_op("{t}a", 7, 3), key_op(PMKV_OP_ERASE, "{t}none") };
	struct pmkv_op mixed[] = { put_op("m", 3, 4), key_op(PMKV_OP_STAT, "m"), put_op("m", 9, 5),
				   key_op(PMKV_OP_ERASE, "m"), key_op(PMKV_OP_STAT, "m") };
	struct pmkv_op swap = key_op(PMKV_OP_SWAP, "{t}a"), write = put_op("{t}a", 100, 2 + 1000);
	struct pmkv_op apart[20];

	assert_ok(pmkv_cluster_run(pool, both, 2, PMKV_ATOMIC));
	assert_rc(pmkv_cluster_run(pool, refused, 2, PMKV_ATOMIC), -ENOENT);
	assert_rc(refused[0].result, -ECANCELED);
	swap.value = "x{t}";
	swap.value_len = 4;
	assert_ok(run_one(pool, &swap));
	write.opcode = PMKV_OP_WRITE;
	write.offset = 8000;
	assert_ok(run_one(pool, &write));
	assert_ok(verify(pool, "x{t}", 5, 1));
	assert_ok(verify(pool, "{t}a", VALUE_MAX, 2));

	assert_rc(pmkv_cluster_run(pool, mixed, ARRAY_SIZE(mixed), 0), -ENOENT);
	assert_int_equal(mixed[1].value_len, 3);
	assert_int_equal(mixed[1].version, mixed[0].version);
	assert_ok(mixed[3].result);

	for (unsigned i = 0; i < ARRAY_SIZE(apart); i++)
		apart[i] = put_op(nth_key(i), 1, 0);
	assert_rc(pmkv_cluster_run(pool, apart, ARRAY_SIZE(apart), PMKV_ATOMIC), -EXDEV);
}

static int expect_next(const struct pmkv_entry *entry, void *arg)
{
	const char *key = nth_key((*(unsigned *)arg)++);

	return entry->key_len != strlen(key) || memcmp(entry->key, key, entry->key_len);
}

static void operations_are_as_on_one_shard(void **state)
{
	struct pmkv_query query = { sizeof(query), PMKV_MATCH_PREFIX, "key", .pattern_len = 3 };

	for (uint32_t replicas = 1; replicas <= PMKV_REPLICAS_MAX; replicas++) {
		struct pmkv_cluster_pool *pool = pool_create(replicas, 3, 0);
		struct census census = census_take();
		unsigned found = 0;
		uint64_t count;

		for (enum host node = A; node <= C; node++)
			assert_int_equal(census.members[node], replicas);
		check_conditions(pool);
		check_batches(pool);
		put_range(pool, 0, 1500, 40, 0);
		verify_range(pool, 0, 1500, 40, 0);
		assert_ok(pmkv_cluster_find(pool, &query, expect_next, &found));
		assert_int_equal(found, 1500);
		assert_ok(pmkv_cluster_count(pool, &count));
		assert_int_equal(count, 1502);
		assert_int_equal(assert_identical(), 1502);

		assert_rc(pmkv_cluster_pool_delete(rig.cluster, POOL), -EBUSY);
		pmkv_cluster_pool_close(pool);
		assert_ok(pmkv_cluster_pool_delete(rig.cluster, POOL));
		assert_rc(pmkv_cluster_pool_open(rig.cluster, POOL, 0, &pool), -ENOENT);
	}
}

static void a_partition_has_one_writer(void **state)
{
	struct pmkv_cluster_pool *first = pool_create(3, 2, 0), *second, *reader;
	struct pmkv_cluster *other = cluster_connect(0);
	struct pmkv_conn *conn = node_connect(A);
	struct census census = census_take();
	struct pmkv_pool *replica;

	assert_ok(put(first, "k", 8, 1));
	assert_rc(pmkv_cluster_pool_open(other, POOL, 0, &second), -EBUSY);
	assert_non_null(strstr(pmkv_cluster_errmsg(other), "has another writer"));
	assert_ok(pmkv_cluster_pool_open(other, POOL, PMKV_RDONLY, &reader));
	assert_rc(put(reader, "k", 8, 2), -EROFS);
	assert_rc(pmkv_cluster_pool_grow(reader, 40 * MIB), -EROFS);
	assert_ok(put(first, "k", 8, 3));
	assert_ok(verify(reader, "k", 8, 3));

	/* The first has heard nothing, as if it had been paused: the shards must refuse it. */
	assert_ok(pmkv_cluster_pool_open(other, POOL, PMKV_TAKE_OVER, &second));
	assert_ok(put(second, "k", 8, 4));
	assert_rc(put(first, "k", 8, 5), -EBUSY);
	assert_non_null(strstr(pmkv_cluster_errmsg(rig.cluster), "taken over"));
	assert_ok(verify(first, "k", 8, 4));
	assert_ok(verify(reader, "k", 8, 4));

	assert_ok(pmkv_pool_open(conn, census.local_pools[0], 0, &replica));
	assert_rc(pmkv_put(replica, "k", 1, "", 0, 0), -EROFS);
	pmkv_pool_close(replica);
	assert_rc(pmkv_pool_delete(conn, census.local_pools[0]), -EBUSY);
	pmkv_disconnect(conn);

	pmkv_cluster_disconnect(other);
	assert_rc(put(second, "k", 8, 6), -ESTALE);
	assert_rc(pmkv_cluster_pool_close(second), -ESTALE);
	pmkv_cluster_pool_close(reader);
	assert_rc(put(first, "k", 8, 7), -EBUSY);
	assert_ok(pmkv_cluster_pool_close(first));
	assert_int_equal(assert_identical(), 1);
}

static void a_full_partition_refuses_on_all_replicas(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 1, 0);
	static struct pmkv_op ops[100];
	unsigned stored = 0;

	for (unsigned i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i] = put_op(nth_key(i), i % 5 ? VALUE_MAX : 10, i);
	assert_rc(pmkv_cluster_run(pool, ops, ARRAY_SIZE(ops), 0), -ENOSPC);
	for (unsigned i = 0; i < ARRAY_SIZE(ops); i++) {
		assert_rc(ops[i].result, ops[i].result && i % 5 ? -ENOSPC : 0);
		assert_rc(verify(pool, nth_key(i), ops[i].value_len, i),
			  ops[i].result ? -ENOENT : 0);
		stored += !ops[i].result;
	}
	assert_int_equal(assert_identical(), stored);

	assert_rc(pmkv_cluster_pool_grow(pool, MIB), -EINVAL);
	assert_ok(pmkv_cluster_pool_grow(pool, 40 * MIB));
	assert_ok(put(pool, "more", VALUE_MAX, 0));
	pmkv_cluster_pool_close(pool);
}

static void a_deleted_pool_stays_stale(void **state)
{
	struct pmkv_cluster_pool *pool = pool_create(3, 1, PMKV_ON_DEMAND);

	assert_ok(pmkv_cluster_pool_delete(rig.cluster, POOL));
	assert_rc(put(pool, "k", 8, 1), -ESTALE);
	assert_rc(put(pool, "k", 8, 1), -ESTALE);
	assert_rc(verify(pool, "k", 8, 1), -ESTALE);
	assert_rc(pmkv_cluster_pool_grow(pool, 40 * MIB), -ESTALE);
	assert_ok(pmkv_cluster_pool_close(pool));
}

int test_calls(void)
{
	const struct CMUnitTest tests[] = {
		TEST(operations_are_as_on_one_shard),
		TEST(a_partition_has_one_writer),
		TEST(a_deleted_pool_stays_stale),
		TEST(a_full_partition_refuses_on_all_replicas),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
