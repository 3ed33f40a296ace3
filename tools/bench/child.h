/* SPDX-License-Identifier: BSD-3-Clause */
/* The programs that a comparison starts, and the folders and ports that it lends them. */
#ifndef BENCH_CHILD_H
#define BENCH_CHILD_H

#include <limits.h>
#include <netinet/in.h>
#include <sys/types.h>

#include "bench.h"

/* As a shell reports a program that is not there. */
#define CHILD_NOT_FOUND 127

struct child {
	const char *const *argv; /* the first is searched for in PATH unless it has a '/' */
	int core;

	bool started;
	pid_t pid;     /* 0 once it has ended */
	int status;    /* then its exit status, or 128 plus a signal */
	int output_fd; /* collects its standard output and error */
};

/* child_close() is due, whatever the result. The child never outlives this process. */
int child_start(struct child *child);

/* Likewise, free to use both of the benchmark's cores. */
int start_on_both_cores(const struct options *options, struct child *child,
			const char *const *argv);

/* Waits until a server prints @words, ends, or takes too long. */
int child_await(struct child *child, const char *words);

bool child_said(const struct child *child, const char *words);

/* Repeats what the child said, under a line that says it @what. Returns -1. */
int child_blame(const struct child *child, const char *what);

/* Kills the child if it is still there. */
void child_close(struct child *child);

/* Runs a program to its end. *@output is the caller's to free. It must exit with 0. */
int child_run(const char *const *argv, int core, char **output);

/* As child_run(), but returns the exit status and does not complain of it; -1 on failure. */
int child_try(const char *const *argv, int core, char **output);

/* Finds a file from this program's folder: as installed, or else as the build tree has it. */
bool find_near(const char *installed, const char *built, char path[PATH_MAX]);

/* A private folder, short enough to hold a Unix socket. */
#define SCRATCH_BYTES 96

/* @parent must be on a disk if @disk, and otherwise on tmpfs. */
int scratch_create(const char *parent, bool disk, char path[SCRATCH_BYTES]);
int scratch_remove(const char *path);

/* A socket that listens on 127.0.0.1, at a port that the kernel chooses; -1 on failure. */
int loopback_listen(struct sockaddr_in *address);

/* A port that was free a moment ago, or -1. Use it only once the server says that it has it. */
int loopback_port(void);

#endif
