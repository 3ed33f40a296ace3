// SPDX-License-Identifier: BSD-3-Clause
/* Grants: the extents that a client may write, or read, by one-sided transfers. */
#include "shard/internal.h"

/* Blocks to checksum and flush in one round. */
#define SEAL_SLICE_BLOCKS 4U

static_assert(WIRE_GRANTS_MAX <= PV_REGIONS_MAX, "each grant is a region");
static_assert(WIRE_GRANTS_MAX >= PMKV_INFLIGHT_OPS_MAX, "each operation may hold a grant");
static_assert(sizeof(struct wire_reply) + sizeof(struct wire_grant) +
			      PMKV_VALUE_MAX / BLOCK_BYTES * sizeof(uint32_t) <=
		      WIRE_MESSAGE_MAX,
	      "the largest value's sums must fit a reply");

static int grant_find_free(struct call *call, struct grant **out)
{
	struct session *session = call->session;
	uint32_t i = 0;

	while (i < session->grant_end && session->grants[i].state != GRANT_FREE)
		i++;
	if (i == WIRE_GRANTS_MAX)
		return failure(&call->shard->err, -EMFILE,
			       "the connection has %u transfers open; finish some first",
			       WIRE_GRANTS_MAX);
	*out = &session->grants[i];
	return 0;
}

static uint64_t grant_id(const struct session *session, const struct grant *grant)
{
	return (uint64_t)grant->generation << 32 | (uint64_t)(grant - session->grants);
}

/* Opens a grant's memory to the client and describes it in the reply, or frees it. */
static int grant_offer(struct call *call, struct grant *grant, enum grant_state state,
		       const void *addr, uint32_t len)
{
	struct session *session = call->session;
	struct wire_grant *offer = reply_data(call);
	int rc = pv_register(session->ep, (void *)addr, len,
			     state == GRANT_PIN ? PV_REMOTE_READ : PV_REMOTE_WRITE, &grant->mr,
			     &call->shard->err);

	if (rc)
		return rc;
	grant->state = state;
	grant->generation++;
	grant->handle = call->handle;
	session->grant_end = MAX(session->grant_end, (uint32_t)(grant - session->grants) + 1);

	*offer = (struct wire_grant){
		.id = grant_id(session, grant),
		.remote_key = grant->mr.remote_key,
		.remote_addr = grant->mr.remote_addr,
	};
	call->reply->flags = WIRE_DIRECT;
	call->reply->data_len = sizeof(*offer);
	return 0;
}

int serve_reserve(struct call *call)
{
	uint64_t len = call->request->arg;
	struct grant *grant;
	int rc;

	if (!len || len > PMKV_VALUE_MAX)
		return failure(&call->shard->err, len ? -E2BIG : -EINVAL,
			       "a reservation is of 1 to %u bytes", PMKV_VALUE_MAX);
	rc = call_may_write(call) ?: grant_find_free(call, &grant);
	if (rc)
		return rc;
	rc = store_reserve(call->pool->store, (uint32_t)len, &grant->extent);
	if (rc)
		return call_store_result(call, rc);

	rc = grant_offer(call, grant, GRANT_OPEN, grant->extent.data, grant->extent.len);
	if (rc)
		store_cancel(call->pool->store, &grant->extent);
	return rc;
}

int grant_pin(struct call *call, const struct store_item *item)
{
	uint32_t sums_bytes = (uint32_t)(block_count(item->value_len) * sizeof(uint32_t));
	struct grant *grant;
	int rc = grant_find_free(call, &grant)
			 ?: grant_offer(call, grant, GRANT_PIN, item->value, item->value_len);

	if (rc)
		return rc;
	store_pin(call->pool->store, item, &grant->pin);
	memcpy((uint8_t *)reply_data(call) + call->reply->data_len, grant->pin.sums, sums_bytes);
	call->reply->data_len += sums_bytes;
	call->shard->stats.direct_gets++;
	return 0;
}

static int grant_lookup(struct call *call, uint64_t id, struct grant **out)
{
	struct session *session = call->session;
	struct grant *grant = &session->grants[(uint32_t)id % WIRE_GRANTS_MAX];

	if (grant->state == GRANT_FREE || grant->state == GRANT_IN_USE ||
	    grant_id(session, grant) != id || grant->handle != call->handle)
		return failure(&call->shard->err, -EINVAL, "the request names no open transfer");
	*out = grant;
	return 0;
}

/* Does a slice of checksumming and flushing a put's value; -EAGAIN until it is all done. */
int grant_seal(struct call *call, const struct wire_request *request, struct grant **out)
{
	struct grant *grant;
	int rc = grant_lookup(call, request->arg, &grant);

	if (rc)
		return rc;
	if (grant->state == GRANT_PIN)
		return failure(&call->shard->err, -EINVAL, "the request names a read, not a write");
	if (grant->state == GRANT_OPEN) {
		/* First, so that the bytes cannot change after their checksum is taken. */
		pv_deregister(call->session->ep, &grant->mr);
		grant->state = GRANT_SEALING;
	}

	if (grant->extent.sealed < grant->extent.len) {
		call->shard->progress = true;
		/* In a batch, each value's last slice ends the turn too. */
		if (!store_seal(call->pool->store, &grant->extent, SEAL_SLICE_BLOCKS) ||
		    request->flags & WIRE_LINKED) {
			call->session->slow = true;
			return -EAGAIN;
		}
	}
	*out = grant;
	return 0;
}

/* @stored: the extent now belongs to an entry. */
void grant_free(struct session *session, struct grant *grant, bool stored)
{
	struct store *store = grant->handle->pool->store;

	if (session->ep && (grant->state == GRANT_PIN || grant->state == GRANT_OPEN))
		pv_deregister(session->ep, &grant->mr);
	if (grant->state == GRANT_PIN)
		store_unpin(store, &grant->pin);
	else if (!stored)
		store_cancel(store, &grant->extent);
	grant->state = GRANT_FREE;
}

int serve_release(struct call *call)
{
	struct grant *grant;
	int rc = grant_lookup(call, call->request->arg, &grant);

	if (!rc)
		grant_free(call->session, grant, false);
	return rc;
}
