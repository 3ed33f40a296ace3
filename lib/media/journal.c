// SPDX-License-Identifier: BSD-3-Clause
#include "media/journal.h"

#include <stdlib.h>
#include <string.h>

#include "media/wipe.h"

/* Unless told otherwise, the ring is this fraction of its pool, within these bounds. */
#define RING_POOL_DIVISOR      8
#define RING_DEFAULT_MIN_BYTES (2 * MIB)
#define RING_DEFAULT_MAX_BYTES (64 * MIB)

uint64_t journal_ring_bytes(uint64_t pool_bytes, uint64_t wanted)
{
	uint64_t least = wanted ? RING_MIN_BYTES : RING_DEFAULT_MIN_BYTES;
	uint64_t most = wanted ? RING_MAX_BYTES : RING_DEFAULT_MAX_BYTES;

	if (!wanted)
		wanted = pool_bytes / RING_POOL_DIVISOR;
	wanted = MIN(wanted, most);
	return align_up(MAX(wanted, least), DISK_BLOCK_BYTES);
}

static int damaged(const struct journal *journal, const char *fault, struct error *err)
{
	return image_damage(journal->image, journal->image->names.journal, fault, err);
}

/* What was found of a journal's file. The header is zeroed unless it is sound. */
struct survey {
	struct journal_header header;
	bool whole;
};

/* A missing file is no failure here: it leaves the descriptor negative. */
static int survey_file(struct journal *journal, struct image *image, struct survey *found,
		       struct error *err)
{
	struct journal_header header = { 0 };
	struct disk_stat st;
	int rc;

	*found = (struct survey){ 0 };
	journal->image = image;
	journal->ring_bytes = image->state.ring_bytes;
	journal->salt = image->state.salt;
	journal->fd = disk_open(image->place->dir, image->names.journal);
	if (journal->fd == -ENOENT)
		return 0;
	if (journal->fd == -ENODEV)
		return damaged(journal, "is not a regular file", err);

	rc = journal->fd < 0 ? journal->fd : disk_stat(journal->fd, &st);
	if (!rc && st.size >= sizeof(header))
		rc = disk_read(journal->fd, &header, sizeof(header), 0);
	if (rc)
		return image_failure(image, rc, "read its journal", err);
	found->whole = st.size >= RING_OFFSET + journal->ring_bytes;
	if (header.magic != JOURNAL_MAGIC || header.checksum != checksum_of(&header, 0))
		return 0;
	found->header = header;
	if (header.identity != image->identity)
		return failure(
			err, -EUCLEAN,
			"pool \"%s\" is damaged: %s/%s is another pool's journal; move it away, and put this pool's own in its place if you have it",
			image->name, image->place->path, image->names.journal);
	return 0;
}

int journal_open_active(struct journal *journal, struct image *image, struct error *err)
{
	struct survey found;
	int rc = survey_file(journal, image, &found, err);

	if (rc)
		return rc;
	if (journal->fd < 0)
		return damaged(journal, "is missing, and may hold committed writes", err);
	if (!found.whole)
		return damaged(journal, "is truncated, and may hold committed writes", err);
	if (!found.header.magic)
		return damaged(journal, "has a header that fails its checksum", err);
	if (found.header.salt != journal->salt)
		return damaged(journal, "is from another time than the image", err);
	return 0;
}

/* With every block written once, the sync of an append has no metadata to wait for. */
static int prewrite(struct journal *journal, struct error *err)
{
	const struct image *image = journal->image;
	uint64_t bytes = RING_OFFSET + journal->ring_bytes;
	int rc;

	if (journal->fd < 0)
		journal->fd = disk_create(image->place->dir, image->names.journal);
	if (journal->fd < 0)
		return image_failure(image, journal->fd, "create its journal", err);
	rc = disk_allocate(journal->fd, 0, bytes);
	if (!rc)
		rc = wipe_range(journal->fd, 0, bytes);
	if (rc) {
		disk_truncate(journal->fd, 0);
		return image_failure(image, rc, "reserve space for its journal", err);
	}
	rc = image_sync(image, journal->fd, err);
	/* Those writes left pages in the cache, which each append would have to remove. */
	disk_forget(journal->fd);
	return rc;
}

