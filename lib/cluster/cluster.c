// SPDX-License-Identifier: BSD-3-Clause
/* A cluster's handle: its options, its failures, and its patience. */
#include <unistd.h>

#include "cluster/internal.h"

#define DEFAULT_TIMEOUT_MS 30000U
#define DEFAULT_SILENCE_MS 2000U
#define STRUCT_BYTES_MAX   4096U
#define PAUSE_MIN_NS	   NS_PER_MS
#define PAUSE_MAX_NS	   (100 * NS_PER_MS)

static _Thread_local struct error connect_error;

const char *pmkv_cluster_errmsg(const struct pmkv_cluster *cluster)
{
	const char *text = cluster ? cluster->err.text : connect_error.text;

	return *text ? text : "no error";
}

int cluster_check(struct pmkv_cluster *cluster)
{
	if (!cluster)
		return failure(&connect_error, -EINVAL, "the cluster is NULL");
	if (cluster->pid != getpid())
		return failure(
			&cluster->err, -ESTALE,
			"the cluster's handle belongs to the parent process; connect again after a fork");
	return 0;
}

int struct_check(const void *theirs, size_t our_size, const char *name, struct error *err)
{
	uint32_t size = *(const uint32_t *)theirs;

	if (size < our_size || size > STRUCT_BYTES_MAX)
		return failure(err, -EINVAL, "the struct %s has size %u; set that to its sizeof",
			       name, size);
	while (size > our_size && !((const uint8_t *)theirs)[size - 1])
		size--;
	if (size > our_size)
		return failure(err, -E2BIG,
			       "the struct %s is newer than libpmkv-cluster %s; upgrade it", name,
			       PMKV_VERSION);
	return 0;
}

bool retry_after(struct retry *retry, int *rc)
{
	struct pmkv_cluster *cluster = retry->cluster;
	uint64_t now_ns;

	if (*rc != -EAGAIN && *rc != -EINPROGRESS && *rc != -EHOSTUNREACH && *rc != -EFENCED)
		return false;
	now_ns = monotonic_ns();
	retry->deadline_ns = retry->deadline_ns ?: now_ns + cluster->timeout_ns;
	if (now_ns >= retry->deadline_ns) {
		*rc = failure(&cluster->err, -ETIMEDOUT, "gave up after %.3g s: %s",
			      (double)cluster->timeout_ns / NS_PER_S, cluster->err.text);
		return false;
	}
	if (*rc == -EINPROGRESS)
		return true;
	/* Uneven, so that two who collided do not again. */
	retry->pause_ns = MIN(retry->pause_ns + retry->pause_ns / 2 + PAUSE_MIN_NS, PAUSE_MAX_NS);
	usleep((useconds_t)((retry->pause_ns / 2 + now_ns % retry->pause_ns) / NS_PER_US));
	return true;
}

static int cluster_setup(struct pmkv_cluster *cluster, const char *uri,
			 const struct pmkv_cluster_opts *given)
{
	struct pmkv_cluster_opts opts = { 0 };
	struct error *err = &cluster->err;
	int rc = given ? struct_check(given, sizeof(opts), "pmkv_cluster_opts", err) : 0;

	if (given && !rc)
		opts = *given;
	if (opts.shards)
		rc = struct_check(opts.shards, sizeof(*opts.shards), "pmkv_connect_opts", err);
	if (rc)
		return rc;
	if (opts.reserved)
		return failure(err, -EINVAL,
			       "the struct pmkv_cluster_opts sets its reserved field; zero it");
	opts.timeout_ms = opts.timeout_ms ?: DEFAULT_TIMEOUT_MS;
	opts.silence_ms = opts.silence_ms ?: DEFAULT_SILENCE_MS;
	cluster->timeout_ns = opts.timeout_ms * NS_PER_MS;
	cluster->silence_ns = opts.silence_ms * NS_PER_MS;
	cluster->pid = getpid();

	if (opts.shards)
		cluster->shard_opts = *opts.shards;
	cluster->shard_opts.size = sizeof(cluster->shard_opts);
	cluster->shard_opts.timeout_ms = opts.silence_ms;
	cluster->shard_opts.flags |= PMKV_NO_MAP; /* a mapping knows nothing of epochs */
	if (opts.shards && opts.shards->credentials) {
		cluster->shard_opts.credentials = strdup(opts.shards->credentials);
		if (!cluster->shard_opts.credentials)
			return no_memory(cluster);
	}
	return etcd_open(uri, &opts, err, &cluster->etcd);
}

int cluster_create(const char *uri, const struct pmkv_cluster_opts *opts, struct error *err,
		   struct pmkv_cluster **out)
{
	struct pmkv_cluster *cluster = calloc(1, sizeof(*cluster));
	int rc;

	if (!cluster)
		return failure(err, -ENOMEM, "out of memory");
	rc = cluster_setup(cluster, uri, opts);
	if (rc) {
		*err = cluster->err;
		free((void *)cluster->shard_opts.credentials);
		free(cluster);
		return rc;
	}
	*out = cluster;
	return 0;
}

int pmkv_cluster_connect(const char *uri, const struct pmkv_cluster_opts *opts,
			 struct pmkv_cluster **out)
{
	struct pmkv_cluster *cluster;
	int rc;

	if (!uri || !out)
		return failure(&connect_error, -EINVAL,
			       "pmkv_cluster_connect() needs a URI and a place for its result");
	rc = cluster_create(uri, opts, &connect_error, &cluster);
	if (rc)
		return rc;
	rc = nodes_load(cluster);
	if (rc) {
		connect_error = cluster->err;
		pmkv_cluster_disconnect(cluster);
		return rc;
	}
	*out = cluster;
	return 0;
}

void pmkv_cluster_disconnect(struct pmkv_cluster *cluster)
{
	struct pmkv_cluster_pool *pool;

	if (!cluster)
		return;
	LIST_FOREACH(pool, &cluster->pools, link) {
		for (uint32_t i = 0; i < pool->layout.partitions; i++)
			part_unbind(&pool->parts[i]);
		pool->layout.cluster = NULL;
	}
	nodes_free(cluster);
	/* A child must not say farewell on its parent's TLS connection. */
	if (cluster->pid == getpid())
		etcd_close(cluster->etcd);
	free((void *)cluster->shard_opts.credentials);
	free(cluster->round);
	free(cluster);
}
