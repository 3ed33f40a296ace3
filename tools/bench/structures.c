// SPDX-License-Identifier: BSD-3-Clause
/* The rows of the table and the nameless store, in memory whose lines are really flushed. */
#include <libpmem2.h>
#include <pmkv/pds.h>

#include "pattern.h"
#include "rows.h"

#define LINE_BYTES   64U
#define LOAD_PERCENT 90U
#define VECTOR	     32U
#define CYCLE	     1024U /* timed inserts; as many untimed removals keep the load where it is */

struct rig {
	struct pmkv_region region;
	struct pmem2_map *map;
	pmem2_flush_fn flush;
	pmem2_drain_fn drain;
	struct pmkv_table *table;
	struct pmkv_nameless *store;
	uint64_t first; /* the table has count keys from this on; the store's start at 0 */
	uint64_t count;
	uint64_t random;
};

static void rig_flush(void *arg, const void *addr, size_t len)
{
	((const struct rig *)arg)->flush(addr, len);
}

static void rig_fence(void *arg)
{
	((const struct rig *)arg)->drain();
}

/* The region has no flush yet, so that it loads quickly. */
static int rig_open(struct rig *rig, size_t len)
{
	rig->region = (struct pmkv_region){ sizeof(rig->region), .data = region_alloc(len), len };
	if (!rig->region.data || flush_map_open(&rig->map))
		return -1;
	rig->flush = pmem2_get_flush_fn(rig->map);
	rig->drain = pmem2_get_drain_fn(rig->map);
	return 0;
}

static const struct pmkv_region *rig_flushing(struct rig *rig)
{
	rig->region.flush = rig_flush;
	rig->region.fence = rig_fence;
	rig->region.arg = rig;
	return &rig->region;
}

static void rig_close(struct fixture *fixture)
{
	struct rig *rig = fixture->state;

	pmkv_table_close(rig->table);
	pmkv_nameless_close(rig->store);
	if (rig->map)
		pmem2_map_delete(&rig->map);
	region_free(rig->region.data, rig->region.len);
}

