// SPDX-License-Identifier: BSD-3-Clause
/* A plugin that fails costs its own call, and nothing else. */
#include "suite.h"

#define SHORT_LIMIT_MS 1500

static struct pmkv_op on(struct pmkv_pool *pool, struct pmkv_op op)
{
	op.pool = pool;
	return op;
}

/* In the middle of a transaction, with other keys locked and other calls behind it. */
static void assert_fault(const char *misdeed, const char *error, const char *words,
			 bool spares_others)
{
	struct pmkv_pool *other;
	struct pmkv_op ops[4];
	const char *pid;

	assert_ok(pmkv_pool_create(rig.conn, "other", MIB, 0, NULL, &other));
	pid = text("%s", run_on(rig.conn, on(other, script_op(NULL, 0, "pid"))));
	assert_op(value_op("k", 0, "", "original", 8), "");
	assert_op(value_op("n", 0, "", "\0\0\0\0\0\0\0", 8), "");

	ops[0] = script_op("n", 0, "add");
	ops[1] = script_op("k", 0, text("begin;set halfway;open held c;%s", misdeed));
	ops[2] = script_op("n", 0, "add");
	ops[3] = plain_op(PMKV_OP_GET, "k", NULL);
	pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0);
	assert_says(words);
	assert_op(on(other, script_op(NULL, 0, "pid")), pid);
	assert_string_equal(outcome(&ops[0]), "1");
	assert_string_equal(outcome(&ops[1]), error);
	assert_string_equal(outcome(&ops[2]), spares_others ? "2" : error);
	assert_string_equal(outcome(&ops[3]), "original");
	assert_put("held", "released");
	pmkv_pool_close(other);
}

static void a_crash(void **state)
{
	START();
	assert_fault("abort", "EOWNERDEAD", "crashed (Aborted)", true);
	assert_fault("exit 0", "EOWNERDEAD", "exited with status 0", true);
	if (!target.embedded)
		assert_non_null(strstr(slurp(text("%s/log", rig.root)), "crashed (Aborted)"));
}

static void a_loop(void **state)
{
	START(.timeout_ms = SHORT_LIMIT_MS);
	assert_fault("loop", "ETIME", "time limit of 1.5 s", true);
}

static void a_leak(void **state)
{
	START(.memory_mib = 64);
	assert_script(NULL, "leak 32", "");
	assert_fault("leak 64", "ENOMEM", "limit is 64 MiB", true);
	assert_script(NULL, "leak 32", "");
}

static unsigned long rings_of(pid_t host)
{
	FILE *maps = fopen(text("/proc/%d/maps", host), "r");
	char line[1024] = "";

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps) && !strstr(line, "pmkv-rings"))
		;
	fclose(maps);
	return strtoul(line, NULL, 16);
}

static void junk_in_the_rings(void **state)
{
	START();
	for (int seed = 0; seed < 2; seed++) {
		/* After a round trip, so that the junk hides nothing that was sent before. */
		const char *junk = text("info;rings %lu %d", rings_of(host_pid()), seed);

		assert_fault(junk, "EOWNERDEAD", "junk", false);
	}
}

/* Some of it happens to make sense. */
static void nonsense_in_whole_messages(void **state)
{
	START();
	assert_put("safe", "value");
	for (int seed = 0; seed < 90; seed++) {
		run_on(rig.conn, script_op("k", PMKV_CREATE, text("babble %d", seed)));
		assert_get("safe", "value");
	}
	assert_soon(!strcmp(run_on(rig.conn, script_op(NULL, 0, "echo alive")), "alive"));
}

static void a_stray_store_into_the_index(void **state)
{
	START();
	assert_script(NULL, "many 2000 1;stray 1", "EOWNERDEAD");
	assert_fault("stray 0", "EOWNERDEAD", "Segmentation fault", true);
	assert_ok(pmkv_pool_grow(rig.pool, 2 * POOL_BYTES));
	assert_fault("stray 2", "EOWNERDEAD", "Segmentation fault", true);
	assert_script(NULL, "iterate", "2003");
}

