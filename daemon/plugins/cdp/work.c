// SPDX-License-Identifier: BSD-3-Clause
/*
 * A step finds what is due from the index alone, so a crash may stop it anywhere.
 * It reads only quanta and summaries, which never change, and so runs beside requests.
 */
#include "work.h"

#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <time.h>

#define ASKS_MAX 2U /* unmet, before a request helps; this bounds the memory in arrears */

struct job {
	TAILQ_ENTRY(job) link;
	unsigned asks; /* since it was last found done */
	bool asked;    /* since its step began */
	size_t key_len;
	char key[];
};

/* Steps */

static int free_range(struct index *index, uint64_t first, uint64_t last)
{
	struct pmkv_allocation found;
	int rc;

	while (!(rc = index_allocation(index, first, last, &found))) {
		/* Even if a host that has died moved it. */
		flush(index, &index->root->base, sizeof(index->root->base));
		rc = index->call->ops->deallocate(index->call, index->value, found.id);
		if (rc)
			return rc;
	}
	return rc == -ENOENT ? 0 : rc;
}

static int free_before_base(struct index *index)
{
	uint64_t base = index->base;

	if (base < index->quantum)
		return 0;
	return free_range(index, ID_QUANTUM(0), ID_QUANTUM(base / index->quantum - 1))
		       ?: free_range(index, ID_RESTORE(0), ID_RESTORE(base))
		       ?: free_range(index, ID_SUMMARY(base - 1), ID_SUMMARY(0));
}

/* A large map skips quanta, so that summaries take no more room and time than records do. */
static uint64_t next_summary(const struct index *index, const struct summary *summary)
{
	uint64_t records = summary_bytes(summary) / sizeof(struct record) + 1;

	return roundup(summary->position + records, index->quantum);
}

static int summarise(struct index *index, uint64_t position)
{
	struct record last;

	return log_record(index, position - 1, &last)
		       ?: summary_make(index, position, ID_SUMMARY(position),
				       (struct summary){ position, last.time_ns, 0, 0 });
}

/* A host that has died may have left it visible and not durable. */
static void make_sure(const struct index *index, const struct summary *summary)
{
	flush(index, summary, sizeof(*summary));
	fence(index);
}

/* Finds a restore that has no map of its own, and would miss its source were the base at @base. */
static int find_dependant(struct index *stale, uint64_t base, struct restore *restore)
{
	struct index index;
	int rc;

	/* It may be in the root's ring, which only requests can trust. */
	index_lock(stale);
	rc = index_open(&index, stale->call, stale->value);
	restore->earlier = index.state.restored;
	while (!rc &&
	       restore->earlier > (stale->state.flags & PMKV_CDP_ARCHIVE ? index.base : base)) {
		const struct summary *summary;

		rc = log_restore(&index, restore->earlier, restore);
		if (rc || restore->source >= base)
			continue;
		rc = summary_restored(&index, restore->position, &summary);
		if (!rc)
			make_sure(&index, summary);
	}
	index_close(&index);
	index_unlock(stale);
	return rc == -ENOENT ? 1 : rc;
}

/* Moves the base to the next summary, if that has aged out. Returns 1 if it did anything. */
static int drop(struct index *index, const struct tier *tier, const void *key, size_t key_len)
{
	bool archived = index->state.flags & PMKV_CDP_ARCHIVE;
	const struct summary *base, *next;
	struct restore restore = { 0 };
	uint64_t position;
	int rc = summary_before(index, index->base, &base);

	if (rc)
		return rc;
	position = next_summary(index, base);
	if (position > MIN(index->state.released, index->state.spilled) || (archived && !tier))
		return 0;
	rc = summary_before(index, position, &next);
	if (!rc && next->position != position)
		return summarise(index, position) ?: 1;
	rc = rc ?: find_dependant(index, position, &restore);
	if (rc == 1)
		return summary_make(index, restore.source, ID_RESTORE(restore.position),
				    (struct summary){ restore.position, restore.time_ns, 0, 0 })
			       ?: 1;
	/* The tier must not get records that a crash could still take back. */
	if (!rc && archived)
		rc = index->call->ops->commit(index->call)
			     ?: tier_copy(tier, index, key, key_len, base, position);
	if (rc)
		return rc;
	make_sure(index, next);
	index_move_base(index, position);
	return free_before_base(index) ?: 1;
}

static int extend(struct index *index)
{
	const struct summary *latest;
	int rc = summary_before(index, index->state.spilled, &latest);

	if (rc || next_summary(index, latest) > index->state.spilled)
		return rc;
	return summarise(index, next_summary(index, latest)) ?: 1;
}

/* With stepping locked. Without a @tier, it leaves what needs one. Returns 1 if it did anything. */
static int step(struct worker *worker, struct pmkv_call *call, struct pmkv_value *value,
		const void *key, size_t key_len, const struct tier *tier)
{
	struct index index;
	int rc;

	pthread_mutex_lock(&worker->guard);
	rc = index_open(&index, call, value);
	pthread_mutex_unlock(&worker->guard);
	index.guard = &worker->guard;

	/* Summaries come first, so that a tier that fails does not slow queries. */
	rc = rc ?: free_before_base(&index) ?: extend(&index);
	if (!rc || rc == -ENOSPC)
		rc = drop(&index, tier, key, key_len) ?: rc;
	index_close(&index);
	return rc;
}

