// SPDX-License-Identifier: BSD-3-Clause
#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "child.h"

#define START_TIMEOUT_S 30
#define RETRY_US	50 /* short, as a restart is timed */
#define OUTPUT_BYTES	65536
#define WALK_FDS	8

static _Noreturn void become(const struct child *child, pid_t parent)
{
	/* Out of reach of the terminal's ^C, so that the parent chooses the order of stopping. */
	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(child->output_fd, STDOUT_FILENO);
	dup2(child->output_fd, STDERR_FILENO);
	if (getppid() != parent || pin_to_core(child->core))
		_exit(EXIT_FAILURE);

	execvp(child->argv[0], (char *const *)child->argv);
	fprintf(stderr, "cannot be run: %s\n", strerror(errno));
	_exit(CHILD_NOT_FOUND);
}

int child_start(struct child *child)
{
	pid_t parent = getpid();

	child->output_fd = memfd_create("output", MFD_CLOEXEC);
	if (child->output_fd < 0)
		return complain("cannot start %s: %s", child->argv[0], strerror(errno));
	child->pid = fork();
	if (!child->pid)
		become(child, parent);
	if (child->pid < 0) {
		complain("cannot start %s: %s", child->argv[0], strerror(errno));
		close(child->output_fd);
		return -1;
	}
	child->started = true;
	return 0;
}

/* Returns whether the child has ended. A signal cuts the wait short. */
static bool reap(struct child *child, int flags)
{
	int status;

	if (child->pid && waitpid(child->pid, &status, flags) > 0) {
		child->pid = 0;
		child->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	}
	return !child->pid;
}

void child_close(struct child *child)
{
	if (!child->started)
		return;
	child->started = false;
	/* A clean stop would save nothing: its data is to be removed, or recovered. */
	if (child->pid)
		kill(child->pid, SIGKILL);
	while (!reap(child, 0) && errno == EINTR)
		continue;
	close(child->output_fd);
}

static char *read_output(const struct child *child)
{
	char *text = malloc(OUTPUT_BYTES + 1);
	ssize_t len = text ? pread(child->output_fd, text, OUTPUT_BYTES, 0) : -1;

	if (len >= 0) {
		text[len] = '\0';
		return text;
	}
	complain("cannot read the output of %s: %s", child->argv[0], strerror(errno));
	free(text);
	return NULL;
}

bool child_said(const struct child *child, const char *words)
{
	char *output = read_output(child);
	bool said = output && strstr(output, words);

	free(output);
	return said;
}

static int blame(const char *program, const char *what, char *output)
{
	const char *line;

	complain("%s %s", program, what);
	while ((line = strsep(&output, "\r\n")))
		if (*line)
			complain("  %s", line);
	return -1;
}

int child_blame(const struct child *child, const char *what)
{
	char *output = read_output(child);

	blame(child->argv[0], what, output);
	free(output);
	return -1;
}

int start_on_both_cores(const struct options *options, struct child *child, const char *const *argv)
{
	int rc = pin_to_cores(options->core, options->server_core);

	*child = (struct child){ .argv = argv, .core = ANY_CORE };
	rc = rc ?: child_start(child);
	return pin_to_core(options->core) ?: rc;
}

int child_await(struct child *child, const char *words)
{
	uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + START_TIMEOUT_S * NS_PER_S;

	while (!child_said(child, words)) {
		if (interrupted)
			return -1;
		if (reap(child, WNOHANG))
			return child_blame(child, "did not start");
		if (clock_ns(CLOCK_MONOTONIC) > deadline_ns)
			return child_blame(child, "started, but is not ready");
		usleep(RETRY_US);
	}
	return 0;
}

int child_try(const char *const *argv, int core, char **output)
{
	struct child child = { .argv = argv, .core = core };

	*output = NULL;
	if (interrupted || child_start(&child))
		return -1;
	if (reap(&child, 0))
		*output = read_output(&child);
	else if (!interrupted)
		complain("cannot wait for %s: %s", argv[0], strerror(errno));
	child_close(&child);
	return *output ? child.status : -1;
}

int child_run(const char *const *argv, int core, char **output)
{
	int status = child_try(argv, core, output);

	if (status > 0) {
		blame(argv[0], "failed", *output);
		free(*output);
		*output = NULL;
	}
	return status ? -1 : 0;
}

int scratch_create(const char *parent, bool disk, char path[SCRATCH_BYTES])
{
	const char *option = disk ? "--disk" : "--dir", *medium = disk ? "a disk" : "tmpfs";
	char absolute[PATH_MAX];
	struct statfs fs;

	if (!realpath(parent, absolute) || statfs(absolute, &fs))
		return complain("%s: %s; give %s a folder on %s", parent, strerror(errno), option,
				medium);
	if ((fs.f_type != TMPFS_MAGIC) != disk)
		return complain("%s is not on %s; give %s a folder that is", parent, medium,
				option);
	if (snprintf(path, SCRATCH_BYTES, "%s/pmkv-bench.XXXXXX", absolute) >= SCRATCH_BYTES)
		return complain("%s is too long a path for a socket; give %s a shorter one", parent,
				option);
	if (!mkdtemp(path))
		return complain("cannot create a folder in %s: %s", parent, strerror(errno));
	return 0;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

int scratch_remove(const char *path)
{
	if (nftw(path, remove_entry, WALK_FDS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT))
		return complain("cannot remove %s: %s", path, strerror(errno));
	return 0;
}

int loopback_listen(struct sockaddr_in *address)
{
	socklen_t len = sizeof(*address);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	*address = (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	if (fd >= 0 && !bind(fd, (struct sockaddr *)address, len) && !listen(fd, 1) &&
	    !getsockname(fd, (struct sockaddr *)address, &len))
		return fd;
	complain("cannot listen on 127.0.0.1: %s", strerror(errno));
	if (fd >= 0)
		close(fd);
	return -1;
}

int loopback_port(void)
{
	struct sockaddr_in address;
	int fd = loopback_listen(&address);

	if (fd < 0)
		return -1;
	close(fd);
	return ntohs(address.sin_port);
}

bool find_near(const char *installed, const char *built, char path[PATH_MAX])
{
	char self[PATH_MAX];
	const char *folder = realpath("/proc/self/exe", self) ? dirname(self) : ".";

	return (snprintf(path, PATH_MAX, "%s/%s", folder, installed) < PATH_MAX &&
		!access(path, R_OK)) ||
	       (snprintf(path, PATH_MAX, "%s/%s", folder, built) < PATH_MAX && !access(path, R_OK));
}
