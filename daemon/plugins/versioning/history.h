/* SPDX-License-Identifier: BSD-3-Clause */
/* One key's revisions, as they are stored. */
#ifndef VERSIONING_HISTORY_H
#define VERSIONING_HISTORY_H

#include <pmkv/plugin.h>
#include <stdbool.h>

#define KEEP_MAX 1000U

struct history {
	struct pmkv_call *call;
	uint64_t oldest; /* none before this is kept */
	uint64_t newest; /* 0 if there is none */
};

struct revision {
	uint64_t number;
	uint64_t time_ns;
	uint64_t sum;
	const uint8_t *data;
	size_t len;
};

/* Reads the history in the call's value, which may be empty or all zeros. */
int history_open(struct history *history, struct pmkv_call *call);

/* Makes the call's detached value the newest of the @keep that are kept. */
int history_add(struct history *history, uint64_t keep, struct revision *made);

/* -ENOENT if it is not kept. */
int history_find(const struct history *history, uint64_t number, struct revision *found);

bool revision_intact(const struct revision *revision);

#endif
