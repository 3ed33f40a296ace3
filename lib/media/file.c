// SPDX-License-Identifier: BSD-3-Clause
/*
 * The file medium. Its user works in memory, and each flush becomes a record for
 * the journal. A crash keeps the records up to some point, in order, which is all
 * that a fence promises: so a fence has nothing to do.
 */
#include <stdlib.h>

#include "media/kinds.h"
#include "media/mapping.h"
#include "media/writer.h"

/* What a failed pool commits to, so that its reads fail too. */
#define TICKET_NEVER UINT64_MAX

struct file {
	struct media media;
	struct writer writer;
	struct mapping map; /* of the copy if there is one; else private, of the image */
	struct image image;
	struct image copy; /* in memory that can be shared, and pinned */
};

static struct file *file_of(struct media *media)
{
	return container_of(media, struct file, media);
}

/* Sends a full chunk on its way, and starts another. */
static bool turn_chunk(struct file *file)
{
	struct writer *writer = &file->writer;
	struct error err;

	writer_push(writer);
	if (writer->failed)
		return false;
	if (!stream_turn(&writer->stream))
		return true;
	image_failure(&file->image, -ENOMEM, "buffer its writes", &err);
	writer_fail(writer, &err);
	return false;
}

static void file_record(struct media *media, uint64_t offset, const void *src, size_t len)
{
	struct file *file = file_of(media);
	struct stream *stream = &file->writer.stream;

	assert(offset >= MEDIA_LABEL_BYTES);
	for (size_t done = 0; done < len;) {
		if (unlikely(stream_full(stream)) && !turn_chunk(file))
			return;
		done += stream_record(stream, offset + done, (const uint8_t *)src + done,
				      len - done);
	}
}

static void file_flush(struct media *media, const void *addr, size_t len)
{
	uint64_t offset = (const uint8_t *)addr - media->base;
	uint64_t start = offset - offset % WORD_BYTES;

	if (len)
		file_record(media, start, media->base + start,
			    align_up(offset + len, WORD_BYTES) - start);
}

static void file_copy(struct media *media, void *addr, const void *src, size_t len)
{
	memcpy(addr, src, len);
	file_flush(media, addr, len);
}

static void file_fence(struct media *media)
{
}

static uint64_t file_commit(struct media *media)
{
	struct writer *writer = &file_of(media)->writer;

	writer_push(writer);
	return writer->failed ? TICKET_NEVER : stream_position(&writer->stream);
}

static int file_reached(struct media *media, uint64_t ticket, struct error *err)
{
	struct writer *writer = &file_of(media)->writer;
	bool failed = writer->failed; /* read first: once it is set, nothing more is durable */

	if (ticket <= writer->stream.durable)
		return 0;
	if (!failed)
		return -EAGAIN;
	*err = writer->failure;
	return -EIO;
}

static bool file_congested(struct media *media)
{
	struct writer *writer = &file_of(media)->writer;

	return stream_congested(&writer->stream) && !writer->failed;
}

static int grow_image(struct file *file, uint64_t size, struct error *err)
{
	struct writer *writer = &file->writer;
	int rc;

	pthread_mutex_lock(&writer->image_lock);
	if (writer->failed)
		rc = failure(err, -EIO, "%s", writer->failure.text);
	else if (file->copy.fd < 0)
		rc = mapping_grow(&file->map, &file->image, size, err);
	else
		rc = image_grow(&file->image, size, err);
	if (rc == -EIO)
		writer_fail(writer, err);
	pthread_mutex_unlock(&writer->image_lock);
	return rc;
}

static int grow_both(struct file *file, uint64_t size, struct error *err)
{
	uint64_t old_size = file->map.size;
	int rc = mapping_grow(&file->map, &file->copy, size, err);

	if (rc)
		return rc;
	rc = grow_image(file, size, err);
	if (rc) {
		image_shrink(&file->copy, old_size);
		file->map.size = old_size;
		return rc;
	}
	mapping_prefault(&file->map, old_size);
	return 0;
}

static int file_extend(struct media *media, uint64_t size, struct error *err)
{
	struct file *file = file_of(media);
	int rc;

	if (size <= media->size)
		return 0;
	rc = file->copy.fd < 0 ? grow_image(file, size, err) : grow_both(file, size, err);
	if (!rc)
		media->size = size;
	return rc;
}

static int file_share(struct media *media, bool writable, struct error *err)
{
	struct file *file = file_of(media);

	if (file->copy.fd < 0)
		return failure(err, -EOPNOTSUPP, "pool \"%s\" is mapped privately",
			       file->image.name);
	return image_share(&file->copy, writable, err);
}

static void file_journal(struct media *media, struct media_journal *out)
{
	struct writer *writer = &file_of(media)->writer;

	pthread_mutex_lock(&writer->lock);
	*out = (struct media_journal){
		.ring_bytes = writer->journal.ring_bytes,
		.used_bytes = writer->head - writer->tail,
		.written_bytes = writer->head,
		.syncs = writer->syncs,
		.checkpoints = writer->checkpoints,
	};
	pthread_mutex_unlock(&writer->lock);
}

static void file_free(struct file *file)
{
	mapping_close(&file->map);
	image_close(&file->copy);
	image_close(&file->image);
	free(file);
}

static void file_close(struct media *media)
{
	struct file *file = file_of(media);

	writer_close(&file->writer);
	file_free(file);
}

static const struct media_ops file_ops = {
	.flush = file_flush,
	.copy = file_copy,
	.record = file_record,
	.fence = file_fence,
	.commit = file_commit,
	.reached = file_reached,
	.congested = file_congested,
	.extend = file_extend,
	.share = file_share,
	.journal = file_journal,
	.close = file_close,
};

/* Reads all but the image's holes. */
static int read_image(const struct image *image, uint8_t *base)
{
	for (uint64_t end = 0; end < image->size;) {
		uint64_t start = end;
		int rc = disk_next_data(image->fd, &start, &end);

		if (rc == -ENXIO)
			break;
		if (!rc && start < image->size)
			rc = disk_read(image->fd, base + start, MIN(end, image->size) - start,
				       start);
		if (rc)
			return rc;
	}
	return 0;
}

static int map_copy(struct file *file, bool fresh, struct error *err)
{
	int rc = image_create_anonymous(&file->copy, file->image.name, file->image.size, err);

	if (!rc)
		rc = mapping_open(&file->map, &file->copy, DISK_MAP_SHARED, err);
	if (rc)
		return rc;
	if (fresh)
		mapping_prefault(&file->map, 0);
	rc = read_image(&file->image, file->map.base);
	return rc ? image_failure(&file->image, rc, "read its image", err) : 0;
}

int file_open(struct image *image, const struct catalog_opts *opts, bool fresh, struct media **out,
	      struct error *err)
{
	struct file *file = calloc(1, sizeof(*file));
	bool private = opts->embedded && !opts->shared;
	int rc;

	if (!file) {
		image_close(image);
		return failure(err, -ENOMEM, "out of memory");
	}
	file->image = *image;
	file->copy.fd = -1;
	rc = private ? mapping_open(&file->map, image, DISK_MAP_PRIVATE, err)
		     : map_copy(file, fresh, err);
	if (!rc)
		rc = writer_open(&file->writer, &file->image, opts, private ? file->map.base : NULL,
				 err);
	if (rc) {
		file_free(file);
		return rc;
	}
	file->media.ops = &file_ops;
	file->media.base = file->map.base;
	file->media.size = file->map.size;
	*out = &file->media;
	return 0;
}
