/* SPDX-License-Identifier: BSD-3-Clause */
/* What the client library and the plugin say to each other. */
#ifndef CDP_REQUESTS_H
#define CDP_REQUESTS_H

#include <assert.h>

#include "map.h"

#define REQUEST_MAGIC "cdp"
#define REPLY_MAGIC   UINT64_C(0x796c706572706463)

#define PAGE_RUNS 131072U /* in one reply */

/* Each with its arguments, and its reply. Any change of meaning takes a new number. */
enum verb {
	VERB_CONFIGURE = 1, /* flags, keep_ns, keep_quanta, quantum_records, PMKV_EXCL */
	VERB_INFO,	    /* -> struct pmkv_cdp_info */
	VERB_UPDATE,	    /* struct request_write follows -> the time */
	VERB_QUERY,    /* time or position, block, count, 1 if the latter -> position, next, runs */
	VERB_RESTORE,  /* time -> the record's time */
	VERB_ACTIVITY, /* start, period, count -> struct pmkv_cdp_period for each */
	VERB_HOLD,     /* id, time, lease */
	VERB_AGE,
	VERB_RECLAIM, /* ticket or 0, address -> the ticket, the next page's address, runs */
	VERB_RELEASE, /* ticket */
	VERB_WORK,    /* at most so many steps -> whether there may be more */
	VERBS,
};

struct request {
	char magic[4];
	uint16_t verb;
	uint16_t clock; /* 1 if now_ns is just a clock's reading, which may be behind */
	uint64_t now_ns;
	uint64_t writer;
	uint64_t args[5];
};

struct request_write {
	uint64_t block;
	uint64_t count;
	uint64_t address;
};
static_assert(PMKV_CDP_REQUEST_BYTES(1) == sizeof(struct request) + sizeof(struct request_write),
	      "cdp requests changed");

/* The last response. Any data is the one before it. */
struct reply {
	uint64_t magic;
	uint64_t value;
	uint64_t next; /* 0 on the last page */
};

#endif
