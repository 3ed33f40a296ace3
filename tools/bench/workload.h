/* SPDX-License-Identifier: BSD-3-Clause */
/* One client: its keys, the store that holds them, and the timed loop. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <pmkv/pmkv.h>

#include "bench.h"
#include "histogram.h"

struct shape {
	size_t keys;
	size_t key_size;
	size_t value_size;
	size_t depth;	    /* the most operations in flight */
	size_t spare_bytes; /* of the pool, beyond the keys' needs */
	bool zipfian;	    /* some job will use ORDER_ZIPFIAN */
	bool direct;	    /* values lie in memory from pmkv_memory_alloc() */
	bool no_map;
	bool invokes; /* some job will call passthru */
	const char *credentials;
};

/* pmkv and a peer are called through these by the same loop. */
struct store {
	/* Runs an operation, and sets its result. Returns where a GET's value lies. */
	const void *(*call)(struct store *store, struct pmkv_op *op);
	const char *(*explain)(struct store *store, int result);

	/* pmkv alone has these, and operations in flight. */
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
};

enum order {
	ORDER_UNIFORM, /* every key once, in a random order, again and again */
	ORDER_ZIPFIAN,
	ORDER_NEW, /* puts of keys that are not yet stored; the others need all to be */
};

/* In place of gets and puts, calls of the passthru plugin with a request of one word. */
enum calls {
	CALLS_NONE,
	CALLS_SAME_KEY,
	CALLS_KEY_SET,
};

struct job {
	enum calls calls;
	enum order order;
	unsigned get_percent;
	size_t depth;
	bool batched; /* pmkv_run() of depth operations, not pmkv_submit() */

	/* It ends at the first of these that is set and reached, or when no key is new. */
	uint64_t ops;
	uint64_t deadline_ns;
	const atomic_bool *stop;
};

struct tally {
	uint64_t ops; /* ended and verified */
	uint64_t began_ns;
	uint64_t ended_ns;
	struct histogram *latency; /* added to; NULL spares each operation a reading of the clock */
};

static inline double tally_ops_per_s(const struct tally *tally)
{
	return (double)tally->ops * NS_PER_S / (double)(tally->ended_ns - tally->began_ns);
}

/* A ring of key numbers, drawn before any timing. */
struct draws {
	uint32_t *numbers; /* count, and DRAWS_AHEAD more that may be looked at */
	size_t count;
	size_t next;
};

#define DRAWS_AHEAD 16

/* draws_free() is due whatever the result. */
int draws_uniform(struct draws *draws, size_t keys, uint64_t seed);
int draws_zipfian(struct draws *draws, size_t keys, uint64_t seed);
void draws_free(struct draws *draws);

struct workload {
	struct store *store;
	struct shape shape;
	uint64_t seed;
	size_t stored;	      /* keys so far */
	uint8_t *generations; /* how often each key has been put, which decides its value */
	struct draws draws[ORDER_NEW];
	struct slot *slots;
	void *buffers;
	size_t buffer_bytes;
};

/* workload_free() is due whatever the result, before the store is closed. */
int workload_init(struct workload *work, struct store *store, const struct shape *shape,
		  uint64_t seed);
void workload_free(struct workload *work);

/* Stops at the first wrong result. */
int workload_run(struct workload *work, const struct job *job, struct tally *tally);

/* Gets some of the keys, untimed, and compares every byte. */
int workload_audit(struct workload *work);

/* A workload in a pmkv pool of its own, on a connection of its own. */
struct client {
	struct store store;
	struct workload work;
	char name[PMKV_NAME_MAX + 1]; /* of the pool; empty until it exists */
};

/* Takes a zeroed client. client_close() is due whatever the result. */
int client_open(struct client *client, const char *uri, const struct shape *shape, uint64_t seed);

/* Opens the same pool on a new connection. */
int client_reconnect(struct client *client, const char *uri);

/* Calls passthru once on each key, untimed, since a first call moves its value. */
int client_warm(struct client *client);

/* Checks the pool's count of keys, and audits them. */
int client_verify(struct client *client);

int client_info(struct client *client, struct pmkv_pool_info *info);
int client_close(struct client *client, bool delete_pool);

/* Several clients that do one job at once, a thread each. */
struct crew {
	struct client *clients;
	size_t count;
	int first_core; /* they take consecutive ones; or ANY_CORE */
};

/*
 * @time_ns, unless 0, sets the job's deadline once all are ready.
 * *@slowest receives the rate of the slowest client.
 */
int crew_run(const struct crew *crew, const struct job *job, uint64_t time_ns, struct tally *total,
	     double *slowest);

#endif
