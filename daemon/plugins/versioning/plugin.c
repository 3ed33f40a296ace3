// SPDX-License-Identifier: BSD-3-Clause
/* The versioning plugin's requests, which are text. pmkv-versioning(7) lists them. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "history.h"

#define PREFIX	     "versioning "
#define KEEP_PARAM   "versioning.keep="
#define KEEP_DEFAULT 8U

#define REQUEST_MAX 80U
#define NUMBERS_MAX 2U
#define PIECE_BYTES (PMKV_RESPONSES_MAX / 2)

struct request {
	struct history history;
	uint64_t keep;
	int64_t numbers[NUMBERS_MAX]; /* 0 where they are left out */
};

struct verb {
	const char *name;
	unsigned numbers_max;
	int (*run)(struct pmkv_call *call, struct request *request);
};

static int describe(struct pmkv_call *call, const struct revision *revision)
{
	char line[64];
	int len = snprintf(line, sizeof(line), "%" PRIu64 " %" PRIu64 " %zu\n", revision->number,
			   revision->time_ns, revision->len);

	return call->ops->respond(call, line, (size_t)len);
}

static int run_put(struct pmkv_call *call, struct request *request)
{
	struct revision made;

	if (!(call->flags & PMKV_DETACHED) || call->flags & PMKV_SHARED)
		return call->ops->fail(call, -EINVAL,
				       "a put needs a detached value, and an exclusive lock");
	return history_add(&request->history, request->keep, &made) ?: describe(call, &made);
}

/* Finds the revision that the request's first number names, and verifies it if asked to. */
static int choose(struct pmkv_call *call, const struct request *request, bool verify,
		  struct revision *found)
{
	const struct history *history = &request->history;
	int64_t which = request->numbers[0];
	uint64_t number = (uint64_t)which + (which > 0 ? 0 : history->newest);
	int rc = history_find(history, number, found);

	if (rc == -ENOENT)
		call->ops->fail(
			call, rc,
			"revision %" PRId64
			" is not kept; the request \"versioning list\" shows those that are",
			which);
	if (rc || !verify || revision_intact(found))
		return rc;
	return call->ops->fail(call, -EUCLEAN,
			       "revision %" PRIu64 " fails its checksum; try an earlier one",
			       number);
}

static int run_get(struct pmkv_call *call, struct request *request)
{
	struct revision found;

	return choose(call, request, true, &found)
		       ?: call->ops->respond(call, found.data, found.len);
}

static int run_read(struct pmkv_call *call, struct request *request)
{
	uint64_t offset = (uint64_t)request->numbers[1];
	struct revision found;
	size_t len;
	int rc = choose(call, request, !offset, &found);

	if (rc)
		return rc;
	if (offset > found.len)
		return call->ops->fail(call, -ERANGE, "the revision has only %zu bytes", found.len);
	len = found.len - offset < PIECE_BYTES ? found.len - offset : PIECE_BYTES;
	return describe(call, &found) ?: call->ops->respond(call, found.data + offset, len);
}

static int run_list(struct pmkv_call *call, struct request *request)
{
	const struct history *history = &request->history;
	/* An empty response comes first, so that a client can tell an empty list from no answer. */
	int rc = call->ops->respond(call, "", 0);

	for (uint64_t number = history->oldest; !rc && number <= history->newest; number++) {
		struct revision found;

		rc = history_find(history, number, &found) ?: describe(call, &found);
		if (rc == -ENOENT)
			rc = 0;
	}
	return rc;
}

static const struct verb verbs[] = {
	{ "put", 0, run_put },
	{ "get", 1, run_get },
	{ "read", 2, run_read },
	{ "list", 0, run_list },
};

static bool parse_number(const char *text, int64_t *number)
{
	char *rest;

	errno = 0;
	*number = strtoll(text, &rest, 10);
	return !errno && !*rest && isdigit((unsigned char)text[*text == '-']);
}

/* Returns NULL if the words after the prefix are no request. */
static const struct verb *parse(const char *bytes, size_t len, int64_t *numbers)
{
	const struct verb *verb = verbs;
	char text[REQUEST_MAX + 1] = "";
	char *rest = text;
	const char *name;

	if (len > REQUEST_MAX || memchr(bytes, 0, len))
		return NULL;
	memcpy(text, bytes, len);
	name = strsep(&rest, " ");
	while (strcmp(verb->name, name)) {
		if (++verb == verbs + sizeof(verbs) / sizeof(*verbs))
			return NULL;
	}
	for (unsigned i = 0; rest; i++) {
		if (i == verb->numbers_max || !parse_number(strsep(&rest, " "), &numbers[i]))
			return NULL;
	}
	return verb;
}

static int invoke(struct pmkv_call *call, void *state)
{
	struct request request = { .keep = (uintptr_t)state };
	const char *bytes = call->request;
	size_t skip = strlen(PREFIX);
	const struct verb *verb;

	if (call->request_len < skip || memcmp(bytes, PREFIX, skip))
		return 0;
	verb = parse(bytes + skip, call->request_len - skip, request.numbers);
	if (!verb)
		return call->ops->fail(
			call, -EINVAL,
			"after \"versioning\" comes put, get [WHICH], read [WHICH [OFFSET]] or list");
	if (!call->value.data)
		return call->ops->fail(call, -EINVAL, "the request needs a key");
	return history_open(&request.history, call) ?: verb->run(call, &request) ?: PMKV_HANDLED;
}

static int start(struct pmkv_call *call, void **state)
{
	int64_t keep = KEEP_DEFAULT;

	for (const char *const *param = call->params; *param; param++) {
		if (strncmp(*param, KEEP_PARAM, strlen(KEEP_PARAM)))
			continue;
		if (!parse_number(*param + strlen(KEEP_PARAM), &keep) || keep < 1 ||
		    keep > KEEP_MAX)
			return call->ops->fail(call, -EINVAL, "%s: give a number from 1 to %u",
					       *param, KEEP_MAX);
	}
	*state = (void *)(uintptr_t)keep;
	return 0;
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.start = start,
	.invoke = invoke,
};
