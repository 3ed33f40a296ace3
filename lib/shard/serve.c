// SPDX-License-Identifier: BSD-3-Clause
/* Serving a session's requests in order: prefetch, dispatch, reply. */
#include "shard/internal.h"
#include "wire/piece.h"

/* Requests whose cache misses overlap. */
#define WINDOW_REQUESTS 32U

/* A session's turn ends after this much, so that the others get theirs. */
#define TURN_REQUESTS 128U
#define TURN_BYTES    (256 * KIB)

struct window {
	uint32_t count;
	const struct wire_request *requests[WINDOW_REQUESTS];
	struct store *stores[WINDOW_REQUESTS]; /* NULL unless it is an operation on a key */
	struct store_key keys[WINDOW_REQUESTS];
};

static bool on_key(const struct wire_request *request)
{
	return request->opcode >= PMKV_OP_GET && request->opcode <= WIRE_REPLICA;
}

static struct handle *handle_of(struct session *session, const struct wire_request *request)
{
	if (request->handle >= WIRE_HANDLES_MAX || !session->handles[request->handle].pool)
		return NULL;
	return &session->handles[request->handle];
}

void call_begin(struct call *call, const struct wire_request *request)
{
	call->request = request;
	call->reply = outbox_next(&call->session->outbox);
	*call->reply = (struct wire_reply){ .tag = request->tag };
	call->shard->err.text[0] = '\0';
}

static void call_consume(struct call *call)
{
	if (unlikely(call->handle && call->handle->role))
		replica_served(call);
	call->session->served_bytes += (uint32_t)wire_request_size(call->request);
	call->shard->stats.requests++;
	call->shard->meters.requests[metrics_kind(call->request->opcode)]++;
	if (call->pool)
		call->pool->requests++;
	call->shard->progress = true;
}

static void call_fail(struct call *call, int rc)
{
	struct shard *shard = call->shard;

	call->reply->status = rc;
	call->reply->data_len = (uint32_t)strlen(shard->err.text);
	memcpy(reply_data(call), shard->err.text, call->reply->data_len);
	shard->stats.failures++;
}

void call_reply(struct call *call, int rc)
{
	struct shard *shard = call->shard;

	if (unlikely(shard->plugins) && !rc)
		plugins_signal(call);
	if (rc)
		call_fail(call, rc);
	outbox_add(&call->session->outbox, call->pool);
	call_consume(call);
}

/* Turns a store's result into a handler's. */
int call_store_result(struct call *call, int rc)
{
	if (rc == -EAGAIN) {
		pool_set_working(call->shard, call->pool, true);
		if (call->session)
			call->session->slow = true;
	} else if (rc && rc != -ENOENT && rc != -EEXIST && rc != -ECANCELED) {
		error_set(&call->shard->err, "pool \"%s\": %s", call->pool->name,
			  store_error(call->pool->store)->text);
	}
	return rc;
}

int call_may_write(struct call *call)
{
	struct media *media = call->pool->media;

	if (call->handle->read_only)
		return failure(
			&call->shard->err, -EROFS,
			"pool \"%s\" is open read-only; open it without PMKV_RDONLY to write",
			call->pool->name);
	if (unlikely(call->pool->replica.promised) && call->session && replica_refuse_write(call))
		return -EROFS;
	if (media->ops->congested(media)) {
		if (call->session)
			call->session->slow = true;
		return -EAGAIN;
	}
	call->pool->wrote = true;
	return 0;
}

static int serve_stats(struct call *call)
{
	struct shard *shard = call->shard;
	struct pmkv_stats *stats = reply_data(call);
	const struct pool *pool;

	*stats = shard->stats;
	stats->size = sizeof(*stats);
	stats->durability = shard_info(shard).durability;
	stats->uptime_ns = monotonic_ns() - shard->started_ns;
	LIST_FOREACH(pool, &shard->pools, link)
		stats->pools += pool->store != NULL;
	call->reply->data_len = sizeof(*stats);
	return 0;
}

