// SPDX-License-Identifier: BSD-3-Clause
/* The text format of Prometheus, version 0.0.4. Numbers must not depend on the caller's locale. */
#include "wire/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BILLION NS_PER_S

struct writer {
	FILE *out;
	const struct metrics *shards;
	size_t count;
	bool numbered;
};

struct series {
	const char *name;
	const char *suffix;
	size_t shard;
	const char *label; /* these two are optional */
	const char *value;
	const char *bound; /* of a histogram's bucket */
};

struct family {
	const char *name;
	const char *help;
	size_t offset;
};

#define SHARD(field) offsetof(struct shard_metrics, field)
#define POOL(field)  offsetof(struct pool_metrics, field)

static const struct family shard_families[] = {
	{ "uptime_seconds", "Time since the shard started.", SHARD(uptime_ns) },
	{ "clients", "Open connections.", SHARD(clients) },
	{ "failures_total", "Requests that gave an error, a missing key included.",
	  SHARD(failures) },
	{ "received_bytes_total", "Bytes of values stored.", SHARD(bytes_in) },
	{ "sent_bytes_total", "Bytes of values read.", SHARD(bytes_out) },
	{ "commits_total", "Batches of writes made durable together.", SHARD(commits) },
};

static const struct family pool_families[] = {
	{ "pool_requests_total", "Requests on the pool since it was loaded.", POOL(requests) },
	{ "pool_size_bytes", "The pool's whole size.", POOL(total_bytes) },
	{ "pool_used_bytes", "Keys, values, the index and the pool's records.", POOL(used_bytes) },
	{ "pool_index_bytes", "The index's share of the used bytes.", POOL(index_bytes) },
	{ "pool_longest_free_bytes", "The longest run of free space.", POOL(longest_free_bytes) },
	{ "pool_keys", "Keys in the pool.", POOL(keys) },
	{ "pool_allocations", "Allocations that plugins have made.", POOL(allocations) },
	{ "pool_rebuilding", "1 until the pool's keys and space are counted.", POOL(rebuilding) },
	{ "pool_damaged", "1 if part of the index is unreadable.", POOL(damaged) },
	{ "pool_failed", "1 if a write to the disk or device has failed.", POOL(failed) },
	{ "pool_plugin_restarts_total",
	  "Times that the plugins crashed, were killed or could not start.",
	  POOL(plugin_restarts) },
	{ "pool_journal_size_bytes", "The journal's ring; 0 if there is none.",
	  POOL(journal_bytes) },
	{ "pool_journal_used_bytes", "Journal that awaits a checkpoint.",
	  POOL(journal_used_bytes) },
	{ "pool_journal_written_bytes_total", "Appended to the journal.",
	  POOL(journal_written_bytes) },
	{ "pool_journal_syncs_total", "Batches synced to the journal.", POOL(journal_syncs) },
	{ "pool_journal_checkpoints_total", "Checkpoints of the journal.",
	  POOL(journal_checkpoints) },
};

static const char *const kinds[METRICS_KINDS] = {
	[0] = "other",
	[PMKV_OP_GET] = "get",
	[PMKV_OP_PUT] = "put",
	[PMKV_OP_ERASE] = "erase",
	[PMKV_OP_STAT] = "stat",
	[PMKV_OP_SWAP] = "swap",
	[PMKV_OP_READ] = "read",
	[PMKV_OP_WRITE] = "write",
	[PMKV_OP_INVOKE] = "invoke",
	[PMKV_OP_INVOKE_PUT] = "invoke_put",
};

struct decimal {
	char text[sizeof("18446744073.709551615")];
};

static struct decimal billionths(uint64_t number)
{
	struct decimal decimal;
	int len = snprintf(decimal.text, sizeof(decimal.text), "%" PRIu64 ".%09" PRIu64,
			   number / BILLION, number % BILLION);

	while (decimal.text[len - 1] == '0')
		len--;
	decimal.text[len - (decimal.text[len - 1] == '.')] = '\0';
	return decimal;
}

static struct decimal whole(uint64_t number)
{
	struct decimal decimal;

	snprintf(decimal.text, sizeof(decimal.text), "%" PRIu64, number);
	return decimal;
}

static void write_heading(const struct writer *writer, const char *name, const char *type,
			  const char *help)
{
	fprintf(writer->out, "# HELP pmkv_%s %s\n# TYPE pmkv_%s %s\n", name, help, name, type);
}

/* @value has no control character. */
static void write_label(FILE *out, char *before, const char *name, const char *value)
{
	fprintf(out, "%c%s=\"", *before, name);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			fputc('\\', out);
		fputc(*value, out);
	}
	fputc('"', out);
	*before = ',';
}

