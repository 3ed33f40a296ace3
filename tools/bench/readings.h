/* SPDX-License-Identifier: BSD-3-Clause */
/* A comparison in progress. */
#ifndef BENCH_READINGS_H
#define BENCH_READINGS_H

#include "report.h"

#define FIXTURES_MAX 64

/* The readings of one row's probes, by term, which the next row reuses if it can. */
struct readings {
	const struct probe *probes[TERMS];
	size_t rounds;
	double steal_percent;
	double figures[TERMS][ROUNDS_MAX][FIGURES];
};

struct comparison {
	struct report report;
	uint64_t seed;
	struct fixture fixtures[FIXTURES_MAX]; /* those with a stage are open */
	struct readings readings;
};

/* Makes a private folder on the stage's medium. */
int stage_folder(const struct options *options, const struct stage *stage,
		 char path[SCRATCH_BYTES]);

/* Fills in the figures of @outcome. close_fixtures() is due whatever the result. */
int measure_row(struct comparison *cmp, struct outcome *outcome);

/* Closes the fixtures that no row from number @first on needs. */
int close_fixtures(struct comparison *cmp, size_t first);

#endif
