// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Host N is 10.0.N.2, and reaches the rest through 10.0.N.1. */
#define ETCD_URL "http://10.0.4.2:2379"
static_assert(ETCD == 4, "etcd's address");
/* etcd's default names localhost, which a root with no /etc/hosts cannot resolve. */
#define PEER_URL "http://127.0.0.1:2380"

struct rig rig = { .lease_seconds = 5, .silence_ms = 2000 };

static int namespaces[HOSTS];
static unsigned groups;

const char *host_name(enum host host)
{
	return (const char *const[]){ "a", "b", "c", "d", "etcd", "left", "right" }[host];
}

bool rc_is(int rc, int want)
{
	if (rc != want)
		fprintf(stderr, "got %d (%s), not %d; last: %s\n", rc, strerror(-rc), want,
			pmkv_cluster_errmsg(rig.cluster));
	return rc == want;
}

__attribute__((format(printf, 1, 2))) static void shell(const char *format, ...)
{
	char command[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	if (system(command)) /* NOLINT(cert-env33-c): the rig's own words */
		fail_msg("failed: %s", command);
}

/* The descriptors are inherited, so that ip can name them. */
static void network_build(void)
{
	int hub;

	assert_ok(unshare(CLONE_NEWNET));
	hub = open("/proc/self/ns/net", O_RDONLY);
	shell("ip link set lo up && echo 1 >/proc/sys/net/ipv4/ip_forward && nft 'add table ip t; "
	      "add chain ip t cuts { type filter hook forward priority 0; }'");
	for (enum host host = 0; host < HOSTS; host++) {
		assert_ok(unshare(CLONE_NEWNET));
		namespaces[host] = open("/proc/self/ns/net", O_RDONLY);
		shell("ip link set lo up && ip link add eth0 type veth peer name %s0 netns /proc/self/fd/%d"
		      " && ip address add 10.0.%u.2/24 dev eth0 && ip link set eth0 up"
		      " && ip route add default via 10.0.%u.1",
		      host_name(host), hub, host, host);
		assert_ok(setns(hub, CLONE_NEWNET));
		shell("ip address add 10.0.%u.1/24 dev %s0 && ip link set %s0 up", host,
		      host_name(host), host_name(host));
	}
}

void cut(enum host one, enum host other)
{
	shell("nft 'add rule ip t cuts ip saddr 10.0.%u.2 ip daddr 10.0.%u.2 drop; "
	      "add rule ip t cuts ip saddr 10.0.%u.2 ip daddr 10.0.%u.2 drop'",
	      one, other, other, one);
}

void heal(void)
{
	shell("nft flush chain ip t cuts");
}

void etcd_put(const char *key, const char *value)
{
	shell("no_proxy='*' etcdctl --command-timeout=60s --dial-timeout=60s --endpoints=10.0.4.2:2379 put /pmkv/g%u/%s '%s'",
	      groups, key, value);
}

pid_t fork_on(enum host host)
{
	pid_t pid;

	fflush(NULL);
	pid = fork();
	assert_true(pid >= 0);
	if (pid)
		return pid;
	signal(SIGSEGV, SIG_DFL); /* CMocka's handler would go on with the tests */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || setns(namespaces[host], CLONE_NEWNET))
		_exit(1);
	return 0;
}

static void host_exec(enum host host)
{
	char text[2048];
	int log;

	snprintf(text, sizeof(text), "%s.log", host_name(host));
	log = chdir(rig.root) ? -1 : open(text, O_WRONLY | O_CREAT | O_APPEND, 0600);
	if (log < 0 || dup2(log, STDERR_FILENO) < 0)
		return;
	/* With so short an election, a lease can be one second. */
	if (host == ETCD)
		execlp("etcd", "etcd", "--data-dir=etcd", "--listen-client-urls=" ETCD_URL,
		       "--advertise-client-urls=" ETCD_URL, "--listen-peer-urls=" PEER_URL,
		       "--initial-advertise-peer-urls=" PEER_URL,
		       "--initial-cluster=default=" PEER_URL, "--heartbeat-interval=20",
		       "--election-timeout=100", (char *)NULL);
	snprintf(text, sizeof(text),
		 "{\"cluster\": {\"group\": \"g%u\", \"name\": \"%s\", \"addr\": \"10.0.%u.2\","
		 "\"etcd\": \"etcd://10.0.4.2\", \"lease_seconds\": %u, \"silence_ms\": %u},"
		 "\"shards\": [{\"data\": \"%s\", \"listen\": [\"tcp://0.0.0.0:%u\"],"
		 "\"ado_plugins\": [\"%s\", \"%s\"], \"ado_params\": {\"node\": \"%s\"}}]}",
		 groups, host_name(host), host, rig.lease_seconds, rig.silence_ms, host_name(host),
		 rig.port, rig.tally, rig.cdp, host_name(host));
	if (host != ETCD)
		execl(rig.pmkvd, "pmkvd", "--insecure", "--config", text, (char *)NULL);
	perror("exec");
}

void host_start(enum host host)
{
	assert_false(rig.pids[host]);
	rig.pids[host] = fork_on(host);
	if (!rig.pids[host]) {
		setenv("no_proxy", "*", true);
		host_exec(host);
		_exit(1);
	}
}

static int is_alive(const struct pmkv_node *node, void *name)
{
	return !strcmp(node->name, name) && node->flags & PMKV_NODE_ALIVE;
}

void host_await(enum host host)
{
	int want = host != ETCD;

	assert_soon((rig.cluster || !pmkv_cluster_connect(rig.uri, NULL, &rig.cluster)) &&
		    pmkv_cluster_nodes(rig.cluster, is_alive, (void *)host_name(host)) == want);
}

