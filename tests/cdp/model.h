/* SPDX-License-Identifier: BSD-3-Clause */
/* An index as a plain list that forgets nothing; random changes to both, and their comparison. */
#ifndef TESTS_CDP_MODEL_H
#define TESTS_CDP_MODEL_H

#include <pmkv/cdp.h>

#include "rng.h"

#define MODEL_BLOCKS  96U
#define MODEL_SPAN    7U /* blocks in a write, at most */
#define MODEL_RECORDS 3000U
#define MODEL_HOLDS   2U

struct model_record {
	uint32_t time_ns;
	uint16_t address; /* 0 for a hole; for a restore, the records that it goes back to */
	uint8_t block;
	uint8_t count; /* 0 for a restore */
};

/* It is flat, and all zeros while there is no index. */
struct model {
	uint64_t now_ns;
	uint64_t created_ns;
	uint64_t oldest_ns;
	uint64_t origin; /* blocks and addresses are shifted by this */
	struct pmkv_cdp_policy policy;
	struct {
		uint64_t time_ns;
		uint64_t until_ns;
	} holds[MODEL_HOLDS];
	uint32_t count;
	uint32_t released;
	uint32_t address_end;
	struct model_record records[MODEL_RECORDS];
	bool freed[MODEL_RECORDS * MODEL_SPAN + 1];
};

/* The test's. It says what is wrong and does not return. */
__attribute__((format(printf, 2, 3), noreturn)) void model_fail(const struct pmkv_cdp *index,
								const char *format, ...);

/* Makes the index, with a random policy that has @flags among its own. */
void model_create(struct model *model, struct pmkv_cdp index, unsigned flags, struct rng *rng);

/* Makes a random change, to the model first. Each one that does anything shows in the info. */
void model_step(struct model *model, struct pmkv_cdp index, struct rng *rng);

/* Whether @info is the model's. */
bool model_fits(const struct model *model, const struct pmkv_cdp_info *info);

/* Compares answers to random questions. */
void model_check(const struct model *model, struct pmkv_cdp index, struct rng *rng);

/* Compares a piece from the tier at an instant, and returns whether it has that. */
bool model_check_piece(const struct model *model, const struct pmkv_cdp *index, const void *piece,
		       size_t len, uint64_t time_ns);

/* What the index needs once it has settled; it may have begun one more quantum. */
uint64_t model_allocations(const struct model *model);

#endif
