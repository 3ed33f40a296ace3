// SPDX-License-Identifier: BSD-3-Clause
/*
 * A pool's header, redo log, chunk table and index. The input is a script that forges parts of
 * a pool that the store made, under right checksums, and opens and uses it.
 *
 * Whatever the pool holds, the store stays within it, and its work ends. A pool that passes the
 * audit must also behave: no call finds damage, and no key changes but by a call that names it.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "store/audit.h"
#include "store/entry.h"
#include "store/raw.h"
#include "store/view.h"

#define POOL_BYTES    MIB
#define GROWN_BYTES   (2 * MIB)
#define TABLE_OFFSET  (POOL_BYTES - CHUNK_BYTES)
#define KEYS	      24U
#define VALUE_MAX     150000U
#define STEPS_MAX     32U
#define PATIENCE      10000U /* slices of work, for what must end */
#define FILLER_FIRST  1000U
#define ABSENT_DIGEST 1U

enum action {
	FORGE_ENTRY, /* four bytes of the key's entry, at offset len */
	FORGE_TWIN,  /* those become the other key's */
	FORGE_HOP,   /* of the key's home */
	FORGE_TABLE,
	FORGE_HEADER,
	FORGE_REDO,
	FORGE_BYTE, /* anywhere, and with no care for checksums */
	OPEN,	    /* other says whether it is inherited, and whether to audit it */
	APPLY,	    /* other is the opcode */
	RAW,
	FILL, /* puts or erases many keys */
	SCAN,
	GROW,
	ACTIONS,
};

struct step {
	uint8_t action;
	uint8_t key;
	uint8_t other;
	uint8_t adds; /* if odd, value is added to what is there */
	uint32_t len;
	uint64_t value;
};

/* A pool as the store left it, and where each key's entry lies. */
static struct original {
	uint8_t bytes[POOL_BYTES];
	uint64_t entries[KEYS];
} originals[3];

static struct media media;
static struct store *store;
static const struct original *original;
static bool trusted;
static uint64_t digests[KEYS];
static uint8_t value[GROWN_BYTES];

static void plain_flush(struct media *medium, const void *addr, size_t len)
{
	uint64_t offset = (const uint8_t *)addr - media.base;

	require(offset >= MEDIA_LABEL_BYTES && offset <= media.size && len <= media.size - offset);
}

static void plain_copy(struct media *medium, void *addr, const void *src, size_t len)
{
	plain_flush(medium, memcpy(addr, src, len), len);
}

static void plain_fence(struct media *medium)
{
}

/* The label, and all that follows the pool, fault. */
static void media_resize(uint64_t size)
{
	if (size < media.size)
		require(!madvise(media.base + size, media.size - size, MADV_DONTNEED) &&
			!mprotect(media.base + size, media.size - size, PROT_NONE));
	else if (size > media.size)
		require(!mprotect(media.base + MEDIA_LABEL_BYTES, size - MEDIA_LABEL_BYTES,
				  PROT_READ | PROT_WRITE));
	media.size = size;
}

static struct store_key key_of(uint32_t number)
{
	static const uint8_t lens[] = { 4, 8, 12, 16, 17, 40 };

	return store_key(store, noise(number % KEYS), lens[number % ARRAY_SIZE(lens)]);
}

static int checked(int rc)
{
	const char *text = store_error(store)->text;

	if (rc == -EUCLEAN || rc == -ENOSPC || rc == -ERANGE || rc == -EINVAL)
		require(is_message(text, strlen(text)) && (rc != -EUCLEAN || !trusted));
	else
		require(!rc || rc == -ENOENT || rc == -EEXIST);
	return rc;
}

/* Repeats a call for as long as it asks for that. */
#define finished(call)                                                            \
	({                                                                        \
		int call_rc;                                                      \
		for (unsigned slices = 0;                                         \
		     (call_rc = (call)) == -EAGAIN || call_rc == -EINPROGRESS;) { \
			require(slices++ < PATIENCE);                             \
			store_work(store);                                        \
		}                                                                 \
		checked(call_rc);                                                 \
	})

