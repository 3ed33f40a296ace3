// SPDX-License-Identifier: BSD-3-Clause
/* libpmkv-versioning: the plugin's requests as calls. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <pmkv/versioning.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../sized.h"

/* What the plugin would make of a key with its default limit, which saves it a resize. */
#define ROOT_BYTES 304U

/* One invocation, and a place among its responses. */
struct exchange {
	struct pmkv_op op;
	struct pmkv_response response;
};

static bool sized(const struct pmkv_versioning_revision *revision)
{
	return revision && revision->size >= sizeof(*revision);
}

static int next_response(struct exchange *exchange)
{
	return pmkv_response_next(exchange->op.buf, exchange->op.responses_len,
				  &exchange->response);
}

/* Stops at the first response of the last plugin to answer, since versioning ends the call. */
static int exchange_run(struct exchange *exchange, const struct pmkv_versioning *history,
			const char *request)
{
	struct pmkv_response first = { 0 };
	int rc = sized_check(history, sizeof(*history));

	if (rc || history->reserved)
		return rc ?: -EINVAL;
	exchange->op.size = sizeof(exchange->op);
	exchange->op.pool = history->pool;
	exchange->op.key = history->key;
	exchange->op.key_len = history->key_len;
	exchange->op.request = request;
	exchange->op.request_len = strlen(request);
	exchange->response = (struct pmkv_response){ .size = sizeof(exchange->response) };
	rc = pmkv_run(history->conn, &exchange->op, 1, 0);
	if (rc)
		return rc;
	while (!next_response(exchange)) {
		if (!first.size || first.layer != exchange->response.layer)
			first = exchange->response;
	}
	exchange->response = first;
	return first.size ? 0 : -ENOMSG;
}

/* Reads "NUMBER TIME LENGTH\n". */
static int parse_revision(const struct pmkv_response *response,
			  struct pmkv_versioning_revision *revision)
{
	uint64_t *fields[] = { &revision->number, &revision->time_ns, &revision->len };
	char text[64] = "";
	char *at = text;

	if (response->len >= sizeof(text))
		return -ENOMSG;
	memcpy(text, response->data, response->len);
	for (int i = 0; i < 3; i++) {
		if (!isdigit((unsigned char)*at))
			return -ENOMSG;
		*fields[i] = strtoull(at, &at, 10);
		if (*at++ != "  \n"[i])
			return -ENOMSG;
	}
	return revision->len > PMKV_VALUE_MAX ? -ENOMSG : 0;
}

int pmkv_versioning_put(const struct pmkv_versioning *history, const void *value, size_t value_len,
			struct pmkv_versioning_revision *made)
{
	struct pmkv_versioning_revision unwanted;
	struct exchange exchange = {
		.op.opcode = PMKV_OP_INVOKE_PUT,
		.op.flags = PMKV_CREATE | PMKV_DETACHED,
		.op.value = value,
		.op.value_len = value_len,
		.op.create_len = ROOT_BYTES,
	};
	int rc;

	if (made && !sized(made))
		return -EINVAL;
	rc = exchange_run(&exchange, history, "versioning put");
	rc = rc ?: parse_revision(&exchange.response, made ?: &unwanted);
	pmkv_free(exchange.op.buf);
	return rc;
}

/* A revision that is being fetched, a piece at a time. */
struct fetch {
	struct pmkv_versioning_revision revision;
	uint8_t *data; /* from malloc(), as all is that pmkv_free() takes */
	size_t done;
};

static int take_piece(struct fetch *fetch, struct exchange *exchange)
{
	const struct pmkv_response *piece = &exchange->response;
	struct pmkv_versioning_revision seen = { 0 };

	if (parse_revision(piece, &seen) || next_response(exchange))
		return -ENOMSG;
	if (!fetch->data) {
		fetch->revision = seen;
		fetch->data = malloc(seen.len + 1);
		if (!fetch->data)
			return -ENOMEM;
		fetch->data[seen.len] = 0;
	}
	/* The key was erased meanwhile, and its numbers began again. */
	if (seen.time_ns != fetch->revision.time_ns || seen.len != fetch->revision.len)
		return -ENOENT;
	if (piece->len > seen.len - fetch->done || (seen.len && !piece->len))
		return -ENOMSG;
	memcpy(fetch->data + fetch->done, piece->data, piece->len);
	fetch->done += piece->len;
	return 0;
}

int pmkv_versioning_get(const struct pmkv_versioning *history, int64_t which, void **value,
			struct pmkv_versioning_revision *found)
{
	struct fetch fetch = { 0 };
	int rc;

	if (!value || !sized(found))
		return -EINVAL;
	do {
		struct exchange exchange = { .op.opcode = PMKV_OP_INVOKE, .op.flags = PMKV_SHARED };
		char request[64];

		snprintf(request, sizeof(request), "versioning read %" PRId64 " %zu", which,
			 fetch.done);
		rc = exchange_run(&exchange, history, request) ?: take_piece(&fetch, &exchange);
		pmkv_free(exchange.op.buf);
		which = (int64_t)fetch.revision.number;
	} while (!rc && fetch.done < fetch.revision.len);

	if (rc) {
		free(fetch.data);
		return rc;
	}
	fetch.revision.size = found->size;
	*found = fetch.revision;
	*value = fetch.data;
	return 0;
}

int pmkv_versioning_list(const struct pmkv_versioning *history,
			 int (*visit)(const struct pmkv_versioning_revision *revision, void *arg),
			 void *arg)
{
	struct exchange exchange = { .op.opcode = PMKV_OP_INVOKE, .op.flags = PMKV_SHARED };
	struct pmkv_versioning_revision revision = { .size = sizeof(revision) };
	int rc;

	if (!visit)
		return -EINVAL;
	rc = exchange_run(&exchange, history, "versioning list");
	if (!rc && exchange.response.len)
		rc = -ENOMSG;
	while (!rc && !next_response(&exchange))
		rc = parse_revision(&exchange.response, &revision) ?: visit(&revision, arg);
	pmkv_free(exchange.op.buf);
	return rc;
}
