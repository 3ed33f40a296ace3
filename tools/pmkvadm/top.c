/* SPDX-License-Identifier: BSD-3-Clause */
/* metrics, and top, which shows how they change. */
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "adm.h"

#define CLEAR_SCREEN   "\033[H\033[2J"
#define INTERVAL_MIN_S 0.01
#define INTERVAL_MAX_S 86400
#define SERIES_BYTES   (2 * PMKV_NAME_MAX + 100)

enum status cmd_metrics(struct adm *adm)
{
	char *text;
	int rc = pmkv_metrics(adm->conn, &text);

	if (rc)
		return adm_failed(adm, rc);
	fputs(text, stdout);
	output_failed();
	pmkv_free(text);
	return DONE;
}

struct sample {
	const char *series; /* its name and labels */
	double value;
};

/* The metrics at one time. */
struct reading {
	char *text;
	struct sample *samples; /* in the order of the text */
	size_t count;
	void *tree; /* of the same, by series */
};

struct frame {
	struct reading before;
	struct reading now;
	double seconds;
};

static int by_series(const void *left, const void *right)
{
	const struct sample *a = left, *b = right;

	return strcmp(a->series, b->series);
}

static enum status reading_take(struct adm *adm, struct reading *reading)
{
	int rc = pmkv_metrics(adm->conn, &reading->text);
	char *rest = reading->text;
	size_t lines = 1;

	if (rc)
		return adm_failed(adm, rc);
	for (const char *at = rest; *at; at++)
		lines += *at == '\n';
	reading->samples = must(calloc(lines, sizeof(*reading->samples)));
	for (char *line; (line = strsep(&rest, "\n"));) {
		struct sample *sample = &reading->samples[reading->count];
		char *space = strrchr(line, ' ');

		if (*line == '#' || !space)
			continue;
		*space = '\0';
		*sample = (struct sample){ line, strtod(space + 1, NULL) };
		must(tsearch(sample, &reading->tree, by_series));
		reading->count++;
	}
	return DONE;
}

static void keep(void *sample)
{
}

static void reading_free(struct reading *reading)
{
	tdestroy(reading->tree, keep);
	free(reading->samples);
	pmkv_free(reading->text);
}

/* 0 if there is no such series. */
static double value(const struct reading *reading, const char *name, const char *labels)
{
	char series[SERIES_BYTES];
	struct sample **found;

	snprintf(series, sizeof(series), "%s%s", name, labels);
	found = tfind(&(struct sample){ .series = series }, &reading->tree, by_series);
	return found ? (*found)->value : 0;
}

/* A pool's counters start again when it is loaded. */
static double rise(const struct frame *frame, const char *name, const char *labels)
{
	double before = value(&frame->before, name, labels);
	double now = value(&frame->now, name, labels);

	return now < before ? now : now - before;
}

static double rate(const struct frame *frame, const char *name, const char *labels)
{
	return round(rise(frame, name, labels) / frame->seconds);
}

/* What follows @start in a series, or NULL. */
static const char *after(const struct sample *sample, const char *start)
{
	return strncmp(sample->series, start, strlen(start)) ? NULL
							     : sample->series + strlen(start);
}

/* The value of the only label, for free(). */
static char *label_value(const char *labels)
{
	const char *from = strchr(labels, '"') + 1;
	char *text = must(strdup(from));
	char *to = text;

	while (*from != '"') {
		from += *from == '\\';
		*to++ = *from++;
	}
	*to = '\0';
	return text;
}

/* In microseconds, the bound of the bucket that holds a quantile; NAN if nothing was timed. */
static double latency(const struct frame *frame, const char *op, const char *labels, double share)
{
	double count = rise(frame, "pmkv_request_duration_seconds_count", labels);
	char start[SERIES_BYTES];

	snprintf(start, sizeof(start), "pmkv_request_duration_seconds_bucket{op=\"%s\",le=\"", op);
	for (size_t i = 0; count > 0 && i < frame->now.count; i++) {
		const struct sample *bucket = &frame->now.samples[i];
		const char *bound = after(bucket, start);

		if (bound && rise(frame, bucket->series, "") >= share * count)
			return strtod(bound, NULL) * 1e6;
	}
	return NAN;
}

static void add(cJSON *object, const char *name, double number)
{
	must(cJSON_AddNumberToObject(object, name, number));
}

static cJSON *add_row(cJSON *rows, const char *labels)
{
	cJSON *row = must(cJSON_CreateObject());
	char *name = label_value(labels);

	report_text(row, "name", name);
	free(name);
	cJSON_AddItemToArray(rows, row);
	return row;
}

static const char *name_of(const cJSON *row)
{
	return cJSON_GetStringValue(cJSON_GetObjectItem(row, "name"));
}

static void add_op(cJSON *ops, const struct frame *frame, const char *labels)
{
	cJSON *row = add_row(ops, labels);

	add(row, "per_s", rate(frame, "pmkv_requests_total", labels));
	add(row, "p50_us", latency(frame, name_of(row), labels, 0.5));
	add(row, "p99_us", latency(frame, name_of(row), labels, 0.99));
}

