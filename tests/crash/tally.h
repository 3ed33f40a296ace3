/* SPDX-License-Identifier: BSD-3-Clause */
/* Counts of what a run covered, on each medium. */
#ifndef CRASH_TALLY_H
#define CRASH_TALLY_H

#include "base/base.h"

enum medium {
	MEDIUM_PMEM,
	MEDIUM_FILE,
	MEDIUM_COUNT
};

enum event {
	EVENT_IMAGE,
	EVENT_RECOVERY_IMAGE,
	EVENT_DEATH,
	EVENT_WRITTEN_IMAGE,
	EVENT_CREATION,
	EVENT_OVERWRITE,
	EVENT_ERASE,
	EVENT_DISPLACEMENT,
	EVENT_SPLIT,
	EVENT_MERGE,
	EVENT_GROWTH,
	EVENT_ATOMIC,
	EVENT_SWAP,
	EVENT_LARGE_VALUE,
	EVENT_DIRECT_PUT,
	EVENT_DEAD_WRITER,
	EVENT_SLICED_PUT,
	EVENT_SHORT_WRITE,
	EVENT_SLICED_WRITE,
	EVENT_RESTART,
	/* The rest happen on files alone. */
	EVENT_CHECKPOINT,
	EVENT_OVERSIZE_VALUE,
	EVENT_DELETION,
	EVENT_FAILED_WRITE,
	EVENT_FAILED_SYNC,
	EVENT_COUNT,
};

struct tally {
	uint64_t counts[EVENT_COUNT];
};

extern const char *const medium_names[MEDIUM_COUNT];

/* Whether every event that can happen on @medium has. */
bool tally_complete(const struct tally *tally, enum medium medium);

/* Prints a column for each medium that has images. */
void tally_report(const struct tally tallies[MEDIUM_COUNT]);

#endif
