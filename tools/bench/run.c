// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench run: the workload against one URI. */
#include <math.h>
#include <stdio.h>

#include "workload.h"

static const struct {
	const char *name;
	uint32_t per_million;
} percentiles[] = {
	{ "p50", 500000 },   { "p90", 900000 },	   { "p99", 990000 },
	{ "p99.9", 999000 }, { "p99.99", 999900 }, { "max", 1000000 },
};

static const char *const media[] = {
	[PMKV_MEDIUM_MEMORY] = "memory",
	[PMKV_MEDIUM_FILE] = "file",
	[PMKV_MEDIUM_PMEM] = "pmem",
};

static const char *const durabilities[] = {
	[PMKV_DURABILITY_NONE] = "none",
	[PMKV_DURABILITY_PROCESS] = "process",
	[PMKV_DURABILITY_POWER] = "power",
};

/* A newer daemon may know more of them. */
#define NAME_OF(names, value) ((value) < ARRAY_SIZE(names) ? (names)[value] : "unknown")

struct run {
	struct pmkv_pool_info info;
	struct phase_result results[PHASES];
};

static void print_table(const struct options *options, const struct run *run)
{
	print_workload(options);
	printf("medium %s, durability %s, %.1f pool bytes a key\n\n",
	       NAME_OF(media, run->info.medium), NAME_OF(durabilities, run->info.durability),
	       (double)run->info.used_bytes / (double)options->keys);

	printf("%-9s %10s", "phase", "ops/s");
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf(" %6s us", percentiles[i].name);
	putchar('\n');

	for (int phase = 0; phase < PHASES; phase++) {
		const struct phase_result *result = &run->results[phase];

		printf("%-9s %10.0f", phases[phase].name, phase_ops_per_s(result));
		for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++) {
			uint64_t ns =
				histogram_percentile(&result->latency, percentiles[i].per_million);

			printf(" %9.2f", (double)ns / 1000);
		}
		putchar('\n');
	}
}

static void add_phase(cJSON *entry, const struct phase_result *result)
{
	cJSON *latency;

	cJSON_AddNumberToObject(entry, "ops", (double)result->ops);
	cJSON_AddNumberToObject(entry, "elapsed_ns", (double)result->elapsed_ns);
	cJSON_AddNumberToObject(entry, "ops_per_s", round(phase_ops_per_s(result)));
	latency = cJSON_AddObjectToObject(entry, "latency_ns");
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		cJSON_AddNumberToObject(
			latency, percentiles[i].name,
			(double)histogram_percentile(&result->latency, percentiles[i].per_million));
}

static int print_json(const struct options *options, const struct run *run)
{
	cJSON *report = report_create(options), *entries;

	cJSON_AddStringToObject(report, "medium", NAME_OF(media, run->info.medium));
	cJSON_AddStringToObject(report, "durability", NAME_OF(durabilities, run->info.durability));
	cJSON_AddNumberToObject(report, "used_bytes", (double)run->info.used_bytes);
	entries = cJSON_AddObjectToObject(report, "phases");
	for (int phase = 0; phase < PHASES; phase++)
		add_phase(cJSON_AddObjectToObject(entries, phases[phase].name),
			  &run->results[phase]);
	return report_print(report);
}

static int measure(struct pmkv_conn *conn, const struct options *options, struct run *run)
{
	struct bench_pool pool;
	int rc;

	if (bench_pool_create(&pool, conn, options))
		return -1;
	rc = workload_run(&pool, options, run->results);
	if (!rc && pmkv_pool_info(pool.handle, &run->info))
		rc = complain("cannot read the pool's attributes: %s", pmkv_errmsg(conn));
	return bench_pool_delete(&pool) ? -1 : rc;
}

int command_run(const struct options *options)
{
	struct run run = { .info.size = sizeof(run.info) };
	struct pmkv_conn *conn;
	int rc;

	if (pin_to_core(options->core))
		return -1;
	if (pmkv_connect(options->uri, NULL, &conn))
		return complain("%s", pmkv_errmsg(NULL));
	rc = measure(conn, options, &run);
	pmkv_disconnect(conn);
	if (rc)
		return rc;

	if (options->json)
		return print_json(options, &run);
	print_table(options, &run);
	return 0;
}
