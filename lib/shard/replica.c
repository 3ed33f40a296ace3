// SPDX-License-Identifier: BSD-3-Clause
/* A pool as a replica: it stores an epoch, refuses earlier ones, and counts its writes. */
#include <inttypes.h>

#include "shard/host.h"

/* A stored word has 48 bits, so the floor is kept in units of 65536 ns, rounded down. */
#define FLOOR_SHIFT 16

enum mark {
	MARK_PROMISED,
	MARK_INSTALLED,
	MARK_POSITION,
	MARK_FLOOR,
};

/* It is not live: a crash may have kept any of the writes that had no reply yet. */
void replica_load(struct pool *pool)
{
	uint64_t marks[STORE_MARKS];
	bool sound = store_marks_load(pool->store, marks);

	pool->replica = (struct replica){
		.promised = MAX(marks[MARK_PROMISED], marks[MARK_INSTALLED]),
		.installed = sound ? marks[MARK_INSTALLED] : 0,
		.position = marks[MARK_POSITION],
		.floor = marks[MARK_FLOOR] << FLOOR_SHIFT,
	};
}

void replica_save(struct pool *pool)
{
	struct replica *replica = &pool->replica;
	const uint64_t marks[STORE_MARKS] = {
		[MARK_PROMISED] = replica->promised,
		[MARK_INSTALLED] = replica->installed,
		[MARK_POSITION] = replica->position,
		[MARK_FLOOR] = replica->floor >> FLOOR_SHIFT,
	};

	store_marks_save(pool->store, marks);
	replica->unsaved = false;
}

static bool in_force(const struct replica *replica, uint64_t epoch)
{
	return replica->live && replica->installed == epoch && replica->promised == epoch;
}

static bool bound(const struct handle *handle)
{
	const struct replica *replica = &handle->pool->replica;

	if (handle->role == ROLE_MOVER)
		return replica->promised == handle->epoch;
	return handle->role && in_force(replica, handle->epoch);
}

static int fenced(struct call *call, uint64_t epoch)
{
	const struct pool *pool = call->handle->pool;

	return failure(&call->shard->err, -EFENCED,
		       "pool \"%s\" refuses epoch %" PRIu64 ", having seen %" PRIu64
		       "; read the cluster's map again",
		       pool->name, epoch, pool->replica.promised);
}

static bool changes(const struct wire_request *request)
{
	return replica_op_changes(request->opcode, request->flags) ||
	       request->flags & WIRE_ATOMIC || request->opcode == WIRE_RESERVE;
}

/* No invocation is half done when the position is read, or when an epoch ends. */
static int await_plugins(struct call *call)
{
	struct session *session = call->session;
	struct host *host = call->handle->pool->host;

	if (session->works || (host && turn_to_queue(host, &session->turn, true))) {
		session->slow = true;
		return -EAGAIN;
	}
	if (host)
		turn_pass(host, &session->turn);
	return 0;
}

int replica_admit(struct call *call)
{
	const struct handle *handle = call->handle;
	struct replica *replica = &handle->pool->replica;
	uint16_t opcode = call->request->opcode;

	if (opcode == WIRE_REPLICA)
		return await_plugins(call);
	if (opcode == WIRE_POOL_CLOSE || opcode == WIRE_RELEASE)
		return 0;
	/* One invocation at a time, so that all that it changes gets its version. */
	if (call->session->works) {
		call->session->slow = true;
		return -EAGAIN;
	}
	if (!bound(handle) ||
	    (handle->role == ROLE_WRITER && replica->halted && changes(call->request)))
		return fenced(call, handle->epoch);
	if (handle->role == ROLE_MOVER)
		replica->moved_ns = monotonic_ns();
	if (handle->role == ROLE_WRITER && changes(call->request))
		store_dictate(handle->pool->store, replica->version);
	return 0;
}

void replica_served(struct call *call)
{
	const struct wire_request *request = call->request;
	struct replica *replica = &call->handle->pool->replica;
	int rc = call->reply->status;

	if (call->handle->role != ROLE_WRITER || !changes(request) || !bound(call->handle))
		return;
	if (rc && rc != -ENOENT && rc != -EEXIST && rc != -ECANCELED && rc != -ERANGE)
		replica->halted = true;
	/* An atomic batch counts once. */
	if (replica->halted || request->opcode == WIRE_RESERVE || request->flags & WIRE_LINKED)
		return;
	replica->position++;
	replica->version++;
	replica->unsaved = true;
}

void replica_release(struct handle *handle)
{
	struct replica *replica = &handle->pool->replica;

	if (replica->writer == handle)
		replica->writer = NULL;
	/* No one need wait for a mover that has gone. */
	if (handle->role == ROLE_MOVER && bound(handle))
		replica->moved_ns = 0;
	handle->role = ROLE_NONE;
}

int replica_refuse_write(struct call *call)
{
	if (call->handle->role >= ROLE_WRITER || call->request->opcode == WIRE_POOL_GROW)
		return 0;
	return failure(&call->shard->err, -EROFS,
		       "pool \"%s\" is a cluster's replica; write to it through the cluster",
		       call->pool->name);
}

