/* SPDX-License-Identifier: BSD-3-Clause */
#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "stream.h"

#define MAGIC	       "PMKVDUMP"
#define FORMAT_VERSION 1

#define FIRST_STEP_BYTES 32768U

/* Numbers are little-endian. */
struct preamble {
	char magic[8];
	uint32_t version;
	uint32_t features; /* an unknown bit refuses the load */
	uint64_t sum;
};
static_assert(sizeof(struct preamble) == 24, "dump format changed");

/* It has a checksum of its own, so that the lengths are verified before they are used. */
struct head {
	uint32_t type;
	uint32_t key_len;
	uint64_t value_len;
	uint64_t sum;
};
static_assert(sizeof(struct head) == 24, "dump format changed");

/* Each checksum depends on all before it, so records cannot be dropped, repeated or moved. */
static uint64_t chain(struct stream *stream, const void *bytes, size_t len)
{
	stream->sum = XXH3_64bits_withSeed(bytes, len, stream->sum);
	return htole64(stream->sum);
}

static uint64_t chain_body(struct stream *stream, const struct record *record)
{
	chain(stream, record->key, record->key_len);
	return chain(stream, record->value, record->value_len);
}

void stream_write_preamble(struct stream *stream)
{
	struct preamble preamble = { .magic = MAGIC, .version = htole32(FORMAT_VERSION) };

	preamble.sum = chain(stream, &preamble, offsetof(struct preamble, sum));
	fwrite(&preamble, sizeof(preamble), 1, stdout);
}

enum status stream_write(struct stream *stream, const struct record *record)
{
	struct head head = {
		.type = htole32(record->type),
		.key_len = htole32((uint32_t)record->key_len),
		.value_len = htole64(record->value_len),
	};
	uint64_t sum;

	head.sum = chain(stream, &head, offsetof(struct head, sum));
	sum = chain_body(stream, record);
	fwrite(&head, sizeof(head), 1, stdout);
	fwrite(record->key, 1, record->key_len, stdout);
	fwrite(record->value, 1, record->value_len, stdout);
	fwrite(&sum, sizeof(sum), 1, stdout);
	return output_failed() ? FAILED : DONE;
}

static bool read_bytes(struct stream *stream, void *bytes, size_t len)
{
	size_t got = fread(bytes, 1, len, stdin);

	stream->offset += got;
	return got == len;
}

static enum status cut_short(const struct stream *stream)
{
	if (ferror(stdin))
		return complain("cannot read standard input: %s", strerror(errno));
	if (!stream->offset)
		return complain("the input is empty; load reads what 'pmkvadm dump' wrote");
	return complain("the dump is truncated: it stops at byte %" PRIu64
			", before its end record; copy or make it again",
			stream->offset);
}

static enum status damaged(uint64_t offset)
{
	return complain("the dump is damaged: the record at byte %" PRIu64
			" is altered or out of order; copy or make it again",
			offset);
}

enum status stream_read_preamble(struct stream *stream)
{
	struct preamble preamble = { .magic = MAGIC };
	bool whole = read_bytes(stream, &preamble, sizeof(preamble));

	if (memcmp(preamble.magic, MAGIC, sizeof(preamble.magic)) != 0)
		return complain(
			"the input is not a pmkv dump; if it is compressed, decompress it first");
	if (!whole)
		return cut_short(stream);
	if (preamble.sum != chain(stream, &preamble, offsetof(struct preamble, sum)))
		return damaged(0);
	if (le32toh(preamble.version) != FORMAT_VERSION || preamble.features)
		return complain(
			"the dump has format %u and features %#x; load it with a newer pmkvadm",
			le32toh(preamble.version), le32toh(preamble.features));
	return DONE;
}

/* Memory follows the bytes that arrive, and not the length that the head claims. */
static bool read_growing(struct stream *stream, struct record *record)
{
	size_t len = 0;

	do {
		size_t step = MIN(record->value_len - len, MAX(len, FIRST_STEP_BYTES));

		record->value = must(realloc(record->value, len + step + 1));
		if (!read_bytes(stream, (char *)record->value + len, step))
			return false;
		len += step;
	} while (len < record->value_len);
	return true;
}

static enum status read_body(struct stream *stream, struct record *record, uint64_t start)
{
	uint64_t sum;

	if (!read_bytes(stream, stream->key, record->key_len) || !read_growing(stream, record) ||
	    !read_bytes(stream, &sum, sizeof(sum)))
		return cut_short(stream);
	return sum == chain_body(stream, record) ? DONE : damaged(start);
}

enum status stream_read(struct stream *stream, struct record *record)
{
	uint64_t start = stream->offset;
	enum status status;
	struct head head;

	if (!read_bytes(stream, &head, sizeof(head)))
		return cut_short(stream);
	if (head.sum != chain(stream, &head, offsetof(struct head, sum)))
		return damaged(start);
	if (le32toh(head.key_len) > PMKV_KEY_MAX || le64toh(head.value_len) > PMKV_VALUE_MAX)
		return complain("the record at byte %" PRIu64
				" is past the limits of 64 KiB for a key and 2 GiB for a value",
				start);

	record->type = le32toh(head.type);
	record->key = stream->key;
	record->key_len = le32toh(head.key_len);
	record->value_len = le64toh(head.value_len);
	record->value = NULL;
	status = read_body(stream, record, start);
	if (status)
		free(record->value);
	return status;
}

enum status stream_read_end(struct stream *stream)
{
	if (getchar() != EOF)
		return complain("the dump ends at byte %" PRIu64
				", but more input follows; load one dump at a time",
				stream->offset);
	return ferror(stdin) ? cut_short(stream) : DONE;
}
