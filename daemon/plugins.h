/* SPDX-License-Identifier: BSD-3-Clause */
/* From a shard's ado_ keys to the options of its plugins. */
#ifndef DAEMON_PLUGINS_H
#define DAEMON_PLUGINS_H

#include <pmkv/pmkv.h>

#include "config.h"
#include "keys.h"

struct plugin_config {
	struct pmkv_plugin_opts opts;
	cpu_set_t cores; /* empty for any */
	const char *names[ITEMS_MAX + 1];
	char *params[ITEMS_MAX + 1];
};

/* Rewrites MCAS's names for plugins and for their host, and shares out resources.ado_cores. */
void plugins_map(const struct config *config);

/* Returns whether the shard has plugins. Free @out either way. */
bool plugins_read(const struct config *config, const struct shard_config *shard,
		  struct plugin_config *out);
void plugins_free(struct plugin_config *plugins);

#endif