static const struct {
	int (*serve)(struct call *call);
	uint16_t flags; /* that it takes; wire_check_op() is stricter for keys */
	bool on_pool;
	uint16_t needs; /* enum right; without one, it is served to no one */
} handlers[] = {
#define KEY_FLAGS (PMKV_EXCL | PMKV_IF_VERSION | WIRE_ATOMIC | WIRE_LINKED | WIRE_DIRECT)
	[PMKV_OP_GET] = { serve_get, PMKV_IF_VERSION | WIRE_DIRECT, true, MAY_READ },
	[PMKV_OP_PUT] = { serve_change, KEY_FLAGS | WIRE_SHARED, true, MAY_WRITE },
	[PMKV_OP_ERASE] = { serve_change, KEY_FLAGS, true, MAY_WRITE },
	[PMKV_OP_STAT] = { serve_change, KEY_FLAGS, true, MAY_READ },
	[PMKV_OP_SWAP] = { serve_change, KEY_FLAGS, true, MAY_WRITE },
	[PMKV_OP_READ] = { serve_get, PMKV_IF_VERSION | WIRE_DIRECT, true, MAY_READ },
	[PMKV_OP_WRITE] = { serve_long, PMKV_IF_VERSION | WIRE_DIRECT | WIRE_SHARED, true,
			    MAY_WRITE },
#define INVOKE_FLAGS (PMKV_EXCL | PMKV_IF_VERSION | PMKV_CREATE)
	[PMKV_OP_INVOKE] = { serve_invoke, INVOKE_FLAGS | PMKV_SHARED, true, MAY_INVOKE },
	[PMKV_OP_INVOKE_PUT] = { serve_invoke, INVOKE_FLAGS | PMKV_DETACHED | WIRE_DIRECT, true,
				 MAY_INVOKE },
	[WIRE_REPLICA] = { serve_replica, 0, true, MAY_READ },
	[WIRE_HELLO] = { serve_hello, 0, false, MAY_CONNECT },
	[WIRE_STATS] = { serve_stats, 0, false, MAY_WATCH },
	[WIRE_POOL_LIST] = { serve_pool_list, 0, false, MAY_CONNECT },
	[WIRE_POOL_CREATE] = { serve_pool_open, PMKV_EXCL | PMKV_RDONLY, false, MAY_USE },
	[WIRE_POOL_OPEN] = { serve_pool_open, PMKV_RDONLY, false, MAY_USE },
	[WIRE_POOL_DELETE] = { serve_pool_delete, 0, false, MAY_ADMINISTER },
	[WIRE_SHARE] = { serve_share, 0, false, MAY_CONNECT },
	[WIRE_PROVE] = { serve_prove, 0, false, MAY_CONNECT },
	[WIRE_POOL_CLOSE] = { serve_pool_close, 0, true, MAY_CONNECT },
	[WIRE_POOL_GROW] = { serve_pool_grow, 0, true, MAY_ADMINISTER },
	[WIRE_POOL_INFO] = { serve_pool_info, 0, true, MAY_USE },
	[WIRE_POOL_CONFIGURE] = { serve_pool_configure, 0, true, MAY_ADMINISTER },
	[WIRE_RESERVE] = { serve_reserve, 0, true, MAY_WRITE },
	[WIRE_RELEASE] = { serve_release, 0, true, MAY_CONNECT },
	[WIRE_FIND] = { serve_search, 0, true, MAY_READ },
	[WIRE_ITERATE] = { serve_search, 0, true, MAY_READ },
	[WIRE_POOL_MAP] = { serve_pool_map, 0, true, MAY_MAP },
	[WIRE_SNAPSHOT] = { serve_snapshot, 0, true, MAY_READ },
	[WIRE_RESTORE] = { serve_restore, WIRE_PIECE_FLAGS, true, MAY_WRITE | MAY_INVOKE },
	[WIRE_METRICS] = { serve_metrics, 0, false, MAY_WATCH },
};

