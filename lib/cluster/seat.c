// SPDX-License-Identifier: BSD-3-Clause
/* One replica of a partition: an ordinary pool on a shard. */
#include "cluster/internal.h"

void local_name(const struct layout *layout, uint32_t index, char name[PMKV_NAME_MAX + 1])
{
	snprintf(name, PMKV_NAME_MAX + 1, "%s#%08x.%u", layout->name, layout->id,
		 index % PMKV_PARTITIONS_MAX);
}

bool local_name_read(const char *name, uint32_t *id, uint32_t *index)
{
	const char *tail = strrchr(name, '#');
	char *end;

	if (!tail || strspn(tail + 1, "0123456789abcdef") != 8 || tail[9] != '.' || !tail[10])
		return false;
	*id = (uint32_t)strtoul(tail + 1, NULL, 16);
	*index = (uint32_t)strtoul(tail + 10, &end, 10);
	return !*end;
}

static int create(struct seat *seat, const struct layout *layout, const char *name)
{
	struct pmkv_pool_opts opts = { .size = sizeof(opts),
				       .expected_count = layout->expected_count };
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_create(seat->link->conn, name, layout->bytes, 0, &opts, &seat->pool)
			 ?: pmkv_pool_info(seat->pool, &info);

	return rc || info.total_bytes >= layout->bytes ? rc
						       : pmkv_pool_grow(seat->pool, layout->bytes);
}

int seat_open(struct seat *seat, const struct layout *layout, uint32_t index, struct link *link,
	      enum seat_mode mode)
{
	char name[PMKV_NAME_MAX + 1];
	int rc = link_connect(layout->cluster, link);

	*seat = (struct seat){ .cluster = layout->cluster, .link = link };
	if (rc)
		return rc;
	local_name(layout, index, name);
	if (mode == SEAT_CREATE)
		rc = create(seat, layout, name);
	else
		rc = pmkv_pool_open(link->conn, name, mode == SEAT_READ ? PMKV_RDONLY : 0,
				    &seat->pool);
	return seat_result(seat, rc);
}

int seat_ask(struct seat *seat, struct replica_request request)
{
	struct pmkv_op op = replica_op(seat->pool, &request, &seat->state);

	return seat_result(seat,
			   seat->link->conn ? pmkv_run(seat->link->conn, &op, 1, 0) : -ESTALE);
}

/* The words of an earlier failure stay. */
void seat_close(struct seat *seat)
{
	int rc = pmkv_pool_close(seat->pool);

	seat->pool = NULL;
	if (is_lost(rc)) {
		struct error earlier = seat->cluster->err;

		seat_result(seat, rc);
		seat->cluster->err = earlier;
	}
}
