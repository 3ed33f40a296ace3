// SPDX-License-Identifier: BSD-3-Clause
/* Runs the topics against one target. The driver is linked in, which is as if preloaded. */
#include "dsa.h"

struct target target;

int main(int argc, char **argv)
{
	int failures;

	if (argc != 5 && argc != 6) {
		fprintf(stderr, "usage: %s PMKVD SHIM file|shm|tcp disk|tmpfs [TEST-GLOB]\n",
			argv[0]);
		return 2;
	}
	target = (struct target){
		.pmkvd = argv[1],
		.shim = argv[2],
		.scheme = argv[3],
		.host = "127.0.0.1",
		.folder = strcmp(argv[4], "disk") ? "/dev/shm" : "/var/tmp",
		.seed = 1,
		.embedded = !strcmp(argv[3], "file"),
		.on_disk = !strcmp(argv[4], "disk"),
		.emulated = getenv("PMKV_GUEST"),
	};
	if (argc == 6)
		cmocka_set_test_filter(argv[5]);
	unsetenv("PMKV_URI");
	setlinebuf(stdout);
	data_init();

	failures = test_objects() + test_requests() + test_access() + test_faults() +
		   test_events() + test_threads() + (target.embedded ? 0 : test_outages());
	rig_discard();
	return failures != 0;
}
