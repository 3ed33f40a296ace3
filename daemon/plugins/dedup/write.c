// SPDX-License-Identifier: BSD-3-Clause
/* Writes and trims. Each is a series of transactions, and each of those changes one leaf. */
#include <stdlib.h>

#include "dedup.h"

#define TRIMS_A_CALL 64U /* transactions */

/* A block of a write. */
struct item {
	const uint8_t *block; /* NULL for zeros */
	uint8_t digest[DIGEST_BYTES];
	uint32_t ref; /* of an equal block, once there is one */
};

/* The records that a transaction adds. */
struct fresh {
	uint32_t count;
	uint32_t room;
	uint32_t refs[WRITE_MAX];
	struct record records[WRITE_MAX];
};

/* Drafts */

static struct change *change_find(struct plan *plan, uint32_t ref)
{
	for (uint32_t i = 0; i < plan->count; i++) {
		if (plan->changes[i].ref == ref)
			return &plan->changes[i];
	}
	return NULL;
}

/* Adds 1 or -1 to a record's count. The plan has room for another change. */
static int draft_count(struct dedup *store, struct draft *draft, uint32_t ref, int delta)
{
	struct change *change = change_find(&draft->plan, ref);
	struct record *record = NULL;
	int rc;

	if (!change) {
		change = &draft->plan.changes[draft->plan.count++];
		*change = (struct change){ .ref = ref };
		rc = record_find(store, ref, &record) ?: count_load(store, record, &change->before);
		if (rc)
			return rc == -ENOENT ? damaged(store, "a chunk") : rc;
	}
	if (delta < 0 && !(change->before + change->delta))
		return damaged(store, "a count");
	change->delta += delta;
	draft->totals.mapped += delta;
	return 0;
}

static int draft_map(struct dedup *store, struct draft *draft, uint64_t address, uint32_t ref)
{
	uint32_t *slot = &draft->plan.leaf.refs[address % LEAF_SLOTS];
	uint32_t old = *slot;

	if (ref == old)
		return 0;
	*slot = ref;
	return (ref ? draft_count(store, draft, ref, 1) : 0)
		       ?: (old ? draft_count(store, draft, old, -1) : 0);
}

/* Takes the records that no address needs any more out of the totals. */
static int draft_release(struct dedup *store, struct draft *draft)
{
	for (uint32_t i = 0; i < draft->plan.count; i++) {
		const struct change *change = &draft->plan.changes[i];
		struct record *record = NULL;
		struct segment *segment;
		uint32_t indexed;
		int rc;

		if (change->before + change->delta)
			continue;
		/* A damaged index must show now: after the commit it would block every writer. */
		rc = record_find(store, change->ref, &record)
			     ?: index_get(store, record->digest, &indexed);
		if (rc)
			return rc;
		segment = &draft->totals.segments[segment_of(record->digest)];
		segment->count -= segment->count > 0;
		draft->totals.stored--;
	}
	return 0;
}

static int change_compare(const void *a, const void *b)
{
	const struct change *x = a, *y = b;

	return (x->ref > y->ref) - (x->ref < y->ref);
}

static int draft_run(struct dedup *store, struct draft *draft, const struct fresh *fresh)
{
	struct pmkv_call *call = store->call;
	struct plan *plan = &draft->plan;
	void *leaf;
	int rc = draft_release(store, draft);

	if (rc || !plan->count)
		return rc;
	qsort(plan->changes, plan->count, sizeof(struct change), change_compare);
	plan->leaf.sum = checksum(&plan->leaf, sizeof(plan->leaf), plan->target);
	draft->totals.leaves += (plan->kind == PLAN_NEW_LEAF) - leaf_empty(&plan->leaf);

	root_prepare(store, draft);
	if (plan->kind == PLAN_NEW_LEAF)
		rc = call->ops->allocate(call, &call->value, plan->target, sizeof(plan->leaf),
					 &leaf);
	if (!rc && fresh && fresh->count)
		rc = chunk_fill(store, REF_CHUNK(fresh->refs[0]), fresh->count, fresh->records);
	return tx_end(store, rc);
}

/* Writes */

/* The index is not trusted: only a record that has the item's digest or its bytes is shared. */
static int item_find(struct dedup *store, struct item *item)
{
	struct record *record = NULL;
	bool same_digest, same_block;
	int rc = index_get(store, item->digest, &item->ref);

	if (!rc && item->ref)
		rc = record_find(store, item->ref, &record);
	if (rc || !item->ref) {
		item->ref = 0;
		return rc == -ENOENT ? 0 : rc;
	}
	same_digest = !memcmp(record->digest, item->digest, DIGEST_BYTES);
	same_block = !memcmp(record->block, item->block, PMKV_DEDUP_BLOCK);
	if (same_digest != same_block) {
		/* It is damaged, and this mends it for every address. */
		memcpy(record->digest, item->digest, DIGEST_BYTES);
		memcpy(record->block, item->block, PMKV_DEDUP_BLOCK);
		flush(store, record, sizeof(*record));
	}
	if (!same_digest && !same_block)
		item->ref = 0;
	return 0;
}

