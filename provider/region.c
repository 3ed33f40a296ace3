// SPDX-License-Identifier: BSD-3-Clause
#include "region.h"

#include <stdatomic.h>

/* Every region starts here for the peer, which so learns none of this process's addresses. */
#define REMOTE_BASE (UINT64_C(1) << 48)

/* A key is a serial number and a slot. All endpoints share the series, so none repeats. */
static atomic_uint_fast64_t next_serial = 1;

int mr_table_add(struct mr_table *table, void *addr, uint64_t len, enum pv_access access,
		 struct pv_mr *mr, struct error *err)
{
	uint32_t index = table->first_free;
	uint64_t serial;

	if (index == PV_REGIONS_MAX)
		return failure(err, -EMFILE,
			       "the connection has %u transfers open; finish some first",
			       PV_REGIONS_MAX);
	table->first_free = index == table->used ? ++table->used : table->slots[index].next_free;

	serial = atomic_fetch_add_explicit(&next_serial, 1, memory_order_relaxed);
	mr->remote_key = serial * PV_REGIONS_MAX + index;
	mr->remote_addr = REMOTE_BASE;
	mr->copied = true;
	table->slots[index] = (struct mr_slot){
		.key = mr->remote_key,
		.addr = addr,
		.len = len,
		.access = access,
	};
	return 0;
}

void mr_table_remove(struct mr_table *table, uint64_t key)
{
	uint32_t index = key % PV_REGIONS_MAX;

	if (!key || table->slots[index].key != key)
		return;
	table->slots[index] = (struct mr_slot){ .next_free = table->first_free };
	table->first_free = index;
}

void *mr_table_find(const struct mr_table *table, uint64_t key, uint64_t remote_addr, uint32_t len,
		    enum pv_access access)
{
	const struct mr_slot *slot = &table->slots[key % PV_REGIONS_MAX];
	uint64_t offset = remote_addr - REMOTE_BASE;

	if (slot->key != key || !(slot->access & access))
		return NULL;
	if (offset > slot->len || len > slot->len - offset)
		return NULL;
	return slot->addr + offset;
}
