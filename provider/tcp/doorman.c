// SPDX-License-Identifier: BSD-3-Clause
/*
 * The doorman is a thread that does a queue's TLS handshakes, each of which would cost
 * the queue's own thread up to milliseconds. Sockets go to it and come back through pipes.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <syslog.h>
#include <unistd.h>

#include "base/throttle.h"
#include "tcp/tcp.h"

#define GUESTS_MAX 256U /* one more sends away the oldest */

struct guest {
	int fd;
	struct tls *tls;
	uint64_t deadline_ns;
};

struct doorman {
	struct pv_cq *cq;
	struct pv_tls opts;
	SSL_CTX *context;
	int arrivals[2]; /* descriptors; the thread ends when this is closed */
	int admitted[2]; /* guests */
	struct watch watch;
	pthread_t thread;
	bool running;

	/* The thread's own. */
	struct throttle throttle;
	uint32_t count;
	struct guest guests[GUESTS_MAX]; /* the oldest first */
	struct pollfd polls[GUESTS_MAX + 1];
};

static void guest_free(const struct guest *guest)
{
	tls_free(guest->tls);
	close(guest->fd);
}

static void unlist(struct doorman *doorman, uint32_t i)
{
	size_t after = --doorman->count - i;

	memmove(doorman->guests + i, doorman->guests + i + 1, after * sizeof(struct guest));
	memmove(doorman->polls + i, doorman->polls + i + 1, after * sizeof(struct pollfd));
}

/* @why is NULL if it is not worth a line of the log. */
static void send_away(struct doorman *doorman, uint32_t i, const char *why)
{
	struct pv_peer peer = { 0 };

	if (why && throttle_pass(&doorman->throttle)) {
		tcp_locate(doorman->guests[i].fd, &peer);
		cq_log(doorman->cq, LOG_WARNING, "refused a client at %s: TLS: %s", peer.place,
		       why);
	}
	guest_free(&doorman->guests[i]);
	unlist(doorman, i);
}

static void attend(struct doorman *doorman, uint32_t i)
{
	const struct guest *guest = &doorman->guests[i];
	struct greeting demand = tcp_greeting;
	int rc = tls_handshake(guest->tls);

	if (rc > 0) {
		doorman->polls[i].events = (short)rc;
	} else if (!rc && write(doorman->admitted[1], guest, sizeof(*guest)) > 0) {
		unlist(doorman, i);
	} else if (rc == -ENOTSUP) {
		demand.demands_tls = 1;
		sock_greet(guest->fd, &demand, -1);
		send_away(doorman, i, "it has no credentials, and speaks plain text");
	} else {
		send_away(doorman, i, rc == -EKEYREJECTED ? tls_reason(guest->tls) : NULL);
	}
}

/* Takes one socket, so that a crowd cannot push out a guest who has had no turn. False at the end.
 */
static bool welcome(struct doorman *doorman)
{
	struct guest guest = { .deadline_ns = monotonic_ns() + doorman->opts.handshake_ns };
	ssize_t got = read(doorman->arrivals[0], &guest.fd, sizeof(guest.fd));

	if (got <= 0)
		return got;
	guest.tls = tls_new(doorman->context, guest.fd, NULL);
	if (!guest.tls) {
		close(guest.fd);
		return true;
	}
	if (doorman->count == GUESTS_MAX)
		send_away(doorman, 0, "too many handshakes are unfinished");
	doorman->polls[doorman->count] = (struct pollfd){ .fd = guest.fd, .events = POLLIN };
	doorman->guests[doorman->count++] = guest;
	return true;
}

static void *doorman_main(void *arg)
{
	struct doorman *doorman = arg;
	bool arrival;

	do {
		uint32_t count = doorman->count;

		doorman->polls[count] = (struct pollfd){ doorman->arrivals[0], POLLIN, 0 };
		poll(doorman->polls, count + 1,
		     sock_timeout_ms(count ? doorman->guests[0].deadline_ns : 0));
		arrival = doorman->polls[count].revents;
		while (count--) {
			if (doorman->polls[count].revents)
				attend(doorman, count);
		}
		while (doorman->count && doorman->guests[0].deadline_ns <= monotonic_ns())
			send_away(doorman, 0, "it did not finish its handshake in time");
	} while (!arrival || welcome(doorman));

	while (doorman->count)
		send_away(doorman, 0, NULL);
	return NULL;
}

/* The rest runs on the queue's thread. */

void doorman_take(struct doorman *doorman, int fd)
{
	if (write(doorman->arrivals[1], &fd, sizeof(fd)) < 0)
		close(fd);
}

static void admit_one(struct watch *watch, uint32_t events)
{
	struct guest guest;

	if (read(watch->fd, &guest, sizeof(guest)) > 0)
		tcp_adopt(container_of(watch, struct doorman, watch)->cq, guest.fd, guest.tls);
}

static void dismiss(struct doorman *doorman)
{
	struct guest guest;

	close(doorman->arrivals[1]);
	if (doorman->running && !doorman->cq->abandoned) {
		pthread_join(doorman->thread, NULL);
		while (read(doorman->admitted[0], &guest, sizeof(guest)) > 0)
			guest_free(&guest);
	}
	close(doorman->arrivals[0]);
	close(doorman->admitted[0]);
	close(doorman->admitted[1]);
	SSL_CTX_free(doorman->context);
	free(doorman);
}

static int start(struct doorman *doorman)
{
	int rc;

	if (pipe2(doorman->arrivals, O_CLOEXEC | O_NONBLOCK) ||
	    pipe2(doorman->admitted, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	doorman->watch = (struct watch){ .fd = doorman->admitted[0], .handle = admit_one };
	rc = cq_watch(doorman->cq, &doorman->watch, EPOLLIN)
		     ?: -pthread_create(&doorman->thread, NULL, doorman_main, doorman);
	doorman->running = !rc;
	if (!rc)
		pthread_setname_np(doorman->thread, "tls");
	return rc;
}

int pv_cq_serve_tls(struct pv_cq *cq, const struct pv_tls *opts, struct error *err)
{
	struct doorman *doorman = malloc(sizeof(*doorman));
	int rc;

	if (!doorman)
		return failure(err, -ENOMEM, "out of memory");
	*doorman = (struct doorman){
		.cq = cq, .opts = *opts, .arrivals = { -1, -1 }, .admitted = { -1, -1 }
	};
	rc = tls_context(&doorman->opts, true, &doorman->context, err);
	if (!rc && (rc = start(doorman)))
		error_set(err, "cannot start the thread for TLS: %s%s", strerror(-rc),
			  sock_cure(rc));
	if (rc) {
		dismiss(doorman);
		return rc;
	}
	cq->doorman = doorman;
	cq->dismiss = dismiss;
	return 0;
}
