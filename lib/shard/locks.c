// SPDX-License-Identifier: BSD-3-Clause
/* Plugins' locks on keys, and the line in which requests wait for them. */
#include <stdlib.h>

#include "shard/host.h"

static uint16_t *holders_of(struct host *host, uint64_t hash)
{
	return &host->holders[hash % LOCK_FILTER_SLOTS];
}

/* @lock has its key. */
void lock_take(struct host *host, struct lock *lock, enum lock_mode mode)
{
	lock->mode = mode;
	++*holders_of(host, lock->key.hash);
}

/* A value that may have changed gets a new version, or a compare-and-swap would miss that. */
void lock_drop(struct host *host, struct lock *lock, bool dirty)
{
	uint64_t version;

	if (!lock->mode)
		return;
	if (dirty && lock->mode != LOCK_SHARED) {
		/* It needs one bucket and no heap, unless the key is long; failing that, nothing
		 * can be done. */
		(void)store_raw_touch(host->pool->store, &lock->key, &version);
		host->changes++;
	}
	lock->mode = LOCK_NONE;
	--*holders_of(host, lock->key.hash);
}

static unsigned locks_of_slot(const struct slot *slot, uint64_t hash)
{
	unsigned modes = 0;

	for (uint32_t i = 1; i < slot->lock_end; i++) {
		if (slot->locks[i].key.hash == hash)
			modes |= slot->locks[i].mode;
	}
	return modes;
}

/* These two give the modes in which a key is held. */
unsigned locks_of_queue(struct host *host, uint64_t hash)
{
	const struct work *work;
	unsigned modes;

	if (!*holders_of(host, hash))
		return 0;
	modes = locks_of_slot(&host->slots[0], hash);
	for_each_work(work, host) {
		if (work->lock.key.hash == hash)
			modes |= work->lock.mode;
	}
	return modes;
}

unsigned locks_of_threads(const struct host *host, const struct slot *except, uint64_t hash)
{
	unsigned modes = 0;

	if (!host->thread_locks || !host->holders[hash % LOCK_FILTER_SLOTS])
		return 0;
	for (uint32_t i = 1; i < ADO_SLOTS; i++) {
		if (&host->slots[i] != except)
			modes |= locks_of_slot(&host->slots[i], hash);
	}
	return modes;
}

/* @lock is one that the slot has opened, or is its work's. */
void slot_unlock(struct host *host, struct slot *slot, struct lock *lock)
{
	bool opened = lock->mode && lock > slot->locks && lock < slot->locks + slot->lock_end;
	/* Replicas must agree on versions, so there only an invocation changes one. */
	bool counts = !host->pool->replica.promised || (slot == host->slots && work_running(host));

	lock_drop(host, lock, slot->dirty && counts);
	if (!opened)
		return;
	free((void *)lock->key.data);
	host->thread_locks -= slot != host->slots;
	slot->lock_count--;
}

/* The slot's call has ended. */
void slot_release(struct host *host, struct slot *slot)
{
	uint32_t bit = 1U << (slot - host->slots);

	for (uint32_t i = 1; i < slot->lock_end; i++)
		slot_unlock(host, slot, &slot->locks[i]);
	slot->lock_end = 0;
	slot->dirty = false;
	slot->committing = false;
	host->frozen_slots &= ~bit;
	if (unlikely(host->state == HOST_DOWN)) {
		store_draft_cancel(host->pool->store, &slot->draft);
		free(slot->parked);
		slot->parked = NULL;
		host->parked_slots &= ~bit;
	}
}

/*
 * Whoever waits for the queue takes a number, and says so in every round. No one
 * with a later number, or with none, adds to the queue, so it is sure to empty.
 * A number lasts to the end of the round in which its wait ended.
 */
static uint64_t number_of(const struct host *host, const struct turn *turn)
{
	return !turn->passed || turn->passed == host->shard->plugins->round ? turn->number : 0;
}

