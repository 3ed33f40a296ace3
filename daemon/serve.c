// SPDX-License-Identifier: BSD-3-Clause
#include "serve.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "cluster.h"
#include "log.h"
#include "media/poison.h"
#include "metrics.h"
#include "plugins.h"
#include "security.h"

/* How often the access file is looked at. */
#define WATCH_NS (200 * NS_PER_MS)

struct worker {
	const struct config *root;
	const struct shard_config *config;
	const struct access_file *access;
	struct shard *shard;
	pthread_t thread;
	bool running;
};

/* Every thread inherits the mask, so that only await_stop() sees @stop. */
static void prepare_process(sigset_t *stop, bool reloads)
{
	struct rlimit files;

	sigemptyset(stop);
	sigaddset(stop, SIGTERM);
	sigaddset(stop, SIGINT);
	if (reloads)
		sigaddset(stop, SIGHUP);
	pthread_sigmask(SIG_BLOCK, stop, NULL);

	/* A closed log or a file size limit is then one failed write, not the end of all shards. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	poison_catch();

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files))
		log_line(LOG_WARNING, "cannot raise the limit on open files: %m");
}

static cpu_set_t only_core(int core)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(core, &set);
	return set;
}

/* Asks the kernel by trying: an isolated core is outside our own mask, yet may be had. */
static int check_core(const struct shard_config *config, struct error *err)
{
	cpu_set_t ours, wanted = only_core(config->core);

	if (sched_getaffinity(0, sizeof(ours), &ours))
		return failure(err, -errno, "cannot read this process's cores: %m");
	if (sched_setaffinity(0, sizeof(wanted), &wanted))
		return failure(
			err, -errno,
			"%s: core %d is not available; choose one that lscpu shows online and the cpuset allows, or leave the core out",
			config->name, config->core);
	if (sched_setaffinity(0, sizeof(ours), &ours))
		return failure(err, -errno, "cannot return to this process's cores: %m");
	return 0;
}

static void log_from_shard(void *arg, int level, const char *text)
{
	const struct worker *worker = arg;

	log_line(level, "%s: %s", worker->config->name, text);
}

static void log_storage(const struct worker *worker)
{
	static const char *const media[] = {
		[PMKV_MEDIUM_MEMORY] = "memory",
		[PMKV_MEDIUM_FILE] = "file",
		[PMKV_MEDIUM_PMEM] = "pmem",
	};
	static const char *const durabilities[] = {
		[PMKV_DURABILITY_NONE] = "none (data is lost when pmkvd stops)",
		[PMKV_DURABILITY_PROCESS] = "process (data is lost at a reboot)",
		[PMKV_DURABILITY_POWER] = "power",
	};
	const struct shard_config *config = worker->config;
	struct catalog_info info = shard_info(worker->shard);
	char core[24] = "unpinned";

	if (config->core != UNPINNED)
		snprintf(core, sizeof(core), "core %d", config->core);
	log_line(LOG_INFO, "%s: medium %s%s, durability %s, %s, data in %s", config->name,
		 media[info.medium], info.flushes ? " with cache-line flushes" : "",
		 durabilities[info.durability], core, config->paths[0] ?: "anonymous memory");
	for (const char *const *path = config->paths + 1; *path; path++)
		log_line(LOG_INFO, "%s: data also in %s", config->name, *path);
}

static int worker_open(struct worker *worker, bool remote, struct error *err)
{
	const struct shard_config *config = worker->config;
	struct plugin_config plugins;
	bool has_plugins = plugins_read(worker->root, config, &plugins);
	struct shard_opts opts = {
		.path = config->paths[0],
		.more_paths = config->paths + 1,
		.plugins = has_plugins ? &plugins.opts : NULL,
		.plugin_cores = CPU_COUNT(&plugins.cores) ? &plugins.cores : NULL,
		.access = worker->access->rules,
		.log = log_from_shard,
		.log_arg = worker,
	};
	int rc;

	limits_read(worker->root, &opts);
	rc = shard_create(&opts, &worker->shard, err);
	plugins_free(&plugins);
	if (!rc)
		log_storage(worker);
	if (!rc && has_plugins && plugins.opts.flags & PMKV_PLUGINS_UNCONFINED)
		log_line(LOG_WARNING,
			 "%s.ado_unconfined: plugins run even if the kernel cannot confine them",
			 config->name);
	rc = rc ?: tls_start(worker->root, config, worker->shard, err);
	for (size_t i = 0; !rc && i < config->listen_count; i++) {
		char uri[URI_SIZE];

		rc = listen_resolve(&config->listen[i], uri, err);
		if (!rc)
			rc = pv_listen(shard_cq(worker->shard), uri, remote || opts.access, err);
		if (!rc)
			log_line(LOG_INFO, "%s: listening on %s", config->name, uri);
	}
	return rc ? failure(err, rc, "%s: %s", config->name, err->text) : 0;
}

static void *worker_main(void *shard)
{
	shard_run(shard);
	return NULL;
}

static int worker_start(struct worker *worker, unsigned int index, struct error *err)
{
	pthread_attr_t attr;
	char name[16];
	int rc = 0;

	pthread_attr_init(&attr);
	if (worker->config->core != UNPINNED) {
		cpu_set_t set = only_core(worker->config->core);

		rc = pthread_attr_setaffinity_np(&attr, sizeof(set), &set);
	}
	if (!rc)
		rc = pthread_create(&worker->thread, &attr, worker_main, worker->shard);
	pthread_attr_destroy(&attr);
	if (rc)
		return failure(err, -rc, "%s: cannot start its thread: %s", worker->config->name,
			       strerror(rc));

	worker->running = true;
	snprintf(name, sizeof(name), "shard%u", index);
	pthread_setname_np(worker->thread, name);
	return 0;
}

/* No shard serves until all of them can. */
static int start_all(struct worker *workers, size_t count, bool remote, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++) {
		if (workers[i].config->core != UNPINNED)
			rc = check_core(workers[i].config, err);
	}
	for (size_t i = 0; !rc && i < count; i++)
		rc = worker_open(&workers[i], remote, err);
	for (size_t i = 0; !rc && i < count; i++)
		rc = worker_start(&workers[i], i, err);
	return rc;
}