/* @request is the call's, or one of its batch. With no handle, its key is the pool's name. */
int call_allowed(struct call *call, const struct wire_request *request)
{
	uint32_t needs = handlers[request->opcode].needs;
	uint32_t has = call->handle
			       ? call->handle->rights
			       : session_rights(call->session, wire_key(request), request->key_len);

	if (wire_op_invokes(request->opcode) && !(request->flags & PMKV_SHARED))
		needs |= MAY_WRITE;
	/* A request that has begun a job has been allowed already. */
	return unlikely(needs & ~has) && !call->session->job ? call_refuse(call, needs & ~has) : 0;
}

/* Checks what all requests share, and finds the pool. */
static int call_admit(struct call *call)
{
	const struct wire_request *request = call->request;
	struct error *err = &call->shard->err;

	if (request->opcode >= ARRAY_SIZE(handlers) || !handlers[request->opcode].needs)
		return failure(err, -EOPNOTSUPP, "the daemon does not know request %u; upgrade it",
			       request->opcode);
	if (request->flags & ~handlers[request->opcode].flags)
		return failure(err, -EINVAL, "flags %#x are not valid for request %u",
			       request->flags, request->opcode);
	if (!handlers[request->opcode].on_pool)
		return call_allowed(call, request);

	call->handle = handle_of(call->session, request);
	if (!call->handle)
		return failure(err, -EBADF, "no pool is open as handle %u", request->handle);
	/* A batch is judged whole, once it has its grants in hand to give back. */
	if (!(request->flags & WIRE_ATOMIC) && call_allowed(call, request))
		return -EACCES;
	if (unlikely(call->handle->role || request->opcode == WIRE_REPLICA)) {
		int rc = replica_admit(call);

		if (rc)
			return rc;
	}
	if (unlikely(call->shard->plugins) && plugins_admit(call))
		return -EAGAIN;
	if (request->opcode == WIRE_POOL_CLOSE || request->opcode == WIRE_RELEASE)
		return 0; /* they show nothing of the pool, and must work after it has failed */
	if (unlikely(call->handle->pool->failed) && !call->session->job) {
		*err = call->handle->pool->failure;
		return -EIO;
	}
	call->pool = call->handle->pool;
	pool_touch(call->shard, call->pool);
	return 0;
}

/* Answers each request of an atomic batch whose first was refused, so that none runs alone. */
static void refuse_batch(struct call *call)
{
	while (call->request->flags & WIRE_ATOMIC && call->request->flags & WIRE_LINKED) {
		call_begin(call, wire_next(call->request));
		call->reply->flags = WIRE_ABORTED;
		call_reply(call, -ECANCELED);
	}
}

/* Returns false if the request must wait. */
static bool serve_request(struct call *call, const struct wire_request *request)
{
	int rc;

	call->handle = NULL;
	call->pool = NULL;
	call_begin(call, request);
	rc = call_admit(call);
	if (!rc && request->flags & WIRE_ATOMIC)
		return serve_atomic(call) != -EAGAIN;

	rc = rc ?: handlers[request->opcode].serve(call);
	if (rc == -EAGAIN)
		return false;
	if (unlikely(call->session->draft_handle))
		draft_cancel(call->session);
	/* It was refused while its job ran. The next request must not pass for the job's own. */
	if (unlikely(call->session->job))
		job_finish(call->session);
	if (unlikely(rc == -EINPROGRESS)) {
		call_consume(call);
		return true;
	}
	call_reply(call, rc);
	refuse_batch(call);
	return true;
}

const struct wire_reply *shard_serve_lone(struct shard *shard, const struct wire_request *request)
{
	struct call call = { .shard = shard, .session = LIST_FIRST(&shard->sessions) };
	struct pool *pool = call.session->handles[request->handle].pool;
	int rc;

	if (shard->plugins || shard->working_pools || pool->failed ||
	    !outbox_has_room(&call.session->outbox))
		return NULL;
	call.key = store_key(pool->store, wire_key(request), request->key_len);
	store_prefetch_home(pool->store, call.key.hash, true);
	call_begin(&call, request);
	rc = call_admit(&call) ?: serve_change(&call);
	if (rc == -EAGAIN)
		return NULL;
	if (rc)
		call_fail(&call, rc);
	shard->stats.requests++;
	shard->meters.requests[request->opcode]++;
	pool->requests++;

	pools_commit(shard);
	if (pool_reached(shard, pool, pool->ticket, pool->stamp))
		*call.reply = (struct wire_reply){ .tag = request->tag, .status = -EIO };
	return call.reply;
}

