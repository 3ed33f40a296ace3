// SPDX-License-Identifier: BSD-3-Clause
/*
 * The rest of the callbacks under the simulator, and a plugin that recovers in start().
 * It moves a number from one key to another, by a record in an allocation of the pool's.
 */
#include <stdlib.h>
#include <string.h>

#include "host/host.h"

#define KEYS	  6U
#define RECORD_ID 7U

/* A key is one byte, from 1. One that holds 0 counts as absent. */
struct state {
	uint64_t numbers[KEYS + 1];
};

/* With no `from` it sets a number, and with no `to` it asks for the state. */
struct move {
	uint64_t number;
	uint32_t from;
	uint32_t to;
};

static int set(struct pmkv_call *call, char key, uint64_t number)
{
	struct pmkv_value value = { .size = sizeof(value) };
	int rc = call->ops->open(call, &key, 1, PMKV_CREATE, sizeof(number), &value);

	if (rc)
		return rc;
	*(uint64_t *)value.data = number;
	call->ops->flush(call, value.data, sizeof(number));
	return call->ops->unlock(call, &value);
}

/* The two keys share a word, which is the commit point. */
static void record_keys(struct pmkv_call *call, struct move *record, const struct move *move)
{
	memcpy(&record->from, &move->from, sizeof(uint64_t));
	call->ops->flush(call, &record->from, sizeof(uint64_t));
	call->ops->fence(call);
}

static int finish(struct pmkv_call *call, struct move *record)
{
	char from = (char)record->from;
	int rc;

	/* A host that died may have left the word visible, and not durable. */
	record_keys(call, record, &(struct move){ 0, record->from, record->to });
	if (!from)
		return 0;
	rc = set(call, (char)record->to, record->number) ?: call->ops->erase(call, &from, 1);
	if (rc && rc != -ENOENT)
		return rc;
	record_keys(call, record, &(struct move){ 0 });
	return 0;
}

static int start(struct pmkv_call *call, void **state)
{
	struct pmkv_allocation found = { .size = sizeof(found) };
	int rc = call->ops->allocate(call, NULL, RECORD_ID, sizeof(struct move), state);

	if (rc != -EEXIST)
		return rc;
	rc = call->ops->allocation(call, NULL, 0, &found);
	*state = found.data;
	return rc ?: finish(call, found.data);
}

struct survey {
	struct pmkv_call *call;
	struct state state;
	uint64_t count;
};

static int visit(const struct pmkv_entry *entry, void *arg)
{
	struct pmkv_value value = { .size = sizeof(value) };
	struct survey *survey = arg;
	struct pmkv_call *call = survey->call;
	int rc = call->ops->open(call, entry->key, entry->key_len, PMKV_SHARED, 0, &value);

	if (rc)
		return rc;
	/* A host may have died in set(), and what is shown must last. */
	call->ops->flush(call, value.data, value.len);
	memcpy(&survey->state.numbers[*(const uint8_t *)entry->key], value.data, value.len);
	survey->count++;
	return 0;
}

static int show(struct pmkv_call *call)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	struct pmkv_reference *references = NULL;
	struct survey survey = { .call = call };
	size_t count = 0;
	int rc = call->ops->find(call, NULL, visit, &survey) ?: call->ops->pool_info(call, &info);

	rc = rc ?: call->ops->references(call, 0, 0, &references, &count);
	free(references);
	if (!rc && (count != survey.count || count != info.count))
		rc = -EUCLEAN;
	return rc ?: call->ops->respond(call, &survey.state, sizeof(survey.state));
}

static int invoke(struct pmkv_call *call, void *state)
{
	const struct move *move = call->request;
	struct move *record = state;

	if (!move->to)
		return show(call);
	if (!move->from)
		return set(call, (char)move->to, move->number);
	record->number = move->number;
	call->ops->flush(call, &record->number, sizeof(record->number));
	call->ops->fence(call);
	record_keys(call, record, move);
	return finish(call, record);
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.start = start,
	.invoke = invoke,
};

static void ask(struct host *host, const struct move *move)
{
	int rc = host_invoke(host,
			     &(struct invocation){ .request = move, .request_len = sizeof(*move) });

	if (rc)
		host_fail(host, "a call fails: %s", strerror(-rc));
}

static bool step(struct host *host, struct rng *rng)
{
	uint64_t *numbers = ((struct state *)host_allow(host))->numbers;
	struct move move = { .from = rng_between(rng, 1, KEYS), .to = rng_between(rng, 1, KEYS) };

	if (move.from == move.to || !numbers[move.from])
		move.from = 0;
	move.number = move.from ? numbers[move.from] : rng_next(rng);
	numbers[move.from] = 0;
	numbers[move.to] = move.number;
	ask(host, &move);
	return true;
}

static uint64_t observe(struct host *host, struct rng *rng, void *state)
{
	size_t len;

	ask(host, &(struct move){ 0 });
	memcpy(state, host_response(host, 0, &len), sizeof(struct state));
	return 1;
}

const struct scenario scenario = {
	.state_bytes = sizeof(struct state),
	.pool_bytes = MIB,
	.step = step,
	.observe = observe,
};
