/* SPDX-License-Identifier: BSD-3-Clause */
/* The background work, in steps: making summaries, and freeing what has aged out. */
#ifndef CDP_WORK_H
#define CDP_WORK_H

#include <sys/queue.h>

#include "tier.h"

struct job;

/* The plugin's state. Its locks are taken in this order. */
struct worker {
	pthread_mutex_t stepping; /* for a step, once its key is open */
	pthread_mutex_t guard;	  /* for a request, but for any steps that it takes */
	pthread_mutex_t queueing; /* for the rest of this */
	pthread_cond_t wanted;
	TAILQ_HEAD(, job) jobs;
	bool stopping;

	struct pmkv_call *call; /* the thread's, or NULL while there is none */
	pthread_t thread;
	struct tier tier;
};

int worker_create(struct pmkv_call *call, struct worker **out);
void worker_destroy(struct worker *worker);

/* Has the thread see to the call's key. If that is falling behind, the call helps. */
void worker_ask(struct worker *worker, struct pmkv_call *call);

/* Takes up to @steps for the call's key, for a second or so. Returns 1 if there may be more. */
int worker_help(struct worker *worker, struct pmkv_call *call, uint64_t steps, bool with_tier);

#endif
