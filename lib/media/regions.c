// SPDX-License-Identifier: BSD-3-Clause
#include "media/regions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct holding *find(const struct regions *regions, const char *name)
{
	struct holding *holding;

	LIST_FOREACH(holding, &regions->holdings, link) {
		if (!holding->record.dying && !strcmp(holding->record.name, name))
			break;
	}
	return holding;
}

/* Whether save() can go ahead. If so, it gets *@buffer, and frees it. */
static int prepare_save(const struct regions *regions, const struct holding *changed,
			uint8_t **buffer, struct error *err)
{
	size_t longest = 0;

	for (size_t i = 0; i < regions->count; i++) {
		const struct volume *volume = &regions->volumes[i];
		size_t len = holdings_encode(regions, volume, NULL);
		int rc = holding_lies_on(changed, volume) ? volume_check_save(volume, len, err) : 0;

		if (rc)
			return rc;
		longest = MAX(longest, len);
	}
	*buffer = malloc(longest + 1);
	return *buffer ? 0 : failure(err, -ENOMEM, "out of memory");
}

static int save_one(const struct regions *regions, struct volume *volume, uint8_t *buffer,
		    struct error *err)
{
	return volume_save(volume, buffer, holdings_encode(regions, volume, buffer), err);
}

/*
 * Saves the tables of the volumes on which @changed lies. A loan is made before the home lists
 * it, and withdrawn after the home has given it up: the next start may have only one of them.
 */
static int save(const struct regions *regions, const struct holding *changed, uint8_t *buffer,
		struct error *err)
{
	struct volume *home = volume_named(regions, changed->record.home);
	int rc = 0;

	if (home && changed->record.dying && holding_lies_on(changed, home))
		rc = save_one(regions, home, buffer, err);
	for (size_t i = 0; !rc && i < regions->count; i++) {
		struct volume *lender = &regions->volumes[i];

		if (lender != home && holding_lies_on(changed, lender))
			rc = save_one(regions, lender, buffer, err);
	}
	if (!rc && home && !changed->record.dying)
		rc = save_one(regions, home, buffer, err);
	free(buffer);
	return rc;
}

/* Wipes what lies here of the pool's bytes from @from on. Returns a volume where poison prevented
 * it. */
static const struct volume *wipe(const struct regions *regions, const struct holding *holding,
				 uint64_t from)
{
	const struct volume *poisoned = NULL;

	for (uint32_t i = 0; i < holding->record.region_count; i++) {
		const struct region *region = &holding->regions[i];
		const struct volume *volume = volume_named(regions, region->device);
		uint64_t skip = MIN(from, region->bytes);

		from -= skip;
		if (volume && !volume_wipe(volume, unit_offset(volume, region->unit) + skip,
					   region->bytes - skip))
			poisoned = volume;
	}
	return poisoned;
}

static void release(struct regions *regions, struct holding *holding, uint32_t from)
{
	for (uint32_t i = from; i < holding->record.region_count; i++)
		region_mark(regions, &holding->regions[i], false);
	holding_free(holding);
}

/* The pool stops existing before a byte of it is wiped, and is forgotten only afterwards. */
static int destroy(struct regions *regions, struct holding *holding, struct error *err)
{
	uint8_t *buffer;
	int rc;

	pthread_mutex_lock(&regions->lock);
	rc = prepare_save(regions, holding, &buffer, err);
	if (!rc) {
		holding->record.dying = true;
		rc = save(regions, holding, buffer, err);
	}
	pthread_mutex_unlock(&regions->lock);
	if (rc)
		return rc;

	/* What is poisoned goes to no other pool until it has been mended, and wiped then. */
	wipe(regions, holding, 0);

	pthread_mutex_lock(&regions->lock);
	rc = prepare_save(regions, holding, &buffer, err);
	if (!rc) {
		LIST_REMOVE(holding, link);
		rc = save(regions, holding, buffer, err);
		release(regions, holding, 0);
	}
	pthread_mutex_unlock(&regions->lock);
	return rc;
}

