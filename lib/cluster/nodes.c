// SPDX-License-Identifier: BSD-3-Clause
/* The nodes as etcd lists them, and the connections to their shards. */
#include <bsd/string.h>

#include "cluster/internal.h"

/* A refusal costs nothing to hear again. A silence is not waited out for each partition. */
#define REFUSED_REST_NS (20 * NS_PER_MS)
#define SILENCES_REST	2U

static int node_compare(const struct node *a, const struct node *b)
{
	return strcmp(a->name, b->name);
}

RB_GENERATE(nodes, node, entry, node_compare)

struct node *node_find(struct pmkv_cluster *cluster, const char *name)
{
	struct node wanted;

	if (strlcpy(wanted.name, name, sizeof(wanted.name)) >= sizeof(wanted.name))
		return NULL;
	return RB_FIND(nodes, &cluster->nodes, &wanted);
}

/* NULL if there can be no such shard, or no memory for it. */
struct link *link_get(struct pmkv_cluster *cluster, const char *name, uint32_t shard)
{
	struct node *node = node_find(cluster, name);
	struct error ignored;

	if (shard >= NODE_SHARDS_MAX || etcd_check_name("node", name, &ignored))
		return NULL;
	if (!node) {
		node = calloc(1, sizeof(*node));
		if (!node)
			return NULL;
		strlcpy(node->name, name, sizeof(node->name));
		RB_INSERT(nodes, &cluster->nodes, node);
	}
	if (!node->links[shard]) {
		node->links[shard] = calloc(1, sizeof(struct link));
		if (!node->links[shard])
			return NULL;
		node->links[shard]->node = node;
		node->links[shard]->shard = shard;
	}
	return node->links[shard]; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

static int shards_read(struct pmkv_cluster *cluster, struct node *node, const cJSON *uris)
{
	const cJSON *uri;

	node->shard_count = 0;
	cJSON_ArrayForEach(uri, uris) {
		struct link *link = link_get(cluster, node->name, node->shard_count);

		if (!link || !cJSON_IsString(uri))
			break;
		free(link->uri);
		link->uri = strdup(uri->valuestring);
		if (!link->uri)
			return no_memory(cluster);
		node->shard_count++;
	}
	return 0;
}

struct loading {
	struct pmkv_cluster *cluster;
	bool begun;
};

/* Only once etcd has answered, so that losing it forgets nothing. */
static void loading_begin(struct loading *loading)
{
	struct node *node;

	if (!loading->begun) {
		RB_FOREACH(node, nodes, &loading->cluster->nodes) {
			node->alive = 0;
			node->added = false;
		}
		loading->cluster->alive_sum = 0;
	}
	loading->begun = true;
}

/* One that has registered anew is worth trying at once. */
static void node_meet(struct pmkv_cluster *cluster, struct node *node, uint64_t alive)
{
	for (uint32_t i = 0; node->met != alive && i < node->shard_count; i++)
		node->links[i]->retry_ns = 0;
	node->met = node->alive = alive;
	cluster->alive_sum += alive;
}

/* The keys are nodes/NAME/added, alive and shards. */
static int node_read(const struct etcd_entry *entry, void *arg)
{
	struct loading *loading = arg;
	char name[PMKV_NODE_NAME_MAX + 1], what[8];
	struct link *first;

	loading_begin(loading);
	if (sscanf(entry->key, "nodes/%63[^/]/%7s", name, what) != 2)
		return 0;
	first = link_get(loading->cluster, name, 0);
	if (!first)
		return 0;
	if (!strcmp(what, "added"))
		first->node->added = true;
	else if (!strcmp(what, "alive"))
		node_meet(loading->cluster, first->node, entry->modified);
	else if (!strcmp(what, "shards"))
		return shards_read(loading->cluster, first->node, entry->value);
	return 0;
}

int nodes_load(struct pmkv_cluster *cluster)
{
	struct loading loading = { .cluster = cluster };
	int rc = etcd_get(cluster->etcd, "nodes/", 0, node_read, &loading);

	if (!rc)
		loading_begin(&loading);
	return rc;
}

void nodes_free(struct pmkv_cluster *cluster)
{
	struct node *node;

	while ((node = RB_ROOT(&cluster->nodes))) {
		RB_REMOVE(nodes, &cluster->nodes, node);
		for (uint32_t i = 0; i < NODE_SHARDS_MAX; i++) {
			struct link *link = node->links[i];

			if (!link)
				continue;
			pmkv_disconnect(link->conn);
			free(link->uri);
			free(link);
		}
		free(node);
	}
}

static int link_down(struct pmkv_cluster *cluster, struct link *link, int rc)
{
	link->fault = cluster->err;
	if (rc == -ETIMEDOUT)
		link->retry_ns = monotonic_ns() + SILENCES_REST * cluster->silence_ns;
	else if (!link->conn) /* a connection that has closed may be from before a restart */
		link->retry_ns = monotonic_ns() + REFUSED_REST_NS;
	/* The next use connects afresh, and so to its latest address. Its handles go stale. */
	pmkv_disconnect(link->conn);
	link->conn = NULL;
	return -EHOSTUNREACH;
}

int link_result(struct pmkv_cluster *cluster, struct link *link, int rc)
{
	if (!rc)
		return 0;
	/* The handle is from an earlier connection, and says nothing of this one. */
	if (rc == -ESTALE || !link->conn)
		return failure(&cluster->err, -EHOSTUNREACH, "node %s: the connection was lost",
			       link->node->name);
	error_set(&cluster->err, "node %s: %s", link->node->name, pmkv_errmsg(link->conn));
	return is_lost(rc) ? link_down(cluster, link, rc) : rc;
}

int link_connect(struct pmkv_cluster *cluster, struct link *link)
{
	int rc;

	if (link->conn)
		return 0;
	if (monotonic_ns() < link->retry_ns) {
		cluster->err = link->fault;
		return -EHOSTUNREACH;
	}
	/* A record can name a node that is newer than the list. */
	if (!link->uri)
		(void)nodes_load(cluster);
	if (!link->uri || link->shard >= link->node->shard_count ||
	    !strncasecmp(link->uri, "file:", 5))
		return failure(&cluster->err, -EHOSTUNREACH,
			       "node %s has registered no shard %u; check its configuration",
			       link->node->name, link->shard);
	rc = pmkv_connect(link->uri, &cluster->shard_opts, &link->conn);
	if (!rc)
		return 0;
	error_set(&cluster->err, "node %s: %s", link->node->name, pmkv_errmsg(NULL));
	return is_denied(rc) ? rc : link_down(cluster, link, rc);
}
