// SPDX-License-Identifier: BSD-3-Clause
/* The writes that a machine is making when it crashes. */
#include <inttypes.h>
#include <string.h>

#include "machine.h"

#define BATCH_OPS_MAX	32U
#define ATOMIC_OPS_MAX	24U
#define SMALL_MAX_BYTES 4352U /* the largest that a slab holds */
#define BULKY_KEYS	3U    /* the first keys, which get the large values */
#define HOME_MASK	1023U /* the bits of a hash that choose a home */
#define CROWDED_HOMES	7U
#define PHASE_STEPS_MAX 400U /* a full pool may never reach its target */

/* The number of keys heads for a target, and then stays near it for some steps. */
struct phase {
	uint32_t target;
	uint32_t steps;
};

/* Operations that are applied as one, with their model's changes staged. */
struct request {
	struct machine *machine;
	size_t start; /* of its changes in the model */
	size_t count;
	struct store_op ops[ATOMIC_OPS_MAX + 1];
	void *values[ATOMIC_OPS_MAX + 1];
};

static void fill(struct rng *rng, uint8_t *data, size_t len)
{
	uint64_t word = rng_next(rng);

	for (size_t at = 0; at < len; at += sizeof(word)) {
		word = word * 6364136223846793005U + 1;
		memcpy(data + at, &word, MIN(sizeof(word), len - at));
	}
}

static struct store_key key_of(const struct machine *machine, uint32_t key)
{
	const struct model_key *name = &machine->round->keys[key];

	return store_key(machine->store, name->bytes, name->len);
}

/* When @crowded, a quarter of the keys share a few homes, which forces displacements. */
static void make_keys(struct machine *machine, bool crowded)
{
	static const uint32_t lens[] = { 8, 8, 8, 8, 8, 8, 8, 8, 11, 16, 24, MODEL_KEY_MAX_BYTES };

	for (uint32_t key = 0; key < MODEL_KEYS; key++) {
		struct model_key *name = &machine->round->keys[key];

		name->len = lens[rng_below(&machine->rng, ARRAY_SIZE(lens))];
		do {
			fill(&machine->rng, name->bytes, name->len);
			memcpy(name->bytes, &key, sizeof(key));
		} while (crowded && key % 4 == 0 &&
			 (key_of(machine, key).hash & HOME_MASK) >= CROWDED_HOMES);
	}
}

/* The next key from a random one that is, or is not, @present; any key if there is none. */
static uint32_t pick_key(struct machine *machine, bool present)
{
	uint32_t key = rng_below(&machine->rng, MODEL_KEYS);

	for (uint32_t i = 0; i < MODEL_KEYS && machine->model.states[key].present != present; i++)
		key = (key + 1) % MODEL_KEYS;
	return key;
}

static uint32_t pick_len(struct machine *machine)
{
	struct rng *rng = &machine->rng;
	uint32_t roll = rng_below(rng, 100);

	if (roll < 80)
		return rng_below(rng, 9);
	if (roll < 99)
		return machine->round->slab_lens[roll % 2];
	return machine->round->slab_lens[2];
}

static struct store_op *add_op(struct request *request, enum pmkv_opcode opcode, uint32_t key)
{
	struct store_op *op = &request->ops[request->count];

	*op = (struct store_op){ .opcode = opcode, .key = key_of(request->machine, key) };
	request->values[request->count++] = NULL;
	return op;
}

static void add_put(struct request *request, uint32_t key, uint32_t len)
{
	struct machine *machine = request->machine;
	struct store_op *op = add_op(request, PMKV_OP_PUT, key);
	uint8_t *value = must(malloc(len + 1));
	struct key_state state = { .len = len, .present = true };

	fill(&machine->rng, value, len);
	if (len > 2 * VALUE_MARK_BYTES)
		memcpy(value, VALUE_MARK, VALUE_MARK_BYTES);
	op->value = request->values[request->count - 1] = value;
	op->value_len = len;
	state.sum = hash64(value, len, 0);
	model_stage(&machine->model, key, state);
}

static void add_erase(struct request *request, uint32_t key)
{
	add_op(request, PMKV_OP_ERASE, key);
	model_stage(&request->machine->model, key, (struct key_state){ 0 });
}

