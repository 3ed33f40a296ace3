// SPDX-License-Identifier: BSD-3-Clause
/* The commands on pools and keys, given an etcd:// URI. */
#include "cluster.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum status pool_result(const struct adm *adm, int rc)
{
	return !rc ? DONE : rc == -ENOENT ? adm_no_pool(adm) : adm_failed(adm, rc);
}

/* A writer takes only the partition that it writes to, so that others may have the rest. */
static enum status cluster_open(struct adm *adm, unsigned flags)
{
	return pool_result(adm, pmkv_cluster_pool_open(adm->cluster, adm->args[0],
						       flags ?: PMKV_ON_DEMAND, &adm->spread));
}

static int cluster_run(struct adm *adm, struct pmkv_op *op)
{
	return pmkv_cluster_run(adm->spread, op, 1, 0);
}

static int cluster_find(struct adm *adm, const struct pmkv_query *query, pmkv_visit_fn *visit,
			void *arg)
{
	return pmkv_cluster_find(adm->spread, query, visit, arg);
}

static const char *cluster_errmsg(const struct adm *adm)
{
	return pmkv_cluster_errmsg(adm->cluster);
}

static enum status pool_info(struct adm *adm)
{
	struct summaries summaries = { 0 };
	enum status status = adm->spread ? DONE : cluster_open(adm, PMKV_RDONLY);
	uint64_t count;

	status = status ?: pool_result(adm, pmkv_cluster_count(adm->spread, &count))
		?: summaries_load(adm, adm->args[0], &summaries);
	if (!status) {
		cJSON *report = report_begin(adm);

		summary_report(report, summaries.pools);
		report_number(report, "count", count);
		report_end(report);
	}
	summaries_free(&summaries);
	return status;
}

static uint32_t clamped(const struct adm *adm, enum option_id id)
{
	return (uint32_t)MIN(adm->number[id], UINT32_MAX);
}

static enum status pool_create(struct adm *adm)
{
	struct pmkv_cluster_pool_opts opts = {
		.size = sizeof(opts),
		.replicas = clamped(adm, OPT_REPLICAS),
		.minimum = clamped(adm, OPT_MINIMUM),
		.partitions = clamped(adm, OPT_PARTITIONS),
		.expected_count = adm->number[OPT_EXPECTED_COUNT],
	};
	int rc = pmkv_cluster_pool_create(adm->cluster, adm->args[0], adm->number[OPT_SIZE],
					  PMKV_EXCL | PMKV_RDONLY, &opts, &adm->spread);

	if (rc == -EEXIST && !adm->text[OPT_EXCL])
		complain("pool '%s' exists, and is left as it is; 'pmkvadm pool grow' enlarges it",
			 adm->args[0]);
	else if (rc)
		return adm_failed(adm, rc);
	return adm->text[OPT_JSON] ? pool_info(adm) : DONE;
}

static enum status pool_list(struct adm *adm)
{
	struct summaries summaries = { 0 };
	enum status status = summaries_load(adm, NULL, &summaries);
	struct listing listing = { .adm = adm };

	for (size_t i = 0; !status && i < summaries.count; i++)
		list_pool(summaries.pools[i].name, summaries.pools[i].bytes, &listing);
	if (!status && adm->text[OPT_JSON])
		list_end(stdout, listing.count);
	summaries_free(&summaries);
	return status;
}

static enum status pool_grow(struct adm *adm)
{
	enum status status =
		cluster_open(adm, 0)
			?: pool_result(adm,
				       pmkv_cluster_pool_grow(adm->spread, adm->number[OPT_SIZE]));

	/* Too small a size is no misuse of the tool: it depends on the pool. */
	if (status)
		return status == WRONG_USAGE ? FAILED : status;
	return adm->text[OPT_JSON] ? pool_info(adm) : DONE;
}

static enum status pool_delete(struct adm *adm)
{
	return pool_result(adm, pmkv_cluster_pool_delete(adm->cluster, adm->args[0]));
}

typedef enum status command_fn(struct adm *adm);

/* NULL for a command that a cluster does not have. */
static command_fn *version_of(const struct command *command)
{
	static command_fn *const versions[][2] = {
		{ cmd_pool_create, pool_create },
		{ cmd_pool_list, pool_list },
		{ cmd_pool_info, pool_info },
		{ cmd_pool_grow, pool_grow },
		{ cmd_pool_delete, pool_delete },
		{ cmd_put, cmd_put },
		{ cmd_get, cmd_get },
		{ cmd_stat, cmd_stat },
		{ cmd_erase, cmd_erase },
		{ cmd_swap, cmd_swap },
		{ cmd_find, cmd_find },
		{ cmd_invoke, cmd_invoke },
	};

	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		if (versions[i][0] == command->run)
			return versions[i][1];
	}
	return command->access == ACCESS_CLUSTER ? command->run : NULL;
}

static enum status run(struct adm *adm, const char *uri, command_fn *command)
{
	static const struct backend backend = { cluster_open, cluster_run, cluster_find,
						cluster_errmsg };
	struct pmkv_connect_opts shards = { .size = sizeof(shards),
					    .credentials = adm->text[OPT_CREDENTIALS] };
	struct pmkv_cluster_opts opts = { .size = sizeof(opts),
					  .timeout_ms = (uint32_t)adm->number[OPT_TIMEOUT],
					  .shards = &shards };
	enum access access = adm->command->access;
	enum status status = DONE;
	int rc = pmkv_cluster_connect(uri, &opts, &adm->cluster);

	adm->backend = &backend;
	if (rc)
		return adm_failed(adm, rc);
	if (command != pool_grow && (access == ACCESS_READ || access == ACCESS_WRITE))
		status = cluster_open(adm, access == ACCESS_READ ? PMKV_RDONLY : 0);
	status = status ?: command(adm);
	pmkv_cluster_pool_close(adm->spread);
	pmkv_cluster_disconnect(adm->cluster);
	return status;
}

static const char *refusal(const struct adm *adm, bool clustered)
{
	if (clustered && adm->text[OPT_PLUGIN])
		return "with --plugin is for a file: store; a cluster's nodes have their own";
	if (!clustered && adm->command->access == ACCESS_CLUSTER)
		return "needs a cluster; give -u etcd://HOST, or start one with 'pmkvadm cluster try DIR'";
	if (!clustered &&
	    (adm->text[OPT_REPLICAS] || adm->text[OPT_MINIMUM] || adm->text[OPT_PARTITIONS]))
		return "takes --replicas, --minimum and --partitions only in a cluster; give -u etcd://HOST";
	return NULL;
}

bool cluster_takes(struct adm *adm, enum status *status)
{
	const char *uri = adm->text[OPT_URI] ?: getenv("PMKV_URI") ?: "";
	bool clustered = is_cluster_uri(uri);
	command_fn *command = version_of(adm->command);

	if (!command)
		return false;
	if (refusal(adm, clustered)) {
		complain("%s %s", adm->command->name, refusal(adm, clustered));
		*status = WRONG_USAGE;
		return true;
	}
	if (clustered)
		*status = run(adm, uri, command);
	return clustered;
}
