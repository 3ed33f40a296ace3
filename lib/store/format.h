/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The stored format; pmkv-format(5) describes it.
 *
 * A pool is a run of chunks. The first holds the header and the redo log, the
 * last ones the chunk table, which says what each of the others is.
 */
#ifndef STORE_FORMAT_H
#define STORE_FORMAT_H

#include "base/bits.h"
#include "base/hash.h"
#include "media/media.h"

#define FORMAT_MAGIC   UINT64_C(0x726f7473766b6d70) /* "pmkvstor" */
#define FORMAT_VERSION 1U

#define CHUNK_BYTES (64 * KIB)

/*
 * A sealed word holds 48 bits and 16 check bits, so that one atomic store
 * changes both. The check depends on the word's offset. With this multiplier it shows any
 * damaged byte, up to three flipped bits, and inversion; all zeros and all ones are never valid.
 */
#define SEALED_MASK (BIT(48) - 1)
#define SEAL_MIX    UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t word_seal(uint64_t offset, uint64_t bits)
{
	uint64_t place = offset * SEAL_MIX | BIT(48);

	return bits | ((place ^ bits * SEAL_MIX) & ~SEALED_MASK);
}

static inline bool word_sound(uint64_t offset, uint64_t word)
{
	return word == word_seal(offset, word & SEALED_MASK);
}

#define HEADER_OFFSET MEDIA_LABEL_BYTES
#define REDO_RECORDS  2048U

/* The ceiling counts in units of this many nanoseconds. */
#define CEILING_UNIT_NS BIT(16)

struct redo_record {
	uint64_t offset;
	uint64_t word;
};

struct header {
	/* Written once. */
	uint64_t magic;
	uint32_t format_version;
	uint32_t min_depth;	    /* segments do not merge beyond it */
	uint64_t required_features; /* an unknown bit refuses the open */
	uint64_t optional_features;
	uint64_t seed;
	uint64_t reserved[2];
	uint64_t sum; /* of all the above */

	/* Sealed words. */
	uint64_t chunks;
	uint64_t ceiling;    /* every write time so far is below it */
	uint64_t redo_count; /* not 0: the log is committed, and not yet retired */
	uint64_t marks[4];   /* the shard's, for a replica; never written in any other pool */
	uint64_t census;     /* the XOR of census_tag() for each live segment */
	uint64_t spare[495];

	uint64_t redo_sum;
	struct redo_record redo[REDO_RECORDS];
};
static_assert(offsetof(struct header, chunks) == 64, "format changed");
static_assert(offsetof(struct header, redo) == 4096, "format changed");
static_assert(HEADER_OFFSET + sizeof(struct header) <= CHUNK_BYTES, "the header must fit");

static inline uint64_t header_sum(const struct header *header)
{
	return hash64(header, offsetof(struct header, sum), 0);
}

static inline uint64_t records_sum(const struct header *header, uint64_t count)
{
	return hash64(header->redo, count * sizeof(*header->redo), 0);
}

/*
 * The chunk table has a sealed word for each chunk: its use in the low 8 bits. The
 * first and the last, whose use is fixed, hold the halves of a spare copy of the seed.
 */
enum chunk_use {
	CHUNK_UNUSED = 0,
	CHUNK_HEAP = 1,	   /* entries may point into it */
	CHUNK_SEGMENT = 2, /* bits 8 to 15 are its depth, and the rest its prefix */
};

static inline uint64_t table_chunks(uint64_t chunks)
{
	return align_up(chunks * sizeof(uint64_t), CHUNK_BYTES) / CHUNK_BYTES;
}

static inline uint64_t segment_use(uint32_t depth, uint32_t prefix)
{
	return CHUNK_SEGMENT | (uint64_t)depth << 8 | (uint64_t)prefix << 16;
}

/* The census tells a salvage that has no table whether it has found every segment. */
static inline uint64_t census_tag(uint64_t chunk)
{
	return hash64(&chunk, sizeof(chunk), 0) & SEALED_MASK;
}

/* Whether a redo record may name this word of a pool of @size bytes. */
static inline bool redo_reaches(uint64_t offset, uint64_t size)
{
	return offset == HEADER_OFFSET + offsetof(struct header, census) ||
	       (!(offset % sizeof(uint64_t)) && offset >= CHUNK_BYTES && offset < size);
}

