// SPDX-License-Identifier: BSD-3-Clause
/* The cdp plugin's requests. requests.h lists them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "work.h"

#define QUANTUM_DEFAULT 65536U

struct task {
	struct index index;
	struct worker *worker;
	const struct request *request;
	const uint64_t *args;
	struct reply reply;
	bool made_work;
};

static uint64_t now_ns(const struct task *task)
{
	return task->request->now_ns ?: clock_ns(CLOCK_REALTIME);
}

static uint64_t add_capped(uint64_t a, uint64_t b)
{
	return a + MIN(b, UINT64_MAX - a);
}

static int respond(struct task *task, const void *data, size_t len)
{
	return task->index.call->ops->respond(task->index.call, len ? data : "", len);
}

/* Changes */

static int supplanted(struct index *index)
{
	return refuse(index, -ECANCELED,
		      "the index belongs to the writer %" PRIu64
		      " now; configure it with a higher number to take it over",
		      index->state.writer);
}

static int check_writer(struct task *task)
{
	return task->request->writer == task->index.state.writer ? 0 : supplanted(&task->index);
}

/* Quanta that are full go to the background work. If the pool is full, a later call retries. */
static void hand_over(struct task *task)
{
	struct index *index = &task->index;

	log_spill(index, index->count - index->count % index->quantum);
	task->made_work = true;
}

static int run_age(struct task *task)
{
	int rc = retain_age(&task->index, now_ns(task));

	if (rc)
		return rc;
	index_commit(&task->index);
	hand_over(task);
	return 0;
}

/* @missing: the key has no index. */
static int configure(struct task *task, bool missing)
{
	struct index *index = &task->index;
	struct state policy = { task->args[0], .keep_ns = task->args[1],
				.keep_quanta = task->args[2], .writer = task->request->writer };
	uint64_t quantum = task->args[3];

	if (policy.flags & ~(uint64_t)(PMKV_CDP_RECLAIM | PMKV_CDP_ARCHIVE))
		return refuse(index, -EINVAL, "the policy has an unknown flag");
	if (quantum > PMKV_CDP_QUANTUM_MAX)
		return refuse(index, -E2BIG, "a quantum has at most %u records",
			      PMKV_CDP_QUANTUM_MAX);
	if (policy.flags & PMKV_CDP_ARCHIVE && !task->worker->tier.uri)
		return refuse(index, -EINVAL, "there is no tier to archive to; set cdp.tier");
	if (missing)
		return index_create(index, &policy, quantum ?: QUANTUM_DEFAULT, now_ns(task));

	if (task->args[4])
		return refuse(index, -EEXIST, "the key has an index already");
	if ((quantum && quantum != index->quantum) ||
	    (policy.flags ^ index->state.flags) & PMKV_CDP_RECLAIM)
		return refuse(
			index, -EINVAL,
			"the quantum's size and PMKV_CDP_RECLAIM cannot change; make a new index");
	if (policy.writer < index->state.writer)
		return supplanted(index);
	index->state.writer = policy.writer;
	index->state.flags = policy.flags;
	index->state.keep_ns = policy.keep_ns;
	index->state.keep_quanta = policy.keep_quanta;
	index_commit(index);
	return 0;
}

static int run_configure(struct task *task)
{
	return configure(task, false);
}

/* Makes the reply's value the time of the next records. */
static int choose_time(struct task *task)
{
	uint64_t newest_ns;
	int rc = check_writer(task) ?: log_newest(&task->index, &newest_ns);

	if (rc)
		return rc;
	if (task->request->now_ns && !task->request->clock && task->request->now_ns <= newest_ns)
		return refuse(&task->index, -EALREADY,
			      "the index has reached the time %" PRIu64 "; give a later one",
			      newest_ns);
	task->reply.value = now_ns(task);
	task->reply.value = MAX(task->reply.value, newest_ns + 1);
	return 0;
}

/*
 * History ages in the commit that fills a quantum, so that no crash can part the two.
 * A restore, whose count is 0, ages nothing: its caller may yet want an earlier instant.
 */
