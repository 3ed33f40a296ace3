/* SPDX-License-Identifier: BSD-3-Clause */
/* load: stores what dump or salvage wrote. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <pmkv/snapshot.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "stream.h"

#define PIECES_MAX 128U

/* No entry takes more than this beside its bytes, with its share of the index. */
#define ENTRY_OVERHEAD_BYTES 256U

/* Free space that may be of no use: a slab of each size class, and room for a split. */
#define SPARE_BYTES (2 * MIB)

/* A long plain value, whose pieces are arriving. */
struct gathering {
	char *bytes; /* NULL between values */
	uint64_t len;
	uint64_t room; /* grows with the pieces, whatever total they claim */
	uint64_t total;
	size_t key_len;
	char key[PMKV_KEY_MAX];
};

struct loader {
	struct stream stream;
	struct batch batch;
	struct pmkv_piece pieces[PIECES_MAX]; /* that wait to travel together */
	size_t piece_count;
	struct gathering value;
	uint64_t keys;
	bool ended;
};

/* Checksums that hold around wrong contents point to the program that wrote them. */
static enum status malformed(const struct loader *loader, const char *what)
{
	return complain("the dump is malformed before byte %" PRIu64 ": %s", loader->stream.offset,
			what);
}

static enum status load_pool(struct loader *loader, const struct record *record)
{
	const struct pool_value *pool = record->value;
	struct adm *adm = loader->batch.adm;
	enum status status;
	int rc;

	if (adm->pool)
		return malformed(loader, "a second pool record");
	if (record->value_len < sizeof(*pool))
		return malformed(loader, "the pool record is too short");
	status = adm_connect(adm);
	if (status)
		return status;
	rc = pmkv_pool_create(adm->conn, adm->args[0], le64toh(pool->size), PMKV_EXCL, NULL,
			      &adm->pool);
	/* In another order, the keys of a nearly full pool may not fit in the same size. */
	loader->batch.may_grow = !rc;
	if (rc == -EEXIST)
		rc = pmkv_pool_open(adm->conn, adm->args[0], 0, &adm->pool);
	if (rc)
		return adm_failed(adm, rc);
	progress_begin(adm->command->name, le64toh(pool->count));
	return DONE;
}

static enum status load_pair(struct loader *loader, struct record *record)
{
	void *value = record->value;

	if (!record->key_len)
		return malformed(loader, "an empty key");
	record->value = NULL; /* the batch's from here */
	loader->keys++;
	return batch_put(&loader->batch, record->key, record->key_len, value, record->value_len);
}

/* Unlike a put, a piece cannot be repeated after a failure: so this grows the pool beforehand. */
static int make_room(struct loader *loader)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	struct pmkv_pool *pool = loader->batch.adm->pool;
	uint64_t wanted = 0;
	int rc;

	for (const struct pmkv_piece *piece = loader->pieces;
	     piece < loader->pieces + loader->piece_count; piece++) {
		if (!piece->offset)
			wanted += piece->total + piece->key_len + ENTRY_OVERHEAD_BYTES;
	}
	if (!wanted || !loader->batch.may_grow)
		return 0;
	rc = pmkv_pool_info(pool, &info);
	wanted += wanted / 4 + SPARE_BYTES;
	if (rc || info.used_bytes + wanted <= info.total_bytes)
		return rc;
	rc = pmkv_pool_grow(pool, info.total_bytes + wanted);
	if (rc != -EACCES && rc != -EDQUOT)
		return rc;
	loader->batch.may_grow = false; /* they may well fit as it is */
	return 0;
}

static enum status flush_pieces(struct loader *loader)
{
	struct adm *adm = loader->batch.adm;
	struct tally *done = &loader->batch.done;
	int rc;

	if (!loader->piece_count)
		return DONE;
	rc = make_room(loader) ?: pmkv_restore(adm->pool, loader->pieces, loader->piece_count);
	for (const struct pmkv_piece *piece = loader->pieces; loader->piece_count; piece++) {
		done->keys += !rc && piece->key_len && piece->flags & PMKV_PIECE_LAST;
		done->bytes += piece->len;
		free((void *)piece->key);
		loader->piece_count--;
	}
	progress_show(done->keys, done->bytes);
	if (rc)
		adm_failed(adm, rc);
	if (rc == -ENOSPC && !loader->batch.may_grow)
		advise_growth(adm);
	return rc ? FAILED : DONE;
}

/* It is stored as a short one is, by a put: that needs no right to invoke, and signals plugins. */
static enum status gather_piece(struct loader *loader, const struct pmkv_piece *piece)
{
	struct gathering *value = &loader->value;
	struct record pair = { RECORD_PAIR, value->key, piece->key_len, NULL, piece->total };
	enum status status;

