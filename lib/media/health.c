// SPDX-License-Identifier: BSD-3-Clause
#include "media/health.h"

#include <libpmem2.h>
#include <string.h>
#include <syslog.h>

#define DEVICE_ID_MAX 1024U

void health_cover_bad_blocks(int fd, struct poison *poison)
{
	struct pmem2_badblock_context *blocks;
	struct pmem2_source *source;
	struct pmem2_badblock bad;

	if (pmem2_source_from_fd(&source, fd))
		return;
	if (!pmem2_badblock_context_new(&blocks, source)) {
		while (!pmem2_badblock_next(blocks, &bad))
			poison_cover(poison, (struct span){ bad.offset, bad.length });
		pmem2_badblock_context_delete(&blocks);
	}
	pmem2_source_delete(&source);
}

uint64_t health_stamp(int fd)
{
	char id[DEVICE_ID_MAX] = ""; /* libpmem2 appends to it */
	size_t len = sizeof(id);
	struct pmem2_source *source;
	uint64_t count;
	int rc;

	if (pmem2_source_from_fd(&source, fd))
		return 0;
	rc = pmem2_source_device_usc(source, &count) ?: pmem2_source_device_id(source, id, &len);
	pmem2_source_delete(&source);
	return rc ? 0 : hash64(id, strlen(id), count) ?: 1;
}

static struct shutdown *record_of(struct direct *pool)
{
	return (void *)(pool->media.base + SHUTDOWN_OFFSET);
}

/* Poison here is no reason to fail the pool, so this is not an ordinary flush. */
static void set_word(struct direct *pool, uint64_t *word, uint64_t value)
{
	*word = value;
	media_adopt(&pool->media, word, sizeof(*word));
	media_fence(&pool->media);
}

void health_check(struct direct *pool, uint64_t stamp)
{
	struct shutdown *record = record_of(pool);

	if (stamp && record->stamp && record->stamp != stamp) {
		set_word(pool, &record->unsafe, 1);
		catalog_log(
			pool->catalog, LOG_WARNING,
			"pool \"%s\" was in use at an unsafe shutdown of its NVDIMM, so its last writes may be lost; run pmkvadm check on it",
			pool->name);
	}
	pool->media.unsafe_shutdown = record->unsafe == 1;
	if (stamp)
		health_record(pool, stamp);
}

void health_record(struct direct *pool, uint64_t stamp)
{
	set_word(pool, &record_of(pool)->stamp, stamp);
}
