// SPDX-License-Identifier: BSD-3-Clause
/* What pmkv takes beside its pool: at rest, and while a huge value moves. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pattern.h"
#include "probe.h"

#define SAMPLE_US 2000

/* A process's resident memory, in bytes. */
struct footprint {
	double anon;
	double all; /* with page tables, and mapped files or shared memory that are not a pool */
};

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

static int read_footprint(const struct fixture *fixture, pid_t pid, struct footprint *footprint)
{
	const char *folder = strrchr(fixture->dir, '/');
	FILE *file = open_proc(pid, "status");
	char line[LINE_MAX];
	bool pool = false;

	*footprint = (struct footprint){ 0 };
	if (!file)
		return -1;
	while (fgets(line, sizeof(line), file)) {
		footprint->anon += field_bytes(line, "RssAnon:");
		footprint->all += field_bytes(line, "RssAnon:") + field_bytes(line, "VmPTE:");
	}
	fclose(file);

	file = open_proc(pid, "smaps");
	if (!file)
		return -1;
	while (fgets(line, sizeof(line), file)) {
		/* A mapping starts with its range, "LOW-HIGH"; its fields are "Name:". */
		if (line[strcspn(line, "-:")] == '-')
			pool = strstr(line, folder) != NULL;
		else if (!pool) /* RssAnon has counted the anonymous part */
			footprint->all +=
				field_bytes(line, "Rss:") - field_bytes(line, "Anonymous:");
	}
	fclose(file);
	return 0;
}

int measure_rest(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct pmkv_state *state = fixture->state;
	struct client *client = state->clients;
	double keys = (double)fixture->shape.keys, share;
	struct footprint before, after;
	int rc;

	/* The first reading is of a daemon with no pool, so that the pool's tables count. */
	rc = client_close(client, true);
	*client = (struct client){ 0 };
	if (rc || read_footprint(fixture, state->daemon.pid, &before) ||
	    client_open(client, state->uri, &fixture->shape, fixture->seed) ||
	    workload_run(&client->work, &probe->job, &(struct tally){ 0 }) ||
	    /* Straight after the last request, so the spin before the daemon sleeps counts. */
	    daemon_load(state, probe_time_ns(fixture, probe), &share) ||
	    read_footprint(fixture, state->daemon.pid, &after))
		return -1;
	figures[REST_CPU_PERCENT] = 100 * share;
	figures[REST_DRAM_A_KEY] = (after.all - before.all) / keys;
	figures[REST_ANON_A_KEY] = (after.anon - before.anon) / keys;
	/* This also shows that the idle daemon was alive. */
	return client_verify(client);
}

/* A huge value goes in and out, on one connection, while a second thread watches. */
struct bulk {
	struct fixture *fixture;
	const struct probe *probe;
	struct client mover;
	size_t len;
	uint64_t *source;
	uint64_t *sink;

	atomic_bool watching;
	atomic_bool moved;
	int watch_rc;
	struct histogram latency;
	double growth[2]; /* the peaks of this process and of the daemon */
};

static void *watch_latency(void *arg)
{
	struct bulk *bulk = arg;
	const struct options *options = bulk->fixture->options;
	struct pmkv_state *state = bulk->fixture->state;
	struct tally tally = { .latency = &bulk->latency };
	struct job job = bulk->probe->job;

	job.stop = &bulk->moved;
	bulk->watch_rc = pin_to_cores(options->core, options->server_core);
	bulk->watching = true;
	if (!bulk->watch_rc)
		bulk->watch_rc = workload_run(&state->clients->work, &job, &tally);
	return NULL;
}

static int sample_memory(struct bulk *bulk)
{
	const struct pmkv_state *state = bulk->fixture->state;
	const pid_t pids[] = { getpid(), state->daemon.pid };
	struct footprint before[ARRAY_SIZE(pids)], now;

	for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
		if (read_footprint(bulk->fixture, pids[i], &before[i]))
			return -1;
	bulk->watching = true;
	for (bool last = false; !last; usleep(SAMPLE_US)) {
		last = bulk->moved;
		for (size_t i = 0; i < ARRAY_SIZE(pids); i++) {
			if (read_footprint(bulk->fixture, pids[i], &now))
				return -1;
			bulk->growth[i] = MAX(bulk->growth[i], now.all - before[i].all);
		}
	}
	return 0;
}

static void *watch_memory(void *arg)
{
	struct bulk *bulk = arg;

	bulk->watch_rc = sample_memory(bulk);
	bulk->watching = true;
	return NULL;
}

static int move_watched(struct bulk *bulk, void *(*watch)(void *))
{
	static const char key[] = "huge";
	const struct store *store = &bulk->mover.store;
	pthread_t thread;
	size_t len = 0;
	int rc;

	memset(bulk->sink, 0, bulk->len);
	bulk->watching = bulk->moved = false;
	rc = pthread_create(&thread, NULL, watch, bulk);
	if (rc)
		return complain("cannot start a thread: %s", strerror(rc));
	while (!bulk->watching)
		usleep(SAMPLE_US);
	rc = pmkv_put(store->pool, key, sizeof(key), bulk->source, bulk->len, 0);
	if (!rc)
		rc = pmkv_get_into(store->pool, key, sizeof(key), bulk->sink, bulk->len, &len);
	bulk->moved = true;
	pthread_join(thread, NULL);

	if (rc || pmkv_erase(store->pool, key, sizeof(key)))
		return complain("cannot move a huge value: %s", pmkv_errmsg(store->conn));
	if (len != bulk->len || memcmp(bulk->source, bulk->sink, len))
		return complain("a huge value came back wrong");
	return interrupted ? -1 : bulk->watch_rc;
}

/* The value moves twice, since reading a process's memory map delays it. */
static int move_twice(struct bulk *bulk)
{
	const struct pmkv_state *state = bulk->fixture->state;

	bulk->source = region_alloc(bulk->len);
	bulk->sink = region_alloc(bulk->len);
	memcpy(bulk->mover.name, state->clients->name, sizeof(bulk->mover.name));
	if (!bulk->source || !bulk->sink || client_reconnect(&bulk->mover, state->uri))
		return -1;
	pattern_fill(bulk->source, bulk->len, bulk->fixture->seed);
	return move_watched(bulk, watch_memory) ? -1 : move_watched(bulk, watch_latency);
}

int measure_bulk(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct bulk bulk = { .fixture = fixture, .probe = probe, .len = fixture->huge_bytes };
	int rc = move_twice(&bulk);

	client_close(&bulk.mover, false);
	region_free(bulk.source, bulk.len);
	region_free(bulk.sink, bulk.len);
	figures[BULK_WORST_NS] = (double)bulk.latency.max_ns;
	figures[BULK_CLIENT_BYTES] = bulk.growth[0];
	figures[BULK_DAEMON_BYTES] = bulk.growth[1];
	figures[BULK_VALUE_BYTES] = (double)bulk.len;
	return rc;
}
