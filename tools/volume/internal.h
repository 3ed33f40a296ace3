/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the parts of a volume share. Once it is served, only the thread whose
 * request heads the queue may touch it.
 */
#ifndef VOLUME_INTERNAL_H
#define VOLUME_INTERNAL_H

#include <bsd/sys/queue.h>
#include <errno.h>
#include <inttypes.h>
#include <pmkv/cdp.h>
#include <pmkv/dedup.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "format.h"
#include "map.h"
#include "times.h"
#include "volume.h"

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S  UINT64_C(1000000000)

#define BEAT_NS	     NS_PER_S /* between renewals of the lease */
#define BATCH_BLOCKS UNRECORDED_MAX

static_assert(BATCH_BLOCKS <= PMKV_CDP_WRITES_MAX, "a batch is recorded by one update");
static_assert(HOLE == PMKV_CDP_HOLE && VOLUME_BLOCK == PMKV_DEDUP_BLOCK, "the plugins agree");

/*
 * Where blocks are stored: a sparse array, all zeros at first. A call may be put
 * off until flush(); one that fails drops those that were. Changes are fenced.
 */
struct shelf {
	int (*read)(struct volume *volume, uint64_t address, uint64_t count, uint8_t *blocks);
	int (*write)(struct volume *volume, uint64_t address, uint64_t count,
		     const uint8_t *blocks);
	int (*trim)(struct volume *volume, uint64_t address, uint64_t count);
	int (*flush)(struct volume *volume);
	/* Visits what is stored, in any order. Each run's block is its address. */
	int (*list)(struct volume *volume, map_visit_fn *visit, void *arg);
	bool trims_holes_freely;
};

extern const struct shelf key_shelf, dedup_shelf;

/* A visitor whose failure must be told from the library's, since it has its own words. */
struct listing {
	map_visit_fn *visit;
	void *arg;
	int rc;
};

/* The operations that key_shelf has put off. All have one opcode. */
struct pending {
	uint32_t opcode;
	size_t count;
	struct block_key keys[BATCH_BLOCKS];
	const uint8_t *blocks[BATCH_BLOCKS];
	struct pmkv_op ops[2 * BATCH_BLOCKS];
};

struct view {
	struct volume *volume;
	struct map map;	  /* without history, it may also name blocks that turn out to be holes */
	uint64_t time_ns; /* the rest is for a past instant */
	uint64_t hold;
	unsigned users;
	LIST_ENTRY(view) link;
};

enum request_kind {
	REQUEST_READ,
	REQUEST_WRITE,
	REQUEST_PATCH, /* of part of one block; data is room for the whole */
	REQUEST_ZERO,
	REQUEST_JOB,
};

struct request {
	enum request_kind kind;
	struct view *view;
	uint64_t block;
	uint64_t count;
	uint8_t *data;
	const uint8_t *patch;
	size_t patch_at;
	size_t patch_len;
	int (*job)(struct volume *volume, void *arg); /* it may be run again */
	void *arg;
	bool hasty;   /* it does not wait for a daemon that has gone */
	bool offline; /* it runs once, linked or not */

	int rc;
	bool done;
	sem_t wake;
	TAILQ_ENTRY(request) link;
};

/* Requests that overlap nowhere, and so can share their syncs. */
struct batch {
	struct request *requests[BATCH_BLOCKS];
	size_t count;
};

struct volume {
	struct pmkv_conn *conn;
	const char *pool_name;
	const char *name;
	struct pmkv_pool *pool;
	char error[1536];

	char label_key[sizeof(LABEL_PREFIX) + VOLUME_NAME_MAX];
	struct label label;
	struct volume_settings settings;
	uint64_t blocks;
	const struct shelf *shelf;
	struct pending pending;
	struct part_key lease_key, history_key, dedup_key;

	struct lease lease; /* as last read or written */
	uint64_t lease_version;
	uint64_t beat_ns;
	uint32_t holder; /* 0 unless this has been the writer */
	bool fenced;	 /* another has been since */

	struct view live;
	uint64_t next_address; /* with history */
	uint64_t aged_ns;
	uint64_t held_ns;
	LIST_HEAD(, view) past;

	struct volume_service service;
	bool linked;	  /* the pool is open, and the map is true */
	uint64_t lost_ns; /* when work first failed for want of that; or 0 */
	pthread_mutex_t lock;
	TAILQ_HEAD(, request) queue;
	pthread_t keeper;
	bool has_keeper;
	sem_t stop;
};

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* It counts while the machine sleeps, as a rival's clock would. */
static inline uint64_t now_ns(void)
{
	return clock_ns(CLOCK_BOOTTIME);
}

static inline bool block_is_zeros(const uint8_t *block)
{
	return !block[0] && !memcmp(block, block + 1, VOLUME_BLOCK - 1);
}

/* volume.c */

/* Each sets the volume's error and returns @rc, or what it stands for. */
__attribute__((format(printf, 3, 4))) int fail(struct volume *volume, int rc, const char *format,
					       ...);
int store_result(struct volume *volume, int rc);
int plugin_result(struct volume *volume, int rc);

struct part_key part_key(const struct volume *volume, enum part part);
struct pmkv_op key_op(const struct volume *volume, uint32_t opcode, const void *key, size_t len);
int pool_reopen(struct volume *volume);
int label_read(struct volume *volume);
int label_create(struct volume *volume, const struct volume_settings *settings);

/* lease.c */

int lease_read(struct volume *volume);

/* Takes it from a writer that is dead or silent, or again after a lost connection. */
int lease_take(struct volume *volume);
int lease_write(struct volume *volume);

/* Renews it if that is due. */
int lease_keep(struct volume *volume);
int lease_lost(struct volume *volume);

/* In an atomic batch, it stops the batch unless this is still the writer. */
struct pmkv_op lease_check_op(const struct volume *volume);

/* Runs an atomic batch that starts with lease_check_op(). */
int lease_run(struct volume *volume, struct pmkv_op *ops, size_t count);
int lease_batch_result(struct volume *volume, const struct pmkv_op *ops, size_t count);

/* claim.c */

/* Takes the lease, and shuts out every earlier writer. */
int writer_begin(struct volume *volume);

/* dedup.c */

struct pmkv_dedup dedup_of(const struct volume *volume);

/* history.c */

struct pmkv_cdp history_of(const struct volume *volume);
int history_claim(struct volume *volume);
int history_list(struct volume *volume, uint64_t time_ns, map_visit_fn *visit, void *arg);
int history_check(struct volume *volume, uint64_t time_ns);

/* Frees blocks that were stored and never recorded. */
int history_drop_unrecorded(struct volume *volume);

/* Frees what has aged out. Returns 1 if there was any. With @polite, serves requests meanwhile. */
int history_reclaim(struct volume *volume, bool polite);

/* view.c */

/* Opens the pool again; a writer also claims the volume again, and reads its map. */
int volume_relink(struct volume *volume);

/* The keeper's job. */
int volume_tend(struct volume *volume, void *arg);

/* batch.c */

bool batch_admits(const struct batch *batch, const struct request *request);

/* After a failure, it may be run again. */
int batch_run(struct volume *volume, const struct batch *batch);

/* queue.c */

int request_run(struct volume *volume, struct request *request);

/* For a long job: serves one batch of those who wait. After a failure, they go on waiting. */
int queue_yield(struct volume *volume);
void keeper_stop(struct volume *volume);

#endif
