// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench compare: chooses the rows and the cores, and delivers the report. */
#include <errno.h>
#include <libgen.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "readings.h"

#define DEFAULT_ROUNDS	11
#define DEFAULT_TIME_NS (100 * NS_PER_MS)

static const struct {
	const char *suffix;
	int (*write)(FILE *file, const struct report *report);
} forms[] = {
	{ "txt", report_write_table },
	{ "json", report_write_json },
	{ "svg", report_write_chart },
};

static int measure_rows(struct comparison *cmp)
{
	struct report *report = &cmp->report;
	/* With --json, the table is progress for whoever is watching. */
	FILE *table = !report->options.json ? stdout : isatty(STDERR_FILENO) ? stderr : NULL;

	if (table)
		table_write_head(table, report);
	for (size_t i = 0; i < report->outcome_count; i++) {
		struct outcome *outcome = &report->outcomes[i];

		if (measure_row(cmp, outcome))
			return -1;
		if (table) {
			table_write_row(table, outcome);
			fflush(table);
		}
		if (close_fixtures(cmp, i + 1))
			return -1;
	}
	return report->options.json ? report_write_json(stdout, report) : 0;
}

/* Finds the program behind @subject, once. Returns its name, "" if it has none, or NULL. */
static const char *identify(struct report *report, const struct subject *subject)
{
	struct program *program = report->programs;

	if (!subject->identify)
		return "";
	for (; program < report->programs + report->program_count; program++)
		if (program->subject == subject)
			return program->name;
	if (report->program_count++ == PROGRAMS_MAX)
		abort();
	program->subject = subject;
	return subject->identify(&report->options, program->name, program->version) ? NULL
										    : program->name;
}

/* Whatever the chosen rows lack is reported now, and not minutes later. */
static int choose_rows(struct report *report)
{
	char dir[SCRATCH_BYTES];

	for (size_t i = 0; i < row_count(); i++) {
		const struct row *row = row_at(i);
		struct outcome *outcome = &report->outcomes[report->outcome_count];

		if (!options_choose(&report->options, row->name))
			continue;
		report->outcome_count++;
		outcome->row = row;
		for (size_t t = 0; t < TERMS && row->terms[t].probe; t++) {
			const struct stage *stage = row->terms[t].probe->stage;
			const char *name = identify(report, stage->subject);

			if (!name || stage_folder(&report->options, stage, dir) ||
			    scratch_remove(dir))
				return -1;
			if (t == 1)
				outcome->against = row->against ? row->against : name;
		}
	}
	return 0;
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

static int check_saving(const char *prefix)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s.json", prefix) >= PATH_MAX)
		errno = ENAMETOOLONG;
	else if (!access(dirname(path), W_OK | X_OK))
		return 0;
	return complain("cannot save as %s: %s", prefix, strerror(errno));
}

static int save(const struct report *report)
{
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		char path[PATH_MAX];
		FILE *file;
		int rc;

		snprintf(path, sizeof(path), "%s.%s", report->options.save_prefix, forms[i].suffix);
		file = fopen(path, "we");
		if (!file)
			return complain("cannot create %s: %s", path, strerror(errno));
		rc = forms[i].write(file, report) | ferror(file);
		if (fclose(file) || rc)
			return complain("cannot write %s: %s", path, strerror(errno));
	}
	return 0;
}

static int run_comparison(struct comparison *cmp)
{
	struct options *options = &cmp->report.options;
	const char *prefix = options->save_prefix;
	int rc;

	options->keys = options->keys ? options->keys : DEFAULT_KEYS;
	options->rounds = options->rounds ? options->rounds : DEFAULT_ROUNDS;
	options->time_ns = options->time_ns ? options->time_ns : DEFAULT_TIME_NS;
	arc4random_buf(&cmp->seed, sizeof(cmp->seed));

	/* For the daemons, the embedded stores and the floor alike. A disk's pool ignores it. */
	if (setenv("PMEM2_FORCE_GRANULARITY", "CACHE_LINE", 1))
		return complain("out of memory");
	if ((prefix && check_saving(prefix)) || choose_rows(&cmp->report) || choose_cores(options))
		return -1;
	rc = measure_rows(cmp);
	rc |= close_fixtures(cmp, cmp->report.outcome_count);
	return !rc && prefix ? save(&cmp->report) : rc;
}

static int compare(const struct options *options)
{
	struct comparison *cmp;
	struct outcome *outcomes;
	int rc;

	if (options->list) {
		for (size_t i = 0; i < row_count(); i++)
			if (options_choose(options, row_at(i)->name))
				printf("%-15s %s\n", row_at(i)->name, row_at(i)->title);
		return 0;
	}

	cmp = calloc(1, sizeof(*cmp));
	outcomes = calloc(row_count(), sizeof(*outcomes));
	if (cmp && outcomes) {
		cmp->report = (struct report){ .options = *options, .outcomes = outcomes };
		rc = run_comparison(cmp);
	} else {
		rc = complain("out of memory");
	}
	free(outcomes);
	free(cmp);
	return rc;
}

static const char *row_name(size_t index)
{
	return index < row_count() ? row_at(index)->name : NULL;
}

const struct command compare_command = { "compare", row_name, compare };
