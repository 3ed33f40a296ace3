// SPDX-License-Identifier: BSD-3-Clause
/* The soak's clients: many that come and go, one that floods, and one that stalls. */
#include "../crash/rng.h"
#include "soak.h"

#define OWN_KEYS    4U
#define NAP_US	    100000U /* at most, between a churner's steps */
#define STALLED_OPS 64U

static uint32_t number;
static struct rng rng;
static struct client client;
static uint8_t plain[2][LARGE_BYTES], (*buffers)[LARGE_BYTES];

static void expect(int rc, int also, const char *what)
{
	if (!rc || rc == also)
		return;
	fprintf(stderr, "client %u: %s: %s (%s)\n", number, what, strerror(-rc),
		pmkv_errmsg(client.conn));
	_exit(1);
}

static void join(unsigned flags)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .flags = flags };

	client.conn = NULL;
	buffers = plain;
	expect(pmkv_connect(board->uris[rng_below(&rng, 2)], &opts, &client.conn), 0, "connect");
	expect(pmkv_pool_open(client.conn, POOL_NAME, 0, &client.pool), 0, "open");
	board->connections++;
}

static struct pmkv_op op_on(uint32_t key, enum pmkv_opcode opcode, size_t len)
{
	static uint32_t keys[PMKV_INFLIGHT_OPS_MAX][2];
	struct pmkv_op op = { .size = sizeof(op),
			      .opcode = opcode,
			      .pool = client.pool,
			      .key = keys[key],
			      .key_len = sizeof(*keys) };

	keys[key][0] = number;
	keys[key][1] = key;
	if (opcode == PMKV_OP_PUT) {
		op.value = buffers[0];
		op.value_len = len;
	}
	return op;
}

static void put_and_get(void)
{
	uint32_t key = rng_below(&rng, OWN_KEYS);
	size_t len = rng_below(&rng, key || rng_one_in(&rng, 2) ? 3000 : LARGE_BYTES);
	struct pmkv_op put = op_on(key, PMKV_OP_PUT, len), get = op_on(key, PMKV_OP_GET, 0);

	memset(buffers[0], (int)rng_below(&rng, 256), len);
	get.buf = buffers[1];
	get.buf_len = LARGE_BYTES;
	expect(pmkv_run(client.conn, &put, 1, 0), 0, "put");
	expect(pmkv_run(client.conn, &get, 1, 0), 0, "get");
	/* The last words of a killed namesake may land at any time. */
	if (get.version == put.version && (get.value_len != len || memcmp(put.value, get.buf, len)))
		expect(-EBADMSG, 0, "get");
	board->done[number] += 2;
}

static int stop_at_first(const struct pmkv_entry *entry, void *arg)
{
	return -ECANCELED;
}

static void use_own_pool(void)
{
	struct pmkv_pool *pool;
	char name[16];

	snprintf(name, sizeof(name), "own-%u", number);
	expect(pmkv_pool_create(client.conn, name, MIB, 0, NULL, &pool), 0, "create");
	expect(pmkv_pool_grow(pool, 2 * MIB), 0, "grow");
	expect(pmkv_put(pool, "k", 1, plain, LARGE_BYTES, 0), 0, "put in its own pool");
	expect(pmkv_pool_close(pool), 0, "close");
	expect(pmkv_pool_delete(client.conn, name), -EBUSY, "delete");
}

/* Starts large transfers, which take grants and pins, and sees them only part of the way. */
static void start_transfers(struct pmkv_op *ops, uint32_t count)
{
	struct pmkv_op *op;
	size_t done;

	for (uint32_t i = 0; i < count; i++) {
		op = &ops[i];
		*op = op_on(0, i % 2 ? PMKV_OP_PUT : PMKV_OP_GET, LARGE_BYTES);
		expect(pmkv_submit(client.conn, &op, 1, 0), 0, "submit");
	}
	expect(pmkv_poll(client.conn, &op, 1, 0, &done), 0, "poll");
}

static void churn(void)
{
	struct pmkv_op ops[2];

	join(rng_one_in(&rng, 2) ? PMKV_NO_MAP : 0);
	if (rng_one_in(&rng, 4))
		expect(pmkv_memory_alloc(client.conn, sizeof(plain), (void **)&buffers), 0,
		       "share");
	do {
		put_and_get();
		if (rng_one_in(&rng, 20))
			expect(pmkv_find(client.pool, NULL, stop_at_first, NULL), -ECANCELED,
			       "find");
		if (rng_one_in(&rng, 200))
			use_own_pool();
		usleep(rng_below(&rng, NAP_US));
	} while (!rng_one_in(&rng, 10));
	if (rng_one_in(&rng, 2))
		start_transfers(ops, ARRAY_SIZE(ops));
	pmkv_disconnect(client.conn);
	pmkv_pool_close(client.pool);
}

/* Keeps as much in flight as it may, on one connection for the whole soak. */
static void flood(void)
{
	static struct pmkv_op ops[PMKV_INFLIGHT_OPS_MAX], *ready[PMKV_INFLIGHT_OPS_MAX];
	size_t count = ARRAY_SIZE(ops);

	while (board->resting) {
		board->rested = true;
		usleep(1000);
	}
	for (uint32_t i = 0; i < count; i++) {
		ops[i] = op_on(i, PMKV_OP_PUT, i % 256 ? i % 100 : LARGE_BYTES);
		ready[i] = &ops[i];
	}
	for (size_t flying = 0; flying || !board->resting; flying -= count) {
		if (!board->resting) {
			expect(pmkv_submit(client.conn, ready, count, 0), 0, "submit");
			flying += count;
		}
		expect(pmkv_poll(client.conn, ready, ARRAY_SIZE(ready), -1, &count), 0, "poll");
		for (size_t i = 0; i < count; i++)
			expect(ready[i]->result, 0, "put");
		board->done[number] += count;
	}
}

/* Holds pins and reservations, and leaves more replies unread than a connection can carry. */
static void stall(void)
{
	static struct pmkv_op ops[PMKV_INFLIGHT_OPS_MAX];

	join(PMKV_NO_MAP);
	ops[0] = op_on(0, PMKV_OP_PUT, LARGE_BYTES);
	ops[1] = op_on(1, PMKV_OP_PUT, 60 * KIB);
	expect(pmkv_run(client.conn, ops, 2, 0), 0, "put");
	for (uint32_t i = STALLED_OPS; i < ARRAY_SIZE(ops); i++) {
		struct pmkv_op *op = &ops[i];

		*op = op_on(i % 16 != 0, PMKV_OP_GET, 0);
		expect(pmkv_submit(client.conn, &op, 1, 0), 0, "submit");
		if (i == STALLED_OPS)
			start_transfers(ops, STALLED_OPS);
	}
	board->done[number]++;
	for (;;)
		pause();
}

void client_live(uint32_t its_number, uint64_t seed)
{
	number = its_number;
	rng.seed = seed;
	if (number == STALLER)
		stall();
	if (number == FLOODER)
		join(0);
	for (;;)
		(number == FLOODER ? flood : churn)();
}
