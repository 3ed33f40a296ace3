// SPDX-License-Identifier: BSD-3-Clause
/* The short forms, each of which runs one operation. */
#include <stdlib.h>

#include "client/internal.h"

int run_one(struct pmkv_pool *pool, struct pmkv_op *op, bool has_results)
{
	int rc = pool_check(pool);

	if (rc)
		return rc;
	if (!has_results)
		return failure(&pool->conn->err, -EINVAL, "the place for the result is NULL");
	if (pool->conn->shard && op->opcode != PMKV_OP_GET)
		map_prefetch(pool, op->key, op->key_len);
	op->size = sizeof(*op);
	op->pool = pool;
	if (op->opcode == PMKV_OP_GET && map_get(op)) {
		if (op->result)
			op_explain(&pool->conn->err, op, op->result);
		return op->result;
	}
	return pmkv_run(pool->conn, op, 1, 0);
}

int pmkv_put(struct pmkv_pool *pool, const void *key, size_t key_len, const void *value,
	     size_t value_len, unsigned flags)
{
	struct pmkv_op op = {
		.opcode = PMKV_OP_PUT,
		.flags = flags,
		.key = key,
		.key_len = key_len,
		.value = value,
		.value_len = value_len,
	};

	if (flags & ~PMKV_EXCL)
		return pool_check(pool)
			       ?: failure(&pool->conn->err, -EINVAL,
					  "flags %#x are not valid for pmkv_put(); only PMKV_EXCL is",
					  flags & ~PMKV_EXCL);
	return run_one(pool, &op, true);
}

int pmkv_get(struct pmkv_pool *pool, const void *key, size_t key_len, void **value,
	     size_t *value_len)
{
	struct pmkv_op op = { .opcode = PMKV_OP_GET, .key = key, .key_len = key_len };
	int rc = run_one(pool, &op, value && value_len);

	if (!rc) {
		*value = op.buf;
		*value_len = op.value_len;
	}
	return rc;
}

int pmkv_get_into(struct pmkv_pool *pool, const void *key, size_t key_len, void *buf,
		  size_t buf_len, size_t *value_len)
{
	char none; /* with a NULL buffer the operation would allocate one */
	struct pmkv_op op = {
		.opcode = PMKV_OP_GET,
		.key = key,
		.key_len = key_len,
		.buf = buf ?: &none,
		.buf_len = buf_len,
	};
	int rc = run_one(pool, &op, value_len && (buf || !buf_len));

	if (value_len && (!rc || rc == -ERANGE))
		*value_len = op.value_len;
	return rc;
}

int pmkv_erase(struct pmkv_pool *pool, const void *key, size_t key_len)
{
	struct pmkv_op op = { .opcode = PMKV_OP_ERASE, .key = key, .key_len = key_len };

	return run_one(pool, &op, true);
}

void pmkv_free(void *value)
{
	free(value);
}
