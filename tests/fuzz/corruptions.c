// SPDX-License-Identifier: BSD-3-Clause
/*
 * Random damage to a pool's files, at rest or with a live journal. Every answer of the public
 * interface is then right or -EUCLEAN: never other bytes, an older value, or a false absence.
 * Each round's damage follows from its number.
 */
#include <glob.h>
#include <pmkv/pmkv.h>
#include <pmkv/snapshot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../crash/rng.h"
#include "fuzz.h"

#define POOL_BYTES (2 * MIB)
#define FILE_BYTES (3 * MIB)
#define KEYS	   1400U
#define NEW_KEYS   100U
#define KEY_BYTES  40U
#define LONG_BYTES 140000U
#define VAGUE	   (PMKV_PIECE_LOST | PMKV_PIECE_DOUBTFUL)

enum kind {
	BITS,
	RANDOM,
	INVERTED,
	ZEROS,
	ONES,
	MISPLACED,
	CUT,
	KINDS
};

struct file {
	char name[NAME_MAX + 1];
	size_t len;
	uint8_t bytes[FILE_BYTES];
};

/* The image and the journal: as a crash would leave them, and after a clean close. */
static struct file live[2], resting[2];

static struct pmkv_conn *conn;
static struct pmkv_pool *pool;
static uint64_t versions[KEYS];
static unsigned long round_number;
static struct {
	unsigned long refused, reported, harmless;
} tally;

void broken(const char *file, int line, const char *claim)
{
	fprintf(stderr, "%s:%d: round %lu: does not hold: %s\nlast message: %s\n", file, line,
		round_number, claim, pmkv_errmsg(conn));
	abort();
}

/* Some keys were erased and some overwritten, so their old entries lie about. */
static bool is_erased(uint32_t n)
{
	return n % 7 == 3;
}

static size_t len_of(uint32_t n)
{
	return n % 700 == 1 ? LONG_BYTES : n % 100 == 2 ? 6000 : n % 90;
}

static struct pmkv_op op_on(uint32_t n, enum pmkv_opcode opcode, uint32_t salt)
{
	static uint32_t keys[KEYS + NEW_KEYS][KEY_BYTES / sizeof(uint32_t)];

	keys[n][0] = n;
	return (struct pmkv_op){ .size = sizeof(struct pmkv_op),
				 .opcode = opcode,
				 .pool = pool,
				 .key = keys[n],
				 .key_len = n % 5 ? sizeof(n) + n % 13 : KEY_BYTES,
				 .value = opcode == PMKV_OP_PUT ? noise(salt) : NULL,
				 .value_len = opcode == PMKV_OP_PUT ? len_of(n) : 0 };
}

static void connect_to(const char *folder, unsigned flags)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .flags = flags };
	char uri[PATH_MAX];

	snprintf(uri, sizeof(uri), "file:%s", folder);
	require(!pmkv_connect(uri, &opts, &conn));
}

static void disconnect(void)
{
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	pool = NULL;
	conn = NULL;
}

static void fetch_files(const char *folder, struct file *files)
{
	for (int i = 0; i < 2; i++) {
		char pattern[PATH_MAX];
		glob_t found;

		snprintf(pattern, sizeof(pattern), "%s/*.%s", folder, i ? "journal" : "pool");
		require(!glob(pattern, 0, NULL, &found));
		snprintf(files[i].name, sizeof(files[i].name), "%s", basename(*found.gl_pathv));
		files[i].len = file_fetch(*found.gl_pathv, files[i].bytes, FILE_BYTES);
		globfree(&found);
	}
}

