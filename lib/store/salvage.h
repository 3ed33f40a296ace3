/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading a pool that cannot be opened or trusted. Nothing here needs a struct store. */
#ifndef STORE_SALVAGE_H
#define STORE_SALVAGE_H

#include <pmkv/snapshot.h>

#include "media/remains.h"
#include "store/format.h"

/* As pmkv_salvage(). It finishes the redo log in the remains' own copy. */
int store_salvage(struct remains *remains, struct pmkv_salvage_report *report, pmkv_piece_fn *visit,
		  void *arg, struct error *err);

struct found_segment {
	uint64_t first; /* of its hashes */
	uint64_t last;
	uint32_t chunk;
	bool listed; /* by the chunk table */
	bool doubtful;
};

struct survey {
	uint64_t chunks;
	uint64_t seed;
	uint64_t census;		/* of the segments found */
	uint32_t flags;			/* PMKV_SALVAGE_* */
	struct found_segment *segments; /* for vm_free() */
	size_t count;
};

/* survey.c: finds the seed and the live segments. */
int survey_take(struct survey *survey, struct remains *remains, struct error *err);

static inline bool remains_word(const struct remains *remains, const uint64_t *word, uint64_t *bits)
{
	uint64_t offset = (uint64_t)((const uint8_t *)word - remains->base);

	if (offset + sizeof(*word) > remains->size || !word_sound(offset, *word))
		return false;
	*bits = *word & SEALED_MASK;
	return true;
}

static inline const struct bucket *remains_buckets(const struct remains *remains, uint64_t chunk)
{
	return (const void *)(remains->base + chunk * CHUNK_BYTES);
}

#endif