static void add_swap(struct request *request, uint32_t key, uint32_t other)
{
	struct model *model = &request->machine->model;
	struct store_op *op = add_op(request, PMKV_OP_SWAP, key);
	struct key_state state = model->states[key];

	op->value = model->keys[other].bytes;
	op->value_len = model->keys[other].len;
	model_stage(model, key, model->states[other]);
	model_stage(model, other, state);
}

/* Adds an operation that tends to move the number of keys to @target. */
static void add_any(struct request *request, uint32_t target)
{
	struct machine *machine = request->machine;
	const struct model *model = &machine->model;
	struct rng *rng = &machine->rng;
	bool rising = model->count < target;
	uint32_t roll = rng_below(rng, 200);
	uint32_t erases = model->count > target + BATCH_OPS_MAX ? 160 : 40;
	uint32_t key = pick_key(machine, !rising || roll >= 140);
	uint32_t other = pick_key(machine, true);

	if (model->staged.count && rng_one_in(rng, 16))
		key = model->staged.at[rng_below(rng, model->staged.count)].key;
	if (model->states[key].present && key != other && roll == 199)
		add_swap(request, key, other);
	else if (model->states[key].present && roll < (rising ? 150 : erases))
		add_erase(request, key);
	else
		add_put(request, key, pick_len(machine));
}

static void begin(struct machine *machine, struct request *request)
{
	/* Now and then the clock passes the pool's ceiling on versions. */
	if (rng_one_in(&machine->rng, 200))
		simulated_ns += 20 * NS_PER_MS;
	simulated_ns += rng_below(&machine->rng, 4);
	request->machine = machine;
	request->start = model_begin(&machine->model);
	request->count = 0;
}

/* Learns the versions that a request was given, and counts what it did. */
static void record(struct request *request)
{
	struct machine *machine = request->machine;
	struct model *model = &machine->model;
	uint64_t issued = model->version_issued;

	for (size_t i = request->start; i < model->staged.count; i++) {
		struct change *change = &model->staged.at[i];
		struct key_state found = { .version = request->ops[0].version };

		machine_count(machine, change->after.present ? EVENT_OVERWRITE : EVENT_ERASE,
			      change->before.present);
		if (!change->after.present)
			continue;
		if (model->staged.count - request->start > 1 || request->count > 1) {
			if (model_read(model, machine->store, change->key, &found, &machine->err))
				machine_fail(machine, "%s", machine->err.text);
		}
		if (found.version <= issued)
			machine_fail(machine, "version %" PRIu64 " was issued after %" PRIu64,
				     found.version, issued);
		model_date(model, change, found.version);
	}
	for (size_t i = 0; i < request->count; i++) {
		const struct store_op *op = &request->ops[i];

		machine_count(machine, EVENT_SWAP, op->opcode == PMKV_OP_SWAP);
		machine_count(machine, EVENT_LARGE_VALUE, op->value_len > BLOCK_BYTES);
		machine_count(machine, EVENT_OVERSIZE_VALUE, op->value_len > JOURNAL_BYTES);
	}
}

/* Ends a request that gave @rc. A full pool grows if it can, and may refuse all but an erase. */
static void finish(struct request *request, int rc)
{
	struct machine *machine = request->machine;
	const struct store_op *last = &request->ops[request->count - 1];
	bool lone_erase = request->count == 1 && last->opcode == PMKV_OP_ERASE;

	if (rc != (last->flags & PMKV_IF_VERSION ? -ECANCELED : 0) && (rc != -ENOSPC || lone_erase))
		machine_fail(machine, "a write gives %d: %s", rc,
			     store_error(machine->store)->text);
	if (rc)
		model_withdraw(&machine->model, request->start);
	else
		record(request);
	for (size_t i = 0; i < request->count; i++)
		free(request->values[i]);
	if (rc == -ENOSPC)
		machine_grow(machine);
}

static int apply(struct request *request)
{
	struct machine *machine = request->machine;

	machine->activity = request->ops[0].opcode == PMKV_OP_SWAP ? APPLYING_ATOMIC : APPLYING;
	return patiently(machine->store, store_apply(machine->store, request->ops));
}

static void write_batch(struct machine *machine, uint32_t target)
{
	uint32_t count = rng_between(&machine->rng, 1, BATCH_OPS_MAX);

	while (count--) {
		struct request request;

		begin(machine, &request);
		add_any(&request, target);
		finish(&request, apply(&request));
	}
}

