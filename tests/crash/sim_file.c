// SPDX-License-Identifier: BSD-3-Clause
#include "sim_file.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TEAR_ODDS 3U /* in one image of this many, sectors that arrive may be torn */

/* Kept for reuse: faulting in fresh pages would cost more than all the rest. */
static struct sim_bytes *spares;

static struct sim_bytes *bytes_get(void)
{
	struct sim_bytes *bytes = spares;

	if (bytes) {
		spares = bytes->next_spare;
		bytes->size = 0;
		return bytes;
	}
	bytes = must(calloc(1, sizeof(*bytes)));
	bytes->fd = memfd_create("simulated file", MFD_CLOEXEC);
	if (bytes->fd < 0 || ftruncate(bytes->fd, FILE_MAX_BYTES))
		err(2, "cannot make a file in memory");
	bytes->data = mmap(NULL, FILE_MAX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, bytes->fd, 0);
	if (bytes->data == MAP_FAILED)
		err(2, "cannot map a file in memory");
	return bytes;
}

static void bytes_put(struct sim_bytes *bytes)
{
	bytes->next_spare = spares;
	spares = bytes;
}

static struct sim_bytes *bytes_copy(const struct sim_bytes *from)
{
	struct sim_bytes *bytes = bytes_get();

	bytes->size = from->size;
	memcpy(bytes->data, from->data, align_up(from->size, PAGE_BYTES));
	return bytes;
}

/* The rest of the last page is zero. */
static void bytes_resize(struct sim_bytes *bytes, uint64_t size)
{
	uint64_t kept = MIN(size, bytes->size);

	assert(size <= FILE_MAX_BYTES);
	memset(bytes->data + kept, 0, align_up(size, PAGE_BYTES) - kept);
	bytes->size = size;
}

static const struct sim_bytes *certain_bytes(const struct sim_file *file)
{
	return file->certain ? file->certain : file->cache;
}

static void add_change(struct sim_file *file, uint64_t offset, const uint8_t *page)
{
	struct sim_change *change = array_add(&file->unsynced);

	change->offset = offset;
	change->page = page ? memcpy(must(malloc(PAGE_BYTES)), page, PAGE_BYTES) : NULL;
}

static void drop_changes(struct sim_file *file)
{
	while (file->unsynced.count)
		free(file->unsynced.at[--file->unsynced.count].page);
}

void sim_file_init(struct sim_file *file)
{
	*file = (struct sim_file){ .cache = bytes_get() };
}

void sim_file_free(struct sim_file *file)
{
	drop_changes(file);
	free(file->unsynced.at);
	if (file->certain)
		bytes_put(file->certain);
	bytes_put(file->cache);
}

static void begin_change(struct sim_file *file)
{
	if (!file->certain)
		file->certain = bytes_copy(file->cache);
}

void sim_file_resize(struct sim_file *file, uint64_t size)
{
	begin_change(file);
	bytes_resize(file->cache, size);
	add_change(file, size, NULL);
}

void sim_file_write(struct sim_file *file, const void *buf, size_t len, uint64_t offset)
{
	if (!len)
		return;
	begin_change(file);
	if (offset + len > file->cache->size)
		sim_file_resize(file, offset + len);
	memcpy(file->cache->data + offset, buf, len);
	for (uint64_t at = offset - offset % PAGE_BYTES; at < offset + len; at += PAGE_BYTES)
		add_change(file, at, file->cache->data + at);
}

/* Replays every change onto @bytes. */
static void land_all(const struct sim_file *file, struct sim_bytes *bytes)
{
	for (size_t i = 0; i < file->unsynced.count; i++) {
		const struct sim_change *change = &file->unsynced.at[i];

		if (change->page)
			memcpy(bytes->data + change->offset, change->page, PAGE_BYTES);
		else
			bytes_resize(bytes, change->offset);
	}
}

/* Each byte of a torn sector is the old one or the new. */
static void land_sector(uint8_t *to, const uint8_t *from, bool torn, struct rng *rng)
{
	uint64_t mask;

	if (!torn) {
		memcpy(to, from, SECTOR_BYTES);
		return;
	}
	mask = rng_next(rng);
	for (size_t at = 0; at < SECTOR_BYTES; at++) {
		if (mask >> at % 64 & 1)
			to[at] = from[at];
	}
}

/* Replays some of the changes: each sector ends as any one write left it, or torn. */
static const char *land_some(const struct sim_file *file, struct sim_bytes *bytes, struct rng *rng)
{
	const struct sim_change *changes = file->unsynced.at;
	uint64_t unit = changes[rng_below(rng, file->unsynced.count)].offset / SECTOR_BYTES;
	struct loss loss = loss_choose(rng, unit + rng_below(rng, GROUP_UNITS));
	bool tearing = rng_one_in(rng, TEAR_ODDS);

	for (size_t i = 0; i < file->unsynced.count; i++) {
		uint64_t offset = changes[i].offset;

		if (!changes[i].page) {
			if (rng_one_in(rng, 2))
				bytes_resize(bytes, offset);
			continue;
		}
		for (uint64_t at = 0; at < PAGE_BYTES && offset + at < bytes->size;
		     at += SECTOR_BYTES) {
			if (loss_arrives(&loss, (offset + at) / SECTOR_BYTES))
				land_sector(bytes->data + offset + at, changes[i].page + at,
					    tearing && !rng_one_in(rng, 4), rng);
		}
	}
	return loss_name(&loss);
}

void sim_file_sync(struct sim_file *file)
{
	land_all(file, file->certain);
	drop_changes(file);
}

void sim_file_fail_sync(struct sim_file *file, struct rng *rng)
{
	if (!file->unsynced.count)
		return;
	land_some(file, file->certain, rng);
	drop_changes(file);
	/* A size is not a page: the next sync still carries it. */
	if (file->certain->size != file->cache->size)
		add_change(file, file->cache->size, NULL);
}

void sim_file_forget(struct sim_file *file)
{
	if (!file->certain)
		return;
	file->cache->size = file->certain->size;
	memcpy(file->cache->data, file->certain->data, align_up(file->certain->size, PAGE_BYTES));
	land_all(file, file->cache);
}

bool sim_file_holds(const struct sim_file *file, const void *bytes, size_t len)
{
	const struct sim_bytes *certain = certain_bytes(file);

	for (size_t i = 0; i < file->unsynced.count; i++) {
		const uint8_t *page = file->unsynced.at[i].page;

		if (page && memmem(page, PAGE_BYTES, bytes, len))
			return true;
	}
	return memmem(certain->data, certain->size, bytes, len) != NULL;
}

const char *sim_file_cut(const struct sim_file *file, struct rng *rng, struct sim_file *image)
{
	*image = (struct sim_file){ .cache = bytes_copy(certain_bytes(file)) };
	return file->unsynced.count ? land_some(file, image->cache, rng) : NULL;
}

void sim_file_copy(const struct sim_file *file, struct sim_file *copy)
{
	*copy = (struct sim_file){ .cache = bytes_copy(file->cache) };
	if (file->certain)
		copy->certain = bytes_copy(file->certain);
	for (size_t i = 0; i < file->unsynced.count; i++)
		add_change(copy, file->unsynced.at[i].offset, file->unsynced.at[i].page);
}
