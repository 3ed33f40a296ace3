// SPDX-License-Identifier: BSD-3-Clause
/* The table, the nameless store and the filter under the simulator, each in a key of its own. */
#include <pmkv/pds.h>
#include <string.h>

#include "host/host.h"

#define KEYS	    24U /* of the table and the filter; more than the table has slots */
#define SLOTS	    16U
#define CAPACITY    12U
#define VECTOR_MAX  5U
#define ORDERS_MAX  3U
#define VALUE_BYTES 20U

enum kind {
	TABLE,
	NAMELESS,
	FILTER,
	KINDS
};

/* All zeros is none. */
struct value {
	uint8_t bytes[VALUE_BYTES];
};

struct state {
	struct value table[KEYS];
	struct value nameless[CAPACITY];
	uint32_t added; /* the filter has every key below this */
};

enum verb {
	INSERT,
	UPDATE,
	REMOVE,
	SHOW
};

struct order {
	enum kind kind;
	enum verb verb;
	uint32_t count;
	uint32_t keys[VECTOR_MAX];
	struct value values[VECTOR_MAX];
};

struct shown {
	struct value values[KEYS];
	uint32_t count;
	uint32_t next[VECTOR_MAX]; /* the keys that the nameless store will give */
};

/* Small buckets and long paths, so that many inserts move entries. */
static const struct pmkv_table_opts table_opts = {
	sizeof(table_opts), sizeof(uint32_t), VALUE_BYTES, 2, 3, 250, 1, 3, .seed = 7,
};
static const struct pmkv_nameless_opts nameless_opts = { sizeof(nameless_opts), VALUE_BYTES };
static const struct pmkv_filter_opts filter_opts = { sizeof(filter_opts), sizeof(uint32_t), 32,
						     .seed = 7 };

/* The plugin */

static int show_entry(const void *key, const void *value, void *arg)
{
	struct shown *shown = arg;
	uint32_t number;

	memcpy(&number, key, sizeof(number));
	if (number >= KEYS || memcmp(value, &shown->values[number], VALUE_BYTES))
		return -EUCLEAN;
	shown->count--;
	return 0;
}

static int run_table(const struct pmkv_region *region, const struct order *order,
		     struct shown *shown)
{
	struct pmkv_table_info info = { .size = sizeof(info) };
	struct pmkv_table *table;
	int rc = pmkv_table_open(region, &table_opts, &table);

	if (rc)
		return rc;
	if (order->verb == INSERT) {
		rc = pmkv_table_insert(table, order->keys, order->values);
	} else if (order->verb == UPDATE) {
		rc = pmkv_table_update(table, order->keys, order->values);
	} else if (order->verb == REMOVE) {
		rc = pmkv_table_erase(table, order->keys);
	} else {
		for (uint32_t key = 0; key < KEYS; key++)
			shown->count += !pmkv_table_get(table, &key, &shown->values[key]);
		rc = pmkv_table_check(table, &info) ?: info.count == shown->count ? 0 : -ESTALE;
		rc = rc ?: pmkv_table_iterate(table, show_entry, shown) ?: shown->count ? -ESTALE : 0;
	}
	pmkv_table_close(table);
	return rc;
}

static int run_nameless(const struct pmkv_region *region, const struct order *order,
			struct shown *shown)
{
	struct pmkv_nameless_info info = { .size = sizeof(info) };
	struct pmkv_nameless *store;
	int rc = pmkv_nameless_open(region, &nameless_opts, &store);

	if (rc)
		return rc;
	if (order->verb == INSERT) {
		rc = pmkv_nameless_insert(store, order->count, order->values, shown->next);
	} else if (order->verb == UPDATE) {
		rc = pmkv_nameless_update(store, order->count, order->keys, order->values);
	} else if (order->verb == REMOVE) {
		rc = pmkv_nameless_erase(store, order->count, order->keys);
	} else {
		for (uint32_t key = 0; key < CAPACITY; key++)
			shown->count += !pmkv_nameless_get(store, 1, &key, &shown->values[key]);
		rc = pmkv_nameless_check(store) ?: pmkv_nameless_info(store, &info);
		rc = rc ?: info.count == shown->count ? 0 : -ESTALE;
		rc = rc
			     ?: pmkv_nameless_peek(store, MIN(CAPACITY - info.count, VECTOR_MAX),
						   shown->next);
	}
	pmkv_nameless_close(store);
	return rc;
}

