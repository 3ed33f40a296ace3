// SPDX-License-Identifier: BSD-3-Clause
/* Memory that cannot be read. The end of a tmpfs file that was cut short raises a real SIGBUS. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "media/direct.h"
#include "rig.h"
#include "store/store.h"

#define PAGE_BYTES (4 * KIB)
#define CUT_AT	   (2 * MIB)
#define KEYS	   1500U
#define TRIALS	   150U

static struct poison *poison_of(struct media *media)
{
	return &container_of(media, struct direct, media)->poison;
}

static struct rig *cut_pool(void **state)
{
	struct rig *rig = *state;

	poison_catch(); /* CMocka sets its own handler before each test */
	assert_int_equal(rig_create(rig, POOL, POOL_BYTES), 0);
	rig_put(rig, DATA_AT, 1, 8);
	rig_put(rig, CUT_AT, 2, 8);
	assert_int_equal(rig_commit(rig), 0);
	assert_int_equal(truncate(rig_file(rig, POOL, SUFFIX_IMAGE).text, CUT_AT), 0);
	return rig;
}

static void a_bad_page_reads_as_zeros_and_the_rest_goes_on(void **state)
{
	struct rig *rig = cut_pool(state);

	rig_expect(rig, CUT_AT, 0, 8);
	media_adopt(rig->media, rig->media->base + CUT_AT, 8);
	rig_put(rig, CUT_AT - 8, 3, 8);
	assert_int_equal(rig_commit(rig), 0);
	assert_non_null(strstr(rig->logged.text, "4 KiB at offset 2097152 are poisoned"));
	rig_expect(rig, DATA_AT, 1, 8);
	assert_refused(rig, rig->media->ops->share(rig->media, false, &rig->err), -EOPNOTSUPP,
		       "poisoned");
}

static void a_write_to_a_bad_page_fails_and_takes_later_ones_with_it(void **state)
{
	struct rig *rig = cut_pool(state);
	uint64_t before = rig->media->ops->commit(rig->media);
	uint8_t *image;
	size_t len;

	rig_put(rig, CUT_AT - 4, 0, 8);
	rig_put(rig, DATA_AT, 4, 8);
	assert_refused(rig, rig_commit(rig), -EIO, "poisoned");
	assert_int_equal(rig_commit(rig), -EIO);
	assert_int_equal(rig->media->ops->reached(rig->media, before, &rig->err), 0);

	image = file_load(rig_file(rig, POOL, SUFFIX_IMAGE), &len);
	assert_int_equal(image[DATA_AT], 1);
	free(image);
}

static void too_many_bad_pages_fail_the_pool(void **state)
{
	struct rig *rig = cut_pool(state);

	for (unsigned i = 0; i < POISON_COVERS_MAX; i++)
		rig_expect(rig, CUT_AT + i * PAGE_BYTES, 0, 1);
	assert_int_equal(rig_commit(rig), 0);
	rig_expect(rig, POOL_BYTES - 1, 0, 1);
	assert_int_equal(rig_commit(rig), -EIO);
}

static void any_other_sigbus_still_kills(void **state)
{
	pid_t child;
	int status;

	cut_pool(state);
	child = fork();
	if (!child)
		_exit(*(volatile uint8_t *)mmap(NULL, 1, PROT_READ, MAP_SHARED,
						memfd_create("empty", 0), 0));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
}

/* Key @number's value, in round 1 or 2 of the puts. */
static uint32_t value_of(uint32_t number, uint8_t round, uint8_t *value)
{
	uint32_t len = number % 50 ? 4 + number % 60 : 9000;

	memset(value, round, len);
	return len;
}

static int put(struct store *store, uint32_t number, uint8_t round)
{
	static uint8_t value[BLOCK_BYTES];
	struct store_op op = {
		.opcode = PMKV_OP_PUT,
		.key = store_key(store, &number, sizeof(number)),
		.value = value,
		.value_len = value_of(number, round, value),
	};
	int rc;

	while ((rc = store_apply(store, &op)) == -EAGAIN)
		store_work(store);
	store_publish(store);
	return rc;
}

