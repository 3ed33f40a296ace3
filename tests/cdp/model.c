// SPDX-License-Identifier: BSD-3-Clause
#include "model.h"

#include <inttypes.h>
#include <string.h>

#define PERIODS 5U

/* Each block's address, or 0. */
struct map {
	uint16_t at[MODEL_BLOCKS];
};

#define expect(index, call, want)                                                          \
	do {                                                                               \
		int got = (call);                                                          \
		if (got != (want))                                                         \
			model_fail(index, "%s gives %d, not %d", #call, got, (int)(want)); \
	} while (0)

static uint32_t position_at(const struct model *model, uint64_t time_ns)
{
	uint32_t position = model->count;

	while (position && model->records[position - 1].time_ns > time_ns)
		position--;
	return position;
}

static uint32_t aged(const struct model *model)
{
	return position_at(model, model->oldest_ns);
}

static struct map map_at(const struct model *model, uint32_t position)
{
	bool known[MODEL_BLOCKS] = { 0 };
	struct map map = { 0 };

	while (position) {
		const struct model_record *record = &model->records[--position];

		if (!record->count)
			position = record->address;
		for (unsigned i = 0; i < record->count; i++) {
			if (!known[record->block + i] && record->address)
				map.at[record->block + i] = (uint16_t)(record->address + i);
			known[record->block + i] = true;
		}
	}
	return map;
}

static void age(struct model *model)
{
	const struct pmkv_cdp_policy *policy = &model->policy;
	uint64_t full = model->count / policy->quantum_records;
	uint64_t oldest_ns = 0;

	if (policy->keep_ns && model->now_ns > policy->keep_ns)
		oldest_ns = model->now_ns - policy->keep_ns;
	if (policy->keep_quanta && full > policy->keep_quanta) {
		uint64_t dropped = (full - policy->keep_quanta) * policy->quantum_records;

		oldest_ns = MAX(oldest_ns, model->records[dropped - 1].time_ns);
	}
	for (unsigned i = 0; i < MODEL_HOLDS; i++) {
		if (model->holds[i].until_ns > model->now_ns)
			oldest_ns = MIN(oldest_ns, model->holds[i].time_ns);
	}
	model->oldest_ns = MAX(model->oldest_ns, oldest_ns);
	if (!(policy->flags & PMKV_CDP_RECLAIM))
		model->released = aged(model);
}

static uint64_t retained_instant(const struct model *model, struct rng *rng)
{
	return model->oldest_ns + rng_below(rng, model->now_ns - model->oldest_ns + 1);
}

/* Changes */

static void choose_limits(struct pmkv_cdp_policy *policy, struct rng *rng)
{
	policy->keep_ns = rng_one_in(rng, 2) ? 0 : rng_between(rng, 1, 60);
	policy->keep_quanta = rng_below(rng, 4);
}

void model_create(struct model *model, struct pmkv_cdp index, unsigned flags, struct rng *rng)
{
	static const uint64_t quanta[] = { 3, 8, 16, 50, 700 };
	static const uint64_t origins[] = { 0, (1U << 22) - 40, PMKV_CDP_END - UINT16_MAX };

	index.now_ns = model->now_ns = model->created_ns = model->oldest_ns = 100;
	model->origin = origins[rng_below(rng, ARRAY_SIZE(origins))];
	model->address_end = 1;
	model->policy.size = sizeof(model->policy);
	model->policy.flags = flags | (rng_one_in(rng, 3) ? 0 : PMKV_CDP_RECLAIM);
	model->policy.quantum_records = quanta[rng_below(rng, ARRAY_SIZE(quanta))];
	choose_limits(&model->policy, rng);
	expect(&index, pmkv_cdp_configure(&index, &model->policy, PMKV_CREATE | PMKV_EXCL), 0);
}

static void step_update(struct model *model, const struct pmkv_cdp *index, struct rng *rng)
{
	bool many = model->policy.quantum_records >= 50 && !rng_one_in(rng, 3);
	uint32_t count = rng_between(rng, 1, many ? PMKV_CDP_WRITES_MAX : 6);
	struct pmkv_cdp_write writes[PMKV_CDP_WRITES_MAX];
	uint32_t before = model->count, block = 0;
	uint64_t time_ns;

	count = MIN(count, MODEL_RECORDS - before);
	for (uint32_t i = 0; i < count; i++) {
		struct model_record *record = &model->records[model->count++];
		uint32_t span = rng_between(rng, 1, MODEL_SPAN);
		bool hole = rng_one_in(rng, 6);

		/* Some go on from the last, so that runs are joined. */
		if (block + span > MODEL_BLOCKS || !rng_one_in(rng, 4))
			block = rng_below(rng, MODEL_BLOCKS - span + 1);
		*record = (struct model_record){ (uint32_t)model->now_ns,
						 (uint16_t)(hole ? 0 : model->address_end),
						 (uint8_t)block, (uint8_t)span };
		writes[i] = (struct pmkv_cdp_write){
			.size = sizeof(*writes),
			.block = model->origin + block,
			.count = span,
			.address = hole ? PMKV_CDP_HOLE : model->origin + record->address,
		};
		model->address_end += hole ? 0 : span;
		block += span;
	}
	if (before / model->policy.quantum_records != model->count / model->policy.quantum_records)
		age(model);
	expect(index, pmkv_cdp_update(index, writes, count, &time_ns), 0);
	expect(index, time_ns == model->now_ns, true);
}

static void step_restore(struct model *model, const struct pmkv_cdp *index, struct rng *rng)
{
	uint64_t time_ns = retained_instant(model, rng), made_ns;
	uint16_t source = (uint16_t)position_at(model, time_ns);

	model->records[model->count++] =
		(struct model_record){ (uint32_t)model->now_ns, .address = source };
	expect(index, pmkv_cdp_restore(index, time_ns, &made_ns), 0);
	expect(index, made_ns == model->now_ns, true);
}

static void step_hold(struct model *model, const struct pmkv_cdp *index, struct rng *rng)
{
	uint32_t i = rng_below(rng, MODEL_HOLDS);
	uint64_t lease_ns = model->holds[i].until_ns > model->now_ns ? 0 : rng_between(rng, 1, 50);

	model->holds[i].time_ns = retained_instant(model, rng);
	model->holds[i].until_ns = model->now_ns + lease_ns;
	expect(index, pmkv_cdp_hold(index, i + 1, model->holds[i].time_ns, lease_ns), 0);
}

struct reclaimed {
	const struct model *model;
	bool needed[sizeof(((struct model *)0)->freed)];
	bool freed[sizeof(((struct model *)0)->freed)];
};

static void find_needed(const struct model *model, bool *needed)
{
	for (uint32_t first = aged(model), position = first; position <= model->count; position++) {
		const struct model_record *record = &model->records[position - !!position];
		struct map map = { 0 };

		if (position == first || !record->count)
			map = map_at(model, position);
		else if (record->address)
			memset(&needed[record->address], true, record->count);
		for (unsigned block = 0; block < MODEL_BLOCKS; block++)
			needed[map.at[block]] = true;
	}
}

static int take_dead(uint64_t address, uint64_t count, void *arg)
{
	struct reclaimed *reclaimed = arg;

	for (address -= reclaimed->model->origin; count--; address++) {
		if (!address || address >= reclaimed->model->address_end ||
		    reclaimed->needed[address] || reclaimed->freed[address])
			return (int)MIN(address + 1, INT_MAX);
		reclaimed->freed[address] = true;
	}
	return 0;
}

/* No address comes while it is needed, or twice; and in the end each other one has come. */
static uint64_t reclaim(const struct model *model, const struct pmkv_cdp *index,
			struct reclaimed *reclaimed)
{
	uint64_t ticket;

	*reclaimed = (struct reclaimed){ .model = model };
	memcpy(reclaimed->freed, model->freed, sizeof(model->freed));
	find_needed(model, reclaimed->needed);
	expect(index, pmkv_cdp_reclaim(index, take_dead, reclaimed, &ticket), 0);
	expect(index, ticket > model->released, model->released < aged(model));
	if ((ticket ?: model->released) < aged(model))
		return ticket;
	for (uint32_t address = 1; address < model->address_end; address++) {
		if (!reclaimed->needed[address] && !reclaimed->freed[address])
			model_fail(index, "the address %" PRIu32 " is leaked", address);
	}
	return ticket;
}

static void step_release(struct model *model, const struct pmkv_cdp *index)
{
	struct reclaimed reclaimed;
	uint64_t ticket = reclaim(model, index, &reclaimed);

	memcpy(model->freed, reclaimed.freed, sizeof(model->freed));
	model->released = MAX(model->released, (uint32_t)ticket);
	expect(index, pmkv_cdp_release(index, ticket), 0);
}

void model_step(struct model *model, struct pmkv_cdp index, struct rng *rng)
{
	uint32_t kind = rng_below(rng, 24);

	index.now_ns = model->now_ns += rng_between(rng, 1, 4);
	if (kind < 12 && model->count < MODEL_RECORDS) {
		step_update(model, &index, rng);
	} else if (kind < 15 && model->count < MODEL_RECORDS) {
		step_restore(model, &index, rng);
	} else if (kind < 19 && model->policy.flags & PMKV_CDP_RECLAIM) {
		step_release(model, &index);
	} else if (kind < 22) {
		age(model);
		expect(&index, pmkv_cdp_age(&index), 0);
	} else if (kind < 23) {
		step_hold(model, &index, rng);
	} else {
		choose_limits(&model->policy, rng);
		expect(&index, pmkv_cdp_configure(&index, &model->policy, 0), 0);
	}
}

/* Comparison */

bool model_fits(const struct model *model, const struct pmkv_cdp_info *info)
{
	uint64_t last_ns = model->count ? model->records[model->count - 1].time_ns : 0;
	struct pmkv_cdp_info want = {
		.size = sizeof(want),
		.flags = model->policy.flags,
		.keep_ns = model->policy.keep_ns,
		.keep_quanta = model->policy.keep_quanta,
		.quantum_records = model->policy.quantum_records,
		.now_ns = info->now_ns,
		.created_ns = model->created_ns,
		.oldest_ns = model->oldest_ns,
		.newest_ns = MAX(last_ns, model->oldest_ns),
		.records = model->count,
		.aged = aged(model),
		.unreleased = aged(model) - model->released,
		.address_end = model->address_end > 1 ? model->origin + model->address_end : 0,
		.used_bytes = info->used_bytes,
	};

	for (unsigned i = 0; i < MODEL_HOLDS; i++)
		want.holds += model->holds[i].until_ns > info->now_ns;
	return !memcmp(&want, info, sizeof(want));
}

struct seen {
	uint64_t origin;
	uint64_t block_end; /* of the last run */
	uint64_t address_end;
	struct map map;
};

static int see_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct seen *seen = arg;

	block -= seen->origin;
	address -= seen->origin;
	if (!count || block < seen->block_end || block + count > MODEL_BLOCKS || !address ||
	    address > UINT16_MAX || (block == seen->block_end && address == seen->address_end))
		return 1;
	seen->block_end = block + count;
	seen->address_end = address + count;
	while (count--)
		seen->map.at[block + count] = (uint16_t)(address + count);
	return 0;
}

