// SPDX-License-Identifier: BSD-3-Clause
/* What the replies of a round mean: which operations have happened, and with what result. */
#include "cluster/round.h"

/* What became of a write, or of an atomic batch, if it is not as one member answered. */
enum {
	SEND_AGAIN = -1,
	UNKNOWN = -2,
};

void task_end(struct round *round, struct leg *leg, int rc)
{
	struct pmkv_op *op = leg->first->op;
	const struct pmkv_op *failed = round->failed;

	op->result = rc;
	leg->first = leg->first->next;
	/* An atomic batch reports the operation that stopped it. */
	if (rc && (!failed || op < failed ||
		   (round->atomic && failed->result == -ECANCELED && rc != -ECANCELED))) {
		round->failed = op;
		round->failure = round->cluster->err;
	}
}

static void explain(struct round *round, const struct leg *leg, const struct pmkv_op *copy,
		    const char *words)
{
	struct error *err = &round->cluster->err;
	const char *pool = leg->part->pool->layout.name;
	bool plain = !wire_op_invokes(copy->opcode);

	if (plain && copy->result == -ENOENT)
		error_set(err, "no such key in pool \"%s\"", pool);
	else if (plain && copy->result == -EEXIST)
		error_set(err, "the key exists already in pool \"%s\"", pool);
	else if (copy->result == -ECANCELED)
		error_set(err, "a key of pool \"%s\" is not at the version expected; read it again",
			  pool);
	else if (round->lone && *words)
		error_set(err, "%s", words);
	else
		error_set(err, "partition %u of pool \"%s\": %s", leg->part->index, pool,
			  strerror(-copy->result));
}

/* Gives the caller's operation the results of a copy, and any memory that came with them. */
static void adopt(struct round *round, struct leg *leg, struct pmkv_op *copy, const char *words)
{
	struct pmkv_op *op = leg->first->op;
	int rc = copy->result;

	op->version = copy->version;
	op->value_len = copy->value_len;
	op->responses_len = copy->responses_len;
	if (rc) {
		explain(round, leg, copy, words);
	} else if (!op->buf) {
		op->buf = copy->buf;
		copy->buf = NULL;
	} else if (leg->first->writes && copy->buf && copy->responses_len > op->buf_len) {
		rc = failure(
			&round->cluster->err, -ERANGE,
			"the plugins have run, but their %zu bytes of responses do not fit the buffer",
			copy->responses_len);
	} else if (leg->first->writes && copy->buf) {
		memcpy(op->buf, copy->buf, copy->responses_len);
	}
	task_end(round, leg, rc);
}

/* Whether every member answered within the epoch, and has had at least @position writes. */
static bool all_reached(const struct leg *leg, uint64_t position)
{
	for (uint32_t i = 0; i < leg->members.count; i++) {
		if (leg->asks[i].result || !(leg->states[i].flags & REPLICA_BOUND) ||
		    leg->states[i].position < position)
			return false;
	}
	return true;
}

static const char *words_of(const struct link *link)
{
	return link->conn ? pmkv_errmsg(link->conn) : "";
}

static void read_discard(struct task *task)
{
	if (!task->op->buf)
		pmkv_free(task->copies[0].buf);
	task->copies[0].buf = NULL;
}

static int read_again(struct seat *seat, void *arg)
{
	struct task *task = arg;

	read_discard(task);
	task->copies[0] = task_copy(task, seat->pool);
	return pmkv_run(seat->link->conn, task->copies, 1, 0);
}

/* A value is shown only if every member has it, for then no change of epoch can take it back. */
void leg_conclude_reads(struct round *round, struct leg *leg)
{
	struct part *part = leg->part;
	const struct link *reader = leg->members.links[part->reader];
	bool confirmed = all_reached(leg, leg->states[part->reader].position);
	int rc = 0;

	while (leg->count--) {
		struct task *task = leg->first;

		if (confirmed && task->copies[0].result != -EUCLEAN) {
			adopt(round, leg, task->copies, words_of(reader));
			continue;
		}
		/* A later read must not show an earlier state, nor wait out a second time-out. */
		confirmed = false;
		rc = rc == -ETIMEDOUT ? rc : part_read(part, read_again, task, &round->recovery);
		if (rc == task->copies[0].result && !is_lost(rc)) {
			adopt(round, leg, task->copies, round->cluster->err.text);
		} else {
			read_discard(task);
			task_end(round, leg, rc);
		}
	}
}

/* Of a write; or of an atomic batch, whose other operations are only cancelled. */
static int status_at(const struct task *task, uint32_t count, uint32_t member)
{
	int status = 0;

	for (; count-- && (!status || status == -ECANCELED); task = task->next)
		status = task->copies[member].result ?: status;
	return status;
}

