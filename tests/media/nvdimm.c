// SPDX-License-Identifier: BSD-3-Clause
/*
 * Catalogs on the guest's NVDIMMs: /dev/dax0.0, /dev/dax1.0 and /mnt/fsdax, which it leaves spoilt.
 * QEMU's have no count of unsafe shutdowns, and no bad blocks in their regions, so this program
 * answers those questions in libndctl's place.
 */
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <ndctl/libndctl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "media/device.h"
#include "rig.h"

#define FIRST	     "/dev/dax0.0"
#define SECOND	     "/dev/dax1.0"
#define FSDAX	     "/mnt/fsdax/store"
#define UNITS	     31U
#define UNITS_AT     (TABLE_COPIES * TABLE_SLOT_BYTES)
#define SECTOR_BYTES 512U

static struct rig the_rig = { .flavour = SERVED };
static struct rig *const rig = &the_rig;
static long long unsafe_shutdowns = -1;
static struct badblock bad_block;

#pragma GCC visibility push(default)
long long ndctl_dimm_get_dirty_shutdown(struct ndctl_dimm *dimm)
{
	return unsafe_shutdowns;
}

struct badblock *ndctl_region_get_first_badblock(struct ndctl_region *region)
{
	return bad_block.len ? &bad_block : NULL;
}

struct badblock *ndctl_region_get_next_badblock(struct ndctl_region *region)
{
	return NULL;
}
#pragma GCC visibility pop

static int reopen(const char *path, const char *second)
{
	static const char *more[2];

	rig_close(rig);
	snprintf(rig->path, sizeof(rig->path), "%s", path);
	more[0] = second;
	rig->more_paths = more;
	return rig_open(rig);
}

