/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream of bytes through shared memory, with one writer and one reader.
 *
 * It is cut into records, each starting on a cache line with a word that holds
 * its length and a stamp made from its position. The reader polls that word, so
 * the miss that announces a small record also brings it. Each side keeps its
 * position to itself, and trusts nothing that it loads from the ring.
 */
#ifndef PROVIDER_SHM_RING_H
#define PROVIDER_SHM_RING_H

#include <stdatomic.h>
#include <sys/uio.h>

#include "base/base.h"

#define RING_BYTES	  (256 * KIB)
#define RING_RECORD_BYTES (32 * KIB) /* at most, so that both sides can copy at once */
#define RING_WORD_BYTES	  8U

struct ring_writer {
	char *data;
	_Atomic uint64_t *released; /* the reader's position, as it last told it */
	uint64_t position;	    /* of the next record, in bytes since the start */
	uint64_t limit;		    /* what lies before it is known to be free */
};

struct ring_reader {
	char *data;
	_Atomic uint64_t *released;
	uint64_t position; /* of the next record */
	uint64_t told;	   /* what was last stored in *released */
	uint64_t start;	   /* of the record being read */
	const char *at;	   /* what is left of that */
	size_t left;
};

static inline _Atomic uint64_t *ring_word(char *data, uint64_t position)
{
	return (_Atomic uint64_t *)(void *)(data + position % RING_BYTES);
}

/* The upper half of a record's first word. The lower half is its length. */
static inline uint32_t ring_stamp(uint64_t position)
{
	return (uint32_t)(position / LINE_BYTES + 1);
}

static inline bool ring_readable(const struct ring_reader *reader)
{
	_Atomic uint64_t *word = ring_word(reader->data, reader->position);

	/* A short put fills two lines, and their misses then overlap. */
	__builtin_prefetch(ring_word(reader->data, reader->position + LINE_BYTES));
	return reader->left || atomic_load_explicit(word, memory_order_relaxed) >> 32 ==
				       ring_stamp(reader->position);
}

static inline bool ring_writable(const struct ring_writer *writer)
{
	return writer->position != writer->limit ||
	       atomic_load_explicit(writer->released, memory_order_relaxed) + RING_BYTES !=
		       writer->limit;
}

/* Each moves up to one record, and returns its bytes, 0 if it must wait, or -EPROTO. */
ssize_t shm_ring_write(struct ring_writer *writer, const struct iovec *iov, size_t len);
ssize_t shm_ring_read(struct ring_reader *reader, void *buf, size_t len);

#endif
