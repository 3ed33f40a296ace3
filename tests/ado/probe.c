// SPDX-License-Identifier: BSD-3-Clause
/* The probe's commands that behave. */
#include "probe.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <syslog.h>

#define UNDO_ID 0x756e646f

/* An allocation of the pool's: what a key held before a change that is under way. */
struct undo {
	uint64_t open;
	char key[56];
	char bytes[8];
};

static sem_t gate;
static char events[4096];
static pthread_t thread;
static bool thread_runs;
static int thread_rc;
static char thread_script[256];

static int script_run(struct pmkv_call *call, char *script);

int say(struct run *run, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	return run->ops->respond(run->call, text, strlen(text));
}

static void persist(struct run *run, void *to, const void *from, size_t len)
{
	memmove(to, from, len);
	run->ops->flush(run->call, to, len);
	run->ops->fence(run->call);
}

static int find_id(struct run *run, struct pmkv_allocation *found)
{
	*found = (struct pmkv_allocation){ .size = sizeof(*found) };
	return run->ops->allocation(run->call, run->value, run->number[1], found)
		       ?: found->id == run->number[1] ? 0
						      : -ENOENT;
}

/* The commands of one line. */
#define COMMAND(name, result)                 \
	static int do_##name(struct run *run) \
	{                                     \
		return (result);              \
	}
#define CALL(op, ...) (run->ops->op)(run->call, __VA_ARGS__)

COMMAND(echo, say(run, "%s", run->word[1]))
COMMAND(key, CALL(respond, run->call->key, run->call->key_len))
COMMAND(value, CALL(respond, run->value->data, run->value->len))
COMMAND(about,
	say(run, "%zu%s%s%s", run->value->len, run->value->flags &PMKV_CREATE ? ",new" : "",
	    run->value->flags &PMKV_SHARED ? ",shared" : "", !run->value->data ? ",none" : ""))
COMMAND(aligned, (uintptr_t)run->value->data % 64 ? -EFAULT : 0)
COMMAND(detached, CALL(respond, run->call->detached, run->call->detached_len))
COMMAND(unlock, CALL(unlock, run->value))
COMMAND(resize, CALL(resize, run->value, run->number[1]))
COMMAND(erase, CALL(erase, run->word[1], strlen(run->word[1])))
COMMAND(adopt, CALL(adopt, run->value, run->number[1]))
COMMAND(free, CALL(deallocate, run->value, run->number[1]))
COMMAND(commit, run->ops->commit(run->call))
COMMAND(fail, CALL(fail, -(int)run->number[1], "as %s asked", run->word[2]))
COMMAND(return, (int)run->number[1])
COMMAND(pid, say(run, "%d", getpid()))
COMMAND(name, say(run, "%s", run->call->pool_name))
COMMAND(pool, (run->value = NULL, 0))
COMMAND(events, say(run, "%s", events) ?: (*events = '\0'))

static int do_params(struct run *run)
{
	int rc = 0;

	for (const char *const *param = run->call->params; *param && !rc; param++)
		rc = say(run, "%s", *param);
	return rc;
}

static int do_set(struct run *run)
{
	persist(run, (char *)run->value->data + run->number[2], run->word[1], strlen(run->word[1]));
	return 0;
}

/* A store with no flush. */
static int do_poke(struct run *run)
{
	memcpy(run->value->data, run->word[1], strlen(run->word[1]));
	return 0;
}

/* A store with a flush, and no fence. */
static int do_late(struct run *run)
{
	do_poke(run);
	CALL(flush, run->value->data, run->value->len);
	return 0;
}

static int do_paint(struct run *run)
{
	memset(run->value->data, *run->word[1], run->value->len);
	CALL(flush, run->value->data, run->value->len);
	return 0;
}

static int do_add(struct run *run)
{
	uint64_t sum = *(uint64_t *)run->value->data + 1;

	persist(run, run->value->data, &sum, sizeof(sum));
	return run->call->key_len ? say(run, "%" PRIu64, sum) : 0;
}

/* open KEY [LETTERS [LEN]]: s for shared, k for keep, c for create, x for exclusively so. */
static int do_open(struct run *run)
{
	const char *how = run->word[2];
	unsigned flags = (strchr(how, 's') ? PMKV_SHARED : 0) | (strchr(how, 'k') ? PMKV_KEEP : 0) |
			 (strchr(how, 'c') ? PMKV_CREATE : 0) | (strchr(how, 'x') ? PMKV_EXCL : 0);

	run->opened.size = sizeof(run->opened);
	run->value = &run->opened;
	return CALL(open, run->word[1], strlen(run->word[1]), flags, run->number[3], run->value);
}

/* Unlocks a value that was erased, after another has been opened. */
static int do_stale(struct run *run)
{
	struct pmkv_value gone = run->opened;

	return do_open(run) ?: CALL(unlock, &gone);
}

