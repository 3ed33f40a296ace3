/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The transport, in the shape of verbs: reliable connected endpoints, posted
 * work, registered memory, and a completion queue with a descriptor to sleep
 * on. It knows nothing of keys or pools.
 *
 * A queue and its endpoints belong to one thread, and make progress only inside
 * its calls. Nothing blocks but pv_connect() and pv_cq_wait().
 */
#ifndef PROVIDER_PROVIDER_H
#define PROVIDER_PROVIDER_H

#include <bsd/sys/queue.h>

#include "base/base.h"
#include "base/error.h"
#include "base/secret.h"

#define PV_DEFAULT_PORT 11911
#define PV_REGIONS_MAX	1024U /* registered on one endpoint */
#define PV_FDS_MAX	8U

struct sockaddr;
struct pv_cq; /* a completion queue, which serves endpoints of every provider */
struct pv_ep; /* one end of a connection */

enum pv_opcode {
	PV_SEND,  /* one message; it waits until the peer has a receive posted */
	PV_RECV,  /* a longer message than len ends the connection */
	PV_READ,  /* from the peer's region into addr */
	PV_WRITE, /* from addr into the peer's region; lands before any later SEND */
};

/*
 * A work request. It and its buffer are the provider's from pv_post() until it
 * completes or the endpoint is closed. Requests of one opcode complete in order.
 * A SEND or a WRITE completes when its buffer may be reused.
 */
struct pv_wr {
	enum pv_opcode opcode;
	uint32_t len; /* at least 1 */
	void *addr;
	uint64_t remote_key;	  /* READ and WRITE: from the peer's struct pv_mr */
	uint64_t remote_addr;	  /* likewise, plus an offset */
	uint32_t received;	  /* out, for RECV: the message's length */
	STAILQ_ENTRY(pv_wr) link; /* the provider's */
};

enum pv_event {
	PV_COMPLETED, /* wr succeeded */
	PV_CONNECTED, /* a new endpoint: post receives and pv_accept() it, or pv_close() it */
	PV_BROKEN,    /* the endpoint's last event; what is still posted never completes */
};

struct pv_wc {
	enum pv_event event;
	/* BROKEN: -ECONNRESET, -EPROTO (a bad frame) or -EACCES (a bad key or range). */
	int status;
	struct pv_ep *ep;
	void *context; /* the endpoint's; NULL for CONNECTED */
	struct pv_wr *wr;
};

enum pv_access {
	PV_REMOTE_READ = 1,
	PV_REMOTE_WRITE = 2,
};

/* Memory that one endpoint's peer may reach. A key is never valid twice. */
struct pv_mr {
	uint64_t remote_key;
	uint64_t remote_addr; /* of its first byte, as the peer names it */
	bool copied;	      /* this process moves the bytes itself, for want of a NIC that can */
};

/* Memory that this side's own requests use. */
struct pv_memory {
	void *addr;
	uint64_t len;
	bool foreign; /* it is a dma-buf's: addr only names it, and the CPU never touches it */
	int dmabuf_fd;
	uint64_t dmabuf_offset;
};

enum pv_proof {
	PV_NO_PROOF,
	PV_USER,	/* the kernel vouches for user */
	PV_SECRET,	/* it has secret, under name */
	PV_CERTIFICATE, /* an authority vouches for it; name is its common name, or "" */
};

/* What the transport knows of the other end. */
struct pv_peer {
	enum pv_proof proof;
	uid_t user;
	char name[PRINCIPAL_NAME_MAX + 1];
	uint8_t secret[SECRET_BYTES];
	uint8_t binding[32]; /* the same at both ends of one TLS session alone; else zeros */
	char place[64];	     /* for the log */
};

/* TLS for tcp://. Each pointer may be NULL, and must outlast the queue. */
struct pv_tls {
	const char *cert_path; /* this side's own, with key_path */
	const char *key_path;
	const char *ca_path; /* the authorities that vouch for the other side's */

	/* A client's. Without ca_path, its secret is the pre-shared key. */
	const char *name;
	const uint8_t *secret;
	const char *server_name; /* in the server's certificate, if that is not the URI's host */

	/* A server's. Another thread makes the call. */
	bool (*find_secret)(void *arg, const char *name, uint8_t secret[SECRET_BYTES]);
	void *arg;
	uint64_t handshake_ns;
};

int pv_cq_create(struct pv_cq **out, struct error *err);

/* Hears, with a syslog level, what no call can return: refused clients, and staging. */
typedef void pv_log_fn(void *arg, int level, const char *text);
void pv_cq_log_to(struct pv_cq *cq, pv_log_fn *log, void *arg);

/* Its tcp:// listeners then admit no one without TLS. It starts a thread, which may log. */
int pv_cq_serve_tls(struct pv_cq *cq, const struct pv_tls *opts, struct error *err);

/* pv_connect() then reaches tcp:// by TLS or not at all. @opts itself is kept. */
void pv_cq_dial_tls(struct pv_cq *cq, const struct pv_tls *opts);

