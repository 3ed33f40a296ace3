// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-bench compare: takes the readings that the chosen rows need, in alternation. */
#include <errno.h>
#include <libgen.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

#define FIXTURES_MAX	64
#define SMALL_DEPTH	256 /* for the untimed load; no probe goes deeper */
#define DEFAULT_ROUNDS	11
#define DEFAULT_TIME_NS (100 * NS_PER_MS)

/* The readings of one row's probes, by term, which the next row reuses if it can. */
struct readings {
	const struct probe *probes[TERMS];
	size_t rounds;
	double figures[TERMS][ROUNDS_MAX][FIGURES];
};

struct comparison {
	struct report report;
	uint64_t seed;
	struct fixture fixtures[FIXTURES_MAX]; /* those with a stage are open */
	struct readings readings;
};

static const struct {
	const char *suffix;
	int (*write)(FILE *file, const struct report *report);
} forms[] = {
	{ "txt", report_write_table },
	{ "json", report_write_json },
	{ "svg", report_write_chart },
};

static int make_folder(const struct options *options, bool disk, char path[SCRATCH_BYTES])
{
	return scratch_create(disk ? options->disk_dir : options->tmpfs_dir, disk, path);
}

static int fixture_open(struct comparison *cmp, struct fixture *fixture, const struct stage *stage)
{
	const struct options *options = &cmp->report.options;
	double keys = (double)options->keys * (stage->scale ? stage->scale : 1);
	size_t huge_bytes = MIN(GIB, howmany(GIB / MIB * options->keys, DEFAULT_KEYS) * MIB);

	*fixture = (struct fixture){
		.options = options,
		.shape = {
			.keys = howmany((size_t)MAX(round(keys), 1), MAX(stage->clients, 1)),
			.key_size = DEFAULT_KEY_BYTES,
			.value_size = stage->value_size ? stage->value_size : DEFAULT_VALUE_BYTES,
			.depth = stage->value_size ? 1 : SMALL_DEPTH,
			.spare_bytes = stage->bulk ? huge_bytes + huge_bytes / 8 : 0,
			.zipfian = stage->zipfian,
			.direct = stage->direct,
			.no_map = stage->no_map,
		},
		.seed = cmp->seed,
		.huge_bytes = huge_bytes,
	};
	if (make_folder(options, stage->disk, fixture->dir))
		return -1;
	fixture->stage = stage;
	fixture->state = calloc(1, MAX(stage->subject->state_bytes, 1));
	if (!fixture->state)
		return complain("out of memory");
	return stage->subject->open ? stage->subject->open(fixture) : 0;
}

static int fixture_close(struct fixture *fixture)
{
	if (fixture->state && fixture->stage->subject->close)
		fixture->stage->subject->close(fixture);
	free(fixture->state);
	fixture->stage = NULL;
	return scratch_remove(fixture->dir);
}

/* Opens it if it is not open. */
static struct fixture *fixture_get(struct comparison *cmp, const struct stage *stage)
{
	struct fixture *vacant = NULL;

	for (struct fixture *fixture = cmp->fixtures; fixture < cmp->fixtures + FIXTURES_MAX;
	     fixture++) {
		if (fixture->stage == stage)
			return fixture;
		if (!fixture->stage)
			vacant = fixture;
	}
	if (!vacant)
		complain("the rows need more than %d fixtures at once", FIXTURES_MAX);
	return !vacant || fixture_open(cmp, vacant, stage) ? NULL : vacant;
}

static bool needed_from(const struct report *report, size_t first, const struct stage *stage)
{
	for (size_t i = first; i < report->outcome_count; i++) {
		const struct term *terms = report->outcomes[i].row->terms;

		for (size_t t = 0; t < TERMS; t++)
			if (terms[t].probe && terms[t].probe->stage == stage)
				return true;
	}
	return false;
}

/* Closes the fixtures that no row from @first on needs. */
static int close_fixtures(struct comparison *cmp, size_t first)
{
	int rc = 0;

	for (size_t i = 0; i < FIXTURES_MAX; i++) {
		struct fixture *fixture = &cmp->fixtures[i];

		if (fixture->stage && !needed_from(&cmp->report, first, fixture->stage))
			rc |= fixture_close(fixture);
	}
	return rc;
}

