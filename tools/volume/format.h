/* SPDX-License-Identifier: BSD-3-Clause */
/* What a volume stores in its pool. pmkv-volume(5) describes it. */
#ifndef VOLUME_FORMAT_H
#define VOLUME_FORMAT_H

#include <assert.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

#define LABEL_PREFIX  "volume/"			   /* and the name make the label's key */
#define LABEL_MAGIC   UINT64_C(0x6d6c6f76766b6d70) /* "pmkvvolm" */
#define LABEL_VERSION 1U

#define FEATURE_HISTORY (1U << 0)
#define FEATURE_DEDUP	(1U << 1)
#define FEATURES	(FEATURE_HISTORY | FEATURE_DEDUP)

struct label {
	uint64_t magic;
	uint32_t version;
	uint32_t features; /* an unknown bit refuses the volume */
	uint32_t id;
	uint32_t reserved;
	uint64_t size;
	uint64_t history_ns;
};
static_assert(sizeof(struct label) == 40, "the format has changed");

/* The volume's other keys. No text starts with this prefix. */
#define PART_PREFIX "\xffvl"

enum part {
	PART_BLOCK = 'b',
	PART_DEDUP = 'd',
	PART_HISTORY = 'h',
	PART_LEASE = 'l',
};

struct part_key {
	char prefix[3];
	uint8_t part;
	uint32_t id;
};

/* Short enough to lie in a bucket, beside the block's offset. */
struct block_key {
	struct part_key part;
	uint64_t address;
};
static_assert(sizeof(struct block_key) == 16, "the format has changed");

#define LEASE_READY    (1U << 0) /* the plugins' keys have been made */
#define LEASE_DELETING (1U << 1)

struct lease {
	uint64_t generation; /* rises at each claim */
	uint32_t flags;
	uint32_t holder;  /* random; 0 if there is no writer */
	uint32_t machine; /* names the holder's boot and process namespace; or 0 */
	uint32_t pid;	  /* or 0 */
};
static_assert(sizeof(struct part_key) + sizeof(struct lease) == 32,
	      "it must lie in a bucket, so that a full pool can change it");

/* With history, at most this many blocks are stored before they are recorded. */
#define UNRECORDED_MAX 256U

#endif
