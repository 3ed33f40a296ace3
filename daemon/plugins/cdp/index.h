/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One index: a log of records, in quanta, with summaries along it. Nothing is
 * remembered between calls, since a client can replace the key at any time.
 *
 *   0 <= base <= released <= aged <= count,  and  base <= spilled <= count
 *
 * Functions give a bare -EUCLEAN for damage, and the request adds the words.
 */
#ifndef CDP_INDEX_H
#define CDP_INDEX_H

#include <errno.h>
#include <pmkv/plugin.h>
#include <pthread.h>

#include "clock.h"
#include "requests.h"
#include "root.h"

/* The kind of an allocation is the top two bits of its id. */
#define ID_QUANTUM(number)   (number)
#define ID_RESTORE(position) (UINT64_C(1) << 62 | (position))
#define ID_SUMMARY(position) (UINT64_MAX - (position)) /* so a search finds the one before */

struct index {
	struct pmkv_call *call;
	struct pmkv_value *value;
	struct root *root;
	void *aligned; /* a copy of the root, if that was not */
	/* What to lock before changing what a request may be reading; NULL within a request. */
	pthread_mutex_t *guard;

	uint64_t quantum; /* records */
	uint64_t base;	  /* the position before which all is freed */
	unsigned slot;

	/* index_commit() stores these together. */
	uint64_t count;
	struct state state;
	bool holds_drafted;

	uint64_t located; /* the quantum that records points to */
	struct record *records;
};

static inline void flush(const struct index *index, const void *addr, size_t len)
{
	index->call->ops->flush(index->call, addr, len);
}

static inline void fence(const struct index *index)
{
	index->call->ops->fence(index->call);
}

#define refuse(index, ...) ((index)->call->ops->fail((index)->call, __VA_ARGS__))

static inline void index_lock(const struct index *index)
{
	if (index->guard)
		pthread_mutex_lock(index->guard);
}

static inline void index_unlock(const struct index *index)
{
	if (index->guard)
		pthread_mutex_unlock(index->guard);
}

/* root.c */

/* -ENOENT if the value is no index yet. Close it whatever the result. */
int index_open(struct index *index, struct pmkv_call *call, struct pmkv_value *value);
void index_close(struct index *index);

/* After -ENOENT, makes the index and opens it. */
int index_create(struct index *index, const struct state *policy, uint64_t quantum,
		 uint64_t now_ns);

/* Makes the count, the state and the holds durable, at once and after all earlier flushes. */
void index_commit(struct index *index);
void index_move_base(struct index *index, uint64_t base);

/* The holds, to read; or as a draft that the next commit takes. NULL if they are damaged. */
const struct hold *index_holds(const struct index *index);
struct hold *index_draft_holds(struct index *index);

/* The allocation with the lowest id from @first to @last, or -ENOENT. */
int index_allocation(const struct index *index, uint64_t first, uint64_t last,
		     struct pmkv_allocation *found);

/* log.c */

int log_record(struct index *index, uint64_t position, struct record *record);

/* The time of the last change, or the oldest instant if that is later. */
int log_newest(struct index *index, uint64_t *time_ns);

/* The position at an instant, or aged if that is later. */
int log_position(struct index *index, uint64_t time_ns, uint64_t *position);

/* Of the records before a position. */
int log_totals(struct index *index, uint64_t position, struct totals *totals);

/* As records_read(), up to @end. */
int log_read(struct index *index, uint64_t *position, uint64_t end, struct window window,
	     struct runs *changes);
int log_copy(struct index *index, uint64_t position, uint64_t end, struct record *to);

struct restore {
	uint64_t position; /* after it */
	uint64_t time_ns;
	uint64_t source;  /* the position that it brings back */
	uint64_t earlier; /* the position after the restore before, or 0 */
};

int log_restore(struct index *index, uint64_t position, struct restore *restore);

/* Copies the root's records, up to @end, to their quanta; and commits. */
int log_spill(struct index *index, uint64_t end);

/* Makes room for @count records and @spare more. It may commit, so it comes before any change. */
int log_reserve(struct index *index, size_t count, size_t spare);
int log_append(struct index *index, const struct request_write *writes, size_t count,
	       uint64_t time_ns);

/* summary.c */

/* The latest at or before @position. */
int summary_before(const struct index *index, uint64_t position, const struct summary **found);

/* The map after a restore; -ENOENT if none is stored yet, as its source has not gone. */
int summary_restored(const struct index *index, uint64_t position, const struct summary **found);

/* Stores the map at @source as the allocation @id, under the position and time in @head. */
int summary_make(struct index *index, uint64_t source, uint64_t id, struct summary head);

/* As summary_read(), at any position from base on. The caller frees @map whatever the result. */
int map_at(struct index *index, uint64_t position, struct window *window, size_t max,
	   struct runs *map);

/* retain.c */

/* -ERANGE, with the range in words, unless the instant is retained. */
int retain_check(struct index *index, uint64_t time_ns);

/* These change the state, and the caller commits it. */
int retain_age(struct index *index, uint64_t now_ns);
int retain_hold(struct index *index, struct hold hold, uint64_t now_ns);

/* Lists, as blocks, the addresses that die between released and *@ticket, which 0 chooses. */
int retain_dead(struct index *index, uint64_t *ticket, struct window window, struct runs *dead);

#endif
