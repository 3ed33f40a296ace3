// SPDX-License-Identifier: BSD-3-Clause
/* The header and the chunk table: making them, reading them, and growing the pool. */
#include "store/internal.h"

#define CHUNKS_MIN (MIB / CHUNK_BYTES)

/* What a segment holds on average, for sizing an index in advance. */
#define TYPICAL_ENTRIES 800U

static uint64_t table_start(uint64_t chunks)
{
	return chunks - table_chunks(chunks);
}

static uint64_t *table_of(uint8_t *base, uint64_t chunks)
{
	return (void *)(base + table_start(chunks) * CHUNK_BYTES);
}

static void seal_at(const struct media *media, uint64_t *word, uint64_t bits)
{
	*word = word_seal((uint64_t)((uint8_t *)word - media->base), bits);
}

static void seed_spare(const struct media *media, uint64_t *table, uint64_t chunks, uint64_t seed)
{
	seal_at(media, &table[0], (uint32_t)seed);
	seal_at(media, &table[chunks - 1], seed >> 32);
}

/* The index that is made in advance takes less than half the pool. */
static uint32_t depth_for(uint64_t expected_count, uint64_t chunks)
{
	uint32_t depth = 0;

	while (BIT(depth) * TYPICAL_ENTRIES < expected_count && BIT(depth + 2) < chunks)
		depth++;
	return depth;
}

int store_format(struct media *media, void *arg, struct error *err)
{
	const struct store_format_opts *opts = arg;
	struct header *header = (void *)(media->base + HEADER_OFFSET);
	uint64_t chunks = media->size / CHUNK_BYTES;
	uint64_t *table = table_of(media->base, chunks);
	uint32_t depth = depth_for(opts->expected_count, chunks);
	uint64_t census = 0;

	assert(chunks >= CHUNKS_MIN);
	for (uint64_t chunk = 0; chunk < chunks; chunk++)
		seal_at(media, &table[chunk], CHUNK_UNUSED);

	for (uint32_t prefix = 0; prefix < BIT(depth); prefix++) {
		uint64_t chunk = 1 + prefix;
		struct bucket *buckets = (void *)(media->base + chunk * CHUNK_BYTES);

		for (uint32_t i = 0; i < SEGMENT_BUCKETS; i++)
			seal_at(media, &buckets[i].hop, 0);
		media_flush(media, buckets, CHUNK_BYTES);
		seal_at(media, &table[chunk], segment_use(depth, prefix));
		census ^= census_tag(chunk);
	}
	seed_spare(media, table, chunks, opts->seed);
	media_flush(media, table, chunks * sizeof(*table));

	header->magic = FORMAT_MAGIC;
	header->format_version = FORMAT_VERSION;
	header->min_depth = depth;
	header->seed = opts->seed;
	header->sum = header_sum(header);
	seal_at(media, &header->chunks, chunks);
	seal_at(media, &header->ceiling, 0);
	seal_at(media, &header->redo_count, 0);
	seal_at(media, &header->census, census);
	media_flush(media, header, offsetof(struct header, spare));
	media_fence(media);
	return 0;
}

static int header_read(struct store *store)
{
	const struct header *header = store->header;
	uint64_t ceiling;

	if (store->media->size < CHUNK_BYTES || header->magic != FORMAT_MAGIC)
		return store_damage(store, "it has no header", header);
	if (header->sum != header_sum(header))
		return store_damage(store, "its header fails its checksum", header);
	if (header->format_version != FORMAT_VERSION || header->required_features)
		return failure(&store->err, -EPROTONOSUPPORT,
			       "the pool has format %u with features %#" PRIx64
			       ", and this pmkv reads only format %u with none; upgrade pmkv",
			       header->format_version, header->required_features, FORMAT_VERSION);
	if (!word_load(store, &header->ceiling, &ceiling) ||
	    !word_load(store, &header->chunks, &store->chunks) || store->chunks < CHUNKS_MIN ||
	    store->chunks > PMKV_POOL_MAX / CHUNK_BYTES)
		return store_damage(store, "its header fails its check", &header->chunks);
	if (store->chunks * CHUNK_BYTES > store->media->size)
		return failure(&store->err, -EUCLEAN,
			       "the pool is truncated: it has %" PRIu64 " of its %" PRIu64
			       " bytes; restore it from a whole copy",
			       store->media->size, store->chunks * CHUNK_BYTES);

	store->seed = header->seed;
	store->min_depth = header->min_depth;
	store->ceiling_ns = ceiling * CEILING_UNIT_NS;
	store->last_version = store->ceiling_ns;
	store->table = table_of(store->base, store->chunks);
	return 0;
}

