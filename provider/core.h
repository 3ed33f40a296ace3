/* SPDX-License-Identifier: BSD-3-Clause */
/* What a provider implements, and what the queue offers it. Private to this folder. */
#ifndef PROVIDER_CORE_H
#define PROVIDER_CORE_H

#include <netdb.h>
#include <stdatomic.h>

#include "provider.h"

STAILQ_HEAD(wr_queue, pv_wr);
TAILQ_HEAD(ep_list, pv_ep);

/* A parsed URI. */
struct address {
	const struct scheme *scheme;
	const char *uri;
	const char *path;      /* shm */
	char host[NI_MAXHOST]; /* the others; without brackets */
	uint16_t port;
	bool local;
};

/* How a provider's connections come about. */
struct scheme {
	const char *prefix;
	int (*parse)(const char *rest, struct address *address, struct error *err);
	int (*listen)(struct pv_cq *cq, const struct address *address, bool remote,
		      struct error *err);
	int (*connect)(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
		       struct pv_ep **out, struct error *err);
};

/* What they do then. Of a failed endpoint, post and send_fd are not asked. */
struct ep_ops {
	void (*accept)(struct pv_ep *ep);
	void (*post)(struct pv_ep *ep, struct pv_wr *wr);
	int (*reg)(struct pv_ep *ep, void *addr, uint64_t len, enum pv_access access,
		   struct pv_mr *mr, struct error *err);
	void (*dereg)(struct pv_ep *ep, const struct pv_mr *mr);
	/* Optional, as a pair; and so are the next two. */
	int (*attach)(struct pv_ep *ep, const struct pv_memory *memory, struct error *err);
	void (*detach)(struct pv_ep *ep, const struct pv_memory *memory);
	int (*send_fd)(struct pv_ep *ep, int fd);
	int (*take_fd)(struct pv_ep *ep);
	/* Optional; fills in a zeroed @peer. */
	void (*identify)(struct pv_ep *ep, struct pv_peer *peer);
	/* Optional; without it, nothing is. */
	bool (*offloads)(const struct pv_ep *ep, uint64_t remote_key);
	/* Moves a bounded amount of data. Optional, together with pending. */
	void (*progress)(struct pv_ep *ep);
	/* Whether progress has something to do. Makes no system call. */
	bool (*pending)(struct pv_ep *ep);
	/*
	 * Optional, for an endpoint whose work is found by polling memory: it stays
	 * active until this call, after which new work raises an event on its watch.
	 */
	void (*doze)(struct pv_ep *ep);
	/* Ends the connection, so that the peer notices. */
	void (*disconnect)(struct pv_ep *ep);
	/* Frees what this process holds, and tells nobody. */
	void (*destroy)(struct pv_ep *ep);
};

/* The start of each provider's own endpoint. */
struct pv_ep {
	const struct ep_ops *ops;
	struct pv_cq *cq;
	void *context;
	TAILQ_ENTRY(pv_ep) link; /* in the queue's active or idle list */
	struct wr_queue done;	 /* completed, and not yet reported */
	int status;		 /* why it failed, or 0 */
	uint32_t moved_tick;	 /* when data last moved */
	bool active;
	bool accepted;
	bool owes_connected;
	bool owes_broken;
};

/* A descriptor in the queue's epoll set. The handler closes no endpoint. */
struct watch {
	int fd;
	void (*handle)(struct watch *watch, uint32_t events);
};

struct listener {
	struct watch watch;
	struct pv_cq *cq;
	LIST_ENTRY(listener) link;
	/* Makes an endpoint of an accepted socket, which is then its to close. */
	void (*admit)(struct pv_cq *cq, int fd);
	/* Optional: removes what the listener left in the file system. */
	void (*withdraw)(struct listener *listener);
};

/* Completions that a device leaves in memory, for many endpoints at once. */
struct poller {
	const struct poller_ops *ops;
};

struct poller_ops {
	/* Hands them to their endpoints, which it activates. Makes no system call. */
	void (*poll)(struct poller *poller);
	/* The same, and has the next one raise an event on a watch. */
	void (*doze)(struct poller *poller);
	/* Its endpoints are gone. */
	void (*destroy)(struct poller *poller);
};

struct pv_cq {
	struct ep_list active; /* served by every poll, in turn */
	struct ep_list idle;   /* waiting for an event or a post */
	struct pv_ep *glance;  /* the idle endpoint to look at next */
	LIST_HEAD(, listener) listeners;
	struct poller *poller; /* once verbs is in use */
	bool abandoned;	       /* it is being freed by a forked child */
	pv_log_fn *log;
	void *log_arg;
	const struct pv_tls *dial_tls;
	struct doorman *doorman; /* once it serves TLS */
	/* Frees that. As a pointer, it keeps OpenSSL out of programs that need no TLS. */
	void (*dismiss)(struct doorman *doorman);