static int append(struct task *task, const struct request_write *writes, size_t count)
{
	struct index *index = &task->index;
	bool fills = index->count % index->quantum + count >= index->quantum;
	int rc = log_append(index, writes, count, task->reply.value);

	if (!rc && fills && writes->count)
		rc = retain_age(index, task->reply.value);
	if (rc)
		return rc;
	index_commit(index);
	if (fills)
		hand_over(task);
	return 0;
}

static int run_update(struct task *task)
{
	const struct request_write *writes = (const void *)(task->request + 1);
	struct index *index = &task->index;
	size_t len = index->call->request_len - sizeof(struct request);
	size_t count = len / sizeof(*writes);
	size_t spare = RESTORE_SPARE;

	if (!count || count > PMKV_CDP_WRITES_MAX || len % sizeof(*writes))
		return refuse(index, -EINVAL, "an update has 1 to %u writes", PMKV_CDP_WRITES_MAX);
	for (size_t i = 0; i < count; i++) {
		if (!run_valid(writes[i].block, writes[i].count, writes[i].address))
			return refuse(index, -EINVAL, "write %zu is empty, or ends past 2^64 - 1",
				      i);
		if (writes[i].address != PMKV_CDP_HOLE)
			spare = TAIL_SPARE;
	}
	return choose_time(task) ?: log_reserve(index, count, spare) ?: append(task, writes, count);
}

/* The record only names a position, so a restore takes no time and no room. */
static int run_restore(struct task *task)
{
	struct index *index = &task->index;
	struct request_write record = { .block = index->state.restored };
	int rc = choose_time(task) ?: retain_check(index, task->args[0]);

	rc = rc ?: log_position(index, task->args[0], &record.address) ?: log_reserve(index, 1, 0);
	if (rc)
		return rc;
	index->state.restored = index->count + 1;
	return append(task, &record, 1);
}

static int run_hold(struct task *task)
{
	struct index *index = &task->index;
	uint64_t time_ns = now_ns(task);
	struct hold hold = { task->args[0], task->args[1], add_capped(time_ns, task->args[2]) };
	int rc = hold.id ? 0 : refuse(index, -EINVAL, "a hold's id cannot be 0");

	if (!rc && hold.time_ns == PMKV_CDP_LATEST)
		rc = log_newest(index, &hold.time_ns);
	rc = rc ?: retain_hold(index, hold, time_ns);
	if (!rc)
		index_commit(index);
	return rc;
}

static int check_ticket(struct index *index, uint64_t ticket)
{
	if (!(index->state.flags & PMKV_CDP_RECLAIM))
		return refuse(index, -EINVAL, "the index was made without PMKV_CDP_RECLAIM");
	if (ticket > index->state.aged)
		return refuse(index, -EINVAL, "the ticket is not from this index");
	return 0;
}

static int run_release(struct task *task)
{
	struct index *index = &task->index;
	int rc = check_writer(task) ?: check_ticket(index, task->args[0]);

	if (rc || task->args[0] <= index->state.released)
		return rc;
	index->state.released = task->args[0];
	index_commit(index);
	hand_over(task);
	return 0;
}

/* Questions */

/* Takes @runs. The reply's next is where they were known to end, if that is short of the question.
 */
static int respond_page(struct task *task, int rc, struct runs *runs)
{
	if (runs->count > PAGE_RUNS) {
		task->reply.next = runs->at[PAGE_RUNS].block;
		runs->count = PAGE_RUNS;
	}
	rc = rc ?: respond(task, runs->at, runs->count * sizeof(*runs->at));
	free(runs->at);
	return rc;
}

/* Later pages name the position: no time would do, since writes and ageing go on between them. */
static int choose_position(struct task *task, uint64_t *position)
{
	struct index *index = &task->index;

	if (!task->args[3])
		return retain_check(index, task->args[0])
			       ?: log_position(index, task->args[0], position);
	*position = task->args[0];
	if (*position < index->state.aged || *position > index->count)
		return refuse(index, -ERANGE,
			      "the instant aged out during the query; hold it first");
	return 0;
}

