// SPDX-License-Identifier: BSD-3-Clause
/* What the plugin calls: the host's and the shard's parts, on the store directly. */
#include <stdarg.h>
#include <stdio.h>

#include "internal.h"

#define COMMIT_ODDS 3U /* other clients' writes commit the journal at any moment */

static int respond(struct pmkv_call *call, const void *data, size_t len)
{
	*array_add(&host_of(call)->responses) = bytes_copy(data, len);
	return 0;
}

__attribute__((format(printf, 3, 4))) static int explain(struct pmkv_call *call, int rc,
							 const char *format, ...)
{
	struct error *err = &host_of(call)->err;
	va_list args;

	va_start(args, format);
	vsnprintf(err->text, sizeof(err->text), format, args);
	va_end(args);
	return rc;
}

static void log_line(struct pmkv_call *call, int level, const char *format, ...)
{
}

static void flush(struct pmkv_call *call, const void *addr, size_t len)
{
	struct host *host = host_of(call);
	uint64_t start = (uintptr_t)addr - (uintptr_t)call->base;
	uint64_t end = align_up(start + len, sizeof(uint64_t));
	struct bytes *record;

	if (!len || start >= call->pool_bytes || len > call->pool_bytes - start)
		return;
	host_may_die(host);
	host->dirty = true;
	start -= start % sizeof(uint64_t);
	record = array_add(&host->flushes);
	*record = bytes_copy(call->base + start, end - start);
	record->at = call->base + start;
}

static void fence(struct pmkv_call *call)
{
	struct host *host = host_of(call);

	host_may_die(host);
	flushes_send(host);
	media_fence(host->media);
	if (host->watched && rng_one_in(&host->crash_rng, COMMIT_ODDS))
		medium_commit(host);
}

static int commit(struct pmkv_call *call)
{
	fence(call);
	medium_commit(host_of(call));
	return 0;
}

/* A change is fenced on each side. */
static int change_begin(struct pmkv_call *call)
{
	fence(call);
	return call->flags & PMKV_SHARED ? -EROFS : 0;
}

static int change_end(struct pmkv_call *call, int rc)
{
	store_publish(host_of(call)->store);
	fence(call);
	return rc;
}

#define change(call, work) \
	change_end(call, change_begin(call) ?: completely(host_of(call)->store, work))

/* Locks */

static struct store_key key_of(const struct host *host, const struct lock *lock)
{
	return store_key(host->store, lock->key.data, (uint32_t)lock->key.len);
}

static struct lock *lock_named(struct host *host, const void *key, size_t len)
{
	for (size_t i = 0; i < host->locks.count; i++) {
		struct lock *lock = &host->locks.at[i];

		if (lock->key.data && !key_compare(lock->key.data, lock->key.len, key, len))
			return lock;
	}
	return NULL;
}

static struct lock *lock_of(struct host *host, const struct pmkv_value *value)
{
	if (!value->data || value->lock >= host->locks.count ||
	    !host->locks.at[value->lock].key.data)
		host_fail(host, "the plugin uses a value that is not open");
	return &host->locks.at[value->lock];
}

static void lock_forget(struct lock *lock)
{
	free(lock->key.data);
	free(lock->shared.data);
	*lock = (struct lock){ 0 };
}

void lock_drop(struct host *host, struct lock *lock)
{
	const struct bytes *shared = &lock->shared;
	uint64_t version;

	if (shared->at && memcmp(shared->at, shared->data, shared->len))
		host_fail(host, "the plugin has changed a value under a shared lock");
	if (lock->exclusive && host->dirty) {
		struct store_key key = key_of(host, lock);

		if (completely(host->store, store_raw_touch(host->store, &key, &version)))
			host_fail(host, "no new version: %s", store_error(host->store)->text);
	}
	lock_forget(lock);
}

static void value_set(struct pmkv_value *value, const struct store_item *item)
{
	value->data = (void *)item->value;
	value->len = item->value_len;
	value->version = item->version;
}

static int open_key(struct pmkv_call *call, const void *key, size_t key_len, unsigned flags,
		    size_t create_len, struct pmkv_value *value)
{
	struct host *host = host_of(call);
	struct store *store = host->store;
	struct store_key name = store_key(store, key, (uint32_t)key_len);
	struct store_draft draft = { 0 };
	struct store_item item;
	struct lock *lock;
	int rc;

	if (lock_named(host, key, key_len))
		return -EALREADY;
	rc = completely(store, store_lookup(store, &name, &item));
	value->flags = flags & PMKV_SHARED;
	if (rc == -ENOENT && flags & PMKV_CREATE) {
		value->flags |= PMKV_CREATE;
		rc = change(call, store_raw_create(store, &name, create_len, &draft, &item));
	} else if (!rc && flags & PMKV_EXCL) {
		rc = -EEXIST;
	} else if (!rc && !(flags & PMKV_SHARED) && !store_raw_ready(store, &item)) {
		rc = change(call, store_raw_open(store, &name, &draft, &item));
	}
	if (rc)
		return rc;

	value_set(value, &item);
	value->lock = host->locks.count;
	lock = array_add(&host->locks);
	*lock = (struct lock){ bytes_copy(key, key_len), .exclusive = !(flags & PMKV_SHARED) };
	if (lock->exclusive)
		return 0;
	lock->shared = bytes_copy(item.value, item.value_len);
	/* A plain value may lie in its bucket, which moves. */
	if (store_raw_ready(store, &item))
		lock->shared.at = value->data;
	else
		value->data = lock->shared.data;
	return 0;
}

