// SPDX-License-Identifier: BSD-3-Clause
/* The client's side: from a name to an established connection. */
#include <poll.h>
#include <string.h>

#include "verbs/verbs.h"

#define RESOLVE_MS 5000

/* A rejection's status, as InfiniBand numbers it, when a program and not the kernel sent it. */
#define REJECTED_BY_CONSUMER 28

/* Each step returns -errno. One that has more to say than sock_connect_failure() says it in why. */
struct attempt {
	struct verbs_ep *ep;
	uint64_t deadline_ns;
	struct error why;
};

static void drop_answer(struct verbs_ep *ep)
{
	if (ep->answer)
		rdma_ack_cm_event(ep->answer);
	ep->answer = NULL;
}

/* Leaves the next event in ep->answer. */
static int await(struct attempt *attempt)
{
	struct verbs_ep *ep = attempt->ep;

	drop_answer(ep);
	while (!ep->answer) {
		int rc = sock_wait(ep->fabric->events.fd, POLLIN, attempt->deadline_ns);

		if (rc)
			return rc;
		fabric_take_events(ep->fabric);
	}
	return 0;
}

static int await_success(struct attempt *attempt, enum rdma_cm_event_type success)
{
	int rc = await(attempt);
	const struct rdma_cm_event *event = attempt->ep->answer;

	if (rc || event->event == success)
		return rc;
	return event->status < 0 ? event->status : -EHOSTUNREACH;
}

static int find_route(struct attempt *attempt, struct sockaddr *to)
{
	struct verbs_ep *ep = attempt->ep;
	int rc;

	if (rdma_create_id(ep->fabric->channel, &ep->id, ep, RDMA_PS_TCP))
		return -errno;
	rc = rdma_resolve_addr(ep->id, NULL, to, RESOLVE_MS)
		     ? -errno
		     : await_success(attempt, RDMA_CM_EVENT_ADDR_RESOLVED);
	if (rc)
		return rc == -EADDRNOTAVAIL ? -ENODEV : rc;
	if (rdma_resolve_route(ep->id, RESOLVE_MS))
		return -errno;
	return await_success(attempt, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static int rejected(struct attempt *attempt, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *theirs = &event->param.conn;
	int rc = verbs_check_greeting(theirs);
	struct refusal refusal;

	if (rc == -EPROTO)
		return event->status == REJECTED_BY_CONSUMER ? -ECONNRESET : -ECONNREFUSED;
	if (rc || theirs->private_data_len < sizeof(refusal))
		return rc ?: -EPROTO;
	memcpy(&refusal, theirs->private_data, sizeof(refusal));
	return failure(&attempt->why, refusal.status == -ENOMEM ? -ENOMEM : -ECONNREFUSED,
		       "the daemon refused: %.*s", (int)sizeof(refusal.text), refusal.text);
}

static int shake_hands(struct attempt *attempt)
{
	struct verbs_ep *ep = attempt->ep;
	int rc = rdma_connect(ep->id, &ep->param) ? -errno : await(attempt);
	const struct rdma_cm_event *event = ep->answer;

	if (rc)
		return rc;
	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		qp_agree(ep, &event->param.conn);
		rc = verbs_check_greeting(&event->param.conn) ?: qp_start(ep);
		return rc ?: rdma_establish(ep->id) ? -ECONNRESET : 0;
	case RDMA_CM_EVENT_ESTABLISHED: /* on iWARP, where the kernel starts the queue pair */
		return verbs_check_greeting(&event->param.conn);
	case RDMA_CM_EVENT_REJECTED:
		return rejected(attempt, event);
	default:
		return event->status < 0 ? event->status : -EHOSTUNREACH;
	}
}

static int dial(struct fabric *fabric, const struct addrinfo *info, struct attempt *attempt)
{
	struct verbs_ep *ep = verbs_new(fabric, NULL);
	int rc;

	if (!ep)
		return -ENOMEM;
	attempt->ep = ep;
	ep->connecting = true;
	rc = find_route(attempt, info->ai_addr)
		     ?: qp_open(ep, &attempt->why) ?: shake_hands(attempt);
	/* Loopback fails only at a later step than other addresses do. */
	if (rc == -ENODEV && !*attempt->why.text)
		error_set(
			&attempt->why,
			"no RDMA device of this host leads there; give the address of the daemon's RDMA interface, even on its own host");
	drop_answer(ep);
	ep->connecting = false;
	if (rc)
		pv_close(&ep->stream.ep);
	return rc;
}

int verbs_connect(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
		  struct pv_ep **out, struct error *err)
{
	struct attempt best = { 0 };
	struct addrinfo *list;
	struct fabric *fabric;
	int rc = fabric_get(cq, &fabric, &best.why);

	if (rc)
		return failure(err, rc, "cannot connect to %s: %s", address->uri, best.why.text);
	rc = sock_resolve(address, &list, err);
	if (rc)
		return rc;
	for (const struct addrinfo *info = list; info; info = info->ai_next) {
		struct attempt attempt = { .deadline_ns = sock_share_time(info, deadline_ns) };
		int result = dial(fabric, info, &attempt);

		/* Anything says more than that no device leads to one of the addresses. */
		if (!rc || result != -ENODEV) {
			rc = result;
			best = attempt;
		}
		if (!rc)
			break;
	}
	freeaddrinfo(list);
	if (!rc)
		*out = &best.ep->stream.ep;
	else if (*best.why.text)
		error_set(err, "cannot connect to %s: %s", address->uri, best.why.text);
	else
		rc = sock_connect_failure(address, rc, err);
	return rc;
}
