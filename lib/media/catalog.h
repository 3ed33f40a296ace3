/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A catalog is the set of pools that one shard owns: a directory, devdax devices,
 * or anonymous memory. It chooses their medium.
 *
 * Its calls may be slow. Several may run at once on different threads, each on
 * a different name. Names have been validated; sizes are whole MiB.
 */
#ifndef MEDIA_CATALOG_H
#define MEDIA_CATALOG_H

#include "media/media.h"

struct catalog;

struct catalog_opts {
	/* A directory, which is created if missing; a devdax device; NULL for anonymous memory. */
	const char *path;
	const char *const *more_paths; /* optional: further devdax devices, ended by NULL */
	/* No thread is started: commits wait for the disk. */
	bool embedded;
	/* Though embedded, its pools are to be shared, so they must fit in memory. */
	bool shared;
	/* Called, from any thread, when a ticket is reached or fails, or congestion ends. */
	void (*wake)(void *arg);
	void *wake_arg;
	/* Optional; called from any thread, with a syslog level and a line of text. */
	void (*log)(void *arg, int level, const char *text);
	void *log_arg;
	uint64_t journal_bytes; /* of new journals; 0 chooses from the pool's size */
};

struct catalog_info {
	enum pmkv_medium medium;
	enum pmkv_durability durability;
	bool flushes; /* cache lines are really flushed */
};

struct catalog_entry {
	char name[PMKV_NAME_MAX + 1];
	uint64_t size;
};

/* Writes a new pool's first contents, with flushes and a fence, to a zeroed medium. */
typedef int catalog_format_fn(struct media *media, void *arg, struct error *err);

/* Finishes any creation or deletion that a crash cut short. -EBUSY if another opener has it. */
int catalog_open(const struct catalog_opts *opts, struct catalog **out, struct error *err);

/* Every medium has been closed first. */
void catalog_close(struct catalog *catalog);

struct catalog_info catalog_info(const struct catalog *catalog);

/* After a crash the pool exists, formatted, or not at all. -EEXIST if it already does. */
int catalog_create(struct catalog *catalog, const char *name, uint64_t size,
		   catalog_format_fn *format, void *arg, struct media **out, struct error *err);

/*
 * Recovers a pool, and makes durable what it accepts. It is not loaded already.
 * -ENOENT; or -EUCLEAN or -EPROTONOSUPPORT, and nothing was written.
 */
int catalog_load(struct catalog *catalog, const char *name, struct media **out, struct error *err);

/* Wipes and removes a pool that is not loaded, even a damaged one. */
int catalog_delete(struct catalog *catalog, const char *name, struct error *err);

/* All the pools, sorted by name, in an array that the caller frees. */
int catalog_list(struct catalog *catalog, struct catalog_entry **entries, size_t *count,
		 struct error *err);

#endif
