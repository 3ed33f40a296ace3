// SPDX-License-Identifier: BSD-3-Clause
/* Naming, listing, locking, deleting and moving pools. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "rig.h"

#define ON_EACH(test) RIG_TEST(test, SERVED), RIG_TEST(test, TMPFS), RIG_TEST(test, ANONYMOUS)

static void any_name_is_a_pool_of_its_own(void **state)
{
	char longest[PMKV_NAME_MAX + 1] = { 0 };
	const char *names[] = { "-rf", ".", "..", "Pool", "a b", "a_b", "pool", longest, "żółć" };
	struct catalog_entry *entries;
	struct rig *rig = *state;
	size_t count;

	memset(longest, 'x', PMKV_NAME_MAX);
	for (size_t i = ARRAY_SIZE(names); i--;) {
		assert_int_equal(rig_create(rig, names[i], (i + 1) * MIB), 0);
		assert_refused(rig, rig_create(rig, names[i], MIB), -EEXIST, "exists");
	}
	assert_int_equal(catalog_list(rig->catalog, &entries, &count, &rig->err), 0);
	assert_int_equal(count, ARRAY_SIZE(names));
	for (size_t i = 0; i < count; i++) {
		assert_string_equal(entries[i].name, names[i]);
		assert_int_equal(entries[i].size, (i + 1) * MIB);
		assert_int_equal(rig_load(rig, names[i]), 0);
		assert_int_equal(rig->media->size, (i + 1) * MIB);
		rig_unload(rig);
		assert_int_equal(catalog_delete(rig->catalog, names[i], &rig->err), 0);
		assert_refused(rig, rig_load(rig, names[i]), -ENOENT, "no pool");
		assert_int_equal(catalog_delete(rig->catalog, names[i], &rig->err), -ENOENT);
	}
	free(entries);
	assert_int_equal(rig_files(rig), 0);
}

static int fail_to_format(struct media *media, void *arg, struct error *err)
{
	media_copy(media, media->base + DATA_AT, "half", 4);
	if (arg)
		raise(SIGKILL);
	return failure(err, -EDOM, "no format");
}

static void a_failed_format_leaves_nothing(void **state)
{
	struct rig *rig = *state;

	assert_refused(rig,
		       catalog_create(rig->catalog, POOL, MIB, fail_to_format, NULL, &rig->media,
				      &rig->err),
		       -EDOM, "no format");
	assert_int_equal(rig_count(rig), 0);
	assert_int_equal(rig_files(rig), 0);
}

static void a_killed_creation_leaves_nothing(void **state)
{
	struct rig *rig = *state;
	pid_t child = fork();

	if (!child)
		_exit(catalog_create(rig->catalog, POOL, MIB, fail_to_format, rig, &rig->media,
				     &rig->err));
	waitpid(child, NULL, 0);
	assert_int_equal(rig_files(rig), 2);
	assert_int_equal(rig_count(rig), 0);
	rig_close(rig);
	assert_int_equal(rig_open(rig), 0);
	assert_int_equal(rig_files(rig), 0);
}

static mode_t mode_of(struct path path)
{
	struct stat st;

	assert_int_equal(stat(path.text, &st), 0);
	return st.st_mode & ALLPERMS;
}

static void files_are_private(void **state)
{
	struct rig *rig = *state;

	assert_int_equal(rig_create(rig, POOL, MIB), 0);
	assert_int_equal(mode_of(rig_path(rig, ".")), 0700);
	assert_int_equal(mode_of(rig_path(rig, "..")), 0700);
	assert_int_equal(mode_of(rig_file(rig, POOL, SUFFIX_IMAGE)), 0600);
	assert_int_equal(mode_of(rig_file(rig, POOL, SUFFIX_JOURNAL)), 0600);
}

static void one_opener_at_a_time(void **state)
{
	struct rig *rig = *state;
	pid_t child;
	int rc;

	assert_refused(rig, rig_open(rig), -EBUSY, "in use");

	/* A child that inherited the descriptor does not keep the lock. */
	child = fork();
	if (!child)
		_exit(pause());
	rig_close(rig);
	rc = rig_open(rig);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	assert_int_equal(rc, 0);
}

static void a_store_is_a_directory(void **state)
{
	struct rig *rig = *state;
	struct path file = rig_path(rig, "file");
	struct catalog *other;

	file_patch(file, 0, "text", 4);
	assert_refused(rig,
		       catalog_open(&(struct catalog_opts){ .path = file.text }, &other, &rig->err),
		       -ENOTDIR, "name a directory");
	assert_refused(
		rig, catalog_open(&(struct catalog_opts){ .path = "/dev/null" }, &other, &rig->err),
		-EOPNOTSUPP, "is not a devdax device");
}

