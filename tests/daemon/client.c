// SPDX-License-Identifier: BSD-3-Clause
/*
 * client URI put|get|idle VALUE
 *
 * Stores VALUE under a fixed key, or checks that it is there. "idle" checks,
 * says so, stays connected until its standard input ends, and checks again.
 */
#include <pmkv/pmkv.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define KEY	   "key"
#define POOL	   "pool"
#define POOL_BYTES (32 << 20)

static bool finds(struct pmkv_pool *pool, const char *value)
{
	char found[64];
	size_t len;

	return !pmkv_get_into(pool, KEY, strlen(KEY), found, sizeof(found), &len) &&
	       len == strlen(value) && !memcmp(found, value, len);
}

static bool act(struct pmkv_conn *conn, const char *action, const char *value)
{
	struct pmkv_pool *pool;

	if (!strcmp(action, "put"))
		return !pmkv_pool_create(conn, POOL, POOL_BYTES, 0, NULL, &pool) &&
		       !pmkv_put(pool, KEY, strlen(KEY), value, strlen(value), 0) &&
		       !pmkv_pool_close(pool);

	if (pmkv_pool_open(conn, POOL, 0, &pool))
		return false;
	bool ok = finds(pool, value);

	if (ok && !strcmp(action, "idle")) {
		puts("idle");
		fflush(stdout);
		while (getchar() != EOF)
			;
		ok = finds(pool, value);
	}
	pmkv_pool_close(pool);
	return ok;
}

int main(int argc, char **argv)
{
	struct pmkv_conn *conn = NULL;
	bool ok = argc == 4 && !pmkv_connect(argv[1], NULL, &conn) && act(conn, argv[2], argv[3]);

	if (!ok)
		fprintf(stderr, "client: %s\n", pmkv_errmsg(conn));
	if (conn)
		pmkv_disconnect(conn);
	return !ok;
}
