// SPDX-License-Identifier: BSD-3-Clause
/*
 * Clients race for a few keys, by every path that a value can take, while the daemon is
 * killed at random. What they saw must be linearizable.
 */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../client/suite.h"
#include "../crash/rng.h"
#include "linear.h"

#define CLIENTS	    6U
#define KEYS	    5U
#define BATCH_OPS   3U
#define HISTORY_OPS 400000U
#define LIFE_WRITES 200U  /* on average, between two deaths of the daemon */
#define FILLER_KEYS 1200U /* enough to split a segment */
#define VALUE_WORDS (LARGE_BYTES / 8)

struct target target;

/* Shared by all the processes. */
static struct history {
	atomic_uint count, writes;
	struct linear_op ops[HISTORY_OPS];
} * history;

static unsigned lives;

/* One client process. */
static struct racer {
	struct client client;
	struct rng rng;
	uint32_t number;
	uint64_t (*buffers)[VALUE_WORDS];
	struct {
		uint64_t value, version;
	} seen[KEYS];
} racer;

/* One is too long to lie in its bucket. */
static const char *const keys[KEYS] = { "a", "b", "c", "d",
					"e, whose name takes space of its own" };

static void die(const char *what, int rc)
{
	fprintf(stderr, "client %u: %s: %s (%s)\n", racer.number, what, strerror(-rc),
		pmkv_errmsg(racer.client.conn));
	_exit(1);
}

/* A value's number gives its length, and each of its words. */
static size_t words_of(uint64_t value)
{
	static const size_t words[] = { 1, 1, 2, 3, 9, 9, 100, 1000, 9000, VALUE_WORDS };

	return words[value % ARRAY_SIZE(words)];
}

static uint64_t value_in(const uint64_t *words, size_t len)
{
	if (len < sizeof(*words) || len != words_of(words[0]) * sizeof(*words))
		die("a value has the wrong length", -EBADMSG);
	for (size_t i = 0; i < len / sizeof(*words); i++)
		if (words[i] != words[0] + (i << 32))
			die("a value is torn", -EBADMSG);
	return words[0];
}

/* Even clients read through their mapping, and every third has memory that the shard shares. */
static int reconnect(void)
{
	static uint64_t plain[BATCH_OPS][VALUE_WORDS];
	struct pmkv_connect_opts opts = { .size = sizeof(opts),
					  .flags = racer.number % 2 ? PMKV_NO_MAP : 0 };

	client_close(racer.client);
	racer.client = (struct client){ 0 };
	racer.buffers = plain;
	if (pmkv_connect(rig.uri, &opts, &racer.client.conn) ||
	    pmkv_pool_open(racer.client.conn, POOL_NAME, 0, &racer.client.pool))
		return -ENOTCONN;
	if (racer.number % 3)
		return 0;
	return pmkv_memory_alloc(racer.client.conn, sizeof(plain), (void **)&racer.buffers);
}

static bool is_outage(int rc)
{
	return rc == -ECONNRESET || rc == -ESTALE;
}

static struct pmkv_op plan(struct linear_op *record, enum linear_kind kind, uint32_t key,
			   uint64_t *buffer)
{
	struct pmkv_op op = { .size = sizeof(op),
			      .pool = racer.client.pool,
			      .key = keys[key],
			      .key_len = strlen(keys[key]) };

	*record = (struct linear_op){ .key = key, .client = racer.number, .kind = kind };
	if (kind == LINEAR_GET) {
		op.opcode = PMKV_OP_GET;
		op.buf = buffer;
		op.buf_len = sizeof(*racer.buffers);
	} else if (kind == LINEAR_ERASE) {
		op.opcode = PMKV_OP_ERASE;
	} else {
		record->value = record - history->ops + 1;
		op.opcode = PMKV_OP_PUT;
		op.value = buffer;
		op.value_len = words_of(record->value) * sizeof(*buffer);
		for (size_t i = 0; i < words_of(record->value); i++)
			buffer[i] = record->value + (i << 32);
	}
	if (kind == LINEAR_CAS) {
		/* A version stands for the one value that had it, whichever daemon issued it. */
		record->expected = racer.seen[key].value;
		op.expected = racer.seen[key].version;
		op.flags = record->expected ? PMKV_IF_VERSION : PMKV_EXCL;
	}
	record->start_ns = monotonic_ns();
	record->outcome = LINEAR_UNKNOWN;
	return op;
}

