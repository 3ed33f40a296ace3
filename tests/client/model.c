/* SPDX-License-Identifier: BSD-3-Clause */
/* Seeded random batches, atomic and not, compared with a model through restarts. */
#include "suite.h"

#define KEYS	      200U
#define BATCH_OPS_MAX 40U
#define BATCHES	      scaled(600, 60)
#define RESTARTS      scaled(6, 2)

struct record {
	bool present;
	size_t len;
	unsigned seed;
	/* 0 where only a swap's other key or the present batch knows it. */
	uint64_t version;
};

struct step {
	unsigned key;
	unsigned other;
	struct record value; /* to be put, or that a read should see */
	int result;
};

static struct model {
	struct record records[KEYS];
} model;

/* Keys are of many lengths, on both sides of what fits in a bucket. */
static const char *model_key(unsigned n)
{
	static char keys[KEYS][64];

	snprintf(keys[n], sizeof(keys[n]), "%0*u", (int)(3 + n % 40), n);
	return keys[n];
}

static size_t random_len(void)
{
	static const uint32_t bounds[] = { 40, 40, 40, 40, 300, 300, 6000, 100000 };

	return pick(bounds[pick(ARRAY_SIZE(bounds))]);
}

static struct pmkv_op random_op(struct step *step, bool atomic)
{
	static const enum pmkv_opcode opcodes[] = {
		PMKV_OP_PUT,  PMKV_OP_PUT,  PMKV_OP_PUT, PMKV_OP_PUT, PMKV_OP_ERASE,
		PMKV_OP_SWAP, PMKV_OP_STAT, PMKV_OP_GET, PMKV_OP_GET,
	};
	enum pmkv_opcode opcode = opcodes[pick(ARRAY_SIZE(opcodes) - (atomic ? 2 : 0))];
	struct pmkv_op op;

	/* A few keys are hot, so that one batch often meets a key again. */
	step->key = pick(pick(2) ? KEYS : 5);
	step->other = (step->key + 1 + pick(KEYS - 1)) % KEYS;
	op = key_op(opcode, model_key(step->key));
	if (opcode == PMKV_OP_SWAP)
		op = swap_op(op.key, model_key(step->other));
	if (opcode == PMKV_OP_PUT) {
		step->value = (struct record){ .present = true, .len = random_len() };
		step->value.seed = pick(MIB);
		op = put_op(op.key, step->value.len, step->value.seed);
		op.flags = pick(20) ? 0 : PMKV_EXCL;
	}
	if (!op.flags && !pick(8) && model.records[step->key].version)
		op = if_version(op, model.records[step->key].version - !pick(4));
	return op;
}

static int model_apply(const struct pmkv_op *op, struct step *step)
{
	struct record *record = &model.records[step->key], *other = &model.records[step->other];

	if (!record->present && op->opcode != PMKV_OP_PUT)
		return -ENOENT;
	if (record->present && op->flags & PMKV_EXCL)
		return -EEXIST;
	if (op->flags & PMKV_IF_VERSION && op->expected != record->version)
		return -ECANCELED;

	switch (op->opcode) {
	case PMKV_OP_PUT:
		*record = step->value;
		break;
	case PMKV_OP_ERASE:
		*record = (struct record){ 0 };
		break;
	case PMKV_OP_SWAP:
		if (!other->present)
			return -ENOENT;
		step->value = *other;
		*other = *record;
		*record = step->value;
		record->version = other->version = 0;
		break;
	default:
		step->value = *record;
	}
	return 0;
}

static void check_step(struct pmkv_op *op, const struct step *step)
{
	assert_rc(op->result, step->result);
	if (op->result)
		return;
	if (op->opcode == PMKV_OP_GET)
		assert_fetched(op, step->value.len, step->value.seed);
	if (op->opcode == PMKV_OP_STAT)
		assert_int_equal(op->value_len, step->value.len);
	if (step->value.version && op->opcode != PMKV_OP_SWAP)
		assert_int_equal(op->version, step->value.version);
}

static void random_batch(bool atomic)
{
	struct pmkv_op ops[BATCH_OPS_MAX];
	struct step steps[BATCH_OPS_MAX] = { 0 };
	struct model before = model;
	unsigned count = 1 + pick(atomic ? 10 : BATCH_OPS_MAX);
	int first_rc = 0;

	for (unsigned i = 0; i < count; i++) {
		ops[i] = random_op(&steps[i], atomic);
		steps[i].result = atomic && first_rc ? -ECANCELED : model_apply(&ops[i], &steps[i]);
		first_rc = first_rc ? first_rc : steps[i].result;
	}
	if (atomic && first_rc) {
		model = before;
		for (unsigned i = 0; i < count && !steps[i].result; i++)
			steps[i].result = -ECANCELED;
	}
	assert_rc(pmkv_run(rig.conn, ops, count, atomic ? PMKV_ATOMIC : 0), first_rc);
	for (unsigned i = 0; i < count; i++)
		check_step(&ops[i], &steps[i]);
}

/* Checks what the model knows of an entry, and learns its version. */
static int compare_entry(const struct pmkv_entry *entry, void *arg)
{
	char text[64] = { 0 };
	struct record *record;
	unsigned long n;

	assert_in_range(entry->key_len, 1, sizeof(text) - 1);
	n = strtoul(memcpy(text, entry->key, entry->key_len), NULL, 10);
	assert_true(n < KEYS);
	record = &model.records[n];
	assert_true(record->present);
	assert_int_equal(entry->value_len, record->len);
	assert_true(!record->version || record->version == entry->version);
	record->version = entry->version;
	return count_entry(entry, arg);
}

static void compare_listing(void)
{
	size_t listed = 0, present = 0;

	assert_ok((pick(2) ? pmkv_find : pmkv_iterate)(rig.pool, NULL, compare_entry, &listed));
	for (unsigned n = 0; n < KEYS; n++)
		present += model.records[n].present;
	assert_int_equal(listed, present);
	assert_int_equal(pool_info().count, present);
}

static void compare_values(void)
{
	for (unsigned n = 0; n < KEYS; n++) {
		const struct record *record = &model.records[n];

		assert_rc(verify(rig.pool, model_key(n), record->len, record->seed),
			  record->present ? 0 : -ENOENT);
	}
}

static void the_store_agrees_with_a_model(void **state)
{
	uint64_t empty_bytes = heap_bytes();

	for (unsigned i = 1; i <= BATCHES; i++) {
		/* Writes follow a restart at once, to meet the heap while it is rebuilt. */
		if (i % (BATCHES / RESTARTS) == 0) {
			compare_values();
			rig_restart();
		}
		random_batch(pick(2));
		if (!pick(3))
			compare_listing();
	}
	compare_values();
	for (unsigned n = 0; n < KEYS; n++)
		assert_rc(erase(rig.pool, model_key(n)), model.records[n].present ? 0 : -ENOENT);
	assert_int_equal(heap_bytes(), empty_bytes);
}

int test_model(void)
{
	const struct CMUnitTest models[] = {
		TEST(the_store_agrees_with_a_model),
	};

	return cmocka_run_group_tests(models, NULL, NULL);
}
