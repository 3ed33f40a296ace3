/* SPDX-License-Identifier: BSD-3-Clause */
/* The results of a comparison, and the three forms that they take. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "probe.h"

#define PROGRAMS_MAX 8
#define TEXT_BYTES   24 /* of a figure with its unit */

/* A number for each round. */
struct series {
	size_t count;
	double samples[ROUNDS_MAX];
};

struct outcome {
	const struct row *row;
	const char *against; /* NULL if the row has nothing against it */
	struct series value;
	struct series base;
	struct series score;  /* what the target bounds: each round's ratio, or else its value */
	double steal_percent; /* of the two cores' time, taken by a hypervisor meanwhile */
};

struct program {
	const struct subject *subject;
	char name[LABEL_BYTES];
	char version[LABEL_BYTES];
};

struct report {
	struct options options;
	struct program programs[PROGRAMS_MAX];
	size_t program_count;
	struct outcome *outcomes;
	size_t outcome_count;
};

double series_median(const struct series *series);
void format_figure(char text[TEXT_BYTES], enum unit unit, double figure);

/* The table comes in parts, so that each row can be shown as it ends. */
void table_write_head(FILE *file, const struct report *report);
void table_write_row(FILE *file, const struct outcome *outcome);

int report_write_table(FILE *file, const struct report *report);
int report_write_json(FILE *file, const struct report *report);
int report_write_chart(FILE *file, const struct report *report);

#endif