/*
 * A crash may leave any part of a change to a filter. So a word before it says what has
 * been promised: that the keys below half of it are there or, if it is 0, that none is.
 */
static void promise(const struct pmkv_region *region, uint64_t *word, uint64_t value)
{
	*word = value;
	region->flush(region->arg, word, sizeof(*word));
	region->fence(region->arg);
}

static int run_filter(const struct pmkv_region *whole, const struct order *order,
		      struct shown *shown)
{
	struct pmkv_region region = *whole;
	uint64_t *word = whole->data;
	struct pmkv_filter *filter;
	int rc;

	region.data = word + 2;
	region.len -= 2 * sizeof(*word);
	rc = pmkv_filter_open(&region, &filter_opts, &filter);
	if (rc)
		return rc;
	promise(whole, word, order->verb == SHOW ? *word : order->verb == INSERT ? *word | 1 : 1);
	if (order->verb == INSERT) {
		rc = pmkv_filter_add(filter, order->count, order->keys);
		promise(whole, word, (*word / 2 + order->count) * 2 + 1);
	} else if (order->verb == REMOVE) {
		rc = pmkv_filter_clear(filter);
		promise(whole, word, 0);
	}
	shown->count = *word / 2;
	for (uint32_t key = 0; key < (*word ? shown->count : KEYS); key++)
		rc = rc ?: pmkv_filter_test(filter, 1, &key, NULL) == !!*word ? 0 : -ESTALE;
	pmkv_filter_close(filter);
	return rc;
}

static int invoke(struct pmkv_call *call, void *state)
{
	const struct order *order = call->request;
	struct shown shown = { .next = { 0, 1, 2, 3, 4 } };
	struct pmkv_region region;
	int rc;

	pmkv_region_init(&region, call, call->value.data, call->value.len);
	if (order->kind == FILTER)
		rc = run_filter(&region, order, &shown);
	else
		rc = (order->kind == TABLE ? run_table : run_nameless)(&region, order, &shown);
	return call->ops->respond(call, &shown, sizeof(shown)) ?: rc;
}

const struct pmkv_plugin pmkv_plugin = { sizeof(pmkv_plugin), PMKV_PLUGIN_VERSION,
					 .invoke = invoke };

/* The scenario */

static const char *const names[KINDS] = { "table", "nameless", "filter" };

static size_t region_bytes(enum kind kind)
{
	if (kind == FILTER)
		return 2 * sizeof(uint64_t) + pmkv_filter_bytes(&filter_opts, 100);
	return kind == TABLE ? pmkv_table_bytes(&table_opts, SLOTS)
			     : pmkv_nameless_bytes(&nameless_opts, CAPACITY);
}

static int submit(struct host *host, const struct order *order, unsigned flags)
{
	const struct invocation invocation = {
		.key = names[order->kind],
		.flags = flags,
		.create_len = region_bytes(order->kind),
		.request = order,
		.request_len = sizeof(*order),
	};
	int rc = host_invoke(host, &invocation);

	if (rc == -ESTALE)
		host_fail(host, "the %s has lost, doubled or leaked an entry", invocation.key);
	if (rc && (order->verb == SHOW ? rc != -ENOENT : rc != -ENOSPC || order->kind != TABLE))
		host_fail(host, "the %s gives: %s", invocation.key, strerror(-rc));
	return rc;
}

/* A reader leaves a crash's mess to the next step, and a writer clears it up. */
static struct shown show(struct host *host, struct rng *rng, enum kind kind)
{
	struct shown shown = { .next = { 0, 1, 2, 3, 4 } };
	size_t len;

