// SPDX-License-Identifier: BSD-3-Clause
/* One writer and three nodes, over TCP on loopback. All of them and etcd share both cores. */
#include <pmkv/cdp.h>
#include <pmkv/cluster.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rows.h"

#define PARTITIONS   16U
#define DEPTH_MAX    256U
#define SILENCE_MS   250U /* of the writer that meets a hung node */
#define SETTLE_POLLS 6000U

struct cluster_state {
	struct child trial;
	struct child revived; /* node c, once the trial's own has been killed */
	pid_t victim;
	char uri[64];
	struct pmkv_cluster *cluster;
	struct pmkv_cluster_pool *pools[PMKV_REPLICAS_MAX + 1]; /* by their number of replicas */
};

struct cluster_probe {
	struct probe probe;
	unsigned replicas;
	int signo; /* that ends or stops a node */
};

/* Batches of operations on random keys. A value is its key, twice. */
struct load {
	struct pmkv_cluster *cluster;
	struct pmkv_cluster_pool *pool;
	size_t keys;
	size_t depth;
	bool gets;
	uint64_t next; /* if not random */
	bool random;
	uint64_t words[DEPTH_MAX][4]; /* the value, and a place to read it to */
	struct pmkv_op ops[DEPTH_MAX];
};

static char pmkvd[PATH_MAX], pmkvadm[PATH_MAX];

static int checked(const struct pmkv_cluster *cluster, int rc)
{
	return rc ? complain("%s", pmkv_cluster_errmsg(cluster)) : 0;
}

static int identify(const struct options *options, char *name, char *version)
{
	char *output;

	if (!find_near("pmkvd", "../../daemon/pmkvd", pmkvd) ||
	    !find_near("pmkvadm", "../pmkvadm/pmkvadm", pmkvadm))
		return complain("cannot find pmkvd and pmkvadm from this program's folder");
	if (child_run((const char *[]){ "etcd", "--version", NULL }, ANY_CORE, &output))
		return -1;
	snprintf(name, LABEL_BYTES, "etcd");
	if (sscanf(output, "etcd Version: %31s", version) != 1)
		snprintf(version, LABEL_BYTES, "unknown");
	free(output);
	return 0;
}

static int load_step(void *arg)
{
	struct load *load = arg;

	for (size_t i = 0; i < load->depth; i++) {
		uint64_t *words = load->words[i];

		words[0] = words[1] =
			(load->random ? (uint64_t)random() : load->next++) % load->keys;
		load->ops[i] = (struct pmkv_op){ .size = sizeof(struct pmkv_op),
						 .opcode = load->gets ? PMKV_OP_GET : PMKV_OP_PUT,
						 .key = words,
						 .key_len = DEFAULT_KEY_BYTES,
						 .value = words,
						 .value_len = DEFAULT_VALUE_BYTES,
						 .buf = load->gets ? words + 2 : NULL,
						 .buf_len = load->gets ? DEFAULT_VALUE_BYTES : 0 };
	}
	if (checked(load->cluster, pmkv_cluster_run(load->pool, load->ops, load->depth, 0)))
		return -1;
	for (size_t i = 0; load->gets && i < load->depth; i++) {
		if (memcmp(load->words[i], load->words[i] + 2, DEFAULT_VALUE_BYTES) != 0)
			return complain("the cluster returned a wrong value");
	}
	return 0;
}

static int pool_load(struct fixture *fixture, unsigned replicas)
{
	struct cluster_state *state = fixture->state;
	struct pmkv_cluster_pool_opts opts = { sizeof(opts), replicas, .partitions = PARTITIONS };
	struct load load = { state->cluster, .keys = fixture->shape.keys, .depth = DEPTH_MAX };
	char name[] = { (char)('0' + replicas), '\0' };
	int rc = checked(state->cluster,
			 pmkv_cluster_pool_create(state->cluster, name,
						  PARTITIONS * 4 * MIB + 256 * load.keys, 0, &opts,
						  &state->pools[replicas]));

	load.pool = state->pools[replicas];
	while (!rc && load.next < load.keys)
		rc = interrupted ? -1 : load_step(&load);
	return rc;
}