static int run_query(struct task *task)
{
	struct window asked = window_of(task->args[1], task->args[2]), window = asked;
	struct runs map = { 0 };
	int rc = choose_position(task, &task->reply.value);

	rc = rc ?: map_at(&task->index, task->reply.value, &window, PAGE_RUNS, &map);
	task->reply.next = window.end < asked.end ? window.end : 0;
	return respond_page(task, rc, &map);
}

static int run_reclaim(struct task *task)
{
	struct index *index = &task->index;
	uint64_t ticket = task->args[0];
	struct runs dead = { 0 };
	int rc = check_ticket(index, ticket);

	if (!rc && (ticket ?: index->state.aged) > index->state.released)
		rc = retain_dead(index, &ticket, window_of(task->args[1], PMKV_CDP_END), &dead);
	task->reply.value = ticket;
	return respond_page(task, rc, &dead);
}

/* A point in the log, and what came before it. */
struct mark {
	uint64_t position;
	struct totals totals;
};

static int mark_before(struct index *index, uint64_t time_ns, struct mark *mark)
{
	return log_position(index, time_ns - !!time_ns, &mark->position)
		       ?: log_totals(index, mark->position, &mark->totals);
}

/* It goes backwards, as the chain of restores does. */
static int run_activity(struct task *task)
{
	uint64_t start_ns = task->args[0], period_ns = task->args[1], count = task->args[2];
	struct index *index = &task->index;
	struct restore restore = { .earlier = index->state.restored };
	struct pmkv_cdp_period *periods;
	struct mark start = { 0 }, end = { 0 };
	int rc;

	if (count > PMKV_CDP_PERIODS_MAX)
		return refuse(index, -E2BIG, "ask for at most %u periods", PMKV_CDP_PERIODS_MAX);
	if (!count || !period_ns || period_ns > (UINT64_MAX - start_ns) / count)
		return refuse(index, -EINVAL, "the periods are empty, or end past 2^64 - 1");
	periods = calloc(count, sizeof(*periods));
	if (!periods)
		return -ENOMEM;
	rc = mark_before(index, start_ns + count * period_ns, &end);
	for (uint64_t i = count; !rc && i--; end = start) {
		rc = mark_before(index, start_ns + i * period_ns, &start);
		periods[i] = (struct pmkv_cdp_period){
			.size = sizeof(*periods),
			.start_ns = start_ns + i * period_ns,
			.records = end.position - start.position,
			.written = end.totals.written - start.totals.written,
			.trimmed = end.totals.trimmed - start.totals.trimmed,
		};
		while (!rc && restore.earlier > start.position) {
			periods[i].restores += restore.earlier <= end.position;
			rc = log_restore(index, restore.earlier, &restore);
		}
	}
	rc = rc ?: respond(task, periods, count * sizeof(*periods));
	free(periods);
	return rc;
}

static int count_bytes(const struct index *index, uint64_t *bytes)
{
	struct pmkv_allocation found = { 0 };
	int rc;

	*bytes = index->value->len;
	for (uint64_t id = 0; !(rc = index_allocation(index, id, ID_SUMMARY(1), &found));
	     id = found.id + 1)
		*bytes += found.len;
	return rc == -ENOENT ? 0 : rc;
}

static int run_info(struct task *task)
{
	struct index *index = &task->index;
	const struct state *state = &index->state;
	const struct hold *holds = index_holds(index);
	uint64_t time_ns = now_ns(task);
	struct totals totals;
	struct pmkv_cdp_info info = {
		.size = sizeof(info),
		.flags = (uint32_t)state->flags,
		.keep_ns = state->keep_ns,
		.keep_quanta = state->keep_quanta,
		.quantum_records = index->quantum,
		.writer = state->writer,
		.now_ns = time_ns,
		.created_ns = index->root->created_ns,
		.oldest_ns = state->oldest_ns,
		.records = index->count,
		.aged = state->aged,
		.unreleased = state->aged - state->released,
	};
	int rc = holds ? log_totals(index, index->count, &totals) : -EUCLEAN;

	if (rc)
		return rc;
	info.address_end = totals.address_end;
	for (unsigned i = 0; i < PMKV_CDP_HOLDS_MAX; i++)
		info.holds += holds[i].until_ns > time_ns;
	return log_newest(index, &info.newest_ns) ?: count_bytes(index, &info.used_bytes)
						  ?: respond(task, &info, sizeof(info));
}