	int epoll_fd;
	struct watch bell;  /* an eventfd */
	struct watch timer; /* a timerfd, for pv_cq_arm() */
	uint64_t timer_ns;  /* what it is set to, or 0 */
	uint32_t sockets;   /* watches other than those two */
	bool armed;
	atomic_bool woken;

	uint32_t polls;
	uint32_t tick;		    /* counts the milliseconds in which the queue was polled */
	uint32_t hot_ticks;	    /* while above 0, every poll asks epoll */
	const struct pv_ep *talker; /* whose socket last moved data; only ever compared */
	bool polled_socket;	    /* the last poll asked a socket itself */
	uint32_t socket_polls;
	uint64_t next_tick_ns;
	uint64_t accept_retry_ns; /* when to try the listeners again, or 0 */

	uint64_t moves;
	uint64_t moves_seen; /* by the last pv_cq_wait() */
	uint64_t moved_ns;
	uint64_t patience_ns;	 /* what is left of it */
	uint64_t patience_moves; /* when it was last earned */
	uint64_t waited_ns;	 /* when it was last drawn on */
	uint32_t crowded;	 /* above 0 if a recent yield ran another thread */
	uint32_t lost_slices;	 /* yields in a row that ran a thread for its whole slice */
	long switches;		 /* of its thread, at the last of those */
	uint64_t no_yield_ns;	 /* until then, a yield would lose a whole time slice */
};

extern const struct scheme shm_scheme, tcp_scheme, verbs_scheme;

int address_parse_host(const char *rest, struct address *address, struct error *err);

/* Adds a zeroed endpoint to @cq. An @incoming one is reported by PV_CONNECTED. */
void ep_init(struct pv_ep *ep, const struct ep_ops *ops, struct pv_cq *cq, bool incoming);
void ep_free(struct pv_ep *ep);
void ep_set_active(struct pv_ep *ep, bool active);

/* Disconnects. PV_BROKEN follows the completions so far. The first @status stands. */
void ep_fail(struct pv_ep *ep, int status);

/* Has the next poll serve it. */
static inline void ep_activate(struct pv_ep *ep)
{
	if (!ep->active)
		ep_set_active(ep, true);
}

static inline void ep_complete(struct pv_ep *ep, struct pv_wr *wr)
{
	STAILQ_INSERT_TAIL(&ep->done, wr, link);
	ep_activate(ep);
}

static inline void ep_moved(struct pv_ep *ep)
{
	ep->moved_tick = ep->cq->tick;
	ep->cq->moves++;
}

static inline bool ep_is_open(const struct pv_ep *ep)
{
	return ep->accepted && !ep->status;
}

static inline bool ep_has_events(const struct pv_ep *ep)
{
	return !STAILQ_EMPTY(&ep->done) || ep->owes_connected || (ep->owes_broken && ep->accepted);
}

static inline bool ep_has_work(struct pv_ep *ep)
{
	return ep_has_events(ep) || (ep->ops->pending && ep_is_open(ep) && ep->ops->pending(ep));
}

static inline void ep_progress(struct pv_ep *ep)
{
	if (ep->ops->progress && ep_is_open(ep))
		ep->ops->progress(ep);
}

/* Moves an active endpoint to the idle list, unless it has work. */
void ep_try_idle(struct pv_ep *ep);

static inline void cq_poll_devices(struct pv_cq *cq)
{
	if (cq->poller)
		cq->poller->ops->poll(cq->poller);
}

__attribute__((format(printf, 3, 4))) void cq_log(struct pv_cq *cq, int level, const char *format,
						  ...);

int cq_watch(struct pv_cq *cq, struct watch *watch, uint32_t events);
void cq_rewatch(struct pv_cq *cq, struct watch *watch, uint32_t events);
void cq_unwatch(struct pv_cq *cq, struct watch *watch);

/* Runs the handlers of the watches that have events; waits for one as epoll_wait() does. */
void cq_dispatch(struct pv_cq *cq, int timeout_ms);

/* Makes the queue's descriptor readable. */
void cq_ring(struct pv_cq *cq);

/* For a provider whose data comes through descriptors: has each poll ask them for a while. */
void cq_keep_hot(struct pv_cq *cq);

#endif
