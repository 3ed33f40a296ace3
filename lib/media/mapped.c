// SPDX-License-Identifier: BSD-3-Clause
/* A pool that is its image, mapped: on tmpfs, on fsdax, or nameless. */
#include <stdlib.h>
#include <unistd.h>

#include "media/health.h"
#include "media/mapping.h"

struct mapped {
	struct direct direct;
	struct mapping map;
	struct image image;
	uint64_t stamp;
};

static struct mapped *mapped_of(struct media *media)
{
	return container_of(media, struct mapped, direct.media);
}

static int mapped_extend(struct media *media, uint64_t size, struct error *err)
{
	struct mapped *pool = mapped_of(media);
	int rc;

	if (size <= media->size)
		return 0;
	rc = mapping_grow(&pool->map, &pool->image, size, err);
	if (rc)
		return rc;
	mapping_prefault(&pool->map, media->size);
	media->size = size;
	return 0;
}

static int mapped_share(struct media *media, bool writable, struct error *err)
{
	struct mapped *pool = mapped_of(media);

	return direct_check_share(&pool->direct, err) ?: image_share(&pool->image, writable, err);
}

static void mapped_close(struct media *media)
{
	struct mapped *pool = mapped_of(media);
	struct error ignored;

	/* On fsdax, a sync has the NVDIMM save its buffers. */
	if (pool->stamp && !image_sync(&pool->image, pool->image.fd, &ignored))
		health_record(&pool->direct, 0);
	poison_unwatch(&pool->direct.poison);
	mapping_close(&pool->map);
	image_close(&pool->image);
	free(pool);
}

static void mapped_accept(struct media *media)
{
	struct mapped *pool = mapped_of(media);

	if (pool->map.how == DISK_MAP_SYNC) {
		pool->stamp = health_stamp(pool->image.fd);
		health_check(&pool->direct, pool->stamp);
	}
}

static const struct media_ops mapped_ops = {
	.accept = mapped_accept,
	.extend = mapped_extend,
	.share = mapped_share,
	.close = mapped_close,
};

int mapped_open(struct image *image, const struct catalog *catalog, bool fresh, struct media **out,
		struct error *err)
{
	bool fsdax = catalog->info.medium == PMKV_MEDIUM_PMEM;
	struct mapped *pool = calloc(1, sizeof(*pool));
	struct direct *direct;
	int rc;

	if (!pool) {
		image_close(image);
		return failure(err, -ENOMEM, "out of memory");
	}
	pool->image = *image;
	direct = &pool->direct;
	rc = direct_init(direct, &mapped_ops, catalog->info.flushes, err)
		     ?: mapping_open(&pool->map, image, fsdax ? DISK_MAP_SYNC : DISK_MAP_SHARED,
				     err);
	if (rc) {
		mapped_close(&direct->media);
		return rc;
	}
	direct->catalog = catalog;
	direct->name = pool->image.name;
	direct->media.base = pool->map.base;
	direct->media.size = pool->map.size;
	direct->media.inherited = catalog->info.flushes && !fresh;
	poison_watch(&direct->poison, pool->map.base, pool->map.reserved, getpagesize());
	/* The search is slow, and a file system clears the blocks that it zeroes. */
	if (fsdax && !fresh)
		health_cover_bad_blocks(image->fd, &direct->poison);
	if (fresh)
		mapping_prefault(&pool->map, 0);
	*out = &direct->media;
	return 0;
}
