// SPDX-License-Identifier: BSD-3-Clause
/* The cluster's map in etcd: a layout for each pool, and a record for each partition. */
#include <bsd/string.h>

#include "cluster/internal.h"

#define MAP_FORMAT 1U

/* Reads the fields of one entry, and notes whether all were sound. */
struct reading {
	struct pmkv_cluster *cluster;
	const struct etcd_entry *entry;
	bool sound;
};

static uint64_t number_read(struct reading *reading, const char *name, uint64_t min, uint64_t max)
{
	double number = cJSON_GetNumberValue(member_of(reading->entry->value, name));

	if (number >= (double)min && number <= (double)max)
		return (uint64_t)number;
	reading->sound = false;
	return min;
}

/* An array of "NODE/SHARD". */
static void places_read(struct reading *reading, const cJSON *array, struct places *places)
{
	const cJSON *item;

	places->count = 0;
	reading->sound &= cJSON_IsArray(array);
	cJSON_ArrayForEach(item, array) {
		char *slash = strchr(cJSON_GetStringValue(item) ?: "", '/');
		struct link *link = NULL;

		if (slash && places->count < PMKV_REPLICAS_MAX) {
			*slash = '\0';
			link = link_get(reading->cluster, item->valuestring,
					(uint32_t)strtoul(slash + 1, NULL, 10));
		}
		if (link && !places_have_node(places, link->node))
			places->links[places->count++] = link;
		else
			reading->sound = false;
	}
}

static int reading_end(const struct reading *reading)
{
	if (reading->sound)
		return 0;
	return failure(
		&reading->cluster->err, -EPROTONOSUPPORT,
		"etcd's entry %.300s is damaged, or is from a newer pmkv; restore it, or upgrade",
		reading->entry->key);
}

/* Nodes' names need no escapes. */
static void places_write(FILE *out, const struct places *places)
{
	fputc('[', out);
	for (uint32_t i = 0; i < places->count; i++)
		fprintf(out, "%s\"%s/%u\"", i ? "," : "", places->links[i]->node->name,
			places->links[i]->shard);
	fputc(']', out);
}

static void layout_key(const char *name, char key[ETCD_KEY_SIZE])
{
	snprintf(key, ETCD_KEY_SIZE, "pools/%s", name);
}

struct layouts {
	struct pmkv_cluster *cluster;
	layout_fn *visit;
	void *arg;
	bool found;
	struct error damage; /* of an entry that was passed over */
};

static int layout_skip(struct layouts *layouts, const struct reading *reading)
{
	(void)reading_end(reading);
	layouts->damage = layouts->cluster->err;
	return 0;
}

static int layout_read(const struct etcd_entry *entry, void *arg)
{
	struct layouts *layouts = arg;
	struct reading reading = { layouts->cluster, entry, true };
	struct layout layout = { .cluster = layouts->cluster,
				 .created = entry->created,
				 .modified = entry->modified };
	const cJSON *homes = member_of(entry->value, "homes"), *item;
	uint32_t index = 0;
	int rc;

	strlcpy(layout.name, entry->key + strlen("pools/"), sizeof(layout.name));
	number_read(&reading, "format", MAP_FORMAT, MAP_FORMAT);
	layout.id = (uint32_t)number_read(&reading, "id", 0, UINT32_MAX);
	layout.replicas = (uint32_t)number_read(&reading, "replicas", 1, PMKV_REPLICAS_MAX);
	layout.minimum = (uint32_t)number_read(&reading, "minimum", 1, layout.replicas);
	layout.bytes = number_read(&reading, "bytes", 1, PMKV_POOL_MAX);
	layout.expected_count = number_read(&reading, "expected_count", 0, REPLICA_NUMBER_MAX);
	layout.partitions = (uint32_t)cJSON_GetArraySize(homes);
	reading.sound &= layout.partitions && layout.partitions <= PMKV_PARTITIONS_MAX;
	if (!reading.sound)
		return layout_skip(layouts, &reading);

	layout.homes = calloc(layout.partitions, sizeof(*layout.homes));
	if (!layout.homes)
		return no_memory(layout.cluster);
	cJSON_ArrayForEach(item, homes)
		places_read(&reading, item, &layout.homes[index++]);
	layouts->found = true;
	rc = reading.sound ? layouts->visit(&layout, layouts->arg) : layout_skip(layouts, &reading);
	free(layout.homes);
	return rc;
}

