/* SPDX-License-Identifier: BSD-3-Clause */
/* One file of the simulated disk: what its cache holds, and what is certain. */
#ifndef CRASH_SIM_FILE_H
#define CRASH_SIM_FILE_H

#include "alloc.h"
#include "loss.h"

#define SECTOR_BYTES   UINT64_C(512)
#define PAGE_BYTES     (SECTOR_BYTES * GROUP_UNITS)
#define FILE_MAX_BYTES (16 * MIB)

/* A file in real memory, so that the media can map a simulated cache. */
struct sim_bytes {
	int fd;
	uint8_t *data;
	uint64_t size;
	struct sim_bytes *next_spare;
};

/* A page as one write left it, or else a change of size. */
struct sim_change {
	uint64_t offset; /* or the new size */
	uint8_t *page;
};

struct sim_file {
	struct sim_bytes *cache;
	struct sim_bytes *certain;	      /* NULL until it differs from the cache */
	ARRAY_OF(struct sim_change) unsynced; /* in order */
};

void sim_file_init(struct sim_file *file);
void sim_file_free(struct sim_file *file);

void sim_file_write(struct sim_file *file, const void *buf, size_t len, uint64_t offset);
void sim_file_resize(struct sim_file *file, uint64_t size);
void sim_file_sync(struct sim_file *file);

/* As Linux does: some sectors arrive, and every page is marked clean. */
void sim_file_fail_sync(struct sim_file *file, struct rng *rng);

/* Drops the clean pages from the cache. */
void sim_file_forget(struct sim_file *file);

/* Whether a power cut might leave these bytes in the file's space. */
bool sim_file_holds(const struct sim_file *file, const void *bytes, size_t len);

/* Sets up @image with what a power cut might leave. Returns what arrived, or NULL if all had. */
const char *sim_file_cut(const struct sim_file *file, struct rng *rng, struct sim_file *image);

/* Sets up @copy with the same cache, and the same doubts. */
void sim_file_copy(const struct sim_file *file, struct sim_file *copy);

#endif
