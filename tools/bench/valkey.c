// SPDX-License-Identifier: BSD-3-Clause
/* Valkey, or Redis, as a peer, driven by its own benchmark tool. */
#include <stdlib.h>
#include <string.h>

#include "probe.h"

/* The tool turns this into as many digits: a random number below its -r. */
#define KEY	     "__rand_int__"
#define VALUE	     "0123456789abcdef"
#define FIRST_KEY    "000000000000"
#define REQUEST	     "01234567"
#define WIDEST_RANGE "2147483647"

#define TIME_MIN_NS	(10 * NS_PER_MS) /* the tool counts whole milliseconds */
#define FIRST_PIPELINES 20

_Static_assert(sizeof(VALUE) - 1 == DEFAULT_VALUE_BYTES, "the peer's values must match pmkv's");

/* Writes each key that the tool can draw from -r KEYS. Its arguments: value, KEYS. */
static const char load_script[] = "for i = 0, ARGV[2] - 1 do "
				  "redis.call('SET', string.format('%012d', i), ARGV[1]) "
				  "end "
				  "return redis.call('DBSIZE')";

static const char echo_library[] =
	"#!lua name=bench\n"
	"redis.register_function('echo', function(keys, args) return args[1] end)";

/* Found once, before any fixture opens. */
static struct {
	char server[PATH_MAX];
	char cli[PATH_MAX];
	char benchmark[PATH_MAX];
} programs;

struct valkey {
	struct child server;
	char socket[PATH_MAX];
	char port[LABEL_BYTES];
	char keys[LABEL_BYTES];
	const struct probe *probe; /* the last one, and how many pipelines should fill its time */
	size_t pipelines;
};

/* Returns 0, -1 or CHILD_NOT_FOUND. The name is the server's own word, not its file's. */
static int try_family(const char *dir, const char *family, char *name, char *version)
{
	const char *slash = *dir ? "/" : "";
	char *output;
	int status;

	snprintf(programs.server, PATH_MAX, "%s%s%s-server", dir, slash, family);
	snprintf(programs.cli, PATH_MAX, "%s%s%s-cli", dir, slash, family);
	snprintf(programs.benchmark, PATH_MAX, "%s%s%s-benchmark", dir, slash, family);

	status = child_try((const char *[]){ programs.server, "--version", NULL }, ANY_CORE,
			   &output);
	if (status >= 0 && status != CHILD_NOT_FOUND &&
	    (status || sscanf(output, "%31[A-Za-z] server v=%31[0-9.]", name, version) != 2))
		status = complain("%s does not give its name and version: %s", programs.server,
				  output);
	free(output);
	return status;
}

static int valkey_identify(const struct options *options, char *name, char *version)
{
	const char *dir = options->valkey_dir ? options->valkey_dir : "";
	int rc = try_family(dir, "valkey", name, version);

	if (rc == CHILD_NOT_FOUND)
		rc = try_family(dir, "redis", name, version);
	if (rc == CHILD_NOT_FOUND)
		return complain(
			"no valkey-server or redis-server in %s; install one, or give its folder to --valkey",
			*dir ? dir : "PATH");
	return rc;
}

/* Runs the command in @argv, whose first three are left for the tool and its socket. */
static int expect(const struct valkey *valkey, const char **argv, const char *line)
{
	char *output, *rest;
	const char *found;
	int rc = 0;

	argv[0] = programs.cli;
	argv[1] = "-s";
	argv[2] = valkey->socket;
	if (child_run(argv, ANY_CORE, &output))
		return -1;
	rest = output;
	while ((found = strsep(&rest, "\r\n")) && strcmp(found, line) != 0)
		continue;
	if (!found)
		rc = complain("%s answered %s with \"%s\", and no \"%s\"", programs.server, argv[3],
			      output, line);
	free(output);
	return rc;
}

#define EXPECT(valkey, line, ...) \
	expect(valkey, (const char *[]){ NULL, NULL, NULL, __VA_ARGS__, NULL }, line)

