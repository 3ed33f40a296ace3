// SPDX-License-Identifier: BSD-3-Clause
/* Where to crash, and what is asked of the plugin afterwards. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "internal.h"
#include "store/audit.h"

#define ROUND_STEPS 40U
#define DEPTH_MAX   2U /* crashes of the machine or the daemon in a row */
#define IMAGE_ODDS  6U /* one crash point in this many gets an image */
#define DAEMON_ODDS 8U /* one image in this many is of the daemon's death */
#define WATCH_ODDS  8U /* one in this many may crash again */
#define STEP_ODDS   4U /* one in this many is changed further */

static const char *activity(const struct host *host)
{
	return host->recovering ? "recovery" : "a step";
}

void host_fail(const struct host *host, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vwarnx(format, args);
	va_end(args);

	for (; host; host = host->parent) {
		if (host->host_died)
			fprintf(stderr, "  after the plugin's host died\n");
		if (host->arrived)
			fprintf(stderr, "  after a power cut in %s (arrived: %s)\n",
				activity(host->parent), host->arrived);
		else if (host->parent)
			fprintf(stderr, "  after the daemon died in %s\n", activity(host->parent));
	}
	abort(); /* a debugger finds each image's crash on the stack */
}

/* The states that are allowed */

static void *allow(struct host *host, const void *state)
{
	void *copy = memcpy(must(malloc(scenario.state_bytes)), state, scenario.state_bytes);

	return *array_add(&host->allowed) = copy;
}

void *host_allow(struct host *host)
{
	return allow(host, host->allowed.at[host->allowed.count - 1]);
}

const void *host_allowed(const struct host *host, size_t index)
{
	return index < host->allowed.count ? host->allowed.at[index] : NULL;
}

uint64_t host_allocations(struct host *host)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	if (callbacks.pool_info(&host->call, &info))
		host_fail(host, "cannot count the allocations");
	return info.allocations;
}

static void allow_only(struct host *host, size_t index)
{
	for (size_t i = 0; i < host->allowed.count; i++) {
		if (i != index)
			free(host->allowed.at[i]);
	}
	host->allowed.at[0] = host->allowed.at[index];
	host->allowed.count = 1;
}

static void audit(struct host *host, uint64_t allocations)
{
	struct store_audit found;

	if (store_audit(host->store, &found))
		host_fail(host, "the audit fails: %s", store_error(host->store)->text);
	if (found.leaked_bytes)
		host_fail(host, "%" PRIu64 " bytes are leaked", found.leaked_bytes);
	if (found.allocations != allocations)
		host_fail(host,
			  "the pool has %" PRIu64 " allocations, and the plugin knows %" PRIu64,
			  found.allocations, allocations);
}

/* What the plugin shows has been shown to a client, so nothing else is allowed from then on. */
static void verify(struct host *host)
{
	size_t index = host->allowed.count;
	uint64_t allocations;

	memset(host->seen, 0, scenario.state_bytes);
	allocations = scenario.observe(host, &host->rng, host->seen);
	do {
		if (!index--)
			host_fail(host, "the state is none of the %zu allowed: lost or torn",
				  host->allowed.count);
	} while (memcmp(host->seen, host->allowed.at[index], scenario.state_bytes));

	if (host->allowed.count > 1)
		host->counts[index ? COUNT_DONE : COUNT_UNDONE]++;
	allow_only(host, index);
	audit(host, allocations);
}

/* Machines */

static struct host *host_new(bool on_file, uint64_t seed, uint64_t *counts)
{
	struct host *host = must(calloc(1, sizeof(*host)));

	host->on_file = on_file;
	host->counts = counts;
	host->rng.seed = seed;
	host->crash_rng = rng_fork(&host->rng);
	host->seen = must(calloc(1, scenario.state_bytes));
	return host;
}

static void host_free(struct host *host)
{
	host->watched = false;
	plugin_stop(host);
	medium_destroy(host);
	allow_only(host, 0);
	free(host->allowed.at[0]);
	free(host->allowed.at);
	free(host->locks.at);
	free(host->flushes.at);
	free(host->responses.at);
	free(host->seen);
	free(host);
}

/* NOLINTBEGIN(misc-no-recursion): an image crashes in its turn, up to DEPTH_MAX */
static void check_image(struct host *host);

/* Takes a step, or none, and verifies the result; however often the plugin's host dies. */
static void advance(struct host *host, bool step)
{
	jmp_buf death;

	host->recovering = !step;
	host->death = host->watched ? &death : NULL;
	if (setjmp(death)) {
		host->counts[host->recovering ? COUNT_RECOVERY_DEATH : COUNT_HOST_DEATH]++;
		host->recovering = true;
		host->host_died = true;
	}
	if (!host->started)
		plugin_start(host);
	if (!host->recovering && scenario.step(host, &host->rng)) {
		allow_only(host, host->allowed.count - 1);
		check_image(host);
	}
	verify(host);
	if (host->recovering)
		check_image(host);
	host->death = NULL;
}

static void check_image(struct host *host)
{
	struct host *image;
	bool alive = false;

	if (!host->watched)
		return;
	image = host_new(host->on_file, rng_next(&host->crash_rng), host->counts);
	image->parent = host;
	image->depth = host->depth + 1;
	if (image->depth < DEPTH_MAX) {
		/* A death is of interest for the power cut that follows it. */
		alive = rng_one_in(&image->rng, DAEMON_ODDS);
		image->watched = alive || rng_one_in(&image->rng, WATCH_ODDS);
	}
	host->counts[COUNT_IMAGE]++;
	host->counts[COUNT_RECOVERY_IMAGE] += host->recovering;
	host->counts[COUNT_DAEMON_DEATH] += alive;
	for (size_t i = 0; i < host->allowed.count; i++)
		allow(image, host->allowed.at[i]);

	medium_crash(host, image, alive);
	image->recovering = true;
	medium_load(image);
	advance(image, false);
	if (alive || rng_one_in(&image->rng, STEP_ODDS))
		advance(image, true);
	host_free(image);
}

void crash_point(void *arg, uint64_t shape)
{
	struct host *host = arg;

	if (host->watched && rng_one_in(&host->crash_rng, IMAGE_ODDS))
		check_image(host);
}
/* NOLINTEND(misc-no-recursion) */

void run_round(bool on_file, uint64_t seed, uint64_t *counts)
{
	struct host *host = host_new(on_file, seed, counts);

	allow(host, host->seen);
	medium_create(host);
	medium_load(host);
	host->watched = true;
	for (unsigned i = 0; i < ROUND_STEPS; i++) {
		host->host_died = false;
		advance(host, true);
	}
	host_free(host);
}
