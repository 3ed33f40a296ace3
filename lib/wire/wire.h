/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The protocol between a client and a shard; pmkv-protocol(7) describes it.
 *
 * A message holds one or more whole requests, or replies, each padded to 8
 * bytes. A connection's requests take effect in order, and each has one reply.
 */
#ifndef WIRE_WIRE_H
#define WIRE_WIRE_H

#include <pmkv/pmkv.h>

#include "base/base.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/secret.h"

#define WIRE_MAGIC   UINT64_C(0x65726977766b6d70) /* "pmkvwire" */
#define WIRE_VERSION 1U

#define WIRE_MESSAGE_MAX (132U * 1024)
#define WIRE_INLINE_MAX	 BLOCK_BYTES /* a longer value moves by one-sided transfer */
#define WIRE_RECEIVES	 8U	     /* that each side keeps posted */
#define WIRE_HANDLES_MAX 1024U	     /* open pools on one connection */
#define WIRE_GRANTS_MAX	 1024U	     /* reservations and pins on one connection */

enum wire_opcode {
	/* 1 to 30 are enum pmkv_opcode. */
	WIRE_REPLICA = 31, /* see replica.h */
	WIRE_HELLO = 32,
	WIRE_STATS = 33,
	WIRE_POOL_LIST = 34,
	WIRE_POOL_CREATE = 35,
	WIRE_POOL_OPEN = 36,
	WIRE_POOL_DELETE = 37,
	WIRE_SHARE = 38,
	WIRE_PROVE = 47,
	/* The rest, like 1 to 31, name an open pool. */
	WIRE_POOL_CLOSE = 48,
	WIRE_POOL_GROW = 49,
	WIRE_POOL_INFO = 50,
	WIRE_POOL_CONFIGURE = 51,
	WIRE_RESERVE = 52,
	WIRE_RELEASE = 53,
	WIRE_FIND = 54,
	WIRE_ITERATE = 55,
	WIRE_POOL_MAP = 56,
	WIRE_SNAPSHOT = 60,
	WIRE_RESTORE = 61,
	WIRE_METRICS = 62, /* names none */
};

/* Request flags, beside PMKV_EXCL, PMKV_RDONLY and PMKV_IF_VERSION. */
#define WIRE_SHARED (1U << 12) /* the data is a struct wire_shared */
#define WIRE_ATOMIC (1U << 13) /* part of an atomic batch */
#define WIRE_LINKED (1U << 14) /* the batch goes on with the message's next request */

/*
 * Request and reply flag: the value is in a grant, not in the message. A GET or a
 * READ that asks for it cannot see the bytes, so the shard verifies them at the RELEASE.
 */
#define WIRE_DIRECT (1U << 15)

/* Reply flag: a search or a list has more; ask again, after the page's last key. */
#define WIRE_MORE (1U << 0)

/* Reply flag: another request of the atomic batch failed. */
#define WIRE_ABORTED (1U << 1)

/* Reply flag: damage may have hidden some keys from this page. */
#define WIRE_DAMAGED (1U << 2)

/* Reply flag: no sums follow the grant, for the bytes are raw, or are responses. */
#define WIRE_UNSUMMED (1U << 3)

/* Followed by the key (or the pool's name), then the data, unaligned. */
struct wire_request {
	uint16_t opcode;
	uint16_t flags;
	uint16_t tag; /* returned in the reply; not 0 */
	uint16_t handle;
	uint32_t key_len;
	uint32_t data_len;
	uint64_t expected;
	union {
		uint64_t arg; /* a size, a buffer's length or a grant, by opcode */
		struct {
			uint32_t arg32;	 /* opcodes 6 to 9 have only this much of it */
			uint32_t offset; /* or the length of an invocation's buffer */
		};
	};
};
static_assert(sizeof(struct wire_request) == 32, "protocol changed");

/* Followed by the data; after a failure, that is the failure in words, or nothing. */
struct wire_reply {
	uint16_t tag; /* 0: no reply, only a sign that slow work goes on */
	uint16_t flags;
	int32_t status; /* 0, or a negative errno as Linux numbers them on x86-64 */
	uint32_t data_len;
	uint32_t result; /* a value's length, a handle or a version of the protocol */
	uint64_t version;
};
static_assert(sizeof(struct wire_reply) == 24, "protocol changed");

#define WIRE_NONCE_BYTES 32U
#define WIRE_PROOF_BYTES 32U

/* What a proof covers. It is never sent whole. */
struct wire_challenge {
	uint8_t client_nonce[WIRE_NONCE_BYTES];
	uint8_t shard_nonce[WIRE_NONCE_BYTES];
	uint8_t binding[32];		   /* so that it is of no use in another TLS session */
	char name[PRINCIPAL_NAME_MAX + 1]; /* padded with zeros */
};

enum wire_prover {
	WIRE_CLIENT = 'C',
	WIRE_SHARD = 'S',
};

