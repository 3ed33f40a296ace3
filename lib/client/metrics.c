// SPDX-License-Identifier: BSD-3-Clause
#include "wire/metrics.h"

#include <stdlib.h>

#include "client/internal.h"

struct page {
	struct shard_metrics shard;
	struct pool_metrics pools[WIRE_MESSAGE_MAX / sizeof(struct pool_metrics)];
};

static const char *last_name(const struct metrics *metrics)
{
	return metrics->pool_count ? metrics->pools[metrics->pool_count - 1].name : "";
}

static int malformed(struct pmkv_conn *conn)
{
	return failure(&conn->err, -EPROTO, "%s sent a malformed page of metrics", conn->uri);
}

static int page_take(struct pmkv_conn *conn, const struct page *page,
		     const struct wire_reply *reply, struct metrics *metrics)
{
	size_t count = (reply->data_len - sizeof(page->shard)) / sizeof(*page->pools);
	struct pool_metrics *pools;

	if (reply->data_len < sizeof(page->shard) || (!count && reply->flags & WIRE_MORE))
		return malformed(conn);
	pools = reallocarray(metrics->pools, metrics->pool_count + count + 1, sizeof(*pools));
	if (!pools)
		return failure(&conn->err, -ENOMEM, "out of memory");
	metrics->pools = pools;
	metrics->shard = page->shard;
	for (const struct pool_metrics *pool = page->pools; count--; pool++) {
		if (wire_check_name(pool->name, strnlen(pool->name, sizeof(pool->name)),
				    &conn->err) ||
		    strcmp(pool->name, last_name(metrics)) <= 0)
			return malformed(conn);
		pools[metrics->pool_count++] = *pool;
	}
	return 0;
}

static int pages_take(struct pmkv_conn *conn, struct page *page, struct metrics *metrics)
{
	struct waiter waiter;
	int rc;

	do {
		const char *after = last_name(metrics);
		struct wire_request request = { .opcode = WIRE_METRICS,
						.key_len = (uint32_t)strlen(after) };

		waiter = (struct waiter){ .data = page, .data_max = sizeof(*page) };
		rc = conn_ask(conn, NULL, &request, after, NULL, &waiter)
			     ?: page_take(conn, page, &waiter.reply, metrics);
	} while (!rc && waiter.reply.flags & WIRE_MORE);
	return rc;
}

int pmkv_metrics(struct pmkv_conn *conn, char **text)
{
	struct metrics metrics = { 0 };
	struct page *page;
	char *made = NULL;
	int rc = conn_ready(conn);

	if (rc)
		return rc;
	if (!text)
		return failure(&conn->err, -EINVAL, "the place for the result is NULL");
	page = malloc(sizeof(*page));
	rc = page ? pages_take(conn, page, &metrics) : 0;
	if (page && !rc)
		made = metrics_text(&metrics, 1, false);
	free(page);
	free(metrics.pools);
	if (!made)
		return rc ?: failure(&conn->err, -ENOMEM, "out of memory");
	*text = made;
	return 0;
}
