/* SPDX-License-Identifier: BSD-3-Clause */
/* Registered memory, for the providers that check keys in software. */
#ifndef PROVIDER_REGION_H
#define PROVIDER_REGION_H

#include "provider.h"

struct mr_slot {
	uint64_t key; /* 0 while free */
	char *addr;
	uint64_t len;
	uint32_t access;
	uint32_t next_free;
};

/* Zeroed, it is empty. */
struct mr_table {
	uint32_t used;	     /* slots beyond these were never touched */
	uint32_t first_free; /* the list ends at @used */
	struct mr_slot slots[PV_REGIONS_MAX];
};

int mr_table_add(struct mr_table *table, void *addr, uint64_t len, enum pv_access access,
		 struct pv_mr *mr, struct error *err);
void mr_table_remove(struct mr_table *table, uint64_t key);

/* Where a peer's range lies, or NULL if its key, its bounds or @access do not hold. */
void *mr_table_find(const struct mr_table *table, uint64_t key, uint64_t remote_addr, uint32_t len,
		    enum pv_access access);

#endif
