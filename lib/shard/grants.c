// SPDX-License-Identifier: BSD-3-Clause
/* Grants: the extents that a client may write, or read, by one-sided transfers. */
#include "base/vm.h"
#include "shard/internal.h"

static_assert(WIRE_GRANTS_MAX <= PV_REGIONS_MAX, "each grant is a region");
static_assert(WIRE_GRANTS_MAX >= PMKV_INFLIGHT_OPS_MAX, "each operation may hold a grant");
static_assert(sizeof(struct wire_reply) + sizeof(struct wire_grant) +
			      (PMKV_VALUE_MAX / BLOCK_BYTES + 1) * sizeof(uint32_t) <=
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

static uint32_t grant_id(const struct session *session, const struct grant *grant)
{
	return grant->generation * WIRE_GRANTS_MAX + (uint32_t)(grant - session->grants);
}

/* Opens a grant's memory to the client and describes it in the reply, or frees it. */
static int grant_offer(struct call *call, struct grant *grant, enum grant_state state,
		       const void *addr, uint32_t len)
{
	struct session *session = call->session;
	struct wire_grant *offer = reply_data(call);
	int rc = pv_register(session->ep, (void *)addr, len,
			     state == GRANT_OPEN ? PV_REMOTE_WRITE : PV_REMOTE_READ, &grant->mr,
			     &call->shard->err);

	if (rc)
		return rc;
	grant->state = state;
	grant->generation++;
	grant->unverified = grant->unverified_end = grant->response_bytes = 0;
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

/* A short value may lie in its bucket, which moves. */
static int grant_stage(struct call *call, struct grant *grant, const struct store_item *item,
		       uint32_t offset, uint32_t len)
{
	int rc;

	grant->staged = vm_alloc(len);
	if (!grant->staged)
		return failure(&call->shard->err, -ENOMEM, "out of memory");
	rc = call_store_result(
		     call, store_read_range(call->pool->store, item, offset, len, grant->staged))
		     ?: grant_offer(call, grant, GRANT_STAGED, grant->staged, len);
	if (rc)
		vm_free(grant->staged);
	return rc;
}

/* A block that the range holds in part has no stored sum for that: verify it, and make one. */
static int sums_add(struct call *call, const struct store_pin *pin, uint32_t offset, uint32_t len)
{
	uint32_t *sums = (void *)((uint8_t *)reply_data(call) + call->reply->data_len);
	uint32_t head = (BLOCK_BYTES - offset % BLOCK_BYTES) % BLOCK_BYTES;
	uint32_t tail = offset + len == pin->len ? 0 : (offset + len) % BLOCK_BYTES;
	size_t bytes = wire_sums_bytes(offset, len);
	struct store *store = call->pool->store;

	memcpy(sums, pin->sums + offset / BLOCK_BYTES, bytes);
	if (head)
		sums[0] = block_sum(pin->data + offset, head);
	if (tail)
		sums[bytes / sizeof(*sums) - 1] = block_sum(pin->data + offset + len - tail, tail);
	call->reply->data_len += (uint32_t)bytes;
	return store_verify(store, pin, offset, head)
		       ?: store_verify(store, pin, offset + len - tail, tail);
}

static int grant_pin(struct call *call, struct grant *grant, const struct store_item *item,
		     uint32_t offset, uint32_t len)
{
	struct wire_grant *offer = reply_data(call);
	int rc = grant_offer(call, grant, GRANT_PIN, item->value + offset, len);

	if (rc)
		return rc;
	offer->pool_offset = (uint64_t)(item->value - call->pool->media->base) + offset;
	store_pin(call->pool->store, item, &grant->pin);
	if (item->raw) {
		call->reply->flags |= WIRE_UNSUMMED;
	} else if (call->request->flags & WIRE_DIRECT) {
		grant->unverified = offset - offset % BLOCK_BYTES;
		grant->unverified_end = offset + len;
	} else if (sums_add(call, &grant->pin, offset, len)) {
		grant_free(call->session, grant, false);
		call->reply->flags = 0;
		return call_store_result(call, -EUCLEAN);
	}
	if (!grant->mr.copied)
		call->shard->stats.zero_copy_bytes += len;
	return 0;
}

/* Offers a range of @item's value, of one byte or more, for the client to read. */
int grant_read(struct call *call, const struct store_item *item, uint32_t offset, uint32_t len)
{
	struct grant *grant;
	int rc = grant_find_free(call, &grant)
			 ?: len > BLOCK_BYTES ? grant_pin(call, grant, item, offset, len)
					      : grant_stage(call, grant, item, offset, len);

	call->shard->stats.direct_gets += !rc;
	return rc;
}

/* Offers an invocation's responses, which are from vm_alloc(), or frees them. */
int grant_responses(struct call *call, void *responses, uint32_t len)
{
	struct grant *grant;
	int rc = grant_find_free(call, &grant)
			 ?: grant_offer(call, grant, GRANT_STAGED, responses, len);

	if (rc) {
		vm_free(responses);
		return rc;
	}
	grant->staged = responses;
	grant->response_bytes = len;
	call->session->response_bytes += len;
	call->reply->flags |= WIRE_UNSUMMED;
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

/* Takes a write's grant from the client, so that its bytes cannot change after their checksum. */
int grant_revoke(struct call *call, const struct wire_request *request, struct grant **out)
{
	struct grant *grant;
	int rc = grant_lookup(call, request->opcode == PMKV_OP_PUT ? request->arg : request->arg32,
			      &grant);

	if (rc)
		return rc;
	if (grant->state != GRANT_OPEN && grant->state != GRANT_SEALING)
		return failure(&call->shard->err, -EINVAL, "the request names a read, not a write");
	if (grant->state == GRANT_OPEN)
		pv_deregister(call->session->ep, &grant->mr);
	grant->state = GRANT_SEALING;
	*out = grant;
	return 0;
}

/* Does a slice of checksumming and flushing a put's value; -EAGAIN until it is all done. */
int grant_seal(struct call *call, const struct wire_request *request, struct grant **out)
{
	struct grant *grant;
	int rc = grant_revoke(call, request, &grant);

	if (rc)
		return rc;
	if (grant->extent.sealed < grant->extent.len) {
		call->shard->progress = true;
		/* In a batch, each value's last slice ends the turn too. */
		if (!store_seal(call->pool->store, &grant->extent, SLICE_BLOCKS) ||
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

	if (session->ep && grant->state != GRANT_SEALING && grant->state != GRANT_IN_USE)
		pv_deregister(session->ep, &grant->mr);
	if (grant->state == GRANT_PIN)
		store_unpin(store, &grant->pin);
	else if (grant->state == GRANT_STAGED)
		vm_free(grant->staged);
	else if (!stored)
		store_cancel(store, &grant->extent);
	session->response_bytes -= grant->response_bytes;
	grant->state = GRANT_FREE;
}

/* Does a slice of verifying what a client read unseen; -EAGAIN until it is all done. */
static int grant_verify(struct call *call, struct grant *grant)
{
	struct pool *pool = grant->handle->pool;
	uint32_t len = MIN(grant->unverified_end - grant->unverified, SLICE_BLOCKS * BLOCK_BYTES);

	if (store_verify(pool->store, &grant->pin, grant->unverified, len))
		return failure(&call->shard->err, -EUCLEAN, "pool \"%s\": %s", pool->name,
			       store_error(pool->store)->text);
	grant->unverified += len;
	if (grant->unverified == grant->unverified_end)
		return 0;
	call->shard->progress = call->session->slow = true;
	return -EAGAIN;
}

int serve_release(struct call *call)
{
	struct grant *grant;
	int rc = grant_lookup(call, call->request->arg, &grant);

	if (rc)
		return rc;
	if (grant->unverified_end)
		rc = grant_verify(call, grant);
	if (rc != -EAGAIN)
		grant_free(call->session, grant, false);
	return rc;
}
