// SPDX-License-Identifier: BSD-3-Clause
#include "suite.h"

int main(int argc, char **argv)
{
	if (argc < 6 || argc > 7) {
		fprintf(stderr,
			"usage: %s PMKVD PROBE SKEWED file|shm|tcp|verbs disk|tmpfs|lines|anonymous|PATH [TEST-GLOB]\n",
			argv[0]);
		return 2;
	}
	rig_aim(argv[1], argv[4], argv[5], argv[6]);
	target.probe = argv[2];
	target.skewed = argv[3];
	return test_calls() + test_memory() + (target.embedded ? 0 : test_locks()) + test_faults() +
		       test_sandbox() + test_life() + test_copies() !=
	       0;
}
