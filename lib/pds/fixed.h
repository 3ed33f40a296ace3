/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the structures of a fixed size share. A region holds a head, a micro-log
 * for values of more than one word, and the body. Anyone may have written it, so
 * a handle takes its layout from the head once, and checks what it reads later.
 */
#ifndef PDS_FIXED_H
#define PDS_FIXED_H

#include <string.h>

#include "pds/region.h"

#define WORD_BYTES     8U
#define PAIR_BYTES     128U /* of cache lines, which processors fetch together */
#define PARAMS_BYTES   32U
#define LOG_VALUES_MAX 32U
#define SEAL_BITS      48U
#define MIX	       UINT64_C(0x9e3779b97f4a7c15)

struct fixed_head {
	uint64_t magic;	   /* and the version above it, which is 0 while it is made */
	uint64_t features; /* an unknown bit refuses the open */
	uint64_t bytes;	   /* of the region, when it was made */
	uint64_t params[PARAMS_BYTES /
			WORD_BYTES]; /* the structure's; the first word has its items' sizes */
	uint64_t sum;		     /* of all the above */

	uint64_t logged;   /* sealed: values in the log that may not be in their places yet */
	uint64_t words[7]; /* sealed: the structure's */

	/* Never flushed. One more than the offset of a word that may not be durable yet, or 0. */
	uint64_t unsettled;
	uint64_t padding[15];
};
static_assert(sizeof(struct fixed_head) == 256, "stored format changed");

#define WORD_AT(index) (offsetof(struct fixed_head, words) + (index) * sizeof(uint64_t))

/* The start of each structure's handle. */
struct fixed {
	struct pmkv_region region;
	uint8_t *base;
	uint64_t bytes;
	uint64_t body; /* its offset */
	uint32_t value_bytes;
	uint32_t log_values; /* that the log has room for */
	uint32_t logged;     /* for a reader, which cannot put them in their places */
};

struct fixed_kind {
	uint64_t magic;
	size_t handle_bytes;
	/* Divides fixed->bytes up. -EINVAL for bad @params, or -ERANGE. */
	int (*lay_out)(struct fixed *fixed, const void *params);
	/* Optional. Reads and checks the head's words; it writes nothing. */
	int (*load)(struct fixed *fixed);
};

/* @params has PARAMS_BYTES, or is NULL. The handle is for free(). */
int pmkv__fixed_open(const struct fixed_kind *kind, const struct pmkv_region *region,
		     const void *params, void **out);

/* Makes room for a log of up to @values, and places the body after it. */
void pmkv__fixed_place_body(struct fixed *fixed, uint32_t value_bytes, uint32_t values);

/* Stores a word, durably. Every commit point is one of these. */
void pmkv__fixed_commit(const struct fixed *fixed, uint64_t offset, uint64_t word);

/* Replaces up to log_values values, atomically. */
void pmkv__fixed_update(const struct fixed *fixed, const uint64_t *offsets, const uint8_t *values,
			uint32_t count);

uint8_t *pmkv__fixed_logged(const struct fixed *fixed, uint64_t offset);

/* Fills in a seed that is 0. */
int pmkv__seed_choose(uint64_t *seed);

static inline bool fixed_read_only(const struct fixed *fixed)
{
	return fixed->region.flags & PMKV_RDONLY;
}

/* The value that belongs at @offset. */
static inline uint8_t *fixed_value(const struct fixed *fixed, uint64_t offset)
{
	return unlikely(fixed->logged) ? pmkv__fixed_logged(fixed, offset) : fixed->base + offset;
}

/* A read-only region need not be aligned. */
static inline uint64_t fixed_word(const struct fixed *fixed, uint64_t offset)
{
	uint64_t word;

	memcpy(&word, fixed->base + offset, sizeof(word));
	return word;
}

/* A number of 48 bits, below 16 that show a damaged byte or three flipped bits. 0 stays 0. */
static inline uint64_t seal(uint64_t number)
{
	return number | number * MIX >> SEAL_BITS << SEAL_BITS;
}

/* A damaged word gives UINT64_MAX, which is past any limit. */
static inline uint64_t unseal(uint64_t word)
{
	uint64_t number = word % (UINT64_C(1) << SEAL_BITS);

	return seal(number) == word ? number : UINT64_MAX;
}

/* A number below @limit, by the high bits of @hash. */
static inline uint64_t scale(uint64_t hash, uint64_t limit)
{
	return (uint64_t)((unsigned __int128)hash * limit >> 64);
}

#endif