/* Of pool @name, or of all if that is NULL. A damaged one fails the call only at its end. */
int layouts_visit(struct pmkv_cluster *cluster, const char *name, layout_fn *visit, void *arg)
{
	struct layouts layouts = { cluster, visit, .arg = arg };
	char key[ETCD_KEY_SIZE];
	int rc = name ? wire_check_name(name, strlen(name), &cluster->err) : 0;

	if (rc)
		return rc;
	if (name && strlen(name) > PMKV_CLUSTER_NAME_MAX)
		return failure(&cluster->err, -E2BIG,
			       "the pool's name is too long; in a cluster the limit is %u bytes",
			       PMKV_CLUSTER_NAME_MAX);
	layout_key(name ?: "", key);
	rc = etcd_get(cluster->etcd, key, 0, layout_read, &layouts);
	if (!rc && *layouts.damage.text)
		return failure(&cluster->err, -EPROTONOSUPPORT, "%s", layouts.damage.text);
	if (!rc && name && !layouts.found)
		return failure(&cluster->err, -ENOENT, "the cluster has no pool named \"%s\"",
			       name);
	return rc;
}

static int layout_take(struct layout *layout, void *arg)
{
	*(struct layout *)arg = *layout;
	layout->homes = NULL;
	return 0;
}

/* The caller frees the homes, whatever the result. */
int layout_load(struct pmkv_cluster *cluster, const char *name, struct layout *layout)
{
	*layout = (struct layout){ .cluster = cluster };
	return layouts_visit(cluster, name ?: "", layout_take, layout);
}

int layout_refresh(struct layout *layout)
{
	struct layout now;
	int rc = layout_load(layout->cluster, layout->name, &now);

	if (rc == -ENOENT ||
	    (!rc && (now.id != layout->id || now.partitions != layout->partitions)))
		rc = failure(&layout->cluster->err, -ESTALE,
			     "pool \"%s\" has been deleted; close it", layout->name);
	free(rc ? now.homes : layout->homes);
	if (!rc)
		*layout = now;
	return rc;
}

int layout_save(struct layout *layout)
{
	struct etcd *etcd = layout->cluster->etcd;
	char key[ETCD_KEY_SIZE], *text = NULL;
	size_t len;
	FILE *out = open_memstream(&text, &len);
	int rc;

	if (!out)
		return no_memory(layout->cluster);
	fprintf(out,
		"{\"format\":%u,\"id\":%u,\"replicas\":%u,\"minimum\":%u,\"bytes\":%" PRIu64
		",\"expected_count\":%" PRIu64 ",\"homes\":",
		MAP_FORMAT, layout->id, layout->replicas, layout->minimum, layout->bytes,
		layout->expected_count);
	for (uint32_t i = 0; i < layout->partitions; i++) {
		fputc(i ? ',' : '[', out);
		places_write(out, &layout->homes[i]);
	}
	fputs("]}", out);
	rc = ferror(out);
	layout_key(layout->name, key);
	if (fclose(out) || rc)
		rc = no_memory(layout->cluster);
	else
		rc = etcd_commit(etcd, &(struct etcd_txn){ { { key, false, layout->modified } },
							   { { key, text, 0 } } });
	free(text);
	if (!rc) {
		layout->modified = etcd_revision(etcd);
		layout->created = layout->created ?: layout->modified;
	}
	return rc;
}

