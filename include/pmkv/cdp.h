/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The client of the cdp plugin, which makes a key an index for continuous data
 * protection: for each instant, where the data of each block of a volume lay.
 * pmkv-cdp(7) describes it. Link with "pkg-config --libs pmkv-cdp".
 *
 * The caller keeps the data, at addresses of its own choosing, and the index only
 * records them. Addresses and counts are in blocks, times in nanoseconds since
 * 1970. Erasing the key frees the whole index.
 *
 * Calls return 0 or -errno as pmkv_invoke() does, notably -ENOENT (no index),
 * -EMEDIUMTYPE (the key holds something else), -EUCLEAN (damaged), -ENOMSG (the
 * pool's plugins do not include cdp) and -ERANGE (the instant is not retained).
 * Each change is atomic and durable. A visitor may use the connection, and a
 * result of its that is not 0 ends the call and is returned.
 */
#ifndef PMKV_CDP_H
#define PMKV_CDP_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_CDP_WRITES_MAX  256U	/* in one update */
#define PMKV_CDP_HOLDS_MAX   32U	/* on one index */
#define PMKV_CDP_PERIODS_MAX 4096U	/* in one call of pmkv_cdp_activity() */
#define PMKV_CDP_QUANTUM_MAX 4194304U	/* records */
#define PMKV_CDP_END	     UINT64_MAX /* no run of blocks or of addresses ends past this */
#define PMKV_CDP_HOLE	     UINT64_MAX /* as an address: the blocks are trimmed or zeroed */
#define PMKV_CDP_LATEST	     UINT64_MAX /* as an instant: after every change so far */

/* Where an index is. The caller fills it in, and owns what it points to. */
struct pmkv_cdp {
	uint32_t size;
	uint32_t reserved; /* zero */
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	const void *key;
	size_t key_len;
	/*
	 * The time of the next call, or 0 for the plugin's clock. Indexes that get
	 * the same calls with the same times give the same answers. An update or a
	 * restore whose time is not after the index's newest_ns gives -EALREADY.
	 */
	uint64_t now_ns;
	/*
	 * pmkv_cdp_configure() stores this, and gives -ECANCELED if a higher one is
	 * stored. So do an update, a restore and a release with any but the stored one.
	 */
	uint64_t writer;
	/*
	 * NULL, or runs each invocation as pmkv_run() would, in place of conn: on
	 * several replicas, say. A now_ns of 0 then means this process's clock.
	 */
	int (*run)(struct pmkv_op *op, void *arg);
	void *arg;
};

#define PMKV_CDP_RECLAIM (1U << 0) /* keep aged records until pmkv_cdp_release() */
#define PMKV_CDP_ARCHIVE (1U << 1) /* copy aged quanta to the plugin's tier before freeing them */

/* History ages out when either limit says so; 0 is no limit. */
struct pmkv_cdp_policy {
	uint32_t size;
	uint32_t flags;		  /* PMKV_CDP_RECLAIM, PMKV_CDP_ARCHIVE */
	uint64_t keep_ns;	  /* instants this recent are retained */
	uint64_t keep_quanta;	  /* full ones, beside the one that is filling */
	uint64_t quantum_records; /* of 64 bytes; 0 for 65536, or for what the index has */
};

/**
 * pmkv_cdp_configure() - make an index, all holes; or change the policy of one that exists
 * @flags: PMKV_CREATE to make it if it is missing, and with that PMKV_EXCL
 *
 * The quantum's size and PMKV_CDP_RECLAIM cannot change (-EINVAL).
 */
PMKV_API int pmkv_cdp_configure(const struct pmkv_cdp *index, const struct pmkv_cdp_policy *policy,
				unsigned flags);

struct pmkv_cdp_info {
	uint32_t size;
	uint32_t flags; /* these four are the policy's */
	uint64_t keep_ns;
	uint64_t keep_quanta;
	uint64_t quantum_records;
	uint64_t writer;
	uint64_t now_ns; /* the time of this call */
	uint64_t created_ns;
	uint64_t oldest_ns;   /* every instant from this one on is retained */
	uint64_t newest_ns;   /* of the last change, or oldest_ns if that is later */
	uint64_t records;     /* ever made */
	uint64_t aged;	      /* of them, those at or before oldest_ns */
	uint64_t unreleased;  /* of those, what pmkv_cdp_reclaim() has yet to go through */
	uint64_t address_end; /* above every address that was ever recorded */
	uint64_t holds;	      /* in force */
	uint64_t used_bytes;  /* of the pool; this alone depends on the background work */
};

/** pmkv_cdp_info() - describe an index in @info, whose size is set */
PMKV_API int pmkv_cdp_info(const struct pmkv_cdp *index, struct pmkv_cdp_info *info);

/* From now on, @count blocks from @block lie at as many addresses from @address. */
struct pmkv_cdp_write {
	uint32_t size; /* also the distance to the next */
	uint32_t reserved;
	uint64_t block;
	uint64_t count;
	uint64_t address; /* or PMKV_CDP_HOLE */
};

/**
 * pmkv_cdp_update() - record 1 to PMKV_CDP_WRITES_MAX writes, in order, all at one instant
 * @time_ns: NULL, or receives that instant, which is later than any before it
 *
 * Return: 0 or -errno, notably -ENOSPC (nothing was recorded, and nothing dropped).
 * After that there is still room for 496 holes, and after those for 16 restores.
 */
PMKV_API int pmkv_cdp_update(const struct pmkv_cdp *index, const struct pmkv_cdp_write *writes,
			     size_t count, uint64_t *time_ns);

/* The bytes that an update of @count writes needs for its request. */
#define PMKV_CDP_REQUEST_BYTES(count) (64U + 24U * (count))

/**
 * pmkv_cdp_prepare() - make @op that update, for pmkv_run() or pmkv_submit() among others
 * @request: PMKV_CDP_REQUEST_BYTES(@count) bytes; it and the key must last until @op ends
 */
PMKV_API int pmkv_cdp_prepare(const struct pmkv_cdp *index, const struct pmkv_cdp_write *writes,
			      size_t count, void *request, struct pmkv_op *op);

/** pmkv_cdp_finish() - free the reply of an @op that has ended, and return as the update would */
PMKV_API int pmkv_cdp_finish(struct pmkv_op *op, uint64_t *time_ns);

typedef int pmkv_cdp_visit_fn(uint64_t block, uint64_t count, uint64_t address, void *arg);

/**
 * pmkv_cdp_query() - call @visit for each run of blocks that had data at an instant, in order
 * @count: of blocks from @block; PMKV_CDP_END for all the rest
 *
 * Holes are left out. Runs lie within the range, and each is as long as it can be.
 */
PMKV_API int pmkv_cdp_query(const struct pmkv_cdp *index, uint64_t time_ns, uint64_t block,
			    uint64_t count, pmkv_cdp_visit_fn *visit, void *arg);

/**
 * pmkv_cdp_restore() - make the whole volume as it was at @time_ns, by one new record
 * @made_ns: NULL, or receives the record's time. To undo it, restore to *@made_ns - 1.
 */
PMKV_API int pmkv_cdp_restore(const struct pmkv_cdp *index, uint64_t time_ns, uint64_t *made_ns);

/* What was recorded within a period. */
struct pmkv_cdp_period {
	uint32_t size;
	uint32_t reserved;
	uint64_t start_ns;
	uint64_t records;
	uint64_t written; /* blocks */
	uint64_t trimmed; /* blocks */
	uint64_t restores;
};

/**
 * pmkv_cdp_activity() - call @visit for each of @count periods of @period_ns from @start_ns
 *
 * Records that have aged out are not counted.
 */
PMKV_API int pmkv_cdp_activity(const struct pmkv_cdp *index, uint64_t start_ns, uint64_t period_ns,
			       size_t count,
			       int (*visit)(const struct pmkv_cdp_period *period, void *arg),
			       void *arg);

/**
 * pmkv_cdp_hold() - keep an instant, and so all later ones, from ageing out
 * @id:       the caller's, not 0. The same id renews or moves its hold.
 * @lease_ns: for how long; 0 ends the hold
 *
 * Return: 0 or -errno, notably -ERANGE (too late) and -EMFILE (too many holds).
 */
PMKV_API int pmkv_cdp_hold(const struct pmkv_cdp *index, uint64_t id, uint64_t time_ns,
			   uint64_t lease_ns);

/**
 * pmkv_cdp_age() - apply the policy now
 *
 * History ages only here and when an update fills a quantum, so call this now and then.
 */
PMKV_API int pmkv_cdp_age(const struct pmkv_cdp *index);

/**
 * pmkv_cdp_reclaim() - call @visit for runs of addresses that no retained instant needs
 * @ticket: receives what to give pmkv_cdp_release(), or 0 if there is nothing to do
 *
 * The same addresses come again, perhaps with more, until their ticket is released;
 * after that, never. So free them in a way that can be repeated, release, and only
 * then use them again. Until then each address may be in one write alone. Call this
 * until the ticket is 0. It needs PMKV_CDP_RECLAIM, and works in a full pool.
 */
PMKV_API int pmkv_cdp_reclaim(const struct pmkv_cdp *index,
			      int (*visit)(uint64_t address, uint64_t count, void *arg), void *arg,
			      uint64_t *ticket);

/** pmkv_cdp_release() - say that a ticket's addresses are freed; it may be repeated */
PMKV_API int pmkv_cdp_release(const struct pmkv_cdp *index, uint64_t ticket);

/**
 * pmkv_cdp_settle() - do now the summaries, copies and freeing that the background thread owes
 *
 * The key and its allocations then stay as they are until the next change.
 */
PMKV_API int pmkv_cdp_settle(const struct pmkv_cdp *index);

/**
 * pmkv_cdp_query_archive() - as pmkv_cdp_query(), in the bytes of a file or value of the tier
 *
 * Return: as pmkv_cdp_query(); -ERANGE if the instant is in another piece.
 */
PMKV_API int pmkv_cdp_query_archive(const void *piece, size_t len, uint64_t time_ns, uint64_t block,
				    uint64_t count, pmkv_cdp_visit_fn *visit, void *arg);

#ifdef __cplusplus
}
#endif

#endif
