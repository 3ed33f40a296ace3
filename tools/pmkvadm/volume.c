// SPDX-License-Identifier: BSD-3-Clause
/* The commands on volumes. */
#include <errno.h>
#include <inttypes.h>
#include <pmkv/cdp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "adm.h"
#include "volume/times.h"
#include "volume/volume.h"

#define BLOCK_BYTES ((uint64_t)VOLUME_BLOCK)
#define CHART_ROWS  20U
#define BAR_COLUMNS 30U

/* Prints nothing unless it succeeds. It may return -errno, for volume_errmsg() to explain. */
typedef int action_fn(struct adm *adm, struct volume *volume, uint64_t operand);

static enum status act(struct adm *adm, action_fn *action, uint64_t operand)
{
	enum status status = adm_connect(adm);
	struct volume *volume;
	bool again;
	int rc;

	if (status)
		return status;
	volume = must(volume_new(adm->conn, adm->args[0], adm->args[1]));
	rc = volume_find(volume, NULL) ?: action(adm, volume, operand);
	again = rc == VOLUME_NO_PLUGIN && adm->embedded && !adm->plugins.count;
	if (rc < 0 && !again)
		complain("%s", volume_errmsg(volume));
	volume_free(volume);
	if (again)
		adm->plugins = (struct list){ { "cdp", "dedup" }, 2 };
	if (rc == -ENOENT || rc == -EINVAL)
		return rc == -ENOENT ? NOT_FOUND : WRONG_USAGE;
	return rc ? FAILED : DONE;
}

/* An embedded store is given plugins only if it needs them, since its pools must then fit in
 * memory. */
static enum status with_volume(struct adm *adm, action_fn *action, uint64_t operand)
{
	enum status status = act(adm, action, operand);

	return adm->plugins.count ? adm_disconnect(adm) ?: act(adm, action, operand) : status;
}

static void report_settings(cJSON *report, const char *name, const struct volume *volume)
{
	const struct volume_settings *settings = volume_settings(volume);

	if (report)
		report_bytes(report, "name", name, strlen(name));
	else
		report_text(NULL, "name", name);
	report_size(report, "size", settings->size);
	report_text(report, "state", volume_state(volume));
	report_flag(report, "dedup", settings->dedup);
	if (report)
		report_number(report, "history_seconds", settings->history_ns / NS_PER_S);
	else
		report_text(NULL, "history", duration_text(settings->history_ns).text);
}

struct names {
	char **items;
	size_t count;
};

static int add_name(const char *name, void *arg)
{
	struct names *names = arg;

	if (powerof2(names->count))
		names->items =
			must(reallocarray(names->items, 2 * names->count + 1, sizeof(char *)));
	names->items[names->count++] = must(strdup(name));
	return 0;
}