static void add_pool(cJSON *pools, const struct frame *frame, const char *labels)
{
	const struct reading *now = &frame->now;
	cJSON *row = add_row(pools, labels);

	add(row, "per_s", rate(frame, "pmkv_pool_requests_total", labels));
	add(row, "keys", value(now, "pmkv_pool_keys", labels));
	add(row, "used", value(now, "pmkv_pool_used_bytes", labels));
	add(row, "size", value(now, "pmkv_pool_size_bytes", labels));
	add(row, "fragmentation", value(now, "pmkv_pool_fragmentation_ratio", labels));
	add(row, "journal_syncs_per_s", rate(frame, "pmkv_pool_journal_syncs_total", labels));
	add(row, "plugin_restarts", value(now, "pmkv_pool_plugin_restarts_total", labels));
}

static cJSON *frame_report(const struct frame *frame)
{
	cJSON *report = must(cJSON_CreateObject());
	cJSON *ops = must(cJSON_AddArrayToObject(report, "operations"));
	cJSON *pools = must(cJSON_AddArrayToObject(report, "pools"));

	add(report, "clients", value(&frame->now, "pmkv_clients", ""));
	add(report, "bytes_in_per_s", rate(frame, "pmkv_received_bytes_total", ""));
	add(report, "bytes_out_per_s", rate(frame, "pmkv_sent_bytes_total", ""));
	add(report, "failures_per_s", rate(frame, "pmkv_failures_total", ""));
	for (size_t i = 0; i < frame->now.count; i++) {
		const struct sample *sample = &frame->now.samples[i];
		const char *op = after(sample, "pmkv_requests_total");
		const char *pool = after(sample, "pmkv_pool_size_bytes");

		if (op && sample->value > 0)
			add_op(ops, frame, op);
		if (pool)
			add_pool(pools, frame, pool);
	}
	return report;
}

static double get(const cJSON *object, const char *name)
{
	return cJSON_GetNumberValue(cJSON_GetObjectItem(object, name));
}

static struct size_text size_of(const cJSON *object, const char *name)
{
	return human_size((uint64_t)get(object, name));
}

static void print_latency(double us)
{
	if (isnan(us))
		printf(" %11s", "-");
	else
		printf(" %11.7g", us);
}

static void print_tables(const cJSON *report)
{
	const cJSON *row;

	printf("%s%.0f clients, %s/s in, %s/s out, %.0f failures/s\n",
	       isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "", get(report, "clients"),
	       size_of(report, "bytes_in_per_s").text, size_of(report, "bytes_out_per_s").text,
	       get(report, "failures_per_s"));
	printf("\n%-10s %10s %11s %11s\n", "OPERATION", "PER S", "P50 US", "P99 US");
	cJSON_ArrayForEach(row, cJSON_GetObjectItem(report, "operations")) {
		printf("%-10s %10.0f", name_of(row), get(row, "per_s"));
		print_latency(get(row, "p50_us"));
		print_latency(get(row, "p99_us"));
		putchar('\n');
	}
	printf("\n%10s %11s %8s %8s %5s %8s %8s  %s\n", "PER S", "KEYS", "USED", "SIZE", "FRAG",
	       "SYNCS/S", "RESTARTS", "POOL");
	cJSON_ArrayForEach(row, cJSON_GetObjectItem(report, "pools")) {
		printf("%10.0f %11.0f %8s %8s %4.0f%% %8.0f %8.0f  ", get(row, "per_s"),
		       get(row, "keys"), size_of(row, "used").text, size_of(row, "size").text,
		       100 * get(row, "fragmentation"), get(row, "journal_syncs_per_s"),
		       get(row, "plugin_restarts"));
		print_key(stdout, name_of(row), strlen(name_of(row)));
		putchar('\n');
	}
	putchar('\n');
}

static enum status frame_show(const struct adm *adm, struct frame *frame)
{
	cJSON *report;

	frame->seconds = rise(frame, "pmkv_uptime_seconds", "");
	report = frame_report(frame);
	if (adm->text[OPT_JSON]) {
		report_end(report);
	} else {
		print_tables(report);
		cJSON_Delete(report);
	}
	fflush(stdout);
	return output_failed() ? FAILED : DONE;
}

static bool number_within(const char *text, double least, double most, double *number)
{
	char *rest;

	*number = strtod(text, &rest);
	return !*rest && *number >= least && *number <= most;
}

static enum status watch(struct adm *adm, double seconds, double frames)
{
	struct timespec pause = { (time_t)seconds, (long)(fmod(seconds, 1) * NS_PER_S) };
	struct frame frame = { 0 };
	enum status status = reading_take(adm, &frame.now);

	for (uint64_t shown = 0; !status && (double)shown < frames; shown++) {
		frame = (struct frame){ .before = frame.now };
		nanosleep(&pause, NULL);
		status = reading_take(adm, &frame.now) ?: frame_show(adm, &frame);
		reading_free(&frame.before);
	}
	reading_free(&frame.now);
	return status;
}

enum status cmd_top(struct adm *adm)
{
	const char *const *args = adm->args;
	double frames = INFINITY;
	double seconds = 1;
	enum status status;

	if (args[0] && (!number_within(args[0], INTERVAL_MIN_S, INTERVAL_MAX_S, &seconds) ||
			(args[1] && !number_within(args[1], 1, INFINITY, &frames)))) {
		complain(
			"top takes 0.01 to 86400 seconds between reports, and then 1 or more reports");
		return WRONG_USAGE;
	}
	status = adm_connect(adm);
	if (!status && adm->embedded)
		return complain("top watches a daemon; name one with -u or PMKV_URI");
	return status ?: watch(adm, seconds, frames);
}
