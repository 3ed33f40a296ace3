// SPDX-License-Identifier: BSD-3-Clause
/*
 * A pool's label, the two copies of its state, and its journal. The input holds them without
 * their padding, and every checksum is made right unless the input asks to spoil it.
 *
 * A load must agree with the plain reading of pmkv-journal(5) below: it refuses the same
 * files, and then writes nothing; or it leaves the same image, and a second load does too.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz.h"
#include "media/catalog.h"
#include "media/layout.h"
#include "media/names.h"
#include "store/store.h"

#define POOL_NAME	   "p"
#define IMAGE_BYTES	   MIB
#define FILE_RING_BYTES	   (2 * RING_MIN_BYTES)
#define JOURNAL_BYTES	   (RING_OFFSET + FILE_RING_BYTES)
#define LABEL_FUZZED_BYTES (offsetof(struct label, name) + 8)
#define BATCHES_MAX	   40U

enum spoil {
	SPOIL_LABEL,
	SPOIL_STATE,
	SPOIL_HEADER = SPOIL_STATE + STATE_COPIES,
	SPOIL_IMAGE
};

struct prologue {
	uint32_t spoils;
	uint32_t journal_cut; /* bytes that its file lacks */
	uint8_t label[LABEL_FUZZED_BYTES];
	struct state states[STATE_COPIES];
	struct journal_header header;
};

/* Then batches, each with what it adds to the right value of a field; then its records. */
struct skew {
	int8_t checksum, sequence, salt, len;
	uint16_t given_words;
	uint16_t zero_words; /* that follow them */
};

static struct catalog *catalog;
static struct names names;
static uint8_t image[IMAGE_BYTES], found[IMAGE_BYTES];
static _Alignas(8) uint8_t journal[JOURNAL_BYTES], ring[FILE_RING_BYTES];

static const char *path_of(const char *folder, const char *file)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, file);
	return path;
}

static bool spoilt(const struct prologue *prologue, unsigned what)
{
	return prologue->spoils >> what & 1;
}

static uint64_t batch_sum(const struct batch *batch)
{
	return hash64(&batch->sequence, sizeof(*batch) - sizeof(batch->checksum) + batch->len, 0);
}

/* Writes the label and the states. Returns the state that counts, or NULL if none does. */
static const struct state *build_image(struct prologue *prologue, struct label *label)
{
	const struct state *newest = NULL;

	memcpy(label, prologue->label, sizeof(prologue->label));
	label->checksum = checksum_of(label, 0) + spoilt(prologue, SPOIL_LABEL);
	memset(image, 0, sizeof(image));
	memcpy(image, label, sizeof(*label));
	for (unsigned copy = 0; copy < STATE_COPIES; copy++) {
		struct state *state = &prologue->states[copy];
		bool bad = spoilt(prologue, SPOIL_STATE + copy);

		state->checksum = checksum_of(state, label->identity) + bad;
		memcpy(image + STATE_OFFSET(copy), state, sizeof(*state));
		if (!bad && state->ring_bytes >= RING_MIN_BYTES &&
		    state->ring_bytes <= RING_MAX_BYTES &&
		    !((state->ring_bytes | state->tail) % DISK_BLOCK_BYTES) &&
		    (!newest || state->generation >= newest->generation))
			newest = state;
	}
	return newest;
}

