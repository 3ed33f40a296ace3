// SPDX-License-Identifier: BSD-3-Clause
/* Drives a pool through the phases, checking every result. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "pattern.h"
#include "workload.h"

/* The operations in flight move in groups, so that the client and the shard work at once. */
#define GROUPS 2

const struct phase phases[PHASES] = {
	[PHASE_PUT] = { "put", PMKV_OP_PUT, 1 },
	[PHASE_OVERWRITE] = { "overwrite", PMKV_OP_PUT, 2 },
	[PHASE_GET] = { "get", PMKV_OP_GET, 2 },
};

/* One operation in flight, with its buffers. The operation's tag is the slot's index. */
struct slot {
	struct pmkv_op op;
	uint64_t started_ns;
	uint64_t *key;
	uint64_t *value;
};

struct workload {
	struct bench_pool pool;
	struct options options;
	uint64_t random;
	uint64_t *order; /* the first word of every key */
	struct slot *slots;
	uint64_t *buffers;

	const struct phase *phase;
	struct phase_result *result;
	size_t started; /* operations of this phase */
};

static uint64_t value_word(const struct workload *work, uint64_t key_word)
{
	return key_word * PATTERN_STEP + work->phase->generation;
}

static inline void start(struct workload *work, struct slot *slot, uint64_t now_ns)
{
	uint64_t key_word = work->order[work->started++];

	slot->started_ns = now_ns;
	pattern_fill(slot->key, work->options.key_size, key_word);
	if (slot->op.opcode == PMKV_OP_PUT)
		pattern_fill(slot->value, work->options.value_size, value_word(work, key_word));
	else
		slot->op.value_len = 0;
}

static inline int finish(struct workload *work, const struct slot *slot, uint64_t now_ns)
{
	const struct pmkv_op *op = &slot->op;

	if (op->result)
		return complain("%s failed: %s (%s)", work->phase->name, strerror(-op->result),
				pmkv_errmsg(work->pool.conn));
	if (op->opcode == PMKV_OP_GET &&
	    (op->value_len != work->options.value_size ||
	     !pattern_matches(slot->value, op->value_len, value_word(work, slot->key[0]))))
		return complain("%s returned a wrong value, after %" PRIu64 " right ones",
				work->phase->name, work->result->ops);

	histogram_add(&work->result->latency, now_ns - slot->started_ns);
	work->result->ops++;
	return 0;
}

static int drive_one_at_a_time(struct workload *work, uint64_t now_ns)
{
	struct slot *slot = work->slots;
	struct pmkv_op *op = &slot->op;

	while (work->started < work->options.keys && !interrupted) {
		start(work, slot, now_ns);
		if (op->opcode == PMKV_OP_PUT)
			op->result = pmkv_put(op->pool, op->key, op->key_len, op->value,
					      op->value_len, 0);
		else
			op->result = pmkv_get_into(op->pool, op->key, op->key_len, op->buf,
						   op->buf_len, &op->value_len);
		now_ns = clock_ns(CLOCK_MONOTONIC);
		if (finish(work, slot, now_ns))
			return -1;
	}
	return 0;
}

/* Gives idle operations the next keys, while any are left, and submits them. */
static int submit(struct workload *work, struct pmkv_op **ops, size_t count, uint64_t now_ns)
{
	size_t ready = 0;

	while (ready < count && work->started < work->options.keys)
		start(work, &work->slots[ops[ready++]->tag], now_ns);
	if (ready && pmkv_submit(work->pool.conn, ops, ready, 0))
		return complain("%s failed: %s", work->phase->name, pmkv_errmsg(work->pool.conn));
	return 0;
}

static int drive_in_groups(struct workload *work, uint64_t now_ns)
{
	struct pmkv_op *ops[PMKV_INFLIGHT_OPS_MAX];
	size_t depth = work->options.depth, group = howmany(depth, GROUPS), count;

	for (size_t i = 0; i < depth; i++)
		ops[i] = &work->slots[i].op;
	for (size_t first = 0; first < depth; first += group)
		if (submit(work, ops + first, MIN(group, depth - first), now_ns))
			return -1;

	while (work->result->ops < work->options.keys && !interrupted) {
		if (pmkv_poll(work->pool.conn, ops, group, -1, &count))
			return complain("%s failed: %s", work->phase->name,
					pmkv_errmsg(work->pool.conn));
		now_ns = clock_ns(CLOCK_MONOTONIC);
		for (size_t i = 0; i < count; i++)
			if (finish(work, &work->slots[ops[i]->tag], now_ns))
				return -1;
		if (submit(work, ops, count, now_ns))
			return -1;
	}
	return 0;
}

