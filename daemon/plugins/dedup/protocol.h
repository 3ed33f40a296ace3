/* SPDX-License-Identifier: BSD-3-Clause */
/* What the dedup plugin and its client say to each other. */
#ifndef DEDUP_PROTOCOL_H
#define DEDUP_PROTOCOL_H

#include <pmkv/dedup.h>
#include <stdbool.h>

#define REQUEST_TAG "dedup\0" /* and its own zero: seven bytes */
#define REPLY_TAG   "deduped"

#define WRITE_MAX  15U /* blocks; as many as a request holds */
#define READ_MAX   256U
#define ROOT_BYTES 3584U /* of a new store's value */

enum verb {
	VERB_READ = 1,
	VERB_EXTENTS = 2,
	VERB_INFO = 3,
	/* These change the store. */
	VERB_WRITE = 4,
	VERB_TRIM = 5,
	VERB_CLAIM = 6,
};

/* A write's blocks follow it. */
struct request {
	char tag[7];
	uint8_t verb;
	uint64_t writer;
	uint64_t address;
	uint64_t count;
};

/* The last response. Before it come a read's blocks, with holes empty, or arrays of runs. */
struct reply {
	char tag[8];
	uint64_t done; /* blocks of the range; a trim and a list of extents may stop early */
	uint64_t mapped;
	uint64_t stored;
	uint64_t used_bytes;
};

struct run {
	uint64_t address;
	uint64_t count;
};

/* A range may end with the last address, and not wrap round. */
static inline bool range_valid(uint64_t address, uint64_t count)
{
	return !count || count - 1 <= UINT64_MAX - address;
}

#endif
