// SPDX-License-Identifier: BSD-3-Clause
#include "devices.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "alloc.h"
#include "media/regions.h"
#include "sim_disk.h"
#include "sim_pmem.h"

#define DEVICES	     3U
#define SLOT	     (4 * KIB)
#define UNIT	     (2 * KIB)
#define UNITS	     8U
#define VOLUME_BYTES (TABLE_COPIES * SLOT + UNITS * UNIT)
#define SIZE_STEP    (UNIT / 4)
#define POOLS	     5U
#define STEPS	     30U
#define DEPTH_MAX    3U
#define NONE_ABSENT  DEVICES

/* Each word that a pool is given has its tag above this many bits. Other data has no tag. */
#define TAG_SHIFT  32
#define OTHER_DATA UINT64_C(0xdada)

enum device_event {
	IMAGES,
	RECOVERY_IMAGES,
	DEATHS,
	SHORT_STARTS,
	CREATIONS,
	GROWTHS,
	SPANS,
	REFUSALS,
	DELETIONS,
	FORMATS,
	DEVICE_EVENTS
};

static const char *const event_names[DEVICE_EVENTS] = {
	"crash images",
	"  from a crash during recovery",
	"  from a process's death",
	"starts with a device absent",
	"creations",
	"growths",
	"  either, over several devices",
	"refusals for lack of room",
	"deletions",
	"formats",
};

static uint64_t counts[DEVICE_EVENTS];

/* It holds its words up to filled. Past that, each is zero or its own. Absent if size is 0. */
struct pool_state {
	uint64_t tag;
	uint64_t size;
	uint64_t filled;
};

/* After a crash a pool is as it was, or as it is becoming. */
struct pool_model {
	struct pool_state was;
	struct pool_state becoming;
};

struct host {
	struct media *media[DEVICES];
	struct volume volumes[DEVICES];
	struct regions regions;
	struct pool_model pools[POOLS];
	const char *doing;
	const struct host *parent;
	unsigned depth;
	unsigned absent;
	bool watched;
	bool recovering;
	uint64_t last_tag;
	struct rng rng;
	struct error err;
};

__attribute__((noreturn)) static void host_fail(const struct host *host, const char *what)
{
	warnx("%s", what);
	for (; host->parent; host = host->parent)
		fprintf(stderr, "  after a crash while %s\n", host->parent->doing);
	abort();
}

static void expect_success(const struct host *host, int rc)
{
	if (rc)
		host_fail(host, host->err.text);
}

static struct volume volume_on(struct media *media)
{
	static const struct poison none;

	return (struct volume){ "a device",   media, &none, media->base + MEDIA_LABEL_BYTES,
				VOLUME_BYTES, SLOT,  UNIT,  .taken = NULL };
}

/* Every pool gets a name of its own: with a device absent, an old one may still be known. */
static const char *name_of(const struct pool_state *state)
{
	static char name[24];

	snprintf(name, sizeof(name), "%" PRIu64, state->tag);
	return name;
}

static uint64_t *word_at(const struct host *host, const struct holding *holding, uint64_t offset,
			 struct media **media)
{
	const struct region *region = holding->regions;
	const struct volume *volume;

	for (; offset >= region->bytes; region++)
		offset -= region->bytes;
	volume = volume_named(&host->regions, region->device);
	*media = volume->media;
	return (void *)(volume->base + unit_offset(volume, region->unit) + offset);
}

static void fill(struct host *host, const struct holding *holding, const struct pool_state *state,
		 uint64_t end)
{
	struct media *media, *last = NULL;

	for (uint64_t at = state->filled; at < end; at += sizeof(uint64_t), last = media) {
		uint64_t *word = word_at(host, holding, at, &media);

		if (last && last != media)
			media_fence(last);
		*word = state->tag << TAG_SHIFT | at;
		media_flush(media, word, sizeof(*word));
	}
	if (last)
		media_fence(last);
}

static void verify_bytes(const struct host *host, const struct holding *holding,
			 const struct pool_state *state)
{
	struct media *media;

	for (uint64_t at = 0; at < state->size; at += sizeof(uint64_t)) {
		uint64_t word = *word_at(host, holding, at, &media);

		if (word != (state->tag << TAG_SHIFT | at) && (word || at < state->filled))
			host_fail(host, at < state->filled
						? "a pool has lost its bytes"
						: "a pool was given space that was not wiped");
	}
}

/* Returns the pool's holding if all of it is here. What is shown must then stay so. */
static const struct holding *verify_pool(struct host *host, struct pool_model *pool)
{
	const struct pool_state *named = pool->was.size ? &pool->was : &pool->becoming;
	const struct holding *holding = NULL;
	int rc = regions_find(&host->regions, name_of(named), &holding, &host->err);
	uint64_t size = rc ? 0 : holding_size(holding);

	if (rc && host->absent != NONE_ABSENT)
		return NULL;
	if (rc && rc != -ENOENT)
		host_fail(host, host->err.text);
	if (size != pool->was.size && size != pool->becoming.size)
		host_fail(host, size ? "a pool has a size that it never had, or is back"
				     : "a pool is gone");
	pool->was = pool->becoming = size == pool->was.size ? pool->was : pool->becoming;
	if (holding)
		verify_bytes(host, holding, &pool->was);
	return holding;
}

