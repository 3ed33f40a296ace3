// SPDX-License-Identifier: BSD-3-Clause
/* Several clients at once. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "workload.h"

struct shift {
	struct job job;
	pthread_rwlock_t gate; /* held for writing until every thread exists */
	atomic_bool stop;
};

struct member {
	struct shift *shift;
	struct workload *work;
	int core;
	pthread_t thread;
	struct tally tally;
	struct histogram latency;
};

static void *work_shift(void *arg)
{
	struct member *member = arg;
	struct shift *shift = member->shift;
	int rc = pin_to_core(member->core);

	pthread_rwlock_rdlock(&shift->gate);
	pthread_rwlock_unlock(&shift->gate);
	if (rc || workload_run(member->work, &shift->job, &member->tally))
		shift->stop = true;
	return NULL;
}

/* Every rate is over the whole span, so a client that was kept waiting shows as slow. */
static void add_up(const struct member *members, size_t count, struct tally *total, double *slowest)
{
	struct tally least;

	*total = (struct tally){ .began_ns = UINT64_MAX, .latency = total->latency };
	for (const struct member *member = members; member < members + count; member++) {
		total->ops += member->tally.ops;
		total->began_ns = MIN(total->began_ns, member->tally.began_ns);
		total->ended_ns = MAX(total->ended_ns, member->tally.ended_ns);
		if (total->latency)
			histogram_merge(total->latency, &member->latency);
	}
	least = *total;
	for (size_t i = 0; i < count; i++)
		least.ops = MIN(least.ops, members[i].tally.ops);
	*slowest = tally_ops_per_s(&least);
}

int crew_run(const struct crew *crew, const struct job *job, uint64_t time_ns, struct tally *total,
	     double *slowest)
{
	struct shift shift = { .job = *job, .gate = PTHREAD_RWLOCK_INITIALIZER };
	struct member *members = calloc(crew->count, sizeof(*members));
	size_t started;

	if (!members)
		return complain("out of memory");
	shift.job.stop = &shift.stop;
	pthread_rwlock_wrlock(&shift.gate);
	for (started = 0; started < crew->count; started++) {
		struct member *member = &members[started];
		int error;

		member->shift = &shift;
		member->work = &crew->clients[started].work;
		member->core =
			crew->first_core == ANY_CORE ? ANY_CORE : crew->first_core + (int)started;
		member->tally.latency = total->latency ? &member->latency : NULL;
		error = pthread_create(&member->thread, NULL, work_shift, member);
		if (error) {
			complain("cannot start a client: %s; use fewer", strerror(error));
			shift.stop = true;
			break;
		}
	}
	if (time_ns)
		shift.job.deadline_ns = now_ns() + time_ns;
	pthread_rwlock_unlock(&shift.gate);

	for (size_t i = 0; i < started; i++)
		pthread_join(members[i].thread, NULL);
	if (!shift.stop)
		add_up(members, crew->count, total, slowest);
	free(members);
	return shift.stop ? -1 : 0;
}
