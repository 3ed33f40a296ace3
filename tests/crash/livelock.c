// SPDX-License-Identifier: BSD-3-Clause
/* An atomic batch whose two puts want the same last bucket must still end. The simulator found it.
 */
#include <err.h>
#include <unistd.h>

#include "sim_pmem.h"
#include "store/audit.h"
#include "store/format.h"

#define LIMIT_S 10U

/*
 * Two homes whose neighbourhoods are full, but that one of their own two buckets is free. An
 * entry of a third home can lie in either, so making room for one put takes it from the other.
 */
#define MIDDLE 500U
#define FIRST  hop_target(MIDDLE, 2)
#define SECOND hop_target(MIDDLE, 5)

static struct store *store;
static bool taken[SEGMENT_BUCKETS];

static struct store_op put_at(uint32_t home, uint64_t *key)
{
	static uint64_t last;
	struct store_op op = { .opcode = PMKV_OP_PUT, .value = "" };

	do {
		*key = ++last;
		op.key = store_key(store, key, sizeof(*key));
	} while (hash_home(op.key.hash) != home);
	return op;
}

static void apply(struct store_op op)
{
	if (store_apply(store, &op))
		errx(1, "%s", store_error(store)->text);
	store_publish(store);
}

/* Fills the first @hops buckets of a home's neighbourhood. */
static void fill(uint32_t home, uint32_t hops)
{
	uint64_t key;

	for (uint32_t bit = 0; bit < hops; bit++) {
		if (!taken[hop_target(home, bit)])
			apply(put_at(home, &key));
		taken[hop_target(home, bit)] = true;
	}
}

int main(void)
{
	struct media *media = sim_pmem_create(MIB, MIB);
	uint64_t keys[2], placeholder_key;
	struct store_op ops[2], placeholder;
	struct store_audit before, after;
	struct error error;
	size_t failed;

	if (store_format(media, &(struct store_format_opts){ 0 }, &error) ||
	    store_open(media, &store, &error))
		errx(1, "%s", error.text);
	while (store_work(store))
		;
	placeholder = put_at(FIRST, &placeholder_key);
	apply(placeholder);
	taken[FIRST] = true;
	/* The last of these lands in SECOND's bucket. */
	fill(MIDDLE, 6);
	fill(SECOND, HOP_BITS);
	fill(FIRST, HOP_BITS);
	placeholder.opcode = PMKV_OP_ERASE;
	apply(placeholder);
	if (store_audit(store, &before) || before.displacements || before.splits)
		errx(1, "the index did not fill as planned");

	alarm(LIMIT_S);
	ops[0] = put_at(FIRST, &keys[0]);
	ops[1] = put_at(SECOND, &keys[1]);
	if (store_apply_atomic(store, ops, ARRAY_SIZE(ops), &failed) || store_audit(store, &after))
		errx(1, "%s", store_error(store)->text);
	if (after.keys != before.keys + 2 || after.displacements < 2 || !after.splits)
		errx(1, "the puts did not displace each other until a split");
	store_close(store);
	media->ops->close(media);
	return 0;
}