static void foreign_files_are_left_alone(void **state)
{
	const char *files[] = { "notes.txt", "a.pool", "a-0123.partial", "b.journal" };
	struct rig *rig = *state;
	uint64_t before;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		file_patch(rig_path(rig, files[i]), 0, "text", 4);
	before = rig_fingerprint(rig);
	rig_close(rig);
	assert_int_equal(rig_open(rig), 0);
	assert_int_equal(rig_count(rig), 0);
	assert_int_equal(rig_fingerprint(rig), before);

	/* Nor is a link followed to one. */
	assert_int_equal(symlink(files[0], rig_file(rig, POOL, SUFFIX_IMAGE).text), 0);
	assert_refused(rig, rig_load(rig, POOL), -EUCLEAN, "not a regular file");
	assert_int_equal(catalog_delete(rig->catalog, POOL, &rig->err), 0);
	assert_int_equal(rig_fingerprint(rig), before);
}

static bool all_zero(struct path path)
{
	size_t len;
	uint8_t *data = file_load(path, &len);
	bool zero = len && !data[0] && !memcmp(data, data + 1, len - 1);

	free(data);
	return zero;
}

/* Second links show what becomes of the files' bytes. */
static void check_wipe(struct rig *rig, bool interrupted)
{
	struct path image = rig_file(rig, POOL, SUFFIX_IMAGE);
	bool journalled = rig->flavour <= SERVED;

	assert_int_equal(rig_create(rig, POOL, POOL_BYTES), 0);
	rig_put(rig, POOL_BYTES - 100 * KIB, 9, 100 * KIB);
	assert_int_equal(rig_commit(rig), 0);
	rig_close(rig);
	assert_int_equal(link(image.text, rig_path(rig, "image").text), 0);
	assert_int_equal(!link(rig_file(rig, POOL, SUFFIX_JOURNAL).text, rig_path(rig, "log").text),
			 journalled);

	if (interrupted)
		assert_int_equal(rename(image.text, rig_file(rig, POOL, SUFFIX_PARTIAL).text), 0);
	assert_int_equal(rig_open(rig), 0);
	assert_int_equal(catalog_delete(rig->catalog, POOL, &rig->err), interrupted ? -ENOENT : 0);
	assert_int_equal(rig_files(rig), 1 + journalled);
	assert_true(all_zero(rig_path(rig, "image")));
	assert_true(!journalled || all_zero(rig_path(rig, "log")));
}

static void deletion_wipes(void **state)
{
	check_wipe(*state, false);
}

static void an_interrupted_deletion_is_finished(void **state)
{
	check_wipe(*state, true);
}

static void moves_between_disk_and_tmpfs(void **state)
{
	struct rig *disk = *state;
	void *other = &(enum flavour){ TMPFS };
	struct rig *tmpfs;

	assert_int_equal(rig_setup(&other), 0);
	tmpfs = other;
	assert_int_equal(rig_create(disk, POOL, POOL_BYTES), 0);
	rig_kill_after(disk, 3);
	file_copy(rig_file(disk, POOL, SUFFIX_IMAGE), rig_file(tmpfs, POOL, SUFFIX_IMAGE));
	file_copy(rig_file(disk, POOL, SUFFIX_JOURNAL), rig_file(tmpfs, POOL, SUFFIX_JOURNAL));
	rig_reload(tmpfs);
	rig_expect_commits(tmpfs, 3);

	/* On the way back, the old journal must not undo this. */
	rig_put(tmpfs, DATA_AT, 9, KIB);
	file_copy(rig_file(tmpfs, POOL, SUFFIX_IMAGE), rig_file(disk, POOL, SUFFIX_IMAGE));
	rig_reload(disk);
	rig_expect(disk, DATA_AT, 9, KIB);
	assert_int_equal(rig_teardown(&other), 0);
}

/* As a sparse copy, or a crash during growth, leaves it. */
static void holes_are_reserved_at_load(void **state)
{
	struct rig *rig = *state;
	struct path image = rig_file(rig, POOL, SUFFIX_IMAGE);
	struct stat st;

	assert_int_equal(rig_create(rig, POOL, MIB), 0);
	rig_close(rig);
	assert_int_equal(truncate(image.text, 3 * MIB + 5), 0);
	rig_reload(rig);
	assert_int_equal(rig->media->size, 3 * MIB);
	assert_int_equal(stat(image.text, &st), 0);
	assert_true(st.st_blocks * S_BLKSIZE >= st.st_size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_EACH(any_name_is_a_pool_of_its_own),
		ON_EACH(a_failed_format_leaves_nothing),
		RIG_TEST(a_killed_creation_leaves_nothing, EMBEDDED),
		RIG_TEST(files_are_private, EMBEDDED),
		RIG_TEST(one_opener_at_a_time, EMBEDDED),
		RIG_TEST(a_store_is_a_directory, EMBEDDED),
		RIG_TEST(foreign_files_are_left_alone, EMBEDDED),
		RIG_TEST(deletion_wipes, SERVED),
		RIG_TEST(deletion_wipes, TMPFS),
		RIG_TEST(an_interrupted_deletion_is_finished, EMBEDDED),
		RIG_TEST(moves_between_disk_and_tmpfs, SERVED),
		RIG_TEST(holes_are_reserved_at_load, EMBEDDED),
		RIG_TEST(holes_are_reserved_at_load, TMPFS),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
