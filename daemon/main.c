// SPDX-License-Identifier: BSD-3-Clause
/* pmkvd: the command line. The one-shard flags become a configuration like any other. */
#include <bsd/stdlib.h>
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "keys.h"
#include "log.h"
#include "metrics.h"
#include "security.h"
#include "serve.h"
#include "support.h"

#define EXIT_USAGE 2

static const char help[] =
	"Usage: pmkvd --data DIR --listen URI [--listen URI]... [--core N] [OPTION]...\n"
	"       pmkvd --config FILE [OPTION]...\n"
	"Serve pmkv pools in the foreground, until SIGTERM or SIGINT.\n"
	"\n"
	"One shard:\n"
	"  --data DIR      keep the pools in DIR, which is created if missing,\n"
	"                  or on a devdax device\n"
	"  --listen URI    accept clients at shm:SOCKET, tcp://HOST:PORT\n"
	"                  or verbs://HOST:PORT\n"
	"  --core N        pin the shard to core N\n"
	"  --plugin NAME   run a shipped plugin, or one at a path; may be repeated\n"
	"  --param K=V     give the plugins a parameter; may be repeated\n"
	"Many shards:\n"
	"  --config FILE   read a JSON file, or JSON given in its place\n"
	"Options:\n"
	"  --access FILE   admit only the principals of FILE, and demand TLS on tcp://\n"
	"  --metrics ADDR  serve Prometheus metrics over HTTP at HOST:PORT\n"
	"  --log-level L   log up to error, warning, info (the default) or debug\n"
	"  --check         print the resulting configuration; open nothing\n"
	"  --insecure      listen beyond loopback, with no access control\n"
	"  --help          print this\n"
	"  --version       print the version\n"
	"\n"
	"Example: pmkvd --data ./pools --listen shm:./pmkv.sock\n"
	"See pmkvd(8) and pmkvd.conf(5).\n";

static const struct option options[] = {
	{ "data", required_argument, NULL, 'd' },
	{ "listen", required_argument, NULL, 'l' },
	{ "core", required_argument, NULL, 'C' },
	{ "plugin", required_argument, NULL, 'p' },
	{ "config", required_argument, NULL, 'c' },
	{ "access", required_argument, NULL, 'a' },
	{ "check", no_argument, NULL, 'k' },
	{ "insecure", no_argument, NULL, 'i' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'v' },
	{ "param", required_argument, NULL, 'P' },
	{ "metrics", required_argument, NULL, 'm' },
	{ "log-level", required_argument, NULL, 'L' },
	{ 0 },
};

struct flags {
	const char *metrics; /* these two take the place of the configuration's */
	const char *log_level;
	const char *source; /* of --config */
	const char *access;
	cJSON *shard;	    /* what the one-shard flags describe */
	const char *answer; /* to --help or --version */
	bool check;
	bool insecure;
};

static void append(cJSON *object, const char *key, const char *text)
{
	cJSON *array = json_get(object, key);

	if (!array)
		array = or_exit(cJSON_AddArrayToObject(object, key));
	cJSON_AddItemToArray(array, or_exit(cJSON_CreateString(text)));
}

static int take_core(cJSON *shard, const char *arg, struct error *err)
{
	const char *problem;
	long long core = strtonum(arg, 0, CORE_MAX, &problem);

	if (problem)
		return failure(err, -EINVAL, "--core: expected an integer from 0 to %d, not '%s'",
			       CORE_MAX, arg);
	or_exit(cJSON_AddNumberToObject(shard, "core", (double)core));
	return 0;
}

static int take_param(cJSON *shard, const char *arg, struct error *err)
{
	const char *value = strchr(arg, '=');
	char *name;

	if (!value)
		return failure(err, -EINVAL, "--param: expected NAME=VALUE, not '%s'", arg);
	name = or_exit(strndup(arg, (size_t)(value - arg)));
	or_exit(cJSON_AddStringToObject(
		json_get(shard, "ado_params")
			?: or_exit(cJSON_AddObjectToObject(shard, "ado_params")),
		name, value + 1));
	free(name);
	return 0;
}

static int take_option(struct flags *flags, const struct option *option, struct error *err)
{
	struct listen_addr address;

	if (option->has_arg && !*optarg)
		return failure(err, -EINVAL, "--%s: the value is empty", option->name);
	if (option->val == 'c' ? !!flags->source
			       : option->val != 'l' && json_get(flags->shard, option->name))
		return failure(err, -EINVAL, "--%s is given twice", option->name);

	switch (option->val) {
	case 'd':
		or_exit(cJSON_AddStringToObject(flags->shard, "data", optarg));
		break;
	case 'l':
		if (listen_parse(optarg, NULL, &address, err))
			return failure(err, -EINVAL, "--listen: %s", err->text);
		append(flags->shard, "listen", optarg);
		break;
	case 'C':
		return take_core(flags->shard, optarg, err);
	case 'p':
		append(flags->shard, "ado_plugins", optarg);
		break;
	case 'P':
		return take_param(flags->shard, optarg, err);
	case 'c':
		flags->source = optarg;
		break;
	case 'a':
		if (flags->access)
			return failure(err, -EINVAL, "--access is given twice");
		flags->access = optarg;
		break;
	case 'm':
		flags->metrics = optarg;
		break;
	case 'L':
		flags->log_level = optarg;
		break;
	case 'k':
		flags->check = true;
		break;
	case 'i':
		flags->insecure = true;
		break;
	default:
		flags->answer = option->val == 'h' ? help : "pmkvd " PMKV_VERSION "\n";
	}
	return 0;
}

