// SPDX-License-Identifier: BSD-3-Clause
/* The timed loop, which checks every result. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"
#include "workload.h"

/* The operations in flight move in groups, so that the client and the shard work at once. */
#define GROUPS 2

#define INLINE inline __attribute__((always_inline))

#define OPS_PER_CLOCK 32 /* when no latency is wanted */
#define AUDIT_KEYS    64
#define LINE_BYTES    64
#define PAGE_BYTES    4096

#define RESPONSES_WORDS 3 /* passthru's answer takes two */

/* What goes with one operation in flight. The operation's tag is the slot's index. */
struct slot {
	uint64_t started_ns;
	uint64_t value_word;
	uint64_t *key;
	uint64_t *source; /* of a put */
	uint64_t *sink;	  /* of a get */
	uint64_t responses[RESPONSES_WORDS];
};

/* A job in progress. */
struct drive {
	struct workload *work;
	struct job job;
	struct histogram *latency;
	struct pmkv_op *ops;
	uint64_t limit; /* of started */
	uint64_t started;
	uint64_t ended;
	uint64_t clocked; /* started, at the last reading of the clock */
	uint64_t now_ns;
	uint64_t random;
};

static INLINE size_t next_number(struct workload *work, enum order order)
{
	struct draws *draws;
	size_t number;

	if (order == ORDER_NEW)
		return work->stored++;
	draws = &work->draws[order];
	number = draws->numbers[draws->next];
	__builtin_prefetch(&work->generations[draws->numbers[draws->next + DRAWS_AHEAD]]);
	if (++draws->next == draws->count)
		draws->next = 0;
	return number;
}

/* A connection's operations take effect in order, so a get's value is known at its start. */
static INLINE void start_sized(struct drive *drive, struct pmkv_op *op, size_t key_size,
			       size_t value_size)
{
	struct workload *work = drive->work;
	struct slot *slot = &work->slots[op->tag];
	size_t number = next_number(work, drive->job.order);
	uint64_t key_word = pattern_scramble(work->seed + number, key_size);
	bool get;

	drive->random = drive->random * PATTERN_STEP + 1;
	get = (drive->random >> 32) * 100 >> 32 < drive->job.get_percent;
	drive->started++;
	slot->started_ns = drive->now_ns;
	pattern_fill(slot->key, key_size, key_word);

	if (get) {
		slot->value_word = key_word * PATTERN_STEP + work->generations[number];
		slot->sink[0] = ~slot->value_word; /* an untouched buffer must not pass */
	} else {
		pattern_stamp(slot->source, value_size,
			      key_word * PATTERN_STEP + ++work->generations[number]);
	}
	op->opcode = get ? PMKV_OP_GET : PMKV_OP_PUT;
	op->value = get ? NULL : slot->source;
	op->value_len = get ? 0 : value_size;
	op->buf = get ? slot->sink : NULL;
	op->buf_len = get ? value_size : 0;
}

static void start_call(struct drive *drive, struct pmkv_op *op)
{
	struct workload *work = drive->work;
	struct slot *slot = &work->slots[op->tag];
	size_t number = drive->job.calls == CALLS_KEY_SET ? next_number(work, ORDER_UNIFORM) : 0;

	drive->started++;
	slot->started_ns = drive->now_ns;
	slot->value_word = drive->random = drive->random * PATTERN_STEP + 1;
	pattern_fill(slot->key, op->key_len, pattern_scramble(work->seed + number, op->key_len));
	op->opcode = PMKV_OP_INVOKE;
	op->request = &slot->value_word;
	op->request_len = sizeof(slot->value_word);
	op->buf = slot->responses;
	op->buf_len = sizeof(slot->responses);
}

static bool echoed(const struct pmkv_op *op)
{
	struct pmkv_response response = { .size = sizeof(response) };

	return !pmkv_response_next(op->buf, op->responses_len, &response) &&
	       response.len == op->request_len && !memcmp(response.data, op->request, WORD_BYTES);
}

/* With the usual sizes as constants, the patterns' loops become a few instructions. */
static INLINE void start(struct drive *drive, struct pmkv_op *op)
{
	const struct shape *shape = &drive->work->shape;

	if (drive->job.calls)
		start_call(drive, op);
	else if (shape->key_size == DEFAULT_KEY_BYTES && shape->value_size == DEFAULT_VALUE_BYTES)
		start_sized(drive, op, DEFAULT_KEY_BYTES, DEFAULT_VALUE_BYTES);
	else
		start_sized(drive, op, shape->key_size, shape->value_size);
}

