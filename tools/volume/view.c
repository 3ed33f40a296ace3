// SPDX-License-Identifier: BSD-3-Clause
/* Views of a volume: making their maps, keeping them true, and ranges of bytes within them. */
#include <stdlib.h>

#include "internal.h"

/* A reader that is killed keeps its instant for this long. */
#define HOLD_NS	      (30 * NS_PER_S)
#define HOLD_RENEW_NS (5 * NS_PER_S)

/* History ages this many times within its length, but at least once a minute. */
#define AGEINGS		  32U
#define AGEING_PERIOD_MAX (60 * NS_PER_S)

static int enter_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct view *view = arg;
	struct volume *volume = view->volume;

	if (block >= volume->blocks || count > volume->blocks - block)
		return fail(volume, -EUCLEAN, "volume '%s' has a block beyond its end",
			    volume->name);
	if (map_set(&view->map, block, count, address))
		return fail(volume, -ENOMEM, "out of memory");
	return lease_keep(volume);
}

static int view_load(struct view *view)
{
	struct volume *volume = view->volume;

	map_clear(&view->map);
	map_init(&view->map, volume->blocks);
	if (volume->settings.history_ns)
		return history_list(volume, view->time_ns ?: PMKV_CDP_LATEST, enter_run, view);
	return volume->shelf->list(volume, enter_run, view);
}

int volume_relink(struct volume *volume)
{
	int rc = pool_reopen(volume);

	return rc || !volume->holder ? rc : writer_begin(volume) ?: view_load(&volume->live);
}

static int hold(struct view *view, uint64_t lease_ns)
{
	struct pmkv_cdp index = history_of(view->volume);

	return pmkv_cdp_hold(&index, view->hold, view->time_ns, lease_ns);
}

static int holds_renew(struct volume *volume)
{
	struct view *view;

	LIST_FOREACH(view, &volume->past, link) {
		int rc = hold(view, HOLD_NS);

		/* If it is too late, each read finds out whether its blocks remain. */
		if (rc && rc != -ERANGE && rc != -ENOENT)
			return plugin_result(volume, rc);
	}
	volume->held_ns = now_ns();
	return 0;
}

int volume_tend(struct volume *volume, void *arg)
{
	uint64_t period_ns = MIN(volume->settings.history_ns / AGEINGS, AGEING_PERIOD_MAX);
	int rc = now_ns() - volume->held_ns >= HOLD_RENEW_NS ? holds_renew(volume) : 0;

	if (!rc && volume->holder && period_ns && now_ns() - volume->aged_ns >= period_ns)
		rc = history_reclaim(volume, true);
	return MIN(rc, 0);
}

struct view *view_live(struct volume *volume)
{
	return &volume->live;
}

static void view_free(struct view *view)
{
	map_clear(&view->map);
	free(view);
}

static int view_make(struct volume *volume, uint64_t time_ns, struct view **out)
{
	struct view *view = calloc(1, sizeof(*view));
	int rc;

	if (!view)
		return fail(volume, -ENOMEM, "out of memory");
	view->volume = volume;
	view->time_ns = time_ns;
	view->hold = (uint64_t)arc4random() << 32 | arc4random() | 1;
	rc = hold(view, HOLD_NS);
	if (rc == -EMFILE)
		fail(volume, rc, "%u instants of volume '%s' are being served; end one first",
		     PMKV_CDP_HOLDS_MAX, volume->name);
	else
		rc = plugin_result(volume, rc) ?: view_load(view);
	if (rc) {
		view_free(view);
		return rc;
	}
	LIST_INSERT_HEAD(&volume->past, view, link);
	*out = view;
	return 0;
}

struct opening {
	uint64_t time_ns;
	struct view **out;
};

/* The connections to one instant share its map and its hold. */
static int open_job(struct volume *volume, void *arg)
{
	const struct opening *opening = arg;
	struct view *view = LIST_FIRST(&volume->past);
	int rc = history_check(volume, opening->time_ns);

	while (view && view->time_ns != opening->time_ns)
		view = LIST_NEXT(view, link);
	if (!rc && !view)
		rc = view_make(volume, opening->time_ns, &view);
	if (rc)
		return rc;
	view->users++;
	*opening->out = view;
	return 0;
}

int view_open(struct volume *volume, uint64_t time_ns, struct view **out)
{
	struct opening opening = { time_ns, out };

	return request_run(volume,
			   &(struct request){ REQUEST_JOB, .job = open_job, .arg = &opening });
}

