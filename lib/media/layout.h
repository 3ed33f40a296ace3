/* SPDX-License-Identifier: BSD-3-Clause */
/* What the media store, as pmkv-journal(5) and pmkv-regions(5) describe it. */
#ifndef MEDIA_LAYOUT_H
#define MEDIA_LAYOUT_H

#include "base/hash.h"
#include "media/media.h"

/* Things that are written at different times never share a block of this size. */
#define DISK_BLOCK_BYTES (4 * KIB)

#define LABEL_MAGIC	     UINT64_C(0x6c6f6f70766b6d70) /* "pmkvpool" */
#define LABEL_VERSION	     1U
#define LABEL_REQUIRED_KNOWN UINT64_C(0)

/* At the start of an image, written once. Every version keeps its size and first four fields. */
struct label {
	uint64_t magic;
	uint32_t version;
	uint32_t reserved;
	uint64_t required; /* features: an unknown one refuses the open */
	uint64_t optional;
	uint64_t identity;
	uint64_t created_bytes;
	char name[PMKV_NAME_MAX + 1];
	uint8_t unused[200];
	uint64_t checksum;
};
static_assert(sizeof(struct label) == 512, "media format changed");

#define STATE_COPIES	   2U
#define STATE_OFFSET(copy) (DISK_BLOCK_BYTES * (1 + (copy)))

/* Which part of the journal the image lacks. Both copies are durable before it takes effect. */
struct state {
	uint64_t generation;
	uint64_t ring_bytes;
	uint64_t active; /* 0: the image is whole, and the journal means nothing */
	uint64_t salt;	 /* new each time that the journal becomes active */
	uint64_t tail;	 /* sequence of the first batch that the image may lack */
	uint64_t checksum;
};
static_assert(sizeof(struct state) == 48, "media format changed");

#define SHUTDOWN_OFFSET (12 * KIB)

/* In a pool on persistent memory. Each word is written alone. */
struct shutdown {
	uint64_t stamp;	 /* of its NVDIMMs and their unsafe shutdowns, while it is loaded; else 0 */
	uint64_t unsafe; /* 1 once a load has found another stamp */
};

#define JOURNAL_MAGIC  UINT64_C(0x6c6e726a766b6d70) /* "pmkvjrnl" */
#define RING_OFFSET    DISK_BLOCK_BYTES
#define RING_MIN_BYTES (64 * KIB)
#define RING_MAX_BYTES GIB

struct journal_header {
	uint64_t magic;
	uint64_t identity;
	uint64_t salt;
	uint64_t checksum;
};
static_assert(sizeof(struct journal_header) == 32, "media format changed");

/* Starts a block of the ring. Records follow it, then zeros to the end of a block. */
struct batch {
	uint64_t checksum; /* of the other fields and the records */
	uint64_t sequence; /* bytes of ring used before it, since the journal became active */
	uint64_t salt;	   /* the state's, plus the laps of the ring made so far */
	uint64_t len;	   /* of the records */
};
static_assert(sizeof(struct batch) == 32, "media format changed");

/* A record is a word that gives an offset and a length, both in words, and then those words. */
#define WORD_BYTES	UINT64_C(8)
#define RECORD_LEN_BITS 24

static inline uint64_t record_head(uint64_t offset, uint64_t len)
{
	return (offset / WORD_BYTES) << RECORD_LEN_BITS | len / WORD_BYTES;
}

static inline uint64_t record_offset(uint64_t head)
{
	return (head >> RECORD_LEN_BITS) * WORD_BYTES;
}

static inline uint64_t record_len(uint64_t head)
{
	return (head & ((UINT64_C(1) << RECORD_LEN_BITS) - 1)) * WORD_BYTES;
}

/* The space that a batch takes in the ring. */
static inline uint64_t batch_span(uint64_t len)
{
	return align_up(sizeof(struct batch) + len, DISK_BLOCK_BYTES);
}

/* A devdax device has two slots, each with a copy of its region table, and then units. */
#define TABLE_MAGIC	     UINT64_C(0x78616464766b6d70) /* "pmkvddax" */
#define TABLE_VERSION	     1U
#define TABLE_REQUIRED_KNOWN UINT64_C(0)
#define TABLE_COPIES	     2U
#define TABLE_SLOT_BYTES     (2 * MIB)
#define UNIT_BYTES	     (32 * MIB)

/* Starts a slot, and records follow it. Every version keeps this structure and its checksum. */
struct table_header {
	uint64_t magic;
	uint32_t version;
	uint32_t len;	   /* of the records */
	uint64_t required; /* features: an unknown one refuses the open */
	uint64_t optional;
	uint64_t identity; /* of the device; new at each format, and never 0 */
	uint64_t generation;
	uint64_t unit_bytes;
	uint64_t checksum; /* seeded with the hash of the records */
};
static_assert(sizeof(struct table_header) == 64, "media format changed");

/* Regions follow it: on the pool's home all of them, in order; elsewhere, that device's own. */
struct pool_record {
	uint64_t identity;
	uint64_t home;	/* the device whose record decides */
	uint32_t dying; /* it was deleted, and its regions await their wipe */
	uint32_t region_count;
	char name[PMKV_NAME_MAX + 1];
};
static_assert(sizeof(struct pool_record) == 280, "media format changed");

/* A run of units. Only a pool's last region leaves part of a unit unused. */
struct region {
	uint64_t device; /* 0 once that device is known to have let it go */
	uint64_t unit;
	uint64_t bytes;
};
static_assert(sizeof(struct region) == 24, "media format changed");

/* For a structure whose last field is its checksum. */
#define checksum_of(ptr, seed) hash64((ptr), sizeof(*(ptr)) - sizeof((ptr)->checksum), (seed))

#endif