int journal_open(struct journal *journal, struct image *image, struct error *err)
{
	struct survey found;
	int rc = survey_file(journal, image, &found, err);

	if (rc)
		return rc;
	rc = found.whole ? image_fill_holes(image, journal->fd, err) : prewrite(journal, err);
	/* Each append is synced at once, so the cache would only delay it. */
	if (!rc)
		disk_bypass(journal->fd);
	return rc;
}

void journal_close(struct journal *journal)
{
	if (journal->fd >= 0)
		disk_close(journal->fd);
	journal->fd = -1;
}

static int header_write(const struct journal *journal, const struct journal_header *header)
{
	uint8_t *block = aligned_alloc(DISK_BLOCK_BYTES, DISK_BLOCK_BYTES);
	int rc;

	if (!block)
		return -ENOMEM;
	memset(mempcpy(block, header, sizeof(*header)), 0, DISK_BLOCK_BYTES - sizeof(*header));
	rc = disk_write(journal->fd, block, DISK_BLOCK_BYTES, 0);
	free(block);
	return rc;
}

int journal_activate(struct journal *journal, struct error *err)
{
	struct image *image = journal->image;
	struct journal_header header = {
		.magic = JOURNAL_MAGIC,
		.identity = image->identity,
		.salt = disk_random(), /* voids all that the ring holds, torn appends too */
	};
	int rc;

	header.checksum = checksum_of(&header, 0);
	rc = header_write(journal, &header);
	if (rc)
		return image_failure(image, rc, "write its journal", err);
	/* The file and its name are durable before the image says that it needs them. */
	rc = image_sync(image, journal->fd, err);
	if (!rc)
		rc = image_sync_dir(image, err);
	if (rc)
		return rc;

	journal->salt = header.salt;
	image->state.salt = header.salt;
	image->state.tail = 0;
	image->state.active = 1;
	return label_save_state(image, err);
}

int journal_read(const struct journal *journal, void *buf, size_t len, uint64_t sequence)
{
	uint64_t at = sequence % journal->ring_bytes;
	size_t first = MIN(len, journal->ring_bytes - at);
	int rc = disk_read(journal->fd, buf, first, RING_OFFSET + at);

	if (rc || first == len)
		return rc;
	return disk_read(journal->fd, (uint8_t *)buf + first, len - first, RING_OFFSET);
}

int journal_write(const struct journal *journal, const void *buf, size_t len, uint64_t sequence)
{
	uint64_t at = sequence % journal->ring_bytes;
	size_t first = MIN(len, journal->ring_bytes - at);
	int rc = disk_write(journal->fd, buf, first, RING_OFFSET + at);

	if (rc || first == len)
		return rc;
	return disk_write(journal->fd, (const uint8_t *)buf + first, len - first, RING_OFFSET);
}

static uint64_t salt_at(const struct journal *journal, uint64_t sequence)
{
	return journal->salt + sequence / journal->ring_bytes;
}

static uint64_t batch_checksum(const struct batch *batch)
{
	size_t skipped = sizeof(batch->checksum);

	return hash64((const uint8_t *)batch + skipped, sizeof(*batch) - skipped + batch->len, 0);
}

int journal_append(const struct journal *journal, uint64_t sequence, struct batch *batch,
		   size_t len, struct error *err)
{
	uint64_t span = batch_span(len);
	int rc;

	batch->sequence = sequence;
	batch->salt = salt_at(journal, sequence);
	batch->len = len;
	batch->checksum = batch_checksum(batch);
	memset((uint8_t *)(batch + 1) + len, 0, span - sizeof(*batch) - len);

	rc = journal_write(journal, batch, span, sequence);
	if (rc)
		return image_failure(journal->image, rc, "write its journal", err);
	return image_sync(journal->image, journal->fd, err);
}

bool journal_holds(const struct journal *journal, uint64_t sequence, const struct batch *batch,
		   size_t room)
{
	return room >= sizeof(*batch) && batch->sequence == sequence &&
	       batch->salt == salt_at(journal, sequence) && batch->len <= room - sizeof(*batch) &&
	       batch->len % WORD_BYTES == 0 && batch->checksum == batch_checksum(batch);
}
