// SPDX-License-Identifier: BSD-3-Clause
/*
 * The limits on creating and growing pools; this runs in jobs. Nothing is stored for them: a
 * principal is charged for every pool that it may create or administer, as the catalog lists it.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "shard/internal.h"

struct usage {
	size_t pools;
	uint64_t bytes; /* that the job's principal is charged for */
	bool exists;	/* the job's pool, which neither counts */
};

static void count_pool(struct usage *usage, const struct job *job, const char *name, uint64_t size)
{
	usage->pools++;
	if (principal_rights(job->principal, name, strlen(name)) & (MAY_CREATE | MAY_ADMINISTER))
		usage->bytes += size;
}

static bool is_claimed(const struct shard *shard, const char *name)
{
	const struct job *claim;

	LIST_FOREACH(claim, &shard->claims, claim_link) {
		if (!strcmp(claim->pool->name, name))
			return true;
	}
	return false;
}

/* A pool that another job is creating or growing counts at the size that it will have. */
static int measure(struct job *job, struct usage *usage)
{
	struct catalog_entry *entries;
	const struct job *claim;
	size_t count;
	int rc = catalog_list(job->shard->catalog, &entries, &count, &job->err);

	if (rc)
		return rc;
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(entries[i].name, job->pool->name))
			usage->exists = true;
		else if (!is_claimed(job->shard, entries[i].name))
			count_pool(usage, job, entries[i].name, entries[i].size);
	}
	free(entries);
	LIST_FOREACH(claim, &job->shard->claims, claim_link)
		count_pool(usage, job, claim->pool->name, claim->size);
	return 0;
}

static int judge(struct job *job, const struct usage *usage)
{
	const struct principal *principal = job->principal;
	const char *name = job->pool->name;

	if (job->create && usage->exists)
		return failure(&job->err, -EEXIST,
			       "pool \"%s\" exists already: open it, or choose another name", name);
	if (job->create && !(principal_rights(principal, name, strlen(name)) & MAY_CREATE))
		return failure(
			&job->err, -EACCES,
			"principal \"%s\" lacks the right to create pool \"%s\"; see pmkvadm access grant",
			principal->name, name);
	if (job->create && usage->pools >= job->shard->opts.pools_max)
		return failure(
			&job->err, -EDQUOT,
			"the shard has its %u pools; delete one, or raise limits.pools in the configuration",
			job->shard->opts.pools_max);
	if (principal && usage->bytes + job->size > principal->quota_bytes)
		return failure(
			&job->err, -EDQUOT,
			"principal \"%s\" would have %" PRIu64
			" MiB of pools, and its quota is %" PRIu64
			" MiB; delete a pool, or have the quota raised with pmkvadm access set",
			principal->name, (usage->bytes + job->size) / MIB,
			principal->quota_bytes / MIB);
	return 0;
}

int quota_claim(struct job *job)
{
	struct shard *shard = job->shard;
	struct usage usage = { 0 };
	int rc = 0;

	pthread_mutex_lock(&shard->claims_lock);
	if (job->principal || (job->create && !shard->opts.embedded))
		rc = measure(job, &usage) ?: judge(job, &usage);
	if (!rc)
		LIST_INSERT_HEAD(&shard->claims, job, claim_link);
	pthread_mutex_unlock(&shard->claims_lock);
	return rc;
}

void quota_release(struct job *job)
{
	pthread_mutex_lock(&job->shard->claims_lock);
	LIST_REMOVE(job, claim_link);
	pthread_mutex_unlock(&job->shard->claims_lock);
}
