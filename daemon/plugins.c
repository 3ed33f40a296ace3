// SPDX-License-Identifier: BSD-3-Clause
#include "plugins.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "schema.h"

#define MCAS_PREFIX "libcomponent-adoplugin-"
#define MCAS_SUFFIX ".so"

static void map_name(cJSON *name)
{
	char *text = name->valuestring;
	size_t prefix = strlen(MCAS_PREFIX), suffix = strlen(MCAS_SUFFIX), len = strlen(text);

	if (len <= prefix + suffix || strncmp(text, MCAS_PREFIX, prefix) != 0 ||
	    strcmp(text + len - suffix, MCAS_SUFFIX) != 0)
		return;
	text[len - suffix] = '\0';
	memmove(text, text + prefix, len - suffix - prefix + 1);
}

/* MCAS's own host cannot serve, and its files all name that. */
static void map_host(cJSON *root)
{
	const char *path = json_string(root, "ado_path");

	if (!path || !strcmp(basename(path), "pmkv-ado"))
		return;
	if (*path)
		log_line(LOG_WARNING, "ado_path: ignored, since it does not name pmkv-ado");
	cJSON_DeleteItemFromObjectCaseSensitive(root, "ado_path");
}

/* Gives a shard the next of the @shared cores, starting over when they run out. */
static void map_cores(cJSON *shard, const cpu_set_t *shared, int *next)
{
	const cJSON *count = json_get(shard, "ado_core_count");
	const char *own = json_string(shard, "ado_cores");
	char list[sizeof("1023,") * CPU_SETSIZE];
	char *end = list;

	if (own && *own)
		return;
	for (int taken = 0;
	     !taken || (count && taken < count->valuedouble && taken < CPU_COUNT(shared));
	     taken++) {
		while (!CPU_ISSET(*next % CPU_SETSIZE, shared))
			++*next;
		end += sprintf(end, "%s%d", taken ? "," : "", (*next)++ % CPU_SETSIZE);
	}
	cJSON_DeleteItemFromObjectCaseSensitive(shard, "ado_cores");
	or_exit(cJSON_AddStringToObject(shard, "ado_cores", list));
}

void plugins_map(const struct config *config)
{
	cpu_set_t shared;
	int next = 0;

	core_list_read(json_string(json_get(config->json, "resources"), "ado_cores") ?: "",
		       &shared);
	map_host(config->json);
	for (size_t i = 0; i < config->shard_count; i++) {
		cJSON *shard = config->shards[i].json, *names = json_get(shard, "ado_plugins"),
		      *name;

		cJSON_ArrayForEach(name, names)
			map_name(name);
		if (cJSON_GetArraySize(names) && CPU_COUNT(&shared))
			map_cores(shard, &shared, &next);
	}
}

static uint32_t flags_of(const cJSON *shard)
{
	uint32_t flags = 0;
	const cJSON *signal;

	cJSON_ArrayForEach(signal, json_get(shard, "ado_signals")) {
		if (!strcmp(signal->valuestring, "post-put"))
			flags |= PMKV_PLUGINS_POST_PUT;
		else if (!strcmp(signal->valuestring, "post-get"))
			flags |= PMKV_PLUGINS_POST_GET;
		else
			flags |= PMKV_PLUGINS_POST_ERASE;
	}
	if (cJSON_IsTrue(json_get(shard, "ado_network")))
		flags |= PMKV_PLUGINS_NETWORK;
	if (cJSON_IsTrue(json_get(shard, "ado_unconfined")))
		flags |= PMKV_PLUGINS_UNCONFINED;
	return flags;
}

bool plugins_read(const struct config *config, const struct shard_config *shard,
		  struct plugin_config *out)
{
	const cJSON *json = shard->json, *item;
	size_t names = 0, params = 0;

	*out = (struct plugin_config){
		.opts.size = sizeof(out->opts),
		.opts.flags = flags_of(json),
		.opts.names = out->names,
		.opts.params = (const char *const *)out->params,
		.opts.directory = json_string(json, "ado_directory"),
		.opts.host = json_string(config->json, "ado_path"),
		.opts.memory_bytes = (uint64_t)json_int(json, "ado_memory_mib", 0) * MIB,
		.opts.timeout_ms = (uint32_t)json_int(json, "ado_timeout_ms", 0),
	};
	core_list_read(json_string(json, "ado_cores") ?: "", &out->cores);
	cJSON_ArrayForEach(item, json_get(json, "ado_plugins"))
		out->names[names++] = item->valuestring;
	cJSON_ArrayForEach(item, json_get(json, "ado_params")) {
		char **param = &out->params[params++];

		or_exit(asprintf(param, "%s=%s", item->string, item->valuestring) < 0 ? NULL
										      : *param);
	}
	return names;
}

void plugins_free(struct plugin_config *plugins)
{
	for (char **param = plugins->params; *param; param++)
		free(*param);
}
