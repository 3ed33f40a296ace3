// SPDX-License-Identifier: BSD-3-Clause
/* What a plugin cannot reach, unless the configuration allows it. */

#include <glob.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "suite.h"

static const char *only_match(const char *pattern)
{
	const char *path;
	glob_t found;

	assert_ok(glob(pattern, 0, NULL, &found));
	assert_int_equal(found.gl_pathc, 1);
	path = text("%s", found.gl_pathv[0]);
	globfree(&found);
	return path;
}

static void files_are_out_of_reach(void **state)
{
	struct pmkv_pool *other;
	const char *path = rig.data;

	START();
	assert_ok(pmkv_pool_create(rig.conn, "other", MIB, 0, NULL, &other));
	if (target.anonymous)
		path = text("%s/log", rig.root);
	else if (!target.on_device)
		path = only_match(text("%s/other*.pool", rig.data));
	assert_script(NULL, text("?read %s;?write %s;?empty %s;?unlink %s", path, path, path, path),
		      "EACCES EPERM EPERM EPERM");
	assert_script(NULL, text("?read %s;?write %s/new;?read /proc/self/mem", rig.root, rig.root),
		      "EACCES EPERM EACCES");
	/* Even what it could read while it was being loaded. */
	assert_script(NULL, text("?read %s", only_match(realpath(target.probe, (char[4096]){ 0 }))),
		      "EACCES");
	assert_script(NULL, "?early 0;?early 1", "EACCES EPERM");
	pmkv_pool_close(other);
}

static void processes_are_out_of_reach(void **state)
{
	pid_t shard;

	START();
	shard = rig.daemon ?: getpid();
	assert_script(NULL, text("?signal %d;?trace %d;?fork;?unlimit;?punch", shard, shard),
		      "EPERM EPERM EPERM EPERM EPERM");
	assert_script(NULL, text("?socket %d;?socket %d", AF_UNIX, AF_INET), "EPERM EPERM");
}

static void the_host_holds_its_pool_alone(void **state)
{
	unsigned shared = 0, sockets = 0;
	struct pmkv_pool *other;
	char line[1024];
	glob_t fds;
	FILE *maps;
	pid_t host;

	setenv("SECRET", "of the daemon", 1);
	START();
	assert_ok(pmkv_pool_create(rig.conn, "other", MIB, 0, NULL, &other));
	host = host_pid();
	assert_non_null(
		strstr(slurp(text("/proc/%d/status", host)), "NoNewPrivs:\t1\nSeccomp:\t2"));
	assert_null(strstr(slurp(text("/proc/%d/environ", host)), "SECRET"));

	assert_ok(glob(text("/proc/%d/fd/*", host), 0, NULL, &fds));
	for (size_t i = 0; i < fds.gl_pathc; i++) {
		memset(line, 0, sizeof(line));
		assert_return_code(readlink(fds.gl_pathv[i], line, sizeof(line) - 1), errno);
		sockets += !strncmp(line, "socket:", 7);
		if (strncmp(line, "socket:", 7) != 0 && !strstr(line, "fd]") &&
		    !strstr(line, "poll]"))
			assert_string_equal(line, "/dev/null");
	}
	globfree(&fds);
	assert_int_equal(sockets, 1);

	maps = fopen(text("/proc/%d/maps", host), "r");
	while (fgets(line, sizeof(line), maps)) {
		char *end;
		uint64_t start = strtoul(line, &end, 16);

		if (strstr(line, "-s ") && !strstr(line, "pmkv-rings"))
			shared += (unsigned)(strtoul(end + 1, NULL, 16) - start);
	}
	fclose(maps);
	assert_int_equal(shared, POOL_BYTES);
	pmkv_pool_close(other);
}

static void it_runs_on_its_cores(void **state)
{
	int core = sched_getcpu();
	cpu_set_t cores;

	START(.cores = text("%d", core));
	assert_return_code(sched_getaffinity(host_pid(), sizeof(cores), &cores), errno);
	assert_true(CPU_COUNT(&cores) == 1 && CPU_ISSET(core, &cores));
	START(.cores = "1023");
	assert_script(NULL, "", "ENOEXEC");
	assert_says("cores are not available");
}

static void a_directory_can_be_allowed(void **state)
{
	START(.directory = true);
	assert_script(NULL, "write tier;read tier;write gone;unlink gone", "");
	assert_string_equal(slurp(only_match(text("%s/main*/*", rig.root))), "x");
	assert_script(NULL, "?write ../outside;?read ..", "EACCES EACCES");
}

static void the_network_can_be_allowed(void **state)
{
	struct client node;

	START(.flags = PMKV_PLUGINS_NETWORK);
	node = client_open("remote", 0);
	assert_ok(pmkv_put(node.pool, "k", 1, "fetched", 7, 0));
	assert_script(NULL, text("fetch %s remote k", rig.uri), "fetched");
	assert_script(NULL, text("?socket %d;?read %s/log", AF_UNIX, rig.root), "EPERM EACCES");
	assert_script(NULL, text("signal %d", rig.daemon), "EPERM");
	client_close(node);
}

/* In a child, whose kernel seems to lack @call. Returns the errno of an invocation. */
static int invoke_without(int call, uint32_t flags)
{
	struct config config = { .names = { target.probe }, .flags = flags };
	pid_t pid = fork_tethered();
	int status;

	if (!pid) {
		scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
		size_t len;
		void *list;
		int rc;

		seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0);
		if (call == SCMP_SYS(seccomp))
			seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(prctl), 1,
					 SCMP_A0(SCMP_CMP_EQ, PR_SET_SECCOMP));
		rc = seccomp_load(filter) ?: embed(&config, &rig.conn);
		rc = rc ?: pmkv_pool_create(rig.conn, "main", MIB, 0, NULL, &rig.pool);
		rc = rc ?: pmkv_invoke(rig.pool, NULL, 0, "", 0, 0, &list, &len);
		if (rc && !strstr(pmkv_errmsg(rig.conn), "ado_unconfined"))
			rc = -EBADMSG;
		pmkv_disconnect(rig.conn);
		_exit(-rc);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

static void no_sandbox_means_no_plugins(void **state)
{
	assert_rc(invoke_without(SCMP_SYS(landlock_create_ruleset), 0), -EOPNOTSUPP);
	assert_rc(invoke_without(SCMP_SYS(landlock_restrict_self), 0), -ENOEXEC);
	assert_rc(invoke_without(SCMP_SYS(seccomp), 0), -ENOEXEC);
	assert_ok(invoke_without(SCMP_SYS(landlock_create_ruleset), PMKV_PLUGINS_UNCONFINED));
	assert_ok(invoke_without(SCMP_SYS(seccomp), PMKV_PLUGINS_UNCONFINED));
}

int test_sandbox(void)
{
	const struct CMUnitTest sandbox[] = {
		TEST(files_are_out_of_reach),
		TEST(processes_are_out_of_reach),
		TEST(the_host_holds_its_pool_alone),
		TEST_UNLESS(target.embedded, it_runs_on_its_cores),
		TEST(a_directory_can_be_allowed),
		TEST_UNLESS(target.embedded || strcmp(target.scheme, "shm") == 0,
			    the_network_can_be_allowed),
		TEST_UNLESS(!target.embedded, no_sandbox_means_no_plugins),
	};

	return cmocka_run_group_tests(sandbox, NULL, NULL);
}