static void write_atomic(struct machine *machine, uint32_t target)
{
	struct store *store = machine->store;
	struct rng *rng = &machine->rng;
	uint32_t count = rng_between(rng, 2, rng_one_in(rng, 2) ? 4 : ATOMIC_OPS_MAX);
	struct request request;
	size_t failed;
	int rc;

	begin(machine, &request);
	while (request.count < count)
		add_any(&request, target);
	/* Some fail at their last operation, and nothing of them may ever be seen. */
	if (machine->model.count && rng_one_in(rng, 8)) {
		struct store_op *op = add_op(&request, PMKV_OP_STAT, pick_key(machine, true));

		op->flags = PMKV_IF_VERSION;
		op->expected = 1;
		model_withdraw(&machine->model, request.start);
	}
	machine->activity = APPLYING_ATOMIC;
	rc = patiently(store, store_apply_atomic(store, request.ops, request.count, &failed));
	machine_count(machine, EVENT_ATOMIC, !rc);
	finish(&request, rc);
}

/* Puts a value as a direct transfer does: reserve, fill, seal in slices, publish. */
static int apply_reserved(struct request *request)
{
	struct machine *machine = request->machine;
	struct store *store = machine->store;
	struct store_op *op = request->ops;
	struct store_extent extent;
	int rc;

	machine->activity = SEALING;
	rc = patiently(store, store_reserve(store, op->value_len, &extent));
	if (rc)
		return rc;
	memcpy(extent.data, op->value, op->value_len);
	while (!store_seal(store, &extent, 1)) {
		if (rng_one_in(&machine->rng, 4))
			store_publish(store);
	}
	op->value = NULL;
	op->extent = &extent;
	rc = apply(request);
	op->extent = NULL;
	if (rc)
		store_cancel(store, &extent);
	machine_count(machine, EVENT_DIRECT_PUT, !rc);
	return rc;
}

/* Puts a value while another's writer, who will never commit, has a part of its own sealed. */
static int apply_beside_dead_writer(struct request *request)
{
	struct machine *machine = request->machine;
	struct store *store = machine->store;
	uint32_t len = rng_between(&machine->rng, BLOCK_BYTES + 1, 2 * BLOCK_BYTES);
	struct store_extent extent;
	int rc;

	machine->activity = SEALING;
	if (patiently(store, store_reserve(store, len, &extent)))
		return apply(request);
	fill(&machine->rng, extent.data, len);
	store_seal(store, &extent, 1);
	rc = apply(request);
	store_publish(store);
	store_cancel(store, &extent);
	machine_count(machine, EVENT_DEAD_WRITER, 1);
	return rc;
}

/* As the shard does a range write, or a long put that came in a message or from shared memory. */
static int apply_sliced(struct request *request)
{
	struct machine *machine = request->machine;
	struct store *store = machine->store;
	struct store_op *op = request->ops;
	enum event event = op->opcode == PMKV_OP_PUT ? EVENT_SLICED_PUT : EVENT_SHORT_WRITE;
	struct store_draft draft = { 0 };
	int rc;

	machine->activity = SLICING;
	while ((rc = patiently(store, store_apply_slice(store, op, &draft, 1))) == -EINPROGRESS) {
		event = op->opcode == PMKV_OP_PUT ? event : EVENT_SLICED_WRITE;
		if (rng_one_in(&machine->rng, 4))
			store_publish(store);
	}
	machine_count(machine, event, !rc);
	return rc;
}

/* Overwrites a range of a value that is not empty: a few bytes, some thousands, or most of it. */
static void add_write(struct request *request, uint32_t key)
{
	static const uint32_t longest[] = { 20, 12 * KIB, MODEL_VALUE_MAX_BYTES };
	struct machine *machine = request->machine;
	struct store *store = machine->store;
	struct rng *rng = &machine->rng;
	struct key_state state = machine->model.states[key];
	struct store_op *op = add_op(request, PMKV_OP_WRITE, key);
	uint8_t *value = must(malloc(state.len));
	uint32_t most = longest[rng_below(rng, ARRAY_SIZE(longest))];
	struct store_item item;

	if (patiently(store, store_lookup(store, &op->key, &item)) || item.value_len != state.len ||
	    store_read(store, &item, value) || hash64(value, state.len, 0) != state.sum)
		machine_fail(machine, "key %u does not hold what was last written", key);
	op->value_len = rng_between(rng, 1, MIN(most, state.len));
	op->offset = rng_between(rng, 0, state.len - op->value_len);
	op->value = value + op->offset;
	fill(rng, value + op->offset, op->value_len);
	request->values[request->count - 1] = value;
	state.sum = hash64(value, state.len, 0);
	model_stage(&machine->model, key, state);
}

