/* SPDX-License-Identifier: BSD-3-Clause */
/* The limits on connections, handshakes, pools and their bytes. */
#include <netinet/in.h>
#include <poll.h>
#include <sys/un.h>

#include "access.h"

/* More than the shard, or its TLS thread, keeps waiting. */
#define CROWD 300U

static void assert_says(const struct pmkv_conn *conn, const char *words)
{
	if (!strstr(pmkv_errmsg(conn), words))
		fail_msg("\"%s\" lacks \"%s\"", pmkv_errmsg(conn), words);
}

static void connections_past_a_limit_are_told_so(void **state)
{
	struct pmkv_conn *conns[CONNECTIONS_MAX - 1];

	cJSON_AddNumberToObject(principal("few"), "connections", 2);
	rules_apply();
	assert_soon(shard_stats().clients == 1);
	for (unsigned i = 0; i < 2; i++)
		assert_ok(connect_with("few", "few", &conns[i]));
	assert_rc(try_connect("few"), -EUSERS);
	assert_says(NULL, "principal \"few\" has its 2 connections");

	for (unsigned i = 2; i < ARRAY_SIZE(conns); i++)
		assert_ok(connect_with("admin", "admin", &conns[i]));
	assert_rc(try_connect("admin"), -EUSERS);
	assert_says(NULL, "limits.connections");

	for (unsigned i = 0; i < ARRAY_SIZE(conns); i++)
		pmkv_disconnect(conns[i]);
	assert_soon(!try_connect("few"));
}

/* A socket to the rig's daemon, on which nothing is sent. */
static int silent_socket(void)
{
	const char *end = strrchr(rig.uri, ':') + 1;
	struct sockaddr_in port = { .sin_family = AF_INET,
				    .sin_port = htons(strtol(end, NULL, 10)),
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr_un path = { .sun_family = AF_UNIX };
	int fd = socket(over("tcp") ? AF_INET : AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(path.sun_path, sizeof(path.sun_path), "%s", end);
	assert_return_code(over("tcp") ? connect(fd, (struct sockaddr *)&port, sizeof(port))
				       : connect(fd, (struct sockaddr *)&path, sizeof(path)),
			   errno);
	return fd;
}

static void a_silent_crowd_keeps_no_one_out_and_is_dropped(void **state)
{
	int fds[CROWD];

	for (unsigned i = 0; i < CROWD; i++)
		fds[i] = silent_socket();
	assert_ok(try_connect("admin"));
	for (unsigned i = 0; i < CROWD; i++) {
		struct pollfd end = { fds[i], POLLRDHUP, 0 };

		assert_int_equal(poll(&end, 1, PATIENCE_MS), 1);
		close(fds[i]);
	}
	assert_ok(put(rig.pool, "k", 10, 1));
}

static void an_unanswered_challenge_is_dropped(void **state)
{
	uint64_t began_ns = monotonic_ns();
	struct raw *raw = raw_connect();

	raw_challenge(raw, "admin");
	assert_null(raw_reply(raw));
	assert_true(monotonic_ns() - began_ns >= HANDSHAKE_MS * NS_PER_MS);
	raw_close(raw);
}

static int create(struct pmkv_conn *conn, const char *name, uint64_t size)
{
	struct pmkv_pool *pool;

	return pmkv_pool_create(conn, name, size, 0, NULL, &pool) ?: pmkv_pool_close(pool);
}

static void a_shard_has_so_many_pools(void **state)
{
	for (unsigned i = 1; i < POOLS_MAX; i++)
		assert_ok(create(rig.conn, nth_key(i), MIB));
	assert_rc(create(rig.conn, "more", MIB), -EDQUOT);
	assert_says(rig.conn, "limits.pools");
	assert_ok(create(rig.conn, nth_key(1), MIB));
	assert_ok(pmkv_pool_delete(rig.conn, nth_key(1)));
	assert_ok(create(rig.conn, "more", MIB));
}

static void a_quota_covers_creation_and_growth(void **state)
{
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;

	cJSON_AddNumberToObject(allow("tenant", "own-*", CREATE | ADMINISTER), "quota_mib", 12);
	allow("tenant", POOL_NAME, READ | WRITE);
	allow("pauper", "*", CREATE);
	rules_apply();
	assert_ok(connect_with("pauper", "pauper", &conn));
	assert_rc(create(conn, "any", MIB), -EDQUOT);
	pmkv_disconnect(conn);

	assert_ok(connect_with("tenant", "tenant", &conn));
	assert_rc(create(conn, "own", MIB), -EACCES);
	assert_rc(create(conn, "own-huge", PMKV_POOL_MAX), -EDQUOT);
	assert_ok(create(conn, "own-a", 8 * MIB));
	assert_ok(pmkv_pool_create(conn, "own-b", 4 * MIB, 0, NULL, &pool));
	assert_rc(create(conn, "own-c", MIB), -EDQUOT);
	assert_says(conn, "its quota is 12 MiB");
	assert_rc(pmkv_pool_grow(pool, 8 * MIB), -EDQUOT);
	assert_ok(pmkv_pool_delete(conn, "own-a"));
	assert_ok(pmkv_pool_grow(pool, 12 * MIB));
	client_close((struct client){ conn, pool });
}

static void creations_at_once_share_the_quota(void **state)
{
	struct wire_request request = { .opcode = WIRE_POOL_CREATE, .arg = 8 * MIB };
	struct raw *raws[3];
	unsigned created = 0;

	cJSON_AddNumberToObject(allow("hasty", "h*", CREATE), "quota_mib", 12);
	rules_apply();
	for (unsigned i = 0; i < ARRAY_SIZE(raws); i++)
		raws[i] = raw_as("hasty");
	for (unsigned i = 0; i < ARRAY_SIZE(raws); i++) {
		const char name[] = { 'h', (char)('0' + i), 0 };

		assert_true(raw_send(raws[i], raws[i]->outbox,
				     raw_encode(raws[i]->outbox, request, name, NULL)));
	}
	for (unsigned i = 0; i < ARRAY_SIZE(raws); i++) {
		if (raw_reply(raws[i])->status)
			assert_rc(raws[i]->reply->status, -EDQUOT);
		else
			created++;
		raw_close(raws[i]);
	}
	assert_int_equal(created, 1);
}

int test_limits(void)
{
	const struct CMUnitTest everywhere[] = {
		TEST(connections_past_a_limit_are_told_so),
		TEST(a_shard_has_so_many_pools),
		TEST(a_quota_covers_creation_and_growth),
		TEST(creations_at_once_share_the_quota),
	};
	const struct CMUnitTest sockets[] = { TEST(
		a_silent_crowd_keeps_no_one_out_and_is_dropped) };
	const struct CMUnitTest without_tls[] = { TEST(an_unanswered_challenge_is_dropped) };
	int failures = cmocka_run_group_tests_name("limits", everywhere, NULL, NULL);

	if (!over("verbs"))
		failures += cmocka_run_group_tests_name("crowds", sockets, NULL, NULL);
	if (!over("tcp"))
		failures += cmocka_run_group_tests_name("handshakes", without_tls, NULL, NULL);
	return failures;
}
