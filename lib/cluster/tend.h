/* SPDX-License-Identifier: BSD-3-Clause */
/* What agent.c needs of tend.c. */
#ifndef CLUSTER_TEND_H
#define CLUSTER_TEND_H

#include <stdatomic.h>
#include <stdbool.h>

#include "cluster/agent.h"

struct tender {
	const struct agent_opts *opts;
	struct pmkv_cluster *cluster;
	/* These three are set by the thread that holds the lease. */
	atomic_bool member;
	atomic_bool urgent; /* a node has come or gone */
	_Atomic uint64_t revision;

	uint64_t tended;   /* the revision at the last pass */
	uint64_t rest_ns;  /* until when it spares etcd, unless it is urgent */
	uint64_t again_ns; /* when to try what that left undone, or 0 */
	uint64_t sweep_ns; /* when to look at every partition, whatever etcd says */
	bool sweeping;
	struct error trouble; /* the first of this pass, and of the one before */
	struct error reported;
};

/* Makes a pass over this node's partitions, if there is cause. */
void tend(struct tender *tender);

#endif
