/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A medium holds one pool's bytes and makes them durable.
 *
 * Its user knows one model, that of persistent memory: aligned 8-byte stores
 * are atomic, any store may become durable early, and a flush and then a fence
 * orders it before every later store. It is certain once a commit that follows
 * has been reached.
 */
#ifndef MEDIA_MEDIA_H
#define MEDIA_MEDIA_H

#include <pmkv/pmkv.h>

#include "base/base.h"
#include "base/error.h"

/* The first bytes of a pool are the medium's own; its user never touches them. */
#define MEDIA_LABEL_BYTES (16 * KIB)

struct media;

/* The last three count from when the pool was loaded. */
struct media_journal {
	uint64_t ring_bytes;
	uint64_t used_bytes;
	uint64_t written_bytes;
	uint64_t syncs;
	uint64_t checkpoints;
};

struct media_ops {
	/* Optional: its user has recognised the pool. Until then, the medium writes nothing to it.
	 */
	void (*accept)(struct media *media);
	void (*flush)(struct media *media, const void *addr, size_t len);
	/* Copies @src to @addr and flushes it. The ranges do not overlap. */
	void (*copy)(struct media *media, void *addr, const void *src, size_t len);
	/*
	 * Only where another process cannot flush for itself: as flush, of whole
	 * words that held @src when that process asked. Memory is left as it is.
	 */
	void (*record)(struct media *media, uint64_t offset, const void *src, size_t len);
	/* Optional: flushes what the caller has only read. See media_adopt(). */
	void (*adopt)(struct media *media, const void *addr, size_t len);
	void (*fence)(struct media *media);
	/*
	 * Starts making all that was fenced certain, and returns a ticket for
	 * it. Tickets never fall; with nothing new, it returns the last one
	 * again, cheaply. It waits only where the catalog is embedded.
	 */
	uint64_t (*commit)(struct media *media);
	/*
	 * 0 once @ticket is durable, -EAGAIN until then. After a failed write
	 * or sync: -EIO with @err set, for ever, for each ticket not reached
	 * before it.
	 */
	int (*reached)(struct media *media, uint64_t ticket, struct error *err);
	/* True while so much awaits the disk that no new write should be begun. */
	bool (*congested)(struct media *media);
	/*
	 * Reserves and maps the pool up to @size, durably, and leaves base as
	 * it is. Slow: it may run on another thread while the calls above go on.
	 */
	int (*extend)(struct media *media, uint64_t size, struct error *err);
	/*
	 * Returns a new descriptor, or -errno, that maps this pool at its present size
	 * from offset 0, and nothing else. Optional; -EOPNOTSUPP if it cannot be had.
	 */
	int (*share)(struct media *media, bool writable, struct error *err);
	/* Only where there is one. */
	void (*journal)(struct media *media, struct media_journal *out);
	/* Makes what was committed durable if it can, and frees the medium. */
	void (*close)(struct media *media);
};

struct media {
	const struct media_ops *ops;
	uint8_t *base;
	uint64_t size; /* mapped at base; changed by extend alone */
	/*
	 * A process that died may have left stores here that it never flushed:
	 * they can be read, yet a power cut would take them back.
	 */
	bool inherited;
	/* Its device once lost power without saving its buffers, while the pool was loaded. */
	bool unsafe_shutdown; /* set by accept */
};

static inline void media_accept(struct media *media)
{
	if (media->ops->accept)
		media->ops->accept(media);
}

static inline void media_flush(struct media *media, const void *addr, size_t len)
{
	media->ops->flush(media, addr, len);
}

static inline void media_copy(struct media *media, void *addr, const void *src, size_t len)
{
	media->ops->copy(media, addr, src, len);
}

/* Flushes inherited stores. Unlike a flush, it does not fail the pool if the range is poisoned. */
static inline void media_adopt(struct media *media, const void *addr, size_t len)
{
	(media->ops->adopt ?: media->ops->flush)(media, addr, len);
}

static inline void media_fence(struct media *media)
{
	media->ops->fence(media);
}

#endif
