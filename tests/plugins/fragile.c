// SPDX-License-Identifier: BSD-3-Clause
/*
 * A plugin that keeps its last request in a heap, and responds with the one before.
 * At "crash" and "loop" it does that with the transaction open; "" changes nothing.
 */
#include <pmkv/pds.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct root {
	uint64_t offset;
	uint64_t len;
};

static int replace(struct pmkv_call *call, struct pmkv_heap *heap)
{
	struct root *root = pmkv_heap_root(heap);
	int rc = pmkv_tx_begin(heap) ?: pmkv_tx_add(heap, root, sizeof(*root));

	rc = rc ?: root->offset ? pmkv_tx_free(heap, root->offset) : 0;
	rc = rc ?: pmkv_tx_alloc(heap, call->request_len, &root->offset);
	if (rc)
		return rc;
	root->len = call->request_len;
	memcpy(pmkv_heap_at(heap, root->offset, root->len), call->request, root->len);
	call->ops->flush(call, call->value.data, call->value.len);
	call->ops->fence(call);

	if (root->len == 5 && !memcmp(call->request, "crash", 5))
		_exit(EXIT_FAILURE);
	while (root->len == 4 && !memcmp(call->request, "loop", 4))
		;
	return pmkv_tx_commit(heap);
}

static int invoke(struct pmkv_call *call, void *state)
{
	struct pmkv_heap *heap;
	const struct root *root;
	int rc = pmkv_heap_open_value(call, &call->value, &heap);

	if (rc)
		return rc;
	root = pmkv_heap_root(heap);
	rc = call->ops->respond(call, pmkv_heap_at(heap, root->offset, root->len), root->len);
	if (!rc && call->request_len)
		rc = replace(call, heap);
	pmkv_heap_close(heap);
	return rc;
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.invoke = invoke,
};
