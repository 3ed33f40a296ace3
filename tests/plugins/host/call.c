// SPDX-License-Identifier: BSD-3-Clause
/* One call of the plugin, from its locks to its reply, or to the death of its host. */
#include "internal.h"

#define DEATH_ODDS 60U /* the host dies at one callback in this many */

struct bytes bytes_copy(const void *data, size_t len)
{
	struct bytes copy = { .data = must(calloc(1, len + 1)), .len = len };

	if (len)
		memcpy(copy.data, data, len);
	return copy;
}

void fill_bytes(void *data, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += sizeof(seed)) {
		seed = seed * 6364136223846793005U + 1;
		memcpy((uint8_t *)data + at, &seed, MIN(sizeof(seed), len - at));
	}
}

static void flushes_drop(struct host *host, size_t keep)
{
	while (host->flushes.count > keep)
		free(host->flushes.at[--host->flushes.count].data);
}

/* No crash point lies within a flush of persistent memory, and a disk's images ignore memory. */
void flushes_send(struct host *host)
{
	for (size_t i = 0; i < host->flushes.count; i++) {
		const struct bytes *then = &host->flushes.at[i];
		struct bytes now = bytes_copy(then->at, then->len);

		memcpy(then->at, then->data, then->len);
		media_flush(host->media, then->at, then->len);
		memcpy(then->at, now.data, now.len);
		free(now.data);
	}
	flushes_drop(host, 0);
}

static void responses_drop(struct host *host)
{
	while (host->responses.count)
		free(host->responses.at[--host->responses.count].data);
}

static void call_begin(struct host *host)
{
	static const char *const no_params[] = { NULL };

	responses_drop(host);
	host->dirty = false;
	host->err.text[0] = 0;
	host->call = (struct pmkv_call){
		.size = sizeof(host->call),
		.ops = &callbacks,
		.pool_name = "pool",
		.params = scenario.configs ? scenario.configs[host->config] : no_params,
		.base = host->media->base,
		.pool_bytes = host->media->size,
		.value.size = sizeof(host->call.value),
	};
}

/* What the shard does when a call ends, however that came about. */
static void call_release(struct host *host)
{
	while (host->locks.count)
		lock_drop(host, &host->locks.at[--host->locks.count]);
	if (host->detached.data)
		store_cancel(host->store, &host->detached);
	host->detached.data = NULL;
	store_publish(host->store);
	medium_commit(host);
}

void host_may_die(struct host *host)
{
	if (!host->death || !rng_one_in(&host->crash_rng, DEATH_ODDS))
		return;
	/* Its first few flushes may have reached the journal. */
	flushes_drop(host,
		     host->on_file ? rng_below(&host->crash_rng, host->flushes.count + 1) : 0);
	flushes_send(host);
	host->started = false;
	call_release(host);
	longjmp(*host->death, 1);
}

static void call_end(struct host *host)
{
	host_may_die(host);
	if (scenario.fences_itself)
		flushes_drop(host, 0);
	if (host->flushes.count) {
		flushes_send(host);
		media_fence(host->media);
	}
	call_release(host);
}

void plugin_start(struct host *host)
{
	size_t configs = 0;

	while (scenario.configs && scenario.configs[configs])
		configs++;
	host->config = rng_below(&host->rng, configs ?: 1);
	host->state = NULL;
	call_begin(host);
	if (pmkv_plugin.start && pmkv_plugin.start(&host->call, &host->state))
		host_fail(host, "the plugin does not start: %s", host->err.text);
	call_end(host);
	host->started = true;
}

void plugin_stop(struct host *host)
{
	call_begin(host);
	if (pmkv_plugin.stop)
		pmkv_plugin.stop(&host->call, host->state);
	call_end(host);
}

size_t host_config(const struct host *host)
{
	return host->config;
}

static int call_prepare(struct host *host, const struct invocation *invocation)
{
	struct pmkv_call *call = &host->call;
	struct store_extent extent;
	int rc = 0;

	call->flags = invocation->flags;
	call->request = invocation->request;
	call->request_len = invocation->request_len;
	if (invocation->flags & PMKV_DETACHED) {
		rc = completely(host->store, store_raw_detach(host->store, invocation->value,
							      invocation->value_len, &extent));
		if (rc)
			return rc;
		host->detached = extent;
		call->detached = extent.data;
		call->detached_len = extent.len;
	}
	if (!invocation->key)
		return 0;
	call->key = invocation->key;
	call->key_len = strlen(invocation->key);
	return callbacks.open(call, call->key, call->key_len, invocation->flags & ~PMKV_DETACHED,
			      invocation->create_len, &call->value);
}

int host_invoke(struct host *host, const struct invocation *invocation)
{
	int rc;

	call_begin(host);
	rc = call_prepare(host, invocation) ?: pmkv_plugin.invoke(&host->call, host->state);
	call_end(host);
	return rc == PMKV_HANDLED ? 0 : rc;
}

int host_erase(struct host *host, const char *key)
{
	int rc;

	call_begin(host);
	rc = callbacks.erase(&host->call, key, strlen(key));
	call_end(host);
	return rc;
}

const void *host_response(const struct host *host, size_t index, size_t *len)
{
	if (index >= host->responses.count)
		return NULL;
	*len = host->responses.at[index].len;
	return host->responses.at[index].data;
}
