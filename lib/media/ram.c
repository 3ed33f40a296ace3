// SPDX-License-Identifier: BSD-3-Clause
#include "media/ram.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_LINE_BYTES 2048

/* Where one version of control groups keeps its figures. */
struct cgroup_files {
	const char *controller; /* as a line of /proc/self/cgroup has it */
	const char *root;
	const char *limit;
	const char *usage;
	const char *cache[2]; /* keys of memory.stat: counted as usage, but given up on demand */
};

static const struct cgroup_files cgroup_versions[] = {
	{ "::",
	  "/sys/fs/cgroup",
	  "memory.max",
	  "memory.current",
	  { "active_file ", "inactive_file " } },
	{ ":memory:",
	  "/sys/fs/cgroup/memory",
	  "memory.limit_in_bytes",
	  "memory.usage_in_bytes",
	  { "total_active_file ", "total_inactive_file " } },
};

/* The number after @key at the start of a line, or else @otherwise. */
static uint64_t read_number(const char *dir, const char *name, const char *key, uint64_t otherwise)
{
	char path[PATH_MAX + NAME_MAX];
	char line[TEXT_LINE_BYTES];
	uint64_t value = otherwise;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	file = fopen(path, "re");
	if (!file)
		return otherwise;
	while (fgets(line, sizeof(line), file)) {
		char *digits = line + strlen(key);
		char *end;

		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		value = strtoull(digits, &end, 10);
		if (end == digits)
			value = otherwise;
		break;
	}
	fclose(file);
	return value;
}

static uint64_t group_room(const struct cgroup_files *files, const char *dir)
{
	uint64_t limit = read_number(dir, files->limit, "", UINT64_MAX);
	uint64_t used = read_number(dir, files->usage, "", 0);

	for (size_t i = 0; i < ARRAY_SIZE(files->cache); i++) {
		uint64_t cache = read_number(dir, "memory.stat", files->cache[i], 0);

		used -= MIN(used, cache);
	}
	return limit - MIN(limit, used);
}

/* A group is bound by the limit of each of its ancestors too. */
static uint64_t lineage_room(const struct cgroup_files *files, const char *group)
{
	uint64_t least = UINT64_MAX;
	char dir[PATH_MAX];

	snprintf(dir, sizeof(dir), "%s%.*s", files->root, (int)strcspn(group, "\n"), group);
	while (strlen(dir) >= strlen(files->root)) {
		uint64_t room = group_room(files, dir);

		least = MIN(least, room);
		*strrchr(dir, '/') = '\0';
	}
	return least;
}

uint64_t ram_available(void)
{
	uint64_t least = read_number("/proc", "meminfo", "MemAvailable:", UINT64_MAX / KIB) * KIB;
	FILE *groups = fopen("/proc/self/cgroup", "re");
	char line[TEXT_LINE_BYTES];

	if (!groups)
		return least;
	while (fgets(line, sizeof(line), groups)) {
		for (size_t i = 0; i < ARRAY_SIZE(cgroup_versions); i++) {
			const struct cgroup_files *files = &cgroup_versions[i];
			const char *at = strstr(line, files->controller);
			uint64_t room = at ? lineage_room(files, at + strlen(files->controller))
					   : UINT64_MAX;

			least = MIN(least, room);
		}
	}
	fclose(groups);
	return least;
}
