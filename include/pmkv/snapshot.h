/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Copying keys whole, with what plugins have allocated for them: out of a pool
 * as it was at one instant, out of a damaged pool, and into another.
 */
#ifndef PMKV_SNAPSHOT_H
#define PMKV_SNAPSHOT_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_PIECE_MAX	   65536U /* bytes; every piece of a value but its last has this many */
#define PMKV_SNAPSHOTS_MAX 4U	  /* of one pool at a time */

#define PMKV_PIECE_RAW	      (1U << 0) /* plugins change it in place; it has no checksum */
#define PMKV_PIECE_ALLOCATION (1U << 1) /* of the allocation id, and not of the value */
#define PMKV_PIECE_LAST	      (1U << 2) /* it completes its key */
#define PMKV_PIECE_LOST	      (1U << 3) /* no bytes: the key is damaged, and ends incomplete */
#define PMKV_PIECE_DOUBTFUL   (1U << 4) /* salvaged, but perhaps stale or erased */

/*
 * A key comes as a run of pieces: its value's, then each allocation's by rising
 * id. The pool's own allocations are a run with an empty key and no value.
 */
struct pmkv_piece {
	uint32_t size;
	uint32_t flags; /* PMKV_PIECE_* */
	const void *key;
	size_t key_len;
	uint64_t version; /* the key's, where it was read */
	uint64_t id;
	uint64_t total;	 /* the length of the value or of the allocation */
	uint64_t offset; /* of these bytes within that */
	const void *data;
	size_t len;
};

/* The piece is valid during the visit only. */
typedef int pmkv_piece_fn(const struct pmkv_piece *piece, void *arg);

/**
 * pmkv_snapshot() - call @visit for each piece of a pool as it is now
 * @query: NULL for everything; or only since_ns, and a pattern for _EXACT or _PREFIX
 *
 * Writers go on, and the shard keeps in memory what they replace until it has
 * been visited. @visit may use the connection. Keys come in no set order.
 *
 * Return: 0, the first result of @visit that is not 0, or -errno, notably
 * -EUCLEAN (after visiting all that can be read), -EBUSY and -ENOMEM.
 */
PMKV_API int pmkv_snapshot(struct pmkv_pool *pool, const struct pmkv_query *query,
			   pmkv_piece_fn *visit, void *arg);

/**
 * pmkv_restore() - store pieces, in the order in which they were visited
 *
 * A key's run may span calls on one handle. Its last piece replaces the key,
 * durably and in one step; until then nothing shows, and a crash leaves nothing.
 *
 * Return: 0 or the first failure, notably -ENOSPC, -EINVAL (a piece is out of
 * order) and -EEXIST (the pool has allocations of its own already).
 */
PMKV_API int pmkv_restore(struct pmkv_pool *pool, const struct pmkv_piece *pieces, size_t count);

/* What a salvage found, beside the keys that it visited. */
struct pmkv_salvage_report {
	uint32_t size;
	uint32_t flags;	      /* PMKV_SALVAGE_* */
	uint64_t total_bytes; /* of the pool */
	uint64_t count;	      /* of the keys to be visited */
	uint64_t nameless;    /* entries that are lost, and whose keys cannot be read */
};

#define PMKV_SALVAGE_HEADER  (1U << 0) /* the label or the header is damaged */
#define PMKV_SALVAGE_TABLE   (1U << 1) /* the table that finds the index is */
#define PMKV_SALVAGE_INDEX   (1U << 2) /* part of the index is: keys may be missing unnamed */
#define PMKV_SALVAGE_JOURNAL (1U << 3) /* committed writes may be lost: likewise */

/**
 * pmkv_salvage() - call @visit for each piece that a stopped, damaged pool still has
 * @path:   the store's directory, which is only read
 * @report: its size is set; it is filled in before the first visit
 *
 * Return: 0, whatever the damage; the first result of @visit that is not 0; or
 * -errno, notably -ENOENT and -EBUSY, with its words in pmkv_errmsg(NULL).
 */
PMKV_API int pmkv_salvage(const char *path, const char *name, struct pmkv_salvage_report *report,
			  pmkv_piece_fn *visit, void *arg);

#ifdef __cplusplus
}
#endif

#endif
