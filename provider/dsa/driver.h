/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The libibverbs driver of pmkv0. A context is one connection of libpmkv, and one lock
 * guards it and all its objects. As in verbs, a function that returns int gives 0 or errno.
 *
 * libibverbs' struct comes last in each object, which is allocated by abi_object().
 */
#ifndef DSA_DRIVER_H
#define DSA_DRIVER_H

#include <bsd/sys/queue.h>
#include <infiniband/verbs.h>
#include <pmkv/dsa.h>
#include <stdlib.h>

#include "base/base.h"

#define RANGES_MAX	 65535U /* memory regions and the peer's regions, together */
#define USE_BITS	 16	/* of a key, below its place */
#define QUEUE_WORKS_MAX	 16384U
#define WORK_SGES_MAX	 32U
#define INLINE_BYTES_MAX 1024U
#define CQ_ENTRIES_MAX	 1048576
#define RD_ATOMICS_MAX	 255
#define SEND_BYTES_MAX	 (128 * KIB)

enum range_kind {
	RANGE_FREE,
	RANGE_MEMORY,
	RANGE_REGION,
};

/* What a local key or a tag names. If its name is short, an access needs no other line. */
struct range {
	struct pd *pd;
	uint64_t start;
	uint64_t len;
	uint32_t key;
	uint8_t kind;
	bool writable;
	bool relaxed;
	union {
		struct range *next_free;
		void *addr; /* of memory */
		struct pool *pool;
	};
	size_t name_len; /* a region's name is its value's key */
	union {
		char *long_name;
		char short_name[16];
	};
};

/* A handle that the regions of one pool share. */
struct pool {
	struct pmkv_pool *handle;
	LIST_ENTRY(pool) link;
	uint32_t users;
	bool read_only;
	char name[];
};

struct pd {
	struct context *context;
	uint32_t users;
	struct ibv_pd ibv;
};

/* A work request, from its posting until its completion. */
struct work {
	struct pmkv_op op;
	struct qp *qp;
	uint64_t id;
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t tag;
	uint64_t offset;
	uint64_t len;
	uint64_t compare_add;
	uint64_t swap;
	uint64_t found; /* an atomic's word, before and after */
	uint64_t stored;
	uint8_t *bounce; /* the bytes in one piece, if the list has several */
	enum ibv_wc_status status;
	int error;
	bool done;
	uint32_t sge_count;
	struct ibv_sge sges[]; /* inline data follows the first */
};

/* A ring of works. The positions only rise, and each is at most the next. */
struct queue {
	uint32_t freed; /* as on hardware, by the polling of a completion */
	uint32_t retired;
	uint32_t started;
	uint32_t posted;
	uint32_t mask;
	size_t stride;
	char *works;
};

struct qp {
	struct pd *pd;
	struct queue sends;
	struct queue receives;
	struct ibv_qp_attr attr; /* with its state and capacities */
	bool signal_all;
	bool halted;	  /* a send has failed, so no later one starts */
	bool overlapping; /* the sends in flight let others start */
	bool busy;
	TAILQ_ENTRY(qp) link;

	/* The peer's reply, until a receive takes it. */
	char *reply;
	size_t reply_len;
	bool reply_solicited;

	struct ibv_qp ibv;
};

struct completion {
	struct ibv_wc wc;
	struct queue *queue;
	uint32_t position;
};

enum arming {
	ARMED_NOT,
	ARMED_SOLICITED,
	ARMED_ALL,
};

struct cq {
	struct completion *ring;
	uint32_t first;
	uint32_t count;
	uint32_t users;
	uint32_t empty_polls;
	uint32_t events; /* raised so far, where there is no module to count them */
	enum arming arming;
	bool overrun;
	struct ibv_cq ibv;
};

/* A completion channel where there is no module. */
struct channel {
	struct ibv_comp_channel ibv;
	int write_fd;
};

struct context {
	pthread_mutex_t lock;
	struct range *ranges; /* a place for every key, in pages that are made on demand */
	struct range *free_range;
	uint32_t range_count; /* ever used */
	uint16_t first_use;
	uint32_t qps_made;
	int async_write_fd; /* where there is no module */

	struct pmkv_conn *conn; /* NULL until the first request */
	char *uri;
	LIST_HEAD(, pool) pools;
	TAILQ_HEAD(, qp) busy;	   /* those with sends that have not been retired */
	uint32_t calls;		   /* submitted and not yet collected */
	const struct work *outrun; /* an atomic that a write has made start again, or NULL */

	/* The thread that stands in for a program that does not poll. */
	pthread_t thread;
	int wake_fd;
	bool attended; /* the program has made progress since the thread last looked */
	bool evented;  /* it has asked for a completion event */
	bool asleep;
	bool stopping;

