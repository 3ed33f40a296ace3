/* SPDX-License-Identifier: BSD-3-Clause */
/* The framing of a dump, on standard output or input. pmkv-dump(5) gives the format. */
#ifndef PMKVADM_STREAM_H
#define PMKVADM_STREAM_H

#include "adm.h"

enum record_type {
	RECORD_POOL = 1,
	RECORD_PAIR = 2,
	RECORD_END = 3,
	RECORD_PIECE = 4,
};

/* What records' values start with. Numbers are little-endian. */
struct pool_value {
	uint64_t size;
	uint64_t count; /* when the dump began */
};

struct end_value {
	uint64_t keys;
};

struct piece_head {
	uint64_t flags; /* these as in struct pmkv_piece */
	uint64_t id;
	uint64_t total;
	uint64_t offset;
};

/* A reader that does not know a type with this bit may skip the record. */
#define RECORD_OPTIONAL (1U << 31)

struct record {
	uint32_t type;
	const void *key;
	size_t key_len;
	void *value;
	size_t value_len;
};

struct stream {
	uint64_t sum;	 /* the last checksum, which seeds the next */
	uint64_t offset; /* bytes read */
	char key[PMKV_KEY_MAX];
};

/* finish_output() reports a failed write. */
void stream_write_preamble(struct stream *stream);
enum status stream_write(struct stream *stream, const struct record *record);

enum status stream_read_preamble(struct stream *stream);

/* Gives only a verified record. Its key lasts until the next call; the caller frees its value. */
enum status stream_read(struct stream *stream, struct record *record);

/* Fails unless the input has ended. */
enum status stream_read_end(struct stream *stream);

#endif