/* Looks the items up, and makes room for those that are new. */
static int items_prepare(struct dedup *store, struct item *items, uint32_t count,
			 struct fresh *fresh)
{
	uint32_t more[SEGMENTS] = { 0 };
	int rc = 0;

	fresh->count = fresh->room = 0;
	for (struct item *item = items; !rc && item < items + count; item++) {
		rc = item->block ? item_find(store, item) : 0;
		if (item->block && !item->ref) {
			more[segment_of(item->digest)]++;
			fresh->room++;
		}
	}
	for (unsigned i = 0; !rc && i < SEGMENTS; i++)
		rc = more[i] ? index_fit(store, i, more[i]) : 0;
	return rc || !fresh->room ? rc : chunk_choose(store, &fresh->room, fresh->refs);
}

/* Gives a new item a record, which an earlier one may have made. False if there is no room. */
static bool item_place(struct draft *draft, struct fresh *fresh, struct item *item)
{
	struct segment *segment = &draft->totals.segments[segment_of(item->digest)];
	uint32_t i = 0;

	while (i < fresh->count && memcmp(fresh->records[i].digest, item->digest, DIGEST_BYTES))
		i++;
	if (i == fresh->count) {
		if (i == fresh->room || segment->count >= segment->capacity)
			return false;
		memcpy(fresh->records[i].digest, item->digest, DIGEST_BYTES);
		memcpy(fresh->records[i].block, item->block, PMKV_DEDUP_BLOCK);
		fresh->count++;
		draft->plan.changes[draft->plan.count++] = (struct change){ .ref = fresh->refs[i] };
		draft->totals.stored++;
		segment->count++;
		segment->added += segment->added < segment->capacity;
	}
	item->ref = fresh->refs[i];
	return true;
}

/* Writes up to *@count items, which lie in one leaf, and lowers that to what it has done. */
static int write_some(struct dedup *store, uint64_t address, struct item *items, uint32_t *count)
{
	uint64_t number = address / LEAF_SLOTS;
	struct fresh fresh;
	struct draft draft;
	struct leaf leaf = { 0 };
	int found = leaf_next(store, &number, number, &leaf);
	int rc = found == -ENOENT ? 0 : found;

	rc = rc ?: items_prepare(store, items, *count, &fresh);
	draft_init(&draft, store, found ? PLAN_NEW_LEAF : PLAN_LEAF, number);
	draft.plan.leaf = leaf;
	for (uint32_t i = 0; !rc && i < *count; i++) {
		if (items[i].block && !items[i].ref && !item_place(&draft, &fresh, &items[i]))
			*count = i;
		else
			rc = draft_map(store, &draft, address + i, items[i].ref);
	}
	if (rc || !*count)
		return rc ?: -ENOSPC;
	for (uint32_t i = 0; i < fresh.count; i++)
		count_store(&fresh.records[i], change_find(&draft.plan, fresh.refs[i])->delta);
	return draft_run(store, &draft, &fresh);
}

int range_write(struct dedup *store, uint64_t address, uint32_t count, const uint8_t *blocks)
{
	struct item items[WRITE_MAX] = { 0 };
	int rc = 0;

	for (uint32_t i = 0; !rc && i < count; i++, blocks += PMKV_DEDUP_BLOCK) {
		if (all_zero(blocks, PMKV_DEDUP_BLOCK))
			continue;
		items[i].block = blocks;
		rc = digest_make(store, blocks, items[i].digest);
	}
	for (uint32_t done = 0, some; !rc && done < count; done += some, address += some) {
		some = MIN(count - done, LEAF_SLOTS - address % LEAF_SLOTS);
		rc = write_some(store, address, items + done, &some);
	}
	return rc;
}

/* Trims */

int range_trim(struct dedup *store, uint64_t address, uint64_t count, uint64_t *done)
{
	uint64_t last = address + count - 1;
	int rc = 0;

	*done = 0;
	for (unsigned i = 0; !rc && *done < count && i < TRIMS_A_CALL; i++) {
		struct draft draft;
		struct plan *plan = &draft.plan;

		draft_init(&draft, store, PLAN_LEAF, (address + *done) / LEAF_SLOTS);
		rc = leaf_next(store, &plan->target, last / LEAF_SLOTS, &plan->leaf);
		if (rc == -ENOENT) {
			*done = count;
			return 0;
		}
		*done = MAX(address + *done, plan->target * LEAF_SLOTS) - address;
		while (!rc && *done < count && (address + *done) / LEAF_SLOTS == plan->target &&
		       plan->count < CHANGES_MAX)
			rc = draft_map(store, &draft, address + (*done)++, 0);
		rc = rc ?: draft_run(store, &draft, NULL);
	}
	return rc;
}
