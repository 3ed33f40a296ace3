/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every file-system call that the media make. disk.c passes them to the kernel;
 * the power-loss simulator links its own disk in that file's place.
 *
 * Calls return -errno, or else 0 or a descriptor. Transfers are never short.
 */
#ifndef MEDIA_DISK_H
#define MEDIA_DISK_H

#include "base/base.h"

enum disk_kind {
	DISK_BLOCK, /* any file system but the next two */
	DISK_TMPFS,
	DISK_DAX, /* grants MAP_SYNC */
};

enum disk_mapping {
	DISK_MAP_PRIVATE,
	DISK_MAP_SHARED,
	DISK_MAP_SYNC,
};

struct disk_stat {
	uint64_t size;
	bool sparse; /* some of it has no space reserved */
};

/* Returns nonzero to stop the listing with that result. It does not change the directory. */
typedef int disk_visit_fn(const char *name, void *arg);

/* Creates the directory and its parents, durably, if they are missing. -ENODEV for a device. */
int disk_open_dir(const char *path);
enum disk_kind disk_kind(int dir);
/* -EBUSY if another opener holds the directory. */
int disk_lock(int dir);
void disk_unlock(int dir);
int disk_list(int dir, disk_visit_fn *visit, void *arg);

/* For reading and writing. -ENODEV unless it is a regular file. */
int disk_open(int dir, const char *name);
/* -EEXIST if the name is taken. */
int disk_create(int dir, const char *name);
/* A nameless file in memory. */
int disk_create_anonymous(void);
/* Another descriptor of the same file, with its own mode. */
int disk_reopen(int fd, bool writable);
void disk_close(int fd);
int disk_rename(int dir, const char *from, const char *to);
int disk_unlink(int dir, const char *name);
/* Makes creations, renames and unlinks durable. */
int disk_sync_dir(int dir);

int disk_stat(int fd, struct disk_stat *out);
/* -ENODATA if the file ends first. */
int disk_read(int fd, void *buf, size_t len, uint64_t offset);
int disk_write(int fd, const void *buf, size_t len, uint64_t offset);
/* Makes the file's contents and size durable. */
int disk_sync(int fd);
/* Asks that the file's clean pages leave the cache, so that later reads see the disk. */
void disk_forget(int fd);
/* Asks that reads and writes bypass the cache. They must then be of whole, aligned blocks. */
void disk_bypass(int fd);
/* Reserves space, lengthening the file with zeros if need be. It may fail part of the way. */
int disk_allocate(int fd, uint64_t offset, uint64_t len);
int disk_truncate(int fd, uint64_t size);
/* Moves [*@start, *@end) to the first range from *@start that is not a hole; -ENXIO if none. */
int disk_next_data(int fd, uint64_t *start, uint64_t *end);

/* Maps a range, writable, over address space that the caller has reserved and will munmap(). */
int disk_map(int fd, void *addr, size_t len, uint64_t offset, enum disk_mapping how);
/* Frees the memory behind pages of a private mapping, which hold just what their file holds. */
void disk_release(void *addr, size_t len);

/* For identities and salts. It is here so that a simulation can be repeated. */
uint64_t disk_random(void);

#endif