int regions_remove(struct regions *regions, const char *name, struct error *err)
{
	struct holding *holding;

	pthread_mutex_lock(&regions->lock);
	holding = find(regions, name);
	pthread_mutex_unlock(&regions->lock);
	return holding ? destroy(regions, holding, err) : catalog_missing(name, err);
}

static bool is_free(const struct volume *volume, uint64_t unit)
{
	return !volume->taken[unit] &&
	       !poison_touches(volume->poison, volume->base + unit_offset(volume, unit),
			       volume->unit_bytes);
}

static uint64_t free_bytes(const struct volume *volume)
{
	uint64_t units = 0;

	for (uint64_t unit = 0; unit < volume_units(volume); unit++)
		units += is_free(volume, unit);
	return units * volume->unit_bytes;
}

/* Adds free runs of @volume to the plan, until *@wanted bytes fall to 0. */
static int take_from(const struct regions *regions, const struct volume *volume,
		     struct holding *plan, uint64_t *wanted)
{
	for (uint64_t unit = 0; *wanted && unit < volume_units(volume); unit++) {
		struct region region = { .device = volume->header.identity, .unit = unit };

		for (;
		     region.bytes < *wanted && unit < volume_units(volume) && is_free(volume, unit);
		     unit++)
			region.bytes = MIN(*wanted, region.bytes + volume->unit_bytes);
		if (!region.bytes)
			continue;
		if (holding_add(plan, region))
			return -ENOMEM;
		region_mark(regions, &region, true);
		*wanted -= region.bytes;
	}
	return 0;
}

/* A pool stays on one volume while it can: a new one starts on the emptiest. */
static int take(const struct regions *regions, struct holding *plan, uint64_t wanted,
		struct error *err)
{
	uint64_t most = 0, total = 0, asked = wanted;
	size_t first = 0;
	int rc = 0;

	for (size_t i = 0; i < regions->count; i++) {
		uint64_t room = free_bytes(&regions->volumes[i]);

		first = room > most ? i : first;
		most = MAX(most, room);
		total += room;
	}
	if (plan->kept)
		first = volume_named(regions, plan->regions[plan->kept - 1].device) -
			regions->volumes;
	for (size_t i = 0; !rc && i < regions->count; i++)
		rc = take_from(regions, &regions->volumes[(first + i) % regions->count], plan,
			       &wanted);
	if (rc)
		return failure(err, rc, "out of memory");
	if (wanted)
		return failure(err, -ENOSPC,
			       "pool \"%s\" needs %" PRIu64 " MiB more of %s%s, where %" PRIu64
			       " MiB are free: delete a pool, use a smaller one, or add a device",
			       plan->record.name, asked / MIB, regions->volumes[0].path,
			       regions->count > 1 ? " and its fellows" : "", total / MIB);
	assert(plan->regions);
	plan->record.home = plan->regions[0].device;
	return 0;
}

static struct holding *plan_new(const char *name, const struct holding *from)
{
	struct holding *plan = calloc(1, sizeof(*plan));

	if (!plan)
		return NULL;
	plan->record.identity = from ? from->record.identity : disk_random();
	memcpy(plan->record.name, name, strnlen(name, PMKV_NAME_MAX));
	for (; from && plan->kept < from->record.region_count; plan->kept++) {
		if (holding_add(plan, from->regions[plan->kept])) {
			holding_free(plan);
			return NULL;
		}
	}
	return plan;
}

