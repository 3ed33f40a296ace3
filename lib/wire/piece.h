/* SPDX-License-Identifier: BSD-3-Clause */
/* The pages of a snapshot. */
#ifndef WIRE_PIECE_H
#define WIRE_PIECE_H

#include <pmkv/snapshot.h>
#include <string.h>

#include "wire/wire.h"

/* A RESTORE has a piece's flags for its own, its id in expected, and its total in arg32. */
#define WIRE_PIECE_FLAGS (PMKV_PIECE_RAW | PMKV_PIECE_ALLOCATION | PMKV_PIECE_LAST)

/* The arg of a SNAPSHOT. To begin, its key is the pattern, and expected is the match. */
enum wire_snapshot_step {
	WIRE_SNAPSHOT_BEGIN,
	WIRE_SNAPSHOT_NEXT,
	WIRE_SNAPSHOT_END,
};

/* A page is a run of these, each followed by its key and its bytes, and padded to 8. */
struct wire_piece {
	uint64_t version;
	uint64_t id;
	uint32_t flags;
	uint32_t key_len;
	uint32_t total;
	uint32_t offset;
	uint64_t len;
};
static_assert(sizeof(struct wire_reply) + sizeof(struct wire_piece) + PMKV_KEY_MAX +
			      PMKV_PIECE_MAX <=
		      WIRE_MESSAGE_MAX,
	      "any piece must fit a page");

static inline size_t wire_piece_size(const struct pmkv_piece *piece)
{
	return align_up(sizeof(struct wire_piece) + piece->key_len + piece->len, 8);
}

static inline void wire_piece_pack(const struct pmkv_piece *piece, void *to)
{
	struct wire_piece *head = to;

	memset((uint8_t *)to + wire_piece_size(piece) - 8, 0, 8);
	*head = (struct wire_piece){
		.version = piece->version,
		.id = piece->id,
		.flags = piece->flags,
		.key_len = (uint32_t)piece->key_len,
		.total = (uint32_t)piece->total,
		.offset = (uint32_t)piece->offset,
		.len = piece->len,
	};
	memcpy(mempcpy(head + 1, piece->key, piece->key_len), piece->data, piece->len);
}

/* Whether the @room bytes at @from start with a whole piece. */
static inline bool wire_piece_unpack(const void *from, size_t room, struct pmkv_piece *piece)
{
	const struct wire_piece *head = from;

	if (room < sizeof(*head) || head->key_len > PMKV_KEY_MAX || head->len > PMKV_PIECE_MAX)
		return false;
	*piece = (struct pmkv_piece){
		.size = sizeof(*piece),
		.flags = head->flags,
		.key = head + 1,
		.key_len = head->key_len,
		.version = head->version,
		.id = head->id,
		.total = head->total,
		.offset = head->offset,
		.data = (const uint8_t *)(head + 1) + head->key_len,
		.len = head->len,
	};
	return wire_piece_size(piece) <= room;
}

#endif