/* Takes a run of plain operations on keys, or one other request, and hashes the keys. */
static void window_fill(struct window *window, struct session *session, const struct pv_wr *message)
{
	const uint8_t *end = (const uint8_t *)message->addr + message->received;
	const struct wire_request *request =
		(const void *)((const uint8_t *)message->addr + session->served_bytes);

	window->count = 0;
	do {
		const struct handle *handle = handle_of(session, request);
		bool plain = handle && on_key(request) && !(request->flags & WIRE_ATOMIC);
		uint32_t i = window->count;

		if (!plain && i)
			break;
		window->requests[window->count++] = request;
		window->stores[i] = plain ? handle->pool->store : NULL;
		if (!plain)
			return;
		window->keys[i] = store_key(window->stores[i], wire_key(request), request->key_len);
		request = wire_next(request);
		store_prefetch_home(window->stores[i], window->keys[i].hash,
				    !i && (const uint8_t *)request == end);
	} while ((const uint8_t *)request < end && window->count < WINDOW_REQUESTS);

	for (uint32_t i = 0; i < window->count && window->count > 1; i++)
		store_prefetch_entries(window->stores[i], window->keys[i].hash,
				       window->requests[i]->opcode == PMKV_OP_PUT);
}

/* Returns false if the session must wait. */
static bool window_serve(const struct window *window, struct call *call)
{
	for (uint32_t i = 0; i < window->count; i++) {
		if (window->stores[i])
			call->key = window->keys[i];
		if (!outbox_has_room(&call->session->outbox) ||
		    !serve_request(call, window->requests[i]))
			return false;
	}
	return true;
}

/* Before any session's turn, so that the misses of many clients' lone requests overlap too. */
void session_prefetch(struct session *session)
{
	const struct pv_wr *message = &session->receives[session->first_message];
	const struct wire_request *request = message->addr;
	const struct handle *handle;

	if (!session->message_count || message->received < sizeof(*request) ||
	    message->received != wire_request_size(request) || !on_key(request))
		return;
	handle = handle_of(session, request);
	if (handle)
		store_prefetch_home(
			handle->pool->store,
			store_key(handle->pool->store, wire_key(request), request->key_len).hash,
			true);
}

static bool message_acceptable(const struct session *session, const struct pv_wr *message)
{
	const struct wire_request *first = message->addr;

	return message->received && wire_requests_whole(first, message->received) &&
	       (!session->awaits || (first->opcode == session->awaits &&
				     wire_request_size(first) == message->received));
}

void session_serve(struct shard *shard, struct session *session)
{
	struct call call = { .shard = shard, .session = session };
	uint64_t bytes_end = shard->stats.bytes_in + shard->stats.bytes_out + TURN_BYTES;
	uint64_t requests_end = shard->stats.requests + TURN_REQUESTS;
	struct window window;

	session->slow = false;
	while (session->message_count && shard->stats.requests < requests_end &&
	       shard->stats.bytes_in + shard->stats.bytes_out < bytes_end) {
		struct pv_wr *message = &session->receives[session->first_message];

		if (!session->served_bytes && !message_acceptable(session, message)) {
			session_log(shard, session, "dropped", "it sent a malformed message");
			session_close(shard, session);
			return;
		}
		window_fill(&window, session, message);
		if (!window_serve(&window, &call))
			return;

		if (session->served_bytes == message->received) {
			session->served_bytes = 0;
			session->first_message = (session->first_message + 1) % WIRE_RECEIVES;
			session->message_count--;
			pv_post(session->ep, message);
		}
		/* A search or a job's start can take as long as a whole turn. */
		if (!window.stores[0])
			return;
	}
}