static void compare(const struct model *model, const struct pmkv_cdp *index, uint64_t time_ns,
		    uint64_t first, uint64_t count, const struct seen *seen)
{
	struct map map = map_at(model, position_at(model, time_ns));

	for (unsigned block = 0; block < MODEL_BLOCKS; block++) {
		unsigned want = block >= first && block - first < count ? map.at[block] : 0;

		if (seen->map.at[block] != want)
			model_fail(index, "at %" PRIu64 ", block %u has the address %u, not %u",
				   time_ns, block, seen->map.at[block], want);
	}
}

static void check_query(const struct model *model, const struct pmkv_cdp *index, uint64_t time_ns,
			uint64_t first, uint64_t count)
{
	struct seen seen = { .origin = model->origin };
	bool retained = time_ns >= model->oldest_ns;

	expect(index, pmkv_cdp_query(index, time_ns, model->origin + first, count, see_run, &seen),
	       retained ? 0 : -ERANGE);
	if (retained)
		compare(model, index, time_ns, first, count, &seen);
}

bool model_check_piece(const struct model *model, const struct pmkv_cdp *index, const void *piece,
		       size_t len, uint64_t time_ns)
{
	struct seen seen = { .origin = model->origin };
	int rc = pmkv_cdp_query_archive(piece, len, time_ns, 0, PMKV_CDP_END, see_run, &seen);

	if (rc == -ERANGE)
		return false;
	expect(index, rc, 0);
	compare(model, index, time_ns, 0, MODEL_BLOCKS, &seen);
	return true;
}

