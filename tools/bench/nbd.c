// SPDX-License-Identifier: BSD-3-Clause
/* Volumes against nbdkit's memory plugin, under fio. Every process may use both cores. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rows.h"

#define BLOCK_BYTES  4096
#define BLOCKS_MIN   256
#define LONE_SHARE   4 /* a job with one request in flight covers this part of the volume */
#define PLUGIN_FILE  "nbdkit-pmkv-plugin.so"
#define ARGUMENT_MAX (PATH_MAX + 64)

/* The figures of a reading, which are fio's jobs in order. */
enum {
	WRITES_16,
	READS_16,
	WRITES_1,
	READS_1
};

struct nbd_state {
	struct child daemon;
	struct child nbdkit;
	size_t bytes;
};

static char pmkvd[PATH_MAX], plugin[PATH_MAX];

/* Every row needs all four programs. */
static int memory_identify(const struct options *options, char *name, char *version)
{
	char *output;

	if (!find_near("pmkvd", "../../daemon/pmkvd", pmkvd) ||
	    !find_near("../" PMKV_LIBDIR "/" PLUGIN_FILE, "../nbd/" PLUGIN_FILE, plugin))
		return complain("cannot find pmkvd and " PLUGIN_FILE " from this program's folder");
	if (child_run((const char *[]){ "fio", "--version", NULL }, ANY_CORE, &output))
		return -1;
	free(output);
	if (child_run((const char *[]){ "nbdkit", "--version", NULL }, ANY_CORE, &output))
		return -1;
	snprintf(name, LABEL_BYTES, "nbdkit");
	if (sscanf(output, "nbdkit %31s", version) != 1)
		snprintf(version, LABEL_BYTES, "unknown");
	free(output);
	return 0;
}

/* @jobs ends with NULL. */
static int run_fio(struct fixture *fixture, const char *const *jobs, cJSON **result)
{
	const struct nbd_state *state = fixture->state;
	char uri[ARGUMENT_MAX], size[LABEL_BYTES];
	const char *argv[32] = { "fio",
				 "--output-format=json",
				 "--ioengine=nbd",
				 "--gtod_reduce=1",
				 "--thread",
				 "--stonewall",
				 uri,
				 size };
	size_t count = 0;
	char *output = NULL;
	int rc;

	snprintf(uri, sizeof(uri), "--uri=nbd+unix:///?socket=%s/nbd", fixture->dir);
	snprintf(size, sizeof(size), "--size=%zu", state->bytes);
	while (argv[count])
		count++;
	while (*jobs)
		argv[count++] = *jobs++;
	rc = pin_to_cores(fixture->options->core, fixture->options->server_core)
		     ?: child_run(argv, ANY_CORE, &output);
	/* The engine prints lines of its own first. */
	*result = rc ? NULL : cJSON_Parse(strchr(output, '{'));
	free(output);
	return pin_to_core(fixture->options->core) ?: rc;
}

/* @parameters are the plugin and up to four of its own, then NULL. The volume is filled. */
static int start_nbdkit(struct fixture *fixture, const char *const *parameters)
{
	struct nbd_state *state = fixture->state;
	char socket[ARGUMENT_MAX], size[LABEL_BYTES];
	const char *argv[13] = { "nbdkit", "-f",	  "-U",	       socket,
				 "-P",	   "/dev/stderr", *parameters, size };
	cJSON *result;
	int rc;

	snprintf(socket, sizeof(socket), "%s/nbd", fixture->dir);
	snprintf(size, sizeof(size), "size=%zu", state->bytes);
	for (size_t i = 1; parameters[i]; i++)
		argv[7 + i] = parameters[i];
	if (start_on_both_cores(fixture->options, &state->nbdkit, argv))
		return -1;
	/* It writes its process id once it listens. */
	snprintf(size, sizeof(size), "%d\n", state->nbdkit.pid);
	if (child_await(&state->nbdkit, size))
		return -1;
	rc = run_fio(fixture, (const char *[]){ "--name=fill", "--rw=write", "--bs=1M", NULL },
		     &result);
	cJSON_Delete(result);
	return rc;
}

static size_t volume_bytes(const struct fixture *fixture)
{
	return roundup(fixture->shape.keys, BLOCKS_MIN) * BLOCK_BYTES;
}

static int memory_open(struct fixture *fixture)
{
	struct nbd_state *state = fixture->state;

	state->bytes = volume_bytes(fixture);
	return start_nbdkit(fixture, (const char *[]){ "memory", NULL });
}

static int create_pool(const char *uri, uint64_t bytes)
{
	struct pmkv_conn *conn = NULL;
	struct pmkv_pool *pool = NULL;
	int rc = pmkv_connect(uri, NULL, &conn)
			 ?: pmkv_pool_create(conn, "disks", bytes, 0, NULL, &pool);

	if (rc)
		complain("%s", pmkv_errmsg(conn));
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return rc ? -1 : 0;
}

