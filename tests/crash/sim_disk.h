/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A simulated disk of one directory, behind the calls of media/disk.h.
 *
 * Only a file's own sync makes its contents and size certain, and only the
 * directory's sync its name. A power cut drops, reorders and tears the other
 * sectors, and keeps any subset of the other changes of size and of name.
 */
#ifndef CRASH_SIM_DISK_H
#define CRASH_SIM_DISK_H

#include "rng.h"

struct sim_disk;

/*
 * Called just before each sync takes effect, and after each other change. Like
 * calls on like amounts of unsynced data have the same @shape.
 */
typedef void sim_disk_hook(void *arg, uint64_t shape);

struct sim_disk_counts {
	uint64_t failed_writes;
	uint64_t failed_syncs;
	uint64_t write_backs; /* syncs of writes to ranges that are mapped */
};

struct sim_disk *sim_disk_create(struct rng *rng);

/* Its descriptors have been closed. */
void sim_disk_destroy(struct sim_disk *disk);

/* Makes it the disk that disk_open_dir() opens, whatever the path. */
void sim_disk_mount(struct sim_disk *disk);

void sim_disk_watch(struct sim_disk *disk, sim_disk_hook *hook, void *arg);

/* Makes one write or sync fail with -EIO: the @nth from now, or none for 0. */
void sim_disk_fail(struct sim_disk *disk, unsigned nth);

struct sim_disk_counts sim_disk_counts(const struct sim_disk *disk);

/* The name of some file in the directory, or NULL if it is empty. */
const char *sim_disk_any_name(const struct sim_disk *disk);

/* Whether a power cut might leave these bytes anywhere, removed files included. */
bool sim_disk_holds(const struct sim_disk *disk, const void *bytes, size_t len);

/* A new disk, with what a power cut might leave. */
struct sim_disk *sim_disk_cut(const struct sim_disk *disk, struct rng *rng, const char **arrived);

/* A new disk, as the process's death would leave it: the cache is kept, and no more is certain. */
struct sim_disk *sim_disk_copy(const struct sim_disk *disk, struct rng *rng);

#endif