/* Stops its listeners and closes its endpoints. */
void pv_cq_destroy(struct pv_cq *cq);

/* As pv_cq_destroy() in the child of a fork: the parent and its peers notice nothing. */
void pv_cq_abandon(struct pv_cq *cq);

/*
 * Moves a bounded amount of data for each endpoint in turn, and returns up to
 * @max events. Unless TCP endpoints are busy, it makes a system
 * call at most once a millisecond.
 */
size_t pv_cq_poll(struct pv_cq *cq, struct pv_wc *wc, size_t max);

/*
 * For a caller whose last pv_cq_poll() found nothing, and who has had nothing
 * to do since @idle_since_ns (monotonic): at first it only spins, or yields if
 * threads outnumber cores; after a while it sleeps until there may be work, or
 * until @deadline_ns (0 for none). Data that moves counts as work. The caller
 * polls again after it.
 */
void pv_cq_wait(struct pv_cq *cq, uint64_t idle_since_ns, uint64_t deadline_ns);

/* A count that rises whenever data moves, even if nothing completes. */
uint64_t pv_cq_moves(const struct pv_cq *cq);

/* Ends the current or the next sleep, and makes the descriptor readable. Any thread. */
void pv_cq_wake(struct pv_cq *cq);

/*
 * For a caller that sleeps elsewhere: from now until the next pv_cq_poll(), the
 * descriptor is readable if there is work, and at @deadline_ns (0 for none).
 */
void pv_cq_arm(struct pv_cq *cq, uint64_t deadline_ns);
int pv_cq_fd(const struct pv_cq *cq);

/*
 * Checks a URI without using the network or a resolver, and
 * says whether it is certainly confined to this host.
 */
int pv_uri_check(const char *uri, bool *local, struct error *err);

/* Unless @remote, an address beyond loopback, as every verbs one is, is refused with -EACCES. */
int pv_listen(struct pv_cq *cq, const char *uri, bool remote, struct error *err);

/* Whether an IP address of this host belongs to the RDMA device of that name. */
bool pv_device_has(const char *device, struct sockaddr *address);

/* @pages: it has on-demand paging. @advice is empty if it is ready. Nonzero ends the listing. */
typedef int pv_device_fn(const char *name, bool pages, const struct error *advice, void *arg);
int pv_device_list(pv_device_fn *visit, void *arg);

int pv_connect(struct pv_cq *cq, const char *uri, uint32_t timeout_ms, void *context,
	       struct pv_ep **out, struct error *err);

/* Connects two queues of this thread, with no descriptor: @peer gets PV_CONNECTED. */
int pv_pair(struct pv_cq *cq, struct pv_cq *peer, void *context, struct pv_ep **out,
	    struct error *err);

/*
 * The two ends of a shm connection over a socket pair, for a process and its child.
 * Each takes @fd, which does not block. pv_join() waits for pv_adopt().
 */
int pv_adopt(struct pv_cq *cq, int fd, void *context, struct pv_ep **out, struct error *err);
int pv_join(struct pv_cq *cq, int fd, uint32_t timeout_ms, struct pv_ep **out, struct error *err);

void pv_identify(struct pv_ep *ep, struct pv_peer *peer);

void pv_accept(struct pv_ep *ep, void *context);

/*
 * Frees the endpoint and its regions. No buffer is touched after it, and no
 * later pv_cq_poll() names it.
 */
void pv_close(struct pv_ep *ep);

/* Cannot fail: on a broken endpoint, the request is dropped. */
void pv_post(struct pv_ep *ep, struct pv_wr *wr);

/* -EMFILE past PV_REGIONS_MAX, and -ENOMEM past the memlock limit. */
int pv_register(struct pv_ep *ep, void *addr, uint64_t len, enum pv_access access, struct pv_mr *mr,
		struct error *err);

/* The memory is never touched after it: a transfer in progress breaks the connection. */
void pv_deregister(struct pv_ep *ep, const struct pv_mr *mr);

/*
 * Prepares memory for many requests, until pv_detach() or pv_close(): a device then
 * moves the bytes of a READ or a WRITE with no copy. Messages gain nothing by it.
 * -EOPNOTSUPP if it is foreign, and the provider would need the CPU to move it.
 */
int pv_attach(struct pv_ep *ep, const struct pv_memory *memory, struct error *err);

/* No request that uses the memory is in progress. */
void pv_detach(struct pv_ep *ep, const struct pv_memory *memory);

/* Whether devices alone move the bytes of the peer's region, as foreign memory requires. */
bool pv_offloads(const struct pv_ep *ep, uint64_t remote_key);

/* Whether the peer is another process on this host, so that descriptors can pass. */
bool pv_passes_fds(const struct pv_ep *ep);

/*
 * Gives the peer a copy of @fd, which it can take once it has any later message.
 * More than PV_FDS_MAX that it has not taken end the connection.
 */
int pv_send_fd(struct pv_ep *ep, int fd);

/* Returns the oldest descriptor that the peer sent, which the caller closes; or -errno. */
int pv_take_fd(struct pv_ep *ep);

#endif
