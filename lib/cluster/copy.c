// SPDX-License-Identifier: BSD-3-Clause
/*
 * Making one replica the same as another, by its keys' versions. A pass erases what the
 * target should not have, and then stores what it lacks.
 */
#include <pmkv/snapshot.h>

#include "cluster/internal.h"

#define BATCH_KEYS	256U
#define BATCH_BYTES	(2 * MIB)
#define APPROACH_PASSES 5U
#define CLOSE_KEYS	BATCH_KEYS /* a pass that changed no more was quick */

struct pass {
	struct copy *copy;
	uint64_t since;
	int rc;	       /* of a visitor, whose words are in place */
	bool skipping; /* the rest of the key whose pieces are arriving */
	uint32_t count;
	size_t used;
	struct pmkv_piece keys[BATCH_KEYS]; /* each with its whole value, or none */
	struct pmkv_op stats[BATCH_KEYS];
	struct pmkv_op changes[2 * BATCH_KEYS];
	struct replica_request stamps[BATCH_KEYS];
	uint8_t bytes[BATCH_BYTES + PMKV_KEY_MAX + PMKV_PIECE_MAX];
};

static struct pmkv_op key_op(uint32_t opcode, const struct seat *seat, const struct pmkv_piece *key)
{
	return (struct pmkv_op){ .size = sizeof(struct pmkv_op),
				 .opcode = opcode,
				 .pool = seat->pool,
				 .key = key->key,
				 .key_len = key->key_len,
				 .value = key->data,
				 .value_len = key->len };
}

/* A missing key is no failure. */
static int run(struct seat *seat, struct pmkv_op *ops, size_t count)
{
	if (!seat->link->conn)
		return seat_result(seat, -ESTALE);
	if (!pmkv_run(seat->link->conn, ops, count, 0))
		return 0;
	for (size_t i = 0; i < count; i++) {
		if (ops[i].result && ops[i].result != -ENOENT && ops[i].result != -ECANCELED)
			return seat_result(seat, ops[i].result);
	}
	return 0;
}

static int stat_all(struct pass *pass, struct seat *seat, const struct pmkv_piece *keys,
		    uint32_t count)
{
	if (pass->copy->source->cluster->stopping)
		return failure(&seat->cluster->err, -EINTR, "the copy was stopped");
	for (uint32_t i = 0; i < count; i++)
		pass->stats[i] = key_op(PMKV_OP_STAT, seat, &keys[i]);
	return run(seat, pass->stats, count);
}

/* Half a copy must never be taken for a replica. */
static int target_void(struct copy *copy)
{
	uint64_t floor = MIN(copy->target->state.floor, copy->source->state.floor);

	if (copy->voided)
		return 0;
	copy->voided = true;
	return seat_ask(copy->target, (struct replica_request){ REPLICA_VOID, .floor = floor });
}

/*
 * Unrelated replicas may have used one version for two writes, though not below the floor.
 * And a plugin that failed may have changed a raw value without its version.
 */
static bool target_has(const struct copy *copy, const struct pmkv_piece *key, uint64_t version)
{
	return version == key->version && (copy->related || (version < copy->target->state.floor &&
							     !(key->flags & PMKV_PIECE_RAW)));
}

/* Returns whether the batch is full. */
static bool batch_add(struct pass *pass, struct pmkv_piece key)
{
	uint8_t *at = pass->bytes + pass->used;

	memcpy(mempcpy(at, key.key, key.key_len), key.data ?: "", key.len);
	key.key = at;
	key.data = at + key.key_len;
	pass->used += key.key_len + key.len;
	pass->keys[pass->count++] = key;
	return pass->count == BATCH_KEYS || pass->used >= BATCH_BYTES;
}

static uint32_t batch_take(struct pass *pass)
{
	uint32_t count = pass->count;

	pass->count = 0;
	pass->used = 0;
	return count;
}

