// SPDX-License-Identifier: BSD-3-Clause
/* Between the records of several volumes' tables, and one holding for each pool. */
#include <stdlib.h>
#include <string.h>

#include "media/regions.h"

struct volume *volume_named(const struct regions *regions, uint64_t identity)
{
	for (size_t i = 0; i < regions->count; i++) {
		if (regions->volumes[i].header.identity == identity)
			return &regions->volumes[i];
	}
	return NULL;
}

uint64_t holding_size(const struct holding *holding)
{
	uint64_t size = 0;

	for (uint32_t i = 0; i < holding->record.region_count; i++)
		size += holding->regions[i].bytes;
	return size;
}

bool holding_lies_on(const struct holding *holding, const struct volume *volume)
{
	for (uint32_t i = 0; i < holding->record.region_count; i++) {
		if (holding->regions[i].device == volume->header.identity)
			return true;
	}
	return false;
}

int holding_add(struct holding *holding, struct region region)
{
	struct region *longer =
		reallocarray(holding->regions, holding->record.region_count + 1, sizeof(region));

	if (!longer)
		return -ENOMEM;
	longer[holding->record.region_count++] = region;
	holding->regions = longer;
	return 0;
}

void holding_free(struct holding *holding)
{
	free(holding->regions);
	free(holding);
}

void region_mark(const struct regions *regions, const struct region *region, bool taken)
{
	struct volume *volume = volume_named(regions, region->device);

	if (volume)
		memset(volume->taken + region->unit, taken, units_for(volume, region->bytes));
}

size_t holdings_encode(const struct regions *regions, const struct volume *volume, uint8_t *out)
{
	uint64_t self = volume->header.identity;
	const struct holding *holding;
	size_t len = 0;

	LIST_FOREACH(holding, &regions->holdings, link) {
		struct pool_record record = holding->record;
		size_t end = len + sizeof(record);
		/* Not so for loans that this home has disowned. */
		bool home = record.home == self && holding->regions[0].device == self;

		record.region_count = 0;
		for (uint32_t i = 0; i < holding->record.region_count; i++) {
			if (!home && holding->regions[i].device != self)
				continue;
			if (out)
				memcpy(out + end, &holding->regions[i], sizeof(struct region));
			end += sizeof(struct region);
			record.region_count++;
		}
		if (!record.region_count)
			continue;
		if (out)
			memcpy(out + len, &record, sizeof(record));
		len = end;
	}
	return len;
}

/* One volume's records, as it has them. */
struct table {
	struct volume *volume;
	uint8_t *records;
};

static const struct region *regions_of(const struct pool_record *record)
{
	return (const void *)(record + 1);
}

/* The first record for NULL, and NULL after the last. The table has been checked this far. */
static const struct pool_record *next_record(const struct table *table,
					     const struct pool_record *record)
{
	const uint8_t *at =
		record ? (const void *)(regions_of(record) + record->region_count) : table->records;

	return at < table->records + table->volume->header.len ? (const void *)at : NULL;
}

#define for_each_record(record, table)                                                \
	for (const struct pool_record *(record) = next_record(table, NULL); (record); \
	     (record) = next_record(table, record))

/* Marks the region's units as taken, if it is on @volume. */
static bool region_is_sound(struct volume *volume, const struct pool_record *record, uint32_t index)
{
	const struct region *region = &regions_of(record)[index];
	uint64_t units = units_for(volume, region->bytes);
	bool home = record->home == volume->header.identity;

	if (!units ||
	    (home && index + 1 < record->region_count && region->bytes % volume->unit_bytes))
		return false;
	if (region->device != volume->header.identity)
		return home && index;
	if (region->unit > volume_units(volume) || units > volume_units(volume) - region->unit ||
	    memchr(volume->taken + region->unit, true, units))
		return false;
	memset(volume->taken + region->unit, true, units);
	return true;
}

static bool record_is_sound(struct volume *volume, const struct pool_record *record, size_t room)
{
	uint64_t size = 0;

	if (room < sizeof(*record) || !record->region_count ||
	    record->region_count > (room - sizeof(*record)) / sizeof(struct region) ||
	    !record->name[0] || record->name[PMKV_NAME_MAX])
		return false;
	for (uint32_t i = 0; i < record->region_count; i++) {
		if (regions_of(record)[i].bytes > PMKV_POOL_MAX - size ||
		    !region_is_sound(volume, record, i))
			return false;
		size += regions_of(record)[i].bytes;
	}
	return true;
}

