// SPDX-License-Identifier: BSD-3-Clause
/* Reading and changing blocks, for several requests at once. No block of zeros is stored. */
#include "internal.h"

/* Blocks that change alike. */
struct change {
	size_t count;
	struct pmkv_cdp_write runs[BATCH_BLOCKS];
	const uint8_t *data[BATCH_BLOCKS];
	uint64_t next_address;
};

static uint64_t weight_of(const struct request *request)
{
	return request->kind == REQUEST_ZERO ? 1 : request->count;
}

bool batch_admits(const struct batch *batch, const struct request *request)
{
	uint64_t weight = weight_of(request);

	for (size_t i = 0; i < batch->count; i++) {
		const struct request *other = batch->requests[i];

		if (other->block < request->block + request->count &&
		    request->block < other->block + other->count)
			return false;
		weight += weight_of(other);
	}
	return weight <= BATCH_BLOCKS;
}

struct reading {
	struct volume *volume;
	const struct request *request;
	uint64_t next; /* the first block that has not been dealt with */
};

static uint8_t *data_at(const struct request *request, uint64_t block)
{
	return request->data + (block - request->block) * VOLUME_BLOCK;
}

static void read_hole(struct reading *reading, uint64_t end)
{
	memset(data_at(reading->request, reading->next), 0, (end - reading->next) * VOLUME_BLOCK);
}

static int read_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct reading *reading = arg;

	read_hole(reading, block);
	reading->next = block + count;
	return reading->volume->shelf->read(reading->volume, address, count,
					    data_at(reading->request, block));
}

/* Addresses are used once, so a block that was freed too soon shows as zeros, never as another. */
static int check_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct reading *reading = arg;

	for (uint64_t i = block; i < block + count; i++) {
		if (block_is_zeros(data_at(reading->request, i)))
			return fail(
				reading->volume, -EUCLEAN,
				"block %" PRIu64 " of volume '%s' is missing%s", i,
				reading->volume->name,
				reading->request->view->time_ns
					? "; that instant has aged out, or the volume was deleted"
					: "");
	}
	return 0;
}

static int walk_reads(struct volume *volume, const struct batch *batch, map_visit_fn *visit)
{
	int rc = 0;

	for (size_t i = 0; i < batch->count && !rc; i++) {
		const struct request *request = batch->requests[i];
		struct reading reading = { volume, request, request->block };

		if (request->kind != REQUEST_READ && request->kind != REQUEST_PATCH)
			continue;
		rc = map_walk(&request->view->map, request->block, request->count, visit, &reading);
		if (visit == read_run)
			read_hole(&reading, request->block + request->count);
	}
	return rc;
}

static int stop_at_once(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	return 1;
}

/* @data is NULL for a hole. One that is there already is no change. */
static void change_add(struct volume *volume, struct change *change, uint64_t block, uint64_t count,
		       const uint8_t *data)
{
	uint64_t address = data ? block : HOLE;

	if (!data && !map_walk(&volume->live.map, block, count, stop_at_once, NULL))
		return;
	if (data && volume->settings.history_ns) {
		address = change->next_address;
		change->next_address += count;
	}
	change->data[change->count] = data;
	change->runs[change->count++] = (struct pmkv_cdp_write){
		.size = sizeof(struct pmkv_cdp_write),
		.block = block,
		.count = count,
		.address = address,
	};
}

static void change_add_request(struct volume *volume, struct change *change,
			       const struct request *request)
{
	uint64_t end = request->block + request->count;

	if (request->kind == REQUEST_ZERO)
		change_add(volume, change, request->block, request->count, NULL);
	if (request->kind == REQUEST_ZERO || request->kind == REQUEST_READ)
		return;
	if (request->kind == REQUEST_PATCH)
		memcpy(request->data + request->patch_at, request->patch, request->patch_len);

	for (uint64_t block = request->block, next; block < end; block = next) {
		bool zeros = block_is_zeros(data_at(request, block));

		next = block + 1;
		while (next < end && block_is_zeros(data_at(request, next)) == zeros)
			next++;
		change_add(volume, change, block, next - block,
			   zeros ? NULL : data_at(request, block));
	}
}

/* Enters the runs that are holes in the map, or else the others. */
static int change_map(struct volume *volume, const struct change *change, bool holes)
{
	for (size_t i = 0; i < change->count; i++) {
		const struct pmkv_cdp_write *run = &change->runs[i];

		if (!change->data[i] == holes &&
		    map_set(&volume->live.map, run->block, run->count, run->address))
			return fail(volume, -ENOMEM, "out of memory");
	}
	return 0;
}

static int change_store(struct volume *volume, const struct change *change)
{
	int rc = 0;

	for (size_t i = 0; i < change->count && !rc; i++) {
		if (change->data[i])
			rc = volume->shelf->write(volume, change->runs[i].address,
						  change->runs[i].count, change->data[i]);
	}
	return rc ?: volume->shelf->flush(volume);
}

static int trim_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct volume *volume = arg;

	return volume->shelf->trim(volume, address, count);
}

static int change_trim(struct volume *volume, const struct change *change)
{
	int rc = 0;

	for (size_t i = 0; i < change->count && !rc; i++) {
		const struct pmkv_cdp_write *run = &change->runs[i];

		if (change->data[i])
			continue;
		rc = volume->shelf->trims_holes_freely
			     ? volume->shelf->trim(volume, run->block, run->count)
			     : map_walk(&volume->live.map, run->block, run->count, trim_run,
					volume);
	}
	return rc ?: volume->shelf->flush(volume);
}

/* Whichever step fails, the map names every block that may be stored. */
static int change_in_place(struct volume *volume, const struct change *change)
{
	return change_trim(volume, change)
		       ?: change_map(volume, change, true)
		       ?: change_map(volume, change, false)
					  ?: change_store(volume, change);
}

/* The blocks are durable before the record that names them, which is the commit point. */
static int change_with_history(struct volume *volume, const struct change *change)
{
	struct pmkv_cdp index = history_of(volume);
	int rc = change_store(volume, change)
			 ?: plugin_result(volume, pmkv_cdp_update(&index, change->runs,
								  change->count, NULL));

	if (rc == -ENOSPC)
		return history_drop_unrecorded(volume) ?: rc;
	if (rc)
		return rc;
	volume->next_address = change->next_address;
	return change_map(volume, change, true) ?: change_map(volume, change, false);
}

int batch_run(struct volume *volume, const struct batch *batch)
{
	bool history = volume->settings.history_ns;
	struct change change;
	int rc = walk_reads(volume, batch, read_run) ?: volume->shelf->flush(volume);

	if (!rc && history)
		rc = walk_reads(volume, batch, check_run);
	change.count = 0;
	change.next_address = volume->next_address;
	for (size_t i = 0; i < batch->count && !rc; i++)
		change_add_request(volume, &change, batch->requests[i]);
	if (rc || !change.count)
		return rc;
	return history ? change_with_history(volume, &change) : change_in_place(volume, &change);
}