static int keep_period(const struct pmkv_cdp_period *period, void *arg)
{
	struct pmkv_cdp_period **next = arg;

	*(*next)++ = *period;
	return 0;
}

static void check_activity(const struct model *model, const struct pmkv_cdp *index, struct rng *rng)
{
	struct pmkv_cdp_period periods[PERIODS], want[PERIODS], *next = periods;
	uint64_t start_ns = retained_instant(model, rng) - rng_below(rng, 20);
	uint64_t period_ns = rng_between(rng, 1, 12);

	for (unsigned i = 0; i < PERIODS; i++)
		want[i] = (struct pmkv_cdp_period){ sizeof(*want),
						    .start_ns = start_ns + i * period_ns };
	for (uint32_t position = aged(model); position < model->count; position++) {
		const struct model_record *record = &model->records[position];
		uint64_t i = (record->time_ns - start_ns) / period_ns;

		if (i >= PERIODS)
			continue;
		want[i].records++;
		want[i].restores += !record->count;
		*(record->address ? &want[i].written : &want[i].trimmed) += record->count;
	}
	expect(index, pmkv_cdp_activity(index, start_ns, period_ns, PERIODS, keep_period, &next),
	       0);
	expect(index, next == periods + PERIODS && !memcmp(periods, want, sizeof(want)), true);
}

