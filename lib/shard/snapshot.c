// SPDX-License-Identifier: BSD-3-Clause
/* Reading snapshots and restoring keys, at moments when no plugin is at work on them. */
#include "store/snapshot.h"

#include <stdlib.h>

#include "media/ram.h"
#include "shard/host.h"
#include "wire/piece.h"

/* 0 once the host's queue is empty; with @stop, once the host has stopped as well. */
static int plugins_await(struct call *call, bool stop)
{
	struct host *host = call->pool->host;
	struct turn *turn = &call->session->turn;

	if (!host)
		return 0;
	if (host->state != HOST_DOWN && turn_to_queue(host, turn, true))
		return -EAGAIN;
	host->held |= stop;
	host->wanted |= stop && host->state != HOST_DOWN; /* again, afterwards */
	if (host->state != HOST_DOWN && (stop || host->state != HOST_READY)) {
		call->session->slow = true;
		return turn_wait(host, turn);
	}
	turn_pass(host, turn);
	return 0;
}

/* A plugin's thread writes what it holds at any time, and the pool's own allocations too. */
static bool threads_in_the_way(struct call *call, const struct snapshot_opts *opts)
{
	struct host *host = call->pool->host;
	struct store *store = call->pool->store;

	if (!host)
		return false;
	if (opts->match == PMKV_MATCH_EXACT)
		return locks_of_threads(host, NULL,
					store_key(store, opts->pattern, opts->pattern_len).hash);
	return host->thread_locks || (snapshot_is_whole(opts) && store_has_own_allocations(store));
}

static int begin(struct call *call)
{
	const struct wire_request *request = call->request;
	struct snapshot_opts opts = {
		.match = (enum pmkv_match)request->expected,
		.pattern = wire_key(request),
		.pattern_len = request->key_len,
	};

	if (request->data_len == sizeof(opts.since))
		memcpy(&opts.since, wire_data(request), sizeof(opts.since));
	if (request->expected > PMKV_MATCH_PREFIX || (!opts.match && opts.pattern_len))
		return failure(&call->shard->err, -EINVAL,
			       "a snapshot is of all keys, of one, or of those with a prefix");
	if (call->handle->snapshot)
		return failure(&call->shard->err, -EBUSY,
			       "the handle is reading a snapshot already; open another");
	if (plugins_await(call, threads_in_the_way(call, &opts)))
		return -EAGAIN;
	/* Asking takes longer than reading a small key does. */
	opts.memory_bytes = opts.match == PMKV_MATCH_EXACT
				    ? UINT64_MAX
				    : ram_available() / (PMKV_SNAPSHOTS_MAX + 1);
	return call_store_result(call,
				 snapshot_begin(call->pool->store, &opts, &call->handle->snapshot));
}

static void end(struct handle *handle)
{
	if (handle->snapshot)
		snapshot_end(handle->snapshot);
	handle->snapshot = NULL;
}

static int next_page(struct call *call)
{
	struct snapshot *snapshot = call->handle->snapshot;
	struct wire_reply *reply = call->reply;
	const struct pmkv_piece *piece;
	int rc;

	if (!snapshot)
		return failure(&call->shard->err, -EINVAL, "the handle is reading no snapshot");
	while (!(rc = snapshot_peek(snapshot, &piece)) &&
	       wire_reply_size(reply) + wire_piece_size(piece) <= WIRE_MESSAGE_MAX) {
		wire_piece_pack(piece, (uint8_t *)reply_data(call) + reply->data_len);
		reply->data_len += (uint32_t)wire_piece_size(piece);
		call->shard->stats.bytes_out += piece->len;
		snapshot_pop(snapshot);
	}
	/* A failure comes again with the next request. */
	if (reply->data_len && rc != -ENOENT) {
		reply->flags = WIRE_MORE;
		return 0;
	}
	if (rc != -EAGAIN)
		end(call->handle);
	return rc == -ENOENT ? 0 : call_store_result(call, rc);
}

int serve_snapshot(struct call *call)
{
	if (call->request->arg == WIRE_SNAPSHOT_BEGIN)
		return begin(call);
	if (call->request->arg == WIRE_SNAPSHOT_NEXT)
		return next_page(call);
	end(call->handle);
	return 0;
}

/*
 * Plugins have state of their own, and recover raw values only as they start. So they
 * stop before one is replaced, as they must before a key that a thread keeps.
 */
static int restore_admit(struct call *call, const struct pmkv_piece *piece)
{
	struct host *host = call->pool->host;
	uint64_t hash = store_key(call->pool->store, piece->key, (uint32_t)piece->key_len).hash;
	bool stop;

	if (!host || (piece->key_len && !(piece->flags & PMKV_PIECE_LAST)))
		return 0;
	stop = piece->flags & PMKV_PIECE_RAW || host->frozen_slots ||
	       locks_of_threads(host, NULL, hash);
	return stop || locks_of_queue(host, hash) ? plugins_await(call, stop) : 0;
}

int serve_restore(struct call *call)
{
	const struct wire_request *request = call->request;
	struct handle *handle = call->handle;
	struct pmkv_piece piece = {
		.flags = request->flags,
		.key = wire_key(request),
		.key_len = request->key_len,
		.id = request->expected,
		.total = request->arg32,
		.offset = request->offset,
		.data = wire_data(request),
		.len = request->data_len,
	};
	int rc = call_may_write(call) ?: restore_admit(call, &piece);

	if (rc)
		return rc;
	handle->restore = handle->restore ?: calloc(1, sizeof(*handle->restore));
	if (!handle->restore)
		return failure(&call->shard->err, -ENOMEM, "out of memory");
	rc = call_store_result(call, restore_piece(call->pool->store, handle->restore, &piece));
	if (rc == -EEXIST)
		return failure(
			&call->shard->err, rc,
			"plugins have allocations of their own in pool \"%s\" already, which cannot be merged with others; use a new pool",
			call->pool->name);
	if (rc)
		return rc;
	if (piece.flags & PMKV_PIECE_RAW && (piece.flags & PMKV_PIECE_LAST || !piece.key_len))
		call->pool->recovered = false;
	call->shard->stats.puts += piece.key_len && piece.flags & PMKV_PIECE_LAST;
	call->shard->stats.bytes_in += piece.len;
	return 0;
}

void copies_abandon(struct handle *handle)
{
	end(handle);
	if (handle->restore)
		restore_cancel(handle->pool->store, handle->restore);
	free(handle->restore);
}
