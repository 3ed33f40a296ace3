/* SPDX-License-Identifier: BSD-3-Clause */
/* Sets up a private store for each test, and the daemon that serves it. */
#include <ftw.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "shim.h"
#include "suite.h"

#define TEST_LIMIT_S 180 /* a test that hangs ends the suite */

struct rig rig;

static int port_holder = -1;

bool rc_is(int rc, int want)
{
	if (rc != want)
		print_error("got %d (%s), expected %d (%s); last message: %s\n", rc, strerror(-rc),
			    want, strerror(-want), pmkv_errmsg(rig.conn));
	return rc == want;
}

bool keep_waiting(uint64_t since_ns)
{
	usleep(1000);
	return monotonic_ns() - since_ns < PATIENCE_MS * NS_PER_MS;
}

/*
 * A socket that is bound but does not listen keeps the port ours while the
 * daemon restarts. The daemon shares it through SO_REUSEADDR.
 */
static unsigned hold_port(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET,
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t len = sizeof(addr);
	int on = 1;

	port_holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_return_code(port_holder, errno);
	assert_return_code(setsockopt(port_holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)),
			   errno);
	assert_return_code(bind(port_holder, (struct sockaddr *)&addr, len), errno);
	assert_return_code(getsockname(port_holder, (struct sockaddr *)&addr, &len), errno);
	return ntohs(addr.sin_port);
}

static void choose_uri(void)
{
	if (target.embedded)
		snprintf(rig.uri, sizeof(rig.uri), "file:%.90s", rig.data);
	else if (strcmp(target.scheme, "shm") == 0)
		snprintf(rig.uri, sizeof(rig.uri), "shm:%s/socket", rig.root);
	else
		snprintf(rig.uri, sizeof(rig.uri), "%s://%s:%u", target.scheme, target.host,
			 hold_port());
}

pid_t fork_tethered(void)
{
	pid_t parent = getpid();
	pid_t pid = fork();

	assert_return_code(pid, errno);
	if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(1);
	return pid;
}

bool in_child(bool (*body)(void))
{
	pid_t pid = fork_tethered();
	int status;

	if (pid == 0) {
		signal(SIGSEGV, SIG_DFL); /* CMocka would carry on with the next test */
		_exit(body() ? 0 : 1);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status == 0;
}

static bool daemon_answers(void)
{
	struct pmkv_conn *conn;

	assert_int_equal(waitpid(rig.daemon, NULL, WNOHANG), 0);
	if (pmkv_connect(rig.uri, NULL, &conn)) {
		usleep(scaled(0, 30000)); /* each attempt takes the emulated CPU from the daemon */
		return false;
	}
	pmkv_disconnect(conn);
	return true;
}

void daemon_start(void)
{
	const char *config = target.configure ? target.configure() : NULL;

	rig.daemon = fork_tethered();
	if (rig.daemon == 0 && config) {
		execl(target.pmkvd, "pmkvd", "--config", config, NULL);
		perror(target.pmkvd);
		_exit(1);
	}
	if (rig.daemon == 0) {
		setenv("LD_PRELOAD", target.shim, 1);
		setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
		execl(target.pmkvd, "pmkvd", "--data", rig.data, "--listen", rig.uri,
		      target.emulated ? "--insecure" : NULL, NULL);
		perror(target.pmkvd);
		_exit(1);
	}
	assert_soon(daemon_answers());
}

static int daemon_end(int signo)
{
	pid_t pid = rig.daemon;
	int status;

	if (!pid)
		return 0;
	rig.daemon = 0;
	/* First: later, it could cancel the stop that LeakSanitizer waits for at exit. */
	if (signo != SIGKILL)
		kill(pid, SIGCONT);
	kill(pid, signo);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status;
}

void daemon_kill(void)
{
	assert_int_equal(daemon_end(SIGKILL), SIGKILL);
}

void daemon_freeze(void)
{
	int status;

	assert_return_code(kill(rig.daemon, SIGSTOP), errno);
	assert_int_equal(waitpid(rig.daemon, &status, WUNTRACED), rig.daemon);
	assert_true(WIFSTOPPED(status));
}

struct client client_open(uint32_t timeout_ms)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .timeout_ms = timeout_ms };
	struct client client;

	assert_ok(pmkv_connect(rig.uri, &opts, &client.conn));
	assert_ok(pmkv_pool_open(client.conn, POOL_NAME, 0, &client.pool));
	return client;
}

