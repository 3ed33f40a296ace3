// SPDX-License-Identifier: BSD-3-Clause
#include "media/writer.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/*
 * A checkpoint starts when half the ring is in use, and a batch takes at most a
 * quarter: so a batch that must wait for room always has a checkpoint to wait for.
 */
#define BATCH_MAX_BYTES	   MIB
#define BATCH_RING_DIVISOR 4

static void wake_owner(const struct writer *writer)
{
	if (writer->opts.wake)
		writer->opts.wake(writer->opts.wake_arg);
}

void writer_fail(struct writer *writer, const struct error *why)
{
	pthread_mutex_lock(&writer->lock);
	if (!writer->failed) {
		writer->failure = *why;
		writer->failed = true;
	}
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	wake_owner(writer);
}

static bool checkpoint_is_due(const struct writer *writer)
{
	return writer->head - writer->tail >= writer->journal.ring_bytes / 2;
}

static void checkpoint(struct writer *writer, uint64_t head, bool last)
{
	struct error err;

	pthread_mutex_lock(&writer->image_lock);
	if (!writer->failed &&
	    journal_checkpoint(&writer->journal, head, last, writer->mapped, &err))
		writer_fail(writer, &err);
	pthread_mutex_unlock(&writer->image_lock);

	pthread_mutex_lock(&writer->lock);
	if (!writer->failed)
		writer->tail = head;
	writer->checkpoints++;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
}

/* Left until the first batch, so that an open that only reads writes nothing. */
static void activate(struct writer *writer)
{
	struct error err;

	pthread_mutex_lock(&writer->image_lock);
	if (!writer->failed && journal_activate(&writer->journal, &err))
		writer_fail(writer, &err);
	pthread_mutex_unlock(&writer->image_lock);
}

static void await_room(struct writer *writer, uint64_t span)
{
	pthread_mutex_lock(&writer->lock);
	while (!writer->failed && writer->head + span - writer->tail > writer->journal.ring_bytes)
		pthread_cond_wait(&writer->changed, &writer->lock);
	pthread_mutex_unlock(&writer->lock);
}

/* Commits, with one sync, whatever has been published since the last batch. */
static bool append_batch(struct writer *writer)
{
	size_t len = stream_read(&writer->stream, writer->batch + 1);
	struct error err;

	if (!len)
		return false;
	if (!writer->head)
		activate(writer);
	await_room(writer, batch_span(len));
	if (writer->failed)
		return false;
	if (journal_append(&writer->journal, writer->head, writer->batch, len, &err)) {
		writer_fail(writer, &err);
		return false;
	}

	pthread_mutex_lock(&writer->lock);
	/* Another thread's failure may have been reported for these tickets meanwhile. */
	if (!writer->failed)
		stream_retire(&writer->stream, len);
	writer->head += batch_span(len);
	writer->syncs++;
	if (checkpoint_is_due(writer))
		pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	wake_owner(writer);
	return true;
}

void writer_push(struct writer *writer)
{
	if (!stream_publish(&writer->stream))
		return;
	if (!writer->opts.embedded) {
		sem_post(&writer->work);
		return;
	}
	/*
	 * One batch takes all that is recorded. That matters: a checkpoint frees
	 * private pages, which a record still waiting would later change from below.
	 */
	if (append_batch(writer) && checkpoint_is_due(writer))
		checkpoint(writer, writer->head, false);
}

/* A thread inherits its creator's core, which may be a busy shard's. */
static void settle_thread(const char *name)
{
	cpu_set_t cores;

	pthread_setname_np(pthread_self(), name);
	if (!sched_getaffinity(getpid(), sizeof(cores), &cores))
		sched_setaffinity(0, sizeof(cores), &cores);
}

static void *run_appender(void *arg)
{
	struct writer *writer = arg;
	bool last = false;

	settle_thread("pmkv-journal");
	while (!last) {
		sem_wait(&writer->work);
		do {
			while (!sem_trywait(&writer->work))
				continue;
			last = writer->stopping;
		} while (append_batch(writer));
	}
	return NULL;
}

static void *run_checkpointer(void *arg)
{
	struct writer *writer = arg;

	settle_thread("pmkv-checkpoint");
	pthread_mutex_lock(&writer->lock);
	while (!writer->drained && !writer->failed) {
		uint64_t head = writer->head;

		if (!checkpoint_is_due(writer)) {
			pthread_cond_wait(&writer->changed, &writer->lock);
			continue;
		}
		pthread_mutex_unlock(&writer->lock);
		checkpoint(writer, head, false);
		pthread_mutex_lock(&writer->lock);
	}
	pthread_mutex_unlock(&writer->lock);
	return NULL;
}

static void stop_appender(struct writer *writer)
{
	writer->stopping = true;
	sem_post(&writer->work);
	pthread_join(writer->appender, NULL);
}

static void stop_checkpointer(struct writer *writer)
{
	pthread_mutex_lock(&writer->lock);
	writer->drained = true;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	pthread_join(writer->checkpointer, NULL);
}

static int start_threads(struct writer *writer)
{
	sigset_t all;
	sigset_t old;
	int rc;

	/* Signals are for the program's own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	rc = pthread_create(&writer->appender, NULL, run_appender, writer);
	if (!rc) {
		rc = pthread_create(&writer->checkpointer, NULL, run_checkpointer, writer);
		if (rc)
			stop_appender(writer);
	}
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return -rc;
}

static int start(struct writer *writer)
{
	uint64_t span = MIN(BATCH_MAX_BYTES, writer->journal.ring_bytes / BATCH_RING_DIVISOR);

	span -= span % DISK_BLOCK_BYTES;
	writer->batch = aligned_alloc(DISK_BLOCK_BYTES, span);
	if (!writer->batch || stream_init(&writer->stream, span - sizeof(struct batch)))
		return -ENOMEM;
	return writer->opts.embedded ? 0 : start_threads(writer);
}

static void release(struct writer *writer)
{
	stream_free(&writer->stream);
	free(writer->batch);
	journal_close(&writer->journal);
	sem_destroy(&writer->work);
	pthread_cond_destroy(&writer->changed);
	pthread_mutex_destroy(&writer->lock);
	pthread_mutex_destroy(&writer->image_lock);
}

int writer_open(struct writer *writer, struct image *image, const struct catalog_opts *opts,
		uint8_t *mapped, struct error *err)
{
	int rc;

	*writer = (struct writer){ .opts = *opts };
	writer->mapped = mapped;
	pthread_mutex_init(&writer->image_lock, NULL);
	pthread_mutex_init(&writer->lock, NULL);
	pthread_cond_init(&writer->changed, NULL);
	sem_init(&writer->work, 0, 0);

	rc = journal_open(&writer->journal, image, err);
	if (!rc) {
		rc = start(writer);
		if (rc)
			rc = image_failure(image, rc, "start its journal", err);
	}
	if (rc)
		release(writer);
	return rc;
}

void writer_close(struct writer *writer)
{
	if (!writer->opts.embedded) {
		stop_appender(writer);
		stop_checkpointer(writer);
	}
	writer->mapped = NULL; /* about to be unmapped as a whole */
	if (writer->head)
		checkpoint(writer, writer->head, true);
	release(writer);
}
