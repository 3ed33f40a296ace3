// SPDX-License-Identifier: BSD-3-Clause
/* Blocks in a store of the dedup plugin. */
#include "internal.h"

struct pmkv_dedup dedup_of(const struct volume *volume)
{
	return (struct pmkv_dedup){
		.size = sizeof(struct pmkv_dedup),
		.conn = volume->conn,
		.pool = volume->pool,
		.key = &volume->dedup_key,
		.key_len = sizeof(volume->dedup_key),
		.writer = volume->holder ? volume->lease.generation : 0,
	};
}

static int dedup_read(struct volume *volume, uint64_t address, uint64_t count, uint8_t *blocks)
{
	struct pmkv_dedup store = dedup_of(volume);

	return plugin_result(volume, pmkv_dedup_read(&store, address, count, blocks));
}

static int dedup_write(struct volume *volume, uint64_t address, uint64_t count,
		       const uint8_t *blocks)
{
	struct pmkv_dedup store = dedup_of(volume);

	return plugin_result(volume, pmkv_dedup_write(&store, address, count, blocks));
}

static int dedup_trim(struct volume *volume, uint64_t address, uint64_t count)
{
	struct pmkv_dedup store = dedup_of(volume);

	return plugin_result(volume, pmkv_dedup_trim(&store, address, count));
}

static int dedup_flush(struct volume *volume)
{
	return 0;
}

static int list_run(uint64_t address, uint64_t count, void *arg)
{
	struct listing *listing = arg;

	listing->rc = listing->visit(address, count, address, listing->arg);
	return listing->rc;
}

static int dedup_list(struct volume *volume, map_visit_fn *visit, void *arg)
{
	struct pmkv_dedup store = dedup_of(volume);
	struct listing listing = { visit, arg, 0 };
	int rc = pmkv_dedup_extents(&store, 0, UINT64_MAX, list_run, &listing);

	return listing.rc ?: plugin_result(volume, rc);
}

const struct shelf dedup_shelf = {
	.read = dedup_read,
	.write = dedup_write,
	.trim = dedup_trim,
	.flush = dedup_flush,
	.list = dedup_list,
	.trims_holes_freely = true,
};
