// SPDX-License-Identifier: BSD-3-Clause
/* The CDP index in the plugin, and in a client that has only plain keys. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cdp.h"

/* The plugin */

static struct pmkv_cdp index_at(const struct ledger *ledger, uint64_t time_ns)
{
	return (struct pmkv_cdp){
		.size = sizeof(struct pmkv_cdp),
		.conn = ledger->conn,
		.pool = ledger->pool,
		.key = ledger->name,
		.key_len = strlen(ledger->name),
		.now_ns = ledger->timed ? time_ns : 0,
	};
}

static int plugin_open(struct ledger *ledger)
{
	struct pmkv_cdp index = index_at(ledger, 1);
	struct pmkv_cdp_policy policy = { sizeof(policy), .keep_quanta = CDP_KEPT,
					  .quantum_records = ledger->quantum };

	return pmkv_cdp_configure(&index, &policy, PMKV_CREATE | PMKV_EXCL);
}

static int plugin_prepare(struct ledger *ledger, struct flight *flight)
{
	struct pmkv_cdp index = index_at(ledger, ledger->count + 2);
	struct pmkv_cdp_write write = cdp_write(ledger, ledger->count++);

	flight->pending = 1;
	return pmkv_cdp_prepare(&index, &write, 1, flight->bytes, flight->ops);
}

static int plugin_finish(struct pmkv_op *op)
{
	return pmkv_cdp_finish(op, NULL);
}

static int plugin_load(struct ledger *ledger, size_t count)
{
	struct pmkv_cdp index = index_at(ledger, ledger->count + count + 1);
	struct pmkv_cdp_write writes[CDP_DEPTH_MAX];

	for (size_t i = 0; i < count; i++)
		writes[i] = cdp_write(ledger, ledger->count++);
	return pmkv_cdp_update(&index, writes, count, NULL);
}

static int plugin_query(struct ledger *ledger, uint64_t count, uint64_t block, uint64_t blocks,
			pmkv_cdp_visit_fn *visit, void *arg)
{
	struct pmkv_cdp index = index_at(ledger, 0);

	return pmkv_cdp_query(&index, ledger->timed ? count + 1 : PMKV_CDP_LATEST, block, blocks,
			      visit, arg);
}

const struct keeper plugin_keeper = {
	.pool_bytes_a_record = 2 * CDP_RECORD_BYTES,
	.open = plugin_open,
	.prepare = plugin_prepare,
	.finish = plugin_finish,
	.load = plugin_load,
	.query = plugin_query,
};

/*
 * Plain keys, as in the paper: a key for each record and each summary, erased as they
 * age out, and a copy of them all in the client's memory, which answers queries.
 */

#define SLOTS (CDP_KEPT + 1)

struct run {
	uint64_t block;
	uint64_t count;
	uint64_t address;
};

struct plain {
	uint64_t *latest;  /* each block's address, or 0 */
	uint64_t *scratch; /* likewise, for a query */
	struct {
		struct run *records;
		struct run *summary; /* of all before them */
		size_t runs;
	} quanta[SLOTS];
};

static int plain_open(struct ledger *ledger)
{
	struct plain *plain = ledger->state = calloc(1, sizeof(*plain));

	if (!plain)
		return -ENOMEM;
	for (size_t i = 0; i < SLOTS; i++) {
		plain->quanta[i].records = calloc(ledger->quantum, sizeof(struct run));
		plain->quanta[i].summary = calloc(ledger->blocks, sizeof(struct run));
		if (!plain->quanta[i].records || !plain->quanta[i].summary)
			return -ENOMEM;
	}
	plain->latest = calloc(ledger->blocks, sizeof(uint64_t));
	plain->scratch = calloc(ledger->blocks, sizeof(uint64_t));
	return plain->latest && plain->scratch ? 0 : -ENOMEM;
}

static void plain_close(struct ledger *ledger)
{
	struct plain *plain = ledger->state;

	if (!plain)
		return;
	for (size_t i = 0; i < SLOTS; i++) {
		free(plain->quanta[i].records);
		free(plain->quanta[i].summary);
	}
	free(plain->latest);
	free(plain->scratch);
	free(plain);
}

