// SPDX-License-Identifier: BSD-3-Clause
/*
 * A plugin that keeps its last request in a heap, and responds with the one before.
 * At "crash", "loop" and "leak" it does that with the transaction open; "" changes nothing.
 */
#include <errno.h>
#include <pmkv/pds.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct root {
	uint64_t offset;
	uint64_t len;
};

static bool asked(const struct pmkv_call *call, const char *word)
{
	return call->request_len == strlen(word) && !memcmp(call->request, word, strlen(word));
}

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

	if (asked(call, "crash"))
		_exit(EXIT_FAILURE);
	while (asked(call, "loop"))
		;
	while (asked(call, "leak")) {
		if (mmap(NULL, 16 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
		    MAP_FAILED)
			return -ENOMEM;
	}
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
	/* Closing would abort the transaction, which the next host is to find open. */
	if (rc != -ENOMEM)
		pmkv_heap_close(heap);
	return rc;
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.invoke = invoke,
};