void host_signal(enum host host, int signo)
{
	assert_true(rig.pids[host] > 0);
	assert_ok(kill(rig.pids[host], signo));
}

static int host_end(enum host host, int signo)
{
	int status;

	/* First: later, it could cancel the stop that LeakSanitizer waits for at exit. */
	if (signo != SIGKILL)
		host_signal(host, SIGCONT);
	host_signal(host, signo);
	assert_int_equal(waitpid(rig.pids[host], &status, 0), rig.pids[host]);
	rig.pids[host] = 0;
	return status;
}

void host_kill(enum host host)
{
	assert_int_equal(host_end(host, SIGKILL), SIGKILL);
}

void node_stop(enum host node)
{
	assert_int_equal(host_end(node, SIGTERM), 0);
}

void node_wipe(enum host node)
{
	shell("rm -rf %s/%s", rig.root, host_name(node));
}

void rig_open(char **paths, const char *parent)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s:/usr/sbin:/sbin", getenv("PATH"));
	setenv("PATH", path, true);
	rig.pmkvd = realpath(paths[0], NULL);
	rig.tally = realpath(paths[1], NULL);
	rig.cdp = realpath(paths[2], NULL);
	shell("etcd --version >/dev/null"); /* or each test would wait for it in vain */
	network_build();
	snprintf(rig.root, sizeof(rig.root), "%.40s/pmkv-test.XXXXXX", parent);
	assert_non_null(mkdtemp(rig.root));
	host_start(ETCD);
}

void rig_close(void)
{
	if (rig.pids[ETCD])
		host_kill(ETCD);
	shell("rm -rf %s", rig.root);
}

int rig_setup(void **state)
{
	snprintf(rig.uri, sizeof(rig.uri), "etcd://10.0.4.2/g%u", ++groups);
	rig.port = 11911;
	if (!rig.pids[ETCD])
		host_start(ETCD);
	host_await(ETCD);
	for (enum host node = A; node <= C; node++)
		host_start(node);
	for (enum host node = A; node <= C; node++) {
		host_await(node);
		assert_ok(pmkv_cluster_add(rig.cluster, host_name(node)));
	}
	return 0;
}

/* The nodes' logs go to the test's, and each must end cleanly. */
int rig_teardown(void **state)
{
	int status = 0;

	heal();
	pmkv_cluster_disconnect(rig.cluster);
	rig.cluster = NULL;
	for (enum host host = 0; host < HOSTS; host++) {
		if (rig.pids[host])
			host_signal(host, SIGCONT);
	}
	for (enum host node = 0; node < NODES; node++) {
		if (rig.pids[node])
			status |= host_end(node, SIGTERM);
		node_wipe(node);
	}
	shell("cd %s && tail -n 15 ?.log >&2 && ! grep -E 'Sanitizer|runtime error' ?.log && rm ?.log",
	      rig.root);
	return status;
}

struct pmkv_cluster *cluster_connect(uint32_t timeout_ms)
{
	struct pmkv_cluster_opts opts = { .size = sizeof(opts),
					  .timeout_ms = timeout_ms,
					  .silence_ms = rig.silence_ms };
	struct pmkv_cluster *cluster = NULL;

	return pmkv_cluster_connect(rig.uri, &opts, &cluster) ? NULL : cluster;
}

struct pmkv_cluster *hurried_open(uint32_t timeout_ms, unsigned flags,
				  struct pmkv_cluster_pool **pool)
{
	struct pmkv_cluster *cluster;

	assert_soon((cluster = cluster_connect(timeout_ms)));
	assert_soon(!pmkv_cluster_pool_open(cluster, POOL, flags, pool));
	return cluster;
}

struct pmkv_cluster_pool *pool_create(uint32_t replicas, uint32_t partitions, unsigned flags)
{
	struct pmkv_cluster_pool_opts opts = { .size = sizeof(opts),
					       .replicas = replicas,
					       .partitions = partitions };
	struct pmkv_cluster_pool *pool;

	assert_ok(pmkv_cluster_pool_create(rig.cluster, POOL, MAX(16, partitions * 2) * MIB, flags,
					   &opts, &pool));
	return pool;
}

static int census_add(const struct pmkv_partition *partition, void *arg)
{
	struct census *census = arg;

	snprintf(census->local_pools[census->partitions++], PMKV_NAME_MAX + 1, "%s",
		 partition->local_pool);
	census->settled += !!(partition->flags & PMKV_PARTITION_SETTLED);
	census->epochs += partition->epoch;
	for (const struct pmkv_place *const *member = partition->members; *member; member++)
		census->members[*(*member)->node - 'a']++;
	return 0;
}

struct census census_take(void)
{
	struct census census;

	/* On a busy machine, etcd may miss a request's time-out. */
	assert_soon((census = (struct census){ 0 },
		     rc_is(pmkv_cluster_partitions(rig.cluster, POOL, census_add, &census), 0)));
	return census;
}

/* Settled before and after, in the same epochs: then every replica was among those compared. */
static bool compared_whole(uint64_t *total)
{
	struct census before = census_take();
	uint64_t count;

	if (before.settled != before.partitions)
		return false;
	*total = 0;
	for (uint32_t i = 0; i < before.partitions; i++) {
		assert_ok(pmkv_cluster_verify(rig.cluster, POOL, i, &count));
		*total += count;
	}
	return census_take().epochs == before.epochs;
}

uint64_t assert_identical(void)
{
	uint64_t total = 0;

	assert_soon(compared_whole(&total));
	return total;
}

struct pmkv_conn *node_connect(enum host node)
{
	struct pmkv_conn *conn;
	char uri[32];

	snprintf(uri, sizeof(uri), "tcp://10.0.%u.2", node);
	assert_ok(pmkv_connect(uri, NULL, &conn));
	return conn;
}
