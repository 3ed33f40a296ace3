// SPDX-License-Identifier: BSD-3-Clause
/* Formatting a device, and the survey of this host's devices. */
#include "media/device.h"

#include <mntent.h>
#include <pmkv/device.h>
#include <stdio.h>

#include "client/internal.h"

struct survey {
	pmkv_device_fn *visit;
	void *arg;
	int stopped; /* the visitor's result */
};

int pmkv_device_format(const char *path, unsigned flags)
{
	if (!path || flags & ~PMKV_FORMAT_FORCE)
		return failure(
			thread_error(), -EINVAL,
			"pmkv_device_format() needs a path, and takes only PMKV_FORMAT_FORCE");
	return device_format(path, flags & PMKV_FORMAT_FORCE, thread_error());
}

static int show(struct survey *survey, struct pmkv_device *device, const struct error *advice)
{
	device->size = sizeof(*device);
	device->advice = *advice->text ? advice->text : NULL;
	survey->stopped = survey->visit(device, survey->arg);
	return survey->stopped;
}

static int show_rdma(const char *name, bool pages, const struct error *advice, void *survey)
{
	struct pmkv_device device = { .kind = PMKV_DEVICE_RDMA,
				      .flags = pages ? PMKV_DEVICE_ODP : 0,
				      .name = name };

	return show(survey, &device, advice);
}

/* Finds the first mount of @path, whose strings are then in @text. */
static bool find_mount(const char *path, struct mntent *mount, char *text, int text_bytes)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	bool found = false;

	while (mounts && !found && getmntent_r(mounts, mount, text, text_bytes))
		found = !strcmp(mount->mnt_fsname, path);
	if (mounts)
		endmntent(mounts);
	return found;
}

static int show_fsdax(struct survey *survey, struct pmkv_device *device)
{
	struct error advice = { "" };
	char text[2 * PATH_MAX];
	struct mntent mount;

	if (!find_mount(device->name, &mount, text, sizeof(text))) {
		error_set(
			&advice,
			"it is not mounted; if it is unused, make a file system on it, and mount that with -o dax");
		return show(survey, device, &advice);
	}
	device->mount = mount.mnt_dir;
	if (!hasmntopt(&mount, "dax") || hasmntopt(&mount, "dax=never") ||
	    hasmntopt(&mount, "dax=inode"))
		error_set(&advice, "mount it with -o dax; without that it serves as a disk");
	return show(survey, device, &advice);
}

static int show_dax(const struct dax_info *info, void *survey)
{
	struct pmkv_device device = {
		.kind = PMKV_DEVICE_OTHER,
		.durability = info->persistent ? PMKV_DURABILITY_POWER : PMKV_DURABILITY_PROCESS,
		.bytes = info->size,
		.name = info->path,
	};
	struct error advice = { "" };

	if (info->mode == DAX_FSDAX) {
		device.kind = PMKV_DEVICE_FSDAX;
		return show_fsdax(survey, &device);
	}
	if (info->mode == DAX_DEVDAX) {
		device.kind = PMKV_DEVICE_DEVDAX;
		if (device_probe(info->path, &advice) == -EBUSY) {
			device.flags |= PMKV_DEVICE_BUSY;
			*advice.text = '\0';
		}
	} else if (info->number) {
		error_set(
			&advice,
			"it is disabled or used as RAM: run daxctl reconfigure-device --mode=devdax %s",
			strrchr(info->path, '/') + 1);
	} else {
		error_set(
			&advice,
			"it has no DAX; this gives it that, and erases it: ndctl create-namespace --force --mode=devdax --reconfig=%s",
			info->namespace);
	}
	return show(survey, &device, &advice);
}

int pmkv_device_list(pmkv_device_fn *visit, void *arg)
{
	struct survey survey = { .visit = visit, .arg = arg };
	int rc;

	if (!visit)
		return failure(thread_error(), -EINVAL, "pmkv_device_list() needs a function");
	rc = pv_device_list(show_rdma, &survey) ?: dax_list(show_dax, &survey);
	if (!rc || survey.stopped)
		return rc;
	errno = -rc;
	return failure(thread_error(), rc, "cannot list the DAX devices: %m");
}
