// SPDX-License-Identifier: BSD-3-Clause
/* A host's life: it starts when it is wanted, and stops when its pool is closed or it fails. */
#include "shard/host.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/vm.h"
#include "store/snapshot.h"

#define RETRY_NS      NS_PER_S /* after it could not start */
#define LAST_WORDS_NS NS_PER_S /* from a kill, for its channel to close */
#define EXIT_POLL_NS  NS_PER_MS
#define EXIT_SPIN_NS  (2 * NS_PER_MS)

#define CURE_RESTART "the call may have been done in part, and the next one starts a new host"

static struct host *host_create(struct shard *shard, struct pool *pool)
{
	struct host *host = vm_alloc(sizeof(*host));

	if (!host)
		return NULL;
	host->peer = PEER_HOST;
	host->shard = shard;
	host->pool = pool;
	STAILQ_INIT(&host->results);
	LIST_INSERT_HEAD(&shard->plugins->hosts, host, link);
	pool->host = host;
	return host;
}

static void host_free(struct host *host)
{
	host->pool->host = NULL;
	host->shard->progress = true;
	LIST_REMOVE(host, link);
	vm_free(host->responses);
	vm_free(host);
}

/* 0 if the pool's host can take work; -EAGAIN while it starts; or why it could not. */
int host_ready(struct call *call)
{
	struct host *host = call->pool->host ?: host_create(call->shard, call->pool);

	if (unlikely(!host))
		return failure(&call->shard->err, -ENOMEM, "out of memory");
	if (host->state == HOST_READY)
		return 0;
	if (host->state == HOST_DOWN) {
		if (monotonic_ns() < host->retry_ns) {
			call->shard->err = host->fault;
			return host->fault_rc;
		}
		call->shard->progress |= !host->wanted;
		call->session->slow = host->wanted = true;
	}
	return -EAGAIN;
}

/* The first cause stands. What the host has sent is still read. */
void host_kill(struct host *host, int rc, const char *format, ...)
{
	char text[ERROR_TEXT_MAX];
	va_list args;

	if (host->fault_rc)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	host->fault_rc = failure(&host->fault, rc, "%s", text);
	pidfd_send_signal(host->pidfd, SIGKILL, NULL, 0);
	host->deadline_ns = monotonic_ns() + LAST_WORDS_NS;
}

static void host_disconnect(struct host *host)
{
	pv_close(host->ep);
	host->ep = NULL;
	/* A process that is exiting already keeps its status. */
	pidfd_send_signal(host->pidfd, SIGKILL, NULL, 0);
	host->last_state = host->state;
	host->state = HOST_DYING;
	host->deadline_ns = monotonic_ns() + EXIT_SPIN_NS;
	host->shard->progress = true;
}

void host_garbled(struct host *host)
{
	host->garbled = true;
	host_kill(host, -EOWNERDEAD, "a plugin wrote junk to the host's channel");
}

/* Slot 0's call has ended. */
void host_done(struct host *host, int rc, const char *text, uint32_t len)
{
	if (host->state == HOST_READY && work_running(host)) {
		work_end(host, rc, text, len);
		return;
	}
	if (host->state == HOST_READY || host->order_due) {
		host_garbled(host);
		return;
	}
	slot_release(host, &host->slots[0]);
	if (rc) {
		host_kill(host, -ENOEXEC, "%.*s", (int)len, text);
	} else if (host->state == HOST_STARTING && !host->fault_rc) {
		host->state = HOST_READY;
		host->calls++;
		host->pool->recovered = true;
	}
}

bool host_event(const struct pv_wc *event)
{
	struct host *host = event->context;

	if (!host || host->peer != PEER_HOST)
		return false;
	if (event->event == PV_COMPLETED) {
		if (!host->garbled)
			channel_completed(host, event->wr);
		return true;
	}
	if (event->status != -ECONNRESET)
		host_garbled(host);
	host_disconnect(host);
	return true;
}

static void start_failed(struct host *host, int rc)
{
	host->fault_rc = failure(&host->fault, rc, "pool \"%s\": its plugins cannot start: %s",
				 host->pool->name, host->fault.text);
	host->retry_ns = monotonic_ns() + RETRY_NS;
	host->pool->plugin_restarts++;
	/* Its data must stay within reach. */
	host->pool->recovered = true;
	shard_log(host->shard, LOG_ERR, "%s", host->fault.text);
	while (host->end)
		work_end(host, rc, host->fault.text, (uint32_t)strlen(host->fault.text));
}

static void host_start(struct host *host)
{
	struct pool *pool = host->pool;
	struct store_usage usage;
	int rc;

	/* First, so that the rebuild does not count against a plugin's time. */
	pool_touch(host->shard, pool);
	if (!pool->failed &&
	    (store_usage(pool->store, &usage) || snapshots_save_own(pool->store))) {
		pool_set_working(host->shard, pool, true);
		return;
	}
	host->wanted = false;
	host->shard->progress = true;
	rc = host_spawn(host, &host->fault);
	if (rc) {
		start_failed(host, rc == -EOPNOTSUPP ? rc : -ENOEXEC);
		return;
	}
	host->state = HOST_STARTING;
	host->fault_rc = 0;
	host->garbled = false;
	host->calls++;
	channel_open(host);
}

static void explain_exit(struct host *host, const siginfo_t *info)
{
	struct error *err = &host->fault;

	if (info->si_code == CLD_EXITED && info->si_status == ADO_EXIT_MEMORY)
		host->fault_rc = failure(
			err, -ENOMEM, "a plugin ran out of memory, whose limit is %" PRIu64 " MiB",
			host->shard->plugins->setup.memory_bytes / MIB);
	else if (info->si_code == CLD_EXITED)
		host->fault_rc = failure(err, -EOWNERDEAD, "a plugin's host exited with status %d",
					 info->si_status);
	else
		host->fault_rc = failure(err, -EOWNERDEAD, "a plugin crashed (%s)",
					 sigdescr_np(info->si_status) ?: "cause unknown");
}

