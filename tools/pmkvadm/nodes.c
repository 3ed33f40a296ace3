// SPDX-License-Identifier: BSD-3-Clause
/* The commands that show and change a cluster. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cluster.h"

#define POLL_MS 100U

static bool is_settled(const struct pmkv_partition *partition)
{
	return partition->flags & PMKV_PARTITION_SETTLED;
}

static int summary_add(const struct pmkv_partition *partition, void *arg)
{
	struct summaries *summaries = arg;
	struct summary *pool;
	uint32_t alive = 0;

	if (!partition->index) {
		summaries->pools =
			must(reallocarray(summaries->pools, summaries->count + 1, sizeof(*pool)));
		summaries->pools[summaries->count++] = (struct summary){
			.name = must(strdup(partition->pool)),
			.bytes = partition->bytes * partition->partitions,
			.partitions = partition->partitions,
			.replicas = partition->replicas,
			.minimum = partition->minimum,
		};
	}
	pool = &summaries->pools[summaries->count - 1];
	for (const struct pmkv_place *const *member = partition->members; *member; member++)
		alive += !!((*member)->flags & PMKV_NODE_ALIVE);
	pool->settled += is_settled(partition);
	pool->degraded += alive < partition->replicas;
	pool->unavailable += alive < partition->minimum;
	return 0;
}

enum status summaries_load(struct adm *adm, const char *name, struct summaries *out)
{
	return pool_result(adm, pmkv_cluster_partitions(adm->cluster, name, summary_add, out));
}

void summaries_free(struct summaries *summaries)
{
	while (summaries->count)
		free(summaries->pools[--summaries->count].name);
	free(summaries->pools);
}

void summary_report(cJSON *report, const struct summary *pool)
{
	report_text(report, "name", pool->name);
	report_size(report, "size", pool->bytes);
	report_number(report, "replicas", pool->replicas);
	report_number(report, "minimum", pool->minimum);
	report_number(report, "partitions", pool->partitions);
	report_number(report, "settled", pool->settled);
	report_number(report, "degraded", pool->degraded);
	report_number(report, "unavailable", pool->unavailable);
}

static cJSON *item_add(cJSON *array)
{
	cJSON *item = must(cJSON_CreateObject());

	cJSON_AddItemToArray(array, item);
	return item;
}

static void summaries_report(const struct summaries *summaries, cJSON *array)
{
	if (!array && summaries->count)
		puts("    SIZE  REPLICAS  PARTITIONS  SETTLED  DEGRADED  UNAVAILABLE  POOL");
	for (size_t i = 0; i < summaries->count; i++) {
		const struct summary *pool = &summaries->pools[i];

		if (array) {
			summary_report(item_add(array), pool);
			continue;
		}
		printf("%8s  %8u  %10u  %7u  %8u  %11u  ", human_size(pool->bytes).text,
		       pool->replicas, pool->partitions, pool->settled, pool->degraded,
		       pool->unavailable);
		print_key(stdout, pool->name, strlen(pool->name));
		putchar('\n');
	}
}

static int node_report(const struct pmkv_node *node, void *array)
{
	bool alive = node->flags & PMKV_NODE_ALIVE, added = node->flags & PMKV_NODE_ADDED;
	cJSON *item, *shards;

	if (!array) {
		printf("%-16s %-5s  %-5s ", node->name, alive ? "yes" : "no", added ? "yes" : "no");
		for (const char *const *uri = node->shards; *uri; uri++) {
			putchar(' ');
			print_key(stdout, *uri, strlen(*uri));
		}
		putchar('\n');
		return 0;
	}
	item = item_add(array);
	report_text(item, "name", node->name);
	report_flag(item, "alive", alive);
	report_flag(item, "added", added);
	shards = must(cJSON_AddArrayToObject(item, "shards"));
	for (const char *const *uri = node->shards; *uri; uri++)
		cJSON_AddItemToArray(shards, must(cJSON_CreateString(*uri)));
	return 0;
}

static void places_report(cJSON *item, const char *name, const struct pmkv_place *const *place)
{
	cJSON *array = item ? must(cJSON_AddArrayToObject(item, name)) : NULL;

	if (!item)
		printf("  %s", name);
	for (; *place; place++) {
		char text[PMKV_NODE_NAME_MAX + 16];

		snprintf(text, sizeof(text), "%s/%u", (*place)->node, (*place)->shard);
		if (item)
			cJSON_AddItemToArray(array, must(cJSON_CreateString(text)));
		else
			printf(" %s%s", text, (*place)->flags & PMKV_NODE_ALIVE ? "" : "(down)");
	}
}

static int partition_report(const struct pmkv_partition *partition, void *array)
{
	cJSON *item = array ? item_add(array) : NULL;

	if (item) {
		report_number(item, "index", partition->index);
		report_text(item, "local_pool", partition->local_pool);
		report_number(item, "epoch", partition->epoch);
		report_flag(item, "settled", is_settled(partition));
	} else {
		print_key(stdout, partition->local_pool, strlen(partition->local_pool));
		printf("  epoch %" PRIu64, partition->epoch);
	}
	places_report(item, "members", partition->members);
	if (item || !is_settled(partition))
		places_report(item, "homes", partition->homes);
	if (!item)
		putchar('\n');
	return 0;
}

static cJSON *array_in(cJSON *report, const char *name)
{
	return report ? must(cJSON_AddArrayToObject(report, name)) : NULL;
}

static enum status whole_report(struct adm *adm, cJSON *report)
{
	struct summaries summaries = { 0 };
	enum status status = summaries_load(adm, NULL, &summaries);

	if (!status && !report)
		puts("NODE             ALIVE  ADDED  SHARDS");
	status = status
			 ?: pool_result(adm, pmkv_cluster_nodes(adm->cluster, node_report,
								array_in(report, "nodes")));
	if (!status && !report && summaries.count)
		putchar('\n');
	if (!status)
		summaries_report(&summaries, array_in(report, "pools"));
	summaries_free(&summaries);
	return status;
}

enum status cmd_cluster_status(struct adm *adm)
{
	cJSON *report = report_begin(adm);
	enum status status;

	if (adm->args[0])
		status = pool_result(adm, pmkv_cluster_partitions(adm->cluster, adm->args[0],
								  partition_report,
								  array_in(report, "partitions")));
	else
		status = whole_report(adm, report);
	if (status)
		cJSON_Delete(report);
	else
		report_end(report);
	return status;
}

struct moves {
	const char *leaving; /* a node, or NULL */
	uint64_t count;
};

