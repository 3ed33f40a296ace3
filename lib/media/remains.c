// SPDX-License-Identifier: BSD-3-Clause
#include "media/remains.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/vm.h"
#include "media/journal.h"
#include "media/kinds.h"

#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK)
#define COPY_FLAGS (MAP_PRIVATE | MAP_NORESERVE)

struct ring {
	struct journal journal;
	struct journal_header header; /* zeroed unless it is sound */
	uint64_t file_bytes;
	uint8_t *bytes; /* twice over, so that a batch that wraps is in one piece */
};

static size_t mapped_bytes(const struct remains *remains)
{
	return align_up(remains->size + 1, MIB);
}

static bool readable(uint8_t *addr, size_t len)
{
	return !madvise(addr, len, MADV_POPULATE_READ) || (errno != EFAULT && errno != EHWPOISON);
}

/* Reading one of them later would raise SIGBUS. */
static bool cover_bad_pages(struct remains *remains)
{
	size_t page = getpagesize();

	for (uint64_t start = 0; start < remains->size; start += MIB) {
		uint64_t end = MIN(start + MIB, remains->size);

		if (readable(remains->base + start, end - start))
			continue;
		remains->unreadable = true;
		for (uint8_t *at = remains->base + start; at < remains->base + end; at += page) {
			if (!readable(at, page) &&
			    mmap(at, page, PROT_READ | PROT_WRITE,
				 COPY_FLAGS | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
				return false;
		}
	}
	return true;
}

static int image_map(struct remains *remains, struct image *image, struct error *err)
{
	struct stat st;
	void *base;

	image->fd = openat(remains->dir, image->names.image, OPEN_FLAGS);
	if (image->fd < 0 && errno == ENOENT)
		return catalog_missing(image->name, err);
	if (image->fd < 0 || fstat(image->fd, &st))
		return image_failure(image, -errno, "open its image", err);
	if (!S_ISREG(st.st_mode))
		return image_damage(image, image->names.image, "is not a regular file", err);

	remains->size = MIN((uint64_t)st.st_size, PMKV_POOL_MAX);
	base = mmap(NULL, mapped_bytes(remains), PROT_READ | PROT_WRITE, COPY_FLAGS | MAP_ANONYMOUS,
		    -1, 0);
	if (base != MAP_FAILED)
		remains->base = base;
	if (!remains->base ||
	    (remains->size && mmap(base, remains->size, PROT_READ | PROT_WRITE,
				   COPY_FLAGS | MAP_FIXED, image->fd, 0) == MAP_FAILED) ||
	    !cover_bad_pages(remains))
		return image_failure(image, -errno, "map its image", err);
	return 0;
}

static void ring_open(struct ring *ring, const struct image *image)
{
	struct journal_header header;
	struct disk_stat st;

	ring->journal.fd = openat(image->place->dir, image->names.journal, OPEN_FLAGS);
	if (ring->journal.fd < 0 || disk_stat(ring->journal.fd, &st))
		return;
	ring->file_bytes = st.size;
	if (!disk_read(ring->journal.fd, &header, sizeof(header), 0) &&
	    header.magic == JOURNAL_MAGIC && header.checksum == checksum_of(&header, 0))
		ring->header = header;
}

/* A block that cannot be read stays zero. Returns whether there was none. */
static bool ring_read(struct ring *ring)
{
	uint64_t len = ring->journal.ring_bytes;
	bool whole = true;

	for (uint64_t at = 0; at < len; at += DISK_BLOCK_BYTES)
		whole &= !disk_read(ring->journal.fd, ring->bytes + at, DISK_BLOCK_BYTES,
				    RING_OFFSET + at);
	memcpy(ring->bytes + len, ring->bytes, len);
	return whole;
}

static struct batch *block_at(const struct ring *ring, uint64_t sequence)
{
	return (void *)(ring->bytes + sequence % ring->journal.ring_bytes);
}

static bool ring_holds(const struct ring *ring, uint64_t sequence)
{
	return journal_holds(&ring->journal, sequence, block_at(ring, sequence),
			     ring->journal.ring_bytes);
}

/* With no state to say where, replay starts at the oldest batch: repeating one does no harm. */
static uint64_t ring_oldest(const struct ring *ring)
{
	uint64_t len = ring->journal.ring_bytes;
	uint64_t oldest = UINT64_MAX;
	uint64_t end = 0;

	for (uint64_t at = 0; at < len; at += DISK_BLOCK_BYTES) {
		const struct batch *batch = block_at(ring, at);

		if (batch->sequence % len == at && ring_holds(ring, batch->sequence)) {
			oldest = MIN(oldest, batch->sequence);
			end = MAX(end, batch->sequence + batch_span(batch->len));
		}
	}
	return end > len ? oldest : 0;
}

/* Whether a batch was begun here. It may be torn, but it may as well be damaged. */
static bool ring_began(const struct ring *ring, uint64_t sequence)
{
	struct batch *batch = block_at(ring, sequence);
	uint64_t salt = ring->journal.salt + sequence / ring->journal.ring_bytes;

	if (batch->salt == salt)
		return true;
	batch->salt = salt;
	return ring_holds(ring, sequence);
}

static int writes_lost(struct remains *remains)
{
	vm_free(remains->rewritten);
	remains->rewritten = vm_alloc(mapped_bytes(remains) / WORD_BYTES / 8);
	return remains->rewritten ? 0 : -ENOMEM;
}

static void batch_replay(struct remains *remains, const struct batch *batch)
{
	const uint64_t *word = (const uint64_t *)(batch + 1);
	const uint64_t *end = word + batch->len / WORD_BYTES;

	while (word < end) {
		uint64_t head = *word++;
		uint64_t at = record_offset(head) / WORD_BYTES;

		for (uint64_t n = record_len(head) / WORD_BYTES; n && word < end;
		     n--, at++, word++) {
			if (at >= remains->size / WORD_BYTES)
				continue;
			((uint64_t *)remains->base)[at] = *word;
			if (remains->rewritten)
				bit_set(remains->rewritten, at);
		}
	}
}

static int ring_replay(struct remains *remains, struct ring *ring, const struct state *state)
{
	bool whole = ring_read(ring);
	uint64_t first = state ? state->tail : ring_oldest(ring);
	uint64_t at = first, next = first;

	do {
		if (!ring_holds(ring, at)) {
			at += DISK_BLOCK_BYTES;
			continue;
		}
		if (at != next && writes_lost(remains))
			return -ENOMEM;
		batch_replay(remains, block_at(ring, at));
		at = next = at + batch_span(block_at(ring, at)->len);
	} while (at - first < ring->journal.ring_bytes);
	/* Whatever overwrote the header, or put another in its place, may have taken every batch.
	 */
	if (!whole || (next == first && ring->header.salt != ring->journal.salt) ||
	    ring_began(ring, next))
		return writes_lost(remains);
	return 0;
}

/* @state is NULL if it is lost. */
static int journal_salvage(struct remains *remains, struct ring *ring, const struct state *state)
{
	struct journal *journal = &ring->journal;
	int rc;

	if (state ? !state->active : journal->fd < 0 && disk_kind(remains->dir) != DISK_BLOCK)
		return 0;
	journal->salt = state ? state->salt : ring->header.salt;
	journal->ring_bytes = state ? state->ring_bytes : ring->file_bytes - RING_OFFSET;
	if ((!state && !ring->header.magic) || journal->ring_bytes < RING_MIN_BYTES ||
	    journal->ring_bytes > RING_MAX_BYTES || journal->ring_bytes % DISK_BLOCK_BYTES)
		return writes_lost(remains);

	ring->bytes = vm_alloc(2 * journal->ring_bytes);
	rc = ring->bytes ? ring_replay(remains, ring, state) : -ENOMEM;
	vm_free(ring->bytes);
	return rc;
}

static int image_salvage(struct remains *remains, struct image *image, struct error *err)
{
	struct ring ring = { 0 };
	bool has_state = true;
	int rc = label_read(image, err);

	if (rc == -EPROTONOSUPPORT)
		return rc;
	ring_open(&ring, image);
	if (rc) {
		remains->label_damaged = true;
		image->identity = ring.header.magic ? ring.header.identity : image->identity;
		has_state = !label_read_state(image, err);
	}
	rc = journal_salvage(remains, &ring, has_state ? &image->state : NULL);
	journal_close(&ring.journal);
	return rc ? image_failure(image, rc, "replay its journal", err) : 0;
}

int remains_open(struct remains *remains, const char *path, const char *name, struct error *err)
{
	struct place place = { .path = path, .dir = open(path, OPEN_FLAGS | O_DIRECTORY) };
	struct image image;
	int rc;

	*remains = (struct remains){ .dir = place.dir };
	if (place.dir < 0)
		return failure(err, errno == ENOENT ? -ENOTDIR : -errno,
			       "cannot open %s: %m; name the directory of a store", path);
	image_init(&image, &place, name);
	rc = disk_lock(place.dir);
	if (rc)
		error_set(
			err,
			"the store in %s is in use: stop the program that has it open, or use a copy",
			path);
	rc = rc ?: image_map(remains, &image, err) ?: image_salvage(remains, &image, err);
	image_close(&image);
	if (rc)
		remains_close(remains);
	return rc;
}

void remains_close(struct remains *remains)
{
	if (remains->base)
		munmap(remains->base, mapped_bytes(remains));
	vm_free(remains->rewritten);
	disk_unlock(remains->dir);
	disk_close(remains->dir);
}
