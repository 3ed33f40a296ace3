// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/un.h>

#include "verbs/verbs.h"

const char *rdma_host;

void rig_choose_tests(int argc, char **argv)
{
	rdma_host = argv[1];
	if (rdma_host)
		cmocka_set_test_filter(argc > 2 ? argv[2] : "*verbs)");
	else
		cmocka_set_skip_filter("*verbs)");
}

union name {
	struct sockaddr any;
	struct sockaddr_in ip;
	struct sockaddr_un local;
};

static socklen_t name_of(enum kind kind, const char *path, uint16_t port, union name *name)
{
	if (kind == SHM) {
		name->local = (struct sockaddr_un){ .sun_family = AF_UNIX };
		memcpy(name->local.sun_path, path, strlen(path));
		return sizeof(name->local);
	}
	name->ip = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
	name->ip.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return sizeof(name->ip);
}

static int bound_socket(enum kind kind, const char *path, uint16_t *port)
{
	union name name;
	socklen_t len = name_of(kind, path, 0, &name);
	int fd = socket(name.any.sa_family, SOCK_STREAM, 0);

	assert_return_code(bind(fd, &name.any, len), errno);
	assert_return_code(getsockname(fd, &name.any, &len), errno);
	*port = ntohs(name.ip.sin_port);
	return fd;
}

static void format_uri(enum kind kind, const char *path, uint16_t port, char *uri, size_t size)
{
	if (kind == SHM)
		snprintf(uri, size, "shm:%s", path);
	else if (kind == VERBS)
		snprintf(uri, size, "verbs://%s:%u", rdma_host, port);
	else
		snprintf(uri, size, "tcp://127.0.0.1:%u", port);
}

uint16_t free_port(void)
{
	uint16_t port;

	close(bound_socket(TCP, "", &port));
	return port;
}

int raw_listen(const struct rig *rig, char *uri, size_t size)
{
	char path[sizeof(rig->path)];
	uint16_t port;
	int fd;

	snprintf(path, sizeof(path), "%s/other", rig->dir);
	unlink(path);
	fd = bound_socket(rig->kind, path, &port);
	assert_return_code(listen(fd, 1), errno);
	format_uri(rig->kind, path, port, uri, size);
	return fd;
}

int raw_connect(const struct rig *rig)
{
	union name name;
	socklen_t len = name_of(rig->kind, rig->path, rig->port, &name);
	int fd = socket(name.any.sa_family, SOCK_STREAM, 0);

	assert_return_code(connect(fd, &name.any, len), errno);
	return fd;
}

static void record(struct rig *rig, struct side *side, const struct pv_wc *wc)
{
	assert_ptr_equal(wc->context, wc->event == PV_CONNECTED ? NULL : side);
	if (wc->event == PV_COMPLETED) {
		side->completed[wc->wr->opcode]++;
		side->last[wc->wr->opcode] = wc->wr;
	} else if (wc->event == PV_BROKEN) {
		side->broken++;
		side->status = wc->status;
	} else if (rig->refusing) {
		pv_close(wc->ep);
	} else {
		side->connected++;
		side->ep = wc->ep;
		pv_accept(wc->ep, side);
	}
}

size_t rig_poll_side(struct rig *rig, struct side *side)
{
	struct pv_wc wc[16];
	size_t count = pv_cq_poll(side->cq, wc, ARRAY_SIZE(wc));

	for (size_t i = 0; i < count; i++)
		record(rig, side, &wc[i]);
	return count;
}

size_t rig_poll(struct rig *rig)
{
	size_t count = rig_poll_side(rig, &rig->client);

	return count + rig_poll_side(rig, &rig->server);
}

bool is_readable(int fd, int timeout_ms)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return poll(&wanted, 1, timeout_ms) > 0;
}

static bool is_settled(struct rig *rig)
{
	pv_cq_arm(rig->client.cq, 0);
	pv_cq_arm(rig->server.cq, 0);
	return !is_readable(pv_cq_fd(rig->client.cq), 0) &&
	       !is_readable(pv_cq_fd(rig->server.cq), 0);
}

void rig_settle(struct rig *rig)
{
	POLL_UNTIL(rig, is_settled(rig));
}

struct attempt {
	struct rig *rig;
	const char *uri;
	uint32_t timeout_ms;
	int rc;
};

static void *attempt_connect(void *arg)
{
	struct attempt *attempt = arg;
	struct side *client = &attempt->rig->client;

	attempt->rc = pv_connect(client->cq, attempt->uri, attempt->timeout_ms, client, &client->ep,
				 &attempt->rig->err);
	return NULL;
}

