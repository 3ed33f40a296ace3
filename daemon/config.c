// SPDX-License-Identifier: BSD-3-Clause
#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "plugins.h"
#include "provider.h"
#include "schema.h"

#define MCAS_SOCKETS_PORT 11921
#define HOST_LOOPBACK	  "127.0.0.1"

static bool holds(const cJSON *object, const char *key, const char *text)
{
	const char *found = json_string(object, key);

	return found && !strcmp(found, text);
}

static void drop(cJSON *object, const char *key)
{
	cJSON_DeleteItemFromObjectCaseSensitive(object, key);
}

/* Leaves one of: data; default_backend as mapstore; dax_config with several paths. */
static int map_storage(struct shard_config *shard, struct error *err)
{
	cJSON *json = shard->json, *dax = json_get(json, "dax_config");
	bool anonymous = holds(json, "default_backend", "mapstore");
	int dax_count = cJSON_GetArraySize(dax);

	if (json_get(json, "data") && (anonymous || dax_count))
		return failure(err, -EINVAL, "%s.data: expected either this or %s, not both",
			       shard->name, anonymous ? "the mapstore backend" : "dax_config");
	if (anonymous) {
		if (dax_count)
			log_line(
				LOG_WARNING,
				"%s.dax_config: ignored; mapstore keeps its pools in anonymous memory",
				shard->name);
		drop(json, "dax_config");
		return 0;
	}

	drop(json, "default_backend");
	if (dax_count > PATHS_MAX)
		return failure(err, -E2BIG, "%s.dax_config: expected at most %d devices",
			       shard->name, PATHS_MAX);
	if (dax_count > 1) {
		for (int i = 0; i < dax_count; i++)
			shard->paths[i] = json_string(cJSON_GetArrayItem(dax, i), "path");
		return 0;
	}
	if (dax_count)
		or_exit(cJSON_AddStringToObject(json, "data", json_string(dax->child, "path")));
	drop(json, "dax_config");

	shard->paths[0] = json_string(json, "data");
	if (!shard->paths[0])
		return failure(
			err, -EINVAL,
			"%s.data: missing; expected a directory or a devdax device, or else dax_config, or mapstore as the default_backend",
			shard->name);
	if (!strncmp(shard->paths[0], "~/", 2))
		return failure(err, -EINVAL, "%s.data: '~' is not expanded; expected the full path",
			       shard->name);
	return 0;
}

/* The URI that port, addr, net and net_providers describe. */
static void mcas_uri(const cJSON *root, const cJSON *json, char uri[URI_SIZE])
{
	const char *host = json_string(json, "addr");
	int port = json_int(json, "port", 0);
	bool bare_ipv6;

	if (!port)
		port = holds(root, "net_providers", "sockets") ? MCAS_SOCKETS_PORT
							       : PV_DEFAULT_PORT;
	if (!host)
		host = json_get(json, "net") && !holds(json, "net", "lo") ? HOST_ANY
									  : HOST_LOOPBACK;
	bare_ipv6 = *host != '[' && strchr(host, ':');
	snprintf(uri, URI_SIZE, "%s%s%.*s%s:%d",
		 holds(root, "net_providers", "verbs") ? VERBS_SCHEME : TCP_SCHEME,
		 bare_ipv6 ? "[" : "", NI_MAXHOST, host, bare_ipv6 ? "]" : "", port);
}

/* Parses one address, and holds it against all that came before. @key is where it came from. */
static int add_address(const struct config *config, struct shard_config *shard, const char *uri,
		       const char *key, struct error *err)
{
	struct listen_addr address;

	if (shard->listen_count == LISTEN_MAX)
		return failure(err, -E2BIG, "%s.listen: expected at most %d addresses", shard->name,
			       LISTEN_MAX);
	if (listen_parse(uri, json_string(shard->json, "net"), &address, err))
		return failure(err, -EINVAL, "%s.%s: %s", shard->name,
			       strcmp(key, "port") ? key : "addr", err->text);

	for (const struct shard_config *other = config->shards; other <= shard; other++) {
		for (size_t i = 0; i < other->listen_count; i++) {
			if (listen_clash(&address, &other->listen[i]))
				return failure(
					err, -EADDRINUSE,
					"%s.%s: %s clashes with %s of %s; expected a %s of its own",
					shard->name, key, uri, other->listen[i].uri, other->name,
					address.host ? "port" : "socket");
		}
	}
	shard->listen[shard->listen_count++] = address;
	return 0;
}

