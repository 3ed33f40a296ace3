// SPDX-License-Identifier: BSD-3-Clause
#include "converse.h"

#include <pmkv/snapshot.h>
#include <stdio.h>
#include <string.h>

#include "base/base.h"
#include "base/hash.h"
#include "fuzz.h"

#define LARGE_BYTES 150000U
#define OPS_MAX	    8U
#define OP(opcode_, key_, ...)                                                           \
	{                                                                                \
		.opcode = PMKV_OP_##opcode_, .key = (key_), .key_len = sizeof(key_) - 1, \
		__VA_ARGS__                                                              \
	}
#define RUN(flags, ...)                                                                         \
	run((struct pmkv_op[]){ __VA_ARGS__ }, ARRAY_SIZE(((struct pmkv_op[]){ __VA_ARGS__ })), \
	    flags)

static struct pmkv_conn *conn;
static struct pmkv_pool *pool;
static uint8_t bufs[OPS_MAX][LARGE_BYTES];

static int run(struct pmkv_op *ops, size_t count, unsigned flags)
{
	for (struct pmkv_op *op = ops; op < ops + count; op++) {
		op->size = sizeof(*op);
		op->pool = pool;
		op->value = op->value ?: op->value_len ? noise(0) : NULL;
		op->buf = op->buf_len ? bufs[op - ops] : NULL;
	}
	return pmkv_run(conn, ops, count, flags);
}

static int small_values(void)
{
	return RUN(0, OP(PUT, "a", .value_len = 8, .flags = PMKV_EXCL),
		   OP(PUT, "b", .value_len = 5000), OP(GET, "a", .buf_len = 8), OP(STAT, "b"),
		   OP(WRITE, "b", .value_len = 9, .offset = 3),
		   OP(READ, "b", .buf_len = 20, .offset = 1), OP(ERASE, "a"));
}

static int large_values(void)
{
	return RUN(0, OP(PUT, "a", .value_len = LARGE_BYTES), OP(STAT, "a"))
		       ?: RUN(0, OP(GET, "a", .buf_len = LARGE_BYTES),
			      OP(READ, "a", .buf_len = 70000, .offset = 9),
			      OP(WRITE, "a", .value_len = 70000, .offset = 5));
}

static int atomic_batch(void)
{
	return RUN(PMKV_ATOMIC, OP(PUT, "a", .value_len = 70000),
		   OP(PUT, "a key too long for its bucket to hold", .value_len = 40), OP(PUT, "b"),
		   OP(SWAP, "a", .value = "b", .value_len = 1), OP(ERASE, "a"));
}

/* So that ASan sees all that a visitor is given. */
static int look_at(const void *bytes, size_t len)
{
	static volatile uint64_t sum;

	sum += hash64(bytes, len, 0);
	return 0;
}

static int visit_key(const struct pmkv_entry *entry, void *arg)
{
	return look_at(entry->key, entry->key_len);
}

static int searches(void)
{
	struct pmkv_query regex = { sizeof(regex), PMKV_MATCH_REGEX, "^(a|b)+", 7 };
	struct pmkv_query prefix = { sizeof(prefix), PMKV_MATCH_PREFIX, "a", 1, "a", 1 };

	return RUN(0, OP(PUT, "ab"), OP(PUT, "ac"))
		       ?: pmkv_iterate(pool, &regex, visit_key, NULL)
		       ?: pmkv_find(pool, &prefix, visit_key, NULL)
		       ?: pmkv_pool_configure(pool, PMKV_SET_ORDERED, 0);
}

static int visit_pool(const char *name, uint64_t size, void *arg)
{
	return look_at(name, strlen(name));
}

static int administration(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	struct pmkv_stats stats = { .size = sizeof(stats) };
	struct pmkv_pool *again = NULL;
	int rc = pmkv_pool_grow(pool, 2 * MIB) ?: pmkv_pool_info(pool, &info) ?: pmkv_stats(conn, &stats)
		?: pmkv_pool_list(conn, visit_pool, NULL) ?: pmkv_pool_open(conn, "p", PMKV_RDONLY, &again);

	pmkv_pool_close(again);
	return rc;
}

/* The store has no plugin. */
static int invocation(void)
{
	int rc = RUN(0, OP(INVOKE_PUT, "a", .value_len = 9, .request = "r", .request_len = 1,
			   .buf_len = 64));

	return rc == -EOPNOTSUPP ? 0 : rc;
}

static int put_back(const struct pmkv_piece *piece, void *arg)
{
	return look_at(piece->key, piece->key_len) ?: look_at(piece->data, piece->len) ?: pmkv_restore(pool, piece, 1);
}

static int copies(void)
{
	return RUN(0, OP(PUT, "a", .value_len = 70000), OP(PUT, "b", .value_len = 9))
		       ?: pmkv_snapshot(pool, NULL, put_back, NULL);
}

static int metrics(void)
{
	char *text = NULL;
	int rc = RUN(0, OP(PUT, "a"), OP(STAT, "a")) ?: pmkv_metrics(conn, &text);

	/* A pool's name can neither end its line nor reach a terminal raw. */
	for (const char *line = text, *end; line && (end = strchr(line, '\n')); line = end + 1)
		require(is_message(line, end - line) &&
			(*line == '#' || !strncmp(line, "pmkv_", 5)));
	pmkv_free(text);
	return rc;
}

static int join(void)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .flags = PMKV_NO_MAP };
	char uri[PATH_MAX];

	snprintf(uri, sizeof(uri), "file:%s", scratch("store"));
	conn = NULL;
	pool = NULL;
	return pmkv_connect(uri, &opts, &conn);
}

int converse_tidy(void)
{
	int rc = join() ?: pmkv_pool_delete(conn, "p");

	pmkv_disconnect(conn);
	return rc == -ENOENT ? 0 : rc;
}

int converse(unsigned topic)
{
	static int (*const topics[TOPICS])(void) = { small_values, large_values,   atomic_batch,
						     searches,	   administration, invocation,
						     copies,	   metrics };
	int rc = join() ?: pmkv_pool_create(conn, "p", MIB, 0, NULL, &pool) ?: topics[topic]();

	if (rc)
		fprintf(stderr, "%s\n", pmkv_errmsg(conn));
	pmkv_pool_close(pool);
	rc = rc ?: pmkv_pool_delete(conn, "p");
	pmkv_disconnect(conn);
	return rc;
}
