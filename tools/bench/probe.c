// SPDX-License-Identifier: BSD-3-Clause
/* The timing that probes share. */
#include "probe.h"

#define STEPS_PER_CLOCK 64

void figures_from_rate(const struct fixture *fixture, double ops_per_s, double figures[FIGURES])
{
	figures[OPS_PER_S] = ops_per_s;
	figures[NS_PER_OP] = NS_PER_S / ops_per_s;
	figures[BYTES_PER_S] = ops_per_s * (double)fixture->shape.value_size;
}

int measure_workload(struct fixture *fixture, const struct probe *probe, struct workload *work,
		     double figures[FIGURES])
{
	struct job job = probe->job;
	struct tally tally = { 0 };

	if (job.order != ORDER_NEW)
		job.deadline_ns = now_ns() + probe_time_ns(fixture, probe);
	if (workload_run(work, &job, &tally))
		return -1;
	figures_from_rate(fixture, tally_ops_per_s(&tally), figures);
	return 0;
}

int measure_steps(struct fixture *fixture, const struct probe *probe, int (*step)(void *arg),
		  void *arg, double figures[FIGURES])
{
	struct tally tally = { .began_ns = now_ns() };

	do {
		for (int i = 0; i < STEPS_PER_CLOCK; i++)
			if (step(arg))
				return -1;
		tally.ops += STEPS_PER_CLOCK;
		tally.ended_ns = now_ns();
	} while (tally.ended_ns - tally.began_ns < probe_time_ns(fixture, probe) && !interrupted);
	figures_from_rate(fixture, tally_ops_per_s(&tally), figures);
	return interrupted ? -1 : 0;
}
