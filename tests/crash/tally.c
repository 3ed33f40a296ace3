// SPDX-License-Identifier: BSD-3-Clause
#include "tally.h"

#include <inttypes.h>
#include <stdio.h>

const char *const medium_names[MEDIUM_COUNT] = { [MEDIUM_PMEM] = "pmem", [MEDIUM_FILE] = "file" };

static const char *const event_names[EVENT_COUNT] = {
	[EVENT_IMAGE] = "crash images",
	[EVENT_RECOVERY_IMAGE] = "  from a crash during recovery",
	[EVENT_DEATH] = "  from a process's death",
	[EVENT_WRITTEN_IMAGE] = "  written to after recovery",
	[EVENT_CREATION] = "creations",
	[EVENT_OVERWRITE] = "overwrites",
	[EVENT_ERASE] = "erases",
	[EVENT_DISPLACEMENT] = "displacements",
	[EVENT_SPLIT] = "splits",
	[EVENT_MERGE] = "merges",
	[EVENT_GROWTH] = "growths",
	[EVENT_ATOMIC] = "atomic batches",
	[EVENT_SWAP] = "swaps",
	[EVENT_LARGE_VALUE] = "values of several blocks",
	[EVENT_DIRECT_PUT] = "direct puts",
	[EVENT_DEAD_WRITER] = "  given up by their writer",
	[EVENT_SLICED_PUT] = "puts in slices",
	[EVENT_SHORT_WRITE] = "range writes in one step",
	[EVENT_SLICED_WRITE] = "range writes in slices",
	[EVENT_RESTART] = "clean restarts",
	[EVENT_CHECKPOINT] = "checkpoints",
	[EVENT_OVERSIZE_VALUE] = "values larger than the journal",
	[EVENT_DELETION] = "deletions",
	[EVENT_FAILED_WRITE] = "failed writes",
	[EVENT_FAILED_SYNC] = "failed syncs",
};

static int event_count(enum medium medium)
{
	return medium == MEDIUM_FILE ? EVENT_COUNT : EVENT_CHECKPOINT;
}

bool tally_complete(const struct tally *tally, enum medium medium)
{
	for (int event = 0; event < event_count(medium); event++) {
		if (!tally->counts[event])
			return false;
	}
	return true;
}

void tally_report(const struct tally tallies[MEDIUM_COUNT])
{
	printf("%-32s", "");
	for (int medium = 0; medium < MEDIUM_COUNT; medium++) {
		if (tallies[medium].counts[EVENT_IMAGE])
			printf("%10s", medium_names[medium]);
	}
	for (int event = 0; event < EVENT_COUNT; event++) {
		printf("\n%-32s", event_names[event]);
		for (int medium = 0; medium < MEDIUM_COUNT; medium++) {
			const uint64_t *counts = tallies[medium].counts;

			if (!counts[EVENT_IMAGE])
				continue;
			if (event < event_count(medium))
				printf("%10" PRIu64, counts[event]);
			else
				printf("%10s", "-");
		}
	}
	putchar('\n');
}
