// SPDX-License-Identifier: BSD-3-Clause
/*
 * A change of epoch, which is the answer to every event: a new writer, a node that has died
 * or returned, a new home. Claim a number in etcd; fence the members with it; make the new
 * members the same as one old one; commit in etcd. A later claim makes any step fail.
 */
#include "cluster/internal.h"

/* A mover that is connected and silent for this many silences is taken to be stuck. */
#define PATIENCE_SILENCES 3U

/* Added to a position that is not exact, which puts it past any that the writer has sent. */
#define POSITION_GAP (4 * ROUND_OPS)

struct candidate {
	struct seat seat; /* its pool is NULL if it cannot be used */
	bool answered;	  /* if only to say that it has no such pool */
	bool holds;	  /* the record's epoch, or a later one that was made from that */
	bool approached;
	struct copy copy;
};

struct move {
	struct pmkv_cluster *cluster;
	const struct layout *layout;
	uint32_t index;
	struct record record;
	const struct intent *intent;
	struct error absence; /* why the last shard that could not be used could not */

	uint32_t count; /* the record's members come first */
	struct candidate candidates[2 * PMKV_REPLICAS_MAX];
	struct candidate *source; /* NULL for a partition that is being made */
	struct candidate *chosen[PMKV_REPLICAS_MAX];
	struct places places; /* of those */
};

#define for_each_member(member, move)       \
	for ((member) = (move)->candidates; \
	     (member) < (move)->candidates + (move)->record.members.count; (member)++)

static bool is_live(const struct candidate *candidate)
{
	return candidate->holds && candidate->seat.state.flags & REPLICA_LIVE;
}

/* Fails only if the fault is not the shard's. */
static int probe(struct move *move, struct candidate *candidate, struct link *link,
		 enum seat_mode mode)
{
	struct seat *seat = &candidate->seat;
	int rc;

	*candidate = (struct candidate){ .seat = { .cluster = move->cluster, .link = link } };
	if (move->intent->tend && !link->node->alive) {
		error_set(&move->absence, "node %s is down", link->node->name);
		return 0;
	}
	rc = seat_open(seat, move->layout, move->index, link, mode)
		     ?: seat_ask(seat, (struct replica_request){ .action = REPLICA_STATE });
	candidate->answered = rc != -EHOSTUNREACH;
	candidate->holds = !rc && move->record.epoch &&
			   seat->state.installed >= move->record.epoch &&
			   places_have(&move->record.members, link);
	if (rc) {
		move->absence = move->cluster->err;
		seat_close(seat);
	}
	/* A writer need not have the right to make replicas: a daemon will. */
	if (is_denied(rc) && mode != SEAT_CREATE)
		return rc;
	/* A new pool that does not fit is refused, not made smaller. */
	return !move->record.epoch && rc != -EHOSTUNREACH ? rc : 0;
}

static int members_probe(struct move *move, enum seat_mode mode)
{
	int rc = 0;

	for (; !rc && move->count < move->record.members.count; move->count++)
		rc = probe(move, &move->candidates[move->count],
			   move->record.members.links[move->count], mode);
	return rc;
}

static int members_unattended(struct move *move)
{
	const struct candidate *member;

	for_each_member(member, move) {
		if (member->seat.state.flags & REPLICA_ATTENDED)
			return failure(
				&move->cluster->err, -EBUSY,
				"partition %u of pool \"%s\" has another writer; close that, or open the pool to read only, or take it over",
				move->index, move->layout->name);
	}
	return 0;
}

static int unavailable(struct move *move, const char *why)
{
	return failure(&move->cluster->err, -EHOSTUNREACH,
		       "partition %u of pool \"%s\" %s; bring its nodes back%s%s", move->index,
		       move->layout->name, why, *move->absence.text ? ": " : "",
		       move->absence.text);
}

/*
 * Any live member has every write that was acknowledged or read. The one that is furthest
 * behind is taken, since a write that it lacks may be one that it has no room for.
 *
 * So has a member that restarted, unless its disk is an old copy. That would be behind
 * another, so it takes two, or an answer from every member that is still in the cluster.
 *
 * Each attempt starts at another member, so that a damaged one is not always the source.
 * With @any, the positions are still rising, and tell nothing.
 */
static int source_choose(struct move *move, bool any)
{
	uint32_t count = move->record.members.count, holders = 0, absent = 0;
	struct candidate *live = NULL, *restarted = NULL;

	for (uint32_t i = 0; i < count; i++) {
		struct candidate *member = &move->candidates[(move->record.claimed + i) % count];
		uint64_t position = member->seat.state.position;

		holders += member->holds;
		absent += !member->answered && member->seat.link->node->added;
		if (is_live(member) && (!live || (!any && position < live->seat.state.position)))
			live = member;
		if (member->holds && (!restarted || position > restarted->seat.state.position))
			restarted = member;
	}
	move->source = live ?: restarted;
	if (live || !move->record.epoch || (restarted && (holders > 1 || !absent)))
		return 0;
	return unavailable(move, restarted
					 ? "has only a restarted replica, which may be out of date"
					 : "has no replica of its latest epoch within reach");
}

