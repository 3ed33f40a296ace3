// SPDX-License-Identifier: BSD-3-Clause
/* A catalog in a directory. A pool exists from the rename of its image until the rename back. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "media/journal.h"
#include "media/kinds.h"
#include "media/wipe.h"

struct directory {
	struct catalog catalog;
	struct catalog_opts opts;
	struct place place;
	char path[];
};

static struct directory *directory_of(struct catalog *catalog)
{
	return container_of(catalog, struct directory, catalog);
}

static int open_image(struct image *image, struct error *err)
{
	image->fd = disk_open(image->place->dir, image->names.image);
	if (image->fd == -ENOENT)
		return catalog_missing(image->name, err);
	if (image->fd == -ENODEV)
		return image_damage(image, image->names.image, "is not a regular file", err);
	return image->fd < 0 ? image_failure(image, image->fd, "open its image", err) : 0;
}

static int load(struct directory *home, const char *name, bool fresh, struct media **out,
		struct error *err)
{
	struct image image;
	int rc;

	image_init(&image, &home->place, name);
	rc = open_image(&image, err);
	if (!rc)
		rc = label_read(&image, err);
	if (!rc)
		rc = journal_recover(&image, err);
	if (rc) {
		image_close(&image);
		return rc;
	}
	if (home->catalog.info.medium == PMKV_MEDIUM_FILE)
		return file_open(&image, &home->opts, fresh, out, err);
	return mapped_open(&image, &home->catalog, fresh, out, err);
}

static int directory_load(struct catalog *catalog, const char *name, struct media **out,
			  struct error *err)
{
	return load(directory_of(catalog), name, false, out, err);
}

static int directory_remove(struct catalog *catalog, const char *name, struct error *err)
{
	struct directory *home = directory_of(catalog);
	struct image image;
	int rc;

	image_init(&image, &home->place, name);
	rc = disk_rename(home->place.dir, image.names.image, image.names.partial);
	if (rc == -ENOENT)
		return catalog_missing(name, err);
	if (!rc)
		rc = wipe_partial(home->place.dir, &image.names);
	return rc ? image_failure(&image, rc, "wipe and remove its files", err) : 0;
}

/* Checks that no such pool exists, and clears away what an earlier one may have left. */
static int claim_name(struct image *image, struct error *err)
{
	int rc = open_image(image, err);

	image_close(image);
	if (!rc || rc == -EUCLEAN)
		return catalog_exists(image->name, err);
	if (rc != -ENOENT)
		return rc;
	rc = wipe_partial(image->place->dir, &image->names);
	return rc ? image_failure(image, rc, "remove an earlier pool's files", err) : 0;
}

/* Makes a labelled, partial image, and a medium on it whose commits wait for the disk. */
static int open_partial(struct directory *home, struct image *image, uint64_t size,
			struct media **out, struct error *err)
{
	static const struct catalog_opts inline_opts = { .embedded = true };
	int rc;

	image->fd = disk_create(home->place.dir, image->names.partial);
	if (image->fd < 0)
		return image_failure(image, image->fd, "create its image", err);
	/* The image comes first, so that no crash leaves a journal that nothing leads to. */
	rc = image_sync_dir(image, err);
	if (!rc)
		rc = image_grow(image, size, err);
	if (!rc)
		rc = label_write(image, journal_ring_bytes(size, home->opts.journal_bytes), err);
	if (rc) {
		image_close(image);
		return rc;
	}
	if (home->catalog.info.medium == PMKV_MEDIUM_FILE)
		return file_open(image, &inline_opts, false, out, err);
	return mapped_open(image, &home->catalog, true, out, err);
}

static int build(struct directory *home, struct image *image, uint64_t size,
		 catalog_format_fn *format, void *arg, struct error *err)
{
	struct media *media = NULL;
	int rc = open_partial(home, image, size, &media, err);

	if (!media)
		return rc;
	rc = format(media, arg, err);
	if (!rc)
		rc = media->ops->reached(media, media->ops->commit(media), err);
	media->ops->close(media);
	if (rc)
		return rc;
	rc = disk_rename(home->place.dir, image->names.partial, image->names.image);
	return rc ? image_failure(image, rc, "rename its image", err) : 0;
}

static int directory_create(struct catalog *catalog, const char *name, uint64_t size,
			    catalog_format_fn *format, void *arg, struct media **out,
			    struct error *err)
{
	struct directory *home = directory_of(catalog);
	struct image image;
	struct error ignored;
	int rc;

	image_init(&image, &home->place, name);
	rc = claim_name(&image, err);
	/* A served pool is held in memory too: learn that it cannot be before filling the disk. */
	if (!rc && !home->opts.embedded && catalog->info.medium == PMKV_MEDIUM_FILE)
		rc = image_check_ram(&image, size, err);
	if (rc)
		return rc;
	rc = build(home, &image, size, format, arg, err);
	if (rc) {
		wipe_partial(home->place.dir, &image.names);
		return rc;
	}
	rc = load(home, name, true, out, err); /* which makes the rename durable */
	if (rc)
		directory_remove(catalog, name, &ignored);
	return rc;
}

