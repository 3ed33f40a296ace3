/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The client suite's rig, with a daemon that has access control and passthru.
 * The rig's own connection is of the principal "admin", which has every right.
 */
#ifndef TESTS_ACCESS_ACCESS_H
#define TESTS_ACCESS_ACCESS_H

#include <cjson/cJSON.h>

#include "../client/raw.h"
#include "wire/replica.h"

/* The daemon's limits. */
#define CONNECTIONS_MAX 8U
#define POOLS_MAX	6U
#define HANDSHAKE_MS	scaled(2000, 6000)

enum {
	READ = 1,
	WRITE = 2,
	INVOKE = 4,
	ADMINISTER = 8,
	CREATE = 16,
	EVERY_RIGHT = 31,
};

/* rules.c */

const char *rules_configure(void);
void rules_free(void);

/*
 * These change the draft of the access file. A principal is added at its first mention,
 * with a secret that follows from its name. Tests share a daemon under emulation,
 * so each has principals of its own.
 */
cJSON *principal(const char *name);
cJSON *allow(const char *name, const char *pool, unsigned rights);
void forget(const char *name);

/* Returns once the daemon has the draft in force. */
void rules_apply(void);

/* Connects with @name's name and @owner's secret; these two return the failure. */
int connect_with(const char *name, const char *owner, struct pmkv_conn **out);
int try_connect(const char *name);

/* With the rig's pool open. */
struct client client_as(const char *name);

/* Has been let in, and has no pool open. */
struct raw *raw_as(const char *name);
void raw_open_pool(struct raw *raw);

/* As raw_call(), whose keys are text. */
int raw_replica(struct raw *raw, const struct replica_request *replica);

/* Says hello as @name, with no TLS, and returns the daemon's challenge. */
struct wire_challenge raw_challenge(struct raw *raw, const char *name);
void prove_as(const char *name, const struct wire_challenge *challenge, enum wire_prover prover,
	      uint8_t proof[WIRE_PROOF_BYTES]);
int raw_prove(struct raw *raw, const uint8_t proof[WIRE_PROOF_BYTES]);

static inline bool over(const char *scheme)
{
	return !strcmp(target.scheme, scheme);
}

int test_admission(void);
int test_matrix(void);
int test_replicas(void);
int test_revocation(void);
int test_limits(void);
int test_records(void);

#endif
