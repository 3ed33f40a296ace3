// SPDX-License-Identifier: BSD-3-Clause
/* When a host starts and stops, and what happens if it cannot. */
#include <libgen.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "shard/shard.h"
#include "suite.h"

static void it_lasts_while_its_pool_is_open(void **state)
{
	struct pmkv_pool *second;
	pid_t host;

	START(.params = { "start=open starts c 8;add", "stop=open stops c 8;add;log bye\033" });
	assert_get("starts", "ENOENT");
	host = host_pid();
	assert_ok(pmkv_pool_open(rig.conn, "main", 0, &second));
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = second;
	assert_int_equal(host_pid(), host);

	assert_ok(pmkv_pool_close(rig.pool));
	assert_ok(pmkv_pool_open(rig.conn, "main", 0, &rig.pool));
	assert_int_not_equal(host_pid(), host);
	assert_true(has_ended(host));
	assert_get("starts", "\2");
	assert_get("stops", "\1");
	if (!target.embedded)
		assert_non_null(strstr(slurp(text("%s/log", rig.root)), "pool \"main\": bye?"));

	host = host_pid();
	START(.no_plugins = true);
	assert_true(has_ended(host));
	assert_get("stops", target.anonymous ? "ENOENT" : "\2");
}

static void a_pool_is_deleted_after_its_host(void **state)
{
	pid_t host;

	START(.params = { "stop=open k c 8;abort" });
	host = host_pid();
	assert_ok(pmkv_pool_close(rig.pool));
	rig.pool = NULL;
	assert_ok(pmkv_pool_delete(rig.conn, "main"));
	assert_true(has_ended(host));
}

static void assert_cannot_start(struct config config, const char *words)
{
	config.flags = PMKV_PLUGINS_POST_PUT;
	rig_start(config);
	assert_script(NULL, "", "ENOEXEC");
	assert_says(words);
	assert_put("plain", "works");
	assert_get("raw", target.anonymous ? "ENOENT" : "readable");
}

static void a_failure_to_start_is_explained(void **state)
{
	START();
	assert_op(value_op("raw", 0, "", "readable", 8), "");
	assert_cannot_start((struct config){ .params = { "start=fail 5 you" } }, "as you asked");
	assert_cannot_start((struct config){ .params = { "start=abort" } },
			    "cannot start: a plugin crashed");
	assert_cannot_start((struct config){ .params = { "start=loop" }, .timeout_ms = 200 },
			    "time limit");
	assert_cannot_start((struct config){ .names = { target.skewed } },
			    "rebuild it for version 1");
	assert_cannot_start((struct config){ .names = { target.pmkvd } }, "pmkvd");
}

static void bad_options_are_refused(void **state)
{
	struct pmkv_plugin_opts plugins = { .size = sizeof(plugins) };
	struct pmkv_connect_opts opts = { .size = sizeof(opts), .plugins = &plugins };
	struct pmkv_conn *conn;

	assert_rc(embed(&(struct config){ .names = { "nonesuch" } }, &conn), -ENOENT);
	assert_says("no plugin is named \"nonesuch\"");
	assert_rc(embed(&(struct config){ .names = { rig.root } }, &conn), -EINVAL);
	assert_rc(embed(&(struct config){ .names = { "passthru" }, .params = { "bare" } }, &conn),
		  -EINVAL);
	assert_rc(embed(&(struct config){ .names = { "passthru" }, .memory_mib = 1 }, &conn),
		  -EINVAL);
	assert_rc(embed(&(struct config){ 0 }, &conn), -EINVAL);
	assert_rc(pmkv_connect(rig.uri, &opts, &conn), -EINVAL);
	assert_says("--plugin");
}

/* The transaction is open, and durably so, when the daemon dies. */
static void recovery_comes_before_any_get(void **state)
{
	pid_t host;

	START();
	host = host_pid();
	assert_op(value_op("k", 0, "begin;set halfway;thread reach,loop", "original", 8), "");
	rig_stop(SIGKILL);
	assert_soon(has_ended(host));
	START();
	assert_get("k", "original");
}

