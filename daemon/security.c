// SPDX-License-Identifier: BSD-3-Clause
#include "security.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "keys.h"
#include "log.h"
#include "schema.h"

#define CONNECTIONS_EACH 1024 /* of one principal, on one shard */
#define HANDSHAKE_MS	 10000

static int read_rule(struct rule *rule, const cJSON *json, struct error *err)
{
	size_t len = strlen(json->string);
	const cJSON *right;

	rule->prefix = len && json->string[len - 1] == '*';
	len -= rule->prefix;
	if ((len || !rule->prefix) && wire_check_name(json->string, len, err))
		return failure(err, -EINVAL, "pools: %s", err->text);
	memcpy(rule->name, json->string, len);
	cJSON_ArrayForEach(right, json) {
		for (uint32_t i = 0; right_names[i]; i++)
			rule->rights |= (uint32_t)!strcmp(right->valuestring, right_names[i]) << i;
	}
	return 0;
}

/* A user that has left the system must not keep later changes of the file from being read. */
static void read_user(struct principal *principal, const char *text)
{
	const struct passwd *entry = getpwnam(text);
	unsigned long number = strtoul(text, NULL, 10);

	principal->has_user = entry || (!text[strspn(text, "0123456789")] && number < (uid_t)-1);
	principal->user = entry ? entry->pw_uid : (uid_t)number;
	if (!principal->has_user)
		log_line(LOG_WARNING, "principals.%s.user: ignored; this host has no such user",
			 principal->name);
}

static int read_principal(struct principal *principal, const cJSON *json, struct error *err)
{
	const char *certificate = json_string(json, "certificate") ?: "";
	const cJSON *pools = json_get(json, "pools"), *pool;
	int rc = 0;

	snprintf(principal->name, sizeof(principal->name), "%s", json->string);
	principal->has_secret = json_get(json, "secret");
	if (principal->has_secret && !secret_read(json_string(json, "secret"), principal->secret))
		return failure(
			err, -EINVAL,
			"secret: expected %u hexadecimal digits; make one with pmkvadm access add",
			2 * SECRET_BYTES);
	if (strlen(certificate) > PRINCIPAL_NAME_MAX)
		return failure(err, -E2BIG,
			       "certificate: expected a common name of at most %u bytes",
			       PRINCIPAL_NAME_MAX);
	memcpy(principal->certificate, certificate, strlen(certificate));
	if (json_get(json, "user"))
		read_user(principal, json_string(json, "user"));
	principal->may_map = !cJSON_IsFalse(json_get(json, "map"));
	principal->quota_bytes = (uint64_t)json_int(json, "quota_mib", 0) * MIB;
	principal->connections_max = json_int(json, "connections", CONNECTIONS_EACH);

	principal->rules = or_exit(calloc(cJSON_GetArraySize(pools) + 1, sizeof(struct rule)));
	cJSON_ArrayForEach(pool, pools)
		rc = rc ?: read_rule(&principal->rules[principal->rule_count++], pool, err);
	return rc;
}

/* A client must be one principal, whatever the order of the file. */
static int check_distinct(const struct access *rules, const struct principal *last,
			  struct error *err)
{
	for (const struct principal *other = rules->principals; other < last; other++) {
		bool user = last->has_user && other->has_user && last->user == other->user;

		if (user || (*last->certificate && !strcmp(last->certificate, other->certificate)))
			return failure(err, -EINVAL,
				       "%s: \"%s\" has it too; expected one of its own",
				       user ? "user" : "certificate", other->name);
	}
	return 0;
}

static int read_principals(struct access *rules, const cJSON *principals, struct error *err)
{
	struct principal *principal = rules->principals;
	const cJSON *json;

	cJSON_ArrayForEach(json, principals) {
		int rc;

		if (!principal_name_valid(json->string))
			return failure(
				err, -EINVAL,
				"principals: expected names of 1 to %u letters, digits and ._@-",
				PRINCIPAL_NAME_MAX);
		rc = read_principal(principal, json, err) ?: check_distinct(rules, principal, err);
		if (rc)
			return failure(err, rc, "principals.%s.%s", json->string, err->text);
		principal++;
	}
	return 0;
}

