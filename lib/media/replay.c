// SPDX-License-Identifier: BSD-3-Clause
#include "media/replay.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RUN_MAX_BYTES	  (256 * KIB)
#define PIECES_FIRST_ROOM 1024U
#define PIECE_PLACE_BITS  32

static_assert(RING_MAX_BYTES <= UINT32_MAX, "a place in the log must fit in a piece");

static uint64_t piece_page(uint64_t piece)
{
	return piece >> PIECE_PLACE_BITS;
}

static uint64_t head_at(const struct replay *replay, size_t at)
{
	uint64_t head;

	memcpy(&head, replay->log + at, sizeof(head));
	return head;
}

static bool add_piece(struct replay *replay, uint64_t page, size_t at)
{
	if (replay->count == replay->room) {
		size_t room = MAX(PIECES_FIRST_ROOM, 2 * replay->room);
		uint64_t *pieces = reallocarray(replay->pieces, room, sizeof(*pieces));

		if (!pieces)
			return false;
		replay->pieces = pieces;
		replay->room = room;
	}
	replay->pieces[replay->count++] = page << PIECE_PLACE_BITS | at;
	return true;
}

int replay_add(struct replay *replay, size_t at, size_t len, struct error *err)
{
	const struct image *image = replay->image;
	uint64_t page_bytes = getpagesize();

	for (size_t end = at + len; at < end;) {
		uint64_t head = head_at(replay, at);
		uint64_t first = record_offset(head);
		uint64_t bytes = record_len(head);

		if (bytes > end - at - WORD_BYTES || first < MEDIA_LABEL_BYTES)
			return image_damage(image, image->names.journal, "has a malformed record",
					    err);
		if (first + bytes > image->size)
			return image_damage(image, image->names.image,
					    "is truncated: its journal writes past its end", err);
		for (uint64_t page = first / page_bytes; bytes && page * page_bytes < first + bytes;
		     page++) {
			if (!add_piece(replay, page, at))
				return image_failure(image, -ENOMEM, "replay its journal", err);
		}
		at += WORD_BYTES + bytes;
	}
	return 0;
}

/* Copies into @buf what a piece's record holds of the page at @offset. */
static void patch_page(const struct replay *replay, uint64_t piece, uint8_t *buf, uint64_t offset,
		       uint64_t page_bytes)
{
	size_t at = (uint32_t)piece;
	uint64_t head = head_at(replay, at);
	uint64_t first = record_offset(head);
	uint64_t start = MAX(first, offset);
	uint64_t end = MIN(first + record_len(head), offset + page_bytes);

	memcpy(buf + (start - offset), replay->log + at + WORD_BYTES + (start - first),
	       end - start);
}

/* A page that differs from the image holds stores that are not flushed yet, and must stay. */
static void note_equal(struct replay *replay, const uint8_t *buf, uint64_t start, uint64_t end)
{
	uint64_t page_bytes = getpagesize();

	/* Each page had a piece, which is spent, so there is room in their place. */
	for (uint64_t at = start; at < end; at += page_bytes) {
		if (!memcmp(replay->mapped + at, buf + (at - start), page_bytes))
			replay->pieces[replay->equal++] = at;
	}
}

/* Rewrites the neighbouring pages that the pieces from *@next on touch, and moves past those. */
static int apply_run(struct replay *replay, size_t *next, uint8_t *buf)
{
	uint64_t page_bytes = getpagesize();
	uint64_t start = piece_page(replay->pieces[*next]) * page_bytes;
	uint64_t end = start;
	size_t first = *next;
	int rc;

	for (; *next < replay->count; ++*next) {
		uint64_t offset = piece_page(replay->pieces[*next]) * page_bytes;

		if (offset > end || offset - start >= RUN_MAX_BYTES)
			break;
		end = offset + page_bytes;
	}
	rc = disk_read(replay->image->fd, buf, end - start, start);
	if (rc)
		return rc;
	for (size_t i = first; i < *next; i++) {
		uint64_t offset = piece_page(replay->pieces[i]) * page_bytes;

		patch_page(replay, replay->pieces[i], buf + (offset - start), offset, page_bytes);
	}
	rc = disk_write(replay->image->fd, buf, end - start, start);
	if (!rc && replay->mapped)
		note_equal(replay, buf, start, end);
	return rc;
}

static int by_value(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a;
	uint64_t right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

int replay_apply(struct replay *replay, struct error *err)
{
	uint8_t *buf;
	int rc;

	if (!replay->count)
		return 0;
	/* Within a page, records keep the order of the log. */
	qsort(replay->pieces, replay->count, sizeof(*replay->pieces), by_value);
	buf = malloc(RUN_MAX_BYTES);
	rc = buf ? 0 : -ENOMEM;
	for (size_t next = 0; next < replay->count && !rc;)
		rc = apply_run(replay, &next, buf);
	free(buf);
	return rc ? image_failure(replay->image, rc, "update its image", err) : 0;
}

void replay_release(const struct replay *replay)
{
	const uint64_t *pages = replay->pieces;
	uint64_t page_bytes = getpagesize();

	for (size_t first = 0, i = 1; i <= replay->equal; i++) {
		if (i < replay->equal && pages[i] == pages[i - 1] + page_bytes)
			continue;
		disk_release(replay->mapped + pages[first], (i - first) * page_bytes);
		first = i;
	}
}

void replay_free(struct replay *replay)
{
	free(replay->pieces);
}
