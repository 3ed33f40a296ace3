// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench compare: pmkvd and a peer, in alternate rounds. */
#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "child.h"
#include "contender.h"

enum side {
	SIDE_PMKV,
	SIDE_PEER,
	SIDES,
};

struct comparison {
	struct options options;
	char *pmkvd;
	struct valkey valkey;
	double figures[SIDES][ROUNDS_MAX][FIGURES];
};

struct summary {
	double median;
	double min;
	double max;
};

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static struct summary summarise(const struct comparison *cmp, enum side side, int figure)
{
	size_t rounds = cmp->options.rounds;
	double sorted[ROUNDS_MAX] = { 0 };

	for (size_t i = 0; i < rounds; i++)
		sorted[i] = cmp->figures[side][i][figure];
	qsort(sorted, rounds, sizeof(*sorted), compare_doubles);
	return (struct summary){
		.median = (sorted[(rounds - 1) / 2] + sorted[rounds / 2]) / 2,
		.min = sorted[0],
		.max = sorted[rounds - 1],
	};
}

static double median(const struct comparison *cmp, enum side side, int figure)
{
	return summarise(cmp, side, figure).median;
}

static double ratio(const struct comparison *cmp, int phase)
{
	return median(cmp, SIDE_PMKV, phase) / median(cmp, SIDE_PEER, phase);
}

static void print_table(const struct comparison *cmp)
{
	const struct options *options = &cmp->options;
	const struct valkey *valkey = &cmp->valkey;

	print_workload(options);
	printf("pmkv %s: shared memory, tmpfs with cache-line flushes\n", pmkv_version());
	printf("%s %s: Unix socket, no persistence, keys of %zu bytes\n", valkey->name,
	       valkey->version, valkey->key_size);
	printf("server on core %d, client on core %d; medians of %zu round%s\n\n",
	       options->server_core, options->core, options->rounds,
	       options->rounds == 1 ? "" : "s");

	printf("%-9s %12s %7s %8s ops/s %7s %7s\n", "phase", "pmkv ops/s", "spread", valkey->name,
	       "spread", "ratio");
	for (int phase = 0; phase < PHASES; phase++) {
		printf("%-9s", phases[phase].name);
		for (enum side side = 0; side < SIDES; side++) {
			struct summary rate = summarise(cmp, side, phase);

			printf(" %*.0f %6.0f%%", side == SIDE_PMKV ? 12 : 14, rate.median,
			       100 * (rate.max - rate.min) / rate.median);
		}
		printf(" %7.1f\n", ratio(cmp, phase));
	}

	printf("\npmkvd, idle with a client connected: %.3f%% of a core\n",
	       median(cmp, SIDE_PMKV, FIGURE_IDLE_CPU_PERCENT));
	printf("pmkvd, DRAM beside the pool: %.2f bytes a key, %.2f of them anonymous\n",
	       median(cmp, SIDE_PMKV, FIGURE_DRAM_BYTES_PER_KEY),
	       median(cmp, SIDE_PMKV, FIGURE_ANON_BYTES_PER_KEY));
}

static void add_figure(cJSON *object, const char *name, double value)
{
	cJSON_AddNumberToObject(object, name, round(value * 1000) / 1000);
}

static void add_phases(cJSON *object, const struct comparison *cmp, enum side side)
{
	cJSON *entries = cJSON_AddObjectToObject(object, "phases");

	for (int phase = 0; phase < PHASES; phase++) {
		cJSON *entry = cJSON_AddObjectToObject(entries, phases[phase].name);
		double rates[ROUNDS_MAX];

		for (size_t i = 0; i < cmp->options.rounds; i++)
			rates[i] = round(cmp->figures[side][i][phase]);
		cJSON_AddNumberToObject(entry, "ops_per_s", round(median(cmp, side, phase)));
		cJSON_AddItemToObject(entry, "rounds",
				      cJSON_CreateDoubleArray(rates, (int)cmp->options.rounds));
	}
}

