// SPDX-License-Identifier: BSD-3-Clause
/*
 * History. Each block that is written gets an address that no block has had, and
 * the cdp plugin then records it, and later says when no instant needs it.
 */
#include "internal.h"

#define QUANTUM_MIN 1024U
#define QUANTUM_MAX 65536U

struct pmkv_cdp history_of(const struct volume *volume)
{
	return (struct pmkv_cdp){
		.size = sizeof(struct pmkv_cdp),
		.conn = volume->conn,
		.pool = volume->pool,
		.key = &volume->history_key,
		.key_len = sizeof(volume->history_key),
		.writer = volume->holder ? volume->lease.generation : 0,
	};
}

/* Each quantum gets a summary of the whole map, so it is about as long as the map can be. */
static int choose_quantum(struct volume *volume, uint64_t *records)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(volume->pool, &info);

	*records = MIN(volume->blocks, info.total_bytes / VOLUME_BLOCK) / 2;
	*records = MIN(MAX(*records, QUANTUM_MIN), QUANTUM_MAX);
	return store_result(volume, rc);
}

static int history_info(struct volume *volume, struct pmkv_cdp_info *info)
{
	struct pmkv_cdp index = history_of(volume);

	*info = (struct pmkv_cdp_info){ .size = sizeof(*info) };
	if (!volume->settings.history_ns)
		return fail(volume, -ENODATA,
			    "volume '%s' keeps no history; one that is made with history= does",
			    volume->name);
	return plugin_result(volume, pmkv_cdp_info(&index, info));
}

int history_drop_unrecorded(struct volume *volume)
{
	return volume->shelf->trim(volume, volume->next_address, UNRECORDED_MAX)
		       ?: volume->shelf->flush(volume);
}

int history_claim(struct volume *volume)
{
	struct pmkv_cdp index = history_of(volume);
	struct pmkv_cdp_policy policy = {
		.size = sizeof(policy),
		.flags = PMKV_CDP_RECLAIM,
		.keep_ns = volume->settings.history_ns,
	};
	struct pmkv_cdp_info info;
	int rc = pmkv_cdp_configure(&index, &policy, 0);

	if (rc == -ENOENT && !(volume->lease.flags & LEASE_READY))
		rc = choose_quantum(volume, &policy.quantum_records)
			     ?: pmkv_cdp_configure(&index, &policy, PMKV_CREATE);
	rc = plugin_result(volume, rc) ?: history_info(volume, &info);
	if (rc)
		return rc;
	volume->next_address = info.address_end;
	return history_drop_unrecorded(volume);
}

int volume_span(struct volume *volume, struct volume_span *span)
{
	struct pmkv_cdp_info info;
	int rc = history_info(volume, &info);

	*span = (struct volume_span){ info.oldest_ns, info.newest_ns,
				      MAX(info.now_ns, info.newest_ns) };
	return rc;
}

int history_check(struct volume *volume, uint64_t time_ns)
{
	struct volume_span span;
	int rc = volume_span(volume, &span);

	if (rc || (time_ns >= span.oldest_ns && time_ns <= span.now_ns))
		return rc;
	return fail(volume, -ERANGE,
		    "that time is too %s: the history of volume '%s' runs from %s to %s",
		    time_ns < span.oldest_ns ? "early" : "late", volume->name,
		    time_text(span.oldest_ns).text, time_text(span.now_ns).text);
}

static int list_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	struct listing *listing = arg;

	listing->rc = listing->visit(block, count, address, listing->arg);
	return listing->rc;
}

int history_list(struct volume *volume, uint64_t time_ns, map_visit_fn *visit, void *arg)
{
	struct pmkv_cdp index = history_of(volume);
	struct listing listing = { visit, arg, 0 };
	int rc = pmkv_cdp_query(&index, time_ns, 0, PMKV_CDP_END, list_run, &listing);

	return listing.rc ?: plugin_result(volume, rc);
}

int volume_activity(struct volume *volume, uint64_t start_ns, uint64_t period_ns, size_t count,
		    int (*visit)(const struct pmkv_cdp_period *period, void *arg), void *arg)
{
	struct pmkv_cdp index = history_of(volume);

	return plugin_result(volume,
			     pmkv_cdp_activity(&index, start_ns, period_ns, count, visit, arg));
}

struct reclaim {
	struct volume *volume;
	bool polite;
	uint64_t streak; /* of blocks, since requests were last served */
	int rc;
};

static int breathe(struct reclaim *reclaim)
{
	struct volume *volume = reclaim->volume;
	int rc = volume->shelf->flush(volume) ?: lease_keep(volume);

	reclaim->streak = 0;
	if (rc || !reclaim->polite)
		return rc;
	rc = queue_yield(volume);
	/* They wait for the room that is being made. */
	reclaim->polite = !rc;
	return rc == -ENOSPC ? 0 : rc;
}

static int free_run(uint64_t address, uint64_t count, void *arg)
{
	struct reclaim *reclaim = arg;
	struct volume *volume = reclaim->volume;

	for (uint64_t step; count && !reclaim->rc; count -= step, address += step) {
		step = MIN(count, BATCH_BLOCKS);
		reclaim->rc = volume->shelf->trim(volume, address, step);
		reclaim->streak += step;
		if (!reclaim->rc && reclaim->streak >= BATCH_BLOCKS)
			reclaim->rc = breathe(reclaim);
	}
	return reclaim->rc;
}

int history_reclaim(struct volume *volume, bool polite)
{
	struct pmkv_cdp index = history_of(volume);
	struct reclaim reclaim = { .volume = volume, .polite = polite };
	uint64_t ticket;
	int rc = plugin_result(volume, pmkv_cdp_age(&index));

	volume->aged_ns = now_ns();
	for (int freed = 0; !rc; freed = 1) {
		rc = pmkv_cdp_reclaim(&index, free_run, &reclaim, &ticket);
		rc = reclaim.rc ?: plugin_result(volume, rc) ?: volume->shelf->flush(volume);
		if (!rc && !ticket)
			return freed;
		rc = rc ?: plugin_result(volume, pmkv_cdp_release(&index, ticket));
	}
	return rc;
}
