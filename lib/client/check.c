// SPDX-License-Identifier: BSD-3-Clause
/* Checking the caller's operations, before any of them is started. */
#include "client/internal.h"

static int range_check(struct pmkv_conn *conn, const struct pmkv_op *op)
{
	size_t len = op->opcode == PMKV_OP_READ ? op->buf_len : op->value_len;

	if (op->opcode != PMKV_OP_READ && op->opcode != PMKV_OP_WRITE)
		return failure(&conn->err, -EINVAL,
			       "only PMKV_OP_READ and PMKV_OP_WRITE take an offset");
	if (op->offset > PMKV_VALUE_MAX || len > PMKV_VALUE_MAX - op->offset)
		return failure(&conn->err, -E2BIG,
			       "the range passes %u bytes, the limit of a value", PMKV_VALUE_MAX);
	return 0;
}

/* The CPU must never be left to touch a part of it. */
static int foreign_check(struct pmkv_conn *conn, const struct pmkv_op *op)
{
	const struct memory *memory = op_memory(conn, op);
	bool stores = wire_op_stores(op->opcode);

	if (memory && memory->range.foreign &&
	    !memory_holds(memory, stores ? op->value : op->buf,
			  stores ? op->value_len : op->buf_len))
		return failure(&conn->err, -EINVAL,
			       "the bytes lie partly outside their imported memory");
	return 0;
}

static int plain_check(struct pmkv_conn *conn, const struct pmkv_op *op, bool atomic)
{
	int rc = wire_check_op(op->opcode, op->flags, atomic, op->key_len, op->value_len,
			       &conn->err);

	if (!rc && unlikely(op->offset || op->opcode == PMKV_OP_READ))
		rc = range_check(conn, op);
	if (!rc && unlikely(conn->memory_end))
		rc = foreign_check(conn, op);
	if (!rc && unlikely(!op->key || (has_value(op) && op->value_len && !op->value)))
		return failure(&conn->err, -EINVAL, "the key or the value is NULL");
	return rc;
}

static int op_check(struct pmkv_conn *conn, const struct pmkv_op *op, bool atomic)
{
	int rc = 0;

	if (unlikely(!op || op->size != sizeof(*op)))
		rc = sized_check(op, sizeof(*op), "pmkv_op", &conn->err);
	if (rc || !op)
		return rc;
	rc = wire_op_invokes(op->opcode) ? invoke_check(conn, op, atomic)
					 : plain_check(conn, op, atomic);
	if (rc)
		return rc;
	if (unlikely(op->pool && !op->pool->conn))
		return failure(&conn->err, -ESTALE,
			       "the pool's connection has ended; open it again");
	if (unlikely(!op->pool || op->pool->conn != conn))
		return failure(&conn->err, -EINVAL,
			       "the operation's pool is not open on this connection");
	return pool_check(op->pool);
}

/* On failure, *@failed is the operation at fault. */
int list_check(struct pmkv_conn *conn, const struct op_list *list, size_t *failed)
{
	size_t keys = 0;

	for (*failed = 0; *failed < list->count; ++*failed) {
		const struct pmkv_op *op = op_at(list, *failed);
		int rc = op_check(conn, op, list->atomic);

		if (rc)
			return rc;
		if (list->stride && op->size != list->stride)
			return failure(&conn->err, -EINVAL,
				       "the operations of an array must have one size");
		if (!list->atomic)
			continue;
		keys += key_bytes(op);
		if (op->pool != op_at(list, 0)->pool)
			return failure(&conn->err, -EINVAL,
				       "an atomic batch must use one pool handle");
		if (*failed == PMKV_ATOMIC_OPS_MAX || keys > PMKV_ATOMIC_KEYS_MAX)
			return failure(
				&conn->err, -E2BIG,
				"an atomic batch holds at most %u operations and %u bytes of keys",
				PMKV_ATOMIC_OPS_MAX, PMKV_ATOMIC_KEYS_MAX);
	}
	return 0;
}

int flags_check(struct pmkv_conn *conn, const void *ops, size_t count, unsigned flags)
{
	if (flags & ~PMKV_ATOMIC)
		return failure(&conn->err, -EINVAL,
			       "flags %#x are not valid for a batch; only PMKV_ATOMIC is",
			       flags & ~PMKV_ATOMIC);
	if (count && !ops)
		return failure(&conn->err, -EINVAL, "the operations are NULL");
	return 0;
}
