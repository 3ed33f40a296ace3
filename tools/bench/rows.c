// SPDX-License-Identifier: BSD-3-Clause
/*
 * The comparison, as data. To add a row, name a stage, a probe on it, and what
 * the probe is held against. A fixture stays up until the last row that needs it.
 */
#include "probe.h"

#define SLOW_ROUNDS  3
#define LINE_BYTES   64
#define LINES_A_KEY  2		 /* the floors' lines, a little more than the index has */
#define DIRECT_SCALE (256 / 1e6) /* 256 values by default: far more than a cache holds */

/* clang-format off */

#define TCP	 .transport = TRANSPORT_TCP
#define EMBEDDED .transport = TRANSPORT_EMBEDDED

static const struct stage
	cores = { .subject = &cores_subject },
	lines = { .subject = &memory_subject, .scale = LINES_A_KEY, .value_size = LINE_BYTES },
	pieces = { .subject = &memory_subject, .scale = DIRECT_SCALE, .value_size = MIB },
	blocks = { .subject = &disk_subject, .disk = true },

	shm = { .subject = &pmkv_subject, .no_map = true, .zipfian = true },
	shm_empty = { .subject = &pmkv_subject, .no_map = true, .empty = true },
	shm_mapped = { .subject = &pmkv_subject },
	shm_tenth = { .subject = &pmkv_subject, .no_map = true, .scale = 0.1 },
	shm_tenfold = { .subject = &pmkv_subject, .no_map = true, .scale = 10 },
	shm_tenfold_empty = { .subject = &pmkv_subject, .no_map = true, .scale = 10,
			      .empty = true },
	shm_crowd = { .subject = &pmkv_subject, .no_map = true, .clients = 16 },
	shm_direct = { .subject = &pmkv_subject, .direct = true, .scale = DIRECT_SCALE,
		       .value_size = MIB },
	shm_disk = { .subject = &pmkv_subject, .disk = true },
	shm_bulk = { .subject = &pmkv_subject, .no_map = true, .scale = 0.1, .bulk = true },
	shm_plugin = { .subject = &pmkv_subject, .invokes = true, .scale = 0.1 },
	tcp = { .subject = &pmkv_subject, TCP },
	tcp_bulk = { .subject = &pmkv_subject, TCP, .scale = 0.1, .bulk = true },
	embedded = { .subject = &pmkv_subject, EMBEDDED },
	embedded_empty = { .subject = &pmkv_subject, EMBEDDED, .empty = true },
	embedded_disk = { .subject = &pmkv_subject, EMBEDDED, .disk = true },

	valkey = { .subject = &valkey_subject },
	valkey_empty = { .subject = &valkey_subject, .empty = true },
	valkey_tcp = { .subject = &valkey_subject, TCP },
	valkey_disk = { .subject = &valkey_subject, .disk = true },
	valkey_function = { .subject = &valkey_subject, .invokes = true, .scale = 0.1 },
	lmdb = { .subject = &lmdb_subject },
	lmdb_empty = { .subject = &lmdb_subject, .empty = true },
	lmdb_untuned = { .subject = &lmdb_subject, .untuned = true },
	lmdb_disk = { .subject = &lmdb_subject, .disk = true };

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

static const struct probe
	memory_trip = { .stage = &cores, .measure = measure_memory_trip },
	tcp_trip = { .stage = &cores, .measure = measure_tcp_trip },
	line_read = { .stage = &lines, .measure = measure_line_read },
	line_persist = { .stage = &lines, .measure = measure_line_persist },
	line_stream = { .stage = &lines, .measure = measure_line_stream },
	copy_in = { .stage = &pieces, .measure = measure_copy_in },
	copy_out = { .stage = &pieces, .measure = measure_copy_out },
	block_sync = { .stage = &blocks, .measure = measure_sync },
	restart_tenfold = { .stage = &shm_tenfold, .measure = measure_restart, .rounds_max = 5 },
	restart_tenth = { .stage = &shm_tenth, .measure = measure_restart, .rounds_max = 5 },
	pauses = { .stage = &shm_tenfold_empty, measure_pauses, INSERT(1), .rounds_max = 1 },
	crowd = { .stage = &shm_crowd, measure_crowd, GET(1), .stretch = 3, .rounds_max = 5 },
	space = { .stage = &shm_empty, measure_space, INSERT(32), .rounds_max = 1 },
	rest = { .stage = &shm_empty, measure_rest, INSERT(32), .stretch = 10, SLOW },
	bulk_by_shm = { .stage = &shm_bulk, measure_bulk, GET(1), SLOW },
	bulk_by_tcp = { .stage = &tcp_bulk, measure_bulk, GET(1), SLOW };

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
#define TRIP_AND_PERSISTS(p) .unit = UNIT_NS, .terms = { \
	TERM(p, NS_PER_OP), TERM(&memory_trip, NS_PER_OP), { &line_persist, NS_PER_OP, 2 } }

