/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Direct storage access: the messages of the storage peer behind the verbs device
 * pmkv0. A program that uses them links libibverbs alone. See pmkv-dsa(7).
 *
 * Each SEND is one request, and is answered by one reply, in order.
 */
#ifndef PMKV_DSA_H
#define PMKV_DSA_H

#include <pmkv/pmkv.h> /* for its flags and limits */

#define PMKV_DSA_DEVICE	  "pmkv0"
#define PMKV_DSA_PORT	  1U
#define PMKV_DSA_PEER_QPN 2U /* the dest_qp_num of every queue pair */

/* A flag of OPEN: writes to the region overlap each other, and reads. */
#define PMKV_DSA_RELAXED (1U << 31)

enum pmkv_dsa_opcode {
	PMKV_DSA_CONNECT = 1, /* the data is a URI; with none, $PMKV_URI is used */
	PMKV_DSA_LIST = 2,    /* the reply is followed by a pmkv_dsa_pool for each pool */
	PMKV_DSA_OPEN = 3,    /* the data is a key, whose value becomes a region */
	PMKV_DSA_RELEASE = 4,
};

/* The rest of the message is its data. Fields that the opcode does not take must be zero. */
struct pmkv_dsa_request {
	uint32_t size;
	uint32_t opcode;	      /* enum pmkv_dsa_opcode */
	uint32_t flags;		      /* OPEN: PMKV_CREATE, _EXCL, _RDONLY, _DSA_RELAXED */
	uint32_t tag;		      /* RELEASE */
	uint32_t timeout_ms;	      /* CONNECT: the longest silence of the daemon; 0 for 30 s */
	uint32_t count;		      /* LIST: the most pools to send */
	uint64_t length;	      /* OPEN with PMKV_CREATE: the zeros of a new value */
	uint64_t pool_size;	      /* OPEN with PMKV_CREATE: of a new pool; 0 makes none */
	char pool[PMKV_NAME_MAX + 1]; /* OPEN */
};

/* The fields that name an opcode are zero unless it has succeeded. */
struct pmkv_dsa_reply {
	uint32_t size;
	int32_t result;	     /* 0 or -errno */
	uint32_t tag;	     /* OPEN: the region's rkey; its first byte has the address 0 */
	uint32_t durability; /* OPEN: enum pmkv_durability */
	uint64_t length;     /* OPEN: the region's */
	uint32_t count;	     /* LIST: how many pools there are, sent or not */
	uint32_t reserved;
	char message[992]; /* the failure, in words */
};

struct pmkv_dsa_pool {
	uint32_t size;
	uint32_t reserved;
	uint64_t total_bytes;
	char name[PMKV_NAME_MAX + 1];
};

#endif
