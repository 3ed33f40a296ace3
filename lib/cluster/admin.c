// SPDX-License-Identifier: BSD-3-Clause
/* Calls for operators. */
#include "cluster/internal.h"

/* A daemon that cannot reach etcd for longer than this misses the message. */
#define MESSAGE_SECONDS 60U

static int visitor_check(struct pmkv_cluster *cluster, bool given)
{
	int rc = cluster_check(cluster);

	if (!rc && !given)
		return failure(&cluster->err, -EINVAL, "a pointer that the call needs is NULL");
	return rc;
}

static uint32_t node_flags(const struct node *node)
{
	return (node->alive ? PMKV_NODE_ALIVE : 0) | (node->added ? PMKV_NODE_ADDED : 0);
}

int pmkv_cluster_nodes(struct pmkv_cluster *cluster,
		       int (*visit)(const struct pmkv_node *node, void *arg), void *arg)
{
	struct node *node;
	int rc = visitor_check(cluster, visit) ?: nodes_load(cluster);

	for (node = rc ? NULL : RB_MIN(nodes, &cluster->nodes); node && !rc;
	     node = RB_NEXT(nodes, &cluster->nodes, node)) {
		const char *shards[NODE_SHARDS_MAX + 1] = { NULL };

		for (uint32_t i = 0; i < node->shard_count; i++)
			shards[i] = node->links[i]->uri;
		rc = visit(&(struct pmkv_node){ sizeof(struct pmkv_node), node_flags(node),
						node->name, shards },
			   arg);
	}
	return rc;
}

struct place_list {
	struct pmkv_place places[PMKV_REPLICAS_MAX];
	const struct pmkv_place *pointers[PMKV_REPLICAS_MAX + 1];
};

/* Returns whether all are alive. */
static bool places_export(const struct places *places, struct place_list *out)
{
	bool alive = true;

	for (uint32_t i = 0; i < places->count; i++) {
		const struct link *link = places->links[i];

		out->places[i] = (struct pmkv_place){ .size = sizeof(struct pmkv_place),
						      .flags = node_flags(link->node),
						      .node = link->node->name,
						      .shard = link->shard };
		out->pointers[i] = &out->places[i];
		alive &= link->node->alive != 0;
	}
	return alive;
}

struct listing {
	pmkv_partition_fn *visit;
	void *arg;
};

static int layout_list(struct layout *layout, void *arg)
{
	const struct listing *listing = arg;
	struct record *records;
	int rc = records_load(layout, &records);

	for (uint32_t i = 0; !rc && i < layout->partitions; i++) {
		char name[PMKV_NAME_MAX + 1];
		struct place_list members = { 0 }, homes = { 0 };
		struct pmkv_partition partition = {
			.size = sizeof(partition),
			.index = i,
			.pool = layout->name,
			.local_pool = name,
			.partitions = layout->partitions,
			.replicas = layout->replicas,
			.minimum = layout->minimum,
			.bytes = layout->bytes,
			.epoch = records[i].epoch,
			.members = members.pointers,
			.homes = homes.pointers,
		};

		local_name(layout, i, name);
		places_export(&layout->homes[i], &homes);
		if (places_export(&records[i].members, &members) &&
		    places_same(&records[i].members, &layout->homes[i]))
			partition.flags |= PMKV_PARTITION_SETTLED;
		rc = listing->visit(&partition, listing->arg);
	}
	free(records);
	return rc;
}

int pmkv_cluster_partitions(struct pmkv_cluster *cluster, const char *name,
			    pmkv_partition_fn *visit, void *arg)
{
	return visitor_check(cluster, visit) ?: nodes_load(cluster)
		       ?: layouts_visit(cluster, name, layout_list, &(struct listing){ visit, arg });
}

static int layout_try(struct layout *layout, void *arg)
{
	return layout_plan(layout);
}

static int layout_replan(struct layout *layout, void *arg)
{
	return layout_plan(layout) ?: layout_save(layout);
}

static int node_change(struct pmkv_cluster *cluster, const char *name, bool added)
{
	char key[ETCD_KEY_SIZE];
	struct node *node;
	int rc = nodes_load(cluster);

	if (rc)
		return rc;
	node = node_find(cluster, name);
	if (!node || !node->shard_count)
		return failure(
			&cluster->err, -ENOENT,
			"no node named \"%s\" has registered; start its pmkvd with a cluster section",
			name);
	snprintf(key, sizeof(key), "nodes/%s/added", name);
	node->added = added;
	/* Nothing changes unless every pool can do without the node. */
	rc = added ? 0 : layouts_visit(cluster, NULL, layout_try, NULL);
	rc = rc
		     ?: etcd_commit(cluster->etcd,
				    &(struct etcd_txn){
					    .changes = { { key, added ? "true" : NULL, 0 } } });
	return rc ?: layouts_visit(cluster, NULL, layout_replan, NULL);
}

