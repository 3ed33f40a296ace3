// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench: the command line, and signals. */
#include <bsd/stdlib.h>
#include <errno.h>
#include <getopt.h>
#include <pmkv/pmkv.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "bench.h"
#include "pattern.h"

#define EXIT_USAGE 2

#define KEYS_MAX	  1000000000
#define COMPARE_VALUE_MAX 65536 /* the peer's tool takes the value as an argument */

static const char usage[] =
	"Usage: pmkv-bench run -u URI [OPTION]...   measure a store, in a pool of its own\n"
	"       pmkv-bench compare [OPTION]...      start pmkvd and Valkey, and measure both\n"
	"\n"
	"  --keys N            how many keys (1000000)\n"
	"  --key-size BYTES    (8)\n"
	"  --value-size BYTES  (16)\n"
	"  --depth N           operations in flight (32)\n"
	"  --core N            pin the client to this core\n"
	"  --json              report in JSON\n"
	"  -h, --help, --version\n"
	"\n"
	"run:\n"
	"  -u, --uri URI       file:DIR, shm:SOCKET or tcp://HOST:PORT ($PMKV_URI)\n"
	"\n"
	"compare:\n"
	"  --rounds N          how many of each server (5)\n"
	"  --server-core N     pin the servers to this core\n"
	"  --dir DIR           a folder on tmpfs to work in (/dev/shm)\n"
	"  --valkey DIR        the folder of valkey-server and its tools (from PATH)\n";

enum {
	OPT_KEYS = 256,
	OPT_KEY_SIZE,
	OPT_VALUE_SIZE,
	OPT_DEPTH,
	OPT_CORE,
	OPT_JSON,
	OPT_VERSION,
	/* The rest are for compare alone. */
	OPT_ROUNDS,
	OPT_SERVER_CORE,
	OPT_DIR,
	OPT_VALKEY,
};

static const struct option long_options[] = {
	{ "uri", required_argument, NULL, 'u' },
	{ "keys", required_argument, NULL, OPT_KEYS },
	{ "key-size", required_argument, NULL, OPT_KEY_SIZE },
	{ "value-size", required_argument, NULL, OPT_VALUE_SIZE },
	{ "depth", required_argument, NULL, OPT_DEPTH },
	{ "core", required_argument, NULL, OPT_CORE },
	{ "json", no_argument, NULL, OPT_JSON },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, OPT_VERSION },
	{ "rounds", required_argument, NULL, OPT_ROUNDS },
	{ "server-core", required_argument, NULL, OPT_SERVER_CORE },
	{ "dir", required_argument, NULL, OPT_DIR },
	{ "valkey", required_argument, NULL, OPT_VALKEY },
	{ 0 },
};

static _Noreturn void exit_usage(void)
{
	fputs("Try 'pmkv-bench --help'.\n", stderr);
	exit(EXIT_USAGE);
}

#define usage_error(...) (complain(__VA_ARGS__), exit_usage())

static size_t number(const char *name, long long min, long long max)
{
	const char *problem;
	long long value = strtonum(optarg, min, max, &problem);

	if (problem)
		usage_error("--%s takes a whole number from %lld to %lld, not '%s'", name, min, max,
			    optarg);
	return (size_t)value;
}

static void set_option(struct options *options, int option, const char *name)
{
	switch (option) {
	case 'u':
		options->uri = optarg;
		break;
	case OPT_KEYS:
		options->keys = number(name, 1, KEYS_MAX);
		break;
	case OPT_KEY_SIZE:
		options->key_size = number(name, 1, PMKV_KEY_MAX);
		break;
	case OPT_VALUE_SIZE:
		options->value_size = number(name, 0, PMKV_VALUE_MAX);
		break;
	case OPT_DEPTH:
		options->depth = number(name, 1, PMKV_INFLIGHT_OPS_MAX);
		break;
	case OPT_CORE:
		options->core = (int)number(name, 0, CPU_SETSIZE - 1);
		break;
	case OPT_JSON:
		options->json = true;
		break;
	case OPT_ROUNDS:
		options->rounds = number(name, 1, ROUNDS_MAX);
		break;
	case OPT_SERVER_CORE:
		options->server_core = (int)number(name, 0, CPU_SETSIZE - 1);
		break;
	case OPT_DIR:
		options->scratch_parent = optarg;
		break;
	case OPT_VALKEY:
		options->valkey_dir = optarg;
		break;
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	case OPT_VERSION:
		printf("pmkv-bench %s\n", pmkv_version());
		exit(EXIT_SUCCESS);
	default:
		exit_usage();
	}
}

typedef int command_fn(const struct options *options);

static command_fn *parse(int argc, char **argv, struct options *options)
{
	const char *compare_only = NULL;
	int option, index = 0;

	while ((option = getopt_long(argc, argv, "u:h", long_options, &index)) != -1) {
		set_option(options, option, long_options[index].name);
		if (option >= OPT_ROUNDS)
			compare_only = long_options[index].name;
	}
	if (optind != argc - 1)
		usage_error("give one command: run or compare");
	if (options->keys - 1 > pattern_mask(options->key_size))
		usage_error("there are not %zu distinct keys of that length; raise --key-size",
			    options->keys);

	if (!strcmp(argv[optind], "run")) {
		if (!options->uri)
			options->uri = getenv("PMKV_URI");
		if (!options->uri)
			usage_error("run needs a store: give -u URI, or set PMKV_URI");
		if (compare_only)
			usage_error("--%s is for compare, not run", compare_only);
		return command_run;
	}
	if (strcmp(argv[optind], "compare") != 0)
		usage_error("unknown command '%s'; give run or compare", argv[optind]);
	if (options->uri)
		usage_error("compare starts its own daemon; to measure yours, use run");
	if (options->value_size > COMPARE_VALUE_MAX)
		usage_error("compare takes a --value-size of at most %d", COMPARE_VALUE_MAX);
	return command_compare;
}

static void note_signal(int number)
{
	interrupted = number;
}

static void catch_signals(void)
{
	/* Without SA_RESTART, so that a wait for a child ends. */
	const struct sigaction action = { .sa_handler = note_signal };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGPIPE, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* under nohup, it stays ignored */
		sigaction(SIGHUP, &action, NULL);
}

int main(int argc, char **argv)
{
	struct options options = {
		.scratch_parent = "/dev/shm",
		.keys = 1000000,
		.key_size = 8,
		.value_size = 16,
		.depth = 32,
		.rounds = 5,
		.core = ANY_CORE,
		.server_core = ANY_CORE,
	};
	command_fn *command = parse(argc, argv, &options);
	int rc;

	catch_signals();
	rc = command(&options);
	if (fflush(stdout) && !interrupted)
		rc = complain("cannot write the report: %s", strerror(errno));

	/* Everything is cleaned up; let the caller see the signal. */
	if (interrupted) {
		signal(interrupted, SIG_DFL);
		raise(interrupted);
	}
	return rc ? EXIT_FAILURE : EXIT_SUCCESS;
}