static void verify_free_space(const struct host *host, uint64_t held_units)
{
	for (size_t i = 0; i < DEVICES; i++) {
		const struct volume *volume = &host->volumes[i];

		for (uint64_t unit = 0; unit < UNITS; unit++) {
			const uint64_t *words = (void *)(volume->base + unit_offset(volume, unit));

			held_units -= volume->taken[unit];
			/* A creation that was cut short may leave its pool's first bytes. */
			for (size_t at = 0; !volume->taken[unit] && at < UNIT / sizeof(*words);
			     at++) {
				if (words[at] >> TAG_SHIFT && (uint32_t)words[at] >= SIZE_STEP)
					host_fail(
						host,
						"a pool is gone, and its bytes are still on the device");
			}
		}
	}
	if (held_units)
		host_fail(host, "units are leaked, or held twice");
}

/* Opens the devices in any order, but for one that is @absent, and checks them. */
static void start(struct host *host, unsigned absent)
{
	unsigned first = rng_below(&host->rng, DEVICES),
		 stride = rng_between(&host->rng, 1, DEVICES - 1);
	uint64_t held_units = 0;
	size_t count = 0;

	for (unsigned i = 0; i < DEVICES; i++) {
		if ((first + i * stride) % DEVICES != absent)
			host->volumes[count++] =
				volume_on(host->media[(first + i * stride) % DEVICES]);
	}
	host->absent = absent;
	host->doing = "recovering";
	host->recovering = true;
	expect_success(host, regions_open(&host->regions, host->volumes, count, &host->err));
	host->recovering = false;
	counts[SHORT_STARTS] += absent != NONE_ABSENT;

	for (size_t i = 0; i < POOLS; i++) {
		if (verify_pool(host, &host->pools[i]))
			held_units += units_for(host->volumes, host->pools[i].was.size);
	}
	if (absent == NONE_ABSENT)
		verify_free_space(host, held_units);
}

/* NOLINTBEGIN(misc-no-recursion): an image crashes in its turn, up to DEPTH_MAX */
static void check_image(struct host *host);

/* Creates the pool, or grows it, by up to most of a device. */
static void enlarge(struct host *host, struct pool_model *pool, const struct holding *from)
{
	struct pool_state next = pool->was;
	struct holding *plan;
	int rc;

	host->doing = from ? "growing a pool" : "creating a pool";
	next.tag = from ? next.tag : ++host->last_tag;
	next.size += SIZE_STEP * rng_between(&host->rng, 1, rng_one_in(&host->rng, 2) ? 5 : 28);
	rc = regions_plan(&host->regions, name_of(&next), from, next.size, &plan, &host->err);
	counts[REFUSALS] += rc == -ENOSPC;
	if (rc == -ENOSPC)
		return;
	expect_success(host, rc);
	if (!from) {
		fill(host, plan, &next, SIZE_STEP);
		next.filled = SIZE_STEP;
	}
	if (rng_one_in(&host->rng, 10)) {
		regions_cancel(&host->regions, plan);
		return;
	}
	counts[from ? GROWTHS : CREATIONS]++;
	counts[SPANS] += plan->regions[plan->record.region_count - 1].device != plan->record.home;
	pool->becoming = next;
	expect_success(host, regions_publish(&host->regions, plan, &host->err));
	pool->was = next;
	check_image(host);

	host->doing = "filling a pool";
	fill(host, plan, &next, next.size);
	pool->was.filled = pool->becoming.filled = next.size;
}

static void step(struct host *host)
{
	struct pool_model *pool = &host->pools[rng_below(&host->rng, POOLS)];
	const struct holding *holding = verify_pool(host, pool);

	if (holding && rng_one_in(&host->rng, 2)) {
		host->doing = "deleting a pool";
		pool->becoming = (struct pool_state){ 0 };
		expect_success(host,
			       regions_remove(&host->regions, name_of(&pool->was), &host->err));
		pool->was = pool->becoming;
		counts[DELETIONS]++;
		check_image(host);
	} else if (holding || (!pool->was.size && !pool->becoming.size)) {
		enlarge(host, pool, holding);
	}
}

static void at_fence(void *host, uint64_t shape)
{
	check_image(host);
}

static void host_free(struct host *host)
{
	for (size_t i = 0; i < DEVICES; i++)
		host->media[i]->ops->close(host->media[i]);
	free(host);
}

