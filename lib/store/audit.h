/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef STORE_AUDIT_H
#define STORE_AUDIT_H

#include "store/store.h"

struct store_audit {
	uint64_t keys;
	uint64_t allocations;
	uint64_t segments;
	uint64_t leaked_bytes; /* in use, and held by no entry: reservations and pins count */
	uint64_t splits;       /* these three, since the store was opened */
	uint64_t merges;
	uint64_t displacements;
};

/*
 * Finishes the rebuild, verifies every structure and checksum, and compares the
 * volatile state with what is stored. It does not work in slices.
 */
int store_audit(struct store *store, struct store_audit *audit);

#endif
