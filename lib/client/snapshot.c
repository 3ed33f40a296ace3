// SPDX-License-Identifier: BSD-3-Clause
/* Snapshots and restores. */
#include <stdlib.h>

#include "client/internal.h"
#include "wire/piece.h"

static int query_check(const struct pmkv_query *query, pmkv_piece_fn *visit, struct error *err)
{
	int rc = sized_check(query, sizeof(*query), "pmkv_query", err);

	if (rc)
		return rc;
	if (!visit || (query->pattern_len && !query->pattern))
		return failure(err, -EINVAL, "the visitor or the pattern is NULL");
	if (query->after_len || query->until_ns)
		return failure(err, -EINVAL,
			       "a snapshot's query has only a match, a pattern and since_ns");
	if (query->pattern_len > PMKV_KEY_MAX)
		return failure(err, -E2BIG, "a pattern has at most %u bytes", PMKV_KEY_MAX);
	return 0;
}

static int page_visit(struct pmkv_conn *conn, const uint8_t *page, size_t len, pmkv_piece_fn *visit,
		      void *arg)
{
	struct pmkv_piece piece;
	int rc = 0;

	for (size_t at = 0; at < len && !rc; at += wire_piece_size(&piece)) {
		if (!wire_piece_unpack(page + at, len - at, &piece))
			return failure(&conn->err, -EPROTO, "%s sent a malformed page of pieces",
				       conn->uri);
		rc = visit(&piece, arg);
	}
	return rc;
}

/* @page is a copy, so that the visitor may use the connection. */
static int pages_visit(struct pmkv_pool *pool, uint8_t *page, pmkv_piece_fn *visit, void *arg)
{
	struct wire_request request = { .opcode = WIRE_SNAPSHOT, .arg = WIRE_SNAPSHOT_NEXT };
	struct waiter waiter;
	int rc;

	do {
		waiter = (struct waiter){ .data = page, .data_max = WIRE_MESSAGE_MAX };
		rc = pool_check(pool) ?: conn_ask(pool->conn, pool, &request, NULL, NULL, &waiter);
		rc = rc ?: page_visit(pool->conn, page, waiter.reply.data_len, visit, arg);
	} while (!rc && waiter.reply.flags & WIRE_MORE);

	if (waiter.reply.flags & WIRE_MORE && pool->conn && pool->epoch == pool->conn->epoch) {
		request.arg = WIRE_SNAPSHOT_END;
		conn_ask(pool->conn, pool, &request, NULL, NULL, &(struct waiter){ 0 });
	}
	return rc;
}

int pmkv_snapshot(struct pmkv_pool *pool, const struct pmkv_query *query, pmkv_piece_fn *visit,
		  void *arg)
{
	static const struct pmkv_query everything = { .size = sizeof(everything) };
	struct wire_request begin = { .opcode = WIRE_SNAPSHOT, .arg = WIRE_SNAPSHOT_BEGIN };
	struct waiter waiter = { 0 };
	uint8_t *page;
	int rc;

	query = query ?: &everything;
	rc = pool_check(pool) ?: query_check(query, visit, &pool->conn->err);
	if (rc)
		return rc;
	page = malloc(WIRE_MESSAGE_MAX);
	if (!page)
		return failure(&pool->conn->err, -ENOMEM, "out of memory");
	begin.key_len = (uint32_t)query->pattern_len;
	begin.data_len = sizeof(query->since_ns);
	begin.expected = query->match;
	rc = conn_ask(pool->conn, pool, &begin, query->pattern, &query->since_ns, &waiter)
		     ?: pages_visit(pool, page, visit, arg);
	free(page);
	return rc;
}

static int piece_check(const struct pmkv_piece *piece, struct error *err)
{
	int rc = sized_check(piece, sizeof(*piece), "pmkv_piece", err);

	if (rc)
		return rc;
	if ((piece->key_len && !piece->key) || (piece->len && !piece->data))
		return failure(err, -EINVAL, "a piece's key or data is NULL");
	if (piece->flags & ~WIRE_PIECE_FLAGS)
		return failure(err, -EINVAL,
			       "a piece has flags %#x; leave out those that are lost or doubtful",
			       piece->flags & ~WIRE_PIECE_FLAGS);
	if (piece->key_len > PMKV_KEY_MAX || piece->len > PMKV_PIECE_MAX ||
	    MAX(piece->total, piece->offset) > PMKV_VALUE_MAX)
		return failure(err, -E2BIG,
			       "a piece has at most %u bytes, its key %u, and its whole value %u",
			       PMKV_PIECE_MAX, PMKV_KEY_MAX, PMKV_VALUE_MAX);
	return 0;
}

/* The caller's structs may be longer than ours. */
static const struct pmkv_piece *piece_at(const struct pmkv_piece *pieces, size_t i)
{
	return i ? (const void *)((const char *)pieces + i * pieces->size) : pieces;
}

static void piece_queue(struct pmkv_pool *pool, const struct pmkv_piece *piece,
			struct waiter *waiter)
{
	struct call *call = call_new(pool->conn, pool, waiter);

	call->request = (struct wire_request){
		.opcode = WIRE_RESTORE,
		.flags = (uint16_t)piece->flags,
		.handle = pool->handle,
		.key_len = (uint32_t)piece->key_len,
		.data_len = (uint32_t)piece->len,
		.expected = piece->id,
		.arg32 = (uint32_t)piece->total,
		.offset = (uint32_t)piece->offset,
	};
	call->key = piece->key;
	call->data = piece->data;
}

int pmkv_restore(struct pmkv_pool *pool, const struct pmkv_piece *pieces, size_t count)
{
	struct waiter waiter = { 0 };
	struct pmkv_conn *conn;
	int rc = pool_check(pool);
	size_t next = 0;

	for (size_t i = 0; i < count && !rc; i++)
		rc = piece_check(piece_at(pieces, i), &pool->conn->err);
	if (rc)
		return rc;

	conn = pool->conn;
	while (next < count && conn->ep && !waiter.rc) {
		if (conn->call_count < CALLS_MAX)
			piece_queue(pool, piece_at(pieces, next++), &waiter);
		else
			conn_wait(conn, 0);
	}
	while (waiter.calls)
		conn_wait(conn, 0);
	conn_arm(conn);
	return waiter.rc ?: next < count ? -ECONNRESET : 0;
}
