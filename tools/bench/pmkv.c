// SPDX-License-Identifier: BSD-3-Clause
/* pmkv as a subject: a daemon or an embedded store, with its clients. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

#define SETTLE_STEP_NS (10 * NS_PER_MS)
#define SETTLE_STEPS   1000
#define SETTLED_SHARE  0.1

/* Found once, before any fixture opens. */
static char pmkvd[PATH_MAX];

/* The daemon is beside this program, or where the build tree has it, or in PATH. */
static int pmkv_identify(const struct options *options, char *name, char *version)
{
	static const char *const places[] = { "pmkvd", "../../daemon/pmkvd" };
	char self[PATH_MAX];
	const char *folder;

	snprintf(name, LABEL_BYTES, "pmkv");
	snprintf(version, LABEL_BYTES, "%s", pmkv_version());
	if (!realpath("/proc/self/exe", self))
		return complain("cannot find this program's folder: %s", strerror(errno));
	folder = dirname(self);
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (snprintf(pmkvd, sizeof(pmkvd), "%s/%s", folder, places[i]) < PATH_MAX &&
		    !access(pmkvd, X_OK))
			return 0;
	snprintf(pmkvd, sizeof(pmkvd), "pmkvd");
	return 0;
}

static int start_daemon(struct fixture *fixture)
{
	struct pmkv_state *state = fixture->state;
	char data[PATH_MAX], rules[PATH_MAX], core[LABEL_BYTES];
	const char *plugin = fixture->stage->invokes ? "passthru" : fixture->stage->plugin;
	const char *argv[12] = { pmkvd, "--data", data, "--listen", state->uri, "--core", core };
	size_t count = 7;

	if (plugin) {
		argv[count++] = "--plugin";
		argv[count++] = plugin;
	}
	if (fixture->stage->guarded) {
		if (access_prepare(fixture->dir, rules, state->credentials))
			return -1;
		argv[count++] = "--access";
		argv[count++] = rules;
	}
	snprintf(data, sizeof(data), "%s/data", fixture->dir);
	snprintf(core, sizeof(core), "%d", fixture->options->server_core);
	state->daemon = (struct child){ .argv = argv, .core = fixture->options->server_core };
	if (child_start(&state->daemon) || child_await(&state->daemon, "pmkvd: ready"))
		return -1;
	if (!fixture->stage->disk && !child_said(&state->daemon, "with cache-line flushes"))
		return child_blame(&state->daemon, "does not flush, so its figures would mislead:");
	return 0;
}

int daemon_load(const struct pmkv_state *state, uint64_t time_ns, double *share)
{
	struct timespec time = { (time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S) };
	uint64_t began_ns, used_ns;
	clockid_t clock;
	int error = clock_getcpuclockid(state->daemon.pid, &clock);

	if (error)
		return complain("cannot read the daemon's CPU time: %s", strerror(error));
	began_ns = now_ns();
	used_ns = clock_ns(clock);
	nanosleep(&time, NULL);
	*share = (double)(clock_ns(clock) - used_ns) / (double)(now_ns() - began_ns);
	return interrupted ? -1 : 0;
}

/* Waits out the daemon's background work, which would slow whatever next uses its core. */
static int settle(const struct pmkv_state *state)
{
	double share = 1;

	for (int i = 0; i < SETTLE_STEPS && state->daemon.started && share > SETTLED_SHARE; i++)
		if (daemon_load(state, SETTLE_STEP_NS, &share))
			return -1;
	return 0;
}

static int start_store(struct fixture *fixture)
{
	struct pmkv_state *state = fixture->state;
	int port;

	switch (fixture->stage->transport) {
	case TRANSPORT_EMBEDDED:
		snprintf(state->uri, sizeof(state->uri), "file:%s/data", fixture->dir);
		return 0;
	case TRANSPORT_TCP:
		port = loopback_port();
		snprintf(state->uri, sizeof(state->uri), "tcp://127.0.0.1:%d", port);
		return port < 0 ? -1 : start_daemon(fixture);
	default:
		snprintf(state->uri, sizeof(state->uri), "shm:%s/socket", fixture->dir);
		return start_daemon(fixture);
	}
}

