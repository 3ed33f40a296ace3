// SPDX-License-Identifier: BSD-3-Clause
/*
 * Transactions, which keep the structures in step. Whatever needs room is made while
 * the plan can still be taken back; after the commit, things are only changed or freed.
 * Either way each step may be repeated, so recovery is the same code, on one plan.
 */
#include "dedup.h"

void draft_init(struct draft *draft, const struct dedup *store, enum plan_kind kind,
		uint64_t target)
{
	draft->totals = store->totals;
	draft->plan = (struct plan){ .kind = kind, .target = target };
}

/* Gives a record its count. If that is 0 and it is still there, adds its key to @doomed. */
static int change_settle(struct dedup *store, const struct change *change, uint32_t *doomed,
			 uint32_t *doomed_count)
{
	bool committed = store->phase == PHASE_COMMITTED;
	uint64_t count = change->before + (committed ? change->delta : 0);
	struct record *record = NULL;
	int rc = record_find(store, change->ref, &record);

	if (rc == -ENOENT)
		return count ? damaged(store, "a chunk") : 0;
	if (rc)
		return rc;
	if (!count) {
		/* The digest goes first, while it can still be read. */
		doomed[(*doomed_count)++] = REF_KEY(change->ref);
		return index_remove(store, record->digest, change->ref);
	}
	if (!change->before)
		return index_add(store, record->digest, change->ref);
	count_store(record, count);
	flush(store, &record->count, sizeof(record->count));
	return 0;
}

/* The changes to one chunk are neighbours, and share the fences of their frees. */
static int changes_settle(struct dedup *store)
{
	const struct change *change = store->plan.changes, *end = change + store->plan.count;
	int rc = 0;

	while (!rc && change < end) {
		uint32_t chunk = REF_CHUNK(change->ref);
		uint32_t doomed[CHANGES_MAX], count = 0;

		for (; !rc && change < end && REF_CHUNK(change->ref) == chunk; change++)
			rc = change_settle(store, change, doomed, &count);
		rc = rc ?: chunk_settle(store, chunk, count, doomed);
	}
	return rc;
}

int tx_recover(struct dedup *store)
{
	const struct plan *plan = &store->plan;
	int rc = 0;

	if (store->phase == PHASE_IDLE)
		return 0;
	if (plan->kind == PLAN_SEGMENT)
		rc = allocation_drop(store, SEGMENT_ID(plan->target,
						       !store->totals.segments[plan->target].side));
	else if (plan->kind != PLAN_TOTALS && store->phase == PHASE_COMMITTED)
		rc = leaf_finish(store);
	else if (plan->kind == PLAN_NEW_LEAF)
		rc = allocation_drop(store, plan->target);
	rc = rc ?: changes_settle(store);
	if (!rc)
		root_advance(store, PHASE_IDLE);
	return rc;
}

int tx_end(struct dedup *store, int rc)
{
	if (!rc)
		root_advance(store, PHASE_COMMITTED);
	return tx_recover(store) ?: rc;
}
