// SPDX-License-Identifier: BSD-3-Clause
/* Who waits for whom. A script stops at "gate" until the test opens that. */
#include <pthread.h>

#include "suite.h"

static struct pmkv_op by(struct client client, struct pmkv_op op)
{
	op.pool = client.pool;
	return op;
}

#define GET(key)		    plain_op(PMKV_OP_GET, key, NULL)
#define PUT(key, value)		    plain_op(PMKV_OP_PUT, key, value)
#define assert_by(client, op, want) assert_string_equal(run_on((client).conn, by(client, op)), want)

/* Runs @script up to its gate, and shows that @waiter waits for it, while @passer does not. */
static void assert_gated(struct pmkv_op script, struct pmkv_op passer, const char *passed,
			 struct pmkv_op waiter, const char *waited)
{
	struct client other = client_open("main", 0);
	pid_t host = host_pid();

	submit(rig.conn, &script, 1);
	/* The script has come to its gate once it has made this key. */
	assert_soon(strcmp(run_on(other.conn, by(other, GET("gate"))), "ENOENT") != 0);
	assert_by(other, passer, passed);
	waiter.pool = other.pool;
	submit(other.conn, &waiter, 1);
	assert_true(still_waits(other.conn));

	kill(host, SIGUSR1);
	collect(other.conn, 1);
	assert_string_equal(outcome(&waiter), waited);
	collect(rig.conn, 1);
	assert_ok(script.result);
	outcome(&script);
	assert_script(NULL, "join;erase gate", "");
	client_close(other);
}

#define GATE	    "open gate c;unlock;gate"
#define THREAD_GATE "reach,open_gate_c,unlock,gate"

static void clients_wait_for_a_call(void **state)
{
	START();
	assert_put("k", "old");
	assert_gated(script_op("k", 0, "set new;" GATE), PUT("free", "v"), "", GET("k"), "new");
	assert_gated(script_op("k", 0, GATE), GET("free"), "v", plain_op(PMKV_OP_SWAP, "free", "k"),
		     "");
	assert_gated(script_op(NULL, 0, "open k;" GATE), GET("free"), "new", GET("k"), "v");
	assert_gated(script_op(NULL, 0, "open k s;" GATE), GET("k"), "v", PUT("k", "put"), "");
	assert_gated(script_op("k", 0, "unlock;refs;" GATE), GET("k"), "put", PUT("any", "v"), "");
}

static void a_shared_call_lets_gets_by(void **state)
{
	struct pmkv_op ops[2];
	struct client other;
	pid_t host;

	START();
	other = client_open("main", 0);
	host = host_pid();
	assert_put("k", "old");
	ops[0] = script_op("k", PMKV_SHARED, "gate;value");
	submit(rig.conn, &ops[0], 1);
	ops[1] = by(other, plain_op(PMKV_OP_STAT, "k", NULL));
	assert_by(other, ops[1], "");
	ops[1] = by(other, PUT("k", "new"));
	submit(other.conn, &ops[1], 1);
	assert_true(still_waits(other.conn));
	kill(host, SIGUSR1);
	collect(other.conn, 1);
	collect(rig.conn, 1);
	assert_string_equal(outcome(&ops[0]), "old");
	client_close(other);
}

static void a_thread_holds_its_locks(void **state)
{
	struct pmkv_op any = script_op(NULL, 0, "echo runs");

	START();
	assert_put("k", "old");
	assert_gated(script_op(NULL, 0, "thread open_k,set_new," THREAD_GATE), any, "runs",
		     script_op("k", 0, "value"), "new");
	assert_gated(script_op(NULL, 0, "thread open_k_s," THREAD_GATE),
		     script_op("k", PMKV_SHARED, "value"), "new",
		     script_op(NULL, 0, "open k;value"), "new");
	assert_gated(script_op(NULL, 0, "thread open_k_k," THREAD_GATE),
		     script_op("k", 0, "set N;?resize 1;?erase k"), "EBUSY EBUSY", PUT("k", "v"),
		     "");
	/* Were it to wait, it and the call could each wait for the other. */
	assert_script("k", "thread open_a_c,reach,open_k;?join", "EBUSY");
}

