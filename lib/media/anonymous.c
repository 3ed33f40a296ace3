// SPDX-License-Identifier: BSD-3-Clause
/* A catalog of nameless files in memory, which last until they are deleted or it is closed. */
#include <bsd/sys/queue.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "media/kinds.h"

struct pool {
	struct image image;
	LIST_ENTRY(pool) link;
};

struct anonymous {
	struct catalog catalog;
	pthread_mutex_t lock; /* of the list */
	LIST_HEAD(, pool) pools;
};

static struct anonymous *anonymous_of(struct catalog *catalog)
{
	return container_of(catalog, struct anonymous, catalog);
}

static struct pool *find(struct anonymous *anon, const char *name)
{
	struct pool *pool;

	pthread_mutex_lock(&anon->lock);
	LIST_FOREACH(pool, &anon->pools, link) {
		if (!strcmp(pool->image.name, name))
			break;
	}
	pthread_mutex_unlock(&anon->lock);
	return pool;
}

/* The kernel zeroes the pages before anyone else gets them. */
static void pool_free(struct pool *pool)
{
	image_close(&pool->image);
	free(pool);
}

/* A medium may have grown the file since its creation. */
static uint64_t pool_size(const struct pool *pool)
{
	struct disk_stat st;

	return disk_stat(pool->image.fd, &st) ? pool->image.size : st.size;
}

static int pool_map(struct catalog *catalog, const struct pool *pool, bool fresh,
		    struct media **out, struct error *err)
{
	struct image image = pool->image;

	image.borrowed = true;
	image.size = pool_size(pool);
	return mapped_open(&image, catalog, fresh, out, err);
}

static int anonymous_create(struct catalog *catalog, const char *name, uint64_t size,
			    catalog_format_fn *format, void *arg, struct media **out,
			    struct error *err)
{
	struct anonymous *anon = anonymous_of(catalog);
	struct media *media;
	struct pool *pool;
	int rc;

	if (find(anon, name))
		return catalog_exists(name, err);
	pool = malloc(sizeof(*pool));
	if (!pool)
		return failure(err, -ENOMEM, "out of memory");
	rc = image_create_anonymous(&pool->image, name, size, err);
	if (!rc)
		rc = pool_map(catalog, pool, true, &media, err);
	if (rc)
		goto err_free_pool;
	rc = format(media, arg, err);
	if (rc)
		goto err_close_media;

	pthread_mutex_lock(&anon->lock);
	LIST_INSERT_HEAD(&anon->pools, pool, link);
	pthread_mutex_unlock(&anon->lock);
	*out = media;
	return 0;

err_close_media:
	media->ops->close(media);
err_free_pool:
	pool_free(pool);
	return rc;
}

static int anonymous_load(struct catalog *catalog, const char *name, struct media **out,
			  struct error *err)
{
	struct pool *pool = find(anonymous_of(catalog), name);

	return pool ? pool_map(catalog, pool, false, out, err) : catalog_missing(name, err);
}

static int anonymous_remove(struct catalog *catalog, const char *name, struct error *err)
{
	struct anonymous *anon = anonymous_of(catalog);
	struct pool *pool = find(anon, name);

	if (!pool)
		return catalog_missing(name, err);
	pthread_mutex_lock(&anon->lock);
	LIST_REMOVE(pool, link);
	pthread_mutex_unlock(&anon->lock);
	pool_free(pool);
	return 0;
}

static int anonymous_list(struct catalog *catalog, struct listing *listing)
{
	struct anonymous *anon = anonymous_of(catalog);
	struct pool *pool;
	int rc = 0;

	pthread_mutex_lock(&anon->lock);
	LIST_FOREACH(pool, &anon->pools, link) {
		rc = listing_add(listing, pool->image.name, pool_size(pool));
		if (rc)
			break;
	}
	pthread_mutex_unlock(&anon->lock);
	return rc;
}

static void anonymous_close(struct catalog *catalog)
{
	struct anonymous *anon = anonymous_of(catalog);
	struct pool *pool;
	struct pool *next;

	LIST_FOREACH_SAFE(pool, &anon->pools, link, next)
		pool_free(pool);
	pthread_mutex_destroy(&anon->lock);
	free(anon);
}

static const struct catalog_ops anonymous_ops = {
	.create = anonymous_create,
	.load = anonymous_load,
	.remove = anonymous_remove,
	.list = anonymous_list,
	.close = anonymous_close,
};

int anonymous_open(const struct catalog_opts *opts, struct catalog **out, struct error *err)
{
	struct anonymous *anon = calloc(1, sizeof(*anon));

	if (!anon)
		return failure(err, -ENOMEM, "out of memory");
	catalog_init(&anon->catalog, &anonymous_ops, opts);
	anon->catalog.info.medium = PMKV_MEDIUM_MEMORY;
	anon->catalog.info.durability = PMKV_DURABILITY_NONE;
	pthread_mutex_init(&anon->lock, NULL);
	LIST_INIT(&anon->pools);
	*out = &anon->catalog;
	return 0;
}
