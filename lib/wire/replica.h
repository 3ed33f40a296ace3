/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * WIRE_REPLICA, by which a pool becomes a replica of a cluster's partition. It has
 * the form of a GET: the key is the request, and the value is the state afterwards.
 * pmkv-cluster(7) gives the protocol that is built on it.
 */
#ifndef WIRE_REPLICA_H
#define WIRE_REPLICA_H

#include "wire/wire.h"

/* What a handle gets once its epoch has ended. */
#define EFENCED EREMCHG

/* No epoch or position passes it. It cannot be claimed, so it retires any replica. */
#define REPLICA_NUMBER_MAX ((UINT64_C(1) << 48) - 1)

enum replica_action {
	REPLICA_STATE = 1,
	/* These three bind the handle to an epoch. */
	REPLICA_READ = 2,  /* which is in force */
	REPLICA_WRITE = 3, /* likewise; only one handle ever does */
	REPLICA_CLAIM = 4, /* which is new, and ends all before it; the handle is its mover */
	/* The next write gets this version. From the writer: all its writes so far are everywhere.
	 */
	REPLICA_STAMP = 5,
	/* From the mover. */
	REPLICA_VOID = 6,    /* the contents are about to change, and are no replica meanwhile */
	REPLICA_INSTALL = 7, /* they are the start of its epoch */
	/* It is no member of this epoch: unless a later one has claimed it, it may be deleted. */
	REPLICA_RETIRE = 8,
};

struct replica_request {
	uint32_t action;
	uint32_t reserved;
	uint64_t epoch;
	uint64_t position; /* INSTALL */
	uint64_t version;  /* STAMP and INSTALL */
	uint64_t floor;	   /* VOID and INSTALL */
};
static_assert(sizeof(struct replica_request) == 40, "protocol changed");

/* Its position is exact: since the INSTALL it has not been reloaded, and no plugin has failed. */
#define REPLICA_LIVE	 (1U << 0)
#define REPLICA_BOUND	 (1U << 1) /* the epoch of the handle that asks has not ended */
#define REPLICA_ATTENDED (1U << 2) /* its latest writer's handle is open */

struct replica_state {
	uint64_t promised;  /* the latest epoch that has claimed it */
	uint64_t installed; /* the epoch whose contents it has, or 0 */
	uint64_t position;  /* the count of the partition's writes that it has answered */
	uint64_t floor;	    /* a key with a lower version was written to every replica */
	uint64_t version;   /* above all that it has ever held */
	uint32_t flags;
	uint32_t idle_ms; /* since the mover's last request */
};
static_assert(sizeof(struct replica_state) == 48, "protocol changed");

/* Failures that depend on the replica, where an answer depends only on the writes before. */
static inline bool replica_is_fault(int rc)
{
	return rc == -ENOSPC || rc == -ENOMEM || rc == -EIO || rc == -EUCLEAN || rc == -ETIME ||
	       rc == -EOWNERDEAD || rc == -ENOEXEC;
}

/* The flags may be a request's or an operation's. */
static inline bool replica_op_changes(uint32_t opcode, uint32_t flags)
{
	return wire_op_writes(opcode) || (wire_op_invokes(opcode) && !(flags & PMKV_SHARED));
}

#endif
