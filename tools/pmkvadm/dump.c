/* SPDX-License-Identifier: BSD-3-Clause */
/* dump and load: a pool record, a record for each pair, and an end record. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stream.h"

/* The values of the first and the last record: little-endian, and later versions may append. */
struct pool_value {
	uint64_t size;
	uint64_t count; /* when the dump began */
};

struct end_value {
	uint64_t pairs;
};

static enum status write_pool(struct adm *adm, struct stream *stream)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(adm->pool, &info);
	struct pool_value pool = { htole64(info.total_bytes), htole64(info.count) };
	struct record record = { RECORD_POOL, adm->args[0], strlen(adm->args[0]), &pool,
				 sizeof(pool) };

	if (rc)
		return adm_failed(adm, rc);
	stream_write_preamble(stream);
	return stream_write(stream, &record);
}

static enum status write_pair(const struct pmkv_op *get, void *stream)
{
	struct record record = { RECORD_PAIR, get->key, get->key_len, get->buf, get->value_len };

	return stream_write(stream, &record);
}

static enum status write_end(struct stream *stream, uint64_t pairs)
{
	struct end_value end = { htole64(pairs) };
	struct record record = { RECORD_END, "", 0, &end, sizeof(end) };

	return stream_write(stream, &record);
}

enum status cmd_dump(struct adm *adm)
{
	struct stream stream = { 0 };
	struct sweep sweep = { .visit = write_pair, .arg = &stream };
	enum status status;

	if (isatty(STDOUT_FILENO)) {
		complain("a dump is not for a terminal; send it to a file or a pipe");
		return WRONG_USAGE;
	}
	status = adm_open(adm, PMKV_RDONLY);
	if (!status)
		status = check_copy_is_whole(adm);
	if (!status)
		status = write_pool(adm, &stream);
	if (!status)
		status = sweep_pool(adm, &sweep);
	if (status)
		return status;
	if (sweep.damaged_keys || sweep.damaged_index)
		return complain(
			"the dump holds the %" PRIu64
			" keys that could be read, and has no end record so that it cannot pass for whole",
			sweep.read.keys);
	return write_end(&stream, sweep.read.keys);
}

struct loader {
	struct stream stream;
	struct batch batch;
	uint64_t pairs;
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
	loader->pairs++;
	return batch_put(&loader->batch, record->key, record->key_len, value, record->value_len);
}

static enum status load_end(struct loader *loader, const struct record *record)
{
	const struct end_value *end = record->value;

	if (record->value_len < sizeof(*end) || le64toh(end->pairs) != loader->pairs)
		return malformed(loader, "the end record does not count the pairs before it");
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
	/* What came before a fault was verified, and may be the only copy left. */
	flushed = batch_flush(&loader->batch);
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
