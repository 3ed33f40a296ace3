/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The channel between a shard and a pool's plugin host. Both come from one build.
 *
 * The host sends requests, whose tag is a slot plus one. A slot stands for one
 * call: slot 0 for the one that the host's main thread runs, the others for those
 * of plugins' threads. The shard sends replies: answers, with that tag, and orders.
 */
#ifndef WIRE_ADO_H
#define WIRE_ADO_H

#include <pmkv/plugin.h>
#include <sched.h>

#include "wire/wire.h"

#define ADO_VERSION 1U
#define ADO_SOCKET  3 /* the host's descriptor */
#define ADO_SLOTS   (1 + PMKV_THREAD_CALLS_MAX)

#define ADO_PLUGINS_MAX	  32U
#define ADO_STRINGS_BYTES 65536U /* of the setup */

/* A slot that has flushed this much asks for ADO_PACE. */
#define ADO_PACE_BYTES MIB

#define ADO_CURE_SANDBOX \
	"use a kernel that has it enabled, or accept the risk with ado_unconfined; see pmkv-ado(8)"

/* The host's exit status when it has no memory left. */
#define ADO_EXIT_MEMORY 12

/* A request's handle is a lock: 0 for the call's own key, then those that it has opened. */
#define ADO_NO_LOCK UINT16_MAX

enum ado_opcode {
	/* These have no answer. */
	ADO_FLUSH = 64, /* the data is what the pool held at offset arg */
	ADO_RESPOND,	/* the data continues the list of responses */
	ADO_LOG,	/* at level arg */
	ADO_DONE,	/* slot 0's call ended with errno arg; the data is the failure in words */
	/* These have one, like WIRE_FIND, WIRE_ITERATE and WIRE_POOL_INFO. */
	ADO_END,
	ADO_PACE,
	ADO_COMMIT,
	ADO_REFERENCES, /* a page of struct ado_reference, written from time expected to arg */
	ADO_ERASE,
	ADO_UNLOCK,
	ADO_DEALLOCATE,
	/* Their answer is a struct ado_place. A length is in arg, and an id in expected. */
	ADO_RESOLVE, /* the value of slot 0's call, which may have moved while the call waited */
	ADO_OPEN,
	ADO_RESIZE,
	ADO_ALLOCATE,
	ADO_ADOPT,
	ADO_ALLOCATION,
};

#define ADO_OPEN_FLAGS (PMKV_SHARED | PMKV_KEEP | PMKV_CREATE | PMKV_EXCL)

/* Request flag: the slot has flushed something, so its values may have changed. */
#define ADO_DIRTY (1U << 15)

/* Answer flag: the places in all earlier work may be out of date. */
#define ADO_MOVED (1U << 8)

/* An order's tag is 0, and its flags say what it is. Each but ADO_LAYOUT is a call for slot 0. */
enum ado_order {
	ADO_START, /* struct ado_setup */
	ADO_WORK,  /* struct ado_work */
	ADO_STOP,
	ADO_LAYOUT, /* struct ado_layout */
};

enum ado_flushing {
	ADO_FLUSH_NOTHING,
	ADO_FLUSH_LINES,   /* the host does it */
	ADO_FLUSH_RECORDS, /* by ADO_FLUSH */
};

/* Followed by strings: the pool's name, the directory or "", the plugins, the parameters. */
struct ado_setup {
	uint32_t version;
	uint32_t flags; /* PMKV_PLUGINS_* */
	uint32_t plugins;
	uint32_t params;
	uint32_t flushing; /* enum ado_flushing */
	uint32_t dies_with_parent;
	uint64_t memory_bytes;
	cpu_set_t cores;
};

/* The pool has grown, and its descriptor has been sent again; or the index has moved. */
struct ado_layout {
	uint64_t pool_bytes;
	uint64_t index_end; /* no segment lies from this chunk on */
};

enum ado_place_flags {
	ADO_PRESENT = 1,
	ADO_CREATED = 2,
	ADO_SUMMED = 4, /* the host is to verify it */
	ADO_STALE = 8,	/* ask ADO_RESOLVE */
};

/* Where a value or an allocation is. */
struct ado_place {
	uint64_t offset;  /* 0: it lies in the index, which moves, so bytes has a copy */
	uint64_t version; /* or an allocation's id */
	uint32_t len;
	uint32_t sum; /* of a value of one block */
	uint32_t flags;
	uint32_t lock;
	uint8_t bytes[32];
};

/* Followed by the request, then the key. */
struct ado_work {
	struct ado_place value;
	uint64_t detached_offset; /* or 0 */
	uint32_t detached_len;
	uint32_t request_len;
	uint32_t key_len;
	uint16_t flags; /* the client's */
	uint16_t event; /* enum pmkv_event, or 0 for an invocation */
};

/* Followed by its key, and padded to 8 bytes. If it is not present, it marks where to resume. */
struct ado_reference {
	struct ado_place value;
	uint64_t key_len;
};

static inline size_t ado_reference_size(const struct ado_reference *reference)
{
	return align_up(sizeof(*reference) + reference->key_len, 8);
}

static_assert(sizeof(struct wire_reply) + sizeof(struct ado_work) + PMKV_REQUEST_MAX +
			      PMKV_KEY_MAX <=
		      WIRE_MESSAGE_MAX,
	      "the largest work must fit a message");

#endif