static uint64_t digest_of(uint32_t number)
{
	struct store_key key = key_of(number);
	struct store_item item;

	if (checked(store_lookup(store, &key, &item)) || checked(store_read(store, &item, value)))
		return ABSENT_DIGEST;
	return hash64(value, item.value_len, 0);
}

/* What a client sees through its mapping is what the store says, or a doubt. */
static void read_mapped(void)
{
	int fd = store_view_open(store);
	size_t bytes = lseek(fd, 0, SEEK_END);
	void *head = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
	struct view view;

	require(head != MAP_FAILED && view_attach(&view, head, bytes, media.base, media.size));
	store_publish(store);
	store_settle(store, store_stamp(store));
	for (uint32_t i = 0; i < KEYS; i++) {
		struct store_key key = key_of(i);
		struct sighting seen;
		int rc = view_lookup(&view, &key, &seen);

		if (!rc && view_read(&seen, 0, seen.item.value_len, value))
			require(!trusted || hash64(value, seen.item.value_len, 0) == digests[i]);
		else
			require(!trusted || rc == -EAGAIN || digests[i] == ABSENT_DIGEST);
	}
	munmap(head, bytes);
}

static void pool_close(void)
{
	struct store_audit audit;

	if (!store)
		return;
	for (uint32_t i = 0; i < KEYS; i++)
		require(digest_of(i) == digests[i] || !trusted);
	require(!trusted || (!store_audit(store, &audit) && !audit.leaked_bytes));
	store_close(store);
	store = NULL;
}

static void pool_open(const struct step *step)
{
	struct store_audit audit;
	struct error err;
	int rc;

	pool_close();
	media.inherited = step->other & 1;
	rc = store_open(&media, &store, &err);
	if (rc) {
		require(!trusted && (rc == -EUCLEAN || rc == -EPROTONOSUPPORT));
		require(is_message(err.text, strlen(err.text)));
	} else if (step->other & 2 && !trusted && !checked(store_audit(store, &audit))) {
		trusted = true;
		for (uint32_t i = 0; i < KEYS; i++)
			digests[i] = digest_of(i);
	}
}

static uint64_t changed(uint64_t old, const struct step *step)
{
	return step->value + (step->adds % 2 ? old : 0);
}

static void forge_sealed(uint64_t offset, const struct step *step)
{
	uint64_t *word = (void *)(media.base + offset);

	*word = word_seal(offset, changed(*word, step) & SEALED_MASK);
}

static void forge_entry(struct bucket *entry, const struct step *step)
{
	size_t word = step->len % (ENTRY_BYTES / sizeof(uint32_t));
	const struct bucket *twin = (void *)(media.base + original->entries[step->other % KEYS]);
	uint32_t *field = (uint32_t *)&entry->version + word;

	*field = step->action % ACTIONS == FORGE_TWIN ? ((const uint32_t *)&twin->version)[word]
						      : changed(*field, step);
	if (step->adds & 2 && entry->shape & SHAPE_VALUE_OUT && entry->value.len <= BLOCK_BYTES &&
	    within_heap(POOL_BYTES, entry->value.offset, entry->value.len))
		entry->value.sum = block_sum(media.base + entry->value.offset, entry->value.len);
	entry->sum = entry_sum(entry);
}

static void forge_header(struct header *header, const struct step *step)
{
	uint32_t word = step->len % (offsetof(struct header, spare) / sizeof(uint64_t));

	if (word * sizeof(uint64_t) >= offsetof(struct header, chunks))
		forge_sealed(HEADER_OFFSET + word * sizeof(uint64_t), step);
	else
		((uint64_t *)header)[word] = changed(((uint64_t *)header)[word], step);
	header->sum = hash64(header, offsetof(struct header, sum), 0);
}