static int by_bytes(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static void list_volume(struct adm *adm, const char *name, const struct volume *volume,
			size_t index)
{
	const struct volume_settings *settings = volume_settings(volume);
	cJSON *item = report_begin(adm);

	if (item) {
		report_settings(item, name, volume);
		list_item(stdout, index, item);
		return;
	}
	if (!index)
		printf("%8s  %-8s %-6s %-9s %s\n", "SIZE", "HISTORY", "DEDUP", "STATE", "NAME");
	printf("%8s  %-8s %-6s %-9s ", human_size(settings->size).text,
	       settings->history_ns ? duration_text(settings->history_ns).text : "-",
	       settings->dedup ? "yes" : "no", volume_state(volume));
	print_key(stdout, name, strlen(name));
	putchar('\n');
}

enum status cmd_volume_list(struct adm *adm)
{
	struct names names = { 0 };
	int rc = volume_list(adm->pool, add_name, &names);
	enum status status = rc ? adm_failed(adm, rc) : DONE;
	size_t shown = 0;

	if (names.count)
		qsort(names.items, names.count, sizeof(char *), by_bytes);
	for (size_t i = 0; i < names.count; i++) {
		struct volume *volume = must(volume_new(adm->conn, adm->args[0], names.items[i]));

		/* It may have been deleted since, or be someone else's key. */
		rc = volume_find(volume, NULL);
		if (!rc)
			list_volume(adm, names.items[i], volume, shown++);
		else if (rc != -ENOENT && rc != -EMEDIUMTYPE && rc != -EINVAL)
			status = complain("%s", volume_errmsg(volume));
		volume_free(volume);
		free(names.items[i]);
	}
	free(names.items);
	if (adm->text[OPT_JSON])
		list_end(stdout, shown);
	return status;
}

static int show_info(struct adm *adm, struct volume *volume, uint64_t unused)
{
	const struct volume_settings *settings = volume_settings(volume);
	struct volume_usage usage;
	struct volume_span span;
	int rc = volume_usage(volume, &usage)
			 ?: settings->history_ns ? volume_span(volume, &span)
						 : 0;
	cJSON *report;

	if (rc)
		return rc;
	report = report_begin(adm);
	report_settings(report, adm->args[1], volume);
	if (settings->history_ns) {
		report_text(report, "oldest", time_text(span.oldest_ns).text);
		report_text(report, "changed", time_text(span.changed_ns).text);
	}
	report_size(report, "data", usage.data_bytes);
	report_size(report, "kept", usage.kept_bytes);
	if (report || settings->dedup) {
		report_size(report, "saved", usage.saved_bytes);
		report_number(report, "saved_percent",
			      usage.saved_bytes * 100 / MAX(usage.kept_bytes, 1));
	}
	report_size(report, "used", usage.used_bytes);
	report_end(report);
	return 0;
}

enum status cmd_volume_info(struct adm *adm)
{
	return with_volume(adm, show_info, 0);
}

struct chart {
	struct pmkv_cdp_period rows[CHART_ROWS];
	size_t count;
	uint64_t most; /* blocks that one row wrote and trimmed */
};

static int add_period(const struct pmkv_cdp_period *period, void *arg)
{
	struct chart *chart = arg;

	chart->rows[chart->count++] = *period;
	chart->most = MAX(chart->most, period->written + period->trimmed);
	return 0;
}

/* The shortest round period of which the rows, starting at a multiple of it, cover the range. */
static uint64_t choose_period(uint64_t first_ns, uint64_t last_ns)
{
	static const uint64_t choices_ms[] = {
		1,	2,	5,	 10,	  20,	   50,	     100,      200,
		500,	1000,	2000,	 5000,	  10000,   30000,    60000,    120000,
		300000, 600000, 1800000, 3600000, 7200000, 21600000, 43200000, 86400000,
	};
	uint64_t period_ns = NS_PER_MS;

	for (size_t i = 1; last_ns / period_ns - first_ns / period_ns >= CHART_ROWS; i++)
		period_ns = i < ARRAY_SIZE(choices_ms) ? choices_ms[i] * NS_PER_MS : 2 * period_ns;
	return period_ns;
}

static void print_bar(char mark, uint64_t blocks, uint64_t most)
{
	for (uint64_t i = howmany(blocks * BAR_COLUMNS, MAX(most, 1)); i; i--)
		putchar(mark);
}

/* Its time has the digits that matter, and can be given to at= or to restore. */
static void print_period(const struct pmkv_cdp_period *row, uint64_t period_ns, uint64_t most)
{
	int digits = period_ns < NS_PER_S ? strlen("2026-01-31T09:30:00.000")
					  : strlen("2026-01-31T09:30:00");

	printf("%.*sZ%*s %8s %8s |", digits, time_text(row->start_ns).text, 23 - digits, "",
	       row->written ? human_size(row->written * BLOCK_BYTES).text : "",
	       row->trimmed ? human_size(row->trimmed * BLOCK_BYTES).text : "");
	print_bar('#', row->written, most);
	print_bar('-', row->trimmed, most);
	puts(row->restores ? " restored" : "");
}

static void list_period(cJSON *item, const struct pmkv_cdp_period *row, uint64_t period_ns,
			size_t index)
{
	report_text(item, "start", time_text(row->start_ns).text);
	report_text(item, "end", time_text(row->start_ns + period_ns).text);
	report_size(item, "written", row->written * BLOCK_BYTES);
	report_size(item, "trimmed", row->trimmed * BLOCK_BYTES);
	report_number(item, "restores", row->restores);
	list_item(stdout, index, item);
}

static int show_chart(struct adm *adm, struct volume *volume, uint64_t unused)
{
	uint64_t first_ns, last_ns, period_ns;
	struct chart chart = { 0 };
	struct volume_span span;
	int rc = volume_span(volume, &span);

	if (rc)
		return rc;
	first_ns = MAX(adm->number[OPT_SINCE], span.oldest_ns);
	last_ns = MIN(adm->number[OPT_UNTIL] ?: UINT64_MAX, span.now_ns);
	if (first_ns > last_ns)
		return complain("no history lies between those times: it runs from %s to %s",
				time_text(span.oldest_ns).text, time_text(span.now_ns).text);
	period_ns = choose_period(first_ns, last_ns);
	rc = volume_activity(volume, first_ns - first_ns % period_ns, period_ns,
			     last_ns / period_ns - first_ns / period_ns + 1, add_period, &chart);
	if (rc)
		return rc;

	if (!adm->text[OPT_JSON])
		printf("%-24s %8s %8s\n", "FROM", "WRITTEN", "TRIMMED");
	for (size_t i = 0; i < chart.count; i++) {
		if (adm->text[OPT_JSON])
			list_period(report_begin(adm), &chart.rows[i], period_ns, i);
		else
			print_period(&chart.rows[i], period_ns, chart.most);
	}
	if (adm->text[OPT_JSON])
		list_end(stdout, chart.count);
	return 0;
}

enum status cmd_volume_chart(struct adm *adm)
{
	return with_volume(adm, show_chart, 0);
}

static int restore(struct adm *adm, struct volume *volume, uint64_t time_ns)
{
	uint64_t undo_ns;
	int rc = volume_restore(volume, time_ns, &undo_ns);
	cJSON *report;

	if (rc)
		return rc;
	report = report_begin(adm);
	report_text(report, "restored_to", time_text(time_ns).text);
	report_text(report, "undo", time_text(undo_ns).text);
	report_end(report);
	return 0;
}

enum status cmd_volume_restore(struct adm *adm)
{
	uint64_t time_ns;

	if (parse_time(adm->args[2], &time_ns))
		return with_volume(adm, restore, time_ns);
	complain("volume restore takes " A_TIME ", not '%s'", adm->args[2]);
	return WRONG_USAGE;
}

static int keep(struct adm *adm, struct volume *volume, uint64_t history_ns)
{
	return volume_keep(volume, history_ns)
		       ?: adm->text[OPT_JSON] ? show_info(adm, volume, 0)
					      : 0;
}

enum status cmd_volume_keep(struct adm *adm)
{
	uint64_t history_ns;

	if (parse_duration(adm->args[2], &history_ns) && history_ns)
		return with_volume(adm, keep, history_ns);
	complain("volume keep takes a length of at least 1s, in " A_DURATION ", not '%s'",
		 adm->args[2]);
	return WRONG_USAGE;
}

static int delete (struct adm *adm, struct volume *volume, uint64_t unused)
{
	return volume_delete(volume);
}

enum status cmd_volume_delete(struct adm *adm)
{
	return with_volume(adm, delete, 0);
}
