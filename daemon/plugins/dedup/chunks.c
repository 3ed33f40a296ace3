// SPDX-License-Identifier: BSD-3-Clause
/* Records, and the nameless stores that hold them. One is freed as soon as it is empty. */
#include "dedup.h"

#define COUNT_BITS   48U
#define SMALL_CHUNKS 6U /* each is half the next, so that a small store stays small */

static const struct pmkv_nameless_opts config = { sizeof(config), sizeof(struct record) };

static uint32_t chunk_slots(uint32_t number)
{
	return number < SMALL_CHUNKS ? CHUNK_SLOTS >> (SMALL_CHUNKS - number) : CHUNK_SLOTS;
}

static size_t chunk_bytes(uint32_t number)
{
	return pmkv_nameless_bytes(&config, chunk_slots(number));
}

static struct pmkv_nameless_info chunk_info(const struct pmkv_nameless *records)
{
	struct pmkv_nameless_info info = { .size = sizeof(info) };

	pmkv_nameless_info(records, &info);
	return info;
}

static struct chunk *chunk_close(struct dedup *store, uint32_t number)
{
	struct chunk *chunk = &store->chunks[number % OPEN_CHUNKS];

	pmkv_nameless_close(chunk->records);
	*chunk = (struct chunk){ .number = number };
	return chunk;
}

void chunks_close(struct dedup *store)
{
	for (uint32_t i = 0; i < OPEN_CHUNKS; i++)
		chunk_close(store, i);
}

/* -ENOENT if there is none, and -ENODATA if it is still blank. The next call may close it. */
static int chunk_open(struct dedup *store, uint32_t number, struct pmkv_nameless **out)
{
	struct chunk *chunk = &store->chunks[number % OPEN_CHUNKS];
	struct pmkv_allocation found;
	struct pmkv_region region;
	int rc;

	if (!chunk->records || chunk->number != number) {
		chunk_close(store, number);
		rc = allocation_find(store, CHUNK_ID(number), &found);
		if (rc)
			return rc;
		pmkv_region_init(&region, store->call, found.data, found.len);
		rc = pmkv_nameless_open(&region, NULL, &chunk->records);
		if (rc == -ENOENT || rc == -ENOMEM)
			return rc == -ENOENT ? -ENODATA : rc;
		if (rc || chunk_info(chunk->records).value_bytes != config.value_bytes ||
		    chunk_info(chunk->records).capacity != chunk_slots(number)) {
			chunk_close(store, number);
			return damaged(store, "a chunk");
		}
	}
	*out = chunk->records;
	return 0;
}

/* Records */

int record_find(struct dedup *store, uint32_t ref, struct record **out)
{
	struct pmkv_nameless *records = NULL;
	int rc = chunk_open(store, REF_CHUNK(ref), &records);

	if (rc)
		return rc == -ENODATA ? -ENOENT : rc;
	*out = pmkv_nameless_at(records, REF_KEY(ref));
	return *out ? 0 : -ENOENT;
}

/* A count that fell by damage would free a block that addresses still refer to. */
static uint64_t count_word(uint64_t count)
{
	return count | count * UINT64_C(0x9e3779b97f4a7c15) >> COUNT_BITS << COUNT_BITS;
}

void count_store(struct record *record, uint64_t count)
{
	*(volatile uint64_t *)&record->count = count_word(count);
}

int count_load(struct dedup *store, const struct record *record, uint64_t *count)
{
	*count = record->count % (UINT64_C(1) << COUNT_BITS);
	return *count && record->count == count_word(*count) ? 0 : damaged(store, "a count");
}

/* Marks */

static uint8_t *marks(const struct dedup *store)
{
	return (uint8_t *)store->call->value.data + sizeof(struct root);
}

static uint32_t mark_count(const struct dedup *store)
{
	size_t len = store->call->value.len;

	return len < ROOT_BYTES ? 0 : MIN(len - sizeof(struct root), CHUNKS_MAX);
}

