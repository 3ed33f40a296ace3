/* SPDX-License-Identifier: BSD-3-Clause */
/* The shard's state, and what its files share. */
#ifndef SHARD_INTERNAL_H
#define SHARD_INTERNAL_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <syslog.h>

#include "base/shared.h"
#include "base/throttle.h"
#include "shard/meters.h"
#include "shard/outbox.h"
#include "shard/replica.h"
#include "shard/shard.h"
#include "store/store.h"

/* Blocks to copy, or to checksum and flush, in one round. */
#define SLICE_BLOCKS 4U

/* A pool that is loaded, or that a job is working on. */
struct pool {
	char name[PMKV_NAME_MAX + 1];
	struct media *media;
	struct store *store; /* NULL while a job loads or deletes it */
	struct job *job;
	struct host *host; /* of its plugins, or NULL */
	uint32_t users;	   /* handles, and jobs whose client has not had the result */
	uint32_t gates;	   /* messages that wait for its commits */
	uint64_t ticket;
	uint64_t stamp; /* the store's number for that commit */
	bool touched;	/* in this round, so it is on the shard's list */
	bool wrote;	/* likewise */
	bool working;	/* its store has slices of work left */
	bool failed;	/* memory holds writes that the disk does not */
	bool recovered; /* its plugins have started, since it was loaded or they crashed */
	struct replica replica;
	uint64_t requests;
	uint64_t plugin_restarts;
	struct error failure;
	LIST_ENTRY(pool) link;
	SLIST_ENTRY(pool) touched_link;
};

/* Slow work on the catalog, which runs off the shard's thread. */
struct job {
	void (*run)(struct job *job);
	struct shard *shard;
	struct session *session; /* NULL once its client has gone */
	struct pool *pool;	 /* NULL for a list */
	/* A job that loads or deletes owns these until it is reaped. */
	struct media *media;
	struct store *store;
	bool owns_store;
	bool create;
	bool exclusive;
	uint64_t size;
	uint64_t expected_count;
	struct access *access; /* keeps principal alive */
	const struct principal *principal;
	struct shared file; /* to unmap */
	struct catalog_entry *entries;
	size_t entry_count;
	int rc;
	struct error err;
	pthread_t thread;
	bool threaded;
	atomic_bool done;
	bool reaped;
	LIST_ENTRY(job) link;
	LIST_ENTRY(job) claim_link;
};

struct handle {
	struct pool *pool; /* NULL if free */
	bool read_only;
	bool mapped;
	uint16_t rights;	   /* enum right */
	struct snapshot *snapshot; /* that it is reading, or NULL */
	struct restore *restore;   /* NULL until it first restores */
	enum role role;		   /* on a replica, and the epoch in which it has that */
	uint64_t epoch;
};

enum grant_state {
	GRANT_FREE,
	GRANT_PIN,     /* the client may read */
	GRANT_STAGED,  /* likewise, a copy of bytes too few to pin */
	GRANT_OPEN,    /* the client may write */
	GRANT_SEALING, /* it no longer may */
	GRANT_IN_USE,  /* by a put that is being applied */
};

struct grant {
	enum grant_state state;
	uint32_t generation;
	struct handle *handle;
	struct pv_mr mr;
	uint32_t unverified; /* the range of a pin that is to be verified at its release */
	uint32_t unverified_end;
	uint32_t response_bytes; /* that it holds */
	union {
		struct store_extent extent;
		struct store_pin pin;
		void *staged;
	};
};

/* Memory that a client has shared. */
struct memory {
	struct shared file;
	uint64_t epoch; /* its first word, as it was then */
};

/* The first member of an endpoint's context. */
enum peer {
	PEER_CLIENT,
	PEER_HOST,
};

/* A place in the line for a host's queue; see locks.c. */
struct turn {
	uint64_t number;
	uint64_t passed; /* the round in which its wait ended, or 0 */
};

/* No opcode has this number. */
#define AWAITS_NOTHING UINT32_MAX

