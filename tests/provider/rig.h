/* SPDX-License-Identifier: BSD-3-Clause */
/* A client and a server on one provider, both driven by the test's thread. */
#ifndef TESTS_PROVIDER_RIG_H
#define TESTS_PROVIDER_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "provider.h"

#include <cmocka.h>

#define PATIENCE_MS 20000U /* for what must happen, however loaded the machine */
#define WRS_MAX	    512U

enum kind {
	SHM,
	TCP,
	PAIR,
	VERBS,
};

/* One end, and what its queue has reported. It is the context of its endpoints. */
struct side {
	struct pv_cq *cq;
	struct pv_ep *ep; /* the newest */
	unsigned int completed[PV_WRITE + 1];
	struct pv_wr *last[PV_WRITE + 1];
	unsigned int connected;
	unsigned int broken;
	int status; /* of the last to break */
	struct pv_wr wrs[WRS_MAX];
	unsigned int posted;
};

struct rig {
	enum kind kind;
	struct side client;
	struct side server;
	bool refusing; /* the server closes new endpoints */
	char dir[32];
	char path[64]; /* shm's socket */
	uint16_t port;
	char uri[80];
	struct error err;
};

int rig_setup_shm(void **state);
int rig_setup_tcp(void **state);
int rig_setup_pair(void **state);
int rig_setup_verbs(void **state);
/* Verbs on a device that can register no region. */
int rig_setup_staged_verbs(void **state);
int rig_teardown(void **state);

#define ON(kind, test)                                                           \
	{                                                                        \
#test " (" #kind ")", test, rig_setup_##kind, rig_teardown, NULL \
	}
#define ON_SOCKETS(test)   ON(shm, test), ON(tcp, test)
#define ON_LISTENERS(test) ON_SOCKETS(test), ON(verbs, test)
#define ON_ALL(test)	   ON_LISTENERS(test), ON(pair, test)

/*
 * Given the IPv4 address of one of this host's RDMA devices, a program runs its
 * tests of verbs there; without arguments, all the others.
 */
void rig_choose_tests(int argc, char **argv);
extern const char *rdma_host;

/* Connects the client once more, while polling the server. */
int rig_connect(struct rig *rig, const char *uri, uint32_t timeout_ms);

/* Polls one side, or both, once. */
size_t rig_poll_side(struct rig *rig, struct side *side);
size_t rig_poll(struct rig *rig);

/* Polls both sides until neither's descriptor is readable. */
void rig_settle(struct rig *rig);

#define UNTIL(step, condition)                                                                     \
	for (uint64_t give_up_ns = monotonic_ns() + PATIENCE_MS * NS_PER_MS; !(condition); (step)) \
	assert_true(monotonic_ns() < give_up_ns)
#define POLL_UNTIL(rig, condition) UNTIL(rig_poll(rig), condition)

struct pv_wr *post(struct side *side, enum pv_opcode opcode, void *addr, size_t len);
void post_remote(struct side *side, enum pv_opcode opcode, void *addr, size_t len,
		 const struct pv_mr *mr, uint64_t offset);

/* Sends a message each way on the newest connection. */
void assert_echoes(struct rig *rig);

bool is_readable(int fd, int timeout_ms);
void close_endpoint(struct side *side);
void *random_bytes(size_t len);
uint16_t free_port(void);

/* A blocking socket of the rig's kind: connected to its server, or listening at a new *uri. */
int raw_connect(const struct rig *rig);
int raw_listen(const struct rig *rig, char *uri, size_t size);

#endif
