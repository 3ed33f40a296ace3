// SPDX-License-Identifier: BSD-3-Clause
/* Valkey, or Redis, as a contender, driven by its own benchmark tool. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "child.h"
#include "contender.h"

/* The tool turns this into as many digits: a random number below its -r. */
#define PLACEHOLDER	  "__rand_int__"
#define PLACEHOLDER_BYTES (sizeof(PLACEHOLDER) - 1)

/* Writes each key that the tool can draw from -r KEYS. Its arguments: key, value, KEYS. */
static const char load_script[] = "local prefix = ARGV[1]:sub(1, -13) "
				  "for i = 0, ARGV[3] - 1 do "
				  "redis.call('SET', prefix .. string.format('%012d', i), ARGV[2]) "
				  "end "
				  "return redis.call('DBSIZE')";

struct round {
	const struct valkey *valkey;
	const struct options *options;
	char socket[PATH_MAX];
	char keys[LABEL_BYTES];
	char depth[LABEL_BYTES];
	char *key;
	char *value;
};

static char *tool_path(const char *dir, const char *family, const char *tool)
{
	char *path;

	return asprintf(&path, "%s%s%s-%s", dir ? dir : "", dir ? "/" : "", family, tool) < 0
		       ? NULL
		       : path;
}

void valkey_free(struct valkey *valkey)
{
	free(valkey->server);
	free(valkey->cli);
	free(valkey->benchmark);
}

/* Returns 0, -1 or CHILD_NOT_FOUND. The label is the server's own word, not its file's name. */
static int identify(struct valkey *valkey, const char *dir, const char *family)
{
	char *output;
	int status;

	valkey_free(valkey);
	valkey->server = tool_path(dir, family, "server");
	valkey->cli = tool_path(dir, family, "cli");
	valkey->benchmark = tool_path(dir, family, "benchmark");
	if (!valkey->server || !valkey->cli || !valkey->benchmark)
		return complain("out of memory");

	status =
		child_try((const char *[]){ valkey->server, "--version", NULL }, ANY_CORE, &output);
	if (status >= 0 && status != CHILD_NOT_FOUND &&
	    (status ||
	     sscanf(output, "%31[A-Za-z] server v=%31[0-9.]", valkey->name, valkey->version) != 2))
		status = complain("%s does not give its name and version: %s", valkey->server,
				  output);
	free(output);
	return status;
}

int valkey_find(struct valkey *valkey, const struct options *options)
{
	const char *dir = options->valkey_dir;
	int rc;

	*valkey = (struct valkey){ .key_size = MAX(options->key_size, PLACEHOLDER_BYTES) };
	rc = identify(valkey, dir, "valkey");
	if (rc == CHILD_NOT_FOUND)
		rc = identify(valkey, dir, "redis");
	if (rc == CHILD_NOT_FOUND)
		return complain(
			"no valkey-server or redis-server in %s; install one, or give its folder to --valkey",
			dir ? dir : "PATH");
	return rc;
}

static bool answers(void *arg)
{
	const struct round *round = arg;
	const char *argv[] = { round->valkey->cli, "-s", round->socket, "PING", NULL };
	char *output;
	int status = child_try(argv, ANY_CORE, &output);

	free(output);
	/* Without the tool there is nothing to wait for, and its next use says so. */
	return !status || status == CHILD_NOT_FOUND;
}

/* Runs the command in @argv, whose first three are left for the tool and its socket. */
static int expect(const struct round *round, const char **argv, const char *line)
{
	char *output, *rest;
	const char *found;
	int rc;

	argv[0] = round->valkey->cli;
	argv[1] = "-s";
	argv[2] = round->socket;
	if (child_run(argv, ANY_CORE, &output))
		return -1;
	rest = output;
	while ((found = strsep(&rest, "\r\n")) && strcmp(found, line) != 0)
		continue;
	rc = found ? 0
		   : complain("%s answered %s with \"%s\", and no \"%s\"", round->valkey->name,
			      argv[3], output, line);
	free(output);
	return rc;
}

