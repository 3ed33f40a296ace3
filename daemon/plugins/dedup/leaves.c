// SPDX-License-Identifier: BSD-3-Clause
/* The map from addresses to references. The pool lists allocations in order, so it needs no tree.
 */
#include "dedup.h"

bool leaf_empty(const struct leaf *leaf)
{
	return all_zero(leaf->refs, sizeof(leaf->refs));
}

/* A reader cannot finish or undo a plan, so it sees the leaf as that will leave it. */
static int leaf_load(struct dedup *store, const struct pmkv_allocation *found, struct leaf *leaf)
{
	const struct plan *plan = &store->plan;
	bool planned = store->phase != PHASE_IDLE && plan->target == found->id &&
		       (plan->kind == PLAN_NEW_LEAF || plan->kind == PLAN_LEAF);

	if (found->len != sizeof(*leaf))
		return damaged(store, "the map");
	if (planned && store->phase == PHASE_COMMITTED) {
		*leaf = plan->leaf;
	} else if (planned && plan->kind == PLAN_NEW_LEAF) {
		*leaf = (struct leaf){ 0 };
	} else {
		memcpy(leaf, found->data, sizeof(*leaf));
		if (leaf->sum != checksum(leaf, sizeof(*leaf), found->id))
			return damaged(store, "the map");
	}
	return 0;
}

int leaf_next(struct dedup *store, uint64_t *number, uint64_t last, struct leaf *leaf)
{
	struct pmkv_allocation found = { .size = sizeof(found) };
	struct pmkv_call *call = store->call;
	int rc = call->ops->allocation(call, &call->value, *number, &found);

	/* Chunks come after every leaf. So the root has been copied without its allocations. */
	if (rc == -ENOENT && store->totals.stored)
		return call->ops->fail(call, -EUCLEAN,
				       "the dedup store has lost its blocks; restore the key "
				       "with its allocations, or erase it");
	if (rc || found.id > last)
		return rc ?: -ENOENT;
	*number = found.id;
	return leaf_load(store, &found, leaf);
}

int leaf_finish(struct dedup *store)
{
	const struct plan *plan = &store->plan;
	struct pmkv_allocation found;
	int rc;

	if (leaf_empty(&plan->leaf))
		return allocation_drop(store, plan->target);
	rc = allocation_find(store, plan->target, &found);
	if (rc == -ENOENT || (!rc && found.len != sizeof(plan->leaf)))
		return damaged(store, "the map");
	if (rc)
		return rc;
	memcpy(found.data, &plan->leaf, found.len);
	flush(store, found.data, found.len);
	return 0;
}
