/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys, values and operations for the tests to be made of. */
#include "base/hash.h"
#include "suite.h"

#define SEEDS	  MIB
#define BATCH_OPS 512U

/* Each value is a window on the same noise, which starts at its seed. */
static uint64_t noise_words[(NOISE_BYTES + SEEDS) / sizeof(uint64_t)];

void data_init(void)
{
	for (uint64_t i = 0; i < ARRAY_SIZE(noise_words); i++)
		noise_words[i] = hash64(&i, sizeof(i), 0);
}

const uint8_t *noise(unsigned seed)
{
	return (const uint8_t *)noise_words + seed % SEEDS;
}

/* Byte order is also the order of the numbers. */
const char *nth_key(unsigned n)
{
	static char keys[KEYS_MAX][sizeof("k000000")];

	assert_true(n < KEYS_MAX);
	if (!keys[n][0])
		snprintf(keys[n], sizeof(keys[n]), "k%06u", n % KEYS_MAX);
	return keys[n];
}

unsigned key_number(const struct pmkv_entry *entry)
{
	char text[sizeof("k000000")] = { 0 };
	unsigned n;

	assert_int_equal(entry->key_len, sizeof(text) - 1);
	memcpy(text, entry->key, entry->key_len);
	n = strtoul(text + 1, NULL, 10);
	assert_string_equal(text, nth_key(n));
	return n;
}

uint32_t pick(uint32_t bound)
{
	return (uint32_t)(drand48() * bound);
}

int put(struct pmkv_pool *pool, const char *key, size_t len, unsigned seed)
{
	return pmkv_put(pool, key, strlen(key), noise(seed), len, 0);
}

int erase(struct pmkv_pool *pool, const char *key)
{
	return pmkv_erase(pool, key, strlen(key));
}

int verify(struct pmkv_pool *pool, const char *key, size_t len, unsigned seed)
{
	size_t value_len;
	void *value;
	int rc = pmkv_get(pool, key, strlen(key), &value, &value_len);

	if (rc)
		return rc;
	if (value_len != len || memcmp(value, noise(seed), len) != 0 || ((char *)value)[len])
		rc = -EBADMSG;
	pmkv_free(value);
	return rc;
}

struct pmkv_op key_op(enum pmkv_opcode opcode, const char *key)
{
	return (struct pmkv_op){
		.size = sizeof(struct pmkv_op),
		.opcode = opcode,
		.pool = rig.pool,
		.key = key,
		.key_len = strlen(key),
	};
}

struct pmkv_op put_op(const char *key, size_t len, unsigned seed)
{
	struct pmkv_op op = key_op(PMKV_OP_PUT, key);

	op.value = noise(seed);
	op.value_len = len;
	return op;
}

struct pmkv_op read_op(const char *key, size_t offset, size_t len, void *buf)
{
	struct pmkv_op op = key_op(PMKV_OP_READ, key);

	op.offset = offset;
	op.buf = buf;
	op.buf_len = len;
	return op;
}

struct pmkv_op write_op(const char *key, size_t offset, size_t len, unsigned seed)
{
	struct pmkv_op op = put_op(key, len, seed);

	op.opcode = PMKV_OP_WRITE;
	op.offset = offset;
	return op;
}

struct pmkv_op swap_op(const char *key, const char *other)
{
	struct pmkv_op op = key_op(PMKV_OP_SWAP, key);

	op.value = other;
	op.value_len = strlen(other);
	return op;
}

struct pmkv_op if_version(struct pmkv_op op, uint64_t expected)
{
	op.flags |= PMKV_IF_VERSION;
	op.expected = expected;
	return op;
}

int run_one(struct pmkv_op op)
{
	return pmkv_run(rig.conn, &op, 1, 0);
}

int submit_all(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count)
{
	struct pmkv_op *list[PMKV_INFLIGHT_OPS_MAX];

	assert_true(count <= ARRAY_SIZE(list));
	for (size_t i = 0; i < count; i++)
		list[i] = &ops[i];
	return pmkv_submit(conn, list, count, 0);
}

void collect(struct pmkv_conn *conn, size_t count)
{
	while (count) {
		struct pmkv_op *done[BATCH_OPS];
		size_t ended;

		assert_ok(pmkv_poll(conn, done, MIN(count, BATCH_OPS), -1, &ended));
		assert_in_range(ended, 1, count);
		count -= ended;
	}
}

void assert_fetched(struct pmkv_op *op, size_t len, unsigned seed)
{
	assert_ok(op->result);
	assert_int_equal(op->value_len, len);
	assert_true(memcmp(op->buf, noise(seed), len) == 0);
	pmkv_free(op->buf);
	op->buf = NULL;
}

int run_range(enum pmkv_opcode opcode, unsigned first, unsigned end, size_t len)
{
	static struct pmkv_op ops[BATCH_OPS];
	int rc = 0;

	for (; first < end && !rc; first += BATCH_OPS) {
		unsigned count = MIN(end - first, BATCH_OPS);

		for (unsigned i = 0; i < count; i++) {
			const char *key = nth_key(first + i);

			ops[i] = opcode == PMKV_OP_PUT ? put_op(key, len, first + i)
						       : key_op(opcode, key);
		}
		rc = pmkv_run(rig.conn, ops, count, 0);
		for (unsigned i = 0; i < count; i++)
			if (opcode == PMKV_OP_GET && !ops[i].result)
				assert_fetched(&ops[i], len, first + i);
	}
	return rc;
}

uint64_t version_of(const char *key)
{
	struct pmkv_op op = key_op(PMKV_OP_STAT, key);

	assert_ok(pmkv_run(rig.conn, &op, 1, 0));
	return op.version;
}

struct pmkv_pool_info pool_info(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	assert_ok(pmkv_pool_info(rig.pool, &info));
	return info;
}

struct pmkv_stats shard_stats(void)
{
	struct pmkv_stats stats = { .size = sizeof(stats) };

	assert_ok(pmkv_stats(rig.conn, &stats));
	return stats;
}

uint64_t heap_bytes(void)
{
	struct pmkv_pool_info info = pool_info();

	return info.used_bytes - info.index_bytes;
}

int count_entry(const struct pmkv_entry *entry, void *arg)
{
	++*(size_t *)arg;
	return 0;
}