/* Opens keys until one fails, or it has as many as asked; with a second number, unlocks each. */
static int do_many(struct run *run)
{
	struct pmkv_value value = { .size = sizeof(value) };
	int rc = 0;

	for (uint64_t i = 0; i < run->number[1] && !rc; i++) {
		rc = CALL(open, &i, sizeof(i), PMKV_CREATE, sizeof(i), &value);
		if (!rc)
			persist(run, value.data, &i, sizeof(i));
		if (!rc && run->number[2])
			rc = CALL(unlock, &value);
	}
	return rc;
}

/* alloc ID LEN [TEXT] */
static int do_alloc(struct run *run)
{
	char *data;
	int rc = CALL(allocate, run->value, run->number[1], run->number[2], (void **)&data);

	for (size_t i = 0; !rc && i < run->number[2]; i++)
		rc = data[i] || (uintptr_t)data % 64 ? -EFAULT : 0;
	if (!rc)
		persist(run, data, run->word[3], strlen(run->word[3]));
	return rc;
}

static int do_allocs(struct run *run)
{
	void *data;
	int rc = 0;

	for (uint64_t id = 0; id < run->number[1] && !rc; id++)
		rc = CALL(allocate, run->value, id, 100, &data);
	return rc;
}

static int do_blob(struct run *run)
{
	struct pmkv_allocation found;

	return find_id(run, &found) ?: CALL(respond, found.data, found.len);
}

static int do_list(struct run *run)
{
	struct pmkv_allocation found = { .size = sizeof(found) };
	int rc = 0;

	for (uint64_t id = 0; !rc; id = found.id + 1)
		rc = CALL(allocation, run->value, id, &found)
			     ?: say(run, "%" PRIu64 ":%zu", found.id, found.len);
	return rc == -ENOENT ? 0 : rc;
}

static int say_key(const struct pmkv_entry *entry, void *arg)
{
	struct run *run = arg;
	struct pmkv_pool_info info = { .size = sizeof(info) };

	/* A visitor may use the call. */
	return CALL(pool_info, &info) ?: CALL(respond, entry->key, entry->key_len);
}

static int do_find(struct run *run)
{
	struct pmkv_query query = { .size = sizeof(query),
				    .match = PMKV_MATCH_REGEX,
				    .pattern = run->word[1],
				    .pattern_len = strlen(run->word[1]) };

	return CALL(find, &query, say_key, run);
}

static int count_key(const struct pmkv_entry *entry, void *arg)
{
	++*(size_t *)arg;
	return 0;
}

static int do_iterate(struct run *run)
{
	size_t count = 0;

	return CALL(iterate, NULL, count_key, &count) ?: say(run, "%zu", count);
}

/* The number of values written since a time, and the sum of their keys' and values' bytes. */
static int do_refs(struct run *run)
{
	struct pmkv_reference *vector;
	uint64_t sum = 0;
	size_t count;
	int rc = CALL(references, run->number[1], 0, &vector, &count);

	if (rc)
		return rc;
	for (const struct pmkv_reference *ref = vector; ref < vector + count; ref++) {
		for (size_t i = 0; i < ref->key_len; i++)
			sum += ((const uint8_t *)ref->key)[i];
		for (size_t i = 0; i < ref->value_len; i++)
			sum += ((const uint8_t *)ref->value)[i];
	}
	free(vector);
	return say(run, "%zu %" PRIu64, count, sum);
}

static int do_info(struct run *run)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	return CALL(pool_info, &info)
		       ?: say(run, "%" PRIu64 " %" PRIu64, info.count, info.total_bytes / MIB);
}

static int do_log(struct run *run)
{
	CALL(log, LOG_WARNING, "%s", run->word[1]);
	return 0;
}

/* Waits for SIGUSR1. */
static int do_gate(struct run *run)
{
	while (sem_wait(&gate))
		;
	return 0;
}

static void gate_open(int signo)
{
	sem_post(&gate);
}

static int undo_find(struct pmkv_call *call, struct undo **undo)
{
	struct pmkv_allocation found = { .size = sizeof(found) };
	int rc = call->ops->allocation(call, NULL, UNDO_ID, &found);

	*undo = found.data;
	return rc;
}

/* Begins a transaction on the value's first 8 bytes, and never ends it. */
static int do_begin(struct run *run)
{
	struct undo *undo;
	uint64_t open = 1;
	int rc = CALL(allocate, NULL, UNDO_ID, sizeof(*undo), (void **)&undo);

	if (rc)
		return rc;
	persist(run, undo->key, run->call->key, run->call->key_len);
	persist(run, undo->bytes, run->value->data, sizeof(undo->bytes));
	persist(run, &undo->open, &open, sizeof(open));
	return 0;
}

static int roll_back(struct pmkv_call *call)
{
	struct run run = { call, call->ops, .opened.size = sizeof(run.opened) };
	struct undo *undo;

	if (undo_find(call, &undo))
		return 0;
	if (undo->open && !call->ops->open(call, undo->key, strlen(undo->key), 0, 0, &run.opened))
		persist(&run, run.opened.data, undo->bytes, sizeof(undo->bytes));
	return call->ops->deallocate(call, NULL, UNDO_ID);
}