/* Lets nothing of the next operation start early, as in the floors. */
static void fence_fully(void)
{
#ifdef __x86_64__
	__builtin_ia32_mfence();
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Lets no later load start until the earlier ones are done. */
static void fence_loads(void)
{
#ifdef __x86_64__
	__builtin_ia32_lfence();
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

static int outcome(int rc)
{
	if (interrupted)
		return -1;
	return rc ? complain("a persistent structure fails: %s", strerror(-rc)) : 0;
}

static uint64_t random_below(struct rig *rig, uint64_t limit)
{
	rig->random = rig->random * PATTERN_STEP + 1;
	return (rig->random >> 32) * limit >> 32;
}

/* Times @insert, which undoes @remove. Both handle CYCLE items. */
static int measure_cycles(struct fixture *fixture, const struct probe *probe,
			  int (*remove)(struct rig *), int (*insert)(struct rig *, size_t vector),
			  double figures[FIGURES])
{
	uint64_t spent_ns = 0, items = 0;

	for (; spent_ns < probe_time_ns(fixture, probe); items += CYCLE) {
		int rc = remove(fixture->state);
		uint64_t began_ns = now_ns();

		rc = rc ?: insert(fixture->state, probe->job.depth);
		spent_ns += now_ns() - began_ns;
		if (outcome(rc))
			return -1;
	}
	figures_from_rate(fixture, (double)items * NS_PER_S / (double)spent_ns, figures);
	return 0;
}

/* The table, with keys and values of one word */

static int table_remove(struct rig *rig)
{
	int rc = 0;

	for (unsigned i = 0; !rc && i < CYCLE; i++, rig->first++, rig->count--)
		rc = pmkv_table_erase(rig->table, &rig->first);
	return rc;
}

static int table_insert_one(struct rig *rig)
{
	uint64_t key = rig->first + rig->count;
	int rc = pmkv_table_insert(rig->table, &key, &key);

	rig->count += !rc;
	return rc;
}

static int table_insert(struct rig *rig, size_t vector)
{
	int rc = 0;

	for (unsigned i = 0; !rc && i < CYCLE; i++) {
		rc = table_insert_one(rig);
		if (rig->region.flush)
			fence_fully();
	}
	return rc;
}

static int table_slots(const struct rig *rig, uint64_t *slots)
{
	struct pmkv_table_info info = { .size = sizeof(info) };
	int rc = pmkv_table_check(rig->table, &info);

	*slots = info.slots;
	return rc;
}

static int table_open(struct fixture *fixture)
{
	const struct pmkv_table_opts opts = { sizeof(opts), WORD_BYTES, WORD_BYTES,
					      .seed = fixture->seed };
	struct rig *rig = fixture->state;
	uint64_t slots = 0, count;
	int rc;

	if (rig_open(rig, pmkv_table_bytes(&opts, MAX(fixture->shape.keys, 2 * CYCLE))))
		return -1;
	rc = pmkv_table_open(&rig->region, &opts, &rig->table) ?: table_slots(rig, &slots);
	if (fixture->stage->empty)
		return outcome(rc);
	while (!rc && !interrupted && rig->count < slots * LOAD_PERCENT / 100)
		rc = table_insert_one(rig);
	/* A table that has had removals needs more moves than one that has only been filled. */
	for (count = rig->count; !rc && !interrupted && rig->first < count / 2;)
		rc = table_remove(rig) ?: table_insert(rig, 1);
	pmkv_table_close(rig->table);
	rig->table = NULL;
	return outcome(rc ?: pmkv_table_open(rig_flushing(rig), NULL, &rig->table));
}

static int measure_fill(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct rig *rig = fixture->state;
	uint64_t slots;
	int rc;

	while (!table_insert_one(rig) && !interrupted)
		continue;
	rc = table_slots(rig, &slots);
	figures[0] = 100.0 * (double)rig->count / (double)slots;
	return outcome(rc);
}

/* As in the floor, each key depends on the last answer, so that lookups cannot overlap. */
static int table_hit(void *arg)
{
	struct rig *rig = arg;
	uint64_t key = rig->first + random_below(rig, rig->count), value = 0;
	int rc = pmkv_table_get(rig->table, &key, &value);

	rig->random += value;
	return rc || value != key ? complain("the table has lost a key") : 0;
}

static int table_miss(void *arg)
{
	struct rig *rig = arg;
	uint64_t key = ~random_below(rig, UINT32_MAX);
	int rc = pmkv_table_get(rig->table, &key, NULL);

	/* There is no answer to depend on, only a branch, which the CPU would guess. */
	fence_loads();
	return rc ? 0 : complain("the table has invented a key");
}

static int measure_get(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_steps(fixture, probe, probe->job.get_percent ? table_hit : table_miss,
			     fixture->state, figures);
}

static int measure_put(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_cycles(fixture, probe, table_remove, table_insert, figures);
}

/* The nameless store, with values of one line. Inserts reuse keys from all over it. */

static int store_free(struct rig *rig)
{
	uint32_t keys[CYCLE];

	for (uint64_t i = 0, part = rig->count / CYCLE; i < CYCLE; i++)
		keys[i] = (uint32_t)(i * 389 % CYCLE * part + random_below(rig, part));
	return pmkv_nameless_erase(rig->store, CYCLE, keys);
}

static int store_insert(struct rig *rig, size_t vector)
{
	uint64_t values[VECTOR * LINE_BYTES / WORD_BYTES];
	uint32_t keys[VECTOR];
	int rc = 0;

	for (size_t done = 0; !rc && done < CYCLE; done += vector) {
		pattern_fill(values, vector * LINE_BYTES, rig->random + done);
		rc = pmkv_nameless_insert(rig->store, vector, values, keys);
	}
	return rc;
}

static int store_open(struct fixture *fixture)
{
	const struct pmkv_nameless_opts opts = { sizeof(opts), LINE_BYTES };
	uint32_t capacity = MIN(MAX(fixture->shape.keys, 2 * CYCLE), UINT32_MAX);
	struct rig *rig = fixture->state;
	int rc;

	if (rig_open(rig, pmkv_nameless_bytes(&opts, capacity)))
		return -1;
	rc = pmkv_nameless_open(&rig->region, &opts, &rig->store);
	for (; !rc && rig->count + CYCLE <= (uint64_t)capacity * LOAD_PERCENT / 100;
	     rig->count += CYCLE)
		rc = store_insert(rig, VECTOR);
	pmkv_nameless_close(rig->store);
	rig->store = NULL;
	return outcome(rc ?: pmkv_nameless_open(rig_flushing(rig), NULL, &rig->store));
}

static int measure_store(struct fixture *fixture, const struct probe *probe,
			 double figures[FIGURES])
{
	return measure_cycles(fixture, probe, store_free, store_insert, figures);
}

/* clang-format off */

static const struct subject
	table_subject = { sizeof(struct rig), .open = table_open, .close = rig_close },
	store_subject = { sizeof(struct rig), .open = store_open, .close = rig_close };

/* By default, all but the second have about 280 MiB. */
static const struct stage
	table = { .subject = &table_subject, .scale = 16 },
	table_empty = { .subject = &table_subject, .empty = true },
	store = { .subject = &store_subject, .scale = 4 },
	lines = { .subject = &memory_subject, .scale = 4.5, .value_size = LINE_BYTES };

static const struct probe
	line_read = { .stage = &lines, .measure = measure_line_read },
	line_persist = { .stage = &lines, .measure = measure_line_persist };

static const struct row rows[] = {
	{ "table-fill", "The cuckoo table's load at its first failed insert",
	  ONE(UNIT_PERCENT, PROBE(table_empty, measure_fill, .rounds_max = 1), 0), AT_LEAST(95) },
	{ "table-get", "Its lookups at 90%, against a random line read",
	  TIMES(PROBE(table, measure_get, GET(1)), &line_read), FLOOR, AT_MOST(1.5) },
	{ "table-miss", "The same, of keys that it lacks",
	  TIMES(PROBE(table, measure_get, PUT(1)), &line_read), FLOOR, AT_MOST(1.5) },
	{ "table-insert", "Its inserts at 90%, against a line persist",
	  TIMES(PROBE(table, measure_put, PUT(1)), &line_persist), FLOOR, AT_MOST(3) },
	{ "nameless-insert", "Nameless inserts of 64 bytes in vectors of 32, against single ones",
	  RATES(PROBE(store, measure_store, PUT(VECTOR)), PROBE(store, measure_store, PUT(1))),
	  .against = "single", AT_LEAST(3) },
};

/* clang-format on */

const struct topic structures_topic = { rows, ARRAY_SIZE(rows) };
