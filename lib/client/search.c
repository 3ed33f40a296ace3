// SPDX-License-Identifier: BSD-3-Clause
/* Find, iterate and list: the calls whose results come a page at a time. */
#include <stdlib.h>

#include "client/internal.h"
#include "wire/entry.h"

struct pager {
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	struct wire_request request;
	pmkv_visit_fn *visit;
	void *arg;
	struct {
		struct wire_query query;
		uint8_t pattern[PMKV_PATTERN_MAX];
	} data;
	uint8_t after[PMKV_KEY_MAX];
	/* A copy, so that the visitor may use the connection. */
	_Alignas(8) uint8_t page[WIRE_MESSAGE_MAX];
};

/* Visits a page's entries, and leaves the last key as the place to resume. */
static int page_visit(struct pager *pager, size_t len, bool more)
{
	const struct wire_entry *last = NULL;
	size_t at = 0;

	while (len - at >= sizeof(*last)) {
		const struct wire_entry *found = (const void *)(pager->page + at);
		int rc;

		if (found->key_len > PMKV_KEY_MAX || wire_entry_size(found->key_len) > len - at)
			break;
		at += wire_entry_size(found->key_len);
		last = found;
		rc = wire_entry_visit(found, pager->visit, pager->arg);
		if (rc)
			return rc;
	}
	if (at != len || (more && !last))
		return failure(&pager->conn->err, -EPROTO, "%s sent a malformed page of results",
			       pager->conn->uri);
	if (last) {
		memcpy(pager->after, last + 1, last->key_len);
		pager->request.key_len = last->key_len;
	}
	return 0;
}

/* Frees the pager. */
static int pager_run(struct pager *pager)
{
	bool damaged = false;
	bool more = true;
	int rc = 0;

	while (more && !rc) {
		struct waiter waiter = { .data = pager->page, .data_max = sizeof(pager->page) };

		/* The visitor may have lost the connection. */
		rc = pager->pool ? pool_check(pager->pool) : conn_ready(pager->conn);
		rc = rc
			     ?: conn_ask(pager->conn, pager->pool, &pager->request, pager->after,
					 &pager->data, &waiter);
		more = waiter.reply.flags & WIRE_MORE;
		damaged |= waiter.reply.flags & WIRE_DAMAGED;
		rc = rc ?: page_visit(pager, waiter.reply.data_len, more);
	}
	if (damaged && !rc)
		rc = failure(
			&pager->conn->err, -EUCLEAN,
			"the pool's index is damaged: every key that can be read was visited, but some cannot; restore those from a dump");
	free(pager);
	return rc;
}

static struct pager *pager_new(struct pmkv_conn *conn, struct pmkv_pool *pool, uint16_t opcode,
			       pmkv_visit_fn *visit, void *arg)
{
	struct pager *pager = calloc(1, sizeof(*pager));

	if (!pager) {
		error_set(&conn->err, "out of memory");
		return NULL;
	}
	pager->conn = conn;
	pager->pool = pool;
	pager->request.opcode = opcode;
	pager->visit = visit;
	pager->arg = arg;
	return pager;
}

static int query_check(const struct pmkv_query *query, pmkv_visit_fn *visit, struct error *err)
{
	int rc = sized_check(query, sizeof(*query), "pmkv_query", err);

	if (rc)
		return rc;
	if (!visit || (query->pattern_len && !query->pattern) ||
	    (query->after_len && !query->after))
		return failure(err, -EINVAL,
			       "the visitor, the pattern or the key to resume after is NULL");
	if (query->pattern_len > PMKV_PATTERN_MAX || query->after_len > PMKV_KEY_MAX)
		return failure(err, -E2BIG, "a pattern has at most %u bytes, and a key %u",
			       PMKV_PATTERN_MAX, PMKV_KEY_MAX);
	if (query->match == PMKV_MATCH_ALL && query->pattern_len)
		return failure(err, -EINVAL,
			       "the query has a pattern; set match to say how to use it");
	return 0;
}

static int search(struct pmkv_pool *pool, uint16_t opcode, const struct pmkv_query *query,
		  pmkv_visit_fn *visit, void *arg)
{
	static const struct pmkv_query everything = { .size = sizeof(everything) };
	struct pager *pager;
	int rc;

	query = query ?: &everything;
	rc = pool_check(pool) ?: query_check(query, visit, &pool->conn->err);
	if (rc)
		return rc;
	pager = pager_new(pool->conn, pool, opcode, visit, arg);
	if (!pager)
		return -ENOMEM;

	pager->data.query =
		(struct wire_query){ query->since_ns, query->until_ns, query->match, 0 };
	if (query->pattern_len)
		memcpy(pager->data.pattern, query->pattern, query->pattern_len);
	if (query->after_len)
		memcpy(pager->after, query->after, query->after_len);
	pager->request.key_len = (uint32_t)query->after_len;
	pager->request.data_len = (uint32_t)(sizeof(pager->data.query) + query->pattern_len);
	return pager_run(pager);
}

int pmkv_find(struct pmkv_pool *pool, const struct pmkv_query *query, pmkv_visit_fn *visit,
	      void *arg)
{
	return search(pool, WIRE_FIND, query, visit, arg);
}

int pmkv_iterate(struct pmkv_pool *pool, const struct pmkv_query *query, pmkv_visit_fn *visit,
		 void *arg)
{
	return search(pool, WIRE_ITERATE, query, visit, arg);
}

struct lister {
	int (*visit)(const char *name, uint64_t size, void *arg);
	void *arg;
};

static int visit_pool(const struct pmkv_entry *entry, void *arg)
{
	const struct lister *lister = arg;
	char name[PMKV_NAME_MAX + 1] = "";

	memcpy(name, entry->key, MIN(entry->key_len, PMKV_NAME_MAX));
	return lister->visit(name, entry->value_len, lister->arg);
}

int pmkv_pool_list(struct pmkv_conn *conn, int (*visit)(const char *name, uint64_t size, void *arg),
		   void *arg)
{
	struct lister lister = { visit, arg };
	struct pager *pager;
	int rc = conn_check(conn);

	if (rc)
		return rc;
	if (!visit)
		return failure(&conn->err, -EINVAL, "the visitor is NULL");
	pager = pager_new(conn, NULL, WIRE_POOL_LIST, visit_pool, &lister);
	return pager ? pager_run(pager) : -ENOMEM;
}
