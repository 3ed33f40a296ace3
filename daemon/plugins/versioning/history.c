// SPDX-License-Identifier: BSD-3-Clause
/*
 * Each revision is an allocation that the key owns, whose id is its number. It
 * exists exactly when the allocation does, so a crash leaves nothing to repair.
 * The key's value says where to look, and holds the times and checksums.
 */
#include "history.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAGIC	   UINT64_C(0x73726576b7ab) /* the low 48 bits of the first word */
#define MAGIC_BITS 48U
#define MAGIC_WORD (MAGIC | UINT64_C(1) << MAGIC_BITS)

#define PENDING	  1U /* in latest: only the allocation says whether that revision was made */
#define SLOTS_MAX 1024U

struct slot {
	uint64_t time_ns;
	uint64_t sum; /* of the value, seeded with the number and the time */
};

/* Its slots follow it. Zero is a sound value of every field but the first. */
struct root {
	uint64_t magic;	     /* and the format's version above it */
	uint64_t features;   /* an unknown bit refuses the key */
	uint64_t latest;     /* twice a number, and PENDING */
	uint64_t dropped;    /* none up to this number is kept */
	uint64_t slot_count; /* a power of two; the number's remainder chooses the slot */
	uint64_t reserved;
};
_Static_assert(sizeof(struct root) == 48, "versioning format changed");
_Static_assert(KEEP_MAX < SLOTS_MAX, "a put needs a slot beside those that are kept");

static void store(uint64_t *word, uint64_t value)
{
	*(volatile uint64_t *)word = value;
}

static void flush(struct pmkv_call *call, const void *addr, size_t len)
{
	call->ops->flush(call, addr, len);
}

static void fence(struct pmkv_call *call)
{
	call->ops->fence(call);
}

static size_t root_bytes(uint64_t slot_count)
{
	return sizeof(struct root) + slot_count * sizeof(struct slot);
}

static struct slot *slots_of(struct root *root)
{
	return (struct slot *)(root + 1);
}

/* A value that is open for reading need not be aligned. */
static struct root root_read(const struct pmkv_value *value)
{
	struct root root = { 0 };

	memcpy(&root, value->data, value->len < sizeof(root) ? value->len : sizeof(root));
	return root;
}

static bool blank(const struct pmkv_value *value)
{
	const uint8_t *bytes = value->data;

	return !value->len || (!bytes[0] && !memcmp(bytes, bytes + 1, value->len - 1));
}

static int root_check(struct pmkv_call *call, const struct root *root)
{
	uint64_t count = root->slot_count;
	uint64_t number = root->latest / 2;

	if (blank(&call->value))
		return 0;
	if (root->magic % (UINT64_C(1) << MAGIC_BITS) != MAGIC)
		return call->ops->fail(call, -EMEDIUMTYPE,
				       "the key holds a plain value; use another key, or erase it");
	if (root->magic != MAGIC_WORD || root->features)
		return call->ops->fail(call, -EPROTONOSUPPORT,
				       "a newer pmkv wrote the key's history; upgrade");
	if (count > SLOTS_MAX || count & (count - 1) || root_bytes(count) > call->value.len ||
	    (number && !count) || root->dropped > number || number - root->dropped > SLOTS_MAX + 1)
		return call->ops->fail(call, -EUCLEAN,
				       "the key's history is damaged; erase the key");
	return 0;
}

static int locate(struct pmkv_call *call, uint64_t number, struct pmkv_allocation *found)
{
	int rc;

	*found = (struct pmkv_allocation){ .size = sizeof(*found) };
	rc = call->ops->allocation(call, &call->value, number, found);
	return !rc && found->id != number ? -ENOENT : rc;
}

int history_open(struct history *history, struct pmkv_call *call)
{
	struct root root = root_read(&call->value);
	struct pmkv_allocation last;
	int rc = root_check(call, &root);

	*history = (struct history){ call, .oldest = root.dropped + 1, .newest = root.latest / 2 };
	if (rc || !(root.latest & PENDING) || !history->newest)
		return rc;
	rc = locate(call, history->newest, &last);
	if (rc != -ENOENT)
		return rc;
	history->newest--;
	return 0;
}