int turn_wait(struct host *host, struct turn *turn)
{
	if (!turn->number || turn->passed)
		*turn = (struct turn){ .number = ++host->shard->plugins->turns };
	if (!host->next_first_turn || turn->number < host->next_first_turn)
		host->next_first_turn = turn->number;
	return -EAGAIN;
}

void turn_pass(const struct host *host, struct turn *turn)
{
	if (!turn->passed)
		turn->passed = host->shard->plugins->round;
}

static bool behind(uint64_t number, uint64_t first)
{
	return first && (!number || number > first);
}

/* 0 if work may be added now; with @alone, only to an empty queue. */
int turn_to_queue(struct host *host, struct turn *turn, bool alone)
{
	uint64_t number = number_of(host, turn);

	if (behind(number, host->first_turn) || behind(number, host->next_first_turn) ||
	    host->end > (alone ? 0 : QUEUE_BYTES))
		return turn_wait(host, turn);
	return 0;
}

/* A plain request's use of one key. */
static int key_admit(struct call *call, const void *data, uint32_t len, bool writes)
{
	struct pool *pool = call->pool;
	struct store_key key = store_key(pool->store, data, len);
	unsigned against = writes ? ~0U : LOCK_EXCLUSIVE;
	struct host *host = pool->host;
	struct store_item item;

	if (host) {
		if (locks_of_threads(host, NULL, key.hash) & against ||
		    (writes && host->frozen_slots & ~1U))
			return -EAGAIN;
		if (locks_of_queue(host, key.hash) & against || (writes && host->frozen_slots))
			return turn_wait(host, &call->session->turn);
	}
	/* A crash may have left it half changed, until the plugins have recovered. */
	if (!pool->recovered && !store_lookup(pool->store, &key, &item) && item.raw)
		return host_ready(call) == -EAGAIN ? -EAGAIN : 0;
	return 0;
}

/* Every request of an atomic batch, or the one. */
static int keys_admit(struct call *call, bool *signals)
{
	for (const struct wire_request *request = call->request;; request = wire_next(request)) {
		bool writes = wire_op_writes(request->opcode);
		int rc = key_admit(call, wire_key(request), request->key_len, writes);

		if (!rc && request->opcode == PMKV_OP_SWAP)
			rc = key_admit(call, wire_data(request), request->data_len, true);
		*signals |= signal_of(call->shard, request->opcode) != 0;
		if (rc || !(request->flags & WIRE_ATOMIC && request->flags & WIRE_LINKED))
			return rc;
	}
}

static int plain_admit(struct call *call)
{
	struct session *session = call->session;
	const struct store_pin *base = &session->draft.base;
	bool signals = false;
	int rc = keys_admit(call, &signals);

	/* If the plugins cannot start, the request goes on without them. */
	if (!rc && signals) {
		rc = host_ready(call);
		rc = rc ? rc == -EAGAIN ? rc : 0
			: turn_to_queue(call->pool->host, &session->turn, false);
	}
	if (rc || !call->pool->host)
		return rc;
	/* A range is being written over a copy of a raw value, which invocations would outdate. */
	if (base->data && !base->sums)
		turn_wait(call->pool->host, &session->turn);
	else
		turn_pass(call->pool->host, &session->turn);
	return 0;
}

/* 0, or -EAGAIN while a request on a pool must wait for plugins. */
int plugins_admit(struct call *call)
{
	struct session *session = call->session;
	uint16_t opcode = call->request->opcode;
	struct pool *pool = call->handle->pool;

	if (opcode == WIRE_RESERVE || opcode == WIRE_RELEASE)
		return 0;
	/* Requests take effect in order, which one host's queue keeps by itself. */
	if (session->works && !(wire_op_invokes(opcode) && session->host == pool->host))
		return -EAGAIN;
	if (opcode > PMKV_OP_WRITE || pool->failed)
		return 0;
	call->pool = pool;
	pool_touch(call->shard, pool);
	return plain_admit(call);
}
