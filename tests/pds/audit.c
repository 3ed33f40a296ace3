// SPDX-License-Identifier: BSD-3-Clause
#include "audit.h"

#define CHUNKS 8U

struct census {
	uint32_t counts[CHUNKS * CHUNK_SLOTS + 1]; /* by reference */
	struct totals totals;
	uint64_t allocations;
};

static const char *audit_leaves(struct dedup *store, struct census *census)
{
	struct leaf leaf;
	int rc;

	for (uint64_t number = 0; !(rc = leaf_next(store, &number, UINT64_MAX / LEAF_SLOTS, &leaf));
	     number++) {
		if (leaf_empty(&leaf))
			return "a leaf is empty";
		for (unsigned i = 0; i < LEAF_SLOTS; i++) {
			if (leaf.refs[i] > CHUNKS * CHUNK_SLOTS)
				return "a reference is wild";
			census->counts[leaf.refs[i]]++;
			census->totals.mapped += leaf.refs[i] != 0;
		}
		census->totals.leaves++;
	}
	census->allocations += census->totals.leaves;
	return rc == -ENOENT ? NULL : "a leaf is damaged";
}

static const char *audit_chunk(struct dedup *store, struct census *census, uint32_t chunk)
{
	const uint8_t *marks = (const uint8_t *)store->call->value.data + sizeof(struct root);
	uint32_t live = 0;

	for (uint32_t ref = REF(chunk, 0); ref < REF(chunk + 1, 0); ref++) {
		struct record *record = NULL;
		int rc = record_find(store, ref, &record);
		uint32_t indexed;
		uint64_t count;

		if (rc != (census->counts[ref] ? 0 : -ENOENT))
			return rc ? "a record is lost" : "a record is leaked";
		if (rc)
			continue;
		if (count_load(store, record, &count) || count != census->counts[ref])
			return "a count is wrong";
		if (index_get(store, record->digest, &indexed) || indexed != ref)
			return "a block is doubled, or the index has lost it";
		census->totals.segments[segment_of(record->digest)].count++;
		live++;
	}
	census->totals.stored += live;
	census->allocations += live > 0;
	return marks[chunk] == (!live		     ? MARK_ABSENT
				: live < 4U << chunk ? MARK_ROOM
						     : MARK_FULL)
		       ? NULL
		       : "a mark is wrong";
}

static const char *audit_segment(struct dedup *store, struct census *census, uint8_t index)
{
	const struct segment *segment = &store->totals.segments[index];
	struct pmkv_table_info info = { .size = sizeof(info) };
	const uint8_t digest[DIGEST_BYTES] = { index };
	uint32_t ref;

	if (segment->capacity && (index_get(store, digest, &ref) ||
				  pmkv_table_check(store->indexes[index].table, &info)))
		return "a segment is damaged";
	if (info.count != segment->count || info.count != census->totals.segments[index].count)
		return "a digest is leaked";
	census->allocations += segment->capacity > 0;
	return NULL;
}

const char *audit(struct dedup *store, uint64_t *allocations)
{
	const struct totals *totals = &store->totals;
	struct census census = { 0 };
	const char *fault = audit_leaves(store, &census);

	for (uint32_t chunk = 0; !fault && chunk < CHUNKS; chunk++)
		fault = audit_chunk(store, &census, chunk);
	for (unsigned index = 0; !fault && index < SEGMENTS; index++)
		fault = audit_segment(store, &census, index);
	*allocations = census.allocations;
	if (!fault &&
	    (totals->mapped != census.totals.mapped || totals->stored != census.totals.stored ||
	     totals->leaves != census.totals.leaves))
		return "the totals are wrong";
	return fault;
}
