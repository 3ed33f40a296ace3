// SPDX-License-Identifier: BSD-3-Clause
/* The redo log, which changes several words as one. */
#include "store/internal.h"

static bool word_in_pool(const struct store *store, uint64_t offset)
{
	return redo_reaches(offset, store->chunks * CHUNK_BYTES);
}

static void redo_apply(struct store *store, uint64_t count)
{
	struct header *header = store->header;
	uint64_t start = 0; /* of a run of words to flush */
	uint64_t end = 0;

	for (uint64_t i = 0; i < count; i++) {
		/* Loaded once and checked: the log lies where a plugin can scribble. */
		uint64_t offset = __atomic_load_n(&header->redo[i].offset, __ATOMIC_RELAXED);

		if (unlikely(!word_in_pool(store, offset)))
			continue;
		if (offset != end) {
			if (end)
				media_flush(store->media, store->base + start, end - start);
			start = offset;
		}
		end = offset + sizeof(uint64_t);
		__atomic_store_n((uint64_t *)(store->base + offset), header->redo[i].word,
				 __ATOMIC_RELEASE);
	}
	media_flush(store->media, store->base + start, end - start);
	/* The words, before the log is retired. */
	media_fence(store->media);

	word_store(store, &header->redo_count, 0);
	media_flush(store->media, &header->redo_count, sizeof(header->redo_count));
	/* The retirement, before any change that a second replay would undo. */
	media_fence(store->media);
}

void redo_add(struct store *store, uint32_t index, const uint64_t *word, uint64_t bits)
{
	uint64_t offset = offset_of(store, word);

	store->header->redo[index] = (struct redo_record){ offset, word_seal(offset, bits) };
}

void redo_commit(struct store *store, uint32_t count)
{
	struct header *header = store->header;

	header->redo_sum = records_sum(header, count);
	media_flush(store->media, &header->redo_sum,
		    sizeof(uint64_t) + count * sizeof(*header->redo));
	/* The records, and all that they point to, before the commit. */
	media_fence(store->media);

	word_store(store, &header->redo_count, count);
	media_flush(store->media, &header->redo_count, sizeof(header->redo_count));
	/* The commit, before the first word changes. */
	media_fence(store->media);

	redo_apply(store, count);
}

int redo_recover(struct store *store)
{
	const struct header *header = store->header;
	uint64_t count;

	if (!word_load(store, &header->redo_count, &count) || count > REDO_RECORDS)
		return store_damage(store, "its header fails its check", &header->redo_count);
	if (!count)
		return 0;
	if (header->redo_sum != records_sum(header, count))
		return store_damage(store, "its redo log fails its checksum", header->redo);

	for (uint64_t i = 0; i < count; i++) {
		if (!word_in_pool(store, header->redo[i].offset))
			return store_damage(store, "its redo log points outside it",
					    &header->redo[i]);
	}
	redo_apply(store, count);
	return 0;
}
