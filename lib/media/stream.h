/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Flush records on their way to the journal: a queue of chunks, without locks,
 * from the pool's owner to its writer. A position counts the bytes ever queued,
 * and serves as a ticket. No record spans two chunks, so each can be a batch.
 */
#ifndef MEDIA_STREAM_H
#define MEDIA_STREAM_H

#include <stdatomic.h>
#include <string.h>

#include "media/layout.h"

struct chunk {
	struct chunk *next;
	uint64_t start; /* the position of its first byte */
	uint8_t data[];
};

struct stream {
	size_t chunk_bytes;

	/* The owner's. */
	struct chunk *oldest;
	struct chunk *newest;
	size_t used; /* of the newest */
	unsigned chunks;
	_Atomic uint64_t published;

	/* The writer's. */
	struct chunk *reading;
	_Atomic uint64_t durable;
};

int stream_init(struct stream *stream, size_t chunk_bytes);
void stream_free(struct stream *stream);

static inline uint64_t stream_position(const struct stream *stream)
{
	return stream->newest->start + stream->used;
}

static inline bool stream_full(const struct stream *stream)
{
	return stream->used == stream->chunk_bytes;
}

/*
 * Records as much of a range of whole words as fits in a chunk that is not full,
 * and returns that length. An empty record fills a chunk's last word.
 */
static inline size_t stream_record(struct stream *stream, uint64_t offset, const void *src,
				   size_t len)
{
	uint8_t *at = stream->newest->data + stream->used;
	uint64_t head;

	len = MIN(len, stream->chunk_bytes - stream->used - WORD_BYTES);
	head = record_head(offset, len);
	memcpy(at, &head, sizeof(head));
	memcpy(at + sizeof(head), src, len);
	stream->used += sizeof(head) + len;
	return len;
}

/* Starts a chunk after a full one. */
int stream_turn(struct stream *stream);

/* Shows the writer all that is recorded. Returns whether any of it is new. */
bool stream_publish(struct stream *stream);

bool stream_congested(const struct stream *stream);

/* Copies out the published records after the durable ones, at most a chunk; returns the length. */
size_t stream_read(struct stream *stream, void *buf);

/* The @len bytes just read are durable. */
void stream_retire(struct stream *stream, size_t len);

#endif
