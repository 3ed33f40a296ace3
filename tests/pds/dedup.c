// SPDX-License-Identifier: BSD-3-Clause
/*
 * The dedup plugin in the real host, of an embedded store, through its client library.
 *
 *   test-dedup FOLDER
 */
#include <ftw.h>
#include <stdio.h>

#include "format.h"
#include "rig.h"

#define POOL_BYTES (24 * MIB)
#define BLOCK	   ((size_t)PMKV_DEDUP_BLOCK)
#define RUN_MAX	   600U

static const char *folder;
static char uri[PATH_MAX];
static struct pmkv_dedup store;
static uint8_t buffer[RUN_MAX * BLOCK];

static void reconnect(const char *const *names)
{
	const struct pmkv_plugin_opts plugins = { .size = sizeof(plugins), .names = names };
	const struct pmkv_connect_opts opts = { .size = sizeof(opts), .plugins = &plugins };

	pmkv_pool_close(store.pool);
	pmkv_disconnect(store.conn);
	store = (struct pmkv_dedup){ sizeof(store), .key = "store", .key_len = strlen("store") };
	if (!names)
		return;
	assert_ok(pmkv_connect(uri, &opts, &store.conn));
	assert_ok(pmkv_pool_create(store.conn, "pool", POOL_BYTES, 0, NULL, &store.pool));
}

static const char *const alone[] = { "dedup", NULL };