/* Zeros if there is no such file. */
static struct stat look_at(const char *path)
{
	struct stat st;

	return stat(path, &st) ? (struct stat){ 0 } : st;
}

bool access_file_changed(const struct access_file *file)
{
	struct stat now = look_at(file->path);

	return now.st_ino != file->seen.st_ino || now.st_size != file->seen.st_size ||
	       now.st_ctim.tv_sec != file->seen.st_ctim.tv_sec ||
	       now.st_ctim.tv_nsec != file->seen.st_ctim.tv_nsec;
}

static int load(const struct access_file *file, cJSON **json, struct error *err)
{
	/* A pipe would hold the daemon's main thread. */
	if (json_is_inline(file->path) || (file->seen.st_mode && !S_ISREG(file->seen.st_mode)))
		return failure(err, -EINVAL, "expected the path of a regular file");
	return secret_check_file(file->path, err)
		       ?: json_load(file->path, json, err) ?: schema_check_access(*json, err);
}

int access_file_read(struct access_file *file, struct error *err)
{
	struct access *rules = NULL;
	cJSON *json = NULL;
	int rc;

	file->seen = look_at(file->path);
	rc = load(file, &json, err);
	if (!rc) {
		const cJSON *principals = json_get(json, "principals");

		rules = or_exit(access_new(cJSON_GetArraySize(principals)));
		rc = read_principals(rules, principals, err);
	}
	cJSON_Delete(json);
	access_put(rc ? rules : file->rules);
	if (rc)
		return failure(err, rc, "%.200s: %s",
			       json_is_inline(file->path) ? "the access file" : file->path,
			       err->text);
	file->rules = rules;
	return 0;
}

bool access_has_users(const struct access *rules)
{
	for (size_t i = 0; rules && i < rules->count; i++) {
		if (rules->principals[i].has_user)
			return true;
	}
	return false;
}

void sockets_open_to(const struct config *config, bool everyone)
{
	for (size_t i = 0; i < config->shard_count; i++) {
		const struct shard_config *shard = &config->shards[i];

		for (size_t j = 0; j < shard->listen_count; j++) {
			const char *path = strchr(shard->listen[j].uri, ':') + 1;

			if (!shard->listen[j].host &&
			    fchmodat(AT_FDCWD, path, everyone ? DEFFILEMODE : S_IRUSR | S_IWUSR,
				     AT_SYMLINK_NOFOLLOW))
				log_line(LOG_WARNING, "%s: cannot change the mode of %s: %m",
					 shard->name, path);
		}
	}
}

static uint64_t handshake_ns(const struct config *config)
{
	return (json_int(json_get(config->json, "limits"), "handshake_ms", 0) ?: HANDSHAKE_MS) *
	       NS_PER_MS;
}

void limits_read(const struct config *config, struct shard_opts *opts)
{
	const cJSON *limits = json_get(config->json, "limits");

	opts->connections_max = json_int(limits, "connections", 0);
	opts->pools_max = json_int(limits, "pools", 0);
	opts->handshake_ns = handshake_ns(config);
}

int tls_start(const struct config *config, const struct shard_config *own, struct shard *shard,
	      struct error *err)
{
	struct pv_tls tls = {
		.cert_path = security_path(config, "cert_path"),
		.key_path = security_path(config, "key_path"),
		.ca_path = security_path(config, "ca_path"),
		.find_secret = security_path(config, "access_path") ? shard_find_secret : NULL,
		.arg = shard,
		.handshake_ns = handshake_ns(config),
	};
	bool tcp = false;

	if (!tls.cert_path && !tls.find_secret)
		return 0;
	for (size_t i = 0; i < own->listen_count; i++) {
		tcp |= own->listen[i].host && !own->listen[i].verbs;
		if (own->listen[i].verbs)
			log_line(LOG_WARNING, "%s: what travels on %s is not encrypted", own->name,
				 own->listen[i].uri);
	}
	if (!tcp)
		return 0;
	log_line(LOG_INFO, "%s: tcp:// demands TLS 1.3", own->name);
	return pv_cq_serve_tls(shard_cq(shard), &tls, err);
}
