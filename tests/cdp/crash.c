// SPDX-License-Identifier: BSD-3-Clause
/* The plugin and its client library under the power-loss simulator, against the model. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "alloc.h"
#include "host/host.h"
#include "model.h"
#include "wire/wire.h"

#define KEY "volume"

void model_fail(const struct pmkv_cdp *index, const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	host_fail(index->arg, "%s", text);
}

static int run(struct pmkv_op *op, void *host)
{
	const struct invocation invocation = {
		.key = KEY,
		.flags = op->flags,
		.create_len = op->create_len,
		.request = op->request,
		.request_len = op->request_len,
	};
	const void *data;
	size_t len;

	op->result = host_invoke(host, &invocation);
	for (size_t i = 0; !op->result && (data = host_response(host, i, &len)); i++) {
		struct wire_response head = { .len = (uint32_t)len };
		size_t at = op->responses_len;

		op->responses_len += wire_response_size(head.len);
		op->buf = must(realloc(op->buf, op->responses_len));
		memcpy(mempcpy((uint8_t *)op->buf + at, &head, sizeof(head)), data, len);
	}
	return op->result;
}

static struct pmkv_cdp index_on(struct host *host)
{
	return (struct pmkv_cdp){ .size = sizeof(struct pmkv_cdp), .run = run, .arg = host };
}

/* The host has no thread, so the background work is done here, or by updates that find it late. */
static void settle(struct host *host, const struct model *model)
{
	struct pmkv_cdp index = index_on(host);
	uint64_t want = model_allocations(model), got;
	int rc = pmkv_cdp_settle(&index);

	if (rc)
		host_fail(host, "settling fails: %s", strerror(-rc));
	got = host_allocations(host);
	if (got != want && (got != want + 1 || !(model->count % model->policy.quantum_records)))
		host_fail(host, "it has settled with %" PRIu64 " allocations, not %" PRIu64, got,
			  want);
}

static bool step(struct host *host, struct rng *rng)
{
	struct model *model = host_allow(host);

	if (!model->created_ns) {
		model_create(model, index_on(host), 0, rng);
	} else if (rng_one_in(rng, 100)) {
		memset(model, 0, sizeof(*model));
		host_erase(host, KEY);
	} else if (rng_one_in(rng, 8)) {
		settle(host, model);
	} else {
		model_step(model, index_on(host), rng);
	}
	return true;
}

/* The index cannot show what has aged out, so this finds the allowed model that it agrees with. */
static uint64_t observe(struct host *host, struct rng *rng, void *state)
{
	struct pmkv_cdp_info info = { .size = sizeof(info) };
	struct pmkv_cdp index = index_on(host);
	const struct model *model;
	int rc;

	for (size_t i = 0; (model = host_allowed(host, i)); i++)
		index.now_ns = MAX(index.now_ns, model->now_ns);
	rc = pmkv_cdp_info(&index, &info);
	if (rc == -ENOENT)
		return 0;
	if (rc)
		host_fail(host, "the info fails: %s", strerror(-rc));
	for (size_t i = 0; (model = host_allowed(host, i)); i++) {
		if (model->created_ns && model_fits(model, &info))
			memcpy(state, model, sizeof(*model));
	}
	model = state;
	if (!model->created_ns)
		host_fail(host, "the info fits no state that is allowed: lost or torn");
	model_check(model, index, rng);
	if (rng_one_in(rng, 8)) {
		settle(host, model);
		model_check(model, index, rng);
	}
	return host_allocations(host);
}

const struct scenario scenario = {
	.state_bytes = sizeof(struct model),
	.pool_bytes = 2 * MIB,
	.step = step,
	.observe = observe,
};