static void write_range(struct machine *machine)
{
	struct rng *rng = &machine->rng;
	uint32_t key = rng_one_in(rng, 4) ? pick_key(machine, true) : rng_below(rng, BULKY_KEYS);
	struct request request;

	if (!machine->model.states[key].len)
		return;
	begin(machine, &request);
	add_write(&request, key);
	finish(&request, apply_sliced(&request));
}

static void write_bulky(struct machine *machine)
{
	struct rng *rng = &machine->rng;
	uint32_t key = rng_below(rng, BULKY_KEYS);
	uint32_t len =
		rng_between(rng, SMALL_MAX_BYTES, key ? 80 * KIB / key : MODEL_VALUE_MAX_BYTES);
	struct request request;

	begin(machine, &request);
	if (machine->model.states[key].present && rng_one_in(rng, 3)) {
		add_erase(&request, key);
		len = 0;
	} else {
		add_put(&request, key, len);
	}
	if (len > BLOCK_BYTES && !rng_one_in(rng, 3))
		finish(&request,
		       rng_one_in(rng, 2) ? apply_reserved(&request) : apply_sliced(&request));
	else if (rng_one_in(rng, 8))
		finish(&request, apply_beside_dead_writer(&request));
	else
		finish(&request, apply(&request));
}

/* One commit's worth of writes. */
static void step(struct machine *machine, uint32_t target)
{
	struct rng *rng = &machine->rng;

	do {
		uint32_t roll = rng_below(rng, 100);

		if (roll < 12)
			write_atomic(machine, target);
		else if (roll < 22)
			write_bulky(machine);
		else if (roll < 32)
			write_range(machine);
		else
			write_batch(machine, target);
	} while (rng_one_in(rng, 4));
	machine_commit(machine);
}

void workload_sample(struct machine *machine)
{
	for (int i = 0; i < 3; i++)
		step(machine, machine->model.count + BATCH_OPS_MAX);
}

static void run_phase(struct machine *machine, struct phase phase)
{
	struct rng *rng = &machine->rng;
	bool rising = machine->model.count < phase.target;
	bool reached = false;

	for (uint32_t i = 0; i < PHASE_STEPS_MAX && phase.steps; i++) {
		if (rng_one_in(rng, 40))
			machine_break_disk(machine, 12);
		step(machine, phase.target);
		if (i % 32 == 0)
			machine_mark(machine);
		/* The rebuild then goes on behind the next steps. */
		if (rng_one_in(rng, 40)) {
			simulated_ns -= rng_below(rng, 30 * NS_PER_MS);
			machine_restart(machine);
		} else if (rng_one_in(rng, 4)) {
			store_work(machine->store);
		}
		reached |= rising == (machine->model.count >= phase.target);
		phase.steps -= reached;
	}
}

void workload_round(struct machine *machine)
{
	struct round *round = machine->round;
	struct rng *rng = &machine->rng;
	const struct phase phases[] = {
		{ 925, 60 },				 /* one segment, nearly full */
		{ rng_one_in(rng, 4) ? 2000 : 1100, 5 }, /* splits */
		{ 100, 10 },				 /* merges */
		{ 300, 5 },				 /* reuse of their space */
	};

	round->format.seed = rng_next(rng);
	round->format.expected_count = rng_one_in(rng, 8) ? 1500 : 0;
	round->slab_lens[0] = rng_between(rng, 17, 40);
	round->slab_lens[1] = rng_between(rng, 41, 200);
	round->slab_lens[2] = rng_between(rng, 201, SMALL_MAX_BYTES);

	if (rng_one_in(rng, 3))
		machine_break_disk(machine, 12);
	make_keys(machine, false);
	machine_create(machine, MIB);
	/* Only an open store can say where a key's home is. */
	if (!rng_one_in(rng, 4))
		make_keys(machine, true);
	for (size_t i = 0; i < ARRAY_SIZE(phases); i++) {
		run_phase(machine, phases[i]);
		machine_restart(machine);
	}
	if (rng_one_in(rng, 3))
		machine_break_disk(machine, 12);
	machine_delete(machine);
}