static bool is_file_of(const char *pool, const char *file)
{
	struct names names;

	names_of_pool(&names, pool);
	return !strcmp(names.image, file);
}

struct list_walk {
	int dir;
	struct listing *listing;
};

/* The hash in a file's name vouches for the pool's name, so a damaged pool is listed too. */
static int list_file(const char *file, void *arg)
{
	struct list_walk *walk = arg;
	struct disk_stat st = { 0 };
	struct label label = { 0 };
	struct names names;
	int fd;

	if (!names_of_file(&names, file, SUFFIX_IMAGE))
		return 0;
	fd = disk_open(walk->dir, file);
	if (fd == -ENOENT)
		return 0; /* deleted meanwhile */
	if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM)
		return fd;
	if (fd >= 0) {
		disk_stat(fd, &st);
		disk_read(fd, &label, sizeof(label), 0);
		disk_close(fd);
	}
	label.name[PMKV_NAME_MAX] = '\0';
	st.size -= st.size % MIB;
	if (is_file_of(label.name, file))
		return listing_add(walk->listing, label.name, st.size);
	return is_file_of(names.stem, file) ? listing_add(walk->listing, names.stem, st.size) : 0;
}

static int directory_list(struct catalog *catalog, struct listing *listing)
{
	struct list_walk walk = { directory_of(catalog)->place.dir, listing };

	return disk_list(walk.dir, list_file, &walk);
}

static void directory_close(struct catalog *catalog)
{
	struct directory *home = directory_of(catalog);

	/* Closing alone would leave it locked while a forked child has the descriptor. */
	disk_unlock(home->place.dir);
	disk_close(home->place.dir);
	free(home);
}

static const struct catalog_ops directory_ops = {
	.create = directory_create,
	.load = directory_load,
	.remove = directory_remove,
	.list = directory_list,
	.close = directory_close,
};

static int note_partial(const char *file, void *listing)
{
	struct names names;

	return names_of_file(&names, file, SUFFIX_PARTIAL) ? listing_add(listing, file, 0) : 0;
}

/* What cannot be wiped now stays for the next opener: it must not keep the other pools shut. */
static void finish_partials(int dir)
{
	struct listing partials = { 0 };
	struct names names;

	disk_list(dir, note_partial, &partials);
	for (size_t i = 0; i < partials.count; i++) {
		if (names_of_file(&names, partials.entries[i].name, SUFFIX_PARTIAL))
			wipe_partial(dir, &names);
	}
	free(partials.entries);
}

static struct catalog_info choose_medium(enum disk_kind kind)
{
	const char *forced = getenv("PMEM2_FORCE_GRANULARITY");

	if (kind == DISK_DAX)
		return (struct catalog_info){ PMKV_MEDIUM_PMEM, PMKV_DURABILITY_POWER, true };
	if (kind == DISK_BLOCK)
		return (struct catalog_info){ PMKV_MEDIUM_FILE, PMKV_DURABILITY_POWER, false };
	return (struct catalog_info){
		.medium = PMKV_MEDIUM_MEMORY,
		.durability = PMKV_DURABILITY_PROCESS,
		.flushes = forced &&
			   (!strcasecmp(forced, "CACHE_LINE") || !strcasecmp(forced, "CACHELINE")),
	};
}

static int refuse(const char *path, int rc, struct error *err)
{
	if (rc == -EBUSY)
		return failure(
			err, rc,
			"the store in %s is in use: stop the program that has it open, or connect to the pmkvd that serves it",
			path);
	errno = -rc;
	return failure(
		err, rc,
		"cannot open the store in %s: %m; name a directory that this user can write to",
		path);
}

int directory_open(const struct catalog_opts *opts, struct catalog **out, struct error *err)
{
	size_t path_bytes = strlen(opts->path) + 1;
	int dir = disk_open_dir(opts->path);
	struct directory *home;
	int rc;

	if (dir < 0)
		return refuse(opts->path, dir, err);
	home = calloc(1, sizeof(*home) + path_bytes);
	rc = home ? disk_lock(dir) : -ENOMEM;
	if (rc) {
		free(home);
		disk_close(dir);
		return refuse(opts->path, rc, err);
	}
	catalog_init(&home->catalog, &directory_ops, opts);
	home->catalog.info = choose_medium(disk_kind(dir));
	home->opts = *opts;
	home->opts.path = memcpy(home->path, opts->path, path_bytes);
	home->place.path = home->path;
	home->place.dir = dir;
	home->place.in_memory = home->catalog.info.medium == PMKV_MEDIUM_MEMORY;
	finish_partials(dir);
	*out = &home->catalog;
	return 0;
}
