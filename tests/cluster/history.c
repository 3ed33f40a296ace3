// SPDX-License-Identifier: BSD-3-Clause
#include "history.h"

#include "../crash/rng.h"

#define GROUPS		 4U /* of keys, each within one partition */
#define BATCH_OPS	 3U
#define HOT_KEYS	 (GROUPS * BATCH_OPS)
#define KEY_SIZE	 24U
#define TIMEOUT_SILENCES 4U
#define TURN_WRITES	 20U

struct history *history;

static struct client {
	struct pmkv_cluster_pool *pool;
	struct rng rng;
	uint32_t number;
	uint64_t deposed_ns;	 /* until when it only reads; or 0 */
	unsigned deposed_writes; /* the history's, at that time */
	struct {
		uint64_t value, version;
	} seen[HOT_KEYS];
} client;

/* An operation, with the memory that it needs. */
struct call {
	struct linear_op *record;
	char key[KEY_SIZE];
	uint8_t value[VALUE_MAX];
};

static struct call calls[BATCH_OPS];

static void die(const char *what, int rc)
{
	fprintf(stderr, "client %u: %s: %s (%s)\n", client.number, what, strerror(-rc),
		pmkv_cluster_errmsg(rig.cluster));
	_exit(1);
}

/* A value is its number, and then noise. A few are too long for one message. */
static size_t length_of(uint32_t key, uint64_t value)
{
	return key >= HOT_KEYS ? 8 : value % 40 ? 8 + value % 5 * 50 : 100 * KIB;
}

static uint64_t value_in(uint32_t key, const uint8_t *bytes, size_t len)
{
	uint64_t value = 0;

	memcpy(&value, bytes, MIN(len, 8));
	if (len != length_of(key, value) || memcmp(bytes + 8, value_of(value), len - 8) != 0)
		die("a value is torn", -EBADMSG);
	return value;
}

static struct pmkv_op plan(struct call *call, enum linear_kind kind, uint32_t key)
{
	uint32_t at = history->count++;
	struct linear_op *record = call->record = &history->ops[at];
	struct pmkv_op op;

	if (at >= HISTORY_OPS)
		die("the history is full", -ENOSPC);
	snprintf(call->key, KEY_SIZE, "{%u}%u", key < HOT_KEYS ? key / BATCH_OPS : key, key);
	op = key_op(kind == LINEAR_GET ? PMKV_OP_GET : PMKV_OP_ERASE, call->key);
	*record = (struct linear_op){ .key = key, .client = client.number, .kind = kind };
	if (kind == LINEAR_GET) {
		op.buf = call->value;
		op.buf_len = sizeof(call->value);
	} else if (kind != LINEAR_ERASE) {
		record->value = at + 1;
		op.opcode = PMKV_OP_PUT;
		op.value_len = length_of(key, record->value);
		op.value = memcpy(call->value, &record->value, 8);
		memcpy(call->value + 8, value_of(record->value), op.value_len - 8);
	}
	/* A version stands for the one value that had it, on any replica and in any epoch. */
	if (kind == LINEAR_CAS) {
		record->expected = client.seen[key].value;
		op.expected = client.seen[key].version;
		op.flags = record->expected ? PMKV_IF_VERSION : PMKV_EXCL;
	}
	record->start_ns = monotonic_ns();
	record->outcome = kind == LINEAR_GET ? LINEAR_VOID : LINEAR_UNKNOWN;
	return op;
}

static bool is_unknown(int rc)
{
	return rc == -ETIMEDOUT || rc == -ECONNRESET;
}

static enum linear_outcome outcome_of(enum linear_kind kind, int rc, bool atomic)
{
	if (!rc || (rc == -ENOENT && kind == LINEAR_GET))
		return LINEAR_DONE;
	if (is_unknown(rc))
		return kind == LINEAR_GET ? LINEAR_VOID : LINEAR_UNKNOWN;
	if (kind != LINEAR_GET && (rc == -EBUSY || (rc == -ECANCELED && atomic)))
		return LINEAR_VOID;
	if (kind < LINEAR_ERASE || (rc != -ENOENT && rc != -EEXIST && rc != -ECANCELED))
		die("an operation failed", rc);
	return LINEAR_REFUSED;
}

static void conclude(struct linear_op *record, const struct pmkv_op *op, bool atomic)
{
	enum linear_outcome outcome = outcome_of(record->kind, op->result, atomic);

	record->end_ns = monotonic_ns();
	if (record->kind == LINEAR_GET && !op->result)
		record->value = value_in(record->key, op->buf, op->value_len);
	if (outcome == LINEAR_DONE && record->key < HOT_KEYS) {
		client.seen[record->key].value = record->value;
		client.seen[record->key].version = op->version;
	}
	if (outcome == LINEAR_DONE && record->kind != LINEAR_GET) {
		history->writes++;
		history->writer = client.number;
	}
	atomic_signal_fence(memory_order_seq_cst); /* it may be killed between any two stores */
	record->outcome = outcome;
}

