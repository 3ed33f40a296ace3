// SPDX-License-Identifier: BSD-3-Clause
/*
 * What a daemon does for its partitions: drops dead members, takes in homes that are
 * no members, and wipes the replicas that have moved away. Any node may do any of it, and
 * one is chosen only to spare the others the work.
 */
#include "cluster/tend.h"

#include <syslog.h>

#include "cluster/internal.h"

#define SWEEP_SILENCES 5U

/* For each partition and each node, so that the load on etcd does not grow with the cluster. */
#define REST_NS (50 * NS_PER_US)

/* The replicas on one of this node's shards. */
struct holding {
	SLIST_ENTRY(holding) next;
	struct link *link;
	uint32_t id;
	uint32_t index;
	bool known; /* its pool is in the map */
	char name[];
};

struct pass {
	struct tender *tender;
	struct pmkv_cluster *cluster;
	struct node *self;
	struct link *listing;
	uint64_t partitions; /* of all pools */
	SLIST_HEAD(, holding) holdings;
};

/* Others are at work, or clients have yet to let go: neither is worth a line in the log. */
static void postpone(struct pass *pass, int rc)
{
	struct tender *tender = pass->tender;
	bool brief = rc == -EAGAIN || rc == -EFENCED || rc == -EINTR;
	uint64_t due_ns = monotonic_ns() + (brief ? 0 : pass->cluster->silence_ns);

	if (!brief && rc != -EBUSY && !*tender->trouble.text)
		tender->trouble = pass->cluster->err;
	tender->again_ns = MIN(tender->again_ns ?: due_ns, due_ns);
}

/* One pool's damaged entry must not keep the others from being tended. */
static int tolerate(struct pass *pass, int rc)
{
	if (rc != -EPROTONOSUPPORT)
		return rc;
	postpone(pass, rc);
	return 0;
}

/* The first that is alive, and is not among @except. */
static const struct node *first_alive(const struct places *places, const struct places *except)
{
	for (uint32_t i = 0; i < places->count; i++) {
		if (places->links[i]->node->alive && !places_have(except, places->links[i]))
			return places->links[i]->node;
	}
	return NULL;
}

/* A member has died or restarted since the record was written, or a move was left half done. */
static bool is_shaken(const struct record *record)
{
	bool shaken = record->claimed > record->epoch;

	for (uint32_t i = 0; i < record->members.count; i++) {
		uint64_t alive = record->members.links[i]->node->alive;

		shaken |= !alive || alive > record->modified;
	}
	return shaken;
}

static bool is_ours(const struct pass *pass, const struct places *homes,
		    const struct record *record, bool homeward)
{
	const struct node *newcomer = first_alive(homes, &record->members);

	if (!record->epoch)
		return false;
	if (homeward && newcomer)
		return pass->tender->sweeping ? places_have_node(homes, pass->self)
					      : newcomer == pass->self;
	if (homeward)
		return false;
	if (pass->tender->sweeping)
		return places_have_node(&record->members, pass->self);
	return is_shaken(record) &&
	       first_alive(&record->members, &(struct places){ 0 }) == pass->self;
}

static void partition_tend(struct pass *pass, const struct layout *layout, uint32_t index,
			   struct record *record, bool homeward)
{
	struct intent intent = { .tend = true, .homeward = homeward };
	int rc = record_load(layout, index, record)
			 ?: partition_move(layout, index, record, &intent);

	if (!rc)
		pass->tender->opts->log(LOG_INFO,
					"cluster: partition %u of pool \"%s\" is at epoch %" PRIu64
					", with %u of %u replicas",
					index, layout->name, record->epoch, record->members.count,
					layout->replicas);
	else if (rc != -EALREADY || homeward)
		postpone(pass, rc == -EALREADY && !*pass->cluster->err.text ? -EAGAIN : rc);
}

/* The shard refuses if a later epoch than @epoch has claimed the replica. */
static void holding_wipe(struct pass *pass, const struct holding *holding, uint64_t epoch)
{
	struct seat seat = { .cluster = pass->cluster, .link = holding->link };
	int rc = link_connect(pass->cluster, seat.link);

	rc = rc ?: seat_result(&seat, pmkv_pool_open(seat.link->conn, holding->name, 0, &seat.pool))
		?: seat_ask(&seat, (struct replica_request){ REPLICA_RETIRE, .epoch = epoch });
	seat_close(&seat);
	rc = rc ?: link_connect(pass->cluster, seat.link)
		?: seat_result(&seat, pmkv_pool_delete(seat.link->conn, holding->name));
	if (rc)
		postpone(pass, rc == -EFENCED ? -EBUSY : rc);
	else
		pass->tender->opts->log(LOG_INFO, "cluster: wiped the former replica \"%s\"",
					holding->name);
}

static void strays_wipe(struct pass *pass, const struct layout *layout,
			const struct record *records)
{
	struct holding *holding;

	SLIST_FOREACH(holding, &pass->holdings, next) {
		if (holding->id != layout->id || holding->index >= layout->partitions)
			continue;
		holding->known = true;
		if (records[holding->index].epoch &&
		    !places_have(&records[holding->index].members, holding->link) &&
		    !places_have(&layout->homes[holding->index], holding->link))
			holding_wipe(pass, holding, records[holding->index].claimed);
	}
}