static enum linear_outcome outcome_of(const struct linear_op *record, int rc, bool atomic)
{
	if (!rc || (rc == -ENOENT && record->kind == LINEAR_GET))
		return LINEAR_DONE;
	if (is_outage(rc))
		return LINEAR_UNKNOWN;
	if (rc == -ECANCELED && atomic)
		return LINEAR_VOID; /* it may have been another's condition that failed */
	if (record->kind < LINEAR_ERASE || (rc != -ENOENT && rc != -EEXIST && rc != -ECANCELED))
		die("an operation failed", rc);
	return LINEAR_REFUSED;
}

static void conclude(struct linear_op *record, const struct pmkv_op *op, bool atomic)
{
	enum linear_outcome outcome = outcome_of(record, op->result, atomic);

	record->end_ns = monotonic_ns();
	if (record->kind == LINEAR_GET && !op->result)
		record->value = value_in(op->buf, op->value_len);
	if (outcome == LINEAR_DONE) {
		racer.seen[record->key].value = record->value;
		racer.seen[record->key].version = op->version;
		history->writes += record->kind != LINEAR_GET;
	}
	/* The client may be killed between any two stores. */
	atomic_signal_fence(memory_order_seq_cst);
	record->outcome = outcome;
}

/* One call, with a different key for each operation. Returns false if the daemon has gone. */
static bool race(void)
{
	static const enum linear_kind kinds[] = {
		LINEAR_ERASE, LINEAR_PUT, LINEAR_PUT, LINEAR_CAS, LINEAR_CAS, LINEAR_CAS,
		LINEAR_GET,   LINEAR_GET, LINEAR_GET, LINEAR_GET, LINEAR_GET, LINEAR_GET
	};
	unsigned count = rng_one_in(&racer.rng, 4) ? BATCH_OPS : 1;
	unsigned first = atomic_fetch_add(&history->count, count),
		 key = rng_below(&racer.rng, KEYS);
	bool atomic = count > 1 && rng_one_in(&racer.rng, 2), alive = true;
	struct pmkv_op ops[BATCH_OPS];
	int rc;

	if (first + count > HISTORY_OPS)
		die("the history is full", -ENOSPC);
	for (unsigned i = 0; i < count; i++)
		ops[i] = plan(&history->ops[first + i],
			      kinds[rng_below(&racer.rng, ARRAY_SIZE(kinds) / (atomic ? 2 : 1))],
			      (key + i) % KEYS, racer.buffers[i]);
	rc = pmkv_run(racer.client.conn, ops, count, atomic ? PMKV_ATOMIC : 0);
	for (unsigned i = 0; i < count; i++) {
		/* A stale handle cancels the rest of its call, which says nothing of their keys. */
		if (rc == -ESTALE)
			ops[i].result = rc;
		conclude(&history->ops[first + i], &ops[i], atomic);
		alive &= !is_outage(ops[i].result);
	}
	return alive;
}

/* Fills the index and empties it again, so that the racers' keys move between segments. */
static bool stir(void)
{
	static struct pmkv_op ops[FILLER_KEYS];
	static uint32_t names[FILLER_KEYS];
	enum pmkv_opcode opcode = rng_one_in(&racer.rng, 2) ? PMKV_OP_PUT : PMKV_OP_ERASE;

	for (uint32_t i = 0; i < FILLER_KEYS; i++) {
		names[i] = i;
		ops[i] = (struct pmkv_op){ .size = sizeof(*ops),
					   .opcode = opcode,
					   .pool = racer.client.pool,
					   .key = &names[i],
					   .key_len = sizeof(*names) };
	}
	usleep(1000);
	return !is_outage(pmkv_run(racer.client.conn, ops, FILLER_KEYS, 0));
}

