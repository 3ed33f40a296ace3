// SPDX-License-Identifier: BSD-3-Clause
/* A catalog on devdax devices. A pool is its regions, mapped side by side. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <syslog.h>

#include "media/device.h"
#include "media/health.h"
#include "media/mapping.h"
#include "media/regions.h"
#include "media/window.h"

struct devdax {
	struct catalog catalog;
	struct regions regions;
	bool shared; /* its pools are likely to be */
	size_t count;
	struct device **devices;
	struct volume *volumes; /* one for each device */
};

struct pool {
	struct direct direct;
	struct devdax *home;
	struct mapping map; /* of whole units, so it may pass the pool's size */
	struct window window;
	uint64_t stamp; /* of the devices that it lies on */
	bool accepted;
	char name[PMKV_NAME_MAX + 1];
};

static struct devdax *devdax_of(struct catalog *catalog)
{
	return container_of(catalog, struct devdax, catalog);
}

static struct pool *pool_of(struct media *media)
{
	return container_of(media, struct pool, direct.media);
}

static size_t index_of(const struct devdax *dax, const struct region *region)
{
	return volume_named(&dax->regions, region->device) - dax->volumes;
}

static void scan_devices(struct devdax *dax)
{
	for (size_t i = 0; i < dax->count; i++)
		device_scan(dax->devices[i]);
}

static uint64_t stamp_of(const struct devdax *dax, const struct holding *holding)
{
	uint64_t stamp = 0;

	for (size_t i = 0; i < dax->count; i++)
		stamp += holding_lies_on(holding, &dax->volumes[i]) ? dax->devices[i]->stamp : 0;
	return stamp;
}

/* Covers in a pool, from its offset @at, what is covered in the range @from of a device. */
static void copy_covers(struct pool *pool, uint64_t at, const struct poison *poison,
			struct span from)
{
	for (uint32_t i = 0; i < atomic_load(&poison->count); i++) {
		const struct span *bad = &poison->covers[i];
		uint64_t start = MAX(bad->offset, from.offset);
		uint64_t end = MIN(bad->offset + bad->len, from.offset + from.len);

		if (start < end)
			poison_cover(&pool->direct.poison,
				     (struct span){ at + start - from.offset, end - start });
	}
}

/* Maps the regions that are not yet mapped. */
static int map_regions(struct pool *pool, const struct holding *holding, struct error *err)
{
	uint64_t at = 0;

	for (uint32_t i = 0; i < holding->record.region_count; i++) {
		const struct region *region = &holding->regions[i];
		size_t index = index_of(pool->home, region);
		const struct device *device = pool->home->devices[index];
		struct span from = { unit_offset(&pool->home->volumes[index], region->unit),
				     region->bytes };
		uint64_t len = align_up(region->bytes, UNIT_BYTES);
		int rc = at < pool->map.size ? 0
					     : disk_map(device->fd, pool->map.base + at, len,
							from.offset, DISK_MAP_SHARED);

		if (rc) {
			errno = -rc;
			return failure(
				err, rc,
				"pool \"%s\": cannot map %s: %m; check the kernel's log, and vm.max_map_count",
				pool->name, device->path);
		}
		if (at >= pool->map.size)
			copy_covers(pool, at, &device->direct.poison, from);
		at += len;
	}
	return 0;
}

