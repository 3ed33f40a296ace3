/* SPDX-License-Identifier: BSD-3-Clause */
/* Plugins, on one provider and one medium. Each test has a fresh store, and its own daemon. */
#ifndef TESTS_ADO_SUITE_H
#define TESTS_ADO_SUITE_H

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pmkv/plugin.h>

#include "base/base.h"

#include <cmocka.h>

#define POOL_BYTES  (32 * MIB)
#define LARGE_BYTES (300 * KIB + 5)
#define PATIENCE_MS 30000 /* for what must happen; only a failure waits so long */
#define PATH_BYTES  200

struct target {
	const char *pmkvd;
	const char *probe;
	const char *skewed; /* the probe, built for another version */
	const char *scheme;
	const char *place;
	const char *address;
	bool embedded;
	bool on_disk;
	bool anonymous;
	bool on_device; /* devdax */
};

/* Zeros mean the probe alone, with the defaults. */
struct config {
	const char *names[4];
	const char *params[3];
	uint32_t flags;
	uint32_t timeout_ms;
	uint32_t memory_mib;
	bool directory;
	bool no_plugins;
	const char *cores;
};

struct client {
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
};

struct rig {
	char root[PATH_BYTES / 2];
	char data[PATH_BYTES];
	char uri[PATH_BYTES];
	struct config config;
	pid_t daemon;
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
};

extern struct target target;
extern struct rig rig;

/* Sets the target, but for its plugins. @filter chooses among the tests, or is NULL. */
void rig_aim(const char *pmkvd, const char *scheme, const char *place, const char *filter);

int rig_setup(void **state);
int rig_teardown(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)
/* For a test that some targets have no use for. CMocka passes over an empty entry. */
#define TEST_UNLESS(condition, name) \
	(condition) ? (struct CMUnitTest){ 0 } : (struct CMUnitTest)TEST(name)

/* Ends the daemon or the embedded store if there is one, starts another, and opens pool "main". */
void rig_start(struct config config);
#define START(...) rig_start((struct config){ __VA_ARGS__ })
void rig_stop(int signo);
int embed(const struct config *config, struct pmkv_conn **conn);
pid_t fork_tethered(void);

/* A further connection to the daemon. It creates the pool if that is missing. */
struct client client_open(const char *pool, uint32_t timeout_ms);
void client_close(struct client client);

bool rc_is(int rc, int want);
#define assert_rc(call, want) assert_true(rc_is((call), (want)))
#define assert_ok(call)	      assert_rc(call, 0)

bool keep_waiting(uint64_t since_ns);
#define assert_soon(test)                                             \
	do {                                                          \
		uint64_t since_ns = monotonic_ns();                   \
		while (!(test))                                       \
			assert_true(keep_waiting(since_ns) && #test); \
	} while (0)

/* The text lasts for a few more calls. */
__attribute__((format(printf, 1, 2))) const char *text(const char *format, ...);

/* An invocation on the rig's pool; a NULL key for none. */
struct pmkv_op script_op(const char *key, unsigned flags, const char *script);
struct pmkv_op value_op(const char *key, unsigned flags, const char *script, const void *value,
			size_t len);
struct pmkv_op plain_op(enum pmkv_opcode opcode, const char *key, const char *value);

/* An ended operation's responses joined by spaces, its value, or the name of its errno. */
const char *outcome(struct pmkv_op *op);
const char *run_on(struct pmkv_conn *conn, struct pmkv_op op);
#define assert_op(op, want)			 assert_string_equal(run_on(rig.conn, op), want)
#define assert_script(key, script, want)	 assert_op(script_op(key, 0, script), want)
#define assert_flagged(key, flags, script, want) assert_op(script_op(key, flags, script), want)
#define assert_get(key, want)			 assert_op(plain_op(PMKV_OP_GET, key, NULL), want)
#define assert_put(key, value)			 assert_op(plain_op(PMKV_OP_PUT, key, value), "")
#define assert_says(words)   \
	assert_string_equal( \
		strstr(pmkv_errmsg(rig.conn), words) ? (words) : pmkv_errmsg(rig.conn), words)

/* Submits, and returns once the shard has gone through all that it can of the operations. */
void submit(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count);
void collect(struct pmkv_conn *conn, size_t count);
bool still_waits(struct pmkv_conn *conn);

pid_t host_pid(void);
bool has_ended(pid_t pid);
/* The file's text, or "". */
const char *slurp(const char *path);
uint64_t heap_bytes(void);
const uint8_t *noise(void);

int test_calls(void);
int test_memory(void);
int test_copies(void);
int test_locks(void);
int test_faults(void);
int test_sandbox(void);
int test_life(void);

#endif
