// SPDX-License-Identifier: BSD-3-Clause
/* A host's queue of work, and the replies that end it. */
#include <stdlib.h>

#include "base/vm.h"
#include "shard/host.h"

/* Responses that a client has not collected, beyond those in its outbox. */
#define SESSION_RESPONSES_MAX (512 * MIB)

/* The queue has not passed QUEUE_BYTES since the request began. */
struct work *work_add(struct host *host, const struct store_key *key, const void *request,
		      uint32_t request_len)
{
	struct work *work = work_at(host, host->end);
	uint32_t size = (uint32_t)align_up(sizeof(*work) + request_len + key->len, 8);
	uint8_t *bytes = (uint8_t *)(work + 1);

	assert(host->end + size <= sizeof(host->queue));
	memset((uint8_t *)work + size - 8, 0, 8);
	*work = (struct work){
		.size = size,
		.changes = host->changes,
		.lock.key = { .data = bytes + request_len, .len = key->len, .hash = key->hash },
		.head.flags = ADO_WORK,
		.head.data_len = (uint32_t)sizeof(work->body) + request_len + key->len,
		.body.request_len = request_len,
		.body.key_len = key->len,
	};
	memcpy(mempcpy(bytes, request, request_len), key->data, key->len);
	host->end += size;
	return work;
}

/* The call's session waits for the work. */
void work_await(struct work *work, const struct call *call)
{
	work->session = call->session;
	work->handle = call->handle;
	work->tag = call->request->tag;
	call->session->host = call->pool->host;
	call->session->works++;
}

void place_set(struct ado_place *place, const struct pool *pool, const struct store_item *item)
{
	place->version = item->version;
	place->len = item->value_len;
	place->flags |= ADO_PRESENT;
	if (store_item_in_index(item)) {
		memcpy(place->bytes, item->value, item->value_len);
		return;
	}
	place->offset = (uint64_t)(item->value - pool->media->base);
	place->sum = item->sum;
	place->flags |= item->raw ? 0 : ADO_SUMMED;
}

/* The outbox has room. It takes @result's large data. */
static void result_deliver(struct host *host, const struct result *result, const void *data)
{
	struct session *session = result->session;
	struct call call = {
		.shard = host->shard,
		.session = session,
		.handle = result->handle,
		.pool = host->pool,
		.reply = outbox_next(&session->outbox),
	};
	int rc;

	*call.reply = result->reply;
	if (unlikely(result->large)) {
		rc = grant_responses(&call, result->large, result->reply.result);
		if (rc) {
			call.reply->status = rc;
			call.reply->data_len = (uint32_t)strlen(host->shard->err.text);
			memcpy(reply_data(&call), host->shard->err.text, call.reply->data_len);
		}
	} else if (result->reply.data_len) {
		memcpy(reply_data(&call), data, result->reply.data_len);
	}
	host->shard->stats.failures += call.reply->status != 0;
	host->shard->progress = true;
	pool_touch(host->shard, host->pool);
	outbox_add(&session->outbox, host->pool);
	session->works--;
	session_activate(host->shard, session);
}

static uint32_t result_bytes(const struct result *result)
{
	return result->large ? result->reply.result : result->reply.data_len;
}

void results_deliver(struct host *host)
{
	struct result *result, *next;

	STAILQ_FOREACH_SAFE(result, &host->results, link, next) {
		if (!outbox_has_room(&result->session->outbox))
			continue;
		STAILQ_REMOVE(&host->results, result, result, link);
		result->session->results--;
		result->session->response_bytes -= result_bytes(result);
		result_deliver(host, result, result->bytes);
		free(result);
	}
}

/* A client that does not read must not hold up the host. */
static void result_send(struct host *host, const struct result *result, const void *data)
{
	struct session *session = result->session;
	struct result *kept;

	if (!session->results && outbox_has_room(&session->outbox)) {
		result_deliver(host, result, data);
		return;
	}
	kept = malloc(sizeof(*kept) + result->reply.data_len);
	if (!kept) {
		/* Its client is left to time out. */
		vm_free(result->large);
		session->works--;
		return;
	}
	*kept = *result;
	memcpy(kept->bytes, data ?: "", result->reply.data_len);
	session->results++;
	session->response_bytes += result_bytes(kept);
	STAILQ_INSERT_TAIL(&host->results, kept, link);
}

static uint64_t version_now(struct host *host, const struct work *work)
{
	struct store_item item;

	if (work->changes == host->changes || !work->lock.key.len)
		return work->body.value.version;
	return store_lookup(host->pool->store, &work->lock.key, &item) ? 0 : item.version;
}

static void work_reply(struct host *host, const struct work *work, int rc, const char *text,
		       uint32_t len)
{
	static const char too_many[] =
		"the plugins have run, but too many responses await the client; collect them sooner";
	struct result result = {
		.session = work->session,
		.handle = work->handle,
		.reply = { .tag = work->tag, .version = version_now(host, work) },
	};
	const void *data = rc ? text : (const void *)host->responses;

	if (!rc) {
		result.reply.result = len = host->responses_len;
		if (unlikely(len > work->buf_len)) {
			rc = -ERANGE;
			len = 0;
		} else if (unlikely(work->session->response_bytes + len > SESSION_RESPONSES_MAX)) {
			rc = -ENOBUFS;
			data = too_many;
			len = sizeof(too_many) - 1;
		} else if (unlikely(len > WIRE_INLINE_MAX)) {
			result.large = host->responses;
			host->responses = NULL;
			host->responses_room = len = 0;
		}
	}
	result.reply.status = rc;
	result.reply.data_len = len;
	result_send(host, &result, data);
}

/* Ends the first work, whether the host has run it or not. */
void work_end(struct host *host, int rc, const char *text, uint32_t len)
{
	struct work *work = work_at(host, host->first);
	struct slot *slot = &host->slots[0];
	bool replicated = host->pool->replica.promised && !work->body.event &&
			  !(work->body.flags & PMKV_SHARED);

	pool_touch(host->shard, host->pool);
	if (replicated)
		replica_invoked(host->pool, rc);
	lock_drop(host, &work->lock, slot->dirty || replicated);
	slot_release(host, slot);
	if (work->detached.data)
		store_cancel(host->pool->store, &work->detached);

	if (work->session && !work->body.event) {
		work_reply(host, work, rc, text, len);
	} else if (work->session) {
		work->session->works--;
		work->session->signals--;
	}
	host->responses_len = 0;
	host->calls++;
	host->shard->progress = true;
	host->first += work->size;
	host->sent = MAX(host->sent, host->first);
	/* Starting over whenever it is empty keeps a busy queue in a few cache lines. */
	if (host->first == host->end)
		host->first = host->sent = host->end = 0;
}

/* The host has gone. What no one waits for is dropped, and the next host's start may move the rest.
 */
void works_restart(struct host *host)
{
	struct work *work;

	while (host->end && !work_at(host, host->first)->session)
		work_end(host, -ECANCELED, NULL, 0);
	for_each_work(work, host)
		work->body.value.flags |= ADO_STALE;
	host->sent = host->first;
}

/* Its work runs all the same. */
void works_abandon(struct session *session)
{
	struct host *host = session->host;
	struct result *result, *next;
	struct work *work;

	for_each_work(work, host) {
		if (work->session == session)
			work->session = NULL;
	}
	STAILQ_FOREACH_SAFE(result, &host->results, link, next) {
		if (result->session == session) {
			STAILQ_REMOVE(&host->results, result, result, link);
			vm_free(result->large);
			free(result);
		}
	}
}
