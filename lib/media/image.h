/* SPDX-License-Identifier: BSD-3-Clause */
/* An image is the file that holds a pool's bytes, each at its own offset, behind a label. */
#ifndef MEDIA_IMAGE_H
#define MEDIA_IMAGE_H

#include "media/disk.h"
#include "media/layout.h"
#include "media/names.h"

#define CURE_DAMAGE \
	"restore the pool's files from a backup, or copy out what is left with pmkvadm salvage"

/* Where images are kept. */
struct place {
	const char *path; /* NULL for anonymous memory */
	int dir;
	bool in_memory;
};

struct image {
	const struct place *place;
	char name[PMKV_NAME_MAX + 1];
	struct names names;
	int fd;
	bool borrowed; /* the descriptor outlives this structure */
	uint64_t size;
	uint64_t identity;
	struct state state;
	unsigned state_copy; /* one that holds that state */
	bool states_differ;
};

/* Fills in an image that has no file yet. */
void image_init(struct image *image, const struct place *place, const char *name);
void image_close(struct image *image);

/* Makes a nameless image in memory, with no label. */
int image_create_anonymous(struct image *image, const char *name, uint64_t size, struct error *err);

/* -ENOMEM unless the pool can take @more bytes of memory. */
int image_check_ram(const struct image *image, uint64_t more, struct error *err);

/* Reserves space up to @size, durably, or gives back all that it took. */
int image_grow(struct image *image, uint64_t size, struct error *err);
void image_shrink(struct image *image, uint64_t size);

/* Reserves the space that a copy of the image or of its journal left as holes. */
int image_fill_holes(const struct image *image, int fd, struct error *err);

/* For media_ops.share. */
int image_share(const struct image *image, bool writable, struct error *err);

/* Syncs the image or its journal. Any failure is -EIO. */
int image_sync(const struct image *image, int fd, struct error *err);
int image_sync_dir(const struct image *image, struct error *err);

/* Describes the failure @rc to do @what for this pool, and returns the code to report. */
int image_failure(const struct image *image, int rc, const char *what, struct error *err);

/* Returns -EUCLEAN, saying that @file has @fault. */
int image_damage(const struct image *image, const char *file, const char *fault, struct error *err);

/* label.c */

/* Labels a new image, durably. */
int label_write(struct image *image, uint64_t ring_bytes, struct error *err);

/* Checks an open image, and reads its size and state. It writes nothing. */
int label_read(struct image *image, struct error *err);

/* The last step of that, which needs only image->identity. */
int label_read_state(struct image *image, struct error *err);

/* Makes image->state durable. The image has been synced since it was opened. */
int label_save_state(struct image *image, struct error *err);

#endif