static void stop_all(struct worker *workers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (workers[i].running)
			shard_stop(workers[i].shard);
	}
	for (size_t i = 0; i < count; i++) {
		if (workers[i].running)
			pthread_join(workers[i].thread, NULL);
		if (workers[i].shard)
			shard_destroy(workers[i].shard);
	}
}

static void reload(const struct config *config, struct worker *workers, struct access_file *access)
{
	bool had_users = access_has_users(access->rules);
	struct error err;

	if (access_file_read(access, &err)) {
		log_line(LOG_ERR, "%s; the old rules stay in force", err.text);
		return;
	}
	for (size_t i = 0; i < config->shard_count; i++)
		shard_set_access(workers[i].shard, access->rules);
	if (access_has_users(access->rules) != had_users)
		sockets_open_to(config, !had_users);
	log_line(LOG_INFO, "%s: the new rules are in force", access->path);
}

/* Returns the signal. Meanwhile it follows the access file. */
static int await_stop(const struct config *config, struct worker *workers,
		      struct access_file *access, const sigset_t *stop)
{
	static const struct timespec period = { .tv_nsec = WATCH_NS };

	for (;;) {
		int signo = sigtimedwait(stop, NULL, access->path ? &period : NULL);

		if (signo > 0 && signo != SIGHUP)
			return signo;
		if (access->path && (signo == SIGHUP || access_file_changed(access)))
			reload(config, workers, access);
	}
}

int serve(const struct config *config, bool remote, struct error *err)
{
	struct worker *workers = or_exit(calloc(config->shard_count, sizeof(*workers)));
	struct access_file access = { .path = security_path(config, "access_path") };
	struct exporter exporter = { .count = config->shard_count };
	struct membership *membership = NULL;
	sigset_t stop;
	int rc, signo;

	prepare_process(&stop, access.path);
	for (size_t i = 0; i < config->shard_count; i++)
		workers[i] = (struct worker){ .root = config,
					      .config = &config->shards[i],
					      .access = &access };

	rc = access.path ? access_file_read(&access, err) : 0;
	rc = rc ?: start_all(workers, config->shard_count, remote, err);
	for (size_t i = 0; i < config->shard_count; i++)
		exporter.shards[i] = workers[i].shard;
	rc = rc ?: exporter_start(&exporter, config, remote, err);
	if (!rc && access_has_users(access.rules))
		sockets_open_to(config, true);
	rc = rc ?: cluster_join(config, exporter.shards, &membership, err);
	if (!rc) {
		log_line(LOG_INFO, "ready");
		sd_notify(0, "READY=1");
		signo = await_stop(config, workers, &access, &stop);
		log_line(LOG_INFO, "stopping on SIG%s", sigabbrev_np(signo));
		sd_notify(0, "STOPPING=1");
	}
	cluster_leave(membership);
	exporter_stop(&exporter);
	stop_all(workers, config->shard_count);
	access_put(access.rules);
	free(workers);
	return rc;
}
