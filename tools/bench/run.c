// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench run: workloads against the user's own stores. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "workload.h"

#define DEFAULT_TIME_NS NS_PER_S
#define DEFAULT_DEPTH	32
#define DATA_BYTES	(GIB / 2) /* with long values, fewer keys and a lesser depth by default */
#define IN_FLIGHT_BYTES (32 * MIB)
#define BAR_COLUMNS	40

/* The load comes first whether or not it is chosen, as the others need its keys. */
static const struct mix {
	const char *name;
	enum order order;
	unsigned get_percent;
	enum calls calls;
} mixes[] = {
	{ "load", .order = ORDER_NEW },
	{ "put", .order = ORDER_UNIFORM },
	{ "get", ORDER_UNIFORM, .get_percent = 100 },
	{ "ycsb-a", ORDER_ZIPFIAN, .get_percent = 50 },
	{ "ycsb-b", ORDER_ZIPFIAN, .get_percent = 95 },
	{ "ycsb-c", ORDER_ZIPFIAN, .get_percent = 100 },
	{ "same-key", .calls = CALLS_SAME_KEY },
	{ "key-set", .calls = CALLS_KEY_SET },
};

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

struct result {
	struct tally tally; /* no ops if the mix was not chosen */
	double slowest;
	struct histogram latency;
};

/* One value size and one number of clients. */
struct run {
	const struct options *options;
	struct shape shape;
	struct crew crew;
	struct pmkv_pool_info info; /* of the first client's pool */
	struct result results[ARRAY_SIZE(mixes)];
};

/* A line for each power of two. The bars are logarithmic, so that the tail shows. */
static void print_histogram(const struct result *result)
{
	for (unsigned first = 0; first < HISTOGRAM_BUCKETS; first += HISTOGRAM_STEPS) {
		uint64_t count = 0;

		for (unsigned i = 0; i < HISTOGRAM_STEPS; i++)
			count += result->latency.counts[first + i];
		if (!count)
			continue;
		printf("  to %12.2f us %10" PRIu64 " ",
		       (double)histogram_top_ns(first + HISTOGRAM_STEPS - 1) / 1000, count);
		for (long bar = lround(BAR_COLUMNS * log1p((double)count) /
				       log1p((double)result->tally.ops));
		     bar > 0; bar--)
			putchar('#');
		putchar('\n');
	}
}

static void print_result(const struct run *run, const struct mix *mix, const struct result *result)
{
	double rate = tally_ops_per_s(&result->tally);
	size_t bytes = mix->calls ? sizeof(uint64_t) : run->shape.value_size;

	printf("%-8s %9.0f %8.1f", mix->name, rate, rate * (double)bytes / MIB);
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++) {
		uint64_t ns = histogram_percentile(&result->latency, percentiles[i].per_million);

		printf(" %9.2f", (double)ns / 1000);
	}
	if (run->crew.count > 1)
		printf(" %9.0f", result->slowest);
	putchar('\n');
	if (run->options->histogram)
		print_histogram(result);
}

static void print_run(const struct run *run)
{
	const struct shape *shape = &run->shape;

	printf("%zu client%s: %zu keys of %zu bytes, values of %zu bytes, %zu in flight\n",
	       run->crew.count, run->crew.count > 1 ? "s, each" : "", shape->keys, shape->key_size,
	       shape->value_size, shape->depth);
	printf("medium %s, durability %s, %.1f pool bytes a key\n",
	       NAME_OF(media, run->info.medium), NAME_OF(durabilities, run->info.durability),
	       (double)run->info.used_bytes / (double)shape->keys);
	printf("%-8s %9s %8s", "workload", "ops/s", "MiB/s");
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf(" %6s us", percentiles[i].name);
	puts(run->crew.count > 1 ? "   slowest" : "");
	for (size_t i = 0; i < ARRAY_SIZE(mixes); i++)
		if (run->results[i].tally.ops)
			print_result(run, &mixes[i], &run->results[i]);
	putchar('\n');
	fflush(stdout);
}

static void add_result(cJSON *entry, const struct result *result)
{
	const struct tally *tally = &result->tally;
	cJSON *latency, *buckets;

	cJSON_AddNumberToObject(entry, "ops", (double)tally->ops);
	cJSON_AddNumberToObject(entry, "elapsed_ns", (double)(tally->ended_ns - tally->began_ns));
	cJSON_AddNumberToObject(entry, "ops_per_s", tally_ops_per_s(tally));
	cJSON_AddNumberToObject(entry, "slowest_ops_per_s", result->slowest);
	latency = cJSON_AddObjectToObject(entry, "latency_ns");
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		cJSON_AddNumberToObject(
			latency, percentiles[i].name,
			(double)histogram_percentile(&result->latency, percentiles[i].per_million));
	buckets = cJSON_AddArrayToObject(entry, "histogram");
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		double pair[] = { (double)histogram_top_ns(i), (double)result->latency.counts[i] };

		if (result->latency.counts[i])
			cJSON_AddItemToArray(buckets, cJSON_CreateDoubleArray(pair, 2));
	}
}