static int cluster_open(struct fixture *fixture)
{
	struct cluster_state *state = fixture->state;
	const char *argv[] = { pmkvadm,	     "cluster",	     "try", "--json",
			       fixture->dir, "--plugin=cdp", NULL };
	char said[1024] = "";
	const char *uri;
	cJSON *report;

	if (start_on_both_cores(fixture->options, &state->trial, argv) ||
	    child_await(&state->trial, "\"}\n") ||
	    pread(state->trial.output_fd, said, sizeof(said) - 1, 0) < 0)
		return -1;
	report = cJSON_Parse(said);
	uri = cJSON_GetStringValue(cJSON_GetObjectItem(report, "uri"));
	if (uri) {
		snprintf(state->uri, sizeof(state->uri), "%s", uri);
		state->victim =
			cJSON_GetObjectItem(cJSON_GetObjectItem(report, "pids"), "c")->valueint;
	}
	cJSON_Delete(report);
	if (!uri)
		return child_blame(&state->trial, "gave no URI");
	if (checked(NULL, pmkv_cluster_connect(state->uri, NULL, &state->cluster)))
		return -1;
	return pool_load(fixture, 1) ?: pool_load(fixture, 2) ?: pool_load(fixture, 3);
}

/* The trial must have ended its own children before their folder goes. */
static void cluster_close(struct fixture *fixture)
{
	struct cluster_state *state = fixture->state;

	for (size_t i = 0; i < ARRAY_SIZE(state->pools); i++)
		pmkv_cluster_pool_close(state->pools[i]);
	pmkv_cluster_disconnect(state->cluster);
	child_close(&state->revived);
	if (state->trial.pid > 0 && !kill(state->trial.pid, SIGTERM))
		waitid(P_PID, state->trial.pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
	child_close(&state->trial);
}

static int steps_on_both_cores(struct fixture *fixture, const struct probe *probe,
			       int (*step)(void *arg), void *arg, double figures[FIGURES])
{
	const struct options *options = fixture->options;
	int rc = pin_to_cores(options->core, options->server_core)
			 ?: measure_steps(fixture, probe, step, arg, figures);

	return pin_to_core(options->core) ?: rc;
}

static struct pmkv_cluster_pool *pool_of(const struct fixture *fixture, const struct probe *probe)
{
	const struct cluster_state *state = fixture->state;

	return state->pools[((const struct cluster_probe *)probe)->replicas];
}

static int measure_keys(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	const struct cluster_state *state = fixture->state;
	struct load load = { state->cluster,   pool_of(fixture, probe), fixture->shape.keys,
			     probe->job.depth, probe->job.get_percent,	.random = true };
	int rc = steps_on_both_cores(fixture, probe, load_step, &load, figures);

	figures_from_rate(fixture, figures[OPS_PER_S] * (double)load.depth, figures);
	return rc;
}

static int replicated(struct pmkv_op *op, void *pool)
{
	return pmkv_cluster_run(pool, op, 1, 0);
}

static int update_step(void *index)
{
	struct pmkv_cdp_write write = { sizeof(write), 0, random() % 1024, 8, random() };
	int rc = pmkv_cdp_update(index, &write, 1, NULL);

	return rc ? complain("an update of the CDP index failed: %s", strerror(-rc)) : 0;
}

static int measure_updates(struct fixture *fixture, const struct probe *probe,
			   double figures[FIGURES])
{
	const struct cluster_state *state = fixture->state;
	struct pmkv_cdp_policy policy = { sizeof(policy), .keep_quanta = 2,
					  .quantum_records = 4096 };
	struct pmkv_cdp index = { sizeof(index), .key = "volume", .key_len = strlen("volume"),
				  .run = replicated, .arg = pool_of(fixture, probe) };

	return checked(state->cluster, pmkv_cdp_configure(&index, &policy, PMKV_CREATE))
		       ?: steps_on_both_cores(fixture, probe, update_step, &index, figures);
}

static int is_unsettled(const struct pmkv_partition *partition, void *arg)
{
	return !(partition->flags & PMKV_PARTITION_SETTLED);
}

static int victim_revive(struct fixture *fixture, int signo)
{
	struct cluster_state *state = fixture->state;
	char config[SCRATCH_BYTES + 16];
	const char *argv[] = { pmkvd, "--config", config, NULL };

	if (signo == SIGSTOP)
		return kill(state->victim, SIGCONT);
	snprintf(config, sizeof(config), "%s/c.json", fixture->dir);
	child_close(&state->revived);
	if (start_on_both_cores(fixture->options, &state->revived, argv))
		return -1;
	state->victim = state->revived.pid;
	return child_await(&state->revived, "registered");
}

static int settled_await(struct pmkv_cluster *cluster)
{
	for (unsigned polls = 0; polls < SETTLE_POLLS && !interrupted; polls++) {
		int rc = pmkv_cluster_partitions(cluster, NULL, is_unsettled, NULL);

		if (rc <= 0)
			return checked(cluster, rc);
		usleep(10000);
	}
	return complain("the node has not rejoined its partitions");
}

/* From the signal until a batch that spans every partition has returned. */
static int measure_failover(struct fixture *fixture, const struct probe *probe,
			    double figures[FIGURES])
{
	struct cluster_state *state = fixture->state;
	int signo = ((const struct cluster_probe *)probe)->signo;
	struct pmkv_cluster_opts opts = { sizeof(opts),
					  .silence_ms = signo == SIGSTOP ? SILENCE_MS : 0 };
	struct load load = { .keys = fixture->shape.keys, .depth = DEPTH_MAX };
	uint64_t began_ns;
	int rc = checked(NULL, pmkv_cluster_connect(state->uri, &opts, &load.cluster));

	rc = rc ?: checked(load.cluster, pmkv_cluster_pool_open(load.cluster, "3", PMKV_TAKE_OVER,
								&load.pool))
		?: load_step(&load);
	if (!rc) {
		began_ns = now_ns();
		kill(state->victim, signo);
		rc = load_step(&load);
		figures[NS_PER_OP] = (double)(now_ns() - began_ns);
		rc = victim_revive(fixture, signo) ?: rc;
	}
	pmkv_cluster_pool_close(load.pool);
	pmkv_cluster_disconnect(load.cluster);
	return rc ?: settled_await(state->cluster);
}

static const struct subject cluster_subject = {
	.state_bytes = sizeof(struct cluster_state),
	.identify = identify,
	.open = cluster_open,
	.close = cluster_close,
};

/* clang-format off */

static const struct stage nodes = { .subject = &cluster_subject, .scale = 0.1 };

#define EACH(...) { \
	[1] = { { &nodes, __VA_ARGS__, .rounds_max = 7 }, .replicas = 1 }, \
	[2] = { { &nodes, __VA_ARGS__, .rounds_max = 7 }, .replicas = 2 }, \
	[3] = { { &nodes, __VA_ARGS__, .rounds_max = 7 }, .replicas = 3 } }