void replica_invoked(struct pool *pool, int rc)
{
	if (replica_is_fault(rc))
		pool->replica.live = false;
}

static int bind_role(struct call *call, enum role role, uint64_t epoch)
{
	struct replica *replica = &call->pool->replica;

	if (role == ROLE_MOVER ? epoch <= replica->promised : !in_force(replica, epoch))
		return fenced(call, epoch);
	if (role == ROLE_WRITER) {
		if (replica->taken)
			return fenced(call, epoch);
		replica->taken = replica->halted = true; /* until it gives a version */
		replica->writer = call->handle;
	} else if (role == ROLE_MOVER) {
		replica->promised = epoch;
	}
	call->handle->role = role;
	call->handle->epoch = epoch;
	return 0;
}

static int stamp(struct call *call, uint64_t version)
{
	struct replica *replica = &call->pool->replica;

	if (call->handle->role == ROLE_MOVER) {
		store_dictate(call->pool->store, version);
		return 0;
	}
	if (version < replica->version)
		return failure(&call->shard->err, -EINVAL, "a writer's versions must rise");
	replica->version = replica->floor = version;
	replica->halted = false;
	return 0;
}

static void move(struct pool *pool, const struct replica_request *request)
{
	struct replica *replica = &pool->replica;

	replica->floor = request->floor;
	replica->live = request->action == REPLICA_INSTALL;
	replica->installed = replica->live ? replica->promised : 0;
	if (!replica->live)
		return;
	replica->position = request->position;
	replica->version = request->version;
	replica->taken = false;
	store_dictate(pool->store, request->version);
}

static int retire(struct call *call, uint64_t epoch)
{
	struct replica *replica = &call->pool->replica;

	if (replica->promised > epoch || replica->installed == epoch)
		return fenced(call, epoch);
	replica->promised = epoch;
	replica->installed = 0;
	replica->live = false;
	return 0;
}

static int act(struct call *call, const struct replica_request *request)
{
	struct handle *handle = call->handle;

	if (request->action == REPLICA_STATE)
		return 0;
	if (request->action == REPLICA_READ)
		return bind_role(call, ROLE_READER, request->epoch);
	if (!(handle->rights & MAY_WRITE))
		return call_refuse(call, MAY_WRITE);
	/* A replica refuses plain writes, and its own deletion. */
	if (!call->pool->replica.promised && !(handle->rights & MAY_ADMINISTER))
		return call_refuse(call, MAY_ADMINISTER);
	if (handle->read_only)
		return call_may_write(call);
	call->pool->replica.unsaved = true;

	switch (request->action) {
	case REPLICA_WRITE:
		return bind_role(call, ROLE_WRITER, request->epoch);
	case REPLICA_CLAIM:
		return bind_role(call, ROLE_MOVER, request->epoch);
	case REPLICA_RETIRE:
		return retire(call, request->epoch);
	case REPLICA_STAMP:
		if (handle->role < ROLE_WRITER || !bound(handle))
			return fenced(call, handle->epoch);
		return stamp(call, request->version);
	default:
		if (handle->role != ROLE_MOVER || !bound(handle))
			return fenced(call, handle->epoch);
		move(call->pool, request);
		return 0;
	}
}

static void describe(struct call *call)
{
	struct replica *replica = &call->pool->replica;
	struct replica_state *state = reply_data(call);
	uint64_t idle_ms = UINT32_MAX;

	if (call->handle->role == ROLE_MOVER && bound(call->handle))
		replica->moved_ns = monotonic_ns();
	if (replica->moved_ns)
		idle_ms = MIN(idle_ms, (monotonic_ns() - replica->moved_ns) / NS_PER_MS);
	*state = (struct replica_state){
		.promised = replica->promised,
		.installed = replica->installed,
		.position = replica->position,
		.floor = replica->floor,
		.version = MAX(replica->version, store_last_version(call->pool->store) + 1),
		.flags = (replica->live ? REPLICA_LIVE : 0) |
			 (bound(call->handle) ? REPLICA_BOUND : 0) |
			 (replica->writer ? REPLICA_ATTENDED : 0),
		.idle_ms = (uint32_t)idle_ms,
	};
	call->reply->result = call->reply->data_len = sizeof(*state);
}

int serve_replica(struct call *call)
{
	struct replica_request request = { 0 };
	int rc;

	if (call->request->key_len == sizeof(request))
		memcpy(&request, wire_key(call->request), sizeof(request));
	if (request.action < REPLICA_STATE || request.action > REPLICA_RETIRE || request.reserved ||
	    MAX(request.epoch, request.position) > REPLICA_NUMBER_MAX ||
	    (request.epoch == REPLICA_NUMBER_MAX && request.action == REPLICA_CLAIM) ||
	    MAX(request.version, request.floor) > INT64_MAX ||
	    call->request->arg < sizeof(struct replica_state))
		return failure(&call->shard->err, -EINVAL, "the request is malformed");
	rc = act(call, &request);
	if (!rc)
		describe(call);
	return rc;
}