static int unlock(struct pmkv_call *call, struct pmkv_value *value)
{
	fence(call);
	lock_drop(host_of(call), lock_of(host_of(call), value));
	value->data = NULL;
	return change_end(call, 0);
}

static int resize(struct pmkv_call *call, struct pmkv_value *value, size_t len)
{
	struct host *host = host_of(call);
	struct store_key key = key_of(host, lock_of(host, value));
	struct store_draft draft = { 0 };
	struct store_item item = { 0 };
	int rc;

	if (value->flags & PMKV_SHARED)
		return -EROFS;
	rc = change(call, store_raw_resize(host->store, &key, len, &draft, &item));
	if (!rc)
		value_set(value, &item);
	return rc;
}

static int erase_key(struct host *host, const void *key, size_t key_len)
{
	struct store_op op = { PMKV_OP_ERASE, .key = store_key(host->store, key, key_len) };
	struct lock *lock = lock_named(host, key, key_len);
	int rc = store_apply(host->store, &op);

	if (!rc && lock) {
		if (host->call.key && lock == host->locks.at)
			host->call.value.data = NULL;
		lock_forget(lock);
	}
	return rc;
}

static int erase(struct pmkv_call *call, const void *key, size_t key_len)
{
	return change(call, erase_key(host_of(call), key, key_len));
}

/* Allocations */

struct named {
	struct store_key key;
	struct store_name name;
};

static struct store_name *name_of(struct named *named, struct host *host,
				  const struct pmkv_value *owner, uint64_t id)
{
	if (owner)
		named->key = key_of(host, lock_of(host, owner));
	named->name = (struct store_name){ owner ? &named->key : NULL, id };
	return &named->name;
}

static int allocate(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id, size_t len,
		    void **data)
{
	struct host *host = host_of(call);
	struct store_draft draft = { 0 };
	struct store_item item = { 0 };
	struct named named;
	int rc = change(call, store_allocate(host->store, name_of(&named, host, owner, id), len,
					     &draft, &item));

	if (!rc)
		*data = (void *)item.value;
	return rc;
}

static int adopt_detached(struct host *host, const struct pmkv_value *owner, uint64_t id)
{
	struct named named;
	int rc = store_adopt(host->store, name_of(&named, host, owner, id), &host->detached);

	if (!rc)
		host->detached.data = NULL;
	return rc;
}

static int adopt(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id)
{
	struct host *host = host_of(call);

	return host->detached.data ? change(call, adopt_detached(host, owner, id)) : -EINVAL;
}

static int deallocate(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id)
{
	struct host *host = host_of(call);
	struct named named;

	return change(call, store_deallocate(host->store, name_of(&named, host, owner, id)));
}

static int allocation(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id,
		      struct pmkv_allocation *found)
{
	struct store *store = host_of(call)->store;
	struct store_item item;
	struct named named;
	struct store_name *name = name_of(&named, host_of(call), owner, id);
	int rc = completely(store, store_allocation(store, name, &item));

	if (!rc) {
		found->id = name->id;
		found->data = (void *)item.value;
		found->len = item.value_len;
	}
	return rc;
}

/* The rest */

static int pool_info(struct pmkv_call *call, struct pmkv_pool_info *info)
{
	struct host *host = host_of(call);
	struct store_usage usage = { 0 };
	int rc = completely(host->store, store_usage(host->store, &usage));

	*info = (struct pmkv_pool_info){
		.size = info->size,
		.durability = PMKV_DURABILITY_POWER,
		.medium = host->on_file ? PMKV_MEDIUM_FILE : PMKV_MEDIUM_PMEM,
		.total_bytes = usage.total_bytes,
		.used_bytes = usage.used_bytes,
		.index_bytes = usage.index_bytes,
		.count = usage.count,
		.allocations = usage.allocations,
	};
	return rc;
}

/* A seed could not repeat a run with threads. A scenario asks for their work by a request. */
static int begin(struct pmkv_call *call, struct pmkv_call **out)
{
	return -EMFILE;
}

static void end(struct pmkv_call *call)
{
}

const struct pmkv_callbacks callbacks = {
	.size = sizeof(callbacks),
	.version = PMKV_PLUGIN_VERSION,
	.respond = respond,
	.fail = explain,
	.log = log_line,
	.flush = flush,
	.fence = fence,
	.commit = commit,
	.open = open_key,
	.unlock = unlock,
	.resize = resize,
	.erase = erase,
	.allocate = allocate,
	.adopt = adopt,
	.deallocate = deallocate,
	.allocation = allocation,
	.find = search_keys,
	.iterate = search_keys,
	.pool_info = pool_info,
	.references = search_references,
	.begin = begin,
	.end = end,
};
