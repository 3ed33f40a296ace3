/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The client of the dedup plugin, which makes a key a store of blocks: a sparse
 * array of 2^64, all zeros at first, that keeps equal blocks once. pmkv-dedup(7)
 * describes it. Link with "pkg-config --libs pmkv-dedup".
 *
 * An address is its block's only name, and the plugin counts the references. So
 * any call may be repeated after a crash, and none can leak a block. A change
 * that fails or is cut short leaves each of its blocks wholly old or wholly new.
 * A key that is missing is an empty store, and erasing the key frees everything.
 *
 * Addresses and counts are in blocks. Calls that only read work on a handle with
 * PMKV_RDONLY. All return 0 or -errno as pmkv_invoke() does, notably
 * -EMEDIUMTYPE (the key holds something else), -EUCLEAN (damaged)
 * and -ENOMSG (the pool's plugins do not include dedup).
 */
#ifndef PMKV_DEDUP_H
#define PMKV_DEDUP_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_DEDUP_BLOCK 4096U /* bytes */

/* Where a store is. The caller fills it in, and owns what it points to. */
struct pmkv_dedup {
	uint32_t size;
	uint32_t reserved; /* zero */
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	const void *key;
	size_t key_len;
	uint64_t writer; /* 0, or see pmkv_dedup_claim() */
};

/**
 * pmkv_dedup_claim() - make the store if it is missing, and shut out earlier writers
 *
 * It records @store's writer, durably; -ECANCELED if a higher one is there. With any
 * other writer but 0, writes and trims then give -ECANCELED. And with a writer,
 * a key that is missing gives -ENOENT. An existing store needs no free space for this.
 */
PMKV_API int pmkv_dedup_claim(const struct pmkv_dedup *store);

/** pmkv_dedup_write() - set @count blocks, durably; one of zeros becomes a hole. Or -ENOSPC. */
PMKV_API int pmkv_dedup_write(const struct pmkv_dedup *store, uint64_t address, size_t count,
			      const void *blocks);

/** pmkv_dedup_read() - fetch @count blocks, each verified; a hole gives zeros */
PMKV_API int pmkv_dedup_read(const struct pmkv_dedup *store, uint64_t address, size_t count,
			     void *blocks);

/**
 * pmkv_dedup_trim() - make @count blocks holes, durably, and free what no address needs
 *
 * It works in a full pool, and its time follows what was stored, not @count.
 */
PMKV_API int pmkv_dedup_trim(const struct pmkv_dedup *store, uint64_t address, uint64_t count);

/**
 * pmkv_dedup_extents() - call @visit for each run of blocks that are no holes, in order
 *
 * Runs lie within the range, and never touch. @visit may use the connection.
 *
 * Return: 0, -errno, or the first result of @visit that is not 0.
 */
PMKV_API int pmkv_dedup_extents(const struct pmkv_dedup *store, uint64_t address, uint64_t count,
				int (*visit)(uint64_t address, uint64_t count, void *arg),
				void *arg);

struct pmkv_dedup_info {
	uint32_t size;
	uint32_t reserved;
	uint64_t mapped;     /* addresses that are no holes */
	uint64_t stored;     /* blocks that are kept for them */
	uint64_t used_bytes; /* of the pool: those blocks, free room among them, and indexes */
};

/** pmkv_dedup_info() - read a store's totals into @info, whose size is set */
PMKV_API int pmkv_dedup_info(const struct pmkv_dedup *store, struct pmkv_dedup_info *info);

#ifdef __cplusplus
}
#endif

#endif
