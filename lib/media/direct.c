// SPDX-License-Identifier: BSD-3-Clause
/* The memory and pmem media: stores go straight to the image, and a fence makes them certain. */
#include <libpmem2.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "media/kinds.h"
#include "media/mapping.h"

/* A shorter copy stays in the cache, where a read soon after will find it. */
#define NONTEMPORAL_MIN_BYTES 512U

static struct {
	pmem2_flush_fn flush;
	pmem2_drain_fn drain;
	pmem2_memcpy_fn copy;
} pmem;

struct direct {
	struct media media;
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
	pmem.flush(addr, len);
}

static void pmem_copy(struct media *media, void *addr, const void *src, size_t len)
{
	if (len >= NONTEMPORAL_MIN_BYTES) {
		pmem.copy(addr, src, len, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
	} else {
		memcpy(addr, src, len);
		pmem.flush(addr, len);
	}
}

static void pmem_fence(struct media *media)
{
	pmem.drain();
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

static int direct_share(struct media *media, bool writable, struct error *err)
{
	return image_share(&direct_of(media)->image, writable, err);
}

static void direct_close(struct media *media)
{
	struct direct *direct = direct_of(media);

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
	.share = direct_share,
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
	.share = direct_share,
	.close = direct_close,
};

/*
 * libpmem2 is told the granularity of a mapping that exists already. So it never
 * chooses msync, which aborts on failure, and PMEM2_FORCE_GRANULARITY has no say.
 *
 * Its functions depend on that granularity and the CPU alone, so one token mapping
 * serves every pool: in 1.12, each map of this kind leaks when it is deleted.
 */
static void choose_functions(void)
{
	static uint8_t token[LINE_BYTES];
	static struct pmem2_map *map;
	struct pmem2_source *source;
	int rc;

	if (pmem2_source_from_anon(&source, sizeof(token)))
		return;
	rc = pmem2_map_from_existing(&map, source, token, sizeof(token),
				     PMEM2_GRANULARITY_CACHE_LINE);
	pmem2_source_delete(&source);
	if (rc)
		return;
	pmem.flush = pmem2_get_flush_fn(map);
	pmem.drain = pmem2_get_drain_fn(map);
	pmem.copy = pmem2_get_memcpy_fn(map);
}

static int prepare_flushes(const struct image *image, struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_functions);
	return pmem.flush ? 0 : image_failure(image, -ENOMEM, "set up libpmem2", err);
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
		rc = prepare_flushes(image, err);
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