/* Fills ring[] as it reads from the tail on, and the file as it lies. */
static void build_ring(struct input *input, const struct state *state)
{
	uint64_t at = 0, turn = state->tail % state->ring_bytes;
	struct skew skew;

	for (unsigned i = 0; i < BATCHES_MAX && take(input, &skew, sizeof(skew)); i++) {
		struct batch *batch = (void *)(ring + at);
		uint64_t len = (skew.given_words + skew.zero_words) * WORD_BYTES;

		if (at + batch_span(len) > state->ring_bytes)
			break;
		take(input, batch + 1, skew.given_words * WORD_BYTES);
		batch->sequence = state->tail + at + skew.sequence * DISK_BLOCK_BYTES;
		batch->salt = state->salt + (state->tail + at) / state->ring_bytes + skew.salt;
		batch->len = len + skew.len;
		if (batch->len <= state->ring_bytes - at - sizeof(*batch))
			batch->checksum = batch_sum(batch) + skew.checksum;
		at += batch_span(len);
	}
	memcpy(journal + RING_OFFSET + turn, ring, state->ring_bytes - turn);
	memcpy(journal + RING_OFFSET, ring + state->ring_bytes - turn, turn);
}

static bool replay(const struct batch *batch)
{
	const uint64_t *word = (const void *)(batch + 1), *end = word + batch->len / WORD_BYTES;

	while (word < end) {
		uint64_t offset = record_offset(*word), len = record_len(*word);

		if (len / WORD_BYTES > (size_t)(end - ++word) || offset < MEDIA_LABEL_BYTES ||
		    offset + len > IMAGE_BYTES)
			return false;
		memcpy(found + offset, word, len);
		word += len / WORD_BYTES;
	}
	return true;
}

/* Applies the ring to found[], and returns whether it is sound. */
static bool replay_all(const struct state *state)
{
	bool ended = false;

	for (uint64_t at = 0; at < state->ring_bytes;) {
		const struct batch *batch = (const void *)(ring + at);
		bool whole = batch->sequence == state->tail + at &&
			     batch->salt == state->salt + batch->sequence / state->ring_bytes &&
			     batch->len <= state->ring_bytes - at - sizeof(*batch) &&
			     !(batch->len % WORD_BYTES) && batch->checksum == batch_sum(batch);

		if (whole && (ended || !replay(batch)))
			return false;
		ended |= !whole;
		at += whole ? batch_span(batch->len) : DISK_BLOCK_BYTES;
	}
	return true;
}

static int expected_result(const struct prologue *prologue, const struct label *label,
			   const struct state *state, size_t journal_len)
{
	const struct journal_header *header = &prologue->header;

	if (label->magic != LABEL_MAGIC || spoilt(prologue, SPOIL_LABEL) || !label->version)
		return -EUCLEAN;
	if (label->version > LABEL_VERSION || label->required)
		return -EPROTONOSUPPORT;
	if (strcmp(label->name, POOL_NAME) != 0 || label->created_bytes > IMAGE_BYTES ||
	    spoilt(prologue, SPOIL_IMAGE) || !state)
		return -EUCLEAN;
	if (!state->active)
		return 0;
	if (journal_len < RING_OFFSET + state->ring_bytes || header->magic != JOURNAL_MAGIC ||
	    spoilt(prologue, SPOIL_HEADER) || header->identity != label->identity ||
	    header->salt != state->salt)
		return -EUCLEAN;
	return replay_all(state) ? 0 : -EUCLEAN;
}

static void assert_file(const char *name, const void *bytes, size_t len)
{
	require(file_fetch(scratch(name), found, sizeof(found)) == len);
	require(!memcmp(found, bytes, len));
}

static int load(void)
{
	struct error err = { "" };
	struct media *media;
	int rc = catalog_load(catalog, POOL_NAME, &media, &err);

	if (rc) {
		require(is_message(err.text, strlen(err.text)));
		return rc;
	}
	require(!memcmp(media->base + MEDIA_LABEL_BYTES, found + MEDIA_LABEL_BYTES,
			IMAGE_BYTES - MEDIA_LABEL_BYTES));
	media->ops->close(media);
	return 0;
}

