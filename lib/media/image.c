// SPDX-License-Identifier: BSD-3-Clause
#include "media/image.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "media/ram.h"

/* Left for the rest of the process when a pool takes memory. */
#define RAM_SPARE_BYTES (16 * MIB)

void image_init(struct image *image, const struct place *place, const char *name)
{
	*image = (struct image){ .place = place, .fd = -1 };
	snprintf(image->name, sizeof(image->name), "%s", name);
	names_of_pool(&image->names, name);
}

void image_close(struct image *image)
{
	if (image->fd >= 0 && !image->borrowed)
		disk_close(image->fd);
	image->fd = -1;
}

int image_create_anonymous(struct image *image, const char *name, uint64_t size, struct error *err)
{
	static const struct place nowhere = { .dir = -1, .in_memory = true };
	int rc;

	image_init(image, &nowhere, name);
	image->fd = disk_create_anonymous();
	if (image->fd < 0)
		return image_failure(image, image->fd, "create its image", err);
	rc = image_grow(image, size, err);
	if (rc)
		image_close(image);
	return rc;
}

int image_check_ram(const struct image *image, uint64_t more, struct error *err)
{
	uint64_t room = ram_available();

	room -= MIN(room, RAM_SPARE_BYTES);
	if (more <= room)
		return 0;
	return failure(
		err, -ENOMEM,
		"pool \"%s\" needs %" PRIu64 " MiB more memory, and %" PRIu64
		" MiB is available: free some, or use a smaller pool (only an embedded store on a disk can be larger than memory)",
		image->name, more / MIB, room / MIB);
}

int image_grow(struct image *image, uint64_t size, struct error *err)
{
	uint64_t more = size - image->size;
	int rc = image->place->in_memory ? image_check_ram(image, more, err) : 0;

	if (rc)
		return rc;
	rc = disk_allocate(image->fd, image->size, more);
	rc = rc ? image_failure(image, rc, "reserve space", err)
		: image_sync(image, image->fd, err);
	if (rc)
		image_shrink(image, image->size);
	else
		image->size = size;
	return rc;
}

void image_shrink(struct image *image, uint64_t size)
{
	/* If this fails or is lost, the file is longer than its pool, which does no harm. */
	disk_truncate(image->fd, size);
	image->size = size;
}

int image_fill_holes(const struct image *image, int fd, struct error *err)
{
	struct disk_stat st;
	int rc = disk_stat(fd, &st);

	if (!rc && st.sparse)
		rc = disk_allocate(fd, 0, st.size);
	return rc ? image_failure(image, rc, "reserve space", err) : 0;
}

int image_share(const struct image *image, bool writable, struct error *err)
{
	int fd = disk_reopen(image->fd, writable);

	return fd < 0 ? image_failure(image, fd, "share its memory", err) : fd;
}

int image_sync(const struct image *image, int fd, struct error *err)
{
	int rc = disk_sync(fd);

	if (!rc)
		return 0;
	/* The kernel now calls the unwritten pages clean; the next load must not believe them. */
	disk_forget(fd);
	image_failure(image, rc, "sync its files", err);
	return -EIO;
}

int image_sync_dir(const struct image *image, struct error *err)
{
	int rc = disk_sync_dir(image->place->dir);

	return rc ? image_failure(image, rc, "sync the directory", err) : 0;
}

static const char *cure(int rc)
{
	switch (-rc) {
	case ENOSPC:
	case EDQUOT:
		return "free some space there, or use a smaller pool";
	case EFBIG:
		return "raise the limit on the size of a file (ulimit -f), or use a smaller pool";
	case ENOMEM:
		return "free some memory, or raise its limit (ulimit -v)";
	case EMFILE:
	case ENFILE:
		return "close some pools, or raise the limit on open files (ulimit -n)";
	case EAGAIN:
		return "close some pools, or raise the limit on threads (ulimit -u)";
	case EACCES:
	case EPERM:
	case EROFS:
		return "this user must be able to write to the directory and its files";
	default:
		return "check the disk and the kernel's log, then open the pool again";
	}
}

int image_failure(const struct image *image, int rc, const char *what, struct error *err)
{
	const char *path = image->place->path;

	errno = -rc;
	error_set(err, "pool \"%s\" in %s: cannot %s: %m; %s", image->name, path ? path : "memory",
		  what, cure(rc));
	if (rc == -EDQUOT || rc == -EFBIG)
		return -ENOSPC;
	return rc == -EAGAIN ? -ENOMEM : rc; /* -EAGAIN would ask the caller to wait */
}

int image_damage(const struct image *image, const char *file, const char *fault, struct error *err)
{
	return failure(err, -EUCLEAN, "pool \"%s\" is damaged: %s/%s %s; " CURE_DAMAGE, image->name,
		       image->place->path, file, fault);
}
