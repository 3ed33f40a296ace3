// SPDX-License-Identifier: BSD-3-Clause
/* Sets up a private store for each test, and the daemon that serves it. */
#include <cjson/cJSON.h>
#include <fcntl.h>
#include <ftw.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "suite.h"

#define TEST_LIMIT_S 180 /* a test that hangs ends the suite */

struct target target;
struct rig rig;

static int port_holder = -1;

/* A socket that is bound but does not listen keeps the port ours while the daemon restarts. */
static unsigned hold_port(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET,
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t len = sizeof(addr);
	int on = 1;

	port_holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_return_code(setsockopt(port_holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)),
			   errno);
	assert_return_code(bind(port_holder, (struct sockaddr *)&addr, len), errno);
	assert_return_code(getsockname(port_holder, (struct sockaddr *)&addr, &len), errno);
	return ntohs(addr.sin_port);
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

static void add_to(cJSON *object, const char *key, const char *item)
{
	cJSON_AddItemToArray(cJSON_GetObjectItem(object, key)
				     ?: cJSON_AddArrayToObject(object, key),
			     cJSON_CreateString(item));
}

static char *daemon_config(const struct config *config)
{
	cJSON *root = cJSON_CreateObject(), *shard = cJSON_CreateObject();
	cJSON *params = cJSON_AddObjectToObject(shard, "ado_params");

	cJSON_AddItemToArray(cJSON_AddArrayToObject(root, "shards"), shard);
	cJSON_AddStringToObject(shard, target.anonymous ? "default_backend" : "data",
				target.anonymous ? "mapstore" : rig.data);
	add_to(shard, "listen", rig.uri);
	for (const char *const *name = config->names; *name; name++)
		add_to(shard, "ado_plugins", *name);
	for (const char *const *param = config->params; *param; param++)
		cJSON_AddStringToObject(params, text("%.*s", (int)strcspn(*param, "="), *param),
					strchr(*param, '=') + 1);
	if (config->flags & PMKV_PLUGINS_POST_PUT)
		add_to(shard, "ado_signals", "post-put");
	if (config->flags & PMKV_PLUGINS_POST_GET)
		add_to(shard, "ado_signals", "post-get");
	if (config->flags & PMKV_PLUGINS_POST_ERASE)
		add_to(shard, "ado_signals", "post-erase");
	cJSON_AddBoolToObject(shard, "ado_network", !!(config->flags & PMKV_PLUGINS_NETWORK));
	cJSON_AddNumberToObject(shard, "ado_timeout_ms", config->timeout_ms);
	cJSON_AddNumberToObject(shard, "ado_memory_mib", config->memory_mib);
	cJSON_AddStringToObject(shard, "ado_cores", config->cores ?: "");
	if (config->directory)
		cJSON_AddStringToObject(shard, "ado_directory", rig.root);
	return cJSON_Print(root);
}

static bool daemon_answers(void)
{
	assert_int_equal(waitpid(rig.daemon, NULL, WNOHANG), 0);
	return !pmkv_connect(rig.uri, NULL, &rig.conn);
}

static void daemon_start(void)
{
	rig.daemon = fork_tethered();
	if (rig.daemon == 0) {
		dup2(open(text("%s/log", rig.root), O_WRONLY | O_CREAT | O_APPEND, 0600), 2);
		execl(target.pmkvd, "pmkvd", "--insecure", "--config", daemon_config(&rig.config),
		      NULL);
		_exit(1);
	}
	assert_soon(daemon_answers());
}

int embed(const struct config *config, struct pmkv_conn **conn)
{
	struct pmkv_plugin_opts plugins = {
		.size = sizeof(plugins),
		.flags = config->flags,
		.names = config->names,
		.params = config->params,
		.directory = config->directory ? rig.root : NULL,
		.memory_bytes = config->memory_mib * MIB,
		.timeout_ms = config->timeout_ms,
	};
	struct pmkv_connect_opts opts = { .size = sizeof(opts),
					  .plugins = config->no_plugins ? NULL : &plugins };

	return pmkv_connect(text("file:%s", rig.data), &opts, conn);
}

