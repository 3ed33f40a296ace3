// SPDX-License-Identifier: BSD-3-Clause
/*
 * pmkvadm load. The input holds a dump's records without their checksums, which are made here as
 * pmkv-dump(5) says; it may then ask for one flipped bit, or a cut.
 *
 * A damaged dump is never taken for whole. What was stored can always be read. A whole
 * dump's last pair is in the pool, and another dump and load give a pool with the same contents.
 */
#include <getopt.h>
#include <pmkv/snapshot.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "../../tools/pmkvadm/stream.h"
#include "base/hash.h"
#include "fuzz.h"

#define DUMP_BYTES     MIB
#define PREAMBLE_BYTES 16U
#define RECORDS_MAX    200U

enum harm {
	HARM_FLIP = 1,
	HARM_CUT = 2
};

struct prologue {
	uint32_t harm;
	uint32_t place;
	char preamble[PREAMBLE_BYTES];
};

struct head {
	uint32_t type;
	uint32_t key_len;
	uint64_t value_len;
};

/* Followed by that many bytes of the key, and then of the value. The rest are zeros. */
struct outline {
	struct head head;
	uint8_t key_given;
	uint8_t value_given;
};

static struct dump {
	size_t len;
	uint64_t sum;
	struct record last_pair; /* its key is NULL unless it must be in the pool */
	uint8_t bytes[DUMP_BYTES];
} dump;

static char uri[PATH_MAX];

int pmkvadm_main(int argc, char **argv);

static enum status adm(const char *command, const char *pool, const char *in, const char *out)
{
	const char *argv[] = { "pmkvadm", "-u", uri, command, pool, NULL };
	FILE *ours = stdout;
	enum status status;

	require(freopen(in ? scratch(in) : "/dev/null", "r", stdin));
	stdout = fopen(out ? scratch(out) : "/dev/null", "w"); /* the tool closes it */
	optind = 0;
	status = pmkvadm_main(ARRAY_SIZE(argv) - 1, (char **)argv);
	stdout = ours;
	return status;
}

/* Adds @len bytes, of which the input gives the first few. */
static void *add_piece(struct input *input, size_t given, size_t len)
{
	uint8_t bytes[UINT8_MAX], *piece = memset(dump.bytes + dump.len, 0, len);

	take(input, bytes, given);
	memcpy(piece, bytes, MIN(given, len));
	dump.sum = hash64(piece, len, dump.sum);
	dump.len += len;
	return piece;
}

static void add_sum(void)
{
	memcpy(dump.bytes + dump.len, &dump.sum, sizeof(dump.sum));
	dump.len += sizeof(dump.sum);
}

static void add_head(const void *head, size_t len)
{
	add_piece(&(struct input){ head, len }, len, len);
	add_sum();
}

static void add_records(struct input *input)
{
	bool has_pieces = false;
	struct outline outline;

	for (unsigned i = 0; i < RECORDS_MAX && take(input, &outline, sizeof(outline)); i++) {
		const struct head *head = &outline.head;
		struct record record = { head->type, .key_len = head->key_len,
					 .value_len = head->value_len };

		add_head(head, sizeof(*head));
		if (head->value_len > DUMP_BYTES ||
		    dump.len + head->key_len + head->value_len > DUMP_BYTES - 64)
			break;
		record.key = add_piece(input, outline.key_given, head->key_len);
		record.value = add_piece(input, outline.value_given, head->value_len);
		add_sum();
		has_pieces |= record.type == RECORD_PIECE;
		if (record.type == RECORD_PAIR)
			dump.last_pair = record;
	}
	if (has_pieces)
		dump.last_pair.key = NULL;
}

static int add_to_digest(const struct pmkv_piece *piece, void *digest)
{
	uint64_t fields[] = { piece->flags, piece->id, piece->total, piece->offset,
			      hash64(piece->key, piece->key_len, 0) };

	*(uint64_t *)digest += hash64(piece->data, piece->len, hash64(fields, sizeof(fields), 0));
	return 0;
}