static void add_run(cJSON *runs, const struct run *run)
{
	cJSON *entry = cJSON_CreateObject(), *results;

	cJSON_AddItemToArray(runs, entry);
	cJSON_AddNumberToObject(entry, "shards", (double)run->options->uri_count);
	cJSON_AddNumberToObject(entry, "clients", (double)run->crew.count);
	cJSON_AddNumberToObject(entry, "keys", (double)run->shape.keys);
	cJSON_AddNumberToObject(entry, "key_size", (double)run->shape.key_size);
	cJSON_AddNumberToObject(entry, "value_size", (double)run->shape.value_size);
	cJSON_AddNumberToObject(entry, "depth", (double)run->shape.depth);
	cJSON_AddStringToObject(entry, "medium", NAME_OF(media, run->info.medium));
	cJSON_AddStringToObject(entry, "durability", NAME_OF(durabilities, run->info.durability));
	cJSON_AddNumberToObject(entry, "used_bytes", (double)run->info.used_bytes);
	results = cJSON_AddObjectToObject(entry, "workloads");
	for (size_t i = 0; i < ARRAY_SIZE(mixes); i++)
		if (run->results[i].tally.ops)
			add_result(cJSON_AddObjectToObject(results, mixes[i].name),
				   &run->results[i]);
}

/* Invocations need a plugin, so they are measured only when asked for. */
static bool is_chosen(const struct options *options, const struct mix *mix)
{
	return (options->name_count || !mix->calls) && options_choose(options, mix->name);
}

static int run_mix(struct run *run, const struct mix *mix, struct result *result)
{
	const struct options *options = run->options;
	const struct job job = {
		.calls = mix->calls,
		.order = mix->order,
		.get_percent = mix->get_percent,
		.depth = run->shape.depth,
	};
	uint64_t time_ns = options->time_ns ? options->time_ns : DEFAULT_TIME_NS;
	bool chosen = is_chosen(options, mix), load = mix->order == ORDER_NEW;

	if (!chosen && !load)
		return 0;
	for (size_t i = 0; mix->calls && i < run->crew.count; i++)
		if (client_warm(&run->crew.clients[i]))
			return -1;
	result->tally.latency = &result->latency;
	if (crew_run(&run->crew, &job, load ? 0 : time_ns, &result->tally, &result->slowest))
		return -1;
	if (!chosen)
		result->tally.ops = 0;
	for (size_t i = 0; i < run->crew.count; i++)
		if (client_verify(&run->crew.clients[i]))
			return -1;
	return 0;
}

static int measure(struct run *run)
{
	const struct options *options = run->options;

	for (size_t i = 0; i < run->crew.count; i++) {
		uint64_t seed;

		arc4random_buf(&seed, sizeof(seed));
		if (client_open(&run->crew.clients[i], options->uris[i % options->uri_count],
				&run->shape, seed))
			return -1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(mixes); i++)
		if (run_mix(run, &mixes[i], &run->results[i]))
			return -1;
	return client_info(run->crew.clients, &run->info);
}

static struct shape choose_shape(const struct options *options, size_t value_size, size_t clients)
{
	size_t pair = options->key_size + value_size;
	size_t keys = options->keys ? options->keys : MIN(DEFAULT_KEYS, howmany(DATA_BYTES, pair));
	struct shape shape = {
		.keys = howmany(keys, clients),
		.key_size = options->key_size,
		.value_size = value_size,
		.depth = options->depth ? options->depth
					: MIN(DEFAULT_DEPTH, howmany(IN_FLIGHT_BYTES, pair)),
		.direct = options->direct,
		.no_map = options->no_map,
	};

	for (size_t i = 0; i < ARRAY_SIZE(mixes); i++) {
		shape.zipfian |= mixes[i].order == ORDER_ZIPFIAN && is_chosen(options, &mixes[i]);
		shape.invokes |= mixes[i].calls && is_chosen(options, &mixes[i]);
	}
	return shape;
}

/* Adds to @runs, or prints if that is NULL. */
static int run_once(const struct options *options, size_t value_size, size_t count, cJSON *runs)
{
	struct client *clients = calloc(count, sizeof(*clients));
	struct run *run = calloc(1, sizeof(*run));
	int rc;

	if (run && clients) {
		run->options = options;
		run->shape = choose_shape(options, value_size, count);
		run->crew = (struct crew){ clients, count, options->core };
		rc = measure(run);
		for (size_t i = 0; i < count; i++)
			rc |= client_close(&clients[i], true);
		if (!rc && runs)
			add_run(runs, run);
		else if (!rc)
			print_run(run);
	} else {
		rc = complain("out of memory");
	}
	free(run);
	free(clients);
	return rc;
}

/* Returns whether *@at was short of the sweep's end. */
static bool sweep_next(const struct sweep *sweep, size_t *at)
{
	if (*at == sweep->last)
		return false;
	*at = MIN(MAX(2 * *at, 1), sweep->last);
	return true;
}

static int run_sweeps(const struct options *options, cJSON *runs)
{
	size_t value_size = options->value_size.first;

	do {
		size_t clients = options->clients.first;

		do {
			if (run_once(options, value_size, clients * options->uri_count, runs))
				return -1;
		} while (sweep_next(&options->clients, &clients));
	} while (sweep_next(&options->value_size, &value_size));
	return 0;
}

static int run_all(const struct options *options)
{
	cJSON *json;
	int rc;

	if (pin_to_core(options->core))
		return -1;
	if (!options->json)
		return run_sweeps(options, NULL);
	json = cJSON_CreateObject();
	cJSON_AddStringToObject(json, "version", pmkv_version());
	rc = run_sweeps(options, cJSON_AddArrayToObject(json, "runs"));
	if (!rc)
		rc = json_write(stdout, json);
	cJSON_Delete(json);
	return rc;
}

static const char *mix_name(size_t index)
{
	return index < ARRAY_SIZE(mixes) ? mixes[index].name : NULL;
}

const struct command run_command = { "run", mix_name, run_all };
