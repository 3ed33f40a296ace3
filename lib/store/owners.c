// SPDX-License-Identifier: BSD-3-Clause
/*
 * Plugins' allocations. Each is an index entry, named by its owner and an id; the
 * trees that list them are volatile, and the rebuild fills them. An owner ends with
 * one hop word, and its allocations are swept away later, even after a crash.
 */
#include <stdlib.h>

#include "store/internal.h"
#include "store/raw.h"
#include "store/snapshot.h"

#define SWEEP_SLICE 128U

struct member {
	RB_ENTRY(member) link;
	uint64_t id;
};

struct owner {
	RB_ENTRY(owner) link;
	uint64_t id;
	bool lives; /* else it is among the store's orphans */
	LIST_ENTRY(owner) orphan_link;
	RB_HEAD(member_tree, member) members;
};

static int member_compare(const struct member *a, const struct member *b)
{
	return (a->id > b->id) - (a->id < b->id);
}

static int owner_compare(const struct owner *a, const struct owner *b)
{
	return (a->id > b->id) - (a->id < b->id);
}

/* NOLINTBEGIN: libbsd's code */
RB_GENERATE_INTERNAL(member_tree, member, link, member_compare, __attribute__((unused)) static)
RB_GENERATE_INTERNAL(owner_tree, owner, link, owner_compare, __attribute__((unused)) static)
/* NOLINTEND */

static struct owner *owner_find(struct store *store, uint64_t id)
{
	struct owner probe = { .id = id };

	return RB_FIND(owner_tree, &store->owners, &probe);
}

static void owner_set_lives(struct store *store, struct owner *owner, bool lives)
{
	if (lives && !owner->lives)
		LIST_REMOVE(owner, orphan_link);
	else if (!lives && owner->lives)
		LIST_INSERT_HEAD(&store->orphans, owner, orphan_link);
	owner->lives = lives;
}

/* Finds an owner, or adds it as an orphan; but the pool itself, 0, always lives. */
static struct owner *owner_get(struct store *store, uint64_t id)
{
	struct owner *owner = owner_find(store, id);

	if (owner)
		return owner;
	owner = malloc(sizeof(*owner));
	if (owner) {
		*owner = (struct owner){ .id = id, .lives = true };
		RB_INSERT(owner_tree, &store->owners, owner);
		owner_set_lives(store, owner, !id);
	}
	return owner;
}

static void owner_remove(struct store *store, struct owner *owner)
{
	owner_set_lives(store, owner, true);
	RB_REMOVE(owner_tree, &store->owners, owner);
	free(owner);
}

static int no_memory(struct store *store)
{
	return failure(&store->err, -ENOMEM, "out of memory to list its plugins' allocations");
}

static int member_add(struct store *store, const struct allocation_key *name)
{
	struct owner *owner = owner_get(store, name->owner);
	struct member *member = owner ? malloc(sizeof(*member)) : NULL;

	if (!member)
		return no_memory(store); /* NOLINT(clang-analyzer-unix.Malloc): it is in the tree */
	member->id = name->id;
	if (RB_INSERT(member_tree, &owner->members, member))
		free(member);
	else
		store->allocations++;
	return 0;
}

/* The first from @name's id on, or NULL. */
static struct member *member_from(struct store *store, const struct allocation_key *name)
{
	struct owner *owner = owner_find(store, name->owner);
	struct member probe = { .id = name->id };

	return owner ? RB_NFIND(member_tree, &owner->members, &probe) : NULL;
}

static void member_remove(struct store *store, const struct allocation_key *name)
{
	struct member *member = member_from(store, name);

	if (member && member->id == name->id) {
		RB_REMOVE(member_tree, &owner_find(store, name->owner)->members, member);
		free(member);
		store->allocations--;
	}
}

/* The rebuild has found a raw entry. */
int owners_learn(struct store *store, const struct store_item *item)
{
	struct allocation_key name;
	struct owner *owner;

	if (item->allocation) {
		memcpy(&name, item->key, sizeof(name));
		return member_add(store, &name);
	}
	if (!item->owner)
		return 0;
	owner = owner_get(store, item->owner);
	if (!owner)
		return no_memory(store);
	owner_set_lives(store, owner, true);
	return 0;
}

void owners_orphan(struct store *store, uint64_t id)
{
	struct owner *owner = owner_find(store, id);

	if (owner)
		owner_set_lives(store, owner, false);
}

/* An owner may lie in a segment that is unscanned, or damaged. */
bool store_has_orphans(const struct store *store)
{
	return !LIST_EMPTY(&store->orphans) && store->phase == REBUILD_DONE && !store->damaged;
}

static struct store_key key_of(const struct store *store, const struct allocation_key *name)
{
	struct store_key key = store_key(store, name, sizeof(*name));

	key.allocation = true;
	return key;
}

static int erase(struct store *store, const struct allocation_key *name)
{
	struct store_op op = { .opcode = PMKV_OP_ERASE, .key = key_of(store, name) };

	return store_apply(store, &op);
}

