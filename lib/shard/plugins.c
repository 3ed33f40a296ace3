// SPDX-License-Identifier: BSD-3-Clause
/* A shard's plugins: checking their options, finding their files, and telling them of events. */
#include <dlfcn.h>
#include <libgen.h>
#include <link.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shard/host.h"

#define HOST_NAME	     "pmkv-ado"
#define DEFAULT_MEMORY_BYTES GIB
#define DEFAULT_TIMEOUT_MS   10000U
#define MEMORY_MIN_BYTES     (16 * MIB)

#define KNOWN_FLAGS                                                               \
	(PMKV_PLUGINS_NETWORK | PMKV_PLUGINS_UNCONFINED | PMKV_PLUGINS_POST_PUT | \
	 PMKV_PLUGINS_POST_GET | PMKV_PLUGINS_POST_ERASE)

struct notice {
	STAILQ_ENTRY(notice) link;
	enum pmkv_event event;
	uint32_t node_len;
	uint32_t len;
	char bytes[]; /* the node's name, then the message */
};

/* The host and the shipped plugins lie in pmkv/, beside the library. Programs lie in bin/. */
static int host_find(char path[PATH_MAX], struct error *err)
{
	static const char *const folders[] = { "pmkv", "../" PMKV_LIBDIR "/pmkv" };
	struct link_map *object = NULL;
	char self[PATH_MAX] = "";
	const char *folder;
	Dl_info info;

	dladdr1(folders, &info, (void **)&object, RTLD_DL_LINKMAP);
	folder = dirname(
		realpath(object && *object->l_name ? object->l_name : "/proc/self/exe", self));
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		snprintf(path, PATH_MAX, "%.4000s/%s/" HOST_NAME, folder, folders[i]);
		if (!access(path, X_OK))
			return 0;
	}
	return failure(err, -ENOENT, "cannot find " HOST_NAME " from %.300s; install pmkv again",
		       folder);
}

static int string_add(struct plugins *plugins, const char *text, struct error *err)
{
	size_t size = strlen(text) + 1;

	if (size > sizeof(plugins->strings) - plugins->strings_len)
		return failure(err, -E2BIG,
			       "the plugins' paths and parameters pass their limit of %u bytes",
			       ADO_STRINGS_BYTES);
	memcpy(plugins->strings + plugins->strings_len, text, size);
	plugins->strings_len += (uint32_t)size;
	return 0;
}

/* In full, since the program may change its directory before a host starts. */
static int path_add(struct plugins *plugins, const char *what, const char *path, mode_t type,
		    struct error *err)
{
	char full[PATH_MAX];
	struct stat st;

	if (!realpath(path, full) || stat(full, &st))
		return failure(err, -errno, "cannot use %.300s as %s: %m", path, what);
	if ((st.st_mode & S_IFMT) != type)
		return failure(err, -EINVAL, "cannot use %.300s as %s: it is not a %s", path, what,
			       type == S_IFDIR ? "directory" : "file");
	return string_add(plugins, full, err);
}

static int plugin_add(struct plugins *plugins, const char *host, const char *name,
		      struct error *err)
{
	const char *slash = strrchr(host, '/');
	char path[PATH_MAX];

	if (plugins->setup.plugins++ == ADO_PLUGINS_MAX)
		return failure(err, -E2BIG, "there can be at most %u plugins", ADO_PLUGINS_MAX);
	if (strpbrk(name, "./"))
		return path_add(plugins, "a plugin", name, S_IFREG, err);
	snprintf(path, sizeof(path), "%.*s%s.so", slash ? (int)(slash + 1 - host) : 0, host, name);
	if (access(path, R_OK))
		return failure(
			err, -ENOENT,
			"no plugin is named \"%.100s\" (%.300s: %m); give any other by its path, as in ./mine.so",
			name, path);
	return path_add(plugins, "a plugin", path, S_IFREG, err);
}

static int strings_add(struct plugins *plugins, const struct pmkv_plugin_opts *opts,
		       const char *host, struct error *err)
{
	int rc = opts->directory ? path_add(plugins, "the plugins' directory", opts->directory,
					    S_IFDIR, err)
				 : string_add(plugins, "", err);

	for (const char *const *name = opts->names; !rc && *name; name++)
		rc = plugin_add(plugins, host, *name, err);
	for (const char *const *param = opts->params; !rc && param && *param; param++) {
		if (!strchr(*param, '='))
			return failure(err, -EINVAL, "parameter \"%.100s\" is not NAME=VALUE",
				       *param);
		plugins->setup.params++;
		rc = string_add(plugins, *param, err);
	}
	return rc;
}

