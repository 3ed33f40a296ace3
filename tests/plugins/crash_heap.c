// SPDX-License-Identifier: BSD-3-Clause
/* The heap and its transactions under the simulator, through a plugin that runs scripts. */
#include <pmkv/pds.h>
#include <string.h>

#include "host/host.h"

#define KEYS	  2U
#define SLOTS	  (PMKV_HEAP_ROOT_BYTES / sizeof(uint64_t))
#define ITEM_MAX  400U
#define TX_MAX	  3U
#define EDITS_MAX 4U

/* The root holds an offset for each slot. An allocation is the first len bytes of this. */
struct item {
	uint32_t len; /* 0 if the slot is empty */
	uint8_t bytes[ITEM_MAX];
};

#define ITEM_BYTES(len) (offsetof(struct item, bytes) + (len))

struct state {
	struct item items[KEYS][SLOTS];
};

enum verb {
	REPLACE,
	CHANGE,
	REMOVE
};

/* Bytes [start, end) get their values from seed. A new item's others stay zero. */
struct edit {
	enum verb verb;
	uint32_t slot, len, start, end;
	uint64_t seed;
};

struct tx {
	uint32_t count;
	enum {
		COMMIT,
		ABORT,
		CLOSE
	} ending;
	struct edit edits[EDITS_MAX];
};

/* With no transaction, the plugin responds with each slot's item. */
struct script {
	uint32_t count;
	struct tx txs[TX_MAX];
};

/* The plugin */

static int run_edit(struct pmkv_heap *heap, const struct edit *edit)
{
	uint64_t *slot = (uint64_t *)pmkv_heap_root(heap) + edit->slot;
	struct item *item = pmkv_heap_at(heap, *slot, ITEM_BYTES(edit->end));
	int rc;

	if (edit->verb == CHANGE) {
		rc = item ? pmkv_tx_add(heap, item->bytes + edit->start, edit->end - edit->start)
			  : -EUCLEAN;
	} else {
		/* Freeing first tempts the heap to reuse the space too soon. */
		rc = pmkv_tx_add(heap, slot, sizeof(*slot));
		rc = rc ?: *slot ? pmkv_tx_free(heap, *slot) : 0;
		if (!rc)
			*slot = 0;
		if (rc || edit->verb == REMOVE)
			return rc;
		rc = pmkv_tx_alloc(heap, ITEM_BYTES(edit->len), slot);
		item = pmkv_heap_at(heap, *slot, ITEM_BYTES(edit->len));
		if (!rc)
			item->len = edit->len;
	}
	if (!rc)
		fill_bytes(item->bytes + edit->start, edit->end - edit->start, edit->seed);
	return rc;
}

static int run_tx(struct pmkv_heap *heap, const struct tx *tx)
{
	int rc = pmkv_tx_begin(heap);

	for (uint32_t i = 0; !rc && i < tx->count; i++)
		rc = run_edit(heap, &tx->edits[i]);
	if (!rc && tx->ending == COMMIT)
		return pmkv_tx_commit(heap);
	if (tx->ending == ABORT)
		pmkv_tx_abort(heap);
	return rc;
}

/* A full heap grows by a little, so that the log's new place overlaps its old one. */
static int run_script(struct pmkv_call *call, const struct script *script)
{
	struct pmkv_heap *heap = NULL;
	int rc = 0;

	for (uint32_t i = 0; !rc && i < script->count;) {
		rc = heap ? 0 : pmkv_heap_open_value(call, &call->value, &heap);
		rc = rc ?: run_tx(heap, &script->txs[i]);
		if (rc || script->txs[i].ending == CLOSE) {
			pmkv_heap_close(heap);
			heap = NULL;
		}
		if (rc == -ENOSPC)
			rc = call->ops->resize(call, &call->value, call->value.len * 9 / 8);
		else
			i++;
	}
	pmkv_heap_close(heap);
	return rc;
}

static int show(struct pmkv_call *call, const struct pmkv_heap *heap)
{
	struct pmkv_heap_info info = { .size = sizeof(info) };
	const uint64_t *slots = pmkv_heap_root(heap);
	int rc = pmkv_heap_check(heap, &info);

	for (size_t i = 0; !rc && i < SLOTS; i++) {
		const struct item *item = pmkv_heap_at(heap, slots[i], ITEM_BYTES(0));

		if (!slots[i])
			rc = call->ops->respond(call, NULL, 0);
		else if (item && item->len <= ITEM_MAX)
			rc = call->ops->respond(call, item, ITEM_BYTES(item->len));
		else
			rc = -EFAULT;
		info.count -= slots[i] != 0;
	}
	return rc ?: info.count ? -ESTALE : 0;
}

