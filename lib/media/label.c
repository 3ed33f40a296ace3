// SPDX-License-Identifier: BSD-3-Clause
/* The start of an image: the label, which never changes, and two copies of the journal's state. */
#include <inttypes.h>
#include <string.h>

#include "media/image.h"

static int write_state(struct image *image, unsigned copy, struct error *err)
{
	int rc;

	image->state.checksum = checksum_of(&image->state, image->identity);
	rc = disk_write(image->fd, &image->state, sizeof(image->state), STATE_OFFSET(copy));
	return rc ? image_failure(image, rc, "write its label", err) : 0;
}

int label_write(struct image *image, uint64_t ring_bytes, struct error *err)
{
	struct label label = {
		.magic = LABEL_MAGIC,
		.version = LABEL_VERSION,
		.identity = disk_random(),
		.created_bytes = image->size,
	};
	int rc;

	memcpy(label.name, image->name, strlen(image->name));
	label.checksum = checksum_of(&label, 0);
	image->identity = label.identity;
	image->state = (struct state){ .ring_bytes = ring_bytes };

	rc = disk_write(image->fd, &label, sizeof(label), 0);
	if (rc)
		return image_failure(image, rc, "write its label", err);
	for (unsigned copy = 0; copy < STATE_COPIES && !rc; copy++)
		rc = write_state(image, copy, err);
	return rc ? rc : image_sync(image, image->fd, err);
}

int label_save_state(struct image *image, struct error *err)
{
	int rc = 0;

	image->state.generation++;
	/* One at a time, and the copy known to be sound last, so that a crash leaves one whole. */
	for (unsigned i = 1; i <= STATE_COPIES && !rc; i++) {
		rc = write_state(image, (image->state_copy + i) % STATE_COPIES, err);
		if (!rc)
			rc = image_sync(image, image->fd, err);
	}
	image->states_differ = rc != 0;
	return rc;
}

static int damaged(const struct image *image, const char *fault, struct error *err)
{
	return image_damage(image, image->names.image, fault, err);
}

static int check_label(const struct image *image, const struct label *label, struct error *err)
{
	if (label->magic != LABEL_MAGIC)
		return damaged(image, "is not a pmkv pool, or its start was overwritten", err);
	if (label->checksum != checksum_of(label, 0) || !label->version)
		return damaged(image, "has a label that fails its checksum", err);
	if (label->version > LABEL_VERSION)
		return failure(
			err, -EPROTONOSUPPORT,
			"pool \"%s\" has format version %u, and this pmkv reads up to %u: use a newer pmkv",
			image->name, label->version, LABEL_VERSION);
	if (label->required & ~LABEL_REQUIRED_KNOWN)
		return failure(err, -EPROTONOSUPPORT,
			       "pool \"%s\" needs features (0x%" PRIx64
			       ") that this pmkv lacks: use a newer pmkv",
			       image->name, label->required & ~LABEL_REQUIRED_KNOWN);
	if (strncmp(label->name, image->name, sizeof(label->name)) != 0)
		return damaged(image, "holds a pool of another name", err);
	if (image->size < label->created_bytes)
		return damaged(image, "is truncated", err);
	return 0;
}

static bool state_is_sound(const struct image *image, const struct state *state)
{
	return state->checksum == checksum_of(state, image->identity) &&
	       state->ring_bytes >= RING_MIN_BYTES && state->ring_bytes <= RING_MAX_BYTES &&
	       state->ring_bytes % DISK_BLOCK_BYTES == 0 && state->tail % DISK_BLOCK_BYTES == 0;
}

int label_read_state(struct image *image, struct error *err)
{
	struct state copies[STATE_COPIES];
	bool found = false;

	for (unsigned copy = 0; copy < STATE_COPIES; copy++) {
		struct state *state = &copies[copy];
		int rc = disk_read(image->fd, state, sizeof(*state), STATE_OFFSET(copy));

		if (rc)
			return image_failure(image, rc, "read its label", err);
		if (!state_is_sound(image, state) ||
		    (found && state->generation < image->state.generation))
			continue;
		image->state = *state;
		image->state_copy = copy;
		found = true;
	}
	image->states_differ = memcmp(&copies[0], &copies[1], sizeof(copies[0])) != 0;
	return found ? 0 : damaged(image, "has lost both copies of its journal's state", err);
}

int label_read(struct image *image, struct error *err)
{
	struct disk_stat st;
	struct label label;
	int rc = disk_stat(image->fd, &st);

	if (!rc)
		rc = disk_read(image->fd, &label, sizeof(label), 0);
	if (rc == -ENODATA)
		return damaged(image, "is truncated, or is not a pmkv pool", err);
	if (rc)
		return image_failure(image, rc, "read its label", err);

	/* A crash during growth can leave any length. */
	image->size = MIN(st.size - st.size % MIB, PMKV_POOL_MAX);
	image->identity = label.identity;
	rc = check_label(image, &label, err);
	if (rc)
		return rc;
	return image->size ? label_read_state(image, err) : damaged(image, "is truncated", err);
}
