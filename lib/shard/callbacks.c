// SPDX-License-Identifier: BSD-3-Clause
/* What plugins ask of the shard. */
#include <stdlib.h>

#include "shard/host.h"

/* A page of references ends after this many entries, whatever it has found. */
#define PAGE_ENTRIES 1024U

/* One question. As a client's call may, it returns -EAGAIN to be asked again. */
struct ask {
	struct call *call;
	struct host *host;
	struct slot *slot;
	struct store *store;
	struct work *work; /* if it is slot 0 that asks, in the course of one */
	struct error *err;
};

static int store_result(const struct ask *ask, int rc)
{
	if (rc != -EINPROGRESS)
		return call_store_result(ask->call, rc);
	ask->call->shard->progress = true;
	return -EAGAIN;
}

static int may_change(const struct ask *ask)
{
	struct pool *pool = ask->call->pool;

	if (ask->work && ask->work->body.flags & PMKV_SHARED)
		return failure(ask->err, -EROFS,
			       "it cannot change the pool in a call with PMKV_SHARED");
	if (pool->media->ops->congested(pool->media))
		return -EAGAIN;
	pool->wrote = true;
	return 0;
}

static void answer_place(const struct ask *ask, const struct store_item *item, uint32_t flags,
			 uint32_t lock)
{
	struct ado_place *place = reply_data(ask->call);

	*place = (struct ado_place){ .flags = flags, .lock = lock };
	if (item)
		place_set(place, ask->call->pool, item);
	ask->call->reply->data_len = sizeof(*place);
}

/* The value of @key has moved or gone, so work that waits for it must look again. */
static void key_changed(const struct ask *ask, const struct store_key *key)
{
	struct work *work;

	ask->host->changes++;
	for_each_work(work, ask->host) {
		if (work->lock.mode && work->lock.key.hash == key->hash && work != ask->work) {
			work->body.value.flags |= ADO_STALE;
			ask->call->reply->flags |= ADO_MOVED;
		}
	}
}

/* The lock that the request names by its number. */
static int lock_named(const struct ask *ask, struct lock **out)
{
	uint16_t index = ask->call->request->handle;

	*out = NULL;
	if (!index && ask->work)
		*out = &ask->work->lock;
	else if (index && index < ask->slot->lock_end)
		*out = &ask->slot->locks[index];
	return *out && (*out)->mode ? 0 : failure(ask->err, -EBADF, "the value is not open");
}

static bool lock_is(const struct lock *lock, const struct store_key *key)
{
	return lock->mode && lock->key.hash == key->hash;
}

/* This call's own lock on @key, or NULL. */
static struct lock *lock_on(const struct ask *ask, const struct store_key *key)
{
	for (uint32_t i = 1; i < ask->slot->lock_end; i++) {
		if (lock_is(&ask->slot->locks[i], key))
			return &ask->slot->locks[i];
	}
	return ask->work && lock_is(&ask->work->lock, key) ? &ask->work->lock : NULL;
}

/*
 * 0 once no one else holds @key in a mode that is among @against. Only slot 0 waits
 * while it holds a lock, and only for threads, so there is no deadlock.
 */
static int key_await(const struct ask *ask, const struct store_key *key, unsigned against)
{
	bool thread = ask->slot != ask->host->slots;
	bool by_threads = locks_of_threads(ask->host, ask->slot, key->hash) & against;
	bool by_queue = thread && locks_of_queue(ask->host, key->hash) & against;

	if (!by_threads && !by_queue)
		return 0;
	if (thread && ask->slot->lock_count)
		return failure(ask->err, -EBUSY,
			       "the key is locked, and a thread that holds another cannot wait");
	return by_threads ? -EAGAIN : turn_wait(ask->host, &ask->slot->turn);
}

/* For a change that moves the value or removes it. */
static int key_own(const struct ask *ask, const struct store_key *key)
{
	if (locks_of_threads(ask->host, ask->slot, key->hash) & LOCK_KEPT)
		return failure(ask->err, -EBUSY, "another thread has the key open with PMKV_KEEP");
	return key_await(ask, key, ~0U);
}

