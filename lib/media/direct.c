// SPDX-License-Identifier: BSD-3-Clause
#include "media/direct.h"

#include <inttypes.h>
#include <libpmem2.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

/* A shorter copy stays in the cache, where a read soon after will find it. */
#define NONTEMPORAL_MIN_BYTES 512U

static struct lines pmem;

static struct direct *direct_of(struct media *media)
{
	return container_of(media, struct direct, media);
}

/*
 * Comes after a write, which may itself have faulted. If the write went to a cover, what was to
 * follow it must not reach the medium either: the pool stays as a crash here would leave it.
 */
static void check_write(struct media *media, const void *addr, size_t len)
{
	struct direct *direct = direct_of(media);

	if (poison_touches(&direct->poison, addr, len) && direct->catalog)
		poison_abandon(&direct->poison);
}

static void memory_adopt(struct media *media, const void *addr, size_t len)
{
}

static void memory_copy(struct media *media, void *addr, const void *src, size_t len)
{
	memcpy(addr, src, len);
	check_write(media, addr, len);
}

static void memory_fence(struct media *media)
{
	/* Orders earlier stores before later ones, for whoever maps the image next. */
	atomic_thread_fence(memory_order_release);
}

static void pmem_adopt(struct media *media, const void *addr, size_t len)
{
	pmem.flush(addr, len);
}

static void pmem_flush(struct media *media, const void *addr, size_t len)
{
	pmem.flush(addr, len);
	check_write(media, addr, len);
}

static void pmem_copy(struct media *media, void *addr, const void *src, size_t len)
{
	if (len >= NONTEMPORAL_MIN_BYTES) {
		pmem.copy(addr, src, len, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
	} else {
		memcpy(addr, src, len);
		pmem.flush(addr, len);
	}
	check_write(media, addr, len);
}

static void pmem_fence(struct media *media)
{
	pmem.drain();
}

/* The SIGBUS handler cannot log, so the next commit does. */
static void report_covers(struct direct *direct)
{
	for (; direct->reported < atomic_load(&direct->poison.count); direct->reported++) {
		const struct span *bad = &direct->poison.covers[direct->reported];

		catalog_log(direct->catalog, LOG_ERR,
			    "pool \"%s\": %" PRIu64 " KiB at offset %" PRIu64
			    " are poisoned, and what they held is lost; " CURE_POISON,
			    direct->name, bad->len / KIB, bad->offset);
	}
}

/* There are two tickets: 0 is always reached, and 1 never is. */
static uint64_t direct_commit(struct media *media)
{
	struct direct *direct = direct_of(media);

	if (!poison_found(&direct->poison))
		return 0;
	report_covers(direct);
	return atomic_load(&direct->poison.abandoned);
}

static int direct_reached(struct media *media, uint64_t ticket, struct error *err)
{
	if (!ticket)
		return 0;
	return failure(err, -EIO,
		       "pool \"%s\" cannot be written where its memory is poisoned; " CURE_POISON,
		       direct_of(media)->name);
}

static bool direct_congested(struct media *media)
{
	return false;
}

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

const struct lines *direct_lines(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	return pthread_once(&once, choose_functions) || !pmem.flush ? NULL : &pmem;
}

int direct_init(struct direct *direct, const struct media_ops *own, bool flushes, struct error *err)
{
	struct media_ops *ops = &direct->ops;

	if (flushes && !direct_lines())
		return failure(err, -ENOMEM, "cannot set up libpmem2: out of memory");
	*ops = *own;
	ops->flush = flushes ? pmem_flush : check_write;
	ops->adopt = flushes ? pmem_adopt : memory_adopt;
	ops->copy = flushes ? pmem_copy : memory_copy;
	ops->fence = flushes ? pmem_fence : memory_fence;
	ops->commit = direct_commit;
	ops->reached = direct_reached;
	ops->congested = direct_congested;
	direct->media.ops = ops;
	return 0;
}

int direct_check_share(const struct direct *direct, struct error *err)
{
	if (!poison_found(&direct->poison))
		return 0;
	return failure(
		err, -EOPNOTSUPP,
		"pool \"%s\" has poisoned memory, which would kill whoever mapped it; " CURE_POISON,
		direct->name);
}
