// SPDX-License-Identifier: BSD-3-Clause
/* The dedup plugin's requests: checking one, and running it on the call's key. */
#include <inttypes.h>

#include "dedup.h"

/* Returns what is wrong with it, or NULL. */
static const char *request_fault(const struct pmkv_call *call, const struct request *request)
{
	bool writes = request->verb == VERB_WRITE;

	if (request->verb < VERB_READ || request->verb > VERB_CLAIM)
		return "the plugin does not know the verb; upgrade it";
	if (!call->value.data)
		return "it needs a key";
	if ((request->verb >= VERB_WRITE) == !!(call->flags & PMKV_SHARED))
		return "it needs PMKV_SHARED if it only reads, and not otherwise";
	if (!range_valid(request->address, request->count))
		return "its range passes the last address";
	if ((writes && request->count > WRITE_MAX) ||
	    (request->verb == VERB_READ && request->count > READ_MAX))
		return "it has too many blocks; split it";
	if (call->request_len !=
	    sizeof(*request) + (writes ? request->count * PMKV_DEDUP_BLOCK : 0))
		return "its length does not match its count of blocks";
	return NULL;
}

static int run_query(struct dedup *store, const struct request *request, struct reply *reply)
{
	if (request->verb == VERB_READ)
		return range_read(store, request->address, request->count);
	if (request->verb == VERB_EXTENTS)
		return range_extents(store, request->address, request->count, &reply->done);
	reply->mapped = store->totals.mapped;
	reply->stored = store->totals.stored;
	reply->used_bytes = store->call->value.len + store->totals.leaves * sizeof(struct leaf) +
			    chunks_bytes(store) + index_bytes(store);
	return 0;
}

static int claim(struct dedup *store, uint64_t writer)
{
	struct draft draft;

	if (writer == store->totals.writer)
		return 0;
	draft_init(&draft, store, PLAN_TOTALS, 0);
	draft.totals.writer = writer;
	root_prepare(store, &draft);
	return tx_end(store, 0);
}

/* Gives back what the index and the root no longer need. */
static int tidy(struct dedup *store)
{
	int rc = 0;

	for (unsigned i = 0; !rc && i < SEGMENTS; i++)
		rc = index_fit(store, i, 0);
	chunks_tidy(store);
	return rc;
}

static int run_change(struct dedup *store, const struct request *request, struct reply *reply)
{
	struct pmkv_call *call = store->call;
	uint64_t writer = store->totals.writer;
	int rc;

	if (request->verb == VERB_CLAIM ? request->writer < writer
					: request->writer && request->writer != writer)
		return call->ops->fail(call, -ECANCELED,
				       "the dedup store belongs to writer %" PRIu64
				       ", and this is writer %" PRIu64,
				       writer, request->writer);
	rc = tx_recover(store);
	if (rc || request->verb == VERB_CLAIM)
		return rc ?: claim(store, request->writer);
	if (request->verb == VERB_TRIM)
		rc = range_trim(store, request->address, request->count, &reply->done);
	else
		rc = range_write(store, request->address, (uint32_t)request->count,
				 (const uint8_t *)call->request + sizeof(*request));
	if (store->phase == PHASE_IDLE && (!rc || rc == -ENOSPC))
		rc = tidy(store) ?: rc;
	if (rc == -ENOSPC)
		call->ops->fail(call, rc,
				"the pool is full; trim the dedup store, or grow the pool");
	return rc;
}

void dedup_close(struct dedup *store)
{
	chunks_close(store);
	index_close(store);
}

int dedup_invoke(struct pmkv_call *call, void *state)
{
	struct reply reply = { .tag = REPLY_TAG };
	struct request request = { 0 };
	struct dedup store;
	const char *fault;
	int rc;

	if (call->request_len < sizeof(request.tag) ||
	    memcmp(call->request, REQUEST_TAG, sizeof(request.tag)))
		return 0;
	memcpy(&request, call->request, MIN(sizeof(request), call->request_len));
	fault = request_fault(call, &request);
	if (fault)
		return call->ops->fail(call, -EINVAL, "a bad dedup request: %s", fault);

	reply.done = request.count;
	rc = root_open(&store, call)
		     ?: (request.verb >= VERB_WRITE ? run_change : run_query)(&store, &request,
									      &reply);
	dedup_close(&store);
	return rc ?: call->ops->respond(call, &reply, sizeof(reply)) ?: PMKV_HANDLED;
}
