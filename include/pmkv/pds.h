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

/*
 * Three structures of a fixed size. Each change is durable when its call returns.
 *
 * Their open functions keep neither @region nor @opts, and leave @out untouched
 * on failure. With @opts they make the structure if the region is all zeros;
 * with none, that gives -ENOENT. Otherwise they fail as pmkv_heap_open() does, or
 * with -EINVAL if @opts has other sizes of key or value than the structure.
 * Their close functions take NULL. Align a region to 128 bytes for speed.
 */

#define PMKV_ITEM_MAX 65536U /* bytes in a key, or in a value */

/* A cuckoo hash table */

struct pmkv_table;

/* From bucket_slots on, 0 chooses the default. */
struct pmkv_table_opts {
	uint32_t size;
	uint32_t key_bytes;
	uint32_t value_bytes;	    /* may be 0 */
	uint32_t bucket_slots;	    /* 7; up to 8 */
	uint32_t moves;		    /* 2; up to 8. Entries that an insert may move. */
	uint32_t overflow_permille; /* 30; up to 500. The overflow table's share of the room. */
	uint32_t overflow_slots;    /* 7; up to 8 */
	uint32_t overflow_moves;    /* 8; up to 8 */
	uint64_t seed;		    /* random */
};

/** pmkv_table_bytes() - the size of a region with at least @slots; 0 if there is none */
size_t pmkv_table_bytes(const struct pmkv_table_opts *opts, uint64_t slots);

int pmkv_table_open(const struct pmkv_region *region, const struct pmkv_table_opts *opts,
		    struct pmkv_table **out);
void pmkv_table_close(struct pmkv_table *table);

/** pmkv_table_get() - copy a key's value to @value, unless that is NULL; or -ENOENT */
int pmkv_table_get(const struct pmkv_table *table, const void *key, void *value);

/** pmkv_table_insert() - add an entry; or -EEXIST, or -ENOSPC */
int pmkv_table_insert(struct pmkv_table *table, const void *key, const void *value);

/** pmkv_table_update() - replace a key's value, even in a full table; or -ENOENT */
int pmkv_table_update(struct pmkv_table *table, const void *key, const void *value);

/** pmkv_table_erase() - remove an entry; or -ENOENT */
int pmkv_table_erase(struct pmkv_table *table, const void *key);

/** pmkv_table_iterate() - call @visit, which may only erase, for each entry until it is not 0 */
int pmkv_table_iterate(const struct pmkv_table *table,
		       int (*visit)(const void *key, const void *value, void *arg), void *arg);

struct pmkv_table_info {
	uint32_t size;
	uint32_t key_bytes;
	uint32_t value_bytes;
	uint32_t reserved;
	uint64_t slots;
	uint64_t count;
	uint64_t overflow_count; /* those of the entries that are in the overflow table */
};

/** pmkv_table_check() - verify each entry's place, and fill in @info, whose size is set */
int pmkv_table_check(const struct pmkv_table *table, struct pmkv_table_info *info);

/* A nameless store, which chooses the keys. In a vector, the values lie side by side. */

struct pmkv_nameless;

struct pmkv_nameless_opts {
	uint32_t size;
	uint32_t value_bytes;
};

/** pmkv_nameless_bytes() - the size of a region for exactly @capacity; 0 if there is none */
size_t pmkv_nameless_bytes(const struct pmkv_nameless_opts *opts, uint32_t capacity);

int pmkv_nameless_open(const struct pmkv_region *region, const struct pmkv_nameless_opts *opts,
		       struct pmkv_nameless **out);
void pmkv_nameless_close(struct pmkv_nameless *store);

/** pmkv_nameless_insert() - add all of @count values or none, and give their @keys; or -ENOSPC */
int pmkv_nameless_insert(struct pmkv_nameless *store, size_t count, const void *values,
			 uint32_t *keys);

/**
 * pmkv_nameless_peek() - give the @keys that the next @count values will get; or -ENOSPC
 *
 * Record them before the insert, and a crash cannot lose track of them. A new
 * store gives 0, 1, 2 and so on.
 */
int pmkv_nameless_peek(const struct pmkv_nameless *store, size_t count, uint32_t *keys);

/** pmkv_nameless_get() - copy @count values; -ENOENT if any key has none */
int pmkv_nameless_get(const struct pmkv_nameless *store, size_t count, const uint32_t *keys,
		      void *values);

/** pmkv_nameless_at() - a value's address, or NULL; who changes it there keeps it consistent */
void *pmkv_nameless_at(const struct pmkv_nameless *store, uint32_t key);

/** pmkv_nameless_update() - replace @count values, in order and each atomically; or -ENOENT */
int pmkv_nameless_update(struct pmkv_nameless *store, size_t count, const uint32_t *keys,
			 const void *values);

/** pmkv_nameless_erase() - remove all of @count keys or none; -ENOENT if one is free, or repeated
 */
int pmkv_nameless_erase(struct pmkv_nameless *store, size_t count, const uint32_t *keys);

struct pmkv_nameless_info {
	uint32_t size;
	uint32_t value_bytes;
	uint32_t capacity; /* every key is less */
	uint32_t count;
};

/** pmkv_nameless_info() - fill in @info, whose size is set */
int pmkv_nameless_info(const struct pmkv_nameless *store, struct pmkv_nameless_info *info);

/** pmkv_nameless_check() - verify the whole list of free keys; or -EUCLEAN */
int pmkv_nameless_check(const struct pmkv_nameless *store);

/* A blocked Bloom filter. In a vector, the keys lie side by side. */

struct pmkv_filter;

/* From entry_bits on, 0 chooses the default. */
struct pmkv_filter_opts {
	uint32_t size;
	uint32_t key_bytes;
	uint32_t entry_bits; /* 11; from 2 to 32 */
	uint32_t reserved;   /* zero */
	uint64_t seed;	     /* random */
};

/** pmkv_filter_bytes() - the size of a region for @entries; 0 if there is none */
size_t pmkv_filter_bytes(const struct pmkv_filter_opts *opts, uint64_t entries);

int pmkv_filter_open(const struct pmkv_region *region, const struct pmkv_filter_opts *opts,
		     struct pmkv_filter **out);
void pmkv_filter_close(struct pmkv_filter *filter);

/** pmkv_filter_add() - add @count keys. A filter is never full: its answers only get worse. */
int pmkv_filter_add(struct pmkv_filter *filter, size_t count, const void *keys);

/**
 * pmkv_filter_test() - look up @count keys, and return how many may have been added
 * @maybe: NULL, or receives 1 for each of those keys, and 0 for each that certainly was not
 */
size_t pmkv_filter_test(const struct pmkv_filter *filter, size_t count, const void *keys,
			uint8_t *maybe);

/** pmkv_filter_clear() - forget every key; a crash may leave some */
int pmkv_filter_clear(struct pmkv_filter *filter);

#ifdef __cplusplus
}
#endif

#endif