static int print_json(const struct comparison *cmp)
{
	cJSON *report = report_create(&cmp->options), *pmkv, *peer, *ratios;

	cJSON_AddNumberToObject(report, "rounds", (double)cmp->options.rounds);
	cJSON_AddNumberToObject(report, "core", cmp->options.core);
	cJSON_AddNumberToObject(report, "server_core", cmp->options.server_core);

	pmkv = cJSON_AddObjectToObject(report, "pmkv");
	add_phases(pmkv, cmp, SIDE_PMKV);
	add_figure(pmkv, "idle_cpu_percent", median(cmp, SIDE_PMKV, FIGURE_IDLE_CPU_PERCENT));
	add_figure(pmkv, "dram_bytes_per_key", median(cmp, SIDE_PMKV, FIGURE_DRAM_BYTES_PER_KEY));
	add_figure(pmkv, "anon_bytes_per_key", median(cmp, SIDE_PMKV, FIGURE_ANON_BYTES_PER_KEY));

	peer = cJSON_CreateObject();
	cJSON_AddItemToArray(cJSON_AddArrayToObject(report, "peers"), peer);
	cJSON_AddStringToObject(peer, "name", cmp->valkey.name);
	cJSON_AddStringToObject(peer, "version", cmp->valkey.version);
	cJSON_AddNumberToObject(peer, "key_size", (double)cmp->valkey.key_size);
	add_phases(peer, cmp, SIDE_PEER);
	ratios = cJSON_AddObjectToObject(peer, "ratios");
	for (int phase = 0; phase < PHASES; phase++)
		add_figure(ratios, phases[phase].name, ratio(cmp, phase));
	return report_print(report);
}

/* The first allowed core other than @taken; @taken if there is no other. */
static int free_core(const cpu_set_t *allowed, int taken)
{
	for (int core = 0; core < CPU_SETSIZE; core++)
		if (CPU_ISSET(core, allowed) && core != taken)
			return core;
	return taken;
}

static int choose_cores(struct options *options)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return complain("cannot list the cores: %s", strerror(errno));
	if (options->server_core == ANY_CORE)
		options->server_core = free_core(&allowed, options->core);
	if (options->core == ANY_CORE)
		options->core = free_core(&allowed, options->server_core);
	if (options->core == options->server_core)
		fputs("pmkv-bench: warning: server and client share a core\n", stderr);
	return pin_to_core(options->server_core) ? -1 : pin_to_core(options->core);
}

static int run_round(struct comparison *cmp, enum side side, size_t round)
{
	const struct options *options = &cmp->options;
	double *figures = cmp->figures[side][round];
	char scratch[SCRATCH_BYTES];
	int rc;

	if (isatty(STDERR_FILENO))
		fprintf(stderr, "round %zu of %zu: %s\n", round + 1, options->rounds,
			side == SIDE_PMKV ? "pmkv" : cmp->valkey.name);
	if (scratch_create(options->scratch_parent, scratch))
		return -1;
	if (side == SIDE_PMKV)
		rc = pmkvd_round(cmp->pmkvd, options, scratch, figures);
	else
		rc = valkey_round(&cmp->valkey, options, scratch, figures);
	return scratch_remove(scratch) ? -1 : rc;
}

static int compare(struct comparison *cmp)
{
	cmp->pmkvd = pmkvd_find();
	if (!cmp->pmkvd || valkey_find(&cmp->valkey, &cmp->options) || choose_cores(&cmp->options))
		return -1;

	for (size_t round = 0; round < cmp->options.rounds; round++)
		for (enum side side = 0; side < SIDES; side++)
			if (run_round(cmp, side, round))
				return -1;

	if (cmp->options.json)
		return print_json(cmp);
	print_table(cmp);
	return 0;
}

int command_compare(const struct options *options)
{
	struct comparison cmp = { .options = *options };
	int rc = compare(&cmp);

	valkey_free(&cmp.valkey);
	free(cmp.pmkvd);
	return rc;
}
