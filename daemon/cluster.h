/* SPDX-License-Identifier: BSD-3-Clause */
/* The configuration's cluster section. */
#ifndef DAEMON_CLUSTER_H
#define DAEMON_CLUSTER_H

#include "config.h"
#include "shard/shard.h"

struct membership;

#ifdef HAVE_CLUSTER

/* Joins the cluster, if there is one. @shards are the configuration's, and are serving. */
int cluster_join(const struct config *config, struct shard *const *shards, struct membership **out,
		 struct error *err);

/* Takes NULL. */
void cluster_leave(struct membership *membership);

#else

static inline int cluster_join(const struct config *config, struct shard *const *shards,
			       struct membership **out, struct error *err)
{
	return 0;
}

static inline void cluster_leave(struct membership *membership)
{
}

#endif

#endif
