/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool's plugin host, as the shard sees it. Nothing from the host is believed.
 *
 * The host runs its queue of work in order, one call at a time, so the calls in
 * the queue need no locks against each other, and many can be on their way. Locks
 * order them against clients' plain requests, and against plugins' own threads.
 */
#ifndef SHARD_HOST_H
#define SHARD_HOST_H

#include "shard/internal.h"
#include "store/raw.h"
#include "wire/ado.h"

#define HOST_RECEIVES 32U

/* Work is added until the queue has passed this; then it must empty. */
#define QUEUE_BYTES (256 * KIB)
/* What one request can add: the signals of an atomic batch of swaps. */
#define QUEUE_SLACK_BYTES (256 * KIB)

#define LOCK_FILTER_SLOTS 1024U

/* A shard's plugins. */
struct plugins {
	struct ado_setup setup;
	uint64_t timeout_ns;
	char *host_path;
	uint32_t strings_len;
	char strings[ADO_STRINGS_BYTES]; /* those of the setup, but the pool's name */

	uint64_t round;
	uint64_t turns;
	LIST_HEAD(, host) hosts;

	pthread_mutex_t notices_lock;
	atomic_bool has_notices;
	STAILQ_HEAD(, notice) notices;
};

enum lock_mode {
	LOCK_NONE = 0,
	LOCK_SHARED = 1,
	LOCK_KEPT = 2,
	LOCK_EXCLUSIVE = 4,
};

/* Keys with one hash count as one, which at worst makes a request wait. */
struct lock {
	enum lock_mode mode;
	struct store_key key;
};

/* A call in the queue. */
struct work {
	uint32_t size; /* with its request and key */
	uint16_t tag;
	struct session *session; /* NULL if no one waits for it */
	struct handle *handle;
	uint32_t buf_len;
	uint32_t create_len;
	uint64_t changes; /* the host's, when body.value was found */
	struct lock lock;
	struct store_extent detached; /* its data is NULL if there is none */
	/* The order, as it is sent. */
	struct wire_reply head;
	struct ado_work body;
};

/* The shard's side of a call that is running. */
struct slot {
	bool answering; /* from its request until the answer has been sent */
	bool dirty;
	bool committing;   /* and waits for ticket */
	uint32_t lock_end; /* all from here on are free */
	uint32_t lock_count;
	uint64_t ticket;
	struct wire_request *parked; /* a copy of the request that waits */
	struct turn turn;
	struct store_draft draft;
	struct pv_wr wr;
	struct lock locks[1 + PMKV_LOCKS_MAX]; /* the first is unused: the work has it */
	_Alignas(LINE_BYTES) uint8_t answer[WIRE_MESSAGE_MAX];
};

enum host_state {
	HOST_DOWN,
	HOST_STARTING,
	HOST_READY,
	HOST_STOPPING,
	HOST_DYING, /* its channel has closed, and it may yet write to the pool */
};

/* An invocation's result that found no room in its session's outbox. */
struct result {
	STAILQ_ENTRY(result) link;
	struct session *session;
	struct handle *handle;
	struct wire_reply reply;
	void *large; /* from vm_alloc(); else the data is in bytes */
	uint8_t bytes[];
};

struct host {
	enum peer peer;
	enum host_state state;
	enum host_state last_state; /* before it was dying */
	struct shard *shard;
	struct pool *pool;
	struct pv_ep *ep;
	int pidfd;
	bool wanted;
	bool held;	/* a request needs it stopped, and says so in every round */
	bool order_due; /* ADO_START or ADO_STOP is yet to be sent */
	bool sending;	/* orders */
	bool sending_layout;
	bool garbled; /* no one can tell how far it has got */
	int fault_rc; /* why it was killed, or could not start; else 0 */
	struct error fault;
	uint64_t retry_ns;    /* after it could not start */
	uint64_t deadline_ns; /* or 0 */
	uint64_t calls;	      /* that have ended */
	uint64_t timed;	      /* the number of the one that the deadline is for */
	uint64_t changes;     /* of keys, by plugins */
	uint64_t unpaced_bytes;
	uint64_t log_second; /* in which it has logged this many lines */
	uint32_t log_lines;
	struct store_layout layout; /* as last sent */

