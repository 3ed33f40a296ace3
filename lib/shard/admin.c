// SPDX-License-Identifier: BSD-3-Clause
/* Requests about whole pools. */
#include <inttypes.h>

#include "shard/internal.h"

static int check_size(struct call *call, uint64_t *size)
{
	if (!*size)
		return failure(&call->shard->err, -EINVAL,
			       "a pool's size cannot be 0; give 1 MiB or more");
	if (*size > PMKV_POOL_MAX)
		return failure(&call->shard->err, -E2BIG,
			       "a pool cannot have %" PRIu64 " bytes; the limit is %" PRIu64 " GiB",
			       *size, PMKV_POOL_MAX / GIB);
	*size = align_up(*size, MIB);
	return 0;
}

static int handle_open(struct call *call, struct pool *pool)
{
	struct handle *handles = call->session->handles;

	for (uint32_t i = 0; i < WIRE_HANDLES_MAX; i++) {
		if (handles[i].pool)
			continue;
		handles[i] = (struct handle){
			.pool = pool,
			.read_only = call->request->flags & PMKV_RDONLY,
			.rights = (uint16_t)session_rights(call->session, pool->name,
							   strlen(pool->name)),
		};
		pool->users++;
		call->reply->result = i;
		return 0;
	}
	return failure(&call->shard->err, -EMFILE, "the connection has %u pools open; close some",
		       WIRE_HANDLES_MAX);
}

void handle_close(struct session *session, struct handle *handle)
{
	for (uint32_t i = 0; i < session->grant_end; i++) {
		struct grant *grant = &session->grants[i];

		if (grant->state != GRANT_FREE && grant->handle == handle)
			grant_free(session, grant, false);
	}
	copies_abandon(handle);
	replica_release(handle);
	handle->pool->users--;
	handle->pool = NULL;
}

int serve_pool_close(struct call *call)
{
	handle_close(call->session, call->handle);
	return 0;
}

/* Finds the pool that the request names, or NULL; waits while it is being loaded or deleted. */
static int named_pool(struct call *call, struct pool **pool)
{
	const struct wire_request *request = call->request;

	*pool = pool_find(call->shard, wire_key(request), request->key_len);
	if (!*pool)
		return wire_check_name(wire_key(request), request->key_len, &call->shard->err);
	if ((*pool)->store)
		return 0;
	call->session->slow = true;
	return -EAGAIN;
}

/* Starts a job that takes the named pool's store, if it has one, and no one uses it. */
static int start_owning(struct call *call, struct job *plan)
{
	struct pool *pool = plan->pool;

	if (pool && pool->host)
		return -EAGAIN; /* it is stopping */
	if (pool && (pool->touched || pool->gates)) {
		/* The end of this round, or of a commit, frees it; a rebuild would not. */
		if (pool->working)
			pool_set_working(call->shard, pool, false);
		return -EAGAIN;
	}
	plan->pool = pool ?: pool_add(call->shard, wire_key(call->request), call->request->key_len);
	if (!plan->pool)
		return failure(&call->shard->err, -ENOMEM, "out of memory");
	plan->owns_store = true;
	return job_start(call, plan);
}

static int open_begin(struct call *call)
{
	const struct wire_request *request = call->request;
	struct job plan = {
		.run = job_load,
		.create = request->opcode == WIRE_POOL_CREATE,
		.exclusive = request->flags & PMKV_EXCL,
		.size = request->arg,
		.expected_count = request->expected,
	};
	int rc = named_pool(call, &plan.pool) ?: plan.create ? check_size(call, &plan.size) : 0;

	if (rc)
		return rc;
	if (plan.pool && plan.exclusive)
		return failure(&call->shard->err, -EEXIST, "pool \"%s\" exists already",
			       plan.pool->name);
	if (plan.pool && !plan.pool->failed)
		return handle_open(call, plan.pool);
	if (plan.pool && plan.pool->users) {
		call->shard->err = plan.pool->failure;
		return -EIO;
	}
	return start_owning(call, &plan);
}

int serve_pool_open(struct call *call)
{
	int rc = call->session->job ? job_result(call) : 0;

	if (rc || !call->session->job)
		return rc ?: open_begin(call);
	rc = handle_open(call, call->session->job->pool);
	job_finish(call->session);
	return rc;
}

