// SPDX-License-Identifier: BSD-3-Clause
/* libpmkv-cdp: queries of a piece from the tier, which need no store. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "format.h"

#define VERSION_SHIFT 48U

static int piece_check(const struct piece *piece, size_t len)
{
	if ((piece->magic ^ PIECE_MAGIC) << (64 - VERSION_SHIFT))
		return -EMEDIUMTYPE;
	if (piece->sum != sum_of(piece, 0))
		return -EUCLEAN;
	if (piece->magic != PIECE_MAGIC)
		return -EPROTONOSUPPORT;
	len -= sizeof(*piece);
	if (piece->summary_bytes > len || !piece->records ||
	    piece->records > len / sizeof(struct record) ||
	    piece->records * sizeof(struct record) != len - piece->summary_bytes ||
	    !summary_intact((const struct summary *)(piece + 1), piece->summary_bytes))
		return -EUCLEAN;
	return 0;
}

static int piece_map(const struct piece *piece, uint64_t time_ns, struct window window,
		     struct runs *map)
{
	const struct summary *summary = (const void *)(piece + 1);
	const struct record *records = (const void *)((const char *)summary + piece->summary_bytes);
	uint64_t position = summary->position;
	struct runs changes = { 0 };
	size_t count;
	int rc;

	for (count = 0; count < piece->records; count++) {
		if (!record_intact(&records[count], position + count))
			return -EUCLEAN;
		if (records[count].time_ns > time_ns)
			break;
	}
	/* The last record's instant may have more records, so it is the next piece's. */
	if (time_ns < summary->time_ns || count == piece->records)
		return -ERANGE;
	rc = summary_read(summary, &window, SIZE_MAX, map)
		     ?: records_read(records, count, &position, window, &changes);
	if (!rc)
		rc = position == summary->position + count ? map_apply(map, &changes) : -EUCLEAN;
	free(changes.at);
	return rc;
}

int pmkv_cdp_query_archive(const void *piece, size_t len, uint64_t time_ns, uint64_t block,
			   uint64_t count, pmkv_cdp_visit_fn *visit, void *arg)
{
	struct runs map = { 0 };
	void *aligned = NULL;
	int rc;

	if (!piece || !visit)
		return -EINVAL;
	if (len < sizeof(struct piece))
		return -EMEDIUMTYPE;
	if ((uintptr_t)piece % sizeof(uint64_t)) {
		aligned = malloc(len);
		if (!aligned)
			return -ENOMEM;
		piece = memcpy(aligned, piece, len);
	}
	rc = piece_check(piece, len) ?: piece_map(piece, time_ns, window_of(block, count), &map);
	for (size_t i = 0; !rc && i < map.count; i++)
		rc = visit(map.at[i].block, map.at[i].count, map.at[i].address, arg);
	free(map.at);
	free(aligned);
	return rc;
}
