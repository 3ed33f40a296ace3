// SPDX-License-Identifier: BSD-3-Clause
/*
 * The index of digests. A table cannot grow and a filter cannot forget, so a segment
 * is built anew whenever its filter has seen as many digests as it was made for, or
 * it is mostly empty. That takes constant time for each digest, on average.
 */
#include "dedup.h"

#define CAPACITY_MIN 8U

/* With this many more slots than its capacity, a table is never above 7/8 full. */
#define SPARE_SLOTS(capacity) ((capacity) / 7 + 8)

struct configs {
	struct pmkv_filter_opts filter;
	struct pmkv_table_opts table;
};

static struct configs configs_of(const struct dedup *store)
{
	return (struct configs){
		{ sizeof(struct pmkv_filter_opts), DIGEST_BYTES, .seed = store->totals.seed },
		{ sizeof(struct pmkv_table_opts), DIGEST_BYTES, sizeof(uint32_t),
		  .seed = ~store->totals.seed | 1 },
	};
}

static size_t segment_bytes(const struct dedup *store, uint64_t capacity)
{
	struct configs configs = configs_of(store);

	if (!capacity)
		return 0;
	return pmkv_filter_bytes(&configs.filter, capacity) +
	       pmkv_table_bytes(&configs.table, capacity + SPARE_SLOTS(capacity));
}

uint64_t index_bytes(const struct dedup *store)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < SEGMENTS; i++)
		bytes += segment_bytes(store, store->totals.segments[i].capacity);
	return bytes;
}

static void detach(struct index *index)
{
	pmkv_filter_close(index->filter);
	pmkv_table_close(index->table);
	*index = (struct index){ 0 };
}

void index_close(struct dedup *store)
{
	for (unsigned i = 0; i < SEGMENTS; i++)
		detach(&store->indexes[i]);
}

/* The filter comes first in a segment, and the table has the rest. */
static int attach(struct dedup *store, struct index *index, struct pmkv_region region,
		  uint32_t capacity)
{
	struct configs configs = configs_of(store);
	size_t split = MIN(pmkv_filter_bytes(&configs.filter, capacity), region.len);
	struct pmkv_region rest = region;
	int rc;

	region.len = split;
	rest.data = (uint8_t *)region.data + split;
	rest.len -= split;
	rc = pmkv_filter_open(&region, &configs.filter, &index->filter)
		     ?: pmkv_table_open(&rest, &configs.table, &index->table);
	if (rc)
		detach(index);
	return rc && rc != -ENOMEM ? damaged(store, "the index") : rc;
}

/* The table stays NULL if the segment has none. */
static int segment_open(struct dedup *store, unsigned number)
{
	const struct segment *segment = &store->totals.segments[number];
	struct pmkv_allocation found;
	struct pmkv_region region;
	int rc;

	if (store->indexes[number].table || !segment->capacity)
		return 0;
	rc = allocation_find(store, SEGMENT_ID(number, segment->side), &found);
	if (rc)
		return rc == -ENOENT ? damaged(store, "the index") : rc;
	pmkv_region_init(&region, store->call, found.data, found.len);
	return attach(store, &store->indexes[number], region, segment->capacity);
}

int index_get(struct dedup *store, const uint8_t *digest, uint32_t *ref)
{
	const struct index *index = &store->indexes[segment_of(digest)];
	int rc = segment_open(store, segment_of(digest));

	*ref = 0;
	if (index->table && pmkv_filter_test(index->filter, 1, digest, NULL))
		pmkv_table_get(index->table, digest, ref);
	return rc;
}

int index_add(struct dedup *store, const uint8_t *digest, uint32_t ref)
{
	const struct index *index = &store->indexes[segment_of(digest)];
	int rc = segment_open(store, segment_of(digest));

	if (!index->table)
		return rc;
	/* Should a table ever be full before its time, the block is merely never shared. */
	pmkv_filter_add(index->filter, 1, digest);
	if (pmkv_table_insert(index->table, digest, &ref) == -EEXIST)
		pmkv_table_update(index->table, digest, &ref);
	return 0;
}

int index_remove(struct dedup *store, const uint8_t *digest, uint32_t ref)
{
	const struct index *index = &store->indexes[segment_of(digest)];
	int rc = segment_open(store, segment_of(digest));
	uint32_t found;

	if (index->table && !pmkv_table_get(index->table, digest, &found) && found == ref)
		pmkv_table_erase(index->table, digest);
	return rc;
}

/* Rebuilding */

static int copy_entry(const void *digest, const void *ref, void *arg)
{
	const struct index *to = arg;

	pmkv_filter_add(to->filter, 1, digest);
	pmkv_table_insert(to->table, digest, ref);
	return 0;
}

/* No one needs it before the commit, so one flush at the end does for every entry. */
static int segment_build(struct dedup *store, unsigned number, const struct segment *segment)
{
	struct pmkv_region region = { sizeof(region),
				      .len = segment_bytes(store, segment->capacity) };
	const struct pmkv_table *old = store->indexes[number].table;
	struct pmkv_call *call = store->call;
	struct index built = { 0 };
	int rc = call->ops->allocate(call, &call->value, SEGMENT_ID(number, segment->side),
				     region.len, &region.data);

	rc = rc ?: attach(store, &built, region, segment->capacity);
	if (rc)
		return rc;
	if (old)
		pmkv_table_iterate(old, copy_entry, &built);
	detach(&built);
	flush(store, region.data, region.len);
	return 0;
}

static int segment_rebuild(struct dedup *store, unsigned number, uint32_t capacity)
{
	struct segment *segment;
	struct draft draft;
	int rc = capacity ? segment_open(store, number) : 0;

	if (rc)
		return rc;
	draft_init(&draft, store, PLAN_SEGMENT, number);
	segment = &draft.totals.segments[number];
	*segment = (struct segment){ capacity, segment->count, segment->count, !segment->side };
	root_prepare(store, &draft);
	rc = capacity ? segment_build(store, number, segment) : 0;
	detach(&store->indexes[number]);
	return tx_end(store, rc);
}

int index_fit(struct dedup *store, unsigned index, uint32_t more)
{
	const struct segment *segment = &store->totals.segments[index];
	uint32_t count = segment->count + more;
	uint32_t capacity = count ? MAX(count + count / 2, CAPACITY_MIN) : 0;
	int rc = 0;

	if (segment->added + more > segment->capacity || capacity < segment->capacity / 2)
		rc = segment_rebuild(store, index, capacity);
	return rc == -ENOSPC ? 0 : rc;
}
