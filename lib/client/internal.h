/* SPDX-License-Identifier: BSD-3-Clause */
/* The client's state, and what its files share. */
#ifndef CLIENT_INTERNAL_H
#define CLIENT_INTERNAL_H

#include <string.h>

#include "base/shared.h"
#include "provider.h"
#include "store/view.h"
#include "wire/wire.h"

#define CALLS_MAX    PMKV_INFLIGHT_OPS_MAX
#define SEND_BUFFERS 4U

/* A deadline that has always passed. */
#define NO_WAIT 1U

/* A local pool's memory. An embedded store lends its own, and needs only the head. */
struct map {
	struct view view; /* its head is NULL if there is no mapping */
	struct shared life;
	struct shared head;
	struct shared pool;
};

/* Memory for direct transfers. */
struct memory {
	struct pv_memory range; /* its len is 0 if the place is free */
	struct shared file;	/* if the library allocated it */
};

/* The operations of one call: an array of structs of the caller's size, or of pointers. */
struct op_list {
	char *structs;
	size_t stride;
	struct pmkv_op *const *pointers;
	size_t count;
	bool atomic;
};

static inline struct pmkv_op *op_at(const struct op_list *list, size_t i)
{
	return list->pointers ? list->pointers[i] : (void *)(list->structs + i * list->stride);
}

static inline bool has_value(const struct pmkv_op *op)
{
	return wire_op_stores(op->opcode) || op->opcode == PMKV_OP_SWAP;
}

static inline size_t key_bytes(const struct pmkv_op *op)
{
	return op->key_len + (op->opcode == PMKV_OP_SWAP ? op->value_len : 0);
}

struct pmkv_pool {
	struct pmkv_conn *conn; /* NULL after pmkv_disconnect() */
	uint64_t epoch;		/* of the connection, when it was opened */
	uint32_t calls;		/* in flight */
	uint16_t handle;
	struct map map;
	LIST_ENTRY(pmkv_pool) link;
	char name[];
};

/* What a blocking function waits on. */
struct waiter {
	size_t calls;
	int rc;
	const struct pmkv_op *failed; /* the first, whose words the connection keeps */
	struct wire_reply reply;      /* to a request that is not an operation */
	void *data;		      /* receives as much of that reply's data as fits */
	size_t data_max;
};

enum call_state {
	CALL_FREE,
	CALL_READY,	 /* its request can be sent */
	CALL_SENT,	 /* and awaits the reply */
	CALL_UNRESERVED, /* a direct put goes through these three before it is ready */
	CALL_RESERVING,
	CALL_WRITING,
	CALL_READING, /* a direct get, after its reply; then it is ready again, as a release */
};

/* One request's journey. Its tag is its place in the connection's array, plus one. */
struct call {
	enum call_state state;
	int rc; /* a failure that is known before the call can end */
	struct wire_request request;
	const void *key;
	const void *data;
	struct pmkv_pool *pool;
	struct pmkv_op *op;    /* NULL if it is not an operation */
	struct waiter *waiter; /* NULL if it was submitted */
	STAILQ_ENTRY(call) link;

	/* A one-sided transfer. */
	bool may_pin;
	bool granted;
	uint8_t *buf; /* allocated for the value, until the call hands it over */
	uint32_t len;
	uint32_t moved;
	uint32_t *sums;
	struct wire_grant grant;
	struct wire_shared shared;
	struct pv_wr wr;
};

STAILQ_HEAD(call_queue, call);

struct pmkv_conn {
	struct pv_cq *cq;
	struct pv_ep *ep;    /* NULL while the connection is lost */
	struct shard *shard; /* if it is embedded */
	char *uri;
	struct credentials *credentials; /* or NULL */
	uint64_t epoch;			 /* rises each time the connection is lost */
	uint64_t forks;			 /* of the process, when it was made */
	uint64_t timeout_ns;
	uint64_t silent_since_ns; /* 0 unless calls are waiting and nothing has moved */
	uint32_t flags;
	uint32_t memory_end; /* all from here on are free */
	bool evented;	     /* the caller has the descriptor */
	bool hosts;	     /* its embedded shard has plugins, for which it may wait */
	LIST_HEAD(, pmkv_pool) pools;

	struct call_queue unsent;
	struct call_queue releases; /* these overtake: a reservation may be waiting for them */
	struct call_queue copies;   /* direct gets that read a mapping */
	struct call_queue spare;
	uint32_t call_count;	/* in use */
	uint32_t calls_touched; /* none from here on has ever been */
	uint32_t submitted;	/* and not yet polled */
	uint32_t pins;		/* gets that were sent, have not ended, and may pin a value */
	uint32_t first_done;
	uint32_t done_count;
	uint32_t sends_posted;
	uint32_t sends_completed;