	if (!submit(host, &(struct order){ kind, .verb = SHOW },
		    rng_one_in(rng, 2) ? PMKV_SHARED : 0))
		memcpy(&shown, host_response(host, 0, &len), sizeof(shown));
	return shown;
}

static bool present(const struct value *value)
{
	return value->bytes[0];
}

/* An update often changes one word alone. */
static struct value value_after(struct rng *rng, enum verb verb, struct value value)
{
	bool part = verb == UPDATE && rng_one_in(rng, 2);

	if (verb == REMOVE)
		return (struct value){ 0 };
	fill_bytes(value.bytes, part ? sizeof(uint64_t) : VALUE_BYTES, rng_next(rng));
	value.bytes[0] |= 1;
	return value;
}

static void change_table(struct host *host, struct rng *rng)
{
	struct order order = { TABLE, .keys[0] = rng_below(rng, KEYS) };
	struct value *value = &((struct state *)host_allow(host))->table[order.keys[0]];
	struct value old = *value;

	order.verb = !present(value) ? INSERT : rng_one_in(rng, 2) ? UPDATE : REMOVE;
	*value = order.values[0] = value_after(rng, order.verb, old);
	if (submit(host, &order, PMKV_CREATE) == -ENOSPC)
		((struct state *)host_allow(host))->table[order.keys[0]] = old;
}

static void change_nameless(struct host *host, struct rng *rng)
{
	struct order order = { NAMELESS, .verb = rng_below(rng, SHOW) };
	struct shown shown = show(host, rng, NAMELESS);
	struct value *values = ((struct state *)host_allow(host))->nameless;
	uint32_t wanted = rng_one_in(rng, 3) ? 1 : rng_between(rng, 2, VECTOR_MAX);

	for (uint32_t i = 0; i < wanted; i++) {
		uint32_t key = order.verb == INSERT ? shown.next[i] : rng_below(rng, CAPACITY);

		if (order.verb == INSERT ? shown.count + i >= CAPACITY : !present(&values[key]))
			continue;
		values[key] = order.values[order.count] = value_after(rng, order.verb, values[key]);
		order.keys[order.count++] = key;
	}
	submit(host, &order, PMKV_CREATE);
}

static void change_filter(struct host *host, struct rng *rng)
{
	struct state *state = host_allow(host);
	struct order order = { FILTER, INSERT, .count = rng_between(rng, 1, VECTOR_MAX) };

	for (uint32_t i = 0; i < order.count; i++)
		order.keys[i] = state->added++;
	if (state->added > KEYS || rng_one_in(rng, 4)) {
		order.verb = REMOVE;
		state->added = 0;
	}
	submit(host, &order, PMKV_CREATE);
}

static bool step(struct host *host, struct rng *rng)
{
	/* So that crashes fall in the making of a structure too. */
	if (rng_one_in(rng, 6)) {
		struct state *state = host_allow(host);

		memset(state->nameless, 0, sizeof(state->nameless));
		host_erase(host, names[NAMELESS]);
	}
	for (unsigned i = rng_between(rng, 1, ORDERS_MAX); i; i--) {
		uint32_t choice = rng_below(rng, 8);

		(choice < 4   ? change_table
		 : choice < 7 ? change_nameless
			      : change_filter)(host, rng);
	}
	return true;
}

static uint64_t observe(struct host *host, struct rng *rng, void *arg)
{
	struct shown table = show(host, rng, TABLE), nameless = show(host, rng, NAMELESS);
	struct state *state = arg;

	memcpy(state->table, table.values, sizeof(state->table));
	memcpy(state->nameless, nameless.values, sizeof(state->nameless));
	state->added = show(host, rng, FILTER).count;
	return 0;
}

const struct scenario scenario = {
	.state_bytes = sizeof(struct state),
	.pool_bytes = MIB,
	.fences_itself = true,
	.step = step,
	.observe = observe,
};
