/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a pool may hold after a crash.
 *
 * A key holds its acknowledged state or, whole, one that was staged since. The
 * changes of one group are all there or none is. Keys are known by number.
 */
#ifndef CRASH_MODEL_H
#define CRASH_MODEL_H

#include "alloc.h"
#include "store/store.h"

#define MODEL_KEYS	      2400U
#define MODEL_KEY_MAX_BYTES   60U
#define MODEL_VALUE_MAX_BYTES (200 * KIB)

struct model_key {
	uint8_t bytes[MODEL_KEY_MAX_BYTES];
	uint32_t len;
};

/* All zero for a key that is absent. */
struct key_state {
	uint64_t sum;	  /* of the value */
	uint64_t version; /* 0 until the call that writes it returns */
	uint32_t len;
	bool present;
};

struct change {
	uint32_t key;
	uint32_t group;
	struct key_state before;
	struct key_state after;
};

enum existence {
	POOL_ABSENT,
	POOL_IN_DOUBT,
	POOL_PRESENT
};

struct model {
	const struct model_key *keys;
	enum existence pool;
	uint64_t size;		 /* acknowledged */
	uint64_t version_shown;	 /* the highest that was acknowledged or read */
	uint64_t version_issued; /* the highest that the store has given out */
	uint64_t mark_shown;	 /* no mark of a replica may be below it */
	uint64_t mark_staged;
	uint32_t count; /* of keys, as staged */
	uint32_t group;
	ARRAY_OF(struct change) staged;
	struct key_state states[MODEL_KEYS]; /* as staged */
};

void model_copy(struct model *to, const struct model *from);
void model_free(struct model *model);

/* Makes it the model of a pool that is absent. */
void model_clear(struct model *model);

/* Starts a group, and returns where its changes will begin in staged. */
size_t model_begin(struct model *model);

/* Called before the store is: a crash may come inside the call. */
void model_stage(struct model *model, uint32_t key, struct key_state state);

/* Takes back the group that begins at @start, since the store refused it. */
void model_withdraw(struct model *model, size_t start);

/* Records the version that the store gave to a change. */
void model_date(struct model *model, struct change *change, uint64_t version);

void model_acknowledge(struct model *model);

/* Reads one key from @store. */
int model_read(const struct model *model, struct store *store, uint32_t key,
	       struct key_state *state, struct error *err);

/*
 * Checks that @store holds what the model allows. What it holds has then been
 * shown to a reader, so the model takes it as acknowledged. Keys that should be
 * absent are not looked up: the caller compares count with the store's own.
 */
int model_verify(struct model *model, struct store *store, struct error *err);

/* Repeats a store's call until the rebuild lets it through. */
#define patiently(store, call)                               \
	({                                                   \
		bool more = true;                            \
		int result;                                  \
		while ((result = (call)) == -EAGAIN && more) \
			more = store_work(store);            \
		result;                                      \
	})

#endif