/* Clients wait for the repairs, so those come before any long copy. */
static int layout_repair(struct layout *layout, void *arg)
{
	struct pass *pass = arg;
	struct record *records;
	int rc = records_load(layout, &records);

	for (uint32_t i = 0; !rc && i < layout->partitions && !pass->cluster->stopping; i++) {
		if (is_ours(pass, &layout->homes[i], &records[i], false))
			partition_tend(pass, layout, i, &records[i], false);
	}
	pass->partitions += layout->partitions;
	if (!rc)
		strays_wipe(pass, layout, records);
	free(records);
	return tolerate(pass, rc);
}

/* Goes on until a node comes or goes, since the repairs are then due again. */
static int layout_gather(struct layout *layout, void *arg)
{
	struct pass *pass = arg;
	uint64_t before = pass->cluster->alive_sum;
	struct record *records;
	int rc = records_load(layout, &records);

	for (uint32_t i = 0; !rc && i < layout->partitions && !pass->cluster->stopping; i++) {
		if (!is_ours(pass, &layout->homes[i], &records[i], true))
			continue;
		partition_tend(pass, layout, i, &records[i], true);
		rc = nodes_load(pass->cluster);
		if (!rc && before != pass->cluster->alive_sum)
			rc = -EAGAIN;
	}
	free(records);
	return tolerate(pass, rc);
}

static int holding_add(const char *name, uint64_t size, void *arg)
{
	struct pass *pass = arg;
	struct holding *holding = calloc(1, sizeof(*holding) + strlen(name) + 1);

	if (!holding)
		return no_memory(pass->cluster);
	if (!local_name_read(name, &holding->id, &holding->index)) {
		free(holding);
		return 0;
	}
	holding->link = pass->listing;
	memcpy(holding->name, name, strlen(name) + 1);
	SLIST_INSERT_HEAD(&pass->holdings, holding, next);
	return 0;
}

static void holdings_list(struct pass *pass)
{
	for (uint32_t i = 0; i < pass->self->shard_count; i++) {
		struct link *link = pass->listing = pass->self->links[i];
		int rc = link_connect(pass->cluster, link)
				 ?: link_result(pass->cluster, link,
						pmkv_pool_list(link->conn, holding_add, pass));

		if (rc)
			postpone(pass, rc);
	}
}

static int deleted_wipe(const struct etcd_entry *entry, void *arg)
{
	unsigned long id = strtoul(entry->key + strlen("deleted/"), NULL, 16);
	struct pass *pass = arg;
	struct holding *holding;

	SLIST_FOREACH(holding, &pass->holdings, next) {
		if (holding->id == id && !holding->known)
			holding_wipe(pass, holding, REPLICA_NUMBER_MAX);
	}
	return 0;
}

static int pass_run(struct pass *pass)
{
	struct pmkv_cluster *cluster = pass->cluster;
	const struct holding *holding;
	bool unknown = false;
	int rc = nodes_load(cluster);

	pass->self = node_find(cluster, pass->tender->opts->node);
	if (rc || !pass->self || !pass->self->alive)
		return rc ?: -EAGAIN;
	holdings_list(pass);
	rc = tolerate(pass, layouts_visit(cluster, NULL, layout_repair, pass));
	SLIST_FOREACH(holding, &pass->holdings, next)
		unknown |= !holding->known;
	if (!rc && unknown)
		rc = etcd_get(cluster->etcd, "deleted/", 0, deleted_wipe, pass);
	return rc ?: layouts_visit(cluster, NULL, layout_gather, pass);
}

static bool is_due(struct tender *tender)
{
	uint64_t now_ns = monotonic_ns();

	tender->sweeping = tender->sweep_ns && now_ns >= tender->sweep_ns;
	if (atomic_exchange(&tender->urgent, false))
		return true;
	return now_ns >= tender->rest_ns &&
	       (tender->revision != tender->tended || tender->sweeping ||
		(tender->again_ns && now_ns >= tender->again_ns));
}

void tend(struct tender *tender)
{
	struct pass pass = { .tender = tender, .cluster = tender->cluster };
	uint32_t shards;
	int rc;

	if (!tender->member || !is_due(tender))
		return;
	tender->tended = tender->revision;
	tender->again_ns = 0;
	tender->trouble.text[0] = '\0';
	rc = pass_run(&pass);
	if (rc)
		postpone(&pass, rc);
	tender->rest_ns =
		monotonic_ns() + REST_NS * pass.partitions * nodes_added(pass.cluster, &shards);
	/* A failed copy has changed etcd by its claim, which is no cause to try again at once. */
	if (*tender->trouble.text)
		tender->rest_ns = MAX(tender->rest_ns, tender->again_ns);
	if (tender->sweeping || !tender->sweep_ns)
		tender->sweep_ns = monotonic_ns() + SWEEP_SILENCES * pass.cluster->silence_ns;

	if (*tender->trouble.text && strcmp(tender->trouble.text, tender->reported.text) != 0)
		tender->opts->log(LOG_WARNING, "cluster: %s", tender->trouble.text);
	tender->reported = tender->trouble;
	while (!SLIST_EMPTY(&pass.holdings)) {
		struct holding *holding = SLIST_FIRST(&pass.holdings);

		SLIST_REMOVE_HEAD(&pass.holdings, next);
		free(holding);
	}
}
