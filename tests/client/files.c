/* SPDX-License-Identifier: BSD-3-Clause */
/* Saves, damages and restores the files of the rig's store. */
#include <fcntl.h>
#include <ftw.h>
#include <sys/mman.h>

#include "media/layout.h"
#include "suite.h"

static struct snapshot taking; /* nftw() passes no argument */

/* A devdax device can only be mapped. Its first pool begins where the region table ends. */
static uint8_t *device_pool(void)
{
	static uint8_t *pool;
	int fd;

	if (pool)
		return pool;
	fd = open(target.device, O_RDWR | O_CLOEXEC);
	assert_return_code(fd, errno);
	pool = mmap(NULL, UNIT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
		    TABLE_COPIES * TABLE_SLOT_BYTES);
	assert_ptr_not_equal(pool, MAP_FAILED);
	close(fd);
	return pool;
}

static void save_device(void)
{
	struct store_file *file = &taking.files[taking.count++];

	file->path = strdup(target.device);
	file->len = rig.pool_bytes;
	file->bytes = malloc(file->len);
	memcpy(file->bytes, device_pool(), file->len);
}

static int save_file(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	struct store_file *file = &taking.files[taking.count];
	int fd;

	if (!S_ISREG(st->st_mode) || !st->st_size)
		return 0;
	assert_true(taking.count < FILES_MAX);
	taking.count++;
	file->path = strdup(path);
	file->len = st->st_size;
	file->bytes = malloc(file->len);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	assert_return_code(fd, errno);
	assert_int_equal(read(fd, file->bytes, file->len), file->len);
	return close(fd);
}

static int largest_first(const void *a, const void *b)
{
	const struct store_file *left = a, *right = b;

	if (left->len == right->len)
		return strcmp(left->path, right->path);
	return left->len > right->len ? -1 : 1;
}

struct snapshot snapshot_take(void)
{
	taking.count = 0;
	if (target.device)
		save_device();
	else
		assert_return_code(nftw(rig.data, save_file, FILES_MAX, FTW_PHYS), errno);
	qsort(taking.files, taking.count, sizeof(taking.files[0]), largest_first);
	return taking;
}

void file_patch(const char *path, size_t offset, const void *bytes, size_t len)
{
	int fd;

	if (target.device) {
		memcpy(device_pool() + offset, bytes, len);
		return;
	}
	fd = open(path, O_WRONLY | O_CLOEXEC);
	assert_return_code(fd, errno);
	assert_int_equal(pwrite(fd, bytes, len, (off_t)offset), len);
	close(fd);
}

/* It writes only what differs, since the next open must sync whatever was written. */
static void file_restore(const struct store_file *file)
{
	int fd = open(file->path, O_RDONLY | O_CLOEXEC);
	uint8_t now[16 * KIB];

	assert_return_code(fd, errno);
	for (size_t at = 0; at < file->len; at += sizeof(now)) {
		size_t len = MIN(sizeof(now), file->len - at);

		if (pread(fd, now, len, (off_t)at) != (ssize_t)len ||
		    memcmp(now, file->bytes + at, len) != 0)
			file_patch(file->path, at, file->bytes + at, len);
	}
	close(fd);
}

void snapshot_restore(const struct snapshot *snapshot)
{
	if (target.device) {
		file_patch(target.device, 0, snapshot->files[0].bytes, snapshot->files[0].len);
		return;
	}
	for (size_t i = 0; i < snapshot->count; i++)
		file_restore(&snapshot->files[i]);
}

void snapshot_chmod(const struct snapshot *snapshot, mode_t mode)
{
	for (size_t i = 0; i < snapshot->count; i++)
		assert_return_code(chmod(snapshot->files[i].path, mode), errno);
}

bool snapshot_matches(const struct snapshot *snapshot)
{
	struct snapshot now = snapshot_take();
	bool same = now.count == snapshot->count;

	for (size_t i = 0; same && i < now.count; i++)
		same = now.files[i].len == snapshot->files[i].len &&
		       memcmp(now.files[i].bytes, snapshot->files[i].bytes, now.files[i].len) == 0;
	snapshot_free(&now);
	return same;
}

void snapshot_free(struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->count; i++) {
		free(snapshot->files[i].path);
		free(snapshot->files[i].bytes);
	}
}
