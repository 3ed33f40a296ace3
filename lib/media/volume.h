/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume is a device as its region table sees it: two copies of that table, and then units. */
#ifndef MEDIA_VOLUME_H
#define MEDIA_VOLUME_H

#include "media/layout.h"
#include "media/poison.h"

struct volume {
	/* Its opener sets these. The power-loss simulator makes its slots and units small. */
	const char *path;
	struct media *media;
	const struct poison *poison;
	uint8_t *base;
	uint64_t size;
	uint64_t slot_bytes;
	uint64_t unit_bytes;

	struct table_header header;
	unsigned sound_copy; /* one that holds that header */
	bool copies_differ;
	bool *taken; /* for each unit */
};

static inline uint64_t volume_units(const struct volume *volume)
{
	return (volume->size - TABLE_COPIES * volume->slot_bytes) / volume->unit_bytes;
}

static inline uint64_t unit_offset(const struct volume *volume, uint64_t unit)
{
	return TABLE_COPIES * volume->slot_bytes + unit * volume->unit_bytes;
}

static inline uint64_t units_for(const struct volume *volume, uint64_t bytes)
{
	return bytes / volume->unit_bytes + (bytes % volume->unit_bytes != 0);
}

/*
 * Reads the table: its header, and its records into memory for free(). It writes nothing.
 * -ENODATA if there is none; -EUCLEAN; -EPROTONOSUPPORT.
 */
int volume_read(struct volume *volume, uint8_t **records, struct error *err);

/* Makes durable, in both copies, what volume_read() found. */
void volume_settle(struct volume *volume, const uint8_t *records);

/* Whether a table with @len bytes of records can be saved. */
int volume_check_save(const struct volume *volume, size_t len, struct error *err);

/* Replaces a settled table, atomically and durably. -EIO leaves the outcome unknown. */
int volume_save(struct volume *volume, const uint8_t *records, size_t len, struct error *err);

/* Gives it an empty table and a new identity. Without @force, -EEXIST if it holds anything. */
int volume_format(struct volume *volume, bool force, struct error *err);

/* Durably. False if some of the range is poisoned. */
bool volume_wipe(const struct volume *volume, uint64_t offset, uint64_t len);

/* Returns -EUCLEAN, saying that its region table has @fault. */
int volume_damage(const struct volume *volume, const char *fault, struct error *err);

#endif
