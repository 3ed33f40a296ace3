// SPDX-License-Identifier: BSD-3-Clause
/* A client's connection: its coming and going, and its messages in and out. */
#include "base/vm.h"
#include "shard/internal.h"

/* How often a client that waits for slow work is told that the daemon lives. */
#define HEARTBEAT_NS (50 * NS_PER_MS)

/* Room past the limit on connections, so that a client can be told that the shard is full. */
#define SPARE_SESSIONS 64U

/* A client that has not been let in gives way, so that such ones cannot keep others out. */
static void make_room(struct shard *shard)
{
	struct session *stranger = TAILQ_FIRST(&shard->strangers);

	if (shard->stats.clients < (uint64_t)shard->opts.connections_max + SPARE_SESSIONS)
		return;
	session_log(shard, stranger, "dropped", "the shard is full, and it has not been let in");
	session_close(shard, stranger);
}

/* It may close another session. */
void session_open(struct shard *shard, struct pv_ep *ep)
{
	struct session *session;

	if (atomic_load(&shard->stopping)) {
		pv_close(ep);
		return;
	}
	make_room(shard);
	session = vm_alloc(sizeof(*session));
	if (!session) {
		shard_log(shard, LOG_WARNING, "refused a client: out of memory");
		pv_close(ep);
		return;
	}
	session->ep = ep;
	session->awaits = WIRE_HELLO;
	session->opened_ns = monotonic_ns();
	pv_identify(ep, &session->who);
	TAILQ_INSERT_TAIL(&shard->strangers, session, stranger_link);
	for (uint32_t i = 0; i < WIRE_RECEIVES; i++) {
		session->receives[i] = (struct pv_wr){
			.opcode = PV_RECV,
			.addr = session->messages[i],
			.len = WIRE_MESSAGE_MAX,
		};
		pv_post(ep, &session->receives[i]);
	}
	pv_accept(ep, session);
	LIST_INSERT_HEAD(&shard->sessions, session, link);
	shard->stats.clients++;
}

void session_close(struct shard *shard, struct session *session)
{
	/* First, so that the client can no longer reach the space that is freed below. */
	pv_close(session->ep);
	session->ep = NULL;

	if (session->works)
		works_abandon(session);
	draft_cancel(session);
	for (uint32_t i = 0; i < WIRE_HANDLES_MAX; i++) {
		if (session->handles[i].pool)
			handle_close(session, &session->handles[i]);
	}
	for (uint32_t i = 0; i < PMKV_MEMORIES_MAX; i++)
		job_unmap(shard, &session->memories[i].file);
	if (session->job)
		job_finish(session);
	outbox_discard(&session->outbox);

	if (session->active)
		TAILQ_REMOVE(&shard->active, session, active_link);
	if (session->awaits)
		TAILQ_REMOVE(&shard->strangers, session, stranger_link);
	else
		shard->admitted--;
	LIST_REMOVE(session, link);
	vm_free(session);
	shard->stats.clients--;
	shard->progress = true;
}

void session_activate(struct shard *shard, struct session *session)
{
	if (!session->active) {
		session->active = true;
		TAILQ_INSERT_TAIL(&shard->active, session, active_link);
	}
}

void session_completed(struct shard *shard, struct session *session, struct pv_wr *wr)
{
	if (wr->opcode == PV_SEND) {
		outbox_completed(&session->outbox);
		return;
	}
	if (unlikely(meters_pick(&shard->meters)))
		stopwatch_start(session, wr);
	session->message_count++;
	session_activate(shard, session);
}

static void heartbeat(struct shard *shard, struct session *session)
{
	uint64_t now_ns = monotonic_ns();

	if (now_ns >= session->heartbeat_ns) {
		/* One that is still unsent says as much. */
		if (session->heartbeat_ns && !session->outbox.begun) {
			*outbox_next(&session->outbox) = (struct wire_reply){ 0 };
			outbox_add(&session->outbox, NULL);
		}
		session->heartbeat_ns = now_ns + HEARTBEAT_NS;
	}
	shard_due(shard, session->heartbeat_ns);
}

void session_send(struct shard *shard, struct session *session)
{
	uint32_t posted = session->outbox.posted;

	if (unlikely(session->signals))
		return;
	/* An embedded client has a time-out only if there are plugins. */
	if (unlikely(session->slow) && (!shard->opts.embedded || shard->plugins))
		heartbeat(shard, session);
	else
		session->heartbeat_ns = 0;

	if (unlikely(session->slow) && session->rested_ns > monotonic_ns())
		shard_due(shard, session->rested_ns);

	if (outbox_send(&session->outbox, shard, session->ep)) {
		shard->progress = true;
		if (unlikely(session->stopwatch.started_ns))
			stopwatch_check(shard, session, posted);
	}
	if (!session->message_count && !outbox_holds(&session->outbox)) {
		session->active = false;
		TAILQ_REMOVE(&shard->active, session, active_link);
	}
}
