// SPDX-License-Identifier: BSD-3-Clause
/* One-sided transfers of large values, a piece at a time. */
#include <stdlib.h>

#include "client/internal.h"

/* Small enough to verify while it is in the cache, and to show that a slow link lives. */
#define PIECE_BYTES	   (16 * BLOCK_BYTES)
#define MAPPED_PIECE_BYTES (4 * BLOCK_BYTES)

/* Where the transfer begins, within its first block. */
static uint32_t lead_of(const struct call *call)
{
	return call->op->opcode == PMKV_OP_READ ? call->op->offset % BLOCK_BYTES : 0;
}

/* Pieces end where the value's blocks do. */
static uint32_t piece_len(const struct call *call, uint32_t at, uint32_t max)
{
	return MIN(call->len - at, max - (lead_of(call) + at) % BLOCK_BYTES);
}

static uint8_t *local_bytes(const struct call *call)
{
	return call->state == CALL_WRITING ? (uint8_t *)call->op->value : call->buf ?: call->op->buf;
}

static void post_piece(struct pmkv_conn *conn, struct call *call)
{
	call->wr = (struct pv_wr){
		.opcode = call->state == CALL_WRITING ? PV_WRITE : PV_READ,
		.addr = local_bytes(call) + call->moved,
		.len = piece_len(call, call->moved, PIECE_BYTES),
		.remote_key = call->grant.remote_key,
		.remote_addr = call->grant.remote_addr + call->moved,
	};
	pv_post(conn->ep, &call->wr);
}

void direct_write(struct pmkv_conn *conn, struct call *call)
{
	call->state = CALL_WRITING;
	call->len = (uint32_t)call->op->value_len;
	call->moved = 0;
	post_piece(conn, call);
}

static bool is_mapped(const struct call *call)
{
	const struct view *view = &call->pool->map.view;
	uint64_t end = view->chunks * CHUNK_BYTES;
	uint64_t offset = call->grant.pool_offset;

	return view->head && offset && offset <= end && call->len <= end - offset;
}

void direct_read(struct pmkv_conn *conn, struct call *call, const void *sums, size_t sums_bytes)
{
	if (sums_bytes) {
		call->sums = malloc(sums_bytes);
		if (!call->sums) {
			call_explain(conn, call, -ENOMEM, NULL, 0);
			call_release(conn, call, -ENOMEM);
			return;
		}
		memcpy(call->sums, sums, sums_bytes);
	}
	call->state = CALL_READING;
	call->moved = 0;
	if (is_mapped(call))
		STAILQ_INSERT_TAIL(&conn->copies, call, link);
	else
		post_piece(conn, call);
}

/*
 * The shard does not read what it sends this way, so the checksums are checked
 * here. With @from, each block is copied from there first.
 */
static void piece_check(struct pmkv_conn *conn, struct call *call, uint32_t at, uint32_t end,
			const uint8_t *from)
{
	uint8_t *to = local_bytes(call);
	struct error err;

	for (uint32_t len; at < end && !call->rc; at += len) {
		len = piece_len(call, at, BLOCK_BYTES);
		if (from)
			memcpy(to + at, from + at, len);
		if (!call->sums ||
		    block_sum(to + at, len) == call->sums[(lead_of(call) + at) / BLOCK_BYTES])
			continue;
		call->rc = failure(
			&err, -EUCLEAN,
			"pool \"%s\" is damaged: the value fails its checksum from byte %zu on; "
			"put it again, or restore it from a dump",
			call->pool->name,
			(size_t)(call->op->opcode == PMKV_OP_READ ? call->op->offset : 0) + at);
		call_explain(conn, call, call->rc, err.text, strlen(err.text));
	}
}

void direct_completed(struct pmkv_conn *conn, struct pv_wr *wr)
{
	struct call *call = container_of(wr, struct call, wr);
	uint32_t at = call->moved;
	bool more;

	call->moved += wr->len;
	more = call->moved < call->len && !call->rc;
	/* The next piece travels while this one is checked. */
	if (more)
		post_piece(conn, call);
	if (call->state == CALL_READING)
		piece_check(conn, call, at, call->moved, NULL);
	if (more)
		return;
	if (call->state == CALL_READING)
		call_release(conn, call, call->rc);
	else
		call->state = CALL_READY;
}

/* Copies a piece of the first value that is pinned in a mapped pool. */
void direct_copy(struct pmkv_conn *conn)
{
	struct call *call = STAILQ_FIRST(&conn->copies);
	uint32_t at = call->moved;

	call->moved += piece_len(call, at, MAPPED_PIECE_BYTES);
	piece_check(conn, call, at, call->moved,
		    call->pool->map.view.base + call->grant.pool_offset);
	if (call->moved < call->len && !call->rc)
		return;
	STAILQ_REMOVE_HEAD(&conn->copies, link);
	call_release(conn, call, call->rc);
}