/* Finds a value, made or made raw as @flags ask. Returns ADO_CREATED or 0, or -errno. */
static int value_open(const struct ask *ask, const struct store_key *key, unsigned flags,
		      uint32_t create_len, struct store_item *item)
{
	struct store_draft *draft = &ask->slot->draft;
	int rc = store_lookup(ask->store, key, item);
	bool missing = rc == -ENOENT;

	if (!rc && flags & PMKV_EXCL)
		return -EEXIST;
	if (rc && !(missing && flags & PMKV_CREATE))
		return store_result(ask, rc);
	if (!rc && (flags & PMKV_SHARED || store_raw_ready(ask->store, item) ||
		    locks_of_threads(ask->host, NULL, key->hash) & LOCK_KEPT))
		return 0;

	/* A thread cannot move what the queue has been promised. */
	rc = may_change(ask) ?: key_await(ask, key, ~0U);
	if (rc)
		return rc;
	rc = missing ? store_raw_create(ask->store, key, create_len, draft, item)
		     : store_raw_open(ask->store, key, draft, item);
	if (rc)
		return store_result(ask, rc);
	key_changed(ask, key);
	return missing ? ADO_CREATED : 0;
}

static int serve_resolve(const struct ask *ask)
{
	const struct work *work = ask->work;
	struct store_item item;
	int rc;

	if (!work || !work->lock.mode)
		return failure(ask->err, -EBADF, "the value is not open");
	rc = value_open(ask, &work->lock.key,
			work->body.event ? PMKV_SHARED : work->body.flags & ~PMKV_EXCL,
			work->create_len, &item);
	if (rc == -ENOENT && work->body.event)
		answer_place(ask, NULL, 0, 0);
	else if (rc >= 0)
		answer_place(ask, &item, (uint32_t)rc | (work->body.value.flags & ADO_CREATED), 0);
	else if (rc == -ENOENT)
		return failure(ask->err, rc, "no such key in pool \"%s\"", ask->call->pool->name);
	else
		return rc;
	return 0;
}

/* Returns its number, or -errno. */
static int lock_add(const struct ask *ask, const struct store_key *key, enum lock_mode mode)
{
	struct slot *slot = ask->slot;
	void *copy = malloc(key->len);
	uint32_t index = 1;

	if (!copy)
		return failure(ask->err, -ENOBUFS, "the daemon is out of memory");
	while (index < slot->lock_end && slot->locks[index].mode)
		index++;
	slot->lock_end = MAX(slot->lock_end, index + 1);
	slot->lock_count++;
	ask->host->thread_locks += slot != ask->host->slots;
	slot->locks[index].key = *key;
	slot->locks[index].key.data = memcpy(copy, key->data, key->len);
	lock_take(ask->host, &slot->locks[index], mode);
	return (int)index;
}

static int open_check(const struct ask *ask, unsigned flags)
{
	const struct wire_request *request = ask->call->request;

	if (!request->key_len || request->arg > PMKV_VALUE_MAX || flags & ~ADO_OPEN_FLAGS ||
	    (flags & PMKV_SHARED && flags != PMKV_SHARED) ||
	    (flags & PMKV_EXCL && !(flags & PMKV_CREATE)))
		return failure(
			ask->err, -EINVAL,
			"open() takes PMKV_SHARED only alone, and PMKV_EXCL only with PMKV_CREATE");
	if (lock_on(ask, &ask->call->key))
		return failure(ask->err, -EALREADY, "the call has this key open already");
	if (ask->slot->lock_count == PMKV_LOCKS_MAX)
		return failure(ask->err, -EMFILE, "a call can have %u keys open; unlock some",
			       PMKV_LOCKS_MAX);
	return flags & PMKV_SHARED ? 0 : may_change(ask);
}

static int serve_open(const struct ask *ask)
{
	const struct store_key *key = &ask->call->key;
	unsigned flags = ask->call->request->flags & ~ADO_DIRTY;
	enum lock_mode mode = LOCK_EXCLUSIVE;
	unsigned against = LOCK_EXCLUSIVE | LOCK_SHARED;
	struct store_item item;
	int rc, lock;

	if (flags & (PMKV_SHARED | PMKV_KEEP)) {
		mode = flags & PMKV_SHARED ? LOCK_SHARED : LOCK_KEPT;
		against = flags & PMKV_SHARED ? LOCK_EXCLUSIVE : 0;
	}
	rc = open_check(ask, flags) ?: key_await(ask, key, against);
	rc = rc ?: value_open(ask, key, flags, (uint32_t)ask->call->request->arg, &item);
	lock = rc < 0 ? rc : lock_add(ask, key, mode);
	if (lock < 0)
		return lock;
	answer_place(ask, &item, (uint32_t)rc, (uint32_t)lock);
	return 0;
}

