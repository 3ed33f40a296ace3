// SPDX-License-Identifier: BSD-3-Clause
/* The server's side: listening, admitting clients, and finding those whose hosts have vanished. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <syslog.h>
#include <unistd.h>

#include "verbs/verbs.h"

#define KEEPALIVE_S 5

static void set_keepalive(struct fabric *fabric, time_t seconds)
{
	struct itimerspec when = { .it_value.tv_sec = seconds, .it_interval.tv_sec = seconds };

	timerfd_settime(fabric->keepalive.fd, 0, &when, NULL);
}

/* A host says so when a process dies, but a queue pair must send to learn that the host has. */
static void probe_clients(struct watch *watch, uint32_t events)
{
	struct fabric *fabric = container_of(watch, struct fabric, keepalive);
	struct verbs_ep *ep;
	uint64_t count;

	if (read(watch->fd, &count, sizeof(count)) < 0)
		return;
	LIST_FOREACH(ep, &fabric->endpoints, link) {
		if (ep->incoming) {
			ep->owes_probe = true;
			ep_activate(&ep->stream.ep);
		}
	}
	if (LIST_EMPTY(&fabric->endpoints))
		set_keepalive(fabric, 0);
}

static int create_keepalive(struct fabric *fabric)
{
	struct watch *watch = &fabric->keepalive;
	int rc;

	if (watch->fd >= 0)
		return 0;
	watch->handle = probe_clients;
	watch->fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (watch->fd < 0)
		return -errno;
	rc = cq_watch(fabric->cq, watch, EPOLLIN);
	if (rc) {
		close(watch->fd);
		watch->fd = -1;
	}
	return rc;
}

static void refuse(struct rdma_cm_id *id, int status, const char *text)
{
	struct refusal refusal = { .greeting = verbs_greeting, .status = status };

	memcpy(refusal.text, text, MIN(strlen(text), sizeof(refusal.text)));
	rdma_reject(id, &refusal, sizeof(refusal));
}

void verbs_admit(struct fabric *fabric, struct rdma_cm_event *request)
{
	struct rdma_conn_param theirs = request->param.conn;
	struct rdma_cm_id *id = request->id;
	int rc = verbs_check_greeting(&theirs);
	bool first = LIST_EMPTY(&fabric->endpoints);
	struct verbs_ep *ep = rc ? NULL : verbs_new(fabric, id);
	struct error err;

	rdma_ack_cm_event(request);
	if (!ep) {
		/* Our greeting tells a client of another version what is wrong. */
		refuse(id, rc ?: -ENOMEM, rc ? "" : "out of memory");
		rdma_destroy_id(id);
		return;
	}
	id->context = ep;
	rc = qp_open(ep, &err);
	if (rc) {
		cq_log(fabric->cq, LOG_WARNING, "refused a client: %s", err.text);
		refuse(id, rc, err.text);
		pv_close(&ep->stream.ep);
		return;
	}
	qp_agree(ep, &theirs);
	if (first)
		set_keepalive(fabric, KEEPALIVE_S);
}

void verbs_stop_newest(struct fabric *fabric)
{
	struct verbs_listener *listener = LIST_FIRST(&fabric->listeners);

	LIST_REMOVE(listener, link);
	if (!fabric->cq->abandoned)
		rdma_destroy_id(listener->id);
	free(listener);
}

static int listen_one(struct pv_cq *cq, const struct addrinfo *info)
{
	struct fabric *fabric = container_of(cq->poller, struct fabric, poller);
	struct verbs_listener *listener;
	int on = 1, rc;

	/* The connection manager would take it for a wildcard, and serve every fabric. */
	if (sock_is_loopback(info))
		return -EADDRNOTAVAIL;
	listener = malloc(sizeof(*listener));
	if (!listener)
		return -ENOMEM;
	if (rdma_create_id(fabric->channel, &listener->id, NULL, RDMA_PS_TCP)) {
		rc = -errno;
		free(listener);
		return rc;
	}
	LIST_INSERT_HEAD(&fabric->listeners, listener, link);
	/* As on TCP, [::] and 0.0.0.0 are separate. */
	if (!rdma_set_option(listener->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on,
			     sizeof(on)) &&
	    !rdma_bind_addr(listener->id, info->ai_addr) && !rdma_listen(listener->id, SOMAXCONN))
		return 0;
	/* ENODEV: the address is this host's, but on no RDMA device. */
	rc = errno == ENODEV ? -EADDRNOTAVAIL : -errno;
	verbs_stop_newest(fabric);
	return rc;
}

static void stop_one(struct pv_cq *cq)
{
	verbs_stop_newest(container_of(cq->poller, struct fabric, poller));
}

bool pv_device_has(const char *device, struct sockaddr *address)
{
	struct rdma_cm_id *id;
	bool has;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP))
		return false;
	has = !rdma_bind_addr(id, address) && id->verbs &&
	      !strcmp(ibv_get_device_name(id->verbs->device), device);
	rdma_destroy_id(id);
	return has;
}

int verbs_listen(struct pv_cq *cq, const struct address *address, bool remote, struct error *err)
{
	struct addrinfo *list;
	struct fabric *fabric;
	struct error why;
	int rc;

	if (!remote)
		return failure(
			err, -EACCES,
			"will not listen on %s: any host on the RDMA fabric could read and change every pool; use shm: or tcp:// on loopback, give --access, or pass --insecure",
			address->uri);
	rc = fabric_get(cq, &fabric, &why);
	if (rc)
		return failure(err, rc, "cannot listen on %s: %s", address->uri, why.text);
	rc = sock_resolve(address, &list, err);
	if (rc)
		return rc;
	rc = create_keepalive(fabric) ?: sock_listen_all(cq, list, listen_one, stop_one);
	freeaddrinfo(list);
	if (rc == -EADDRNOTAVAIL)
		return failure(
			err, rc,
			"cannot listen on %s: no RDMA device of this host has that address; give that of an interface that \"rdma link\" lists",
			address->uri);
	return rc ? sock_listen_failure(address, rc, err) : 0;
}