static pid_t start_client(uint32_t number, uint64_t seed)
{
	pid_t pid = fork_tethered();

	if (pid)
		return pid;
	signal(SIGSEGV, SIG_DFL); /* CMocka's handler would go on with the tests */
	racer = (struct racer){ .number = number, .rng.seed = seed };
	for (;;) {
		while (reconnect())
			usleep(1000);
		while (number ? race() : stir())
			continue;
	}
}

static void kill_client(pid_t pid)
{
	int status;

	kill(pid, SIGKILL);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, SIGKILL);
}

static void await_writes(unsigned count)
{
	unsigned goal = history->writes + count;

	assert_soon(history->writes >= goal);
}

/* A verdict is worth little unless the history has each kind of answer. */
static void assert_varied(void)
{
	unsigned tally[LINEAR_CAS + 1][LINEAR_REFUSED + 1] = { 0 }, unknown = 0;

	for (unsigned i = 0; i < history->count; i++)
		tally[history->ops[i].kind][history->ops[i].outcome]++;
	for (enum linear_kind kind = LINEAR_GET; kind <= LINEAR_CAS; kind++) {
		assert_true(tally[kind][LINEAR_DONE]);
		assert_true(kind < LINEAR_ERASE || tally[kind][LINEAR_REFUSED]);
		unknown += tally[kind][LINEAR_UNKNOWN];
	}
	assert_true(unknown);
	print_message("%u operations, %u of unknown outcome, and %u kills of the daemon\n",
		      history->count, unknown, lives);
}

static void histories_are_linearizable_through_kills(void **state)
{
	struct rng rng = { .seed = target.seed };
	pid_t clients[1 + CLIENTS];

	client_close((struct client){ rig.conn, rig.pool });
	rig.conn = NULL;
	rig.pool = NULL;
	for (uint32_t i = 0; i < ARRAY_SIZE(clients); i++)
		clients[i] = start_client(i, rng_next(&rng));
	for (unsigned life = 0; life < lives; life++) {
		uint32_t victim = rng_between(&rng, 1, CLIENTS);

		/* It sleeps through a restart, and wakes with the old daemon's mapping. */
		await_writes(rng_below(&rng, LIFE_WRITES));
		kill(clients[victim], SIGSTOP);
		daemon_kill();
		daemon_start();
		await_writes(LIFE_WRITES / 2);
		kill(clients[victim], SIGCONT);

		victim = rng_between(&rng, 1, CLIENTS);
		kill_client(clients[victim]);
		clients[victim] = start_client(victim, rng_next(&rng));
	}
	await_writes(LIFE_WRITES);
	for (uint32_t i = 0; i < ARRAY_SIZE(clients); i++)
		kill_client(clients[i]);
	assert_varied();
	assert_int_equal(linear_check(history->ops, history->count, stderr), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { TEST(histories_are_linearizable_through_kills) };

	if (argc != 7) {
		fprintf(stderr, "usage: %s PMKVD SHIM shm|tcp FOLDER KILLS SEED\n", argv[0]);
		return 2;
	}
	target = (struct target){ .pmkvd = argv[1],
				  .shim = argv[2],
				  .scheme = argv[3],
				  .host = "127.0.0.1",
				  .folder = argv[4],
				  .seed = strtol(argv[6], NULL, 10) };
	lives = strtoul(argv[5], NULL, 10);
	history = mmap(NULL, sizeof(*history), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	return history == MAP_FAILED || cmocka_run_group_tests(tests, NULL, NULL);
}