static void forge_redo(struct header *header, const struct step *step)
{
	uint64_t count = (header->redo_count & SEALED_MASK) % REDO_RECORDS;

	header->redo[count++] = (struct redo_record){
		step->len,
		step->adds % 2 ? word_seal(step->len, step->value & SEALED_MASK) : step->value
	};
	header->redo_sum = hash64(header->redo, count * sizeof(*header->redo), 0);
	header->redo_count = word_seal(HEADER_OFFSET + offsetof(struct header, redo_count), count);
}

/* The store may be open: a plugin can write anywhere in its pool. */
static void forge(const struct step *step)
{
	uint64_t offset = original->entries[step->key % KEYS];
	struct bucket *entry = (void *)(media.base + offset);
	uint64_t home = offset - offset % CHUNK_BYTES + hash_home(entry->hash) * sizeof(*entry);

	trusted = false;
	switch (step->action % ACTIONS) {
	case FORGE_HOP:
		return forge_sealed(home, step);
	case FORGE_TABLE:
		return forge_sealed(TABLE_OFFSET + step->len % (POOL_BYTES / CHUNK_BYTES) * 8,
				    step);
	case FORGE_HEADER:
		return forge_header((void *)(media.base + HEADER_OFFSET), step);
	case FORGE_REDO:
		return forge_redo((void *)(media.base + HEADER_OFFSET), step);
	case FORGE_BYTE:
		media.base[MAX((offset + step->len) % POOL_BYTES, HEADER_OFFSET)] = step->value;
		return;
	default:
		return forge_entry(entry, step);
	}
}

static void apply(const struct step *step)
{
	static const enum pmkv_opcode opcodes[] = { PMKV_OP_PUT, PMKV_OP_ERASE, PMKV_OP_SWAP,
						    PMKV_OP_WRITE };
	uint32_t partner = step->value % KEYS, number = step->key % KEYS;
	struct store_key other = key_of(partner);
	struct store_op op = { .opcode = opcodes[step->other % ARRAY_SIZE(opcodes)],
			       .key = key_of(number),
			       .value = noise(step->value),
			       .value_len = step->len % VALUE_MAX };
	uint64_t expected = hash64(op.value, op.value_len, 0);
	struct store_draft draft = { 0 };

	if (op.opcode == PMKV_OP_WRITE) {
		op.offset = step->value % VALUE_MAX;
		op.value_len += !op.value_len;
		if (!finished(store_apply_slice(store, &op, &draft, 1)))
			digests[number] = digest_of(number);
		return;
	}
	if (op.opcode == PMKV_OP_SWAP) {
		op.value = other.data;
		op.value_len = other.len;
		expected = digests[partner];
	}
	if (finished(store_apply(store, &op)))
		return;
	if (op.opcode == PMKV_OP_SWAP)
		digests[partner] = digests[number];
	digests[number] = op.opcode == PMKV_OP_ERASE ? ABSENT_DIGEST : expected;
}

static void use_raw(const struct step *step)
{
	struct store_key key = key_of(step->key);
	struct store_name name = { step->adds % 2 ? NULL : &key, step->value };
	uint32_t len = step->len % VALUE_MAX;
	struct store_draft draft = { 0 };
	struct store_item item;

	switch (step->other % 5) {
	case 0:
		finished(store_raw_open(store, &key, &draft, &item));
		break;
	case 1:
		finished(store_allocate(store, &name, len, &draft, &item));
		break;
	case 2:
		finished(store_allocation(store, &name, &item));
		break;
	case 3:
		finished(store_deallocate(store, &name));
		break;
	default:
		if (!finished(store_raw_resize(store, &key, len, &draft, &item)))
			digests[step->key % KEYS] = digest_of(step->key);
	}
}

static void fill(enum pmkv_opcode opcode, uint32_t first, uint32_t count)
{
	for (uint32_t number = FILLER_FIRST + first; count--; number++) {
		struct store_op op = { .opcode = opcode,
				       .key = store_key(store, &number, sizeof(number)) };

		finished(store_apply(store, &op));
	}
}

static bool visit(const struct store_item *item, void *arg)
{
	require(item->key_len && item->key_len <= PMKV_KEY_MAX);
	checked(store_read(store, item, NULL));
	return true;
}

