/* SPDX-License-Identifier: BSD-3-Clause */
/* The cdp plugin in the real host, on the rig of the plugins' suite. */
#ifndef TESTS_CDP_SUITE_H
#define TESTS_CDP_SUITE_H

#include "../ado/suite.h"
#include "model.h"

#define START_CDP(...) START(.names = { "cdp" }, __VA_ARGS__)

#define assert_refused(call, want, words)                                              \
	do {                                                                           \
		assert_rc(call, want);                                                 \
		if (!strstr(pmkv_errmsg(rig.conn), words))                             \
			fail_msg("\"%s\" lacks \"%s\"", pmkv_errmsg(rig.conn), words); \
	} while (0)

/* In the rig's pool. */
struct pmkv_cdp index_named(const char *key);

#define POLICY(...) \
	(&(struct pmkv_cdp_policy){ .size = sizeof(struct pmkv_cdp_policy), __VA_ARGS__ })
struct pmkv_cdp index_made(const char *key, const struct pmkv_cdp_policy *policy);

struct pmkv_cdp_info info_of(const struct pmkv_cdp *index);
int write_one(const struct pmkv_cdp *index, uint64_t block, uint64_t count, uint64_t address);

/* A full update: the nth record has the address n, and the block n times @stride modulo @blocks. */
int write_many(const struct pmkv_cdp *index, uint64_t first, uint64_t stride, uint64_t blocks);

/* "BLOCK+COUNT@ADDRESS " for each run, or the name of the errno. */
const char *runs_at(const struct pmkv_cdp *index, uint64_t time_ns);

int test_history(void);
int test_refusals(void);
int test_tier(void);

#endif