static int table_read(const struct regions *regions, struct table *table, struct error *err)
{
	struct volume *volume = table->volume;
	const struct volume *twin;
	int rc = volume_read(volume, &table->records, err);

	if (rc)
		return rc;
	twin = volume_named(regions, volume->header.identity);
	if (twin != volume)
		return failure(err, -EINVAL, "%s is a copy of %s: name only one of them",
			       volume->path, twin->path);
	volume->taken = calloc(volume_units(volume), sizeof(*volume->taken));
	if (!volume->taken)
		return failure(err, -ENOMEM, "out of memory");
	for_each_record(record, table) {
		if (!record_is_sound(volume, record,
				     table->records + volume->header.len - (const uint8_t *)record))
			return volume_damage(
				volume,
				"names units that overlap, or that the device does not have", err);
	}
	/* Some may be loans that no home accepted. */
	memset(volume->taken, false, volume_units(volume));
	return 0;
}

/* Whether the volume of a region that a home lists has indeed lent it to that pool. */
static bool is_lent(const struct table *lender, const struct pool_record *pool,
		    const struct region *region)
{
	for_each_record(record, lender) {
		for (uint32_t i = 0; record->identity == pool->identity && i < record->region_count;
		     i++) {
			const struct region *loan = &regions_of(record)[i];

			if (loan->device == region->device && loan->unit == region->unit &&
			    loan->bytes >= region->bytes)
				return true;
		}
	}
	return false;
}

static struct holding *holding_for(struct regions *regions, const struct pool_record *record)
{
	struct holding *holding;

	LIST_FOREACH(holding, &regions->holdings, link) {
		if (holding->record.identity == record->identity)
			return holding;
	}
	holding = calloc(1, sizeof(*holding));
	if (holding) {
		holding->record = *record;
		holding->record.region_count = 0;
		LIST_INSERT_HEAD(&regions->holdings, holding, link);
	}
	return holding;
}

static int take_home_record(struct regions *regions, const struct table *tables,
			    const struct pool_record *record)
{
	struct holding *holding = holding_for(regions, record);
	int rc = holding ? 0 : -ENOMEM;

	for (uint32_t i = 0; !rc && i < record->region_count; i++) {
		struct region region = regions_of(record)[i];
		const struct volume *volume = volume_named(regions, region.device);

		if (volume && region.device != record->home &&
		    !is_lent(&tables[volume - regions->volumes], record, &region))
			region.device = 0;
		rc = holding_add(holding, region);
	}
	return rc;
}

/* The homes' records have been taken. */
static int take_loan_record(struct regions *regions, const struct pool_record *record)
{
	struct holding *holding = holding_for(regions, record);
	int rc = 0;

	if (!holding)
		return -ENOMEM;
	holding->record.dying |= record->dying;
	if (holding->record.region_count && holding->regions[0].device == record->home)
		return 0;
	/* A home that is here, and knows nothing of the pool, never committed it or has deleted it.
	 */
	if (volume_named(regions, record->home))
		holding->record.dying = true;
	for (uint32_t i = 0; !rc && i < record->region_count; i++)
		rc = holding_add(holding, regions_of(record)[i]);
	return rc;
}

static int take_records(struct regions *regions, const struct table *tables, bool homes)
{
	for (size_t i = 0; i < regions->count; i++) {
		for_each_record(record, &tables[i]) {
			if (homes == (record->home == tables[i].volume->header.identity) &&
			    (homes ? take_home_record(regions, tables, record)
				   : take_loan_record(regions, record)))
				return -ENOMEM;
		}
	}
	return 0;
}

static const char *path_of(const struct regions *regions, const struct holding *holding)
{
	return volume_named(regions, holding->regions[0].device)->path;
}

static int check_names(const struct regions *regions, struct error *err)
{
	const struct holding *one, *other;

	LIST_FOREACH(one, &regions->holdings, link) {
		for (other = LIST_NEXT(one, link); other; other = LIST_NEXT(other, link)) {
			if (!one->record.dying && !other->record.dying &&
			    !strcmp(one->record.name, other->record.name))
				return failure(
					err, -EEXIST,
					"%s and %s each have a pool \"%s\": open one of them alone, and delete its pool",
					path_of(regions, one), path_of(regions, other),
					one->record.name);
		}
	}
	return 0;
}

int holdings_load(struct regions *regions, struct error *err)
{
	struct table *tables = calloc(regions->count, sizeof(*tables));
	const struct holding *holding;
	int rc = 0;

	if (!tables)
		return failure(err, -ENOMEM, "out of memory");
	for (size_t i = 0; !rc && i < regions->count; i++) {
		tables[i].volume = &regions->volumes[i];
		rc = table_read(regions, &tables[i], err);
	}
	if (!rc && (take_records(regions, tables, true) || take_records(regions, tables, false)))
		rc = failure(err, -ENOMEM, "out of memory");
	rc = rc ?: check_names(regions, err);

	for (size_t i = 0; i < regions->count; i++) {
		if (!rc)
			volume_settle(tables[i].volume, tables[i].records);
		free(tables[i].records);
	}
	free(tables);
	LIST_FOREACH(holding, &regions->holdings, link) {
		for (uint32_t i = 0; i < holding->record.region_count; i++)
			region_mark(regions, &holding->regions[i], true);
	}
	return rc;
}
