/* SPDX-License-Identifier: BSD-3-Clause */
/* What a shard keeps for a pool that is a replica; wire/replica.h describes the numbers. */
#ifndef SHARD_REPLICA_H
#define SHARD_REPLICA_H

#include "wire/replica.h"

struct call;
struct handle;
struct pool;

enum role {
	ROLE_NONE,
	ROLE_READER,
	ROLE_WRITER,
	ROLE_MOVER,
};

struct replica {
	uint64_t promised; /* 0 in a pool that is no replica */
	uint64_t installed;
	uint64_t position;
	uint64_t floor;
	uint64_t version;  /* of the next write */
	uint64_t moved_ns; /* when the mover last asked for something */
	const struct handle *writer;
	bool live;
	bool taken;   /* the epoch has had its writer */
	bool halted;  /* a write failed here, so those behind it must not run */
	bool unsaved; /* the first four have changed in this round */
};

void replica_load(struct pool *pool);
void replica_save(struct pool *pool);

/* For a handle that has a role, or any WIRE_REPLICA: before the request, and after it. */
int replica_admit(struct call *call);
void replica_served(struct call *call);

/* Any handle is closing. */
void replica_release(struct handle *handle);

/* For a handle that has no role. */
int replica_refuse_write(struct call *call);

/* An invocation that may have changed the pool has ended. */
void replica_invoked(struct pool *pool, int rc);

int serve_replica(struct call *call);

#endif