static int take_reading(struct comparison *cmp, const struct probe *probe, double figures[FIGURES])
{
	struct fixture *fixture = fixture_get(cmp, probe->stage);

	memset(figures, 0, FIGURES * sizeof(*figures));
	if (!fixture || interrupted || probe->measure(fixture, probe, figures))
		return -1;
	return probe->stage->empty ? fixture_close(fixture) : 0;
}

/* Where the readings of @probe are; TERMS if there are none. */
static size_t place_of(const struct readings *readings, const struct probe *probe)
{
	size_t place = 0;

	while (place < TERMS && readings->probes[place] != probe)
		place++;
	return place;
}

static bool have_readings(const struct readings *readings, const struct row *row)
{
	for (size_t t = 0; t < TERMS && row->terms[t].probe; t++)
		if (place_of(readings, row->terms[t].probe) == TERMS)
			return false;
	return true;
}

static int take_readings(struct comparison *cmp, const struct row *row)
{
	struct readings *readings = &cmp->readings;
	size_t count = 0;

	*readings = (struct readings){ .rounds = cmp->report.options.rounds };
	for (size_t t = 0; t < TERMS && row->terms[t].probe; t++) {
		const struct probe *probe = row->terms[t].probe;

		if (place_of(readings, probe) == TERMS)
			readings->probes[count++] = probe;
		if (probe->rounds_max)
			readings->rounds = MIN(readings->rounds, probe->rounds_max);
	}

	/* Setting up and warming up must not come between the readings of a round. */
	for (size_t i = 0; i < count; i++) {
		const struct probe *probe = readings->probes[i];

		if (!fixture_get(cmp, probe->stage) ||
		    (!probe->rounds_max && !probe->stage->empty &&
		     take_reading(cmp, probe, readings->figures[i][0])))
			return -1;
	}
	/* The order turns round each time, so that a drift favours neither side. */
	for (size_t round = 0; round < readings->rounds; round++) {
		for (size_t i = 0; i < count; i++) {
			size_t place = round % 2 ? count - 1 - i : i;

			if (take_reading(cmp, readings->probes[place],
					 readings->figures[place][round]))
				return -1;
		}
	}
	return 0;
}

static void work_out(const struct readings *readings, struct outcome *outcome)
{
	const struct term *terms = outcome->row->terms;

	for (size_t round = 0; round < readings->rounds; round++) {
		double value = 0, base = 0;

		for (size_t t = 0; t < TERMS && terms[t].probe; t++) {
			const double *figures =
				readings->figures[place_of(readings, terms[t].probe)][round];

			*(t ? &base : &value) += figures[terms[t].figure] * MAX(terms[t].times, 1);
		}
		outcome->value.samples[round] = value;
		outcome->base.samples[round] = base;
		outcome->score.samples[round] = outcome->against ? value / base : value;
	}
	outcome->value.count = outcome->base.count = outcome->score.count = readings->rounds;
}

static int measure_rows(struct comparison *cmp)
{
	struct report *report = &cmp->report;
	/* With --json, the table is progress for whoever is watching. */
	FILE *table = !report->options.json ? stdout : isatty(STDERR_FILENO) ? stderr : NULL;

	if (table)
		table_write_head(table, report);
	for (size_t i = 0; i < report->outcome_count; i++) {
		struct outcome *outcome = &report->outcomes[i];

		if (!have_readings(&cmp->readings, outcome->row) &&
		    take_readings(cmp, outcome->row))
			return interrupted ? -1 : complain("row %s failed", outcome->row->name);
		work_out(&cmp->readings, outcome);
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

	for (const struct row *row = rows; row < rows + row_count; row++) {
		struct outcome *outcome = &report->outcomes[report->outcome_count];

		if (!options_choose(&report->options, row->name))
			continue;
		report->outcome_count++;
		outcome->row = row;
		for (size_t t = 0; t < TERMS && row->terms[t].probe; t++) {
			const struct stage *stage = row->terms[t].probe->stage;
			const char *name = identify(report, stage->subject);

			if (!name || make_folder(&report->options, stage->disk, dir) ||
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
		for (const struct row *row = rows; row < rows + row_count; row++)
			if (options_choose(options, row->name))
				printf("%-18s %s\n", row->name, row->title);
		return 0;
	}

	cmp = calloc(1, sizeof(*cmp));
	outcomes = calloc(row_count, sizeof(*outcomes));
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
	return index < row_count ? rows[index].name : NULL;
}

const struct command compare_command = { "compare", row_name, compare };
