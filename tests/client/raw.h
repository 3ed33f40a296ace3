/* SPDX-License-Identifier: BSD-3-Clause */
/* A client of the rig's daemon that speaks the protocol by hand, well or badly. */
#ifndef TESTS_CLIENT_RAW_H
#define TESTS_CLIENT_RAW_H

#include "provider.h"
#include "suite.h"
#include "wire/wire.h"

struct raw {
	struct pv_cq *cq;
	struct pv_ep *ep;
	struct pv_wr posted;
	bool broken;
	uint16_t handle;		/* of the rig's pool */
	const struct wire_reply *reply; /* the last one */
	size_t next_reply;		/* its successor's offset in inbox */
	uint32_t inbox_len;
	uint64_t inbox[WIRE_MESSAGE_MAX / 8];
	uint64_t outbox[WIRE_MESSAGE_MAX / 8];
};

/* Connects, and says nothing. */
struct raw *raw_connect(void);
/* Likewise, but tcp has TLS; @tls must outlast the call. */
struct raw *raw_dial(const struct pv_tls *tls);
/* Connects, says hello and opens the rig's pool. */
struct raw *raw_open(void);
/* Drops the connection, as a client's death does. */
void raw_close(struct raw *raw);

/* These three return false, or NULL, if the daemon has ended the connection. */
bool raw_send(struct raw *raw, const void *message, size_t len);
bool raw_transfer(struct raw *raw, enum pv_opcode opcode, void *buf, size_t len,
		  struct wire_grant grant);
const struct wire_reply *raw_reply(struct raw *raw);

/* Writes a request with a text key (or NULL) at @to, and returns its size. */
size_t raw_encode(void *to, struct wire_request request, const char *key, const void *data);

/* One request; returns its status, or -ECONNRESET. The handle defaults to the pool's. */
int raw_call(struct raw *raw, struct wire_request request, const char *key, const void *data);

/* Makes a request that must be answered with a grant. */
struct wire_grant granted(struct raw *raw, struct wire_request request, const char *key);

#define REQUEST(...) ((struct wire_request){ __VA_ARGS__ })

#endif
