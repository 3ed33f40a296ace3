// SPDX-License-Identifier: BSD-3-Clause
/* libpmkv-cdp: the plugin's requests as calls. */
#include <errno.h>
#include <string.h>

#include "../sized.h"
#include "clock.h"
#include "requests.h"
#include "root.h"

/* One invocation's outcome. Its buf is for pmkv_free(), and data lies within that. */
struct answer {
	void *buf;
	struct reply reply;
	const void *data;
	size_t len;
};

static int op_make(const struct pmkv_cdp *index, struct request *request, unsigned flags,
		   struct pmkv_op *op)
{
	int rc = sized_check(index, sizeof(*index));

	if (rc || index->reserved)
		return rc ?: -EINVAL;
	memcpy(request->magic, REQUEST_MAGIC, sizeof(request->magic));
	request->writer = index->writer;
	request->now_ns = index->now_ns;
	request->clock = index->run && !index->now_ns;
	if (request->clock)
		request->now_ns = clock_ns(CLOCK_REALTIME);
	*op = (struct pmkv_op){
		.size = sizeof(*op),
		.opcode = PMKV_OP_INVOKE,
		.flags = flags,
		.pool = index->pool,
		.key = index->key,
		.key_len = index->key_len,
		.request = request,
		.request_len = sizeof(*request),
		.create_len = flags & PMKV_CREATE ? sizeof(struct root) : 0,
	};
	return 0;
}

static int op_run(const struct pmkv_cdp *index, struct pmkv_op *op)
{
	return index->run ? index->run(op, index->arg) : pmkv_run(index->conn, op, 1, 0);
}

/* The plugin ends the call, so its responses are the last. */
static int answer_read(const struct pmkv_op *op, struct answer *answer)
{
	struct pmkv_response next = { .size = sizeof(next) }, last = { 0 }, before = { 0 };

	*answer = (struct answer){ .buf = op->buf };
	if (op->result)
		return op->result;
	while (!pmkv_response_next(op->buf, op->responses_len, &next)) {
		before = last;
		last = next;
	}
	if (last.len != sizeof(answer->reply))
		return -ENOMSG;
	memcpy(&answer->reply, last.data, last.len);
	if (before.layer == last.layer) {
		answer->data = before.data;
		answer->len = before.len;
	}
	return answer->reply.magic == REPLY_MAGIC ? 0 : -ENOMSG;
}

static int ask(const struct pmkv_cdp *index, struct request request, unsigned flags,
	       struct answer *answer)
{
	struct pmkv_op op;
	int rc = op_make(index, &request, flags, &op) ?: op_run(index, &op);

	*answer = (struct answer){ 0 };
	return rc ?: answer_read(&op, answer);
}

/* Makes a change. @value is NULL, or receives the reply's. */
static int tell(const struct pmkv_cdp *index, struct request request, unsigned flags,
		uint64_t *value)
{
	struct answer answer;
	int rc = ask(index, request, flags, &answer);

	if (!rc && value)
		*value = answer.reply.value;
	pmkv_free(answer.buf);
	return rc;
}

#define REQUEST(what, ...) ((struct request){ .verb = (what), .args = { __VA_ARGS__ } })

int pmkv_cdp_configure(const struct pmkv_cdp *index, const struct pmkv_cdp_policy *policy,
		       unsigned flags)
{
	int rc = sized_check(policy, sizeof(*policy));

	if (rc || (flags && (flags & ~PMKV_EXCL) != PMKV_CREATE))
		return rc ?: -EINVAL;
	/* The plugin judges PMKV_EXCL, since a crash can leave a key that has no index yet. */
	return tell(index,
		    REQUEST(VERB_CONFIGURE, policy->flags, policy->keep_ns, policy->keep_quanta,
			    policy->quantum_records, flags & PMKV_EXCL),
		    flags & PMKV_CREATE, NULL);
}

int pmkv_cdp_info(const struct pmkv_cdp *index, struct pmkv_cdp_info *info)
{
	struct answer answer;
	uint32_t size;
	int rc;

	if (!info || info->size < sizeof(*info))
		return -EINVAL;
	rc = ask(index, REQUEST(VERB_INFO, 0), PMKV_SHARED, &answer);
	if (!rc && answer.len < sizeof(*info))
		rc = -ENOMSG;
	if (!rc) {
		size = info->size;
		memcpy(info, answer.data, sizeof(*info));
		info->size = size;
	}
	pmkv_free(answer.buf);
	return rc;
}

int pmkv_cdp_prepare(const struct pmkv_cdp *index, const struct pmkv_cdp_write *writes,
		     size_t count, void *request, struct pmkv_op *op)
{
	struct request head = { .verb = VERB_UPDATE };
	int rc;

	if (!count || !request || !op || count > PMKV_CDP_WRITES_MAX)
		return count > PMKV_CDP_WRITES_MAX ? -E2BIG : -EINVAL;
	for (size_t i = 0; i < count; i++) {
		rc = sized_check(writes, sizeof(*writes));
		if (rc || writes->reserved)
			return rc ?: -EINVAL;
		memcpy((uint8_t *)request + PMKV_CDP_REQUEST_BYTES(i), &writes->block,
		       sizeof(struct request_write));
		writes = (const void *)((const uint8_t *)writes + writes->size);
	}
	rc = op_make(index, &head, 0, op);
	if (rc)
		return rc;
	op->request = memcpy(request, &head, sizeof(head));
	op->request_len = PMKV_CDP_REQUEST_BYTES(count);
	return 0;
}

