// SPDX-License-Identifier: BSD-3-Clause
/* Slow work on the catalog. A job has a thread to itself, or runs at once in an embedded shard. */
#include <stdlib.h>
#include <sys/random.h>

#include "shard/internal.h"

static int job_create(struct job *job)
{
	struct store_format_opts opts = { .expected_count = job->expected_count };
	int rc;

	if (getentropy(&opts.seed, sizeof(opts.seed)))
		return failure(&job->err, -errno, "cannot choose the pool's seed: %m");
	rc = quota_claim(job);
	if (rc)
		return rc;
	rc = catalog_create(job->shard->catalog, job->pool->name, job->size, store_format, &opts,
			    &job->media, &job->err);
	quota_release(job);
	return rc;
}

static void job_unload(struct job *job)
{
	pool_unload(job->media, job->store);
	job->media = NULL;
	job->store = NULL;
}

/* Loads a pool, or creates it. One that has failed is unloaded first. */
void job_load(struct job *job)
{
	job_unload(job);
	if (job->create)
		job->rc = job_create(job);
	if (!job->create || (job->rc == -EEXIST && !job->exclusive))
		job->rc =
			catalog_load(job->shard->catalog, job->pool->name, &job->media, &job->err);
	if (job->rc)
		return;

	job->rc = await_stray_host(job) ?: store_open(job->media, &job->store, &job->err);
	if (job->rc) {
		error_set(&job->err, "pool \"%s\": %s", job->pool->name, job->err.text);
		job_unload(job);
	}
}

void job_delete(struct job *job)
{
	job_unload(job);
	job->rc = catalog_delete(job->shard->catalog, job->pool->name, &job->err);
}

void job_extend(struct job *job)
{
	struct media *media = job->pool->media;

	/* A crash during an earlier growth can leave it large enough already. */
	if (media->size >= job->size)
		return;
	job->rc = quota_claim(job);
	if (job->rc)
		return;
	job->rc = media->ops->extend(media, job->size, &job->err);
	quota_release(job);
}

void job_list(struct job *job)
{
	job->rc = catalog_list(job->shard->catalog, &job->entries, &job->entry_count, &job->err);
}

static void *job_thread(void *arg)
{
	struct job *job = arg;

	job->run(job);
	/* Release: the shard that sees this sees the results. It joins before it frees. */
	atomic_store_explicit(&job->done, true, memory_order_release);
	pv_cq_wake(job->shard->cq);
	return NULL;
}

static int thread_start(struct job *job)
{
	pthread_attr_t attr;
	int rc = pthread_attr_init(&attr);

	if (rc)
		return rc;
	/* It, and the medium's threads after it, would otherwise share the shard's one core. */
	if (CPU_COUNT(&job->shard->job_cpus))
		pthread_attr_setaffinity_np(&attr, sizeof(cpu_set_t), &job->shard->job_cpus);
	rc = pthread_create(&job->thread, &attr, job_thread, job);
	pthread_attr_destroy(&attr);
	return rc;
}

static void job_free(struct job *job)
{
	if (job->pool)
		job->pool->users--;
	access_put(job->access);
	free(job->entries);
	free(job);
}

static void job_return_pool(struct shard *shard, struct job *job)
{
	struct pool *pool = job->pool;

	pool->job = NULL;
	if (!job->owns_store)
		return;
	if (!job->store) {
		pool_remove(pool);
		job->pool = NULL;
		return;
	}
	pool->media = job->media;
	pool->store = job->store;
	replica_load(pool);
	shard_log(shard, LOG_DEBUG, "pool \"%s\" is loaded", pool->name);
	/* An embedded open may be for one get, so it rebuilds only when it must. */
	pool_set_working(shard, pool, !shard->opts.embedded);
}

/* Back on the shard's thread. */
static void job_reap(struct shard *shard, struct job *job)
{
	if (job->pool)
		job_return_pool(shard, job);
	if (job->rc == -EUCLEAN || job->rc == -EIO)
		shard_log(shard, LOG_ERR, "%s", job->err.text);

	job->reaped = true;
	shard->progress = true;
	if (!job->session)
		job_free(job);
}

