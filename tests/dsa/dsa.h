/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The driver's tests, on the rig of the client's. Each starts with a queue pair and a region,
 * and ends by reading the value through libpmkv: it must be as the model says.
 */
#ifndef TESTS_DSA_H
#define TESTS_DSA_H

#include <infiniband/verbs.h>
#include <pmkv/dsa.h>
#include <signal.h>

#include "../client/suite.h"

#define KEY	     "region"
#define REGION_BYTES LARGE_BYTES
#define DEPTH	     128
#define SGES	     4
#define INLINE_BYTES 64
#define POOLS_LISTED 4

#define SEND_BYTES_MAX (128 * KIB)

/* All of it is in one memory region. */
struct local {
	struct pmkv_dsa_request request;
	char data[SEND_BYTES_MAX];
	struct pmkv_dsa_reply reply;
	struct pmkv_dsa_pool pools[POOLS_LISTED];
	uint64_t words[DEPTH];
	uint8_t bytes[POOL_BYTES / 8];
};

struct device {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq; /* of both queues */
	struct ibv_qp *qp;
	uint32_t tag;
};

/* A work request and its list. Set wr.sg_list only through post(). */
struct work {
	struct ibv_send_wr wr;
	struct ibv_sge sges[SGES + 1];
};

extern struct device dev;
extern struct local local;
extern uint8_t model[REGION_BYTES];

int device_setup(void **state);
int device_teardown(void **state);
#define DSA_TEST(name) cmocka_unit_test_setup_teardown(name, device_setup, device_teardown)

/* Leaves it with a queue pair in RTS, and no store chosen. */
void device_open(void);
void device_close(void);
/* Replaces the context, connects it, and opens the region again. */
void device_reopen(uint32_t timeout_ms);

struct ibv_qp_init_attr qp_defaults(struct ibv_cq *cq);
struct ibv_qp *qp_new(struct ibv_cq *cq); /* in RTS */
/* With the attributes that verbs requires for that state, but for @without. */
int qp_move(struct ibv_qp *qp, enum ibv_qp_state state, int without);
void qp_restart(struct ibv_qp *qp); /* through RESET to RTS */
enum ibv_qp_state qp_state(struct ibv_qp *qp);

/* These are signalled, on the region, and have the opcode as their wr_id. */
struct ibv_sge sge_of(const void *addr, size_t len);
struct work transfer(enum ibv_wr_opcode opcode, uint64_t offset, const void *bytes, size_t len);
struct work add(uint64_t offset, uint64_t amount, uint64_t *found);
struct work swap(uint64_t offset, uint64_t compare, uint64_t new_word, uint64_t *found);
/* Of noise, from the same offset of local.bytes. The model changes now. */
struct work modelled_write(uint64_t offset, size_t len, unsigned seed);

int post(struct ibv_qp *qp, struct work *works, size_t count);
int post_receive(struct ibv_qp *qp, struct ibv_sge sge);
struct ibv_wc next_wc(struct ibv_cq *cq);
void expect(enum ibv_wc_status status, uint64_t wr_id);
void expect_none(struct ibv_cq *cq);
void run(struct work work);

/* It must fail so, flush all that follows, and touch nothing. The pair is then restarted. */
void assert_fault(struct work work, enum ibv_wc_status status, int error);

struct work request_send(struct pmkv_dsa_request request, const void *data, size_t len);
/* Returns the result. The reply is in local.reply. */
int ask(struct pmkv_dsa_request request, const char *data);
uint32_t region_open(const char *key, unsigned flags, uint64_t length);

int test_access(void);
int test_events(void);
int test_faults(void);
int test_objects(void);
int test_outages(void);
int test_requests(void);
int test_threads(void);

#endif
