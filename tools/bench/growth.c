// SPDX-License-Identifier: BSD-3-Clause
/* A pool that grows from empty: its pauses and its size. */
#include <string.h>

#include "probe.h"

#define STEPS	    100 /* of a load */
#define EARLY_STEPS 10
#define LOADS_MAX   3

/* Puts the new keys of @step. There are at least as many keys as steps. */
static int load_step(struct client *client, const struct probe *probe, size_t step,
		     struct histogram *latency)
{
	struct job job = probe->job;

	job.ops = client->work.shape.keys * (step + 1) / STEPS - client->work.stored;
	return workload_run(&client->work, &job, &(struct tally){ .latency = latency });
}

/* Adds to @all, and lowers each step's longest pause to this load's. */
static int time_load(struct client *client, const struct probe *probe, struct histogram *all,
		     uint64_t longest_ns[STEPS])
{
	for (size_t step = 0; step < STEPS; step++) {
		all->max_ns = 0;
		if (load_step(client, probe, step, all))
			return -1;
		longest_ns[step] = MIN(longest_ns[step], all->max_ns);
	}
	all->max_ns = UINT64_MAX; /* so that it caps no percentile */
	return client_verify(client);
}

static int replace_pool(struct fixture *fixture)
{
	struct pmkv_state *state = fixture->state;
	int rc = client_close(state->clients, true);

	*state->clients = (struct client){ 0 };
	return rc ? rc : client_open(state->clients, state->uri, &fixture->shape, fixture->seed);
}

/*
 * The machine pauses too, at random. A pause that growth causes comes back at the same size,
 * so each step counts with the least of its longest pauses over several loads.
 */
int measure_pauses(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct pmkv_state *state = fixture->state;
	struct histogram all = { 0 };
	uint64_t longest_ns[STEPS];

	memset(longest_ns, 0xff, sizeof(longest_ns));
	for (size_t load = 0; load < MIN(fixture->options->rounds, LOADS_MAX); load++)
		if ((load && replace_pool(fixture)) ||
		    time_load(state->clients, probe, &all, longest_ns))
			return -1;

	figures[PAUSE_MEDIAN] = (double)histogram_percentile(&all, 500000);
	figures[PAUSE_P9999] = (double)histogram_percentile(&all, 999900);
	for (size_t step = 0; step < STEPS; step++) {
		double *figure = &figures[step < EARLY_STEPS ? PAUSE_EARLY : PAUSE_LATE];

		*figure = MAX(*figure, (double)longest_ns[step]);
	}
	return 0;
}

/* Its one figure is the mean, over the steps, of the pool's bytes for each key. */
int measure_space(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct pmkv_state *state = fixture->state;
	struct pmkv_pool_info info;

	for (size_t step = 0; step < STEPS; step++) {
		if (load_step(state->clients, probe, step, NULL) ||
		    client_info(state->clients, &info))
			return -1;
		figures[0] += (double)info.used_bytes / (double)info.count / STEPS;
	}
	return client_verify(state->clients);
}
