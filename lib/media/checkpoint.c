// SPDX-License-Identifier: BSD-3-Clause
/* Checkpoints, and recovery: a checkpoint that must first find where the journal ends. */
#include <stdlib.h>

#include "media/journal.h"
#include "media/replay.h"

/* A stretch of the ring, read back from the tail on. */
struct backlog {
	struct journal *journal;
	uint8_t *bytes;
	size_t len;
	size_t end;  /* of the unbroken series of batches at its start */
	size_t last; /* where the last of those starts */
	struct replay replay;
};

static const struct batch *batch_at(const struct backlog *log, size_t at)
{
	const struct batch *batch = (const void *)(log->bytes + at);
	uint64_t sequence = log->journal->image->state.tail + at;

	return journal_holds(log->journal, sequence, batch, log->len - at) ? batch : NULL;
}

static int backlog_read(struct backlog *log, struct error *err)
{
	const struct image *image = log->journal->image;
	int rc;

	if (!log->len)
		return 0;
	log->bytes = aligned_alloc(DISK_BLOCK_BYTES, log->len);
	rc = log->bytes ? journal_read(log->journal, log->bytes, log->len, image->state.tail)
			: -ENOMEM;
	if (rc)
		return image_failure(image, rc, "read its journal", err);

	log->replay.image = image;
	log->replay.log = log->bytes;
	while (!rc) {
		const struct batch *batch = batch_at(log, log->end);

		if (!batch)
			break;
		rc = replay_add(&log->replay, log->end + sizeof(*batch), batch->len, err);
		log->last = log->end;
		log->end += batch_span(batch->len);
	}
	return rc;
}

static int backlog_apply(struct backlog *log, bool last, struct error *err)
{
	struct image *image = log->journal->image;
	int rc = replay_apply(&log->replay, err);

	/* The image holds the batches before the state lets them go. */
	if (!rc && log->end)
		rc = image_sync(image, image->fd, err);
	if (rc)
		return rc;
	replay_release(&log->replay);
	image->state.tail += log->end;
	image->state.active = !last;
	return label_save_state(image, err);
}

static void backlog_free(struct backlog *log)
{
	replay_free(&log->replay);
	free(log->bytes);
}

static int bad_batch(const struct image *image, struct error *err)
{
	return image_damage(image, image->names.journal,
			    "has a committed batch that fails its checksum", err);
}

int journal_checkpoint(struct journal *journal, uint64_t head, bool last, uint8_t *mapped,
		       struct error *err)
{
	struct backlog log = { .journal = journal, .len = head - journal->image->state.tail };
	int rc;

	log.replay.mapped = mapped;
	rc = backlog_read(&log, err);
	if (!rc && log.end != log.len)
		rc = bad_batch(journal->image, err);
	if (!rc)
		rc = backlog_apply(&log, last, err);
	backlog_free(&log);
	return rc;
}

/* A batch is begun only when the one before it is durable, so only the last can be torn. */
static int check_end(const struct backlog *log, struct error *err)
{
	for (size_t at = log->end; at < log->len; at += DISK_BLOCK_BYTES) {
		if (batch_at(log, at))
			return bad_batch(log->journal->image, err);
	}
	return 0;
}

/*
 * The last batch may be in the page cache alone, even marked clean if its sync
 * failed. The image must never hold what the journal could still lose.
 */
static int secure_last(const struct backlog *log, struct error *err)
{
	const struct journal *journal = log->journal;
	const struct image *image = journal->image;
	int rc;

	if (!log->end)
		return 0;
	rc = journal_write(journal, log->bytes + log->last, log->end - log->last,
			   image->state.tail + log->last);
	if (rc)
		return image_failure(image, rc, "write its journal", err);
	return image_sync(image, journal->fd, err);
}

/* A killed process, or a copy, may have left the image's name, size or state unsynced. */
static int secure_image(const struct image *image, struct error *err)
{
	int rc = image_fill_holes(image, image->fd, err);

	if (!rc)
		rc = image_sync(image, image->fd, err);
	return rc ? rc : image_sync_dir(image, err);
}

static int recover_active(struct image *image, struct error *err)
{
	struct journal journal;
	struct backlog log = { .journal = &journal, .len = image->state.ring_bytes };
	int rc = journal_open_active(&journal, image, err);

	if (!rc)
		rc = backlog_read(&log, err);
	if (!rc)
		rc = check_end(&log, err);
	if (!rc)
		rc = secure_image(image, err);
	if (!rc)
		rc = secure_last(&log, err);
	if (!rc)
		rc = backlog_apply(&log, true, err);
	backlog_free(&log);
	journal_close(&journal);
	return rc;
}

int journal_recover(struct image *image, struct error *err)
{
	int rc;

	if (image->state.active)
		return recover_active(image, err);
	rc = secure_image(image, err);
	return !rc && image->states_differ ? label_save_state(image, err) : rc;
}