static int serve_unlock(const struct ask *ask)
{
	struct lock *lock;
	int rc = lock_named(ask, &lock);

	if (!rc)
		slot_unlock(ask->host, ask->slot, lock);
	return rc;
}

static int lock_writable(const struct ask *ask, struct lock **lock)
{
	int rc = lock_named(ask, lock) ?: may_change(ask);

	if (!rc && (*lock)->mode == LOCK_SHARED)
		return failure(ask->err, -EROFS, "the value is open with PMKV_SHARED");
	return rc;
}

static int serve_resize(const struct ask *ask)
{
	uint64_t len = ask->call->request->arg;
	struct store_item item;
	struct lock *lock;
	int rc = len > PMKV_VALUE_MAX ? -E2BIG : lock_writable(ask, &lock);

	if (!rc && lock->mode == LOCK_KEPT)
		return failure(ask->err, -EBUSY, "the value is open with PMKV_KEEP");
	rc = rc ?: key_own(ask, &lock->key);
	rc = rc
		     ?: store_result(ask, store_raw_resize(ask->store, &lock->key, (uint32_t)len,
							   &ask->slot->draft, &item));
	if (rc)
		return rc;
	key_changed(ask, &lock->key);
	answer_place(ask, &item, 0, 0);
	return 0;
}

static int serve_erase(const struct ask *ask)
{
	struct store_op op = { .opcode = PMKV_OP_ERASE, .key = ask->call->key };
	struct lock *lock = lock_on(ask, &op.key);
	int rc = may_change(ask) ?: key_own(ask, &op.key);

	rc = rc ?: store_result(ask, store_apply(ask->store, &op));
	if (rc)
		return rc;
	key_changed(ask, &op.key);
	if (lock)
		slot_unlock(ask->host, ask->slot, lock);
	return 0;
}

static int name_read(const struct ask *ask, bool changes, struct store_name *name)
{
	struct lock *lock;
	int rc;

	*name = (struct store_name){ .id = ask->call->request->expected };
	/* They have no version, so nothing could tell whether another replica's are the same. */
	if (ask->call->request->handle == ADO_NO_LOCK && changes &&
	    ask->host->pool->replica.promised)
		return failure(&ask->call->shard->err, -EOPNOTSUPP,
			       "in a cluster every allocation needs a key for its owner");
	if (ask->call->request->handle == ADO_NO_LOCK)
		return changes ? may_change(ask) : 0;
	rc = changes ? lock_writable(ask, &lock) : lock_named(ask, &lock);
	if (!rc)
		name->owner = &lock->key;
	/* A key's first allocation gives it a new version. */
	ask->host->changes += changes;
	return rc;
}

static int serve_allocate(const struct ask *ask)
{
	uint64_t len = ask->call->request->arg;
	struct store_name name;
	struct store_item item;
	int rc = len > PMKV_VALUE_MAX ? -E2BIG : name_read(ask, true, &name);

	rc = rc
		     ?: store_result(ask, store_allocate(ask->store, &name, (uint32_t)len,
							 &ask->slot->draft, &item));
	if (!rc)
		answer_place(ask, &item, 0, 0);
	return rc;
}

static int serve_adopt(const struct ask *ask)
{
	struct store_name name;
	int rc = name_read(ask, true, &name);

	if (!rc && !(ask->work && ask->work->detached.data))
		return failure(ask->err, -EINVAL, "the call has no detached value to adopt");
	rc = rc ?: store_result(ask, store_adopt(ask->store, &name, &ask->work->detached));
	if (!rc)
		ask->work->detached.data = NULL;
	return rc;
}

static int serve_deallocate(const struct ask *ask)
{
	struct store_name name;

	return name_read(ask, true, &name)
		       ?: store_result(ask, store_deallocate(ask->store, &name));
}

