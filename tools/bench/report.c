// SPDX-License-Identifier: BSD-3-Clause
/* A comparison as a table, and as JSON. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "report.h"

#define PREFIXES 4

static const struct {
	const char *name; /* in JSON */
	double step;
	const char *suffixes[PREFIXES];
} units[] = {
	[UNIT_PER_S] = { "ops_per_s", 1000, { "/s", "K/s", "M/s", "G/s" } },
	[UNIT_NS] = { "ns", 1000, { "ns", "us", "ms", "s" } },
	[UNIT_BYTES_PER_S] = { "bytes_per_s", 1024, { "B/s", "KiB/s", "MiB/s", "GiB/s" } },
	[UNIT_BYTES] = { "bytes", 1024, { "B", "KiB", "MiB", "GiB" } },
	[UNIT_PERCENT] = { "percent", INFINITY, { "%" } },
};

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static struct series sorted(const struct series *series)
{
	struct series copy = *series;

	qsort(copy.samples, copy.count, sizeof(*copy.samples), compare_doubles);
	return copy;
}

double series_median(const struct series *series)
{
	struct series s = sorted(series);

	return (s.samples[(s.count - 1) / 2] + s.samples[s.count / 2]) / 2;
}

/* The width of the middle half of the rounds, as a percentage of their median. */
static double spread_percent(const struct series *series)
{
	struct series s = sorted(series);
	double width = s.samples[s.count - 1 - s.count / 4] - s.samples[s.count / 4];

	return width ? 100 * width / fabs(series_median(series)) : 0;
}

static bool met(const struct outcome *outcome)
{
	double score = series_median(&outcome->score), target = outcome->row->target;

	return outcome->row->bound == BOUND_AT_LEAST ? score >= target : score <= target;
}

void format_figure(char text[TEXT_BYTES], enum unit unit, double figure)
{
	int prefix = 0;

	for (; prefix < PREFIXES - 1 && figure >= units[unit].step; prefix++)
		figure /= units[unit].step;
	snprintf(text, TEXT_BYTES, "%.*f%s", (figure < 99.95) + (figure < 9.995), figure,
		 units[unit].suffixes[prefix]);
}

/* The kernel's name for the CPU, in printable ASCII; some architectures give none. */
static void describe_machine(char text[LINE_MAX])
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	char line[LINE_MAX], model[128] = "unnamed CPU";
	struct utsname system;

	while (file && fgets(line, sizeof(line), file))
		if (sscanf(line, "model name : %127[ -~]", model) == 1)
			break;
	if (file)
		fclose(file);
	uname(&system);
	snprintf(text, LINE_MAX, "%s, %ld cores, %s %s", model, sysconf(_SC_NPROCESSORS_ONLN),
		 system.sysname, system.release);
}

void table_write_head(FILE *file, const struct report *report)
{
	const struct options *options = &report->options;
	char machine[LINE_MAX];

	describe_machine(machine);
	fprintf(file, "%s\n", machine);
	for (size_t i = 0; i < report->program_count; i++)
		fprintf(file, "%s %s%s", report->programs[i].name, report->programs[i].version,
			i + 1 < report->program_count ? ", " : "\n");
	fprintf(file, "%zu keys; medians of up to %zu rounds; server on core %d, client on %d\n",
		options->keys, options->rounds, options->server_core, options->core);
	if (options->keys != DEFAULT_KEYS)
		fprintf(file, "The targets are meant for %d keys.\n", DEFAULT_KEYS);
	fprintf(file, "\n%-15s %9s %-16s %6s %4s %5s %s\n", "row", "measured", "against", "ratio",
		"IQR", "steal", "target");
}

void table_write_row(FILE *file, const struct outcome *outcome)
{
	const struct row *row = outcome->row;
	char value[TEXT_BYTES], base[TEXT_BYTES] = "", ratio[TEXT_BYTES] = "";
	char spread[TEXT_BYTES] = "-";

	format_figure(value, row->unit, series_median(&outcome->value));
	if (outcome->against) {
		format_figure(base, row->unit, series_median(&outcome->base));
		snprintf(ratio, sizeof(ratio), "%.2f", series_median(&outcome->score));
	}
	if (outcome->score.count > 1)
		snprintf(spread, sizeof(spread), "%.0f%%", spread_percent(&outcome->score));
	fprintf(file, "%-15s %9s %-6s %9s %6s %4s %4.0f%%", row->name, value,
		outcome->against ? outcome->against : "", base, ratio, spread,
		outcome->steal_percent);
	if (row->bound)
		fprintf(file, " %s%-3g %s", row->bound == BOUND_AT_LEAST ? ">=" : "<=", row->target,
			met(outcome) ? "met" : "MISSED");
	fputc('\n', file);
}

int report_write_table(FILE *file, const struct report *report)
{
	table_write_head(file, report);
	for (size_t i = 0; i < report->outcome_count; i++)
		table_write_row(file, &report->outcomes[i]);
	return 0;
}

static cJSON *add_series(cJSON *entry, const char *name, const struct series *series)
{
	cJSON *object = cJSON_AddObjectToObject(entry, name);

	cJSON_AddNumberToObject(object, "median", series_median(series));
	cJSON_AddItemToObject(object, "rounds",
			      cJSON_CreateDoubleArray(series->samples, (int)series->count));
	return object;
}

static void add_outcome(cJSON *entries, const struct outcome *outcome)
{
	const struct row *row = outcome->row;
	cJSON *entry = cJSON_AddObjectToObject(entries, row->name);

	cJSON_AddStringToObject(entry, "title", row->title);
	cJSON_AddStringToObject(entry, "unit", units[row->unit].name);
	cJSON_AddNumberToObject(entry, "steal_percent", outcome->steal_percent);
	add_series(entry, "measured", &outcome->value);
	if (outcome->against) {
		cJSON_AddStringToObject(add_series(entry, "against", &outcome->base), "name",
					outcome->against);
		add_series(entry, "ratio", &outcome->score);
	}
	if (row->bound) {
		cJSON_AddNumberToObject(
			entry, row->bound == BOUND_AT_LEAST ? "at_least" : "at_most", row->target);
		cJSON_AddBoolToObject(entry, "met", met(outcome));
	}
}

int report_write_json(FILE *file, const struct report *report)
{
	const struct options *options = &report->options;
	cJSON *json = cJSON_CreateObject(), *entries;
	char machine[LINE_MAX];
	int rc;

	describe_machine(machine);
	cJSON_AddStringToObject(json, "machine", machine);
	entries = cJSON_AddObjectToObject(json, "versions");
	for (size_t i = 0; i < report->program_count; i++)
		cJSON_AddStringToObject(entries, report->programs[i].name,
					report->programs[i].version);
	cJSON_AddNumberToObject(json, "keys", (double)options->keys);
	cJSON_AddNumberToObject(json, "time_ns", (double)options->time_ns);
	cJSON_AddNumberToObject(json, "core", options->core);
	cJSON_AddNumberToObject(json, "server_core", options->server_core);
	entries = cJSON_AddObjectToObject(json, "rows");
	for (size_t i = 0; i < report->outcome_count; i++)
		add_outcome(entries, &report->outcomes[i]);

	rc = json_write(file, json);
	cJSON_Delete(json);
	return rc;
}
