// SPDX-License-Identifier: BSD-3-Clause
/* Renames a key with an atomic batch: no reader, and no crash, finds both names or neither. */
#include <err.h>
#include <errno.h>
#include <pmkv/pmkv.h>
#include <stdio.h>
#include <string.h>

static struct pmkv_op make_op(struct pmkv_pool *pool, enum pmkv_opcode opcode, const char *key)
{
	return (struct pmkv_op){
		.size = sizeof(struct pmkv_op),
		.opcode = opcode,
		.pool = pool,
		.key = key,
		.key_len = strlen(key),
	};
}

/* Gives -EEXIST if the new name is taken, and -ECANCELED if the value changed meanwhile. */
static int rename_key(struct pmkv_conn *conn, struct pmkv_pool *pool, const char *from,
		      const char *to)
{
	struct pmkv_op get = make_op(pool, PMKV_OP_GET, from);
	struct pmkv_op batch[] = {
		make_op(pool, PMKV_OP_ERASE, from),
		make_op(pool, PMKV_OP_PUT, to),
	};
	int rc = pmkv_run(conn, &get, 1, 0);

	if (rc)
		return rc;
	batch[0].flags = PMKV_IF_VERSION;
	batch[0].expected = get.version;
	batch[1].flags = PMKV_EXCL;
	batch[1].value = get.buf;
	batch[1].value_len = get.value_len;

	rc = pmkv_run(conn, batch, 2, PMKV_ATOMIC);
	pmkv_free(get.buf);
	return rc;
}

int main(int argc, char **argv)
{
	static const char *const names[] = { "taken", "final" };
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], NULL, &conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(conn, "atomic", 1 << 20, PMKV_EXCL, NULL, &pool) ||
	    pmkv_put(pool, "draft", 5, "some text", 9, 0) || pmkv_put(pool, "taken", 5, "", 0, 0))
		errx(1, "%s", pmkv_errmsg(conn));

	/* The first batch fails at its put, so its erase does not happen either. */
	for (int i = 0; i < 2; i++) {
		int rc = rename_key(conn, pool, "draft", names[i]);

		if (rc && rc != -EEXIST)
			errx(1, "%s", pmkv_errmsg(conn));
		printf("draft to %s: %s\n", names[i], rc ? "refused" : "renamed");
	}

	if (pmkv_pool_close(pool) || pmkv_pool_delete(conn, "atomic"))
		errx(1, "%s", pmkv_errmsg(conn));
	pmkv_disconnect(conn);
	return 0;
}
