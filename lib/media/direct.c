// SPDX-License-Identifier: BSD-3-Clause
/* The memory and pmem media: stores go straight to the image, and a fence makes them certain. */
#include <libpmem2.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "media/kinds.h"
#include "media/mapping.h"

/* A shorter copy stays in the cache, where a read soon after will find it. */
#define NONTEMPORAL_MIN_BYTES 512U

struct direct {
	struct media media;
	pmem2_flush_fn flush;
	pmem2_drain_fn drain;
	pmem2_memcpy_fn copy;
	struct pmem2_map *pmem;
	struct mapping map;
	struct image image;
};

static struct direct *direct_of(struct media *media)
{
	return container_of(media, struct direct, media);
}

static void memory_flush(struct media *media, const void *addr, size_t len)
{
}

static void memory_copy(struct media *media, void *addr, const void *src, size_t len)
{
	memcpy(addr, src, len);
}

static void memory_fence(struct media *media)
{
	/* Orders earlier stores before later ones, for whoever maps the image next. */
	atomic_thread_fence(memory_order_release);
}

static void pmem_flush(struct media *media, const void *addr, size_t len)
{
	direct_of(media)->flush(addr, len);
}

static void pmem_copy(struct media *media, void *addr, const void *src, size_t len)
{
	struct direct *direct = direct_of(media);

	if (len >= NONTEMPORAL_MIN_BYTES) {
		direct->copy(addr, src, len, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
	} else {
		memcpy(addr, src, len);
		direct->flush(addr, len);
	}
}

static void pmem_fence(struct media *media)
{
	direct_of(media)->drain();
}

static uint64_t direct_commit(struct media *media)
{
	return 0;
}

static int direct_reached(struct media *media, uint64_t ticket, struct error *err)
{
	return 0;
}

static bool direct_congested(struct media *media)
{
	return false;
}

static int direct_extend(struct media *media, uint64_t size, struct error *err)
{
	struct direct *direct = direct_of(media);
	int rc;

	if (size <= media->size)
		return 0;
	rc = mapping_grow(&direct->map, &direct->image, size, err);
	if (rc)
		return rc;
	mapping_prefault(&direct->map, media->size);
	media->size = size;
	return 0;
}

static void direct_close(struct media *media)
{
	struct direct *direct = direct_of(media);

	if (direct->pmem)
		pmem2_map_delete(&direct->pmem);
	mapping_close(&direct->map);
	image_close(&direct->image);
	free(direct);
}

static const struct media_ops memory_ops = {
	.flush = memory_flush,
	.copy = memory_copy,
	.fence = memory_fence,
	.commit = direct_commit,
	.reached = direct_reached,
	.congested = direct_congested,
	.extend = direct_extend,
	.close = direct_close,
};

static const struct media_ops pmem_ops = {
	.flush = pmem_flush,
	.copy = pmem_copy,
	.fence = pmem_fence,
	.commit = direct_commit,
	.reached = direct_reached,
	.congested = direct_congested,
	.extend = direct_extend,
	.close = direct_close,
};

/*
 * libpmem2 is told the granularity of a mapping that exists already. So it never
 * chooses msync, which aborts on failure, and PMEM2_FORCE_GRANULARITY has no say.
 */
static int adopt_flushes(struct direct *direct, struct error *err)
{
	struct pmem2_source *source;
	int rc = pmem2_source_from_fd(&source, direct->image.fd);

	if (!rc) {
		rc = pmem2_map_from_existing(&direct->pmem, source, direct->map.base,
					     direct->map.reserved, PMEM2_GRANULARITY_CACHE_LINE);
		pmem2_source_delete(&source);
	}
	if (rc)
		return failure(err, -EIO, "pool \"%s\": libpmem2 refuses its image: %s",
			       direct->image.name, pmem2_errormsg());
	direct->flush = pmem2_get_flush_fn(direct->pmem);
	direct->drain = pmem2_get_drain_fn(direct->pmem);
	direct->copy = pmem2_get_memcpy_fn(direct->pmem);
	return 0;
}

int direct_open(struct image *image, const struct catalog_info *info, bool fresh,
		struct media **out, struct error *err)
{
	enum disk_mapping how = info->medium == PMKV_MEDIUM_PMEM ? DISK_MAP_SYNC : DISK_MAP_SHARED;
	struct direct *direct = calloc(1, sizeof(*direct));
	int rc;

	if (!direct) {
		image_close(image);
		return failure(err, -ENOMEM, "out of memory");
	}
	direct->image = *image;
	rc = mapping_open(&direct->map, image, how, err);
	if (!rc && info->flushes)
		rc = adopt_flushes(direct, err);
	if (rc) {
		direct_close(&direct->media);
		return rc;
	}
	if (fresh)
		mapping_prefault(&direct->map, 0);

	direct->media.ops = info->flushes ? &pmem_ops : &memory_ops;
	direct->media.base = direct->map.base;
	direct->media.size = direct->map.size;
	direct->media.inherited = info->flushes && !fresh;
	*out = &direct->media;
	return 0;
}