static int node_set(struct pmkv_cluster *cluster, const char *name, bool added)
{
	int rc = cluster_check(cluster) ?: etcd_check_name("node", name, &cluster->err);

	if (rc)
		return rc;
	do
		rc = node_change(cluster, name, added);
	while (rc == -EAGAIN); /* another client has changed a layout */
	return rc;
}

int pmkv_cluster_add(struct pmkv_cluster *cluster, const char *node)
{
	return node_set(cluster, node, true);
}

int pmkv_cluster_drain(struct pmkv_cluster *cluster, const char *node)
{
	return node_set(cluster, node, false);
}

/* -EAGAIN unless all stand at *@position, which the first sets if it is UINT64_MAX. */
static int all_still(struct seat *seats, const struct record *record, uint64_t *position)
{
	int rc = 0;

	for (uint32_t i = 0; !rc && i < record->members.count; i++) {
		rc = seat_ask(&seats[i],
			      (struct replica_request){ REPLICA_READ, .epoch = record->epoch });
		if (*position == UINT64_MAX)
			*position = seats[i].state.position;
		if (!rc && seats[i].state.position != *position)
			rc = -EAGAIN;
	}
	return rc;
}

/* Without disturbing anyone, which works unless a write comes meanwhile. */
static int verify_still(const struct layout *layout, uint32_t index, const struct record *record,
			uint64_t *count)
{
	struct seat seats[PMKV_REPLICAS_MAX] = { 0 }, *all[PMKV_REPLICAS_MAX];
	uint64_t position = UINT64_MAX;
	int rc = 0;

	for (uint32_t i = 0; !rc && i < record->members.count; i++) {
		all[i] = &seats[i];
		rc = seat_open(all[i], layout, index, record->members.links[i], SEAT_READ);
	}
	rc = rc ?: all_still(seats, record, &position);
	if (!rc) {
		int compared = copies_compare(all, record->members.count, count);

		rc = all_still(seats, record, &position) ?: compared;
	}
	for (uint32_t i = 0; i < record->members.count; i++)
		seat_close(&seats[i]);
	return rc;
}

int pmkv_cluster_verify(struct pmkv_cluster *cluster, const char *name, uint32_t partition,
			uint64_t *count)
{
	struct retry retry = { .cluster = cluster };
	struct layout layout = { 0 };
	struct record record;
	int rc = visitor_check(cluster, count) ?: layout_load(cluster, name, &layout);

	if (!rc && partition >= layout.partitions)
		rc = failure(&cluster->err, -EINVAL, "pool \"%s\" has partitions 0 to %u", name,
			     layout.partitions - 1);
	for (bool again = !rc; again; again = retry_after(&retry, &rc)) {
		rc = record_load(&layout, partition, &record)
			     ?: verify_still(&layout, partition, &record, count);
		if (rc == -EAGAIN)
			rc = partition_move(&layout, partition, &record,
					    &(struct intent){ .verified = count });
	}
	free(layout.homes);
	return rc;
}

int pmkv_cluster_broadcast(struct pmkv_cluster *cluster, const char *sender, const void *message,
			   size_t len)
{
	char key[32], *data, *text = NULL;
	uint64_t lease;
	int rc = visitor_check(cluster, message || !len)
			 ?: etcd_check_name("sender", sender, &cluster->err);

	if (rc)
		return rc;
	if (len > PMKV_REQUEST_MAX)
		return failure(&cluster->err, -E2BIG, "the message has %zu bytes; the limit is %u",
			       len, PMKV_REQUEST_MAX);
	rc = etcd_lease_grant(cluster->etcd, MESSAGE_SECONDS, &lease);
	if (rc)
		return rc;
	data = base64_encode(message, len);
	if (!data || asprintf(&text, "{\"from\":\"%s\",\"data\":\"%s\"}", sender, data) < 0) {
		free(data);
		return no_memory(cluster);
	}
	/* The condition fails only if another member of etcd had taken this very request. */
	snprintf(key, sizeof(key), "messages/%" PRIx64, lease);
	rc = etcd_commit(cluster->etcd,
			 &(struct etcd_txn){ { { key, false, 0 } }, { { key, text, lease } } });
	free(text);
	free(data);
	return rc == -EAGAIN ? 0 : rc;
}
