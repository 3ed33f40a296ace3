// SPDX-License-Identifier: BSD-3-Clause
#include "sim_disk.h"

#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "media/disk.h"
#include "sim_file.h"

#define DESCRIPTORS_MAX 64
#define NAMES_MAX	8
#define DIRECTORY	(-1) /* in place of a file's number */

struct name {
	char text[NAME_MAX + 1]; /* empty if unused */
	int file;
};

struct directory {
	struct name names[NAMES_MAX];
};

/* A creation has no @from, and an unlink no @to. */
struct renaming {
	struct name from;
	struct name to;
};

struct sim_disk {
	ARRAY_OF(struct sim_file) files; /* named or not */
	struct directory cached;
	struct directory certain;
	ARRAY_OF(struct renaming) unsynced;
	bool locked;
	unsigned fail_in;
	struct sim_disk_counts counts;
	struct rng rng;
	sim_disk_hook *hook;
	void *arg;
};

struct descriptor {
	struct sim_disk *disk; /* NULL if unused */
	int file;
	uint64_t mapped_from; /* the range of the file that has been mapped */
	uint64_t mapped_to;
	bool wrote_back; /* that range was written since the last sync */
};

enum call {
	CALL_WRITE,
	CALL_RESIZE,
	CALL_SYNC,
	CALL_RENAME,
	CALL_SYNC_DIR
};

static struct descriptor descriptors[DESCRIPTORS_MAX];
static struct sim_disk *mounted;

/* Names */

static struct name *find_name(struct directory *directory, const char *text)
{
	for (int i = 0; i < NAMES_MAX; i++) {
		if (strcmp(directory->names[i].text, text) == 0)
			return &directory->names[i];
	}
	return NULL;
}

static void apply_renaming(struct directory *directory, const struct renaming *renaming)
{
	struct name *name = find_name(directory, renaming->from.text);

	if (name && name->file == renaming->from.file)
		name->text[0] = '\0';
	if (!renaming->to.text[0])
		return;
	name = find_name(directory, renaming->to.text) ?: find_name(directory, "");
	assert(name);
	*name = renaming->to;
}

/* The simulator's side */

struct sim_disk *sim_disk_create(struct rng *rng)
{
	struct sim_disk *disk = must(calloc(1, sizeof(*disk)));

	disk->rng = rng_fork(rng);
	return disk;
}

void sim_disk_destroy(struct sim_disk *disk)
{
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		assert(descriptors[fd].disk != disk);
	for (size_t i = 0; i < disk->files.count; i++)
		sim_file_free(&disk->files.at[i]);
	free(disk->files.at);
	free(disk->unsynced.at);
	free(disk);
}

void sim_disk_mount(struct sim_disk *disk)
{
	mounted = disk;
}

void sim_disk_watch(struct sim_disk *disk, sim_disk_hook *hook, void *arg)
{
	disk->hook = hook;
	disk->arg = arg;
}

void sim_disk_fail(struct sim_disk *disk, unsigned nth)
{
	disk->fail_in = nth;
}

struct sim_disk_counts sim_disk_counts(const struct sim_disk *disk)
{
	return disk->counts;
}

const char *sim_disk_any_name(const struct sim_disk *disk)
{
	for (int i = 0; i < NAMES_MAX; i++) {
		if (disk->cached.names[i].text[0])
			return disk->cached.names[i].text;
	}
	return NULL;
}

bool sim_disk_holds(const struct sim_disk *disk, const void *bytes, size_t len)
{
	for (size_t i = 0; i < disk->files.count; i++) {
		if (sim_file_holds(&disk->files.at[i], bytes, len))
			return true;
	}
	return false;
}

struct sim_disk *sim_disk_cut(const struct sim_disk *disk, struct rng *rng, const char **arrived)
{
	struct sim_disk *image = sim_disk_create(rng);

	*arrived = "all that was synced";
	for (size_t i = 0; i < disk->files.count; i++)
		*arrived =
			sim_file_cut(&disk->files.at[i], rng, array_add(&image->files)) ?: *arrived;