/* False if OpenSSL fails. */
bool wire_prove(const uint8_t secret[SECRET_BYTES], const struct wire_challenge *challenge,
		enum wire_prover prover, uint8_t proof[WIRE_PROOF_BYTES]);
bool wire_proof_holds(const uint8_t secret[SECRET_BYTES], const struct wire_challenge *challenge,
		      enum wire_prover prover, const void *proof, size_t len);

/* The data of a reply to RESERVE, and to a direct GET or READ, where the sums follow. */
struct wire_grant {
	uint64_t id; /* below 2^32 */
	uint64_t remote_key;
	uint64_t remote_addr;
	uint64_t pool_offset; /* of the bytes to read, for a client that maps the pool; or 0 */
};

/* A direct read has a sum for its part of each block that it touches. */
static inline size_t wire_sums_bytes(uint32_t offset, uint32_t len)
{
	return block_count((uint64_t)offset % BLOCK_BYTES + len) * sizeof(uint32_t);
}

/* Shared memory starts with a head whose first word changes when the client gives up its writes. */
#define WIRE_SHARED_HEAD_BYTES 65536U

/* Where the bytes of a PUT or a WRITE lie, in memory that the client has shared. */
struct wire_shared {
	uint64_t offset;
	uint32_t len;
	uint32_t memory;
};

/* The data of an invocation. The request follows, then any value that is not in a grant. */
struct wire_invoke {
	uint32_t request_len;
	uint32_t create_len;
};

/* The reply's data is a run of these, each followed by its bytes and padded to 8. */
struct wire_response {
	uint32_t len;
	uint32_t layer;
};

static inline size_t wire_response_size(uint32_t len)
{
	return align_up(sizeof(struct wire_response) + (uint64_t)len, 8);
}

/* The data of FIND and ITERATE; the pattern follows. Their key is where to resume. */
struct wire_query {
	uint64_t since_ns;
	uint64_t until_ns;
	uint32_t match;
	uint32_t reserved;
};

/* Marks where to resume, and is not itself a result. */
#define WIRE_ENTRY_CURSOR (1U << 0)

/* A page of results is a run of these, each followed by its key and padded to 8 bytes. */
struct wire_entry {
	uint64_t version;
	uint64_t size; /* of the value, or of the pool */
	uint32_t key_len;
	uint32_t flags;
};

/* A page ends with the entry that takes it to this size. */
#define WIRE_PAGE_BYTES (32U * 1024)

/* The replies to STATS and POOL_INFO hold the public structs, which only ever grow. */
static_assert(sizeof(struct pmkv_stats) == 120, "protocol changed");
static_assert(sizeof(struct pmkv_pool_info) == 56, "protocol changed");

static inline size_t wire_request_size(const struct wire_request *request)
{
	return align_up(sizeof(*request) + (uint64_t)request->key_len + request->data_len, 8);
}

static inline size_t wire_reply_size(const struct wire_reply *reply)
{
	return align_up(sizeof(*reply) + (uint64_t)reply->data_len, 8);
}

static inline size_t wire_entry_size(uint32_t key_len)
{
	return align_up(sizeof(struct wire_entry) + (uint64_t)key_len, 8);
}

static inline const uint8_t *wire_key(const struct wire_request *request)
{
	return (const uint8_t *)(request + 1);
}

static inline const uint8_t *wire_data(const struct wire_request *request)
{
	return wire_key(request) + request->key_len;
}

static inline const struct wire_request *wire_next(const struct wire_request *request)
{
	return (const void *)((const uint8_t *)request + wire_request_size(request));
}

/* Whether a message is a run of whole requests, with no atomic batch left open. */
bool wire_requests_whole(const void *message, size_t len);

/* The rules for arguments, which the client applies first and the shard again. */
int wire_check_name(const void *name, size_t len, struct error *err);
int wire_check_op(uint32_t opcode, uint32_t flags, bool atomic, size_t key_len, size_t value_len,
		  struct error *err);
int wire_check_invoke(uint32_t opcode, uint32_t flags, size_t key_len, size_t request_len,
		      size_t value_len, size_t create_len, struct error *err);

static inline bool wire_op_invokes(uint32_t opcode)
{
	return opcode == PMKV_OP_INVOKE || opcode == PMKV_OP_INVOKE_PUT;
}

static inline bool wire_op_writes(uint32_t opcode)
{
	return opcode == PMKV_OP_PUT || opcode == PMKV_OP_ERASE || opcode == PMKV_OP_SWAP ||
	       opcode == PMKV_OP_WRITE;
}

static inline bool wire_op_reads(uint32_t opcode)
{
	return opcode == PMKV_OP_GET || opcode == PMKV_OP_READ || opcode == WIRE_REPLICA;
}

/* Whether its data is bytes to store. */
static inline bool wire_op_stores(uint32_t opcode)
{
	return opcode == PMKV_OP_PUT || opcode == PMKV_OP_WRITE;
}

#endif
