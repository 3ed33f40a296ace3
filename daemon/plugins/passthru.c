// SPDX-License-Identifier: BSD-3-Clause
/* Answers with the request's own bytes. */
#include <pmkv/plugin.h>

static int invoke(struct pmkv_call *call, void *state)
{
	return call->ops->respond(call, call->request, call->request_len);
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.invoke = invoke,
};
