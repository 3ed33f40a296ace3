// SPDX-License-Identifier: BSD-3-Clause
/*
 * Makes history that ages out of the pool "hot", and waits until the tier has it.
 *
 *   age-out URI DIRECTORY PARAMETER...
 */
#include <err.h>
#include <pmkv/cdp.h>

int main(int argc, char **argv)
{
	struct pmkv_plugin_opts plugins = { sizeof(plugins), PMKV_PLUGINS_NETWORK,
					    .names = (const char *[]){ "cdp", NULL },
					    .params = (const char **)argv + 3,
					    .directory = argv[2] };
	struct pmkv_connect_opts opts = { sizeof(opts), .plugins = &plugins };
	struct pmkv_cdp index = { .size = sizeof(index), .key = "v", .key_len = 1 };
	struct pmkv_cdp_policy policy = { sizeof(policy), PMKV_CDP_ARCHIVE, .keep_quanta = 1,
					  .quantum_records = 4 };
	int rc;

	if (pmkv_connect(argv[1], &opts, &index.conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	rc = pmkv_pool_create(index.conn, "hot", 4 << 20, 0, NULL, &index.pool)
		     ?: pmkv_cdp_configure(&index, &policy, PMKV_CREATE);
	for (uint64_t i = 0; !rc && i < 16; i++) {
		struct pmkv_cdp_write write = { sizeof(write), .count = 1, .address = i };

		rc = pmkv_cdp_update(&index, &write, 1, NULL);
	}
	rc = rc ?: pmkv_cdp_settle(&index);
	if (rc)
		warnx("%s", pmkv_errmsg(index.conn));
	pmkv_pool_close(index.pool);
	pmkv_disconnect(index.conn);
	return !!rc;
}
