// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench: the command line, and signals. */
#include <bsd/stdlib.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <pmkv/pmkv.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "bench.h"
#include "pattern.h"

#define EXIT_USAGE 2

#define KEYS_MAX	 1000000000
#define COMPARE_KEYS_MIN 10000
#define COMPARE_KEYS_MAX (KEYS_MAX / 10) /* some rows take ten times as many */
#define TIME_MAX_MS	 3600000

static const char usage[] =
	"Usage: pmkv-bench run -u URI [OPTION]... [WORKLOAD]...\n"
	"       pmkv-bench compare [OPTION]... [ROW]...\n"
	"\n"
	"run measures your store, in pools of its own. Its workloads are load, put, get,\n"
	"ycsb-a, ycsb-b and ycsb-c. compare starts pmkvd and its peers, and holds them\n"
	"against each other and the machine's floors. Names may be patterns, as 'shm-*'.\n"
	"\n"
	"  --keys N             how many keys (1000000)\n"
	"  --time MS            of each reading (run: 1000; compare: 100)\n"
	"  --core N             pin the client to this core, and more to the next ones\n"
	"  --json               report in JSON\n"
	"  -h, --help, --version\n"
	"\n"
	"run:\n"
	"  -u, --uri URI        the store ($PMKV_URI); repeat it for several shards\n"
	"  --clients N[:M]      for each URI (1); N:M doubles from N to M\n"
	"  --value-size N[:M]   in bytes (16); likewise\n"
	"  --key-size N         in bytes (8)\n"
	"  --depth N            each client's operations in flight (32)\n"
	"  --direct             keep values in memory from pmkv_memory_alloc()\n"
	"  --no-map             send every get as a message\n"
	"  --histogram          draw the latencies\n"
	"\n"
	"compare:\n"
	"  --list               name and describe the rows\n"
	"  --rounds N           readings of each side of a row (11)\n"
	"  --save PREFIX        also write PREFIX.txt, PREFIX.json and PREFIX.svg\n"
	"  --server-core N      pin the servers to this core\n"
	"  --dir DIR            a folder on tmpfs to work in (/dev/shm)\n"
	"  --disk DIR           and one on a disk (/var/tmp)\n"
	"  --valkey DIR         the folder of valkey-server and its tools (from PATH)\n";

enum {
	OPT_KEYS = 256,
	OPT_TIME,
	OPT_CORE,
	OPT_JSON,
	OPT_VERSION,
	/* For run alone, with -u. */
	OPT_CLIENTS,
	OPT_VALUE_SIZE,
	OPT_KEY_SIZE,
	OPT_DEPTH,
	OPT_DIRECT,
	OPT_NO_MAP,
	OPT_HISTOGRAM,
	/* For compare alone. */
	OPT_LIST,
	OPT_ROUNDS,
	OPT_SAVE,
	OPT_SERVER_CORE,
	OPT_DIR,
	OPT_DISK,
	OPT_VALKEY,
};

static const struct option long_options[] = {
	{ "keys", required_argument, NULL, OPT_KEYS },
	{ "time", required_argument, NULL, OPT_TIME },
	{ "core", required_argument, NULL, OPT_CORE },
	{ "json", no_argument, NULL, OPT_JSON },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, OPT_VERSION },
	{ "uri", required_argument, NULL, 'u' },
	{ "clients", required_argument, NULL, OPT_CLIENTS },
	{ "value-size", required_argument, NULL, OPT_VALUE_SIZE },
	{ "key-size", required_argument, NULL, OPT_KEY_SIZE },
	{ "depth", required_argument, NULL, OPT_DEPTH },
	{ "direct", no_argument, NULL, OPT_DIRECT },
	{ "no-map", no_argument, NULL, OPT_NO_MAP },
	{ "histogram", no_argument, NULL, OPT_HISTOGRAM },
	{ "list", no_argument, NULL, OPT_LIST },
	{ "rounds", required_argument, NULL, OPT_ROUNDS },
	{ "save", required_argument, NULL, OPT_SAVE },
	{ "server-core", required_argument, NULL, OPT_SERVER_CORE },
	{ "dir", required_argument, NULL, OPT_DIR },
	{ "disk", required_argument, NULL, OPT_DISK },
	{ "valkey", required_argument, NULL, OPT_VALKEY },
	{ 0 },
};

static _Noreturn void exit_usage(void)
{
	fputs("Try 'pmkv-bench --help'.\n", stderr);
	exit(EXIT_USAGE);
}

#define usage_error(...) (complain(__VA_ARGS__), exit_usage())

static size_t number(const char *name, const char *text, long long min, long long max)
{
	const char *problem;
	long long value = strtonum(text, min, max, &problem);

	if (problem)
		usage_error("--%s takes a whole number from %lld to %lld, not '%s'", name, min, max,
			    text);
	return (size_t)value;
}

static struct sweep sweep(const char *name, char *text, long long min, long long max)
{
	size_t first = number(name, strsep(&text, ":"), min, max);

	return (struct sweep){ first, text ? number(name, text, (long long)first, max) : first };
}

