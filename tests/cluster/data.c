// SPDX-License-Identifier: BSD-3-Clause
#include "base/hash.h"
#include "rig.h"

#define SEEDS	  65536U
#define KEYS_MAX  30000U
#define BATCH_OPS 1000U

const char *nth_key(unsigned n)
{
	static char keys[KEYS_MAX][12];

	snprintf(keys[n], sizeof(keys[n]), "key%05u", n % KEYS_MAX);
	return keys[n];
}

const uint8_t *value_of(unsigned seed)
{
	static uint64_t noise[SEEDS + VALUE_MAX / 8];

	for (size_t i = noise[0] ? 0 : ARRAY_SIZE(noise); i--;)
		noise[i] = hash64(&i, sizeof(i), 1);
	return (const uint8_t *)&noise[seed % SEEDS];
}

struct pmkv_op key_op(enum pmkv_opcode opcode, const char *key)
{
	return (struct pmkv_op){ sizeof(struct pmkv_op), opcode, .key = key,
				 .key_len = strlen(key) };
}

struct pmkv_op put_op(const char *key, size_t len, unsigned seed)
{
	struct pmkv_op op = key_op(PMKV_OP_PUT, key);

	op.value = value_of(seed);
	op.value_len = len;
	return op;
}

int put(struct pmkv_cluster_pool *pool, const char *key, size_t len, unsigned seed)
{
	return pmkv_cluster_put(pool, key, strlen(key), value_of(seed), len, 0);
}

static int value_check(void *value, size_t got, size_t len, unsigned seed)
{
	bool same = got == len && !memcmp(value, value_of(seed), len);

	pmkv_free(value);
	return same ? 0 : -EBADMSG;
}

int verify(struct pmkv_cluster_pool *pool, const char *key, size_t len, unsigned seed)
{
	void *value;
	size_t got;

	return pmkv_cluster_get(pool, key, strlen(key), &value, &got)
		       ?: value_check(value, got, len, seed);
}

static void run_range(struct pmkv_cluster_pool *pool, bool puts, unsigned first, unsigned end,
		      size_t len, unsigned seed)
{
	static struct pmkv_op ops[BATCH_OPS];

	for (unsigned count; (count = MIN(end - first, BATCH_OPS)); first += count) {
		for (unsigned i = 0; i < count; i++)
			ops[i] = puts ? put_op(nth_key(first + i), len, first + i + seed)
				      : key_op(PMKV_OP_GET, nth_key(first + i));
		assert_ok(pmkv_cluster_run(pool, ops, count, 0));
		for (unsigned i = 0; !puts && i < count; i++)
			assert_ok(value_check(ops[i].buf, ops[i].value_len, len, first + i + seed));
	}
}

void put_range(struct pmkv_cluster_pool *pool, unsigned first, unsigned end, size_t len,
	       unsigned seed)
{
	run_range(pool, true, first, end, len, seed);
}

void verify_range(struct pmkv_cluster_pool *pool, unsigned first, unsigned end, size_t len,
		  unsigned seed)
{
	run_range(pool, false, first, end, len, seed);
}

int tally_add(struct pmkv_cluster_pool *pool, const char *key, uint64_t *count)
{
	struct pmkv_response response = { .size = sizeof(response) };
	struct pmkv_op op = key_op(PMKV_OP_INVOKE, key);
	int rc;

	op.flags = PMKV_CREATE;
	op.create_len = sizeof(*count);
	op.request = "add";
	op.request_len = strlen("add");
	rc = pmkv_cluster_run(pool, &op, 1, 0)
		     ?: pmkv_response_next(op.buf, op.responses_len, &response);
	if (!rc)
		memcpy(count, response.data, sizeof(*count));
	pmkv_free(op.buf);
	return rc;
}

uint64_t tally_everywhere(const char *key)
{
	struct census census = census_take();
	uint64_t counts[NODES] = { 0 };

	for (enum host node = A; node <= C; node++) {
		struct pmkv_conn *conn = node_connect(node);

		for (uint32_t i = 0; i < census.partitions; i++) {
			struct pmkv_pool *pool;
			size_t len;

			assert_ok(pmkv_pool_open(conn, census.local_pools[i], PMKV_RDONLY, &pool));
			pmkv_get_into(pool, key, strlen(key), &counts[node], sizeof(*counts), &len);
			pmkv_pool_close(pool);
		}
		pmkv_disconnect(conn);
		assert_int_equal(counts[node], counts[A]);
	}
	return counts[A];
}
