/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the store does for plugins: raw values, which are changed in place and
 * have no checksum, and allocations, which have an owner and an id for a key.
 *
 * Changes are staged like any other: call store_publish() before a plugin hears
 * of them. Those that take a draft work in slices, and give -EINPROGRESS until
 * they are done; call them again with the same draft, or cancel it.
 */
#ifndef STORE_RAW_H
#define STORE_RAW_H

#include "store/store.h"

/* Where the index lies, for those who keep a plugin from writing it. */
struct store_layout {
	uint64_t pool_bytes;
	uint64_t index_end; /* a chunk */
	uint64_t changes;   /* rises when a segment comes or goes */
};

struct store_layout store_layout(const struct store *store);

/* Whether an item's value lies in its bucket, which moves. */
bool store_item_in_index(const struct store_item *item);

/* Whether a plugin may write an item's value as it is. */
bool store_raw_ready(const struct store *store, const struct store_item *item);

/* Makes a key's value ready to be written in place. */
int store_raw_open(struct store *store, const struct store_key *key, struct store_draft *draft,
		   struct store_item *item);

/* Makes a key, of @len zeros. -EEXIST if there is one. */
int store_raw_create(struct store *store, const struct store_key *key, uint32_t len,
		     struct store_draft *draft, struct store_item *item);

/* Moves a value to raw space of @len bytes. It keeps its allocations. */
int store_raw_resize(struct store *store, const struct store_key *key, uint32_t len,
		     struct store_draft *draft, struct store_item *item);

/* As store_apply() of a PUT, but the value is raw. */
int store_raw_put(struct store *store, struct store_op *op);

/* Gives a raw value a new version, since its bytes have changed. */
int store_raw_touch(struct store *store, const struct store_key *key, uint64_t *version);

/* Space that holds a copy of @bytes and is no one's yet: adopt it, or store_cancel() it. */
int store_raw_detach(struct store *store, const void *bytes, uint32_t len,
		     struct store_extent *extent);

/* Whether an extent from store_reserve() is as good, once it is sealed and its raw is set. */
bool store_raw_fits(const struct store_extent *extent);

/* An allocation's name. The owner is a key whose value is raw, or NULL for the pool. */
struct store_name {
	const struct store_key *owner;
	uint64_t id;
};

/* These two give -EEXIST if the name is taken. */
int store_allocate(struct store *store, const struct store_name *name, uint32_t len,
		   struct store_draft *draft, struct store_item *item);
int store_adopt(struct store *store, const struct store_name *name,
		const struct store_extent *extent);

int store_deallocate(struct store *store, const struct store_name *name);

/* Finds the owner's allocation with the lowest id from @name's on, and puts its id there. */
int store_allocation(struct store *store, struct store_name *name, struct store_item *item);

#endif
