// SPDX-License-Identifier: BSD-3-Clause
/* The rows of the CDP index. Each reading has a new pool, whose quanta are already ageing out. */
#include "cdp.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "rows.h"

#define POOL_NAME      "cdp"
#define QUANTUM	       65536U /* records, with the default number of keys */
#define WARM_QUANTA    (CDP_KEPT + 4)
#define FLAT_QUANTA    20U /* in each of the three parts of a run for memory */
#define CHECKED_BLOCKS 256U
#define QUERIES_A_S    10U /* beside a writer */

static int failed(const struct ledger *ledger, int rc)
{
	return complain("the CDP index fails: %s (%s)", strerror(-rc), pmkv_errmsg(ledger->conn));
}

/* Writing */

static int launch(struct ledger *ledger, struct flight **idle, size_t count)
{
	struct pmkv_op *ops[CDP_DEPTH_MAX * CDP_OPS_MAX];
	size_t ready = 0;

	for (size_t i = 0; i < count; i++) {
		int rc = ledger->keeper->prepare(ledger, idle[i]);

		if (rc)
			return rc;
		for (unsigned n = 0; n < idle[i]->pending; n++) {
			idle[i]->ops[n].tag = (uintptr_t)idle[i];
			ops[ready++] = &idle[i]->ops[n];
		}
	}
	return ready ? pmkv_submit(ledger->conn, ops, ready, 0) : 0;
}

/* Keeps @depth records in flight, half of them to a call, until either limit. */
static int write_records(struct ledger *ledger, size_t depth, uint64_t end, uint64_t deadline_ns)
{
	struct flight flights[CDP_DEPTH_MAX] = { 0 }, *idle[CDP_DEPTH_MAX];
	size_t group = howmany(depth, 2), count = depth, ended = 1;
	int rc = 0;

	for (size_t i = 0; i < depth; i++)
		idle[i] = &flights[i];
	for (unsigned turn = 0; ended; turn++) {
		struct pmkv_op *ops[CDP_DEPTH_MAX];
		int polled;

		if (turn % 16 == 0 && (interrupted || now_ns() > deadline_ns))
			end = ledger->count;
		rc = rc ?: launch(ledger, idle, MIN(count, end - ledger->count));
		polled = pmkv_poll(ledger->conn, ops, group, -1, &ended);
		if (polled)
			return failed(ledger, polled);
		count = 0;
		for (size_t i = 0; i < ended; i++) {
			struct flight *flight = (struct flight *)(uintptr_t)ops[i]->tag;
			int result = ledger->keeper->finish(ops[i]);

			rc = rc ?: result;
			if (!--flight->pending)
				idle[count++] = flight;
		}
	}
	return rc ? failed(ledger, rc) : -!!interrupted;
}

static int load(struct ledger *ledger, uint64_t quanta)
{
	uint64_t end = roundup(ledger->count + quanta * ledger->quantum, CDP_DEPTH_MAX);

	if (!ledger->keeper->load)
		return write_records(ledger, CDP_DEPTH_MAX, end, UINT64_MAX);
	while (ledger->count < end && !interrupted) {
		int rc = ledger->keeper->load(ledger, MIN(end - ledger->count, CDP_DEPTH_MAX));

		if (rc)
			return failed(ledger, rc);
	}
	return -!!interrupted;
}

/* Asking */

struct answer {
	uint64_t first;
	uint64_t addresses[CHECKED_BLOCKS];
};

static int note_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct answer *answer = arg;

	for (uint64_t i = block - answer->first; i < CHECKED_BLOCKS && count--; i++)
		answer->addresses[i] = address++;
	return 0;
}

/* Compares the start of an answer with the workload itself. */
static int check(const struct ledger *ledger, uint64_t count, const struct answer *answer)
{
	bool known[CHECKED_BLOCKS] = { 0 };
	size_t unknown = CHECKED_BLOCKS;

	while (unknown && count) {
		struct pmkv_cdp_write write = cdp_write(ledger, --count);

		for (uint64_t block = MAX(write.block, answer->first);
		     block < MIN(write.block + write.count, answer->first + CHECKED_BLOCKS);
		     block++) {
			uint64_t i = block - answer->first;

			if (!known[i] &&
			    answer->addresses[i] != write.address + block - write.block)
				return complain("the CDP index is wrong about block %" PRIu64,
						block);
			unknown -= !known[i];
			known[i] = true;
		}
	}
	return 0;
}

/* Asks for a tenth of the blocks, at a random retained instant if it can. Adds to *@spent_ns. */
static int ask(struct ledger *ledger, uint64_t number, bool checked, uint64_t *spent_ns)
{
	uint64_t bits = pattern_scramble(~number, WORD_BYTES), blocks = ledger->blocks / 10;
	uint64_t back = ledger->timed ? (bits >> 32) % (CDP_KEPT * ledger->quantum) : 0;
	/* A load's batch is one instant. */
	uint64_t count = ledger->count - back + back % CDP_DEPTH_MAX;
	struct answer answer = { .first = (bits & UINT32_MAX) % (ledger->blocks - blocks) };
	uint64_t began_ns = now_ns();
	int rc = ledger->keeper->query(ledger, count, answer.first, blocks, note_run, &answer);

	*spent_ns += now_ns() - began_ns;
	if (rc)
		return failed(ledger, rc);
	return checked ? check(ledger, count, &answer) : 0;
}