	if (!piece->offset) {
		free(value->bytes);
		value->room = piece->len;
		value->bytes = must(malloc(value->room + 1));
		value->len = 0;
		value->total = piece->total;
		value->key_len = piece->key_len;
		memcpy(value->key, piece->key, piece->key_len);
	}
	if (!value->bytes || piece->offset != value->len || piece->total != value->total ||
	    piece->key_len != value->key_len ||
	    memcmp(piece->key, value->key, value->key_len) != 0 ||
	    piece->len > value->total - value->len ||
	    !piece->flags != (value->len + piece->len < value->total))
		return malformed(loader, "a piece is out of order");
	if (value->len + piece->len > value->room) {
		value->room = MIN(2 * (value->len + piece->len), value->total);
		value->bytes = must(realloc(value->bytes, value->room + 1));
	}
	memcpy(value->bytes + value->len, piece->data, piece->len);
	value->len += piece->len;
	if (!piece->flags)
		return DONE;
	pair.value = value->bytes;
	status = load_pair(loader, &pair);
	value->bytes = pair.value;
	return status;
}

static enum status queue_piece(struct loader *loader, struct pmkv_piece piece)
{
	char *copy = must(malloc(piece.key_len + piece.len + 1));

	piece.data = memcpy(copy + piece.key_len, piece.data, piece.len);
	piece.key = memcpy(copy, piece.key, piece.key_len);
	loader->pieces[loader->piece_count] = piece;
	loader->keys += piece.key_len && piece.flags & PMKV_PIECE_LAST;
	return ++loader->piece_count == PIECES_MAX ? flush_pieces(loader) : DONE;
}

static enum status load_piece(struct loader *loader, const struct record *record)
{
	const struct piece_head *head = record->value;
	size_t len = record->value_len - sizeof(*head);
	struct pmkv_piece piece;

	if (record->value_len < sizeof(*head) || len > PMKV_PIECE_MAX ||
	    le64toh(head->flags) > UINT32_MAX || le64toh(head->total) > PMKV_VALUE_MAX)
		return malformed(loader, "a piece record is too short, or past a limit");
	piece = (struct pmkv_piece){
		.size = sizeof(piece),
		.flags = (uint32_t)le64toh(head->flags),
		.key = record->key,
		.key_len = record->key_len,
		.id = le64toh(head->id),
		.total = le64toh(head->total),
		.offset = le64toh(head->offset),
		.data = head + 1,
		.len = len,
	};
	return piece.flags & ~PMKV_PIECE_LAST ? queue_piece(loader, piece)
					      : gather_piece(loader, &piece);
}

static enum status load_end(struct loader *loader, const struct record *record)
{
	const struct end_value *end = record->value;

	if (record->value_len < sizeof(*end) || le64toh(end->keys) != loader->keys)
		return malformed(loader, "the end record does not count the keys before it");
	loader->ended = true;
	return stream_read_end(&loader->stream);
}

static enum status load_record(struct loader *loader, struct record *record)
{
	if (record->type == RECORD_POOL)
		return load_pool(loader, record);
	if (!loader->batch.adm->pool)
		return malformed(loader, "it does not start with a pool record");
	if (record->type == RECORD_PAIR)
		return load_pair(loader, record);
	if (record->type == RECORD_PIECE)
		return load_piece(loader, record);
	if (record->type == RECORD_END)
		return load_end(loader, record);
	if (record->type & RECORD_OPTIONAL)
		return DONE;
	return complain("the dump has a record of type %u; load it with a newer pmkvadm",
			record->type);
}

static enum status load_records(struct loader *loader)
{
	enum status status = stream_read_preamble(&loader->stream);
	enum status flushed;

	while (!status && !loader->ended) {
		struct record record = { 0 };

		status = stream_read(&loader->stream, &record);
		if (status)
			break;
		status = load_record(loader, &record);
		free(record.value);
	}
	free(loader->value.bytes);
	/* What came before a fault was verified, and may be the only copy left. */
	flushed = flush_pieces(loader);
	flushed = batch_flush(&loader->batch) ?: flushed;
	return status ? status : flushed;
}

enum status cmd_load(struct adm *adm)
{
	struct loader loader = { .batch.adm = adm };
	enum status status;
	cJSON *report;

	if (isatty(STDIN_FILENO)) {
		complain("a dump does not come from a terminal; give it with < FILE or a pipe");
		return WRONG_USAGE;
	}
	status = load_records(&loader);
	if (status && adm->pool)
		complain("the load stopped early; the %" PRIu64
			 " keys that it stored in pool '%s' were verified, and stay",
			 loader.batch.done.keys, adm->args[0]);
	if (status)
		return status;

	report = report_begin(adm);
	report_number(report, "keys", loader.batch.done.keys);
	report_size(report, "bytes", loader.batch.done.bytes);
	report_end(report);
	return DONE;
}
