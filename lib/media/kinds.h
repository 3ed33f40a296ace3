/* SPDX-License-Identifier: BSD-3-Clause */
/* The kinds of catalog, and the kinds of medium that they open. */
#ifndef MEDIA_KINDS_H
#define MEDIA_KINDS_H

#include "media/catalog.h"
#include "media/image.h"

struct listing {
	struct catalog_entry *entries;
	size_t count;
	size_t room;
};

struct catalog_ops {
	int (*create)(struct catalog *catalog, const char *name, uint64_t size,
		      catalog_format_fn *format, void *arg, struct media **out, struct error *err);
	int (*load)(struct catalog *catalog, const char *name, struct media **out,
		    struct error *err);
	int (*remove)(struct catalog *catalog, const char *name, struct error *err);
	int (*list)(struct catalog *catalog, struct listing *listing);
	void (*close)(struct catalog *catalog);
};

struct catalog {
	const struct catalog_ops *ops;
	struct catalog_info info;
	void (*log)(void *arg, int level, const char *text);
	void *log_arg;
};

__attribute__((format(printf, 3, 4))) void catalog_log(const struct catalog *catalog, int level,
						       const char *format, ...);

void catalog_init(struct catalog *catalog, const struct catalog_ops *ops,
		  const struct catalog_opts *opts);
int listing_add(struct listing *listing, const char *name, uint64_t size);
int catalog_exists(const char *name, struct error *err);
int catalog_missing(const char *name, struct error *err);

int anonymous_open(const struct catalog_opts *opts, struct catalog **out, struct error *err);
int devdax_open(const struct catalog_opts *opts, struct catalog **out, struct error *err);
/* -ENODEV if the path is for devdax_open(). */
int directory_open(const struct catalog_opts *opts, struct catalog **out, struct error *err);

/* Each takes over a recovered image, even if it fails. A @fresh one is prefaulted. */
int mapped_open(struct image *image, const struct catalog *catalog, bool fresh, struct media **out,
		struct error *err);
int file_open(struct image *image, const struct catalog_opts *opts, bool fresh, struct media **out,
	      struct error *err);

#endif
