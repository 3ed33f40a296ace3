// SPDX-License-Identifier: BSD-3-Clause
/* The Unix socket by which shm clients find a daemon. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "shm/shm.h"

#define PATH_BYTES_MAX	 (sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1)
#define BACKLOG_RETRY_MS 5

struct shm_listener {
	struct listener listener; /* first: the queue frees it */
	struct sockaddr_un name;
	struct stat file;
};

static int shm_parse(const char *rest, struct address *address, struct error *err)
{
	size_t len = strlen(rest);

	if (!len)
		return failure(
			err, -EINVAL,
			"bad address \"%s\": expected a socket's path, as in shm:/run/pmkv.sock",
			address->uri);
	if (len > PATH_BYTES_MAX)
		return failure(
			err, -ENAMETOOLONG,
			"bad address \"%.300s\": the path has %zu bytes, and a socket's can have %zu; choose a shorter one",
			address->uri, len, PATH_BYTES_MAX);
	address->path = rest;
	address->local = true;
	return 0;
}

static struct sockaddr_un name_of(const struct address *address)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	memcpy(name.sun_path, address->path, strlen(address->path));
	return name;
}

/* Returns a connected socket or -errno: -EAGAIN if the listener's backlog is full. */
static int dial(const struct sockaddr_un *name)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_FLAGS, 0);
	int rc;

	if (fd < 0)
		return -errno;
	if (!connect(fd, (const struct sockaddr *)name, sizeof(*name)))
		return fd;
	rc = -errno;
	close(fd);
	return rc;
}

static int shm_connect(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
		       struct pv_ep **out, struct error *err)
{
	struct sockaddr_un name = name_of(address);
	int fd, rc;

	while ((fd = dial(&name)) == -EAGAIN) {
		if (!sock_timeout_ms(deadline_ns))
			return sock_connect_failure(address, -ETIMEDOUT, err);
		poll(NULL, 0, BACKLOG_RETRY_MS);
	}
	rc = fd < 0 ? fd : shm_join(cq, fd, deadline_ns, out);
	return rc ? sock_connect_failure(address, rc, err) : 0;
}

/* Removes a socket that a dead daemon left, and nothing else. */
static int remove_stale(const struct sockaddr_un *name)
{
	struct stat st;
	int fd;

	if (lstat(name->sun_path, &st))
		return 0; /* bind() says what is wrong, if anything is */
	if (!S_ISSOCK(st.st_mode))
		return -EEXIST;
	fd = dial(name);
	if (fd == -ECONNREFUSED)
		return unlink(name->sun_path) ? -errno : 0;
	if (fd >= 0)
		close(fd);
	return fd >= 0 || fd == -EAGAIN || fd == -EPROTOTYPE ? -EADDRINUSE : fd;
}

/* By now the path may be another daemon's. */
static void withdraw(struct listener *listener)
{
	struct shm_listener *shm = container_of(listener, struct shm_listener, listener);
	struct stat st;

	if (!lstat(shm->name.sun_path, &st) && st.st_dev == shm->file.st_dev &&
	    st.st_ino == shm->file.st_ino)
		unlink(shm->name.sun_path);
}

/* Returns a socket bound to @name, and describes its file; or -errno. */
static int bind_private(const struct sockaddr_un *name, struct stat *file)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_FLAGS, 0);
	int rc;

	if (fd < 0)
		return -errno;
	/* Linux gives the file the socket's mode, so it is private from the start. */
	if (!fchmod(fd, S_IRUSR | S_IWUSR) &&
	    !bind(fd, (const struct sockaddr *)name, sizeof(*name)) && !lstat(name->sun_path, file))
		return fd;
	rc = -errno;
	close(fd);
	return rc;
}

static int listen_at(struct pv_cq *cq, const struct sockaddr_un *name)
{
	struct shm_listener *shm = calloc(1, sizeof(*shm));
	int fd;

	if (!shm)
		return -ENOMEM;
	fd = bind_private(name, &shm->file);
	if (fd < 0) {
		free(shm);
		return fd;
	}
	shm->name = *name;
	shm->listener.admit = shm_admit;
	shm->listener.withdraw = withdraw;
	return listener_start(cq, &shm->listener, fd);
}

static int shm_listen(struct pv_cq *cq, const struct address *address, bool remote,
		      struct error *err)
{
	struct sockaddr_un name = name_of(address);
	int rc = remove_stale(&name) ?: listen_at(cq, &name);

	if (rc == -EEXIST)
		return failure(
			err, rc,
			"cannot listen on %s: it exists and is not a socket; move it, or choose another path",
			address->uri);
	return rc ? sock_listen_failure(address, rc, err) : 0;
}

const struct scheme shm_scheme = {
	.prefix = "shm:",
	.parse = shm_parse,
	.listen = shm_listen,
	.connect = shm_connect,
};
