// SPDX-License-Identifier: BSD-3-Clause
/*
 * RDMA READ and WRITE on pmkv0 against pmkv_run() of the same ranges, with one daemon and the
 * same buffers. Most transfers cover a whole value, which is the least work for the store.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pmkv/dsa.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"
#include "rows.h"

#define DRIVER_FILE "libpmkv-rdmav34.so"
#define PIECES_MAX  32768
#define DEPTH_MAX   32

struct cut_stage {
	struct stage stage;
	size_t piece_bytes;
};

/* What a transfer covers. */
struct piece {
	uint64_t key;
	uint64_t stamp; /* its first and last words */
	uint32_t offset;
	uint32_t tag;
};

/* What one reading works with. */
struct trial {
	struct client *client;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	void *local; /* the peer's reply, or the buffers of a step */
	size_t local_bytes;
	struct piece *pieces;
	size_t count;
	struct draws draws;
	size_t words; /* of a transfer */

	/* A step's transfers, in both forms. */
	bool reads;
	size_t depth;
	struct piece *chosen[DEPTH_MAX];
	struct pmkv_op ops[DEPTH_MAX];
	struct ibv_send_wr wrs[DEPTH_MAX];
	struct ibv_sge sges[DEPTH_MAX];
};

/* The driver's own list is the one that a program sees when it is preloaded. */
static int open_device(struct trial *trial)
{
	__typeof__(ibv_get_device_list) *list_devices;
	struct ibv_device **list;
	char path[PATH_MAX];
	void *driver;

	if (!find_near("../" PMKV_LIBDIR "/libibverbs/" DRIVER_FILE,
		       "../../provider/dsa/" DRIVER_FILE, path))
		return complain("cannot find " DRIVER_FILE " from this program's folder");
	driver = dlopen(path, RTLD_NOW); /* for good: libibverbs cannot forget a driver */
	list_devices = driver ? dlsym(driver, "ibv_get_device_list") : NULL;
	if (!list_devices)
		return complain("%s", dlerror());
	list = list_devices(NULL);
	for (size_t i = 0; list && list[i] && !trial->context; i++) {
		if (!strcmp(list[i]->name, PMKV_DSA_DEVICE))
			trial->context = ibv_open_device(list[i]);
	}
	if (list)
		ibv_free_device_list(list);
	return trial->context ? 0 : complain("cannot open " PMKV_DSA_DEVICE);
}

static int await_completion(struct trial *trial)
{
	struct ibv_wc wc;
	int count;

	do
		count = ibv_poll_cq(trial->cq, 1, &wc);
	while (!count);
	if (count < 0)
		return complain("the completion queue has overrun");
	return wc.status ? complain("%s: %s", ibv_wc_status_str(wc.status),
				    strerror((int)wc.vendor_err))
			 : 0;
}

static int run_works(struct trial *trial, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	int error = ibv_post_send(trial->qp, wr, &bad);

	return error ? complain("cannot post: %s", strerror(error)) : await_completion(trial);
}

static int ask(struct trial *trial, struct pmkv_dsa_request request, const void *data, size_t len)
{
	struct pmkv_dsa_reply *reply = trial->local;
	struct ibv_sge in = { (uintptr_t)reply, sizeof(*reply), trial->mr->lkey };
	struct ibv_sge out[] = { { (uintptr_t)&request, sizeof(request), 0 },
				 { (uintptr_t)data, (uint32_t)len, 0 } };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad;
	int error = ibv_post_recv(trial->qp, &receive, &bad);

	if (error)
		return complain("cannot post: %s", strerror(error));
	request.size = sizeof(request);
	if (run_works(trial,
		      &(struct ibv_send_wr){ .opcode = IBV_WR_SEND,
					     .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
					     .sg_list = out,
					     .num_sge = 2 }) ||
	    await_completion(trial))
		return -1;
	return reply->result ? complain("%s", reply->message) : 0;
}