static void write_sample(const struct writer *writer, const struct series *series,
			 struct decimal value)
{
	char before = '{';

	fprintf(writer->out, "pmkv_%s%s", series->name, series->suffix ?: "");
	if (writer->numbered)
		write_label(writer->out, &before, "shard", whole(series->shard).text);
	if (series->label)
		write_label(writer->out, &before, series->label, series->value);
	if (series->bound)
		write_label(writer->out, &before, "le", series->bound);
	fprintf(writer->out, "%s %s\n", before == ',' ? "}" : "", value.text);
}

static struct decimal field(const struct family *family, const void *metrics)
{
	const uint64_t *number = (const void *)((const char *)metrics + family->offset);

	return strstr(family->name, "_seconds") ? billionths(*number) : whole(*number);
}

static const char *type_of(const struct family *family)
{
	return strstr(family->name, "_total") ? "counter" : "gauge";
}

static void write_shards(const struct writer *writer, const struct family *family)
{
	struct series series = { .name = family->name };

	write_heading(writer, family->name, type_of(family), family->help);
	for (; series.shard < writer->count; series.shard++)
		write_sample(writer, &series, field(family, &writer->shards[series.shard].shard));
}

static struct decimal fragmentation(const struct family *family, const void *metrics)
{
	const struct pool_metrics *pool = metrics;
	uint64_t spare = pool->total_bytes - pool->used_bytes;

	if (pool->longest_free_bytes >= spare)
		return whole(0);
	return billionths(
		(uint64_t)((double)(spare - pool->longest_free_bytes) / (double)spare * BILLION));
}

static void write_pools(const struct writer *writer, const struct family *family,
			struct decimal (*value)(const struct family *family, const void *pool))
{
	struct series series = { .name = family->name, .label = "pool" };

	write_heading(writer, family->name, type_of(family), family->help);
	for (; series.shard < writer->count; series.shard++) {
		const struct metrics *shard = &writer->shards[series.shard];

		for (size_t i = 0; i < shard->pool_count; i++) {
			series.value = shard->pools[i].name;
			write_sample(writer, &series, value(family, &shard->pools[i]));
		}
	}
}

static void write_count(const struct writer *writer, struct series series, uint32_t kind)
{
	write_sample(writer, &series, whole(writer->shards[series.shard].shard.requests[kind]));
}

/* Most shards see few kinds of request, and the others would be most of the text. */
static void write_histogram(const struct writer *writer, struct series series, uint32_t kind)
{
	const struct shard_metrics *shard = &writer->shards[series.shard].shard;
	const struct latency *latency = &shard->latencies[kind];
	uint64_t count = 0;

	if (!shard->requests[kind])
		return;
	series.suffix = "_bucket";
	for (uint32_t i = 0; i < LATENCY_BUCKETS; i++) {
		struct decimal bound = billionths(LATENCY_FIRST_NS << i);

		count += latency->counts[i];
		series.bound = i < LATENCY_BUCKETS - 1 ? bound.text : "+Inf";
		write_sample(writer, &series, whole(count));
		series.bound = NULL;
	}
	series.suffix = "_sum";
	write_sample(writer, &series, billionths(latency->sum_ns));
	series.suffix = "_count";
	write_sample(writer, &series, whole(count));
}

static void write_kinds(const struct writer *writer, const char *name,
			void (*write)(const struct writer *writer, struct series series,
				      uint32_t kind))
{
	struct series series = { .name = name, .label = "op" };

	for (; series.shard < writer->count; series.shard++) {
		for (uint32_t kind = 0; kind < METRICS_KINDS; kind++) {
			series.value = kinds[kind];
			write(writer, series, kind);
		}
	}
}

char *metrics_text(const struct metrics *shards, size_t count, bool numbered)
{
	static const struct family fragments = {
		.name = "pool_fragmentation_ratio",
		.help = "The share of the free space that lies outside its longest run.",
	};
	char *text = NULL;
	size_t len;
	struct writer writer = { open_memstream(&text, &len), shards, count, numbered };
	bool failed;

	if (!writer.out)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(shard_families); i++)
		write_shards(&writer, &shard_families[i]);
	write_heading(&writer, "requests_total", "counter", "Requests served.");
	write_kinds(&writer, "requests_total", write_count);
	write_heading(&writer, "request_duration_seconds", "histogram",
		      "From a request's arrival until its reply is sent, for a sample of them.");
	write_kinds(&writer, "request_duration_seconds", write_histogram);
	for (size_t i = 0; i < ARRAY_SIZE(pool_families); i++)
		write_pools(&writer, &pool_families[i], field);
	write_pools(&writer, &fragments, fragmentation);

	failed = ferror(writer.out);
	if (!fclose(writer.out) && !failed)
		return text;
	free(text);
	return NULL;
}