static int serve_allocation(const struct ask *ask)
{
	struct store_name name;
	struct store_item item;
	int rc = name_read(ask, false, &name)
			 ?: store_result(ask, store_allocation(ask->store, &name, &item));

	if (!rc) {
		item.version = name.id;
		answer_place(ask, &item, 0, 0);
	}
	return rc;
}

static int serve_commit(const struct ask *ask)
{
	struct pool *pool = ask->call->pool;
	struct slot *slot = ask->slot;
	int rc;

	if (!slot->committing) {
		store_publish(pool->store);
		slot->ticket = pool->media->ops->commit(pool->media);
	}
	rc = pool_reached(ask->call->shard, pool, slot->ticket, 0);
	slot->committing = rc == -EAGAIN;
	return rc;
}

struct page {
	const struct call *call;
	uint32_t entries;
};

static bool reference_add(const struct store_item *item, void *arg)
{
	struct page *page = arg;
	const struct wire_request *request = page->call->request;
	struct wire_reply *reply = page->call->reply;
	struct ado_reference *added = (void *)((uint8_t *)(reply + 1) + reply->data_len);
	bool wanted = !item->allocation && item->version >= request->expected &&
		      (!request->arg || item->version <= request->arg);
	bool last = ++page->entries == PAGE_ENTRIES;

	if (wanted || last) {
		*added = (struct ado_reference){ .key_len = item->key_len };
		if (wanted)
			place_set(&added->value, page->call->pool, item);
		memcpy(added + 1, item->key, item->key_len);
		reply->data_len += (uint32_t)ado_reference_size(added);
	}
	if (last || reply->data_len >= WIRE_PAGE_BYTES)
		reply->flags = WIRE_MORE;
	return !reply->flags;
}

static int serve_references(const struct ask *ask)
{
	const struct wire_request *request = ask->call->request;
	struct page page = { .call = ask->call };
	struct store_scan scan = {
		.from = request->key_len ? wire_key(request) : NULL,
		.from_len = request->key_len,
		.visit = reference_add,
		.arg = &page,
	};

	ask->host->frozen_slots |= 1U << (ask->slot - ask->host->slots);
	return store_result(ask, store_scan(ask->store, &scan));
}

static int serve_pace(const struct ask *ask)
{
	struct media *media = ask->call->pool->media;

	return media->ops->congested(media) ? -EAGAIN : 0;
}

static int serve_end(const struct ask *ask)
{
	slot_release(ask->host, ask->slot);
	return 0;
}

static int (*const handlers[])(const struct ask *ask) = {
	[ADO_END] = serve_end,
	[ADO_PACE] = serve_pace,
	[ADO_COMMIT] = serve_commit,
	[ADO_REFERENCES] = serve_references,
	[ADO_ERASE] = serve_erase,
	[ADO_UNLOCK] = serve_unlock,
	[ADO_DEALLOCATE] = serve_deallocate,
	[ADO_RESOLVE] = serve_resolve,
	[ADO_OPEN] = serve_open,
	[ADO_RESIZE] = serve_resize,
	[ADO_ALLOCATE] = serve_allocate,
	[ADO_ADOPT] = serve_adopt,
	[ADO_ALLOCATION] = serve_allocation,
};

int callback_serve(struct call *call, struct host *host, struct slot *slot)
{
	const struct wire_request *request = call->request;
	struct ask ask = {
		.call = call,
		.host = host,
		.slot = slot,
		.store = call->pool->store,
		.work = slot == host->slots ? work_running(host) : NULL,
		.err = &call->shard->err,
	};

	if (call->pool->failed && request->opcode != ADO_END && request->opcode != ADO_UNLOCK)
		return failure(ask.err, -EIO, "%s", call->pool->failure.text);
	if (request->opcode == WIRE_FIND || request->opcode == WIRE_ITERATE)
		return serve_search(call);
	if (request->opcode == WIRE_POOL_INFO)
		return serve_pool_info(call);
	if (request->opcode >= ARRAY_SIZE(handlers) || !handlers[request->opcode]) {
		host_garbled(host);
		return -EPROTO;
	}
	call->key = store_key(ask.store, wire_key(request), request->key_len);
	return handlers[request->opcode](&ask);
}
