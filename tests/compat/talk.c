// SPDX-License-Identifier: BSD-3-Clause
/* The client whose conversation is recorded. It makes each kind of request at $PMKV_URI. */
#include <errno.h>
#include <pmkv/cdp.h>
#include <pmkv/dedup.h>
#include <pmkv/snapshot.h>
#include <pmkv/versioning.h>

#include "compat.h"

#define LARGE 70000U /* too long for a message */

/* Of a key of one byte. */
#define OP(code, name, ...)                                                                   \
	((struct pmkv_op){ sizeof(struct pmkv_op), PMKV_OP_##code, .pool = pool, .key = name, \
			   .key_len = 1, __VA_ARGS__ })

static struct pmkv_pool *pool;
static uint8_t buf[LARGE];

static int run(struct pmkv_op op)
{
	return pmkv_run(conn, &op, 1, 0);
}

static void use_keys(void)
{
	struct pmkv_op batch[] = { OP(PUT, "a", .value = "one", .value_len = 3),
				   OP(PUT, "b", .value = "second", .value_len = 6), OP(STAT, "a") };

	MUST(pmkv_run(conn, batch, 3, PMKV_ATOMIC));
	MUST(run(OP(GET, "a", .buf = buf, .buf_len = 8)));
	GIVES(-ERANGE, run(OP(GET, "b", .buf = buf, .buf_len = 2)));
	GIVES(-ENOENT, run(OP(STAT, "c")));
	batch[1].flags = PMKV_EXCL;
	GIVES(-EEXIST, pmkv_run(conn, batch, 3, PMKV_ATOMIC));
	MUST(pmkv_run(conn, &batch[2], 1, 0));
	batch[0].flags = PMKV_IF_VERSION;
	batch[0].expected = batch[2].version;
	MUST(run(batch[0]));
	GIVES(-ECANCELED, run(batch[0]));
	MUST(run(OP(SWAP, "a", .value = "b", .value_len = 1)));
	MUST(run(OP(WRITE, "a", .value = "CON", .value_len = 3, .offset = 2)));
	MUST(run(OP(READ, "a", .buf = buf, .buf_len = 4, .offset = 1)));
	MUST(run(OP(PUT, "l", .value = pattern(1), .value_len = LARGE)));
	MUST(run(OP(GET, "l", .buf = buf, .buf_len = LARGE)));
	MUST(run(OP(ERASE, "b")));
}

static int skip_entry(const struct pmkv_entry *entry, void *arg)
{
	return 0;
}

static int skip_pool(const char *name, uint64_t size, void *arg)
{
	return 0;
}

static int skip_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	return 0;
}

static int restore(const struct pmkv_piece *piece, void *arg)
{
	return pmkv_restore(pool, piece, 1);
}

/* A pool's own order is random, so what follows it is given one key to find. */
static void search(void)
{
	struct pmkv_query query = { sizeof(query), PMKV_MATCH_REGEX, .pattern = "^[a-k]",
				    .pattern_len = 6 };

	MUST(pmkv_pool_configure(pool, PMKV_SET_ORDERED, 1));
	MUST(pmkv_find(pool, NULL, skip_entry, NULL));
	MUST(pmkv_iterate(pool, &query, skip_entry, NULL));
	query.match = PMKV_MATCH_EXACT;
	query.pattern = "a";
	query.pattern_len = 1;
	MUST(pmkv_snapshot(pool, &query, restore, NULL));
}

static void use_plugins(void)
{
	struct pmkv_cdp index = { sizeof(index), 0, conn, pool, "i", 1, .now_ns = 10 };
	struct pmkv_cdp_policy policy = { sizeof(policy), .quantum_records = 4 };
	struct pmkv_cdp_write write = { sizeof(write), .block = 3, .count = 2, .address = 7 };
	struct pmkv_dedup store = { sizeof(store), 0, conn, pool, "d", 1, .writer = 1 };
	struct pmkv_versioning history = { sizeof(history), 0, conn, pool, "v", 1 };
	struct pmkv_versioning_revision found = { .size = sizeof(found) };
	void *value;

	MUST(pmkv_versioning_put(&history, "first", 5, NULL));
	MUST(pmkv_versioning_get(&history, 0, &value, &found));
	pmkv_free(value);
	MUST(pmkv_cdp_configure(&index, &policy, PMKV_CREATE));
	index.now_ns = 20;
	MUST(pmkv_cdp_update(&index, &write, 1, NULL));
	MUST(pmkv_cdp_query(&index, 20, 0, PMKV_CDP_END, skip_run, NULL));
	index.now_ns = 30;
	MUST(pmkv_cdp_restore(&index, 10, NULL));
	MUST(pmkv_dedup_claim(&store));
	MUST(pmkv_dedup_write(&store, 5, 2, pattern(2)));
	MUST(pmkv_dedup_trim(&store, 6, 1));
	MUST(pmkv_dedup_read(&store, 5, 2, buf));
}

int main(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	struct pmkv_stats stats = { .size = sizeof(stats) };

	MUST(pmkv_connect(getenv("PMKV_URI"), NULL, &conn));
	GIVES(-ENOENT, pmkv_pool_open(conn, "talk", 0, &pool));
	MUST(pmkv_pool_create(conn, "talk", 2 << 20, PMKV_EXCL, NULL, &pool));
	MUST(pmkv_pool_grow(pool, 4 << 20));
	use_keys();
	MUST(pmkv_pool_info(pool, &info));
	MUST(pmkv_stats(conn, &stats));
	search();
	use_plugins();
	MUST(pmkv_pool_list(conn, skip_pool, NULL));
	MUST(pmkv_pool_close(pool));
	MUST(pmkv_pool_open(conn, "talk", PMKV_RDONLY, &pool));
	GIVES(-EBUSY, pmkv_pool_delete(conn, "talk"));
	MUST(pmkv_pool_close(pool));
	pmkv_disconnect(conn);
	return 0;
}
