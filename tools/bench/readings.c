// SPDX-License-Identifier: BSD-3-Clause
/* Sets up what a row needs, and takes its readings in alternation. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "readings.h"

#define SMALL_DEPTH 256 /* for the untimed load; no probe goes deeper */
#define STEAL_FIELD 8	/* of a core's line in /proc/stat */

int stage_folder(const struct options *options, const struct stage *stage, char path[SCRATCH_BYTES])
{
	return scratch_create(stage->disk ? options->disk_dir : options->tmpfs_dir, stage->disk,
			      path);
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
.invokes = stage->invokes,
			.direct = stage->direct,
			.no_map = stage->no_map,
		},
		.seed = cmp->seed,
		.huge_bytes = huge_bytes,
	};
	if (stage_folder(options, stage, fixture->dir))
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

int close_fixtures(struct comparison *cmp, size_t first)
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

/* The time that a hypervisor has kept from our two cores, on average; 0 if unknown. */
static double stolen_so_far_ns(const struct options *options)
{
	FILE *file = fopen("/proc/stat", "re");
	char line[LINE_MAX], *at;
	double ticks = 0;

	while (file && fgets(line, sizeof(line), file) && !strncmp(line, "cpu", 3)) {
		long core = strtol(line + 3, &at, 10);
		double field = 0;

		if (line[3] == ' ')
			continue;
		for (int i = 0; i < STEAL_FIELD; i++)
			field = strtod(at, &at);
		ticks += field * ((core == options->core) + (core == options->server_core)) / 2;
	}
	if (file)
		fclose(file);
	return ticks * NS_PER_S / (double)sysconf(_SC_CLK_TCK);
}

static int take_readings(struct comparison *cmp, const struct row *row)
{
	const struct options *options = &cmp->report.options;
	struct readings *readings = &cmp->readings;
	uint64_t began_ns;
	double stolen_ns;
	size_t count = 0;

	*readings = (struct readings){ .rounds = options->rounds };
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
	began_ns = now_ns();
	stolen_ns = stolen_so_far_ns(options);
	/* The order turns round each time, so that a drift favours neither side. */
	for (size_t round = 0; round < readings->rounds; round++) {
		for (size_t i = 0; i < count; i++) {
			size_t place = round % 2 ? count - 1 - i : i;

			if (take_reading(cmp, readings->probes[place],
					 readings->figures[place][round]))
				return -1;
		}
	}
	stolen_ns = stolen_so_far_ns(options) - stolen_ns;
	readings->steal_percent = 100 * stolen_ns / (double)(now_ns() - began_ns);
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
	outcome->steal_percent = readings->steal_percent;
}

int measure_row(struct comparison *cmp, struct outcome *outcome)
{
	if (!have_readings(&cmp->readings, outcome->row) && take_readings(cmp, outcome->row))
		return interrupted ? -1 : complain("row %s failed", outcome->row->name);
	work_out(&cmp->readings, outcome);
	return 0;
}
