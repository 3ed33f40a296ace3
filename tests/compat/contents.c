// SPDX-License-Identifier: BSD-3-Clause
/*
 * contents fill|show|amend [PIECE]...
 *
 * Works on the pool "main" at $PMKV_URI. What show prints is compared with what it printed for
 * each release, so it may gain lines, but must not change any. A key's prefix says what it holds.
 */
#include <pmkv/cdp.h>
#include <pmkv/dedup.h>
#include <pmkv/versioning.h>
#include <xxhash.h>

#include "compat.h"
#include "volume/volume.h"

#define MANY_KEYS    1100U /* more than a segment holds */
#define CDP_UPDATES  22U
#define VOLUME_BYTES (16 * VOLUME_BLOCK)
#define CENTURY_NS   (UINT64_C(99) * 365 * 86400 * 1000000000)

static struct pmkv_pool *pool;
static uint8_t blocks[VOLUME_BYTES];

static uint64_t digest(const void *bytes, size_t len)
{
	return XXH64(bytes, len, 0);
}

static void put(const char *key, const void *value, size_t len)
{
	MUST(pmkv_put(pool, key, strlen(key), value, len, 0));
}

/* The index is told the time, which is a small number, so no clock bears on it. */
static struct pmkv_cdp cdp_at(const char *key, uint64_t now_ns)
{
	return (struct pmkv_cdp){ sizeof(struct pmkv_cdp), 0, conn, pool, key, strlen(key),
				  .now_ns = now_ns };
}

static struct pmkv_versioning versioning_at(const char *key)
{
	return (struct pmkv_versioning){
		sizeof(struct pmkv_versioning), 0, conn, pool, key, strlen(key)
	};
}

static struct pmkv_dedup dedup_at(const char *key)
{
	return (struct pmkv_dedup){ sizeof(struct pmkv_dedup), 0, conn, pool, key, strlen(key), 0 };
}

/* A volume that is served has a thread, and so needs a connection of its own. */
struct served {
	struct pmkv_conn *conn;
	struct volume *volume;
};

static void say(const char *text)
{
	warnx("%s", text);
}

static struct served serve(const char *name, const struct volume_wish *claim)
{
	static const struct volume_service service = { .log = say };
	struct served it;

	MUST(pmkv_connect(getenv("PMKV_URI"), NULL, &it.conn));
	it.volume = volume_new(it.conn, "main", name);
	if (claim ? volume_claim(it.volume, claim)
		  : volume_find(it.volume, &(struct volume_wish){ 0 }))
		errx(1, "volume %s: %s", name, volume_errmsg(it.volume));
	MUST(volume_suspend(it.volume) ?: volume_serve(it.volume, it.conn, &service));
	return it;
}

static void unserve(struct served it)
{
	volume_free(it.volume);
	pmkv_disconnect(it.conn);
}

/* Writing */

static void fill_values(void)
{
	static const size_t lens[] = { 0, 9, 100, 4352, 5000, 65536, 200001 };
	static struct pmkv_op ops[MANY_KEYS];
	static char keys[MANY_KEYS][16];
	char key[128];

	for (unsigned i = 0; i < MANY_KEYS; i++) {
		size_t len = (size_t)sprintf(keys[i], "many/%u", i);

		ops[i] = (struct pmkv_op){ sizeof(*ops),    PMKV_OP_PUT,    .pool = pool,
					   .key = keys[i],  .key_len = len, .value = keys[i],
					   .value_len = len };
	}
	MUST(pmkv_run(conn, ops, MANY_KEYS, 0));
	MUST(pmkv_erase(pool, "many/7", 6));
	for (size_t i = 0; i < sizeof(lens) / sizeof(*lens); i++) {
		sprintf(key, "plain/%zu", lens[i]);
		put(key, pattern(i), lens[i]);
		sprintf(key, "plain/%zu, with a key that is too long to lie in its bucket",
			lens[i]);
		put(key, pattern(i + 10), lens[i]);
	}
	/* A value that plugins may change in place is raw. */
	*ops = (struct pmkv_op){ sizeof(*ops),	     PMKV_OP_INVOKE_PUT, .pool = pool,
				 .key = "plain/raw", .key_len = 9,	 .value = pattern(20),
				 .value_len = 300 };
	MUST(pmkv_run(conn, ops, 1, 0));
	pmkv_free(ops->buf);
}

static void add_cdp_history(uint64_t first)
{
	struct pmkv_cdp index = cdp_at("cdp/index", 0);

	for (uint64_t i = first; i < first + CDP_UPDATES; i++) {
		struct pmkv_cdp_write write = { sizeof(write), 0, i * 5 % 17, 1 + i % 3,
						i % 6 == 5 ? PMKV_CDP_HOLE : i * 4 };

		index.now_ns = 10 * (i + 1);
		MUST(i % 9 == 8 ? pmkv_cdp_restore(&index, index.now_ns - 30, NULL)
				: pmkv_cdp_update(&index, &write, 1, NULL));
	}
	MUST(pmkv_cdp_settle(&index));
}