const struct row rows[] = {
	{ "floor-shm-trip", "Polled round trip through shared memory",
	  ONE(UNIT_NS, &memory_trip, NS_PER_OP) },
	{ "floor-read", "Read a random cache line",
	  ONE(UNIT_NS, &line_read, NS_PER_OP) },
	{ "floor-persist", "Write, flush and fence a random cache line",
	  ONE(UNIT_NS, &line_persist, NS_PER_OP) },
	{ "floor-stream", "The same, while the CPU may fetch the next line early",
	  ONE(UNIT_NS, &line_stream, NS_PER_OP) },
	{ "floor-tcp-trip", "Polled round trip over loopback TCP",
	  ONE(UNIT_NS, &tcp_trip, NS_PER_OP) },
	{ "floor-memcpy", "memcpy in 1 MiB pieces",
	  ONE(UNIT_BYTES_PER_S, &copy_out, BYTES_PER_S) },
	{ "floor-sync", "Write 4 KiB, then fdatasync",
	  ONE(UNIT_NS, &block_sync, NS_PER_OP) },

	{ "shm-put-32", "Local puts, 32 in flight",
	  RATES(PMKV(shm, PUT(32)), VALKEY(valkey, PUT(32))), AT_LEAST(18), CHARTED },
	{ "shm-get-32", "Local gets, 32 in flight",
	  RATES(PMKV(shm, GET(32)), VALKEY(valkey, GET(32))), AT_LEAST(18), CHARTED },
	{ "shm-insert-32", "Local puts of new keys, 32 in flight",
	  RATES(PMKV(shm_empty, INSERT(32), SLOW), VALKEY(valkey_empty, INSERT(32))),
	  AT_LEAST(18) },
	{ "shm-put-1", "Local puts, one at a time, against a round trip and two line persists",
	  TRIP_AND_PERSISTS(PMKV(shm, PUT(1))), FLOOR, AT_MOST(1.5) },
	{ "shm-insert-1", "The same, of new keys",
	  TRIP_AND_PERSISTS(PMKV(shm_empty, INSERT(1), SLOW)), FLOOR, AT_MOST(1.5) },
	{ "shm-get-1", "Local gets by message, one at a time, against a round trip and a line read",
	  .unit = UNIT_NS, .terms = { TERM(PMKV(shm, GET(1)), NS_PER_OP),
				      TERM(&memory_trip, NS_PER_OP), TERM(&line_read, NS_PER_OP) },
	  FLOOR },
	{ "shm-ycsb-a", "YCSB A: half gets, Zipfian keys, 32 in flight",
	  ONE(UNIT_PER_S, PMKV(shm, YCSB(50)), OPS_PER_S) },
	{ "shm-ycsb-b", "YCSB B: 95% gets", ONE(UNIT_PER_S, PMKV(shm, YCSB(95)), OPS_PER_S) },
	{ "shm-ycsb-c", "YCSB C: all gets", ONE(UNIT_PER_S, PMKV(shm, YCSB(100)), OPS_PER_S) },

	{ "mapped-get-1", "Local gets with no message, one at a time",
	  RATES(PMKV(shm_mapped, GET(1)), LMDB(lmdb, GET(1))), AT_LEAST(2.5), CHARTED },
	{ "mapped-get-32", "Local gets with no message, in batches of 32",
	  RATES(PMKV(shm_mapped, BATCH(32)), LMDB(lmdb, GET(1))) },

	{ "embed-get", "Embedded gets",
	  RATES(PMKV(embedded, GET(1)), LMDB(lmdb, GET(1))), AT_LEAST(2.5), CHARTED },
	{ "embed-put", "Embedded puts on tmpfs",
	  RATES(PMKV(embedded, PUT(1)), LMDB(lmdb, PUT(1))), AT_LEAST(3), CHARTED },
	{ "embed-put-stock", "The same, against LMDB with its default flags",
	  RATES(PMKV(embedded, PUT(1)), LMDB(lmdb_untuned, PUT(1))) },
	{ "embed-insert", "Embedded puts of new keys on tmpfs",
	  RATES(PMKV(embedded_empty, INSERT(1), SLOW), LMDB(lmdb_empty, INSERT(1))), AT_LEAST(3) },
	{ "embed-put-disk", "Embedded puts on a disk",
	  RATES(PMKV(embedded_disk, PUT(1), SUSTAINED), LMDB(lmdb_disk, PUT(1), .stretch = 10)),
	  AT_LEAST(3), CHARTED },

	{ "tcp-put-1", "TCP puts, one at a time, against a polled round trip",
	  TIMES(PMKV(tcp, PUT(1)), &tcp_trip), FLOOR, AT_MOST(1.3) },
	{ "tcp-get-1", "TCP gets, likewise",
	  TIMES(PMKV(tcp, GET(1)), &tcp_trip), FLOOR, AT_MOST(1.3) },
	{ "tcp-put-32", "TCP puts, 32 in flight",
	  RATES(PMKV(tcp, PUT(32)), VALKEY(valkey_tcp, PUT(32))), AT_LEAST(4), CHARTED },
	{ "tcp-get-32", "TCP gets, 32 in flight",
	  RATES(PMKV(tcp, GET(32)), VALKEY(valkey_tcp, GET(32))), AT_LEAST(4), CHARTED },

	{ "disk-put-1", "Local puts on a disk, one at a time",
	  RATES(PMKV(shm_disk, PUT(1), SUSTAINED), VALKEY(valkey_disk, PUT(1), SUSTAINED)),
	  AT_LEAST(1.2), CHARTED },
	{ "disk-put-32", "Local puts on a disk, 32 in flight",
	  RATES(PMKV(shm_disk, PUT(32), SUSTAINED), VALKEY(valkey_disk, PUT(32), SUSTAINED)),
	  AT_LEAST(1.2), CHARTED },

	{ "invoke-same-32", "Calls of passthru on one key, 32 in flight, against an echo function",
	  RATES(PMKV(shm_plugin, SAME_KEY(32)), VALKEY(valkey_function, SAME_KEY(32))), AT_LEAST(5) },
	{ "invoke-same-1", "The same, one at a time",
	  RATES(PMKV(shm_plugin, SAME_KEY(1)), VALKEY(valkey_function, SAME_KEY(1))), AT_LEAST(5) },
	{ "invoke-set-32", "Calls on a tenth of the keys, 32 in flight",
	  RATES(PMKV(shm_plugin, KEY_SET(32)), VALKEY(valkey_function, KEY_SET(32))), AT_LEAST(5) },
	{ "invoke-set-1", "The same, one at a time",
	  RATES(PMKV(shm_plugin, KEY_SET(1)), VALKEY(valkey_function, KEY_SET(1))), AT_LEAST(5) },

	{ "direct-get", "Direct gets of 1 MiB",
	  BANDWIDTHS(PMKV(shm_direct, GET(1)), &copy_out), .against = "memcpy", AT_LEAST(0.6) },
	{ "direct-put", "Direct puts of 1 MiB",
	  BANDWIDTHS(PMKV(shm_direct, PUT(1)), &copy_in), .against = "memcpy", AT_LEAST(0.5) },

	{ "load-p99.99", "Loading ten times the keys, one at a time: p99.99 against the median",
	  TWO(UNIT_NS, &pauses, PAUSE_P9999, &pauses, PAUSE_MEDIAN), .against = "median",
	  AT_MOST(100) },
	{ "load-pause", "Its longest pause after the first tenth, against that in the first tenth",
	  TWO(UNIT_NS, &pauses, PAUSE_LATE, &pauses, PAUSE_EARLY), .against = "early", AT_MOST(3) },

	{ "scale-put", "Puts, 32 in flight, with ten times the keys",
	  RATES(PMKV(shm_tenfold, PUT(32)), PMKV(shm, PUT(32))), .against = "tenth",
	  AT_LEAST(0.7) },
	{ "scale-get", "Gets, likewise",
	  RATES(PMKV(shm_tenfold, GET(32)), PMKV(shm, GET(32))), .against = "tenth",
	  AT_LEAST(0.7) },

	{ "restart", "First get and put after SIGKILL: ten times the keys against a tenth",
	  TWO(UNIT_NS, &restart_tenfold, RESTART_NS, &restart_tenth, RESTART_NS),
	  .against = "tenth", AT_MOST(2) },
	{ "restart-open", "The part of that after the daemon is ready",
	  TWO(UNIT_NS, &restart_tenfold, RESTART_OPEN_NS, &restart_tenth, RESTART_OPEN_NS),
	  .against = "tenth" },

	{ "clients-total", "16 clients' gets on two cores, against the best of 1 to 16 clients",
	  TWO(UNIT_PER_S, &crowd, CROWD_TOTAL, &crowd, CROWD_BEST_TOTAL), .against = "best",
	  AT_LEAST(0.5) },
	{ "clients-slowest", "The slowest of the 16, against their mean",
	  TWO(UNIT_PER_S, &crowd, CROWD_SLOWEST, &crowd, CROWD_MEAN), .against = "mean",
	  AT_LEAST(0.5) },

	{ "pool-bytes", "Pool bytes for each pair, averaged over growth",
	  ONE(UNIT_BYTES, &space, 0), AT_MOST(110) },
	{ "rest-cpu", "The idle daemon's share of a core, with a client connected",
	  ONE(UNIT_PERCENT, &rest, REST_CPU_PERCENT) },
	{ "rest-dram", "The daemon's DRAM beside the pool, for each key",
	  ONE(UNIT_BYTES, &rest, REST_DRAM_A_KEY) },
	{ "rest-anon", "The anonymous part of that", ONE(UNIT_BYTES, &rest, REST_ANON_A_KEY) },

	{ "huge-shm-wait", "Another client's slowest get, while 1 GiB goes in and out over shm",
	  ONE(UNIT_NS, &bulk_by_shm, BULK_WORST_NS) },
	{ "huge-shm-client", "The client's peak extra memory, against the value",
	  TWO(UNIT_BYTES, &bulk_by_shm, BULK_CLIENT_BYTES, &bulk_by_shm, BULK_VALUE_BYTES),
	  .against = "value", AT_MOST(0.1) },
	{ "huge-shm-daemon", "The daemon's",
	  TWO(UNIT_BYTES, &bulk_by_shm, BULK_DAEMON_BYTES, &bulk_by_shm, BULK_VALUE_BYTES),
	  .against = "value", AT_MOST(0.1) },
	{ "huge-tcp-wait", "Another client's slowest get, while 1 GiB goes in and out over TCP",
	  ONE(UNIT_NS, &bulk_by_tcp, BULK_WORST_NS) },
	{ "huge-tcp-client", "The client's peak extra memory, against the value",
	  TWO(UNIT_BYTES, &bulk_by_tcp, BULK_CLIENT_BYTES, &bulk_by_tcp, BULK_VALUE_BYTES),
	  .against = "value", AT_MOST(0.1) },
	{ "huge-tcp-daemon", "The daemon's",
	  TWO(UNIT_BYTES, &bulk_by_tcp, BULK_DAEMON_BYTES, &bulk_by_tcp, BULK_VALUE_BYTES),
	  .against = "value", AT_MOST(0.1) },
};

/* clang-format on */

const size_t row_count = ARRAY_SIZE(rows);