	/* Offsets in the queue; each is at most the next. */
	uint32_t first;
	uint32_t sent;
	uint32_t end;

	uint64_t first_turn; /* the oldest that waited in the last round, or 0 */
	uint64_t next_first_turn;
	uint32_t thread_locks;
	uint32_t frozen_slots;
	uint32_t parked_slots; /* these two have a bit for each */
	uint32_t answered_slots;

	uint8_t *responses; /* of the running call; from vm_grow() */
	uint32_t responses_len;
	uint32_t responses_room;
	STAILQ_HEAD(, result) results;
	LIST_ENTRY(host) link;

	uint16_t holders[LOCK_FILTER_SLOTS]; /* counts of locks, by hash */
	struct pv_wr orders_wr;
	struct pv_wr layout_wr;
	struct {
		struct wire_reply head;
		struct ado_layout body;
	} layout_order;
	struct pv_wr receives[HOST_RECEIVES];
	struct slot slots[ADO_SLOTS];
	_Alignas(LINE_BYTES) uint8_t queue[QUEUE_BYTES + QUEUE_SLACK_BYTES];
	uint8_t orders[WIRE_MESSAGE_MAX];
	uint8_t messages[HOST_RECEIVES][WIRE_MESSAGE_MAX];
};

static_assert(sizeof(struct work) + PMKV_REQUEST_MAX + PMKV_KEY_MAX <= QUEUE_SLACK_BYTES &&
		      (sizeof(struct work) + 8) * 2 * PMKV_ATOMIC_OPS_MAX + WIRE_MESSAGE_MAX <=
			      QUEUE_SLACK_BYTES,
	      "one request's work must fit the slack");

static inline struct work *work_at(struct host *host, uint32_t offset)
{
	return (void *)(host->queue + offset);
}

#define for_each_work(work, host)                                                            \
	for ((work) = work_at((host), (host)->first); (work) < work_at((host), (host)->end); \
	     (work) = (void *)((uint8_t *)(work) + (work)->size))

/* The one that the host is running, or NULL. */
static inline struct work *work_running(struct host *host)
{
	return host->first < host->sent ? work_at(host, host->first) : NULL;
}

/* plugins.c */
void notices_deliver(struct shard *shard);

/* host.c: the process. */
int host_ready(struct call *call);
__attribute__((format(printf, 3, 4))) void host_kill(struct host *host, int rc, const char *format,
						     ...);
void host_garbled(struct host *host);
void host_done(struct host *host, int rc, const char *text, uint32_t len);

/* spawn.c */
int host_spawn(struct host *host, struct error *err);

/* channel.c: its messages. */
void channel_open(struct host *host);
void channel_completed(struct host *host, struct pv_wr *wr);
void channel_retry(struct host *host);
void channel_send(struct host *host);

/* locks.c */
void lock_take(struct host *host, struct lock *lock, enum lock_mode mode);
void lock_drop(struct host *host, struct lock *lock, bool dirty);
unsigned locks_of_queue(struct host *host, uint64_t hash);
unsigned locks_of_threads(const struct host *host, const struct slot *except, uint64_t hash);
void slot_unlock(struct host *host, struct slot *slot, struct lock *lock);
void slot_release(struct host *host, struct slot *slot);
int turn_wait(struct host *host, struct turn *turn);
void turn_pass(const struct host *host, struct turn *turn);
int turn_to_queue(struct host *host, struct turn *turn, bool alone);

/* work.c: the queue. */
struct work *work_add(struct host *host, const struct store_key *key, const void *request,
		      uint32_t request_len);
void work_await(struct work *work, const struct call *call);
void place_set(struct ado_place *place, const struct pool *pool, const struct store_item *item);
void work_end(struct host *host, int rc, const char *text, uint32_t len);
void works_restart(struct host *host);
void results_deliver(struct host *host);

/* invoke.c */
unsigned signal_of(const struct shard *shard, uint32_t opcode);

/* callbacks.c */
int callback_serve(struct call *call, struct host *host, struct slot *slot);

#endif