static void paint(uint64_t *addresses, const struct run *runs, size_t count, uint64_t start,
		  uint64_t end)
{
	for (const struct run *run = runs; run < runs + count; run++) {
		uint64_t stop = MIN(run->block + run->count, end);
		uint64_t shift = run->address - run->block;

		for (uint64_t block = MAX(run->block, start); block < stop; block++)
			addresses[block] = block + shift;
	}
}

static int visit_runs(const uint64_t *addresses, uint64_t start, uint64_t end,
		      pmkv_cdp_visit_fn *visit, void *arg)
{
	int rc = 0;

	for (uint64_t block = start, count; !rc && block < end; block += count) {
		uint64_t address = addresses[block];

		for (count = 1; address && block + count < end; count++)
			if (addresses[block + count] != address + count)
				break;
		if (address)
			rc = visit(block, count, address, arg);
	}
	return rc;
}

static int add_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct run **next = arg;

	*(*next)++ = (struct run){ block, count, address };
	return 0;
}

/* The put replaces the summary that has aged out. */
static int summarise(struct ledger *ledger, size_t slot)
{
	struct plain *plain = ledger->state;
	struct run *summary = plain->quanta[slot].summary, *next = summary;
	char key[] = { 's', (char)slot };

	paint(plain->latest, plain->quanta[(slot + SLOTS - 1) % SLOTS].records, ledger->quantum, 0,
	      ledger->blocks);
	visit_runs(plain->latest, 0, ledger->blocks, add_run, &next);
	plain->quanta[slot].runs = (size_t)(next - summary);
	return pmkv_put(ledger->pool, key, sizeof(key), summary,
			plain->quanta[slot].runs * sizeof(*summary), 0);
}

static int plain_prepare(struct ledger *ledger, struct flight *flight)
{
	struct plain *plain = ledger->state;
	uint64_t number = ledger->count++, kept = CDP_KEPT * ledger->quantum;
	struct pmkv_cdp_write write = cdp_write(ledger, number);
	struct run run = { write.block, write.count, write.address };
	size_t slot = number / ledger->quantum % SLOTS;
	uint64_t *keys = flight->bytes, *record = keys + CDP_OPS_MAX;

	keys[0] = number;
	keys[1] = number - kept;
	record[0] = clock_ns(CLOCK_REALTIME);
	memcpy(record + 1, &run, sizeof(run));
	flight->pending = number < kept ? 1 : 2;
	for (unsigned i = 0; i < flight->pending; i++)
		flight->ops[i] = (struct pmkv_op){
			.size = sizeof(struct pmkv_op),
			.opcode = i ? PMKV_OP_ERASE : PMKV_OP_PUT,
			.pool = ledger->pool,
			.key = &keys[i],
			.key_len = sizeof(*keys),
			.value = i ? NULL : record,
			.value_len = i ? 0 : CDP_RECORD_BYTES,
		};
	plain->quanta[slot].records[number % ledger->quantum] = run;
	return number % ledger->quantum ? 0 : summarise(ledger, slot);
}

static int plain_finish(struct pmkv_op *op)
{
	return op->result;
}

static int plain_query(struct ledger *ledger, uint64_t count, uint64_t block, uint64_t blocks,
		       pmkv_cdp_visit_fn *visit, void *arg)
{
	struct plain *plain = ledger->state;
	size_t slot = (count - 1) / ledger->quantum % SLOTS;
	uint64_t end = block + blocks;

	memset(plain->scratch + block, 0, blocks * sizeof(uint64_t));
	paint(plain->scratch, plain->quanta[slot].summary, plain->quanta[slot].runs, block, end);
	paint(plain->scratch, plain->quanta[slot].records, (count - 1) % ledger->quantum + 1, block,
	      end);
	return visit_runs(plain->scratch, block, end, visit, arg);
}

const struct keeper plain_keeper = {
	.pool_bytes_a_record = 5 * CDP_RECORD_BYTES,
	.open = plain_open,
	.close = plain_close,
	.prepare = plain_prepare,
	.finish = plain_finish,
	.query = plain_query,
};
