/* SPDX-License-Identifier: BSD-3-Clause */
#include "access.h"

struct target target;

int main(int argc, char **argv)
{
	bool verbs = argc > 2 && !strcmp(argv[2], "verbs");
	int failures;

	if (argc < 3 || argc > 4 || (verbs && !getenv("PMKV_GUEST"))) {
		fprintf(stderr, "usage: %s PMKVD shm|tcp [TEST-GLOB]\nin the guest, also verbs\n",
			argv[0]);
		return 2;
	}
	target = (struct target){
		.pmkvd = argv[1],
		.scheme = argv[2],
		.host = verbs ? "192.0.2.1" : "127.0.0.1",
		.folder = verbs ? "/tmp" : "/dev/shm",
		.configure = rules_configure,
		.seed = 1,
		.medium = PMKV_MEDIUM_MEMORY,
		.emulated = verbs,
	};
	if (argc == 4)
		cmocka_set_test_filter(argv[3]);
	setlinebuf(stdout);
	data_init();

	failures = test_admission() + test_matrix() + test_replicas() + test_revocation() +
		   test_limits();
	if (over("tcp"))
		failures += test_records();
	rig_discard();
	rules_free();
	return failures != 0;
}
