// SPDX-License-Identifier: BSD-3-Clause
#include "shm/ring.h"

#include <string.h>

/* The reader tells its position this rarely, so that the line seldom changes hands. */
#define RELEASE_BYTES	 (RING_BYTES / 8)
#define FIRST_LINE_BYTES (LINE_BYTES - RING_WORD_BYTES)

struct source {
	const struct iovec *iov;
	size_t offset;
};

static void copy_from(struct source *source, char *to, size_t len)
{
	while (len) {
		size_t part = MIN(len, source->iov->iov_len - source->offset);

		memcpy(to, (const char *)source->iov->iov_base + source->offset, part);
		to += part;
		len -= part;
		source->offset += part;
		if (source->offset == source->iov->iov_len)
			*source = (struct source){ source->iov + 1, 0 };
	}
}

/* The most that a record at @position can take: it never wraps. */
static size_t record_max(uint64_t position)
{
	return MIN(RING_RECORD_BYTES, RING_BYTES - position % RING_BYTES);
}

static int refresh_limit(struct ring_writer *writer)
{
	/* Orders the reader's loads from the space that it released before our stores to it. */
	uint64_t released = atomic_load_explicit(writer->released, memory_order_acquire);

	if (writer->position - released > RING_BYTES || released % LINE_BYTES)
		return -EPROTO;
	writer->limit = released + RING_BYTES;
	return 0;
}

ssize_t shm_ring_write(struct ring_writer *writer, const struct iovec *iov, size_t len)
{
	uint64_t position = writer->position;
	char *record = writer->data + position % RING_BYTES;
	size_t size = MIN(align_up(RING_WORD_BYTES + len, LINE_BYTES), record_max(position));
	struct source source = { iov, 0 };
	char first[FIRST_LINE_BYTES] = { 0 };

	if (writer->limit - position < size) {
		if (refresh_limit(writer))
			return -EPROTO;
		size = MIN(size, writer->limit - position);
		if (!size)
			return 0;
	}
	len = MIN(len, size - RING_WORD_BYTES);
	writer->position += size;

	/* The polled line is written last and in one go, lest the reader steal it halfway. */
	copy_from(&source, first, MIN(len, sizeof(first)));
	if (len > sizeof(first))
		copy_from(&source, record + LINE_BYTES, len - sizeof(first));
	memcpy(record + RING_WORD_BYTES, first, sizeof(first));

	/* Orders the record's bytes before the word that announces it. */
	atomic_store_explicit(ring_word(writer->data, position),
			      (uint64_t)ring_stamp(position) << 32 | len, memory_order_release);
	return (ssize_t)len;
}

static int open_record(struct ring_reader *reader)
{
	uint64_t position = reader->position;
	_Atomic uint64_t *at = ring_word(reader->data, position);
	/* Orders this word before the record's bytes. It is loaded once: the peer may change it. */
	uint64_t word = atomic_load_explicit(at, memory_order_acquire);
	uint32_t len = (uint32_t)word;

	if (word >> 32 != ring_stamp(position))
		return 0;
	if (!len || len > record_max(position) - RING_WORD_BYTES)
		return -EPROTO;
	reader->start = position;
	reader->at = reader->data + position % RING_BYTES + RING_WORD_BYTES;
	reader->left = len;
	reader->position += align_up(RING_WORD_BYTES + len, LINE_BYTES);
	__builtin_prefetch(reader->data + reader->position % RING_BYTES);
	return 0;
}

/*
 * A lap from now, a record may start on any line of this one. Spoil the rare bytes
 * that would pass for its first word; the lines are in our cache, and stay unwritten.
 */
static void spoil_lookalikes(struct ring_reader *reader)
{
	for (uint64_t at = reader->start + LINE_BYTES; at != reader->position; at += LINE_BYTES) {
		_Atomic uint64_t *word = ring_word(reader->data, at);
		uint64_t bytes = atomic_load_explicit(word, memory_order_relaxed);

		if (unlikely(bytes >> 32 == ring_stamp(at + RING_BYTES)))
			atomic_store_explicit(word, ~bytes, memory_order_relaxed);
	}
}

static void close_record(struct ring_reader *reader)
{
	spoil_lookalikes(reader);
	if (reader->position - reader->told < RELEASE_BYTES)
		return;
	reader->told = reader->position;
	/* Orders our use of the records before the writer's reuse of their space. */
	atomic_store_explicit(reader->released, reader->told, memory_order_release);
}

ssize_t shm_ring_read(struct ring_reader *reader, void *buf, size_t len)
{
	if (!reader->left) {
		int rc = open_record(reader);

		if (!reader->left)
			return rc;
	}
	len = MIN(len, reader->left);
	memcpy(buf, reader->at, len);
	reader->at += len;
	reader->left -= len;
	if (!reader->left)
		close_record(reader);
	return (ssize_t)len;
}
