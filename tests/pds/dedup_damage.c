// SPDX-License-Identifier: BSD-3-Clause
/*
 * Damages a dedup store, a byte at a time. The host here keeps each allocation in
 * memory of just its size, so the sanitizers see any access that strays. And since
 * each trial has a copy at new addresses, nothing can depend on the old ones.
 */
#include "dedup.h"
#include "rig.h"

#define PARTS_MAX 40U
#define ADDRESSES 10U
#define CONTENTS  7U
#define FIRST	  (LEAF_SLOTS - ADDRESSES / 2)
#define ROOT_ID	  UINT64_MAX

static struct pmkv_allocation parts[PARTS_MAX]; /* free if their data is NULL */
static uint8_t blocks[ADDRESSES][PMKV_DEDUP_BLOCK];
static uint32_t answered;
static bool wrong;

static int respond(struct pmkv_call *call, const void *data, size_t len)
{
	if (len != sizeof(struct reply))
		wrong |= len != PMKV_DEDUP_BLOCK || memcmp(data, blocks[answered++], len);
	return 0;
}

static int explain(struct pmkv_call *call, int rc, const char *format, ...)
{
	return rc;
}

static void no_flush(struct pmkv_call *call, const void *addr, size_t len)
{
}

static void no_fence(struct pmkv_call *call)
{
}

static struct pmkv_allocation *part_from(uint64_t id)
{
	struct pmkv_allocation *best = NULL;

	for (struct pmkv_allocation *part = parts; part < parts + PARTS_MAX; part++) {
		if (part->data && part->id >= id && (!best || part->id < best->id))
			best = part;
	}
	return best;
}

static int allocate(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id, size_t len,
		    void **data)
{
	struct pmkv_allocation *part = parts;

	if (id != ROOT_ID && part_from(id)->id == id)
		return -EEXIST;
	while (part->data)
		assert_true(++part < parts + PARTS_MAX);
	*data = calloc(1, len);
	*part = (struct pmkv_allocation){ sizeof(*part), .id = id, .data = *data, .len = len };
	return 0;
}

static int deallocate(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id)
{
	struct pmkv_allocation *part = part_from(id);

	if (part->id != id)
		return -ENOENT;
	free(part->data);
	part->data = NULL;
	return 0;
}

static int allocation(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id,
		      struct pmkv_allocation *found)
{
	*found = *part_from(id);
	return found->id == ROOT_ID ? -ENOENT : 0;
}

static const struct pmkv_callbacks callbacks = {
	.respond = respond,
	.fail = explain,
	.flush = no_flush,
	.fence = no_fence,
	.allocate = allocate,
	.deallocate = deallocate,
	.allocation = allocation,
};

/* A write is of the blocks that belong there. A read must give them, or fail. */
static int run(enum verb verb, uint32_t first, uint32_t count)
{
	static struct {
		struct request head;
		uint8_t blocks[ADDRESSES][PMKV_DEDUP_BLOCK];
	} request;
	size_t bytes = verb == VERB_WRITE ? count * sizeof(*blocks) : 0;
	struct pmkv_call call = {
		.flags = verb == VERB_READ ? PMKV_SHARED : 0,
		.ops = &callbacks,
		.request = &request,
		.request_len = sizeof(request.head) + bytes,
		.value = { .data = part_from(ROOT_ID)->data, .len = ROOT_BYTES },
	};
	int rc;

	request.head =
		(struct request){ REQUEST_TAG, verb, .address = FIRST + first, .count = count };
	memcpy(request.blocks, blocks[first], bytes);
	answered = first;
	rc = dedup_invoke(&call, NULL);
	assert_false(wrong);
	assert_true(rc == PMKV_HANDLED || rc == -EUCLEAN || rc == -EMEDIUMTYPE ||
		    rc == -EPROTONOSUPPORT);
	return rc == PMKV_HANDLED ? 0 : rc;
}

static void parts_copy(struct pmkv_allocation *to, const struct pmkv_allocation *from)
{
	for (unsigned i = 0; i < PARTS_MAX; i++) {
		void *data = from && from[i].data ? malloc(from[i].len) : NULL;

		free(to[i].data);
		to[i].data = NULL;
		if (data) {
			to[i] = from[i];
			to[i].data = memcpy(data, from[i].data, from[i].len);
		}
	}
}

static int setup(void **state)
{
	void *root;

	for (unsigned i = 0; i < ADDRESSES; i++)
		fill(blocks[i], PMKV_DEDUP_BLOCK, i % CONTENTS);
	return allocate(NULL, NULL, ROOT_ID, ROOT_BYTES, &root) ?: run(VERB_WRITE, 0, ADDRESSES);
}

static int teardown(void **state)
{
	parts_copy(parts, NULL);
	return 0;
}

static void trial(uint8_t *byte, uint8_t flip, unsigned *refused)
{
	*byte ^= flip;
	*refused += run(VERB_READ, 0, ADDRESSES) != 0;
	run(VERB_TRIM, 0, 4);
	run(VERB_READ, 4, ADDRESSES - 4);
	if (!run(VERB_WRITE, 0, 4))
		run(VERB_READ, 0, ADDRESSES);
	run(VERB_TRIM, 0, ADDRESSES);
}

static void no_damaged_byte_gives_wrong_blocks(void **state)
{
	struct pmkv_allocation sound[PARTS_MAX] = { 0 };
	struct rng rng = { .seed = 1 };
	unsigned refused = 0;

	parts_copy(sound, parts);
	for (unsigned i = 0; i < PARTS_MAX; i++) {
		const uint8_t *bytes = sound[i].data;

		/* Most bytes are zeros that nothing reads, or lie in the middle of a block. */
		for (size_t at = 0; bytes && at < sound[i].len; at++) {
			bool dense =
				sound[i].len > ROOT_BYTES && at > 256 && at < sound[i].len - 64;

			if (!rng_one_in(&rng, dense ? 100 : bytes[at] ? 2 : 30))
				continue;
			parts_copy(parts, sound);
			trial((uint8_t *)parts[i].data + at, rng_between(&rng, 1, 255), &refused);
		}
	}
	assert_true(refused > 100);
	parts_copy(sound, NULL);
}

static struct record *record_of(unsigned content)
{
	const struct pmkv_allocation *chunk = part_from(CHUNK_ID(0));
	uint8_t *block = memmem(chunk->data, chunk->len, blocks[content], PMKV_DEDUP_BLOCK);

	assert_non_null(block);
	return container_of(block, struct record, block);
}

static void writing_a_damaged_block_again_mends_every_copy(void **state)
{
	record_of(1)->digest[5] ^= 1;
	record_of(0)->block[100] ^= 1;
	assert_int_equal(run(VERB_READ, CONTENTS, 1), -EUCLEAN);
	assert_int_equal(run(VERB_READ, CONTENTS + 1, 1), -EUCLEAN);
	assert_ok(run(VERB_READ, 2, CONTENTS - 2));
	assert_ok(run(VERB_WRITE, 0, 2));
	assert_ok(run(VERB_READ, 0, ADDRESSES));
}

static void a_damaged_count_frees_nothing(void **state)
{
	record_of(0)->count--;
	assert_int_equal(run(VERB_TRIM, 0, 1), -EUCLEAN);
	assert_ok(run(VERB_READ, 0, ADDRESSES));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(no_damaged_byte_gives_wrong_blocks),
		TEST(writing_a_damaged_block_again_mends_every_copy),
		TEST(a_damaged_count_frees_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