static int parse_flags(int argc, char **argv, struct flags *flags, struct error *err)
{
	for (int at = optind, index, found;
	     (found = getopt_long(argc, argv, "+:", options, &index)) != -1; at = optind) {
		if (found == ':')
			return failure(err, -EINVAL, "%s needs a value", argv[at]);
		if (found == '?')
			return failure(err, -EINVAL, "unknown option '%s'", argv[at]);
		if (take_option(flags, &options[index], err))
			return -EINVAL;
		if (flags->answer)
			return 0;
	}
	if (optind < argc)
		return failure(err, -EINVAL, "unexpected argument '%s'", argv[optind]);
	if (flags->source && flags->shard->child)
		return failure(
			err, -EINVAL,
			"--config does not go with --data, --listen, --core, --plugin or --param");
	if (!flags->source && !(json_get(flags->shard, "data") && json_get(flags->shard, "listen")))
		return failure(err, -EINVAL, "give both --data and --listen, or else --config");
	return 0;
}

static void override(cJSON *root, const char *key, const char *text)
{
	if (!text || !cJSON_IsObject(root))
		return;
	cJSON_DeleteItemFromObjectCaseSensitive(root, key);
	or_exit(cJSON_AddStringToObject(root, key, text));
}

/* --access is the key security.access_path. The schema judges whatever else is there. */
static int build_config(const struct flags *flags, struct config *config, struct error *err)
{
	cJSON *security = json_get(config->json, "security");

	if (flags->access && json_get(security, "access_path"))
		return failure(err, -EINVAL,
			       "security.access_path: expected either this or --access, not both");
	if (flags->access && cJSON_IsObject(config->json)) {
		security = security ?: or_exit(cJSON_AddObjectToObject(config->json, "security"));
		or_exit(cJSON_AddStringToObject(security, "access_path", flags->access));
	}
	override(config->json, "metrics", flags->metrics);
	override(config->json, "log_level", flags->log_level);
	return config_build(config, err) ?: exporter_check(config, err);
}

static int load_config(const struct flags *flags, struct config *config, struct error *err)
{
	int rc;

	if (!flags->source) {
		config->json = or_exit(cJSON_CreateObject());
		cJSON_AddItemToArray(or_exit(cJSON_AddArrayToObject(config->json, "shards")),
				     or_exit(cJSON_Duplicate(flags->shard, true)));
		return build_config(flags, config, err);
	}
	rc = json_load(flags->source, &config->json, err);
	if (!rc)
		rc = build_config(flags, config, err);
	if (rc)
		error_set(err, "%.200s: %s",
			  json_is_inline(flags->source) ? "--config" : flags->source, err->text);
	return rc;
}

static int usage_error(const struct error *err)
{
	log_line(LOG_ERR, "%s (see pmkvd --help)", err->text);
	return EXIT_USAGE;
}

static int print(const char *text, const char *end)
{
	if (printf("%s%s", text, end) < 0 || fflush(stdout)) {
		log_line(LOG_ERR, "cannot write to standard output: %m");
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}

/* One that is missing may be on the machine that the configuration is for. */
static bool check_access(const struct config *config)
{
	struct access_file file = { .path = security_path(config, "access_path") };
	struct error err;
	int rc = file.path ? access_file_read(&file, &err) : 0;

	if (rc)
		log_line(rc == -ENOENT ? LOG_WARNING : LOG_ERR, "%s", err.text);
	access_put(file.rules);
	return !rc || rc == -ENOENT;
}

static int check(const struct config *config)
{
	char *text = or_exit(cJSON_Print(config->json));
	int status;

	report_unsupported(config, LOG_WARNING);
	report_exposed(config, LOG_WARNING, "serving it needs --insecure, or else --access");
	status = check_access(config) ? print(text, "\n") : EXIT_FAILURE;
	free(text);
	return status;
}

static int start(const struct config *config, bool insecure)
{
	bool debug = json_int(config->json, "debug_level", 0);
	struct error err;

	log_set_level(json_string(config->json, "log_level") ?: debug ? "debug" : "info");
	if (report_unsupported(config, LOG_ERR))
		return EXIT_FAILURE;
	if (insecure)
		report_exposed(config, LOG_WARNING,
			       "whoever reaches it can read and erase every pool");
	else if (report_exposed(
			 config, LOG_ERR,
			 "use shm: or tcp:// on loopback, give --access, or pass --insecure"))
		return EXIT_FAILURE;

	if (serve(config, insecure, &err)) {
		log_line(LOG_ERR, "%s", err.text);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}

static int run(const struct flags *flags)
{
	struct config config = { 0 };
	int status = EXIT_FAILURE;
	struct error err;

	if (!load_config(flags, &config, &err))
		status = flags->check ? check(&config) : start(&config, flags->insecure);
	else if (flags->source)
		log_line(LOG_ERR, "%s", err.text);
	else
		status = usage_error(&err);
	config_free(&config);
	return status;
}

/* Were standard error closed, a pool could get its descriptor, and the log would land in it. */
static bool fill_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDONLY);
	while (fd >= 0 && fd <= STDERR_FILENO);
	return fd >= 0 && !close(fd);
}

int main(int argc, char **argv)
{
	struct flags flags = { 0 };
	struct error err;
	int status;

	if (!fill_standard_descriptors()) {
		log_line(LOG_ERR, "cannot open /dev/null: %m");
		return EXIT_FAILURE;
	}
	/* Left to rise by itself, it lets every arena keep a freed checkpoint's megabytes. */
	mallopt(M_MMAP_THRESHOLD, 128 * KIB);
	flags.shard = or_exit(cJSON_CreateObject());
	if (parse_flags(argc, argv, &flags, &err))
		status = usage_error(&err);
	else
		status = flags.answer ? print(flags.answer, "") : run(&flags);
	cJSON_Delete(flags.shard);
	return status;
}
