/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs the topics against one target. PMKV_TEST_SEED gives the random tests other choices. */
#include "suite.h"

struct target target;

static const struct topic {
	int (*run)(void);
	bool needs_daemon;
} topics[] = {
	{ test_connect, false },  { test_pools, false },    { test_values, false },
	{ test_versions, false }, { test_atomic, false },   { test_async, false },
	{ test_search, false },	  { test_visitors, false }, { test_model, false },
	{ test_space, false },	  { test_damage, false },   { test_disk, false },
	{ test_protocol, true },  { test_grants, true },    { test_races, true },
	{ test_outage, true },	  { test_ranges, false },   { test_memory, false },
	{ test_mapped, false },
};

int main(int argc, char **argv)
{
	const char *seed = getenv("PMKV_TEST_SEED");
	int failures = 0;

	if (argc < 5 || argc > 6) {
		fprintf(stderr, "usage: %s PMKVD SHIM file|shm|tcp disk|tmpfs [TEST-GLOB]\n",
			argv[0]);
		return 2;
	}
	target = (struct target){
		.pmkvd = argv[1],
		.shim = argv[2],
		.scheme = argv[3],
		.seed = seed ? strtol(seed, NULL, 10) : 1,
		.embedded = strcmp(argv[3], "file") == 0,
		.on_disk = strcmp(argv[4], "disk") == 0,
	};
	if (argc == 6)
		cmocka_set_test_filter(argv[5]);

	/* On tmpfs this runs the real flushes. On a disk it must change nothing. */
	setenv("PMEM2_FORCE_GRANULARITY", "CACHE_LINE", 1);
	setlinebuf(stdout);
	data_init();

	for (size_t i = 0; i < ARRAY_SIZE(topics); i++)
		if (!topics[i].needs_daemon || !target.embedded)
			failures += topics[i].run();
	return failures != 0;
}
