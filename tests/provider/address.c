// SPDX-License-Identifier: BSD-3-Clause
/* URIs, and listening on them. */
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/stat.h>

#include "rig.h"

static void uris_are_checked(void **state)
{
	static const char *const local_uris[] = {
		"shm:s",
		"shm:/run/a b",
		"tcp://localhost",
		"TCP://LocalHost:1/",
		"tcp://127.8.9.1:65535",
		"tcp://[::1]",
		"tcp://[::1]:80",
	};
	static const char *const remote_uris[] = {
		"tcp://0.0.0.0",	   "tcp://[::]:1",	     "tcp://db-1.example",
		"tcp://127.0.0.1.example", "tcp://[fe80::1%eth0]:7", "verbs://127.0.0.1:11911",
	};
	static const char *const bad_uris[] = {
		"",
		"/run/s",
		"file:dir",
		"shm:",
		"tcp:host",
		"tcp://",
		"tcp://:1",
		"tcp://h:",
		"tcp://h:0",
		"tcp://h:65536",
		"tcp://h:18446744073709551617",
		"tcp://h:-1",
		"tcp://h:1x",
		"tcp://h/pool",
		"tcp://a b",
		"tcp://::1",
		"tcp://[::1",
		"tcp://[]",
		"tcp://[h]",
		"tcp://[::1]80",
		"verbs://",
	};
	struct error err;
	bool local;

	for (size_t i = 0; i < ARRAY_SIZE(local_uris); i++) {
		assert_int_equal(pv_uri_check(local_uris[i], &local, &err), 0);
		assert_true(local);
	}
	for (size_t i = 0; i < ARRAY_SIZE(remote_uris); i++) {
		assert_int_equal(pv_uri_check(remote_uris[i], &local, &err), 0);
		assert_false(local);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad_uris); i++) {
		assert_int_equal(pv_uri_check(bad_uris[i], &local, &err), -EINVAL);
		assert_non_null(strstr(err.text, bad_uris[i]));
	}
}

static void long_uris_are_refused(void **state)
{
	struct error err;
	char uri[2048];
	bool local;

	snprintf(uri, sizeof(uri), "shm:%0107d", 0);
	assert_int_equal(pv_uri_check(uri, &local, &err), 0);
	snprintf(uri, sizeof(uri), "shm:%0108d", 0);
	assert_int_equal(pv_uri_check(uri, &local, &err), -ENAMETOOLONG);
	assert_non_null(strstr(err.text, "shorter"));
	snprintf(uri, sizeof(uri), "tcp://%02000d", 0);
	assert_int_equal(pv_uri_check(uri, &local, &err), -EINVAL);
	snprintf(uri, sizeof(uri), "tcp://[%02000d]", 0);
	assert_int_equal(pv_uri_check(uri, &local, &err), -EINVAL);
}

static int listen_on(struct rig *rig, const char *uri)
{
	return pv_listen(rig->server.cq, uri, rig->kind == VERBS, &rig->err);
}

static void verbs_needs_permission_even_on_loopback(void **state)
{
	struct rig *rig = *state;

	assert_int_equal(listen_on(rig, "verbs://127.0.0.1"), -EACCES);
	assert_non_null(strstr(rig->err.text, "--insecure"));
}

static void a_wildcard_needs_permission(void **state)
{
	const char *const hosts[] = { "0.0.0.0", "[::]", "0" };
	struct rig *rig = *state;
	char uri[64];

	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
		snprintf(uri, sizeof(uri), "tcp://%s:%u", hosts[i], rig->port);
		assert_int_equal(listen_on(rig, uri), -EACCES);
		assert_non_null(strstr(rig->err.text, "--insecure"));
	}
	/* With it, the wildcard gets as far as bind(), where the rig's own listener stops it. */
	assert_int_equal(pv_listen(rig->server.cq, uri, true, &rig->err), -EADDRINUSE);
}