/* A segment holds the keys whose hash begins with its prefix, which has depth bits. */
#define SEGMENT_BUCKETS 1024U
#define HOP_BITS	48U

static inline uint32_t hash_prefix(uint64_t hash, uint32_t depth)
{
	return (uint32_t)(hash >> 32 >> (32 - depth));
}

static inline uint32_t hash_home(uint64_t hash)
{
	return hash % SEGMENT_BUCKETS;
}

/*
 * The bucket that a home's hop bit stands for: 0, 1, 3, 6, 10... buckets on.
 * Spread like this, neighbourhoods overlap little and full runs do not form.
 */
static inline uint32_t hop_target(uint32_t home, uint64_t bit)
{
	return (uint32_t)(home + bit * (bit + 1) / 2) % SEGMENT_BUCKETS;
}

#define LIKELY_HOPS 5U /* nineteen entries in twenty lie within these */

#define PAYLOAD_BYTES	     32U
#define KEY_BESIDE_REF_MAX   16U
#define KEY_BESIDE_OWNER_MAX 8U

/* A bucket's shape: the key's length, an inline value's length, and these. */
#define SHAPE_KEY_MASK	  0x1ffffU
#define SHAPE_VALUE_SHIFT 17
#define SHAPE_VALUE_MASK  0x1fU
#define SHAPE_KEY_OUT	  (1U << 22) /* the payload starts with the key's offset */
#define SHAPE_VALUE_OUT	  (1U << 23) /* the payload ends with a struct value_ref */
#define SHAPE_KIND_SHIFT  24	     /* the bits from here on are 0 for a plain key and value */
#define SHAPE_RAW	  (1U << 24) /* the value is out of line and aligned, and has no sums */
#define SHAPE_OWNER	  (1U << 25) /* it is raw, and may have allocations */
#define SHAPE_ALLOCATION  (1U << 26) /* it is raw, and the key is a struct allocation_key */

struct allocation_key {
	uint64_t owner; /* 0 for the pool */
	uint64_t id;
};

/* A value of more than one block is followed, at a multiple of 8, by its blocks' sums. */
struct value_ref {
	uint64_t offset;
	uint32_t len;
	uint32_t sum; /* of a value of one block; else 0 */
};

struct bucket {
	uint64_t hop; /* sealed; it belongs to the home, not to the entry below */
	uint64_t version;
	uint64_t hash;
	union {
		uint8_t payload[PAYLOAD_BYTES]; /* the key or its offset, then an inline value */
		struct {
			uint64_t key_offset;
			uint64_t owner; /* a write time, so never used twice */
			struct value_ref value;
		};
	};
	uint32_t shape;
	uint32_t sum; /* from version to shape */
};
static_assert(sizeof(struct bucket) == LINE_BYTES, "format changed");
static_assert(SEGMENT_BUCKETS * sizeof(struct bucket) == CHUNK_BYTES, "a segment is a chunk");

/* A key that is @alone has no others to fill the wait for its hop word, so guess at its entry. */
static inline void home_prefetch(const struct bucket *buckets, uint32_t home, bool alone)
{
	__builtin_prefetch(&buckets[home]);
	for (uint32_t bit = 1; alone && bit < LIKELY_HOPS; bit++)
		__builtin_prefetch(&buckets[hop_target(home, bit)]);
}

/* The entry: all of a bucket but its hop word. */
#define ENTRY_BYTES (sizeof(struct bucket) - offsetof(struct bucket, version))

static inline uint32_t entry_key_len(const struct bucket *entry)
{
	return entry->shape & SHAPE_KEY_MASK;
}

static inline uint64_t sums_offset(uint32_t value_len)
{
	return align_up(value_len, 8);
}

static inline uint64_t value_extent_bytes(uint32_t value_len)
{
	if (value_len <= BLOCK_BYTES)
		return value_len;
	return sums_offset(value_len) + block_count(value_len) * sizeof(uint32_t);
}

/* Whole lines, so that a slot is aligned. Beyond the slots, it takes the same space as above. */
static inline uint64_t extent_bytes(uint32_t value_len, bool raw)
{
	return raw ? align_up(value_extent_bytes(value_len), LINE_BYTES)
		   : value_extent_bytes(value_len);
}

#endif