	image->certain = disk->certain;
	for (size_t i = 0; i < disk->unsynced.count; i++) {
		if (rng_one_in(rng, 2))
			apply_renaming(&image->certain, &disk->unsynced.at[i]);
	}
	image->cached = image->certain;
	return image;
}

struct sim_disk *sim_disk_copy(const struct sim_disk *disk, struct rng *rng)
{
	struct sim_disk *copy = sim_disk_create(rng);

	for (size_t i = 0; i < disk->files.count; i++)
		sim_file_copy(&disk->files.at[i], array_add(&copy->files));
	for (size_t i = 0; i < disk->unsynced.count; i++)
		*array_add(&copy->unsynced) = disk->unsynced.at[i];
	copy->cached = disk->cached;
	copy->certain = disk->certain;
	return copy;
}

/* The media's side */

static int open_descriptor(struct sim_disk *disk, int file)
{
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
		if (!descriptors[fd].disk) {
			descriptors[fd] = (struct descriptor){ .disk = disk, .file = file };
			return fd;
		}
	}
	return -EMFILE;
}

static struct sim_disk *disk_of(int fd)
{
	assert(fd >= 0 && fd < DESCRIPTORS_MAX && descriptors[fd].disk);
	return descriptors[fd].disk;
}

static struct sim_file *file_of(int fd)
{
	struct sim_disk *disk = disk_of(fd);

	assert(descriptors[fd].file != DIRECTORY);
	return &disk->files.at[descriptors[fd].file];
}

static void call_hook(int fd, enum call call)
{
	struct sim_disk *disk = disk_of(fd);
	size_t changes = descriptors[fd].file == DIRECTORY ? 0 : file_of(fd)->unsynced.count;
	uint64_t shape[] = { call, changes > 2, changes > 16, descriptors[fd].wrote_back,
			     disk->unsynced.count };

	if (disk->hook)
		disk->hook(disk->arg, hash64(shape, sizeof(shape), 0));
}

static bool fails_now(struct sim_disk *disk)
{
	return disk->fail_in && --disk->fail_in == 0;
}

static void rename_file(int dir, int file, const char *from, const char *to)
{
	struct sim_disk *disk = disk_of(dir);
	struct renaming *renaming = array_add(&disk->unsynced);

	assert(strlen(from) <= NAME_MAX && strlen(to) <= NAME_MAX);
	*renaming = (struct renaming){ .from.file = file, .to.file = file };
	memcpy(renaming->from.text, from, strlen(from));
	memcpy(renaming->to.text, to, strlen(to));
	apply_renaming(&disk->cached, renaming);
	call_hook(dir, CALL_RENAME);
}

int disk_open_dir(const char *path)
{
	return open_descriptor(mounted, DIRECTORY);
}

enum disk_kind disk_kind(int dir)
{
	return DISK_BLOCK;
}

int disk_lock(int dir)
{
	if (disk_of(dir)->locked)
		return -EBUSY;
	disk_of(dir)->locked = true;
	return 0;
}

void disk_unlock(int dir)
{
	disk_of(dir)->locked = false;
}

int disk_list(int dir, disk_visit_fn *visit, void *arg)
{
	const struct name *names = disk_of(dir)->cached.names;
	int rc = 0;

	for (int i = 0; i < NAMES_MAX && !rc; i++) {
		if (names[i].text[0])
			rc = visit(names[i].text, arg);
	}
	return rc;
}

int disk_open(int dir, const char *name)
{
	const struct name *found = find_name(&disk_of(dir)->cached, name);

	return found ? open_descriptor(disk_of(dir), found->file) : -ENOENT;
}

int disk_create(int dir, const char *name)
{
	struct sim_disk *disk = disk_of(dir);

	if (find_name(&disk->cached, name))
		return -EEXIST;
	sim_file_init(array_add(&disk->files));
	rename_file(dir, (int)disk->files.count - 1, "", name);
	return disk_open(dir, name);
}

/* Only catalogs that are shared, or have no path, ask for one. */
int disk_create_anonymous(void)
{
	return -EOPNOTSUPP;
}

