/* SPDX-License-Identifier: BSD-3-Clause */
/* A disk that fails, stalls or fills on request, in place of libc's calls. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

#define INTERPOSED __attribute__((visibility("default")))

static mode_t mode_of(int fd)
{
	struct stat st;

	return fstat(fd, &st) == 0 && S_ISREG(st.st_mode) ? st.st_mode & ACCESSPERMS : 0;
}

static int sync_by_mode(long call, int fd)
{
	while (mode_of(fd) == SHIM_STALLED)
		usleep(1000);
	if (mode_of(fd) == SHIM_FAILING) {
		errno = EIO;
		return -1;
	}
	return (int)syscall(call, fd);
}

INTERPOSED int fsync(int fd)
{
	return sync_by_mode(SYS_fsync, fd);
}

INTERPOSED int fdatasync(int fildes)
{
	return sync_by_mode(SYS_fdatasync, fildes);
}

INTERPOSED int fallocate(int fd, int mode, off_t offset, off_t len)
{
	const char *marker = getenv(SHIM_FULL_ENV);
	struct stat st;

	if (marker && access(marker, F_OK) == 0 && fstat(fd, &st) == 0 &&
	    offset + len > st.st_size && st.st_nlink > 0) {
		errno = ENOSPC;
		return -1;
	}
	return (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

INTERPOSED int posix_fallocate(int fd, off_t offset, off_t len)
{
	return fallocate(fd, 0, offset, len) ? errno : 0;
}
