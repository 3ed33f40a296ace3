// SPDX-License-Identifier: BSD-3-Clause
/* Region tables that are damaged, foreign or full, on small volumes of plain memory. */
#include "media/regions.h"

#include <stdio.h>

#include "media/direct.h"
#include "rig.h"

#define SLOT	     (2 * KIB)
#define UNIT	     (4 * KIB)
#define UNITS	     8U
#define VOLUME_BYTES (TABLE_COPIES * SLOT + UNITS * UNIT)

struct bench {
	struct direct direct;
	struct volume volumes[2];
	struct regions regions;
	bool open;
	struct error err;
	_Alignas(LINE_BYTES) uint8_t bytes[2][VOLUME_BYTES];
};

static struct bench *bench;

static void shut(void)
{
	if (bench->open)
		regions_close(&bench->regions);
	bench->open = false;
}

static struct volume volume_at(size_t index)
{
	return (struct volume){ index ? "B" : "A",
				&bench->direct.media,
				&bench->direct.poison,
				bench->bytes[index],
				VOLUME_BYTES,
				SLOT,
				UNIT,
				.taken = NULL };
}

/* Opens @count volumes from @first. One that is refused has not been written to. */
static int reopen(size_t first, size_t count)
{
	uint64_t before = hash64(bench->bytes, sizeof(bench->bytes), 0);
	int rc;

	shut();
	for (size_t i = 0; i < count; i++)
		bench->volumes[i] = volume_at(first + i);
	rc = regions_open(&bench->regions, bench->volumes, count, &bench->err);
	bench->open = !rc;
	if (rc)
		assert_int_equal(hash64(bench->bytes, sizeof(bench->bytes), 0), before);
	return rc;
}

static int create(const char *name, uint64_t size)
{
	struct holding *plan;

	return regions_plan(&bench->regions, name, NULL, size, &plan, &bench->err)
		       ?: regions_publish(&bench->regions, plan, &bench->err);
}

static int find(const char *name)
{
	const struct holding *holding;

	return regions_find(&bench->regions, name, &holding, &bench->err);
}

static struct table_header *header_of(size_t index, unsigned copy)
{
	return (void *)(bench->bytes[index] + copy * SLOT);
}

/* Makes both copies of A's table sound again, as the first now reads. */
static void reseal(void)
{
	struct table_header *header = header_of(0, 0);

	header->checksum = checksum_of(header, hash64(header + 1, MIN(header->len, SLOT), 0));
	memcpy(header_of(0, 1), header, SLOT);
}

/* Two formatted volumes; A is open, and has POOL. */
static int set_up(void **state)
{
	bench = memset(aligned_alloc(LINE_BYTES, sizeof(*bench)), 0, sizeof(*bench));
	assert_int_equal(direct_init(&bench->direct, &(struct media_ops){ 0 }, false, &bench->err),
			 0);
	for (size_t i = 0; i < 2; i++) {
		struct volume volume = volume_at(i);

		assert_int_equal(volume_format(&volume, false, &bench->err), 0);
		assert_int_equal(volume_format(&volume, false, &bench->err), 0);
	}
	return reopen(0, 1) ?: create(POOL, 2 * UNIT);
}

static int tear_down(void **state)
{
	shut();
	free(bench);
	return 0;
}

static void either_copy_mends_the_other(void **state)
{
	size_t len = sizeof(struct table_header) + header_of(0, 0)->len;

	for (size_t at = 0; at < 2 * len; at++) {
		bench->bytes[0][at / len * SLOT + at % len] ^= 1 << at % 8;
		assert_int_equal(reopen(0, 1) ?: find(POOL), 0);
		assert_memory_equal(header_of(0, 0), header_of(0, 1), len);
	}
	header_of(0, 0)->generation++;
	header_of(0, 1)->generation++;
	assert_refused(bench, reopen(0, 1), -EUCLEAN, "lost both");
	assert_refused(bench, volume_format(bench->volumes, false, &bench->err), -EEXIST,
		       "--force");
}