#define EXPECT(round, line, ...) \
	expect(round, (const char *[]){ NULL, NULL, NULL, __VA_ARGS__, NULL }, line)

/* Times a SET of @value, or a GET if that is NULL, on keys drawn from @range. */
static int time_command(const struct round *round, const char *range, const char *value,
			double *ops_per_s)
{
	/* clang-format off */
	const char *argv[] = {
		round->valkey->benchmark, "--csv",
		"-s", round->socket,
		"-c", "1",
		"-P", round->depth,
		"-n", round->keys,
		"-r", range,
		value ? "SET" : "GET", round->key, value, NULL,
	};
	/* clang-format on */
	const char *row, *field;
	char *output;

	if (child_run(argv, round->options->core, &output))
		return -1;
	/* A row of headings, then "COMMAND","OPS A SECOND",... */
	row = strstr(output, "\n\"");
	field = row ? strstr(row, "\",\"") : NULL;
	*ops_per_s = field ? strtod(field + strlen("\",\""), NULL) : 0;
	free(output);
	if (!isnormal(*ops_per_s))
		return complain("%s gave no rate; it counts whole milliseconds, so raise --keys",
				argv[0]);
	return 0;
}

/*
 * The tool draws keys with replacement. From its widest range nearly every SET
 * is an insertion; for the rest to hit, every key of a narrow one is loaded.
 */
static int measure(const struct round *round, double figures[PHASES])
{
	if (EXPECT(round, "0", "DBSIZE") ||
	    time_command(round, "2147483647", round->value, &figures[PHASE_PUT]) ||
	    EXPECT(round, "OK", "FLUSHALL", "SYNC") ||
	    EXPECT(round, round->keys, "EVAL", load_script, "0", round->key, round->value,
		   round->keys) ||
	    time_command(round, round->keys, round->value, &figures[PHASE_OVERWRITE]) ||
	    EXPECT(round, round->keys, "DBSIZE") ||
	    time_command(round, round->keys, NULL, &figures[PHASE_GET]))
		return -1;
	return EXPECT(round, "keyspace_misses:0", "INFO", "stats");
}

static int serve(struct round *round, const char *scratch, double figures[PHASES])
{
	/* clang-format off */
	const char *argv[] = {
		round->valkey->server,
		"--port", "0",
		"--unixsocket", round->socket,
		"--dir", scratch,
		"--save", "",
		"--appendonly", "no",
		NULL,
	};
	/* clang-format on */
	struct child server = { .argv = argv, .core = round->options->server_core };
	int rc;

	if (child_start(&server))
		return -1;
	rc = child_await(&server, answers, round);
	if (!rc)
		rc = measure(round, figures);
	child_close(&server);
	return rc;
}

int valkey_round(const struct valkey *valkey, const struct options *options, const char *scratch,
		 double figures[PHASES])
{
	size_t prefix_len = valkey->key_size - PLACEHOLDER_BYTES;
	struct round round = {
		.valkey = valkey,
		.options = options,
		.key = calloc(1, valkey->key_size + 1),
		.value = calloc(1, options->value_size + 1),
	};
	int rc;

	snprintf(round.socket, sizeof(round.socket), "%s/socket", scratch);
	snprintf(round.keys, sizeof(round.keys), "%zu", options->keys);
	snprintf(round.depth, sizeof(round.depth), "%zu", options->depth);
	if (round.key && round.value) {
		memset(round.key, 'k', prefix_len);
		memcpy(round.key + prefix_len, PLACEHOLDER, sizeof(PLACEHOLDER));
		memset(round.value, 'v', options->value_size);
		rc = serve(&round, scratch, figures);
	} else {
		rc = complain("out of memory");
	}
	free(round.value);
	free(round.key);
	return rc;
}
