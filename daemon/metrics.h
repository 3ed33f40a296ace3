/* SPDX-License-Identifier: BSD-3-Clause */
/* The exporter: every shard's metrics over HTTP, on a thread of its own. */
#ifndef DAEMON_METRICS_H
#define DAEMON_METRICS_H

#include "config.h"
#include "keys.h"
#include "shard/shard.h"

struct exporter {
	struct MHD_Daemon *http; /* NULL unless it runs */
	size_t count;
	struct shard *shards[ITEMS_MAX];
};

/* Checks the key "metrics", if there is one. Opens nothing. */
int exporter_check(const struct config *config, struct error *err);

/* Does nothing without that key. Unless @remote, an address beyond loopback is refused. */
int exporter_start(struct exporter *exporter, const struct config *config, bool remote,
		   struct error *err);

/* Before the shards stop. */
void exporter_stop(struct exporter *exporter);

#endif
