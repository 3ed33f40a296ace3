// SPDX-License-Identifier: BSD-3-Clause
/* Lists keys in order, by prefix and by pattern. */
#include <err.h>
#include <pmkv/pmkv.h>
#include <stdio.h>
#include <string.h>

static int print_key(const struct pmkv_entry *entry, void *arg)
{
	printf(" %.*s", (int)entry->key_len, (const char *)entry->key);
	return 0;
}

static int search(struct pmkv_pool *pool, enum pmkv_match match, const char *pattern)
{
	struct pmkv_query query = {
		.size = sizeof(query),
		.match = match,
		.pattern = pattern,
		.pattern_len = strlen(pattern),
	};
	int rc;

	printf("%s finds", pattern);
	rc = pmkv_find(pool, &query, print_key, NULL);
	putchar('\n');
	return rc;
}

int main(int argc, char **argv)
{
	static const char *const keys[] = { "src/main.c", "doc/intro", "src/list.h", "test/all.c" };
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], NULL, &conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(conn, "find", 1 << 20, 0, NULL, &pool))
		errx(1, "%s", pmkv_errmsg(conn));
	for (size_t i = 0; i < sizeof(keys) / sizeof(*keys); i++)
		if (pmkv_put(pool, keys[i], strlen(keys[i]), "", 0, 0))
			errx(1, "%s", pmkv_errmsg(conn));

	if (search(pool, PMKV_MATCH_PREFIX, "src/") || search(pool, PMKV_MATCH_REGEX, "\\.c$"))
		errx(1, "%s", pmkv_errmsg(conn));

	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return 0;
}
