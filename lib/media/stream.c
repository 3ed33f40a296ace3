// SPDX-License-Identifier: BSD-3-Clause
#include "media/stream.h"

#include <stdlib.h>

#define CONGESTED_CHUNKS 8U
/* More than this many remain only while a burst needs them. */
#define KEPT_CHUNKS (2 * CONGESTED_CHUNKS)

int stream_init(struct stream *stream, size_t chunk_bytes)
{
	struct chunk *chunk = malloc(sizeof(*chunk) + chunk_bytes);

	if (!chunk)
		return -ENOMEM;
	chunk->next = NULL;
	chunk->start = 0;
	*stream = (struct stream){
		.chunk_bytes = chunk_bytes,
		.oldest = chunk,
		.newest = chunk,
		.chunks = 1,
		.reading = chunk,
	};
	return 0;
}

static struct chunk *take_oldest(struct stream *stream)
{
	struct chunk *chunk = stream->oldest;

	stream->oldest = chunk->next;
	stream->chunks--;
	return chunk;
}

void stream_free(struct stream *stream)
{
	while (stream->oldest)
		free(take_oldest(stream));
}

/* The writer needs a chunk's link until it has gone beyond the chunk's end. */
static bool oldest_is_spent(const struct stream *stream)
{
	return atomic_load(&stream->durable) > stream->oldest->start + stream->chunk_bytes;
}

int stream_turn(struct stream *stream)
{
	uint64_t start = stream_position(stream);
	struct chunk *chunk;

	while (stream->chunks > KEPT_CHUNKS && oldest_is_spent(stream))
		free(take_oldest(stream));
	chunk = oldest_is_spent(stream) ? take_oldest(stream)
					: malloc(sizeof(*chunk) + stream->chunk_bytes);
	if (!chunk)
		return -ENOMEM;
	chunk->next = NULL;
	chunk->start = start;
	stream->newest->next = chunk;
	stream->newest = chunk;
	stream->chunks++;
	stream->used = 0;
	return 0;
}

bool stream_publish(struct stream *stream)
{
	uint64_t position = stream_position(stream);

	if (position == atomic_load_explicit(&stream->published, memory_order_relaxed))
		return false;
	/* Orders the records, and the links between their chunks, before the position. */
	atomic_store_explicit(&stream->published, position, memory_order_release);
	return true;
}

bool stream_congested(const struct stream *stream)
{
	return stream_position(stream) - atomic_load(&stream->durable) >
	       CONGESTED_CHUNKS * stream->chunk_bytes;
}

size_t stream_read(struct stream *stream, void *buf)
{
	uint64_t end = atomic_load(&stream->published);
	uint64_t start = atomic_load(&stream->durable);

	if (start == end)
		return 0;
	if (start == stream->reading->start + stream->chunk_bytes)
		stream->reading = stream->reading->next;
	end = MIN(end, stream->reading->start + stream->chunk_bytes);
	memcpy(buf, stream->reading->data + (start - stream->reading->start), end - start);
	return end - start;
}

void stream_retire(struct stream *stream, size_t len)
{
	atomic_fetch_add(&stream->durable, len);
}
