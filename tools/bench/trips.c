// SPDX-License-Identifier: BSD-3-Clause
/* Polled round trips, between the client's core and a thread on the server's. */
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "probe.h"

#define APART_BYTES   128 /* some CPUs fetch lines in pairs */
#define MESSAGE_BYTES 64
#define LAST_TRIP     UINT64_MAX

struct link {
	alignas(APART_BYTES) _Atomic uint64_t request;
	alignas(APART_BYTES) _Atomic uint64_t reply;
	alignas(APART_BYTES) uint64_t trips;
	alignas(APART_BYTES) bool one_core;
	int near_fd;
	int far_fd;
};

/* Not on the stack, where AddressSanitizer does not keep its alignment. */
static struct link link_state;

const struct subject cores_subject = { 0 };

static void relax(const struct link *link)
{
	if (link->one_core)
		sched_yield();
}

/* The words carry nothing but themselves, so they need no ordering. */
static uint64_t await_change(const struct link *link, _Atomic uint64_t *word, uint64_t old)
{
	uint64_t now;

	while ((now = atomic_load_explicit(word, memory_order_relaxed)) == old)
		relax(link);
	return now;
}

static void *echo_memory(void *arg)
{
	struct link *link = arg;

	for (uint64_t trip = 0; trip != LAST_TRIP;) {
		trip = await_change(link, &link->request, trip);
		atomic_store_explicit(&link->reply, trip, memory_order_relaxed);
	}
	return NULL;
}

static int ping_memory(void *arg)
{
	struct link *link = arg;
	uint64_t last = link->trips++;

	atomic_store_explicit(&link->request, last + 1, memory_order_relaxed);
	await_change(link, &link->reply, last);
	return 0;
}

static bool receive(const struct link *link, int fd, char *message)
{
	for (size_t have = 0; have < MESSAGE_BYTES;) {
		ssize_t got = recv(fd, message + have, MESSAGE_BYTES - have, MSG_DONTWAIT);

		if (got > 0)
			have += got;
		else if (!got || errno != EAGAIN)
			return false;
		else
			relax(link);
	}
	return true;
}

static bool transmit(int fd, const char *message)
{
	return send(fd, message, MESSAGE_BYTES, MSG_NOSIGNAL) == MESSAGE_BYTES;
}

static void *echo_tcp(void *arg)
{
	const struct link *link = arg;
	char message[MESSAGE_BYTES];

	while (receive(link, link->far_fd, message) && transmit(link->far_fd, message))
		continue;
	shutdown(link->far_fd, SHUT_RDWR);
	return NULL;
}

static int ping_tcp(void *arg)
{
	const struct link *link = arg;
	char message[MESSAGE_BYTES] = { 0 };

	if (!transmit(link->near_fd, message) || !receive(link, link->near_fd, message))
		return complain("the connection over loopback broke");
	return 0;
}

static int measure_trips(struct fixture *fixture, const struct probe *probe, struct link *link,
			 void *(*echo)(void *), int (*ping)(void *), double figures[FIGURES])
{
	const struct options *options = fixture->options;
	pthread_attr_t attr;
	pthread_t thread;
	cpu_set_t core;
	int rc;

	link->one_core = options->core == options->server_core;
	CPU_ZERO(&core);
	CPU_SET(options->server_core, &core);
	pthread_attr_init(&attr);
	rc = pthread_attr_setaffinity_np(&attr, sizeof(core), &core);
	if (!rc)
		rc = pthread_create(&thread, &attr, echo, link);
	pthread_attr_destroy(&attr);
	if (rc)
		return complain("cannot start a thread: %s", strerror(rc));

	/* The first trip waits for the thread to start. */
	rc = ping(link) ? -1 : measure_steps(fixture, probe, ping, link, figures);
	link->request = LAST_TRIP;
	if (link->near_fd >= 0)
		shutdown(link->near_fd, SHUT_RDWR);
	pthread_join(thread, NULL);
	return rc;
}

int measure_memory_trip(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	link_state = (struct link){ .near_fd = -1 };
	return measure_trips(fixture, probe, &link_state, echo_memory, ping_memory, figures);
}

static int no_delay(int fd)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

int measure_tcp_trip(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct sockaddr_in address;
	int listener = loopback_listen(&address), rc;

	link_state = (struct link){ .far_fd = -1 };
	if (listener < 0)
		return -1;
	link_state.near_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (link_state.near_fd >= 0 &&
	    !connect(link_state.near_fd, (struct sockaddr *)&address, sizeof(address)))
		link_state.far_fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (link_state.far_fd < 0 || no_delay(link_state.near_fd) || no_delay(link_state.far_fd))
		rc = complain("cannot connect over loopback: %s", strerror(errno));
	else
		rc = measure_trips(fixture, probe, &link_state, echo_tcp, ping_tcp, figures);

	if (link_state.far_fd >= 0)
		close(link_state.far_fd);
	if (link_state.near_fd >= 0)
		close(link_state.near_fd);
	close(listener);
	return rc;
}