int serve_pool_delete(struct call *call)
{
	struct job plan = { .run = job_delete };
	int rc;

	if (call->session->job) {
		rc = job_result(call);
		if (!rc)
			job_finish(call->session);
		return rc;
	}
	rc = named_pool(call, &plan.pool);
	if (rc)
		return rc;
	/* A growth whose client has gone is no reason to refuse. */
	if (plan.pool && plan.pool->job && plan.pool->users == 1) {
		call->session->slow = true;
		return -EAGAIN;
	}
	if (plan.pool && plan.pool->users)
		return failure(&call->shard->err, -EBUSY,
			       "pool \"%s\" is open; close it in every client, then delete it",
			       plan.pool->name);
	if (plan.pool && plan.pool->replica.installed)
		return failure(&call->shard->err, -EBUSY,
			       "pool \"%s\" is a cluster's replica; delete it through the cluster",
			       plan.pool->name);
	return start_owning(call, &plan);
}

static int grow_begin(struct call *call)
{
	struct job plan = { .run = job_extend, .pool = call->pool, .size = call->request->arg };
	uint64_t now = store_grown_size(call->pool->store, 0);
	int rc = call_may_write(call) ?: check_size(call, &plan.size);

	if (rc || plan.size == now)
		return rc;
	if (plan.size < now)
		return failure(&call->shard->err, -EINVAL,
			       "pool \"%s\" has %" PRIu64
			       " bytes and cannot shrink; give the new total size",
			       call->pool->name, now);
	if (call->pool->job) {
		call->session->slow = true;
		return -EAGAIN;
	}
	plan.size = store_grown_size(call->pool->store, plan.size);
	return check_size(call, &plan.size) ?: job_start(call, &plan);
}

int serve_pool_grow(struct call *call)
{
	uint64_t size;
	int rc;

	if (!call->session->job)
		return grow_begin(call);
	rc = job_result(call);
	if (rc)
		return rc;
	size = call->session->job->size;
	job_finish(call->session);

	/* Another client has grown it meanwhile, too close to this size: plan again. */
	if (store_grown_size(call->pool->store, size) > size) {
		call->shard->progress = true;
		return -EAGAIN;
	}
	return call_store_result(call, store_grow(call->pool->store, size));
}

static void list_page(struct call *call, const struct job *job)
{
	const struct wire_request *request = call->request;

	for (size_t i = 0; i < job->entry_count; i++) {
		const char *name = job->entries[i].name;
		struct wire_entry entry = { .size = job->entries[i].size,
					    .key_len = (uint32_t)strlen(name) };

		if (key_compare(name, entry.key_len, wire_key(request), request->key_len) <= 0 ||
		    !(session_rights(call->session, name, entry.key_len) & MAY_USE))
			continue;
		if (call->reply->data_len >= WIRE_PAGE_BYTES) {
			call->reply->flags = WIRE_MORE;
			return;
		}
		page_add(call, &entry, name);
	}
}

int serve_pool_list(struct call *call)
{
	int rc;

	if (!call->session->job)
		return job_start(call, &(struct job){ .run = job_list });
	rc = job_result(call);
	if (!rc) {
		list_page(call, call->session->job);
		job_finish(call->session);
	}
	return rc;
}

int serve_pool_info(struct call *call)
{
	struct catalog_info medium = shard_info(call->shard);
	struct pmkv_pool_info *info = reply_data(call);
	struct store_usage usage;
	int rc = store_usage(call->pool->store, &usage);

	if (rc)
		return call_store_result(call, rc);
	*info = (struct pmkv_pool_info){
		.size = sizeof(*info),
		.flags = (usage.ordered ? PMKV_POOL_ORDERED : 0) |
			 (usage.damaged ? PMKV_POOL_DAMAGED : 0) |
			 (call->pool->media->unsafe_shutdown ? PMKV_POOL_UNSAFE_SHUTDOWN : 0),
		.durability = medium.durability,
		.medium = medium.medium,
		.total_bytes = usage.total_bytes,
		.used_bytes = usage.used_bytes,
		.index_bytes = usage.index_bytes,
		.count = usage.count,
		.allocations = usage.allocations,
	};
	call->reply->data_len = sizeof(*info);
	return 0;
}

int serve_pool_configure(struct call *call)
{
	const struct wire_request *request = call->request;

	if (request->expected != PMKV_SET_ORDERED)
		return failure(&call->shard->err, -EINVAL,
			       "setting %" PRIu64 " is unknown; use a PMKV_SET_ constant",
			       request->expected);
	if (request->arg > 1)
		return failure(&call->shard->err, -EINVAL, "PMKV_SET_ORDERED takes 0 or 1");
	return call_store_result(call, store_set_ordered(call->pool->store, request->arg));
}
