/* SPDX-License-Identifier: BSD-3-Clause */
/* A shard serves the pools of one catalog to its clients, on one thread. */
#ifndef SHARD_SHARD_H
#define SHARD_SHARD_H

#include <pmkv/plugin.h>
#include <sched.h>

#include "media/catalog.h"
#include "provider.h"
#include "shard/access.h"
#include "wire/wire.h"

struct metrics;
struct shard;

struct shard_opts {
	const char *path; /* these two as in struct catalog_opts */
	const char *const *more_paths;
	bool embedded; /* it runs inside its one client's calls, and starts no thread */
	const struct pmkv_plugin_opts *plugins; /* or NULL; neither of these two is kept */
	const cpu_set_t *plugin_cores;		/* NULL for those of the caller */
	struct access *access;			/* NULL lets everyone do everything */
	uint32_t connections_max;		/* these two: 0 for the default */
	uint32_t pools_max;
	uint64_t handshake_ns; /* for a client to be let in; 0 for no limit */
	/* Optional; called from any thread, with a syslog level and a line of text. */
	void (*log)(void *arg, int level, const char *text);
	void *log_arg;
};

int shard_create(const struct shard_opts *opts, struct shard **out, struct error *err);

/* Drops the clients and closes the pools. shard_run() has returned. */
void shard_destroy(struct shard *shard);

struct catalog_info shard_info(const struct shard *shard);

/* The queue on which clients arrive: for pv_listen() and pv_pair(). */
struct pv_cq *shard_cq(struct shard *shard);

/*
 * For an embedded shard's client, which has pool @name open: where the pool lies.
 * Returns the descriptor of its view, which stays the shard's, or -errno.
 */
int shard_lend(struct shard *shard, const char *name, const uint8_t **base, uint64_t *bytes);

/*
 * For that client too, while it has nothing else in flight: serves and commits one PUT,
 * ERASE or STAT with no provider between. NULL means that it must be sent after all.
 */
const struct wire_reply *shard_serve_lone(struct shard *shard, const struct wire_request *request);

/* One round of work, without sleeping. Returns whether it found any. */
bool shard_step(struct shard *shard);

/* After shard_step() found nothing; as pv_cq_wait(). */
void shard_wait(struct shard *shard, uint64_t idle_since_ns, uint64_t deadline_ns);

/* Steps until the plugins of pools that no one has open have stopped. */
void shard_settle(struct shard *shard);

/* From any thread: gives an event of the cluster to the plugins of each pool that has a host. */
int shard_notify(struct shard *shard, enum pmkv_event event, const char *node, const void *message,
		 size_t len);

/*
 * These two are for a shard that was created with rules, from any thread. New
 * rules apply to every request that arrives after the call.
 */
void shard_set_access(struct shard *shard, struct access *access);
bool shard_find_secret(void *shard, const char *name, uint8_t secret[SECRET_BYTES]);

/* From one other thread at a time: has shard_run() copy its metrics. -ETIMEDOUT or -ENOMEM. */
int shard_metrics(struct shard *shard, struct metrics *metrics, uint64_t deadline_ns);

/* Serves until shard_stop(), which any thread may call, even beforehand. */
void shard_run(struct shard *shard);
void shard_stop(struct shard *shard);

#endif