static void make_files(void)
{
	static struct pmkv_op ops[KEYS];
	char folder[] = "/var/tmp/pmkv-corruptions-XXXXXX";

	require(mkdtemp(folder));
	connect_to(folder, 0);
	require(!pmkv_pool_create(conn, "p", POOL_BYTES, 0, NULL, &pool));
	for (int pass = 0; pass < 2; pass++) {
		for (uint32_t n = 0; n < KEYS; n++)
			ops[n] = op_on(n, pass && is_erased(n) ? PMKV_OP_ERASE : PMKV_OP_PUT,
				       n + !pass);
		require(!pmkv_run(conn, ops, KEYS, 0));
	}
	for (uint32_t n = 0; n < KEYS; n++)
		versions[n] = ops[n].version;
	/* Damage to a journal's last batch cannot be told from a torn append, so it has no news. */
	*ops = op_on(3, PMKV_OP_PUT, 0);
	ops[1] = op_on(3, PMKV_OP_ERASE, 0);
	require(!pmkv_run(conn, ops, 2, PMKV_ATOMIC));
	fetch_files(folder, live);
	disconnect();
	fetch_files(folder, resting);

	connect_to(folder, 0);
	require(!pmkv_pool_delete(conn, "p"));
	disconnect();
	require(!rmdir(folder));
}

/* Mostly where there is data, and often in the few words that describe the rest. */
static size_t pick_place(struct rng *rng, const struct file *file)
{
	size_t start = 0, span = file->len, at;

	if (rng_one_in(rng, 8)) {
		span = 64 * KIB;
		start = file->len == POOL_BYTES && rng_one_in(rng, 2) ? POOL_BYTES - span : 0;
	}
	for (unsigned tries = 0; !file->bytes[at = start + rng_below(rng, span)] && tries < 10000;)
		tries++;
	return at;
}

static void damage(struct rng *rng, const struct file *sound, struct file *file)
{
	static const size_t units[] = { 1, 1, 2, 8, 8, 64, 512, 4096 };
	size_t len = units[rng_below(rng, ARRAY_SIZE(units))];
	uint8_t *at = file->bytes + pick_place(rng, sound) / len * len;
	enum kind kind = rng_below(rng, rng_one_in(rng, 10) ? KINDS : CUT);

	if (kind == BITS)
		for (unsigned flips = rng_between(rng, 1, 3); flips--;)
			at[rng_below(rng, len)] ^= 1U << rng_below(rng, 8);
	else if (kind == RANDOM || kind == INVERTED)
		for (size_t i = 0; i < len; i++)
			at[i] ^= kind == RANDOM ? rng_next(rng) : UINT8_MAX;
	else if (kind == ZEROS || kind == ONES)
		memset(at, kind == ZEROS ? 0 : UINT8_MAX, len);
	else if (kind == MISPLACED)
		memcpy(at, sound->bytes + pick_place(rng, sound) / len * len, len);
	else
		file->len = at - file->bytes;
}

static void store_damaged_files(struct rng *rng)
{
	static struct file file;
	const struct file *files = rng_one_in(rng, 4) ? live : resting;
	int victim = files == live && rng_one_in(rng, 2);

	for (int i = 0; i < 2; i++) {
		file.len = files[i].len;
		memcpy(file.bytes, files[i].bytes, file.len);
		for (unsigned count = rng_one_in(rng, 4) ? 8 : 1; i == victim && count--;)
			damage(rng, &files[i], &file);
		file_store(scratch(files[i].name), file.bytes, file.len);
	}
}

/* Returns whether key @n can be read. */
static bool read_key(uint32_t n)
{
	static uint8_t buf[LONG_BYTES];
	struct pmkv_op op = op_on(n, PMKV_OP_GET, 0);

	op.buf = buf;
	op.buf_len = sizeof(buf);
	if (pmkv_run(conn, &op, 1, 0) == -EUCLEAN)
		return false;
	require(op.result == (is_erased(n) ? -ENOENT : 0));
	require(op.result || (op.version == versions[n] && op.value_len == len_of(n) &&
			      !memcmp(buf, noise(n), op.value_len)));
	return true;
}

static uint32_t number_of(const void *key, size_t len)
{
	uint32_t n;

	require(len >= sizeof(n));
	memcpy(&n, key, sizeof(n));
	require(n < KEYS && !is_erased(n) && len == op_on(n, 0, 0).key_len &&
		!memcmp(key, op_on(n, 0, 0).key, len));
	return n;
}

