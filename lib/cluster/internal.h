/* SPDX-License-Identifier: BSD-3-Clause */
/* The cluster client's state, and what its files share. pmkv-cluster(7) gives the protocol. */
#ifndef CLUSTER_INTERNAL_H
#define CLUSTER_INTERNAL_H

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/etcd.h"
#include "wire/replica.h"

#define NODE_SHARDS_MAX 256U
#define ROUND_OPS	PMKV_ATOMIC_OPS_MAX /* of the caller's, that travel at once */

/* The way to one shard. It lasts as long as the cluster, so its address identifies the shard. */
struct link {
	struct node *node;
	uint32_t shard;
	uint32_t load; /* for planning: the replicas of one pool that it has */
	char *uri;     /* NULL if its node has no such shard */
	struct pmkv_conn *conn;
	uint64_t retry_ns; /* until then it is taken to fail again, as below */
	struct error fault;
	uint32_t queued; /* in this round: not yet submitted, and not yet ended */
	uint32_t pending;
	struct pmkv_op *queue[3 * ROUND_OPS];
};

struct node {
	char name[PMKV_NODE_NAME_MAX + 1];
	bool added;
	uint64_t alive;	    /* the revision at which it registered, or 0 */
	uint64_t met;	    /* the last of those that was not 0 */
	uint64_t announced; /* agent.c's: alive, as the plugins know it */
	uint32_t shard_count;
	RB_ENTRY(node) entry;
	struct link *links[NODE_SHARDS_MAX];
};

RB_HEAD(nodes, node);
RB_PROTOTYPE(nodes, node, entry, node_compare)

struct pmkv_cluster {
	struct etcd *etcd;
	struct pmkv_connect_opts shard_opts;
	uint64_t timeout_ns;
	uint64_t silence_ns;
	pid_t pid;
	atomic_bool stopping; /* from another thread: give up any long copy */
	struct nodes nodes;
	uint64_t alive_sum; /* of theirs, so it changes when one comes or goes */
	LIST_HEAD(, pmkv_cluster_pool) pools;
	struct round *round; /* run.c's, once it is needed */
	struct error err;
};

/* Shards, each on a node of its own. */
struct places {
	uint32_t count;
	struct link *links[PMKV_REPLICAS_MAX];
};

/* What etcd holds for a pool. */
struct layout {
	struct pmkv_cluster *cluster;
	char name[PMKV_CLUSTER_NAME_MAX + 1];
	uint32_t id; /* random, so that nothing is left over from an earlier pool of the name */
	uint32_t partitions;
	uint32_t replicas;
	uint32_t minimum;
	uint64_t bytes; /* these two are for one partition */
	uint64_t expected_count;
	uint64_t created; /* revisions */
	uint64_t modified;
	struct places *homes; /* where each partition belongs */
};

/* And for a partition. */
struct record {
	uint64_t epoch;	   /* the latest to be committed; 0 if it has yet to be made */
	uint64_t claimed;  /* the latest to be begun */
	uint64_t position; /* at which the epoch starts */
	uint64_t writer;   /* the random number of the handle that may write in it */
	struct places members;
	uint64_t modified;
};

/* A partition as one client sees it. */
struct part {
	struct pmkv_cluster_pool *pool;
	uint32_t index;
	struct record record;
	struct pmkv_pool
		*handles[PMKV_REPLICAS_MAX]; /* on the record's members, while it is bound */
	uint32_t reader;		     /* which of them serves reads */
	bool bound;
	bool writing; /* bound as the writer */
	bool owned;   /* it has been, at some time */
	bool deposed;
	bool diverged;	/* its replicas have answered one write differently, and still differ */
	uint64_t spent; /* it can no longer write in this epoch, or any before */
	uint64_t position;
	uint64_t version;    /* at least that of the next write */
	uint64_t stamped_ns; /* when the replicas were last given one; 0 if they need it */
	struct leg *leg;     /* run.c's */
};

struct pmkv_cluster_pool {
	struct layout layout; /* its cluster is NULL after the disconnect */
	unsigned flags;
	uint64_t writer; /* 0 if it only reads */
	LIST_ENTRY(pmkv_cluster_pool) link;
	struct part parts[];
};

static inline int no_memory(struct pmkv_cluster *cluster)
{
	return failure(&cluster->err, -ENOMEM, "out of memory");
}

/* Whether a shard's result means that the connection has gone, and with it the reply. */
static inline bool is_lost(int rc)
{
	return rc == -ECONNRESET || rc == -ETIMEDOUT || rc == -ESTALE || rc == -EPROTO;
}

/* Whether it lies with the caller's settings or rights, so that waiting would not help. */
static inline bool is_denied(int rc)
{
	return rc == -EACCES || rc == -ENOKEY || rc == -EKEYREJECTED || rc == -EINVAL;
}

static inline bool places_have(const struct places *places, const struct link *link)
{
	for (uint32_t i = 0; i < places->count; i++) {
		if (places->links[i] == link)
			return true;
	}
	return false;
}

static inline bool places_have_node(const struct places *places, const struct node *node)
{
	for (uint32_t i = 0; i < places->count; i++) {
		if (places->links[i]->node == node)
			return true;
	}
	return false;
}

static inline bool places_same(const struct places *a, const struct places *b)
{
	bool same = a->count == b->count;

	for (uint32_t i = 0; i < a->count; i++)
		same &= places_have(b, a->links[i]);
	return same;
}

/* cluster.c */
int cluster_create(const char *uri, const struct pmkv_cluster_opts *opts, struct error *err,
		   struct pmkv_cluster **out); /* sends nothing */
