// SPDX-License-Identifier: BSD-3-Clause
/* The store against an array, and the promises of its design. */
#include "rig.h"

#define KEYS 12000U

struct pair {
	bool present;
	uint32_t salt;
	uint32_t len;
};

struct tally {
	const struct pair *model;
	uint32_t count;
	int64_t last_id; /* checked only in an ordered scan */
	bool ordered;
};

static bool tally_visit(const struct store_item *item, void *arg)
{
	struct tally *tally = arg;
	uint32_t id;

	memcpy(&id, item->key, sizeof(id));
	id = __builtin_bswap32(id);
	assert_true(tally->model[id].present);
	assert_int_equal(item->value_len, tally->model[id].len);
	assert_true(!tally->ordered || id > tally->last_id);
	tally->last_id = id;
	tally->count++;
	return true;
}

static void compare(struct rig *rig, const struct pair *model)
{
	uint32_t count = 0;

	for (uint32_t id = 0; id < KEYS; id++) {
		assert_int_equal(rig_get(rig, id, model[id].salt, model[id].len),
				 model[id].present ? 0 : -ENOENT);
		count += model[id].present;
	}
	assert_int_equal(rig_audit(rig).keys, count);

	for (int ordered = 0; ordered < 2; ordered++) {
		struct tally tally = { .model = model, .last_id = -1, .ordered = ordered };
		struct store_scan scan = { .ordered = ordered,
					   .visit = tally_visit,
					   .arg = &tally };

		while (store_scan(rig->store, &scan) == -EAGAIN)
			store_work(rig->store);
		assert_int_equal(tally.count, count);
	}
}

/* Makes a random operation, and applies it to @model. Returns the result to expect. */
static int invent(struct rig *rig, struct pair *model, uint64_t *seed, uint32_t id,
		  unsigned put_share, struct store_op *op)
{
	static const uint32_t longest[] = { 8, 24, 40, 40, 40, 300, 300, 6000 };
	uint32_t other = (id + (uint32_t)random_below(seed, 3)) % KEYS;
	struct pair was = model[id];

	*op = (struct store_op){ .opcode = PMKV_OP_ERASE, .key = rig_key(rig, id) };
	if (random_below(seed, 100) < put_share) {
		uint64_t bound = random_below(seed, 1000) ? longest[*seed % 8] : RIG_VALUE_MAX;

		model[id] =
			(struct pair){ true, (uint32_t)*seed, (uint32_t)random_below(seed, bound) };
		op->opcode = PMKV_OP_PUT;
		op->value = rig_value(model[id].salt);
		op->value_len = model[id].len;
		return 0;
	}
	if (!random_below(seed, 8) && model[other].present) {
		struct store_key key = rig_key(rig, other);

		op->opcode = PMKV_OP_SWAP;
		op->value = key.data;
		op->value_len = key.len;
		if (was.present) {
			model[id] = model[other];
			model[other] = was;
		}
	} else {
		model[id].present = false;
	}
	return was.present ? 0 : -ENOENT;
}

/* On a few neighbouring keys, so that they repeat. */
static void atomic_batch(struct rig *rig, struct pair *model, uint64_t *seed)
{
	uint32_t first = (uint32_t)random_below(seed, KEYS - 8);
	size_t count = 1 + random_below(seed, 12);
	struct store_op ops[12];
	struct pair before[8];
	size_t failed;
	int expected = 0;
	int rc;

	memcpy(before, &model[first], sizeof(before));
	for (size_t i = 0; i < count; i++) {
		rc = invent(rig, model, seed, first + (uint32_t)random_below(seed, 6), 75, &ops[i]);
		expected = expected ?: rc;
	}
	while ((rc = store_apply_atomic(rig->store, ops, count, &failed)) == -EAGAIN)
		store_work(rig->store);
	assert_int_equal(rc, expected);
	if (rc)
		memcpy(&model[first], before, sizeof(before));
}

static void agrees_with_a_model(void **state)
{
	static struct pair model[KEYS];
	uint64_t seed = 3;
	struct rig rig;

	rig_create(&rig, 16 * MIB, 0);
	for (unsigned round = 0; round < 12; round++) {
		for (int i = 0; i < 30000; i++) {
			struct store_op op;
			int expected =
				invent(&rig, model, &seed, (uint32_t)random_below(&seed, KEYS),
				       round % 4 < 2 ? 90 : 2, &op);

			assert_int_equal(rig_apply(&rig, &op), expected);
			if (i % 200 == 0)
				atomic_batch(&rig, model, &seed);
			if (i % 1000 == 0)
				store_work(rig.store);
		}
		compare(&rig, model);
		if (round % 3 == 0)
			rig_reopen(&rig);
		if (round == 3) {
			rig.media.size = store_grown_size(rig.store, 40 * MIB);
			assert_int_equal(store_grow(rig.store, rig.media.size), 0);
		}
	}
	rig_destroy(&rig);
}

static void a_batch_shares_two_fences(void **state)
{
	struct rig rig;

	rig_create(&rig, MIB, 0);
	rig.fences = 0;
	for (uint32_t i = 0; i < 32; i++)
		assert_int_equal(rig_put(&rig, i % 20, i, i * 7), 0);
	assert_int_equal(rig_get(&rig, 0, 20, 140), 0);
	store_publish(rig.store);
	assert_int_equal(rig.fences, 2);
	rig_destroy(&rig);
}