/* The first units of a device, and its tables, behind the catalog's back. */
static uint8_t *raw(const char *path)
{
	int fd = open(path, O_RDWR);
	uint8_t *base =
		mmap(NULL, UNITS_AT + 4 * UNIT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert_true(base != MAP_FAILED);
	close(fd);
	return base;
}

static void start_afresh(const char *path)
{
	rig_close(rig);
	assert_int_equal(device_format(path, true, &rig->err), 0);
	assert_int_equal(reopen(path, NULL), 0);
}

static void other_data_is_given_up_only_by_force(void **state)
{
	uint8_t *device = raw(FIRST);

	memset(device + UNITS_AT, 7, POOL_BYTES);
	assert_refused(rig, reopen(FIRST, NULL), -ENODATA, "pmkvadm format " FIRST);
	assert_refused(rig, device_format(FIRST, false, &rig->err), -EEXIST, "--force");
	assert_int_equal(device[0], 0);

	start_afresh(FIRST);
	assert_int_equal(catalog_info(rig->catalog).durability, PMKV_DURABILITY_POWER);
	assert_refused(rig, device_format(FIRST, true, &rig->err), -EBUSY, "in use");
	assert_int_equal(rig_create(rig, POOL, MIB), 0);
	rig_expect(rig, DATA_AT, 0, MIB - DATA_AT);
	assert_int_equal(rig->media->ops->extend(rig->media, 2 * MIB, &rig->err), 0);
	rig_expect(rig, MIB, 0, MIB);
	rig_close(rig);
	assert_refused(rig, device_format(FIRST, false, &rig->err), -EEXIST, "holds pmkv pools");
}

static void a_pool_grows_past_its_neighbour_and_is_wiped(void **state)
{
	uint8_t *units = raw(FIRST) + UNITS_AT;
	uint8_t *base;

	start_afresh(FIRST);
	assert_int_equal(rig_create(rig, POOL, MIB), 0);
	assert_int_equal(rig_create(rig, "neighbour", MIB), 0);
	assert_refused(rig, rig_create(rig, POOL, MIB), -EEXIST, "exists already");
	assert_int_equal(rig_load(rig, POOL), 0);
	base = rig->media->base;
	assert_refused(rig, rig->media->ops->extend(rig->media, GIB, &rig->err), -ENOSPC,
		       "928 MiB are free");
	assert_int_equal(rig->media->ops->extend(rig->media, UNIT_BYTES + MIB, &rig->err), 0);
	assert_ptr_equal(rig->media->base, base);
	rig_put(rig, UNIT_BYTES - 4, 5, 8);
	assert_int_equal(rig_commit(rig), 0);
	assert_int_equal(units[2 * UNIT_BYTES], 5);
	assert_int_equal(units[UNIT_BYTES], 0);

	rig_close(rig);
	assert_int_equal(rig_load(rig, POOL), 0);
	assert_int_equal(rig->media->size, UNIT_BYTES + MIB);
	rig_expect(rig, UNIT_BYTES - 4, 5, 8);
	rig_unload(rig);
	assert_int_equal(catalog_delete(rig->catalog, POOL, &rig->err), 0);
	assert_int_equal(units[UNIT_BYTES - 1] | units[2 * UNIT_BYTES] | units[MARK_AT], 0);
	assert_int_equal(rig_load(rig, POOL), -ENOENT);
	assert_int_equal(rig_load(rig, "neighbour"), 0);
}

static void a_pool_spans_devices_in_any_order(void **state)
{
	char name[8];

	start_afresh(FIRST);
	for (unsigned i = 0; i < UNITS; i++) {
		snprintf(name, sizeof(name), "%u", i);
		assert_int_equal(rig_create(rig, name, MIB), 0);
	}
	assert_int_equal(rig_create(rig, POOL, MIB), -ENOSPC);
	assert_int_equal(device_format(SECOND, true, &rig->err), 0);
	assert_int_equal(reopen(FIRST, SECOND), 0);
	assert_int_equal(rig_load(rig, "0"), 0);
	assert_int_equal(rig->media->ops->extend(rig->media, UNIT_BYTES + MIB, &rig->err), 0);
	rig_put(rig, UNIT_BYTES - 4, 6, 8);
	assert_int_equal(rig_commit(rig), 0);
	assert_int_equal(raw(SECOND)[UNITS_AT], 6);

	assert_int_equal(reopen(FIRST, NULL), 0);
	assert_refused(rig, rig_load(rig, "0"), -ENODEV, "not here");
	assert_int_equal(rig_load(rig, "1"), 0);
	assert_int_equal(reopen(SECOND, FIRST), 0);
	assert_int_equal(rig_count(rig), UNITS);
	assert_int_equal(rig_load(rig, "0"), 0);
	rig_expect(rig, UNIT_BYTES - 4, 6, 8);
}

/* Says whether the pool is suspected. */
static bool load_and_accept(void)
{
	assert_int_equal(rig_load(rig, POOL), 0);
	media_accept(rig->media);
	return rig->media->unsafe_shutdown;
}

static void die_with_pool_loaded(void)
{
	pid_t child;
	int status;

	rig_close(rig);
	child = fork();
	if (!child) {
		if (rig_open(rig) || catalog_load(rig->catalog, POOL, &rig->media, &rig->err))
			_exit(1);
		media_accept(rig->media);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void expect_shutdown_report(void)
{
	die_with_pool_loaded();
	unsafe_shutdowns++;
	/* A load that goes no further neither records it nor forgets it. */
	assert_int_equal(rig_load(rig, POOL), 0);
	assert_int_equal(((struct shutdown *)(rig->media->base + SHUTDOWN_OFFSET))->unsafe, 0);
	assert_true(load_and_accept());
	assert_non_null(strstr(rig->logged.text, "unsafe shutdown"));
	*rig->logged.text = '\0';
	assert_true(load_and_accept());
	assert_string_equal(rig->logged.text, "");
}

static void an_unsafe_shutdown_is_reported(void **state)
{
	unsafe_shutdowns = 3;
	start_afresh(FIRST);
	assert_int_equal(rig_create(rig, POOL, MIB), 0);
	assert_false(load_and_accept());
	expect_shutdown_report();

	assert_int_equal(reopen(FSDAX, NULL), 0);
	assert_int_equal(catalog_info(rig->catalog).medium, PMKV_MEDIUM_PMEM);
	assert_int_equal(rig_create(rig, POOL, POOL_BYTES), 0);
	media_accept(rig->media);
	rig_unload(rig);
	unsafe_shutdowns++;
	assert_false(load_and_accept());
	expect_shutdown_report();
	unsafe_shutdowns = -1;
}

/* The second half of the loaded pool is bad, from its start. */
static void expect_poison(void)
{
	rig_expect(rig, POOL_BYTES / 2, 0, 8);
	rig_put(rig, DATA_AT, 1, 8);
	assert_int_equal(rig_commit(rig), 0);
	assert_non_null(strstr(rig->logged.text, "at offset 2097152 are poisoned"));
	*rig->logged.text = '\0';
	rig_put(rig, POOL_BYTES / 2, 1, 8);
	assert_refused(rig, rig_commit(rig), -EIO, "poisoned");
}

static void create_with_value(const char *name)
{
	assert_int_equal(rig_create(rig, name, POOL_BYTES), 0);
	rig_put(rig, POOL_BYTES / 2, 9, 8);
	assert_int_equal(rig_commit(rig), 0);
}

static void bad_blocks_of_devdax_are_covered_and_avoided(void **state)
{
	start_afresh(FIRST);
	create_with_value(POOL);
	/* The region starts 2 MiB before the device. */
	bad_block = (struct badblock){ (2 * MIB + UNITS_AT + POOL_BYTES / 2) / SECTOR_BYTES, 1 };
	assert_int_equal(reopen(FIRST, NULL), 0);
	bad_block.len = 0;
	assert_non_null(strstr(rig->logged.text, "has bad blocks"));
	assert_int_equal(rig_load(rig, POOL), 0);
	expect_poison();

	rig_unload(rig);
	assert_int_equal(catalog_delete(rig->catalog, POOL, &rig->err), 0);
	create_with_value(POOL);
	assert_int_equal(raw(FIRST)[UNITS_AT + UNIT_BYTES + POOL_BYTES / 2], 9);
}

static void a_bad_block_in_one_table_leaves_the_pools_readable(void **state)
{
	bad_block = (struct badblock){ 2 * MIB / SECTOR_BYTES, 1 };
	assert_int_equal(reopen(FIRST, NULL), 0);
	assert_refused(rig, rig_create(rig, "new", MIB), -EIO, "clear-errors");
	assert_int_equal(rig_load(rig, POOL), 0);
	rig_expect(rig, POOL_BYTES / 2, 9, 8);

	bad_block.len += TABLE_SLOT_BYTES / SECTOR_BYTES;
	assert_refused(rig, reopen(FIRST, NULL), -EUCLEAN, "bad blocks");
	bad_block.len = 0;
}

static void bad_blocks_of_fsdax_are_covered(void **state)
{
	struct fiemap *map = calloc(1, sizeof(*map) + sizeof(map->fm_extents[0]));
	const struct fiemap_extent *extent = map->fm_extents;
	FILE *list = fopen("/sys/block/pmem2/badblocks", "we");
	int fd;

	assert_int_equal(reopen(FSDAX, NULL), 0);
	create_with_value("bad");
	rig_unload(rig);
	fd = open(rig_file(rig, "bad", SUFFIX_IMAGE).text, O_RDONLY);
	*map = (struct fiemap){ .fm_start = POOL_BYTES / 2, .fm_length = 1, .fm_extent_count = 1 };
	assert_int_equal(ioctl(fd, FS_IOC_FIEMAP, map), 0);
	fprintf(list, "%llu 1\n",
		(extent->fe_physical + POOL_BYTES / 2 - extent->fe_logical) / SECTOR_BYTES);
	assert_int_equal(fclose(list), 0);
	close(fd);
	free(map);

	/* SIGBUS would fail the test here: CMocka's handler is in place, not ours. */
	assert_int_equal(rig_load(rig, "bad"), 0);
	expect_poison();
}

static void a_line_poisoned_in_use_is_survived(void **state)
{
	start_afresh(SECOND);
	poison_catch();
	create_with_value(POOL);
	/*
	 * A real line fails at each read, and this one does not. The page is mapped twice, as the
	 * pool's and as the device's, and one failure's signals for both arrive as one.
	 */
	for (int i = 0; i < 2 && rig->media->base[POOL_BYTES / 2]; i++)
		assert_int_equal(madvise(rig->media->base + POOL_BYTES / 2, 4 * KIB, MADV_HWPOISON),
				 0);
	expect_poison();
	rig_close(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(other_data_is_given_up_only_by_force),
		cmocka_unit_test(a_pool_grows_past_its_neighbour_and_is_wiped),
		cmocka_unit_test(a_pool_spans_devices_in_any_order),
		cmocka_unit_test(an_unsafe_shutdown_is_reported),
		cmocka_unit_test(bad_blocks_of_devdax_are_covered_and_avoided),
		cmocka_unit_test(a_bad_block_in_one_table_leaves_the_pools_readable),
		cmocka_unit_test(bad_blocks_of_fsdax_are_covered),
		cmocka_unit_test(a_line_poisoned_in_use_is_survived),
	};

	poison_catch();
	sem_init(&rig->woken, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
