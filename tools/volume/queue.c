// SPDX-License-Identifier: BSD-3-Clause
/*
 * Many threads on one connection. Requests wait in line, and the thread at its
 * head serves its own with those behind it, so that they share their syncs.
 */
#include <signal.h>

#include "internal.h"

#define RETRY_NS (50 * NS_PER_MS)

/* After these, what the store holds is unknown until it has been read again. */
static bool breaks_link(int rc)
{
	return rc == -ECONNRESET || rc == -ETIMEDOUT || rc == -ESTALE || rc == -EIO ||
	       rc == -EPROTO || rc == -EOWNERDEAD || rc == -ETIME || rc == -ENOMEM;
}

static int batch_job(struct volume *volume, void *batch)
{
	int rc = batch_run(volume, batch);

	if (rc != -ENOSPC || !volume->settings.history_ns)
		return rc;
	rc = history_reclaim(volume, false);
	return rc > 0 ? batch_run(volume, batch) : rc ?: -ENOSPC;
}

static int try_once(struct volume *volume, int (*job)(struct volume *, void *), void *arg)
{
	int rc;

	if (volume->fenced)
		return lease_lost(volume);
	rc = volume->linked ? 0 : volume_relink(volume);
	volume->linked = !rc;
	/* A writer that has been paused learns here whether it still is one. */
	rc = rc ?: lease_keep(volume) ?: job(volume, arg);
	volume->pending.count = 0;
	if (breaks_link(rc))
		volume->linked = false;
	return rc;
}

/* A request may be repeated, since its client does not know of it yet and no one else writes. */
static int persevere(struct volume *volume, int (*job)(struct volume *, void *), void *arg,
		     bool hasty)
{
	const struct volume_service *service = &volume->service;

	for (;;) {
		int rc = try_once(volume, job, arg);

		if (volume->linked)
			volume->lost_ns = 0;
		if (volume->linked || volume->fenced || !service->pause)
			return rc;
		if (!volume->lost_ns) {
			volume->lost_ns = now_ns();
			service->log(volume->error);
		}
		if (hasty || now_ns() - volume->lost_ns >= service->patience_ns ||
		    !service->pause(RETRY_NS))
			return -EIO;
	}
}

static void report(struct volume *volume, int rc)
{
	if (rc && volume->service.log)
		volume->service.log(volume->error);
}

/* Takes what can go together, up to the first request that cannot. Jobs are passed over. */
static void batch_gather(struct volume *volume, struct batch *batch)
{
	struct request *request;

	batch->count = 0;
	pthread_mutex_lock(&volume->lock);
	TAILQ_FOREACH(request, &volume->queue, link) {
		if (request->kind == REQUEST_JOB)
			continue;
		if (!batch_admits(batch, request))
			break;
		batch->requests[batch->count++] = request;
	}
	pthread_mutex_unlock(&volume->lock);
}

/* Wakes the requests' threads. If the head is among them, the next in line takes over. */
static void batch_end(struct volume *volume, const struct batch *batch)
{
	struct request *head, *next;

	pthread_mutex_lock(&volume->lock);
	head = TAILQ_FIRST(&volume->queue);
	for (size_t i = 0; i < batch->count; i++)
		TAILQ_REMOVE(&volume->queue, batch->requests[i], link);
	next = TAILQ_FIRST(&volume->queue);
	pthread_mutex_unlock(&volume->lock);

	if (next && next != head)
		sem_post(&next->wake);
	for (size_t i = 0; i < batch->count; i++) {
		batch->requests[i]->done = true;
		sem_post(&batch->requests[i]->wake);
	}
}

static void batch_serve(struct volume *volume, struct batch *batch)
{
	int rc = persevere(volume, batch_job, batch, false);
	/* One request's failure must not be its neighbours'. */
	bool singly = rc && batch->count > 1 && volume->linked;
	struct batch one;

	for (size_t i = 0; i < batch->count; i++) {
		one.requests[0] = batch->requests[i];
		one.count = 1;
		if (singly)
			rc = persevere(volume, batch_job, &one, false);
		batch->requests[i]->rc = rc;
		report(volume, rc);
	}
}

int queue_yield(struct volume *volume)
{
	struct batch batch;
	int rc;

	batch_gather(volume, &batch);
	rc = batch_run(volume, &batch);
	if (!rc)
		batch_end(volume, &batch);
	return rc;
}

static void lead(struct volume *volume, struct request *request)
{
	struct batch batch;

	if (request->kind == REQUEST_JOB) {
		request->rc = request->offline ? request->job(volume, request->arg)
					       : persevere(volume, request->job, request->arg,
							   request->hasty);
		/* Nor does it repeat, every second, that the daemon has gone. */
		if (!request->hasty || volume->linked)
			report(volume, request->rc);
		batch.requests[0] = request;
		batch.count = 1;
	} else {
		batch_gather(volume, &batch);
		batch_serve(volume, &batch);
	}
	batch_end(volume, &batch);
}

int request_run(struct volume *volume, struct request *request)
{
	bool first;

	sem_init(&request->wake, 0, 0);
	pthread_mutex_lock(&volume->lock);
	first = TAILQ_EMPTY(&volume->queue);
	TAILQ_INSERT_TAIL(&volume->queue, request, link);
	pthread_mutex_unlock(&volume->lock);

	while (!first && sem_wait(&request->wake))
		;
	if (!request->done)
		lead(volume, request);
	sem_destroy(&request->wake);
	return request->rc;
}

static void *keep(void *arg)
{
	struct volume *volume = arg;
	struct timespec until;
	int rc;

	do {
		uint64_t next_ns;

		rc = request_run(volume, &(struct request){ REQUEST_JOB, .job = volume_tend,
							    .hasty = true });
		next_ns = clock_ns(CLOCK_MONOTONIC) + BEAT_NS;
		until = (struct timespec){ (time_t)(next_ns / NS_PER_S),
					   (long)(next_ns % NS_PER_S) };
	} while (rc != -ECANCELED && sem_clockwait(&volume->stop, CLOCK_MONOTONIC, &until));
	return NULL;
}

int volume_serve(struct volume *volume, struct pmkv_conn *conn,
		 const struct volume_service *service)
{
	sigset_t all, before;
	int rc;

	volume->conn = conn;
	volume->service = *service;
	rc = volume_relink(volume);
	if (rc)
		return rc;
	volume->linked = true;

	/* Signals are for the program's own threads. */
	sigfillset(&all);
	sigdelset(&all, SIGBUS);
	sigdelset(&all, SIGSEGV);
	sem_init(&volume->stop, 0, 0);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	rc = -pthread_create(&volume->keeper, NULL, keep, volume);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	volume->has_keeper = !rc;
	return rc ? fail(volume, rc, "cannot start a thread: %s", strerror(-rc)) : 0;
}

void keeper_stop(struct volume *volume)
{
	if (!volume->has_keeper)
		return;
	sem_post(&volume->stop);
	pthread_join(volume->keeper, NULL);
	sem_destroy(&volume->stop);
	volume->has_keeper = false;
}