int worker_help(struct worker *worker, struct pmkv_call *call, uint64_t steps, bool with_tier)
{
	uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + NS_PER_S;
	uint64_t wait_ns = clock_ns(CLOCK_REALTIME) + NS_PER_S;
	struct timespec wait = { (time_t)(wait_ns / NS_PER_S), (long)(wait_ns % NS_PER_S) };
	int rc = 1;

	/* The thread may be waiting for a slow tier, and this call has a time limit. */
	if (pthread_mutex_timedlock(&worker->stepping, &wait))
		return 1;
	while (rc == 1 && steps--) {
		rc = step(worker, call, &call->value, call->key, call->key_len,
			  with_tier ? &worker->tier : NULL);
		if (clock_ns(CLOCK_MONOTONIC) > deadline_ns)
			break;
	}
	pthread_mutex_unlock(&worker->stepping);
	return rc;
}

/* The thread */

/* The key is let go after each step, so that a client can erase it. */
static int job_step(struct worker *worker, const struct job *job)
{
	struct pmkv_value value = { .size = sizeof(value) };
	struct pmkv_call *call = worker->call;
	int rc = call->ops->open(call, job->key, job->key_len, PMKV_KEEP, 0, &value);

	if (!rc) {
		pthread_mutex_lock(&worker->stepping);
		rc = step(worker, call, &value, job->key, job->key_len, &worker->tier);
		pthread_mutex_unlock(&worker->stepping);
		call->ops->unlock(call, &value);
	}
	/* The key may have been erased or replaced, and the tier logs its own failures. */
	if (rc < 0 && rc != -ENOENT && rc != -EMEDIUMTYPE && rc != -EIO)
		call->ops->log(call, LOG_WARNING, "cdp: cannot summarise or age an index: %s",
			       strerror(-rc));
	return rc;
}

static void *thread_main(void *arg)
{
	struct worker *worker = arg;

	pthread_mutex_lock(&worker->queueing);
	while (!worker->stopping) {
		struct job *job = TAILQ_FIRST(&worker->jobs);
		int rc;

		if (!job) {
			pthread_cond_wait(&worker->wanted, &worker->queueing);
			continue;
		}
		job->asked = false;
		pthread_mutex_unlock(&worker->queueing);
		rc = job_step(worker, job);
		pthread_mutex_lock(&worker->queueing);

		/* After a failure, the next quantum or pmkv_cdp_age() asks again. */
		TAILQ_REMOVE(&worker->jobs, job, link);
		if (rc == 1 || job->asked)
			TAILQ_INSERT_TAIL(&worker->jobs, job, link);
		else
			free(job);
	}
	pthread_mutex_unlock(&worker->queueing);
	return NULL;
}

/* If there can be no thread, requests do all the work. */
static void thread_start(struct worker *worker, struct pmkv_call *call)
{
	if (call->ops->begin(call, &worker->call) ||
	    !pthread_create(&worker->thread, NULL, thread_main, worker))
		return;
	call->ops->end(worker->call);
	worker->call = NULL;
}

static struct job *job_for(struct worker *worker, const void *key, size_t key_len)
{
	struct job *job;

	for (job = TAILQ_FIRST(&worker->jobs); job; job = TAILQ_NEXT(job, link)) {
		if (job->key_len == key_len && !memcmp(job->key, key, key_len))
			return job;
	}
	job = calloc(1, sizeof(*job) + key_len);
	if (job) {
		job->key_len = key_len;
		memcpy(job->key, key, key_len);
		TAILQ_INSERT_TAIL(&worker->jobs, job, link);
	}
	return job;
}

void worker_ask(struct worker *worker, struct pmkv_call *call)
{
	bool behind = true;
	struct job *job;

	if (!worker->call)
		thread_start(worker, call);
	pthread_mutex_lock(&worker->queueing);
	job = job_for(worker, call->key, call->key_len);
	if (job) {
		behind = job->asks == ASKS_MAX;
		job->asks = behind ? 0 : job->asks + 1;
		job->asked = true;
	}
	pthread_mutex_unlock(&worker->queueing);
	pthread_cond_signal(&worker->wanted);
	/* The request has succeeded whatever comes of this. */
	if (behind)
		worker_help(worker, call, UINT64_MAX, false);
}

int worker_create(struct pmkv_call *call, struct worker **out)
{
	struct tier tier = { 0 };
	int rc = tier_configure(&tier, call);

	if (rc)
		return rc;
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct worker){
		.stepping = PTHREAD_MUTEX_INITIALIZER,
		.guard = PTHREAD_MUTEX_INITIALIZER,
		.queueing = PTHREAD_MUTEX_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
		.jobs = TAILQ_HEAD_INITIALIZER((*out)->jobs),
		.tier = tier,
	};
	return 0;
}

void worker_destroy(struct worker *worker)
{
	if (worker->call) {
		pthread_mutex_lock(&worker->queueing);
		worker->stopping = true;
		pthread_mutex_unlock(&worker->queueing);
		pthread_cond_signal(&worker->wanted);
		pthread_join(worker->thread, NULL);
		worker->call->ops->end(worker->call);
	}
	for (struct job *job = TAILQ_FIRST(&worker->jobs), *next; job; job = next) {
		next = TAILQ_NEXT(job, link);
		free(job);
	}
	free(worker);
}
