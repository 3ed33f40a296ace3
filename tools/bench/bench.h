/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the parts of pmkv-bench share. A function that returns int gives 0, or
 * -1 once it has said what went wrong.
 */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <cjson/cJSON.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S  UINT64_C(1000000000)
#define MIB	  ((size_t)1 << 20)
#define GIB	  ((size_t)1 << 30)

#define DEFAULT_KEYS	    1000000
#define DEFAULT_KEY_BYTES   8
#define DEFAULT_VALUE_BYTES 16

#define ROUNDS_MAX  99
#define URIS_MAX    64
#define CLIENTS_MAX 256 /* for each URI */
#define ANY_CORE    (-1)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* First, twice that, and so on, up to last. */
struct sweep {
	size_t first;
	size_t last;
};

struct options {
	char **names; /* patterns that choose the workloads or rows; none for the default */
	size_t name_count;
	size_t keys; /* 0 for the default */
	uint64_t time_ns;
	int core;
	bool json;

	/* run */
	const char *uris[URIS_MAX];
	size_t uri_count;
	size_t key_size;
	struct sweep value_size;
	struct sweep clients;
	size_t depth;
	bool direct;
	bool no_map;
	bool histogram;

	/* compare */
	const char *tmpfs_dir;
	const char *disk_dir;
	const char *valkey_dir; /* NULL to search PATH */
	const char *save_prefix;
	size_t rounds;
	int server_core;
	bool list;
};

struct command {
	const char *name;
	/* The name of its workload or row number @index; NULL past the last. */
	const char *(*item)(size_t index);
	int (*run)(const struct options *options);
};

extern const struct command run_command, compare_command;

/* Whether a pattern on the command line matches @name. */
bool options_choose(const struct options *options, const char *name);

/* The signal that asked us to stop, or 0. Long work checks it, and unwinds. */
extern atomic_int interrupted;

/* Prints a line on standard error, and returns -1. */
__attribute__((format(printf, 1, 2))) int complain(const char *format, ...);

/* Confines this thread, and those that it starts. */
int pin_to_cores(int core, int other);

static inline int pin_to_core(int core)
{
	return pin_to_cores(core, core);
}

/* Zeroed memory that will not fault, in huge pages where there are any; NULL on failure. */
void *region_alloc(size_t len);
void region_free(void *addr, size_t len);

int json_write(FILE *file, const cJSON *json);

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

#endif
