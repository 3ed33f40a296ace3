/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moves a pool's records from its stream to its journal, and on to its image:
 * on two threads of its own, or, when embedded, in the caller.
 */
#ifndef MEDIA_WRITER_H
#define MEDIA_WRITER_H

#include <pthread.h>
#include <semaphore.h>

#include "media/catalog.h"
#include "media/journal.h"
#include "media/stream.h"

struct writer {
	struct stream stream;
	atomic_bool failed; /* for ever; set after failure is */
	struct error failure;

	struct catalog_opts opts;
	struct journal journal;
	struct batch *batch;
	uint8_t *mapped; /* for checkpoints, when embedded */

	/* Held from a write to the image until its sync, so that nobody else takes its error. */
	pthread_mutex_t image_lock;

	pthread_mutex_t lock; /* of what follows, and of setting failure */
	pthread_cond_t changed;
	uint64_t head; /* the sequence of the next batch */
	uint64_t tail;
	uint64_t syncs;
	uint64_t checkpoints;
	bool drained; /* no batch will follow */

	sem_t work;
	atomic_bool stopping;
	pthread_t appender;
	pthread_t checkpointer;
};

/* @mapped is the image's private mapping when embedded, and otherwise NULL. */
int writer_open(struct writer *writer, struct image *image, const struct catalog_opts *opts,
		uint8_t *mapped, struct error *err);

/* Writes what is published, and checkpoints it. */
void writer_close(struct writer *writer);

/* Publishes what is recorded, and has it written. */
void writer_push(struct writer *writer);

/* Nothing is written after this. The first failure is the one kept. */
void writer_fail(struct writer *writer, const struct error *why);

#endif
