// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define WALK_FDS 8

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *ftw)
{
	return remove(path);
}

int rig_setup(void **state)
{
	struct rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	rig->flavour = *(enum flavour *)*state;
	*state = rig;
	snprintf(rig->root, sizeof(rig->root), "%s/pmkv-media-XXXXXX",
		 rig->flavour <= SERVED ? "/var/tmp" : "/dev/shm");
	assert_non_null(mkdtemp(rig->root));
	snprintf(rig->path, sizeof(rig->path), "%s/parent/store", rig->root);
	rig->journal_bytes = RING_MIN_BYTES;
	sem_init(&rig->woken, 0, 0);

	/* It must change nothing on a disk, so it is set there too. */
	if (rig->flavour == TMPFS)
		unsetenv("PMEM2_FORCE_GRANULARITY");
	else
		setenv("PMEM2_FORCE_GRANULARITY", "CACHE_LINE", 1);
	return rig_open(rig);
}

int rig_teardown(void **state)
{
	struct rig *rig = *state;
	int rc;

	rig_close(rig);
	rc = nftw(rig->root, remove_one, WALK_FDS, FTW_DEPTH | FTW_PHYS);
	free(rig);
	return rc;
}

static void wake(void *woken)
{
	sem_post(woken);
}

static void keep_line(void *logged, int level, const char *text)
{
	error_set(logged, "%s", text);
}

int rig_open(struct rig *rig)
{
	struct catalog_opts opts = {
		.path = rig->flavour == ANONYMOUS ? NULL : rig->path,
		.more_paths = rig->more_paths,
		.embedded = rig->flavour == EMBEDDED,
		.wake = wake,
		.wake_arg = &rig->woken,
		.log = keep_line,
		.log_arg = &rig->logged,
		.journal_bytes = rig->journal_bytes,
	};

	return catalog_open(&opts, &rig->catalog, &rig->err);
}

void rig_unload(struct rig *rig)
{
	if (rig->media)
		rig->media->ops->close(rig->media);
	rig->media = NULL;
}

void rig_close(struct rig *rig)
{
	rig_unload(rig);
	if (rig->catalog)
		catalog_close(rig->catalog);
	rig->catalog = NULL;
}

static int format(struct media *media, void *arg, struct error *err)
{
	media_copy(media, media->base + MARK_AT, MARK, sizeof(MARK));
	media_fence(media);
	return 0;
}

int rig_create(struct rig *rig, const char *name, uint64_t size)
{
	rig_unload(rig);
	return catalog_create(rig->catalog, name, size, format, NULL, &rig->media, &rig->err);
}

int rig_load(struct rig *rig, const char *name)
{
	int rc;

	rig_unload(rig);
	if (!rig->catalog)
		assert_int_equal(rig_open(rig), 0);
	rc = catalog_load(rig->catalog, name, &rig->media, &rig->err);
	if (!rc)
		assert_string_equal(rig->media->base + MARK_AT, MARK);
	return rc;
}

void rig_reload(struct rig *rig)
{
	if (rig->flavour != ANONYMOUS)
		rig_close(rig);
	if (rig_load(rig, POOL))
		fail_msg("%s", rig->err.text);
}

size_t rig_count(struct rig *rig)
{
	struct catalog_entry *entries;
	size_t count;

	assert_int_equal(catalog_list(rig->catalog, &entries, &count, &rig->err), 0);
	free(entries);
	return count;
}

int rig_commit(struct rig *rig)
{
	uint64_t ticket = rig->media->ops->commit(rig->media);

	for (;;) {
		int rc = rig->media->ops->reached(rig->media, ticket, &rig->err);

		if (rc != -EAGAIN)
			return rc;
		assert_int_equal(rig->flavour, SERVED);
		sem_wait(&rig->woken);
	}
}

void rig_put(struct rig *rig, uint64_t offset, int byte, size_t len)
{
	memset(rig->media->base + offset, byte, len);
	media_flush(rig->media, rig->media->base + offset, len);
	media_fence(rig->media);
}

void rig_expect(struct rig *rig, uint64_t offset, int byte, size_t len)
{
	const uint8_t *data = rig->media->base + offset;

	assert_int_equal(data[0], byte);
	assert_true(!memcmp(data, data + 1, len - 1));
}

static void commit_and_die(struct rig *rig, int commits)
{
	if (rig_open(rig) || rig_load(rig, POOL))
		_exit(1);
	for (int i = 1; i <= commits; i++) {
		rig_put(rig, DATA_AT + i * LINE_BYTES, i, LINE_BYTES);
		if (rig_commit(rig))
			_exit(1);
	}
	raise(SIGKILL);
}

void rig_kill_after(struct rig *rig, int commits)
{
	pid_t child;
	int status;

	rig_close(rig);
	child = fork();
	if (!child)
		commit_and_die(rig, commits);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void rig_expect_commits(struct rig *rig, int commits)
{
	for (int i = 1; i <= commits; i++)
		rig_expect(rig, DATA_AT + i * LINE_BYTES, i, LINE_BYTES);
	rig_expect(rig, DATA_AT + (commits + 1) * LINE_BYTES, 0, LINE_BYTES);
}

struct path rig_path(const struct rig *rig, const char *file)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s/%s", rig->path, file);
	return path;
}

struct path rig_file(const struct rig *rig, const char *pool, const char *suffix)
{
	struct names names;
	struct path path;

	names_of_pool(&names, pool);
	snprintf(path.text, sizeof(path.text), "%s/%.*s%s", rig->path,
		 (int)(strlen(names.image) - strlen(SUFFIX_IMAGE)), names.image, suffix);
	return path;
}

size_t rig_files(const struct rig *rig)
{
	glob_t found = { 0 };
	size_t count = glob(rig_path(rig, "*").text, 0, NULL, &found) ? 0 : found.gl_pathc;

	globfree(&found);
	return count;
}

uint64_t rig_fingerprint(const struct rig *rig)
{
	uint64_t hash = 0;
	glob_t found;

	assert_int_equal(glob(rig_path(rig, "*").text, 0, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		size_t len;
		uint8_t *data = file_load(rig_path(rig, basename(found.gl_pathv[i])), &len);

		hash = hash64(data, len, hash);
		free(data);
	}
	globfree(&found);
	return hash;
}

uint8_t *file_load(struct path path, size_t *len)
{
	int fd = open(path.text, O_RDONLY);
	struct stat st;
	uint8_t *data;

	assert_int_equal(fstat(fd, &st), 0);
	data = malloc(st.st_size + 1);
	assert_non_null(data);
	assert_int_equal(read(fd, data, st.st_size), st.st_size);
	close(fd);
	*len = st.st_size;
	return data;
}

void file_patch(struct path path, uint64_t offset, const void *data, size_t len)
{
	int fd = open(path.text, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);

	assert_int_equal(pwrite(fd, data, len, offset), len);
	close(fd);
}

void file_flip(struct path path, uint64_t offset)
{
	int fd = open(path.text, O_RDWR);
	uint8_t byte = 0;

	assert_int_equal(pread(fd, &byte, 1, offset), 1);
	byte ^= 1U << offset % CHAR_BIT;
	assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
	close(fd);
}

void file_copy(struct path from, struct path to)
{
	size_t len;
	uint8_t *data = file_load(from, &len);

	unlink(to.text);
	file_patch(to, 0, data, len);
	free(data);
}
