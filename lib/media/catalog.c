// SPDX-License-Identifier: BSD-3-Clause
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "media/kinds.h"

#define LISTING_FIRST_ROOM 16U

int catalog_open(const struct catalog_opts *opts, struct catalog **out, struct error *err)
{
	int rc;

	if (!opts->path)
		return anonymous_open(opts, out, err);
	rc = opts->more_paths && *opts->more_paths ? -ENODEV : directory_open(opts, out, err);
	return rc == -ENODEV ? devdax_open(opts, out, err) : rc;
}

void catalog_init(struct catalog *catalog, const struct catalog_ops *ops,
		  const struct catalog_opts *opts)
{
	catalog->ops = ops;
	catalog->log = opts->log;
	catalog->log_arg = opts->log_arg;
}

void catalog_log(const struct catalog *catalog, int level, const char *format, ...)
{
	char text[ERROR_TEXT_MAX];
	va_list args;

	if (!catalog->log)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	catalog->log(catalog->log_arg, level, text);
}

void catalog_close(struct catalog *catalog)
{
	catalog->ops->close(catalog);
}

struct catalog_info catalog_info(const struct catalog *catalog)
{
	return catalog->info;
}

int catalog_create(struct catalog *catalog, const char *name, uint64_t size,
		   catalog_format_fn *format, void *arg, struct media **out, struct error *err)
{
	assert(size && size % MIB == 0 && size <= PMKV_POOL_MAX);
	return catalog->ops->create(catalog, name, size, format, arg, out, err);
}

int catalog_load(struct catalog *catalog, const char *name, struct media **out, struct error *err)
{
	return catalog->ops->load(catalog, name, out, err);
}

int catalog_delete(struct catalog *catalog, const char *name, struct error *err)
{
	return catalog->ops->remove(catalog, name, err);
}

int catalog_exists(const char *name, struct error *err)
{
	return failure(err, -EEXIST, "pool \"%s\" exists already: open it, or choose another name",
		       name);
}

int catalog_missing(const char *name, struct error *err)
{
	return failure(err, -ENOENT, "there is no pool \"%s\": check the name, or create it", name);
}

int listing_add(struct listing *listing, const char *name, uint64_t size)
{
	struct catalog_entry *entry;

	if (listing->count == listing->room) {
		size_t room = MAX(LISTING_FIRST_ROOM, 2 * listing->room);

		entry = reallocarray(listing->entries, room, sizeof(*entry));
		if (!entry)
			return -ENOMEM;
		listing->entries = entry;
		listing->room = room;
	}
	entry = &listing->entries[listing->count++];
	*entry = (struct catalog_entry){ .size = size };
	memcpy(entry->name, name, strnlen(name, PMKV_NAME_MAX));
	return 0;
}

static int by_name(const void *a, const void *b)
{
	const struct catalog_entry *left = a;
	const struct catalog_entry *right = b;

	return strcmp(left->name, right->name);
}

int catalog_list(struct catalog *catalog, struct catalog_entry **entries, size_t *count,
		 struct error *err)
{
	struct listing listing = { 0 };
	int rc = catalog->ops->list(catalog, &listing);

	if (rc) {
		free(listing.entries);
		errno = -rc;
		return failure(err, rc, "cannot list the pools: %m");
	}
	if (listing.count)
		qsort(listing.entries, listing.count, sizeof(*listing.entries), by_name);
	*entries = listing.entries;
	*count = listing.count;
	return 0;
}