/* One client's connection. */
struct session {
	enum peer peer;
	struct pv_ep *ep;
	uint32_t awaits; /* the only request that it may send; 0 once it has been let in */
	bool active;	 /* it has requests or replies waiting, so it is on the shard's list */
	bool slow;	 /* its next request waits for slow work */
	bool gives_way;	 /* its next long write waits a round */
	uint32_t first_message; /* the oldest that is received and not yet served */
	uint32_t message_count;
	uint32_t served_bytes; /* of that one */
	uint32_t grant_end;    /* all from here on are free */
	uint64_t heartbeat_ns;
	uint64_t rested_ns;		   /* its next search waits until then */
	const struct principal *principal; /* NULL if it may do everything */
	struct stopwatch stopwatch;
	struct job *job;
	struct store_draft draft;    /* of its next request, */
	struct handle *draft_handle; /* if that has begun one */
	struct host *host;	     /* that has its works */
	uint32_t works;		     /* that it waits for */
	uint32_t signals;	     /* among them; no reply goes out meanwhile */
	uint32_t results;	     /* among them: those that wait for room in the outbox */
	uint64_t response_bytes;     /* in those, and in grants */
	struct turn turn;
	LIST_ENTRY(session) link;
	TAILQ_ENTRY(session) active_link;
	struct pv_wr receives[WIRE_RECEIVES];
	struct outbox outbox;
	struct pv_peer who;
	struct wire_challenge challenge;
	uint64_t opened_ns;
	TAILQ_ENTRY(session) stranger_link;
	struct handle handles[WIRE_HANDLES_MAX];
	struct memory memories[PMKV_MEMORIES_MAX];
	struct grant grants[WIRE_GRANTS_MAX];
	_Alignas(LINE_BYTES) uint8_t messages[WIRE_RECEIVES][WIRE_MESSAGE_MAX];
};

struct shard {
	struct pv_cq *cq;
	struct catalog *catalog;
	struct shard_opts opts;
	struct plugins *plugins; /* or NULL */
	cpu_set_t job_cpus;	 /* from before the shard's thread was pinned */
	struct shared life;	 /* tells local clients that its thread lives */
	atomic_bool stopping;
	atomic_bool access_changed;
	bool progress; /* in this round */
	uint32_t working_pools;
	uint32_t admitted; /* sessions that have been let in */
	uint64_t started_ns;
	uint64_t deadline_ns; /* of the next heartbeat or time limit, or 0 */
	struct pmkv_stats stats;
	LIST_HEAD(, session) sessions;
	TAILQ_HEAD(, session) active;
	TAILQ_HEAD(, session) strangers; /* not yet let in, the oldest first */
	LIST_HEAD(, pool) pools;
	SLIST_HEAD(, pool) touched;
	LIST_HEAD(, job) jobs;
	struct access *access; /* or NULL */
	struct throttle throttle;
	pthread_mutex_t lock; /* for the next */
	struct access *newest_access;
	pthread_mutex_t claims_lock; /* only jobs take it */
	LIST_HEAD(, job) claims;     /* those that are creating or growing a pool */
	struct meters meters;
	struct error err;
	struct store_op ops[PMKV_ATOMIC_OPS_MAX];
};

/*
 * One request being served. Its handler fills the reply and returns 0; or
 * returns -errno, with the words in the shard's err unless the number says it
 * all; or returns -EAGAIN, to be called again in a later round.
 */
struct call {
	struct shard *shard;
	struct session *session; /* NULL if a plugin asks */
	const struct wire_request *request;
	struct handle *handle; /* these two, if the request names a pool */
	struct pool *pool;
	struct store_key key;	  /* of an operation on a key */
	struct wire_reply *reply; /* with room for a whole message */
};

static inline void *reply_data(const struct call *call)
{
	return call->reply + 1;
}

static inline void shard_due(struct shard *shard, uint64_t deadline_ns)
{
	if (!shard->deadline_ns || deadline_ns < shard->deadline_ns)
		shard->deadline_ns = deadline_ns;
}

/* shard.c */
__attribute__((format(printf, 3, 4))) void shard_log(struct shard *shard, int level,
						     const char *format, ...);

/* session.c */
void session_open(struct shard *shard, struct pv_ep *ep);
void session_close(struct shard *shard, struct session *session);
void session_completed(struct shard *shard, struct session *session, struct pv_wr *wr);
void session_activate(struct shard *shard, struct session *session);
void session_send(struct shard *shard, struct session *session);