	struct verbs_context verbs;
};

static inline struct context *context_of(struct ibv_context *ibv)
{
	return container_of(ibv, struct context, verbs.context);
}

static inline struct pd *pd_of(struct ibv_pd *ibv)
{
	return container_of(ibv, struct pd, ibv);
}

static inline struct cq *cq_of(struct ibv_cq *ibv)
{
	return container_of(ibv, struct cq, ibv);
}

static inline struct qp *qp_of(struct ibv_qp *ibv)
{
	return container_of(ibv, struct qp, ibv);
}

static inline bool has_module(const struct ibv_context *ibv)
{
	return ibv->cmd_fd >= 0;
}

static inline struct work *work_at(const struct queue *queue, uint32_t position)
{
	return (void *)(queue->works + (position & queue->mask) * queue->stride);
}

static inline struct range *range_place(const struct context *context, uint32_t key)
{
	return &context->ranges[key >> USE_BITS];
}

static inline char *region_name(struct range *region)
{
	return region->name_len > sizeof(region->short_name) ? region->long_name
							     : region->short_name;
}

/* How a verb that returns an object fails. */
static inline void *refuse(int error)
{
	errno = error;
	return NULL;
}

/* abi.c */
void *abi_object(size_t size);
void *abi_original(const char *name);	  /* libibverbs' own function */
struct ibv_device *abi_device_hold(void); /* pmkv0 with no module; NULL if it is refused */
int abi_cq_create(struct ibv_context *context, struct ibv_comp_channel *channel, struct ibv_cq *cq);
void abi_cq_raise(struct ibv_cq *cq, bool overrun);
int abi_cq_destroy(struct ibv_cq *cq);

/* device.c */
int context_init(struct context *context);
void context_fini(struct context *context);
int device_query(struct ibv_context *context, struct ibv_device_attr *attr);
int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);

/* ranges.c */
struct range *range_add(struct pd *pd, enum range_kind kind);
void range_remove(struct range *range);
struct range *range_find(const struct pd *pd, uint32_t key, enum range_kind kind);
int range_check(const struct range *range, uint64_t addr, uint64_t len, bool write);

/* memory.c */
struct ibv_pd *pd_alloc(struct ibv_context *context);
int pd_dealloc(struct ibv_pd *ibv);
struct ibv_mr *mr_register(struct ibv_pd *pd, void *addr, size_t len, uint64_t iova, int access);
int mr_deregister(struct ibv_mr *ibv);
int sges_resolve(struct work *work, bool write);
void sges_gather(const struct work *work, uint8_t *to);
void sges_scatter(const struct work *work, const void *from, size_t len);

/* cq.c */
struct ibv_cq *cq_create(struct ibv_context *context, int entries, struct ibv_comp_channel *channel,
			 int vector);
int cq_destroy(struct ibv_cq *ibv);
int cq_poll(struct ibv_cq *ibv, int max, struct ibv_wc *wcs);
int cq_arm(struct ibv_cq *ibv, int solicited_only);
bool cq_add(struct cq *cq, const struct completion *completion, bool solicited);
void cq_forget(struct cq *cq, const struct queue *queue);

/* events.c */
int events_pipe(int *read_fd, int *write_fd);
void events_raise(struct cq *cq, bool overrun);
int events_finish(struct cq *cq);

/* qp.c */
struct ibv_qp *qp_create(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
int qp_modify(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask);
int qp_query(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init);
int qp_destroy(struct ibv_qp *ibv);

/* post.c */
int qp_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int qp_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* order.c */
void qp_set_busy(struct qp *qp, bool busy);
bool qp_advance(struct qp *qp);

/* work.c */
bool work_gives_way(const struct work *work);
bool work_start(struct work *work);
void works_submit(struct context *context, struct pmkv_op *const *ops, size_t count);
void work_returned(struct work *work);

/* peer.c */
int peer_serve(struct qp *qp, const void *message, size_t len);

/* regions.c; region_open() returns 0 or -errno, as the reply does. */
struct error;
int region_open(struct pd *pd, const struct pmkv_dsa_request *request, const void *key,
		size_t key_len, struct pmkv_dsa_reply *reply, struct error *err);
void region_release(struct range *region);
void regions_release(struct context *context, const struct pd *pd);

/* progress.c */
struct context *context_lock(struct ibv_context *ibv);
void context_unlock(struct context *context);
void context_progress(struct context *context);
void context_settle(struct context *context);
int standin_start(struct context *context);
void standin_wake(struct context *context);
void standin_stop(struct context *context);

#endif