/* Returns a digest of all that a pool holds, and removes it. */
static uint64_t digest_and_delete(const char *name, const struct record *pair)
{
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	uint64_t digest = 0;
	void *value;
	size_t len;

	require(!pmkv_connect(uri, NULL, &conn));
	if (!pmkv_pool_open(conn, name, 0, &pool)) {
		require(!pmkv_snapshot(pool, NULL, add_to_digest, &digest));
		if (pair && pair->key) {
			require(!pmkv_get(pool, pair->key, pair->key_len, &value, &len));
			require(len == pair->value_len && !memcmp(value, pair->value, len));
			pmkv_free(value);
		}
		require(!pmkv_pool_close(pool) && !pmkv_pool_delete(conn, name));
	} else {
		require(!pair);
	}
	pmkv_disconnect(conn);
	return digest;
}

void fuzz_one(struct input input)
{
	struct prologue prologue;
	uint64_t digest;

	take(&input, &prologue, sizeof(prologue));
	memset(&dump, 0, offsetof(struct dump, bytes));
	add_head(prologue.preamble, sizeof(prologue.preamble));
	add_records(&input);
	if (prologue.harm == HARM_FLIP)
		dump.bytes[prologue.place / 8 % dump.len] ^= 1U << prologue.place % 8;
	file_store(scratch("in"), dump.bytes,
		   prologue.harm == HARM_CUT ? prologue.place % dump.len : dump.len);

	if (adm("load", "first", "in", NULL)) {
		digest_and_delete("first", NULL);
		return;
	}
	require(prologue.harm != HARM_FLIP && prologue.harm != HARM_CUT);
	require(!adm("check", "first", NULL, NULL) && !adm("dump", "first", NULL, "again"));
	digest = digest_and_delete("first", &dump.last_pair);
	require(!adm("load", "second", "again", NULL));
	require(digest_and_delete("second", &dump.last_pair) == digest);
}

/* Turns what pmkvadm dump writes into an input. */
static void save_dump(void)
{
	uint8_t seed[4096] = { 0 }, *to = seed + sizeof(struct prologue);
	const uint8_t *at = dump.bytes + PREAMBLE_BYTES + sizeof(dump.sum), *end;

	require(!adm("dump", "first", NULL, "again"));
	end = dump.bytes + file_fetch(scratch("again"), dump.bytes, sizeof(dump.bytes));
	memcpy(seed + offsetof(struct prologue, preamble), dump.bytes, PREAMBLE_BYTES);
	while (at < end) {
		struct outline outline = { 0 };

		memcpy(&outline.head, at, sizeof(outline.head));
		at += sizeof(outline.head) + sizeof(dump.sum);
		outline.key_given = outline.head.key_len;
		outline.value_given = MIN(outline.head.value_len, 48);
		to = mempcpy(mempcpy(to, &outline, sizeof(outline)), at,
			     outline.key_given + outline.value_given);
		at += outline.head.key_len + outline.head.value_len + sizeof(dump.sum);
	}
	seed_save(seed, to - seed);
}

void fuzz_setup(void)
{
	enum {
		RAW = PMKV_PIECE_RAW,
		OWNED = RAW | PMKV_PIECE_ALLOCATION,
		LAST = PMKV_PIECE_LAST
	};
	static const struct pmkv_piece pieces[] = {
		{ .flags = LAST, .key = "a", .total = 5 },
		{ .flags = RAW, .key = "b", .total = 100 },
		{ .flags = OWNED, .key = "b", .id = 1, .total = 64 },
		{ .flags = OWNED | LAST, .key = "b", .id = 2, .total = 9 },
		{ .flags = OWNED | LAST, .key = "", .id = 7, .total = 8 },
		{ .key = "c", .total = 70000 },
		{ .flags = LAST, .key = "c", .total = 70000, .offset = PMKV_PIECE_MAX },
	};

	snprintf(uri, sizeof(uri), "file:%s", scratch("store"));
	for (size_t count = 1; count <= ARRAY_SIZE(pieces); count += 2) {
		struct pmkv_conn *conn;
		struct pmkv_pool *pool;

		require(!pmkv_connect(uri, NULL, &conn) &&
			!pmkv_pool_create(conn, "first", 3 * MIB, 0, NULL, &pool));
		for (size_t i = 0; i < count; i++) {
			struct pmkv_piece piece = pieces[i];

			piece.size = sizeof(piece);
			piece.key_len = strlen(piece.key);
			piece.data = noise(i);
			piece.len = MIN(piece.total - piece.offset, PMKV_PIECE_MAX);
			require(!pmkv_restore(pool, &piece, 1));
		}
		pmkv_pool_close(pool);
		pmkv_disconnect(conn);
		save_dump();
		digest_and_delete("first", NULL);
	}
}