int rig_connect(struct rig *rig, const char *uri, uint32_t timeout_ms)
{
	struct attempt attempt = { rig, uri, timeout_ms, 0 };
	pthread_t thread;

	if (rig->kind == PAIR) {
		attempt.rc = pv_pair(rig->client.cq, rig->server.cq, &rig->client, &rig->client.ep,
				     &rig->err);
		rig_poll_side(rig, &rig->server);
		return attempt.rc;
	}
	assert_int_equal(pthread_create(&thread, NULL, attempt_connect, &attempt), 0);
	while (pthread_tryjoin_np(thread, NULL)) {
		rig_poll_side(rig, &rig->server);
		pv_cq_arm(rig->server.cq, 0);
		is_readable(pv_cq_fd(rig->server.cq), 1);
	}
	return attempt.rc;
}

static int setup(void **state, enum kind kind)
{
	struct rig *rig = malloc(sizeof(*rig));

	assert_non_null(rig);
	*rig = (struct rig){ .kind = kind, .dir = "/tmp/pmkv-provider-XXXXXX" };
	*state = rig;
	srandom(1);
	assert_non_null(mkdtemp(rig->dir));
	snprintf(rig->path, sizeof(rig->path), "%s/socket", rig->dir);
	assert_int_equal(pv_cq_create(&rig->client.cq, &rig->err), 0);
	assert_int_equal(pv_cq_create(&rig->server.cq, &rig->err), 0);
	if (kind != PAIR) {
		rig->port = free_port();
		format_uri(kind, rig->path, rig->port, rig->uri, sizeof(rig->uri));
		assert_int_equal(pv_listen(rig->server.cq, rig->uri, kind == VERBS, &rig->err), 0);
	}
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	assert_int_equal(rig->server.connected, 1);
	return 0;
}

int rig_setup_shm(void **state)
{
	return setup(state, SHM);
}

int rig_setup_tcp(void **state)
{
	return setup(state, TCP);
}

int rig_setup_pair(void **state)
{
	return setup(state, PAIR);
}

int rig_setup_verbs(void **state)
{
	return setup(state, VERBS);
}

int rig_setup_staged_verbs(void **state)
{
	struct rig *rig;

	setup(state, VERBS);
	rig = *state;
	to_verbs(rig->client.ep)->device->attr.orig_attr.max_mr_size = 0;
	to_verbs(rig->server.ep)->device->attr.orig_attr.max_mr_size = 0;
	return 0;
}

int rig_teardown(void **state)
{
	struct rig *rig = *state;

	pv_cq_destroy(rig->client.cq);
	pv_cq_destroy(rig->server.cq);
	snprintf(rig->path, sizeof(rig->path), "%s/other", rig->dir);
	unlink(rig->path);
	assert_return_code(rmdir(rig->dir), errno); /* the server removed its socket */
	free(rig);
	return 0;
}

static struct pv_wr *prepare(struct side *side, enum pv_opcode opcode, void *addr, size_t len)
{
	struct pv_wr *wr = &side->wrs[side->posted++ % WRS_MAX];

	*wr = (struct pv_wr){ .opcode = opcode, .addr = addr, .len = (uint32_t)len };
	return wr;
}

struct pv_wr *post(struct side *side, enum pv_opcode opcode, void *addr, size_t len)
{
	struct pv_wr *wr = prepare(side, opcode, addr, len);

	pv_post(side->ep, wr);
	return wr;
}

void post_remote(struct side *side, enum pv_opcode opcode, void *addr, size_t len,
		 const struct pv_mr *mr, uint64_t offset)
{
	struct pv_wr *wr = prepare(side, opcode, addr, len);

	wr->remote_key = mr->remote_key;
	wr->remote_addr = mr->remote_addr + offset;
	pv_post(side->ep, wr);
}

static void assert_carries(struct rig *rig, struct side *from, struct side *to)
{
	char sent[] = "hello", got[sizeof(sent)] = "";
	struct pv_wr *recv = post(to, PV_RECV, got, sizeof(got));
	struct pv_wr *send = post(from, PV_SEND, sent, sizeof(sent));

	POLL_UNTIL(rig, to->last[PV_RECV] == recv && from->last[PV_SEND] == send);
	assert_string_equal(got, sent);
}

void assert_echoes(struct rig *rig)
{
	assert_carries(rig, &rig->client, &rig->server);
	assert_carries(rig, &rig->server, &rig->client);
}

void close_endpoint(struct side *side)
{
	pv_close(side->ep);
	side->ep = NULL;
}

void *random_bytes(size_t len)
{
	uint64_t *words = malloc(align_up(len, sizeof(*words)));
	uint64_t word = (uint64_t)random();

	assert_non_null(words);
	for (size_t i = 0; i * sizeof(*words) < len; i++) {
		word = word * UINT64_C(6364136223846793005) + 1;
		words[i] = word ^ word >> 32;
	}
	return words;
}
