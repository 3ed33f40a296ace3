// SPDX-License-Identifier: BSD-3-Clause
/*
 * Which instants are retained, and which addresses they no longer need. Only
 * requests decide that. The background work just frees what they have given up.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "index.h"

#define ROUND_RECORDS 65536U /* in a round of reclaiming; more if the map is larger */

struct time_text {
	char text[48];
};

static struct time_text time_text(uint64_t time_ns)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	struct time_text out;
	struct tm tm;
	size_t len = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &tm));

	snprintf(out.text + len, sizeof(out.text) - len, ".%09" PRIu64 "Z", time_ns % NS_PER_S);
	return out;
}

int retain_check(struct index *index, uint64_t time_ns)
{
	uint64_t newest_ns;

	if (time_ns >= index->state.oldest_ns)
		return 0;
	return log_newest(index, &newest_ns)
		       ?: refuse(index, -ERANGE, "%s is not retained; the history is from %s to %s",
				 time_text(time_ns).text, time_text(index->state.oldest_ns).text,
				 time_text(newest_ns).text);
}

int retain_age(struct index *index, uint64_t now_ns)
{
	const struct hold *holds = index_holds(index);
	struct state *state = &index->state;
	uint64_t full = index->count / index->quantum;
	uint64_t dropped = state->keep_quanta ? full - MIN(full, state->keep_quanta) : 0;
	uint64_t oldest_ns = state->keep_ns ? now_ns - MIN(now_ns, state->keep_ns) : 0;
	uint64_t aged;
	int rc;

	if (!holds)
		return -EUCLEAN;
	if (dropped * index->quantum > state->aged) {
		struct record last;

		rc = log_record(index, dropped * index->quantum - 1, &last);
		if (rc)
			return rc;
		oldest_ns = MAX(oldest_ns, last.time_ns);
	}
	for (unsigned i = 0; i < PMKV_CDP_HOLDS_MAX; i++) {
		if (holds[i].until_ns > now_ns)
			oldest_ns = MIN(oldest_ns, holds[i].time_ns);
	}
	if (oldest_ns <= state->oldest_ns)
		return 0;

	rc = log_position(index, oldest_ns, &aged);
	if (rc)
		return rc;
	state->oldest_ns = oldest_ns;
	state->aged = aged;
	if (!(state->flags & PMKV_CDP_RECLAIM))
		state->released = aged;
	return 0;
}

int retain_hold(struct index *index, struct hold hold, uint64_t now_ns)
{
	struct hold *holds = index_draft_holds(index);
	struct hold *place = NULL;

	if (!holds)
		return -EUCLEAN;
	for (unsigned i = 0; i < PMKV_CDP_HOLDS_MAX; i++) {
		if (holds[i].id == hold.id || holds[i].until_ns <= now_ns)
			holds[i] = (struct hold){ 0 };
		if (!place && !holds[i].id)
			place = &holds[i];
	}
	if (hold.until_ns <= now_ns)
		return 0;
	if (!place)
		return refuse(index, -EMFILE, "the index has %u holds already; end one first",
			      PMKV_CDP_HOLDS_MAX);
	*place = hold;
	return retain_check(index, hold.time_ns);
}

/* Drops the runs that both maps have, which are most. */
static void drop_common(struct runs *old, struct runs *new)
{
	size_t i = 0, j = 0, old_count = 0, new_count = 0;

	while (i < old->count || j < new->count) {
		if (j == new->count || (i < old->count && old->at[i].block < new->at[j].block)) {
			old->at[old_count++] = old->at[i++];
		} else if (i == old->count || memcmp(&old->at[i], &new->at[j], sizeof(*old->at))) {
			new->at[new_count++] = new->at[j++];
		} else {
			i++;
			j++;
		}
	}
	old->count = old_count;
	new->count = new_count;
}

/* Adds to @set the addresses that @runs use, or takes them out. It uses @runs up. */
static int mark(struct runs *set, struct runs *runs, struct window window, bool in)
{
	size_t count = runs->count;

	/* The list is rewritten in place: it gains at most one for each that is read. */
	runs->count = 0;
	for (size_t i = 0; i < count; i++) {
		uint64_t address = runs->at[i].address;
		struct run run = {
			address, runs->at[i].count, in ? address : PMKV_CDP_HOLE, { 0 }
		};

		if (address != PMKV_CDP_HOLE)
			runs_add(runs, &run, window);
	}
	return map_apply(set, runs);
}

/* A later restore brings back addresses that had been overwritten. */
static int spare_restored(struct index *index, uint64_t after, struct window window,
			  struct runs *dead)
{
	struct runs map = { 0 };
	int rc = 0;

	for (struct restore restore = { .earlier = index->state.restored };
	     !rc && dead->count && restore.earlier > after;) {
		rc = log_restore(index, restore.earlier, &restore);
		if (!rc && restore.source < after)
			rc = map_at(index, restore.position, &WHOLE, SIZE_MAX, &map)
				     ?: mark(dead, &map, window, false);
	}
	free(map.at);
	return rc;
}

/* Nothing is stored, so that a full pool can still be relieved. */
int retain_dead(struct index *index, uint64_t *ticket, struct window window, struct runs *dead)
{
	struct runs old = { 0 }, written = { 0 }, new = { 0 };
	uint64_t position = index->state.released;
	int rc = map_at(index, position, &WHOLE, SIZE_MAX, &old);
	uint64_t end = *ticket ?: MIN(index->state.aged, position + MAX(ROUND_RECORDS, old.count));

	/* A round ends with its first restore, all of whose addresses are then still in use. */
	rc = rc ?: log_read(index, &position, end, WHOLE, &written);
	*ticket = MIN(end, position + 1);
	rc = rc ?: map_at(index, *ticket, &WHOLE, SIZE_MAX, &new);
	if (!rc) {
		drop_common(&old, &new);
		rc = mark(dead, &old, window, true) ?: mark(dead, &written, window, true);
	}
	rc = rc ?: mark(dead, &new, window, false) ?: spare_restored(index, *ticket, window, dead);
	free(old.at);
	free(written.at);
	free(new.at);
	return rc;
}
