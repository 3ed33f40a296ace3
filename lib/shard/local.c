// SPDX-License-Identifier: BSD-3-Clause
/* What a client on this host can have: a pool mapped read-only, and its own memory read in place.
 */
#include <unistd.h>

#include "shard/internal.h"

static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0, "clients read the futex word");

/*
 * The shard's thread holds a robust mutex, which the kernel clears when the thread
 * dies: before its locks on the store go, so before another daemon can write.
 */
static int life_begin(struct shard *shard)
{
	pthread_mutexattr_t attr;
	int rc = shared_create(&shard->life, "pmkv-life", sizeof(pthread_mutex_t), false);

	if (rc)
		return failure(&shard->err, rc, "cannot share the shard's state: %s",
			       strerror(-rc));
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	/* If either fails the word stays 0, and clients send messages. */
	if (!pthread_mutex_init(shard->life.addr, &attr))
		pthread_mutex_lock(shard->life.addr);
	pthread_mutexattr_destroy(&attr);
	return 0;
}

void life_end(struct shard *shard)
{
	if (shard->life.addr)
		pthread_mutex_unlock(shard->life.addr);
	shared_free(&shard->life);
}

int serve_pool_map(struct call *call)
{
	struct shard *shard = call->shard;
	struct media *media = call->pool->media;
	struct pv_ep *ep = call->session->ep;
	uint64_t *bytes = reply_data(call);
	int view, fd, rc;

	if (!pv_passes_fds(ep) || !media->ops->share || plugins_signal_gets(shard))
		return failure(&shard->err, -EOPNOTSUPP, "this pool cannot be mapped from here");
	view = store_view_open(call->pool->store);
	if (view < 0)
		return call_store_result(call, view);
	rc = shard->life.addr ? 0 : life_begin(shard);
	fd = rc ?: media->ops->share(media, false, &shard->err);
	if (fd < 0)
		return fd;

	call->handle->mapped = true;
	rc = pv_send_fd(ep, shard->life.fd) ?: pv_send_fd(ep, view) ?: pv_send_fd(ep, fd);
	close(fd);
	if (rc)
		return failure(&shard->err, rc, "cannot send a descriptor: %s", strerror(-rc));
	*bytes = store_grown_size(call->pool->store, 0);
	call->reply->data_len = sizeof(*bytes);
	return 0;
}

int shard_lend(struct shard *shard, const char *name, const uint8_t **base, uint64_t *bytes)
{
	struct pool *pool = pool_find(shard, name, strlen(name));

	if (pool->failed || plugins_signal_gets(shard))
		return -EOPNOTSUPP;
	*base = pool->media->base;
	*bytes = store_grown_size(pool->store, 0);
	return store_view_open(pool->store);
}

static uint64_t epoch_now(const struct memory *memory)
{
	return atomic_load_explicit((_Atomic uint64_t *)memory->file.addr, memory_order_relaxed);
}

/* Sparse files cost a client nothing, and could fill the daemon's address space. */
static bool shares_too_much(const struct session *session)
{
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < PMKV_MEMORIES_MAX; i++)
		bytes += session->memories[i].file.addr ? session->memories[i].file.bytes : 0;
	return bytes / (uint64_t)getpagesize() > (uint64_t)sysconf(_SC_PHYS_PAGES);
}

int serve_share(struct call *call)
{
	const struct wire_request *request = call->request;
	struct memory *memory;
	int rc;

	if (request->expected >= PMKV_MEMORIES_MAX)
		return failure(&call->shard->err, -EINVAL, "the request is malformed");
	memory = &call->session->memories[request->expected];
	job_unmap(call->shard, &memory->file);
	if (!request->arg)
		return 0;

	rc = shared_map_sealed(&memory->file, pv_take_fd(call->session->ep));
	if (!rc && memory->file.bytes < WIRE_SHARED_HEAD_BYTES)
		rc = -EINVAL;
	if (!rc && shares_too_much(call->session))
		rc = -ENOMEM;
	if (rc) {
		job_unmap(call->shard, &memory->file);
		return failure(&call->shard->err, rc, "the daemon cannot map the shared memory: %s",
			       strerror(-rc));
	}
	memory->epoch = epoch_now(memory);
	return 0;
}

/* Finds the bytes that a request with WIRE_SHARED names. */
int shared_value(struct call *call, struct store_op *op)
{
	struct wire_shared place = { 0 };
	const struct memory *memory;

	if (call->request->data_len == sizeof(place))
		memcpy(&place, wire_data(call->request), sizeof(place));
	memory = &call->session->memories[place.memory % PMKV_MEMORIES_MAX];
	if (place.memory >= PMKV_MEMORIES_MAX || !memory->file.addr ||
	    place.len <= WIRE_INLINE_MAX || place.len > PMKV_VALUE_MAX ||
	    place.offset > memory->file.bytes || place.len > memory->file.bytes - place.offset)
		return failure(&call->shard->err, -EINVAL, "the request names no shared memory");

	/* Orders the slices so far before this look: a client that gave up has reused the bytes. */
	atomic_thread_fence(memory_order_acquire);
	if (epoch_now(memory) != memory->epoch)
		return failure(&call->shard->err, -ECONNRESET, "the client has given up the write");
	op->value = (const uint8_t *)memory->file.addr + place.offset;
	op->value_len = place.len;
	return 0;
}
