/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One suite for every way to reach a store. Each test has a fresh store and its own daemon,
 * except under emulation, where starting one is slow: there it may inherit them, emptied.
 */
#ifndef TESTS_CLIENT_SUITE_H
#define TESTS_CLIENT_SUITE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pmkv/pmkv.h>

#include "base/base.h"

#include <cmocka.h>

#define POOL_NAME    "main"
#define POOL_BYTES   (16 * MIB)
#define LARGE_BYTES  (300 * KIB + 5)   /* too long for a message, and no multiple of anything */
#define PATIENCE_MS  20000	       /* for what must happen; only a failure waits so long */
#define IMPATIENT_MS scaled(500, 1500) /* the time-out of a client that is meant to meet it */
#define PATH_BYTES   100

/* What the command line chose. */
struct target {
	const char *pmkvd;
	const char *shim;
	const char *scheme;
	const char *host;   /* of tcp and verbs */
	const char *folder; /* for the store's files, and the rig's own */
	const char *device; /* if the store is on devdax instead */
	/* Optional. Writes a configuration for rig.data and rig.uri, and returns its path. */
	const char *(*configure)(void);
	long seed;
	enum pmkv_medium medium;
	bool embedded;
	bool on_disk;
	bool emulated; /* the CPU is, so tests repeat themselves less */
};

/* What the running test has. */
struct rig {
	char root[PATH_BYTES / 2];
	char data[PATH_BYTES];
	char uri[PATH_BYTES];
	uint64_t pool_bytes;
	pid_t daemon;
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
};

struct client {
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
};

extern struct target target;
extern struct rig rig;

/* How often to do something, or how much of it. */
static inline unsigned scaled(unsigned usually, unsigned if_emulated)
{
	return target.emulated ? if_emulated : usually;
}

/* rig.c */

int rig_setup(void **state);
int rig_teardown(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

/* For a test that expects the shard's counters to start at zero. */
int rig_setup_fresh(void **state);
#define FRESH_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup_fresh, rig_teardown)

/* Stops the daemon and removes the store, if the last test left them. */
void rig_discard(void);

/* Starts the daemon, if the target has one, and connects; no pool is open. */
void rig_start(void);
/* Lets go of the store, so that its files are at rest. The daemon must end cleanly. */
void rig_stop(void);
/* Stops, starts, and opens the pool again. */
void rig_restart(void);
/* Replaces the connection, and opens the pool again. */
void rig_reconnect(uint32_t timeout_ms, unsigned flags);
/* Replaces the pool with an empty one of @size. */
void rig_new_pool(uint64_t size);

void daemon_start(void);
void daemon_kill(void);
/* Returns once the daemon is stopped; SIGCONT resumes it. */
void daemon_freeze(void);

/* A further connection to the daemon, with the pool open. */
struct client client_open(uint32_t timeout_ms);
void client_close(struct client client);

/* As fork(), but the child dies with the suite, however that ends. */
pid_t fork_tethered(void);

/* Runs @body in a forked child, where CMocka cannot be used, and returns its result. */
bool in_child(bool (*body)(void));

/* Whether @rc is @want; if not, it says so in words. */
bool rc_is(int rc, int want);
#define assert_rc(call, want) assert_true(rc_is((call), (want)))
#define assert_ok(call)	      assert_rc(call, 0)

/* Pauses briefly, and returns whether it is still worth waiting. */
bool keep_waiting(uint64_t since_ns);
#define assert_soon(test)                                             \
	do {                                                          \
		uint64_t since_ns = monotonic_ns();                   \
		while (!(test))                                       \
			assert_true(keep_waiting(since_ns) && #test); \
	} while (0)

/* data.c: a value is named by its length and a seed. Keys and values last for ever. */

#define NOISE_BYTES (40 * MIB)
#define KEYS_MAX    1000000U

void data_init(void);
const uint8_t *noise(unsigned seed);
const char *nth_key(unsigned n);
unsigned key_number(const struct pmkv_entry *entry);

/* A number below @bound, from a sequence that starts afresh for each test. */
uint32_t pick(uint32_t bound);

int put(struct pmkv_pool *pool, const char *key, size_t len, unsigned seed);
int erase(struct pmkv_pool *pool, const char *key);
/* 0 if the value is right, -EBADMSG if it is wrong, or the failure of pmkv_get(). */
int verify(struct pmkv_pool *pool, const char *key, size_t len, unsigned seed);

/* These work on the rig's pool. */
struct pmkv_op key_op(enum pmkv_opcode opcode, const char *key);
struct pmkv_op put_op(const char *key, size_t len, unsigned seed);
struct pmkv_op read_op(const char *key, size_t offset, size_t len, void *buf);
struct pmkv_op write_op(const char *key, size_t offset, size_t len, unsigned seed);
struct pmkv_op swap_op(const char *key, const char *other);
struct pmkv_op if_version(struct pmkv_op op, uint64_t expected);
int run_one(struct pmkv_op op);
int submit_all(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count);
void collect(struct pmkv_conn *conn, size_t count);
/* Checks and frees what a GET without a buffer fetched. */
void assert_fetched(struct pmkv_op *op, size_t len, unsigned seed);

/* Applies @opcode to the keys from @first up to @end, each its own seed, until one fails. */
int run_range(enum pmkv_opcode opcode, unsigned first, unsigned end, size_t len);

uint64_t version_of(const char *key);
struct pmkv_pool_info pool_info(void);
struct pmkv_stats shard_stats(void);
/* The pool's used bytes, without its index. */
uint64_t heap_bytes(void);

/* A visitor that counts into the size_t at @arg. */
int count_entry(const struct pmkv_entry *entry, void *arg);

/* files.c: the store's files, found without knowing how it names them. On devdax, the first pool.
 */

#define FILES_MAX 8

struct store_file {
	char *path;
	uint8_t *bytes;
	size_t len;
};

/* The files that are not empty, the largest first. */
struct snapshot {
	struct store_file files[FILES_MAX];
	size_t count;
};

struct snapshot snapshot_take(void);
void snapshot_restore(const struct snapshot *snapshot);
void snapshot_chmod(const struct snapshot *snapshot, mode_t mode);
bool snapshot_matches(const struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);
void file_patch(const char *path, size_t offset, const void *bytes, size_t len);

/* The topics; each returns its number of failures. */
int test_connect(void);
int test_pools(void);
int test_values(void);
int test_versions(void);
int test_atomic(void);
int test_async(void);
int test_search(void);
int test_visitors(void);
int test_model(void);
int test_space(void);
int test_damage(void);
int test_disk(void);
int test_protocol(void);
int test_grants(void);
int test_races(void);
int test_outage(void);
int test_ranges(void);
int test_memory(void);
int test_mapped(void);
int test_rdma(void);

#endif
