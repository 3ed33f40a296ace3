// SPDX-License-Identifier: BSD-3-Clause
/*
 * Stores a value and fetches it.
 *
 *   cc hello.c $(pkg-config --cflags --libs pmkv) && ./a.out file:store
 */
#include <err.h>
#include <pmkv/pmkv.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	void *value;
	size_t len;

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], NULL, &conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(conn, "hello", 1 << 20, 0, NULL, &pool) ||
	    pmkv_put(pool, "greeting", 8, "hello, world", 12, 0) ||
	    pmkv_get(pool, "greeting", 8, &value, &len))
		errx(1, "%s", pmkv_errmsg(conn));
	puts(value);

	pmkv_free(value);
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return 0;
}
