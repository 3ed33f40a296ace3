// SPDX-License-Identifier: BSD-3-Clause
/* Descriptors: their limit, fork, exec, and the death of a process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "rig.h"

#define FDS_MAX 256

static bool inherited[FDS_MAX];

static void a_refused_client_is_told(void **state)
{
	struct rig *rig = *state;

	rig->refusing = true;
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), -ECONNREFUSED);
	assert_echoes(rig);
}

static void accepting_waits_quietly_for_a_free_descriptor(void **state)
{
	struct rig *rig = *state;
	int fd = raw_connect(rig);
	struct rlimit old, none;
	uint64_t end_ns = monotonic_ns() + 50 * NS_PER_MS;
	unsigned int waits = 0;

	assert_return_code(getrlimit(RLIMIT_NOFILE, &old), errno);
	none = (struct rlimit){ 3, old.rlim_max };
	assert_return_code(setrlimit(RLIMIT_NOFILE, &none), errno);
	do {
		rig_poll_side(rig, &rig->server);
		pv_cq_wait(rig->server.cq, 1, end_ns);
	} while (++waits < 100 && monotonic_ns() < end_ns);
	assert_return_code(setrlimit(RLIMIT_NOFILE, &old), errno);
	assert_in_range(waits, 1, 10);
	assert_int_equal(rig->server.connected, 1);

	end_ns = monotonic_ns() + PATIENCE_MS * NS_PER_MS;
	while (rig_poll_side(rig, &rig->server), rig->server.connected < 2) {
		pv_cq_wait(rig->server.cq, 1, end_ns);
		assert_true(monotonic_ns() < end_ns);
	}
	close(fd);
}

static void a_crowd_is_accepted_and_dropped(void **state)
{
	struct rig *rig = *state;
	int fds[100];

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = raw_connect(rig);
	POLL_UNTIL(rig, rig->server.connected == 1 + ARRAY_SIZE(fds));
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close(fds[i]);
	POLL_UNTIL(rig, rig->server.broken == ARRAY_SIZE(fds));
	rig_settle(rig);
}

static void descriptors_close_on_exec(void **state)
{
	for (int fd = 0; fd < FDS_MAX; fd++) {
		if (!inherited[fd])
			assert_int_not_equal(fcntl(fd, F_GETFD), 0);
	}
}

static void end_child(pid_t child)
{
	assert_return_code(kill(child, SIGKILL), errno);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void a_child_that_abandons_its_queues_disturbs_nobody(void **state)
{
	struct rig *rig = *state;
	pid_t child;
	int status;

	rig_settle(rig);
	child = fork();
	if (!child) {
		pv_cq_abandon(rig->client.cq);
		pv_cq_abandon(rig->server.cq);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_false(is_readable(pv_cq_fd(rig->server.cq), 0));
	assert_echoes(rig);
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_int_equal(rig->client.broken + rig->server.broken, 0);
}

static void closing_works_while_a_child_holds_copies(void **state)
{
	struct rig *rig = *state;
	pid_t child = fork();

	assert_return_code(child, errno);
	if (!child) {
		sleep(PATIENCE_MS / 1000 * 2);
		_exit(0);
	}
	close_endpoint(&rig->client);
	POLL_UNTIL(rig, rig->server.broken);
	rig_settle(rig);

	pv_cq_destroy(rig->server.cq);
	assert_int_equal(pv_cq_create(&rig->server.cq, &rig->err), 0);
	assert_int_equal(pv_listen(rig->server.cq, rig->uri, false, &rig->err), 0);
	end_child(child);
}

/* SIGPIPE would end the test. */
static void a_killed_peer_breaks_the_connection(void **state)
{
	struct rig *rig = *state;
	char *sent = random_bytes(16 * MIB);
	pid_t child;

	rig_settle(rig);
	child = fork();
	assert_return_code(child, errno);
	if (!child) {
		sleep(PATIENCE_MS / 1000 * 2);
		_exit(0);
	}
	/* The child is now the client's only holder. */
	pv_cq_abandon(rig->client.cq);
	assert_int_equal(pv_cq_create(&rig->client.cq, &rig->err), 0);
	end_child(child);

	post(&rig->server, PV_SEND, sent, 16 * MIB);
	pv_cq_arm(rig->server.cq, 0);
	POLL_UNTIL(rig, rig->server.broken);
	assert_int_equal(rig->server.status, -ECONNRESET);
	free(sent);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		ON_ALL(descriptors_close_on_exec),
		ON_SOCKETS(a_refused_client_is_told),
		ON_SOCKETS(accepting_waits_quietly_for_a_free_descriptor),
		ON_SOCKETS(a_crowd_is_accepted_and_dropped),
		ON_ALL(a_child_that_abandons_its_queues_disturbs_nobody),
		ON_SOCKETS(closing_works_while_a_child_holds_copies),
		ON_SOCKETS(a_killed_peer_breaks_the_connection),
	};

	for (int fd = 0; fd < FDS_MAX; fd++)
		inherited[fd] = fcntl(fd, F_GETFD) >= 0;
	signal(SIGPIPE, SIG_DFL);
	rig_choose_tests(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
