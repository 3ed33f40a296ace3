/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which pool holds which units of a set of volumes, as pmkv-regions(5) describes it.
 *
 * Volumes have no order and no fixed company. A pool's home lists all its regions, and each
 * other volume lists those that it has lent. The home's save is the commit of each change.
 * Calls may run at once on different threads, each on a different name.
 */
#ifndef MEDIA_REGIONS_H
#define MEDIA_REGIONS_H

#include <pthread.h>

#include "media/kinds.h"
#include "media/volume.h"

/* A pool's regions, as far as the volumes that are here know them. */
struct holding {
	struct pool_record record;
	struct region *regions;
	uint32_t kept; /* in a plan: the regions that the pool had before */
	LIST_ENTRY(holding) link;
};

struct regions {
	struct volume *volumes;
	size_t count;
	pthread_mutex_t lock; /* of the list, and of the volumes' tables and taken units */
	LIST_HEAD(, holding) holdings;
};

/* Reads the tables and finishes what a crash cut short. On failure it has written nothing. */
int regions_open(struct regions *regions, struct volume *volumes, size_t count, struct error *err);
void regions_close(struct regions *regions);

int regions_list(struct regions *regions, struct listing *listing);

/* -ENOENT; -ENODEV if part of it is not here. *@out lasts until the pool next changes. */
int regions_find(struct regions *regions, const char *name, const struct holding **out,
		 struct error *err);

/*
 * Takes and wipes the space for pool @name to have @size bytes. @from is its present holding,
 * or NULL for a new pool. Nothing is durable until the plan is published, or else cancelled.
 */
int regions_plan(struct regions *regions, const char *name, const struct holding *from,
		 uint64_t size, struct holding **out, struct error *err);
int regions_publish(struct regions *regions, struct holding *plan, struct error *err);
void regions_cancel(struct regions *regions, struct holding *plan);

/* Wipes and removes whatever of the pool is here. */
int regions_remove(struct regions *regions, const char *name, struct error *err);

/* holdings.c */

/* NULL unless the volume with that identity is here. */
struct volume *volume_named(const struct regions *regions, uint64_t identity);

uint64_t holding_size(const struct holding *holding);
bool holding_lies_on(const struct holding *holding, const struct volume *volume);
int holding_add(struct holding *holding, struct region region);
void holding_free(struct holding *holding);

/* Sets whether the units of a region are taken, if its volume is here. */
void region_mark(const struct regions *regions, const struct region *region, bool taken);

/* Builds the holdings from the volumes' tables, and then settles those. */
int holdings_load(struct regions *regions, struct error *err);

/* Writes @volume's records to @out, unless that is NULL, and returns their length. */
size_t holdings_encode(const struct regions *regions, const struct volume *volume, uint8_t *out);

#endif