static bool is_refusal(int status)
{
	return status == -EFENCED || status == -ESTALE;
}

/* How much of the round the partition has kept. */
struct verdict {
	bool agreed; /* the members all answered, at one position */
	bool known;
	uint64_t kept; /* writes, or atomic batches */
	int rc;	       /* of the recovery */
	struct error words[PMKV_REPLICAS_MAX];
};

/* Returns the member whose answer stands, SEND_AGAIN or UNKNOWN. */
static int judge(const struct leg *leg, uint32_t count, const struct verdict *verdict, bool kept)
{
	int first = status_at(leg->first, count, 0), answered = UNKNOWN, faulted = SEND_AGAIN;
	bool unanimous = true, refused = true;

	for (uint32_t i = 0; i < leg->members.count; i++) {
		int status = status_at(leg->first, count, i);

		unanimous &= status == first;
		refused &= is_refusal(status);
		if (is_lost(status) || is_refusal(status))
			continue;
		if (!status || (answered == UNKNOWN && !replica_is_fault(status)))
			answered = (int)i;
		if (status && status != -ENOENT && status != -EEXIST && status != -ECANCELED &&
		    status != -ERANGE)
			faulted = (int)i;
	}
	if (verdict->agreed && kept)
		return unanimous ? 0 : UNKNOWN;
	if (unanimous && !is_lost(first) && !is_refusal(first))
		return 0;
	if (refused && !kept)
		return SEND_AGAIN;
	return !verdict->known ? UNKNOWN : kept ? answered : faulted;
}

/* If the members differ, a new epoch settles the round, and starts at the position that it kept. */
static void settle(struct round *round, struct leg *leg, uint32_t units, struct verdict *verdict)
{
	struct part *part = leg->part;
	uint64_t before = part->position, furthest = 0;

	assert(leg->members.count);
	for (uint32_t i = 0; i < leg->members.count; i++) {
		furthest = MAX(furthest, leg->states[i].position);
		verdict->words[i].text[0] = '\0';
		if (round->lone && leg->first->copies[i].result)
			error_set(&verdict->words[i], "%s", words_of(leg->members.links[i]));
	}
	verdict->agreed = all_reached(leg, furthest);
	verdict->rc = 0;
	if (verdict->agreed) {
		part->position = furthest;
	} else {
		part_unbind(part);
		verdict->rc = part_ready(part, true, &round->recovery);
	}
	verdict->kept = part->position - before;
	verdict->known = !verdict->rc && verdict->kept <= units;
	if (verdict->kept != units)
		part->stamped_ns = 0; /* the replicas have halted */
}

static int unknown(struct round *round, const struct verdict *verdict, const struct error *cause)
{
	struct error *err = &round->cluster->err;

	if (verdict->agreed)
		return failure(
			err, -EIO,
			"the replicas answered the write differently, and get the outcome of one; make the plugin deterministic");
	return failure(err, verdict->rc == -ETIMEDOUT ? -ETIMEDOUT : -ECONNRESET,
		       "the write may or may not have happened: %s",
		       verdict->rc ? cause->text : "the replicas that answered it have restarted");
}

void leg_conclude_writes(struct round *round, struct leg *leg)
{
	uint32_t size = round->atomic ? leg->count : 1, units = leg->count / size;
	struct task *sent = leg->first;
	struct verdict verdict;
	struct error cause;
	bool diverged = false;

	settle(round, leg, units, &verdict);
	if (verdict.rc)
		cause = round->cluster->err;
	for (uint32_t unit = 0; unit < units; unit++) {
		int member = judge(leg, size, &verdict, verdict.known && unit < verdict.kept);

		if (member == SEND_AGAIN && !verdict.rc)
			break;
		diverged |= member == UNKNOWN && verdict.agreed;
		for (uint32_t i = 0; i < size; i++) {
			if (member >= 0) {
				adopt(round, leg, &leg->first->copies[member],
				      verdict.words[member].text);
			} else if (member == UNKNOWN) {
				task_end(round, leg, unknown(round, &verdict, &cause));
			} else {
				round->cluster->err = cause;
				task_end(round, leg, verdict.rc);
			}
		}
	}
	for (; leg->count; leg->count--, sent = sent->next) {
		for (uint32_t i = 0; i < leg->members.count; i++)
			pmkv_free(sent->copies[i].buf);
	}
	if (diverged) {
		leg->part->diverged = true;
		part_unbind(leg->part);
		(void)part_ready(leg->part, true, &round->recovery);
	}
}
