// SPDX-License-Identifier: BSD-3-Clause
/* The short forms, and the calls that read every partition. */
#include "cluster/internal.h"

#define PAGE_KEYS 128U

static int call_check(struct pmkv_cluster_pool *pool, bool has_results)
{
	int rc = pool_check(pool);

	if (!rc && !has_results)
		return failure(&pool->layout.cluster->err, -EINVAL,
			       "the place for the result, or the visitor, is NULL");
	return rc;
}

static int run_one(struct pmkv_cluster_pool *pool, struct pmkv_op *op, uint32_t opcode,
		   const void *key, size_t key_len)
{
	op->size = sizeof(*op);
	op->opcode = opcode;
	op->key = key;
	op->key_len = key_len;
	return pmkv_cluster_run(pool, op, 1, 0);
}

int pmkv_cluster_put(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
		     const void *value, size_t value_len, unsigned flags)
{
	struct pmkv_op op = { .flags = flags, .value = value, .value_len = value_len };

	if (flags & ~PMKV_EXCL)
		return pool_check(pool)
			       ?: failure(&pool->layout.cluster->err, -EINVAL,
					  "pmkv_cluster_put() takes no flag but PMKV_EXCL");
	return run_one(pool, &op, PMKV_OP_PUT, key, key_len);
}

int pmkv_cluster_get(struct pmkv_cluster_pool *pool, const void *key, size_t key_len, void **value,
		     size_t *value_len)
{
	struct pmkv_op op = { 0 };
	int rc = call_check(pool, value && value_len)
			 ?: run_one(pool, &op, PMKV_OP_GET, key, key_len);

	if (rc)
		return rc;
	*value = op.buf;
	*value_len = op.value_len;
	return 0;
}

int pmkv_cluster_get_into(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
			  void *buf, size_t buf_len, size_t *value_len)
{
	char none; /* without a buffer, the get would allocate */
	struct pmkv_op op = { .buf = buf ?: &none, .buf_len = buf_len };
	int rc = call_check(pool, value_len && (buf || !buf_len));

	if (rc)
		return rc;
	rc = run_one(pool, &op, PMKV_OP_GET, key, key_len);
	if (!rc || rc == -ERANGE)
		*value_len = op.value_len;
	return rc;
}

int pmkv_cluster_erase(struct pmkv_cluster_pool *pool, const void *key, size_t key_len)
{
	return run_one(pool, &(struct pmkv_op){ 0 }, PMKV_OP_ERASE, key, key_len);
}

int pmkv_cluster_invoke(struct pmkv_cluster_pool *pool, const void *key, size_t key_len,
			const void *request, size_t request_len, unsigned flags, void **responses,
			size_t *responses_len)
{
	struct pmkv_op op = { .flags = flags, .request = request, .request_len = request_len };
	int rc = call_check(pool, responses && responses_len)
			 ?: run_one(pool, &op, PMKV_OP_INVOKE, key, key_len);

	if (rc)
		return rc;
	*responses = op.buf;
	*responses_len = op.responses_len;
	return 0;
}

static int count_read(struct seat *seat, void *count)
{
	return pmkv_count(seat->pool, count);
}

int pmkv_cluster_count(struct pmkv_cluster_pool *pool, uint64_t *count)
{
	uint64_t sum = 0, keys = 0;
	int rc = call_check(pool, count);

	for (uint32_t i = 0; !rc && i < pool->layout.partitions; i++) {
		rc = part_read(&pool->parts[i], count_read, &keys, NULL);
		sum += keys;
	}
	if (!rc)
		*count = sum;
	return rc;
}

/* Some of one partition's keys, which are shown only once every replica is known to have them. */
struct page {
	struct part *part;
	struct pmkv_query query;
	void *after; /* the query's, once that is the page's own */
	uint32_t count;
	uint32_t next;
	struct pmkv_entry entries[PAGE_KEYS];
};

static void page_clear(struct page *page)
{
	while (page->count)
		free((void *)page->entries[--page->count].key);
	page->next = 0;
}

static int page_add(const struct pmkv_entry *entry, void *arg)
{
	struct page *page = arg;
	void *key = malloc(entry->key_len);

	if (!key)
		return -ENOMEM;
	page->entries[page->count] = *entry;
	page->entries[page->count].size = sizeof(*entry);
	page->entries[page->count++].key = memcpy(key, entry->key, entry->key_len);
	return page->count == PAGE_KEYS;
}

static int page_read(struct seat *seat, void *arg)
{
	struct page *page = arg;
	int rc;

	page_clear(page);
	rc = pmkv_find(seat->pool, &page->query, page_add, page);
	return MIN(rc, 0);
}

static int page_advance(struct page *page)
{
	if (++page->next < PAGE_KEYS)
		return 0;
	free(page->after);
	page->count--;
	page->query.after = page->after = (void *)page->entries[page->count].key;
	page->query.after_len = page->entries[page->count].key_len;
	return part_read(page->part, page_read, page, NULL);
}

/* A page that is used up comes after all others. */
static bool page_before(const struct page *a, const struct page *b)
{
	const struct pmkv_entry *x = &a->entries[a->next], *y = &b->entries[b->next];
	int order;

	if (a->next == a->count || b->next == b->count)
		return a->next < a->count;
	order = memcmp(x->key, y->key, MIN(x->key_len, y->key_len));
	return order ? order < 0 : x->key_len < y->key_len;
}

static void heap_sift(struct page **heap, uint32_t count, uint32_t at)
{
	for (uint32_t child; (child = 2 * at + 1) < count; at = child) {
		struct page *page = heap[at];

		child += child + 1 < count && page_before(heap[child + 1], heap[child]);
		if (!page_before(heap[child], page))
			return;
		heap[at] = heap[child];
		heap[child] = page;
	}
}

static int merge(struct page **heap, uint32_t count, pmkv_visit_fn *visit, void *arg)
{
	int rc = 0;

	for (uint32_t i = count; i--;)
		heap_sift(heap, count, i);
	while (!rc && heap[0]->next < heap[0]->count) {
		rc = visit(&heap[0]->entries[heap[0]->next], arg) ?: page_advance(heap[0]);
		heap_sift(heap, count, 0);
	}
	return rc;
}

int pmkv_cluster_find(struct pmkv_cluster_pool *pool, const struct pmkv_query *query,
		      pmkv_visit_fn *visit, void *arg)
{
	static const struct pmkv_query everything = { .size = sizeof(everything) };
	struct page *pages, **heap;
	uint32_t count;
	int rc = call_check(pool, visit);

	query = query ?: &everything;
	rc = rc ?: struct_check(query, sizeof(*query), "pmkv_query", &pool->layout.cluster->err);
	if (rc)
		return rc;
	count = pool->layout.partitions;
	pages = calloc(count, sizeof(*pages));
	heap = calloc(count, sizeof(struct page *));
	rc = pages && heap ? 0 : no_memory(pool->layout.cluster);
	for (uint32_t i = 0; !rc && i < count; i++) {
		heap[i] = &pages[i];
		pages[i].part = &pool->parts[i];
		pages[i].query = *query;
		pages[i].query.size = sizeof(*query);
		rc = part_read(pages[i].part, page_read, &pages[i], NULL);
	}
	rc = rc ?: merge(heap, count, visit, arg);

	for (uint32_t i = 0; pages && i < count; i++) {
		page_clear(&pages[i]);
		free(pages[i].after);
	}
	free(pages);
	free(heap);
	return rc;
}