int disk_reopen(int fd, bool writable)
{
	return -EOPNOTSUPP;
}

void disk_close(int fd)
{
	assert(disk_of(fd));
	descriptors[fd].disk = NULL;
}

int disk_rename(int dir, const char *from, const char *to)
{
	const struct name *found = find_name(&disk_of(dir)->cached, from);

	if (!found)
		return -ENOENT;
	rename_file(dir, found->file, from, to);
	return 0;
}

int disk_unlink(int dir, const char *name)
{
	return disk_rename(dir, name, "");
}

int disk_sync_dir(int dir)
{
	struct sim_disk *disk = disk_of(dir);

	call_hook(dir, CALL_SYNC_DIR);
	if (fails_now(disk)) {
		disk->counts.failed_syncs++;
		return -EIO;
	}
	disk->certain = disk->cached;
	disk->unsynced.count = 0;
	return 0;
}

int disk_stat(int fd, struct disk_stat *out)
{
	*out = (struct disk_stat){ .size = file_of(fd)->cache->size };
	return 0;
}

int disk_read(int fd, void *buf, size_t len, uint64_t offset)
{
	const struct sim_bytes *cache = file_of(fd)->cache;

	if (offset > cache->size || len > cache->size - offset)
		return -ENODATA;
	memcpy(buf, cache->data + offset, len);
	return 0;
}

int disk_write(int fd, const void *buf, size_t len, uint64_t offset)
{
	struct sim_disk *disk = disk_of(fd);
	struct descriptor *descriptor = &descriptors[fd];

	if (fails_now(disk)) {
		disk->counts.failed_writes++;
		sim_file_write(file_of(fd), buf, rng_below(&disk->rng, len + 1), offset);
		return -EIO;
	}
	sim_file_write(file_of(fd), buf, len, offset);
	if (offset >= descriptor->mapped_from && offset < descriptor->mapped_to)
		descriptor->wrote_back = true;
	call_hook(fd, CALL_WRITE);
	return 0;
}

int disk_sync(int fd)
{
	struct sim_disk *disk = disk_of(fd);

	call_hook(fd, CALL_SYNC);
	if (fails_now(disk)) {
		disk->counts.failed_syncs++;
		sim_file_fail_sync(file_of(fd), &disk->rng);
		return -EIO;
	}
	sim_file_sync(file_of(fd));
	disk->counts.write_backs += descriptors[fd].wrote_back;
	descriptors[fd].wrote_back = false;
	return 0;
}

void disk_forget(int fd)
{
	sim_file_forget(file_of(fd));
}

void disk_bypass(int fd)
{
}

int disk_allocate(int fd, uint64_t offset, uint64_t len)
{
	return offset + len > file_of(fd)->cache->size ? disk_truncate(fd, offset + len) : 0;
}

int disk_truncate(int fd, uint64_t size)
{
	sim_file_resize(file_of(fd), size);
	call_hook(fd, CALL_RESIZE);
	return 0;
}

/* A simulated file has no holes. */
int disk_next_data(int fd, uint64_t *start, uint64_t *end)
{
	*end = file_of(fd)->cache->size;
	return *start < *end ? 0 : -ENXIO;
}

/* A store through a shared mapping would go unseen, and the file medium makes none. */
int disk_map(int fd, void *addr, size_t len, uint64_t offset, enum disk_mapping how)
{
	const struct sim_bytes *cache = file_of(fd)->cache;
	struct descriptor *descriptor = &descriptors[fd];

	assert(how == DISK_MAP_PRIVATE && offset + len <= cache->size);
	if (mmap(addr, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, cache->fd,
		 (off_t)offset) == MAP_FAILED)
		return -errno;
	if (!descriptor->mapped_to)
		descriptor->mapped_from = offset;
	descriptor->mapped_to = MAX(descriptor->mapped_to, offset + len);
	return 0;
}

void disk_release(void *addr, size_t len)
{
	if (madvise(addr, len, MADV_DONTNEED))
		err(2, "cannot release memory");
}

uint64_t disk_random(void)
{
	return rng_next(&mounted->rng);
}
