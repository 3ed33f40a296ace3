/* SPDX-License-Identifier: BSD-3-Clause */
/* Who is let in: by secret, and by user. */
#include <fcntl.h>
#include <sys/stat.h>

#include "access.h"

#define OTHER_USER 54321

static const struct pmkv_connect_opts anonymous = { .size = sizeof(anonymous), .credentials = "" };

static void a_wrong_secret_and_an_unknown_name_fail_alike(void **state)
{
	int want = over("tcp") ? -EKEYREJECTED : -EACCES;
	char words[ERROR_TEXT_MAX];
	struct pmkv_conn *conn;

	assert_rc(connect_with("admin", "someone", &conn), want);
	snprintf(words, sizeof(words), "%s", pmkv_errmsg(NULL));
	assert_rc(connect_with("nobody", "admin", &conn), want);
	assert_string_equal(pmkv_errmsg(NULL), words);
	assert_non_null(strstr(words, "pmkvadm access add"));
}

static void only_a_local_owner_needs_no_credentials(void **state)
{
	struct pmkv_conn *conn = NULL;
	struct pmkv_pool *pool;

	if (!over("shm")) {
		assert_rc(pmkv_connect(rig.uri, &anonymous, &conn),
			  over("tcp") ? -ENOKEY : -EACCES);
		assert_non_null(strstr(pmkv_errmsg(NULL), "PMKV_CREDENTIALS"));
		return;
	}
	assert_ok(pmkv_connect(rig.uri, &anonymous, &conn));
	assert_ok(pmkv_pool_open(conn, POOL_NAME, 0, &pool));
	assert_ok(put(pool, "k", 1, 1));
	client_close((struct client){ conn, pool });
}

static void assert_shut_out(struct raw *raw)
{
	assert_rc(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), POOL_NAME, NULL), -ECONNRESET);
	raw_close(raw);
}

static void nothing_is_served_before_the_proof(void **state)
{
	struct raw *raw = raw_connect();

	assert_shut_out(raw);
	raw = raw_connect();
	raw_challenge(raw, "admin");
	assert_shut_out(raw);
}

static void a_proof_serves_one_challenge_and_one_side(void **state)
{
	uint8_t proof[WIRE_PROOF_BYTES];
	struct raw *raw = raw_connect();
	struct wire_challenge challenge = raw_challenge(raw, "admin");

	prove_as("admin", &challenge, WIRE_CLIENT, proof);
	assert_ok(raw_prove(raw, proof));
	raw_close(raw);

	raw = raw_connect();
	challenge = raw_challenge(raw, "admin");
	assert_rc(raw_prove(raw, proof), -EACCES);
	/* There is no second try. */
	prove_as("admin", &challenge, WIRE_CLIENT, proof);
	assert_rc(raw_prove(raw, proof), -ECONNRESET);
	raw_close(raw);

	raw = raw_connect();
	challenge = raw_challenge(raw, "admin");
	prove_as("admin", &challenge, WIRE_SHARD, proof);
	assert_rc(raw_prove(raw, proof), -EACCES);
	assert_shut_out(raw);
}

/* Root takes another user's identity. Anyone else makes its own user a principal. */
static uid_t visitor(void)
{
	return geteuid() ?: OTHER_USER;
}

static bool visitor_only_reads(void)
{
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;

	return !setuid(visitor()) && !pmkv_connect(rig.uri, &anonymous, &conn) &&
	       !pmkv_pool_open(conn, POOL_NAME, 0, &pool) && !verify(pool, "k", 10, 1) &&
	       put(pool, "k", 10, 2) == -EACCES;
}

static bool stranger_is_refused(void)
{
	struct pmkv_conn *conn;

	return !setuid(OTHER_USER + 1) && pmkv_connect(rig.uri, &anonymous, &conn) == -EACCES &&
	       strstr(pmkv_errmsg(NULL), "no principal has user");
}

static unsigned socket_mode(void)
{
	struct stat st;

	assert_return_code(stat(strchr(rig.uri, ':') + 1, &st), errno);
	return st.st_mode & ACCESSPERMS;
}

static void a_local_user_is_known_by_its_socket(void **state)
{
	char user[16];

	assert_return_code(chmod(rig.root, 0711), errno);
	assert_ok(put(rig.pool, "k", 10, 1));
	assert_int_equal(socket_mode(), 0600);

	snprintf(user, sizeof(user), "%u", visitor());
	cJSON_AddStringToObject(allow("visitor", POOL_NAME, READ), "user", user);
	rules_apply();
	assert_soon(socket_mode() == 0666);
	assert_true(in_child(visitor_only_reads));
	if (!geteuid())
		assert_true(in_child(stranger_is_refused));

	forget("visitor");
	rules_apply();
	assert_soon(socket_mode() == 0600);
}

/* Each is read-only for good: sealed, or a file that only the daemon's user can open again. */
static void a_reader_gets_no_descriptor_to_write_with(void **state)
{
	struct raw *raw;
	struct stat st;
	int fd;

	allow("mapper", POOL_NAME, READ);
	rules_apply();
	raw = raw_as("mapper");
	raw_open_pool(raw);
	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_MAP), NULL, NULL));
	for (int i = 0; i < 2; i++) {
		assert_return_code(fd = pv_take_fd(raw->ep), 0);
		assert_true(fcntl(fd, F_GET_SEALS) & F_SEAL_FUTURE_WRITE);
		close(fd);
	}
	assert_return_code(fd = pv_take_fd(raw->ep), 0);
	assert_int_equal(fcntl(fd, F_GETFL) & O_ACCMODE, O_RDONLY);
	assert_return_code(fstat(fd, &st), errno);
	assert_int_equal(st.st_mode & ACCESSPERMS, 0600);
	close(fd);
	raw_close(raw);
}

int test_admission(void)
{
	const struct CMUnitTest everywhere[] = {
		TEST(a_wrong_secret_and_an_unknown_name_fail_alike),
		TEST(only_a_local_owner_needs_no_credentials),
	};
	const struct CMUnitTest without_tls[] = {
		TEST(nothing_is_served_before_the_proof),
		TEST(a_proof_serves_one_challenge_and_one_side),
	};
	const struct CMUnitTest local[] = {
		TEST(a_local_user_is_known_by_its_socket),
		TEST(a_reader_gets_no_descriptor_to_write_with),
	};
	int failures = cmocka_run_group_tests_name("admission", everywhere, NULL, NULL);

	if (!over("tcp"))
		failures += cmocka_run_group_tests_name("challenge", without_tls, NULL, NULL);
	if (over("shm"))
		failures += cmocka_run_group_tests_name("users", local, NULL, NULL);
	return failures;
}
