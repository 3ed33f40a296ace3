// SPDX-License-Identifier: BSD-3-Clause
/* The storage peer: it turns a request into a reply. Results are 0 or -errno, with words. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "driver.h"

#define OPEN_FLAGS (PMKV_CREATE | PMKV_EXCL | PMKV_RDONLY | PMKV_DSA_RELAXED)

static_assert(sizeof(struct pmkv_dsa_request) == 296, "the request has changed");
static_assert(sizeof(struct pmkv_dsa_reply) == 1024, "the reply has changed");
static_assert(sizeof(struct pmkv_dsa_pool) == 272, "a listed pool has changed");

struct exchange {
	struct pd *pd;
	struct pmkv_dsa_request request;
	const char *data;
	size_t data_len;
	struct pmkv_dsa_reply reply;
	FILE *out; /* the reply's message; a list goes straight into it */
	struct error err;
};

static int connect_to(struct exchange *exchange, const char *uri, size_t len)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts),
					  .timeout_ms = exchange->request.timeout_ms };
	struct context *context = exchange->pd->context;
	int rc;

	free(context->uri);
	context->uri = strndup(uri, len);
	if (!context->uri)
		return failure(&exchange->err, -ENOMEM, "out of memory");
	rc = pmkv_connect(context->uri, &opts, &context->conn);
	if (rc)
		return failure(&exchange->err, rc, "%s", pmkv_errmsg(NULL));
	rc = standin_start(context);
	if (!rc)
		return 0;
	pmkv_disconnect(context->conn);
	context->conn = NULL;
	return failure(&exchange->err, -rc, "cannot start the driver's thread: %s", strerror(rc));
}

static int connect_by_default(struct exchange *exchange)
{
	const char *uri = secure_getenv("PMKV_URI");

	if (exchange->pd->context->conn)
		return 0;
	if (!uri || !*uri)
		return failure(
			&exchange->err, -EDESTADDRREQ,
			"no store is chosen; set PMKV_URI, or send PMKV_DSA_CONNECT with a URI");
	return connect_to(exchange, uri, strlen(uri));
}

static int serve_connect(struct exchange *exchange)
{
	const struct context *context = exchange->pd->context;
	size_t len = strnlen(exchange->data, exchange->data_len);

	if (!len)
		return connect_by_default(exchange);
	if (!context->conn)
		return connect_to(exchange, exchange->data, len);
	if (strlen(context->uri) == len && !memcmp(context->uri, exchange->data, len))
		return 0;
	return failure(&exchange->err, -EISCONN,
		       "this context is connected to %s; open the device again for another store",
		       context->uri);
}

static int list_pool(const char *name, uint64_t size, void *arg)
{
	struct pmkv_dsa_pool pool = { .size = sizeof(pool), .total_bytes = size };
	struct exchange *exchange = arg;

	if (exchange->reply.count++ < exchange->request.count) {
		snprintf(pool.name, sizeof(pool.name), "%s", name);
		fwrite(&pool, sizeof(pool), 1, exchange->out);
	}
	return 0;
}

static int serve_list(struct exchange *exchange)
{
	struct context *context = exchange->pd->context;
	int rc = connect_by_default(exchange);

	if (rc)
		return rc;
	rc = pmkv_pool_list(context->conn, list_pool, exchange);
	return rc ? failure(&exchange->err, rc, "%s", pmkv_errmsg(context->conn)) : 0;
}

static int serve_open(struct exchange *exchange)
{
	unsigned flags = exchange->request.flags;

	if (flags & PMKV_CREATE ? flags & PMKV_RDONLY : flags & PMKV_EXCL)
		return failure(&exchange->err, -EINVAL,
			       "PMKV_EXCL needs PMKV_CREATE, and PMKV_RDONLY rules it out");
	if (!exchange->data_len)
		return failure(&exchange->err, -EINVAL,
			       "the key is empty; send it after the request");
	if (exchange->data_len > PMKV_KEY_MAX || exchange->request.length > PMKV_VALUE_MAX)
		return failure(&exchange->err, -E2BIG, "a key has at most %u bytes, and a value %u",
			       PMKV_KEY_MAX, PMKV_VALUE_MAX);
	if (!memchr(exchange->request.pool, 0, sizeof(exchange->request.pool)))
		return failure(&exchange->err, -E2BIG,
			       "a pool's name has at most %u bytes, and then a zero",
			       PMKV_NAME_MAX);
	return connect_by_default(exchange)
		       ?: region_open(exchange->pd, &exchange->request, exchange->data,
				      exchange->data_len, &exchange->reply, &exchange->err);
}

