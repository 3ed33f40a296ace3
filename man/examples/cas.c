// SPDX-License-Identifier: BSD-3-Clause
/* Counts its own runs by compare-and-swap. However many run at once, none is lost. */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <pmkv/pmkv.h>
#include <stdio.h>

/* Gives -ECANCELED or -EEXIST if another client wrote between the get and the put. */
static int try_increment(struct pmkv_conn *conn, struct pmkv_pool *pool, uint64_t *counter)
{
	struct pmkv_op get = {
		.size = sizeof(get),
		.opcode = PMKV_OP_GET,
		.pool = pool,
		.key = "runs",
		.key_len = 4,
		.buf = counter,
		.buf_len = sizeof(*counter),
	};
	struct pmkv_op put = {
		.size = sizeof(put),
		.opcode = PMKV_OP_PUT,
		.pool = pool,
		.key = "runs",
		.key_len = 4,
		.value = counter,
		.value_len = sizeof(*counter),
	};
	int rc = pmkv_run(conn, &get, 1, 0);

	if (rc == -ENOENT) {
		*counter = 1;
		put.flags = PMKV_EXCL;
	} else if (rc == 0) {
		*counter += 1;
		put.flags = PMKV_IF_VERSION;
		put.expected = get.version;
	} else {
		return rc;
	}
	return pmkv_run(conn, &put, 1, 0);
}

int main(int argc, char **argv)
{
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	uint64_t counter = 0;
	int rc;

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], NULL, &conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(conn, "cas", 1 << 20, 0, NULL, &pool))
		errx(1, "%s", pmkv_errmsg(conn));

	do
		rc = try_increment(conn, pool, &counter);
	while (rc == -ECANCELED || rc == -EEXIST);
	if (rc)
		errx(1, "%s", pmkv_errmsg(conn));
	printf("run %" PRIu64 "\n", counter);

	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return 0;
}
