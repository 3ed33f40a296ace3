/* SPDX-License-Identifier: BSD-3-Clause */
/* The programs that a comparison starts, and the folder that it lends them. */
#ifndef BENCH_CHILD_H
#define BENCH_CHILD_H

#include <limits.h>
#include <sys/types.h>

#include "bench.h"

/* As a shell reports a program that is not there. */
#define CHILD_NOT_FOUND 127

struct child {
	const char *const *argv; /* the first is searched for in PATH unless it has a '/' */
	const char *setting;	 /* NAME=VALUE to add to the environment, or NULL */
	int core;

	pid_t pid;     /* 0 once it has ended */
	int status;    /* then its exit status, or 128 plus a signal */
	int output_fd; /* collects its standard output and error */
};

/* After success, child_close() is due. The child never outlives this process. */
int child_start(struct child *child);

/* Waits for a server until @ready, its end or a time-out. */
int child_await(struct child *child, bool (*ready)(void *arg), void *arg);

bool child_said(const struct child *child, const char *words);

/* Repeats what the child said, under a line that says it @what. Returns -1. */
int child_blame(const struct child *child, const char *what);

/* Kills the child if it is still there. */
void child_close(struct child *child);

/* Runs a program to its end. *@output is the caller's to free. It must exit with 0. */
int child_run(const char *const *argv, int core, char **output);

/* As child_run(), but returns the exit status and does not complain of it; -1 on failure. */
int child_try(const char *const *argv, int core, char **output);

/* A private folder, short enough to hold a Unix socket. */
#define SCRATCH_BYTES 96

int scratch_create(const char *parent, char path[SCRATCH_BYTES]);
int scratch_remove(const char *path);

#endif
