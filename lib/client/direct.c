// SPDX-License-Identifier: BSD-3-Clause
/* One-sided transfers of large values, a piece at a time. */
#include <stdlib.h>

#include "client/internal.h"

/* Small enough to verify while it is in the cache, and to show that a slow link lives. */
#define PIECE_BYTES (16 * BLOCK_BYTES)

static void post_piece(struct pmkv_conn *conn, struct call *call)
{
	const struct pmkv_op *op = call->op;
	bool write = call->state == CALL_WRITING;
	const uint8_t *value = write ? op->value : call->buf ?: op->buf;

	call->wr = (struct pv_wr){
		.opcode = write ? PV_WRITE : PV_READ,
		.addr = (void *)(value + call->moved),
		.len = (uint32_t)MIN(op->value_len - call->moved, PIECE_BYTES),
		.remote_key = call->grant.remote_key,
		.remote_addr = call->grant.remote_addr + call->moved,
	};
	pv_post(conn->ep, &call->wr);
}

void direct_write(struct pmkv_conn *conn, struct call *call)
{
	call->state = CALL_WRITING;
	call->moved = 0;
	post_piece(conn, call);
}

void direct_read(struct pmkv_conn *conn, struct call *call, const void *sums)
{
	size_t sums_bytes = block_count(call->op->value_len) * sizeof(*call->sums);

	call->sums = malloc(sums_bytes);
	if (!call->sums) {
		call_explain(conn, call, -ENOMEM, NULL, 0);
		call_release(conn, call, -ENOMEM);
		return;
	}
	memcpy(call->sums, sums, sums_bytes);
	call->state = CALL_READING;
	call->moved = 0;
	post_piece(conn, call);
}

/* The shard never reads a value that it sends this way, so the checksums are checked here. */
static bool piece_sound(struct pmkv_conn *conn, const struct call *call)
{
	const struct pv_wr *wr = &call->wr;
	size_t bad = blocks_verify(wr->addr, wr->len, call->sums + call->moved / BLOCK_BYTES);
	struct error err;

	if (bad == wr->len)
		return true;
	error_set(&err,
		  "pool \"%s\" is damaged: the value fails its checksum from byte %zu on; "
		  "put it again, or restore it from a dump",
		  call->pool->name, call->moved + bad);
	call_explain(conn, call, -EUCLEAN, err.text, strlen(err.text));
	return false;
}

void direct_completed(struct pmkv_conn *conn, struct pv_wr *wr)
{
	struct call *call = container_of(wr, struct call, wr);

	if (wr->opcode == PV_READ && !piece_sound(conn, call)) {
		call_release(conn, call, -EUCLEAN);
		return;
	}
	call->moved += wr->len;
	if (call->moved < call->op->value_len)
		post_piece(conn, call);
	else if (wr->opcode == PV_READ)
		call_release(conn, call, 0);
	else
		call->state = CALL_READY;
}
