/* SPDX-License-Identifier: BSD-3-Clause */
/* An ordered index: a volatile set of keys, in byte order. */
#ifndef STORE_ORDERED_H
#define STORE_ORDERED_H

#include "base/base.h"

/* Returns false to stop the walk. It must not change the set. */
typedef bool ordered_visit_fn(const void *key, uint32_t len, void *arg);

struct ordered;

struct ordered_ops {
	/* Adding a key that is there, or removing one that is not, does nothing. */
	int (*add)(struct ordered *set, const void *key, uint32_t len);
	void (*remove)(struct ordered *set, const void *key, uint32_t len);
	/* Visits the keys from the first that is not below @from. */
	void (*walk)(struct ordered *set, const void *from, uint32_t from_len,
		     ordered_visit_fn *visit, void *arg);
	void (*destroy)(struct ordered *set);
};

struct ordered {
	const struct ordered_ops *ops;
};

/* A red-black tree with room for all the keys of a pool of @pool_bytes; NULL without memory. */
struct ordered *rbtree_create(uint64_t pool_bytes);

#endif
