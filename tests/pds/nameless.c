// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#define CAPACITY   150U
#define VECTOR_MAX 40U
#define VALUE_MAX  5000U

static struct pmkv_region region;
static uint8_t values[VECTOR_MAX * VALUE_MAX];

/* A value follows from a seed, which is 0 if the key is free. */
struct model {
	struct pmkv_nameless *store;
	size_t value_bytes;
	uint64_t seeds[CAPACITY + 1];
	uint32_t count;
};

static void model_open(struct model *model, uint32_t value_bytes)
{
	const struct pmkv_nameless_opts opts = { sizeof(opts), value_bytes };

	*model = (struct model){ .value_bytes = value_bytes };
	region_make(&region, pmkv_nameless_bytes(&opts, CAPACITY));
	assert_ok(pmkv_nameless_open(&region, &opts, &model->store));
}

static void model_close(struct model *model)
{
	pmkv_nameless_close(model->store);
	free(region.data);
}

static void insert(struct model *model, uint32_t count, uint64_t seed)
{
	int expected = model->count + count > CAPACITY ? -ENOSPC : 0;
	uint32_t keys[VECTOR_MAX], foretold[VECTOR_MAX];

	for (uint32_t i = 0; i < count; i++)
		fill(values + i * model->value_bytes, model->value_bytes, seed + i);
	assert_int_equal(pmkv_nameless_peek(model->store, count, foretold), expected);
	assert_int_equal(pmkv_nameless_insert(model->store, count, values, keys), expected);
	for (uint32_t i = 0; !expected && i < count; i++, model->count++) {
		assert_true(keys[i] == foretold[i] && keys[i] < CAPACITY && !model->seeds[keys[i]]);
		model->seeds[keys[i]] = seed + i;
	}
}

static void update(struct model *model, uint32_t count, const uint32_t *keys, bool live,
		   uint64_t seed)
{
	for (uint32_t i = 0; i < count; i++) {
		fill(values + i * model->value_bytes, model->value_bytes, seed + i);
		if (live)
			model->seeds[keys[i]] = seed + i;
	}
	assert_int_equal(pmkv_nameless_update(model->store, count, keys, values),
			 live ? 0 : -ENOENT);
}

static void get(struct model *model, uint32_t count, const uint32_t *keys, bool live)
{
	uint8_t expected[VALUE_MAX];

	assert_int_equal(pmkv_nameless_get(model->store, count, keys, values), live ? 0 : -ENOENT);
	for (uint32_t i = 0; live && i < count; i++) {
		fill(expected, model->value_bytes, model->seeds[keys[i]]);
		assert_ok(memcmp(values + i * model->value_bytes, expected, model->value_bytes));
		assert_ok(memcmp(pmkv_nameless_at(model->store, keys[i]), expected,
				 model->value_bytes));
	}
}

static void release(struct model *model, uint32_t count, const uint32_t *keys)
{
	struct model after = *model;
	bool valid = true;

	for (uint32_t i = 0; i < count; i++, after.count--) {
		valid &= after.seeds[keys[i]] != 0;
		after.seeds[keys[i]] = 0;
	}
	assert_int_equal(pmkv_nameless_erase(model->store, count, keys), valid ? 0 : -ENOENT);
	if (valid)
		*model = after;
}

static void step(struct model *model, struct rng *rng)
{
	uint32_t count = rng_below(rng, rng_one_in(rng, 4) ? VECTOR_MAX + 1 : 10);
	uint32_t keys[VECTOR_MAX], verb = rng_below(rng, 6);
	bool live = true;

	/* Mostly keys that have values. Some repeat, and some are free or out of range. */
	for (uint32_t i = 0; i < count; i++) {
		do
			keys[i] = rng_below(rng, CAPACITY + 1);
		while (!model->seeds[keys[i]] && !rng_one_in(rng, 40));
		live &= model->seeds[keys[i]] != 0;
	}
	if (verb == 0)
		insert(model, count, rng_next(rng));
	else if (verb == 1)
		update(model, count, keys, live, rng_next(rng));
	else if (verb == 2)
		get(model, count, keys, live);
	else
		release(model, count, keys);
}

static void it_agrees_with_a_model(void **state)
{
	static const uint32_t sizes[] = { 1, 8, 20, 64, 300, VALUE_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct pmkv_nameless_info info = { .size = sizeof(info) };
		struct rng rng = { .seed = i };
		struct model model;

		model_open(&model, sizes[i]);
		for (unsigned round = 0; round < (sizes[i] < VALUE_MAX ? 100 : 5); round++) {
			for (unsigned j = 0; j < 50; j++)
				step(&model, &rng);
			pmkv_nameless_close(model.store);
			assert_ok(pmkv_nameless_open(&region, NULL, &model.store));
			assert_ok(pmkv_nameless_check(model.store));
			assert_ok(pmkv_nameless_info(model.store, &info));
			assert_true(info.count == model.count && info.capacity == CAPACITY);
			for (uint32_t key = 0; key <= CAPACITY; key++)
				get(&model, 1, &key, model.seeds[key]);
		}
		model_close(&model);
	}
}

static void it_fills_to_its_last_key(void **state)
{
	struct model model;

	model_open(&model, 8);
	for (uint32_t key = 0; key <= CAPACITY; key++) {
		insert(&model, 1, key + 1);
		assert_int_equal(model.seeds[key], key < CAPACITY ? key + 1 : 0);
	}
	update(&model, 2, (uint32_t[]){ 3, 4 }, true, 1000);
	release(&model, 1, (uint32_t[]){ 7 });
	insert(&model, 2, 2000);
	insert(&model, 1, 3000);
	assert_int_equal(model.seeds[7], 3000);
	model_close(&model);
}

static void a_vector_shares_its_fences(void **state)
{
	uint32_t keys[32];
	struct model model;

	model_open(&model, 64);
	fences = 0;
	assert_ok(pmkv_nameless_insert(model.store, 32, values, keys));
	assert_int_equal(fences, 2);
	assert_ok(pmkv_nameless_update(model.store, 32, keys, values));
	assert_int_equal(fences, 2 + 4);
	assert_ok(pmkv_nameless_erase(model.store, 32, keys));
	assert_int_equal(fences, 2 + 4 + 2);
	model_close(&model);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_agrees_with_a_model),
		cmocka_unit_test(it_fills_to_its_last_key),
		cmocka_unit_test(a_vector_shares_its_fences),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