/* Only the mark that it leaves lets a node wipe a replica, so a new, empty etcd loses no data. */
int layout_delete(const struct layout *layout, uint64_t revision)
{
	char key[ETCD_KEY_SIZE], records[32], mark[32];

	layout_key(layout->name, key);
	snprintf(records, sizeof(records), "partitions/%08x/", layout->id);
	snprintf(mark, sizeof(mark), "deleted/%08x", layout->id);
	return etcd_commit(
		layout->cluster->etcd,
		&(struct etcd_txn){
			{ { key, true, layout->created }, { records, false, revision } },
			{ { key, NULL, 0 }, { records, NULL, 0 }, { mark, "true", 0 } } });
}

static void record_key(const struct layout *layout, uint32_t index, char key[ETCD_KEY_SIZE])
{
	snprintf(key, ETCD_KEY_SIZE, "partitions/%08x/%u", layout->id, index);
}

struct records {
	const struct layout *layout;
	struct record *records;
	uint32_t first;
	uint32_t count;
};

static int record_read(const struct etcd_entry *entry, void *arg)
{
	const struct records *wanted = arg;
	struct reading reading = { wanted->layout->cluster, entry, true };
	unsigned long at = strtoul(strrchr(entry->key, '/') + 1, NULL, 10) - wanted->first;
	struct record record = { .modified = entry->modified };

	record.epoch = number_read(&reading, "epoch", 0, REPLICA_NUMBER_MAX);
	record.claimed = number_read(&reading, "claimed", record.epoch, REPLICA_NUMBER_MAX);
	record.position = number_read(&reading, "position", 0, REPLICA_NUMBER_MAX);
	record.writer = number_read(&reading, "writer", 0, REPLICA_NUMBER_MAX);
	places_read(&reading, member_of(entry->value, "members"), &record.members);
	reading.sound &= at < wanted->count && !record.epoch == !record.members.count;
	if (reading.sound)
		wanted->records[at] = record;
	return reading_end(&reading);
}

/* A failure leaves @record as it was. */
int record_load(const struct layout *layout, uint32_t index, struct record *record)
{
	struct record found = { 0 };
	char key[ETCD_KEY_SIZE];
	int rc;

	record_key(layout, index, key);
	rc = etcd_get(layout->cluster->etcd, key, 0, record_read,
		      &(struct records){ layout, &found, index, 1 });
	if (!rc)
		*record = found;
	return rc;
}

/* The caller frees them, whatever the result. */
int records_load(const struct layout *layout, struct record **records)
{
	char key[32];

	*records = calloc(layout->partitions, sizeof(**records));
	if (!*records)
		return no_memory(layout->cluster);
	snprintf(key, sizeof(key), "partitions/%08x/", layout->id);
	return etcd_get(layout->cluster->etcd, key, 0, record_read,
			&(struct records){ layout, *records, 0, layout->partitions });
}

int record_save(const struct layout *layout, uint32_t index, struct record *record)
{
	struct etcd *etcd = layout->cluster->etcd;
	char key[ETCD_KEY_SIZE], pool[ETCD_KEY_SIZE], text[512];
	FILE *out = fmemopen(text, sizeof(text), "w");
	int rc;

	if (!out)
		return no_memory(layout->cluster);
	fprintf(out,
		"{\"epoch\":%" PRIu64 ",\"claimed\":%" PRIu64 ",\"position\":%" PRIu64
		",\"writer\":%" PRIu64 ",\"members\":",
		record->epoch, record->claimed, record->position, record->writer);
	places_write(out, &record->members);
	fputc('}', out);
	fclose(out);

	record_key(layout, index, key);
	layout_key(layout->name, pool);
	rc = etcd_commit(etcd, &(struct etcd_txn){ { { key, false, record->modified },
						     { pool, true, layout->created } },
						   { { key, text, 0 } } });
	if (!rc)
		record->modified = etcd_revision(etcd);
	return rc;
}