/* The steps themselves are taken once the guard is unlocked. */
static int run_work(struct task *task)
{
	struct index *index = &task->index;

	return log_spill(index, index->count - index->count % index->quantum);
}

static const struct {
	int (*run)(struct task *task);
	bool reads_only;
} verbs[VERBS] = {
	[VERB_CONFIGURE] = { run_configure, false }, [VERB_INFO] = { run_info, true },
	[VERB_UPDATE] = { run_update, false },	     [VERB_QUERY] = { run_query, true },
	[VERB_RESTORE] = { run_restore, false },     [VERB_ACTIVITY] = { run_activity, true },
	[VERB_HOLD] = { run_hold, false },	     [VERB_AGE] = { run_age, false },
	[VERB_RECLAIM] = { run_reclaim, true },	     [VERB_RELEASE] = { run_release, false },
	[VERB_WORK] = { run_work, false },
};

static int check_request(struct pmkv_call *call, const struct request *request)
{
	if (call->request_len < sizeof(*request) || !request->verb || request->verb >= VERBS)
		return call->ops->fail(call, -EPROTONOSUPPORT,
				       "the request is unknown; use libpmkv-cdp of this version");
	if (!call->value.data)
		return call->ops->fail(call, -EINVAL, "the request needs a key");
	if (call->flags & PMKV_SHARED && !verbs[request->verb].reads_only)
		return call->ops->fail(call, -EROFS, "a change needs an exclusive lock");
	if (request->now_ns > INT64_MAX)
		return call->ops->fail(call, -EINVAL, "give a time before the year 2262");
	return 0;
}

static int run(struct task *task, struct pmkv_call *call)
{
	uint32_t verb = task->request->verb;
	int rc;

	pthread_mutex_lock(&task->worker->guard);
	rc = index_open(&task->index, call, &call->value);
	if (rc == -ENOENT && verb == VERB_CONFIGURE && call->flags & PMKV_CREATE)
		rc = configure(task, true);
	else if (!rc)
		rc = verbs[verb].run(task);
	index_close(&task->index);
	pthread_mutex_unlock(&task->worker->guard);

	if (task->made_work)
		worker_ask(task->worker, call);
	/* Steps may be what makes room for the spill. */
	if (verb == VERB_WORK && (!rc || rc == -ENOSPC)) {
		int more = worker_help(task->worker, call, task->args[0], true);

		task->reply.value = more == 1;
		rc = more ? MIN(more, 0) : rc;
	}
	return rc;
}

static int invoke(struct pmkv_call *call, void *state)
{
	struct task task = { .worker = state, .request = call->request, .reply = { REPLY_MAGIC } };
	int rc;

	if (call->request_len < sizeof(REQUEST_MAGIC) ||
	    memcmp(call->request, REQUEST_MAGIC, sizeof(REQUEST_MAGIC)))
		return 0;
	rc = check_request(call, task.request);
	if (rc)
		return rc;
	task.args = task.request->args;
	rc = run(&task, call);
	if (rc == -EUCLEAN)
		return call->ops->fail(
			call, rc, "the index is damaged; try another instant, or erase the key");
	return rc ?: respond(&task, &task.reply, sizeof(task.reply)) ?: PMKV_HANDLED;
}

static int start(struct pmkv_call *call, void **state)
{
	return worker_create(call, (struct worker **)state);
}

static void stop(struct pmkv_call *call, void *state)
{
	worker_destroy(state);
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.start = start,
	.invoke = invoke,
	.stop = stop,
};
