// SPDX-License-Identifier: BSD-3-Clause
/* cluster try: etcd and three daemons on loopback, for as long as this process lives. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cluster.h"

#define NODES	     3U
#define POLL_NS	     (20 * NS_PER_MS)
#define START_POLLS  3000U
#define ADDRESS_SIZE sizeof("etcd://127.0.0.1:65535")

/* The nodes, and then etcd, which stops last. */
static const char *const names[] = { "a", "b", "c", "etcd" };

struct trial {
	struct adm *adm;
	char *folder; /* also the working directory */
	char pmkvd[PATH_MAX + 32];
	char uri[ADDRESS_SIZE];
	char shards[NODES][ADDRESS_SIZE];
	unsigned ports[NODES + 2]; /* the last two are etcd's, for clients and for peers */
	pid_t pids[NODES + 1];	   /* 0 once ended */
	sigset_t signals;
	uint32_t ready; /* nodes */
};

/* All are held at once, so that they differ. */
static enum status ports_choose(struct trial *trial)
{
	int fds[ARRAY_SIZE(trial->ports)];
	enum status status = DONE;
	size_t count = 0;

	for (; !status && count < ARRAY_SIZE(fds); count++) {
		struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
		socklen_t len = sizeof(address);

		fds[count] = socket(AF_INET, SOCK_STREAM, 0);
		if (fds[count] < 0 || bind(fds[count], (void *)&address, len) ||
		    getsockname(fds[count], (void *)&address, &len))
			status = complain("cannot find a free port on 127.0.0.1: %m");
		trial->ports[count] = ntohs(address.sin_port);
	}
	while (count)
		close(fds[--count]);
	return status;
}

/* Beside this program, or else where the build tree has it. */
static void pmkvd_find(struct trial *trial)
{
	char self[PATH_MAX];
	const char *folder = realpath("/proc/self/exe", self) ? dirname(self) : ".";

	snprintf(trial->pmkvd, sizeof(trial->pmkvd), "%s/pmkvd", folder);
	if (access(trial->pmkvd, X_OK))
		snprintf(trial->pmkvd, sizeof(trial->pmkvd), "%s/../../daemon/pmkvd", folder);
	if (realpath(trial->pmkvd, self))
		snprintf(trial->pmkvd, sizeof(trial->pmkvd), "%s", self);
}

/* In a group of its own, so that Ctrl-C reaches only this process, which stops them in order. */
static enum status spawn(struct trial *trial, size_t index, const char *const *argv)
{
	pid_t parent = getpid(), pid = fork();
	char log[16];

	if (pid) {
		trial->pids[index] = pid < 0 ? 0 : pid;
		return pid < 0 ? complain("cannot start %s: %m", argv[0]) : DONE;
	}
	snprintf(log, sizeof(log), "%s.log", names[index]);
	sigprocmask(SIG_UNBLOCK, &trial->signals, NULL);
	if (!setpgid(0, 0) && !prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent &&
	    freopen(log, "w", stdout) && dup2(STDOUT_FILENO, STDERR_FILENO) >= 0)
		execvp(argv[0], (char *const *)argv);
	complain("cannot run %s: %m", argv[0]);
	_exit(FAILED);
}

static enum status etcd_start(struct trial *trial)
{
	char clients[ADDRESS_SIZE], peers[ADDRESS_SIZE], members[2 * ADDRESS_SIZE];

	snprintf(trial->uri, ADDRESS_SIZE, "etcd://127.0.0.1:%hu", trial->ports[NODES]);
	snprintf(clients, ADDRESS_SIZE, "http://127.0.0.1:%hu", trial->ports[NODES]);
	snprintf(peers, ADDRESS_SIZE, "http://127.0.0.1:%hu", trial->ports[NODES + 1]);
	snprintf(members, sizeof(members), "default=%s", peers);
	return spawn(trial, NODES,
		     (const char *[]){ "etcd", "--data-dir=etcd", "--listen-client-urls", clients,
				       "--advertise-client-urls", clients, "--listen-peer-urls",
				       peers, "--initial-advertise-peer-urls", peers,
				       "--initial-cluster", members, "--heartbeat-interval=20",
				       "--election-timeout=200", "--auto-compaction-retention=1h",
				       NULL });
}

static enum status node_start(struct trial *trial, size_t index)
{
	const struct list *plugins = &trial->adm->plugins;
	cJSON *config = must(cJSON_CreateObject()), *shard = must(cJSON_CreateObject());
	cJSON *cluster = must(cJSON_AddObjectToObject(config, "cluster"));
	const char *listen = trial->shards[index];
	char path[PATH_MAX + 16], *text;
	FILE *file;

	snprintf(trial->shards[index], ADDRESS_SIZE, "tcp://127.0.0.1:%hu", trial->ports[index]);
	snprintf(path, sizeof(path), "%s/%s", trial->folder, names[index]);
	report_text(cluster, "group", "pmkv");
	report_text(cluster, "name", names[index]);
	report_text(cluster, "etcd", trial->uri);
	report_text(shard, "data", path);
	cJSON_AddItemToObject(shard, "listen", must(cJSON_CreateStringArray(&listen, 1)));
	cJSON_AddItemToObject(shard, "ado_plugins",
			      must(cJSON_CreateStringArray(plugins->items, (int)plugins->count)));
	cJSON_AddItemToArray(must(cJSON_AddArrayToObject(config, "shards")), shard);
	text = must(cJSON_Print(config));
	cJSON_Delete(config);