static void choose(struct move *move, struct candidate *candidate, uint32_t limit)
{
	struct link *link = candidate->seat.link;

	if (candidate->seat.pool && move->places.count < limit &&
	    !places_have_node(&move->places, link->node)) {
		move->chosen[move->places.count] = candidate;
		move->places.links[move->places.count++] = link;
	}
}

/* Makes the pool there if need be. */
static int homes_choose(struct move *move, uint32_t limit)
{
	const struct places *homes = &move->layout->homes[move->index];
	int rc = 0;

	for (uint32_t i = 0; !rc && i < homes->count && move->places.count < limit; i++) {
		struct candidate *home = move->candidates;

		while (home < move->candidates + move->count && home->seat.link != homes->links[i])
			home++;
		if (home == move->candidates + move->count) {
			move->count++;
			rc = probe(move, home, homes->links[i], SEAT_CREATE);
		} else if (home->answered && !home->seat.pool) {
			rc = probe(move, home, homes->links[i], SEAT_CREATE);
		}
		choose(move, home, limit);
	}
	return rc;
}

/* While clients wait, no more is copied than the minimum demands. The daemons do the rest later. */
static int members_choose(struct move *move, bool homeward)
{
	const struct layout *layout = move->layout;
	struct candidate *member;
	int rc = homeward ? homes_choose(move, layout->replicas) : 0;

	if (move->source)
		choose(move, move->source, layout->replicas);
	for_each_member(member, move) {
		if (is_live(member))
			choose(move, member, layout->replicas);
	}
	for_each_member(member, move)
		choose(move, member, layout->minimum);
	rc = rc ?: homes_choose(move, layout->minimum);
	if (!rc && move->places.count < layout->minimum)
		return unavailable(move, "has fewer replicas within reach than its minimum");
	return rc;
}

/* Claiming an epoch would undo the work of a mover that is still busy. */
static int movers_await(struct move *move)
{
	uint64_t patience_ms = PATIENCE_SILENCES * move->cluster->silence_ns / NS_PER_MS;

	for (uint32_t i = 0; i < move->count; i++) {
		const struct replica_state *state = &move->candidates[i].seat.state;

		if (state->promised > move->record.epoch && state->idle_ms < patience_ms)
			return failure(&move->cluster->err, -EAGAIN,
				       "partition %u of pool \"%s\" is changing its epoch",
				       move->index, move->layout->name);
	}
	return 0;
}

static int plan(struct move *move, bool *working)
{
	const struct intent *intent = move->intent;
	const struct candidate *member;
	bool broken = false; /* as far as leases and answers tell */
	int rc = movers_await(move);

	if (rc)
		return rc;
	*working = move->record.epoch;
	for_each_member(member, move) {
		const struct replica_state *state = &member->seat.state;

		*working &= in_force(state, move->record.epoch);
		broken |= member->answered ? !in_force(state, move->record.epoch)
					   : !member->seat.link->node->alive;
	}
	/* A daemon that alone cannot reach a member must not drop it. */
	if (intent->tend && !broken && !*working)
		return unavailable(move, "has a member that does not answer");
	if (intent->writer && intent->writer != move->record.writer && !intent->take_over)
		rc = members_unattended(move);

	rc = rc ?: source_choose(move, *working && intent->homeward)
		?: members_choose(move, !move->record.epoch || (*working && intent->homeward));
	if (!rc && intent->homeward)
		rc = movers_await(move); /* now the newcomers' too */
	if (rc || !intent->tend || !*working || !places_same(&move->places, &move->record.members))
		return rc;
	move->cluster->err = move->absence;
	return -EALREADY;
}

static int fence(struct move *move, struct candidate *candidate)
{
	int rc;

	if (!candidate->seat.pool || candidate->approached)
		return 0;
	rc = seat_ask(&candidate->seat,
		      (struct replica_request){ REPLICA_CLAIM, .epoch = move->record.claimed });
	/* A writer may lack the right to claim a replica that a daemon has only just made. */
	if (is_denied(rc) && move->record.epoch && !candidate->seat.state.promised)
		return -EAGAIN;
	/* An earlier mover may have begun to copy over it since the probe. */
	if (!rc && candidate->holds && candidate->seat.state.installed < move->record.epoch)
		return failure(&move->cluster->err, -EAGAIN, "a replica changed meanwhile");
	return rc;
}