void client_close(struct client client)
{
	pmkv_pool_close(client.pool);
	pmkv_disconnect(client.conn);
}

void rig_start(void)
{
	if (!target.embedded)
		daemon_start();
	assert_ok(pmkv_connect(rig.uri, NULL, &rig.conn));
}

/* It disconnects first, to abandon what a failure left. */
static void hang_up(void)
{
	pmkv_disconnect(rig.conn);
	pmkv_pool_close(rig.pool);
	rig.conn = NULL;
	rig.pool = NULL;
}

/* Returns the daemon's wait status. */
static int let_go(void)
{
	hang_up();
	return daemon_end(SIGTERM);
}

void rig_stop(void)
{
	assert_int_equal(let_go(), 0);
}

void rig_restart(void)
{
	rig_stop();
	rig_start();
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
}

void rig_reconnect(uint32_t timeout_ms, unsigned flags)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts),
					  .timeout_ms = timeout_ms,
					  .flags = flags };

	client_close((struct client){ rig.conn, rig.pool });
	rig.conn = NULL;
	rig.pool = NULL;
	assert_ok(pmkv_connect(rig.uri, &opts, &rig.conn));
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
}

void rig_new_pool(uint64_t size)
{
	struct pmkv_pool *old = rig.pool;

	rig.pool = NULL;
	assert_ok(pmkv_pool_close(old));
	assert_ok(pmkv_pool_delete(rig.conn, POOL_NAME));
	rig.pool_bytes = size;
	assert_ok(pmkv_pool_create(rig.conn, POOL_NAME, size, PMKV_EXCL, NULL, &rig.pool));
}

static bool format_device(void)
{
	if (freopen("/dev/null", "w", stdout))
		execlp("pmkvadm", "pmkvadm", "format", "--force", target.device, NULL);
	return false;
}

static void create_store(void)
{
	char marker[PATH_BYTES];

	snprintf(rig.root, sizeof(rig.root), "%s/pmkv-suite-XXXXXX", target.folder);
	assert_non_null(mkdtemp(rig.root));
	if (target.device) {
		snprintf(rig.data, sizeof(rig.data), "%s", target.device);
		assert_true(in_child(format_device));
	} else {
		snprintf(rig.data, sizeof(rig.data), "%s/data", rig.root);
	}
	snprintf(marker, sizeof(marker), "%s/full", rig.root);
	setenv(SHIM_FULL_ENV, marker, 1);
	choose_uri();
	rig_start();
}

int rig_setup(void **state)
{
	alarm(TEST_LIMIT_S);
	srand48(target.seed);
	if (!*rig.root)
		create_store();
	rig.pool_bytes = POOL_BYTES;
	assert_ok(pmkv_pool_create(rig.conn, POOL_NAME, POOL_BYTES, PMKV_EXCL, NULL, &rig.pool));
	return 0;
}

int rig_setup_fresh(void **state)
{
	rig_discard();
	return rig_setup(state);
}

static int heal_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return S_ISREG(st->st_mode) && chmod(path, SHIM_HEALTHY) && errno != ENOENT;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

void rig_discard(void)
{
	int status, removal;

	if (!*rig.root)
		return;
	status = let_go();
	if (port_holder >= 0)
		close(port_holder);
	port_holder = -1;
	removal = nftw(rig.root, remove_entry, FILES_MAX, FTW_DEPTH | FTW_PHYS);
	*rig.root = '\0';
	assert_return_code(removal, errno);
	assert_int_equal(status, 0);
}

static int delete_pool(const char *name, uint64_t size, void *arg)
{
	return pmkv_pool_delete(rig.conn, name);
}

/* Leaves a new connection to a daemon that has no pool and no other client, if it can. */
static bool empty_store(void)
{
	struct pmkv_stats stats = { .size = sizeof(stats) };

	hang_up();
	if (!rig.daemon || kill(rig.daemon, SIGCONT) || pmkv_connect(rig.uri, NULL, &rig.conn))
		return false;
	for (int tries = 0; tries < 100 && stats.clients != 1; tries++)
		if (pmkv_stats(rig.conn, &stats))
			return false;
	return stats.clients == 1 && !pmkv_pool_list(rig.conn, delete_pool, NULL);
}

int rig_teardown(void **state)
{
	/* A test that failed may have left the disk stalled. */
	nftw(rig.root, heal_entry, FILES_MAX, FTW_PHYS);
	if (!target.emulated || !empty_store())
		rig_discard();
	return 0;
}
