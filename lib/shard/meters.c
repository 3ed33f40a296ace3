// SPDX-License-Identifier: BSD-3-Clause
/* Timing requests, and copying the shard's numbers out for a client or for another thread. */
#include <stdlib.h>

#include "shard/internal.h"

#define PAGE_POOLS 256U

/* HTTP proves nothing of who asks, so the exporter shows only the pools of this principal. */
#define SCRAPER "anonymous-metrics"

static_assert(sizeof(struct wire_reply) + sizeof(struct shard_metrics) +
			      PAGE_POOLS * sizeof(struct pool_metrics) <=
		      WIRE_MESSAGE_MAX,
	      "a page must fit a message");

/* A message has arrived. Its first request stands for it. */
void stopwatch_start(struct session *session, const struct pv_wr *message)
{
	const struct wire_request *request = message->addr;

	if (!session->stopwatch.started_ns && message->received >= sizeof(*request))
		session->stopwatch = (struct stopwatch){ monotonic_ns(), request->tag,
							 (uint16_t)metrics_kind(request->opcode) };
}

static bool answers(const struct pv_wr *message, uint16_t tag)
{
	for (size_t at = 0; at < message->len;) {
		const struct wire_reply *reply =
			(const void *)((const uint8_t *)message->addr + at);

		if (reply->tag == tag)
			return true;
		at += wire_reply_size(reply);
	}
	return false;
}

/* The outbox has just posted its messages from number @first on. */
void stopwatch_check(struct shard *shard, struct session *session, uint32_t first)
{
	struct stopwatch *stopwatch = &session->stopwatch;
	struct latency *latency = &shard->meters.latencies[stopwatch->kind];
	uint32_t bucket = 0;
	uint64_t ns;

	while (!answers(&session->outbox.messages[first % OUTBOX_MESSAGES].wr, stopwatch->tag)) {
		if (++first == session->outbox.posted)
			return;
	}
	ns = monotonic_ns() - stopwatch->started_ns;
	while (bucket < LATENCY_BUCKETS - 1 && ns > LATENCY_FIRST_NS << bucket)
		bucket++;
	latency->counts[bucket]++;
	latency->sum_ns += ns;
	stopwatch->started_ns = 0;
}

static void pool_measure(const struct pool *pool, struct pool_metrics *metrics)
{
	struct store_usage usage = store_usage_so_far(pool->store);
	struct media_journal journal = { 0 };

	if (pool->media->ops->journal)
		pool->media->ops->journal(pool->media, &journal);
	*metrics = (struct pool_metrics){
		.requests = pool->requests,
		.total_bytes = usage.total_bytes,
		.used_bytes = usage.used_bytes,
		.index_bytes = usage.index_bytes,
		.longest_free_bytes = usage.longest_free_bytes,
		.keys = usage.count,
		.allocations = usage.allocations,
		.rebuilding = usage.rebuilding,
		.damaged = usage.damaged,
		.failed = pool->failed,
		.plugin_restarts = pool->plugin_restarts,
		.journal_bytes = journal.ring_bytes,
		.journal_used_bytes = journal.used_bytes,
		.journal_written_bytes = journal.written_bytes,
		.journal_syncs = journal.syncs,
		.journal_checkpoints = journal.checkpoints,
	};
	memcpy(metrics->name, pool->name, sizeof(metrics->name));
}

static int by_name(const void *left, const void *right)
{
	const struct pool_metrics *a = left, *b = right;

	return strcmp(a->name, b->name);
}

/* Leaves out the pools on which @viewer has no right; NULL has them all. */
static int shard_measure(struct shard *shard, const struct principal *viewer,
			 struct metrics *metrics)
{
	const struct pool *pool;
	size_t count = 0;

	LIST_FOREACH(pool, &shard->pools, link)
		count++;
	*metrics = (struct metrics){
		.shard.uptime_ns = monotonic_ns() - shard->started_ns,
		.shard.clients = shard->stats.clients,
		.shard.failures = shard->stats.failures,
		.shard.bytes_in = shard->stats.bytes_in,
		.shard.bytes_out = shard->stats.bytes_out,
		.shard.commits = shard->stats.commits,
		.pools = calloc(count + 1, sizeof(*metrics->pools)),
	};
	if (!metrics->pools)
		return -ENOMEM;
	memcpy(metrics->shard.requests, shard->meters.requests, sizeof(metrics->shard.requests));
	memcpy(metrics->shard.latencies, shard->meters.latencies, sizeof(metrics->shard.latencies));
	LIST_FOREACH(pool, &shard->pools, link) {
		if (pool->store &&
		    principal_rights(viewer, pool->name, strlen(pool->name)) & MAY_USE)
			pool_measure(pool, &metrics->pools[metrics->pool_count++]);
	}
	qsort(metrics->pools, metrics->pool_count, sizeof(*metrics->pools), by_name);
	return 0;
}

int serve_metrics(struct call *call)
{
	const struct wire_request *request = call->request;
	struct shard_metrics *head = reply_data(call);
	struct pool_metrics *page = (void *)(head + 1);
	struct metrics metrics;
	uint32_t count = 0;

	if (shard_measure(call->shard, call->session->principal, &metrics))
		return failure(&call->shard->err, -ENOMEM, "out of memory");
	*head = metrics.shard;
	for (size_t i = 0; i < metrics.pool_count; i++) {
		const char *name = metrics.pools[i].name;

		if (count == PAGE_POOLS)
			call->reply->flags = WIRE_MORE;
		else if (key_compare(name, strlen(name), wire_key(request), request->key_len) > 0)
			page[count++] = metrics.pools[i];
	}
	call->reply->data_len = (uint32_t)(sizeof(*head) + count * sizeof(*page));
	free(metrics.pools);
	return 0;
}

void meters_init(struct meters *meters)
{
	pthread_mutex_init(&meters->lock, NULL);
	pthread_cond_init(&meters->filled, NULL);
}

static const struct principal *scraper(const struct access *access)
{
	static const struct principal nobody;

	if (!access)
		return NULL;
	for (size_t i = 0; i < access->count; i++) {
		if (!strcmp(access->principals[i].name, SCRAPER))
			return &access->principals[i];
	}
	return &nobody;
}

void meters_fill_order(struct shard *shard)
{
	struct meters *meters = &shard->meters;

	pthread_mutex_lock(&meters->lock);
	if (meters->ordered)
		meters->order_rc = shard_measure(shard, scraper(shard->access), meters->order);
	meters->ordered = false;
	pthread_cond_signal(&meters->filled);
	pthread_mutex_unlock(&meters->lock);
}

int shard_metrics(struct shard *shard, struct metrics *metrics, uint64_t deadline_ns)
{
	struct timespec deadline = { (time_t)(deadline_ns / NS_PER_S),
				     (long)(deadline_ns % NS_PER_S) };
	struct meters *meters = &shard->meters;
	int rc;

	pthread_mutex_lock(&meters->lock);
	meters->order = metrics;
	meters->order_rc = -ETIMEDOUT;
	meters->ordered = true;
	pv_cq_wake(shard->cq);
	while (meters->ordered &&
	       !pthread_cond_clockwait(&meters->filled, &meters->lock, CLOCK_MONOTONIC, &deadline))
		;
	meters->ordered = false;
	rc = meters->order_rc;
	pthread_mutex_unlock(&meters->lock);
	return rc;
}
