/* SPDX-License-Identifier: BSD-3-Clause */
/* A round: some of the caller's operations, on their way to every replica at once. */
#ifndef CLUSTER_ROUND_H
#define CLUSTER_ROUND_H

#include "cluster/internal.h"

/* One of the caller's operations. */
struct task {
	struct pmkv_op *op;
	struct task *next; /* on its partition */
	bool writes;
	struct pmkv_op copies[PMKV_REPLICAS_MAX]; /* by member; a read has only the first */
};

/* A partition's part in a round: its next tasks, which all write or all read. */
struct leg {
	struct part *part;
	struct task *first; /* the first that has not ended, or NULL */
	struct task *last;
	uint32_t count;	     /* of those that were sent */
	uint64_t stalled_ns; /* since when rounds have ended none, or 0 */
	struct places members;
	struct replica_request stamp;
	struct pmkv_op stamps[PMKV_REPLICAS_MAX];
	struct pmkv_op asks[PMKV_REPLICAS_MAX]; /* for the state after the tasks */
	struct replica_state states[PMKV_REPLICAS_MAX];
};

struct round {
	struct pmkv_cluster *cluster;
	bool atomic;
	const struct pmkv_op *failed; /* the first of the call, and why */
	struct error failure;
	bool lone; /* one operation was sent, so a connection's last words are about it */
	struct retry recovery; /* for all the partitions that fail in it */
	uint32_t leg_count;
	uint32_t link_count;
	struct leg legs[ROUND_OPS];
	struct link *links[ROUND_OPS * PMKV_REPLICAS_MAX];
	struct task tasks[ROUND_OPS];
};

/* Ends the leg's first task. The words for a failure are the cluster's. */
void task_end(struct round *round, struct leg *leg, int rc);

/* After the replies: ends the tasks whose outcome is known, and leaves those to be sent again. */
void leg_conclude_writes(struct round *round, struct leg *leg);
void leg_conclude_reads(struct round *round, struct leg *leg);

static inline struct pmkv_op task_copy(const struct task *task, struct pmkv_pool *handle)
{
	struct pmkv_op copy = *task->op;

	copy.size = sizeof(copy);
	copy.pool = handle;
	if (task->writes)
		copy.buf = NULL; /* each replica's responses need a place of their own */
	return copy;
}

#endif
