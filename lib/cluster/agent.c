// SPDX-License-Identifier: BSD-3-Clause
/* Registering under a lease, and turning what others do in etcd into events. */
#include <pthread.h>
#include <syslog.h>

#include "cluster/internal.h"
#include "cluster/tend.h"

#define TICK_MAX_NS	(250 * NS_PER_MS)
#define TICKS_PER_LEASE 8U

struct agent {
	struct agent_opts opts;
	struct pmkv_cluster *cluster; /* the member thread's */
	struct tender tender;
	char *shards; /* as JSON */
	uint64_t lease;
	bool registered;
	uint64_t seen;	  /* the revision up to which events have been given */
	uint64_t message; /* that of the last message */
	int fault;	  /* the last that was logged */

	pthread_mutex_t lock;
	pthread_cond_t wake;
	uint32_t thread_count;
	pthread_t threads[2];
};

struct claim {
	const struct agent *agent;
	uint64_t alive; /* the revision of the name's present holder, or 0 */
	bool same;	/* it has these very shards */
};

static int claim_read(const struct etcd_entry *entry, void *arg)
{
	struct claim *claim = arg;
	const char *what = strrchr(entry->key, '/');

	if (!strcmp(what, "/alive")) {
		claim->alive = entry->modified;
	} else if (!strcmp(what, "/shards")) {
		char *text = cJSON_PrintUnformatted(entry->value);

		claim->same = text && !strcmp(text, claim->agent->shards);
		free(text);
	}
	return 0;
}

/* One that held the name at the addresses that this daemon now has is its own earlier life. */
static int enrol(struct agent *agent)
{
	char folder[ETCD_KEY_SIZE], alive[ETCD_KEY_SIZE], shards[ETCD_KEY_SIZE];
	struct etcd *etcd = agent->cluster->etcd;
	struct claim claim = { .agent = agent };
	int rc;

	snprintf(folder, sizeof(folder), "nodes/%s/", agent->opts.node);
	snprintf(alive, sizeof(alive), "nodes/%s/alive", agent->opts.node);
	snprintf(shards, sizeof(shards), "nodes/%s/shards", agent->opts.node);
	rc = etcd_get(etcd, folder, 0, claim_read, &claim);
	if (!rc && claim.alive && !claim.same)
		return failure(
			&agent->cluster->err, -EEXIST,
			"a node named \"%s\" is alive at other addresses; stop it, or change cluster.name",
			agent->opts.node);
	rc = rc
		     ?: etcd_commit(etcd, &(struct etcd_txn){ { { alive, false, claim.alive } },
							      { { alive, "true", agent->lease },
								{ shards, agent->shards, 0 } } });
	if (rc)
		return rc;
	agent->registered = true;
	agent->opts.log(LOG_INFO, "cluster: registered as node %s", agent->opts.node);
	return 0;
}

static int lease_hold(struct agent *agent)
{
	struct etcd *etcd = agent->cluster->etcd;
	int rc = agent->lease ? etcd_lease_renew(etcd, agent->lease) : -ENOENT;

	if (rc == -ENOENT) {
		agent->registered = false;
		rc = etcd_lease_grant(etcd, agent->opts.lease_seconds, &agent->lease);
	}
	return rc ?: agent->registered ? 0 : enrol(agent);
}

/* A node that has registered anew has left and joined, however quickly. */
static void nodes_announce(struct agent *agent)
{
	const struct agent_opts *opts = &agent->opts;
	struct node *node;

	RB_FOREACH(node, nodes, &agent->cluster->nodes) {
		if (node->announced == node->alive)
			continue;
		if (node->announced)
			opts->notify(opts->arg, PMKV_EVENT_LEAVE, node->name, NULL, 0);
		if (node->alive)
			opts->notify(opts->arg, PMKV_EVENT_JOIN, node->name, NULL, 0);
		node->announced = node->alive;
		agent->tender.urgent = true;
	}
}

static int message_read(const struct etcd_entry *entry, void *arg)
{
	struct agent *agent = arg;
	const char *from = text_of(entry->value, "from"), *text = text_of(entry->value, "data");
	size_t len;
	char *data = from && text ? base64_decode(text, &len) : NULL;

	if (data)
		agent->opts.notify(agent->opts.arg, PMKV_EVENT_MESSAGE, from, data, len);
	free(data);
	agent->message = entry->modified;
	return 0;
}

