// SPDX-License-Identifier: BSD-3-Clause
/* What a queue does with nothing to do: spin, then yield, then sleep. */
#include <sched.h>
#include <sys/resource.h>
#include <sys/timerfd.h>

#include "sock.h"

#define SPIN_NS		(20 * NS_PER_US)  /* before the first yield */
#define AWAKE_NS	(150 * NS_PER_US) /* before sleeping: a few times the cost of a wake-up */
#define SPINS_PER_CALL	16U
#define SWITCH_NS	1500U		  /* a yield this long may have run another thread */
#define CROWDED_YIELDS	256U		  /* before asking again whether the core is shared */
#define SLICE_NS	(700 * NS_PER_US) /* a yield this long ran a thread that does not yield */
#define LOST_SLICES_MAX 16U /* in a row, before yielding is given up; a busy shard causes a few */
#define NO_YIELD_NS	(100 * NS_PER_MS) /* for this long */
#define LONG_SPIN_NS	(60 * NS_PER_US)  /* meanwhile; outlasts the peer's wake-up */

#define PATIENCE_NS	     (4 * NS_PER_MS)  /* of waiting awake, beyond AWAKE_NS */
#define PATIENCE_NS_PER_MOVE (16 * NS_PER_US) /* how it is earned */

/* Of two deadlines, where 0 is never. */
static uint64_t earlier(uint64_t a_ns, uint64_t b_ns)
{
	return a_ns && b_ns ? MIN(a_ns, b_ns) : MAX(a_ns, b_ns);
}

/* Acquires what the waker wrote before pv_cq_wake(). */
static bool take_wake(struct pv_cq *cq)
{
	return atomic_load_explicit(&cq->woken, memory_order_relaxed) &&
	       atomic_exchange_explicit(&cq->woken, false, memory_order_acquire);
}

static bool has_work(struct pv_cq *cq)
{
	struct pv_ep *ep;

	cq_poll_devices(cq);
	TAILQ_FOREACH(ep, &cq->active, link) {
		if (ep_has_work(ep))
			return true;
	}
	return false;
}

/* Says whether every endpoint could be left to its descriptor. */
static bool idle_all(struct pv_cq *cq)
{
	struct pv_ep *ep, *next;

	if (cq->poller)
		cq->poller->ops->doze(cq->poller);
	TAILQ_FOREACH_SAFE(ep, &cq->active, link, next)
		ep_try_idle(ep);
	return TAILQ_EMPTY(&cq->active);
}

static void spin(struct pv_cq *cq)
{
	for (unsigned int i = 0; i < SPINS_PER_CALL && !has_work(cq); i++)
		cpu_relax();
}

/* Whether another thread, and not a hypervisor, has had this one's core since the last call. */
static bool was_switched(struct pv_cq *cq)
{
	long before = cq->switches;
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	cq->switches = usage.ru_nivcsw;
	return cq->switches != before;
}

/*
 * The time that a yield takes tells who shares the core. Threads that yield in
 * turn are best served by yielding at once. One that computes keeps the core for
 * its whole slice, and only a sleeper's wake-up takes it back sooner.
 */
static void yield(struct pv_cq *cq, uint64_t start_ns)
{
	uint64_t end_ns;

	if (has_work(cq))
		return;
	sched_yield();
	end_ns = monotonic_ns();
	if (end_ns - start_ns >= SLICE_NS) {
		if (was_switched(cq) && ++cq->lost_slices >= LOST_SLICES_MAX)
			cq->no_yield_ns = end_ns + NO_YIELD_NS;
		cq->crowded = 0;
		return;
	}
	if (end_ns - start_ns >= SWITCH_NS)
		cq->lost_slices = 0;
	if (cq->crowded ? --cq->crowded : end_ns - start_ns < SWITCH_NS)
		return;
	/* An interrupt makes a yield long too, and needless yields slow every round trip. */
	if (was_switched(cq))
		cq->crowded = CROWDED_YIELDS;
}

static void sleep_until(struct pv_cq *cq, uint64_t deadline_ns)
{
	if (!idle_all(cq))
		return;
	cq_dispatch(cq, sock_timeout_ms(earlier(deadline_ns, cq->accept_retry_ns)));
	take_wake(cq);
}

/*
 * A hypervisor tends to wake a virtual core beside its waker. There the two take
 * turns, each waiting in vain until it sleeps, and are ten times slower. Staying
 * awake for a while gets them moved apart. Only traffic earns that, so it adds
 * little to the cost of rare requests.
 */
static bool patient(struct pv_cq *cq, uint64_t now_ns, uint64_t idle_ns)
{
	uint64_t waited_ns = MIN(now_ns - cq->waited_ns, idle_ns - AWAKE_NS);

	cq->waited_ns = now_ns;
	if (cq->moves - cq->patience_moves >= PATIENCE_NS / PATIENCE_NS_PER_MOVE) {
		cq->patience_moves = cq->moves;
		cq->patience_ns = PATIENCE_NS;
	}
	cq->patience_ns -= MIN(waited_ns, cq->patience_ns);
	return cq->patience_ns && !cq->crowded;
}

void pv_cq_wait(struct pv_cq *cq, uint64_t idle_since_ns, uint64_t deadline_ns)
{
	uint64_t now_ns, idle_ns;
	bool may_yield;

	if (take_wake(cq))
		return;
	now_ns = monotonic_ns();
	if (cq->moves != cq->moves_seen) {
		cq->moves_seen = cq->moves;
		cq->moved_ns = now_ns;
	}
	idle_ns = now_ns - MIN(MAX(idle_since_ns, cq->moved_ns), now_ns);
	may_yield = now_ns >= cq->no_yield_ns;

	if (may_yield ? idle_ns >= AWAKE_NS && !patient(cq, now_ns, idle_ns)
		      : idle_ns >= LONG_SPIN_NS)
		sleep_until(cq, deadline_ns);
	else if (may_yield && (cq->crowded || idle_ns >= SPIN_NS))
		yield(cq, now_ns);
	else if (!cq->polled_socket && !cq->hot_ticks)
		spin(cq); /* which cannot see a socket's data */
}

uint64_t pv_cq_moves(const struct pv_cq *cq)
{
	return cq->moves;
}

void pv_cq_wake(struct pv_cq *cq)
{
	/* The flag outlasts a poll that silences the bell. It releases the caller's writes. */
	atomic_exchange_explicit(&cq->woken, true, memory_order_release);
	cq_ring(cq);
}

static void set_timer(struct pv_cq *cq, uint64_t deadline_ns)
{
	struct itimerspec when = {
		.it_value.tv_sec = (time_t)(deadline_ns / NS_PER_S),
		.it_value.tv_nsec = (long)(deadline_ns % NS_PER_S),
	};

	if (deadline_ns == cq->timer_ns)
		return;
	cq->timer_ns = deadline_ns;
	timerfd_settime(cq->timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void pv_cq_arm(struct pv_cq *cq, uint64_t deadline_ns)
{
	struct pv_ep *ep;

	/* What was posted since the last poll starts now. */
	TAILQ_FOREACH(ep, &cq->active, link)
		ep_progress(ep);
	if (!idle_all(cq) || take_wake(cq))
		cq_ring(cq);
	set_timer(cq, earlier(deadline_ns, cq->accept_retry_ns));
	cq->armed = true;
}
