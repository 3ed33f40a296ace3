// SPDX-License-Identifier: BSD-3-Clause
/* Clients' requests that become work for a host: invocations, and signals. */
#include "shard/host.h"

struct invocation {
	struct wire_invoke head;
	uint32_t flags;
	const uint8_t *request;
	const uint8_t *value;
	uint32_t value_len;
	struct grant *grant;	    /* that holds the value, or NULL */
	bool exists;		    /* the key */
	bool puts;		    /* the value under it */
	bool stored;		    /* the value now belongs to the key, or to the work */
	struct store_item item;	    /* the key's */
	struct store_extent extent; /* the value, while it is no one's */
};

static int invocation_read(struct call *call, struct invocation *inv)
{
	const struct wire_request *request = call->request;
	bool has_value = request->opcode == PMKV_OP_INVOKE_PUT;
	bool direct = request->flags & WIRE_DIRECT;
	uint32_t rest = request->data_len - (uint32_t)sizeof(inv->head);
	int rc;

	if (request->data_len >= sizeof(inv->head))
		memcpy(&inv->head, wire_data(request), sizeof(inv->head));
	if (unlikely(request->data_len < sizeof(inv->head) || inv->head.request_len > rest ||
		     rest - inv->head.request_len > (has_value && !direct ? WIRE_INLINE_MAX : 0)))
		return failure(&call->shard->err, -EINVAL, "the request is malformed");
	inv->flags = request->flags & ~WIRE_DIRECT;
	inv->request = wire_data(request) + sizeof(inv->head);
	inv->value = inv->request + inv->head.request_len;
	inv->value_len = rest - inv->head.request_len;

	rc = direct ? grant_revoke(call, request, &inv->grant) : 0;
	return rc
		       ?: wire_check_invoke(request->opcode, inv->flags, request->key_len,
					    inv->head.request_len, inv->value_len,
					    inv->head.create_len, &call->shard->err);
}

/*
 * Work can join the queue if it changes nothing and depends on nothing before its
 * turn. Otherwise it waits until the queue is empty, as a put would. Returns
 * whether the key must be changed first, or -errno.
 */
static int key_await(struct call *call, struct invocation *inv)
{
	struct host *host = call->pool->host;
	struct store *store = call->pool->store;
	int rc = store_lookup(store, &call->key, &inv->item);
	unsigned held = locks_of_threads(host, NULL, call->key.hash);
	bool shared = inv->flags & PMKV_SHARED;
	bool changes;

	if (rc && rc != -ENOENT)
		return call_store_result(call, rc);
	inv->exists = !rc;
	inv->puts = call->request->opcode == PMKV_OP_INVOKE_PUT && !(inv->flags & PMKV_DETACHED) &&
		    !(inv->exists && inv->flags & PMKV_CREATE);
	changes = inv->puts || !inv->exists ||
		  !(shared || held & LOCK_KEPT || store_raw_ready(store, &inv->item));

	if (changes ? held || host->frozen_slots & ~1U
		    : held & (shared ? LOCK_EXCLUSIVE : LOCK_EXCLUSIVE | LOCK_SHARED))
		return -EAGAIN;
	return turn_to_queue(host, &call->session->turn,
			     changes || inv->flags & (PMKV_EXCL | PMKV_IF_VERSION))
		       ?: changes;
}

static int conditions_hold(struct call *call, const struct invocation *inv)
{
	if (!inv->exists)
		return inv->flags & PMKV_CREATE || (inv->puts && !(inv->flags & PMKV_IF_VERSION))
			       ? 0
			       : -ENOENT;
	call->reply->version = inv->item.version;
	if (inv->flags & PMKV_EXCL)
		return -EEXIST;
	return inv->flags & PMKV_IF_VERSION && call->request->expected != inv->item.version
		       ? -ECANCELED
		       : 0;
}

static int slice_result(struct call *call, int rc)
{
	if (rc == -EINPROGRESS)
		call->shard->progress = call->session->slow = true;
	else
		rc = call_store_result(call, rc);
	/* No other work may slip in before the next slice. */
	return rc == -EINPROGRESS || rc == -EAGAIN
		       ? turn_wait(call->pool->host, &call->session->turn)
		       : rc;
}

/* Makes the value raw space. A grant stays one until nothing can make the request wait. */
static int value_take(struct call *call, struct invocation *inv)
{
	struct store *store = call->pool->store;

	if (inv->grant && !store_raw_fits(&inv->grant->extent)) {
		inv->value = inv->grant->extent.data;
		inv->value_len = inv->grant->extent.len;
	} else if (inv->grant) {
		inv->extent = inv->grant->extent;
		inv->extent.raw = true;
		return 0;
	}
	return slice_result(call,
			    store_raw_detach(store, inv->value, inv->value_len, &inv->extent));
}