static void a_device_that_something_else_took_is_left_alone(void **state)
{
	memset(bench->bytes[0], 'x', sizeof(struct table_header));
	assert_refused(bench, reopen(0, 1), -ENODATA, "not pmkv's");
	assert_refused(bench, volume_format(bench->volumes, false, &bench->err), -EEXIST,
		       "not pmkv's");

	memset(bench->bytes[0], 0, VOLUME_BYTES - 1);
	bench->bytes[0][VOLUME_BYTES - 1] = 1;
	assert_refused(bench, reopen(0, 2), -ENODATA, "pmkvadm format A");
	assert_refused(bench, volume_format(bench->volumes, false, &bench->err), -EEXIST,
		       "not pmkv's");
}

static void a_newer_table_is_refused(void **state)
{
	header_of(0, 0)->optional = 4;
	reseal();
	assert_int_equal(reopen(0, 1), 0);
	header_of(0, 0)->required = 4;
	reseal();
	assert_refused(bench, reopen(0, 1), -EPROTONOSUPPORT, "newer pmkv");
	header_of(0, 0)->required = 0;
	header_of(0, 0)->version++;
	reseal();
	assert_refused(bench, reopen(0, 1), -EPROTONOSUPPORT, "newer pmkv");
}

static void twins_and_namesakes_are_refused(void **state)
{
	assert_int_equal(reopen(1, 1) ?: create(POOL, UNIT), 0);
	assert_refused(bench, reopen(0, 2), -EEXIST, "each have a pool");
	memcpy(bench->bytes[1], bench->bytes[0], VOLUME_BYTES);
	assert_refused(bench, reopen(0, 2), -EINVAL, "B is a copy of A");
}

static void a_pool_is_deleted_without_one_of_its_devices(void **state)
{
	for (size_t here = 0; here < 2; here++) {
		assert_int_equal(reopen(0, 2) ?: create("wide", (UNITS + 1) * UNIT), 0);
		assert_int_equal(reopen(here, 1), 0);
		assert_refused(bench, find("wide"), -ENODEV, "not here");
		assert_int_equal(regions_remove(&bench->regions, "wide", &bench->err), 0);
		assert_int_equal(create("heir", UNIT), 0);

		/* B is the home. What it has given up is gone; what A has, it still lists. */
		assert_int_equal(reopen(0, 2), 0);
		assert_int_equal(find("wide"), here ? -ENOENT : -ENODEV);
		regions_remove(&bench->regions, "wide", &bench->err);
		assert_int_equal(find(POOL) ?: regions_remove(&bench->regions, "heir", &bench->err),
				 0);
	}
	assert_int_equal(create("all", (2 * UNITS - 2) * UNIT), 0);
}

static void a_full_table_refuses_and_leaks_nothing(void **state)
{
	char name[2] = "a";
	int rc;

	while (!(rc = create(name, UNIT)))
		name[0]++;
	assert_refused(bench, rc, -ENOSPC, "table of A is full");
	assert_int_equal(regions_remove(&bench->regions, "a", &bench->err), 0);
	assert_int_equal(create("rest", 2 * UNIT), 0);
}

/* Whatever a table with a good checksum says, nothing outside the device is touched. */
static void forged_records_are_refused_or_harmless(void **state)
{
	static const uint8_t values[] = { 0, 1, 2, UNITS, 0x80, 0xff };
	uint8_t saved[2][VOLUME_BYTES];
	unsigned refused = 0;

	assert_int_equal(create("second", UNIT) ?: reopen(0, 2) ?: create("wide", (UNITS + 1) * UNIT), 0);
	memcpy(saved, bench->bytes, sizeof(saved));
	for (size_t at = offsetof(struct table_header, len);
	     at < sizeof(struct table_header) + 3 * 304; at++) {
		for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
			memcpy(bench->bytes, saved, sizeof(saved));
			bench->bytes[0][at] = values[i];
			reseal();
			if (reopen(0, 2)) {
				refused++;
				continue;
			}
			regions_remove(&bench->regions, POOL, &bench->err);
			regions_remove(&bench->regions, "wide", &bench->err);
			create("new", 3 * UNIT);
			assert_int_equal(reopen(0, 2), 0);
		}
	}
	assert_true(refused > 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(either_copy_mends_the_other),
		TEST(a_device_that_something_else_took_is_left_alone),
		TEST(a_newer_table_is_refused),
		TEST(twins_and_namesakes_are_refused),
		TEST(a_pool_is_deleted_without_one_of_its_devices),
		TEST(a_full_table_refuses_and_leaks_nothing),
		TEST(forged_records_are_refused_or_harmless),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
