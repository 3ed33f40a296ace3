// SPDX-License-Identifier: BSD-3-Clause
/* The completion queue: serves its active endpoints in turn, and its descriptors now and then. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "sock.h"

#define TICK_NS		NS_PER_MS
#define QUIET_TICKS	4U  /* without traffic, before an endpoint is no longer polled for */
#define POLLS_PER_CLOCK 4U  /* while every poll finds events */
#define POLLS_PER_EPOLL 32U /* while one socket is polled without it */
#define EVENTS_MAX	64  /* taken from epoll at once */

static int epoll_add(struct pv_cq *cq, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return epoll_ctl(cq->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) ? -errno : 0;
}

int cq_watch(struct pv_cq *cq, struct watch *watch, uint32_t events)
{
	int rc = epoll_add(cq, watch, events);

	if (!rc)
		cq->sockets++;
	return rc;
}

void cq_rewatch(struct pv_cq *cq, struct watch *watch, uint32_t events)
{
	epoll_ctl(cq->epoll_fd, EPOLL_CTL_MOD, watch->fd,
		  &(struct epoll_event){ .events = events, .data.ptr = watch });
}

void cq_unwatch(struct pv_cq *cq, struct watch *watch)
{
	if (!epoll_ctl(cq->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL))
		cq->sockets--;
}

void cq_dispatch(struct pv_cq *cq, int timeout_ms)
{
	struct epoll_event events[EVENTS_MAX];
	int count = epoll_wait(cq->epoll_fd, events, EVENTS_MAX, timeout_ms);

	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;

		watch->handle(watch, events[i].events);
	}
}

void cq_ring(struct pv_cq *cq)
{
	eventfd_write(cq->bell.fd, 1);
}

void cq_keep_hot(struct pv_cq *cq)
{
	cq->hot_ticks = QUIET_TICKS;
}

void pv_cq_log_to(struct pv_cq *cq, pv_log_fn *log, void *arg)
{
	cq->log = log;
	cq->log_arg = arg;
}

void pv_cq_dial_tls(struct pv_cq *cq, const struct pv_tls *opts)
{
	cq->dial_tls = opts;
}

void cq_log(struct pv_cq *cq, int level, const char *format, ...)
{
	char text[ERROR_TEXT_MAX];
	va_list args;

	if (!cq->log)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	cq->log(cq->log_arg, level, text);
}

static void bell_rang(struct watch *bell, uint32_t events)
{
	eventfd_t count;

	eventfd_read(bell->fd, &count);
}

static void timer_expired(struct watch *timer, uint32_t events)
{
	uint64_t count;

	if (read(timer->fd, &count, sizeof(count)) > 0)
		container_of(timer, struct pv_cq, timer)->timer_ns = 0;
}

static int open_descriptors(struct pv_cq *cq)
{
	cq->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (cq->epoll_fd < 0)
		return -errno;
	cq->bell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (cq->bell.fd < 0)
		return -errno;
	cq->timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (cq->timer.fd < 0)
		return -errno;
	return epoll_add(cq, &cq->bell, EPOLLIN) ?: epoll_add(cq, &cq->timer, EPOLLIN);
}

static void free_queue(struct pv_cq *cq)
{
	if (cq->doorman)
		cq->dismiss(cq->doorman);
	if (cq->poller)
		cq->poller->ops->destroy(cq->poller);
	if (cq->timer.fd >= 0)
		close(cq->timer.fd);
	if (cq->bell.fd >= 0)
		close(cq->bell.fd);
	if (cq->epoll_fd >= 0)
		close(cq->epoll_fd);
	free(cq);
}

int pv_cq_create(struct pv_cq **out, struct error *err)
{
	struct pv_cq *cq = calloc(1, sizeof(*cq));
	int rc;

	if (!cq)
		return failure(err, -ENOMEM, "out of memory");
	TAILQ_INIT(&cq->active);
	TAILQ_INIT(&cq->idle);
	cq->bell = (struct watch){ .fd = -1, .handle = bell_rang };
	cq->timer = (struct watch){ .fd = -1, .handle = timer_expired };

	rc = open_descriptors(cq);
	if (rc) {
		error_set(err, "cannot create a completion queue: %m%s", sock_cure(rc));
		free_queue(cq);
		return rc;
	}
	*out = cq;
	return 0;
}

static struct pv_ep *any_endpoint(struct pv_cq *cq)
{
	return TAILQ_FIRST(&cq->active) ?: TAILQ_FIRST(&cq->idle);
}