static int close_job(struct volume *volume, void *arg)
{
	struct view *view = arg;

	if (--view->users)
		return 0;
	LIST_REMOVE(view, link);
	/* Should this fail, the hold lapses by itself. */
	if (volume->linked)
		hold(view, 0);
	view_free(view);
	return 0;
}

void view_close(struct view *view)
{
	if (view && view->time_ns)
		request_run(view->volume, &(struct request){ REQUEST_JOB, .job = close_job,
							     .arg = view, .offline = true });
}

static int part_run(struct view *view, enum request_kind kind, uint8_t *buf, uint64_t len,
		    uint64_t offset)
{
	static const uint8_t zeros[VOLUME_BLOCK];
	uint8_t block[VOLUME_BLOCK];
	struct request request = {
		.kind = kind == REQUEST_READ ? kind : REQUEST_PATCH,
		.view = view,
		.block = offset / VOLUME_BLOCK,
		.count = 1,
		.data = block,
		.patch = buf ?: zeros,
		.patch_at = offset % VOLUME_BLOCK,
		.patch_len = len,
	};
	int rc = request_run(view->volume, &request);

	if (!rc && kind == REQUEST_READ)
		memcpy(buf, block + request.patch_at, len);
	return rc;
}

/* Splits a range into parts of blocks, and runs of whole ones that fit a batch. */
static int range_run(struct view *view, enum request_kind kind, uint8_t *buf, uint64_t len,
		     uint64_t offset)
{
	int rc = 0;

	for (uint64_t step; len && !rc; len -= step, offset += step) {
		struct request request = { kind, view, offset / VOLUME_BLOCK, len / VOLUME_BLOCK,
					   .data = buf };

		if (offset % VOLUME_BLOCK || !request.count) {
			step = MIN(len, VOLUME_BLOCK - offset % VOLUME_BLOCK);
			rc = part_run(view, kind, buf, step, offset);
		} else {
			request.count = buf ? MIN(request.count, BATCH_BLOCKS) : request.count;
			step = request.count * VOLUME_BLOCK;
			rc = request_run(view->volume, &request);
		}
		buf = buf ? buf + step : NULL;
	}
	return rc;
}

int view_read(struct view *view, void *buf, uint64_t len, uint64_t offset)
{
	return range_run(view, REQUEST_READ, buf, len, offset);
}

int view_write(struct view *view, const void *buf, uint64_t len, uint64_t offset)
{
	return view->time_ns ? -EROFS : range_run(view, REQUEST_WRITE, (uint8_t *)buf, len, offset);
}

int view_zero(struct view *view, uint64_t len, uint64_t offset)
{
	/* Past the end, the last block holds only zeros. */
	if (offset + len == view->volume->settings.size)
		len = roundup(offset + len, VOLUME_BLOCK) - offset;
	return view->time_ns ? -EROFS : range_run(view, REQUEST_ZERO, NULL, len, offset);
}

int view_trim(struct view *view, uint64_t len, uint64_t offset)
{
	uint64_t head = MIN(roundup(offset, VOLUME_BLOCK) - offset, len);
	int rc = head ? view_zero(view, head, offset) : 0;

	if (rc && rc != -ENOSPC)
		return rc;
	offset += head;
	len -= head;
	head = len - len % VOLUME_BLOCK;
	rc = head ? view_zero(view, head, offset) : 0;
	if (rc || head == len)
		return rc;
	rc = view_zero(view, len - head, offset + head);
	return rc == -ENOSPC ? 0 : rc;
}

struct extents {
	struct view *view;
	uint64_t first, end; /* blocks */
	int (*visit)(uint64_t offset, uint64_t len, void *arg);
	void *arg;
};

static int extent_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct extents *extents = arg;

	return extents->visit(block * VOLUME_BLOCK, count * VOLUME_BLOCK, extents->arg);
}

static int extents_job(struct volume *volume, void *arg)
{
	struct extents *extents = arg;

	map_walk(&extents->view->map, extents->first, extents->end - extents->first, extent_run,
		 extents);
	return 0;
}

int view_extents(struct view *view, uint64_t len, uint64_t offset,
		 int (*visit)(uint64_t offset, uint64_t len, void *arg), void *arg)
{
	struct extents extents = { view, offset / VOLUME_BLOCK, howmany(offset + len, VOLUME_BLOCK),
				   visit, arg };

	return request_run(view->volume,
			   &(struct request){ REQUEST_JOB, .job = extents_job, .arg = &extents });
}