static int store_batch(struct pass *pass)
{
	struct seat *target = pass->copy->target;
	uint32_t count = batch_take(pass), changes = 0;
	struct replica_state ignored;
	int rc = stat_all(pass, target, pass->keys, count);

	for (uint32_t i = 0; !rc && i < count; i++) {
		const struct pmkv_piece *key = &pass->keys[i];

		if (target_has(pass->copy, key, pass->stats[i].version))
			continue;
		pass->stamps[i] =
			(struct replica_request){ REPLICA_STAMP, .version = key->version };
		pass->changes[changes++] = replica_op(target->pool, &pass->stamps[i], &ignored);
		pass->changes[changes++] = key_op(PMKV_OP_PUT, target, key);
		pass->copy->keys++;
	}
	if (rc || !changes)
		return rc;
	return target_void(pass->copy) ?: run(target, pass->changes, changes);
}

/* Of a long value, or of a raw one with its allocations. */
static int store_piece(struct pass *pass, const struct pmkv_piece *piece)
{
	struct seat *target = pass->copy->target;
	int rc = 0;

	if (!piece->offset && !(piece->flags & PMKV_PIECE_ALLOCATION)) {
		struct pmkv_op stat = key_op(PMKV_OP_STAT, target, piece);

		rc = run(target, &stat, 1);
		pass->skipping = target_has(pass->copy, piece, stat.version);
		if (!rc && !pass->skipping)
			rc = target_void(pass->copy)
				     ?: seat_ask(target, (struct replica_request){
								 REPLICA_STAMP,
								 .version = piece->version });
	}
	if (rc || pass->skipping)
		return rc;
	pass->copy->keys++;
	return stat_all(pass, target, NULL, 0)
		       ?: seat_result(target, pmkv_restore(target->pool, piece, 1));
}

static int visit_piece(const struct pmkv_piece *piece, void *arg)
{
	struct pass *pass = arg;
	struct seat *source = pass->copy->source;

	if (piece->flags & PMKV_PIECE_LOST)
		pass->rc = failure(&source->cluster->err, -EUCLEAN,
				   "node %s: a key of its replica is damaged; check the pool there",
				   source->link->node->name);
	else if (piece->flags != PMKV_PIECE_LAST || piece->offset)
		pass->rc = store_piece(pass, piece);
	else if (batch_add(pass, *piece))
		pass->rc = store_batch(pass);
	return pass->rc;
}

static int pull(struct pass *pass, const struct pmkv_query *query)
{
	struct seat *source = pass->copy->source;
	int rc = pmkv_snapshot(source->pool, query, visit_piece, pass);

	return pass->rc ?: seat_result(source, rc) ?: store_batch(pass);
}

/* An erased key that the source has at an older version is one that pull() would not bring. */
static int prune_batch(struct pass *pass, struct pass *fetch)
{
	struct copy *copy = pass->copy;
	uint32_t count = batch_take(pass), changes = 0;
	int rc = stat_all(pass, copy->source, pass->keys, count);

	for (uint32_t i = 0; !rc && i < count; i++) {
		if (pass->stats[i].version != pass->keys[i].version)
			pass->changes[changes++] =
				key_op(PMKV_OP_ERASE, copy->target, &pass->keys[i]);
	}
	if (rc || !changes)
		return rc;
	copy->keys += changes;
	rc = target_void(copy) ?: run(copy->target, pass->changes, changes);

	for (uint32_t i = 0; !rc && i < count; i++) {
		uint64_t version = pass->stats[i].version;

		if (version && version < fetch->since && version != pass->keys[i].version)
			rc = pull(fetch,
				  &(struct pmkv_query){ .size = sizeof(struct pmkv_query),
							.match = PMKV_MATCH_EXACT,
							.pattern = pass->keys[i].key,
							.pattern_len = pass->keys[i].key_len });
	}
	return rc;
}