static int volume_open(struct fixture *fixture)
{
	struct nbd_state *state = fixture->state;
	bool history = fixture->stage->invokes;
	bool embedded = fixture->stage->transport == TRANSPORT_EMBEDDED;
	char data[ARGUMENT_MAX], parameter[ARGUMENT_MAX];
	const char *uri = parameter + strlen("uri=");
	const char *argv[] = { pmkvd,	   "--data", data,
			       "--listen", uri,	     history ? "--plugin=cdp" : NULL,
			       NULL };
	/* With history, each round adds a volume and a quarter; and indexes take a little. */
	size_t volumes = history ? 2 + 3 * MIN(fixture->options->rounds, SLOW_ROUNDS) / 2 : 2;

	state->bytes = volume_bytes(fixture);
	snprintf(data, sizeof(data), "%s/data", fixture->dir);
	snprintf(parameter, sizeof(parameter), embedded ? "uri=file:%s/data" : "uri=shm:%s/socket",
		 fixture->dir);
	if (!embedded && (start_on_both_cores(fixture->options, &state->daemon, argv) ||
			  child_await(&state->daemon, "pmkvd: ready")))
		return -1;
	if (create_pool(uri, volumes * state->bytes + 16 * MIB))
		return -1;
	return start_nbdkit(fixture, (const char *[]){ plugin, parameter, "pool=disks", "volume=v",
						       history ? "history=7d" : NULL, NULL });
}

static void nbd_close(struct fixture *fixture)
{
	struct nbd_state *state = fixture->state;

	child_close(&state->nbdkit);
	child_close(&state->daemon);
}

static int measure_fio(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	const struct nbd_state *state = fixture->state;
	char lone[LABEL_BYTES];
	/* clang-format off */
	const char *const jobs[] = {
		"--bs=4k",
		"--name=writes-16", "--rw=randwrite", "--iodepth=16",
		"--name=reads-16", "--rw=randread", "--iodepth=16",
		"--name=writes-1", "--rw=randwrite", lone,
		"--name=reads-1", "--rw=randread", lone,
		NULL,
	};
	/* clang-format on */
	cJSON *result;
	int rc;

	snprintf(lone, sizeof(lone), "--io_size=%zu", state->bytes / LONE_SHARE);
	rc = run_fio(fixture, jobs, &result);
	for (int i = 0; i < FIGURES && !rc; i++) {
		const cJSON *job = cJSON_GetArrayItem(cJSON_GetObjectItem(result, "jobs"), i);
		const cJSON *side = cJSON_GetObjectItem(job, i % 2 ? "read" : "write");

		figures[i] = cJSON_GetNumberValue(cJSON_GetObjectItem(side, "iops"));
		if (!(figures[i] > 0))
			rc = complain("fio's report has no rate for job %d", i + 1);
	}
	cJSON_Delete(result);
	return rc;
}

static const struct subject memory_plugin_subject = {
	.state_bytes = sizeof(struct nbd_state),
	.identify = memory_identify,
	.open = memory_open,
	.close = nbd_close,
};

static const struct subject volume_subject = {
	.state_bytes = sizeof(struct nbd_state),
	.open = volume_open,
	.close = nbd_close,
};

/* clang-format off */

#define BLOCKS .scale = 0.016384 /* 64 MiB by default */

static const struct stage
	memory_stage = { .subject = &memory_plugin_subject, BLOCKS },
	plain_stage = { .subject = &volume_subject, BLOCKS },
	embedded_stage = { .subject = &volume_subject, BLOCKS, .transport = TRANSPORT_EMBEDDED },
	history_stage = { .subject = &volume_subject, BLOCKS, .invokes = true };

static const struct probe
	memory = { &memory_stage, measure_fio, SLOW },
	plain = { &plain_stage, measure_fio, SLOW },
	embedded = { &embedded_stage, measure_fio, SLOW },
	history = { &history_stage, measure_fio, SLOW };

#define IOPS(p, f) TWO(UNIT_PER_S, &(p), f, &memory, f), .against = "memory"

static const struct row rows[] = {
	{ "nbd-put-16", "fio's random 4 KiB writes to a volume over shm, 16 in flight",
	  IOPS(plain, WRITES_16), AT_LEAST(0.7) },
	{ "nbd-get-16", "Its reads", IOPS(plain, READS_16), AT_LEAST(0.7) },
	{ "nbd-put-1", "Its writes, one at a time", IOPS(plain, WRITES_1), AT_LEAST(0.7) },
	{ "nbd-get-1", "Its reads, one at a time", IOPS(plain, READS_1), AT_LEAST(0.7) },
	{ "nbd-file-put-16", "Writes to a volume in a store within nbdkit, 16 in flight",
	  IOPS(embedded, WRITES_16), AT_LEAST(0.7) },
	{ "nbd-file-get-16", "Its reads", IOPS(embedded, READS_16), AT_LEAST(0.7) },
	{ "nbd-cdp-put-16", "Writes to a volume with history, 16 in flight",
	  IOPS(history, WRITES_16), AT_LEAST(0.4) },
	{ "nbd-cdp-get-16", "Its reads", IOPS(history, READS_16), AT_LEAST(0.4) },
	{ "nbd-cdp-put-1", "Its writes, one at a time", IOPS(history, WRITES_1), AT_LEAST(0.4) },
	{ "nbd-cdp-get-1", "Its reads, one at a time", IOPS(history, READS_1), AT_LEAST(0.4) },
};

/* clang-format on */

const struct topic nbd_topic = { rows, ARRAY_SIZE(rows) };
