// SPDX-License-Identifier: BSD-3-Clause
/* A local pool's mapping, and the gets that it serves with no message. */
#include <linux/futex.h>
#include <unistd.h>

#include "client/internal.h"
#include "shard/shard.h"

/* Gets whose cache misses overlap. */
#define WINDOW_GETS 16U

/* A longer copy would keep a caller of pmkv_submit() waiting, and is likelier to be in vain. */
#define LOCAL_BYTES_MAX (1 * MIB)

void map_close(struct map *map)
{
	shared_free(&map->life);
	shared_free(&map->head);
	shared_free(&map->pool);
	map->view.head = NULL;
}

static void map_borrow(struct pmkv_pool *pool, const uint8_t **base, uint64_t *bytes)
{
	int fd = shard_lend(pool->conn->shard, pool->name, base, bytes);

	if (fd >= 0)
		shared_map_sealed(&pool->map.head, dup(fd));
}

static int map_ask(struct pmkv_pool *pool, const uint8_t **base, uint64_t *bytes)
{
	struct waiter waiter = { .data = bytes, .data_max = sizeof(*bytes) };
	struct pmkv_conn *conn = pool->conn;
	struct map *map = &pool->map;
	struct error before = conn->err;
	int rc = conn_ask(conn, pool, &(struct wire_request){ .opcode = WIRE_POOL_MAP }, NULL, NULL,
			  &waiter);

	if (!conn->ep)
		return rc;
	/* A pool that cannot be mapped works all the same. Take what came, whatever the result. */
	conn->err = before;
	rc |= shared_map_sealed(&map->life, pv_take_fd(conn->ep));
	rc |= shared_map_sealed(&map->head, pv_take_fd(conn->ep));
	rc |= shared_map(&map->pool, pv_take_fd(conn->ep), *bytes);
	*base = rc ? NULL : map->pool.addr;
	return 0;
}

/* No call uses the old mapping. It fails only if the connection is lost. */
int map_open(struct pmkv_pool *pool)
{
	struct pmkv_conn *conn = pool->conn;
	struct map *map = &pool->map;
	const uint8_t *base = NULL;
	uint64_t bytes = 0;
	int rc = 0;

	map_close(map);
	if (conn->flags & PMKV_NO_MAP)
		return 0;
	if (conn->shard)
		map_borrow(pool, &base, &bytes);
	else if (pv_passes_fds(conn->ep))
		rc = map_ask(pool, &base, &bytes);
	if (!base || !map->head.addr ||
	    !view_attach(&map->view, map->head.addr, map->head.bytes, base, bytes))
		map_close(map);
	return rc;
}

/* A daemon that has died stamps nothing, while its successor writes. */
static bool shard_lives(const struct map *map)
{
	_Atomic uint32_t *word = map->life.addr;

	return !word || atomic_load_explicit(word, memory_order_relaxed) & FUTEX_TID_MASK;
}

static bool mapped_get(const struct pmkv_op *op)
{
	const struct map *map = &op->pool->map;

	return (op->opcode == PMKV_OP_GET || op->opcode == PMKV_OP_READ) && map->view.head &&
	       !view_closed(&map->view) && shard_lives(map);
}

/* The result of the operation, if the sighting holds; or -EAGAIN. */
static int copy_out(struct pmkv_op *op, const struct sighting *sighting, uint8_t **fresh,
		    uint64_t *budget)
{
	const struct store_item *item = &sighting->item;
	uint64_t offset = op->opcode == PMKV_OP_READ ? op->offset : 0;
	uint64_t len = op->opcode == PMKV_OP_READ ? op->buf_len : item->value_len;

	if (op->flags & PMKV_IF_VERSION && op->expected != item->version)
		return -ECANCELED;
	if (offset + len > item->value_len || (op->buf && len > op->buf_len))
		return -ERANGE;
	if (len > *budget)
		return -EAGAIN;
	*budget -= len;
	if (!op->buf)
		*fresh = value_alloc(len);
	if (!op->buf && !*fresh)
		return -EAGAIN;
	return view_read(sighting, (uint32_t)offset, (uint32_t)len, op->buf ?: *fresh) ? 0
										       : -EAGAIN;
}

/* Sets the operation's result; or returns false, and the shard must be asked. */
static bool get_one(struct pmkv_op *op, const struct store_key *key, uint64_t *budget)
{
	const struct map *map = &op->pool->map;
	struct sighting sighting;
	uint8_t *fresh = NULL;
	int found = view_lookup(&map->view, key, &sighting);
	int rc = found ?: copy_out(op, &sighting, &fresh, budget);

	if (unlikely(rc == -EAGAIN || !view_held(&map->view, &sighting) || !shard_lives(map))) {
		pmkv_free(fresh);
		return false;
	}
	op->result = rc;
	op->version = found ? 0 : sighting.item.version;
	op->value_len = found ? 0 : sighting.item.value_len;
	if (fresh)
		op->buf = fresh;
	return true;
}

/* Lets the misses of an embedded change overlap the work that leads up to it. */
void map_prefetch(const struct pmkv_pool *pool, const void *key, size_t key_len)
{
	if (pool->map.view.head && key && key_len <= PAYLOAD_BYTES)
		view_key(&pool->map.view, key, (uint32_t)key_len, true);
}

/* For the short forms: a plain GET on a valid handle. Returns false if the shard must be asked. */
__attribute__((flatten)) bool map_get(struct pmkv_op *op)
{
	uint64_t budget = LOCAL_BYTES_MAX;
	struct store_key key;

	if (op->pool->conn->call_count || !mapped_get(op) || !op->key ||
	    op->key_len - 1 >= PMKV_KEY_MAX)
		return false;
	key = view_key(&op->pool->map.view, op->key, (uint32_t)op->key_len, true);
	return get_one(op, &key, &budget);
}

/* Serves the gets at the start of @list, while nothing is in flight. Returns how many. */
size_t map_serve(const struct op_list *list)
{
	struct store_key keys[WINDOW_GETS];
	uint64_t budget = LOCAL_BYTES_MAX;
	size_t done = 0;
	size_t begun = 0;

	for (;; done++) {
		/* Homes are fetched a window ahead, and their entries half a window. */
		for (; begun < list->count && begun - done < WINDOW_GETS; begun++) {
			const struct pmkv_op *op = op_at(list, begun);

			if (!mapped_get(op))
				break;
			keys[begun % WINDOW_GETS] =
				view_key(&op->pool->map.view, op->key, (uint32_t)op->key_len,
					 list->count < WINDOW_GETS / 2);
		}
		if (done + WINDOW_GETS / 2 < begun)
			view_prefetch(&op_at(list, done + WINDOW_GETS / 2)->pool->map.view,
				      keys[(done + WINDOW_GETS / 2) % WINDOW_GETS].hash);
		if (done == begun ||
		    !get_one(op_at(list, done), &keys[done % WINDOW_GETS], &budget))
			return done;
	}
}
