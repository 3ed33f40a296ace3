/* SPDX-License-Identifier: BSD-3-Clause */
/* A devdax device: open, locked against other openers, and mapped whole. */
#ifndef MEDIA_DEVICE_H
#define MEDIA_DEVICE_H

#include "media/dax.h"
#include "media/direct.h"
#include "media/volume.h"

struct device {
	struct direct direct;
	struct dax_info info;
	int fd;
	uint64_t stamp; /* from health_stamp() */
	_Atomic uint64_t scanned_ns;
	char path[];
};

/* Fills in @volume, whose table is not yet read. -EBUSY if another opener has the device. */
int device_open(const char *path, struct device **out, struct volume *volume, struct error *err);
void device_close(struct device *device);

/* Covers the bad blocks that have become known, unless it has looked just now. */
void device_scan(struct device *device);

/* As volume_format(). */
int device_format(const char *path, bool force, struct error *err);

/* 0 if a store could be opened on it now; or why not, and the cure. It writes nothing. */
int device_probe(const char *path, struct error *err);

#endif