static int check_entry(const struct pmkv_entry *entry, void *count)
{
	uint32_t n = number_of(entry->key, entry->key_len);

	require(entry->version == versions[n] && entry->value_len == len_of(n));
	++*(uint32_t *)count;
	return 0;
}

static int check_piece(const struct pmkv_piece *piece, void *count)
{
	uint32_t n = piece->flags & VAGUE ? 0 : number_of(piece->key, piece->key_len);

	require(piece->flags & VAGUE ||
		(piece->total == len_of(n) && piece->offset + piece->len <= piece->total &&
		 !memcmp(piece->data, noise(n) + piece->offset, piece->len)));
	*(uint32_t *)count += !!(piece->flags & (PMKV_PIECE_LAST | PMKV_PIECE_LOST));
	return 0;
}

/* What it vouches for is right, and it says so if some keys are missing unnamed. */
static void salvage(void)
{
	struct pmkv_salvage_report report = { .size = sizeof(report) };
	uint32_t count = 0;

	require(!pmkv_salvage(scratch(""), "p", &report, check_piece, &count));
	require(count >= KEYS - KEYS / 7 ||
		report.flags & (PMKV_SALVAGE_INDEX | PMKV_SALVAGE_JOURNAL));
}

/* Returns whether any damage was reported. */
static bool use_pool(struct rng *rng)
{
	static bool readable[KEYS];
	struct pmkv_pool_info info = { .size = sizeof(info) };
	uint32_t listed = 0, lost = 0;
	int rc;

	for (uint32_t n = 0; n < KEYS; n++) {
		readable[n] = read_key(n);
		lost += !readable[n];
	}
	rc = (rng_one_in(rng, 2) ? pmkv_find : pmkv_iterate)(pool, NULL, check_entry, &listed);
	require(rc == -EUCLEAN || (!rc && listed == KEYS - KEYS / 7));
	require(!pmkv_pool_info(pool, &info));
	require(info.count == KEYS - KEYS / 7 || info.flags & PMKV_POOL_DAMAGED);

	/* New values must not be given the space of those that could still be read. */
	for (uint32_t n = KEYS; n < KEYS + NEW_KEYS; n++) {
		struct pmkv_op op = op_on(n, PMKV_OP_PUT, n);

		require(!pmkv_run(conn, &op, 1, 0) ||
			(op.result == -EUCLEAN && info.flags & PMKV_POOL_DAMAGED));
	}
	for (uint32_t n = 0; n < KEYS; n++)
		require(read_key(n) || !readable[n]);
	return lost || rc || info.flags & PMKV_POOL_DAMAGED;
}

static void one_round(void)
{
	struct rng rng = { .seed = round_number };
	int rc;

	store_damaged_files(&rng);
	if (rng_one_in(&rng, 4))
		salvage();
	connect_to(scratch(""), rng_one_in(&rng, 2) ? PMKV_NO_MAP : 0);
	rc = pmkv_pool_open(conn, "p", 0, &pool);
	require(!rc || rc == -EUCLEAN);
	++*(rc ? &tally.refused : use_pool(&rng) ? &tally.reported : &tally.harmless);
	disconnect();
}

int main(int argc, char **argv)
{
	char folder[] = "/dev/shm/pmkv-corruptions-XXXXXX";
	unsigned long first, count;

	if (argc != 3) {
		fprintf(stderr, "usage: %s FIRST-ROUND ROUNDS\n", argv[0]);
		return 2;
	}
	first = strtoul(argv[1], NULL, 10);
	count = strtoul(argv[2], NULL, 10);
	scratch_folder = mkdtemp(folder);
	require(scratch_folder);
	make_files();
	for (round_number = first; round_number < first + count; round_number++)
		one_round();
	printf("%lu corruptions: %lu refused at the open, %lu reported, %lu harmless\n", count,
	       tally.refused, tally.reported, tally.harmless);
	require(tally.reported >= count / 4);
	return unlink(scratch(live[0].name)) || unlink(scratch(live[1].name)) || rmdir(folder);
}
