// SPDX-License-Identifier: BSD-3-Clause
/*
 * A plugin for the tests. "add" counts in the key's value; "differ" does too, and then fails on
 * node b alone; "events" gives those seen so far. Anything else is for the next plugin.
 */
#include <errno.h>
#include <pmkv/plugin.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static char events[4096];

static bool asks(const struct pmkv_call *call, const char *word)
{
	return call->request_len == strlen(word) && !memcmp(call->request, word, strlen(word));
}

static int invoke(struct pmkv_call *call, void *state)
{
	uint64_t *count = call->value.data;

	if (asks(call, "events"))
		return call->ops->respond(call, events, strlen(events) + 1) ?: PMKV_HANDLED;
	if (!asks(call, "add") && !asks(call, "differ"))
		return 0;
	*count += asks(call, "add") ? 1 : (uint64_t)call->params[0][strlen("node=")];
	call->ops->flush(call, count, sizeof(*count));
	if (asks(call, "differ") && !strcmp(call->params[0], "node=b"))
		return -EDOM;
	return call->ops->respond(call, count, sizeof(*count)) ?: PMKV_HANDLED;
}

static void notify(struct pmkv_call *call, void *state, unsigned event)
{
	size_t used = strlen(events);

	snprintf(events + used, sizeof(events) - used, "%c%.*s%.*s ",
		 event == PMKV_EVENT_JOIN    ? '+'
		 : event == PMKV_EVENT_LEAVE ? '-'
					     : '=',
		 (int)call->key_len, (const char *)call->key, (int)call->request_len,
		 (const char *)call->request);
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.invoke = invoke,
	.notify = notify,
};
