// SPDX-License-Identifier: BSD-3-Clause
/* The dedup plugin under the simulator. One more request audits the store. */
#include <openssl/sha.h>

#include "audit.h"
#include "host/host.h"

#define CONTENTS  20U /* the first is zeros */
#define ADDRESSES 24U
#define FIRST	  (UINT64_MAX - LEAF_SLOTS - ADDRESSES / 3) /* they lie in two leaves */

struct state {
	uint8_t contents[ADDRESSES];
	uint64_t writer;
};

/* The plugin */

struct verdict {
	const char *fault;
	uint64_t allocations;
	uint64_t writer;
};

static uint64_t allocations_listed(struct pmkv_call *call)
{
	struct pmkv_allocation found = { .size = sizeof(found) };
	uint64_t count = 0;

	while (!call->ops->allocation(call, &call->value, count ? found.id + 1 : 0, &found))
		count++;
	return count;
}

static int invoke(struct pmkv_call *call, void *state)
{
	struct verdict verdict = { 0 };
	struct dedup store;
	int rc;

	if (call->request_len)
		return dedup_invoke(call, state);
	rc = root_open(&store, call) ?: call->flags & PMKV_SHARED ? 0 : tx_recover(&store);
	if (!rc && store.phase == PHASE_IDLE && store.totals.seed)
		verdict.fault = audit(&store, &verdict.allocations);
	else if (!rc && store.totals.seed)
		verdict.allocations = allocations_listed(call);
	verdict.writer = store.totals.writer;
	dedup_close(&store);
	return rc ?: call->ops->respond(call, &verdict, sizeof(verdict));
}

const struct pmkv_plugin pmkv_plugin = { sizeof(pmkv_plugin), PMKV_PLUGIN_VERSION,
					 .invoke = invoke };

/* The scenario */

static uint8_t blocks[CONTENTS][PMKV_DEDUP_BLOCK];

/* Most share a segment, so that it grows, shrinks, and wears its filter out. */
__attribute__((constructor)) static void blocks_choose(void)
{
	uint8_t digest[DIGEST_BYTES];
	uint64_t seed = 0;

	for (unsigned i = 1; i < CONTENTS; i += segment_of(digest) == (i < 3)) {
		memcpy(blocks[i], &(uint64_t){ ++seed }, sizeof(seed));
		fill_bytes(blocks[i] + PMKV_DEDUP_BLOCK - 64, 64, seed);
		SHA256(blocks[i], PMKV_DEDUP_BLOCK, digest);
	}
}

static int ask(struct host *host, const struct request *request, size_t len, unsigned flags)
{
	const struct invocation invocation = {
		.key = "store",
		.flags = flags,
		.request = request,
		.request_len = len,
	};
	int rc = host_invoke(host, &invocation);

	if (rc && (rc != -ENOENT || flags & PMKV_CREATE))
		host_fail(host, "verb %d gives: %s", request->verb, strerror(-rc));
	return rc;
}

static bool step(struct host *host, struct rng *rng)
{
	struct {
		struct request head;
		uint8_t blocks[WRITE_MAX][PMKV_DEDUP_BLOCK];
	} request = { .head = { REQUEST_TAG,
				.verb = rng_one_in(rng, 4) ? VERB_TRIM : VERB_WRITE } };
	bool writes = request.head.verb == VERB_WRITE;
	uint32_t count = rng_between(rng, 1,
				     !writes		  ? ADDRESSES
				     : rng_one_in(rng, 2) ? WRITE_MAX
							  : 3);
	uint32_t first = rng_below(rng, ADDRESSES - count + 1);

	if (rng_one_in(rng, 20)) {
		*(struct state *)host_allow(host) = (struct state){ 0 };
		host_erase(host, "store");
		return true;
	}
	if (rng_one_in(rng, 20)) {
		request.head.verb = VERB_CLAIM;
		request.head.writer = ++((struct state *)host_allow(host))->writer;
		return !ask(host, &request.head, sizeof(request.head), PMKV_CREATE);
	}
	/* The blocks change in order. */
	for (uint32_t i = 0; i < count; i++) {
		uint8_t content = writes ? rng_below(rng, CONTENTS) : 0;

		((struct state *)host_allow(host))->contents[first + i] = content;
		if (writes)
			memcpy(request.blocks[i], blocks[content], PMKV_DEDUP_BLOCK);
	}
	request.head.address = FIRST + first;
	request.head.count = count;
	return !ask(host, &request.head,
		    sizeof(request.head) + (writes ? count * sizeof(*blocks) : 0), PMKV_CREATE);
}

static uint8_t content_of(struct host *host, size_t index)
{
	size_t len = 0;
	const void *block = host_response(host, index, &len);

	for (unsigned i = 0; i < CONTENTS; i++) {
		if (len == (i ? PMKV_DEDUP_BLOCK : 0) && !memcmp(block, blocks[i], len))
			return i;
	}
	host_fail(host, "a block was never written");
}

/* A reader leaves a crash's mess to the next step, and a writer clears it up. */
static uint64_t observe(struct host *host, struct rng *rng, void *arg)
{
	const struct request read = { REQUEST_TAG, VERB_READ, .address = FIRST,
				      .count = ADDRESSES };
	struct state *state = arg;
	struct verdict verdict;
	size_t len;

	if (ask(host, &read, sizeof(read), PMKV_SHARED))
		return 0;
	for (size_t i = 0; i < ADDRESSES; i++)
		state->contents[i] = content_of(host, i);
	ask(host, &read, 0, rng_one_in(rng, 2) ? PMKV_SHARED : 0);
	memcpy(&verdict, host_response(host, 0, &len), sizeof(verdict));
	if (verdict.fault)
		host_fail(host, "%s", verdict.fault);
	state->writer = verdict.writer;
	return verdict.allocations;
}

const struct scenario scenario = {
	.state_bytes = sizeof(struct state),
	.pool_bytes = MIB,
	.step = step,
	.observe = observe,
};