static struct slot slot_read(const struct pmkv_value *value, uint64_t number)
{
	uint64_t index = number & (root_read(value).slot_count - 1);
	struct slot slot;

	memcpy(&slot, (const uint8_t *)value->data + root_bytes(index), sizeof(slot));
	return slot;
}

int history_find(const struct history *history, uint64_t number, struct revision *found)
{
	struct pmkv_allocation allocation;
	struct slot slot;
	int rc;

	if (number < history->oldest || number > history->newest)
		return -ENOENT;
	rc = locate(history->call, number, &allocation);
	if (rc)
		return rc;
	slot = slot_read(&history->call->value, number);
	*found = (struct revision){ number, slot.time_ns, slot.sum, allocation.data,
				    allocation.len };
	return 0;
}

static uint64_t revision_sum(const struct revision *revision)
{
	return XXH3_64bits_withSeed(revision->data, revision->len,
				    revision->number ^ revision->time_ns);
}

bool revision_intact(const struct revision *revision)
{
	return revision->sum == revision_sum(revision);
}

/* Gives the root more than @keep slots. Each is copied to all the places that it may now have. */
static int make_room(struct pmkv_call *call, uint64_t keep)
{
	uint64_t old_count = root_read(&call->value).slot_count;
	uint64_t count = old_count ?: 1;
	struct root *root;
	int rc;

	while (count <= keep)
		count *= 2;
	if (count == old_count)
		return 0;
	if (call->value.len < root_bytes(count)) {
		rc = call->ops->resize(call, &call->value, root_bytes(count));
		if (rc)
			return rc;
	}
	root = call->value.data;
	store(&root->magic, MAGIC_WORD);
	for (uint64_t i = old_count; old_count && i < count; i++)
		slots_of(root)[i] = slots_of(root)[i % old_count];
	flush(call, root, root_bytes(count));
	fence(call);
	store(&root->slot_count, count);
	return 0;
}

/* The oldest go first, so that those which remain have no gap. */
static int trim(struct history *history, uint64_t keep)
{
	struct pmkv_call *call = history->call;
	struct root *root = call->value.data;

	for (; history->oldest + keep <= history->newest; history->oldest++) {
		int rc = call->ops->deallocate(call, &call->value, history->oldest);

		if (rc && rc != -ENOENT)
			return rc;
		store(&root->dropped, history->oldest);
	}
	return 0;
}

static uint64_t next_time(const struct history *history)
{
	uint64_t last = 0;
	struct timespec now;
	uint64_t now_ns;

	if (history->newest)
		last = slot_read(&history->call->value, history->newest).time_ns;
	clock_gettime(CLOCK_REALTIME, &now);
	now_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
	return now_ns > last ? now_ns : last + 1;
}

int history_add(struct history *history, uint64_t keep, struct revision *made)
{
	struct pmkv_call *call = history->call;
	struct root *root;
	struct slot *slot;
	/* A crash may have left one too many, whose slot is wanted. */
	int rc = make_room(call, keep) ?: trim(history, keep);

	if (rc)
		return rc;
	*made = (struct revision){
		.number = history->newest + 1,
		.time_ns = next_time(history),
		.data = call->detached,
		.len = call->detached_len,
	};
	made->sum = revision_sum(made);

	/* The count of slots is durable before anything that depends on it. */
	root = call->value.data;
	flush(call, &root->slot_count, sizeof(root->slot_count));
	fence(call);
	slot = &slots_of(root)[made->number % root->slot_count];
	*slot = (struct slot){ made->time_ns, made->sum };
	flush(call, slot, sizeof(*slot));
	store(&root->latest, made->number * 2 | PENDING);
	flush(call, root, sizeof(*root));

	rc = call->ops->adopt(call, &call->value, made->number); /* the commit point */
	if (rc)
		return rc;
	history->newest++;
	store(&root->latest, made->number * 2);
	/* The revision is made whatever happens here, and the next put would try again. */
	trim(history, keep);
	return 0;
}