static int tables_grow(struct store *store, uint64_t chunks)
{
	if (heap_grow(&store->heap, chunks) || directory_grow(store, chunks))
		return failure(&store->err, -ENOMEM, "out of memory for a pool's tables");
	return 0;
}

/*
 * A word that fails its check counts as heap. If it was a segment's, the
 * directory is left with a hole, which is how the loss shows.
 */
static uint64_t use_of(const struct store *store, uint64_t chunk)
{
	uint64_t use;

	return word_load(store, &store->table[chunk], &use) ? use : CHUNK_HEAP;
}

static int table_read(struct store *store)
{
	uint64_t end = table_start(store->chunks);
	uint64_t unused_from = 1;

	for (uint64_t chunk = 1; chunk < end; chunk++) {
		uint64_t use = use_of(store, chunk);

		if (use == CHUNK_UNUSED)
			continue;
		heap_add(&store->heap, unused_from, chunk - unused_from);
		unused_from = chunk + 1;
		if ((use & 0xff) != CHUNK_SEGMENT)
			heap_hold(&store->heap, chunk);
		else if (!directory_add(store, (uint32_t)chunk, use >> 8 & 0xff,
					(uint32_t)(use >> 16)))
			return store_damage(store, "its segments overlap", &store->table[chunk]);
	}
	heap_add(&store->heap, unused_from, end - unused_from);
	return 0;
}

int table_open(struct store *store)
{
	struct media *media = store->media;
	int rc = header_read(store) ?: tables_grow(store, store->chunks);

	if (rc)
		return rc;
	if (media->inherited) {
		/* What follows builds on these words, so a power cut must not take them back. */
		media_adopt(media, &store->header->chunks, LINE_BYTES);
		media_adopt(media, store->table, store->chunks * sizeof(*store->table));
		media_fence(media);
	}
	return redo_recover(store) ?: table_read(store);
}

/* The fence that comes before the entry is published covers this too. */
void table_mark(struct store *store, uint64_t offset, uint64_t bytes)
{
	uint64_t last = (offset + MAX(bytes, 1) - 1) / CHUNK_BYTES;

	for (uint64_t chunk = offset / CHUNK_BYTES; chunk <= last; chunk++) {
		uint64_t *word = &store->table[chunk];

		if (*word == word_seal(offset_of(store, word), CHUNK_HEAP))
			continue;
		word_store(store, word, CHUNK_HEAP);
		media_flush(store->media, word, sizeof(*word));
	}
}

uint64_t store_grown_size(const struct store *store, uint64_t size)
{
	if (size <= store->chunks * CHUNK_BYTES)
		return store->chunks * CHUNK_BYTES;
	/* The new table must not overlap the old. */
	while (table_start(size / CHUNK_BYTES) < store->chunks)
		size += MIB;
	return size;
}

int store_grow(struct store *store, uint64_t size)
{
	uint64_t chunks = size / CHUNK_BYTES;
	uint64_t old_end = table_start(store->chunks);
	uint64_t *table = table_of(store->base, chunks);
	int rc;

	if (chunks <= store->chunks)
		return 0;
	assert(size == store_grown_size(store, size));
	/* What is staged points into the tables, which may move. */
	store_publish(store);
	rc = tables_grow(store, chunks);
	if (rc)
		return rc;
	store_view_close(store);

	for (uint64_t chunk = 0; chunk < chunks; chunk++)
		word_store(store, &table[chunk],
			   chunk < old_end ? use_of(store, chunk) : CHUNK_UNUSED);
	seed_spare(store->media, table, chunks, store->seed);
	media_flush(store->media, table, chunks * sizeof(*table));
	media_fence(store->media);

	/* The count says where the table is, so this one store switches both. */
	word_store(store, &store->header->chunks, chunks);
	media_flush(store->media, &store->header->chunks, sizeof(uint64_t));
	media_fence(store->media);

	store->table = table;
	store->chunks = chunks;
	heap_add(&store->heap, old_end, table_start(chunks) - old_end);
	return 0;
}