static int serve_release(struct exchange *exchange)
{
	struct range *range = range_find(exchange->pd, exchange->request.tag, RANGE_REGION);

	if (!range)
		return failure(&exchange->err, -ENOKEY,
			       "no region of this protection domain has the tag %#x",
			       exchange->request.tag);
	region_release(range);
	return 0;
}

enum part {
	PART_DATA = 1 << 0,
	PART_TIMEOUT = 1 << 1,
	PART_COUNT = 1 << 2,
	PART_REGION = 1 << 3,
	PART_TAG = 1 << 4,
	PART_UNKNOWN = 1 << 5,
};

/* What a request does not take is refused, so that a later driver can give it a meaning. */
static const struct {
	int (*serve)(struct exchange *exchange);
	unsigned parts;
	const char *takes;
} handlers[] = {
	[PMKV_DSA_CONNECT] = { serve_connect, PART_DATA | PART_TIMEOUT, "a URI and timeout_ms" },
	[PMKV_DSA_LIST] = { serve_list, PART_COUNT, "count" },
	[PMKV_DSA_OPEN] = { serve_open, PART_DATA | PART_REGION,
			    "a key, pool, pool_size, length and its four flags" },
	[PMKV_DSA_RELEASE] = { serve_release, PART_TAG, "tag" },
};

static unsigned parts_set(const struct exchange *exchange)
{
	const struct pmkv_dsa_request *request = &exchange->request;
	bool region = request->flags || request->length || request->pool_size || *request->pool;

	return (exchange->data_len ? PART_DATA : 0) | (request->timeout_ms ? PART_TIMEOUT : 0) |
	       (request->count ? PART_COUNT : 0) | (region ? PART_REGION : 0) |
	       (request->tag ? PART_TAG : 0) | (request->flags & ~OPEN_FLAGS ? PART_UNKNOWN : 0);
}

static int parse(struct exchange *exchange, const char *message, size_t len)
{
	struct pmkv_dsa_request *request = &exchange->request;

	memcpy(request, message, MIN(len, sizeof(*request)));
	if (request->size < sizeof(*request) || request->size > len)
		return failure(&exchange->err, -EINVAL,
			       "the message must start with a whole struct pmkv_dsa_request, "
			       "whose size is set");
	for (size_t i = sizeof(*request); i < request->size; i++) {
		if (message[i])
			return failure(
				&exchange->err, -E2BIG,
				"the request sets a field that is newer than the driver; upgrade it");
	}
	if (request->opcode >= ARRAY_SIZE(handlers) || !handlers[request->opcode].serve)
		return failure(&exchange->err, -EOPNOTSUPP, "the driver does not know request %u",
			       request->opcode);
	exchange->data = message + request->size;
	exchange->data_len = len - request->size;
	if (parts_set(exchange) & ~handlers[request->opcode].parts)
		return failure(&exchange->err, -EINVAL,
			       "this request takes only %s; zero the rest, and send nothing more",
			       handlers[request->opcode].takes);
	return 0;
}

static int serve(struct exchange *exchange)
{
	int (*handler)(struct exchange *) = handlers[exchange->request.opcode].serve;
	int rc = handler(exchange);

	/* The daemon may be back, and this was only how its absence was noticed. */
	if (rc == -ECONNRESET && !(exchange->request.flags & PMKV_EXCL) && !exchange->reply.count)
		rc = handler(exchange);
	return rc;
}

/* Leaves the reply with @qp. Fails only for want of memory. */
int peer_serve(struct qp *qp, const void *message, size_t len)
{
	struct exchange exchange = { .pd = qp->pd, .reply.size = sizeof(exchange.reply) };
	struct pmkv_dsa_reply *reply = &exchange.reply;
	bool failed;

	exchange.out = open_memstream(&qp->reply, &qp->reply_len);
	if (!exchange.out)
		return ENOMEM;
	if (fwrite(reply, sizeof(*reply), 1, exchange.out))
		reply->result = parse(&exchange, message, len) ?: serve(&exchange);
	failed = ferror(exchange.out);
	if (fclose(exchange.out) || failed) {
		free(qp->reply);
		qp->reply = NULL;
		return ENOMEM;
	}
	if (reply->result) {
		reply->count = 0;
		snprintf(reply->message, sizeof(reply->message), "%s", exchange.err.text);
		qp->reply_len = sizeof(*reply);
	}
	memcpy(qp->reply, reply, sizeof(*reply));
	return 0;
}
