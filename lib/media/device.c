// SPDX-License-Identifier: BSD-3-Clause
#include "media/device.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "media/health.h"

#define DEVICE_MIN_BYTES (TABLE_COPIES * TABLE_SLOT_BYTES + UNIT_BYTES)
/* A scan reads all that sysfs has on NVDIMMs. */
#define SCAN_PERIOD_NS (10 * NS_PER_S)

static int cannot_open(const char *path, int rc, struct error *err)
{
	const char *cure = "pmkvadm devices lists the devices, and what each one needs";

	if (rc == -EBUSY)
		return failure(
			err, rc,
			"%s is in use: stop the program that has it open, or connect to the pmkvd that serves it",
			path);
	if (rc == -EACCES || rc == -EPERM)
		cure = "this user must be able to read and write it: see pmkv-dax(7)";
	errno = -rc;
	/* -ENOENT is for keys and pools. */
	return failure(err, rc == -ENOENT ? -ENODEV : rc, "cannot open the device %s: %m; %s", path,
		       cure);
}

/* It comes before open(), which has effects on some devices. */
static int identify(const char *path, struct dax_info *info, struct error *err)
{
	struct stat st;

	if (stat(path, &st))
		return cannot_open(path, -errno, err);
	if (S_ISBLK(st.st_mode))
		return failure(
			err, -EOPNOTSUPP,
			"%s is a block device: mount a file system on it (with -o dax for persistent memory), and name a directory there",
			path);
	if (!S_ISCHR(st.st_mode) || dax_find(st.st_rdev, info))
		return failure(
			err, -EOPNOTSUPP,
			"%s is not a devdax device; pmkvadm devices lists those. A store is on one or more of them, or in one directory, which needs no formatting",
			path);
	if (info->align > TABLE_SLOT_BYTES)
		return failure(err, -EOPNOTSUPP,
			       "%s has an alignment of %" PRIu64
			       " MiB, which is too coarse for pools: make it again with --align 2M",
			       path, info->align / MIB);
	if (info->size < DEVICE_MIN_BYTES)
		return failure(err, -ENOSPC,
			       "%s is too small: a device needs %" PRIu64 " MiB or more", path,
			       DEVICE_MIN_BYTES / MIB);
	return 0;
}

static int map_whole(struct device *device)
{
	struct media *media = &device->direct.media;
	void *base;
	int rc;

	device->fd = open(device->path, O_RDWR | O_CLOEXEC);
	rc = device->fd < 0 ? -errno : disk_lock(device->fd);
	if (rc)
		return rc;
	/* The kernel chooses an address with the device's alignment. */
	base = mmap(NULL, device->info.size, PROT_READ | PROT_WRITE, MAP_SHARED, device->fd, 0);
	if (base == MAP_FAILED)
		return -errno;
	media->base = base;
	media->size = device->info.size;
	poison_watch(&device->direct.poison, base, media->size, device->info.align);
	return 0;
}

void device_scan(struct device *device)
{
	uint64_t last_ns = atomic_load(&device->scanned_ns);

	if (!*device->info.namespace || (last_ns && monotonic_ns() - last_ns < SCAN_PERIOD_NS))
		return;
	health_cover_bad_blocks(device->fd, &device->direct.poison);
	atomic_store(&device->scanned_ns, monotonic_ns());
}

int device_open(const char *path, struct device **out, struct volume *volume, struct error *err)
{
	size_t path_bytes = strlen(path) + 1;
	struct device *device = calloc(1, sizeof(*device) + path_bytes);
	int rc;

	if (!device)
		return failure(err, -ENOMEM, "out of memory");
	device->fd = -1;
	memcpy(device->path, path, path_bytes);
	rc = identify(path, &device->info, err)
		     ?: direct_init(&device->direct, &(struct media_ops){ 0 },
				    *device->info.namespace, err);
	if (!rc) {
		rc = map_whole(device);
		rc = rc ? cannot_open(path, rc, err) : 0;
	}
	if (rc) {
		device_close(device);
		return rc;
	}
	device_scan(device);
	device->stamp = *device->info.namespace ? health_stamp(device->fd) : 0;
	*volume = (struct volume){
		.path = device->path,
		.media = &device->direct.media,
		.poison = &device->direct.poison,
		.base = device->direct.media.base,
		.size = device->info.size,
		.slot_bytes = TABLE_SLOT_BYTES,
		.unit_bytes = UNIT_BYTES,
	};
	*out = device;
	return 0;
}

void device_close(struct device *device)
{
	poison_unwatch(&device->direct.poison);
	if (device->direct.media.base)
		munmap(device->direct.media.base, device->direct.media.size);
	/* Closing alone would leave it locked while a forked child has the descriptor. */
	if (device->fd >= 0)
		disk_unlock(device->fd);
	disk_close(device->fd);
	free(device);
}

int device_format(const char *path, bool force, struct error *err)
{
	struct device *device;
	struct volume volume;
	int rc = device_open(path, &device, &volume, err);

	if (rc)
		return rc;
	rc = volume_format(&volume, force, err);
	device_close(device);
	return rc;
}

int device_probe(const char *path, struct error *err)
{
	uint8_t *records = NULL;
	struct device *device;
	struct volume volume;
	int rc = device_open(path, &device, &volume, err);

	if (rc)
		return rc;
	rc = volume_read(&volume, &records, err);
	if (!rc && poison_found(volume.poison))
		rc = failure(err, -EHWPOISON, "%s has bad blocks: see pmkv-dax(7)", path);
	free(records);
	device_close(device);
	return rc;
}
