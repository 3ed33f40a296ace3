// SPDX-License-Identifier: BSD-3-Clause
#include "base/shared.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static int map_fd(struct shared *shared, int fd, size_t bytes, int prot)
{
	void *addr = mmap(NULL, bytes, prot, MAP_SHARED, fd, 0);

	if (addr == MAP_FAILED)
		return -errno;
	*shared = (struct shared){ addr, bytes, -1 };
	return 0;
}

int shared_create(struct shared *shared, const char *name, size_t bytes, bool open_to_writes)
{
	int fd, rc;

	if (!file_size_allowed(bytes))
		return -EFBIG;
	fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return -errno;
	rc = ftruncate(fd, (off_t)bytes) ? -errno
					 : map_fd(shared, fd, bytes, PROT_READ | PROT_WRITE);
	if (rc) {
		close(fd);
		return rc;
	}
	shared->fd = fd;
	if (!fcntl(fd, F_ADD_SEALS, SIZE_SEALS | (open_to_writes ? 0 : F_SEAL_FUTURE_WRITE)))
		return 0;
	rc = -errno;
	shared_free(shared);
	return rc;
}

int shared_map(struct shared *shared, int fd, size_t bytes)
{
	int rc = fd < 0 ? fd : map_fd(shared, fd, bytes, PROT_READ);

	if (fd >= 0)
		close(fd);
	return rc;
}

/* A hole in a file of huge pages can raise SIGBUS, sealed or not. */
static bool is_sealed(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs fs;

	return seals >= 0 && (seals & SIZE_SEALS) == SIZE_SEALS && !fstatfs(fd, &fs) &&
	       fs.f_type == TMPFS_MAGIC;
}

int shared_map_sealed(struct shared *shared, int fd)
{
	if (fd < 0)
		return fd;
	if (is_sealed(fd))
		return shared_map(shared, fd, (size_t)lseek(fd, 0, SEEK_END));
	close(fd);
	return -EPERM;
}

int shared_join(struct shared *shared, int fd, size_t bytes)
{
	int rc = is_sealed(fd) && lseek(fd, 0, SEEK_END) == (off_t)bytes
			 ? map_fd(shared, fd, bytes, PROT_READ | PROT_WRITE)
			 : -EPROTO;

	if (fd >= 0)
		close(fd);
	return rc;
}

void shared_free(struct shared *shared)
{
	if (!shared->addr)
		return;
	munmap(shared->addr, shared->bytes);
	if (shared->fd >= 0)
		close(shared->fd);
	shared->addr = NULL;
}
