// SPDX-License-Identifier: BSD-3-Clause
/*
 * Where things belong. A key's partition is a hash of it. A partition's homes are found by
 * rendezvous hashing among the least loaded shards, and stay put until their share changes.
 */
#include "cluster/internal.h"

uint32_t partition_of(const struct layout *layout, const void *key, size_t key_len)
{
	const char *open = key_len ? memchr(key, '{', key_len) : NULL;
	const char *close =
		open ? memchr(open, '}', key_len - (size_t)(open - (const char *)key)) : NULL;

	if (close && close > open + 1) {
		key = open + 1;
		key_len = (size_t)(close - open - 1);
	}
	return (uint32_t)((hash64(key, key_len, 0) >> 32) * layout->partitions >> 32);
}

static uint32_t shards_offered(const struct node *node)
{
	return node->added ? node->shard_count : 0;
}

uint32_t nodes_added(struct pmkv_cluster *cluster, uint32_t *shards)
{
	struct node *node;
	uint32_t count = 0;

	*shards = 0;
	RB_FOREACH(node, nodes, &cluster->nodes) {
		count += shards_offered(node) > 0;
		*shards += shards_offered(node);
	}
	return count;
}

static uint64_t weight(const struct layout *layout, uint32_t index, const struct link *link)
{
	return hash64(link->node->name, strlen(link->node->name),
		      (uint64_t)layout->id << 32 | index << 8 | link->shard);
}

struct plan {
	struct layout *layout;
	struct link **links; /* those that can be homes */
	uint32_t count;
};

/* Drops the homes that can be none any more, and counts the rest. */
static void homes_keep(struct places *homes)
{
	struct places kept = { 0 };

	for (uint32_t i = 0; i < homes->count; i++) {
		struct link *link = homes->links[i];

		if (link->shard < shards_offered(link->node)) {
			kept.links[kept.count++] = link;
			link->load++;
		}
	}
	*homes = kept;
}

static void home_add(const struct plan *plan, uint32_t index)
{
	struct places *homes = &plan->layout->homes[index];
	struct link *best = NULL;
	uint64_t best_weight = 0;

	for (uint32_t i = 0; i < plan->count; i++) {
		struct link *link = plan->links[i];
		uint64_t its_weight;

		if (places_have_node(homes, link->node) || (best && link->load > best->load))
			continue;
		its_weight = weight(plan->layout, index, link);
		if (!best || link->load < best->load || its_weight > best_weight) {
			best = link;
			best_weight = its_weight;
		}
	}
	assert(best);
	homes->links[homes->count++] = best;
	best->load++;
}

/* Moves one replica to @link from the fullest shard that can spare one, if there is any. */
static bool home_take(struct layout *layout, struct link *link)
{
	struct link **best = NULL;
	uint64_t best_weight = 0;

	for (uint32_t index = 0; index < layout->partitions; index++) {
		struct places *homes = &layout->homes[index];
		bool on_node = places_have_node(homes, link->node);
		uint64_t its_weight = weight(layout, index, link);

		for (struct link **home = homes->links; home < homes->links + homes->count;
		     home++) {
			uint32_t load = (*home)->load;

			if (load < link->load + 2 || (on_node && (*home)->node != link->node))
				continue;
			if (!best || load > (*best)->load ||
			    (load == (*best)->load && its_weight > best_weight)) {
				best = home;
				best_weight = its_weight;
			}
		}
	}
	if (!best)
		return false;
	(*best)->load--;
	*best = link;
	link->load++;
	return true;
}

static void plan_run(struct plan *plan)
{
	struct layout *layout = plan->layout;
	uint32_t newcomers = 0;

	for (uint32_t i = 0; i < layout->partitions; i++)
		homes_keep(&layout->homes[i]);
	/* Those go to the front. */
	for (uint32_t i = 0; i < plan->count; i++) {
		struct link *link = plan->links[i];

		if (!link->load) {
			plan->links[i] = plan->links[newcomers];
			plan->links[newcomers++] = link;
		}
	}
	for (uint32_t i = 0; i < layout->partitions; i++) {
		while (layout->homes[i].count < layout->replicas)
			home_add(plan, i);
	}
	/* In turn, so that none takes more than its share only to lose it again. */
	for (bool moved = true; moved;) {
		moved = false;
		for (uint32_t i = 0; i < newcomers; i++)
			moved |= home_take(layout, plan->links[i]);
	}
}

int layout_plan(struct layout *layout)
{
	struct pmkv_cluster *cluster = layout->cluster;
	struct plan plan = { .layout = layout };
	uint32_t shards, nodes = nodes_added(cluster, &shards);
	struct node *node;

	if (nodes < layout->replicas || !shards)
		return failure(
			&cluster->err, -ENODEV,
			"pool \"%s\" needs %u nodes, and would have %u; add more with 'pmkvadm cluster add'",
			layout->name, layout->replicas, nodes);
	plan.links = calloc(shards, sizeof(struct link *));
	if (!plan.links)
		return no_memory(cluster);
	RB_FOREACH(node, nodes, &cluster->nodes) {
		for (uint32_t i = 0; i < shards_offered(node); i++) {
			node->links[i]->load = 0;
			plan.links[plan.count++] = node->links[i];
		}
	}
	plan_run(&plan);
	free(plan.links);
	return 0;
}