static void use(const struct step *step)
{
	struct store_scan scan = { .ordered = step->other % 2, .visit = visit };

	switch (step->action % ACTIONS) {
	case APPLY:
		return apply(step);
	case RAW:
		return use_raw(step);
	case FILL:
		return fill(step->other % 2 ? PMKV_OP_ERASE : PMKV_OP_PUT, step->len % 1024,
			    step->key % 64);
	case SCAN:
		finished(store_scan(store, &scan));
		return read_mapped();
	default:
		media_resize(GROWN_BYTES);
		if (store_grown_size(store, GROWN_BYTES) == GROWN_BYTES)
			checked(store_grow(store, GROWN_BYTES));
	}
}

static void play(const struct step *step)
{
	if (step->action % ACTIONS < OPEN)
		forge(step);
	else if (step->action % ACTIONS == OPEN)
		pool_open(step);
	else if (store)
		use(step);
}

void fuzz_one(struct input input)
{
	struct step step;

	original = &originals[input.left ? input.at[input.left - 1] % ARRAY_SIZE(originals) : 0];
	trusted = false;
	media_resize(POOL_BYTES);
	memcpy(media.base + HEADER_OFFSET, original->bytes + HEADER_OFFSET,
	       POOL_BYTES - HEADER_OFFSET);
	for (uint32_t i = 0; i < STEPS_MAX && take(&input, &step, sizeof(step)); i++)
		play(&step);
	pool_close();
}

/* Keys of every shape, among @fillers others, of which @erased go again. */
static void make_original(struct original *made, uint32_t fillers, uint32_t erased)
{
	static const uint32_t lens[KEYS] = { 0,	  8,   20,  31,	  9,	20,   64,
					     100, 100, 900, 5000, 6000, 9000, 70000 };
	struct store_format_opts opts = { .seed = 1 };
	struct error err;

	memset(media.base + HEADER_OFFSET, 0, POOL_BYTES - HEADER_OFFSET);
	require(!store_format(&media, &opts, &err));
	pool_open(&(struct step){ .other = 2 });
	for (uint8_t key = 0; key < KEYS; key++)
		apply(&(struct step){ .key = key, .len = lens[key], .value = key });
	for (uint8_t i = 0; i < 6; i++)
		use_raw(&(struct step){
			.key = 7 + i / 3 * 4, .other = i % 3 > 0, .len = 100, .value = i });
	fill(PMKV_OP_PUT, 0, fillers);
	fill(PMKV_OP_ERASE, 0, erased);
	store_publish(store);
	for (uint32_t i = 0; i < KEYS; i++) {
		struct store_key key = key_of(i);
		struct store_item item;

		require(!store_lookup(store, &key, &item));
		made->entries[i] = (const uint8_t *)item.bucket - media.base;
	}
	pool_close();
	trusted = false;
	memcpy(made->bytes + HEADER_OFFSET, media.base + HEADER_OFFSET, POOL_BYTES - HEADER_OFFSET);
}

void fuzz_setup(void)
{
	static const struct media_ops ops = { .flush = plain_flush,
					      .copy = plain_copy,
					      .fence = plain_fence };

	media.ops = &ops;
	media.base = mmap(NULL, 2 * GROWN_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(media.base != MAP_FAILED);
	media_resize(POOL_BYTES);
	make_original(&originals[0], 0, 0);
	make_original(&originals[1], 900, 0);	/* about to split */
	make_original(&originals[2], 960, 720); /* about to merge */

	/* The last byte of an input chooses its pool. */
	for (unsigned action = 0; action < ACTIONS; action++) {
		struct step steps[] = {
			{ action % OPEN, 7, 11, 1, action },
			{ OPEN, .other = action },
			{ OPEN + action % (ACTIONS - OPEN), 13, action, 0, 200, 8 },
			{ FILL, 60, action, .len = 900, .value = (uint64_t)action << 56 },
		};

		seed_save(steps, sizeof(steps));
	}
}
