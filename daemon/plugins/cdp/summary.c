// SPDX-License-Identifier: BSD-3-Clause
/* Stored maps, and the map at any position: the last stored one, and the records since. */
#include <stdlib.h>

#include "index.h"

/* -ENOENT if it is still being written, or a crash stopped that. */
static int summary_check(const struct pmkv_allocation *allocation, uint64_t position)
{
	const struct summary *summary = allocation->data;

	if (allocation->len < sizeof(*summary))
		return -EUCLEAN;
	/* Pairs with the store in summary_make(), which may be on another thread. */
	if (!__atomic_load_n(&summary->sum, __ATOMIC_ACQUIRE))
		return -ENOENT;
	return summary_intact(summary, allocation->len) && summary->position == position ? 0
											 : -EUCLEAN;
}

int summary_before(const struct index *index, uint64_t position, const struct summary **found)
{
	static const struct summary empty;

	*found = &empty;
	for (; position && position >= index->base; position--) {
		struct pmkv_allocation allocation;
		int rc = index_allocation(index, ID_SUMMARY(position), ID_SUMMARY(index->base ?: 1),
					  &allocation);

		if (rc == -ENOENT)
			break;
		if (rc)
			return rc;
		position = UINT64_MAX - allocation.id;
		rc = summary_check(&allocation, position);
		if (!rc)
			*found = allocation.data;
		if (rc != -ENOENT)
			return rc;
	}
	return index->base ? -EUCLEAN : 0;
}

int summary_restored(const struct index *index, uint64_t position, const struct summary **found)
{
	struct pmkv_allocation allocation;
	int rc = index_allocation(index, ID_RESTORE(position), ID_RESTORE(position), &allocation)
			 ?: summary_check(&allocation, position);

	if (!rc)
		*found = allocation.data;
	return rc;
}

static void reverse(struct runs *runs, size_t first)
{
	for (size_t end = runs->count; first + 1 < end; first++, end--) {
		struct run run = runs->at[first];

		runs->at[first] = runs->at[end - 1];
		runs->at[end - 1] = run;
	}
}

/* Adds the writes from @position to @end that follow the last restore, and finds that if it can. */
static int gather(struct index *index, uint64_t position, uint64_t end, struct window window,
		  struct runs *changes, struct restore *restore)
{
	size_t first = changes->count;
	int rc;

	while (!(rc = log_read(index, &position, end, window, changes)) && position < end) {
		changes->count = first;
		rc = log_restore(index, ++position, restore);
		if (rc)
			break;
	}
	return rc;
}

/* Goes back through restores to a stored map, and lists the changes from there to @position. */
static int trace(struct index *index, uint64_t position, struct window window,
		 const struct summary **summary, struct runs *changes)
{
	for (;;) {
		struct restore restore = { 0 };
		size_t later = changes->count;
		int rc = summary_before(index, position, summary)
				 ?: gather(index, (*summary)->position, position, window, changes,
					   &restore);

		if (!rc && restore.position)
			rc = summary_restored(index, restore.position, summary);
		if (rc && rc != -ENOENT)
			return rc;
		/* Each part is found after those that follow it, so the list is built backwards. */
		if (rc || later)
			reverse(changes, later);
		if (!rc && later)
			reverse(changes, 0);
		if (!rc)
			return 0;
		position = restore.source;
	}
}

int map_at(struct index *index, uint64_t position, struct window *window, size_t max,
	   struct runs *map)
{
	const struct summary *summary;
	struct runs changes = { 0 };
	int rc = trace(index, position, *window, &summary, &changes);
	size_t count = changes.count;

	rc = rc ?: summary_read(summary, window, max, map);
	if (map->count == max) {
		changes.count = 0;
		for (size_t i = 0; i < count; i++)
			runs_add(&changes, &changes.at[i], *window);
	}
	rc = rc ?: map_apply(map, &changes);
	free(changes.at);
	return rc;
}

/* What has the id already was left by a crash. */
static int allocate_anew(const struct index *index, uint64_t id, size_t len, void **data)
{
	struct pmkv_call *call = index->call;
	int rc = call->ops->allocate(call, index->value, id, len, data);

	if (rc != -EEXIST)
		return rc;
	index_lock(index);
	rc = call->ops->deallocate(call, index->value, id);
	index_unlock(index);
	return rc ?: call->ops->allocate(call, index->value, id, len, data);
}

static void summary_write(const struct index *index, struct summary *summary,
			  const struct summary *head, const struct runs *map)
{
	struct run *runs = (struct run *)(summary + 1);

	summary->position = head->position;
	summary->time_ns = head->time_ns;
	summary->count = head->count;
	for (size_t i = 0; i < map->count; i++) {
		runs[i] = map->at[i];
		runs[i].sum = run_sum(&map->at[i], head->position, i);
	}
	flush(index, summary, summary_bytes(head));
	fence(index);
	__atomic_store_n(&summary->sum, summary_sum(head), __ATOMIC_RELEASE);
	flush(index, &summary->sum, sizeof(summary->sum));
	fence(index);
}

int summary_make(struct index *index, uint64_t source, uint64_t id, struct summary head)
{
	struct runs map = { 0 };
	void *data;
	int rc = map_at(index, source, &WHOLE, SIZE_MAX, &map);

	head.count = map.count;
	rc = rc ?: allocate_anew(index, id, summary_bytes(&head), &data);
	if (!rc)
		summary_write(index, data, &head, &map);
	free(map.at);
	return rc;
}
