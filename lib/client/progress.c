// SPDX-License-Identifier: BSD-3-Clause
/* Moving a connection forward, and waiting for it. */
#include "client/internal.h"
#include "shard/shard.h"

#define POLL_EVENTS 32U

static int take_event(struct pmkv_conn *conn, const struct pv_wc *event)
{
	int rc = 0;

	if (event->event != PV_COMPLETED)
		return event->status == -ECONNRESET ? -ECONNRESET : -EPROTO;
	if (event->wr->opcode == PV_RECV) {
		rc = conn_receive(conn, event->wr);
		pv_post(conn->ep, event->wr);
	} else if (event->wr->opcode == PV_SEND) {
		conn->sends_completed++;
	} else {
		direct_completed(conn, event->wr);
	}
	return rc;
}

static void lose(struct pmkv_conn *conn, int rc)
{
	if (rc == -ETIMEDOUT)
		error_set(
			&conn->err,
			"%s was silent for %.3g s, so writes in flight may or may not have happened; "
			"check the daemon, then open the pool again",
			conn->uri, (double)conn->timeout_ns / NS_PER_S);
	else if (rc == -ECONNRESET)
		error_set(
			&conn->err,
			"the connection to %s was lost, so writes in flight may or may not have happened; "
			"check the daemon, then open the pool again",
			conn->uri);
	else
		error_set(&conn->err,
			  "%s does not follow pmkv's protocol; check that it is a pmkvd",
			  conn->uri);
	conn_lose(conn, rc);
}

/* Does what can be done without waiting. Returns whether there was anything. */
bool conn_progress(struct pmkv_conn *conn)
{
	struct pv_wc events[POLL_EVENTS];
	bool moved = false;
	size_t count;

	if (unlikely(!STAILQ_EMPTY(&conn->copies))) {
		direct_copy(conn);
		conn->silent_since_ns = 0;
		moved = true;
	}
	conn_send(conn);
	if (conn->shard)
		moved |= shard_step(conn->shard);

	count = pv_cq_poll(conn->cq, events, POLL_EVENTS);
	for (size_t i = 0; i < count; i++) {
		int rc = take_event(conn, &events[i]);

		if (unlikely(rc)) {
			lose(conn, rc);
			return true;
		}
		/* A kernel takes messages for a daemon that has stopped, so those prove nothing. */
		if (events[i].wr->opcode != PV_SEND)
			conn->silent_since_ns = 0;
	}
	if (count)
		conn_send(conn);
	return moved || count;
}

/* After conn_progress() found nothing. Returns when the silence must end; 0 if it has. */
static uint64_t silence_limit(struct pmkv_conn *conn)
{
	uint64_t now_ns = monotonic_ns();

	conn->silent_since_ns = conn->silent_since_ns ?: now_ns;
	if (now_ns - conn->silent_since_ns < conn->timeout_ns)
		return conn->silent_since_ns + conn->timeout_ns;
	lose(conn, -ETIMEDOUT);
	return 0;
}

/* Makes progress or waits for some, until @deadline_ns at most (0 for none). Calls are in flight.
 */
void conn_wait(struct pmkv_conn *conn, uint64_t deadline_ns)
{
	uint64_t moves = pv_cq_moves(conn->cq);
	bool busy = conn_progress(conn);
	uint64_t limit_ns;

	/* Part of a transfer: the daemon may have been waiting for a caller that was away. */
	if (pv_cq_moves(conn->cq) != moves)
		conn->silent_since_ns = 0;
	/* An embedded shard works only inside conn_progress(), so only plugins are waited for. */
	if (busy || (conn->shard && !conn->hosts))
		return;
	limit_ns = silence_limit(conn);
	if (!limit_ns || deadline_ns == NO_WAIT)
		return;
	limit_ns = deadline_ns ? MIN(deadline_ns, limit_ns) : limit_ns;
	if (conn->shard)
		shard_wait(conn->shard, conn->silent_since_ns, limit_ns);
	else
		pv_cq_wait(conn->cq, conn->silent_since_ns, limit_ns);
}

/* Before returning to a caller that may sleep on the descriptor. */
void conn_arm(struct pmkv_conn *conn)
{
	if (!conn->evented)
		return;
	if (conn->call_count)
		conn->silent_since_ns = conn->silent_since_ns ?: monotonic_ns();
	pv_cq_arm(conn->cq, conn->call_count ? conn->silent_since_ns + conn->timeout_ns : 0);
	if (conn->done_count || !STAILQ_EMPTY(&conn->copies))
		pv_cq_wake(conn->cq);
}

/* Sends one request that is not an operation, and waits for its reply. */
int conn_ask(struct pmkv_conn *conn, struct pmkv_pool *pool, const struct wire_request *request,
	     const void *key, const void *data, struct waiter *waiter)
{
	struct call *call;

	while (conn->call_count == CALLS_MAX)
		conn_wait(conn, 0);
	if (!conn->ep)
		return -ECONNRESET;

	call = call_new(conn, pool, waiter);
	call->request = *request;
	call->request.handle = pool ? pool->handle : 0;
	call->key = key;
	call->data = data;
	while (waiter->calls)
		conn_wait(conn, 0);
	conn_arm(conn);
	return waiter->rc;
}
