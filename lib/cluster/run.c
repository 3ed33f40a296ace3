// SPDX-License-Identifier: BSD-3-Clause
/* Sending operations: to each partition's replicas, and to all the partitions, at once. */
#include "cluster/round.h"

/* Between stamps the replicas count versions up by themselves. */
#define STAMP_NS NS_PER_MS

static const struct replica_request state_request = { .action = REPLICA_STATE };

static int op_check(struct error *err, const struct pmkv_op *op, bool atomic)
{
	bool invokes = wire_op_invokes(op->opcode);
	bool ranged = op->opcode == PMKV_OP_READ || op->opcode == PMKV_OP_WRITE;
	bool valued = wire_op_stores(op->opcode) || op->opcode == PMKV_OP_SWAP ||
		      op->opcode == PMKV_OP_INVOKE_PUT;
	size_t value_len = valued ? op->value_len : 0;
	size_t len = op->opcode == PMKV_OP_READ ? op->buf_len : value_len;

	if (op->opcode == WIRE_REPLICA || (invokes && atomic) || (op->offset && !ranged))
		return failure(err, -EINVAL,
			       "opcode %u is unknown, or takes no offset, or cannot be atomic",
			       op->opcode);
	if ((op->key_len && !op->key) || (value_len && !op->value) ||
	    (invokes && op->request_len && !op->request))
		return failure(err, -EINVAL, "the key, the value or the request is NULL");
	if (ranged && (op->offset > PMKV_VALUE_MAX || len > PMKV_VALUE_MAX - op->offset))
		return failure(err, -E2BIG, "the range ends past the limit of a value, %u bytes",
			       PMKV_VALUE_MAX);
	if (invokes)
		return wire_check_invoke(op->opcode, op->flags, op->key_len, op->request_len,
					 value_len, op->create_len, err);
	return wire_check_op(op->opcode, op->flags, atomic, op->key_len, value_len, err);
}

/* The caller's structs may be longer than the library's. */
static struct pmkv_op *op_at(struct pmkv_op *ops, size_t i)
{
	return (void *)((char *)ops + i * ops->size);
}

static int op_admit(struct pmkv_cluster_pool *pool, struct pmkv_op *ops, size_t i, bool atomic,
		    size_t *key_bytes)
{
	const struct layout *layout = &pool->layout;
	const struct pmkv_op *op = op_at(ops, i);
	struct error *err = &layout->cluster->err;
	bool swaps = op->opcode == PMKV_OP_SWAP;
	uint32_t index;
	int rc = struct_check(op, sizeof(*op), "pmkv_op", err) ?: op_check(err, op, atomic);

	if (rc || !(atomic || swaps))
		return rc;
	index = partition_of(layout, op->key, op->key_len);
	if ((swaps && index != partition_of(layout, op->value, op->value_len)) ||
	    (atomic && index != partition_of(layout, ops->key, ops->key_len)))
		return failure(
			err, -EXDEV,
			"the keys lie in different partitions; give them the same text between '{' and '}'");
	*key_bytes += op->key_len + (swaps ? op->value_len : 0);
	if (atomic && (i == PMKV_ATOMIC_OPS_MAX || *key_bytes > PMKV_ATOMIC_KEYS_MAX))
		return failure(
			err, -E2BIG,
			"the atomic batch is past its limit of %u operations and %u bytes of keys",
			PMKV_ATOMIC_OPS_MAX, PMKV_ATOMIC_KEYS_MAX);
	return 0;
}

/* If any is malformed, none runs. */
static int ops_admit(struct pmkv_cluster_pool *pool, struct pmkv_op *ops, size_t count, bool atomic)
{
	size_t key_bytes = 0;
	int rc = struct_check(ops, sizeof(*ops), "pmkv_op", &pool->layout.cluster->err);

	for (size_t i = 0; !rc && i < count; i++) {
		rc = op_admit(pool, ops, i, atomic, &key_bytes);
		for (size_t j = 0; rc && j < count; j++)
			op_at(ops, j)->result = i == j ? rc : -ECANCELED;
	}
	return rc;
}

