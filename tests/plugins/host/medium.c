// SPDX-License-Identifier: BSD-3-Clause
/* The store on simulated persistent memory, or on the real journal over the simulated disk. */
#include "internal.h"
#include "sim_disk.h"
#include "sim_pmem.h"

#define POOL_NAME     "pool"
#define JOURNAL_BYTES (128 * KIB)

/*
 * The simulated disk can only be mapped privately. The linker sends disk_release() here,
 * so that unflushed stores stay visible, as they do in the image that a plugin shares.
 */
void keep_pages(void *addr, size_t len) __asm__("__wrap_disk_release");

void keep_pages(void *addr, size_t len)
{
}

static void check(const struct host *host, int rc)
{
	if (rc)
		host_fail(host, "the medium fails: %s", host->err.text);
}

static void open_catalog(struct host *host)
{
	const struct catalog_opts opts = {
		.path = "/simulated",
		.embedded = true,
		.journal_bytes = JOURNAL_BYTES,
	};

	sim_disk_mount(host->disk);
	check(host, catalog_open(&opts, &host->catalog, &host->err));
}

void medium_create(struct host *host)
{
	struct store_format_opts format = { .seed = rng_next(&host->rng) };

	if (host->on_file) {
		host->disk = sim_disk_create(&host->rng);
		sim_disk_watch(host->disk, crash_point, host);
		open_catalog(host);
		check(host, catalog_create(host->catalog, POOL_NAME, scenario.pool_bytes,
					   store_format, &format, &host->media, &host->err));
	} else {
		host->media = sim_pmem_create(scenario.pool_bytes, scenario.pool_bytes);
		check(host, store_format(host->media, &format, &host->err));
		sim_pmem_watch(host->media, crash_point, host);
	}
}

void medium_crash(struct host *host, struct host *image, bool alive)
{
	struct rng *rng = &image->crash_rng;

	if (host->on_file) {
		image->disk = alive ? sim_disk_copy(host->disk, rng)
				    : sim_disk_cut(host->disk, rng, &image->arrived);
		sim_disk_watch(image->disk, crash_point, image);
	} else if (alive) {
		image->media = sim_pmem_inherit(host->media, crash_point, image);
	} else {
		image->media = sim_pmem_cut(host->media, rng, &image->arrived);
		if (image->watched)
			sim_pmem_watch(image->media, crash_point, image);
	}
}

void medium_load(struct host *host)
{
	if (!host->media) {
		open_catalog(host);
		check(host, catalog_load(host->catalog, POOL_NAME, &host->media, &host->err));
	}
	check(host, store_open(host->media, &host->store, &host->err));
}

void medium_commit(struct host *host)
{
	struct media *media = host->media;

	check(host, media->ops->reached(media, media->ops->commit(media), &host->err));
}

void medium_destroy(struct host *host)
{
	store_close(host->store);
	host->media->ops->close(host->media);
	if (!host->on_file)
		return;
	catalog_close(host->catalog);
	sim_disk_destroy(host->disk);
	sim_disk_mount(host->parent ? host->parent->disk : NULL);
}