static void *thread_main(void *arg)
{
	struct pmkv_call *call = arg;

	thread_rc = script_run(call, thread_script);
	call->ops->end(call);
	return NULL;
}

static sem_t thread_reached;

/* "thread a_b,c" runs "a b;c" on a thread, and returns once that has come to "reach". */
static int do_thread(struct run *run)
{
	struct pmkv_call *call;
	int rc = CALL(begin, &call);

	snprintf(thread_script, sizeof(thread_script), "%s", run->word[1]);
	for (char *at = thread_script; *at; at++)
		*at = (char)(*at == '_' ? ' ' : *at == ',' ? ';' : *at);
	rc = rc ?: -pthread_create(&thread, NULL, thread_main, call);
	thread_runs = !rc;
	while (!rc && sem_wait(&thread_reached))
		;
	return rc;
}

COMMAND(reach, sem_post(&thread_reached))

static int do_join(struct run *run)
{
	if (thread_runs)
		pthread_join(thread, NULL);
	thread_runs = false;
	return thread_rc;
}

/* Locks a key, adds to it and lets go, many times. */
static int do_churn(struct run *run)
{
	int rc = 0;

	for (uint64_t i = 0; i < run->number[3] && !rc; i++)
		rc = do_open(run) ?: do_add(run) ?: do_unlock(run);
	return rc;
}

#define IS(name)                 \
	{                        \
#name, do_##name \
	}

static const struct command commands[] = {
	IS(about),  IS(add),	 IS(adopt),  IS(aligned),  IS(alloc),  IS(allocs),  IS(begin),
	IS(blob),   IS(churn),	 IS(commit), IS(detached), IS(echo),   IS(erase),   IS(events),
	IS(fail),   IS(find),	 IS(free),   IS(gate),	   IS(info),   IS(iterate), IS(join),
	IS(key),    IS(late),	 IS(list),   IS(log),	   IS(many),   IS(name),    IS(open),
	IS(paint),  IS(params),	 IS(pid),    IS(poke),	   IS(pool),   IS(reach),   IS(refs),
	IS(resize), IS(return ), IS(set),    IS(stale),	   IS(thread), IS(unlock),  IS(value),
	{ 0 },
};

static const struct command *command_find(const struct command *table, const char *name)
{
	while (table->name && strcmp(table->name, name) != 0)
		table++;
	return table->name ? table : NULL;
}

static int script_run(struct pmkv_call *call, char *script)
{
	struct run run = { .call = call, .ops = call->ops, .value = &call->value };
	int rc = 0;

	for (char *line; !rc && (line = strsep(&script, ";")) && *line;) {
		bool tried = *line == '?';
		const struct command *command;

		line += tried;
		for (int i = 0; i < WORDS_MAX; i++) {
			run.word[i] = strsep(&line, " ") ?: "";
			run.number[i] = strtoull(run.word[i], NULL, 0);
		}
		command =
			command_find(commands, run.word[0]) ?: command_find(misdeeds, run.word[0]);
		rc = command ? command->run(&run) : -ENOSYS;
		if (tried)
			rc = say(&run, "%s", rc ? strerrorname_np(-rc) : "ok");
	}
	return rc;
}

/* Runs the script that a parameter holds. */
static int param_run(struct pmkv_call *call, const char *name)
{
	for (const char *const *param = call->params; *param; param++) {
		char script[256];

		if (strncmp(*param, name, strlen(name)) != 0)
			continue;
		snprintf(script, sizeof(script), "%s", *param + strlen(name));
		return script_run(call, script);
	}
	return 0;
}

static int start(struct pmkv_call *call, void **state)
{
	sem_init(&gate, 0, 0);
	sem_init(&thread_reached, 0, 0);
	signal(SIGUSR1, gate_open);
	*state = events;
	return roll_back(call) ?: param_run(call, "start=");
}

static int invoke(struct pmkv_call *call, void *state)
{
	static char script[PMKV_REQUEST_MAX + 1];

	*(char *)mempcpy(script, call->request, call->request_len) = '\0';
	return script_run(call, script);
}

static void notify(struct pmkv_call *call, void *state, unsigned event)
{
	static const char *const names[] = {
		"", "put", "get", "erase", "join", "leave", "message"
	};
	size_t used = strlen(state);

	snprintf((char *)state + used, sizeof(events) - used, "%s(%.*s=%.*s%.*s)", names[event],
		 (int)call->key_len, (const char *)call->key, (int)MIN(call->value.len, 8),
		 (const char *)call->value.data ?: "", (int)call->request_len,
		 (const char *)call->request);
	param_run(call, "notify=");
}

static void stop(struct pmkv_call *call, void *state)
{
	param_run(call, "stop=");
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION + VERSION_SKEW,
	.start = start,
	.invoke = invoke,
	.notify = notify,
	.stop = stop,
};
