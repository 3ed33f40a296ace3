/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a comparison is made of. A stage describes something to measure, such as
 * a loaded daemon; a fixture is a stage that has been set up; a probe takes one
 * reading from a fixture; and a row relates readings to a target.
 */
#ifndef BENCH_PROBE_H
#define BENCH_PROBE_H

#include "child.h"
#include "workload.h"

#define LABEL_BYTES 32
#define FIGURES	    4 /* in a reading */
#define TERMS	    3 /* in a row */

struct fixture;

/* A kind of thing to measure: pmkv, a peer, or the machine. */
struct subject {
	size_t state_bytes;
	/* Optional. Before anything is measured: finds it, and gives its name and version. */
	int (*identify)(const struct options *options, char *name, char *version);
	/* Optional. close() follows, whatever open() returned. */
	int (*open)(struct fixture *fixture);
	void (*close)(struct fixture *fixture);
};

enum transport {
	TRANSPORT_LOCAL, /* shm for pmkv, a Unix socket for Valkey */
	TRANSPORT_TCP,
	TRANSPORT_EMBEDDED,
};

struct stage {
	const struct subject *subject;
	enum transport transport;
	double scale;	    /* of --keys; 0 for 1 */
	size_t value_size;  /* 0 for the default */
	size_t clients;	    /* which share the keys out; 0 for 1 */
	const char *plugin; /* for its daemon, in place of passthru */
	bool disk;
	bool empty; /* no key is loaded, and each reading has a new fixture */
	bool no_map;
	bool direct;
	bool zipfian;
	bool invokes; /* it has passthru, or a function like it */
	bool bulk;    /* there is room for a huge value */
	bool guarded; /* its clients are a principal, and TCP has TLS */
	bool untuned; /* a peer keeps its default settings */
};

struct fixture {
	const struct stage *stage;
	const struct options *options;
	struct shape shape; /* of each client */
	uint64_t seed;	    /* the same throughout a run, and so are the keys */
	size_t huge_bytes;
	char dir[SCRATCH_BYTES];
	void *state; /* the subject's; zeroed at first */
};

struct probe;

typedef int measure_fn(struct fixture *fixture, const struct probe *probe, double figures[FIGURES]);

struct probe {
	const struct stage *stage;
	measure_fn *measure;
	struct job job;
	unsigned stretch;    /* multiplies --time; 0 for 1 */
	unsigned rounds_max; /* for a slow probe, which has no warm-up either; or 0 */
};

static inline uint64_t probe_time_ns(const struct fixture *fixture, const struct probe *probe)
{
	return fixture->options->time_ns * MAX(probe->stretch, 1);
}

/* The figures of a probe that repeats one operation. */
enum {
	OPS_PER_S,
	NS_PER_OP,
	BYTES_PER_S
};

void figures_from_rate(const struct fixture *fixture, double ops_per_s, double figures[FIGURES]);

/* Runs the probe's job for its time or, if the keys are new, to the last key. */
int measure_workload(struct fixture *fixture, const struct probe *probe, struct workload *work,
		     double figures[FIGURES]);

/* Calls @step, which returns 0 or -1, again and again for the probe's time. */
int measure_steps(struct fixture *fixture, const struct probe *probe, int (*step)(void *arg),
		  void *arg, double figures[FIGURES]);

/* The machine: floors.c and trips.c. */
extern const struct subject memory_subject, disk_subject, cores_subject;
measure_fn measure_line_read, measure_line_persist, measure_line_stream;
measure_fn measure_copy_in, measure_copy_out, measure_sync, measure_memory_trip, measure_tcp_trip;

/* A map of no use but to ask libpmem2 for its cache-line flushes. */
struct pmem2_map;
int flush_map_open(struct pmem2_map **map);

/* The peers. */
extern const struct subject lmdb_subject, valkey_subject;
measure_fn measure_lmdb, measure_valkey;

/* pmkv: pmkv.c, growth.c and footprint.c. */
extern const struct subject pmkv_subject;
measure_fn measure_pmkv, measure_restart, measure_crowd;
measure_fn measure_pauses, measure_space, measure_rest, measure_bulk;

enum {
	RESTART_NS,
	RESTART_OPEN_NS
};
enum {
	CROWD_TOTAL,
	CROWD_BEST_TOTAL,
	CROWD_SLOWEST,
	CROWD_MEAN
};
enum {
	PAUSE_MEDIAN,
	PAUSE_P9999,
	PAUSE_EARLY,
	PAUSE_LATE
};
enum {
	REST_CPU_PERCENT,
	REST_DRAM_A_KEY,
	REST_ANON_A_KEY
};
enum {
	BULK_WORST_NS,
	BULK_CLIENT_BYTES,
	BULK_DAEMON_BYTES,
	BULK_VALUE_BYTES
};

/* The state of pmkv_subject. */
struct pmkv_state {
	struct child daemon;
	char uri[PATH_MAX];
	char credentials[PATH_MAX]; /* "" for none */
	struct client *clients;
	size_t client_count;
};

/* Writes an access file and its principal's credentials in @dir, and gives their paths. */
int access_prepare(const char *dir, char rules[PATH_MAX], char credentials[PATH_MAX]);

/* The share of a core that the daemon uses over the next @time_ns. */
int daemon_load(const struct pmkv_state *state, uint64_t time_ns, double *share);

enum unit {
	UNIT_PER_S,
	UNIT_NS,
	UNIT_BYTES_PER_S,
	UNIT_BYTES,
	UNIT_PERCENT,
};

enum bound {
	BOUND_NONE,
	BOUND_AT_LEAST,
	BOUND_AT_MOST,
};

struct term {
	const struct probe *probe;
	unsigned figure;
	unsigned times; /* 0 for 1 */
};

struct row {
	const char *name;
	const char *title;
	enum unit unit;
	/* The value, and then any whose sum it is held against. Neighbours share readings. */
	struct term terms[TERMS];
	const char *against; /* what to call that sum; NULL for its subject's name */
	enum bound bound;    /* on the ratio or, with nothing against it, on the value */
	double target;
	bool charted;
};

/* NULL past the last. */
const struct row *row_at(size_t index);
size_t row_count(void);

#endif
