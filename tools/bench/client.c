// SPDX-License-Identifier: BSD-3-Clause
/* A client of pmkv, with a pool of its own. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "workload.h"

#define BASE_BYTES	   (16 * MIB)
#define INDEX_BYTES_A_KEY  192 /* a 64-byte bucket, in segments that have just split */
#define RAW_BYTES_A_KEY	   128 /* a value that a plugin has had is aligned, and out of line */
#define BUCKET_HOLDS_BYTES 32  /* a longer key and value take heap space too */

static const void *call(struct store *store, struct pmkv_op *op)
{
	if (op->opcode == PMKV_OP_PUT)
		op->result =
			pmkv_put(store->pool, op->key, op->key_len, op->value, op->value_len, 0);
	else if (op->opcode == PMKV_OP_INVOKE)
		op->result = pmkv_run(store->conn, op, 1, 0);
	else
		op->result = pmkv_get_into(store->pool, op->key, op->key_len, op->buf, op->buf_len,
					   &op->value_len);
	return op->buf;
}

static const char *explain(struct store *store, int result)
{
	const char *words = pmkv_errmsg(store->conn);

	return *words ? words : strerror(-result);
}

static uint64_t pool_bytes(const struct shape *shape)
{
	uint64_t pair = shape->key_size + shape->value_size;
	/* Half as much again covers size classes. An overwrite holds both values for a while. */
	uint64_t heap = pair > BUCKET_HOLDS_BYTES ? pair + pair / 2 : 0;

	if (shape->invokes)
		heap += RAW_BYTES_A_KEY;
	return BASE_BYTES + shape->spare_bytes + shape->keys * INDEX_BYTES_A_KEY +
	       (shape->keys + shape->depth) * heap;
}

static int connect_to(struct client *client, const char *uri, const struct shape *shape)
{
	const struct pmkv_plugin_opts passthru = {
		.size = sizeof(passthru),
		.names = (const char *const[]){ "passthru", NULL },
	};
	const struct pmkv_connect_opts opts = {
		.size = sizeof(opts),
		.flags = shape->no_map ? PMKV_NO_MAP : 0,
		.plugins = shape->invokes && !strncasecmp(uri, "file:", 5) ? &passthru : NULL,
		.credentials = shape->credentials,
	};

	client->store = (struct store){ .call = call, .explain = explain };
	if (pmkv_connect(uri, &opts, &client->store.conn))
		return complain("%s", pmkv_errmsg(NULL));
	return 0;
}

int client_open(struct client *client, const char *uri, const struct shape *shape, uint64_t seed)
{
	struct store *store = &client->store;
	uint64_t size = pool_bytes(shape);
	char name[sizeof(client->name)];

	if (connect_to(client, uri, shape))
		return -1;
	snprintf(name, sizeof(name), "pmkv-bench-%08" PRIx32, arc4random());
	/* No expected_count: the index's growth is part of what a put costs. */
	if (pmkv_pool_create(store->conn, name, size, PMKV_EXCL, NULL, &store->pool))
		return complain("cannot create a pool of %" PRIu64 " MiB for %zu keys: %s",
				size / MIB, shape->keys, pmkv_errmsg(store->conn));
	memcpy(client->name, name, sizeof(name));
	return workload_init(&client->work, store, shape, seed);
}

int client_reconnect(struct client *client, const char *uri)
{
	struct store *store = &client->store;

	if (connect_to(client, uri, &client->work.shape))
		return -1;
	if (pmkv_pool_open(store->conn, client->name, 0, &store->pool))
		return complain("cannot open the pool again: %s", pmkv_errmsg(store->conn));
	return 0;
}

int client_info(struct client *client, struct pmkv_pool_info *info)
{
	*info = (struct pmkv_pool_info){ .size = sizeof(*info) };
	if (pmkv_pool_info(client->store.pool, info))
		return complain("cannot read the pool's attributes: %s",
				pmkv_errmsg(client->store.conn));
	return 0;
}

int client_warm(struct client *client)
{
	const struct shape *shape = &client->work.shape;
	const struct job job = { .calls = CALLS_KEY_SET,
				 .depth = shape->depth,
				 .ops = shape->keys };

	return workload_run(&client->work, &job, &(struct tally){ 0 });
}

int client_verify(struct client *client)
{
	uint64_t count;

	if (pmkv_count(client->store.pool, &count))
		return complain("cannot count the keys: %s", pmkv_errmsg(client->store.conn));
	if (count != client->work.stored)
		return complain("the pool has %" PRIu64 " keys and should have %zu", count,
				client->work.stored);
	return workload_audit(&client->work);
}

int client_close(struct client *client, bool delete_pool)
{
	struct store *store = &client->store;
	int rc = 0;

	workload_free(&client->work);
	/* Closing fails after a lost connection, which the deletion then makes again. */
	pmkv_pool_close(store->pool);
	if (delete_pool && client->name[0] && pmkv_pool_delete(store->conn, client->name))
		rc = complain("%s; remove the pool with: pmkvadm pool delete %s",
			      pmkv_errmsg(store->conn), client->name);
	pmkv_disconnect(store->conn);
	return rc;
}
