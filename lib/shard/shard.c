// SPDX-License-Identifier: BSD-3-Clause
/* The shard's loop: take what is ready, apply it, commit, reply. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "shard/internal.h"

#define POLL_EVENTS 64U

#define DEFAULT_CONNECTIONS_MAX 4096U
#define DEFAULT_POOLS_MAX	4096U

void shard_log(struct shard *shard, int level, const char *format, ...)
{
	char text[2 * ERROR_TEXT_MAX];
	va_list args;

	if (!shard->opts.log)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	shard->opts.log(shard->opts.log_arg, level, text);
}

static void shard_wake(void *arg)
{
	struct shard *shard = arg;

	if (!shard->opts.embedded)
		pv_cq_wake(shard->cq);
}

int shard_create(const struct shard_opts *opts, struct shard **out, struct error *err)
{
	struct shard *shard = calloc(1, sizeof(*shard));
	struct catalog_opts catalog_opts = {
		.path = opts->path,
		.more_paths = opts->more_paths,
		.embedded = opts->embedded,
		.shared = opts->plugins,
		.wake = shard_wake,
		.wake_arg = shard,
		.log = opts->log,
		.log_arg = opts->log_arg,
	};
	int rc;

	if (!shard)
		return failure(err, -ENOMEM, "out of memory");
	shard->opts = *opts;
	shard->started_ns = monotonic_ns();
	shard->opts.connections_max = opts->connections_max ?: DEFAULT_CONNECTIONS_MAX;
	shard->opts.pools_max = opts->pools_max ?: DEFAULT_POOLS_MAX;
	TAILQ_INIT(&shard->active);
	TAILQ_INIT(&shard->strangers);
	pthread_mutex_init(&shard->lock, NULL);
	pthread_mutex_init(&shard->claims_lock, NULL);
	meters_init(&shard->meters);
	sched_getaffinity(0, sizeof(shard->job_cpus), &shard->job_cpus);

	rc = opts->plugins ? plugins_create(shard, err) : 0;
	rc = rc ?: pv_cq_create(&shard->cq, err);
	if (rc)
		goto err_free;
	pv_cq_log_to(shard->cq, opts->log, opts->log_arg);
	rc = catalog_open(&catalog_opts, &shard->catalog, err);
	if (rc)
		goto err_destroy_cq;

	shard->access = access_get(opts->access);
	shard->newest_access = access_get(opts->access);
	*out = shard;
	return 0;

err_destroy_cq:
	pv_cq_destroy(shard->cq);
err_free:
	plugins_destroy(shard->plugins);
	free(shard);
	return rc;
}

/* Drops the clients, and lets jobs and plugins end. */
static void shard_quiesce(struct shard *shard)
{
	struct session *session, *next;

	atomic_store(&shard->stopping, true);
	LIST_FOREACH_SAFE(session, &shard->sessions, link, next)
		session_close(shard, session);
	jobs_reap(shard, true);
	shard_settle(shard);
}

void shard_destroy(struct shard *shard)
{
	struct pool *pool, *next_pool;

	shard_quiesce(shard);
	life_end(shard);
	LIST_FOREACH_SAFE(pool, &shard->pools, link, next_pool) {
		pool_unload(pool->media, pool->store);
		pool_remove(pool);
	}
	catalog_close(shard->catalog);
	pv_cq_destroy(shard->cq);
	access_put(shard->access);
	access_put(shard->newest_access);
	plugins_destroy(shard->plugins);
	free(shard);
}

struct catalog_info shard_info(const struct shard *shard)
{
	return catalog_info(shard->catalog);
}

struct pv_cq *shard_cq(struct shard *shard)
{
	return shard->cq;
}

static void session_broken(struct shard *shard, struct session *session, int status)
{
	if (status == -EACCES)
		session_log(shard, session, "dropped",
			    "it reached outside its grants, or its RDMA queue pair failed");
	else if (status != -ECONNRESET)
		session_log(shard, session, "dropped", "it sent a malformed frame");
	session_close(shard, session);
}

static void take_events(struct shard *shard)
{
	struct pv_wc events[POLL_EVENTS];
	size_t count = pv_cq_poll(shard->cq, events, POLL_EVENTS);
	size_t arrivals = 0;

	for (size_t i = 0; i < count; i++) {
		const struct pv_wc *event = &events[i];

		if (unlikely(shard->plugins) && host_event(event))
			continue;
		if (event->event == PV_COMPLETED)
			session_completed(shard, event->context, event->wr);
		else if (event->event == PV_CONNECTED)
			events[arrivals++] = *event;
		else
			session_broken(shard, event->context, event->status);
	}
	/* Last, for they may close sessions that the other events name. */
	for (size_t i = 0; i < arrivals; i++)
		session_open(shard, events[i].ep);
	shard->progress = count;
}

bool shard_step(struct shard *shard)
{
	struct session *session, *next;

	take_events(shard);
	/* After the events, so that no request that follows a change is served without it. */
	if (unlikely(atomic_load(&shard->access_changed)))
		sessions_review(shard);
	if (!LIST_EMPTY(&shard->jobs))
		jobs_reap(shard, false);
	if (shard->working_pools)
		pools_work(shard);
	if (unlikely(shard->plugins))
		hosts_step(shard);

	session = TAILQ_FIRST(&shard->active);
	while (session && (session = TAILQ_NEXT(session, active_link)))
		session_prefetch(session);
	TAILQ_FOREACH_SAFE(session, &shard->active, active_link, next)
		session_serve(shard, session);

	/* One pair of fences and one commit for each pool, however many clients wrote to it. */
	pools_commit(shard);

	shard->deadline_ns = 0;
	if (unlikely(!TAILQ_EMPTY(&shard->strangers)) && shard->opts.handshake_ns)
		strangers_expire(shard);
	if (unlikely(shard->plugins))
		hosts_send(shard);
	TAILQ_FOREACH_SAFE(session, &shard->active, active_link, next)
		session_send(shard, session);
	return shard->progress;
}

void shard_wait(struct shard *shard, uint64_t idle_since_ns, uint64_t deadline_ns)
{
	if (deadline_ns)
		shard_due(shard, deadline_ns);
	pv_cq_wait(shard->cq, idle_since_ns, shard->deadline_ns);
}

void shard_run(struct shard *shard)
{
	uint64_t idle_since_ns = 0;

	for (;;) {
		bool busy = shard_step(shard);

		/* After the step, which may have used up the wake that came with it. */
		if (atomic_load(&shard->stopping))
			break;
		if (unlikely(atomic_load(&shard->meters.ordered)))
			meters_fill_order(shard);
		if (busy) {
			idle_since_ns = 0;
			continue;
		}
		idle_since_ns = idle_since_ns ?: monotonic_ns();
		shard_wait(shard, idle_since_ns, 0);
	}
	/* Hosts die with this thread. */
	if (shard->plugins)
		shard_quiesce(shard);
}

void shard_stop(struct shard *shard)
{
	atomic_store(&shard->stopping, true);
	pv_cq_wake(shard->cq);
}
