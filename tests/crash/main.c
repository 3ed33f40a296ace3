// SPDX-License-Identifier: BSD-3-Clause
/* The power-loss simulator: runs rounds until it has checked enough crash images. */
#include <bsd/stdlib.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "devices.h"
#include "machine.h"

#define START_NS (1700000000 * NS_PER_S)

/* A round takes seconds. One that takes this long will never end. */
#define ROUND_LIMIT_S 300U

/* A short run gets this many more on a medium, if chance has left one of its counts at zero. */
#define EXTRA_ROUNDS 8U

/* Of every so many images, one is of a file: they cost about twice as much. */
#define FILE_SHARE 4U

static const char usage[] =
	"usage: crash [--images N] [--seed S] [--medium pmem|file|devdax]\n"
	"\n"
	"Runs whole rounds, with seeds S, S+1 and so on, until N crash images have been\n"
	"checked and every kind of event has been met. The defaults are 20000 images,\n"
	"seed 1, and pmem and file. With devdax, the subject is the region table.\n";

struct options {
	uint64_t images;
	uint64_t seed;
	enum medium medium; /* MEDIUM_COUNT for both */
	bool devdax;
};

static const struct machine_ops *const machine_kinds[MEDIUM_COUNT] = {
	[MEDIUM_PMEM] = &pmem_machine_ops,
	[MEDIUM_FILE] = &file_machine_ops,
};

uint64_t simulated_ns;

static char replay[128];

/* The linker sends every call of clock_gettime() here, so that a seed decides everything. */
int simulated_clock(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");

int simulated_clock(clockid_t clock, struct timespec *now)
{
	now->tv_sec = (time_t)(simulated_ns / NS_PER_S);
	now->tv_nsec = (long)(simulated_ns % NS_PER_S);
	return 0;
}

/* A failed check, a failed assertion, a wild pointer and an endless loop all end here. */
static void say_how_to_replay(int signal_number)
{
	if (write(STDERR_FILENO, replay, strlen(replay)) < 0)
		_exit(1);
	raise(signal_number);
}

static void catch_failures(void)
{
	struct sigaction action = { .sa_handler = say_how_to_replay, .sa_flags = SA_RESETHAND };

	sigaction(SIGABRT, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
	sigaction(SIGSEGV, &action, NULL);
}

static uint64_t parse_number(const char *option, const char *text, long long least)
{
	const char *problem;
	long long number = strtonum(text, least, LLONG_MAX, &problem);

	if (problem)
		errx(2, "--%s is %s: give a whole number from %lld", option, problem, least);
	return (uint64_t)number;
}

static enum medium parse_medium(const char *text)
{
	for (enum medium medium = 0; medium < MEDIUM_COUNT; medium++) {
		if (strcasecmp(text, medium_names[medium]) == 0)
			return medium;
	}
	errx(2, "--medium is unknown: give pmem, file or devdax");
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "images", required_argument, NULL, 'i' },
		{ "seed", required_argument, NULL, 's' },
		{ "medium", required_argument, NULL, 'm' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { .images = 20000, .seed = 1, .medium = MEDIUM_COUNT };
	int option;

	while ((option = getopt_long(argc, argv, "", known, NULL)) != -1) {
		if (option == 'i')
			options.images = parse_number("images", optarg, 1);
		else if (option == 's')
			options.seed = parse_number("seed", optarg, 0);
		else if (option == 'm' && !strcasecmp(optarg, "devdax"))
			options.devdax = true;
		else if (option == 'm')
			options.medium = parse_medium(optarg);
		else
			break;
	}
	if (option != -1 || optind != argc) {
		fputs(usage, option == 'h' ? stdout : stderr);
		exit(option == 'h' ? 0 : 2);
	}
	return options;
}

static void begin_round(const char *medium, uint64_t seed)
{
	snprintf(replay, sizeof(replay), "replay with: --medium %s --seed %" PRIu64 " --images 1\n",
		 medium, seed);
	alarm(ROUND_LIMIT_S);
}

static int conclude(bool complete, uint64_t images, uint64_t rounds)
{
	if (!complete)
		errx(1, "a count is zero: the workload no longer reaches that event");
	printf("\n%" PRIu64 " images in %" PRIu64 " rounds: nothing lost, torn or leaked\n", images,
	       rounds);
	return 0;
}

static int run_devdax(struct options options)
{
	uint64_t images = 0;
	uint64_t rounds = 0;

	for (; images < options.images; rounds++) {
		begin_round("devdax", options.seed + rounds);
		shutdowns_check(options.seed + rounds);
		images += devices_round(options.seed + rounds);
	}
	return conclude(devices_report(), images, rounds);
}

static void run_round(enum medium medium, uint64_t seed, struct tally *tally)
{
	struct round *round = must(calloc(1, sizeof(*round)));
	struct machine *machine = machine_new(machine_kinds[medium], round, seed);

	begin_round(medium_names[medium], seed);
	simulated_ns = START_NS;
	round->tally = tally;
	machine->watched = true;
	machine->ops->init(machine);
	workload_round(machine);
	machine_free(machine);
	free(round);
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);
	struct tally tallies[MEDIUM_COUNT] = { 0 };
	const uint64_t *pmem_images = &tallies[MEDIUM_PMEM].counts[EVENT_IMAGE];
	const uint64_t *file_images = &tallies[MEDIUM_FILE].counts[EVENT_IMAGE];
	uint64_t images = 0;
	uint64_t rounds = 0;
	bool complete = true;

	/* Each image reuses the memory of the last, in place of faulting in its own. */
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, INT_MAX);
	catch_failures();
	if (options.devdax)
		return run_devdax(options);

	while (images < options.images) {
		enum medium medium = options.medium;

		if (medium == MEDIUM_COUNT)
			medium = *file_images * FILE_SHARE < images ? MEDIUM_FILE : MEDIUM_PMEM;
		run_round(medium, options.seed + rounds++, &tallies[medium]);
		images = *pmem_images + *file_images;
		if (isatty(STDERR_FILENO))
			fprintf(stderr, "%" PRIu64 " of %" PRIu64 "\r", images, options.images);
	}
	for (enum medium medium = 0; medium < MEDIUM_COUNT; medium++) {
		if (options.medium != MEDIUM_COUNT && options.medium != medium)
			continue;
		for (unsigned i = 0; i < EXTRA_ROUNDS && !tally_complete(&tallies[medium], medium);
		     i++)
			run_round(medium, options.seed + rounds++, &tallies[medium]);
		complete &= tally_complete(&tallies[medium], medium);
	}
	tally_report(tallies);
	return conclude(complete, *pmem_images + *file_images, rounds);
}