static int connect_to_peer(struct trial *trial, const char *uri)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
	};
	struct ibv_qp_init_attr init = { .cap = { DEPTH_MAX, 1, 2, 1, 1024 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr attr = { .port_num = PMKV_DSA_PORT,
				    .path_mtu = IBV_MTU_4096,
				    .dest_qp_num = PMKV_DSA_PEER_QPN };
	int error = 0;

	trial->pd = ibv_alloc_pd(trial->context);
	trial->mr = trial->pd ? ibv_reg_mr(trial->pd, trial->local, trial->local_bytes,
					   IBV_ACCESS_LOCAL_WRITE)
			      : NULL;
	trial->cq = trial->mr ? ibv_create_cq(trial->context, 2, NULL, NULL, 0) : NULL;
	init.send_cq = init.recv_cq = trial->cq;
	trial->qp = trial->cq ? ibv_create_qp(trial->pd, &init) : NULL;
	if (!trial->qp) {
		complain("cannot make a queue pair: %s", strerror(errno));
		return -1;
	}
	while (!error && attr.qp_state++ < IBV_QPS_RTS)
		error = ibv_modify_qp(trial->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	if (error)
		return complain("cannot connect to the peer: %s", strerror(error));
	return ask(trial, (struct pmkv_dsa_request){ .opcode = PMKV_DSA_CONNECT }, uri,
		   strlen(uri));
}

static int open_regions(struct trial *trial)
{
	struct pmkv_dsa_request request = { .opcode = PMKV_DSA_OPEN,
					    .flags = trial->depth > 1 ? PMKV_DSA_RELAXED : 0 };
	const struct pmkv_dsa_reply *reply = trial->local;

	memcpy(request.pool, trial->client->name, sizeof(request.pool));
	for (struct piece *piece = trial->pieces; piece < trial->pieces + trial->count; piece++) {
		if (!piece->offset && ask(trial, request, &piece->key, sizeof(piece->key)))
			return -1;
		piece->tag = reply->tag;
	}
	for (size_t i = 0; i < trial->depth; i++) {
		bool last = i + 1 == trial->depth;

		trial->sges[i] =
			(struct ibv_sge){ (uintptr_t)trial->ops[i].buf,
					  (uint32_t)trial->ops[i].buf_len, trial->mr->lkey };
		trial->wrs[i] = (struct ibv_send_wr){
			.opcode = trial->reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			.send_flags = last ? IBV_SEND_SIGNALED : 0,
			.next = last ? NULL : &trial->wrs[i + 1],
			.sg_list = &trial->sges[i],
			.num_sge = 1,
		};
	}
	return 0;
}

static void close_device(struct trial *trial)
{
	if (trial->qp)
		ibv_destroy_qp(trial->qp);
	if (trial->cq)
		ibv_destroy_cq(trial->cq);
	if (trial->mr)
		ibv_dereg_mr(trial->mr);
	if (trial->pd)
		ibv_dealloc_pd(trial->pd);
	if (trial->context)
		ibv_close_device(trial->context);
}

static void choose(struct trial *trial)
{
	for (size_t i = 0; i < trial->depth; i++) {
		struct piece *piece = &trial->pieces[trial->draws.numbers[trial->draws.next]];
		uint64_t *words = trial->ops[i].buf;

		if (++trial->draws.next == trial->draws.count)
			trial->draws.next = 0;
		if (!trial->reads)
			words[0] = words[trial->words - 1] = piece->stamp += PATTERN_STEP;
		trial->chosen[i] = piece;
	}
}

static int check(const struct trial *trial)
{
	for (size_t i = 0; i < trial->depth && trial->reads; i++) {
		const uint64_t *words = trial->ops[i].buf;
		uint64_t stamp = trial->chosen[i]->stamp;

		if (words[0] != stamp || words[trial->words - 1] != stamp)
			return complain("a read gave other bytes than were written");
	}
	return 0;
}

static int step_by_verbs(void *arg)
{
	struct trial *trial = arg;

	choose(trial);
	for (size_t i = 0; i < trial->depth; i++) {
		trial->wrs[i].wr.rdma.rkey = trial->chosen[i]->tag;
		trial->wrs[i].wr.rdma.remote_addr = trial->chosen[i]->offset;
	}
	return run_works(trial, trial->wrs) ?: check(trial);
}

static int step_natively(void *arg)
{
	struct trial *trial = arg;
	struct pmkv_conn *conn = trial->client->store.conn;

	choose(trial);
	for (size_t i = 0; i < trial->depth; i++) {
		trial->ops[i].opcode = trial->reads ? PMKV_OP_READ : PMKV_OP_WRITE;
		trial->ops[i].key = &trial->chosen[i]->key;
		trial->ops[i].offset = trial->chosen[i]->offset;
	}
	return pmkv_run(conn, trial->ops, trial->depth, 0) ? complain("%s", pmkv_errmsg(conn))
							   : check(trial);
}

/* Untimed: writes, or reads and checks, every piece. */
static int sweep(struct trial *trial, bool reads)
{
	int rc = 0;

	trial->reads = reads;
	trial->draws.next = 0;
	for (size_t done = 0; done < trial->count && !rc; done += trial->depth)
		rc = step_natively(trial);
	return rc;
}

static int trial_init(struct trial *trial, const struct fixture *fixture)
{
	size_t len = ((const struct cut_stage *)fixture->stage)->piece_bytes;
	size_t cuts = fixture->shape.value_size / len;

	trial->words = len / WORD_BYTES;
	trial->count = MIN(fixture->shape.keys * cuts, PIECES_MAX);
	trial->pieces = calloc(trial->count, sizeof(*trial->pieces));
	trial->local_bytes = MAX(trial->depth * len, sizeof(struct pmkv_dsa_reply));
	trial->local = region_alloc(trial->local_bytes);
	if (!trial->pieces || !trial->local) {
		complain("out of memory");
		return -1;
	}
	for (size_t i = 0; i < trial->count; i++) {
		uint64_t key = pattern_scramble(trial->client->work.seed + i / cuts, WORD_BYTES);

		trial->pieces[i] = (struct piece){ .key = key,
						   .stamp = now_ns() ^ key,
						   .offset = (uint32_t)(i % cuts * len) };
	}
	for (size_t i = 0; i < trial->depth; i++) {
		char *bytes = (char *)trial->local + i * len;

		trial->ops[i] = (struct pmkv_op){ .size = sizeof(struct pmkv_op),
						  .pool = trial->client->store.pool,
						  .key_len = WORD_BYTES,
						  .value = bytes,
						  .value_len = len,
						  .buf = bytes,
						  .buf_len = len };
	}
	return draws_uniform(&trial->draws, trial->count, fixture->seed);
}

static int measure(struct fixture *fixture, const struct probe *probe, int (*step)(void *arg),
		   double figures[FIGURES])
{
	struct pmkv_state *state = fixture->state;
	struct trial trial = { .client = state->clients, .depth = probe->job.depth };
	int rc = trial_init(&trial, fixture) ?: sweep(&trial, false);

	trial.reads = probe->job.get_percent;
	if (!rc && step == step_by_verbs)
		rc = open_device(&trial) ?: connect_to_peer(&trial, state->uri) ?: open_regions(&trial);
	rc = rc ?: measure_steps(fixture, probe, step, &trial, figures) ?: sweep(&trial, true);
	figures_from_rate(fixture, figures[OPS_PER_S] * (double)trial.depth, figures);

	close_device(&trial);
	draws_free(&trial.draws);
	region_free(trial.local, trial.local_bytes);
	free(trial.pieces);
	return rc;
}

static int measure_verbs(struct fixture *fixture, const struct probe *probe,
			 double figures[FIGURES])
{
	return measure(fixture, probe, step_by_verbs, figures);
}

static int measure_native(struct fixture *fixture, const struct probe *probe,
			  double figures[FIGURES])
{
	return measure(fixture, probe, step_natively, figures);
}

/* clang-format off */

static const struct cut_stage
	block = { { &pmkv_subject, .value_size = 65536, .scale = 1 / 1e6 }, 32 },
	tiny = { { &pmkv_subject, .value_size = 32, .scale = PIECES_MAX / 1e6 }, 32 },
	pages = { { &pmkv_subject, .value_size = 8192, .scale = 4096 / 1e6 }, 8192 },
	large = { { &pmkv_subject, .value_size = MIB, .scale = 64 / 1e6 }, MIB };

#define COST(cut, job) \
	TIMES(PROBE((cut).stage, measure_verbs, job, .rounds_max = 5), \
	      PROBE((cut).stage, measure_native, job, .rounds_max = 5)), \
	.against = "native", AT_MOST(1.3)

static const struct row rows[] = {
	{ "dsa-write-32", "RDMA WRITE of 32 B within a region of 64 KiB, against PMKV_OP_WRITE",
	  COST(block, PUT(1)) },
	{ "dsa-read-32", "RDMA READ, against PMKV_OP_READ with no message", COST(block, GET(1)) },
	{ "dsa-write-tiny", "Writes of whole regions of 32 B", COST(tiny, PUT(1)) },
	{ "dsa-read-tiny", "Reads of them", COST(tiny, GET(1)) },
	{ "dsa-write-chain", "Relaxed writes of them, 32 to a post", COST(tiny, PUT(DEPTH_MAX)) },
	{ "dsa-read-chain", "Reads of them, 32 to a post", COST(tiny, GET(DEPTH_MAX)) },
	{ "dsa-write-8k", "Writes of whole regions of 8 KiB", COST(pages, PUT(1)) },
	{ "dsa-read-8k", "Reads of them", COST(pages, GET(1)) },
	{ "dsa-write-1m", "Writes of whole regions of 1 MiB", COST(large, PUT(1)) },
	{ "dsa-read-1m", "Reads of them", COST(large, GET(1)) },
};

/* clang-format on */

const struct topic dsa_topic = { rows, ARRAY_SIZE(rows) };
