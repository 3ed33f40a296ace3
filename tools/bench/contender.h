/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The servers that pmkv-bench compares. For each round, a contender starts its
 * server afresh in an empty folder, measures it and stops it.
 */
#ifndef BENCH_CONTENDER_H
#define BENCH_CONTENDER_H

#include "workload.h"

#define LABEL_BYTES 32

/* What one round measures: the operations a second of each phase, and then these. */
enum figure {
	FIGURE_IDLE_CPU_PERCENT = PHASES,
	FIGURE_ANON_BYTES_PER_KEY,
	FIGURE_DRAM_BYTES_PER_KEY,
	FIGURES,
};

/* The path or name of the daemon, which the caller frees; NULL on failure. */
char *pmkvd_find(void);
int pmkvd_round(const char *program, const struct options *options, const char *scratch,
		double figures[FIGURES]);

struct valkey {
	char name[LABEL_BYTES]; /* as the server gives it: Valkey or Redis */
	char version[LABEL_BYTES];
	size_t key_size;
	char *server;
	char *cli;
	char *benchmark;
};

/* valkey_free() is due whatever the result. */
int valkey_find(struct valkey *valkey, const struct options *options);
void valkey_free(struct valkey *valkey);
int valkey_round(const struct valkey *valkey, const struct options *options, const char *scratch,
		 double figures[PHASES]);

#endif
