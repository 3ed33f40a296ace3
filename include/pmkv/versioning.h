/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The client of the versioning plugin, which keeps a key's last few values.
 * pmkv-versioning(7) describes it. Link with "pkg-config --libs pmkv-versioning".
 *
 * Calls return 0 or -errno as pmkv_invoke() does, notably -EMEDIUMTYPE (the key
 * holds a plain value) and -ENOMSG (the pool's plugins do not include versioning).
 */
#ifndef PMKV_VERSIONING_H
#define PMKV_VERSIONING_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where a history is. The caller fills it in, and owns what it points to. */
struct pmkv_versioning {
	uint32_t size;
	uint32_t reserved; /* zero */
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	const void *key;
	size_t key_len;
};

/* One of a key's values. */
struct pmkv_versioning_revision {
	uint32_t size;
	uint32_t reserved;
	uint64_t number;  /* 1 for the key's first, and so on */
	uint64_t time_ns; /* of its put, since 1970; it rises with the number */
	uint64_t len;
};

/**
 * pmkv_versioning_put() - add a key's newest revision, durably, and drop any past the limit
 * @made: NULL, or receives its description; its size is set
 */
PMKV_API int pmkv_versioning_put(const struct pmkv_versioning *history, const void *value,
				 size_t value_len, struct pmkv_versioning_revision *made);

/**
 * pmkv_versioning_get() - fetch a revision into memory that the caller frees with pmkv_free()
 * @which: its number; or 0 for the newest, -1 for the one before, and so on
 * @found: receives its description; its size is set
 *
 * On success *@value is never NULL, and a zero byte follows the value.
 *
 * Return: 0 or -errno, notably -ENOENT (no such key or revision) and -EUCLEAN (damaged).
 */
PMKV_API int pmkv_versioning_get(const struct pmkv_versioning *history, int64_t which, void **value,
				 struct pmkv_versioning_revision *found);

/**
 * pmkv_versioning_list() - call @visit for each revision that is kept, the oldest first
 *
 * @visit may use the connection.
 *
 * Return: 0, -errno, or the first result of @visit that is not 0.
 */
PMKV_API int pmkv_versioning_list(const struct pmkv_versioning *history,
				  int (*visit)(const struct pmkv_versioning_revision *revision,
					       void *arg),
				  void *arg);

#ifdef __cplusplus
}
#endif

#endif
