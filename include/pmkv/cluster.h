/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Pools that are spread over the shards of several nodes, and replicated.
 * pmkv-cluster(7) describes them. Link with "pkg-config --libs pmkv-cluster".
 *
 * Calls return 0 or -errno as those of <pmkv/pmkv.h> do, and pmkv_cluster_errmsg()
 * gives the words. A cluster, with its pools, is used by one thread at a time.
 */
#ifndef PMKV_CLUSTER_H
#define PMKV_CLUSTER_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_REPLICAS_MAX     3U
#define PMKV_PARTITIONS_MAX   4096U
#define PMKV_CLUSTER_NAME_MAX 240U /* bytes in a pool's name */
#define PMKV_NODE_NAME_MAX    63U  /* letters, digits, '.', '_' and '-'; a group's likewise */

/* For opening a pool to write, beside PMKV_EXCL and PMKV_RDONLY. */
#define PMKV_TAKE_OVER (1U << 16) /* depose a writer that is still connected */
#define PMKV_ON_DEMAND (1U << 17) /* take each partition at the first write to it, not all now */

struct pmkv_cluster;
struct pmkv_cluster_pool;

/* Nothing here is needed after the call. */
struct pmkv_cluster_opts {
	uint32_t size;
	uint32_t timeout_ms; /* how long a call waits for a partition to recover; 0 for 30 s */
	uint32_t silence_ms; /* after which a shard counts as dead; 0 for 2 s */
	uint32_t reserved;   /* zero */
	const struct pmkv_connect_opts *shards; /* for each connection to a shard, or NULL */
	/* NULL for $PMKV_ETCD_CA_PATH, and so on; "" for none. */
	const char *etcd_ca_path;
	const char *etcd_cert_path;
	const char *etcd_key_path;
	const char *etcd_user;
	const char *etcd_password_path;
};

/**
 * pmkv_cluster_connect() - read a cluster's nodes from etcd
 * @uri:  "etcd://HOST[:PORT][,HOST[:PORT]]...[/GROUP]", or "etcds://" for TLS
 * @opts: NULL for defaults
 *
 * Return: 0 or -errno, notably -EHOSTUNREACH (no etcd answers) and -EACCES.
 */
PMKV_API int pmkv_cluster_connect(const char *uri, const struct pmkv_cluster_opts *opts,
				  struct pmkv_cluster **out);

/** pmkv_cluster_disconnect() - free @cluster, which may be NULL; its open pools go stale */
PMKV_API void pmkv_cluster_disconnect(struct pmkv_cluster *cluster);

/** pmkv_cluster_errmsg() - the last failure; given NULL, this thread's last failed connect */
PMKV_API const char *pmkv_cluster_errmsg(const struct pmkv_cluster *cluster);

/* Pools */

struct pmkv_cluster_pool_opts {
	uint32_t size;
	uint32_t replicas;   /* 0 for as many as there are nodes, up to PMKV_REPLICAS_MAX */
	uint32_t minimum;    /* of them, with which work goes on; 0 for 2 of 3, else 1 */
	uint32_t partitions; /* fixed for good; 0 for four a shard, and at least 16 */
	uint64_t expected_count;
};

/**
 * pmkv_cluster_pool_create() - create a pool, or open it as it is if it exists
 * @size:  bytes in one replica of the whole; each partition gets an equal share
 * @flags: PMKV_EXCL, and those of pmkv_cluster_pool_open()
 *
 * Return: as pmkv_pool_create(), or -ENODEV (too few nodes have been added).
 */
PMKV_API int pmkv_cluster_pool_create(struct pmkv_cluster *cluster, const char *name, uint64_t size,
				      unsigned flags, const struct pmkv_cluster_pool_opts *opts,
				      struct pmkv_cluster_pool **out);

/**
 * pmkv_cluster_pool_open() - open a pool, as a reader or as its writer
 * @flags: PMKV_RDONLY; or PMKV_TAKE_OVER and PMKV_ON_DEMAND
 *
 * Return: 0 or -errno, notably -ENOENT and -EBUSY (a partition has a writer).
 */
PMKV_API int pmkv_cluster_pool_open(struct pmkv_cluster *cluster, const char *name, unsigned flags,
				    struct pmkv_cluster_pool **out);

/**
 * pmkv_cluster_pool_close() - close a handle, and give up its partitions
 *
 * The handle is freed whatever the result. @pool may be NULL.
 */
PMKV_API int pmkv_cluster_pool_close(struct pmkv_cluster_pool *pool);

/**
 * pmkv_cluster_pool_delete() - remove a pool, which the nodes then wipe
 *
 * Return: 0 or -errno, notably -ENOENT and -EBUSY (a partition has a writer).
 */
PMKV_API int pmkv_cluster_pool_delete(struct pmkv_cluster *cluster, const char *name);