	struct error err;
	struct pv_wr sends[SEND_BUFFERS];
	struct pv_wr receives[WIRE_RECEIVES];
	struct memory memories[PMKV_MEMORIES_MAX];
	struct pmkv_op *done[PMKV_INFLIGHT_OPS_MAX];
	struct call calls[CALLS_MAX];
	_Alignas(LINE_BYTES) uint8_t send_bytes[SEND_BUFFERS][WIRE_MESSAGE_MAX];
	uint8_t receive_bytes[WIRE_RECEIVES][WIRE_MESSAGE_MAX];
};

/* A submitted operation has ended. */
static inline void conn_done(struct pmkv_conn *conn, struct pmkv_op *op)
{
	conn->done[(conn->first_done + conn->done_count++) % PMKV_INFLIGHT_OPS_MAX] = op;
}

/* conn.c */
struct error *thread_error(void); /* what pmkv_errmsg(NULL) gives */
int conn_check(struct pmkv_conn *conn);
int conn_ready(struct pmkv_conn *conn);
int pool_check(struct pmkv_pool *pool);
void conn_lose(struct pmkv_conn *conn, int rc);

/* credentials.c; @path is as in struct pmkv_connect_opts. */
int credentials_load(struct pmkv_conn *conn, const char *path);
void credentials_free(struct credentials *credentials);
int conn_greet(struct pmkv_conn *conn);

/* progress.c */
bool conn_progress(struct pmkv_conn *conn);
void conn_wait(struct pmkv_conn *conn, uint64_t deadline_ns);
void conn_arm(struct pmkv_conn *conn);
int conn_ask(struct pmkv_conn *conn, struct pmkv_pool *pool, const struct wire_request *request,
	     const void *key, const void *data, struct waiter *waiter);

/* check.c and route.c */
int flags_check(struct pmkv_conn *conn, const void *ops, size_t count, unsigned flags);
int list_check(struct pmkv_conn *conn, const struct op_list *list, size_t *failed);
size_t list_queue(struct pmkv_conn *conn, const struct op_list *list, size_t next,
		  struct waiter *waiter);

/* call.c */
struct call *call_new(struct pmkv_conn *conn, struct pmkv_pool *pool, struct waiter *waiter);
void call_explain(struct pmkv_conn *conn, const struct call *call, int rc, const char *text,
		  size_t len);
void op_explain(struct error *err, const struct pmkv_op *op, int rc);
uint8_t *value_alloc(size_t len);
void call_end(struct pmkv_conn *conn, struct call *call, int rc);
void call_release(struct pmkv_conn *conn, struct call *call, int rc);

/* send.c and receive.c */
void conn_send(struct pmkv_conn *conn);
void conn_send_lone(struct pmkv_conn *conn);
int call_replied(struct pmkv_conn *conn, struct call *call, const struct wire_reply *reply);
int conn_receive(struct pmkv_conn *conn, const struct pv_wr *message);

/* direct.c */
void direct_write(struct pmkv_conn *conn, struct call *call);
void direct_read(struct pmkv_conn *conn, struct call *call, const void *sums, size_t sums_bytes);
void direct_completed(struct pmkv_conn *conn, struct pv_wr *wr);
void direct_copy(struct pmkv_conn *conn);

/* invoke.c */
int invoke_check(struct pmkv_conn *conn, const struct pmkv_op *op, bool atomic);
void invoke_route(struct call *call);
void invoke_pack(const struct call *call, uint8_t *data);

/* short.c */
int run_one(struct pmkv_pool *pool, struct pmkv_op *op, bool has_results);

/* map.c */
int map_open(struct pmkv_pool *pool);
void map_close(struct map *map);
void map_prefetch(const struct pmkv_pool *pool, const void *key, size_t key_len);
bool map_get(struct pmkv_op *op);
size_t map_serve(const struct op_list *list);

/* memory.c; memory_find() returns any that the range touches. */
struct memory *memory_find(struct pmkv_conn *conn, const void *addr, size_t len);
bool memory_holds(const struct memory *memory, const void *addr, size_t len);
bool memory_is_shared(const struct pmkv_conn *conn, const struct memory *memory);
int memories_attach(struct pmkv_conn *conn);
void memories_disown(struct pmkv_conn *conn);
void memories_free(struct pmkv_conn *conn);

/* That which an operation's value or buffer touches, or NULL. */
static inline struct memory *op_memory(struct pmkv_conn *conn, const struct pmkv_op *op)
{
	if (!conn->memory_end)
		return NULL;
	if (wire_op_stores(op->opcode))
		return memory_find(conn, op->value, op->value_len);
	return wire_op_reads(op->opcode) && op->buf ? memory_find(conn, op->buf, op->buf_len)
						    : NULL;
}

/* sized.c: the caller's structs, which may be newer than the library. */
int sized_check(const void *theirs, size_t our_size, const char *name, struct error *err);
int sized_ask(struct pmkv_conn *conn, struct pmkv_pool *pool, uint16_t opcode, void *theirs,
	      size_t our_size, const char *name);

#endif