/* It disconnects first, to abandon what a failure left. */
void rig_stop(int signo)
{
	pid_t pid = rig.daemon;
	int status = 0;

	rig.daemon = 0;
	if (pid && signo == SIGKILL)
		kill(pid, signo);
	pmkv_disconnect(rig.conn);
	pmkv_pool_close(rig.pool);
	rig.conn = NULL;
	rig.pool = NULL;
	if (!pid)
		return;
	kill(pid, signo);
	waitpid(pid, &status, 0);
	if (status != (signo == SIGKILL ? SIGKILL : 0))
		fail_msg("pmkvd ended with status %#x:\n%s", status,
			 slurp(text("%s/log", rig.root)));
}

void rig_start(struct config config)
{
	rig_stop(SIGTERM);
	if (!config.names[0] && !config.no_plugins)
		config.names[0] = target.probe;
	rig.config = config;
	if (target.embedded)
		assert_ok(embed(&config, &rig.conn));
	else
		daemon_start();
	assert_ok(pmkv_pool_create(rig.conn, "main", POOL_BYTES, 0, NULL, &rig.pool));
}

struct client client_open(const char *pool, uint32_t timeout_ms)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .timeout_ms = timeout_ms };
	struct client client;

	assert_ok(pmkv_connect(rig.uri, &opts, &client.conn));
	assert_ok(pmkv_pool_create(client.conn, pool, POOL_BYTES, 0, NULL, &client.pool));
	return client;
}

void client_close(struct client client)
{
	pmkv_disconnect(client.conn);
	pmkv_pool_close(client.pool);
}

int rig_setup(void **state)
{
	alarm(TEST_LIMIT_S);
	snprintf(rig.root, sizeof(rig.root), "%s/pmkv-ado-XXXXXX",
		 target.on_disk				     ? "/var/tmp"
		 : *target.place == '/' && !target.on_device ? target.place
							     : "/dev/shm");
	assert_non_null(mkdtemp(rig.root));
	if (target.on_device)
		snprintf(rig.data, sizeof(rig.data), "%s", target.place);
	else
		snprintf(rig.data, sizeof(rig.data), "%s/data", rig.root);
	if (target.embedded || !strcmp(target.scheme, "shm"))
		snprintf(rig.uri, sizeof(rig.uri), "shm:%s/socket", rig.root);
	else
		snprintf(rig.uri, sizeof(rig.uri), "%s://%s:%u", target.scheme, target.address,
			 hold_port());
	return 0;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static int delete_pool(const char *name, uint64_t size, void *conn)
{
	return pmkv_pool_delete(conn, name);
}

int rig_teardown(void **state)
{
	struct pmkv_conn *conn;

	rig_stop(SIGTERM);
	if (port_holder >= 0)
		close(port_holder);
	port_holder = -1;
	if (target.on_device) {
		assert_ok(embed(&(struct config){ .no_plugins = true }, &conn));
		assert_ok(pmkv_pool_list(conn, delete_pool, conn));
		pmkv_disconnect(conn);
	}
	return nftw(rig.root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void rig_aim(const char *pmkvd, const char *scheme, const char *place, const char *filter)
{
	target = (struct target){
		.pmkvd = pmkvd,
		.scheme = scheme,
		.place = place,
		.address = getenv("PMKV_TEST_HOST") ?: "127.0.0.1",
		.embedded = !strcmp(scheme, "file"),
		.on_disk = !strcmp(place, "disk"),
		.anonymous = !strcmp(place, "anonymous"),
		.on_device = !strncmp(place, "/dev/dax", 8),
	};
	if (filter)
		cmocka_set_test_filter(filter);
	if (!strcmp(target.place, "lines"))
		setenv("PMEM2_FORCE_GRANULARITY", "CACHE_LINE", 1);
	setlinebuf(stdout);
}
