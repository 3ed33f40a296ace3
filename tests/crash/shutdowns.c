// SPDX-License-Identifier: BSD-3-Clause
/* The record by which a pool notices an unsafe shutdown. */
#include <err.h>
#include <stdlib.h>

#include "devices.h"
#include "media/health.h"
#include "sim_pmem.h"

#define IMAGES_EACH 16

/* The simulated medium keeps its label to itself, so the pool starts after that. */
struct pool {
	struct direct direct;
	struct media *memory;
	struct rng *rng;
	uint64_t stamp;	  /* that a load would find now */
	bool must_report; /* at that load */
};

static struct pool *pool_of(struct media *media)
{
	return container_of(media, struct pool, direct.media);
}

static void pool_flush(struct media *media, const void *addr, size_t len)
{
	media_flush(pool_of(media)->memory, addr, len);
}

static void pool_fence(struct media *media)
{
	media_fence(pool_of(media)->memory);
}

static void pool_init(struct pool *pool, struct media *memory)
{
	static const struct media_ops ops = { .flush = pool_flush, .fence = pool_fence };
	static const struct catalog silent;

	pool->memory = memory;
	pool->direct.catalog = &silent;
	pool->direct.media =
		(struct media){ &ops, memory->base + MEDIA_LABEL_BYTES, .size = MEDIA_LABEL_BYTES };
}

static void check_images(void *arg, uint64_t shape)
{
	const struct pool *pool = arg;

	for (int i = 0; i < IMAGES_EACH; i++) {
		struct pool image = { 0 };
		const char *arrived;

		pool_init(&image, sim_pmem_cut(pool->memory, pool->rng, &arrived));
		health_check(&image.direct, pool->stamp);
		if (image.direct.media.unsafe_shutdown != pool->must_report) {
			warnx("an unsafe shutdown is %s",
			      pool->must_report ? "missed" : "imagined");
			abort();
		}
		image.memory->ops->close(image.memory);
	}
}

void shutdowns_check(uint64_t seed)
{
	struct pool pool = { .rng = &(struct rng){ .seed = seed }, .stamp = 1 };

	pool_init(&pool, sim_pmem_create(2 * MEDIA_LABEL_BYTES, 2 * MEDIA_LABEL_BYTES));
	sim_pmem_watch(pool.memory, check_images, &pool);

	/* It is loaded and closed, and only then does the count change. */
	health_check(&pool.direct, pool.stamp);
	health_record(&pool.direct, 0);
	pool.stamp++;
	health_check(&pool.direct, pool.stamp);

	/* Now the count changes while it is loaded. */
	pool.stamp++;
	pool.must_report = true;
	check_images(&pool, 0);
	health_check(&pool.direct, pool.stamp);
	health_record(&pool.direct, 0);
	check_images(&pool, 0);
	pool.memory->ops->close(pool.memory);
}