static void task_add(struct round *round, struct pmkv_cluster_pool *pool, struct task *task,
		     struct pmkv_op *op)
{
	struct part *part = &pool->parts[partition_of(&pool->layout, op->key, op->key_len)];

	task->op = op;
	task->next = NULL;
	task->writes = round->atomic || replica_op_changes(op->opcode, op->flags);
	if (part->leg) {
		part->leg->last->next = task;
	} else {
		part->leg = &round->legs[round->leg_count++];
		part->leg->part = part;
		part->leg->first = task;
		part->leg->stalled_ns = 0;
	}
	part->leg->last = task;
}

/* Binds its partition, failing the tasks for which that cannot be done. */
static void leg_prepare(struct round *round, struct leg *leg, struct retry *retry)
{
	struct part *part = leg->part;

	leg->count = 0;
	while (leg->first) {
		bool writes = leg->first->writes;
		int rc = (writes ? pool_check_writer(part->pool) : 0)
				 ?: part_ready(part, writes, retry);

		for (const struct task *task = leg->first; task && task->writes == writes;
		     task = task->next) {
			if (rc)
				task_end(round, leg, rc);
			else
				leg->count++;
		}
		if (!rc)
			break;
	}
	leg->members = part->record.members;
}

static void enqueue(struct round *round, struct link *link, struct pmkv_op *op)
{
	if (!link->queued && !link->pending)
		round->links[round->link_count++] = link;
	link->queue[link->queued++] = op;
}

/* -ESTALE marks an operation that was never sent. */
static void submit(struct round *round, unsigned flags)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < round->link_count; i++) {
		struct link *link = round->links[i];

		if (link->conn && !pmkv_submit(link->conn, link->queue, link->queued, flags))
			link->pending += link->queued;
		else
			for (uint32_t j = 0; j < link->queued; j++)
				link->queue[j]->result = -ESTALE;
		link->queued = 0;
		if (link->pending)
			round->links[kept++] = link;
	}
	round->link_count = kept;
}

static void leg_stamp(struct round *round, struct leg *leg)
{
	struct part *part = leg->part;
	uint64_t now_ns = clock_ns(CLOCK_REALTIME);

	if (now_ns - part->stamped_ns < STAMP_NS)
		return;
	part->stamped_ns = now_ns;
	part->version = MAX(part->version, now_ns);
	leg->stamp = (struct replica_request){ REPLICA_STAMP, .version = part->version };
	for (uint32_t i = 0; i < leg->members.count; i++) {
		leg->stamps[i] = replica_op(part->handles[i], &leg->stamp, &leg->states[i]);
		enqueue(round, leg->members.links[i], &leg->stamps[i]);
	}
}

static void leg_send(struct round *round, struct leg *leg)
{
	struct part *part = leg->part;
	struct task *task = leg->first;
	uint32_t copies = task->writes ? leg->members.count : 1;

	if (task->writes) {
		leg_stamp(round, leg);
		part->version += leg->count;
	}
	if (round->atomic)
		submit(round, 0);
	for (uint32_t sent = 0; sent < leg->count; sent++, task = task->next) {
		for (uint32_t i = 0; i < copies; i++) {
			uint32_t member = task->writes ? i : part->reader;

			task->copies[i] = task_copy(task, part->handles[member]);
			enqueue(round, leg->members.links[member], &task->copies[i]);
		}
	}
	if (round->atomic)
		submit(round, PMKV_ATOMIC);
	for (uint32_t i = 0; i < leg->members.count; i++) {
		leg->asks[i] = replica_op(part->handles[i], &state_request, &leg->states[i]);
		enqueue(round, leg->members.links[i], &leg->asks[i]);
	}
}

