/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Drives a plugin under the power-loss simulator, in one process, over the real store.
 *
 * A test links this with a plugin's sources, and defines `scenario`. The power is cut,
 * the daemon dies or the plugin's host dies, in its steps and in recovery. Each time,
 * the plugin must then show one of the states that the scenario allowed, go on showing
 * it through further crashes, and account for every allocation in the pool.
 */
#ifndef PLUGINS_HOST_H
#define PLUGINS_HOST_H

#include <pmkv/plugin.h>

#include "rng.h"

struct host;

/* A host's death does not return to these functions, so they should hold no memory. */
struct scenario {
	/* A state is flat, is compared byte by byte, and is all zeros in a new pool. */
	size_t state_bytes;
	uint64_t pool_bytes;
	/* Optional. Each start takes one of these lists of parameters; the last is NULL. */
	const char *const *const *configs;
	/* Demands more than a host does: at a call's end, flushes with no fence are dropped. */
	bool fences_itself;
	/*
	 * Calls host_allow() for each state that a random change will pass through, and then
	 * makes it. Returns whether it has succeeded, so that only the last state is allowed.
	 */
	bool (*step)(struct host *host, struct rng *rng);
	/* Fills a zeroed @state from the plugin, and returns how many allocations that holds. */
	uint64_t (*observe)(struct host *host, struct rng *rng, void *state);
};

extern const struct scenario scenario;

/* Allows one more state, and returns it for editing. It starts as a copy of the last. */
void *host_allow(struct host *host);

/* One of the states that are allowed now, the oldest first; NULL past the last. */
const void *host_allowed(const struct host *host, size_t index);

/* How many allocations the pool has. */
uint64_t host_allocations(struct host *host);

/* The index in the scenario's configs of the one in force. */
size_t host_config(const struct host *host);

struct invocation {
	const char *key; /* NULL for none */
	unsigned flags;	 /* PMKV_CREATE, PMKV_SHARED, PMKV_DETACHED */
	size_t create_len;
	const void *request;
	size_t request_len;
	const void *value; /* with PMKV_DETACHED */
	size_t value_len;
};

/* As a client's calls. The responses last until the next. */
int host_invoke(struct host *host, const struct invocation *invocation);
int host_erase(struct host *host, const char *key);

/* The last invocation's response at @index, or NULL. A zero byte follows it. */
const void *host_response(const struct host *host, size_t index, size_t *len);

/* Says what is wrong, and which crashes led to it, and ends the run. */
__attribute__((format(printf, 2, 3), noreturn)) void host_fail(const struct host *host,
							       const char *format, ...);

/* Bytes that @seed decides. */
void fill_bytes(void *data, size_t len, uint64_t seed);

#endif