static void a_name_is_resolved(void **state)
{
	struct rig *rig = *state;
	char uri[64];

	snprintf(uri, sizeof(uri), "tcp://localhost:%u", free_port());
	/* A bare root has no /etc/hosts, and then only the failure can be shown. */
	if (access("/etc/hosts", F_OK) && !gethostbyname("localhost")) {
		assert_int_equal(listen_on(rig, uri), -EHOSTUNREACH);
		return;
	}
	assert_int_equal(listen_on(rig, uri), 0);
	assert_int_equal(rig_connect(rig, uri, PATIENCE_MS), 0);
	assert_echoes(rig);
}

static void ipv6_is_served(void **state)
{
	struct rig *rig = *state;
	char uri[64];
	int rc;

	snprintf(uri, sizeof(uri), "tcp://[::1]:%u", free_port());
	rc = listen_on(rig, uri);
	if (rc == -EADDRNOTAVAIL || rc == -EAFNOSUPPORT) {
		print_error("this host has no IPv6 loopback\n");
		skip();
	}
	assert_int_equal(rc, 0);
	assert_int_equal(rig_connect(rig, uri, PATIENCE_MS), 0);
	assert_echoes(rig);
}

static void a_live_address_is_never_taken_over(void **state)
{
	struct rig *rig = *state;

	assert_int_equal(pv_listen(rig->client.cq, rig->uri, rig->kind == VERBS, &rig->err),
			 -EADDRINUSE);
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
}

static void a_server_can_restart_at_once(void **state)
{
	struct rig *rig = *state;

	assert_echoes(rig);
	pv_cq_destroy(rig->server.cq);
	assert_int_equal(pv_cq_create(&rig->server.cq, &rig->err), 0);
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), -ECONNREFUSED);
	assert_non_null(strstr(rig->err.text, "is pmkvd running?"));

	assert_int_equal(listen_on(rig, rig->uri), 0);
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_echoes(rig);
}

static void a_stale_socket_is_replaced_by_a_private_one(void **state)
{
	struct rig *rig = *state;
	mode_t mask = umask(0);
	struct stat st;
	char uri[80];

	close(raw_listen(rig, uri, sizeof(uri)));
	assert_int_equal(rig_connect(rig, uri, PATIENCE_MS), -ECONNREFUSED);
	assert_int_equal(listen_on(rig, uri), 0);
	umask(mask);
	assert_return_code(stat(uri + strlen("shm:"), &st), errno);
	assert_int_equal(st.st_mode, S_IFSOCK | 0600);
	assert_int_equal(rig_connect(rig, uri, PATIENCE_MS), 0);
}

static void a_file_is_neither_replaced_nor_removed(void **state)
{
	struct rig *rig = *state;
	struct stat st;

	assert_return_code(unlink(rig->path), errno);
	close(creat(rig->path, 0600));
	assert_int_equal(pv_listen(rig->client.cq, rig->uri, false, &rig->err), -EEXIST);
	assert_non_null(strstr(rig->err.text, "not a socket"));

	pv_cq_destroy(rig->server.cq);
	assert_int_equal(pv_cq_create(&rig->server.cq, &rig->err), 0);
	assert_return_code(stat(rig->path, &st), errno);
	assert_true(S_ISREG(st.st_mode));
	unlink(rig->path);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(uris_are_checked),
		cmocka_unit_test(long_uris_are_refused),
		ON(tcp, verbs_needs_permission_even_on_loopback),
		ON(tcp, a_wildcard_needs_permission),
		ON(tcp, a_name_is_resolved),
		ON(tcp, ipv6_is_served),
		ON_LISTENERS(a_live_address_is_never_taken_over),
		ON_LISTENERS(a_server_can_restart_at_once),
		ON(shm, a_stale_socket_is_replaced_by_a_private_one),
		ON(shm, a_file_is_neither_replaced_nor_removed),
	};

	rig_choose_tests(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
