// SPDX-License-Identifier: BSD-3-Clause
/* A plugin that damages a key. Its request is "flip ITEM BIT": item 0 is the value, then
 * allocations. */
#include <errno.h>
#include <pmkv/plugin.h>
#include <stdlib.h>
#include <string.h>

static int invoke(struct pmkv_call *call, void *state)
{
	struct pmkv_allocation found = { sizeof(found), .data = call->value.data,
					 .len = call->value.len };
	char request[64] = "", *rest;
	uint64_t item, bit;

	if (call->request_len < 5 || call->request_len >= sizeof(request) ||
	    memcmp(call->request, "flip ", 5))
		return 0;
	memcpy(request, call->request, call->request_len);
	item = strtoull(request + 5, &rest, 10);
	bit = strtoull(rest, NULL, 10);
	for (uint64_t id = 0; item--; id = found.id + 1) {
		int rc = call->ops->allocation(call, &call->value, id, &found);

		if (rc)
			return rc;
	}
	if (bit / 8 >= found.len)
		return -ERANGE;
	((uint8_t *)found.data)[bit / 8] ^= 1U << bit % 8;
	return PMKV_HANDLED;
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.invoke = invoke,
};
