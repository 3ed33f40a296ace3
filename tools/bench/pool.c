// SPDX-License-Identifier: BSD-3-Clause
/* The benchmark's own pool. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "workload.h"

#define BASE_BYTES	   (UINT64_C(16) << 20)
#define INDEX_BYTES_A_KEY  192 /* a 64-byte bucket, in segments that have just split */
#define BUCKET_HOLDS_BYTES 32  /* a longer key and value take heap space too */

static uint64_t pool_bytes(const struct options *options)
{
	uint64_t pair = options->key_size + options->value_size;
	/* Half as much again covers size classes. An overwrite holds both values for a while. */
	uint64_t heap = pair > BUCKET_HOLDS_BYTES ? pair + pair / 2 : 0;

	return BASE_BYTES + options->keys * INDEX_BYTES_A_KEY +
	       (options->keys + options->depth) * heap;
}

int bench_pool_create(struct bench_pool *pool, struct pmkv_conn *conn,
		      const struct options *options)
{
	uint64_t size = pool_bytes(options);

	pool->conn = conn;
	snprintf(pool->name, sizeof(pool->name), "pmkv-bench-%08" PRIx32, arc4random());

	/* No expected_count: the index's growth is part of what a put costs. */
	if (pmkv_pool_create(conn, pool->name, size, PMKV_EXCL, NULL, &pool->handle))
		return complain("cannot create a pool of %" PRIu64 " MiB for %zu keys: %s",
				size >> 20, options->keys, pmkv_errmsg(conn));
	return 0;
}

int bench_pool_delete(struct bench_pool *pool)
{
	/* Closing fails after a lost connection, which the deletion then makes again. */
	pmkv_pool_close(pool->handle);
	if (pmkv_pool_delete(pool->conn, pool->name))
		return complain("%s; remove the pool with: pmkvadm pool delete %s",
				pmkv_errmsg(pool->conn), pool->name);
	return 0;
}