void fuzz_one(struct input input)
{
	struct label label = { 0 };
	struct prologue prologue;
	const struct state *state;
	size_t image_len, journal_len;
	int rc;

	take(&input, &prologue, sizeof(prologue));
	state = build_image(&prologue, &label);
	memset(ring, 0, sizeof(ring));
	memset(journal, 0, sizeof(journal));
	prologue.header.checksum =
		checksum_of(&prologue.header, 0) + spoilt(&prologue, SPOIL_HEADER);
	memcpy(journal, &prologue.header, sizeof(prologue.header));
	if (state && state->ring_bytes <= FILE_RING_BYTES)
		build_ring(&input, state);
	image_len = spoilt(&prologue, SPOIL_IMAGE) ? MAX(prologue.journal_cut % MIB, sizeof(label))
						   : IMAGE_BYTES;
	journal_len = JOURNAL_BYTES - MIN(prologue.journal_cut, JOURNAL_BYTES);
	file_store(scratch(names.image), image, image_len);
	file_store(scratch(names.journal), journal, journal_len);

	memset(found, 0, sizeof(found));
	rc = expected_result(&prologue, &label, state, journal_len);
	require(load() == rc);
	if (rc) {
		assert_file(names.image, image, image_len);
		assert_file(names.journal, journal, journal_len);
	} else {
		require(!load());
	}
}

/* Turns the files of a pool that is still loaded into an input. */
static void save_files(const char *folder)
{
	struct prologue *prologue = (void *)found;
	uint8_t *end = (uint8_t *)(prologue + 1);
	const struct state *state = prologue->states;

	file_fetch(path_of(folder, names.image), image, sizeof(image));
	file_fetch(path_of(folder, names.journal), journal, sizeof(journal));
	*prologue = (struct prologue){ 0 };
	memcpy(prologue->label, image, sizeof(prologue->label));
	for (unsigned copy = 0; copy < STATE_COPIES; copy++)
		memcpy(&prologue->states[copy], image + STATE_OFFSET(copy), sizeof(*state));
	memcpy(&prologue->header, journal, sizeof(prologue->header));
	for (uint64_t at = state->tail; state->active;) {
		const struct batch *batch =
			(void *)(journal + RING_OFFSET + at % state->ring_bytes);
		struct skew skew = { .given_words = batch->len / WORD_BYTES };

		if (batch->sequence != at || !batch->len)
			break;
		end = mempcpy(mempcpy(end, &skew, sizeof(skew)), batch + 1, batch->len);
		at += batch_span(batch->len);
	}
	seed_save(found, end - found);
}

/* Only a disk has a journal. */
static void make_seeds(void)
{
	char folder[] = "/var/tmp/pmkv-fuzz-XXXXXX";
	struct catalog_opts opts = { .path = mkdtemp(folder),
				     .embedded = true,
				     .journal_bytes = RING_MIN_BYTES };
	struct store_format_opts format = { .seed = 1 };
	struct media *media;
	struct store *store;
	struct error err;

	require(opts.path && !catalog_open(&opts, &catalog, &err));
	require(catalog_info(catalog).medium == PMKV_MEDIUM_FILE);
	require(!catalog_create(catalog, POOL_NAME, MIB, store_format, &format, &media, &err));
	require(!store_open(media, &store, &err));
	for (uint32_t i = 0; i < 20; i++) {
		struct store_op op = { .opcode = PMKV_OP_PUT,
				       .key = store_key(store, &i, sizeof(i)),
				       .value = noise(i),
				       .value_len = 8 * i };

		if (i % 3 == 0)
			save_files(folder);
		require(!store_apply(store, &op));
		store_publish(store);
		require(!media->ops->reached(media, media->ops->commit(media), &err));
	}
	store_close(store);
	media->ops->close(media);
	require(!catalog_delete(catalog, POOL_NAME, &err));
	catalog_close(catalog);
	require(!rmdir(folder));
}

void fuzz_setup(void)
{
	struct catalog_opts opts = { .embedded = true };
	struct error err;

	names_of_pool(&names, POOL_NAME);
	make_seeds();
	opts.path = scratch("");
	require(!catalog_open(&opts, &catalog, &err));
}
