/* SPDX-License-Identifier: BSD-3-Clause */
/* The configuration's security and limits keys, and the access file as it changes. */
#ifndef DAEMON_SECURITY_H
#define DAEMON_SECURITY_H

#include <sys/stat.h>

#include "config.h"
#include "shard/shard.h"

struct access_file {
	const char *path;     /* NULL without access control */
	struct stat seen;     /* when it was last read, well or not */
	struct access *rules; /* the last good ones */
};

/* NULL if the key is absent. */
static inline const char *security_path(const struct config *config, const char *key)
{
	return json_string(json_get(config->json, "security"), key);
}

/* Whether the file is not the one that was last read. */
bool access_file_changed(const struct access_file *file);

/* Replaces the rules, or leaves them. No message quotes a value. */
int access_file_read(struct access_file *file, struct error *err);

/* Whether a principal is a user of this host. @rules may be NULL. */
bool access_has_users(const struct access *rules);

/* Opens the Unix sockets to every user, or only to the daemon's own. */
void sockets_open_to(const struct config *config, bool everyone);

void limits_read(const struct config *config, struct shard_opts *opts);

/* Has the shard demand TLS on tcp://, if the configuration has the means. */
int tls_start(const struct config *config, const struct shard_config *own, struct shard *shard,
	      struct error *err);

#endif