static int setup(void **state)
{
	snprintf(uri, sizeof(uri), "file:%s/pmkv-test.XXXXXX", folder);
	assert_non_null(mkdtemp(uri + strlen("file:")));
	reconnect(alone);
	return 0;
}

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static int teardown(void **state)
{
	reconnect(NULL);
	return nftw(uri + strlen("file:"), remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static void assert_fails(int rc, int expected, const char *words)
{
	assert_int_equal(rc, expected);
	assert_non_null(strstr(pmkv_errmsg(store.conn), words));
}

/* Content 0 is zeros. */
static void block_make(uint8_t *block, uint32_t content)
{
	memset(block, (uint8_t)content, BLOCK);
	if (content)
		fill(block + content % (BLOCK - 16), 16, content);
}

/* Of the contents from @content on. */
static int write_run(uint64_t address, uint32_t count, uint32_t content)
{
	for (uint32_t i = 0; i < count; i++)
		block_make(buffer + i * BLOCK, content + i);
	return pmkv_dedup_write(&store, address, count, buffer);
}

static void assert_block(const uint8_t *block, uint32_t content)
{
	uint8_t expected[BLOCK];

	block_make(expected, content);
	assert_ok(memcmp(block, expected, BLOCK));
}

static void assert_run(uint64_t address, uint32_t count, uint32_t content)
{
	assert_ok(pmkv_dedup_read(&store, address, count, buffer));
	for (uint32_t i = 0; i < count; i++)
		assert_block(buffer + i * BLOCK, content ? content + i : 0);
}

static struct pmkv_dedup_info totals(void)
{
	struct pmkv_dedup_info info = { .size = sizeof(info) };

	assert_ok(pmkv_dedup_info(&store, &info));
	return info;
}

static struct pmkv_pool_info pool_totals(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	assert_ok(pmkv_pool_info(store.pool, &info));
	return info;
}

static void trim_all(void)
{
	assert_ok(pmkv_dedup_trim(&store, 0, UINT64_MAX));
	assert_ok(pmkv_dedup_trim(&store, UINT64_MAX, 1));
	assert_int_equal(totals().used_bytes, ROOT_BYTES);
	assert_int_equal(pool_totals().allocations, 0);
}

/* The model's addresses end with the very last. */
#define ADDRESSES 2000U
#define CONTENTS  1500U
#define FIRST	  (UINT64_MAX - ADDRESSES + 1)

struct listing {
	const uint16_t *model;
	uint64_t next; /* no run may start before this */
	uint64_t mapped;
};

static int compare_run(uint64_t address, uint64_t count, void *arg)
{
	struct listing *listing = arg;

	assert_true(address >= FIRST && address - FIRST >= listing->next && count);
	for (uint64_t i = 0; i < count; i++)
		assert_true(listing->model[address - FIRST + i]);
	listing->next = address - FIRST + count + 1;
	listing->mapped += count;
	return 0;
}

static void compare(const uint16_t *model, uint32_t first, uint32_t count)
{
	struct listing listing = { model, .next = first };
	uint64_t mapped = 0, stored = 0;
	bool seen[CONTENTS] = { true };

	assert_ok(pmkv_dedup_read(&store, FIRST + first, count, buffer));
	assert_ok(pmkv_dedup_extents(&store, FIRST + first, count, compare_run, &listing));
	for (uint32_t i = 0; i < count; i++) {
		assert_block(buffer + i * BLOCK, model[first + i]);
		listing.mapped -= model[first + i] != 0;
	}
	assert_true(!listing.mapped && listing.next <= first + count + 1);
	for (uint32_t i = 0; i < ADDRESSES; seen[model[i++]] = true) {
		mapped += model[i] != 0;
		stored += !seen[model[i]];
	}
	assert_true(totals().mapped == mapped && totals().stored == stored);
}

static void it_agrees_with_a_model(void **state)
{
	uint16_t model[ADDRESSES] = { 0 };
	struct rng rng = { .seed = 1 };

	compare(model, 0, RUN_MAX);
	for (unsigned step = 1; step <= 150; step++) {
		uint32_t count = rng_below(&rng, rng_one_in(&rng, 4) ? RUN_MAX : 20);
		uint32_t first =
			ADDRESSES - count - (step % 8 ? rng_below(&rng, ADDRESSES - count) : 0);
		uint32_t contents = rng_one_in(&rng, 4) ? 3 : CONTENTS;
		bool trims = rng_one_in(&rng, 4);

		for (uint32_t i = 0; i < count; i++) {
			model[first + i] = trims ? 0 : rng_below(&rng, contents);
			block_make(buffer + i * BLOCK, model[first + i]);
		}
		assert_ok(trims ? pmkv_dedup_trim(&store, FIRST + first, count)
				: pmkv_dedup_write(&store, FIRST + first, count, buffer));
		if (step % 50 == 0)
			reconnect(alone);
		compare(model, rng_below(&rng, ADDRESSES - 100), rng_below(&rng, 101));
	}
	for (uint32_t first = 0; first < ADDRESSES; first += ADDRESSES / 4)
		compare(model, first, ADDRESSES / 4);
	trim_all();
}

static void a_full_pool_shares_trims_and_recovers(void **state)
{
	uint64_t empty = pool_totals().used_bytes, once;
	uint32_t count = 0;
	int rc;

	while (!(rc = write_run(count, 100, 1 + count)))
		count += 100;
	assert_fails(rc, -ENOSPC, "the pool is full");
	assert_true(count * BLOCK > POOL_BYTES * 8 / 10);
	once = totals().used_bytes;
	assert_in_range(once, (pool_totals().used_bytes - empty) * 98 / 100,
			pool_totals().used_bytes);
	assert_true(once < totals().stored * BLOCK * 105 / 100);

	/* A second copy needs only its leaves. */
	for (uint32_t done = 0; done < count; done += 100)
		assert_ok(write_run(MIB + done, 100, 1 + done));
	assert_true(totals().used_bytes - once < once / 200);

	for (uint64_t key = 0, len = MIB; len; key++)
		len >>= pmkv_put(store.pool, &key, sizeof(key), buffer, len, 0) != 0;
	assert_int_equal(write_run(2 * MIB, 1, 1), -ENOSPC);
	assert_ok(write_run(0, 1, 2));
	store.writer = 1;
	assert_ok(pmkv_dedup_claim(&store));
	assert_ok(pmkv_dedup_trim(&store, 0, MIB + count / 2));
	assert_true(totals().used_bytes < once * 6 / 10);
	assert_run(MIB + count - 100, 100, 1 + count - 100);
	assert_ok(write_run(0, RUN_MAX, 1));
	trim_all();
}

static int count_run(uint64_t address, uint64_t count, void *runs)
{
	assert_true(address == *(uint64_t *)runs << 54 && count == 1);
	return ++*(uint64_t *)runs == 300 ? 7 : 0;
}

static void a_sparse_store_is_listed_and_trimmed_in_parts(void **state)
{
	uint64_t runs = 0;

	for (uint64_t i = 0; i < 301; i++)
		assert_ok(write_run(i << 54, 1, 1));
	assert_int_equal(pmkv_dedup_extents(&store, 0, UINT64_MAX, count_run, &runs), 7);
	assert_int_equal(totals().stored, 1);
	trim_all();
}

static struct root root_fetch(void)
{
	struct root root;
	struct pmkv_op op = { sizeof(op),
			      PMKV_OP_READ,
			      .pool = store.pool,
			      .key = store.key,
			      .key_len = store.key_len,
			      .buf = &root,
			      .buf_len = sizeof(root) };

	assert_ok(pmkv_run(store.conn, &op, 1, 0));
	return root;
}

static void root_overwrite(size_t offset, const void *bytes, size_t len)
{
	struct pmkv_op op = { sizeof(op),
			      PMKV_OP_WRITE,
			      .pool = store.pool,
			      .key = store.key,
			      .key_len = store.key_len,
			      .offset = offset,
			      .value = bytes,
			      .value_len = len };

	assert_ok(pmkv_run(store.conn, &op, 1, 0));
}

static void no_filter_outlives_its_capacity(void **state)
{
	struct root root;

	for (uint32_t round = 0; round < 12; round++)
		assert_ok(write_run(0, RUN_MAX, 1 + round * RUN_MAX));
	root = root_fetch();
	for (unsigned i = 0; i < SEGMENTS; i++) {
		const struct segment *segment = &root.totals[root.state % 2].segments[i];

		assert_in_range(segment->added, segment->count, segment->capacity);
		assert_true(segment->capacity <= 3 * segment->count + 8);
	}
}

/* It takes 350 MiB to use up the first marks, unless they say so already. */
static void the_root_grows_and_shrinks(void **state)
{
	assert_ok(write_run(0, 4, 1));
	memset(buffer, MARK_FULL, ROOT_BYTES);
	root_overwrite(sizeof(struct root), buffer, ROOT_BYTES - sizeof(struct root));
	assert_ok(write_run(4, 300, 5));
	assert_run(0, 304, 1);
	memset(buffer, MARK_ABSENT, ROOT_BYTES);
	root_overwrite(sizeof(struct root), buffer, ROOT_BYTES - sizeof(struct root));
	assert_ok(write_run(304, 250, 305));
	assert_run(0, 554, 1);
	trim_all();
}

static void a_later_writer_shuts_out_an_earlier(void **state)
{
	store.writer = 5;
	assert_int_equal(write_run(0, 1, 1), -ENOENT);
	assert_int_equal(pmkv_dedup_read(&store, 0, 1, buffer), -ENOENT);
	assert_ok(pmkv_dedup_claim(&store));
	assert_ok(write_run(0, 1, 1));
	store.writer = 6;
	assert_int_equal(write_run(0, 1, 2), -ECANCELED);
	assert_ok(pmkv_dedup_claim(&store));
	store.writer = 5;
	assert_fails(write_run(0, 1, 2), -ECANCELED, "belongs to writer 6");
	assert_int_equal(pmkv_dedup_trim(&store, 0, 1), -ECANCELED);
	assert_int_equal(pmkv_dedup_claim(&store), -ECANCELED);

	assert_ok(pmkv_pool_close(store.pool));
	assert_ok(pmkv_pool_open(store.conn, "pool", PMKV_RDONLY, &store.pool));
	assert_run(0, 1, 1);
	assert_int_equal(write_run(0, 1, 2), -EROFS);
}

static int send_request(struct request request, size_t len, unsigned flags)
{
	void *responses = NULL;
	int rc;

	memcpy(request.tag, REQUEST_TAG, sizeof(request.tag));
	rc = pmkv_invoke(store.pool, store.key, store.key_len, &request, len, flags, &responses,
			 &len);
	pmkv_free(responses);
	return rc;
}

static void bad_requests_and_other_values_are_refused(void **state)
{
	const size_t len = sizeof(struct request);
	struct {
		struct pmkv_dedup store;
		uint64_t field;
	} newer = { store, 1 };
	struct root root;

	newer.store.size = sizeof(newer);
	assert_int_equal(pmkv_dedup_trim(&newer.store, 0, 1), -E2BIG);
	assert_ok(write_run(0, 2, 1));
	assert_int_equal(write_run(UINT64_MAX, 2, 1), -ERANGE);
	assert_fails(send_request((struct request){ .verb = 9 }, len, 0), -EINVAL, "verb");
	assert_fails(send_request((struct request){ .verb = VERB_TRIM }, 9, 0), -EINVAL, "length");
	assert_fails(send_request((struct request){ .verb = VERB_TRIM }, len, PMKV_SHARED), -EINVAL,
		     "PMKV_SHARED");
	assert_fails(send_request((struct request){ .verb = VERB_WRITE, .count = 1 }, len, 0),
		     -EINVAL, "length");
	assert_fails(
		send_request((struct request){ .verb = VERB_WRITE, .count = 1UL << 52 }, len, 0),
		-EINVAL, "too many");

	reconnect((const char *const[]){ "passthru", "dedup", NULL });
	assert_run(0, 2, 1);
	reconnect((const char *const[]){ "passthru", NULL });
	assert_int_equal(write_run(0, 1, 1), -ENOMSG);
	assert_int_equal(pmkv_dedup_read(&store, 0, 1, buffer), -ENOMSG);
	reconnect(alone);

	/* A put frees the allocations, so this is a root that was copied without them. */
	assert_ok(
		pmkv_get_into(store.pool, store.key, store.key_len, buffer, BLOCK, &(size_t){ 0 }));
	assert_ok(pmkv_put(store.pool, store.key, store.key_len, buffer, ROOT_BYTES, 0));
	assert_fails(pmkv_dedup_read(&store, 0, 1, buffer), -EUCLEAN, "lost its blocks");
	root = root_fetch();
	root_overwrite(offsetof(struct root, features), "\1", 1);
	assert_fails(write_run(0, 1, 1), -EPROTONOSUPPORT, "upgrade");
	assert_ok(pmkv_put(store.pool, store.key, store.key_len, &root, 100, 0));
	assert_fails(write_run(0, 1, 1), -EUCLEAN, "the root");
	assert_ok(pmkv_put(store.pool, store.key, store.key_len, "text", 4, 0));
	assert_fails(write_run(0, 1, 1), -EMEDIUMTYPE, "no dedup store");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(it_agrees_with_a_model),
		TEST(a_full_pool_shares_trims_and_recovers),
		TEST(a_sparse_store_is_listed_and_trimmed_in_parts),
		TEST(no_filter_outlives_its_capacity),
		TEST(the_root_grows_and_shrinks),
		TEST(a_later_writer_shuts_out_an_earlier),
		TEST(bad_requests_and_other_values_are_refused),
	};

	if (argc != 2)
		return 2;
	folder = argv[1];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