/* A home that is down gets its replica when it returns. */
static int move_count(const struct pmkv_partition *partition, void *arg)
{
	struct moves *moves = arg;
	const struct pmkv_place *const *member;
	bool due = false;

	for (const struct pmkv_place *const *home = partition->homes; *home; home++) {
		for (member = partition->members; *member; member++) {
			if (!strcmp((*member)->node, (*home)->node) &&
			    (*member)->shard == (*home)->shard)
				break;
		}
		due |= !*member && (*home)->flags & PMKV_NODE_ALIVE;
	}
	for (member = partition->members; moves->leaving && *member; member++)
		due |= !strcmp((*member)->node, moves->leaving);
	moves->count += due && partition->epoch;
	return 0;
}

static enum status moves_await(struct adm *adm, const char *leaving)
{
	uint64_t before = 0, idle_ms = 0, limit_ms = adm->number[OPT_TIMEOUT];

	for (;;) {
		struct moves moves = { .leaving = leaving };
		int rc = pmkv_cluster_partitions(adm->cluster, NULL, move_count, &moves);

		if (rc || !moves.count)
			return rc ? adm_failed(adm, rc) : DONE;
		idle_ms = moves.count == before ? idle_ms + POLL_MS : 0;
		if (limit_ms && idle_ms > limit_ms)
			return complain(
				"%" PRIu64
				" partitions have yet to move; the daemons go on, and their logs say what holds them up",
				moves.count);
		if (moves.count != before && progress_wanted())
			complain("partitions still to move: %" PRIu64, moves.count);
		before = moves.count;
		usleep(POLL_MS * 1000);
	}
}

enum status cmd_cluster_add(struct adm *adm)
{
	for (const char *const *node = adm->args; *node; node++) {
		int rc = pmkv_cluster_add(adm->cluster, *node);

		if (rc)
			return adm_failed(adm, rc);
	}
	return moves_await(adm, NULL);
}

enum status cmd_cluster_drain(struct adm *adm)
{
	int rc = pmkv_cluster_drain(adm->cluster, adm->args[0]);

	return rc ? adm_failed(adm, rc) : moves_await(adm, adm->args[0]);
}

/* Goes on past a partition that differs, so as to name them all. */
static enum status pool_verify(struct adm *adm, const struct summary *pool, cJSON *array)
{
	uint32_t differing = 0;
	uint64_t total = 0;
	cJSON *item;

	for (uint32_t i = 0; i < pool->partitions; i++) {
		uint64_t count = 0;
		int rc = pmkv_cluster_verify(adm->cluster, pool->name, i, &count);

		if (rc)
			complain("partition %u of pool '%s': %s", i, pool->name,
				 pmkv_cluster_errmsg(adm->cluster));
		if (rc && rc != -EUCLEAN)
			return FAILED;
		differing += rc != 0;
		total += count;
	}
	item = array ? item_add(array) : NULL;
	report_text(item, "name", pool->name);
	report_number(item, "partitions", pool->partitions);
	report_number(item, "degraded", pool->degraded);
	report_number(item, "differing", differing);
	report_number(item, "count", total);
	return differing ? FAILED : DONE;
}

enum status cmd_cluster_verify(struct adm *adm)
{
	struct summaries summaries = { 0 };
	enum status status = summaries_load(adm, adm->args[0], &summaries);
	cJSON *array = !status && adm->text[OPT_JSON] ? must(cJSON_CreateArray()) : NULL;
	size_t count = status ? 0 : summaries.count;

	for (size_t i = 0; i < count; i++) {
		if (i && !array)
			putchar('\n');
		status = pool_verify(adm, &summaries.pools[i], array) ?: status;
	}
	report_end(array);
	summaries_free(&summaries);
	return status;
}

enum status cmd_cluster_broadcast(struct adm *adm)
{
	int rc =
		pmkv_cluster_broadcast(adm->cluster, "pmkvadm", adm->args[0], strlen(adm->args[0]));

	return rc ? adm_failed(adm, rc) : DONE;
}