void jobs_reap(struct shard *shard, bool wait)
{
	struct job *job, *next;

	LIST_FOREACH_SAFE(job, &shard->jobs, link, next) {
		if (!wait && !atomic_load_explicit(&job->done, memory_order_acquire))
			continue;
		if (job->threaded)
			pthread_join(job->thread, NULL);
		LIST_REMOVE(job, link);
		job_reap(shard, job);
	}
}

static void job_take_pool(struct job *job)
{
	struct pool *pool = job->pool;

	pool->job = job;
	pool->users++;
	if (!job->owns_store)
		return;
	job->media = pool->media;
	job->store = pool->store;
	pool->media = NULL;
	pool->store = NULL;
	pool->failed = false;
	pool->recovered = false;
	pool_set_working(job->shard, pool, false);
}

/* @session, if there is one, will ask for the result. */
static int job_launch(struct shard *shard, struct session *session, const struct job *plan)
{
	struct job *job = malloc(sizeof(*job));

	if (!job)
		return -ENOMEM;
	memcpy(job, plan, sizeof(*job));
	job->shard = shard;
	job->session = session;
	if (session) {
		session->job = job;
		job->access = access_get(shard->access);
		job->principal = session->principal;
	}
	if (job->pool)
		job_take_pool(job);
	LIST_INSERT_HEAD(&shard->jobs, job, link);

	/* With no thread to be had, a stall is better than a refusal. */
	job->threaded = !shard->opts.embedded && !thread_start(job);
	if (!job->threaded) {
		job->run(job);
		atomic_store(&job->done, true);
	}
	shard->progress = true;
	return 0;
}

/* Returns -EAGAIN: the handler is called again, and then asks job_result(). */
int job_start(struct call *call, const struct job *plan)
{
	if (!job_launch(call->shard, call->session, plan))
		return -EAGAIN;
	if (plan->pool && !plan->pool->store)
		pool_remove(plan->pool);
	return failure(&call->shard->err, -ENOMEM, "out of memory");
}

static void unmap(struct job *job)
{
	shared_free(&job->file);
}

/* If its client has died, this frees every page. */
void job_unmap(struct shard *shard, struct shared *file)
{
	if (file->addr && job_launch(shard, NULL, &(struct job){ .run = unmap, .file = *file }))
		shared_free(file);
	file->addr = NULL;
}

/* Unloads a pool that no one has open, for the memory and descriptors that it holds. */
static bool evict(struct call *call)
{
	struct pool *pool;

	LIST_FOREACH(pool, &call->shard->pools, link) {
		struct job plan = { .run = job_unload, .pool = pool, .owns_store = true };

		if (!pool->users && !pool->host && !pool->touched && !pool->gates)
			return job_start(call, &plan) == -EAGAIN;
	}
	return false;
}

/*
 * 0 once the session's job has succeeded. On a failure the job has been finished.
 * After -EAGAIN there may be no job any more, and the handler then starts afresh.
 */
int job_result(struct call *call)
{
	const struct job *job = call->session->job;
	bool evicted = job->run == job_unload;
	int rc;

	if (!job->reaped) {
		call->session->slow = true;
		return -EAGAIN;
	}
	rc = job->rc == -EAGAIN ? -ENOMEM : job->rc;
	if (!rc && !evicted)
		return 0;

	call->shard->err = job->err;
	call->shard->progress = true;
	job_finish(call->session);
	if (evicted || ((rc == -ENOMEM || rc == -EMFILE || rc == -ENFILE) && evict(call)))
		return -EAGAIN;
	return rc;
}

/* The session has had its job's result, or no longer wants it. */
void job_finish(struct session *session)
{
	struct job *job = session->job;

	session->job = NULL;
	job->session = NULL;
	if (job->reaped)
		job_free(job);
}
