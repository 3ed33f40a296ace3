// SPDX-License-Identifier: BSD-3-Clause
#include "media/volume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "media/disk.h"

#define ZEROS_BYTES (64 * KIB)

static uint8_t zeros[ZEROS_BYTES]; /* not const, which would put it in the binary */

static uint8_t *slot_of(const struct volume *volume, unsigned copy)
{
	return volume->base + copy * volume->slot_bytes;
}

static bool is_zero(const void *bytes, uint64_t len)
{
	for (uint64_t at = 0; at < len; at += sizeof(zeros)) {
		if (memcmp((const uint8_t *)bytes + at, zeros, MIN(sizeof(zeros), len - at)) != 0)
			return false;
	}
	return true;
}

static bool table_is_poisoned(const struct volume *volume)
{
	return poison_touches(volume->poison, volume->base, unit_offset(volume, 0));
}

static uint64_t table_checksum(const struct table_header *header, const uint8_t *records)
{
	return checksum_of(header, hash64(records, header->len, 0));
}

int volume_damage(const struct volume *volume, const char *fault, struct error *err)
{
	return failure(
		err, -EUCLEAN,
		"the region table of %s %s; restore the device from a backup, or give up its pools with: pmkvadm format --force %s",
		volume->path, fault, volume->path);
}

static int holds_other_data(const struct volume *volume, int rc, struct error *err)
{
	return failure(
		err, rc,
		"%s holds data that is not pmkv's; if it is not needed, run: pmkvadm format --force %s",
		volume->path, volume->path);
}

static int explain_no_table(const struct volume *volume, const struct table_header *headers,
			    struct error *err)
{
	if (table_is_poisoned(volume))
		return volume_damage(volume, "cannot be read, because of bad blocks", err);
	for (unsigned copy = 0; copy < TABLE_COPIES; copy++) {
		if (headers[copy].magic == TABLE_MAGIC)
			return volume_damage(volume, "has lost both its copies", err);
	}
	return failure(err, -ENODATA,
		       "%s is not formatted for pmkv; prepare it with: pmkvadm format %s",
		       volume->path, volume->path);
}

static int check_header(const struct volume *volume, const struct table_header *other,
			struct error *err)
{
	const struct table_header *header = &volume->header;

	/* A torn or damaged copy keeps one of these. Something else has taken the device. */
	if (other->magic != TABLE_MAGIC && other->identity != header->identity &&
	    !is_zero(other, sizeof(*other)))
		return holds_other_data(volume, -ENODATA, err);
	if (header->version > TABLE_VERSION || header->required & ~TABLE_REQUIRED_KNOWN ||
	    header->unit_bytes != volume->unit_bytes)
		return failure(err, -EPROTONOSUPPORT,
			       "%s has format version %u with features %#" PRIx64
			       ", which this pmkv cannot read: use a newer pmkv",
			       volume->path, header->version, header->required);
	return header->identity ? 0 : volume_damage(volume, "has no identity", err);
}

int volume_read(struct volume *volume, uint8_t **records, struct error *err)
{
	struct table_header headers[TABLE_COPIES];
	uint8_t *best = NULL;
	int rc;

	volume->copies_differ = false;
	for (unsigned copy = 0; copy < TABLE_COPIES; copy++) {
		struct table_header *header =
			memcpy(&headers[copy], slot_of(volume, copy), sizeof(*header));
		uint8_t *found = NULL;

		if (header->magic == TABLE_MAGIC &&
		    header->len <= volume->slot_bytes - sizeof(*header)) {
			found = malloc(header->len + 1);
			if (!found) {
				free(best);
				return failure(err, -ENOMEM, "out of memory");
			}
			memcpy(found, slot_of(volume, copy) + sizeof(*header), header->len);
		}
		if (!found || header->checksum != table_checksum(header, found) ||
		    (best && header->generation < volume->header.generation)) {
			volume->copies_differ = true;
			free(found);
			continue;
		}
		free(best);
		best = found;
		volume->header = *header;
		volume->sound_copy = copy;
	}
	if (!best)
		return explain_no_table(volume, headers, err);
	volume->copies_differ |= memcmp(&headers[0], &headers[1], sizeof(headers[0])) != 0;
	rc = check_header(volume, &headers[!volume->sound_copy], err);
	if (rc)
		free(best);
	else
		*records = best;
	return rc;
}

static void write_copy(const struct volume *volume, unsigned copy, const uint8_t *records)
{
	const struct table_header *header = &volume->header;
	uint8_t *slot = slot_of(volume, copy);

	media_copy(volume->media, slot, header, sizeof(*header));
	media_copy(volume->media, slot + sizeof(*header), records, header->len);
	media_fence(volume->media);
}

void volume_settle(struct volume *volume, const uint8_t *records)
{
	/* A process that died may have left either copy in the cache alone. */
	for (unsigned copy = 0; copy < TABLE_COPIES; copy++)
		media_adopt(volume->media, slot_of(volume, copy),
			    sizeof(volume->header) + volume->header.len);
	media_fence(volume->media);
	if (volume->copies_differ)
		write_copy(volume, !volume->sound_copy, records);
	volume->copies_differ = false;
}

int volume_check_save(const struct volume *volume, size_t len, struct error *err)
{
	if (len > volume->slot_bytes - sizeof(volume->header))
		return failure(err, -ENOSPC, "the region table of %s is full: delete some pools",
			       volume->path);
	if (table_is_poisoned(volume))
		return failure(
			err, -EIO,
			"the region table of %s lies in poisoned memory, so its pools cannot be created, grown or deleted; run ndctl clear-errors, then open it again",
			volume->path);
	return 0;
}

int volume_save(struct volume *volume, const uint8_t *records, size_t len, struct error *err)
{
	volume->header.generation++;
	volume->header.len = (uint32_t)len;
	volume->header.checksum = table_checksum(&volume->header, records);
	/* Both, so that later damage to one does not bring back an older table. */
	for (unsigned copy = 0; copy < TABLE_COPIES; copy++)
		write_copy(volume, copy, records);
	return volume_check_save(volume, len, err);
}

int volume_format(struct volume *volume, bool force, struct error *err)
{
	uint8_t *records = NULL;
	int rc = volume_read(volume, &records, err);

	if (rc == -ENOMEM)
		return rc;
	if (!force && !rc && volume->header.len)
		rc = failure(
			err, -EEXIST,
			"%s holds pmkv pools; if they are not needed, run: pmkvadm format --force %s",
			volume->path, volume->path);
	else if (!force && rc == -ENODATA)
		rc = is_zero(volume->base, volume->size) ? 0
							 : holds_other_data(volume, -EEXIST, err);
	else if (!force && rc)
		rc = -EEXIST;
	else
		rc = 0;
	rc = rc ?: volume_check_save(volume, 0, err);
	if (!rc && records)
		volume_settle(volume, records);
	free(records);
	if (rc)
		return rc;
	volume->header = (struct table_header){
		.magic = TABLE_MAGIC,
		.version = TABLE_VERSION,
		.identity = disk_random() ?: 1,
		.generation = volume->header.generation,
		.unit_bytes = volume->unit_bytes,
	};
	return volume_save(volume, zeros, 0, err);
}

bool volume_wipe(const struct volume *volume, uint64_t offset, uint64_t len)
{
	uint8_t *start = volume->base + offset;

	for (uint64_t at = 0; at < len; at += sizeof(zeros))
		media_copy(volume->media, start + at, zeros, MIN(sizeof(zeros), len - at));
	media_fence(volume->media);
	return !poison_touches(volume->poison, start, len);
}