static void set_run_option(struct options *options, int option, const char *name)
{
	switch (option) {
	case OPT_CLIENTS:
		options->clients = sweep(name, optarg, 1, CLIENTS_MAX);
		break;
	case OPT_VALUE_SIZE:
		options->value_size = sweep(name, optarg, 0, PMKV_VALUE_MAX);
		break;
	case OPT_KEY_SIZE:
		options->key_size = number(name, optarg, 1, PMKV_KEY_MAX);
		break;
	case OPT_DEPTH:
		options->depth = number(name, optarg, 1, PMKV_INFLIGHT_OPS_MAX);
		break;
	case OPT_DIRECT:
		options->direct = true;
		break;
	case OPT_NO_MAP:
		options->no_map = true;
		break;
	case OPT_HISTOGRAM:
		options->histogram = true;
		break;
	default:
		if (options->uri_count == URIS_MAX)
			usage_error("give at most %d URIs", URIS_MAX);
		options->uris[options->uri_count++] = optarg;
	}
}

static void set_compare_option(struct options *options, int option, const char *name)
{
	switch (option) {
	case OPT_LIST:
		options->list = true;
		break;
	case OPT_ROUNDS:
		options->rounds = number(name, optarg, 1, ROUNDS_MAX);
		break;
	case OPT_SAVE:
		options->save_prefix = optarg;
		break;
	case OPT_SERVER_CORE:
		options->server_core = (int)number(name, optarg, 0, CPU_SETSIZE - 1);
		break;
	case OPT_DIR:
		options->tmpfs_dir = optarg;
		break;
	case OPT_DISK:
		options->disk_dir = optarg;
		break;
	default:
		options->valkey_dir = optarg;
	}
}

static void set_option(struct options *options, int option, const char *name)
{
	switch (option) {
	case OPT_KEYS:
		options->keys = number(name, optarg, 1, KEYS_MAX);
		break;
	case OPT_TIME:
		options->time_ns = number(name, optarg, 1, TIME_MAX_MS) * NS_PER_MS;
		break;
	case OPT_CORE:
		options->core = (int)number(name, optarg, 0, CPU_SETSIZE - 1);
		break;
	case OPT_JSON:
		options->json = true;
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

bool options_choose(const struct options *options, const char *name)
{
	for (size_t i = 0; i < options->name_count; i++)
		if (!fnmatch(options->names[i], name, 0))
			return true;
	return !options->name_count;
}

static void check_names(const struct command *command, const struct options *options)
{
	for (size_t i = 0; i < options->name_count; i++) {
		size_t index = 0;

		while (command->item(index) && fnmatch(options->names[i], command->item(index), 0))
			index++;
		if (!command->item(index))
			usage_error("%s has nothing called '%s'%s", command->name,
				    options->names[i],
				    command == &compare_command ? "; --list names its rows" : "");
	}
}

static void check_run(struct options *options)
{
	if (!options->uri_count)
		options->uris[options->uri_count++] = getenv("PMKV_URI");
	if (!options->uris[0])
		usage_error("run needs a store: give -u URI, or set PMKV_URI");
	if ((options->keys ? options->keys : DEFAULT_KEYS) - 1 > pattern_mask(options->key_size))
		usage_error(
			"there are not enough keys of that length; lower --keys or raise --key-size");
	for (size_t i = 0; i < options->uri_count; i++)
		if (options->clients.last > 1 &&
		    !strncmp(options->uris[i], "file:", strlen("file:")))
			usage_error("an embedded store takes one client; for more, start pmkvd");
}

static const struct command *parse(int argc, char **argv, struct options *options)
{
	const char *run_only = NULL, *compare_only = NULL;
	const struct command *command;
	int option, index = 0;

	while ((option = getopt_long(argc, argv, "u:h", long_options, &index)) != -1) {
		const char *name = option == 'u' ? "uri" : long_options[index].name;

		if (option >= OPT_LIST)
			set_compare_option(options, option, compare_only = name);
		else if (option >= OPT_CLIENTS || option == 'u')
			set_run_option(options, option, run_only = name);
		else
			set_option(options, option, name);
	}
	if (optind == argc)
		usage_error("give a command: run or compare");
	options->names = argv + optind + 1;
	options->name_count = argc - optind - 1;

	if (!strcmp(argv[optind], run_command.name)) {
		command = &run_command;
		if (compare_only)
			usage_error("--%s is for compare, not run", compare_only);
		check_run(options);
	} else if (!strcmp(argv[optind], compare_command.name)) {
		command = &compare_command;
		if (run_only)
			usage_error("--%s is for run; compare starts its own stores", run_only);
		if (options->keys &&
		    (options->keys < COMPARE_KEYS_MIN || options->keys > COMPARE_KEYS_MAX))
			usage_error("compare takes from %d to %d --keys", COMPARE_KEYS_MIN,
				    COMPARE_KEYS_MAX);
	} else {
		usage_error("unknown command '%s'; give run or compare", argv[optind]);
	}
	check_names(command, options);
	return command;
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
		.core = ANY_CORE,
		.key_size = DEFAULT_KEY_BYTES,
		.value_size = { DEFAULT_VALUE_BYTES, DEFAULT_VALUE_BYTES },
		.clients = { 1, 1 },
		.tmpfs_dir = "/dev/shm",
		.disk_dir = "/var/tmp",
		.server_core = ANY_CORE,
	};
	const struct command *command = parse(argc, argv, &options);
	int rc;

	catch_signals();
	rc = command->run(&options);
	if ((fflush(stdout) || ferror(stdout)) && !interrupted)
		rc = complain("cannot write the report: %s", strerror(errno));

	/* Everything is cleaned up; let the caller see the signal. */
	if (interrupted) {
		signal(interrupted, SIG_DFL);
		raise(interrupted);
	}
	return rc ? EXIT_FAILURE : EXIT_SUCCESS;
}
