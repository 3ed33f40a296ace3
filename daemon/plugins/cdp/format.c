// SPDX-License-Identifier: BSD-3-Clause
/* Reading summaries and records. Each run and record has its own sum, so a part costs a part. */
#include "format.h"

#include <errno.h>

bool summary_intact(const struct summary *summary, size_t len)
{
	return len >= sizeof(*summary) && summary->sum == summary_sum(summary) &&
	       summary->count < len / sizeof(struct run) && summary_bytes(summary) == len;
}

/* NULL if it is damaged. */
static const struct run *run_at(const struct summary *summary, uint64_t i)
{
	const struct run *run = (const struct run *)(summary + 1) + i;

	if (run->sum != run_sum(run, summary->position, i) || run->address == PMKV_CDP_HOLE ||
	    !run_valid(run->block, run->count, run->address))
		return NULL;
	return run;
}

int summary_read(const struct summary *summary, struct window *window, size_t max, struct runs *map)
{
	uint64_t low = 0, end = 0;
	int rc = 0;

	for (uint64_t high = summary->count; low < high;) {
		uint64_t middle = low + (high - low) / 2;
		const struct run *run = run_at(summary, middle);

		if (!run)
			return -EUCLEAN;
		if (run_end(run) <= window->start)
			low = middle + 1;
		else
			high = middle;
	}
	for (uint64_t i = low; !rc && i < summary->count; i++) {
		const struct run *run = run_at(summary, i);

		if (!run || run->block < end)
			return -EUCLEAN;
		if (map->count == max)
			window->end = MIN(window->end, run->block);
		if (run->block >= window->end)
			break;
		end = run_end(run);
		rc = runs_add(map, run, *window);
	}
	return rc;
}

int records_read(const struct record *records, size_t count, uint64_t *position,
		 struct window window, struct runs *changes)
{
	uint64_t first = *position;
	size_t i;

	for (i = 0; i < count; i++) {
		const struct record *record = &records[i];
		struct run run = { record->block, record->count, record->address, { 0 } };

		if (!record_intact(record, first + i))
			return -EUCLEAN;
		if (!run.count)
			break;
		/* One test in place of two, since most are outside a narrow window. */
		if (MAX(run.block, window.start) < MIN(run_end(&run), window.end) &&
		    runs_add(changes, &run, window))
			return -ENOMEM;
	}
	*position = first + i;
	return 0;
}
