// SPDX-License-Identifier: BSD-3-Clause
#include "media/wipe.h"

#include "media/disk.h"

#define ZEROS_BYTES (256 * KIB)

int wipe_range(int fd, uint64_t start, uint64_t end)
{
	static uint8_t zeros[ZEROS_BYTES]; /* not const, which would put it in the binary */
	int rc = 0;

	for (; start < end && !rc; start += sizeof(zeros))
		rc = disk_write(fd, zeros, MIN(sizeof(zeros), end - start), start);
	return rc;
}

/* Holes were never written, and filling them might take space that is not there. */
static int wipe_data(int fd)
{
	uint64_t end = 0;

	for (;;) {
		uint64_t start = end;
		int rc = disk_next_data(fd, &start, &end);

		if (rc == -ENXIO)
			return disk_sync(fd);
		if (!rc)
			rc = wipe_range(fd, start, end);
		if (rc)
			return rc;
	}
}

static int wipe_file(int dir, const char *name)
{
	int fd = disk_open(dir, name);
	int rc = fd;

	if (fd == -ENOENT)
		return 0;
	if (fd >= 0) {
		rc = wipe_data(fd);
		if (rc)
			disk_forget(fd);
		disk_close(fd);
	}
	/* What a symbolic link leads to is not the store's to wipe. */
	if (!rc || fd == -ENODEV)
		rc = disk_unlink(dir, name);
	return rc ? rc : disk_sync_dir(dir);
}

/* 1 if the name is taken, by whatever kind of file. */
static int present(int dir, const char *name)
{
	int fd = disk_open(dir, name);

	if (fd >= 0)
		disk_close(fd);
	if (fd >= 0 || fd == -ENODEV)
		return 1;
	return fd == -ENOENT ? 0 : fd;
}

int wipe_partial(int dir, const struct names *names)
{
	/* The rename that made the image partial must not be undone once a byte is wiped. */
	int rc = disk_sync_dir(dir);

	if (!rc)
		rc = present(dir, names->image);
	/* A whole image, restored from a backup perhaps, owns the journal. */
	if (!rc)
		rc = wipe_file(dir, names->journal);
	/* The image goes last: while it is there, the next opener finishes this work. */
	return rc < 0 ? rc : wipe_file(dir, names->partial);
}
