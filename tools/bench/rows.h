/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The comparison, as data. To add a row, name a stage, a probe on it, and what
 * the probe is held against. A fixture stays up until the last row that needs it.
 */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include "probe.h"

/* The rows of one file. topics.c puts them in order. */
struct topic {
	const struct row *rows;
	size_t count;
};

#define SLOW_ROUNDS 3

/* clang-format off */

#define TCP	 .transport = TRANSPORT_TCP
#define EMBEDDED .transport = TRANSPORT_EMBEDDED

#define PUT(n)	  .job = { .depth = (n) }
#define GET(n)	  .job = { .depth = (n), .get_percent = 100 }
#define BATCH(n)  .job = { .depth = (n), .get_percent = 100, .batched = true }
#define YCSB(get) .job = { .depth = 32, .get_percent = (get), .order = ORDER_ZIPFIAN }
#define INSERT(n) .job = { .depth = (n), .order = ORDER_NEW }
#define SAME_KEY(n) .job = { .depth = (n), .calls = CALLS_SAME_KEY }
#define KEY_SET(n)  .job = { .depth = (n), .calls = CALLS_KEY_SET }
#define SLOW	  .rounds_max = SLOW_ROUNDS
#define SUSTAINED .stretch = 25, SLOW /* long enough to hold checkpoints */

/* A probe that only one row uses. */
#define PROBE(stage, ...)  (&(const struct probe){ &(stage), __VA_ARGS__ })
#define PMKV(stage, ...)   PROBE(stage, measure_pmkv, __VA_ARGS__)
#define VALKEY(stage, ...) PROBE(stage, measure_valkey, __VA_ARGS__)
#define LMDB(stage, ...)   PROBE(stage, measure_lmdb, __VA_ARGS__)

#define AT_LEAST(x) .bound = BOUND_AT_LEAST, .target = (x)
#define AT_MOST(x)  .bound = BOUND_AT_MOST, .target = (x)
#define CHARTED	    .charted = true
#define FLOOR	    .against = "floor"

#define TERM(p, f)  { .probe = (p), .figure = (f) }
#define ONE(u, p, f)	     .unit = (u), .terms = { TERM(p, f) }
#define TWO(u, p, f, q, g)   .unit = (u), .terms = { TERM(p, f), TERM(q, g) }
#define RATES(p, q)	     TWO(UNIT_PER_S, p, OPS_PER_S, q, OPS_PER_S)
#define TIMES(p, q)	     TWO(UNIT_NS, p, NS_PER_OP, q, NS_PER_OP)
#define BANDWIDTHS(p, q)     TWO(UNIT_BYTES_PER_S, p, BYTES_PER_S, q, BYTES_PER_S)

/* clang-format on */

#endif
