// SPDX-License-Identifier: BSD-3-Clause
/*
 * Overwrites some blocks of a volume, finds where the old ones lie, and restores them.
 * A daemon needs "--plugin cdp".
 *
 *   cc rewind.c $(pkg-config --cflags --libs pmkv-cdp) && ./a.out file:store
 */
#include <err.h>
#include <inttypes.h>
#include <pmkv/cdp.h>
#include <stdio.h>
#include <string.h>

static int print_run(uint64_t block, uint64_t count, uint64_t address, void *when)
{
	printf("%s: %" PRIu64 " blocks from %" PRIu64 " lie at %" PRIu64 "\n", (char *)when, count,
	       block, address);
	return 0;
}

int main(int argc, char **argv)
{
	const char *const names[] = { "cdp", NULL };
	struct pmkv_plugin_opts plugins = { .size = sizeof(plugins), .names = names };
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .plugins = &plugins };
	struct pmkv_cdp index = { .size = sizeof(index), .key = "home", .key_len = 4 };
	struct pmkv_cdp_policy policy = { .size = sizeof(policy), .keep_quanta = 2 };
	struct pmkv_cdp_write good = { sizeof(good), .block = 0, .count = 8, .address = 100 };
	struct pmkv_cdp_write junk = { sizeof(junk), .block = 4, .count = 4, .address = 200 };
	uint64_t good_ns;

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], strncmp(argv[1], "file:", 5) ? NULL : &opts, &index.conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(index.conn, "rewind", 32 << 20, 0, NULL, &index.pool) ||
	    pmkv_cdp_configure(&index, &policy, PMKV_CREATE) ||
	    pmkv_cdp_update(&index, &good, 1, &good_ns) ||
	    pmkv_cdp_update(&index, &junk, 1, NULL) ||
	    pmkv_cdp_query(&index, PMKV_CDP_LATEST, 4, 4, print_run, "now") ||
	    pmkv_cdp_query(&index, good_ns, 4, 4, print_run, "before") ||
	    pmkv_cdp_restore(&index, good_ns, NULL) ||
	    pmkv_cdp_query(&index, PMKV_CDP_LATEST, 0, PMKV_CDP_END, print_run, "restored"))
		errx(1, "%s", pmkv_errmsg(index.conn));

	pmkv_pool_close(index.pool);
	pmkv_disconnect(index.conn);
	return 0;
}