static const struct cluster_probe
	updates[] = EACH(measure_updates, PUT(1)),
	lone_puts[] = EACH(measure_keys, PUT(1)),
	batches[] = EACH(measure_keys, PUT(DEPTH_MAX)),
	gets[] = EACH(measure_keys, GET(DEPTH_MAX)),
	killed = { { &nodes, measure_failover, SLOW }, .signo = SIGKILL },
	hung = { { &nodes, measure_failover, SLOW }, .signo = SIGSTOP };

#define WITH(p, n) RATES(&(p)[n].probe, &(p)[1].probe), .against = "1 replica"

/* The fail-overs come last, since they take the pool from the first writer. */
static const struct row rows[] = {
	{ "cluster-cdp-2", "CDP updates in a cluster, one at a time, with 2 replicas",
	  WITH(updates, 2) },
	{ "cluster-cdp-3", "With 3", WITH(updates, 3) },
	{ "cluster-put-2", "Puts in a cluster, one at a time, with 2 replicas",
	  WITH(lone_puts, 2) },
	{ "cluster-put-3", "With 3", WITH(lone_puts, 3) },
	{ "cluster-batch-2", "Puts in a cluster, 256 to a call, with 2 replicas",
	  WITH(batches, 2) },
	{ "cluster-batch-3", "With 3", WITH(batches, 3) },
	{ "cluster-get-3", "Gets, 256 to a call, with 3 replicas", WITH(gets, 3) },
	{ "cluster-killed", "Failing 16 partitions over from a killed node",
	  ONE(UNIT_NS, &killed.probe, NS_PER_OP) },
	{ "cluster-hung", "From a hung one, with a silence of 250 ms",
	  ONE(UNIT_NS, &hung.probe, NS_PER_OP) },
};

/* clang-format on */

const struct topic cluster_topic = { rows, ARRAY_SIZE(rows) };