/* Readings */

static const struct stage with_plugin = { &pmkv_subject, .plugin = "cdp", .scale = 0.01 },
			  with_keys = { &pmkv_subject, .scale = 0.01 },
			  with_passthru = { &pmkv_subject, .invokes = true, .scale = 0.01 };

static struct ledger ledger_for(const struct fixture *fixture, const char *name, bool for_queries)
{
	const struct pmkv_state *state = fixture->state;
	uint64_t keys = fixture->options->keys;

	return (struct ledger){
		.keeper = fixture->stage->plugin ? &plugin_keeper : &plain_keeper,
		.conn = state->clients->store.conn,
		.name = name,
		.blocks = keys,
		.quantum = (for_queries ? 2 : 1) * QUANTUM * keys / DEFAULT_KEYS,
		.timed = for_queries,
	};
}

/* ledger_close() is due whatever the result. The first makes a pool with room for @quanta. */
static int ledger_open(struct ledger *ledger, uint64_t quanta)
{
	uint64_t bytes = 8 * MIB + quanta * ledger->quantum * ledger->keeper->pool_bytes_a_record;
	int rc = pmkv_pool_create(ledger->conn, POOL_NAME, bytes, 0, NULL, &ledger->pool)
			 ?: ledger->keeper->open(ledger);

	return rc ? failed(ledger, rc) : load(ledger, WARM_QUANTA);
}

static void ledger_close(struct ledger *ledger)
{
	if (ledger->keeper->close)
		ledger->keeper->close(ledger);
	pmkv_pool_close(ledger->pool);
}

/* Checks the index, and deletes its pool. */
static int ledger_end(struct ledger *ledger, int result)
{
	int rc;

	result = result ?: ask(ledger, 0, true, &(uint64_t){ 0 });
	ledger_close(ledger);
	rc = result ? 0 : pmkv_pool_delete(ledger->conn, POOL_NAME);
	return rc ? failed(ledger, rc) : result;
}

static int time_updates(struct ledger *ledger, struct fixture *fixture, const struct probe *probe,
			double figures[FIGURES])
{
	uint64_t began_ns = now_ns(), deadline_ns = began_ns + probe_time_ns(fixture, probe);
	uint64_t before = ledger->count;
	int rc = 0;

	if (!probe->job.batched)
		rc = write_records(ledger, probe->job.depth, UINT64_MAX, deadline_ns);
	while (!rc && probe->job.batched && (ledger->count == before || now_ns() < deadline_ns))
		rc = load(ledger, 1);
	figures_from_rate(fixture,
			  (double)(ledger->count - before) * NS_PER_S /
				  (double)(now_ns() - began_ns),
			  figures);
	return rc;
}

static int measure_updates(struct fixture *fixture, const struct probe *probe,
			   double figures[FIGURES])
{
	struct ledger ledger = ledger_for(fixture, "volume", false);

	return ledger_end(&ledger, ledger_open(&ledger, WARM_QUANTA)
					   ?: time_updates(&ledger, fixture, probe, figures));
}

static int measure_queries(struct fixture *fixture, const struct probe *probe,
			   double figures[FIGURES])
{
	struct ledger ledger = ledger_for(fixture, "volume", true);
	uint64_t count = 0, spent_ns = 0;
	int rc = ledger_open(&ledger, WARM_QUANTA);

	while (!rc && !interrupted && spent_ns < probe_time_ns(fixture, probe)) {
		rc = ask(&ledger, count, count < 4, &spent_ns);
		count++;
	}
	figures_from_rate(fixture, (double)count * NS_PER_S / (double)spent_ns, figures);
	return ledger_end(&ledger, rc);
}

struct asker {
	struct ledger ledger;
	atomic_bool stop;
	int rc;
};

static void *ask_now_and_then(void *arg)
{
	struct asker *asker = arg;

	for (uint64_t number = 0; !asker->rc && !asker->stop; number++) {
		asker->rc = ask(&asker->ledger, number, false, &(uint64_t){ 0 });
		nanosleep(&(struct timespec){ .tv_nsec = NS_PER_S / QUERIES_A_S }, NULL);
	}
	return NULL;
}

