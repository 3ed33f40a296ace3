// SPDX-License-Identifier: BSD-3-Clause
/* pmkvd as a contender: its speed, its idle time and its memory. */
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "child.h"
#include "contender.h"

#define IDLE_S 1

struct round {
	const struct options *options;
	const char *scratch;
	struct child daemon;
	char uri[PATH_MAX];
	struct pmkv_conn *conn;
};

/* A process's resident memory, in bytes. */
struct footprint {
	double anon;
	double other; /* page tables, and mapped files or shared memory that are not the pool */
};

char *pmkvd_find(void)
{
	char self[PATH_MAX], *beside;

	if (!realpath("/proc/self/exe", self) || asprintf(&beside, "%s/pmkvd", dirname(self)) < 0) {
		complain("cannot find this program's folder: %s", strerror(errno));
		return NULL;
	}
	if (access(beside, X_OK))
		memmove(beside, "pmkvd", sizeof("pmkvd"));
	return beside;
}

static FILE *open_proc(pid_t pid, const char *name)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	file = fopen(path, "re");
	if (!file)
		complain("cannot read %s: %s", path, strerror(errno));
	return file;
}

/* The bytes on a line such as "Rss:  12 kB"; 0 if the line is about something else. */
static double field_bytes(const char *line, const char *name)
{
	return strncmp(line, name, strlen(name)) ? 0 : strtod(line + strlen(name), NULL) * 1024;
}

static int add_status(const struct round *round, struct footprint *footprint)
{
	FILE *file = open_proc(round->daemon.pid, "status");
	char line[LINE_MAX];

	if (!file)
		return -1;
	while (fgets(line, sizeof(line), file)) {
		footprint->anon += field_bytes(line, "RssAnon:");
		footprint->other += field_bytes(line, "VmPTE:");
	}
	fclose(file);
	return 0;
}

static int add_mappings(const struct round *round, struct footprint *footprint)
{
	FILE *file = open_proc(round->daemon.pid, "smaps");
	const char *folder = strrchr(round->scratch, '/');
	char line[LINE_MAX];
	bool pool = false;

	if (!file)
		return -1;
	while (fgets(line, sizeof(line), file)) {
		/* A mapping starts with its range, "LOW-HIGH"; its fields are "Name:". */
		if (line[strcspn(line, "-:")] == '-')
			pool = strstr(line, folder) != NULL;
		else if (!pool) /* RssAnon has counted the anonymous part */
			footprint->other +=
				field_bytes(line, "Rss:") - field_bytes(line, "Anonymous:");
	}
	fclose(file);
	return 0;
}

static int read_footprint(const struct round *round, struct footprint *footprint)
{
	*footprint = (struct footprint){ 0 };
	return add_status(round, footprint) ? -1 : add_mappings(round, footprint);
}

/* Begins straight after the last request, so the spin before the daemon sleeps is counted. */
static int measure_idle(const struct round *round, double *percent)
{
	uint64_t began_ns, used_ns;
	clockid_t clock;
	int error = clock_getcpuclockid(round->daemon.pid, &clock);

	if (error)
		return complain("cannot read the daemon's CPU time: %s", strerror(error));
	began_ns = clock_ns(CLOCK_MONOTONIC);
	used_ns = clock_ns(clock);
	sleep(IDLE_S);
	used_ns = clock_ns(clock) - used_ns;
	*percent = 100 * (double)used_ns / (double)(clock_ns(CLOCK_MONOTONIC) - began_ns);
	return interrupted ? -1 : 0;
}

static int measure(const struct round *round, double figures[FIGURES])
{
	struct phase_result results[PHASES];
	struct footprint before, after;
	struct bench_pool pool;
	double keys = (double)round->options->keys;
	bool failed;

	if (read_footprint(round, &before) || bench_pool_create(&pool, round->conn, round->options))
		return -1;
	failed = workload_run(&pool, round->options, results) ||
		 measure_idle(round, &figures[FIGURE_IDLE_CPU_PERCENT]) ||
		 read_footprint(round, &after);

	/* The close needs an answer, so it also shows that the idle daemon was alive. */
	if (pmkv_pool_close(pool.handle) && !failed)
		return complain("cannot close the pool: %s", pmkv_errmsg(round->conn));
	if (failed)
		return -1;

	for (int phase = 0; phase < PHASES; phase++)
		figures[phase] = phase_ops_per_s(&results[phase]);
	figures[FIGURE_ANON_BYTES_PER_KEY] = (after.anon - before.anon) / keys;
	figures[FIGURE_DRAM_BYTES_PER_KEY] =
		(after.anon + after.other - before.anon - before.other) / keys;
	return 0;
}

static bool connected(void *arg)
{
	struct round *round = arg;

	return !pmkv_connect(round->uri, NULL, &round->conn);
}

int pmkvd_round(const char *program, const struct options *options, const char *scratch,
		double figures[FIGURES])
{
	struct round round = { .options = options, .scratch = scratch };
	char data[PATH_MAX], core[LABEL_BYTES];
	const char *argv[] = {
		program, "--data", data, "--listen", round.uri, "--core", core, NULL,
	};
	int rc;

	snprintf(data, sizeof(data), "%s/data", scratch);
	snprintf(round.uri, sizeof(round.uri), "shm:%s/socket", scratch);
	snprintf(core, sizeof(core), "%d", options->server_core);
	round.daemon = (struct child){
		.argv = argv,
		.setting = "PMEM2_FORCE_GRANULARITY=CACHE_LINE",
		.core = options->server_core,
	};
	if (child_start(&round.daemon))
		return -1;

	rc = child_await(&round.daemon, connected, &round);
	if (!rc) {
		rc = measure(&round, figures);
		if (!rc && !child_said(&round.daemon, "with cache-line flushes"))
			rc = complain("the daemon did not flush, so its figures would mislead");
		if (rc && !interrupted)
			child_blame(&round.daemon, "had logged:");
	}
	pmkv_disconnect(round.conn);
	child_close(&round.daemon);
	return rc;
}
