/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Runs the topics against one target. PMKV_TEST_SEED gives the random tests other choices, and
 * PMKV_TEST_BRIEF leaves out the topics for which one medium can stand for all.
 */
#include "suite.h"

struct target target;

static const struct topic {
	int (*run)(void);
	bool needs_daemon;
	bool brief; /* the transport meets the medium in it */
} topics[] = {
	{ .run = test_connect },
	{ .run = test_pools },
	{ .run = test_values, .brief = true },
	{ .run = test_versions },
	{ .run = test_atomic },
	{ .run = test_async },
	{ .run = test_search },
	{ .run = test_visitors },
	{ .run = test_model },
	{ .run = test_space },
	{ .run = test_damage, .brief = true },
	{ .run = test_disk, .brief = true },
	{ .run = test_protocol, .needs_daemon = true },
	{ .run = test_grants, .needs_daemon = true, .brief = true },
	{ .run = test_races, .needs_daemon = true },
	{ .run = test_outage, .needs_daemon = true, .brief = true },
	{ .run = test_ranges, .brief = true },
	{ .run = test_memory, .brief = true },
	{ .run = test_mapped },
	{ .run = test_rdma, .needs_daemon = true, .brief = true },
};

static const struct place {
	const char *name;
	const char *folder;
	enum pmkv_medium medium;
	const char *device;
} places[] = {
	{ "disk", "/var/tmp", PMKV_MEDIUM_FILE, NULL },
	{ "tmpfs", "/dev/shm", PMKV_MEDIUM_MEMORY, NULL },
	/* These are the guest's. */
	{ "guest-disk", "/mnt/disk", PMKV_MEDIUM_FILE, NULL },
	{ "guest-fsdax", "/mnt/fsdax", PMKV_MEDIUM_PMEM, NULL },
	{ "guest-devdax", "/tmp", PMKV_MEDIUM_PMEM, "/dev/dax0.0" },
};

static const struct place *find_place(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (strcmp(name, places[i].name) == 0)
			return &places[i];
	return NULL;
}

int main(int argc, char **argv)
{
	const struct place *place = argc == 5 || argc == 6 ? find_place(argv[4]) : NULL;
	const char *seed = getenv("PMKV_TEST_SEED");
	bool guest = place && strncmp(place->name, "guest-", strlen("guest-")) == 0;
	int failures = 0;

	/* A device is formatted unasked, so a host must never be taken for the guest. */
	if (!place || (guest ? !getenv("PMKV_GUEST") : strcmp(argv[3], "verbs") == 0)) {
		fprintf(stderr,
			"usage: %s PMKVD SHIM file|shm|tcp disk|tmpfs [TEST-GLOB]\n"
			"in the guest, also with verbs, and on guest-disk|guest-fsdax|guest-devdax\n",
			argv[0]);
		return 2;
	}
	target = (struct target){
		.pmkvd = argv[1],
		.shim = argv[2],
		.scheme = argv[3],
		.host = strcmp(argv[3], "verbs") == 0 ? "192.0.2.1" : "127.0.0.1",
		.folder = place->folder,
		.device = place->device,
		.seed = seed ? strtol(seed, NULL, 10) : 1,
		.medium = place->medium,
		.embedded = strcmp(argv[3], "file") == 0,
		.on_disk = place->medium == PMKV_MEDIUM_FILE,
		.emulated = guest,
	};
	if (argc == 6)
		cmocka_set_test_filter(argv[5]);

	/* On tmpfs this runs the real flushes. On a disk it must change nothing. */
	setenv("PMEM2_FORCE_GRANULARITY", "CACHE_LINE", 1);
	setlinebuf(stdout);
	data_init();

	for (size_t i = 0; i < ARRAY_SIZE(topics); i++)
		if ((!topics[i].needs_daemon || !target.embedded) &&
		    (topics[i].brief || !getenv("PMKV_TEST_BRIEF")))
			failures += topics[i].run();
	rig_discard();
	return failures != 0;
}
