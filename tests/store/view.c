// SPDX-License-Identifier: BSD-3-Clause
/* A view's reader, stopped between its lookup and its check while the store goes on. */
#include "store/view.h"

#include <unistd.h>

#include "base/shared.h"
#include "rig.h"

#define KEYS	   4000U
#define LONG_BYTES 9000U

static struct rig rig;
static struct shared head;
static struct view view;

static void settle(void)
{
	store_publish(rig.store);
	store_settle(rig.store, store_stamp(rig.store));
}

static int setup(void **state)
{
	rig_create(&rig, 4 * MIB, 0);
	assert_int_equal(shared_map_sealed(&head, dup(store_view_open(rig.store))), 0);
	assert_true(view_attach(&view, head.addr, head.bytes, rig.media.base, rig.media.size));
	assert_int_equal(rig_put(&rig, 0, 1, LONG_BYTES), 0);
	settle();
	return 0;
}

static int teardown(void **state)
{
	shared_free(&head);
	rig_destroy(&rig);
	return 0;
}

static int look(uint32_t id, struct sighting *sighting)
{
	struct store_key key = rig_key(&rig, id);

	return view_lookup(&view, &key, sighting);
}

static int overwrite(void)
{
	return rig_put(&rig, 0, 2, LONG_BYTES);
}

static int patch(void)
{
	struct store_op op = {
		.opcode = PMKV_OP_WRITE, .key = rig_key(&rig, 0), .value = "x", .value_len = 1
	};

	return store_apply_slice(rig.store, &op, &(struct store_draft){ 0 }, 1);
}

static int erase(void)
{
	return rig_erase(&rig, 0);
}

static void a_change_is_hidden_until_it_is_durable(void **state)
{
	int (*const changes[])(void) = { overwrite, patch, erase };
	struct sighting before, after;

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		uint64_t earlier = store_stamp(rig.store);

		assert_int_equal(look(0, &before), 0);
		assert_true(view_held(&view, &before));
		assert_int_equal(changes[i](), 0);
		store_publish(rig.store);
		assert_false(view_held(&view, &before));

		store_settle(rig.store, earlier);
		assert_int_equal(look(0, &after), -EAGAIN);
		settle();
		assert_false(view_held(&view, &before));
	}
	assert_int_equal(look(0, &after), -ENOENT);
	assert_true(view_held(&view, &after));
}

/* Whatever else changes, what a reader began to read is either intact or known not to be. */
static void churn_step(uint32_t id, bool adding)
{
	static uint8_t buf[LONG_BYTES];
	struct sighting sighting;

	assert_int_equal(look(0, &sighting), 0);
	assert_int_equal(adding ? rig_put(&rig, id, id, 8) : rig_erase(&rig, id), 0);
	settle();
	if (view_held(&view, &sighting)) {
		assert_true(view_read(&sighting, 0, LONG_BYTES, buf));
		assert_memory_equal(buf, rig_value(1), LONG_BYTES);
	}
	assert_int_equal(look(id, &sighting), adding ? 0 : -ENOENT);
}

static void it_follows_splits_and_merges(void **state)
{
	struct sighting sighting;
	struct store_audit audit;

	for (uint32_t id = 1; id < KEYS; id++)
		churn_step(id, true);
	for (uint32_t id = 0; id < KEYS; id++)
		assert_int_equal(look(id, &sighting), 0);
	for (uint32_t id = 1; id < KEYS; id++)
		churn_step(id, false);
	audit = rig_audit(&rig);
	assert_true(audit.splits > 3 && audit.merges > 3);
}

static void a_stale_directory_leads_nowhere(void **state)
{
	static const _Atomic uint32_t first_segment[] = { 1, 1 };
	struct sighting sighting;

	for (uint32_t id = 1; id < 1000; id++)
		assert_int_equal(rig_put(&rig, id, id, 8), 0);
	settle();
	assert_int_equal(rig_audit(&rig).splits, 1);
	view.directory = first_segment;
	assert_int_equal(look(0, &sighting), -EAGAIN);
}

static void growth_closes_it_and_a_newer_layout_is_refused(void **state)
{
	static struct view_head newer = { .version = VIEW_VERSION + 1, .chunks = 1 };
	struct sighting sighting;

	assert_int_equal(look(0, &sighting), 0);
	rig.media.size = store_grown_size(rig.store, 8 * MIB);
	assert_int_equal(store_grow(rig.store, rig.media.size), 0);
	assert_false(view_held(&view, &sighting));
	assert_false(view_attach(&view, &newer, MIB, rig.media.base, MIB));
	assert_false(view_attach(&view, head.addr, head.bytes, rig.media.base, MIB));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_change_is_hidden_until_it_is_durable, setup,
						teardown),
		cmocka_unit_test_setup_teardown(it_follows_splits_and_merges, setup, teardown),
		cmocka_unit_test_setup_teardown(a_stale_directory_leads_nowhere, setup, teardown),
		cmocka_unit_test_setup_teardown(growth_closes_it_and_a_newer_layout_is_refused,
						setup, teardown),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
