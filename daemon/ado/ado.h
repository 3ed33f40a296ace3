/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of pmkv-ado share. The process serves one pool, so its state is global. */
#ifndef ADO_ADO_H
#define ADO_ADO_H

#include <bsd/sys/queue.h>
#include <stdatomic.h>
#include <string.h>

#include "provider.h"
#include "wire/ado.h"

struct setup {
	struct ado_setup fixed;
	const char *pool_name;
	const char *directory; /* or NULL */
	const char *const *plugins;
	const char *const *params;
};

/* An order from the shard, until the main thread has carried it out. */
struct order {
	STAILQ_ENTRY(order) link;
	enum ado_order type;
	uint32_t len;
	_Alignas(16) uint8_t data[];
};

/* A copy of a small value that a call has open. */
struct copy {
	SLIST_ENTRY(copy) link;
	uint64_t lock;
	uint8_t bytes[sizeof(((struct ado_place *)NULL)->bytes)];
};

/* A call, with its end of the channel. */
struct slot {
	struct pmkv_call call;
	uint16_t tag;
	atomic_bool taken;
	bool dirty;
	bool responds; /* it is an invocation */
	bool sent;     /* these two are under the channel's lock */
	bool answered;
	uint32_t layer;
	uint32_t response_bytes;
	uint32_t out_bytes;
	uint64_t unpaced_bytes;
	uint64_t opens;
	uint64_t locks[1 + PMKV_LOCKS_MAX]; /* the last pmkv_value.lock for each number */
	struct wire_request *last;	    /* in out, or NULL */
	SLIST_HEAD(, copy) copies;
	struct pv_wr wr;
	int err_rc; /* the failure that err describes */
	struct error err;
	_Alignas(LINE_BYTES) uint8_t out[WIRE_MESSAGE_MAX];
	uint8_t answer[WIRE_MESSAGE_MAX];
};

extern struct setup setup;
extern struct slot slots[ADO_SLOTS];
extern const struct pmkv_callbacks callbacks;

static inline struct slot *slot_of(struct pmkv_call *call)
{
	return container_of(call, struct slot, call);
}

static inline const void *answer_data(const struct slot *slot)
{
	return slot->answer + sizeof(struct wire_reply);
}

#define slot_fail(slot, rc, ...) ((slot)->err_rc = failure(&(slot)->err, rc, __VA_ARGS__))

/* callbacks.c */
int callbacks_prepare(struct error *err);
void callbacks_drain(void);
int check_size(struct slot *slot, const void *theirs, size_t our_size, const char *name);

/* channel.c. The process ends if the shard goes. */
int channel_open(struct error *err);
struct order *channel_next_order(void);
void channel_send(struct slot *slot, bool answered);

/* slot.c */
void slot_begin(struct slot *slot);
void slot_finish(struct slot *slot);
void slot_add(struct slot *slot, const struct wire_request *request, const void *key,
	      const void *data);
void slot_add_response(struct slot *slot, const void *data, size_t len);
int slot_ask(struct slot *slot, const struct wire_request *request, const void *key,
	     const void *data);
int slot_value(struct slot *slot, const struct ado_place *place, unsigned flags,
	       struct pmkv_value *value);
void slot_forget(struct slot *slot, uint64_t lock);
int slot_verify(struct slot *slot, const struct ado_place *place);

/* mapping.c */
extern uint8_t *pool_base;
extern _Atomic uint64_t pool_bytes;
void mapping_update(const struct ado_layout *layout, struct pv_ep *ep);
int mapping_result(struct error *err);

/* search.c */
int search_find(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		void *arg);
int search_iterate(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		   void *arg);
int search_references(struct pmkv_call *call, uint64_t since_ns, uint64_t until_ns,
		      struct pmkv_reference **vector, size_t *count);

/* sandbox.c: before any plugin is loaded, and again once they all are. */
int sandbox_enter(struct error *err);
int sandbox_close(struct error *err);

/* syscalls.c */
int syscalls_restrict(struct error *err);

#endif