/** pmkv_cluster_pool_grow() - enlarge a pool to @size, as in pmkv_cluster_pool_create() */
PMKV_API int pmkv_cluster_pool_grow(struct pmkv_cluster_pool *pool, uint64_t size);

/* Keys and values */

/**
 * pmkv_cluster_run() - as pmkv_run(), on @pool; the operations' own pool is ignored
 *
 * Those on one partition take effect in order. An atomic batch or a swap lies within one
 * partition (or -EXDEV): if a key has text between '{' and '}', only that is hashed.
 *
 * Return: as pmkv_run(), or -EBUSY (another writer has the partition; nothing was written).
 */
PMKV_API int pmkv_cluster_run(struct pmkv_cluster_pool *pool, struct pmkv_op *ops, size_t count,
			      unsigned flags);

/* Each is as the call of <pmkv/pmkv.h> that has no "cluster" in its name. */
PMKV_API int pmkv_cluster_put(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
			      const void *value, size_t value_len, unsigned flags);
PMKV_API int pmkv_cluster_get(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
			      void **value, size_t *value_len);
PMKV_API int pmkv_cluster_get_into(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
				   void *buf, size_t buf_len, size_t *value_len);
PMKV_API int pmkv_cluster_erase(struct pmkv_cluster_pool *pool, const void *key, size_t key_len);
PMKV_API int pmkv_cluster_invoke(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
				 const void *request, size_t request_len, unsigned flags,
				 void **responses, size_t *responses_len);
PMKV_API int pmkv_cluster_count(struct pmkv_cluster_pool *pool, uint64_t *count);
PMKV_API int pmkv_cluster_find(struct pmkv_cluster_pool *pool, const struct pmkv_query *query,
			       pmkv_visit_fn *visit, void *arg);

/* Administration. What a visitor is given lasts for the visit; a result but 0 ends the call. */

#define PMKV_NODE_ALIVE (1U << 0) /* its daemon holds its lease */
#define PMKV_NODE_ADDED (1U << 1) /* partitions are placed on it */

struct pmkv_node {
	uint32_t size;
	uint32_t flags; /* PMKV_NODE_* */
	const char *name;
	const char *const *shards; /* their URIs, then NULL */
};

/** pmkv_cluster_nodes() - call @visit for each node that has ever registered, by name */
PMKV_API int pmkv_cluster_nodes(struct pmkv_cluster *cluster,
				int (*visit)(const struct pmkv_node *node, void *arg), void *arg);

/* One shard of one node. */
struct pmkv_place {
	uint32_t size;
	uint32_t flags; /* its node's */
	const char *node;
	uint32_t shard; /* in that node's list, from 0 */
	uint32_t reserved;
};

#define PMKV_PARTITION_SETTLED (1U << 0) /* its members are its homes, and alive */

struct pmkv_partition {
	uint32_t size;
	uint32_t flags; /* PMKV_PARTITION_* */
	const char *pool;
	const char *local_pool; /* its name on the shards */
	uint32_t index;
	uint32_t partitions; /* these three are the pool's */
	uint32_t replicas;
	uint32_t minimum;
	uint64_t bytes;
	uint64_t epoch;
	const struct pmkv_place *const *members; /* where it is, then NULL */
	const struct pmkv_place *const *homes;	 /* where it belongs, likewise */
};

typedef int pmkv_partition_fn(const struct pmkv_partition *partition, void *arg);

/** pmkv_cluster_partitions() - call @visit for each partition of pool @name, or of all for NULL */
PMKV_API int pmkv_cluster_partitions(struct pmkv_cluster *cluster, const char *name,
				     pmkv_partition_fn *visit, void *arg);

/**
 * pmkv_cluster_add() - give a registered node its share of every pool
 * pmkv_cluster_drain() - give its share to the others
 *
 * The daemons then move the data. Either may be repeated, and must be if it failed.
 *
 * Return: 0 or -errno, notably -ENOENT and -ENODEV (a pool would have too few nodes).
 */
PMKV_API int pmkv_cluster_add(struct pmkv_cluster *cluster, const char *node);
PMKV_API int pmkv_cluster_drain(struct pmkv_cluster *cluster, const char *node);

/**
 * pmkv_cluster_verify() - compare the replicas of one partition, reading all of each
 * @count: receives the number of keys
 *
 * If it is being written, its clients wait meanwhile.
 *
 * Return: 0 or -errno, notably -EUCLEAN (they differ, or one is damaged).
 */
PMKV_API int pmkv_cluster_verify(struct pmkv_cluster *cluster, const char *name, uint32_t partition,
				 uint64_t *count);

/** pmkv_cluster_broadcast() - send up to PMKV_REQUEST_MAX bytes to the plugins of every node */
PMKV_API int pmkv_cluster_broadcast(struct pmkv_cluster *cluster, const char *sender,
				    const void *message, size_t len);

#ifdef __cplusplus
}
#endif

#endif
