/* SPDX-License-Identifier: BSD-3-Clause */
/* The configuration's keys, as a tree of tables. */
#ifndef DAEMON_KEYS_H
#define DAEMON_KEYS_H

#include <sched.h>
#include <stdbool.h>

#define CORE_MAX  (CPU_SETSIZE - 1)
#define ITEMS_MAX 256 /* in one array or object, so also shards */

enum key_type {
	KEY_TEXT,   /* any string */
	KEY_NAME,   /* a path, URI or name: not empty, and without control characters */
	KEY_CHOICE, /* one of choices */
	KEY_BOOLEAN,
	KEY_CORES,   /* a core list */
	KEY_INTEGER, /* from 0 to max */
	KEY_NUMBER,  /* likewise, with fractions */
	KEY_ADDRESS, /* in memory: an integer, or a string that holds one */
	KEY_ARRAY,   /* of inner[0] */
	KEY_MAP,     /* from any name to inner[0] */
	KEY_OBJECT,  /* whose keys are inner[], up to one without a name */
};

struct key {
	const char *name;
	enum key_type type;
	bool required;
	int max;
	const char *const *choices; /* up to a NULL */
	const struct key *inner;
};

extern const struct key root_key;   /* of the configuration */
extern const struct key access_key; /* of the access file */

/* Keys that MCAS's own examples carry, though it gives them no meaning; up to a NULL. */
extern const char *const stray_keys[];

#endif