/* Each must be attended now and then: a long value moves only inside its connection's calls. */
static void await(struct round *round)
{
	while (round->link_count) {
		uint32_t kept = 0;

		for (uint32_t i = 0; i < round->link_count; i++) {
			struct link *link = round->links[i];
			int wait_ms = i ? 0 : round->link_count > 1 ? 1 : -1;
			size_t count = 0;

			pmkv_poll(link->conn, link->queue, ARRAY_SIZE(link->queue), wait_ms,
				  &count);
			link->pending -= (uint32_t)count;
			if (link->pending)
				round->links[kept++] = link;
		}
		round->link_count = kept;
	}
}

/* Writes that every new epoch refuses are not sent for ever. */
static void leg_conclude(struct round *round, struct leg *leg)
{
	const struct task *first = leg->first;

	if (first->writes)
		leg_conclude_writes(round, leg);
	else
		leg_conclude_reads(round, leg);
	leg->stalled_ns = leg->first != first ? 0 : leg->stalled_ns ?: monotonic_ns();
	if (!leg->stalled_ns || monotonic_ns() - leg->stalled_ns < round->cluster->timeout_ns)
		return;
	error_set(&round->cluster->err,
		  "partition %u of pool \"%s\" keeps changing its epoch; check its nodes' logs",
		  leg->part->index, leg->part->pool->layout.name);
	while (leg->first)
		task_end(round, leg, -ETIMEDOUT);
}

/* Returns whether anything was left to send. */
static bool round_run(struct round *round, struct retry *retry)
{
	struct leg *leg, *end = round->legs + round->leg_count;
	uint32_t sent = 0;

	for (leg = round->legs; leg < end; leg++)
		leg_prepare(round, leg, retry);
	for (leg = round->legs; leg < end; leg++) {
		if (leg->count)
			leg_send(round, leg);
		sent += leg->count;
	}
	round->lone = sent == 1;
	submit(round, 0);
	await(round);
	round->recovery = (struct retry){ .cluster = round->cluster };

	/* First, so that recovering one partition does not wait for a dead shard all over again. */
	for (leg = round->legs; leg < end; leg++) {
		for (uint32_t i = 0; leg->count && i < leg->members.count; i++) {
			if (is_lost(leg->asks[i].result))
				link_result(round->cluster, leg->members.links[i],
					    leg->asks[i].result);
		}
	}
	for (leg = round->legs; leg < end; leg++) {
		if (leg->count)
			leg_conclude(round, leg);
	}
	return sent;
}

static void window_run(struct round *round, struct pmkv_cluster_pool *pool, struct pmkv_op *ops,
		       size_t first, size_t end)
{
	struct retry retry = { .cluster = round->cluster };
	bool left = true;

	round->leg_count = 0;
	for (size_t i = first; i < end; i++)
		task_add(round, pool, &round->tasks[i - first], op_at(ops, i));
	while (left && round_run(round, &retry)) {
		left = false;
		for (uint32_t i = 0; i < round->leg_count; i++)
			left |= round->legs[i].first != NULL;
	}
	for (uint32_t i = 0; i < round->leg_count; i++)
		round->legs[i].part->leg = NULL;
}

int pmkv_cluster_run(struct pmkv_cluster_pool *pool, struct pmkv_op *ops, size_t count,
		     unsigned flags)
{
	struct pmkv_cluster *cluster;
	struct round *round;
	int rc = pool_check(pool);

	if (rc)
		return rc;
	cluster = pool->layout.cluster;
	if (flags & ~PMKV_ATOMIC || (count && !ops))
		return failure(&cluster->err, -EINVAL,
			       "the operations are NULL, or a flag is not PMKV_ATOMIC");
	rc = count ? ops_admit(pool, ops, count, flags) : 0;
	if (rc)
		return rc;
	round = cluster->round = cluster->round ?: calloc(1, sizeof(*round));
	if (!round)
		return no_memory(cluster);

	round->cluster = cluster;
	round->atomic = flags;
	round->failed = NULL;
	for (size_t first = 0; first < count; first += ROUND_OPS)
		window_run(round, pool, ops, first, MIN(count, first + ROUND_OPS));
	if (!round->failed)
		return 0;
	cluster->err = round->failure;
	return round->failed->result;
}
