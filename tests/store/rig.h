/* SPDX-License-Identifier: BSD-3-Clause */
/* A store on plain memory, with numbered keys and values that can be recomputed. */
#ifndef TESTS_STORE_RIG_H
#define TESTS_STORE_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "store/audit.h"

#define RIG_VALUE_MAX (300 * KIB)

struct rig {
	struct media media;
	struct store *store;
	unsigned fences;
};

/* The medium can grow to four times @size. */
void rig_create(struct rig *rig, uint64_t size, uint64_t expected_count);
void rig_reopen(struct rig *rig);
void rig_destroy(struct rig *rig);

uint64_t random_below(uint64_t *state, uint64_t bound);

/* Key @id has 4 to 40 bytes, valid for the next several hundred calls. */
struct store_key rig_key(const struct rig *rig, uint32_t id);
const uint8_t *rig_value(uint32_t salt);

/* Applies an operation, with as much rebuilding as it needs. */
int rig_apply(struct rig *rig, struct store_op *op);
int rig_put(struct rig *rig, uint32_t id, uint32_t salt, uint32_t len);
int rig_erase(struct rig *rig, uint32_t id);

/* Returns the store's result, and fails the test if that is 0 with any other value. */
int rig_get(struct rig *rig, uint32_t id, uint32_t salt, uint32_t len);

/* Fails the test on any fault or leak. */
struct store_audit rig_audit(struct rig *rig);
struct store_usage rig_usage(struct rig *rig);

#endif