/* The round whose value the key has; 0 if it is absent; or -EUCLEAN. */
static int round_of(struct store *store, uint32_t number)
{
	static uint8_t value[BLOCK_BYTES], wanted[BLOCK_BYTES];
	struct store_key key = store_key(store, &number, sizeof(number));
	struct store_item item;
	int rc;

	while ((rc = store_lookup(store, &key, &item)) == -EAGAIN)
		store_work(store);
	rc = rc ?: store_read(store, &item, value);
	if (rc)
		return rc == -ENOENT ? 0 : rc;
	assert_int_equal(item.value_len, value_of(number, value[0], wanted));
	assert_memory_equal(value, wanted, item.value_len);
	return value[0];
}

/* A cover hides a page without harming it, so a reload shows what reached the medium. */
static bool trial(struct rig *rig, uint64_t seed)
{
	struct store_format_opts format = { .seed = seed };
	uint64_t page = hash64(&seed, sizeof(seed), 0) % (MIB / 2 / PAGE_BYTES);
	uint8_t acknowledged[KEYS] = { 0 };
	struct store *store;
	bool failed = false;

	assert_int_equal(catalog_create(rig->catalog, POOL, MIB, store_format, &format, &rig->media,
					&rig->err),
			 0);
	assert_int_equal(store_open(rig->media, &store, &rig->err), 0);
	for (uint32_t i = 0; i < KEYS / 2; acknowledged[i++] = 1)
		assert_int_equal(put(store, i, 1), 0);

	/* The heap lies at the far end from the index. */
	poison_cover(poison_of(rig->media),
		     (struct span){ (seed % 2 ? MIB / 2 : 0) + page * PAGE_BYTES, 1 });
	for (uint32_t i = 0; i < KEYS; i++) {
		int found = round_of(store, i);

		assert_true(found == acknowledged[i] || found == -EUCLEAN);
	}
	for (uint32_t i = KEYS; i-- && !failed;) {
		int rc = put(store, i, 2);

		failed = rig_commit(rig);
		assert_true(failed || !rc || rc == -EUCLEAN || rc == -ENOSPC);
		if (!failed && !rc)
			acknowledged[i] = 2;
		if (failed)
			acknowledged[i] = UINT8_MAX - acknowledged[i];
	}
	store_close(store);
	rig_unload(rig);

	assert_int_equal(catalog_load(rig->catalog, POOL, &rig->media, &rig->err), 0);
	assert_int_equal(store_open(rig->media, &store, &rig->err), 0);
	for (uint32_t i = 0; i < KEYS; i++) {
		int found = round_of(store, i);

		/* The put that failed is there whole or not at all. */
		if (acknowledged[i] > 2)
			assert_true(found == 2 || found == UINT8_MAX - acknowledged[i]);
		else
			assert_int_equal(found, acknowledged[i]);
	}
	store_close(store);
	rig_unload(rig);
	assert_int_equal(catalog_delete(rig->catalog, POOL, &rig->err), 0);
	return failed;
}

static void a_store_loses_nothing_beyond_the_bad_page(void **state)
{
	unsigned failures = 0;

	for (uint64_t seed = 0; seed < TRIALS; seed++)
		failures += trial(*state, seed);
	assert_in_range(failures, 1, TRIALS - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_bad_page_reads_as_zeros_and_the_rest_goes_on, TMPFS),
		RIG_TEST(a_bad_page_reads_as_zeros_and_the_rest_goes_on, FLUSHED),
		RIG_TEST(a_write_to_a_bad_page_fails_and_takes_later_ones_with_it, TMPFS),
		RIG_TEST(a_write_to_a_bad_page_fails_and_takes_later_ones_with_it, FLUSHED),
		RIG_TEST(too_many_bad_pages_fail_the_pool, TMPFS),
		RIG_TEST(any_other_sigbus_still_kills, TMPFS),
		RIG_TEST(a_store_loses_nothing_beyond_the_bad_page, TMPFS),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