static void fill_plugins(void)
{
	struct pmkv_cdp_policy policy = { sizeof(policy), PMKV_CDP_ARCHIVE, .keep_quanta = 3,
					  .quantum_records = 4 };
	struct pmkv_cdp index = cdp_at("cdp/index", 1);
	struct pmkv_dedup store = dedup_at("dedup/store");
	struct pmkv_versioning history = versioning_at("versioning/key");

	for (unsigned i = 0; i < 5; i++)
		MUST(pmkv_versioning_put(&history, pattern(i), i * 2000, NULL));
	MUST(pmkv_cdp_configure(&index, &policy, PMKV_CREATE));
	add_cdp_history(0);
	MUST(pmkv_dedup_write(&store, 0, 6, pattern(1)));
	MUST(pmkv_dedup_write(&store, 8, 4, pattern(1)));
	MUST(pmkv_dedup_write(&store, UINT64_C(1) << 40, 1, pattern(2)));
	MUST(pmkv_dedup_trim(&store, 3, 2));
}

/* With history, the key instant/NAME holds a time between its writes. */
static void fill_volume(const char *name, uint64_t history_ns, bool dedup)
{
	struct served it = serve(
		name, &(struct volume_wish){ { VOLUME_BYTES, history_ns, dedup }, true, true });
	struct view *live = view_live(it.volume);
	struct volume_span span;
	char key[64];

	MUST(view_write(live, pattern(1), 20000, 0));
	MUST(view_write(live, pattern(1), 8192, 32768));
	if (history_ns) {
		MUST(volume_span(it.volume, &span));
		sprintf(key, "instant/%s", name);
		put(key, &span.changed_ns, sizeof(span.changed_ns));
	}
	MUST(view_write(live, pattern(2), 5000, 100));
	MUST(view_trim(live, 4096, 12288));
	unserve(it);
}

static void fill(void)
{
	MUST(pmkv_pool_create(conn, "main", 1 << 20, PMKV_EXCL, NULL, &pool));
	put("plain/before growth", pattern(0), 3000);
	MUST(pmkv_pool_grow(pool, 16 << 20));
	fill_values();
	fill_plugins();
	fill_volume("thin", 0, false);
	fill_volume("history", CENTURY_NS, false);
	fill_volume("both", CENTURY_NS, true);
}

/* Changes each thing, and reads the change back. */
static void amend(void)
{
	static const char *const volumes[] = { "thin", "history", "both" };
	struct pmkv_versioning_revision revision = { .size = sizeof(revision) };
	struct pmkv_dedup store = dedup_at("dedup/store");
	struct pmkv_versioning history = versioning_at("versioning/key");
	void *value;

	fill_values();
	MUST(pmkv_get_into(pool, "plain/5000", 10, blocks, sizeof(blocks), &(size_t){ 0 }));
	MUST(memcmp(blocks, pattern(4), 5000));
	MUST(pmkv_versioning_put(&history, "new", 3, NULL));
	MUST(pmkv_versioning_get(&history, 6, &value, &revision));
	MUST(strcmp(value, "new"));
	pmkv_free(value);
	add_cdp_history(CDP_UPDATES);
	MUST(pmkv_dedup_write(&store, 2, 8, pattern(1)) ?: pmkv_dedup_read(&store, 2, 8, blocks));
	MUST(memcmp(blocks, pattern(1), 8 * PMKV_DEDUP_BLOCK));
	for (size_t i = 0; i < sizeof(volumes) / sizeof(*volumes); i++) {
		struct served it = serve(volumes[i], &(struct volume_wish){ 0 });

		MUST(view_write(view_live(it.volume), pattern(3), 9000, 50));
		MUST(view_read(view_live(it.volume), blocks, 9000, 50));
		MUST(memcmp(blocks, pattern(3), 9000));
		unserve(it);
	}
}

/* Reading */

static int show_revision(const struct pmkv_versioning_revision *revision, void *key)
{
	struct pmkv_versioning history = versioning_at(key);
	struct pmkv_versioning_revision found = { .size = sizeof(found) };
	void *value;

	MUST(pmkv_versioning_get(&history, (int64_t)revision->number, &value, &found));
	printf("%s #%" PRIu64 " at %" PRIu64 ": %" PRIx64 "\n", (char *)key, found.number,
	       found.time_ns, digest(value, found.len));
	pmkv_free(value);
	return 0;
}

static int show_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	return printf(" %" PRIu64 "+%" PRIu64 "@%" PRIu64, block, count, address) < 0;
}

static void show_cdp(const char *key)
{
	struct pmkv_cdp index = cdp_at(key, 10 * CDP_UPDATES);
	struct pmkv_cdp_info info = { .size = sizeof(info) };

	MUST(pmkv_cdp_info(&index, &info));
	printf("%s: flags %u, %" PRIu64 " quanta of %" PRIu64 ", %" PRIu64 " of %" PRIu64 " aged\n",
	       key, info.flags, info.keep_quanta, info.quantum_records, info.aged, info.records);
	for (uint64_t at = info.oldest_ns; at <= info.newest_ns; at += 10) {
		printf("%s at %" PRIu64 ":", key, at);
		MUST(pmkv_cdp_query(&index, at, 0, PMKV_CDP_END, show_run, NULL));
		puts("");
	}
}

