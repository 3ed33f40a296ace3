/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PDS_AUDIT_H
#define PDS_AUDIT_H

#include "dedup.h"

/* Holds every part of a small, idle store against the others. Returns the first fault, or NULL. */
const char *audit(struct dedup *store, uint64_t *allocations);

#endif