/* Copies to the newcomers while the old epoch goes on. */
static int approach(struct move *move, bool *any)
{
	struct seat *source = &move->source->seat;
	int rc = seat_ask(source,
			  (struct replica_request){ REPLICA_READ, .epoch = move->record.epoch });

	for (uint32_t i = 0; !rc && i < move->places.count; i++) {
		struct candidate *target = move->chosen[i];

		if (target->holds)
			continue;
		target->copy = (struct copy){ .source = source, .target = &target->seat };
		rc = fence(move, target) ?: copy_approach(&target->copy);
		*any = target->approached = true;
	}
	return rc;
}

static int equalise(struct move *move, struct candidate *target)
{
	const struct replica_state *ours = &target->seat.state, *theirs = &move->source->seat.state;

	if (target == move->source)
		return 0;
	if (!target->approached)
		target->copy =
			(struct copy){ .source = &move->source->seat, .target = &target->seat };
	/* Then both have had the same writes in the same order, up to their positions. */
	if (is_live(target) && is_live(move->source) && ours->installed == theirs->installed &&
	    !move->intent->distrust) {
		if (ours->position == theirs->position)
			return 0;
		target->copy.related = true;
		target->copy.since = MIN(ours->floor, theirs->floor);
	}
	return copy_finish(&target->copy);
}

static int install(struct move *move, uint64_t *position)
{
	struct replica_request request = { .action = REPLICA_INSTALL };
	int rc = 0;

	for (uint32_t i = 0; i < move->count; i++)
		request.version = MAX(request.version, move->candidates[i].seat.state.version);
	if (move->source) {
		request.floor = move->source->seat.state.floor;
		request.position = move->source->seat.state.position +
				   (is_live(move->source) ? 0 : POSITION_GAP);
	}
	*position = request.position;
	/* One at a time, so that at most one is void; the source last, for it is compared with. */
	for (uint32_t i = 0; !rc && i < move->places.count; i++) {
		struct candidate *target = move->chosen[i];

		if (target != move->source)
			rc = (move->source ? equalise(move, target) : 0)
				     ?: seat_ask(&target->seat, request);
	}
	if (!rc && move->source && places_have(&move->places, move->source->seat.link))
		rc = seat_ask(&move->source->seat, request);
	return rc;
}

static int commit(struct move *move, uint64_t position)
{
	struct seat *seats[PMKV_REPLICAS_MAX];
	struct record next = move->record;
	struct error verdict;
	int compared = 0, rc;

	for (uint32_t i = 0; i < move->places.count; i++)
		seats[i] = &move->chosen[i]->seat;
	if (move->intent->verified)
		compared = copies_compare(seats, move->places.count, move->intent->verified);
	verdict = move->cluster->err;

	next.epoch = next.claimed;
	next.position = position;
	next.writer = move->intent->writer ?: next.writer;
	next.members = move->places;
	rc = record_save(move->layout, move->index, &next);
	if (rc)
		return rc;
	move->record = next;
	move->cluster->err = verdict;
	return compared;
}

static int move_run(struct move *move)
{
	bool working, approached = false;
	uint64_t position;
	int rc = members_probe(move, SEAT_WRITE) ?: plan(move, &working);

	if (rc)
		return rc;
	move->record.claimed++;
	rc = record_save(move->layout, move->index, &move->record);
	if (!rc && working && move->intent->homeward)
		rc = approach(move, &approached);
	for (uint32_t i = 0; !rc && i < move->count; i++)
		rc = fence(move, &move->candidates[i]);
	if (rc)
		return rc;

	/* Only now do the positions stand still. A source that was copied from must stay it. */
	if (!approached)
		rc = source_choose(move, false);
	else if (!is_live(move->source))
		rc = failure(&move->cluster->err, -EAGAIN, "a plugin failed during the copy");
	return rc ?: install(move, &position) ?: commit(move, position);
}

static void move_end(struct move *move)
{
	for (uint32_t i = 0; i < move->count; i++)
		seat_close(&move->candidates[i].seat);
}

int partition_move(const struct layout *layout, uint32_t index, struct record *record,
		   const struct intent *intent)
{
	struct move move = { layout->cluster, layout, index, *record, .intent = intent };
	int rc = move_run(&move);

	move_end(&move);
	*record = move.record;
	return rc;
}

int partition_unattended(const struct layout *layout, uint32_t index, const struct record *record)
{
	struct move move = { layout->cluster, layout, index, *record,
			     .intent = &(struct intent){ 0 } };
	int rc = members_probe(&move, SEAT_READ) ?: members_unattended(&move);

	move_end(&move);
	return rc;
}
