// SPDX-License-Identifier: BSD-3-Clause
/* Aged quanta in a directory or in another pool. */
#include <glob.h>
#include <sys/stat.h>

#include "suite.h"

#define KEY	     "../a volume"
#define NAME	     "%2E%2E%2Fa%20volume@"
#define INSTANTS_MAX 1000U

static struct model model;
static unsigned copies[INSTANTS_MAX]; /* of each instant */

static void make_history(uint64_t seed)
{
	struct pmkv_cdp index = index_named(KEY);
	struct rng rng = { .seed = seed };

	memset(&model, 0, sizeof(model));
	memset(copies, 0, sizeof(copies));
	model_create(&model, index, PMKV_CDP_ARCHIVE, &rng);
	for (unsigned i = 0; i < 150; i++)
		model_step(&model, index, &rng);
	assert_ok(pmkv_cdp_settle(&index));
	model_check(&model, index, &rng);
}

static void check_piece(const char *name, const void *piece, size_t len)
{
	struct pmkv_cdp index = index_named(KEY);
	char *rest;
	uint64_t from_ns = strtoull(strchr(name, '@') + 1, &rest, 10);
	uint64_t until_ns = strtoull(rest + 1, NULL, 10);

	for (uint64_t time_ns = from_ns - 1; time_ns <= until_ns; time_ns++) {
		bool has = model_check_piece(&model, &index, piece, len, time_ns);

		assert_int_equal(has, time_ns >= from_ns && time_ns < until_ns);
		copies[time_ns] += has;
	}
}

/* Each instant is there once, up to the records that the pool still has. */
static void check_copies(void)
{
	uint64_t in_pool = model.policy.quantum_records + MODEL_BLOCKS / 2;
	uint64_t time_ns = model.created_ns;

	while (copies[time_ns] == 1)
		time_ns++;
	assert_true(model.released > in_pool);
	assert_true(time_ns >= model.records[model.released - in_pool - 1].time_ns);
	while (time_ns < INSTANTS_MAX)
		assert_int_equal(copies[time_ns++], 0);
}

static int visit_nothing(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	return 0;
}

static int query_all(const void *piece, size_t len, uint64_t time_ns)
{
	return pmkv_cdp_query_archive(piece, len, time_ns, 0, PMKV_CDP_END, visit_nothing, NULL);
}

/* A flipped bit is noticed, or lies in a record that the instant does not need. */
static void damage_piece(const char *name, uint8_t *piece, size_t len)
{
	uint64_t time_ns = strtoull(strchr(name, '@') + 1, NULL, 10);
	struct pmkv_cdp index = index_named(KEY);

	assert_rc(query_all(piece, len - 1, time_ns), -EUCLEAN);
	assert_rc(query_all(piece, 8, time_ns), -EMEDIUMTYPE);
	for (size_t at = 0; at < MIN(len, 2000); at++) {
		int rc;

		piece[at] ^= 1U << at % 8;
		rc = query_all(piece, len, time_ns);
		if (rc)
			assert_rc(rc, at < 6 ? -EMEDIUMTYPE : -EUCLEAN);
		else
			assert_true(model_check_piece(&model, &index, piece, len, time_ns));
		piece[at] ^= 1U << at % 8;
	}
}

static void check_files(void)
{
	glob_t found;

	assert_int_equal(glob(text("%s/main*/%s*.cdp", rig.root, NAME), 0, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		static uint8_t buffer[MIB];
		uint8_t *piece = buffer + i % 2;
		FILE *file = fopen(found.gl_pathv[i], "re");
		size_t len = fread(piece, 1, sizeof(buffer) - 1, file);

		fclose(file);
		check_piece(found.gl_pathv[i], piece, len);
		if (i == 1)
			damage_piece(found.gl_pathv[i], piece, len);
		assert_int_equal(remove(found.gl_pathv[i]), 0);
	}
	globfree(&found);
}

static void files_answer_for_what_has_aged(void **state)
{
	START_CDP(.params = { "cdp.tier=directory" }, .directory = true);
	for (uint64_t seed = 1; seed <= 3; seed++) {
		make_history(seed);
		check_files();
		check_copies();
		assert_ok(pmkv_erase(rig.pool, KEY, strlen(KEY)));
	}
}

static int check_value(const struct pmkv_entry *entry, void *pool)
{
	const char *name = text("%.*s", (int)entry->key_len, (const char *)entry->key);
	size_t len;
	void *piece;

	assert_memory_equal(name, "main/" NAME, strlen("main/" NAME));
	assert_ok(pmkv_get(pool, name, strlen(name), &piece, &len));
	check_piece(name, piece, len);
	pmkv_free(piece);
	return 0;
}

static void another_pool_does_too(void **state)
{
	char param[PATH_BYTES + 16];
	struct client cold;

	snprintf(param, sizeof(param), "cdp.tier=%s", rig.uri);
	START_CDP(.params = { param, "cdp.tier_pool=cold" }, .flags = PMKV_PLUGINS_NETWORK);
	cold = client_open("cold", 0);
	make_history(1);
	assert_ok(pmkv_find(cold.pool, NULL, check_value, cold.pool));
	check_copies();
	client_close(cold);
}

static void nothing_is_freed_while_the_tier_fails(void **state)
{
	struct pmkv_cdp index;
	uint64_t held_bytes;

	/* The sandbox has no directory. */
	START_CDP(.params = { "cdp.tier=directory" });
	index = index_made("volume", POLICY(.flags = PMKV_CDP_ARCHIVE, .quantum_records = 1024,
					    .keep_quanta = 1));
	for (uint64_t i = 0; i < 40; i++)
		assert_ok(write_many(&index, i, 1, 3));
	assert_refused(pmkv_cdp_settle(&index), -EIO, "it needs ado_directory");
	held_bytes = info_of(&index).used_bytes;
	assert_true(held_bytes > 10 * 1024 * 64);

	START_CDP();
	index = index_named("volume");
	assert_refused(pmkv_cdp_settle(&index), -EIO, "set cdp.tier");

	START_CDP(.params = { "cdp.tier=directory" }, .directory = true);
	index = index_named("volume");
	assert_ok(pmkv_cdp_settle(&index));
	assert_true(info_of(&index).used_bytes < held_bytes - 8 * 1024 * 64);
}

static void a_bad_parameter_is_named(void **state)
{
	static const char *const params[] = { "cdp.teir=directory", "cdp.tier=/mnt/cold",
					      "cdp.tier_pool=cold", "cdp.tier_credentials=file" };

	for (size_t i = 0; i < ARRAY_SIZE(params); i++) {
		struct pmkv_cdp index;

		START_CDP(.params = { params[i] });
		index = index_named("volume");
		assert_refused(pmkv_cdp_configure(&index, POLICY(), PMKV_CREATE), -ENOEXEC,
			       "cdp.tier_pool");
	}
}

int test_tier(void)
{
	const struct CMUnitTest tests[] = {
		TEST(files_answer_for_what_has_aged),
		TEST_UNLESS(strcmp(target.scheme, "tcp"), another_pool_does_too),
		TEST(nothing_is_freed_while_the_tier_fails),
		TEST(a_bad_parameter_is_named),
	};

	return cmocka_run_group_tests_name("tier", tests, NULL, NULL);
}