	snprintf(path, sizeof(path), "%s/%s.json", trial->folder, names[index]);
	file = fopen(path, "we");
	if (file)
		fprintf(file, "%s\n", text);
	free(text);
	if (!file || fclose(file))
		return complain("cannot write %s: %m", path);
	return spawn(trial, index, (const char *[]){ trial->pmkvd, "--config", path, NULL });
}

/* An earlier trial's nodes may seem alive for a while, at their old ports. */
static int node_count(const struct pmkv_node *node, void *arg)
{
	struct trial *trial = arg;

	for (size_t i = 0; i < NODES; i++)
		trial->ready += node->flags & PMKV_NODE_ALIVE && node->shards[0] &&
				!strcmp(node->shards[0], trial->shards[i]);
	return 0;
}

static int nodes_add(struct trial *trial)
{
	const struct pmkv_cluster_opts plain = { sizeof(plain),	       .etcd_ca_path = "",
						 .etcd_cert_path = "", .etcd_key_path = "",
						 .etcd_user = "",      .etcd_password_path = "" };
	struct adm *adm = trial->adm;
	int rc = adm->cluster ? 0 : pmkv_cluster_connect(trial->uri, &plain, &adm->cluster);

	trial->ready = 0;
	rc = rc ?: pmkv_cluster_nodes(adm->cluster, node_count, trial)
		?: trial->ready == NODES ? 0
					 : -EHOSTUNREACH;
	for (size_t i = 0; !rc && i < NODES; i++)
		rc = pmkv_cluster_add(adm->cluster, names[i]);
	return rc;
}

/* Returns whether any has ended. */
static bool reap(struct trial *trial)
{
	bool any = false;

	for (size_t i = 0; i <= NODES; i++) {
		if (!trial->pids[i] || !waitpid(trial->pids[i], NULL, WNOHANG))
			continue;
		trial->pids[i] = 0;
		any = true;
		complain("%s%s has ended; see %s/%s.log%s", i < NODES ? "node " : "", names[i],
			 trial->folder, names[i],
			 i < NODES ? "" : ", and check that etcd is installed");
	}
	return any;
}

static enum status await_ready(struct trial *trial)
{
	static const struct timespec pause = { .tv_nsec = POLL_NS };

	for (uint32_t polls = 0; polls < START_POLLS; polls++) {
		int rc = nodes_add(trial), signo;

		if (rc != -EHOSTUNREACH)
			return rc ? complain("%s", pmkv_cluster_errmsg(trial->adm->cluster)) : DONE;
		signo = sigtimedwait(&trial->signals, NULL, &pause);
		if (reap(trial) || (signo > 0 && signo != SIGCHLD))
			return FAILED;
	}
	return complain("the cluster has not formed in a minute; see the logs in %s",
			trial->folder);
}

static enum status announce(const struct trial *trial)
{
	cJSON *report = report_begin(trial->adm);
	cJSON *pids = report ? must(cJSON_AddObjectToObject(report, "pids")) : NULL;

	for (size_t i = 0; i <= NODES; i++) {
		if (report)
			report_number(pids, names[i], (uint64_t)trial->pids[i]);
		else
			printf("%s%s is process %d\n", i < NODES ? "node " : "", names[i],
			       trial->pids[i]);
	}
	if (report)
		report_text(report, "uri", trial->uri);
	else
		printf("Ctrl-C stops them. In another shell:\n  export PMKV_URI=%s\n", trial->uri);
	report_end(report);
	fflush(stdout);
	return output_failed() ? FAILED : DONE;
}

static enum status trial_run(struct trial *trial)
{
	enum status status = ports_choose(trial) ?: etcd_start(trial);

	for (size_t i = 0; !status && i < NODES; i++)
		status = node_start(trial, i);
	status = status ?: await_ready(trial) ?: announce(trial);
	for (int signo = SIGCHLD; !status && (signo == SIGCHLD || signo < 0); reap(trial))
		signo = sigwaitinfo(&trial->signals, NULL);

	for (size_t i = 0; i <= NODES; i++) {
		if (!trial->pids[i])
			continue;
		/* First: later, it could cancel the stop that a tracer of the exit waits for. */
		kill(trial->pids[i], SIGCONT);
		kill(trial->pids[i], SIGTERM);
		waitpid(trial->pids[i], NULL, 0);
	}
	pmkv_cluster_disconnect(trial->adm->cluster);
	return status;
}

enum status cmd_cluster_try(struct adm *adm)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGCHLD };
	struct trial trial = { .adm = adm };
	const char *path = adm->args[0];
	int rc = make_folders(path), lock = -1;
	char *plugins[LIST_MAX] = { NULL };
	enum status status;

	for (size_t i = 0; i < adm->plugins.count; i++) {
		plugins[i] = strchr(adm->plugins.items[i], '/')
				     ? realpath(adm->plugins.items[i], NULL)
				     : NULL;
		adm->plugins.items[i] = plugins[i] ?: adm->plugins.items[i];
	}
	pmkvd_find(&trial);
	sigemptyset(&trial.signals);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaddset(&trial.signals, signals[i]);
	sigprocmask(SIG_BLOCK, &trial.signals, NULL);

	if (rc || chdir(path) || !(trial.folder = getcwd(NULL, 0)) ||
	    (lock = open(".", O_RDONLY | O_CLOEXEC)) < 0)
		status = complain("cannot use the folder %s: %s", path, strerror(-rc ?: errno));
	else if (flock(lock, LOCK_EX | LOCK_NB))
		status = complain("a cluster runs in %s already; stop it, or give another folder",
				  path);
	else
		status = trial_run(&trial);
	if (lock >= 0)
		close(lock);
	for (size_t i = 0; i < adm->plugins.count; i++)
		free(plugins[i]);
	free(trial.folder);
	return status;
}