void owners_sweep(struct store *store)
{
	for (uint32_t i = 0; i < SWEEP_SLICE && !LIST_EMPTY(&store->orphans); i++) {
		struct owner *owner = LIST_FIRST(&store->orphans);
		struct allocation_key name = { .owner = owner->id };

		if (RB_EMPTY(&owner->members)) {
			owner_remove(store, owner);
			continue;
		}
		name.id = RB_ROOT(&owner->members)->id;
		/* Only damage fails it, and that shows elsewhere. */
		(void)erase(store, &name);
		member_remove(store, &name);
	}
	store_publish(store);
}

void owners_free(struct store *store)
{
	while (!RB_EMPTY(&store->owners)) {
		struct owner *owner = RB_ROOT(&store->owners);

		while (!RB_EMPTY(&owner->members))
			member_remove(store, &(struct allocation_key){
						     owner->id, RB_ROOT(&owner->members)->id });
		owner_remove(store, owner);
	}
}

/* Makes an owner, which lives until an entry is it or owners_orphan() is called. */
int owners_add(struct store *store, uint64_t *id)
{
	struct owner *owner = owner_get(store, version_next(store));

	if (!owner)
		return no_memory(store);
	owner_set_lives(store, owner, true);
	*id = owner->id;
	return 0;
}

/* Makes a raw value an owner, before any allocation names it. */
static int owner_create(struct store *store, const struct store_key *key,
			const struct store_item *item, uint64_t *id)
{
	struct store_op op = { .key = *key };
	int rc = owners_add(store, &op.owner);

	if (rc)
		return rc;
	rc = raw_renew(store, &op, item);
	if (rc) {
		owner_remove(store, owner_find(store, op.owner));
		return rc;
	}
	store_publish(store);
	*id = op.owner;
	return 0;
}

bool store_has_own_allocations(struct store *store)
{
	return member_from(store, &(struct allocation_key){ 0 });
}

/* Without @create, -ENOENT if the owner has never had an allocation. */
static int name_resolve(struct store *store, const struct store_name *name, bool create,
			struct allocation_key *out)
{
	struct store_item item;
	int rc;

	*out = (struct allocation_key){ .id = name->id };
	if (store->phase == REBUILD_SCAN)
		return -EAGAIN;
	if (!name->owner)
		return 0;
	rc = store_lookup(store, name->owner, &item);
	if (rc)
		return rc;
	out->owner = item.owner;
	if (item.owner || !create)
		return item.owner ? 0 : -ENOENT;
	if (!item.raw)
		return failure(&store->err, -EINVAL, "only a raw value can own allocations");
	return owner_create(store, name->owner, &item, &out->owner);
}

/* Lists a name that is free, ahead of its entry. */
static int name_take(struct store *store, const struct allocation_key *name)
{
	const struct member *member = member_from(store, name);

	return member && member->id == name->id ? -EEXIST : member_add(store, name);
}

int store_allocate(struct store *store, const struct store_name *name, uint32_t len,
		   struct store_draft *draft, struct store_item *item)
{
	struct allocation_key stored;
	struct store_key key;
	int rc = name_resolve(store, name, true, &stored) ?: name_take(store, &stored);

	if (rc) {
		store_draft_cancel(store, draft);
		return rc;
	}
	key = key_of(store, &stored);
	rc = store_raw_create(store, &key, len, draft, item);
	if (rc)
		member_remove(store, &stored);
	return rc;
}

int owners_adopt(struct store *store, const struct allocation_key *name,
		 const struct store_extent *extent)
{
	struct store_op op = { .key = key_of(store, name) };
	int rc = name_take(store, name);

	if (rc)
		return rc;
	rc = raw_put(store, &op, extent);
	if (rc)
		member_remove(store, name);
	return rc;
}

int store_adopt(struct store *store, const struct store_name *name,
		const struct store_extent *extent)
{
	struct allocation_key stored;

	return name_resolve(store, name, true, &stored) ?: owners_adopt(store, &stored, extent);
}

int store_deallocate(struct store *store, const struct store_name *name)
{
	struct allocation_key stored;
	int rc = name_resolve(store, name, false, &stored) ?: erase(store, &stored);

	if (!rc)
		member_remove(store, &stored);
	return rc;
}

int store_allocation(struct store *store, struct store_name *name, struct store_item *item)
{
	const struct member *member;
	struct allocation_key stored;
	struct store_key key;
	int rc = name_resolve(store, name, false, &stored);

	if (rc)
		return rc;
	if (store->damaged)
		return store_damage(store, "some allocations may be unknown", store->table);
	member = member_from(store, &stored);
	if (!member)
		return -ENOENT;
	name->id = stored.id = member->id;
	key = key_of(store, &stored);
	rc = store_lookup(store, &key, item);
	return rc == -ENOENT ? store_damage(store, "an allocation is lost", store->table) : rc;
}
