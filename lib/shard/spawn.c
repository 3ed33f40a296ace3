// SPDX-License-Identifier: BSD-3-Clause
/* Starting a host's process, and keeping its pool from whoever comes next until it has gone. */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shard/host.h"

#define STRAY_WAIT_MS 5000U

/*
 * It inherits no descriptor but @socket, no signal mask, and no secret in the environment.
 * A process group spares it the terminal's signals. A session might be scheduled apart,
 * where yielding the core to it does not work.
 */
static int spawn(const struct host *host, int socket, pid_t *pid)
{
	const char *argv[] = { "pmkv-ado", host->pool->name, NULL };
	const char *libraries = secure_getenv("LD_LIBRARY_PATH");
	char *envp[2] = { NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attr;
	sigset_t none, all;
	int rc;

	if (libraries && asprintf(&envp[0], "LD_LIBRARY_PATH=%s", libraries) < 0)
		return -ENOMEM;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attr);
	posix_spawnattr_setsigmask(&attr, &none);
	posix_spawnattr_setsigdefault(&attr, &all);
	posix_spawnattr_setflags(&attr, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
						POSIX_SPAWN_SETPGROUP);
	posix_spawn_file_actions_init(&actions);
	rc = posix_spawn_file_actions_adddup2(&actions, socket, ADO_SOCKET);
	rc = rc ?: posix_spawn_file_actions_addclosefrom_np(&actions, ADO_SOCKET + 1);
	for (int fd = 0; fd < ADO_SOCKET && !rc; fd++)
		rc = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	rc = rc
		     ?: posix_spawn(pid, host->shard->plugins->host_path, &actions, &attr,
				    (char *const *)argv, envp);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attr);
	free(envp[0]);
	return -rc;
}

/* A descriptor names the process, since an embedding program may reap it and free its id. */
static int process_start(struct host *host, int socket)
{
	pid_t pid = 0;
	int rc = spawn(host, socket, &pid);

	if (rc)
		return rc;
	host->pidfd = pidfd_open(pid, 0);
	if (host->pidfd >= 0)
		return 0;
	rc = -errno;
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return rc;
}

static int channel_start(struct host *host, int pool_fd, struct error *err)
{
	int pair[2];
	int rc;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return failure(err, -errno, "cannot make a socket: %m");
	rc = pv_adopt(host->shard->cq, pair[0], host, &host->ep, err);
	if (!rc) {
		rc = pv_send_fd(host->ep, pool_fd) ?: process_start(host, pair[1]);
		if (rc) {
			error_set(err, "cannot run %.300s: %s", host->shard->plugins->host_path,
				  strerror(-rc));
			pv_close(host->ep);
			host->ep = NULL;
		}
	}
	close(pair[1]);
	return rc;
}

int host_spawn(struct host *host, struct error *err)
{
	struct media *media = host->pool->media;
	/* The lock goes with the open file, which lasts for as long as the host maps it. */
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };
	int fd, rc;

	if (!media->ops->share)
		return failure(err, -EOPNOTSUPP, "its medium cannot be shared");
	fd = media->ops->share(media, true, err);
	if (fd < 0)
		return fd;
	if (fcntl(fd, F_OFD_SETLK, &lock))
		rc = failure(err, -errno, "cannot lock the pool: %m");
	else
		rc = channel_start(host, fd, err);
	close(fd);
	return rc;
}

/* On a job's thread. The host of a daemon that died may not have noticed yet. */
int await_stray_host(struct job *job)
{
	struct media *media = job->media;
	struct flock lock = { .l_type = F_UNLCK };
	struct error ignored;
	int fd = media->ops->share ? media->ops->share(media, false, &ignored) : -1;

	/* What cannot be shared now is a private copy, or was revoked. */
	if (fd < 0)
		return 0;
	for (uint32_t ms = 0; ms < STRAY_WAIT_MS; ms++) {
		lock = (struct flock){ .l_type = F_RDLCK, .l_len = 1 };
		if (fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK) {
			close(fd);
			return 0;
		}
		usleep(1000);
	}
	close(fd);
	return failure(&job->err, -EBUSY,
		       "an earlier pmkv-ado can still write to it; end that process");
}