void model_check(const struct model *model, struct pmkv_cdp index, struct rng *rng)
{
	struct pmkv_cdp_info info = { .size = sizeof(info) };
	struct reclaimed reclaimed;

	index.now_ns = model->now_ns;
	expect(&index, pmkv_cdp_info(&index, &info), 0);
	expect(&index, model_fits(model, &info), true);
	check_query(model, &index, PMKV_CDP_LATEST, 0, PMKV_CDP_END);
	check_query(model, &index, model->oldest_ns, 0, MODEL_BLOCKS);
	check_query(model, &index, model->oldest_ns - 1, 0, MODEL_BLOCKS);
	for (unsigned i = 0; i < 3; i++) {
		uint64_t time_ns = retained_instant(model, rng);
		uint64_t first = rng_below(rng, MODEL_BLOCKS);

		check_query(model, &index, time_ns, first, rng_below(rng, MODEL_BLOCKS));
	}
	check_activity(model, &index, rng);
	if (model->policy.flags & PMKV_CDP_RECLAIM && rng_one_in(rng, 3))
		reclaim(model, &index, &reclaimed);
}

/* As pmkv-cdp(5) places them. */
static uint64_t next_summary(const struct model *model, uint32_t position)
{
	struct map map = map_at(model, position);
	uint64_t runs = 0;

	for (unsigned block = 0; block < MODEL_BLOCKS; block++)
		runs += map.at[block] &&
			(!block || !map.at[block - 1] || map.at[block - 1] + 1 != map.at[block]);
	return roundup(position + (runs + 1) / 2 + 1, model->policy.quantum_records);
}

uint64_t model_allocations(const struct model *model)
{
	uint64_t quantum = model->policy.quantum_records;
	uint64_t base = 0, count = 0;

	for (uint64_t at = next_summary(model, 0); at <= model->count;
	     at = next_summary(model, (uint32_t)at)) {
		count = at <= model->released ? 1 : count + 1;
		base = at <= model->released ? at : base;
	}
	for (uint64_t i = base; i < model->count; i++)
		count += !model->records[i].count && model->records[i].address < base;
	return count + model->count / quantum - base / quantum;
}