int cluster_check(struct pmkv_cluster *cluster);
int struct_check(const void *theirs, size_t our_size, const char *name, struct error *err);

/* Tries again what may pass, at growing intervals, until the cluster's time-out. */
struct retry {
	struct pmkv_cluster *cluster;
	uint64_t deadline_ns;
	uint64_t pause_ns;
};

/* Whether to. If not, *@rc is what the caller returns. -EINPROGRESS asks for no pause. */
bool retry_after(struct retry *retry, int *rc);

/* nodes.c */
int nodes_load(struct pmkv_cluster *cluster);
void nodes_free(struct pmkv_cluster *cluster);
struct node *node_find(struct pmkv_cluster *cluster, const char *name);
struct link *link_get(struct pmkv_cluster *cluster, const char *name, uint32_t shard);
int link_connect(struct pmkv_cluster *cluster, struct link *link);

/* Takes the words for @rc, if it is a failure; one of the connection is remembered for a while. */
int link_result(struct pmkv_cluster *cluster, struct link *link, int rc);

/* seat.c: one replica, through a handle of its own. */
struct seat {
	struct pmkv_cluster *cluster;
	struct link *link;
	struct pmkv_pool *pool;
	struct replica_state state; /* as of the last request */
};

enum seat_mode {
	SEAT_READ,
	SEAT_WRITE,
	SEAT_CREATE, /* likewise, made or grown to the layout's size */
};

void local_name(const struct layout *layout, uint32_t index, char name[PMKV_NAME_MAX + 1]);
bool local_name_read(const char *name, uint32_t *id, uint32_t *index);
int seat_open(struct seat *seat, const struct layout *layout, uint32_t index, struct link *link,
	      enum seat_mode mode);
int seat_ask(struct seat *seat, struct replica_request request);
void seat_close(struct seat *seat);

static inline int seat_result(const struct seat *seat, int rc)
{
	return link_result(seat->cluster, seat->link, rc);
}

static inline struct pmkv_op replica_op(struct pmkv_pool *pool,
					const struct replica_request *request,
					struct replica_state *state)
{
	return (struct pmkv_op){ .size = sizeof(struct pmkv_op),
				 .opcode = WIRE_REPLICA,
				 .pool = pool,
				 .key = request,
				 .key_len = sizeof(*request),
				 .buf = state,
				 .buf_len = sizeof(*state) };
}

static inline bool in_force(const struct replica_state *state, uint64_t epoch)
{
	return state->flags & REPLICA_LIVE && state->installed == epoch && state->promised == epoch;
}

/* map.c. Loading gives -ENOENT for a missing pool; saving, -EAGAIN if what was read has changed. */
typedef int layout_fn(struct layout *layout, void *arg); /* may take the homes, leaving NULL */
int layouts_visit(struct pmkv_cluster *cluster, const char *name, layout_fn *visit, void *arg);
int layout_load(struct pmkv_cluster *cluster, const char *name, struct layout *layout);
int layout_refresh(struct layout *layout); /* -ESTALE if the pool has been deleted */
int layout_save(struct layout *layout);
int layout_delete(const struct layout *layout, uint64_t revision); /* if no record is newer */
int record_load(const struct layout *layout, uint32_t index, struct record *record);
int records_load(const struct layout *layout, struct record **records); /* all, for free() */
int record_save(const struct layout *layout, uint32_t index, struct record *record);

/* place.c */
uint32_t partition_of(const struct layout *layout, const void *key, size_t key_len);
uint32_t nodes_added(struct pmkv_cluster *cluster, uint32_t *shards);

/* Gives homes to the replicas that lack one, and its share to each shard that has none. */
int layout_plan(struct layout *layout);

/* copy.c */
struct copy {
	struct seat *source;
	struct seat *target; /* bound as its mover */
	uint64_t since;	     /* keys with lower versions are the same, but for erasures */
	bool related;	     /* equal versions mean equal values */
	bool voided;
	uint64_t keys; /* that the last pass changed */
};

/* Brings the target close, while the source is being written. */
int copy_approach(struct copy *copy);
/* Makes it the same, while neither is. */
int copy_finish(struct copy *copy);
/* Whether replicas that are not being written are the same; -EUCLEAN if not. */
int copies_compare(struct seat *const *seats, uint32_t count, uint64_t *keys);

/* move.c */
struct intent {
	uint64_t writer;    /* to install, or 0 to keep the record's */
	bool take_over;	    /* even if that one is connected */
	bool tend;	    /* as a daemon: heed leases, and do nothing if all is well */
	bool homeward;	    /* take in the homes that are not members, however long the copy */
	bool distrust;	    /* the replicas have been seen to differ */
	uint64_t *verified; /* if not NULL: compare them, and count the keys here */
};

/* One attempt at a new epoch, from a @record that was just loaded. -EALREADY if none is needed. */
int partition_move(const struct layout *layout, uint32_t index, struct record *record,
		   const struct intent *intent);

/* -EBUSY if a member that answers has a writer's handle open. */
int partition_unattended(const struct layout *layout, uint32_t index, const struct record *record);

/* part.c */
int part_ready(struct part *part, bool write, struct retry *retry);
void part_unbind(struct part *part);

/*
 * Runs @read on a replica, as often as it takes for every replica to have what that one showed.
 * With @retry NULL, it has a time-out of its own.
 */
int part_read(struct part *part, int (*read)(struct seat *seat, void *arg), void *arg,
	      struct retry *retry);

/* pool.c */
int pool_check(struct pmkv_cluster_pool *pool);
int pool_check_writer(const struct pmkv_cluster_pool *pool);

#endif