/* Copies the host as a crash would leave it. Some copies are worked on, and crash again. */
static void check_image(struct host *host)
{
	struct host *image;
	const char *arrived;
	bool died;

	if (!host->watched)
		return;
	image = memcpy(must(malloc(sizeof(*image))), host, sizeof(*image));
	image->parent = host;
	image->rng = rng_fork(&host->rng);
	image->watched = ++image->depth < DEPTH_MAX &&
			 rng_one_in(&image->rng, UINT64_C(6) << 2 * host->depth);
	died = image->watched && rng_one_in(&image->rng, 2);
	counts[IMAGES]++;
	counts[RECOVERY_IMAGES] += host->recovering;
	counts[DEATHS] += died;
	for (size_t i = 0; i < DEVICES; i++) {
		image->media[i] = died ? sim_pmem_inherit(host->media[i], at_fence, image)
				       : sim_pmem_cut(host->media[i], &image->rng, &arrived);
		if (image->watched && !died)
			sim_pmem_watch(image->media[i], at_fence, image);
	}

	if (rng_one_in(&image->rng, 4)) {
		start(image, rng_below(&image->rng, DEVICES));
		step(image);
		regions_close(&image->regions);
	}
	start(image, NONE_ABSENT);
	check_image(image);
	if (rng_one_in(&image->rng, 4))
		step(image);
	regions_close(&image->regions);
	host_free(image);
}

/* NOLINTEND(misc-no-recursion) */

struct format {
	struct host *host;
	struct media *media;
	uint64_t old_identity; /* 0 if it holds other data */
	uint32_t old_len;
	bool done;
};

/* The device has its old table, or an empty one; or else it had none, and is still refused. */
static void check_format(void *arg, uint64_t shape)
{
	const struct format *format = arg;
	struct host *host = format->host;
	const char *arrived;
	struct volume volume = volume_on(sim_pmem_cut(format->media, &host->rng, &arrived));
	uint8_t *records = NULL;
	bool sound = !volume_read(&volume, &records, &host->err);
	bool fresh = sound && volume.header.identity != format->old_identity && !volume.header.len;
	bool old = format->old_identity ? sound && volume.header.identity == format->old_identity &&
						  volume.header.len == format->old_len
					: !sound;

	if (!fresh && (format->done || !old))
		host_fail(host, "a format left neither the old table nor the new");
	counts[IMAGES]++;
	free(records);
	volume.media->ops->close(volume.media);
}

/* Formats a copy of @from, which it closes. */
static struct media *format_device(struct host *host, struct media *from,
				   const struct table_header *old)
{
	struct format format = { host, .old_identity = old->identity, old->len };
	struct volume volume;
	struct media *result;
	const char *arrived;

	format.media = sim_pmem_inherit(from, check_format, &format);
	from->ops->close(from);
	volume = volume_on(format.media);
	if (!old->identity && volume_format(&volume, false, &host->err) != -EEXIST)
		host_fail(host, "other data was formatted without force");
	expect_success(host, volume_format(&volume, true, &host->err));
	format.done = true;
	check_format(&format, 0);
	counts[FORMATS]++;

	result = sim_pmem_cut(format.media, &host->rng, &arrived);
	format.media->ops->close(format.media);
	sim_pmem_watch(result, at_fence, host);
	return result;
}

static struct media *used_device(struct host *host)
{
	struct media *media = sim_pmem_create(MEDIA_LABEL_BYTES + VOLUME_BYTES,
					      align_up(MEDIA_LABEL_BYTES + VOLUME_BYTES, 4 * KIB));

	for (size_t i = 0; i < media->size / sizeof(uint64_t); i++)
		((uint64_t *)media->base)[i] = OTHER_DATA;
	sim_pmem_watch(media, at_fence, host);
	return media;
}

uint64_t devices_round(uint64_t seed)
{
	struct host *host = must(calloc(1, sizeof(*host)));
	uint64_t before = counts[IMAGES];
	struct sim_disk *disk;

	host->rng.seed = seed;
	/* Identities come from the disk's random numbers. */
	disk = sim_disk_create(&host->rng);
	sim_disk_mount(disk);
	for (size_t i = 0; i < DEVICES; i++)
		host->media[i] =
			format_device(host, used_device(host), &(struct table_header){ 0 });
	host->watched = true;
	start(host, NONE_ABSENT);
	for (unsigned i = 0; i < STEPS; i++)
		step(host);
	regions_close(&host->regions);

	for (size_t i = 0; i < DEVICES; i++)
		host->media[i] =
			format_device(host, host->volumes[i].media, &host->volumes[i].header);
	host_free(host);
	sim_disk_destroy(disk);
	return counts[IMAGES] - before;
}

bool devices_report(void)
{
	bool complete = true;

	for (int event = 0; event < DEVICE_EVENTS; event++) {
		printf("%-32s%10" PRIu64 "\n", event_names[event], counts[event]);
		complete &= counts[event] != 0;
	}
	return complete;
}
