/* SPDX-License-Identifier: BSD-3-Clause */
/* What the commands on a cluster share. */
#ifndef PMKVADM_CLUSTER_H
#define PMKVADM_CLUSTER_H

#include <pmkv/cluster.h>

#include "adm.h"

/* A pool's partitions, summed. */
struct summary {
	char *name;
	uint64_t bytes;
	uint32_t partitions;
	uint32_t replicas;
	uint32_t minimum;
	uint32_t settled;
	uint32_t degraded;    /* with fewer live members than replicas */
	uint32_t unavailable; /* with fewer than the minimum */
};

struct summaries {
	struct summary *pools;
	size_t count;
};

/* Of pool @name, or of all for NULL. summaries_free() is due whatever the result. */
enum status summaries_load(struct adm *adm, const char *name, struct summaries *out);
void summaries_free(struct summaries *summaries);
void summary_report(cJSON *report, const struct summary *pool);

/* For a call that names a pool: DONE for 0, and otherwise explains. */
enum status pool_result(const struct adm *adm, int rc);

#endif