static void mark_set(struct dedup *store, uint32_t number, enum mark mark)
{
	if (number >= mark_count(store))
		return;
	marks(store)[number] = mark;
	flush(store, marks(store) + number, 1);
}

/* The lowest with room, so that the higher ones can empty; else the lowest that is absent. */
static int mark_choose(struct dedup *store, uint32_t *number)
{
	struct pmkv_call *call = store->call;
	uint32_t count = mark_count(store);
	const uint8_t *mark =
		memchr(marks(store), MARK_ROOM, count) ?: memchr(marks(store), MARK_ABSENT, count);

	*number = mark ? mark - marks(store) : count;
	if (*number == CHUNKS_MAX)
		return damaged(store, "the root");
	return mark ? 0 : call->ops->resize(call, &call->value, call->value.len * 2);
}

void chunks_tidy(struct dedup *store)
{
	struct pmkv_call *call = store->call;

	if (!store->totals.stored && call->value.len > ROOT_BYTES)
		call->ops->resize(call, &call->value, ROOT_BYTES);
}

uint64_t chunks_bytes(const struct dedup *store)
{
	uint64_t bytes = 0;

	for (uint32_t number = 0; number < mark_count(store); number++)
		bytes += marks(store)[number] ? chunk_bytes(number) : 0;
	return bytes;
}

/* Changes */

int chunk_choose(struct dedup *store, uint32_t *count, uint32_t *refs)
{
	struct pmkv_nameless *records = NULL;
	uint32_t number, room;
	int rc;

	do {
		rc = mark_choose(store, &number) ?: chunk_open(store, number, &records);
		if (rc && rc != -ENOENT)
			return rc == -ENODATA ? damaged(store, "a chunk") : rc;
		room = chunk_slots(number) - (rc ? 0 : chunk_info(records).count);
		if (!room)
			mark_set(store, number, MARK_FULL);
	} while (!room);

	*count = MIN(*count, room);
	if (!rc && pmkv_nameless_peek(records, *count, refs))
		return damaged(store, "a chunk");
	for (uint32_t i = 0; i < *count; i++)
		refs[i] = REF(number, rc ? i : refs[i]);
	return 0;
}

static int chunk_make(struct dedup *store, uint32_t number, struct pmkv_nameless **out)
{
	struct chunk *chunk = chunk_close(store, number);
	struct pmkv_call *call = store->call;
	struct pmkv_region region;
	void *data;
	int rc = call->ops->allocate(call, &call->value, CHUNK_ID(number), chunk_bytes(number),
				     &data);

	if (rc)
		return rc;
	pmkv_region_init(&region, call, data, chunk_bytes(number));
	rc = pmkv_nameless_open(&region, &config, &chunk->records);
	*out = chunk->records;
	return rc;
}

int chunk_fill(struct dedup *store, uint32_t chunk, uint32_t count, const struct record *records)
{
	struct pmkv_nameless *to = NULL;
	uint32_t keys[WRITE_MAX];
	int rc = chunk_open(store, chunk, &to);

	if (rc == -ENOENT)
		rc = chunk_make(store, chunk, &to);
	return rc ?: pmkv_nameless_insert(to, count, records, keys);
}

int chunk_settle(struct dedup *store, uint32_t chunk, uint32_t count, const uint32_t *keys)
{
	struct pmkv_nameless *records = NULL;
	int rc = chunk_open(store, chunk, &records);
	uint32_t left = 0;

	if (rc && rc != -ENOENT && rc != -ENODATA)
		return rc;
	if (!rc) {
		if (pmkv_nameless_erase(records, count, keys))
			return damaged(store, "a chunk");
		left = chunk_info(records).count;
	}
	mark_set(store, chunk,
		 !left			     ? MARK_ABSENT
		 : left < chunk_slots(chunk) ? MARK_ROOM
					     : MARK_FULL);
	if (left)
		return 0;
	chunk_close(store, chunk);
	return allocation_drop(store, CHUNK_ID(chunk));
}
