// SPDX-License-Identifier: BSD-3-Clause
#include "support.h"

#include "log.h"
#include "security.h"

struct report {
	int level;
	unsigned int count;
};

/* Serving such a shard in plain text would betray it. */
static void report_shard(struct report *report, const struct config *config,
			 const struct shard_config *shard)
{
	if (!json_get(shard->json, "security_mode") || security_path(config, "cert_path") ||
	    security_path(config, "access_path"))
		return;
	log_line(
		report->level,
		"%s.security_mode: TLS needs security.cert_path and key_path, or security.access_path; give them, or remove this key",
		shard->name);
	report->count++;
}

unsigned int report_unsupported(const struct config *config, int level)
{
	struct report report = { .level = level };

#ifndef HAVE_CLUSTER
	if (json_get(config->json, "cluster")) {
		log_line(
			level,
			"cluster: this pmkvd was built without clusters; remove this key to serve alone");
		report.count++;
	}
#endif
	for (size_t i = 0; i < config->shard_count; i++)
		report_shard(&report, config, &config->shards[i]);
	return report.count;
}

unsigned int report_exposed(const struct config *config, int level, const char *advice)
{
	unsigned int count = 0;

	if (security_path(config, "access_path"))
		return 0;
	for (size_t i = 0; i < config->shard_count; i++) {
		const struct shard_config *shard = &config->shards[i];

		for (size_t j = 0; j < shard->listen_count; j++) {
			if (shard->listen[j].local)
				continue;
			log_line(level,
				 "%s: %s is beyond loopback, and there is no access control; %s",
				 shard->name, shard->listen[j].uri, advice);
			count++;
		}
	}
	return count;
}