/* Every answer of etcd's has its revision, so renewing the lease tells whether there is news. */
static int news_read(struct agent *agent)
{
	struct etcd *etcd = agent->cluster->etcd;
	uint64_t revision = etcd_revision(etcd);
	int rc;

	if (revision == agent->seen)
		return 0;
	rc = nodes_load(agent->cluster);
	if (rc)
		return rc;
	nodes_announce(agent);
	/* At the start; or etcd has been replaced, since a read is never out of date. */
	if (!agent->message || etcd_revision(etcd) < agent->message)
		agent->message = etcd_revision(etcd);
	rc = etcd_get(etcd, "messages/", agent->message + 1, message_read, agent);
	if (!rc)
		agent->tender.revision = agent->seen = revision;
	return rc;
}

/* Returns false once the agent is to stop. */
static bool rest(struct agent *agent)
{
	uint64_t until_ns = monotonic_ns() + MIN(TICK_MAX_NS, agent->opts.lease_seconds * NS_PER_S /
								      TICKS_PER_LEASE);
	struct timespec until = { (time_t)(until_ns / NS_PER_S), (long)(until_ns % NS_PER_S) };

	pthread_mutex_lock(&agent->lock);
	if (!agent->tender.cluster->stopping)
		pthread_cond_clockwait(&agent->wake, &agent->lock, CLOCK_MONOTONIC, &until);
	pthread_mutex_unlock(&agent->lock);
	return !agent->tender.cluster->stopping;
}

static void *member_main(void *arg)
{
	struct agent *agent = arg;

	do {
		int rc = lease_hold(agent) ?: news_read(agent);

		if (rc && rc != agent->fault)
			agent->opts.log(LOG_WARNING, "cluster: %s", agent->cluster->err.text);
		else if (!rc && agent->fault)
			agent->opts.log(LOG_INFO, "cluster: in touch with etcd again");
		agent->fault = rc;
		agent->tender.member = !rc;
	} while (rest(agent));
	if (agent->lease && !agent->fault)
		(void)etcd_lease_revoke(agent->cluster->etcd, agent->lease);
	return NULL;
}

static void *tender_main(void *arg)
{
	struct agent *agent = arg;

	while (rest(agent))
		tend(&agent->tender);
	return NULL;
}

static int agent_prepare(struct agent *agent, struct error *err)
{
	const struct agent_opts *opts = &agent->opts;
	int count = 0, rc = etcd_check_name("node", opts->node, err);
	cJSON *shards;

	rc = rc ?: cluster_create(opts->uri, &opts->cluster, err, &agent->cluster)
		?: cluster_create(opts->uri, &opts->cluster, err, &agent->tender.cluster);
	if (rc)
		return rc;
	agent->tender.opts = opts;
	while (opts->shards[count])
		count++;
	shards = cJSON_CreateStringArray(opts->shards, count);
	agent->shards = cJSON_PrintUnformatted(shards);
	cJSON_Delete(shards);
	return agent->shards ? 0 : failure(err, -ENOMEM, "out of memory");
}

int agent_start(const struct agent_opts *opts, struct agent **out, struct error *err)
{
	static void *(*const mains[])(void *) = { member_main, tender_main };
	struct agent *agent = calloc(1, sizeof(*agent));
	int rc;

	if (!agent)
		return failure(err, -ENOMEM, "out of memory");
	agent->opts = *opts;
	pthread_mutex_init(&agent->lock, NULL);
	pthread_cond_init(&agent->wake, NULL);
	rc = agent_prepare(agent, err);
	for (size_t i = 0; !rc && i < ARRAY_SIZE(mains); i++) {
		rc = -pthread_create(&agent->threads[i], NULL, mains[i], agent);
		if (rc)
			error_set(err, "cannot start a thread: %s", strerror(-rc));
		else
			agent->thread_count++;
	}
	if (rc)
		agent_stop(agent);
	else
		*out = agent;
	return rc;
}

void agent_stop(struct agent *agent)
{
	if (!agent)
		return;
	if (agent->thread_count) {
		pthread_mutex_lock(&agent->lock);
		agent->tender.cluster->stopping = true;
		pthread_cond_broadcast(&agent->wake);
		pthread_mutex_unlock(&agent->lock);
	}
	while (agent->thread_count)
		pthread_join(agent->threads[--agent->thread_count], NULL);
	pmkv_cluster_disconnect(agent->tender.cluster);
	pmkv_cluster_disconnect(agent->cluster);
	pthread_cond_destroy(&agent->wake);
	pthread_mutex_destroy(&agent->lock);
	free(agent->shards);
	free(agent);
}