static int open_client(struct fixture *fixture, struct client *client, uint64_t seed)
{
	const struct pmkv_state *state = fixture->state;
	const struct job load = { .order = ORDER_NEW, .depth = fixture->shape.depth };
	struct pmkv_pool_info info;

	if (client_open(client, state->uri, &fixture->shape, seed) || client_info(client, &info))
		return -1;
	if (fixture->stage->disk && info.durability != PMKV_DURABILITY_POWER)
		return complain("writes in %s would not survive a power cut; give --disk another",
				fixture->options->disk_dir);
	if (!fixture->stage->empty && workload_run(&client->work, &load, &(struct tally){ 0 }))
		return -1;
	return fixture->stage->invokes ? client_warm(client) : 0;
}

static int pmkv_open(struct fixture *fixture)
{
	struct pmkv_state *state = fixture->state;
	size_t count = MAX(fixture->stage->clients, 1);

	state->clients = calloc(count, sizeof(*state->clients));
	if (!state->clients)
		return complain("out of memory");
	state->client_count = count;
	fixture->shape.credentials = state->credentials;
	if (start_store(fixture))
		return -1;
	for (size_t i = 0; i < count; i++)
		if (open_client(fixture, &state->clients[i],
				fixture->seed + i * fixture->shape.keys))
			return -1;
	return settle(state);
}

static void pmkv_close(struct fixture *fixture)
{
	struct pmkv_state *state = fixture->state;

	child_close(&state->daemon);
	for (size_t i = 0; i < state->client_count; i++)
		client_close(&state->clients[i], false);
	free(state->clients);
}

const struct subject pmkv_subject = {
	.state_bytes = sizeof(struct pmkv_state),
	.identify = pmkv_identify,
	.open = pmkv_open,
	.close = pmkv_close,
};

int measure_pmkv(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct pmkv_state *state = fixture->state;

	if (measure_workload(fixture, probe, &state->clients->work, figures))
		return -1;
	return client_verify(state->clients);
}

int measure_restart(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	const struct job put = { .depth = 1, .ops = 1 };
	const struct job get = { .get_percent = 100, .depth = 1, .ops = 1 };
	struct pmkv_state *state = fixture->state;
	struct client *client = state->clients;
	struct tally tally = { 0 };
	uint64_t began_ns, ready_ns;

	/* The daemon dies with the pool open and just written to. */
	if (workload_run(&client->work, &put, &tally))
		return -1;
	child_close(&state->daemon);
	pmkv_pool_close(client->store.pool);
	pmkv_disconnect(client->store.conn);
	client->store = (struct store){ 0 };

	began_ns = now_ns();
	if (start_daemon(fixture))
		return -1;
	ready_ns = now_ns();
	if (client_reconnect(client, state->uri) || workload_run(&client->work, &get, &tally) ||
	    workload_run(&client->work, &put, &tally))
		return -1;
	figures[RESTART_NS] = (double)(tally.ended_ns - began_ns);
	figures[RESTART_OPEN_NS] = (double)(tally.ended_ns - ready_ns);
	return client_verify(client) ? -1 : settle(state);
}

/* One client, then two, four and so on up to all. They may run on both cores. */
int measure_crowd(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	const struct options *options = fixture->options;
	struct pmkv_state *state = fixture->state;
	struct crew crew = { .clients = state->clients, .first_core = ANY_CORE };

	if (pin_to_cores(options->core, options->server_core))
		return -1;
	for (crew.count = 1; crew.count <= state->client_count; crew.count *= 2) {
		struct tally total = { 0 };

		if (crew_run(&crew, &probe->job, probe_time_ns(fixture, probe), &total,
			     &figures[CROWD_SLOWEST]))
			return -1;
		figures[CROWD_TOTAL] = tally_ops_per_s(&total);
		figures[CROWD_MEAN] = figures[CROWD_TOTAL] / (double)crew.count;
		figures[CROWD_BEST_TOTAL] = MAX(figures[CROWD_BEST_TOTAL], figures[CROWD_TOTAL]);
	}
	return pin_to_core(options->core);
}
