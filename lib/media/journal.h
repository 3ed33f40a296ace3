/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A redo journal: a ring of batches in a prewritten file beside an image.
 * One thread may append while another checkpoints.
 */
#ifndef MEDIA_JOURNAL_H
#define MEDIA_JOURNAL_H

#include "media/image.h"

struct journal {
	struct image *image;
	int fd;
	/* Copies from the image's state, which a checkpoint may be changing. */
	uint64_t ring_bytes;
	uint64_t salt;
};

/* The ring's size for a new pool; @wanted may be 0. */
uint64_t journal_ring_bytes(uint64_t pool_bytes, uint64_t wanted);

/* Opens an inactive journal, and makes its file afresh if that is missing or cut short. */
int journal_open(struct journal *journal, struct image *image, struct error *err);
void journal_close(struct journal *journal);

/* Comes before the first batch, whose sequence is 0. It writes to the image. */
int journal_activate(struct journal *journal, struct error *err);

/* Makes durable the @len bytes of records after @batch, whose buffer holds batch_span(@len). */
int journal_append(const struct journal *journal, uint64_t sequence, struct batch *batch,
		   size_t len, struct error *err);

/* Moves whole blocks between the ring, at any sequence, and a buffer that is aligned to one. */
int journal_read(const struct journal *journal, void *buf, size_t len, uint64_t sequence);
int journal_write(const struct journal *journal, const void *buf, size_t len, uint64_t sequence);

/* Whether the @room bytes at @batch start with the whole batch for @sequence. */
bool journal_holds(const struct journal *journal, uint64_t sequence, const struct batch *batch,
		   size_t room);

/* Opens the file of an active journal, and checks that it is the image's. It writes nothing. */
int journal_open_active(struct journal *journal, struct image *image, struct error *err);

/* checkpoint.c */

/*
 * Carries the batches before @head to the image, which frees their space. The
 * @last one leaves the journal inactive. For @mapped, see struct replay.
 */
int journal_checkpoint(struct journal *journal, uint64_t head, bool last, uint8_t *mapped,
		       struct error *err);

/* Leaves an image whole and durable, and its journal inactive. On damage it writes nothing. */
int journal_recover(struct image *image, struct error *err);

#endif
