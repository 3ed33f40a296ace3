// SPDX-License-Identifier: BSD-3-Clause
/* The records: the latest in the root's ring, and the rest in quanta. */
#include <string.h>

#include "index.h"

static int locate(struct index *index, uint64_t number, bool make)
{
	struct pmkv_call *call = index->call;
	size_t len = index->quantum * sizeof(struct record);
	struct pmkv_allocation found;
	int rc;

	if (index->records && index->located == number)
		return 0;
	rc = index_allocation(index, ID_QUANTUM(number), ID_QUANTUM(number), &found);
	if (rc == -ENOENT && make)
		rc = call->ops->allocate(call, index->value, ID_QUANTUM(number), len, &found.data);
	else if (rc == -ENOENT || (!rc && found.len != len))
		rc = -EUCLEAN;
	index->located = number;
	index->records = rc ? NULL : found.data;
	return rc;
}

/* Finds as many of the records from @position and before @end as lie side by side. */
static int span(struct index *index, uint64_t position, uint64_t end, const struct record **records,
		size_t *count)
{
	uint64_t spilled = index->state.spilled;
	uint64_t offset;
	int rc;

	if (position >= spilled) {
		offset = position % TAIL_RECORDS;
		*records = &index->root->tail[offset];
		*count = MIN(end - position, TAIL_RECORDS - offset);
		return 0;
	}
	rc = locate(index, position / index->quantum, false);
	if (rc)
		return rc;
	offset = position % index->quantum;
	*records = &index->records[offset];
	*count = MIN(MIN(end, spilled) - position, index->quantum - offset);
	return 0;
}

int log_record(struct index *index, uint64_t position, struct record *record)
{
	return log_copy(index, position, position + 1, record);
}

int log_copy(struct index *index, uint64_t position, uint64_t end, struct record *to)
{
	while (position < end) {
		const struct record *records;
		size_t count;
		int rc = span(index, position, end, &records, &count);

		if (rc)
			return rc;
		for (size_t i = 0; i < count; i++) {
			*to = records[i];
			if (!record_intact(to++, position++))
				return -EUCLEAN;
		}
	}
	return 0;
}

int log_read(struct index *index, uint64_t *position, uint64_t end, struct window window,
	     struct runs *changes)
{
	int rc = 0;

	for (uint64_t next = *position; !rc && *position == next && next < end;) {
		const struct record *records;
		size_t count = 0;

		rc = span(index, next, end, &records, &count)
			     ?: records_read(records, count, position, window, changes);
		next += count;
	}
	return rc;
}

/* The ring has it even when its quantum has gone. NULL if it is damaged. */
static const struct record *last_record(const struct index *index)
{
	static const struct record none;
	const struct record *last = &index->root->tail[(index->count - 1) % TAIL_RECORDS];

	if (!index->count)
		return &none;
	return record_intact(last, index->count - 1) ? last : NULL;
}

int log_newest(struct index *index, uint64_t *time_ns)
{
	const struct record *last = last_record(index);

	*time_ns = MAX(last ? last->time_ns : 0, index->state.oldest_ns);
	return last ? 0 : -EUCLEAN;
}

int log_position(struct index *index, uint64_t time_ns, uint64_t *position)
{
	uint64_t low = index->state.aged, high = index->count;
	uint64_t newest_ns;
	int rc = log_newest(index, &newest_ns);

	if (time_ns >= newest_ns)
		low = high;
	while (!rc && low < high) {
		uint64_t middle = low + (high - low) / 2;
		struct record record;

		rc = log_record(index, middle, &record);
		if (!rc && record.time_ns <= time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	*position = low;
	return rc;
}

static struct totals totals_after(const struct record *record)
{
	struct totals totals = record->before;

	if (record->address == PMKV_CDP_HOLE) {
		totals.trimmed += record->count;
	} else if (record->count) {
		totals.written += record->count;
		totals.address_end = MAX(totals.address_end, record->address + record->count);
	}
	return totals;
}

int log_totals(struct index *index, uint64_t position, struct totals *totals)
{
	const struct record *last = last_record(index);
	struct record record = { 0 };
	int rc;

	if (!last)
		return -EUCLEAN;
	rc = position < index->count ? log_record(index, position, &record) : 0;
	*totals = position < index->count ? record.before : totals_after(last);
	return rc;
}

int log_restore(struct index *index, uint64_t position, struct restore *restore)
{
	struct record record = { 0 };
	int rc = log_record(index, position - 1, &record);

	*restore = (struct restore){ position, record.time_ns, record.address, record.block };
	return !rc && record.count ? -EUCLEAN : rc;
}

int log_spill(struct index *index, uint64_t end)
{
	int rc = 0;

	while (index->state.spilled < end) {
		uint64_t position = index->state.spilled;
		uint64_t offset = position % index->quantum;
		size_t count = MIN(MIN(end - position, index->quantum - offset),
				   TAIL_RECORDS - position % TAIL_RECORDS);

		rc = locate(index, position / index->quantum, !offset);
		if (rc)
			break;
		memcpy(&index->records[offset], &index->root->tail[position % TAIL_RECORDS],
		       count * sizeof(struct record));
		flush(index, &index->records[offset], count * sizeof(struct record));
		index->state.spilled += count;
	}
	index_commit(index);
	return rc;
}

static size_t room(const struct index *index)
{
	return TAIL_RECORDS - (index->count - index->state.spilled);
}

int log_reserve(struct index *index, size_t count, size_t spare)
{
	int rc = room(index) >= count + TAIL_SPARE ? 0 : log_spill(index, index->count);

	if (room(index) >= count + spare)
		return 0;
	if (rc == -ENOSPC)
		refuse(index, rc, "the pool has no room for more history; grow it, or keep less");
	return rc;
}

int log_append(struct index *index, const struct request_write *writes, size_t count,
	       uint64_t time_ns)
{
	const struct record *last = last_record(index);
	struct record *tail = index->root->tail;
	size_t first = index->count % TAIL_RECORDS;
	size_t unwrapped = MIN(count, TAIL_RECORDS - first);

	if (!last)
		return -EUCLEAN;
	for (size_t i = 0; i < count; i++, index->count++) {
		struct record *record = &tail[index->count % TAIL_RECORDS];

		*record = (struct record){
			.time_ns = time_ns,
			.block = writes[i].block,
			.count = writes[i].count,
			.address = writes[i].address,
			.before = totals_after(last),
		};
		record->sum = sum_of(record, index->count);
		last = record;
	}
	flush(index, &tail[first], unwrapped * sizeof(*tail));
	if (unwrapped < count)
		flush(index, tail, (count - unwrapped) * sizeof(*tail));
	return 0;
}
