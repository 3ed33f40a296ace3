// SPDX-License-Identifier: BSD-3-Clause
/* Placement, on clusters far larger than can run here. */
#include <setjmp.h>
#include <stdarg.h>

#include "cluster/internal.h"

#include <cmocka.h>

static struct node *node_add(struct pmkv_cluster *cluster, unsigned number, uint32_t shards)
{
	struct node *node = NULL;
	char name[16];

	snprintf(name, sizeof(name), "node-%03u", number);
	for (uint32_t i = 0; i < shards; i++)
		node = link_get(cluster, name, i)->node;
	node->shard_count = shards;
	node->added = true;
	return node;
}

/* Plans again. Each replica that moves must go to @node, or come from it. Returns how many did. */
static uint32_t replan(struct layout *layout, const struct node *node)
{
	static struct places before[PMKV_PARTITIONS_MAX];
	uint32_t moved = 0;

	memcpy(before, layout->homes, layout->partitions * sizeof(*before));
	assert_int_equal(layout_plan(layout), 0);
	for (uint32_t i = 0; i < layout->partitions; i++) {
		const struct places *homes = &layout->homes[i];

		assert_int_equal(homes->count, layout->replicas);
		for (uint32_t j = 0; j < homes->count; j++) {
			const struct link *home = homes->links[j];

			assert_true(home->node->added);
			for (uint32_t k = 0; k < j; k++)
				assert_ptr_not_equal(homes->links[k]->node, home->node);
			if (places_have(&before[i], home))
				continue;
			moved++;
			assert_true(!node || home->node == node ||
				    places_have_node(&before[i], node));
		}
	}
	return moved;
}

static void assert_even(const struct layout *layout)
{
	uint32_t shards, mean;
	struct node *node;

	nodes_added(layout->cluster, &shards);
	mean = layout->partitions * layout->replicas / shards;
	RB_FOREACH(node, nodes, &layout->cluster->nodes) {
		for (uint32_t i = 0; node->added && i < node->shard_count; i++)
			assert_in_range(node->links[i]->load, mean - 1, mean + 2);
	}
}

static void grow_and_shrink(uint32_t nodes, uint32_t shards, uint32_t replicas, uint32_t id)
{
	static struct places homes[PMKV_PARTITIONS_MAX];
	struct pmkv_cluster cluster = { 0 };
	struct layout layout = { &cluster, .id = id, .partitions = MAX(16, 4 * nodes * shards),
				 .replicas = replicas, .homes = memset(homes, 0, sizeof(homes)) };
	uint32_t share = layout.partitions * replicas / (nodes + 1);
	struct node *node;

	for (uint32_t i = 0; i < nodes; i++)
		node_add(&cluster, i, shards);
	replan(&layout, NULL);
	assert_even(&layout);
	assert_int_equal(replan(&layout, NULL), 0);

	node = node_add(&cluster, nodes, shards);
	assert_in_range(replan(&layout, node), share - shards, share + 1);
	assert_even(&layout);

	node = node_find(&cluster, "node-001");
	node->added = false;
	assert_in_range(replan(&layout, node), share - shards, share + shards + 1);
	assert_even(&layout);
	nodes_free(&cluster);
}

static void a_node_takes_and_gives_only_its_share(void **state)
{
	for (uint32_t id = 0; id < 90; id++)
		grow_and_shrink(3 + id % 5, 1 + id % 2 * 3, 1 + id % 3, id);
	grow_and_shrink(63, 16, 3, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_node_takes_and_gives_only_its_share) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