static int valkey_open(struct fixture *fixture)
{
	const struct stage *stage = fixture->stage;
	struct valkey *valkey = fixture->state;
	int port = stage->transport == TRANSPORT_TCP ? loopback_port() : 0;
	/* clang-format off */
	const char *argv[] = {
		programs.server,
		"--bind", "127.0.0.1",
		"--port", valkey->port,
		"--unixsocket", valkey->socket,
		"--dir", fixture->dir,
		"--save", "",
		"--appendonly", stage->disk ? "yes" : "no",
		"--appendfsync", "always",
		NULL,
	};
	/* clang-format on */

	snprintf(valkey->socket, sizeof(valkey->socket), "%s/socket", fixture->dir);
	snprintf(valkey->port, sizeof(valkey->port), "%d", port);
	snprintf(valkey->keys, sizeof(valkey->keys), "%zu", fixture->shape.keys);
	valkey->server = (struct child){ .argv = argv, .core = fixture->options->server_core };
	/* The first letter's case differs between versions. */
	if (port < 0 || child_start(&valkey->server) ||
	    child_await(&valkey->server, "eady to accept connections"))
		return -1;
	if (stage->invokes && (EXPECT(valkey, "bench", "FUNCTION", "LOAD", echo_library) ||
			       EXPECT(valkey, REQUEST, "FCALL", "echo", "1", FIRST_KEY, REQUEST)))
		return -1;
	if (stage->empty)
		return 0;
	return EXPECT(valkey, valkey->keys, "EVAL", load_script, "0", VALUE, valkey->keys);
}

static void valkey_close(struct fixture *fixture)
{
	struct valkey *valkey = fixture->state;

	child_close(&valkey->server);
}

const struct subject valkey_subject = {
	.state_bytes = sizeof(struct valkey),
	.identify = valkey_identify,
	.open = valkey_open,
	.close = valkey_close,
};

#define COMMAND_WORDS 5

struct words {
	const char *at[COMMAND_WORDS];
};

static struct words command_of(const struct job *job)
{
	const char *key = job->calls == CALLS_SAME_KEY ? FIRST_KEY : KEY;

	if (job->calls)
		return (struct words){ { "FCALL", "echo", "1", key, REQUEST } };
	if (job->get_percent)
		return (struct words){ { "GET", key } };
	return (struct words){ { "SET", key, VALUE } };
}

/* The tool draws keys with replacement. From its widest range nearly every SET inserts. */
static int time_requests(struct fixture *fixture, const struct job *job, size_t pipelines,
			 double *ops_per_s)
{
	struct valkey *valkey = fixture->state;
	bool tcp = fixture->stage->transport == TRANSPORT_TCP;
	char depth[LABEL_BYTES], requests[LABEL_BYTES], *output;
	struct words command = command_of(job);
	const char *line, *field;
	/* clang-format off */
	const char *argv[] = {
		programs.benchmark, "--csv",
		"-h", "127.0.0.1",
		tcp ? "-p" : "-s", tcp ? valkey->port : valkey->socket,
		"-c", "1",
		"-P", depth,
		"-n", requests,
		"-r", job->order == ORDER_NEW ? WIDEST_RANGE : valkey->keys,
		command.at[0], command.at[1], command.at[2], command.at[3], command.at[4], NULL,
	};
	/* clang-format on */

	snprintf(depth, sizeof(depth), "%zu", job->depth);
	snprintf(requests, sizeof(requests), "%zu", pipelines * job->depth);
	if (child_run(argv, fixture->options->core, &output))
		return -1;
	/* A line of headings, then "COMMAND","OPS A SECOND",... */
	line = strstr(output, "\n\"");
	field = line ? strstr(line, "\",\"") : NULL;
	*ops_per_s = field ? strtod(field + strlen("\",\""), NULL) : 0;
	free(output);
	if (!(*ops_per_s > 0))
		return complain("%s gave no rate", argv[0]);
	/* It gives infinity for less than a millisecond. */
	*ops_per_s = MIN(*ops_per_s, (double)(pipelines * job->depth) * 1000);
	return 0;
}

/* The tool takes a count and not a time, so the count comes from the last rate. */
static int time_loaded(struct fixture *fixture, const struct probe *probe, double *ops_per_s)
{
	double seconds = (double)MAX(probe_time_ns(fixture, probe), TIME_MIN_NS) / NS_PER_S;
	struct valkey *valkey = fixture->state;
	size_t sent;

	if (valkey->probe != probe)
		valkey->pipelines = FIRST_PIPELINES;
	valkey->probe = probe;
	do {
		sent = valkey->pipelines;
		if (time_requests(fixture, &probe->job, sent, ops_per_s))
			return -1;
		valkey->pipelines = (size_t)(*ops_per_s * seconds) / probe->job.depth + 1;
	} while (valkey->pipelines > 2 * sent); /* it took under half the time */

	if (probe->job.get_percent)
		return EXPECT(valkey, "keyspace_misses:0", "INFO", "stats");
	return EXPECT(valkey, valkey->keys, "DBSIZE");
}

int measure_valkey(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	const struct job *job = &probe->job;
	size_t pipelines = howmany(fixture->shape.keys, job->depth);
	double ops_per_s;

	if (job->order == ORDER_NEW ? time_requests(fixture, job, pipelines, &ops_per_s)
				    : time_loaded(fixture, probe, &ops_per_s))
		return -1;
	figures_from_rate(fixture, ops_per_s, figures);
	return 0;
}