static void the_index_grows_and_gives_its_space_back(void **state)
{
	struct store_usage empty;
	struct store_audit audit;
	uint32_t count = 0;
	struct rig rig;

	rig_create(&rig, 4 * MIB, 0);
	empty = rig_usage(&rig);
	/* Keys of 8 bytes, which take nothing but buckets. */
	while (!rig_put(&rig, 8 * count + 1, count, 16))
		count++;
	assert_int_equal(rig_put(&rig, 8 * count + 1, 0, 16), -ENOSPC);
	for (uint32_t i = 0; i < count; i++)
		assert_int_equal(rig_put(&rig, 8 * i + 1, i + 1, 24), 0);
	audit = rig_audit(&rig);
	assert_int_equal(audit.keys, count);
	assert_true(audit.displacements > 0);
	assert_in_range(4 * MIB / count, 64, 140);

	rig_reopen(&rig);
	for (uint32_t i = 0; i < count; i++)
		assert_int_equal(rig_erase(&rig, 8 * i + 1), 0);
	assert_int_equal(rig_usage(&rig).used_bytes, empty.used_bytes);
	for (uint32_t i = 0; i < 12; i++)
		assert_int_equal(rig_put(&rig, 8 * i + 1, i, RIG_VALUE_MAX), 0);
	rig_destroy(&rig);
}

static void a_grown_pool_is_in_one_piece(void **state)
{
	struct store_extent extent;
	struct rig rig;

	rig_create(&rig, 4 * MIB, 0);
	rig.media.size = 8 * MIB;
	assert_int_equal(store_grow(rig.store, 8 * MIB), 0);
	assert_int_equal(store_reserve(rig.store, 7 * MIB, &extent), 0);
	store_cancel(rig.store, &extent);
	assert_int_equal(rig_audit(&rig).keys, 0);
	rig_destroy(&rig);
}

/* The volatile tables have to move, and what is staged points into them. */
static void growth_keeps_what_is_staged(void **state)
{
	struct rig rig;

	rig_create(&rig, 16 * MIB, 0);
	for (uint32_t id = 0; id < 3; id++) {
		assert_int_equal(rig_put(&rig, id, id, 100), 0);
		store_publish(rig.store);
		assert_int_equal(rig_erase(&rig, id), 0);
		rig.media.size += 16 * MIB;
		assert_int_equal(store_grow(rig.store, rig.media.size), 0);
	}
	assert_int_equal(rig_audit(&rig).keys, 0);
	rig_destroy(&rig);
}

static void an_index_sized_in_advance_never_splits(void **state)
{
	struct rig rig;

	rig_create(&rig, 16 * MIB, 20000);
	for (uint32_t id = 0; id < 20000; id++)
		assert_int_equal(rig_put(&rig, id, id, 8), 0);
	assert_int_equal(rig_audit(&rig).splits, 0);
	rig_destroy(&rig);

	rig_create(&rig, MIB, UINT64_MAX);
	assert_true(rig_usage(&rig).index_bytes < MIB / 2);
	rig_destroy(&rig);
}

static void it_serves_before_the_rebuild(void **state)
{
	struct store_op op = { .opcode = PMKV_OP_PUT, .value = rig_value(1), .value_len = 5000 };
	struct store_usage usage;
	struct rig rig;

	rig_create(&rig, 8 * MIB, 0);
	for (uint32_t id = 0; id < 10000; id++)
		assert_int_equal(rig_put(&rig, id, id, 100), 0);
	rig_reopen(&rig);

	op.key = rig_key(&rig, 7);
	assert_int_equal(store_apply(rig.store, &op), 0);
	for (uint32_t id = 0; id < 10000; id++)
		assert_int_equal(rig_get(&rig, id, id == 7 ? 1 : id, id == 7 ? 5000 : 100), 0);
	assert_int_equal(store_usage(rig.store, &usage), -EAGAIN);
	assert_int_equal(rig_audit(&rig).keys, 10000);
	rig_destroy(&rig);
}

static void pins_keep_a_value_until_the_last_goes(void **state)
{
	struct store_pin pins[2];
	struct store_item item;
	struct store_key key;
	struct rig rig;

	rig_create(&rig, 2 * MIB, 0);
	assert_int_equal(rig_put(&rig, 1, 1, RIG_VALUE_MAX), 0);
	key = rig_key(&rig, 1);
	assert_int_equal(store_lookup(rig.store, &key, &item), 0);
	store_pin(rig.store, &item, &pins[0]);
	store_pin(rig.store, &item, &pins[1]);

	for (int pin = 1; pin >= 0; pin--) {
		for (uint32_t salt = 2; salt < 20; salt++)
			assert_int_equal(rig_put(&rig, 1, salt, RIG_VALUE_MAX), 0);
		assert_true(!memcmp(pins[pin].data, rig_value(1), RIG_VALUE_MAX));
		assert_int_equal(store_verify(rig.store, &pins[pin], 0, RIG_VALUE_MAX), 0);
		store_unpin(rig.store, &pins[pin]);
	}
	assert_int_equal(rig_audit(&rig).keys, 1);
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_a_model),
		cmocka_unit_test(a_batch_shares_two_fences),
		cmocka_unit_test(the_index_grows_and_gives_its_space_back),
		cmocka_unit_test(a_grown_pool_is_in_one_piece),
		cmocka_unit_test(growth_keeps_what_is_staged),
		cmocka_unit_test(an_index_sized_in_advance_never_splits),
		cmocka_unit_test(it_serves_before_the_rebuild),
		cmocka_unit_test(pins_keep_a_value_until_the_last_goes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