static INLINE bool matches(const void *value, size_t len, uint64_t word)
{
	if (len == DEFAULT_VALUE_BYTES)
		return pattern_matches(value, DEFAULT_VALUE_BYTES, word);
	return pattern_matches(value, len, word);
}

static int failed(const struct drive *drive, const char *what, int result)
{
	struct store *store = drive->work->store;

	return complain("%s failed: %s", what, store->explain(store, result));
}

static INLINE int finish(struct drive *drive, const struct pmkv_op *op, const void *value)
{
	const struct slot *slot = &drive->work->slots[op->tag];
	bool get = op->opcode == PMKV_OP_GET;

	if (op->result)
		return failed(drive,
			      drive->job.calls ? "an invocation"
			      : get	       ? "a get"
					       : "a put",
			      op->result);
	if (drive->job.calls && !echoed(op))
		return complain(
			"an invocation was not echoed; the store's plugin must be passthru");
	if (get && (op->value_len != drive->work->shape.value_size ||
		    !matches(value, op->value_len, slot->value_word)))
		return complain("a get returned a wrong value, after %" PRIu64 " right answers",
				drive->ended);
	if (drive->latency)
		histogram_add(drive->latency, drive->now_ns - slot->started_ns);
	drive->ended++;
	return 0;
}

static INLINE void tick(struct drive *drive)
{
	const struct job *job = &drive->job;

	if (!drive->latency && drive->started - drive->clocked < OPS_PER_CLOCK)
		return;
	drive->clocked = drive->started;
	drive->now_ns = now_ns();
	if (drive->now_ns >= job->deadline_ns || interrupted || (job->stop && *job->stop))
		drive->limit = drive->started;
}

static int drive_one_at_a_time(struct drive *drive)
{
	struct store *store = drive->work->store;
	struct pmkv_op *op = drive->ops;

	while (drive->started < drive->limit) {
		const void *value;

		start(drive, op);
		value = store->call(store, op);
		tick(drive);
		if (finish(drive, op, value))
			return -1;
	}
	return 0;
}

static int drive_in_batches(struct drive *drive)
{
	while (drive->started < drive->limit) {
		size_t count = MIN(drive->job.depth, drive->limit - drive->started);
		int rc;

		for (size_t i = 0; i < count; i++)
			start(drive, &drive->ops[i]);
		rc = pmkv_run(drive->work->store->conn, drive->ops, count, 0);
		if (rc)
			return failed(drive, "a batch", rc);
		tick(drive);
		for (size_t i = 0; i < count; i++)
			if (finish(drive, &drive->ops[i], drive->ops[i].buf))
				return -1;
	}
	return 0;
}

/* Gives idle operations the next keys, while the job lasts, and submits them. */
static int submit(struct drive *drive, struct pmkv_op **ops, size_t count)
{
	size_t ready = 0;
	int rc;

	while (ready < count && drive->started < drive->limit)
		start(drive, ops[ready++]);
	rc = ready ? pmkv_submit(drive->work->store->conn, ops, ready, 0) : 0;
	return rc ? failed(drive, "a submission", rc) : 0;
}

static int drive_in_groups(struct drive *drive)
{
	struct pmkv_op *ops[PMKV_INFLIGHT_OPS_MAX];
	size_t depth = drive->job.depth, group = howmany(depth, GROUPS), count;

	for (size_t i = 0; i < depth; i++)
		ops[i] = &drive->ops[i];
	for (size_t first = 0; first < depth; first += group)
		if (submit(drive, ops + first, MIN(group, depth - first)))
			return -1;

	while (drive->ended < drive->started) {
		int rc = pmkv_poll(drive->work->store->conn, ops, group, -1, &count);

		if (rc)
			return failed(drive, "a poll", rc);
		tick(drive);
		for (size_t i = 0; i < count; i++)
			if (finish(drive, ops[i], ops[i]->buf))
				return -1;
		if (submit(drive, ops, count))
			return -1;
	}
	return 0;
}

/* After a failure, takes back from the library the operations that are about to be freed. */
static void drain(struct pmkv_conn *conn)
{
	struct pmkv_op *op;
	size_t count = 1;

	while (count && !pmkv_poll(conn, &op, 1, -1, &count))
		continue;
}