static void a_wait_ends_at_the_time_out(void **state)
{
	struct client other;
	struct pmkv_op op;
	pid_t host;

	START();
	host = host_pid();
	op = script_op("k", PMKV_CREATE, "gate");
	submit(rig.conn, &op, 1);
	other = client_open("main", 300);
	assert_by(other, PUT("k", "late"), "ETIMEDOUT");
	client_close(other);
	kill(host, SIGUSR1);
	collect(rig.conn, 1);
	assert_string_equal(outcome(&op), "");
}

static void a_signal_holds_the_reply(void **state)
{
	struct pmkv_op op;
	pid_t host;

	START(.flags = PMKV_PLUGINS_POST_PUT, .params = { "notify=gate" });
	host = host_pid();
	op = PUT("k", "v");
	submit(rig.conn, &op, 1);
	assert_true(still_waits(rig.conn));
	kill(host, SIGUSR1);
	collect(rig.conn, 1);
	assert_ok(op.result);
}

static void a_client_can_leave_its_calls_behind(void **state)
{
	struct pmkv_op ops[3];
	struct client other;
	pid_t host;

	START();
	host = host_pid();
	assert_flagged("k", PMKV_CREATE, "", "");
	other = client_open("main", 0);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i] = by(other, script_op("k", 0, i ? "add" : "gate"));
	submit(other.conn, ops, ARRAY_SIZE(ops));
	client_close(other);
	kill(host, SIGUSR1);
	assert_script("k", "add", "3");
}

struct flood {
	struct client client;
	pthread_t thread;
	uint64_t added;
	_Atomic bool stop;
};

/* Keeps the key locked without a break. */
static void *flood_main(void *arg)
{
	struct flood *flood = arg;
	struct pmkv_op ops[64], *op;
	size_t flying = 0, got;

	for (; flying < ARRAY_SIZE(ops); flying++) {
		op = &ops[flying];
		*op = by(flood->client, script_op("k", 0, "add"));
		pmkv_submit(flood->client.conn, &op, 1, 0);
	}
	while (flying && !pmkv_poll(flood->client.conn, &op, 1, -1, &got) && got && !op->result) {
		flood->added++;
		pmkv_free(op->buf);
		op->buf = NULL;
		flying -= flood->stop || pmkv_submit(flood->client.conn, &op, 1, 0);
	}
	return NULL;
}

static void everyone_gets_a_turn(void **state)
{
	struct flood floods[2] = { 0 };
	uint64_t sum = 200 + 20;
	size_t len;

	START();
	assert_flagged("k", PMKV_CREATE, "", "");
	for (struct flood *flood = floods; flood < floods + 2; flood++) {
		flood->client = client_open("main", 0);
		assert_ok(pthread_create(&flood->thread, NULL, flood_main, flood));
	}
	assert_script(NULL, "thread reach,churn_k_-_200", "");
	for (int i = 0; i < 20; i++) {
		uint64_t seen[16];

		assert_ok(pmkv_get_into(rig.pool, "k", 1, seen, sizeof(seen), &len));
		assert_flagged(text("new%d", i), PMKV_CREATE, text("open k;resize %d", 8 + i), "");
		assert_int_not_equal(strtol(run_on(rig.conn, script_op("k", 0, "add")), NULL, 10),
				     0);
	}
	for (struct flood *flood = floods; flood < floods + 2; flood++) {
		flood->stop = true;
		pthread_join(flood->thread, NULL);
		sum += flood->added;
		client_close(flood->client);
	}
	assert_script(NULL, "join", "");
	assert_script("k", "add", text("%zu", (size_t)sum + 1));
}

int test_locks(void)
{
	const struct CMUnitTest locks[] = {
		TEST(clients_wait_for_a_call),	TEST(a_shared_call_lets_gets_by),
		TEST(a_thread_holds_its_locks), TEST(a_wait_ends_at_the_time_out),
		TEST(a_signal_holds_the_reply), TEST(a_client_can_leave_its_calls_behind),
		TEST(everyone_gets_a_turn),
	};

	return cmocka_run_group_tests(locks, NULL, NULL);
}
