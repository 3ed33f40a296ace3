// SPDX-License-Identifier: BSD-3-Clause
/* A plugin that keeps a queue in a value. pmkv-plugin-tutorial(7) explains it. */
#include <errno.h>
#include <pmkv/pds.h>
#include <string.h>

/* The heap's root. Offsets stand for pointers, and 0 for none. */
struct queue {
	uint64_t first;
	uint64_t last;
};

struct node {
	uint64_t next;
	uint64_t len;
	char text[];
};

static struct node *node_at(struct pmkv_heap *heap, uint64_t offset)
{
	struct node *node = pmkv_heap_at(heap, offset, sizeof(*node));

	if (!node || node->len > PMKV_REQUEST_MAX)
		return NULL;
	return pmkv_heap_at(heap, offset, sizeof(*node) + node->len);
}

static int push(struct pmkv_heap *heap, const char *text, size_t len)
{
	struct queue *queue = pmkv_heap_root(heap);
	struct node *last = node_at(heap, queue->last);
	uint64_t *link = last ? &last->next : &queue->first;
	struct node *node;
	uint64_t offset;
	int rc = queue->last && !last ? -EUCLEAN : pmkv_tx_begin(heap);

	rc = rc ? rc : pmkv_tx_add(heap, queue, sizeof(*queue));
	rc = rc ? rc : pmkv_tx_add(heap, link, sizeof(*link));
	rc = rc ? rc : pmkv_tx_alloc(heap, sizeof(*node) + len, &offset);
	if (rc)
		return rc;
	node = node_at(heap, offset);
	node->len = len;
	memcpy(node->text, text, len);
	*link = offset;
	queue->last = offset;
	return pmkv_tx_commit(heap);
}

static int peek(struct pmkv_call *call, struct pmkv_heap *heap)
{
	struct queue *queue = pmkv_heap_root(heap);
	struct node *node = node_at(heap, queue->first);

	if (!queue->first)
		return call->ops->fail(call, -ENODATA, "the queue is empty");
	if (!node)
		return call->ops->fail(call, -EUCLEAN, "the queue is damaged");
	return call->ops->respond(call, node->text, node->len);
}

static int pop(struct pmkv_call *call, struct pmkv_heap *heap)
{
	struct queue *queue = pmkv_heap_root(heap);
	uint64_t offset = queue->first;
	int rc = peek(call, heap);

	rc = rc ? rc : pmkv_tx_begin(heap);
	rc = rc ? rc : pmkv_tx_add(heap, queue, sizeof(*queue));
	if (rc)
		return rc;
	queue->first = node_at(heap, offset)->next;
	if (!queue->first)
		queue->last = 0;
	rc = pmkv_tx_free(heap, offset);
	return rc ? rc : pmkv_tx_commit(heap);
}

static int serve(struct pmkv_call *call)
{
	const char *request = call->request;
	size_t len = call->request_len;
	struct pmkv_heap *heap;
	int rc = pmkv_heap_open_value(call, &call->value, &heap);

	if (rc)
		return rc;
	if (len >= 5 && !memcmp(request, "push ", 5))
		rc = push(heap, request + 5, len - 5);
	else if (len == 4 && !memcmp(request, "peek", 4))
		rc = peek(call, heap);
	else if (len == 3 && !memcmp(request, "pop", 3))
		rc = pop(call, heap);
	else
		rc = call->ops->fail(call, -EINVAL, "say push TEXT, peek or pop");
	pmkv_heap_close(heap);
	return rc;
}

static int invoke(struct pmkv_call *call, void *state)
{
	struct pmkv_value *value = &call->value;
	int rc = 0;

	if (value->data && !value->len)
		rc = call->ops->resize(call, value, PMKV_HEAP_MIN);
	while (!rc) {
		rc = serve(call);
		if (rc != -ENOSPC)
			break;
		rc = call->ops->resize(call, value, value->len * 2);
	}
	return rc;
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.invoke = invoke,
};
