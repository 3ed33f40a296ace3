/* SPDX-License-Identifier: BSD-3-Clause */
/* dump and salvage: a pool record, the pieces of each key, and an end record. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <pmkv/snapshot.h>
#include <string.h>
#include <unistd.h>

#include "stream.h"

struct dumper {
	struct adm *adm;
	struct stream stream;
	struct pool_value pool;
	struct pmkv_salvage_report salvage;
	bool begun;
	struct tally done;
	uint64_t lost;
	uint64_t doubtful;
	struct {
		struct piece_head head;
		char bytes[PMKV_PIECE_MAX];
	} piece;
};

static enum status refuse_terminal(void)
{
	if (!isatty(STDOUT_FILENO))
		return DONE;
	complain("a dump is not for a terminal; send it to a file or a pipe");
	return WRONG_USAGE;
}

/* Left until there is something to write, so that a refusal leaves no output. */
static enum status begin(struct dumper *dumper)
{
	const char *name = dumper->adm->args[0];
	struct pool_value pool = { htole64(dumper->pool.size), htole64(dumper->pool.count) };
	struct record record = { RECORD_POOL, name, strlen(name), &pool, sizeof(pool) };

	if (dumper->begun)
		return DONE;
	dumper->begun = true;
	progress_begin(dumper->adm->command->name, dumper->pool.count);
	stream_write_preamble(&dumper->stream);
	return stream_write(&dumper->stream, &record);
}

static enum status end(struct dumper *dumper)
{
	struct end_value value = { htole64(dumper->done.keys) };
	struct record record = { RECORD_END, "", 0, &value, sizeof(value) };

	return begin(dumper) ?: stream_write(&dumper->stream, &record);
}

static enum status write_piece(struct dumper *dumper, const struct pmkv_piece *piece)
{
	uint32_t flags = piece->flags & ~PMKV_PIECE_DOUBTFUL;
	struct record record = { RECORD_PAIR, piece->key, piece->key_len, (void *)piece->data,
				 piece->len };

	if (flags != PMKV_PIECE_LAST || piece->offset) {
		dumper->piece.head = (struct piece_head){
			.flags = htole64(flags),
			.id = htole64(piece->id),
			.total = htole64(piece->total),
			.offset = htole64(piece->offset),
		};
		memcpy(dumper->piece.bytes, piece->data, piece->len);
		record.type = RECORD_PIECE;
		record.value = &dumper->piece;
		record.value_len += sizeof(struct piece_head);
	}
	dumper->done.keys += piece->key_len && flags & PMKV_PIECE_LAST;
	dumper->done.bytes += piece->len;
	progress_show(dumper->done.keys, dumper->done.bytes);
	return stream_write(&dumper->stream, &record);
}

static void name_piece(const struct pmkv_piece *piece, const char *fate)
{
	if (piece->key_len)
		complain_about(piece->key, piece->key_len, "%s", fate);
	else
		complain("the allocations that plugins made for the pool itself: %s", fate);
}

static int visit(const struct pmkv_piece *piece, void *arg)
{
	struct dumper *dumper = arg;
	bool doubtful = piece->flags & PMKV_PIECE_DOUBTFUL;
	bool wanted = !doubtful || dumper->adm->text[OPT_FORCE];

	if (begin(dumper))
		return FAILED;
	if (piece->flags & PMKV_PIECE_LOST) {
		name_piece(piece, doubtful ? "lost, unless it had been erased" : "lost to damage");
		dumper->lost++;
		return DONE;
	}
	if (doubtful && piece->flags & PMKV_PIECE_LAST) {
		name_piece(piece, wanted ? "doubtful, and copied" : "doubtful, and left out");
		dumper->doubtful++;
	}
	return (int)(wanted ? write_piece(dumper, piece) : DONE);
}

enum status cmd_dump(struct adm *adm)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	struct dumper dumper = { .adm = adm };
	enum status status = refuse_terminal() ?: adm_open(adm, PMKV_RDONLY);
	int rc;

	if (status)
		return status;
	rc = pmkv_pool_info(adm->pool, &info);
	dumper.pool = (struct pool_value){ info.total_bytes, info.count };
	rc = rc ?: pmkv_snapshot(adm->pool, NULL, visit, &dumper);
	if (!rc)
		return end(&dumper);
	if (rc < 0)
		adm_failed(adm, rc);
	if (rc == -EUCLEAN)
		complain(
			"the dump holds the %" PRIu64
			" keys that could be read, and has no end record so that it cannot pass for whole",
			dumper.done.keys);
	return FAILED;
}

static void salvage_size(struct dumper *dumper)
{
	dumper->pool = (struct pool_value){ dumper->salvage.total_bytes, dumper->salvage.count };
}

static int visit_salvaged(const struct pmkv_piece *piece, void *dumper)
{
	salvage_size(dumper);
	return visit(piece, dumper);
}

void explain_damage(const struct pmkv_salvage_report *found)
{
	uint32_t flags = found->flags;

	if (flags & PMKV_SALVAGE_HEADER)
		complain("the pool's label or header is damaged, or its file is cut short");
	if (flags & PMKV_SALVAGE_TABLE)
		complain("the pool's chunk table is damaged, so its index was searched for");
	if (flags & PMKV_SALVAGE_INDEX)
		complain(
			"part of the index is damaged, so keys that cannot be named may be missing (%" PRIu64
			" certainly are)",
			found->nameless);
	if (flags & PMKV_SALVAGE_JOURNAL)
		complain(
			"part of the journal is lost, so keys that cannot be named may be missing");
}

/* Returns DONE only if the dump is sure to hold all that the pool did. */
static enum status salvage_explain(const struct dumper *dumper)
{
	bool unnamed = dumper->salvage.flags & (PMKV_SALVAGE_INDEX | PMKV_SALVAGE_JOURNAL);

	explain_damage(&dumper->salvage);
	if (dumper->doubtful && !dumper->adm->text[OPT_FORCE])
		complain("a doubtful key may be out of date or erased; --force copies those too");
	complain("salvaged %" PRIu64 " keys; %" PRIu64 " lost, %" PRIu64 " doubtful",
		 dumper->done.keys, dumper->lost, dumper->doubtful);
	return dumper->lost || dumper->doubtful || unnamed ? FAILED : DONE;
}

enum status cmd_salvage(struct adm *adm)
{
	struct dumper dumper = { .adm = adm, .salvage.size = sizeof(dumper.salvage) };
	enum status status = refuse_terminal();
	int rc;

	if (status)
		return status;
	rc = pmkv_salvage(adm->args[1], adm->args[0], &dumper.salvage, visit_salvaged, &dumper);
	if (rc == -ENOENT)
		return adm_no_pool(adm);
	if (rc)
		return rc < 0 ? adm_failed(adm, rc) : FAILED;
	salvage_size(&dumper);
	return end(&dumper) ?: salvage_explain(&dumper);
}
