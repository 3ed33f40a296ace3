// SPDX-License-Identifier: BSD-3-Clause
/* Runs rounds of a scenario until it has checked enough crash images on each medium. */
#include <bsd/stdlib.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "internal.h"

#define START_NS      (1700000000 * NS_PER_S)
#define ROUND_LIMIT_S 300U

static const char usage[] = "usage: %s pmem|file IMAGES [SEED]";

static const char *const count_names[COUNT_KINDS] = {
	[COUNT_IMAGE] = "images",
	[COUNT_RECOVERY_IMAGE] = "images of a recovery",
	[COUNT_DAEMON_DEATH] = "deaths of the daemon",
	[COUNT_HOST_DEATH] = "deaths of the host in a step",
	[COUNT_RECOVERY_DEATH] = "deaths of the host in a recovery",
	[COUNT_UNDONE] = "steps cut short and found undone",
	[COUNT_DONE] = "steps cut short and found done, in all or part",
};

static uint64_t simulated_ns;
static char replay[128];

/*
 * The linker sends every call of clock_gettime() here, so that a seed decides everything.
 * It must be visible, or a sanitized shared library that reads the clock will not link.
 */
__attribute__((visibility("default"))) int
simulated_clock(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");

int simulated_clock(clockid_t clock, struct timespec *now)
{
	simulated_ns += NS_PER_US;
	now->tv_sec = (time_t)(simulated_ns / NS_PER_S);
	now->tv_nsec = (long)(simulated_ns % NS_PER_S);
	return 0;
}

static void say_how_to_replay(int signal_number)
{
	if (write(STDERR_FILENO, replay, strlen(replay)) < 0)
		_exit(1);
	raise(signal_number);
}

static uint64_t parse_number(const char *text)
{
	const char *problem;
	long long number = strtonum(text, 1, LLONG_MAX, &problem);

	if (problem)
		errx(2, "%s is %s: give a whole number from 1", text, problem);
	return (uint64_t)number;
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_handler = say_how_to_replay, .sa_flags = SA_RESETHAND };
	uint64_t counts[COUNT_KINDS] = { 0 };
	bool complete = true;
	uint64_t images;
	uint64_t seed;

	if (argc < 3 || argc > 4 || (strcmp(argv[1], "pmem") && strcmp(argv[1], "file")))
		errx(2, usage, argv[0]);
	images = parse_number(argv[2]);
	seed = argv[3] ? parse_number(argv[3]) : 1;

	/* Each image reuses the memory of the last, in place of faulting in its own. */
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, INT_MAX);
	sigaction(SIGABRT, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
	sigaction(SIGSEGV, &action, NULL);

	for (; counts[COUNT_IMAGE] < images; seed++) {
		snprintf(replay, sizeof(replay), "replay with: %s 1 %" PRIu64 "\n", argv[1], seed);
		alarm(ROUND_LIMIT_S);
		simulated_ns = START_NS;
		run_round(!strcmp(argv[1], "file"), seed, counts);
	}
	for (enum count kind = 0; kind < COUNT_KINDS; kind++) {
		printf("%8" PRIu64 " %s\n", counts[kind], count_names[kind]);
		complete &= counts[kind] > 0;
	}
	if (!complete)
		errx(1, "a count is zero: ask for more images");
	printf("%s: nothing lost, torn or leaked\n", argv[1]);
	return 0;
}