static int opts_check(const struct pmkv_plugin_opts *opts, struct error *err)
{
	if (opts->flags & ~KNOWN_FLAGS || opts->reserved)
		return failure(
			err, -EINVAL,
			"the struct pmkv_plugin_opts sets an unknown flag, or its reserved field");
	if (!opts->names || !*opts->names)
		return failure(err, -EINVAL, "the struct pmkv_plugin_opts names no plugin");
	if (opts->memory_bytes &&
	    (opts->memory_bytes < MEMORY_MIN_BYTES || opts->memory_bytes > PMKV_POOL_MAX))
		return failure(err, -EINVAL, "the plugins' memory limit must be 16 MiB to 2 TiB");
	/* The host would find out too, but only at the first invocation. */
	if (!(opts->flags & PMKV_PLUGINS_UNCONFINED) &&
	    syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 0)
		return failure(
			err, -EOPNOTSUPP,
			"the kernel cannot confine plugins with Landlock (%m); " ADO_CURE_SANDBOX);
	return 0;
}

static int plugins_fill(struct plugins *plugins, const struct pmkv_plugin_opts *opts,
			struct error *err)
{
	char found[PATH_MAX];
	const char *host = opts->host ?: found;
	int rc = opts_check(opts, err) ?: opts->host ? 0 : host_find(found, err);

	if (rc)
		return rc;
	plugins->host_path = realpath(host, NULL);
	if (!plugins->host_path || access(plugins->host_path, X_OK))
		return failure(err, -errno, "cannot use %.300s as " HOST_NAME ": %m", host);
	plugins->setup.flags = opts->flags;
	plugins->setup.memory_bytes = opts->memory_bytes ?: DEFAULT_MEMORY_BYTES;
	plugins->timeout_ns = (opts->timeout_ms ?: DEFAULT_TIMEOUT_MS) * NS_PER_MS;
	return strings_add(plugins, opts, host, err);
}

int plugins_create(struct shard *shard, struct error *err)
{
	struct plugins *plugins = calloc(1, sizeof(*plugins));

	if (!plugins)
		return failure(err, -ENOMEM, "out of memory");
	plugins->setup = (struct ado_setup){
		.version = ADO_VERSION,
		/* The signal comes when the thread dies, and an embedded shard has none of its own.
		 */
		.dies_with_parent = !shard->opts.embedded,
		.cores = shard->opts.plugin_cores ? *shard->opts.plugin_cores : shard->job_cpus,
	};
	plugins->round = 1;
	pthread_mutex_init(&plugins->notices_lock, NULL);
	STAILQ_INIT(&plugins->notices);
	shard->plugins = plugins;
	return plugins_fill(plugins, shard->opts.plugins, err);
}

void plugins_destroy(struct plugins *plugins)
{
	struct notice *notice, *next;

	if (!plugins)
		return;
	STAILQ_FOREACH_SAFE(notice, &plugins->notices, link, next)
		free(notice);
	free(plugins->host_path);
	free(plugins);
}

bool plugins_signal_gets(const struct shard *shard)
{
	return shard->plugins && shard->plugins->setup.flags & PMKV_PLUGINS_POST_GET;
}

int shard_notify(struct shard *shard, enum pmkv_event event, const char *node, const void *message,
		 size_t len)
{
	struct plugins *plugins = shard->plugins;
	size_t node_len = strlen(node);
	struct notice *notice;

	if (event < PMKV_EVENT_JOIN)
		return -EINVAL;
	if (node_len > PMKV_KEY_MAX || len > PMKV_REQUEST_MAX)
		return -E2BIG;
	if (!plugins)
		return 0;
	notice = malloc(sizeof(*notice) + node_len + len);
	if (!notice)
		return -ENOMEM;
	*notice = (struct notice){ .event = event,
				   .node_len = (uint32_t)node_len,
				   .len = (uint32_t)len };
	memcpy(mempcpy(notice->bytes, node, node_len), message ?: "", len);

	pthread_mutex_lock(&plugins->notices_lock);
	STAILQ_INSERT_TAIL(&plugins->notices, notice, link);
	plugins->has_notices = true;
	pthread_mutex_unlock(&plugins->notices_lock);
	pv_cq_wake(shard->cq);
	return 0;
}

/* A full queue takes no more work from clients either, so it is sure to empty. */
static bool notice_deliver(struct plugins *plugins, const struct notice *notice)
{
	struct store_key node = { .data = notice->bytes, .len = notice->node_len };
	struct host *host;

	LIST_FOREACH(host, &plugins->hosts, link) {
		if (host->end > QUEUE_BYTES)
			return false;
	}
	LIST_FOREACH(host, &plugins->hosts, link) {
		if (host->state == HOST_STARTING || host->state == HOST_READY)
			work_add(host, &node, notice->bytes + node.len, notice->len)->body.event =
				(uint16_t)notice->event;
	}
	return true;
}

void notices_deliver(struct shard *shard)
{
	struct plugins *plugins = shard->plugins;
	struct notice *notice;

	pthread_mutex_lock(&plugins->notices_lock);
	while ((notice = STAILQ_FIRST(&plugins->notices)) && notice_deliver(plugins, notice)) {
		STAILQ_REMOVE_HEAD(&plugins->notices, link);
		free(notice);
	}
	plugins->has_notices = notice;
	pthread_mutex_unlock(&plugins->notices_lock);
}