/* Leaves listen, and net. */
static int map_addresses(const struct config *config, struct shard_config *shard, struct error *err)
{
	cJSON *json = shard->json, *listen = json_get(json, "listen"), *item;
	char key[32], uri[URI_SIZE];
	int rc;

	cJSON_ArrayForEach(item, listen) {
		snprintf(key, sizeof(key), "listen[%zu]", shard->listen_count);
		rc = add_address(config, shard, item->valuestring, key, err);
		if (rc)
			return rc;
	}
	if (listen && !json_get(json, "port") && !json_get(json, "addr")) {
		if (listen->child)
			return 0;
		return failure(err, -EINVAL, "%s.listen: expected at least one URI", shard->name);
	}

	mcas_uri(config->json, json, uri);
	drop(json, "port");
	drop(json, "addr");
	item = or_exit(cJSON_CreateString(uri));
	cJSON_AddItemToArray(listen ? listen : or_exit(cJSON_AddArrayToObject(json, "listen")),
			     item);
	return add_address(config, shard, item->valuestring, "port", err);
}

/* Holds each of a shard's paths against all that came before. */
static int check_paths(const struct config *config, const struct shard_config *shard,
		       struct error *err)
{
	const char *key = shard->paths[1] ? "dax_config" : "data";

	for (const char *const *path = shard->paths; *path; path++) {
		for (const struct shard_config *other = config->shards; other <= shard; other++) {
			for (const char *const *taken = other->paths; *taken && taken != path;
			     taken++) {
				if (same_path(*path, *taken))
					return failure(
						err, -EBUSY,
						"%s.%s: %s clashes with %s; expected a path of its own",
						shard->name, key, *path, other->name);
			}
		}
	}
	return 0;
}

/* Holds a shard's paths and core against those of the shards before it. */
static int check_sharing(const struct config *config, const struct shard_config *shard,
			 struct error *err)
{
	const char *directory = json_string(shard->json, "ado_directory");
	bool warned = shard->core == UNPINNED;

	for (const struct shard_config *other = config->shards; other < shard; other++) {
		const char *taken = json_string(other->json, "ado_directory");

		if (directory && taken && same_path(directory, taken))
			return failure(
				err, -EBUSY,
				"%s.ado_directory: %s clashes with %s; expected a path of its own",
				shard->name, directory, other->name);
		if (!warned && shard->core == other->core) {
			log_line(LOG_WARNING, "%s.core: shares core %d with %s, which slows both",
				 shard->name, shard->core, other->name);
			warned = true;
		}
	}
	return check_paths(config, shard, err);
}

static int build_shard(const struct config *config, struct shard_config *shard, struct error *err)
{
	int rc = map_storage(shard, err);

	if (rc)
		return rc;
	rc = map_addresses(config, shard, err);
	if (rc)
		return rc;
	shard->core = json_int(shard->json, "core", UNPINNED);

	drop(shard->json, "index");
	if (holds(shard->json, "security_mode", "none"))
		drop(shard->json, "security_mode");
	if (json_get(shard->json, "security_mode"))
		or_exit(cJSON_SetValuestring(json_get(shard->json, "security_mode"), "tls-auth"));
	return check_sharing(config, shard, err);
}

static int check_security(const cJSON *security, struct error *err)
{
	bool cert = json_get(security, "cert_path"), key = json_get(security, "key_path");

	if (json_get(security, "ca_path") && !(cert && json_get(security, "access_path")))
		return failure(
			err, -EINVAL,
			"security.ca_path: expected cert_path and access_path too, to say whom a certificate admits");
	if (cert == key)
		return 0;
	return failure(err, -EINVAL, "security.%s: missing; expected both cert_path and key_path",
		       cert ? "key_path" : "cert_path");
}

int config_build(struct config *config, struct error *err)
{
	cJSON *shards, *json;
	int rc = schema_check(config->json, err);

	if (!rc)
		rc = check_security(json_get(config->json, "security"), err);
	if (rc)
		return rc;
	shards = json_get(config->json, "shards");
	if (!shards->child)
		return failure(err, -EINVAL, "shards: expected at least one shard");

	config->shards = or_exit(calloc(cJSON_GetArraySize(shards), sizeof(*config->shards)));
	cJSON_ArrayForEach(json, shards) {
		struct shard_config *shard = &config->shards[config->shard_count];

		shard->json = json;
		snprintf(shard->name, sizeof(shard->name), "shards[%d]",
			 (int)config->shard_count++);
		rc = build_shard(config, shard, err);
		if (rc)
			return rc;
	}
	plugins_map(config);
	drop(config->json, "net_providers");
	return 0;
}

void config_free(struct config *config)
{
	cJSON_Delete(config->json);
	free(config->shards);
}