/* gate.c */
int serve_hello(struct call *call);
int serve_prove(struct call *call);
int call_refuse(struct call *call, uint32_t lacking);
void strangers_expire(struct shard *shard);
void sessions_review(struct shard *shard);
__attribute__((format(printf, 4, 5))) void session_log(struct shard *shard,
						       const struct session *session,
						       const char *verb, const char *format, ...);

static inline uint32_t session_rights(const struct session *session, const void *pool, size_t len)
{
	return principal_rights(session->principal, pool, len);
}

/* quota.c: a job that has claimed its pool's size releases the claim when it is done. */
int quota_claim(struct job *job);
void quota_release(struct job *job);

/* serve.c */
int call_allowed(struct call *call, const struct wire_request *request);
void session_prefetch(struct session *session);
void session_serve(struct shard *shard, struct session *session);
void call_begin(struct call *call, const struct wire_request *request);
void call_reply(struct call *call, int rc);
int call_store_result(struct call *call, int rc);
int call_may_write(struct call *call);

/* keys.c */
void draft_cancel(struct session *session);
int serve_get(struct call *call);
int serve_change(struct call *call);
int serve_long(struct call *call);
int serve_atomic(struct call *call);

/* grants.c */
int serve_reserve(struct call *call);
int serve_release(struct call *call);
int grant_read(struct call *call, const struct store_item *item, uint32_t offset, uint32_t len);
int grant_responses(struct call *call, void *responses, uint32_t len);
int grant_revoke(struct call *call, const struct wire_request *request, struct grant **out);
int grant_seal(struct call *call, const struct wire_request *request, struct grant **out);
void grant_free(struct session *session, struct grant *grant, bool stored);

/* local.c */
int serve_pool_map(struct call *call);
int serve_share(struct call *call);
int shared_value(struct call *call, struct store_op *op);
void life_end(struct shard *shard);

/* What the rest of the shard sees of plugins; host.h has more. */
int plugins_create(struct shard *shard, struct error *err);
void plugins_destroy(struct plugins *plugins);
bool plugins_signal_gets(const struct shard *shard);
int plugins_admit(struct call *call);
void plugins_signal(struct call *call);
int serve_invoke(struct call *call);
void works_abandon(struct session *session);
bool host_event(const struct pv_wc *event);
void hosts_step(struct shard *shard);
void hosts_send(struct shard *shard);
int await_stray_host(struct job *job);

/* search.c */
int serve_search(struct call *call);
void page_add(struct call *call, const struct wire_entry *entry, const void *key);

/* meters.c */
void meters_init(struct meters *meters);
void meters_fill_order(struct shard *shard);
void stopwatch_start(struct session *session, const struct pv_wr *message);
void stopwatch_check(struct shard *shard, struct session *session, uint32_t first);
int serve_metrics(struct call *call);

/* snapshot.c */
int serve_snapshot(struct call *call);
int serve_restore(struct call *call);
void copies_abandon(struct handle *handle);

/* admin.c */
int serve_pool_open(struct call *call);
int serve_pool_close(struct call *call);
int serve_pool_delete(struct call *call);
int serve_pool_grow(struct call *call);
int serve_pool_list(struct call *call);
int serve_pool_info(struct call *call);
int serve_pool_configure(struct call *call);
void handle_close(struct session *session, struct handle *handle);

/* pool.c */
struct pool *pool_find(struct shard *shard, const void *name, size_t len);
struct pool *pool_add(struct shard *shard, const void *name, size_t len);
void pool_remove(struct pool *pool);
void pool_set_working(struct shard *shard, struct pool *pool, bool working);
void pools_work(struct shard *shard);
void pools_commit(struct shard *shard);
int pool_reached(struct shard *shard, struct pool *pool, uint64_t ticket, uint64_t stamp);
void pool_unload(struct media *media, struct store *store);

/* Every reply that used @pool in this round waits for the round's commit. */
static inline void pool_touch(struct shard *shard, struct pool *pool)
{
	if (!pool->touched) {
		pool->touched = true;
		SLIST_INSERT_HEAD(&shard->touched, pool, touched_link);
	}
}

/* jobs.c */
void job_load(struct job *job);
void job_delete(struct job *job);
void job_extend(struct job *job);
void job_list(struct job *job);
void job_unmap(struct shard *shard, struct shared *file);
int job_start(struct call *call, const struct job *plan);
int job_result(struct call *call);
void job_finish(struct session *session);
void jobs_reap(struct shard *shard, bool wait);

#endif