int regions_plan(struct regions *regions, const char *name, const struct holding *from,
		 uint64_t size, struct holding **out, struct error *err)
{
	uint64_t old_size = from ? holding_size(from) : 0;
	uint64_t unit_bytes = regions->volumes[0].unit_bytes;
	uint64_t in_place = MIN(size, align_up(old_size, unit_bytes));
	struct holding *plan = plan_new(name, from);
	const struct volume *poisoned;
	int rc;

	if (!plan)
		return failure(err, -ENOMEM, "out of memory");
	if (plan->kept)
		plan->regions[plan->kept - 1].bytes += in_place - old_size;
	pthread_mutex_lock(&regions->lock);
	rc = !from && find(regions, name) ? catalog_exists(name, err)
					  : take(regions, plan, size - in_place, err);
	pthread_mutex_unlock(&regions->lock);

	/* Always: a format leaves the units as they were. */
	poisoned = rc ? NULL : wipe(regions, plan, old_size);
	if (poisoned)
		rc = failure(
			err, -EIO,
			"pool \"%s\" would take poisoned memory of %s; try again, or see pmkv-dax(7)",
			name, poisoned->path);
	if (rc)
		regions_cancel(regions, plan);
	else
		*out = plan;
	return rc;
}

void regions_cancel(struct regions *regions, struct holding *plan)
{
	pthread_mutex_lock(&regions->lock);
	release(regions, plan, plan->kept);
	pthread_mutex_unlock(&regions->lock);
}

int regions_publish(struct regions *regions, struct holding *plan, struct error *err)
{
	struct holding *old;
	uint8_t *buffer;
	int rc;

	pthread_mutex_lock(&regions->lock);
	old = find(regions, plan->record.name);
	if (old)
		LIST_REMOVE(old, link);
	LIST_INSERT_HEAD(&regions->holdings, plan, link);
	rc = prepare_save(regions, plan, &buffer, err);
	if (rc) {
		LIST_REMOVE(plan, link);
		release(regions, plan, plan->kept);
		if (old)
			LIST_INSERT_HEAD(&regions->holdings, old, link);
	} else {
		rc = save(regions, plan, buffer, err);
		if (old)
			holding_free(old);
	}
	pthread_mutex_unlock(&regions->lock);
	return rc;
}

int regions_find(struct regions *regions, const char *name, const struct holding **out,
		 struct error *err)
{
	const struct holding *holding;
	bool whole;

	pthread_mutex_lock(&regions->lock);
	holding = find(regions, name);
	pthread_mutex_unlock(&regions->lock);
	if (!holding)
		return catalog_missing(name, err);
	whole = volume_named(regions, holding->record.home);
	for (uint32_t i = 0; whole && i < holding->record.region_count; i++)
		whole = volume_named(regions, holding->regions[i].device);
	if (!whole)
		return failure(
			err, -ENODEV,
			"part of pool \"%s\" is on a device that is not here: name all of its devices in dax_config; or, if that part is gone for good, delete the pool",
			name);
	*out = holding;
	return 0;
}

int regions_list(struct regions *regions, struct listing *listing)
{
	const struct holding *holding;
	int rc = 0;

	pthread_mutex_lock(&regions->lock);
	LIST_FOREACH(holding, &regions->holdings, link) {
		if (!rc && !holding->record.dying)
			rc = listing_add(listing, holding->record.name, holding_size(holding));
	}
	pthread_mutex_unlock(&regions->lock);
	return rc;
}

int regions_open(struct regions *regions, struct volume *volumes, size_t count, struct error *err)
{
	struct holding *holding, *next;
	struct error ignored;
	int rc;

	*regions = (struct regions){ .volumes = volumes, .count = count };
	pthread_mutex_init(&regions->lock, NULL);
	rc = holdings_load(regions, err);
	if (rc) {
		regions_close(regions);
		return rc;
	}
	/* What cannot be finished now stays for the next opener. */
	LIST_FOREACH_SAFE(holding, &regions->holdings, link, next) {
		if (holding->record.dying)
			destroy(regions, holding, &ignored);
	}
	return 0;
}

void regions_close(struct regions *regions)
{
	struct holding *holding, *next;

	LIST_FOREACH_SAFE(holding, &regions->holdings, link, next)
		holding_free(holding);
	for (size_t i = 0; i < regions->count; i++) {
		free(regions->volumes[i].taken);
		regions->volumes[i].taken = NULL;
	}
	pthread_mutex_destroy(&regions->lock);
}