static int ignore_entry(const struct pmkv_entry *entry, void *arg)
{
	return 0;
}

/* Whatever the results, each must come from the shard. */
static void use_pool(struct pmkv_pool *pool, unsigned round)
{
	static const size_t lens[] = { 3, 40, 200, 5000, 70000 };
	static const uint32_t opcodes[] = { PMKV_OP_PUT,   PMKV_OP_GET,	 PMKV_OP_PUT,
					    PMKV_OP_ERASE, PMKV_OP_SWAP, PMKV_OP_WRITE,
					    PMKV_OP_INVOKE };
	static uint32_t keys[1500][6];
	static struct pmkv_op ops[ARRAY_SIZE(keys)];

	for (uint32_t i = 0; i < ARRAY_SIZE(ops); i++) {
		uint32_t opcode = round ? opcodes[lrand48() % (6 + (i % 16 == 0))] : PMKV_OP_PUT;

		keys[i][0] = i;
		ops[i] = on(pool, script_op(NULL, 0, "alloc 1 100;resize 300"));
		ops[i].opcode = opcode;
		ops[i].key = keys[i];
		ops[i].key_len = i % 2 ? 4 : 24;
		ops[i].value = opcode == PMKV_OP_SWAP ? (const void *)keys[1] : noise();
		ops[i].value_len = opcode == PMKV_OP_SWAP ? 4 : lens[lrand48() % (i % 64 ? 3 : 5)];
	}
	pmkv_run(rig.conn, ops, ARRAY_SIZE(ops), 0);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		assert_true(ops[i].result != -ECONNRESET && ops[i].result != -ETIMEDOUT);
		pmkv_free(ops[i].buf);
	}
	pmkv_find(pool, NULL, ignore_entry, NULL);
	pmkv_iterate(pool, NULL, ignore_entry, NULL);
}

static void scribbling_harms_only_its_pool(void **state)
{
	unsigned seed = (unsigned)strtoul(getenv("PMKV_TEST_SEED") ?: "1", NULL, 10);

	START();
	srand48(seed);
	assert_put("safe", "value");
	for (unsigned kind = 0; kind < 3; kind++) {
		struct pmkv_pool *pool;

		assert_ok(pmkv_pool_create(rig.conn, "doomed", 4 * MIB, 0, NULL, &pool));
		use_pool(pool, 0);
		run_on(rig.conn, on(pool, script_op(NULL, 0, text("scribble %u %u", kind, seed))));
		for (unsigned round = 1; round < 4; round++)
			use_pool(pool, round);
		assert_get("safe", "value");
		assert_script(NULL, "echo alive", "alive");
		assert_ok(pmkv_pool_close(pool));
		assert_ok(pmkv_pool_delete(rig.conn, "doomed"));
	}
}

static unsigned logged(const char *words)
{
	FILE *log = fopen(text("%s/log", rig.root), "re");
	unsigned count = 0;
	char line[300];

	assert_non_null(log);
	while (fgets(line, sizeof(line), log))
		count += strstr(line, words) != NULL;
	fclose(log);
	return count;
}

static bool chatter_until(const char *script, const char *words)
{
	for (int i = 0; i < 40; i++)
		assert_script(NULL, script, "");
	return logged(words);
}

static void a_flood_of_log_lines(void **state)
{
	uint64_t first_s = monotonic_ns() / NS_PER_S;

	START();
	assert_soon(chatter_until("log din;log din;log din;log din;log din;log din", "dropped"));
	assert_in_range(logged(": din"), 100, 100 * (monotonic_ns() / NS_PER_S - first_s + 1));
	assert_soon(chatter_until("log heard", "heard"));
}

int test_faults(void)
{
	const struct CMUnitTest faults[] = {
		TEST(a_crash),
		TEST(a_loop),
		TEST(a_leak),
		TEST_UNLESS(target.embedded, a_flood_of_log_lines),
		TEST(junk_in_the_rings),
		TEST(nonsense_in_whole_messages),
		TEST(a_stray_store_into_the_index),
		TEST(scribbling_harms_only_its_pool),
	};

	return cmocka_run_group_tests(faults, NULL, NULL);
}
