/* SPDX-License-Identifier: BSD-3-Clause */
/* The slower tier, to which aged quanta are copied. */
#ifndef CDP_TIER_H
#define CDP_TIER_H

#include "index.h"

struct tier {
	const char *uri;	 /* "directory", a daemon's, or NULL if there is no tier */
	const char *pool;	 /* of that daemon */
	const char *credentials; /* for it: a file in the pool's folder, or NULL */
};

/* Reads the plugin's parameters. */
int tier_configure(struct tier *tier, struct pmkv_call *call);

/* Makes a durable copy of the history from a summary up to the position @end. It may be repeated.
 */
int tier_copy(const struct tier *tier, struct index *index, const void *key, size_t key_len,
	      const struct summary *summary, uint64_t end);

#endif
