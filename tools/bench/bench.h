/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the parts of pmkv-bench share. A function that returns int gives 0, or
 * -1 once it has said what went wrong.
 */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <cjson/cJSON.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_S   UINT64_C(1000000000)
#define ROUNDS_MAX 99
#define ANY_CORE   (-1)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

struct options {
	const char *uri;
	const char *scratch_parent;
	const char *valkey_dir; /* NULL to search PATH */
	size_t keys;
	size_t key_size;
	size_t value_size;
	size_t depth;
	size_t rounds;
	int core;
	int server_core;
	bool json;
};

/* The signal that asked us to stop, or 0. Long work checks it, and unwinds. */
extern volatile sig_atomic_t interrupted;

int command_run(const struct options *options);
int command_compare(const struct options *options);

/* Prints a line on standard error, and returns -1. */
__attribute__((format(printf, 1, 2))) int complain(const char *format, ...);

int pin_to_core(int core);

/* Starts a report with the version and the workload's parameters. */
cJSON *report_create(const struct options *options);

/* Prints a report as JSON, and frees it. */
int report_print(cJSON *report);

/* The workload's parameters, as the first line of a table. */
void print_workload(const struct options *options);

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

#endif