/* After a failure, takes back from the library the slots that are about to be freed. */
static void drain(struct workload *work)
{
	struct pmkv_op *op;
	size_t count = 1;

	while (count && !pmkv_poll(work->pool.conn, &op, 1, -1, &count))
		continue;
}

static void shuffle(struct workload *work)
{
	for (size_t left = work->options.keys; left > 1; left--) {
		size_t pick = pattern_scramble(work->random++, WORD_BYTES) % left;
		uint64_t picked = work->order[pick];

		work->order[pick] = work->order[left - 1];
		work->order[left - 1] = picked;
	}
}

static void prepare_slots(struct workload *work)
{
	const struct options *options = &work->options;
	uint64_t *buffer = work->buffers;

	for (size_t i = 0; i < options->depth; i++) {
		struct slot *slot = &work->slots[i];

		slot->key = buffer;
		slot->value = slot->key + pattern_words(options->key_size);
		buffer = slot->value + pattern_words(options->value_size);
		slot->op = (struct pmkv_op){
			.size = sizeof(slot->op),
			.opcode = work->phase->opcode,
			.pool = work->pool.handle,
			.key = slot->key,
			.key_len = options->key_size,
			.tag = i,
		};
		if (slot->op.opcode == PMKV_OP_PUT) {
			slot->op.value = slot->value;
			slot->op.value_len = options->value_size;
		} else {
			slot->op.buf = slot->value;
			slot->op.buf_len = options->value_size;
		}
	}
}

static int run_phase(struct workload *work, const struct phase *phase, struct phase_result *result)
{
	uint64_t began_ns, count;
	int rc;

	memset(result, 0, sizeof(*result));
	work->phase = phase;
	work->result = result;
	work->started = 0;
	shuffle(work);
	prepare_slots(work);

	began_ns = clock_ns(CLOCK_MONOTONIC);
	rc = work->options.depth == 1 ? drive_one_at_a_time(work, began_ns)
				      : drive_in_groups(work, began_ns);
	result->elapsed_ns = clock_ns(CLOCK_MONOTONIC) - began_ns;
	if (rc || interrupted) {
		drain(work);
		return -1;
	}

	if (pmkv_count(work->pool.handle, &count))
		return complain("cannot count the keys: %s", pmkv_errmsg(work->pool.conn));
	if (count != work->options.keys)
		return complain("after %s, the pool has %" PRIu64 " keys and should have %zu",
				phase->name, count, work->options.keys);
	return 0;
}

static int run_phases(struct workload *work, struct phase_result results[PHASES])
{
	arc4random_buf(&work->random, sizeof(work->random));
	for (size_t i = 0; i < work->options.keys; i++)
		work->order[i] = pattern_scramble(work->random++, work->options.key_size);

	for (int i = 0; i < PHASES; i++)
		if (run_phase(work, &phases[i], &results[i]))
			return -1;
	return 0;
}

int workload_run(const struct bench_pool *pool, const struct options *options,
		 struct phase_result results[PHASES])
{
	size_t slot_words = pattern_words(options->key_size) + pattern_words(options->value_size);
	struct workload work = {
		.pool = *pool,
		.options = *options,
		.order = calloc(options->keys, sizeof(*work.order)),
		.slots = calloc(options->depth, sizeof(*work.slots)),
		.buffers = calloc(options->depth * slot_words, WORD_BYTES),
	};
	int rc;

	if (work.order && work.slots && work.buffers)
		rc = run_phases(&work, results);
	else
		rc = complain("out of memory; lower --keys, --value-size or --depth");
	free(work.buffers);
	free(work.slots);
	free(work.order);
	return rc;
}
