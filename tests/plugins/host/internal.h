/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLUGINS_HOST_INTERNAL_H
#define PLUGINS_HOST_INTERNAL_H

#include <setjmp.h>

#include "alloc.h"
#include "host.h"
#include "media/catalog.h"
#include "store/raw.h"

enum count {
	COUNT_IMAGE,
	COUNT_RECOVERY_IMAGE,
	COUNT_DAEMON_DEATH,
	COUNT_HOST_DEATH,
	COUNT_RECOVERY_DEATH,
	COUNT_UNDONE,
	COUNT_DONE,
	COUNT_KINDS,
};

/* Bytes of its own. In a list of flushes, those that the pool had at `at`. */
struct bytes {
	uint8_t *data;
	size_t len;
	uint8_t *at;
};

/* A key that the call has open. It is free if key.data is NULL. */
struct lock {
	struct bytes key;
	struct bytes shared; /* what a reader was given, to show that it changes nothing */
	bool exclusive;
};

/* One machine: a pool on a simulated medium, its plugin, and what they may hold. */
struct host {
	struct pmkv_call call;
	bool on_file;
	uint64_t *counts;
	struct rng rng;
	struct rng crash_rng;
	const struct host *parent; /* whose crash made this one */
	const char *arrived; /* what that kept of the writes in flight; NULL if power stayed */
	unsigned depth;
	bool watched;
	bool recovering;
	bool host_died; /* since its last step */
	ARRAY_OF(void *) allowed;
	void *seen;

	struct sim_disk *disk;
	struct catalog *catalog;
	struct media *media;
	struct store *store;
	struct error err;

	size_t config;
	bool started;
	void *state;	/* the plugin's */
	jmp_buf *death; /* NULL where the host may not die */
	bool dirty;
	struct store_extent detached;
	ARRAY_OF(struct lock) locks; /* the first is the call's own */
	ARRAY_OF(struct bytes) flushes;
	ARRAY_OF(struct bytes) responses;
};

static inline struct host *host_of(struct pmkv_call *call)
{
	return container_of(call, struct host, call);
}

/* Repeats a store's call until it has been through its slices, and the rebuild has let it. */
#define completely(store, call)                                                          \
	({                                                                               \
		bool more = true;                                                        \
		int result;                                                              \
		while ((result = (call)) == -EINPROGRESS || (result == -EAGAIN && more)) \
			more = result == -EINPROGRESS || store_work(store);              \
		result;                                                                  \
	})

/* medium.c */

void medium_create(struct host *host);
/* Gives @image what a power cut leaves of @host's medium or, @alive, the daemon's death. */
void medium_crash(struct host *host, struct host *image, bool alive);
void medium_load(struct host *host);
void medium_commit(struct host *host);
void medium_destroy(struct host *host);

/* crashes.c */

/* A hook for the simulated media: checks an image of the host at @arg, or none. */
void crash_point(void *arg, uint64_t shape);
void run_round(bool on_file, uint64_t seed, uint64_t *counts);

/* call.c */

struct bytes bytes_copy(const void *data, size_t len);
void plugin_start(struct host *host);
void plugin_stop(struct host *host);

/* Now and then, ends the plugin here: its unfenced flushes and its locks go, its stores stay. */
void host_may_die(struct host *host);

/* Hands the medium the call's flushes, with the bytes that they had. */
void flushes_send(struct host *host);

/* callbacks.c */

extern const struct pmkv_callbacks callbacks;

void lock_drop(struct host *host, struct lock *lock);

/* search.c */

int search_keys(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		void *arg);
int search_references(struct pmkv_call *call, uint64_t since_ns, uint64_t until_ns,
		      struct pmkv_reference **vector, size_t *count);

#endif
