/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A cluster to break. etcd, each node and two sides for clients have a network namespace each,
 * and the test's own routes between them, so nftables there can part any two.
 */
#ifndef TESTS_CLUSTER_RIG_H
#define TESTS_CLUSTER_RIG_H

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pmkv/cluster.h>

#include "base/base.h"

#include <cmocka.h>

#define POOL	    "main"
#define PATIENCE_MS 60000U /* for what must happen; only a failure waits so long */

enum host {
	A,
	B,
	C,
	D,
	ETCD,
	LEFT,
	RIGHT,
	HOSTS
};
#define NODES ETCD

struct rig {
	const char *pmkvd;
	const char *tally; /* the plugin */
	const char *cdp;
	char root[64];
	char uri[64];
	uint32_t lease_seconds;
	uint32_t silence_ms;
	uint32_t port; /* of the nodes that start from now on */
	pid_t pids[HOSTS];
	struct pmkv_cluster *cluster; /* the test's own, which no cut affects */
};

extern struct rig rig;

/* Makes the namespaces, and a folder in @parent; starts etcd. @paths are the rig's first three. */
void rig_open(char **paths, const char *parent);
void rig_close(void);

/* A new group, whose nodes are A, B and C. */
int rig_setup(void **state);
int rig_teardown(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

const char *host_name(enum host host);

/* For a node or etcd. Awaiting returns once the node has registered, or etcd answers. */
void host_start(enum host host);
void host_await(enum host host);
void host_signal(enum host host, int signo);
void host_kill(enum host host);
void node_stop(enum host node);
void node_wipe(enum host node);

/* Drops every packet between the two, until heal(). */
void cut(enum host one, enum host other);
void heal(void);

/* Under the group's prefix, behind the cluster's back. */
void etcd_put(const char *key, const char *value);

/* As fork(). The child lives on @host, and dies with the test. */
pid_t fork_on(enum host host);

struct pmkv_cluster *cluster_connect(uint32_t timeout_ms);
struct pmkv_cluster_pool *pool_create(uint32_t replicas, uint32_t partitions, unsigned flags);

/* Opens the pool on a cluster with a short time-out, which a busy machine may miss at first. */
struct pmkv_cluster *hurried_open(uint32_t timeout_ms, unsigned flags,
				  struct pmkv_cluster_pool **pool);

/* Where the pool's partitions are. */
struct census {
	uint32_t partitions;
	uint32_t settled;
	uint32_t members[NODES];
	uint64_t epochs; /* their sum */
	char local_pools[16][PMKV_NAME_MAX + 1];
};

struct census census_take(void);

/* Waits until all are settled, and compares their replicas. Returns the number of keys. */
uint64_t assert_identical(void);

/* Straight to a node's shard. */
struct pmkv_conn *node_connect(enum host node);

/* Says what @rc means, unless it is @want. */
bool rc_is(int rc, int want);
#define assert_rc(call, want) assert_true(rc_is((call), (want)))
#define assert_ok(call)	      assert_rc(call, 0)

#define assert_soon(test)                                                                        \
	for (uint64_t end_ns = monotonic_ns() + PATIENCE_MS * NS_PER_MS; !(test); usleep(10000)) \
	assert_true(monotonic_ns() < end_ns && #test)

/* data.c: key number @n, and values that are named by a length and a seed. */
#define VALUE_MAX (300 * KIB)

const char *nth_key(unsigned n);
const uint8_t *value_of(unsigned seed);
struct pmkv_op key_op(enum pmkv_opcode opcode, const char *key);
struct pmkv_op put_op(const char *key, size_t len, unsigned seed);
int put(struct pmkv_cluster_pool *pool, const char *key, size_t len, unsigned seed);

/* 0 if the value is right, -EBADMSG if it is wrong, or the failure of the get. */
int verify(struct pmkv_cluster_pool *pool, const char *key, size_t len, unsigned seed);

/* For the keys from @first up to @end, each with its number plus @seed as its own. */
void put_range(struct pmkv_cluster_pool *pool, unsigned first, unsigned end, size_t len,
	       unsigned seed);
void verify_range(struct pmkv_cluster_pool *pool, unsigned first, unsigned end, size_t len,
		  unsigned seed);

/* Has the tally plugin add one to the key's count, which *@count receives. */
int tally_add(struct pmkv_cluster_pool *pool, const char *key, uint64_t *count);

/* The count on each replica, which must be the same. */
uint64_t tally_everywhere(const char *key);

/* The topics of the suite; each returns its number of failures. */
int test_calls(void);
int test_failures(void);
int test_moves(void);
int test_plugins(void);

#endif
