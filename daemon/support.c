// SPDX-License-Identifier: BSD-3-Clause
#include "support.h"

#include "log.h"

struct report {
	int level;
	unsigned int count;
	const char *shard; /* the one in hand; NULL at the top level */
};

static void lacks(struct report *report, const char *key, const char *feature, const char *cure)
{
	log_line(report->level, "%s%s%s: this version cannot serve %s; %s",
		 report->shard ? report->shard : "", report->shard ? "." : "", key, feature, cure);
	report->count++;
}

static void report_shard(struct report *report, const struct shard_config *shard)
{
	report->shard = shard->name;
	if (json_get(shard->json, "security_mode"))
		lacks(report, "security_mode", "TLS", "remove this key to serve without it");
	if (json_int(shard->json, "security_port", 0))
		lacks(report, "security_port", "TLS", "remove this key to serve without it");
}

unsigned int report_unsupported(const struct config *config, int level)
{
	struct report report = { .level = level };

	if (json_get(config->json, "security"))
		lacks(&report, "security", "TLS", "remove this key to serve without it");
	if (json_get(config->json, "cluster"))
		lacks(&report, "cluster", "a cluster", "remove this key to serve alone");
	for (size_t i = 0; i < config->shard_count; i++)
		report_shard(&report, &config->shards[i]);
	return report.count;
}

unsigned int report_exposed(const struct config *config, int level, const char *advice)
{
	unsigned int count = 0;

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