static int key_change(struct call *call, struct invocation *inv)
{
	struct store *store = call->pool->store;
	struct store_draft *draft = &call->session->draft;
	struct store_op put = { .opcode = PMKV_OP_PUT, .key = call->key, .extent = &inv->extent };
	int rc;

	call->session->draft_handle = call->handle;
	if (inv->puts) {
		rc = store_apply(store, &put);
		inv->stored = !rc;
		rc = rc ?: store_lookup(store, &call->key, &inv->item);
	} else if (inv->exists) {
		rc = store_raw_open(store, &call->key, draft, &inv->item);
	} else {
		rc = store_raw_create(store, &call->key, inv->head.create_len, draft, &inv->item);
	}
	return slice_result(call, rc);
}

static void invocation_queue(struct call *call, struct invocation *inv)
{
	struct host *host = call->pool->host;
	struct work *work = work_add(host, &call->key, inv->request, inv->head.request_len);

	work_await(work, call);
	work->buf_len = call->request->offset;
	work->create_len = inv->head.create_len;
	work->body.flags = (uint16_t)inv->flags;
	if (call->key.len) {
		lock_take(host, &work->lock,
			  inv->flags & PMKV_SHARED ? LOCK_SHARED : LOCK_EXCLUSIVE);
		work->body.value.flags = inv->exists ? 0 : ADO_CREATED;
		place_set(&work->body.value, call->pool, &inv->item);
	}
	if (inv->flags & PMKV_DETACHED) {
		work->detached = inv->extent;
		work->body.detached_offset = (uint64_t)(inv->extent.data - call->pool->media->base);
		work->body.detached_len = inv->extent.len;
		inv->stored = true;
	}
	call->shard->stats.bytes_in += inv->extent.len;
}

static int invocation_start(struct call *call, struct invocation *inv)
{
	bool keyed = call->key.len;
	int rc = inv->flags & PMKV_SHARED ? 0 : call_may_write(call);
	bool changes;

	rc = rc ?: host_ready(call);
	if (!rc && inv->grant)
		rc = grant_seal(call, call->request, &inv->grant);
	if (!rc)
		rc = keyed ? key_await(call, inv)
			   : turn_to_queue(call->pool->host, &call->session->turn, false);
	if (rc < 0)
		return rc;
	changes = rc;

	rc = keyed ? conditions_hold(call, inv) : 0;
	if (!rc && (inv->puts || inv->flags & PMKV_DETACHED))
		rc = value_take(call, inv);
	if (!rc && changes)
		rc = key_change(call, inv);
	if (rc != -EAGAIN)
		turn_pass(call->pool->host, &call->session->turn);
	if (!rc)
		invocation_queue(call, inv);
	return rc;
}

/* -EINPROGRESS: the host has it, and the reply comes when the host is done. */
int serve_invoke(struct call *call)
{
	struct invocation inv = { 0 };
	int rc = invocation_read(call, &inv);
	bool in_grant;

	if (!rc && !call->shard->plugins)
		rc = failure(&call->shard->err, -EOPNOTSUPP,
			     "pool \"%s\" has no plugins; start pmkvd with --plugin NAME",
			     call->pool->name);
	rc = rc ?: invocation_start(call, &inv);

	in_grant = inv.grant && inv.extent.data == inv.grant->extent.data;
	if (inv.extent.data && !inv.stored && !in_grant)
		store_cancel(call->pool->store, &inv.extent);
	if (inv.grant && rc != -EAGAIN)
		grant_free(call->session, inv.grant, in_grant && inv.stored);
	return rc ?: -EINPROGRESS;
}

/* The event that follows an operation, or 0. */
unsigned signal_of(const struct shard *shard, uint32_t opcode)
{
	uint32_t flags = shard->plugins->setup.flags;

	if (opcode == WIRE_REPLICA)
		return 0;
	if (opcode == PMKV_OP_ERASE)
		return flags & PMKV_PLUGINS_POST_ERASE ? PMKV_EVENT_ERASE : 0;
	if (wire_op_writes(opcode))
		return flags & PMKV_PLUGINS_POST_PUT ? PMKV_EVENT_PUT : 0;
	return wire_op_reads(opcode) && flags & PMKV_PLUGINS_POST_GET ? PMKV_EVENT_GET : 0;
}

static void signal_queue(struct call *call, unsigned event, const void *data, uint32_t len)
{
	struct pool *pool = call->pool;
	struct store_key key = store_key(pool->store, data, len);
	struct work *work = work_add(pool->host, &key, "", 0);
	struct store_item item;

	work_await(work, call);
	work->body.event = (uint16_t)event;
	lock_take(pool->host, &work->lock, LOCK_SHARED);
	if (!store_lookup(pool->store, &key, &item))
		place_set(&work->body.value, pool, &item);
	call->session->signals++;
}

/* A request has succeeded. Its reply stays in the outbox until the plugins have seen that. */
void plugins_signal(struct call *call)
{
	const struct wire_request *request = call->request;
	unsigned event = signal_of(call->shard, request->opcode);

	if (!event || !call->pool->host || call->pool->host->state != HOST_READY)
		return;
	signal_queue(call, event, wire_key(request), request->key_len);
	if (request->opcode == PMKV_OP_SWAP)
		signal_queue(call, event, wire_data(request), request->data_len);
}