static int invoke(struct pmkv_call *call, void *state)
{
	const struct script *script = call->request;
	struct pmkv_heap *heap = NULL;
	int rc;

	if (script->count)
		return run_script(call, script);
	rc = pmkv_heap_open_value(call, &call->value, &heap) ?: show(call, heap);
	pmkv_heap_close(heap);
	return rc;
}

const struct pmkv_plugin pmkv_plugin = { sizeof(pmkv_plugin), PMKV_PLUGIN_VERSION,
					 .invoke = invoke };

/* The scenario */

static const char *const keys[KEYS] = { "one", "two" };

static struct edit choose_edit(struct rng *rng, struct item *items)
{
	struct edit edit = { .slot = rng_below(rng, SLOTS), .seed = rng_next(rng) };
	struct item *item = &items[edit.slot];

	edit.verb = item->len ? rng_below(rng, REMOVE + 1) : REPLACE;
	if (edit.verb != CHANGE)
		*item = (struct item){ 0 };
	if (edit.verb == REMOVE)
		return edit;
	if (edit.verb == REPLACE)
		item->len = edit.len = rng_between(rng, 1, rng_one_in(rng, 2) ? ITEM_MAX : 40);
	edit.start = rng_below(rng, item->len / 2 + 1);
	edit.end = rng_between(rng, edit.start, item->len);
	fill_bytes(item->bytes + edit.start, edit.end - edit.start, edit.seed);
	return edit;
}

static bool step(struct host *host, struct rng *rng)
{
	struct script script = { .count = rng_between(rng, 1, TX_MAX) };
	uint32_t key = rng_one_in(rng, 4);
	struct invocation invocation = {
		.key = keys[key],
		.flags = PMKV_CREATE,
		.create_len = PMKV_HEAP_MIN,
		.request = &script,
		.request_len = sizeof(script),
	};
	int rc;

	/* The second key is often new, so that crashes fall in the making of a heap too. */
	if (key && rng_one_in(rng, 2)) {
		struct state *state = host_allow(host);

		memset(state->items[key], 0, sizeof(state->items[key]));
		host_erase(host, keys[key]);
	}
	for (struct tx *tx = script.txs; tx < script.txs + script.count; tx++) {
		struct state *state = host_allow(host);
		struct item items[SLOTS];

		memcpy(items, state->items[key], sizeof(items));
		tx->count = rng_between(rng, 1, EDITS_MAX);
		tx->ending = rng_one_in(rng, 4) ? rng_between(rng, ABORT, CLOSE) : COMMIT;
		for (uint32_t i = 0; i < tx->count; i++)
			tx->edits[i] = choose_edit(rng, items);
		if (tx->ending == COMMIT)
			memcpy(state->items[key], items, sizeof(items));
	}
	rc = host_invoke(host, &invocation);
	if (rc)
		host_fail(host, "a transaction fails: %s", strerror(-rc));
	return true;
}

/* A reader leaves a crash's mess to the next step, and a writer clears it up. */
static uint64_t observe(struct host *host, struct rng *rng, void *arg)
{
	static const struct script script;
	struct state *state = arg;

	for (uint32_t key = 0; key < KEYS; key++) {
		struct invocation invocation = {
			.key = keys[key],
			.flags = rng_one_in(rng, 2) ? PMKV_SHARED : 0,
			.request = &script,
			.request_len = sizeof(script),
		};
		int rc = host_invoke(host, &invocation);
		size_t len;

		if (rc == -ESTALE)
			host_fail(host, "the heap has an allocation that the root lacks");
		if (rc && rc != -ENOENT)
			host_fail(host, "the heap cannot be read: %s", strerror(-rc));
		for (size_t i = 0; !rc && i < SLOTS; i++) {
			const void *item = host_response(host, i, &len);

			memcpy(&state->items[key][i], item, len);
		}
	}
	return 0;
}

const struct scenario scenario = {
	.state_bytes = sizeof(struct state),
	.pool_bytes = MIB,
	.fences_itself = true,
	.step = step,
	.observe = observe,
};