void pv_cq_destroy(struct pv_cq *cq)
{
	while (!LIST_EMPTY(&cq->listeners))
		listener_stop_newest(cq);
	while (any_endpoint(cq))
		pv_close(any_endpoint(cq));
	free_queue(cq);
}

void pv_cq_abandon(struct pv_cq *cq)
{
	cq->abandoned = true;
	while (!LIST_EMPTY(&cq->listeners))
		listener_free_newest(cq);
	while (any_endpoint(cq))
		ep_free(any_endpoint(cq));
	free_queue(cq);
}

int pv_cq_fd(const struct pv_cq *cq)
{
	return cq->epoll_fd;
}

static size_t reap(struct pv_ep *ep, struct pv_wc *wc, size_t max)
{
	struct pv_wc event = { .event = PV_COMPLETED, .ep = ep, .context = ep->context };
	size_t count = 0;

	if (unlikely(ep->owes_connected)) {
		ep->owes_connected = false;
		*wc = (struct pv_wc){ .event = PV_CONNECTED, .ep = ep };
		return 1;
	}
	while (count < max && !STAILQ_EMPTY(&ep->done)) {
		event.wr = STAILQ_FIRST(&ep->done);
		STAILQ_REMOVE_HEAD(&ep->done, link);
		wc[count++] = event;
	}
	if (unlikely(ep->owes_broken) && ep->accepted && count < max) {
		ep->owes_broken = false;
		event.event = PV_BROKEN;
		event.status = ep->status;
		event.wr = NULL;
		wc[count++] = event;
	}
	return count;
}

/* Has the next poll begin with @first, which this one had no room for. */
static void rotate(struct pv_cq *cq, const struct pv_ep *first)
{
	struct pv_ep *ep;

	while ((ep = TAILQ_FIRST(&cq->active)) != first) {
		TAILQ_REMOVE(&cq->active, ep, link);
		TAILQ_INSERT_TAIL(&cq->active, ep, link);
	}
}

static size_t serve(struct pv_cq *cq, struct pv_wc *wc, size_t max)
{
	struct pv_ep *ep, *next;
	size_t count = 0;

	/* A quick look at the others first, so that their cache misses overlap. */
	for (ep = TAILQ_FIRST(&cq->active); ep && (ep = TAILQ_NEXT(ep, link));)
		ep_has_work(ep);
	TAILQ_FOREACH_SAFE(ep, &cq->active, link, next) {
		if (count == max) {
			rotate(cq, ep);
			break;
		}
		ep_progress(ep);
		count += reap(ep, wc + count, max - count);
		if (!ep->ops->doze)
			ep_try_idle(ep);
	}
	return count;
}

/* Looks at one idle endpoint, so that its first message need not wait for the next tick. */
static void glance(struct pv_cq *cq)
{
	struct pv_ep *ep = cq->glance ?: TAILQ_FIRST(&cq->idle);

	if (!ep)
		return;
	cq->glance = TAILQ_NEXT(ep, link);
	if (ep_has_work(ep))
		ep_activate(ep);
}

static void tick(struct pv_cq *cq, uint64_t now_ns)
{
	struct pv_ep *ep, *next;

	cq->next_tick_ns = now_ns + TICK_NS;
	cq->tick++;
	TAILQ_FOREACH_SAFE(ep, &cq->active, link, next) {
		if (cq->tick - ep->moved_tick > QUIET_TICKS)
			ep_try_idle(ep);
	}
	if (cq->accept_retry_ns && now_ns >= cq->accept_retry_ns)
		listener_retry_all(cq);
	if (cq->hot_ticks)
		cq->hot_ticks--;
	else
		cq_dispatch(cq, 0);
}

size_t pv_cq_poll(struct pv_cq *cq, struct pv_wc *wc, size_t max)
{
	uint64_t now_ns;
	size_t count;

	if (cq->armed || cq->hot_ticks ||
	    (cq->polled_socket && !(++cq->socket_polls % POLLS_PER_EPOLL))) {
		cq->armed = false;
		cq_dispatch(cq, 0);
	}
	cq_poll_devices(cq);
	cq->polled_socket = false;
	count = serve(cq, wc, max);
	if (!cq->sockets) {
		cq->hot_ticks = 0;
		return count;
	}
	if (count && ++cq->polls % POLLS_PER_CLOCK)
		return count;

	glance(cq);
	now_ns = monotonic_ns();
	if (now_ns < cq->next_tick_ns)
		return count;
	tick(cq, now_ns);
	return count ?: serve(cq, wc, max);
}
