// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

int main(int argc, char **argv)
{
	int failures;

	if (argc < 4 || argc > 5) {
		fprintf(stderr, "usage: unshare -r %s PMKVD TALLY CDP [PATTERN]\n", argv[0]);
		return 2;
	}
	cmocka_set_test_filter(argv[4]);
	rig_open(argv + 1, "/dev/shm");
	failures = test_calls() + test_failures() + test_moves() + test_plugins();
	rig_close();
	return failures != 0;
}