static void show_piece(const char *path)
{
	FILE *file = fopen(path, "re") ?: (err(1, "%s", path), NULL);
	size_t len = fread(blocks, 1, sizeof(blocks), file);
	uint64_t from = strtoull(strrchr(path, '@') + 1, NULL, 10);

	fclose(file);
	printf("%s:", strrchr(path, '/') + 1);
	MUST(pmkv_cdp_query_archive(blocks, len, from + 20, 0, PMKV_CDP_END, show_run, NULL));
	puts("");
}

static int show_extent(uint64_t address, uint64_t count, void *key)
{
	struct pmkv_dedup store = dedup_at(key);

	MUST(pmkv_dedup_read(&store, address, count, blocks));
	printf("%s %" PRIu64 "+%" PRIu64 ": %" PRIx64 "\n", (char *)key, address, count,
	       digest(blocks, count * PMKV_DEDUP_BLOCK));
	return 0;
}

static void show_dedup(char *key)
{
	struct pmkv_dedup_info info = { .size = sizeof(info) };
	struct pmkv_dedup store = dedup_at(key);

	MUST(pmkv_dedup_info(&store, &info));
	printf("%s: %" PRIu64 " stored as %" PRIu64 "\n", key, info.mapped, info.stored);
	MUST(pmkv_dedup_extents(&store, 0, UINT64_MAX, show_extent, key));
}

/* At an instant, or as it is now if that is NULL. */
static void show_volume(const char *name, const uint64_t *instant)
{
	struct served it = serve(name, instant ? NULL : &(struct volume_wish){ 0 });
	const struct volume_settings *settings = volume_settings(it.volume);
	struct view *view = view_live(it.volume);

	MUST(instant ? view_open(it.volume, *instant, &view) : 0);
	MUST(view_read(view, blocks, VOLUME_BYTES, 0));
	printf("volume/%s %s: size %" PRIu64 ", history %" PRIu64 ", dedup %d: %" PRIx64 "\n", name,
	       instant ? "then" : "now", settings->size, settings->history_ns, settings->dedup,
	       digest(blocks, VOLUME_BYTES));
	if (instant)
		view_close(view);
	unserve(it);
}

static bool starts(const char *key, const char *prefix)
{
	return !strncmp(key, prefix, strlen(prefix));
}

/* The many keys share a line, for which @arg has the digests of their values and versions. */
static int show_key(const struct pmkv_entry *entry, void *arg)
{
	char *key = strndup(entry->key, entry->key_len);
	uint64_t *many = arg;
	void *value;
	size_t len;

	MUST(pmkv_get(pool, entry->key, entry->key_len, &value, &len));
	if (starts(key, "many/")) {
		many[0] = XXH64(value, len, XXH64(key, entry->key_len, many[0]));
		many[1] = XXH64(&entry->version, sizeof(entry->version), many[1]);
	} else if (starts(key, "plain/")) {
		printf("%s: %" PRIx64 "\n", key, digest(value, len));
		printf("version of %s: %" PRIu64 "\n", key, entry->version);
	} else if (starts(key, "versioning/")) {
		struct pmkv_versioning history = versioning_at(key);

		MUST(pmkv_versioning_list(&history, show_revision, key));
	} else if (starts(key, "cdp/")) {
		show_cdp(key);
	} else if (starts(key, "dedup/")) {
		show_dedup(key);
	} else if (starts(key, "instant/")) {
		show_volume(strchr(key, '/') + 1, value);
	} else if (starts(key, "volume/")) {
		show_volume(strchr(key, '/') + 1, NULL);
	}
	pmkv_free(value);
	free(key);
	return 0;
}

static void show(char **pieces)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	uint64_t many[2] = { 0 };

	MUST(pmkv_pool_info(pool, &info));
	printf("%" PRIu64 " keys in %" PRIu64 " bytes\n", info.count, info.total_bytes);
	MUST(pmkv_find(pool, NULL, show_key, many));
	printf("many: %" PRIx64 "\nversion of many: %" PRIx64 "\n", many[0], many[1]);
	while (*pieces)
		show_piece(*pieces++);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: contents fill|show|amend [PIECE]...");
	MUST(pmkv_connect(getenv("PMKV_URI"), NULL, &conn));
	if (!strcmp(argv[1], "fill")) {
		fill();
	} else {
		MUST(pmkv_pool_open(conn, "main", 0, &pool));
		if (!strcmp(argv[1], "amend"))
			amend();
		else
			show(argv + 2);
	}
	MUST(pmkv_pool_close(pool));
	pmkv_disconnect(conn);
	return 0;
}