static int run_one(enum linear_kind kind, uint32_t key)
{
	struct pmkv_op op = plan(calls, kind, key);

	pmkv_cluster_run(client.pool, &op, 1, 0);
	conclude(calls->record, &op, false);
	return op.result;
}

static int run_some(bool writes)
{
	static const enum linear_kind kinds[] = { LINEAR_ERASE, LINEAR_PUT, LINEAR_PUT,
						  LINEAR_CAS,	LINEAR_CAS, LINEAR_GET };
	unsigned count = rng_one_in(&client.rng, 2) ? BATCH_OPS : 1;
	bool atomic = writes && count > 1 && rng_one_in(&client.rng, 3);
	uint32_t key = rng_below(&client.rng, HOT_KEYS);
	struct pmkv_op ops[BATCH_OPS];
	int rc;

	key -= atomic ? key % BATCH_OPS : 0;
	for (unsigned i = 0; i < count; i++)
		ops[i] = plan(&calls[i],
			      writes ? kinds[rng_below(&client.rng, ARRAY_SIZE(kinds) - atomic)]
				     : LINEAR_GET,
			      (key + i) % HOT_KEYS);
	rc = pmkv_cluster_run(client.pool, ops, count, atomic ? PMKV_ATOMIC : 0);
	for (unsigned i = 0; i < count; i++)
		conclude(calls[i].record, &ops[i], atomic);
	return rc;
}

/* An invocation that was lost would have its count given again. */
static int add(void)
{
	uint64_t count;
	int rc;

	history->adds++;
	rc = tally_add(client.pool, TALLY_KEY, &count);
	history->adds -= rc == -EBUSY;
	if (rc && rc != -EBUSY && !is_unknown(rc))
		die("an invocation failed", rc);
	if (!rc && (count >= TALLY_MAX || atomic_exchange(&history->counted[count], true)))
		die("a count was given twice", -EBADMSG);
	return rc;
}

/* The old handle stays if etcd is out of reach. */
static void reopen(void)
{
	unsigned flags = client.number < WRITERS ? PMKV_TAKE_OVER | PMKV_ON_DEMAND : PMKV_RDONLY;
	struct pmkv_cluster_pool *pool;

	rig.cluster = rig.cluster ?: cluster_connect(TIMEOUT_SILENCES * rig.silence_ms);
	if (!rig.cluster || pmkv_cluster_pool_open(rig.cluster, POOL, flags, &pool))
		return;
	pmkv_cluster_pool_close(client.pool);
	client.pool = pool;
	client.deposed_ns = 0;
}

static void step(void)
{
	bool writes = client.number < WRITERS && !client.deposed_ns;
	uint32_t choice = writes ? rng_below(&client.rng, 8) : UINT32_MAX;
	int rc;

	if (choice == 0)
		rc = add();
	else if (choice == 1)
		rc = run_one(LINEAR_PUT, HOT_KEYS + history->ledger++);
	else
		rc = run_some(writes);
	if (rc == -EBUSY) {
		history->deposed++;
		client.deposed_writes = history->writes;
		client.deposed_ns = monotonic_ns() + rng_below(&client.rng, 2000) * NS_PER_MS;
	}
}

/* Where an epoch takes longer than a turn, the writers would do nothing but depose each other. */
static bool turn_has_come(void)
{
	bool other_had_one = history->writes >= client.deposed_writes + TURN_WRITES;
	uint64_t grace_ns = other_had_one ? 0 : NS_PER_MS * TIMEOUT_SILENCES * rig.silence_ms;

	return client.deposed_ns && monotonic_ns() > client.deposed_ns + grace_ns;
}

void client_main(uint32_t number, uint64_t seed)
{
	client = (struct client){ .number = number, .rng.seed = seed };
	rig.cluster = NULL;
	for (;;) {
		if (!client.pool || turn_has_come())
			reopen();
		if (client.pool)
			step();
		/* Bursts, so that reads meet writes in flight while the machine stays mostly idle.
		 */
		if (monotonic_ns() / NS_PER_MS % 20 > 2)
			usleep(1000 * (20 - monotonic_ns() / NS_PER_MS % 20));
	}
}

void history_finish(struct pmkv_cluster_pool *pool)
{
	client = (struct client){ .number = CLIENTS, .pool = pool };
	for (uint32_t key = 0; key < HOT_KEYS + history->ledger; key++) {
		run_one(LINEAR_GET, key);
		assert_int_equal(calls->record->outcome, LINEAR_DONE);
	}
}
