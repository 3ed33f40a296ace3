// SPDX-License-Identifier: BSD-3-Clause
/*
 * Writes the same blocks at two addresses, and shows that they are stored once.
 * A daemon needs "--plugin dedup".
 *
 *   cc twice.c $(pkg-config --cflags --libs pmkv-dedup) && ./a.out file:store
 */
#include <err.h>
#include <inttypes.h>
#include <pmkv/dedup.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	static const char blocks[3][PMKV_DEDUP_BLOCK] = { "one", "two", "three" };
	const char *const names[] = { "dedup", NULL };
	struct pmkv_plugin_opts plugins = { .size = sizeof(plugins), .names = names };
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .plugins = &plugins };
	struct pmkv_dedup store = { .size = sizeof(store), .key = "blocks", .key_len = 6 };
	struct pmkv_dedup_info info = { .size = sizeof(info) };

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], strncmp(argv[1], "file:", 5) ? NULL : &opts, &store.conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(store.conn, "twice", 4 << 20, 0, NULL, &store.pool) ||
	    pmkv_dedup_write(&store, 0, 3, blocks) || pmkv_dedup_write(&store, 1000, 3, blocks) ||
	    pmkv_dedup_info(&store, &info))
		errx(1, "%s", pmkv_errmsg(store.conn));
	printf("%" PRIu64 " addresses share %" PRIu64 " blocks\n", info.mapped, info.stored);

	pmkv_pool_close(store.pool);
	pmkv_disconnect(store.conn);
	return 0;
}
