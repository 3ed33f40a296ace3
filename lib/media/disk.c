// SPDX-License-Identifier: BSD-3-Clause
#include "media/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/shared.h"

#define DIR_MODE  0700
#define FILE_MODE 0600
#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

#define DEVDAX_PREFIX "/dev/dax"

static int result(int rc)
{
	return rc < 0 ? -errno : rc;
}

/* Opens or makes one directory of a path, and closes its parent. */
static int descend(int parent, const char *name)
{
	int rc = result(mkdirat(parent, name, DIR_MODE));

	if (!rc) {
		int readable = openat(parent, ".", DIR_FLAGS);

		rc = readable < 0 ? -errno : disk_sync_dir(readable);
		disk_close(readable);
	}
	if (!rc || rc == -EEXIST)
		rc = result(openat(parent, name, DIR_FLAGS | O_PATH));
	close(parent);
	return rc;
}

static int make_dirs(const char *path)
{
	char copy[PATH_MAX];
	char *rest = NULL;
	int dir;

	snprintf(copy, sizeof(copy), "%s", path);
	dir = result(open(*path == '/' ? "/" : ".", DIR_FLAGS | O_PATH));
	for (char *name = strtok_r(copy, "/", &rest); name && dir >= 0;
	     name = strtok_r(NULL, "/", &rest))
		dir = descend(dir, name);
	disk_close(dir);
	return MIN(dir, 0);
}

int disk_open_dir(const char *path)
{
	struct stat st;
	int rc = result(stat(path, &st));

	if (!rc && (S_ISCHR(st.st_mode) || S_ISBLK(st.st_mode)))
		return -ENODEV;
	/* A device that is missing must not become a directory under /dev. */
	if (rc == -ENOENT && !strncmp(path, DEVDAX_PREFIX, strlen(DEVDAX_PREFIX)))
		return -ENODEV;
	if (rc == -ENOENT)
		rc = make_dirs(path);
	return rc ? rc : result(open(path, DIR_FLAGS));
}

/* The kernel's own answer, which no environment variable can change. */
static bool grants_map_sync(int dir)
{
	int fd = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, FILE_MODE);
	void *addr;

	if (fd < 0)
		return false;
	addr = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);
	close(fd);
	if (addr == MAP_FAILED)
		return false;
	munmap(addr, 1);
	return true;
}

enum disk_kind disk_kind(int dir)
{
	struct statfs fs;

	if (!fstatfs(dir, &fs) && (fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC))
		return DISK_TMPFS;
	return grants_map_sync(dir) ? DISK_DAX : DISK_BLOCK;
}

int disk_lock(int dir)
{
	int rc = result(flock(dir, LOCK_EX | LOCK_NB));

	return rc == -EWOULDBLOCK ? -EBUSY : rc;
}

void disk_unlock(int dir)
{
	flock(dir, LOCK_UN);
}

int disk_list(int dir, disk_visit_fn *visit, void *arg)
{
	struct dirent **entries;
	int count = scandirat(dir, ".", &entries, NULL, NULL);
	int rc = 0;

	if (count < 0)
		return -errno;
	for (int i = 0; i < count; i++) {
		if (!rc)
			rc = visit(entries[i]->d_name, arg);
		free(entries[i]);
	}
	free(entries);
	return rc;
}

int disk_open(int dir, const char *name)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW))
		return -errno;
	if (!S_ISREG(st.st_mode))
		return -ENODEV;
	return result(openat(dir, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC));
}

int disk_create(int dir, const char *name)
{
	return result(openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE));
}

int disk_create_anonymous(void)
{
	int fd = result(memfd_create("pmkv-pool", MFD_CLOEXEC));

	/* Or another user's read-only descriptor could be opened again for writing. */
	if (fd >= 0)
		fchmod(fd, S_IRUSR | S_IWUSR);
	return fd;
}

int disk_reopen(int fd, bool writable)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return result(open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC));
}

void disk_close(int fd)
{
	if (fd >= 0)
		close(fd);
}

int disk_rename(int dir, const char *from, const char *to)
{
	return result(renameat(dir, from, dir, to));
}

int disk_unlink(int dir, const char *name)
{
	return result(unlinkat(dir, name, 0));
}

int disk_sync_dir(int dir)
{
	return result(fsync(dir));
}

int disk_stat(int fd, struct disk_stat *out)
{
	struct stat st;

	if (fstat(fd, &st))
		return -errno;
	out->size = st.st_size;
	out->sparse = st.st_blocks * S_BLKSIZE < st.st_size;
	return 0;
}

int disk_read(int fd, void *buf, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(fd, (char *)buf + done, len - done, (off_t)(offset + done)));

		if (count <= 0)
			return count ? -errno : -ENODATA;
		done += count;
	}
	return 0;
}

int disk_write(int fd, const void *buf, size_t len, uint64_t offset)
{
	for (size_t done = 0; done < len;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)buf + done, len - done, (off_t)(offset + done)));

		if (count <= 0)
			return count ? -errno : -EIO;
		done += count;
	}
	return 0;
}

int disk_sync(int fd)
{
	return result(fdatasync(fd));
}

void disk_forget(int fd)
{
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

void disk_bypass(int fd)
{
	fcntl(fd, F_SETFL, O_DIRECT);
}

int disk_allocate(int fd, uint64_t offset, uint64_t len)
{
	int rc;

	if (!file_size_allowed(offset + len))
		return -EFBIG;
	do {
		rc = posix_fallocate(fd, (off_t)offset, (off_t)len);
	} while (rc == EINTR);
	return -rc;
}

int disk_truncate(int fd, uint64_t size)
{
	return result(ftruncate(fd, (off_t)size));
}

int disk_next_data(int fd, uint64_t *start, uint64_t *end)
{
	off_t data = lseek(fd, (off_t)*start, SEEK_DATA);
	off_t hole = data < 0 ? data : lseek(fd, data, SEEK_HOLE);

	if (hole < 0)
		return -errno;
	*start = data;
	*end = hole;
	return 0;
}

int disk_map(int fd, void *addr, size_t len, uint64_t offset, enum disk_mapping how)
{
	static const int flags[] = {
		[DISK_MAP_PRIVATE] = MAP_PRIVATE | MAP_NORESERVE,
		[DISK_MAP_SHARED] = MAP_SHARED,
		[DISK_MAP_SYNC] = MAP_SHARED_VALIDATE | MAP_SYNC,
	};

	addr = mmap(addr, len, PROT_READ | PROT_WRITE, flags[how] | MAP_FIXED, fd, (off_t)offset);
	return addr == MAP_FAILED ? -errno : 0;
}

void disk_release(void *addr, size_t len)
{
	madvise(addr, len, MADV_DONTNEED);
}

uint64_t disk_random(void)
{
	uint64_t value;

	arc4random_buf(&value, sizeof(value));
	return value;
}
