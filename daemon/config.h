/* SPDX-License-Identifier: BSD-3-Clause */
/* A checked configuration, in pmkv's own terms. */
#ifndef DAEMON_CONFIG_H
#define DAEMON_CONFIG_H

#include "json.h"
#include "listen.h"

#define LISTEN_MAX 16 /* addresses of one shard */
#define PATHS_MAX  32 /* devices of one shard */
#define UNPINNED   (-1)

struct shard_config {
	cJSON *json;
	char name[24]; /* "shards[N]" */
	/* A directory, or devdax devices, or none for anonymous memory. Ended by NULL. */
	const char *paths[PATHS_MAX + 1];
	int core;
	size_t listen_count;
	struct listen_addr listen[LISTEN_MAX];
};

struct config {
	cJSON *json; /* owns every string; printed, it is a configuration with the same meaning */
	size_t shard_count;
	struct shard_config *shards;
};

/*
 * Checks config->json, rewrites MCAS's keys in it as pmkv's, and fills in the
 * rest of @config. Opens nothing. Errors start with the key's path.
 */
int config_build(struct config *config, struct error *err);

/* Also after config_build() failed. */
void config_free(struct config *config);

#endif