int workload_run(struct workload *work, const struct job *job, struct tally *tally)
{
	struct drive drive = {
		.work = work,
		.job = *job,
		.latency = tally->latency,
		.ops = calloc(job->depth, sizeof(*drive.ops)),
		.limit = job->ops ? job->ops : UINT64_MAX,
		.random = work->seed,
	};
	int rc;

	if (!drive.ops)
		return complain("out of memory");
	if (job->order == ORDER_NEW)
		drive.limit = MIN(drive.limit, work->shape.keys - work->stored);
	if (!job->deadline_ns)
		drive.job.deadline_ns = UINT64_MAX;
	for (size_t i = 0; i < job->depth; i++)
		drive.ops[i] = (struct pmkv_op){
			.size = sizeof(*drive.ops),
			.pool = work->store->pool,
			.key = work->slots[i].key,
			.key_len = work->shape.key_size,
			.tag = i,
		};

	tally->began_ns = drive.now_ns = now_ns();
	if (job->depth == 1)
		rc = drive_one_at_a_time(&drive);
	else
		rc = job->batched ? drive_in_batches(&drive) : drive_in_groups(&drive);
	tally->ended_ns = now_ns();
	tally->ops = drive.ended;

	if (rc && job->depth > 1)
		drain(work->store->conn);
	free(drive.ops);
	return interrupted ? -1 : rc;
}

int workload_audit(struct workload *work)
{
	const struct job job = { .get_percent = 100, .depth = 1, .ops = 1 };
	size_t len = work->shape.value_size;
	struct slot *slot = work->slots;
	struct tally tally = { 0 };

	for (size_t i = 0; i < MIN(work->shape.keys, AUDIT_KEYS); i++) {
		memset(slot->sink, 0, len);
		if (workload_run(work, &job, &tally))
			return -1;
		pattern_stamp(slot->source, len, slot->value_word);
		if (memcmp(slot->source, slot->sink, len))
			return complain("a get returned a value with wrong bytes in it");
	}
	return 0;
}

static int alloc_buffers(struct workload *work)
{
	struct pmkv_conn *conn = work->store->conn;

	if (!work->shape.direct) {
		work->buffers = region_alloc(work->buffer_bytes);
		return work->buffers ? 0 : -1;
	}
	if (pmkv_memory_alloc(conn, work->buffer_bytes, &work->buffers))
		return complain("cannot allocate memory for direct transfers: %s",
				pmkv_errmsg(conn));
	return 0;
}

static int make_slots(struct workload *work)
{
	const struct shape *shape = &work->shape;
	size_t align = shape->value_size < PAGE_BYTES ? WORD_BYTES : LINE_BYTES;
	size_t key_words = roundup(shape->key_size, align) / WORD_BYTES;
	size_t value_words = roundup(MAX(shape->value_size, 1), align) / WORD_BYTES;
	uint64_t *words;

	work->slots = calloc(shape->depth, sizeof(*work->slots));
	if (!work->slots)
		return complain("out of memory");
	work->buffer_bytes = shape->depth * (key_words + 2 * value_words) * WORD_BYTES;
	if (alloc_buffers(work))
		return -1;

	words = work->buffers;
	for (struct slot *slot = work->slots; slot < work->slots + shape->depth; slot++) {
		slot->source = words;
		slot->sink = slot->source + value_words;
		slot->key = slot->sink + value_words;
		words = slot->key + key_words;
		pattern_fill(slot->source, shape->value_size, 0);
	}
	return 0;
}

int workload_init(struct workload *work, struct store *store, const struct shape *shape,
		  uint64_t seed)
{
	*work = (struct workload){ .store = store, .shape = *shape, .seed = seed };
	work->generations = region_alloc(shape->keys);
	if (!work->generations || draws_uniform(&work->draws[ORDER_UNIFORM], shape->keys, seed) ||
	    (shape->zipfian && draws_zipfian(&work->draws[ORDER_ZIPFIAN], shape->keys, seed)))
		return -1;
	return make_slots(work);
}

void workload_free(struct workload *work)
{
	if (!work->shape.direct)
		region_free(work->buffers, work->buffer_bytes);
	else if (work->buffers)
		pmkv_memory_release(work->store->conn, work->buffers);
	free(work->slots);
	for (size_t i = 0; i < ARRAY_SIZE(work->draws); i++)
		draws_free(&work->draws[i]);
	region_free(work->generations, work->shape.keys);
}
