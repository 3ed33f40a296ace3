// SPDX-License-Identifier: BSD-3-Clause
#include "cluster.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cluster/agent.h"
#include "keys.h"
#include "log.h"

#define DEFAULT_ETCD	      "etcd://127.0.0.1"
#define DEFAULT_LEASE_SECONDS 5

struct membership {
	struct agent *agent;
	size_t count;
	struct shard *shards[ITEMS_MAX];
	char *uris[ITEMS_MAX + 1];
	char *etcd;
	char host[HOST_NAME_MAX + 1];
	struct pmkv_connect_opts connect;
};

static void notify(void *arg, enum pmkv_event event, const char *node, const void *message,
		   size_t len)
{
	const struct membership *membership = arg;

	if (event != PMKV_EVENT_MESSAGE)
		log_line(LOG_INFO, "cluster: node %s has %s", node,
			 event == PMKV_EVENT_JOIN ? "joined" : "left");
	for (size_t i = 0; i < membership->count; i++) {
		int rc = shard_notify(membership->shards[i], event, node, message, len);

		if (rc)
			log_line(LOG_WARNING, "cluster: the plugins have missed an event: %s",
				 strerror(-rc));
	}
}

/* Others reach a shard at its first network address, or else at its socket. */
static int advertise(const struct shard_config *shard, const char *addr, char **out,
		     struct error *err)
{
	const struct listen_addr *address = shard->listen;
	char uri[URI_SIZE], path[PATH_MAX];
	bool bare_ipv6 = addr && *addr != '[' && strchr(addr, ':');
	int rc;

	while (!address->host && address < shard->listen + shard->listen_count - 1)
		address++;
	if (!address->host) {
		if (!realpath(strchr(address->uri, ':') + 1, path))
			return failure(err, -errno, "%s: %m", address->uri);
		snprintf(uri, sizeof(uri), "shm:%.1000s", path);
	} else if (address->net || (strncmp(address->host, HOST_ANY, address->host_len) != 0 &&
				    strncmp(address->host, "[::]", address->host_len) != 0)) {
		rc = listen_resolve(address, uri, err);
		if (rc)
			return rc;
	} else if (addr) {
		snprintf(uri, sizeof(uri), "%s%s%.*s%s:%d",
			 address->verbs ? VERBS_SCHEME : TCP_SCHEME, bare_ipv6 ? "[" : "",
			 NI_MAXHOST, addr, bare_ipv6 ? "]" : "", address->port);
	} else {
		return failure(err, -EINVAL,
			       "%s listens on every address; give the one for clients as addr",
			       shard->name);
	}
	*out = or_exit(strdup(uri));
	return pv_uri_check(uri, &(bool){ false }, err);
}

static int start(struct membership *membership, const cJSON *json, struct error *err)
{
	struct agent_opts opts = {
		.cluster = { .size = sizeof(opts.cluster),
			     .silence_ms = json_int(json, "silence_ms", 0),
			     .shards = &membership->connect,
			     .etcd_ca_path = json_string(json, "etcd_ca_path") ?: "",
			     .etcd_cert_path = json_string(json, "etcd_cert_path") ?: "",
			     .etcd_key_path = json_string(json, "etcd_key_path") ?: "",
			     .etcd_user = json_string(json, "etcd_user") ?: "",
			     .etcd_password_path = json_string(json, "etcd_password_path") ?: "" },
		.node = json_string(json, "name") ?: membership->host,
		.shards = (const char *const *)membership->uris,
		.lease_seconds = json_int(json, "lease_seconds", 0) ?: DEFAULT_LEASE_SECONDS,
		.notify = notify,
		.arg = membership,
		.log = log_line,
	};

	membership->connect = (struct pmkv_connect_opts){
		.size = sizeof(membership->connect),
		.credentials = json_string(json, "credentials_path") ?: "",
	};
	gethostname(membership->host, HOST_NAME_MAX);
	if (asprintf(&membership->etcd, "%s/%s", json_string(json, "etcd") ?: DEFAULT_ETCD,
		     json_string(json, "group")) < 0)
		or_exit(NULL);
	opts.uri = membership->etcd;
	return agent_start(&opts, &membership->agent, err);
}

int cluster_join(const struct config *config, struct shard *const *shards, struct membership **out,
		 struct error *err)
{
	const cJSON *json = json_get(config->json, "cluster");
	struct membership *membership;
	int rc = 0;

	if (!json)
		return 0;
	membership = or_exit(calloc(1, sizeof(*membership)));
	for (size_t i = 0; !rc && i < config->shard_count; i++) {
		membership->shards[membership->count++] = shards[i];
		rc = advertise(&config->shards[i], json_string(json, "addr"), &membership->uris[i],
			       err);
	}
	rc = rc ?: start(membership, json, err);
	if (rc) {
		cluster_leave(membership);
		return failure(err, rc, "cluster: %s", err->text);
	}
	*out = membership;
	return 0;
}

void cluster_leave(struct membership *membership)
{
	if (!membership)
		return;
	agent_stop(membership->agent);
	for (size_t i = 0; i < membership->count; i++)
		free(membership->uris[i]);
	free(membership->etcd);
	free(membership);
}