/* Units that a failed growth has mapped may go to another pool. */
static void unmap_beyond(struct pool *pool)
{
	/* If it fails, they lie past the pool's size all the same. */
	(void)mmap(pool->map.base + pool->map.size, pool->map.reserved - pool->map.size, PROT_NONE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

static void set_size(struct pool *pool, uint64_t size)
{
	pool->map.size = align_up(size, UNIT_BYTES);
	window_resize(&pool->window, size, pool->home->shared);
	pool->direct.media.size = size;
}

static int pool_extend(struct media *media, uint64_t size, struct error *err)
{
	struct pool *pool = pool_of(media);
	struct regions *regions = &pool->home->regions;
	const struct holding *now;
	struct holding *plan;
	int rc;

	if (size <= media->size)
		return 0;
	scan_devices(pool->home);
	rc = mapping_check_room(&pool->map, pool->name, align_up(size, UNIT_BYTES), err)
		     ?: regions_find(regions, pool->name, &now, err);
	if (rc)
		return rc;
	/* A growth that gave -EIO may have been published. */
	size = MAX(size, holding_size(now));
	rc = regions_plan(regions, pool->name, now, size, &plan, err);
	if (rc)
		return rc;
	rc = map_regions(pool, plan, err);
	if (rc)
		regions_cancel(regions, plan);
	else
		rc = regions_publish(regions, plan, err);
	if (rc) {
		unmap_beyond(pool);
		return rc;
	}
	pool->stamp = stamp_of(pool->home, plan);
	if (pool->stamp)
		health_record(&pool->direct, pool->stamp);
	set_size(pool, size);
	return 0;
}

static int pool_share(struct media *media, bool writable, struct error *err)
{
	struct pool *pool = pool_of(media);

	return direct_check_share(&pool->direct, err)
		       ?: window_share(&pool->window, pool->name, writable, err);
}

static void pool_free(struct pool *pool)
{
	window_close(&pool->window);
	poison_unwatch(&pool->direct.poison);
	mapping_close(&pool->map);
	free(pool);
}

static void pool_close(struct media *media)
{
	struct pool *pool = pool_of(media);
	const struct devdax *dax = pool->home;
	bool saved = pool->accepted && pool->stamp;

	for (size_t i = 0; saved && i < dax->count; i++)
		saved = !dax->devices[i]->stamp || !dax_deep_flush(dax->devices[i]->info.namespace);
	if (saved)
		health_record(&pool->direct, 0);
	pool_free(pool);
}

static void pool_accept(struct media *media)
{
	struct pool *pool = pool_of(media);

	pool->accepted = true;
	health_check(&pool->direct, pool->stamp);
}

static const struct media_ops pool_ops = {
	.accept = pool_accept,
	.extend = pool_extend,
	.share = pool_share,
	.close = pool_close,
};

static int pool_open(struct devdax *dax, const struct holding *holding, struct pool **out,
		     struct error *err)
{
	uint64_t size = holding_size(holding);
	struct pool *pool = calloc(1, sizeof(*pool));
	int rc;

	if (!pool || !mapping_reserve(&pool->map, align_up(size, UNIT_BYTES), DISK_MAP_SHARED)) {
		free(pool);
		return failure(err, -ENOMEM,
			       "pool \"%s\": out of memory or address space (ulimit -v)",
			       holding->record.name);
	}
	snprintf(pool->name, sizeof(pool->name), "%s", holding->record.name);
	pool->home = dax;
	window_init(&pool->window, pool->map.base);
	pool->direct.catalog = &dax->catalog;
	pool->direct.name = pool->name;
	pool->direct.media.base = pool->map.base;
	/* No device has a coarser alignment, and a mapping can be split only at one. */
	poison_watch(&pool->direct.poison, pool->map.base, pool->map.reserved, TABLE_SLOT_BYTES);
	rc = direct_init(&pool->direct, &pool_ops, dax->catalog.info.flushes, err)
		     ?: map_regions(pool, holding, err);
	if (rc) {
		pool_free(pool);
		return rc;
	}
	set_size(pool, size);
	pool->stamp = stamp_of(dax, holding);
	*out = pool;
	return 0;
}

static int devdax_create(struct catalog *catalog, const char *name, uint64_t size,
			 catalog_format_fn *format, void *arg, struct media **out,
			 struct error *err)
{
	struct devdax *dax = devdax_of(catalog);
	struct pool *pool = NULL;
	struct holding *plan;
	struct media *media;
	int rc;

	scan_devices(dax);
	rc = regions_plan(&dax->regions, name, NULL, size, &plan, err);
	if (rc)
		return rc;
	rc = pool_open(dax, plan, &pool, err);
	if (!pool) {
		regions_cancel(&dax->regions, plan);
		return rc;
	}
	media = &pool->direct.media;
	rc = format(media, arg, err) ?: media->ops->reached(media, media->ops->commit(media), err);
	if (rc)
		regions_cancel(&dax->regions, plan);
	else
		rc = regions_publish(&dax->regions, plan, err);
	if (rc)
		pool_free(pool);
	else
		*out = media;
	return rc;
}

static int devdax_load(struct catalog *catalog, const char *name, struct media **out,
		       struct error *err)
{
	struct devdax *dax = devdax_of(catalog);
	const struct holding *holding;
	struct pool *pool = NULL;
	int rc = regions_find(&dax->regions, name, &holding, err);

	if (rc)
		return rc;
	scan_devices(dax);
	rc = pool_open(dax, holding, &pool, err);
	if (!pool)
		return rc;
	pool->direct.media.inherited = catalog->info.flushes;
	*out = &pool->direct.media;
	return 0;
}

static int devdax_remove(struct catalog *catalog, const char *name, struct error *err)
{
	scan_devices(devdax_of(catalog));
	return regions_remove(&devdax_of(catalog)->regions, name, err);
}

static int devdax_list(struct catalog *catalog, struct listing *listing)
{
	return regions_list(&devdax_of(catalog)->regions, listing);
}

static void devdax_free(struct devdax *dax)
{
	while (dax->count)
		device_close(dax->devices[--dax->count]);
	free(dax->devices);
	free(dax->volumes);
	free(dax);
}

static void devdax_close(struct catalog *catalog)
{
	regions_close(&devdax_of(catalog)->regions);
	devdax_free(devdax_of(catalog));
}

static const struct catalog_ops devdax_ops = {
	.create = devdax_create,
	.load = devdax_load,
	.remove = devdax_remove,
	.list = devdax_list,
	.close = devdax_close,
};

static int add_device(struct devdax *dax, const char *path, struct error *err)
{
	struct catalog_info *info = &dax->catalog.info;
	struct device *device;
	int rc = device_open(path, &device, &dax->volumes[dax->count], err);

	if (rc)
		return rc;
	dax->devices[dax->count++] = device;
	/* A pool may lie on any of them, so the weakest decides. */
	if (!device->info.persistent) {
		info->medium = PMKV_MEDIUM_MEMORY;
		info->durability = PMKV_DURABILITY_PROCESS;
	}
	info->flushes |= *device->info.namespace != '\0';
	if (poison_found(&device->direct.poison))
		catalog_log(&dax->catalog, LOG_WARNING,
			    "%s has bad blocks, which new pools will avoid: see pmkv-dax(7)", path);
	return 0;
}

int devdax_open(const struct catalog_opts *opts, struct catalog **out, struct error *err)
{
	struct devdax *dax = calloc(1, sizeof(*dax));
	size_t count = 1;
	int rc = 0;

	if (!dax)
		return failure(err, -ENOMEM, "out of memory");
	while (opts->more_paths && opts->more_paths[count - 1])
		count++;
	catalog_init(&dax->catalog, &devdax_ops, opts);
	dax->catalog.info = (struct catalog_info){ PMKV_MEDIUM_PMEM, PMKV_DURABILITY_POWER, false };
	dax->shared = !opts->embedded || opts->shared;
	dax->devices = calloc(count, sizeof(struct device *));
	dax->volumes = calloc(count, sizeof(*dax->volumes));
	if (!dax->devices || !dax->volumes)
		rc = failure(err, -ENOMEM, "out of memory");
	for (size_t i = 0; !rc && i < count; i++)
		rc = add_device(dax, i ? opts->more_paths[i - 1] : opts->path, err);
	rc = rc ?: regions_open(&dax->regions, dax->volumes, count, err);
	if (rc)
		devdax_free(dax);
	else
		*out = &dax->catalog;
	return rc;
}
