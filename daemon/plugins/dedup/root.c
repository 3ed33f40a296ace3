// SPDX-License-Identifier: BSD-3-Clause
/* The root: making it, checking it, and the one word by which a transaction proceeds. */
#include <stddef.h>
#include <time.h>

#include "dedup.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define EACH_BYTE UINT64_C(0x0101010101010101)

int damaged(struct dedup *store, const char *part)
{
	return store->call->ops->fail(
		store->call, -EUCLEAN,
		"%s of the dedup store is damaged; restore the key, or erase it", part);
}

uint64_t checksum(const void *data, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed((const uint64_t *)data + 1, len - sizeof(uint64_t), seed);
}

int allocation_find(struct dedup *store, uint64_t id, struct pmkv_allocation *found)
{
	struct pmkv_call *call = store->call;
	int rc;

	*found = (struct pmkv_allocation){ .size = sizeof(*found) };
	rc = call->ops->allocation(call, &call->value, id, found);
	return !rc && found->id != id ? -ENOENT : rc;
}

int allocation_drop(struct dedup *store, uint64_t id)
{
	int rc = store->call->ops->deallocate(store->call, &store->call->value, id);

	return rc == -ENOENT ? 0 : rc;
}

static size_t plan_bytes(const struct plan *plan)
{
	return offsetof(struct plan, changes) + plan->count * sizeof(struct change);
}

static uint64_t state_word(enum phase phase, unsigned side)
{
	return (phase * 2 + side) * EACH_BYTE;
}

static void persist_word(struct dedup *store, uint64_t *word, uint64_t value)
{
	*(volatile uint64_t *)word = value;
	flush(store, word, sizeof(*word));
	fence(store);
}

void root_advance(struct dedup *store, enum phase phase)
{
	struct root *root = store->call->value.data;

	store->phase = phase;
	if (phase == PHASE_COMMITTED) {
		store->side = !store->side;
		store->totals = root->totals[store->side];
	}
	fence(store);
	persist_word(store, &root->state, state_word(phase, store->side));
}

void root_prepare(struct dedup *store, struct draft *draft)
{
	struct root *root = store->call->value.data;
	size_t len = plan_bytes(&draft->plan);

	draft->totals.sum = checksum(&draft->totals, sizeof(draft->totals), 0);
	draft->plan.sum = checksum(&draft->plan, len, 0);
	memcpy(&store->plan, &draft->plan, len);

	/* A host that died may have left its last word visible, while the one before is in force.
	 */
	flush(store, root, offsetof(struct root, totals));
	fence(store);
	root->totals[!store->side] = draft->totals;
	memcpy(&root->plan, &draft->plan, len);
	flush(store, &root->totals[!store->side], sizeof(struct totals));
	flush(store, &root->plan, len);
	root_advance(store, PHASE_PREPARING);
}

/* A value that is open for reading need not be aligned. */
static void root_read(const struct dedup *store, size_t offset, void *to, size_t len)
{
	memcpy(to, (const uint8_t *)store->call->value.data + offset, len);
}

static int root_make(struct dedup *store)
{
	struct pmkv_call *call = store->call;
	struct timespec now;
	struct root *root;
	int rc = call->value.len == ROOT_BYTES ? 0
					       : call->ops->resize(call, &call->value, ROOT_BYTES);

	if (rc)
		return rc;
	/* Whoever chooses the blocks must not know which of them collide in a table. */
	clock_gettime(CLOCK_REALTIME, &now);
	store->totals.seed = XXH3_64bits(&now, sizeof(now)) | 1;
	store->totals.sum = checksum(&store->totals, sizeof(store->totals), 0);

	/* Version 0 claims the value, which is about to be no longer blank. */
	root = call->value.data;
	persist_word(store, &root->magic, MAGIC);
	root->totals[0] = store->totals;
	root->state = state_word(PHASE_IDLE, 0);
	flush(store, root, offsetof(struct root, totals[1]));
	fence(store);
	persist_word(store, &root->magic, MAGIC | VERSION);
	return 0;
}

/* All zeros, or what a crash has left of root_make(). */
static bool root_unmade(const struct pmkv_value *value, uint64_t magic)
{
	size_t skip =
		magic == MAGIC && value->len == ROOT_BYTES ? offsetof(struct root, totals[1]) : 0;

	return all_zero((const uint8_t *)value->data + skip, value->len - skip);
}

static int plan_load(struct dedup *store)
{
	const uint8_t *root = store->call->value.data;
	struct plan *plan = &store->plan;

	root_read(store, offsetof(struct root, plan), plan, sizeof(*plan));
	if (plan->count > CHANGES_MAX || plan->sum != checksum(plan, plan_bytes(plan), 0) ||
	    plan->kind > PLAN_SEGMENT || (plan->kind == PLAN_SEGMENT && plan->target >= SEGMENTS))
		return damaged(store, "the last transaction");
	/* A host that died may have left the phase visible, and not durable. */
	flush(store, root + offsetof(struct root, state), sizeof(uint64_t));
	fence(store);
	return 0;
}

static int root_load(struct dedup *store, uint64_t state)
{
	struct totals *totals = &store->totals;

	store->phase = state % 8 / 2;
	store->side = state % 2;
	if (store->call->value.len < ROOT_BYTES || !store->phase ||
	    state != state_word(store->phase, store->side))
		return damaged(store, "the root");
	root_read(store, offsetof(struct root, totals) + store->side * sizeof(*totals), totals,
		  sizeof(*totals));
	if (totals->sum != checksum(totals, sizeof(*totals), 0))
		return damaged(store, "the root");
	return store->phase == PHASE_IDLE ? 0 : plan_load(store);
}

int root_open(struct dedup *store, struct pmkv_call *call)
{
	struct {
		uint64_t magic, features, state;
	} head = { 0 };

	*store = (struct dedup){ .call = call, .phase = PHASE_IDLE };
	root_read(store, 0, &head, MIN(sizeof(head), call->value.len));
	if (root_unmade(&call->value, head.magic))
		return call->flags & PMKV_SHARED ? 0 : root_make(store);
	if (head.magic % VERSION != MAGIC)
		return call->ops->fail(
			call, -EMEDIUMTYPE,
			"the key holds no dedup store; use another key, or erase it");
	if (head.magic / VERSION > 1 || head.features)
		return call->ops->fail(call, -EPROTONOSUPPORT,
				       "a newer pmkv wrote the dedup store; upgrade");
	return head.magic == MAGIC ? damaged(store, "the root") : root_load(store, head.state);
}