/* A second client asks about another volume in the same pool. */
static int measure_beside_queries(struct fixture *fixture, const struct probe *probe,
				  double figures[FIGURES])
{
	const struct pmkv_state *state = fixture->state;
	struct ledger ledger = ledger_for(fixture, "volume", false);
	struct asker asker = { .ledger = ledger_for(fixture, "asked", true) };
	pthread_t thread;
	int rc;

	if (pmkv_connect(state->uri, NULL, &asker.ledger.conn))
		return complain("%s", pmkv_errmsg(NULL));
	rc = ledger_open(&asker.ledger, 3 * WARM_QUANTA / 2) ?: ledger_open(&ledger, 0);
	if (!rc && pthread_create(&thread, NULL, ask_now_and_then, &asker))
		rc = complain("cannot start a thread");
	if (!rc) {
		rc = time_updates(&ledger, fixture, probe, figures);
		asker.stop = true;
		pthread_join(thread, NULL);
	}
	ledger_close(&asker.ledger);
	pmkv_disconnect(asker.ledger.conn);
	return ledger_end(&ledger, rc ?: asker.rc);
}

enum {
	BYTES_EARLY,
	BYTES_MIDDLE,
	BYTES_LATE
};

/* The pool's bytes, as a mean over the quanta of each part of a run. The probe can cut it short. */
static int measure_memory(struct fixture *fixture, const struct probe *probe,
			  double figures[FIGURES])
{
	struct ledger ledger = ledger_for(fixture, "volume", false);
	uint64_t quanta = probe->job.ops ?: FLAT_QUANTA;
	int rc = ledger_open(&ledger, WARM_QUANTA);

	for (uint64_t i = 0; !rc && i < (BYTES_LATE + 1) * quanta; i++) {
		struct pmkv_pool_info info = { .size = sizeof(info) };

		rc = load(&ledger, 1);
		if (!rc && pmkv_pool_info(ledger.pool, &info))
			rc = failed(&ledger, -EIO);
		figures[i / quanta] += (double)info.used_bytes / (double)quanta;
	}
	return ledger_end(&ledger, rc);
}

struct copy {
	void *from;
	void *to;
	size_t len;
};

static int copy_quantum(void *arg)
{
	const struct copy *copy = arg;

	memcpy(copy->to, copy->from, copy->len);
	return 0;
}

static int measure_copy(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	size_t len = ledger_for(fixture, "", true).quantum * CDP_RECORD_BYTES;
	struct copy copy = { region_alloc(len), region_alloc(len), len };
	int rc = copy.from && copy.to ? measure_steps(fixture, probe, copy_quantum, &copy, figures)
				      : -1;

	region_free(copy.from, len);
	region_free(copy.to, len);
	return rc;
}

/* clang-format off */

#define LONG .stretch = 5, SLOW /* long enough to hold summaries */

static const struct probe
	update_32 = { &with_plugin, measure_updates, PUT(32), LONG },
	update_1 = { &with_plugin, measure_updates, PUT(1), LONG },
	query = { &with_plugin, measure_queries, .stretch = 2, SLOW },
	memory = { &with_plugin, measure_memory, .rounds_max = 2 };

static const struct row rows[] = {
	{ "cdp-update-32", "CDP updates of one record, 32 in flight",
	  RATES(&update_32, PMKV(with_passthru, SAME_KEY(32), LONG)), "passthru", AT_LEAST(0.6) },
	{ "cdp-update-1", "The same, one at a time",
	  RATES(&update_1, PMKV(with_passthru, SAME_KEY(1), LONG)), "passthru", AT_LEAST(0.6) },
	{ "cdp-batch", "Records, 256 to an update",
	  ONE(UNIT_PER_S, PROBE(with_plugin, measure_updates, .job.batched = true, SLOW), OPS_PER_S) },
	{ "cdp-disturbed", "Updates one at a time, while another client makes 10 queries a second",
	  RATES(PROBE(with_plugin, measure_beside_queries, PUT(1), LONG), &update_1), "alone" },
	{ "cdp-query", "A query of a tenth of the blocks, against a copy of its 8 MiB quantum",
	  TIMES(&query, PROBE(with_plugin, measure_copy, SLOW)), "memcpy", AT_MOST(10) },
	{ "cdp-memory", "The pool's bytes over quanta 55 to 74, against 15 to 34",
	  TWO(UNIT_BYTES, &memory, BYTES_LATE, &memory, BYTES_EARLY), "earlier", AT_MOST(1.05) },
	{ "cdp-keys-memory", "The same, against a client that keeps the index in plain keys",
	  TWO(UNIT_BYTES, &memory, BYTES_LATE,
	      PROBE(with_keys, measure_memory, .job.ops = 1, .rounds_max = 2), BYTES_LATE), "keys" },
	{ "cdp-keys-32", "Updates, 32 in flight, against that client",
	  RATES(&update_32, PROBE(with_keys, measure_updates, PUT(32), LONG)), "keys" },
	{ "cdp-keys-1", "The same, one at a time",
	  RATES(&update_1, PROBE(with_keys, measure_updates, PUT(1), LONG)), "keys" },
	{ "cdp-keys-query", "A query, against that client's of the copy in its own memory",
	  TIMES(&query, PROBE(with_keys, measure_queries, SLOW)), "keys" },
};

/* clang-format on */

const struct topic cdp_topic = { rows, ARRAY_SIZE(rows) };
