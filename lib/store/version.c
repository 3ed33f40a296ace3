// SPDX-License-Identifier: BSD-3-Clause
/* Write times, which never repeat within a pool and so serve as versions. */
#include "store/internal.h"

/* After a crash, write times may lead the clock by this much. */
#define CEILING_LEAD_NS (10 * NS_PER_MS)

/* The fence that comes before the entry is published covers this too. */
static void ceiling_set(struct store *store, uint64_t above_ns)
{
	uint64_t units = above_ns / CEILING_UNIT_NS + 1;

	word_store(store, &store->header->ceiling, units);
	media_flush(store->media, &store->header->ceiling, sizeof(uint64_t));
	store->ceiling_ns = units * CEILING_UNIT_NS;
}

static void version_issue(struct store *store, uint64_t version)
{
	if (unlikely(version >= store->ceiling_ns)) {
		/* Lead the clock, not the version, or quick restarts would run ever ahead. */
		uint64_t lead = clock_ns(CLOCK_REALTIME) + CEILING_LEAD_NS;

		ceiling_set(store, MAX(version, lead));
		store->ceiling_raised = true;
	}
	store->last_version = version;
}

uint64_t version_next(struct store *store)
{
	uint64_t version = store->last_version + 1;

	/* One reading of the clock serves a batch. */
	if (!store->batch.clock_read) {
		uint64_t now = clock_ns(CLOCK_REALTIME);

		version = MAX(version, now);
		store->batch.clock_read = true;
	}
	version_issue(store, version);
	return version;
}

void store_dictate(struct store *store, uint64_t version)
{
	if (!store->dictated)
		store->newest = store->last_version;
	store->dictated = version;
}

uint64_t version_dictated(struct store *store, const struct store_key *key)
{
	if (store->dictated > store->last_version)
		version_issue(store, store->dictated);
	if (!key->allocation)
		store->newest = MAX(store->newest, store->dictated);
	return store->dictated;
}

uint64_t store_last_version(const struct store *store)
{
	return store->last_version;
}

bool store_marks_load(const struct store *store, uint64_t marks[STORE_MARKS])
{
	bool sound = true;

	for (uint32_t i = 0; i < STORE_MARKS; i++) {
		if (!word_load(store, &store->header->marks[i], &marks[i])) {
			marks[i] = 0;
			sound = false;
		}
	}
	return sound;
}

void store_marks_save(struct store *store, const uint64_t marks[STORE_MARKS])
{
	for (uint32_t i = 0; i < STORE_MARKS; i++)
		word_store(store, &store->header->marks[i], marks[i]);
	media_flush(store->media, store->header->marks, sizeof(store->header->marks));
	media_fence(store->media);
}

/* Gives back the lead, so that the next opener's times are true. Losing this is harmless. */
void version_close(struct store *store)
{
	if (!store->ceiling_raised)
		return;
	ceiling_set(store, store->last_version);
	media_fence(store->media);
}
