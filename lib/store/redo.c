// SPDX-License-Identifier: BSD-3-Clause
/* The redo log, which changes several words as one. */
#include "store/internal.h"

static uint64_t records_sum(const struct header *header, uint64_t count)
{
	return hash64(header->redo, count * sizeof(*header->redo), 0);
}

static void redo_apply(struct store *store, uint64_t count)
{
	struct header *header = store->header;

	for (uint64_t i = 0, run = 1; i < count; i++, run++) {
		uint64_t *word = (void *)(store->base + header->redo[i].offset);

		__atomic_store_n(word, header->redo[i].word, __ATOMIC_RELEASE);
		if (i + 1 < count &&
		    header->redo[i + 1].offset == header->redo[i].offset + sizeof(*word))
			continue;
		media_flush(store->media, word + 1 - run, run * sizeof(*word));
		run = 0;
	}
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
		uint64_t offset = header->redo[i].offset;

		if (offset % 8 || offset < CHUNK_BYTES || offset >= store->chunks * CHUNK_BYTES)
			return store_damage(store, "its redo log points outside it",
					    &header->redo[i]);
	}
	redo_apply(store, count);
	return 0;
}