static int visit_entry(const struct pmkv_entry *entry, void *arg)
{
	struct pass *passes = arg;
	struct pmkv_piece key = { .key = entry->key,
				  .key_len = entry->key_len,
				  .version = entry->version };

	if (batch_add(passes, key))
		passes->rc = prune_batch(passes, passes + 1);
	return passes->rc;
}

/* Looks at the target's keys from one version on, and at the source's from another. */
static int copy_pass(struct copy *copy, uint64_t prune_since, uint64_t pull_since)
{
	struct pmkv_query query = { .size = sizeof(query), .since_ns = prune_since };
	struct pass *passes = calloc(2, sizeof(*passes));
	int rc;

	if (!passes)
		return no_memory(copy->source->cluster);
	passes[0].copy = passes[1].copy = copy;
	passes[1].since = pull_since;
	copy->keys = 0;

	rc = pmkv_iterate(copy->target->pool, &query, visit_entry, passes);
	rc = passes->rc ?: seat_result(copy->target, rc) ?: prune_batch(passes, passes + 1);
	query.since_ns = pull_since;
	rc = rc ?: pull(passes + 1, &query);
	free(passes);
	copy->related = true;
	return rc;
}

int copy_approach(struct copy *copy)
{
	for (uint32_t i = 0; i < APPROACH_PASSES; i++) {
		int rc =
			seat_ask(copy->source, (struct replica_request){ .action = REPLICA_STATE });
		uint64_t floor = copy->source->state.floor; /* every later write is above it */

		rc = rc ?: copy_pass(copy, copy->since, copy->since);
		if (rc)
			return rc;
		copy->since = floor;
		if (copy->keys <= CLOSE_KEYS)
			break;
	}
	return 0;
}

/*
 * A pass over recent keys cannot see an erasure of an old one. But one replica's history
 * is the start of the other's, so only one side has such erasures, and the counts show them.
 */
int copy_finish(struct copy *copy)
{
	uint64_t ours = 0, theirs = 0;
	int rc = copy_pass(copy, copy->since, copy->since);

	if (rc || !copy->since)
		return rc;
	rc = seat_result(copy->source, pmkv_count(copy->source->pool, &theirs))
		     ?: seat_result(copy->target, pmkv_count(copy->target->pool, &ours));
	if (rc || ours == theirs)
		return rc;
	return ours > theirs ? copy_pass(copy, 0, copy->since) : copy_pass(copy, copy->since, 0);
}

struct digest {
	uint64_t sum; /* in any order */
	uint64_t keys;
};

/* A raw value's bytes depend on when its plugin's threads ran, so only its version counts. */
static int digest_piece(const struct pmkv_piece *piece, void *arg)
{
	struct digest *digest = arg;
	uint64_t seed = hash64(piece->key, piece->key_len, piece->version);

	if (piece->flags & PMKV_PIECE_LAST) {
		digest->keys++;
		digest->sum += seed;
	}
	if (!(piece->flags & (PMKV_PIECE_RAW | PMKV_PIECE_ALLOCATION | PMKV_PIECE_LOST)))
		digest->sum += hash64(piece->data, piece->len, seed + piece->offset);
	return 0;
}

int copies_compare(struct seat *const *seats, uint32_t count, uint64_t *keys)
{
	struct digest first = { 0 };

	for (uint32_t i = 0; i < count; i++) {
		struct digest digest = { 0 };
		int rc = seat_result(seats[i],
				     pmkv_snapshot(seats[i]->pool, NULL, digest_piece, &digest));

		if (rc)
			return rc;
		if (!i)
			first = digest;
		if (digest.sum != first.sum || digest.keys != first.keys)
			return failure(&seats[i]->cluster->err, -EUCLEAN,
				       "the replicas on %s (%" PRIu64 " keys) and %s (%" PRIu64
				       ") differ; drain the node that is wrong, and add it again",
				       seats[0]->link->node->name, first.keys,
				       seats[i]->link->node->name, digest.keys);
	}
	*keys = first.keys;
	return 0;
}
