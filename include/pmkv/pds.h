/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Persistent structures, for plugins and for any program with a mapped region.
 * They hold offsets alone, so their bytes may be moved or copied while closed.
 *
 * Link with "pkg-config --libs pmkv-pds". The library is static, so that a
 * plugin stays one file. A handle is used by one thread at a time.
 */
#ifndef PMKV_PDS_H
#define PMKV_PDS_H

#include <pmkv/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Memory, and the way to make it durable: aligned 8-byte stores are atomic, any
 * store may become durable early, and a flush and then a fence orders it before
 * every later store. Either function may be NULL, if it has nothing to do.
 */
struct pmkv_region {
	uint32_t size;
	uint32_t flags; /* PMKV_RDONLY */
	void *data;	/* aligned to 16 bytes, unless it is read-only */
	size_t len;
	void (*flush)(void *arg, const void *addr, size_t len);
	void (*fence)(void *arg);
	void *arg;
};

/** pmkv_region_init() - describe pool memory, for as long as @call lasts; read-only if it is shared
 */
void pmkv_region_init(struct pmkv_region *region, struct pmkv_call *call, void *data, size_t len);

/* A heap with transactions */

#define PMKV_HEAP_MIN	     4096U /* bytes in its region; the most is PMKV_POOL_MAX */
#define PMKV_HEAP_ROOT_BYTES 128U

struct pmkv_heap;

/**
 * pmkv_heap_open() - open the heap in a region, and roll back what a crash cut short
 * @region: not kept. All zeros is an empty heap, and one that has grown gives the heap more room.
 * @out:    receives the handle; untouched on failure
 *
 * Return: 0 or -errno, notably -ERANGE (too small), -EMEDIUMTYPE (not a heap),
 * -EUCLEAN (damaged) and -EPROTONOSUPPORT (newer). Then nothing was written.
 */
int pmkv_heap_open(const struct pmkv_region *region, struct pmkv_heap **out);

/** pmkv_heap_open_value() - the same, in a value that @call has open; a failure gets words */
int pmkv_heap_open_value(struct pmkv_call *call, const struct pmkv_value *value,
			 struct pmkv_heap **out);

/** pmkv_heap_close() - abort any transaction, and free the handle; @heap may be NULL */
void pmkv_heap_close(struct pmkv_heap *heap);

/** pmkv_heap_root() - PMKV_HEAP_ROOT_BYTES of the caller's, from which all else is reached */
void *pmkv_heap_root(const struct pmkv_heap *heap);

/** pmkv_heap_at() - the address of an allocation; NULL unless @offset is one of @len or more */
void *pmkv_heap_at(const struct pmkv_heap *heap, uint64_t offset, size_t len);

struct pmkv_heap_info {
	uint32_t size;
	uint32_t reserved;
	uint64_t count;	     /* of allocations */
	uint64_t used_bytes; /* by them, with their headers */
	uint64_t free_bytes;
	uint64_t log_bytes;
};

/** pmkv_heap_check() - verify the whole heap, and fill in @info, whose size is set; or -EUCLEAN */
int pmkv_heap_check(const struct pmkv_heap *heap, struct pmkv_heap_info *info);

/*
 * After a crash, all of a transaction has happened or none of it. A call that
 * fails within one changes nothing, and leaves it open. -ENOSPC means that the
 * heap or its log is full: a larger region cures both.
 */

/** pmkv_tx_begin() - start a transaction; -EALREADY if one is open, or -EROFS */
int pmkv_tx_begin(struct pmkv_heap *heap);

/** pmkv_tx_add() - save a range of the root or of an allocation, which may then be changed */
int pmkv_tx_add(struct pmkv_heap *heap, const void *addr, size_t len);

/** pmkv_tx_alloc() - allocate @len zeros, which this transaction may change with no pmkv_tx_add()
 */
int pmkv_tx_alloc(struct pmkv_heap *heap, size_t len, uint64_t *offset);

/** pmkv_tx_free() - free an allocation; its space can be used again after the commit */
int pmkv_tx_free(struct pmkv_heap *heap, uint64_t offset);

/** pmkv_tx_commit() - make the transaction durable; if that fails, it has been aborted */
int pmkv_tx_commit(struct pmkv_heap *heap);

/** pmkv_tx_abort() - undo the transaction, if one is open */
void pmkv_tx_abort(struct pmkv_heap *heap);

#ifdef __cplusplus
}
#endif

#endif
