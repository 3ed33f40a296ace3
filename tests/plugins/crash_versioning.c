// SPDX-License-Identifier: BSD-3-Clause
/* The versioning plugin under the simulator, with a limit that changes at every start. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/host.h"

#define KEYS	  2U
#define KEPT_MAX  6U /* the highest limit, and the one more that a crash can leave */
#define VALUE_MAX 9000U

struct history {
	uint64_t newest;
	uint64_t count;
	uint64_t sums[KEPT_MAX]; /* the oldest first */
};

struct state {
	struct history keys[KEYS];
};

static const char *const keys[KEYS] = { "one", "two" };
static const uint64_t limits[] = { 1, 3, 5 };
static const char *const *const configs[] = {
	(const char *const[]){ "versioning.keep=1", NULL },
	(const char *const[]){ "versioning.keep=3", NULL },
	(const char *const[]){ "versioning.keep=5", NULL },
	NULL,
};

static struct history *allow(struct host *host, uint32_t key)
{
	return &((struct state *)host_allow(host))->keys[key];
}

/* The oldest go one at a time. */
static void allow_trimming(struct host *host, uint32_t key)
{
	for (struct history *history = allow(host, key);
	     history->count > limits[host_config(host)];) {
		history = allow(host, key);
		memmove(history->sums, history->sums + 1, --history->count * sizeof(uint64_t));
		history->sums[history->count] = 0;
	}
}

static bool step(struct host *host, struct rng *rng)
{
	static const size_t lens[] = { 0, 1, 20, 100, 1000, VALUE_MAX };
	uint32_t key = rng_below(rng, KEYS);
	uint8_t value[VALUE_MAX];
	struct invocation put = {
		.key = keys[key],
		.flags = PMKV_CREATE | PMKV_DETACHED,
		.create_len = rng_one_in(rng, 2) ? 0 : 304,
		.request = "versioning put",
		.request_len = strlen("versioning put"),
		.value = value,
		.value_len = lens[rng_below(rng, ARRAY_SIZE(lens))],
	};
	struct history *history;
	int rc;

	if (rng_one_in(rng, key ? 4 : 30)) {
		*allow(host, key) = (struct history){ 0 };
		host_erase(host, keys[key]);
		return true;
	}
	fill_bytes(value, put.value_len, rng_next(rng));
	allow_trimming(host, key);
	history = allow(host, key);
	history->newest++;
	history->sums[history->count++] = hash64(value, put.value_len, 0);
	allow_trimming(host, key);
	rc = host_invoke(host, &put);
	if (rc)
		host_fail(host, "a put fails: %s", strerror(-rc));
	return true;
}

static int ask(struct host *host, uint32_t key, const char *request)
{
	struct invocation invocation = {
		.key = keys[key],
		.flags = PMKV_SHARED,
		.request = request,
		.request_len = strlen(request),
	};

	return host_invoke(host, &invocation);
}

static void observe_list(struct host *host, uint32_t key, struct history *history)
{
	int rc = ask(host, key, "versioning list");
	uint64_t last_ns = 0;
	const char *line;
	size_t len;

	if (rc && rc != -ENOENT)
		host_fail(host, "a list fails: %s", strerror(-rc));
	while ((line = host_response(host, history->count + 1, &len))) {
		char *rest;
		uint64_t number = strtoull(line, &rest, 10);
		uint64_t time_ns = strtoull(rest, NULL, 10);

		if (history->count == KEPT_MAX || (history->count && number != history->newest + 1))
			host_fail(host, "the list has a gap, or is too long");
		if (time_ns <= last_ns)
			host_fail(host, "the list's times do not rise");
		last_ns = time_ns;
		history->newest = number;
		history->count++;
	}
}

static uint64_t observe(struct host *host, struct rng *rng, void *arg)
{
	struct state *state = arg;
	uint64_t allocations = 0;

	for (uint32_t key = 0; key < KEYS; key++) {
		struct history *history = &state->keys[key];

		observe_list(host, key, history);
		for (uint64_t i = 0; i < history->count; i++) {
			int64_t back = (int64_t)(i + 1 - history->count);
			const void *value;
			char request[64];
			size_t len;
			int rc;

			snprintf(request, sizeof(request), "versioning get %" PRId64,
				 back + (rng_one_in(rng, 2) ? (int64_t)history->newest : 0));
			rc = ask(host, key, request);
			if (rc)
				host_fail(host, "a listed revision gives: %s", strerror(-rc));
			value = host_response(host, 0, &len);
			history->sums[i] = hash64(value, len, 0);
		}
		allocations += history->count;
	}
	return allocations;
}

const struct scenario scenario = {
	.state_bytes = sizeof(struct state),
	.pool_bytes = 2 * MIB,
	.configs = configs,
	.step = step,
	.observe = observe,
};
