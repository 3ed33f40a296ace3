// SPDX-License-Identifier: BSD-3-Clause
/*
 * Work moves inside the program's own calls, which costs no system call. But a device works
 * whether or not it is polled, so a thread stands in while the program sleeps or computes.
 */
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "driver.h"

#define COLLECT_OPS 64U
#define LOOK_MS	    2 /* between the thread's looks at a program that uses no events */
#define TURN_MS	    1 /* for which it then keeps the lock, waiting for the daemon */

struct context *context_lock(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);

	pthread_mutex_lock(&context->lock);
	return context;
}

void standin_wake(struct context *context)
{
	context->asleep = false;
	eventfd_write(context->wake_fd, 1);
}

void context_unlock(struct context *context)
{
	if (unlikely(context->asleep) && context->calls)
		standin_wake(context);
	pthread_mutex_unlock(&context->lock);
}

/* Takes back operations that have ended. Returns how many, or -1 in the child of a fork. */
static int collect(struct context *context, int timeout_ms)
{
	struct pmkv_op *done[COLLECT_OPS];
	size_t count;

	if (pmkv_poll(context->conn, done, COLLECT_OPS, timeout_ms, &count))
		return -1;
	context->calls -= (uint32_t)count;
	for (size_t i = 0; i < count; i++)
		work_returned(container_of(done[i], struct work, op));
	return (int)count;
}

static bool advance_all(struct context *context)
{
	struct qp *qp, *next;
	bool started = false;

	TAILQ_FOREACH_SAFE(qp, &context->busy, link, next)
		started |= qp_advance(qp);
	/* The first may have taken all the room that there was, so they take turns at it. */
	if (unlikely(context->calls == PMKV_INFLIGHT_OPS_MAX) && started) {
		qp = TAILQ_FIRST(&context->busy);
		qp_set_busy(qp, false);
		qp_set_busy(qp, true);
	}
	return started;
}

/* Does all that needs no waiting. A local read, or an embedded store's work, ends here. */
void context_progress(struct context *context)
{
	bool moved;

	do {
		moved = context->calls && collect(context, 0) > 0;
		moved = advance_all(context) || (moved && context->calls);
	} while (moved);
	context->attended = true;
}

/* Waits until nothing is in flight, and starts nothing. context_progress() must follow. */
void context_settle(struct context *context)
{
	while (context->calls && collect(context, -1) >= 0)
		continue;
}

/*
 * One turn of the thread. Returns how long it may then sleep, on *@fd too if that is set.
 * Asking for the descriptor slows all later calls, so only a program with events pays for it.
 */
static int standin_turn(struct context *context, int *fd)
{
	bool attended = context->attended;

	if (context->evented && *fd < 0)
		pmkv_fd(context->conn, fd);
	if (context->evented || !attended) {
		collect(context, context->evented ? 0 : TURN_MS);
		context_progress(context);
	}
	context->attended = false;
	context->asleep = !context->evented && !attended && !context->calls;
	return context->evented || context->asleep ? -1 : LOOK_MS;
}

static void *standin_run(void *arg)
{
	struct context *context = arg;
	struct pollfd fds[] = { { .fd = context->wake_fd, .events = POLLIN },
				{ .fd = -1, .events = POLLIN } };

	pthread_mutex_lock(&context->lock);
	while (!context->stopping) {
		int timeout_ms = standin_turn(context, &fds[1].fd);

		pthread_mutex_unlock(&context->lock);
		if (poll(fds, ARRAY_SIZE(fds), timeout_ms) > 0 && fds[0].revents)
			eventfd_read(context->wake_fd, &(eventfd_t){ 0 });
		pthread_mutex_lock(&context->lock);
	}
	pthread_mutex_unlock(&context->lock);
	return NULL;
}

int standin_start(struct context *context)
{
	sigset_t blocked, before;
	int rc;

	context->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (context->wake_fd < 0)
		return errno;
	/* Signals are the program's, but for that by which an embedded store finds poison. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	rc = pthread_create(&context->thread, NULL, standin_run, context);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (rc)
		close(context->wake_fd);
	else
		pthread_setname_np(context->thread, "pmkv-dsa");
	return rc;
}

void standin_stop(struct context *context)
{
	pthread_mutex_lock(&context->lock);
	context->stopping = true;
	standin_wake(context);
	pthread_mutex_unlock(&context->lock);
	pthread_join(context->thread, NULL);
	close(context->wake_fd);
}