/* Only the running call is to blame. The others never began, and the next host gets them. */
static void calls_fail(struct host *host)
{
	struct error err;

	error_set(&err, "pool \"%s\": %s; " CURE_RESTART, host->pool->name, host->fault.text);
	host->pool->recovered = false;
	host->pool->plugin_restarts++;
	shard_log(host->shard, LOG_ERR, "pool \"%s\": %s", host->pool->name, host->fault.text);
	for (bool more = true; more && work_running(host); more = host->garbled) {
		host->slots[0].dirty = true;
		work_end(host, host->fault_rc, err.text, (uint32_t)strlen(err.text));
	}
}

/* Its locks last until it has gone, for until then it can write. */
static void host_reap(struct host *host)
{
	struct pollfd gone = { .fd = host->pidfd, .events = POLLIN };
	siginfo_t info = { 0 };

	if (poll(&gone, 1, 0) < 1) {
		/* It takes less time than the shortest sleep, unless it has much to unmap. */
		if (monotonic_ns() < host->deadline_ns) {
			sched_yield();
			host->shard->progress = true;
		}
		return;
	}
	waitid(P_PIDFD, (id_t)host->pidfd, &info, WEXITED | WNOHANG);
	close(host->pidfd);
	host->state = HOST_DOWN;
	host->deadline_ns = 0;
	host->shard->progress = true;
	pool_touch(host->shard, host->pool);

	for (struct slot *slot = host->slots; slot < host->slots + ADO_SLOTS; slot++) {
		slot->dirty = true;
		slot_release(host, slot);
	}
	if (!host->fault_rc && (host->last_state != HOST_STOPPING || info.si_status))
		explain_exit(host, &info);
	if (host->last_state == HOST_STARTING)
		start_failed(host, -ENOEXEC);
	else if (host->fault_rc)
		calls_fail(host);
	works_restart(host);
}

static void host_watch(struct host *host)
{
	if (host->garbled) {
		host_disconnect(host);
	} else if (host->deadline_ns && (host->fault_rc || host->timed == host->calls) &&
		   monotonic_ns() >= host->deadline_ns) {
		if (host->fault_rc)
			host_disconnect(host);
		else
			host_kill(host, -ETIME, "a plugin passed its time limit of %.3g s",
				  (double)host->shard->plugins->timeout_ns / NS_PER_S);
	} else if (host->parked_slots) {
		channel_retry(host);
	}
}

static void host_step(struct host *host)
{
	bool held = host->held;

	host->held = false;
	if (!STAILQ_EMPTY(&host->results))
		results_deliver(host);
	if (host->ep)
		host_watch(host);
	if (host->state == HOST_DYING)
		host_reap(host);
	if (host->state != HOST_DOWN)
		return;
	if (!host->pool->users) {
		works_restart(host);
		host_free(host);
	} else if (held) {
		host->shard->progress = true;
	} else if (host->wanted || host->end) {
		host_start(host);
	}
}

/* Before the sessions have their turns. */
void hosts_step(struct shard *shard)
{
	struct host *host, *next;

	LIST_FOREACH_SAFE(host, &shard->plugins->hosts, link, next)
		host_step(host);
	if (unlikely(atomic_load_explicit(&shard->plugins->has_notices, memory_order_relaxed)))
		notices_deliver(shard);
}

/* A call's time counts from the end of the one before. */
static void host_time(struct host *host)
{
	if (host->fault_rc)
		return;
	if (host->state == HOST_READY && !host->end) {
		host->deadline_ns = 0;
	} else if (!host->deadline_ns || host->timed != host->calls) {
		host->deadline_ns = monotonic_ns() + host->shard->plugins->timeout_ns;
		host->timed = host->calls;
	}
}

static void host_send(struct host *host)
{
	struct shard *shard = host->shard;

	if ((!host->pool->users || host->held) && host->state == HOST_READY && !host->end) {
		host->state = HOST_STOPPING;
		host->order_due = true;
	}
	if (host->ep) {
		channel_send(host);
		host_time(host);
	}
	if (host->state == HOST_DYING)
		shard_due(shard, monotonic_ns() + EXIT_POLL_NS);
	else if (host->deadline_ns)
		shard_due(shard, host->deadline_ns);

	shard->progress |= host->first_turn != host->next_first_turn ||
			   (host->state == HOST_DOWN && !host->pool->users);
	host->first_turn = host->next_first_turn;
	host->next_first_turn = 0;
}

/* After the round's commits, so that no plugin builds on what is only staged. */
void hosts_send(struct shard *shard)
{
	struct host *host;

	LIST_FOREACH(host, &shard->plugins->hosts, link)
		host_send(host);
	shard->plugins->round++;
}

static bool hosts_stopping(const struct shard *shard)
{
	const struct host *host;

	LIST_FOREACH(host, &shard->plugins->hosts, link) {
		if (!host->pool->users)
			return true;
	}
	return false;
}

void shard_settle(struct shard *shard)
{
	uint64_t idle_since_ns = 0;

	while (shard->plugins && hosts_stopping(shard)) {
		if (shard_step(shard)) {
			idle_since_ns = 0;
		} else {
			idle_since_ns = idle_since_ns ?: monotonic_ns();
			shard_wait(shard, idle_since_ns, 0);
		}
	}
}
