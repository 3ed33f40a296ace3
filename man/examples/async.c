// SPDX-License-Identifier: BSD-3-Clause
/* Submits many puts at once, and collects them in an event loop. */
#include <err.h>
#include <pmkv/pmkv.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define PUTS 100

/* The operations and their keys belong to the library until pmkv_poll() returns them. */
static struct pmkv_op ops[PUTS];
static char keys[PUTS][16];

static int submit_all(struct pmkv_conn *conn, struct pmkv_pool *pool)
{
	struct pmkv_op *batch[PUTS];

	for (int i = 0; i < PUTS; i++) {
		snprintf(keys[i], sizeof(keys[i]), "key-%d", i);
		ops[i] = (struct pmkv_op){
			.size = sizeof(ops[i]),
			.opcode = PMKV_OP_PUT,
			.pool = pool,
			.key = keys[i],
			.key_len = strlen(keys[i]),
			.value = "value",
			.value_len = 5,
			.tag = i,
		};
		batch[i] = &ops[i];
	}
	return pmkv_submit(conn, batch, PUTS, 0);
}

int main(int argc, char **argv)
{
	struct pollfd event = { .events = POLLIN };
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	size_t durable = 0;

	if (argc != 2)
		errx(2, "give a URI, such as file:store");
	if (pmkv_connect(argv[1], NULL, &conn))
		errx(1, "%s", pmkv_errmsg(NULL));
	if (pmkv_pool_create(conn, "async", 1 << 20, 0, NULL, &pool) || pmkv_fd(conn, &event.fd) ||
	    submit_all(conn, pool))
		errx(1, "%s", pmkv_errmsg(conn));

	while (durable < PUTS) {
		struct pmkv_op *done[16];
		size_t count;

		/* A real loop would wait for its other descriptors here too. */
		if (poll(&event, 1, -1) < 0)
			err(1, "poll");
		if (pmkv_poll(conn, done, 16, 0, &count))
			errx(1, "%s", pmkv_errmsg(conn));
		for (size_t i = 0; i < count; i++)
			if (done[i]->result)
				errx(1, "%s: %s", keys[done[i]->tag], strerror(-done[i]->result));
		durable += count;
	}
	printf("%zu puts are durable\n", durable);

	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return 0;
}