int pmkv_cdp_finish(struct pmkv_op *op, uint64_t *time_ns)
{
	struct answer answer;
	int rc = op ? answer_read(op, &answer) : -EINVAL;

	if (!rc && time_ns)
		*time_ns = answer.reply.value;
	if (op) {
		pmkv_free(op->buf);
		op->buf = NULL;
	}
	return rc;
}

int pmkv_cdp_update(const struct pmkv_cdp *index, const struct pmkv_cdp_write *writes, size_t count,
		    uint64_t *time_ns)
{
	uint8_t request[PMKV_CDP_REQUEST_BYTES(PMKV_CDP_WRITES_MAX)];
	struct pmkv_op op;

	return pmkv_cdp_prepare(index, writes, count, request, &op)
		       ?: op_run(index, &op)
		       ?: pmkv_cdp_finish(&op, time_ns);
}

/* Visits the runs of every page. The reply's value and next become the first two arguments. */
static int visit_pages(const struct pmkv_cdp *index, struct request *request, uint64_t end,
		       pmkv_cdp_visit_fn *visit, void *arg)
{
	struct run pending = { 0 }; /* it may go on in the next page */
	struct answer answer;
	int rc;

	do {
		const struct run *runs;

		request->args[2] = end - request->args[1];
		rc = ask(index, *request, PMKV_SHARED, &answer);
		if (answer.reply.next &&
		    (answer.reply.next <= request->args[1] || answer.reply.next >= end))
			rc = rc ?: -ENOMSG;
		runs = answer.data;
		for (size_t i = 0; !rc && i < answer.len / sizeof(*runs); i++) {
			if (run_joins(&pending, &runs[i])) {
				pending.count += runs[i].count;
				continue;
			}
			if (pending.count)
				rc = visit(pending.block, pending.count, pending.address, arg);
			pending = runs[i];
		}
		pmkv_free(answer.buf);
		request->args[0] = answer.reply.value;
		request->args[1] = answer.reply.next;
		request->args[3] = true;
	} while (!rc && answer.reply.next);
	return rc || !pending.count ? rc
				    : visit(pending.block, pending.count, pending.address, arg);
}

int pmkv_cdp_query(const struct pmkv_cdp *index, uint64_t time_ns, uint64_t block, uint64_t count,
		   pmkv_cdp_visit_fn *visit, void *arg)
{
	if (!visit)
		return -EINVAL;
	return visit_pages(index, &REQUEST(VERB_QUERY, time_ns, block), window_of(block, count).end,
			   visit, arg);
}

int pmkv_cdp_restore(const struct pmkv_cdp *index, uint64_t time_ns, uint64_t *made_ns)
{
	return tell(index, REQUEST(VERB_RESTORE, time_ns), 0, made_ns);
}

int pmkv_cdp_activity(const struct pmkv_cdp *index, uint64_t start_ns, uint64_t period_ns,
		      size_t count, int (*visit)(const struct pmkv_cdp_period *period, void *arg),
		      void *arg)
{
	struct answer answer;
	int rc;

	if (!visit)
		return -EINVAL;
	rc = ask(index, REQUEST(VERB_ACTIVITY, start_ns, period_ns, count), PMKV_SHARED, &answer);
	if (!rc && answer.len != count * sizeof(struct pmkv_cdp_period))
		rc = -ENOMSG;
	for (size_t i = 0; !rc && i < count; i++)
		rc = visit((const struct pmkv_cdp_period *)answer.data + i, arg);
	pmkv_free(answer.buf);
	return rc;
}

int pmkv_cdp_hold(const struct pmkv_cdp *index, uint64_t id, uint64_t time_ns, uint64_t lease_ns)
{
	return tell(index, REQUEST(VERB_HOLD, id, time_ns, lease_ns), 0, NULL);
}

int pmkv_cdp_age(const struct pmkv_cdp *index)
{
	return tell(index, REQUEST(VERB_AGE, 0), 0, NULL);
}

struct reclaimer {
	int (*visit)(uint64_t address, uint64_t count, void *arg);
	void *arg;
};

static int visit_dead(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	const struct reclaimer *reclaimer = arg;

	return reclaimer->visit(address, count, reclaimer->arg);
}

int pmkv_cdp_reclaim(const struct pmkv_cdp *index,
		     int (*visit)(uint64_t address, uint64_t count, void *arg), void *arg,
		     uint64_t *ticket)
{
	struct request request = { .verb = VERB_RECLAIM };
	struct reclaimer reclaimer = { visit, arg };
	int rc;

	if (!visit || !ticket)
		return -EINVAL;
	rc = visit_pages(index, &request, PMKV_CDP_END, visit_dead, &reclaimer);
	*ticket = rc ? 0 : request.args[0];
	return rc;
}

int pmkv_cdp_release(const struct pmkv_cdp *index, uint64_t ticket)
{
	return tell(index, REQUEST(VERB_RELEASE, ticket), 0, NULL);
}

int pmkv_cdp_settle(const struct pmkv_cdp *index)
{
	uint64_t more = true;
	int rc = 0;

	while (!rc && more)
		rc = tell(index, REQUEST(VERB_WORK, UINT64_MAX), 0, &more);
	return rc;
}