/* Embeds the store in a child, and returns its host, which is stopped. The child is dead. */
static pid_t leave_a_host_behind(void)
{
	pid_t child, host = 0;
	int pipes[2];

	assert_return_code(pipe(pipes), errno);
	child = fork_tethered();
	if (!child) {
		START();
		host = host_pid();
		if (write(pipes[1], &host, sizeof(host)) > 0)
			pause();
		_exit(1);
	}
	close(pipes[1]);
	assert_int_equal(read(pipes[0], &host, sizeof(host)), sizeof(host));
	close(pipes[0]);
	kill(host, SIGSTOP);
	assert_soon(strstr(slurp(text("/proc/%d/stat", host)), ") T"));
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return host;
}

static void a_stray_host_is_waited_for(void **state)
{
	pid_t host, waker;

	/* Or the kernel would hang up on it, as a stopped orphan. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	host = leave_a_host_behind();
	waker = fork_tethered();
	if (!waker) {
		usleep(200 * 1000);
		_exit(kill(host, SIGCONT));
	}
	START(.no_plugins = true);
	assert_null(strstr(slurp(text("/proc/%d/maps", host)), ".pool"));
	waitpid(waker, NULL, 0);
	waitpid(host, NULL, 0);
}

static void *serve(void *shard)
{
	shard_run(shard);
	return NULL;
}

/* The test stands in for the daemon, so as to be the source of the events. */
static void cluster_events_reach_a_running_host(void **state)
{
	struct pmkv_plugin_opts plugins = {
		.size = sizeof(plugins),
		.names = (const char *[]){ target.probe, NULL },
		.host = text("%s/ado/pmkv-ado", dirname((char *)text("%s", target.pmkvd))),
	};
	struct shard *shard;
	struct client client;
	pthread_t thread;
	struct error err;

	assert_ok(shard_create(&(struct shard_opts){ .plugins = &plugins }, &shard, &err));
	assert_ok(pv_listen(shard_cq(shard), rig.uri, false, &err));
	assert_ok(pthread_create(&thread, NULL, serve, shard));
	client = client_open("main", 0);
	rig.conn = client.conn;
	rig.pool = client.pool;
	host_pid();

	assert_rc(shard_notify(shard, PMKV_EVENT_PUT, "a", NULL, 0), -EINVAL);
	assert_ok(shard_notify(shard, PMKV_EVENT_JOIN, "a", NULL, 0));
	assert_ok(shard_notify(shard, PMKV_EVENT_MESSAGE, "a", "hello", 5));
	assert_ok(shard_notify(shard, PMKV_EVENT_LEAVE, "b", NULL, 0));
	host_pid(); /* the shard has had a whole round since */
	assert_script(NULL, "events", "join(a=)message(a=hello)leave(b=)");
	shard_stop(shard);
	pthread_join(thread, NULL);
	shard_destroy(shard);
}

static void devdax_needs_the_module(void **state)
{
	START();
	assert_script(NULL, "", "EOPNOTSUPP");
	assert_says("pmkv.ko");
	assert_put("plain", "works");
}

int test_life(void)
{
	const struct CMUnitTest life[] = {
		TEST(it_lasts_while_its_pool_is_open),
		TEST(a_pool_is_deleted_after_its_host),
		TEST(a_failure_to_start_is_explained),
		TEST(bad_options_are_refused),
		TEST_UNLESS(target.embedded || target.anonymous, recovery_comes_before_any_get),
		/* Elsewhere it has only a copy of the pool, or its mapping is revoked. */
		TEST_UNLESS(!target.embedded || target.on_disk || target.on_device,
			    a_stray_host_is_waited_for),
		TEST_UNLESS(!target.on_device || !access("/sys/module/pmkv", F_OK),
			    devdax_needs_the_module),
		TEST_UNLESS(strcmp(target.scheme, "shm") != 0 || !target.anonymous,
			    cluster_events_reach_a_running_host),
	};

	return cmocka_run_group_tests(life, NULL, NULL);
}
