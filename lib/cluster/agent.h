/* SPDX-License-Identifier: BSD-3-Clause */
/* A daemon's part in its cluster: one thread holds its lease, and another tends its partitions. */
#ifndef CLUSTER_AGENT_H
#define CLUSTER_AGENT_H

#include <pmkv/cluster.h>
#include <pmkv/plugin.h>

#include "base/error.h"

struct agent;

/* What it points to must outlast the agent. The callbacks run on the agent's threads. */
struct agent_opts {
	const char *uri;
	struct pmkv_cluster_opts cluster;
	const char *node;
	const char *const *shards; /* the URIs by which others reach them, then NULL */
	uint32_t lease_seconds;
	void (*notify)(void *arg, enum pmkv_event event, const char *node, const void *message,
		       size_t len);
	void *arg;
	__attribute__((format(printf, 2, 3))) void (*log)(int level, const char *format, ...);
};

/* Fails only for a fault in @opts: the agent waits for etcd. */
int agent_start(const struct agent_opts *opts, struct agent **out, struct error *err);

/* Gives up the lease, so that the others need not wait for it to run out. Takes NULL. */
void agent_stop(struct agent *agent);

#endif
