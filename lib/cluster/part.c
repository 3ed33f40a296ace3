// SPDX-License-Identifier: BSD-3-Clause
/* A client's hold on one partition: binding to its epoch, and following it to the next. */
#include "cluster/internal.h"

/* A partition that only needs its next epoch gets it, though others have used up the time. */
#define FREE_STEPS 3U

static struct seat seat_of(const struct part *part, uint32_t member)
{
	return (struct seat){ .cluster = part->pool->layout.cluster,
			      .link = part->record.members.links[member],
			      .pool = part->handles[member] };
}

void part_unbind(struct part *part)
{
	for (uint32_t i = 0; i < part->record.members.count; i++) {
		struct seat seat = seat_of(part, i);

		seat_close(&seat);
		part->handles[i] = NULL;
	}
	part->bound = part->writing = false;
}

static int bind_all(struct part *part, enum replica_action action)
{
	const struct record *record = &part->record;
	struct replica_request request = { action, .epoch = record->epoch };
	int rc = 0;

	assert(record->members.count);
	for (uint32_t i = 0; !rc && i < record->members.count; i++) {
		struct seat seat;

		rc = seat_open(&seat, &part->pool->layout, part->index, record->members.links[i],
			       action == REPLICA_WRITE ? SEAT_WRITE : SEAT_READ)
			     ?: seat_ask(&seat, request);
		part->handles[i] = seat.pool;
		part->version = MAX(part->version, seat.state.version);
	}
	if (rc) {
		part_unbind(part);
		return rc;
	}
	part->bound = true;
	part->writing = action == REPLICA_WRITE;
	part->reader = part->index % record->members.count;
	part->position = record->position;
	part->stamped_ns = 0;
	return 0;
}

static bool is_writer(const struct part *part)
{
	return part->pool->writer && part->record.writer == part->pool->writer;
}

/* By the record in hand, so that it needs no etcd. A writer binds to an epoch only once. */
static int bind_known(struct part *part, bool write)
{
	if (!part->diverged && is_writer(part) && part->record.epoch > part->spent) {
		part->owned = true;
		part->spent = part->record.epoch;
		return bind_all(part, REPLICA_WRITE);
	}
	if (!part->diverged && !write && part->record.epoch)
		return bind_all(part, REPLICA_READ);
	return failure(&part->pool->layout.cluster->err, -EAGAIN, "partition %u of pool \"%s\" %s",
		       part->index, part->pool->layout.name,
		       write || part->diverged ? "needs a new epoch"
					       : "has yet to be made; open the pool to write");
}

static int refuse_deposed(const struct part *part)
{
	return failure(&part->pool->layout.cluster->err, -EBUSY,
		       "another writer has taken over partition %u of pool \"%s\"; close the pool",
		       part->index, part->pool->layout.name);
}

/* -EINPROGRESS if there is a new epoch to bind to. */
static int follow(struct part *part, bool write)
{
	struct pmkv_cluster_pool *pool = part->pool;
	uint64_t known = part->record.epoch;
	int rc = record_load(&pool->layout, part->index, &part->record);

	if (!rc && !part->record.modified)
		rc = layout_refresh(&pool->layout);
	if (rc)
		return rc;
	if (part->diverged) {
		rc = partition_move(&pool->layout, part->index, &part->record,
				    &(struct intent){ .distrust = true });
		part->diverged = rc;
		return rc ?: -EINPROGRESS;
	}
	part->deposed |= part->owned && !is_writer(part);
	if (write && part->deposed)
		return refuse_deposed(part);
	if (part->record.epoch != known && (!write || is_writer(part)))
		return -EINPROGRESS;
	/* Readers change nothing: they wait for the writer or a daemon. */
	if (!write && !is_writer(part))
		return -EAGAIN;
	return partition_move(&pool->layout, part->index, &part->record,
			      &(struct intent){ .writer = pool->writer,
						.take_over = pool->flags & PMKV_TAKE_OVER })
		       ?: -EINPROGRESS;
}

/* The nodes may have new addresses, and the partition new homes. */
static int look_around(struct part *part, int rc)
{
	struct layout *layout = &part->pool->layout;
	struct error cause = layout->cluster->err;

	if (!nodes_load(layout->cluster) && layout_refresh(layout) == -ESTALE)
		return -ESTALE;
	layout->cluster->err = cause;
	return rc;
}

int part_ready(struct part *part, bool write, struct retry *retry)
{
	uint32_t steps = 0;
	int rc;

	if (write ? part->writing : part->bound)
		return 0;
	if (write && part->deposed)
		return refuse_deposed(part);
	part_unbind(part);
	do {
		int bound = bind_known(part, write);

		if (!bound || is_denied(bound))
			return bound;
		/* Before a writer drops a member that has only moved. */
		if (bound == -EHOSTUNREACH && look_around(part, 0))
			return -ESTALE;
		rc = follow(part, write);
		if (rc == -EHOSTUNREACH && bound != -EHOSTUNREACH)
			rc = look_around(part, rc);
	} while ((rc == -EINPROGRESS && steps++ < FREE_STEPS) || retry_after(retry, &rc));
	return rc;
}

static int position_of(struct part *part, uint32_t member, uint64_t *position)
{
	struct seat seat = seat_of(part, member);
	int rc = seat_ask(&seat, (struct replica_request){ .action = REPLICA_STATE });

	*position = seat.state.position;
	return rc ?: seat.state.flags & REPLICA_BOUND ? 0 : -EFENCED;
}

/* -EINPROGRESS if a member is behind the reader, whose place it then takes. */
static int confirm(struct part *part)
{
	uint64_t shown, position;
	int rc = position_of(part, part->reader, &shown);

	for (uint32_t i = 0; !rc && i < part->record.members.count; i++) {
		if (i == part->reader)
			continue;
		rc = position_of(part, i, &position);
		if (!rc && position < shown) {
			part->reader = i;
			return -EINPROGRESS;
		}
	}
	return rc;
}

int part_read(struct part *part, int (*read)(struct seat *seat, void *arg), void *arg,
	      struct retry *retry)
{
	struct retry own = { .cluster = part->pool->layout.cluster };
	uint32_t damaged = 0, steps = 0;
	int rc;

	retry = retry ?: &own;
	do {
		struct seat seat;
		int answer;

		rc = part_ready(part, false, retry);
		if (rc)
			return rc;
		seat = seat_of(part, part->reader);
		answer = seat_result(&seat, seat.link->conn ? read(&seat, arg) : -ESTALE);
		if (answer == -EUCLEAN && ++damaged < part->record.members.count) {
			part->reader = (part->reader + 1) % part->record.members.count;
			rc = -EINPROGRESS;
			continue;
		}
		rc = answer == -EHOSTUNREACH ? answer : confirm(part);
		if (!rc)
			return answer;
		if (rc != -EINPROGRESS)
			part_unbind(part);
		rc = -EINPROGRESS;
	} while (steps++ < FREE_STEPS || retry_after(retry, &rc));
	return rc;
}
